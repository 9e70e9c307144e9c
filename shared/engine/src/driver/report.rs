//! Reporting the metrics.

use jiff::Timestamp;
use tenon_api::Condition;
use tenon_planner::Fault;

use super::engine::Engine;
use crate::config::AWAKE;
use crate::config::health::{health_in, is_failing};
use crate::metrics::Metrics;
use crate::time::minutes;

impl Engine {
    /// The sink is called about once a minute, and when an invocation that did any work ends.
    pub fn on_metrics(&mut self, sink: impl Fn(&Metrics) + Send + Sync + 'static) {
        self.meter.sink = Some(Box::new(sink));
    }

    /// The sink is called whenever the checker refuses part of a plan, which shows a bug in the planner.
    pub fn on_faulty_plan(&mut self, sink: impl Fn(&Fault) + Send + Sync + 'static) {
        self.meter.fault_sink = Some(Box::new(sink));
    }

    pub(super) fn report_metrics_when_due(&mut self) {
        if self.ports.clock.now() >= minutes(1).after(self.meter.reported_at) {
            self.report_metrics();
        }
    }

    pub(super) fn report_metrics(&mut self) {
        let (now, snapshot) = (self.ports.clock.now(), &self.view.snapshot);
        let health_of = |pool| health_in(pool, &self.view, &self.term.record);
        let mut metrics = Metrics {
            pending_pods: snapshot.pending_pods().count(),
            unschedulable_pods: self.meter.unschedulable_pods,
            oldest_pending_seconds: self
                .oldest_wait_began()
                .map_or(0, |began| now.duration_since(began).as_secs().max(0)),
            observing: self.observer.is_some().into(),
            ..std::mem::take(&mut self.meter.interval)
        };
        for pool in self.view.pools() {
            metrics.of_pool(&pool.metadata.name).is_failing = is_failing(&health_of(pool), now);
        }
        for claim in self.term.record.claims().values() {
            let pool = metrics.of_pool(claim.pool().unwrap_or_default());
            pool.nodes += 1;
            pool.price_per_hour +=
                snapshot.node_price(claim.node_or_name()).unwrap_or(0.0) + snapshot.added_disk_price(&claim.labels);
        }
        metrics.add_up_pools();
        self.meter.reported_at = now;
        if let Some(sink) = &self.meter.sink {
            sink(&metrics);
        }
    }

    /// A pod does not wait while its pool sleeps, so no wait is older than the last waking of a pool.
    pub(super) fn oldest_wait_began(&self) -> Option<Timestamp> {
        let waiting =
            self.view.snapshot.pending_pods().filter(|pod| !self.meter.pods_of_sleeping_pools.contains(&pod.key));
        let mut began = waiting.filter_map(|pod| pod.created_at).min()?;
        for pool in self.view.pools() {
            let Some(awake) = Condition::find(&pool.status.conditions, AWAKE) else { continue };
            if awake.is_true() {
                began = began.max(awake.last_transition_time.unwrap_or(began));
            } else if !self.meter.has_planned || self.config.pools.sleep_notice(&pool.metadata.name).is_none() {
                // It has only just woken, or no plan has yet said which pods wait for it.
                began = began.max(self.now);
            }
        }
        Some(began)
    }
}
