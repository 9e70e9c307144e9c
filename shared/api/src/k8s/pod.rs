//! Pods, in a compact form that lets a large cluster fit in memory.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Affinity, ObjectKey, OwnerReference, PodResourceClaim, Succession, Surge, Taint, Toleration, TopologySpread,
};
use crate::{Duration, Labels, Resources, Spread, labels};

/// The namespace of a CapacityBuffer's placeholder pods starts with this. No real namespace has a colon.
pub const PLACEHOLDER_PREFIX: &str = "buffer:";
/// That of a ProvisioningRequest's placeholder pods starts with this.
pub const REQUEST_PREFIX: &str = "request:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub key: ObjectKey,
    pub uid: String,
    pub labels: Arc<Labels>,
    pub spec: Arc<PodSpec>,
    /// Only metrics read these. They are no part of the spec, where they would tell apart pods that plan alike.
    pub limits: Arc<Resources>,
    /// The owner is the pod's controller, or the Node for a mirror pod.
    pub owner: Option<Arc<OwnerReference>>,
    pub node_name: Option<String>,
    /// The pod mounts the PersistentVolumeClaims of these names, which include those of its ephemeral volumes.
    pub volume_claims: Vec<String>,
    /// The ResourceClaims that have been made for the pod. The one for its extended resources has an empty `name`.
    pub generated_claims: Box<[PodResourceClaim]>,
    pub phase: PodPhase,
    /// The scheduler has tried and found no node.
    pub unschedulable: bool,
    /// The scheduler is preempting other pods for it.
    pub nominated: bool,
    /// Its Ready condition is False.
    pub unready: bool,
    /// Since when that condition has been True.
    pub ready_since: Option<Timestamp>,
    pub do_not_disrupt: DoNotDisrupt,
    /// The annotation is there, and is neither `true`, `false` nor a duration.
    pub has_invalid_do_not_disrupt: bool,
    pub surge: Option<Box<Surge>>,
    /// The name of the ProvisioningRequest that it consumes.
    pub provisioning_request: Option<Box<str>>,
    /// This is zero if Tenon has set it.
    pub deletion_cost: i32,
    pub deletion_cost_setter: DeletionCostSetter,
    pub created_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    /// A terminating pod's grace period ends at this time.
    pub deletion_timestamp: Option<Timestamp>,
}

/// The scheduling fields of a pod. Replicas have equal ones, and share one copy in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct PodSpec {
    /// The scheduler reserves this much for the pod, counting init containers, sidecars, overhead and `pods: 1`.
    pub requests: Resources,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread: Vec<TopologySpread>,
    pub host_ports: Vec<HostPort>,
    pub priority: i32,
    /// Holds the value of the annotation `tenon.sh/spread`, or the reason why it cannot be parsed.
    pub spread: Option<Result<Spread, String>>,
    /// Its priority class is one of the two system-critical ones.
    pub critical: bool,
    /// `schedulerName` is not the default scheduler's.
    pub other_scheduler: bool,
    pub gated: bool,
    /// It asks for devices through dynamic resource allocation.
    pub resource_claims: bool,
    /// The entries of `spec.resourceClaims`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_claims: Vec<PodResourceClaim>,
    pub termination_grace_seconds: i64,
    pub binding: BindingTerms,
}

/// The facts that Tenon needs only when it binds this pod, or binds another pod to the same node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct BindingTerms {
    /// Names a field of the spec that may affect placement and that Tenon does not check.
    pub unchecked_field: Option<String>,
    /// This is `spec.os.name`. A kubelet on another operating system rejects the pod.
    pub os: Option<String>,
    /// The scheduler keeps room for the pod on this node until the pod is bound.
    pub nominated_node: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct HostPort {
    /// An empty string stands for every address.
    pub ip: String,
    pub port: u16,
    pub protocol: String,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip.is_empty() || other.ip.is_empty() || self.ip == other.ip)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DoNotDisrupt {
    #[default]
    No,
    Always,
    /// The pod is protected for this long after it starts.
    For(Duration),
}

/// Who has given a pod the annotation `controller.kubernetes.io/pod-deletion-cost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeletionCostSetter {
    #[default]
    Nobody,
    User,
    /// The pod has Tenon's mark, even if a user has changed the cost since.
    Tenon,
}

impl PodSpec {
    /// Returns the pod's own spread setting, or the pool's if the pod has none that can be parsed.
    pub fn spread_in(&self, pool: Spread) -> Spread {
        if let Some(Ok(own)) = self.spread { own } else { pool }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

impl Pod {
    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    pub fn is_daemon(&self) -> bool {
        self.is_owned_by("DaemonSet")
    }

    pub fn is_mirror(&self) -> bool {
        self.is_owned_by("Node")
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn is_live(&self) -> bool {
        !self.is_terminal() && !self.is_terminating()
    }

    pub fn is_ready(&self) -> bool {
        self.phase == PodPhase::Running && !self.unready && !self.is_terminating()
    }

    /// Returns whether the pod only stands for the room of a buffer or a request. Such a pod exists only in plans.
    pub fn is_placeholder(&self) -> bool {
        self.key.namespace.starts_with(PLACEHOLDER_PREFIX) || self.is_request_placeholder()
    }

    pub fn is_request_placeholder(&self) -> bool {
        self.key.namespace.starts_with(REQUEST_PREFIX)
    }

    pub fn consumed_request(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(&self.key.namespace, self.provisioning_request.as_deref()?))
    }

    /// Returns how long a drain should wait for the pod's replacement. It is `None` unless the pod asks for surge, is
    /// Ready and belongs to a Deployment.
    pub fn surge_wait(&self) -> Option<Duration> {
        let (Surge::Wanted(wait) | Surge::Postponed(wait, _)) = self.surge.as_deref()? else { return None };
        let of_deployment = self.is_owned_by("ReplicaSet") && self.labels.contains_key(labels::POD_TEMPLATE_HASH);
        (of_deployment && self.is_ready()).then_some(*wait)
    }

    pub fn succession(&self) -> Option<&Succession> {
        if let Surge::Underway(succession) = self.surge.as_deref()? { Some(succession) } else { None }
    }

    /// Returns whether the pod is waiting for a node, and a new node could help.
    pub fn is_provisionable(&self) -> bool {
        self.unschedulable
            && self.node_name.is_none()
            && !self.nominated
            && !self.spec.gated
            && self.is_live()
            && !self.is_daemon()
            && !self.is_mirror()
    }

    /// Returns whether the pod needs room elsewhere if its node is removed. A terminating pod of a StatefulSet does,
    /// because its replacement is created only once it is gone.
    pub fn is_reschedulable(&self) -> bool {
        (self.is_live() || !self.is_terminal() && self.is_owned_by("StatefulSet"))
            && self.succession().is_none()
            && !self.is_daemon()
            && !self.is_mirror()
    }

    /// Returns whether `karpenter.sh/do-not-disrupt` protects the pod at this time.
    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.is_live()
            && match self.do_not_disrupt {
                DoNotDisrupt::No => false,
                DoNotDisrupt::Always => true,
                DoNotDisrupt::For(duration) => self.started_at.is_none_or(|start| now < duration.after(start)),
            }
    }
}
