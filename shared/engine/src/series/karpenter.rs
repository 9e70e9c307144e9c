//! The metrics that have Karpenter's names, with its labels, types and buckets.

use super::family::Stored::{Alongside, Soon, WithRecord};
use super::family::{Family, Type};

const DURATIONS: [f64; 45] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5,
    1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0, 120.0,
    150.0, 300.0, 450.0, 600.0,
];
const UP_TO_2048: [f64; 12] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0];
const UP_TO_1024: &[f64] = UP_TO_2048.split_at(11).0;
/// The buckets that a histogram of Prometheus's Go client has if it is given none.
pub(super) const DEFAULT_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// The value of the label `controller` on the scheduler's metrics.
pub(crate) const PROVISIONER: &str = "provisioner";

pub(crate) static BUILD_INFO: Family =
    Family::gauge("karpenter_build_info", "Always 1. The version is Tenon's.").by(&["version"]);
pub(crate) static NODE_COUNT: Family =
    Family::gauge("karpenter_cluster_state_node_count", "Nodes, and claims that have none yet.");
pub(crate) static SYNCED: Family = Family::gauge("karpenter_cluster_state_synced", "1 if every watch has caught up.");
pub(crate) static UNSYNCED_TIME: Family =
    Family::gauge("karpenter_cluster_state_unsynced_time_seconds", "For how long some watch has been behind.");
pub(crate) static UTILIZATION: Family =
    Family::gauge("karpenter_cluster_utilization_percent", "The share of all nodes' allocatable that pods request.")
        .by(&["resource_type"]);

pub(crate) static CLAIMS_CREATED: Family =
    Family::counter("karpenter_nodeclaims_created_total", WithRecord, "Claims that plans have made.").by(&[
        "reason",
        "nodepool",
        "min_values_relaxed",
    ]);
pub(crate) static CLAIMS_DISRUPTED: Family = Family::counter(
    "karpenter_nodeclaims_disrupted_total",
    WithRecord,
    "Claims that began to end for another reason than a deletion.",
)
.by(&["reason", "nodepool", "capacity_type"]);
pub(crate) static CLAIMS_TERMINATED: Family =
    Family::counter("karpenter_nodeclaims_terminated_total", WithRecord, "Claims that have ended.").by(&[
        "nodepool",
        "capacity_type",
        "zone",
    ]);
pub(crate) static CLAIM_TERMINATION: Family = Family::new(
    "karpenter_nodeclaims_termination_duration_seconds",
    Type::Histogram(&UP_TO_2048),
    WithRecord,
    "From the decision to end a claim until it has ended.",
)
.by(&["nodepool"]);
pub(crate) static INSTANCE_TERMINATION: Family = Family::new(
    "karpenter_nodeclaims_instance_termination_duration_seconds",
    Type::Histogram(UP_TO_1024),
    WithRecord,
    "From the end of a drain until the instance is gone.",
)
.by(&["nodepool"]);
pub(crate) static NODES_CREATED: Family =
    Family::counter("karpenter_nodes_created_total", WithRecord, "Nodes that have registered.")
        .by(&["nodepool", "zone"]);
pub(crate) static NODES_TERMINATED: Family =
    Family::counter("karpenter_nodes_terminated_total", WithRecord, "Registered nodes that have ended.")
        .by(&["nodepool", "zone"]);
pub(crate) static NODE_TERMINATION: Family = Family::new(
    "karpenter_nodes_termination_duration_seconds",
    Type::Summary(10),
    WithRecord,
    "From the decision to remove a node until its instance is gone.",
)
.by(&["nodepool"]);

// These also have the labels of their node.
pub(crate) static ALLOCATABLE: Family =
    Family::gauge("karpenter_nodes_allocatable", "What a node offers to pods.").by(&["resource_type"]);
pub(crate) static SYSTEM_OVERHEAD: Family =
    Family::gauge("karpenter_nodes_system_overhead", "A node's capacity less its allocatable.").by(&["resource_type"]);
pub(crate) static POD_REQUESTS: Family =
    Family::gauge("karpenter_nodes_total_pod_requests", "The requests of all pods on a node.").by(&["resource_type"]);
pub(crate) static POD_LIMITS: Family =
    Family::gauge("karpenter_nodes_total_pod_limits", "The limits of all pods on a node.").by(&["resource_type"]);
pub(crate) static DAEMON_REQUESTS: Family =
    Family::gauge("karpenter_nodes_total_daemon_requests", "The requests of DaemonSets' pods on a node.")
        .by(&["resource_type"]);
pub(crate) static DAEMON_LIMITS: Family =
    Family::gauge("karpenter_nodes_total_daemon_limits", "The limits of DaemonSets' pods on a node.")
        .by(&["resource_type"]);

pub(crate) static POOL_USAGE: Family =
    Family::gauge("karpenter_nodepools_usage", "The capacity of a pool's nodes.").by(&["nodepool", "resource_type"]);
pub(crate) static POOL_LIMIT: Family =
    Family::gauge("karpenter_nodepools_limit", "A pool's limits.").by(&["nodepool", "resource_type"]);

