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
    latest: Timestamp,
    /// By claim: hashes of the workloads that this term has noted, so that each is written once.
    noted_workloads: BTreeMap<String, BTreeSet<u64>>,
}

impl NewHistory {
    pub fn note_life(&mut self, claim: &str, life: Life, now: Timestamp) {
        if life.ended_at().is_some() {
            self.noted_workloads.remove(claim);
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

    fn add(&mut self, claim: &str, history: NodeHistory, now: Timestamp) {
        if self.days_kept > 0 {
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
        let is_due = has_company || self.page.values().any(|it| it.life.is_some() || !it.evictions.is_empty());
        if !is_due {
            return Vec::new();
        }
        items_of(&self.page, self.latest, self.days_kept).into_iter().map(Write::Put).collect()
    }

    pub fn forget_written(&mut self) {
        self.page.clear();
    }
}
