//! Karpenter's metrics of the conditions and the deletion of its objects. Each kind has the same six.

use super::family::Stored::Soon;
use super::family::{Family, Type};
use super::karpenter::DEFAULT_BUCKETS;

const HALF_TO_8192: [f64; 15] =
    [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0];

pub(crate) struct ObjectFamilies {
    /// The object's labels whose values follow each family's own.
    pub object_labels: &'static [&'static str],
    pub count: Family,
    pub current_status: Family,
    pub transitions: Family,
    pub transition_time: Family,
    pub terminating: Family,
    pub termination: Family,
}

impl ObjectFamilies {
    pub(super) fn stored(&self) -> [&Family; 3] {
        [&self.transitions, &self.transition_time, &self.termination]
    }
}

macro_rules! families_of {
    ($kind:literal, $buckets:expr $(, $key:literal as $label:literal)*) => {
        ObjectFamilies {
            object_labels: &[$($key),*],
            count: Family::gauge(
                concat!("operator_", $kind, "_status_condition_count"),
                "1 for each condition of each object.",
            )
            .by(&["name", "type", "status", "reason" $(, $label)*]),
            current_status: Family::gauge(
                concat!("operator_", $kind, "_status_condition_current_status_seconds"),
                "For how long a condition has had its status.",
            )
            .by(&["name", "type", "status", "reason" $(, $label)*]),
            transitions: Family::counter(
                concat!("operator_", $kind, "_status_condition_transitions_total"),
                Soon,
                "Conditions that appeared with, or changed to, a status.",
            )
            .by(&["type", "status", "reason" $(, $label)*]),
            transition_time: Family::new(
                concat!("operator_", $kind, "_status_condition_transition_seconds"),
                Type::Histogram($buckets),
                Soon,
                "For how long a condition had a status before that changed.",
            )
            .by(&["type", "status" $(, $label)*]),
            terminating: Family::gauge(
                concat!("operator_", $kind, "_termination_current_time_seconds"),
                "For how long an object has been waiting for its finalizers.",
            )
            .by(&["name" $(, $label)*]),
            termination: Family::new(
                concat!("operator_", $kind, "_termination_duration_seconds"),
                Type::Histogram($buckets),
                Soon,
                "From the deletion of an object until it was gone.",
            )
            .by(&[$($label),*]),
        }
    };
}

pub(crate) static NODE_POOL: ObjectFamilies = families_of!("nodepool", &HALF_TO_8192);
pub(crate) static NODE_CLASS: ObjectFamilies = families_of!("ec2nodeclass", &DEFAULT_BUCKETS);
pub(crate) static NODE_CLAIM: ObjectFamilies = families_of!(
    "nodeclaim",
    &HALF_TO_8192,
    "karpenter.k8s.aws/ec2nodeclass" as "karpenter_k8s_aws_ec2nodeclass",
    "karpenter.sh/nodepool" as "karpenter_sh_nodepool"
);
pub(crate) static NODE: ObjectFamilies = families_of!(
    "node",
    &HALF_TO_8192,
    "karpenter.k8s.aws/ec2nodeclass" as "karpenter_k8s_aws_ec2nodeclass",
    "karpenter.sh/nodepool" as "karpenter_sh_nodepool",
    "karpenter.sh/initialized" as "karpenter_sh_initialized"
);

pub(super) static ALL: [&ObjectFamilies; 4] = [&NODE_POOL, &NODE_CLASS, &NODE_CLAIM, &NODE];
