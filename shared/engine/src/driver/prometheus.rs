//! Keeps the counters up to date, and pushes the Prometheus series.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::Duration;

use super::engine::Engine;
use crate::export::{PushSettings, Pusher, Sources, scrape};
use crate::ports::remote_write::RemoteWrite;
use crate::series::{Scrape, tenon};
use crate::time::seconds;

/// Working out the stored gauges looks at every pending pod, which not every pass should.
const LEVELS_EVERY: Duration = seconds(5);

impl Engine {
    /// The holder of the lease then pushes at every interval, and when its invocation ends.
    pub fn push_metrics_to(&mut self, endpoint: Arc<dyn RemoteWrite>, settings: PushSettings) {
        self.pusher = Some(Pusher::new(endpoint, self.ports.clock.clone(), settings));
    }

    pub(super) fn note_lease_taken(&mut self, has_read_record: bool) {
        if has_read_record {
            self.view.transitions.discard();
        }
        // This comes before the first pass, which may end a series that the last holder was sending.
        let inherited = if has_read_record { self.scrape() } else { None };
        if let Some(pusher) = &mut self.pusher {
            pusher.note_lease_taken(inherited);
        }
    }

    /// Counts what was noted outside the record. A write of the record must follow.
    pub(super) fn update_counters(&mut self, is_leaving: bool) {
        let (now, cloud) = (self.now, self.term.fleet.cloud.clone());
        if self.observer.is_some() {
            self.view.transitions.discard();
        }
        self.view.transitions.count_in(&mut self.term.record, now);
        let mut state = self.parts().lifecycle.state;
        cloud.count_in(&mut state);
        for _ in 0..std::mem::take(&mut state.meter.uncounted_pass_failures) {
            state.metrics().count(&tenon::PASS_FAILURES, &[]);
        }
        if self.meter.has_planned && (is_leaving || now >= self.meter.levels_due_at) {
            self.meter.levels_due_at = LEVELS_EVERY.after(now);
            let (left_out, waits_begin) = (self.meter.unschedulable_pods as u64, self.waits_begin());
            self.term.record.counters.set_level(&tenon::LEFT_OUT_OF_PLAN, left_out, now);
            self.term.record.counters.set_level(&tenon::WAITS_BEGIN, waits_begin, now);
        }
        self.term.record.counters.release_due(now, is_leaving);
    }

    /// The Unix time from which waits count. It is zero unless a pool's sleep shortens the oldest wait, so that it is
    /// seldom written.
    fn waits_begin(&self) -> u64 {
        let has_sleeping_pool = self.view.pools().any(|pool| self.config.pools.awake_condition(pool).is_some());
        if !has_sleeping_pool {
            return 0;
        }
        let oldest = self.view.snapshot.pending_pods().filter_map(|pod| pod.created_at).min();
        match self.oldest_wait_began() {
            began if began == oldest => 0,
            Some(began) if began < self.now => began.as_second().unsigned_abs(),
            _ => Timestamp::MAX.as_second().unsigned_abs(),
        }
    }

    /// Returns at once: the push runs beside the loop.
    pub(super) fn push_metrics_when_due(&mut self) {
        if self.pusher.as_ref().is_some_and(Pusher::is_due)
            && let (Some(scrape), Some(pusher)) = (self.scrape(), &mut self.pusher)
        {
            pusher.start(scrape, self.now);
        }
    }

    /// For after the lease is released, so that the next holder does not wait for it.
    pub(super) async fn finish_pushing(&mut self, has_run_passes: bool, deadline: Timestamp) {
        let last = if has_run_passes { self.scrape().map(|scrape| (scrape, self.now)) } else { None };
        if let Some(pusher) = &mut self.pusher {
            pusher.finish(last, deadline).await;
        }
    }

    /// There is none while a write is in doubt, since the counters may then be ahead of the table.
    fn scrape(&self) -> Option<Scrape> {
        if !self.term.record.is_trusted() {
            return None;
        }
        let detail = self.pusher.as_ref()?.settings.detail;
        // The Leases are read directly, since no observer exists before the first pass.
        let karpenter = self.config.karpenter_leases.running_karpenter(&self.view, self.now);
        let sources = Sources {
            now: self.now,
            view: &self.view,
            record: &self.term.record,
            catalog: &self.config.environment.catalog,
            directive: self.config.directive,
            last_pass_at: self.lease.last_pass_at,
            is_observing: self.settings.dry_run || karpenter.is_some(),
            is_synced: self.view.is_current(),
        };
        Some(scrape(&sources, detail))
    }
}
