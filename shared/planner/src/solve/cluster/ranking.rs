//! How kube-scheduler's scoring ranks the hosts that have room for a pod.

use tenon_api::Scoring;
use tenon_api::resources::{CPU, MEMORY};
use tenon_api::scheduler_config::Strategy;

use crate::amounts::BasicResources;

/// The score of the best host that there can be.
pub(crate) const HIGHEST_SCORE: u32 = 20_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ranking {
    /// Of CPU and memory.
    weights: [f32; 2],
    prefers_full_hosts: bool,
}

impl Default for Ranking {
    fn default() -> Self {
        Self { weights: [1.0; 2], prefers_full_hosts: false }
    }
}

impl Ranking {
    pub fn of(scoring: &Scoring) -> Self {
        Self {
            weights: [CPU, MEMORY].map(|name| scoring.weight_of(name) as f32),
            prefers_full_hosts: scoring.strategy == Strategy::MostAllocated,
        }
    }

    /// `others` has the weight and the free share of each further resource that counts.
    pub fn score(&self, free: BasicResources, allocatable: BasicResources, others: &[(f32, f32)]) -> u32 {
        let basics = [0, 1].map(|at| (self.weights[at], free.0[at] as f32 / allocatable.0[at].max(1) as f32));
        let all = || basics.iter().chain(others);
        let weights: f32 = all().map(|(weight, _)| weight).sum();
        let free: f32 = all().map(|(weight, share)| weight * share).sum();
        let emptiness = ((free * (HIGHEST_SCORE as f32 / weights.max(1.0))) as u32).min(HIGHEST_SCORE);
        if self.prefers_full_hosts { HIGHEST_SCORE - emptiness } else { emptiness }
    }
}
