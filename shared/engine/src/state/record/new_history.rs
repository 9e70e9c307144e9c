//! What is still to be added to the history.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use super::history::{Eviction, Life, NodeHistory, Page, items_of};
use crate::ports::store::Write;

/// For one node in one term. It bounds the cost of a node that runs a stream of Jobs with names of their own.
const MOST_WORKLOADS: usize = 200;

#[derive(Default)]
pub(crate) struct NewHistory {
    /// With none, nothing is written.
    days_kept: u16,
    page: Page,
    /// The page is worth a write of its own.
    is_urgent: bool,
    latest: Timestamp,
    /// By claim: hashes of the workloads that this term has noted, so that each is written once.
    noted_workloads: BTreeMap<String, BTreeSet<u64>>,
}

impl NewHistory {
    pub fn note_life(&mut self, claim: &str, life: Life, now: Timestamp) {
        if life.ended_at().is_some() {
            self.forget_workloads(claim);
        }
        self.add(claim, NodeHistory { life: Some(life), ..Default::default() }, now);
    }

    pub fn note_eviction(&mut self, claim: &str, eviction: Eviction) {
        let now = eviction.at;
        self.add(claim, NodeHistory { evictions: vec![eviction], ..Default::default() }, now);
    }

    pub fn note_workload(&mut self, claim: &str, workload: String, now: Timestamp) {
        let mut hasher = DefaultHasher::new();
        workload.hash(&mut hasher);
        let noted = self.noted_workloads.entry(claim.to_owned()).or_default();
        if noted.len() < MOST_WORKLOADS && noted.insert(hasher.finish()) {
            self.add(claim, NodeHistory { workloads: [workload].into(), ..Default::default() }, now);
        }
    }

    /// The node's workloads are written again when they are next noted.
    pub fn forget_workloads(&mut self, claim: &str) {
        self.noted_workloads.remove(claim);
    }

    /// For when the process may not run again.
    pub fn hurry(&mut self) {
        self.is_urgent = !self.page.is_empty();
    }

    fn add(&mut self, claim: &str, history: NodeHistory, now: Timestamp) {
        if self.days_kept > 0 {
            self.is_urgent |= history.life.is_some() || !history.evictions.is_empty();
            self.page.entry(claim.to_owned()).or_default().merge(history);
            self.latest = self.latest.max(now);
        }
    }

    /// Takes over what the last term could not write. A launch or an end is left out, since it is noted again if its
    /// write was lost.
    pub fn after(last: Self, days_kept: u16) -> Self {
        let mut new = Self { days_kept, ..Self::default() };
        for (claim, history) in last.page {
            new.add(&claim, NodeHistory { life: None, ..history }, last.latest);
        }
        new
    }

    /// Pods come and go all the time, so their workloads wait until a write is made for something else.
    pub fn writes(&self, has_company: bool) -> Vec<Write> {
        if !has_company && !self.is_urgent {
            return Vec::new();
        }
        items_of(&self.page, self.latest, self.days_kept).into_iter().map(Write::Put).collect()
    }

    pub fn forget_written(&mut self) {
        (self.page, self.is_urgent) = Default::default();
    }
}
