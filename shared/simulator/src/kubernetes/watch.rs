//! One process's watches. Each kind keeps its order, but may run behind the others, break, or have to list again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tenon_engine::ports::cluster::{Change, ClusterError};
use tenon_engine::ports::object::Kind;
use tokio::sync::Notify;

use super::api::Api;
use crate::clock::minutes;

/// A watch that resumes from further back gets 410 Gone.
const HISTORY: SignedDuration = minutes(5);

#[derive(Default)]
pub struct Watches {
    /// Each change with the time at which it arrives. A kind that was never listed has no queue.
    queues: BTreeMap<Kind, VecDeque<(Timestamp, Change)>>,
    /// No queued change arrives before this. The engine asks far more often than anything arrives.
    quiet_until: Timestamp,
    stopped_at: Option<Timestamp>,
    pub arrived: Arc<Notify>,
}

impl Watches {
    pub fn send(&mut self, kind: Kind, change: Change, arrives_at: Timestamp) {
        if let Some(queue) = self.queues.get_mut(&kind) {
            let arrives_at = queue.back().map_or(arrives_at, |(last, _)| arrives_at.max(*last));
            queue.push_back((arrives_at, change));
            self.quiet_until = self.quiet_until.min(arrives_at);
            self.arrived.notify_one();
        }
    }

    pub fn start(&mut self, api: &Api) {
        self.quiet_until = Timestamp::MIN;
        if self.stopped_at.take().is_some_and(|stopped| api.now > stopped + HISTORY) {
            self.queues.clear();
        }
        self.follow(Kind::ALL, api);
    }

    pub(crate) fn follow(&mut self, kinds: &[Kind], api: &Api) {
        for &kind in kinds {
            match self.queues.get_mut(&kind) {
                Some(queue) => {
                    queue.retain(|(_, change)| !matches!(change, Change::Synced(_) | Change::Broken(..)));
                    self.send(kind, Change::Synced(kind), api.now);
                }
                None => self.relist(kind, api, SignedDuration::ZERO),
            }
        }
    }

    pub fn stop(&mut self, now: Timestamp) {
        self.stopped_at.get_or_insert(now);
    }

    /// Changes that had not arrived are lost, as after 410 Gone.
    pub fn relist(&mut self, kind: Kind, api: &Api, takes: SignedDuration) {
        self.quiet_until = Timestamp::MIN;
        self.queues.insert(kind, VecDeque::from([(api.now, Change::Relisting(kind))]));
        let objects = api.list(kind).map(|(_, stored)| Change::Set(stored.object.clone()));
        objects.chain([Change::Synced(kind)]).for_each(|change| self.send(kind, change, api.now + takes));
    }

    pub fn sever(&mut self, kind: Kind, now: Timestamp, until: Timestamp) {
        self.send(kind, Change::Broken(kind, ClusterError::unanswered("the watch broke")), now);
        self.send(kind, Change::Synced(kind), until);
    }

    /// What has arrived, and when the next change will.
    pub fn take(&mut self, now: Timestamp) -> (Vec<Change>, Timestamp) {
        if self.stopped_at.is_some() {
            return (Vec::new(), Timestamp::MAX);
        }
        if now < self.quiet_until {
            return (Vec::new(), self.quiet_until);
        }
        let (mut changes, mut next) = (Vec::new(), Timestamp::MAX);
        for queue in self.queues.values_mut() {
            while let Some((_, change)) = queue.pop_front_if(|(time, _)| *time <= now) {
                changes.push(change);
            }
            next = queue.front().map_or(next, |(time, _)| next.min(*time));
        }
        self.quiet_until = next;
        (changes, next)
    }
}
