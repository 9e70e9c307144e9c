//! The metrics that Karpenter does not have.

use super::family::Stored::{Soon, WithRecord};
use super::family::{Family, Type};

pub(crate) static LAST_PASS: Family = Family::gauge("tenon_last_pass_timestamp_seconds", "When a pass last succeeded.");
pub(crate) static PASS_FAILURES: Family = Family::counter("tenon_pass_failures_total", Soon, "Passes that failed.");
pub(crate) static OBSERVING: Family = Family::gauge("tenon_observing", "1 beside Karpenter and in a dry run.");
pub(crate) static PAUSED: Family =
    Family::gauge("tenon_paused", "1 if an operator has stopped launches, or disruption.").by(&["activity"]);
pub(crate) static LEFT_OUT: Family = Family::gauge(
    "tenon_detail_left_out",
    "1 if the cluster is too large for a series for each node, or for each pod.",
)
.by(&["detail"]);

pub(crate) static PENDING_PODS: Family = Family::gauge("tenon_pending_pods", "Pods that wait for a node.");
pub(crate) static UNSCHEDULABLE_PODS: Family =
    Family::gauge("tenon_unschedulable_pods", "Waiting pods for which the last plan found no node.");
pub(crate) static OLDEST_PENDING: Family =
    Family::gauge("tenon_oldest_pending_seconds", "The longest that a pod has been waiting for a node.");

pub(crate) static NODES: Family = Family::gauge("tenon_nodes", "Claims, by how far they have come.").by(&[
    "nodepool",
    "capacity_type",
    "zone",
    "stage",
]);
pub(crate) static LAUNCHES: Family =
    Family::counter("tenon_launches_total", WithRecord, "Instances that were launched.").by(&["nodepool"]);
pub(crate) static LAUNCH_FAILURES: Family = Family::counter(
    "tenon_launch_failures_total",
    WithRecord,
    "Launches that failed, and instances that never joined.",
)
.by(&["nodepool", "reason"]);
pub(crate) static TERMINATIONS: Family =
    Family::counter("tenon_terminations_total", WithRecord, "Instances that have ended.").by(&["nodepool", "reason"]);
pub(crate) static EVICTIONS: Family =
    Family::counter("tenon_evictions_total", Soon, "Pods that tick evicted or deleted.").by(&["nodepool", "reason"]);

pub(crate) static PRICE: Family =
    Family::gauge("tenon_price_dollars_per_hour", "The price of the instances.").by(&["nodepool", "capacity_type"]);
pub(crate) static IDLE_PRICE: Family =
    Family::gauge("tenon_idle_dollars_per_hour", "The part of the price that pays for room which no pod requests.")
        .by(&["nodepool"]);
pub(crate) static SPOT_SAVING: Family = Family::gauge(
    "tenon_spot_saving_dollars_per_hour",
    "How much less the spot instances cost than they would on demand.",
)
.by(&["nodepool"]);
pub(crate) static MOVE_SAVINGS: Family = Family::new(
    "tenon_consolidation_savings_dollars_per_hour_total",
    Type::Total,
    WithRecord,
    "The sum of what each move to consolidate took off the price.",
)
.by(&["nodepool"]);
pub(crate) static UNPRICED_NODES: Family = Family::gauge(
    "tenon_unpriced_nodes",
    "Instances that the prices leave out, because the catalogue has none for them.",
)
.by(&["nodepool"]);

pub(crate) static STACKED_SERVICES: Family =
    Family::gauge("tenon_stacked_services", "Services with too many replicas on one node, or in one zone.")
        .by(&["domain"]);
pub(crate) static POOL_FAILING: Family =
    Family::gauge("tenon_nodepool_failing", "1 if a pool's launches are failing, or its rollout has stopped.")
        .by(&["nodepool"]);
pub(crate) static ROLLOUT_STOPPED: Family =
    Family::gauge("tenon_nodepool_rollout_stopped", "1 if no more of a pool's drifted nodes are replaced.")
        .by(&["nodepool"]);
pub(crate) static BACKOFF: Family =
    Family::gauge("tenon_nodepool_backoff_seconds", "How long a pool still waits before it tries again.")
        .by(&["nodepool", "activity"]);
pub(crate) static BLOCKED_OFFERINGS: Family =
    Family::gauge("tenon_blocked_offerings", "Offerings that plans keep away from, because EC2 has just refused them.")
        .by(&["zone", "capacity_type"]);
pub(crate) static LONGEST_DRAIN: Family =
    Family::gauge("tenon_longest_drain_seconds", "For how long the oldest of a pool's ending claims has been ending.")
        .by(&["nodepool"]);

// Only the holder of the lease knows these two, and stores them for `tenon metrics`. Neither is a series itself.
pub(crate) static LEFT_OUT_OF_PLAN: Family =
    Family::new("tenon_pods_left_out_of_plan", Type::Gauge, Soon, "Pods for which the last plan found no node.");
pub(crate) static WAITS_BEGIN: Family = Family::new(
    "tenon_waits_begin",
    Type::Gauge,
    Soon,
    "The Unix time before which no wait counts, because a pool slept.",
);

pub(super) static STORED: [&Family; 8] = [
    &PASS_FAILURES,
    &LAUNCHES,
    &LAUNCH_FAILURES,
    &TERMINATIONS,
    &EVICTIONS,
    &MOVE_SAVINGS,
    &LEFT_OUT_OF_PLAN,
    &WAITS_BEGIN,
];
