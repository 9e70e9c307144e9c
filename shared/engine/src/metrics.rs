//! Figures for dashboards and alarms, and the report of one invocation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use tenon_api::k8s::ObjectKey;
use tenon_planner::{Fault, Unschedulable};

/// Counts are since the last report. The rest is as of now.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
#[non_exhaustive]
pub struct Metrics {
    pub pass_succeeded: u64,
    pub pass_failed: u64,
    pub launches: u64,
    pub launch_failures: u64,
    pub terminations: u64,
    pub evictions: u64,
    pub pending_pods: usize,
    pub unschedulable_pods: usize,
    pub oldest_pending_seconds: i64,
    /// The NodePools whose launches are failing, or whose rollout has stopped.
    pub failing_pools: usize,
    pub nodes: usize,
    pub price_per_hour: f64,
    /// 1 beside Karpenter and in a dry run, and otherwise 0.
    pub observing: u64,
    /// By the name of the pool, which is empty for a claim that has none.
    #[serde(skip)]
    pub pools: BTreeMap<String, PoolMetrics>,
}

/// One pool's part of the [`Metrics`] of the same names. Three of the counts are by reason.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PoolMetrics {
    pub nodes: usize,
    pub price_per_hour: f64,
    pub is_failing: bool,
    pub launches: u64,
    pub launch_failures: BTreeMap<&'static str, u64>,
    pub terminations: BTreeMap<&'static str, u64>,
    pub evictions: BTreeMap<&'static str, u64>,
}

impl Metrics {
    pub(crate) fn of_pool(&mut self, pool: &str) -> &mut PoolMetrics {
        self.pools.entry(pool.to_owned()).or_default()
    }

    pub(crate) fn add_up_pools(&mut self) {
        for pool in self.pools.values() {
            self.nodes += pool.nodes;
            self.price_per_hour += pool.price_per_hour;
            self.failing_pools += usize::from(pool.is_failing);
            self.launches += pool.launches;
            self.launch_failures += pool.launch_failures.values().sum::<u64>();
            self.terminations += pool.terminations.values().sum::<u64>();
            self.evictions += pool.evictions.values().sum::<u64>();
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TickReport {
    pub outcome: Outcome,
    pub passes: u64,
    pub launched: u64,
    pub terminated: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Outcome {
    /// Another invocation holds the lease.
    #[default]
    Standby,
    Finished,
    HandedOver,
    LeaseLost,
}

type Sink<T> = Box<dyn Fn(&T) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Meter {
    /// The counts since the last report.
    pub interval: Metrics,
    pub report: TickReport,
    pub reported_at: Timestamp,
    /// Failed passes wait here to be counted, because a failure often discards the record in memory.
    pub uncounted_pass_failures: u64,
    pub levels_due_at: Timestamp,
    pub has_planned: bool,
    pub unschedulable_pods: usize,
    /// These wait for a pool to wake, which is no cause for alarm.
    pub pods_of_sleeping_pools: BTreeSet<ObjectKey>,
    pub sink: Option<Sink<Metrics>>,
    pub fault_sink: Option<Sink<Fault>>,
}

impl Meter {
    pub fn note_unschedulable(&mut self, left_out: &[Unschedulable]) {
        (self.has_planned, self.unschedulable_pods) = (true, left_out.len());
        let waiting = left_out.iter().filter(|left| left.awaits_sleeping_pool);
        self.pods_of_sleeping_pools = waiting.map(|left| left.pod.key.clone()).collect();
    }

    pub fn report_fault(&self, fault: &Fault) {
        tracing::error!(node = fault.node, fault = fault.message, "the checker refused part of a plan");
        if let Some(sink) = &self.fault_sink {
            sink(fault);
        }
    }

    pub fn count_pass(&mut self) {
        self.interval.pass_succeeded += 1;
        self.report.passes += 1;
    }

    pub fn count_failed_pass(&mut self) {
        self.interval.pass_failed += 1;
        self.uncounted_pass_failures += 1;
    }
}