/// It also has labels from the node of the pod.
pub(crate) static POD_STATE: Family = Family::gauge("karpenter_pods_state", "Pods that have not finished.").by(&[
    "name",
    "namespace",
    "owner",
    "node",
    "phase",
    "ready",
    "scheduled",
]);
pub(crate) static POD_STARTUP: Family = Family::new(
    "karpenter_pods_startup_duration_seconds",
    Type::Summary(100),
    Soon,
    "From the creation of a pod until it is first Ready.",
);
pub(crate) static QUEUE_DEPTH: Family =
    Family::gauge("karpenter_scheduler_queue_depth", "Pods that wait for a node.").by(&["controller"]);
pub(crate) static UNSCHEDULABLE: Family = Family::gauge(
    "karpenter_scheduler_unschedulable_pods_count",
    "Waiting pods for which the last plan found no node.",
)
.by(&["controller"]);
pub(crate) static SCHEDULING: Family = Family::new(
    "karpenter_scheduler_scheduling_duration_seconds",
    Type::Histogram(&DURATIONS),
    Alongside,
    "How long a plan for waiting pods took.",
)
.by(&["controller"]);

pub(crate) static DECISIONS: Family =
    Family::counter("karpenter_voluntary_disruption_decisions_total", WithRecord, "Moves that were started.").by(&[
        "decision",
        "reason",
        "consolidation_type",
    ]);
pub(crate) static QUEUE_FAILURES: Family =
    Family::counter("karpenter_voluntary_disruption_queue_failures_total", WithRecord, "Moves that were called off.")
        .by(&["decision", "reason", "consolidation_type"]);
pub(crate) static ELIGIBLE_NODES: Family =
    Family::gauge("karpenter_voluntary_disruption_eligible_nodes", "Nodes that a move may remove.").by(&["reason"]);
pub(crate) static EVALUATION: Family = Family::new(
    "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
    Type::Histogram(&DURATIONS),
    Alongside,
    "How long a search for moves took.",
);

pub(crate) static MESSAGES_RECEIVED: Family = Family::counter(
    "karpenter_interruption_received_messages_total",
    WithRecord,
    "Announcements by AWS about Tenon's instances.",
)
.by(&["message_type"]);
pub(crate) static MESSAGES_DELETED: Family = Family::counter(
    "karpenter_interruption_deleted_messages_total",
    WithRecord,
    "Announcements that have been dealt with.",
);
pub(crate) static MESSAGE_DELAY: Family = Family::new(
    "karpenter_interruption_message_queue_duration_seconds",
    Type::Histogram(&DURATIONS),
    WithRecord,
    "From an announcement until the interruption function had it.",
);
pub(crate) static STATUS_UNHEALTHY: Family = Family::counter(
    "karpenter_interruption_instance_status_unhealthy_total",
    WithRecord,
    "Instances that were ended for a status check or a scheduled event.",
)
.by(&["category"]);

pub(crate) static CLOUD_CALLS: Family = Family::new(
    "karpenter_cloudprovider_duration_seconds",
    Type::Histogram(&DEFAULT_BUCKETS),
    Alongside,
    "How long calls to EC2 about instances took.",
)
.by(&["method", "provider"]);
pub(crate) static CLOUD_ERRORS: Family =
    Family::counter("karpenter_cloudprovider_errors_total", Soon, "Calls to EC2 about instances that failed.")
        .by(&["method", "provider", "error"]);
pub(crate) static LAUNCH_FAILURES: Family = Family::counter(
    "karpenter_cloudprovider_instance_launch_failures_total",
    Soon,
    "Offerings that CreateFleet refused.",
)
.by(&["zone", "zone_id", "capacity_type", "reason"]);
pub(crate) static TERMINATION_FAILURES: Family = Family::counter(
    "karpenter_cloudprovider_instance_termination_failures_total",
    Soon,
    "Calls of TerminateInstances that failed.",
)
.by(&["zone", "zone_id"]);
pub(crate) static TYPE_CPUS: Family =
    Family::gauge("karpenter_cloudprovider_instance_type_cpu_cores", "The vCPUs of an instance type.")
        .by(&["instance_type"]);
pub(crate) static TYPE_MEMORY: Family =
    Family::gauge("karpenter_cloudprovider_instance_type_memory_bytes", "The memory of an instance type.")
        .by(&["instance_type"]);
pub(crate) static OFFERING_AVAILABLE: Family = Family::gauge(
    "karpenter_cloudprovider_instance_type_offering_available",
    "1 if an offering has a price and EC2 has not just refused it.",
)
.by(&["instance_type", "capacity_type", "zone"]);
pub(crate) static OFFERING_PRICE: Family = Family::gauge(
    "karpenter_cloudprovider_instance_type_offering_price_estimate",
    "The list price of an offering in dollars an hour.",
)
.by(&["instance_type", "capacity_type", "zone"]);

pub(super) static STORED: [&Family; 21] = [
    &CLAIMS_CREATED,
    &CLAIMS_DISRUPTED,
    &CLAIMS_TERMINATED,
    &CLAIM_TERMINATION,
    &INSTANCE_TERMINATION,
    &NODES_CREATED,
    &NODES_TERMINATED,
    &NODE_TERMINATION,
    &POD_STARTUP,
    &SCHEDULING,
    &DECISIONS,
    &QUEUE_FAILURES,
    &EVALUATION,
    &MESSAGES_RECEIVED,
    &MESSAGES_DELETED,
    &MESSAGE_DELAY,
    &STATUS_UNHEALTHY,
    &CLOUD_CALLS,
    &CLOUD_ERRORS,
    &LAUNCH_FAILURES,
    &TERMINATION_FAILURES,
];
