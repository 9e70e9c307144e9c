//! How the parts count what they do.

use jiff::Timestamp;

use super::record::Record;
use super::record::claim::{Claim, EndReason};
use crate::metrics::Meter;
use crate::series::{Family, tenon};

/// The reasons of `tenon_launch_failures_total`.
pub(crate) const NO_CAPACITY: &str = "insufficient_capacity";
pub(crate) const REFUSED: &str = "refused";
pub(crate) const NEVER_JOINED: &str = "never_joined";
/// The reason of an eviction from a node that stays.
pub(crate) const SPREAD: &str = "spread";

impl EndReason {
    /// The reasons for which a claim that has an instance ends.
    pub const OF_INSTANCES: [Self; 11] = [
        Self::Deleted,
        Self::Empty,
        Self::Underutilized,
        Self::Drifted,
        Self::Expired,
        Self::Unhealthy,
        Self::Interrupted,
        Self::InstanceGone,
        Self::RegistrationTimeout,
        Self::Orphaned,
        Self::Asleep,
    ];

    /// As the value of a metric's label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Empty => "empty",
            Self::Underutilized => "underutilized",
            Self::Drifted => "drifted",
            Self::Expired => "expired",
            Self::Unhealthy => "unhealthy",
            Self::Interrupted => "interrupted",
            Self::InstanceGone => "instance_gone",
            Self::InsufficientCapacity => NO_CAPACITY,
            Self::LaunchFailed => "launch_timeout",
            Self::RegistrationTimeout => "registration_timeout",
            Self::Orphaned => "orphaned",
            Self::Asleep => "asleep",
        }
    }
}

pub(crate) fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64().max(0.0)
}

/// Counts for Prometheus, and by pool for CloudWatch.
pub(crate) struct MetricsRecorder<'a> {
    pub record: &'a mut Record,
    pub meter: &'a mut Meter,
    pub now: Timestamp,
}

impl MetricsRecorder<'_> {
    pub fn count(&mut self, family: &'static Family, labels: &[&str]) {
        self.observe(family, labels, 0.0);
    }

    pub fn observe(&mut self, family: &'static Family, labels: &[&str], amount: f64) {
        self.record.counters.observe(family, labels, amount, self.now);
    }

    pub fn launch(&mut self, pool: &str) {
        self.count(&tenon::LAUNCHES, &[pool]);
        self.meter.interval.of_pool(pool).launches += 1;
        self.meter.report.launched += 1;
    }

    pub fn launch_failure(&mut self, pool: &str, reason: &'static str) {
        self.count(&tenon::LAUNCH_FAILURES, &[pool, reason]);
        *self.meter.interval.of_pool(pool).launch_failures.entry(reason).or_default() += 1;
    }

    pub fn termination(&mut self, pool: &str, reason: EndReason) {
        self.count(&tenon::TERMINATIONS, &[pool, reason.label()]);
        *self.meter.interval.of_pool(pool).terminations.entry(reason.label()).or_default() += 1;
        self.meter.report.terminated += 1;
    }

    pub fn eviction_from(&mut self, claim: Option<&Claim>) {
        let pool = claim.and_then(Claim::pool).unwrap_or_default();
        let reason = claim.and_then(|claim| claim.ending.as_ref()).map_or(SPREAD, |it| it.reason.label());
        self.count(&tenon::EVICTIONS, &[pool, reason]);
        *self.meter.interval.of_pool(pool).evictions.entry(reason).or_default() += 1;
    }
}
