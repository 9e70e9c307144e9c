//! What callers put into a snapshot, and the settings of a run.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::capacity_buffer::PLACEHOLDER_PREFIX;
use tenon_api::k8s::{ObjectKey, Pod, Taint};
use tenon_api::{CapacityType, Extras, InstanceTypes, Labels, NodePool, Resources, labels};

/// A valid pool, with what its node class can buy.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub object: NodePool,
    pub instance_types: Arc<InstanceTypes>,
    /// Why the pool may launch nothing now. The text is shown to the owners of waiting pods.
    pub not_ready: Option<String>,
}

impl Pool {
    /// What each of its nodes costs beside its instance.
    pub fn extras(&self) -> Extras {
        let mut extras = self.instance_types.extras;
        extras.fee = self.object.node_fee().unwrap_or(0.0);
        extras
    }
}

/// A node that exists or is on its way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SnapshotNode {
    /// The Node's name, or the claim's until the Node registers.
    pub name: String,
    pub labels: Labels,
    /// The lasting taints. The hold is left out, and so are startup and ephemeral taints until the node is initialized.
    pub taints: Vec<Taint>,
    /// This counts against the pool's limits. An unresolved launch counts at its largest fallback.
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The Node's Ready condition.
    pub ready: bool,
    /// Since when the node has been Ready, initialized and not held. A pod that the scheduler has kept refusing since
    /// then is not expected to land here. If this is unknown, no pod counts as refused.
    pub open_since: Option<Timestamp>,
    pub cordoned: bool,
    /// The node is being drained or deleted, or is part of a move. It takes no pods, and its own need a place
    /// elsewhere.
    pub leaving: bool,
    /// Tenon, and not the scheduler, decides what goes here: the node is under the hold, or will be.
    pub held: bool,
    /// The room that the node's launch plan set aside for each class of pods, including room that has since been
    /// filled.
    pub slots: Vec<Slot>,
    pub managed: Option<Managed>,
}

impl SnapshotNode {
    pub(crate) fn lifecycle(&self) -> Lifecycle {
        self.managed.as_ref().map(|managed| managed.lifecycle).unwrap_or_default()
    }

    /// Returns true if the scheduler has put nothing here yet, so that the node's launch plan still describes it.
    pub(crate) fn is_untouched(&self) -> bool {
        self.held || !self.ready
    }

    pub(crate) fn is_spot(&self) -> bool {
        self.labels.get(labels::CAPACITY_TYPE).is_some_and(|value| value == CapacityType::Spot.as_str())
    }

    pub(crate) fn takes_pods(&self) -> bool {
        !self.leaving && !self.cordoned && self.lifecycle() != Lifecycle::Terminating
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Managed {
    pub pool: String,
    pub lifecycle: Lifecycle,
    /// When a pod last came or went, or else when the node initialized. An unknown time counts as long ago.
    pub last_pod_event: Option<Timestamp>,
    /// The node stays until this time, because pods are about to land on it or a move of it has just failed.
    pub pinned_until: Option<Timestamp>,
    /// The Node carries `karpenter.sh/do-not-disrupt: "true"`.
    pub do_not_disrupt: bool,
    pub has_termination_grace_period: bool,
    /// The pool's template hash at launch.
    pub pool_hash: Option<String>,
    /// Drift of the class, image or network, which only the caller can see.
    pub cloud_drift: Option<Drift>,
    pub drifted_since: Option<Timestamp>,
    /// When its `expireAfter` runs out.
    pub expires_at: Option<Timestamp>,
    /// The price of the most expensive offering that its launch allowed, in dollars an hour.
    pub launch_price: Option<f64>,
    /// EC2 has not yet said which offering it launched.
    pub unresolved: bool,
    /// The DRA drivers whose devices it was launched for.
    pub device_drivers: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifecycle {
    /// The node is launching, booting or initializing.
    Starting,
    #[default]
    Initialized,
    /// Its instance is shutting down.
    Terminating,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drift {
    /// One word, such as `AMIDrift`.
    pub reason: String,
    pub message: String,
}

/// Room for `count` pods of one class. The class does not depend on the pods' names, and is the same in every process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub class: String,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    pub now: Timestamp,
    pub placement: Placement,
    pub preferences: PreferencePolicy,
    pub min_values: MinValuesPolicy,
    pub spot_to_spot: bool,
    /// The most that the nodes of all pools may cost together, in dollars an hour.
    pub max_price: Option<f64>,
    /// The node from which a [`Relocation`](crate::Relocation) is under way.
    pub relocating_from: Option<String>,
    /// No move may count on the room of these nodes, because a relocation needs it or the scheduler is being steered
    /// away from them.
    pub closed_nodes: Vec<String>,
    /// The services whose replicas are not to be moved for now, as [`Service`](tenon_api::Service) displays them.
    pub resting_services: BTreeSet<String>,
    /// Pools into which the caller has seen pods keep coming. The ages of a pool's pods can also make it busy.
    pub busy_pools: BTreeSet<String>,
    /// The pods that replace these do not make a pool busy by themselves.
    pub recent_evictions: crate::recent_evictions::RecentEvictions,
    /// The nodes that the last [`Disruption`](crate::Disruption) chose to phase out.
    pub phasing_out: BTreeSet<String>,
    /// Whether to look for underutilized nodes in busy pools too.
    pub searches_busy_pools: bool,
    /// While the cluster is shifted away from any zone, only nodes of other zones that have no pods are removed.
    pub shifted_zones: BTreeSet<String>,
    /// Nodes that have been draining for so long that a rollout no longer waits for them.
    pub stuck_drains: BTreeSet<String>,
    pub commitments: tenon_api::Commitments,
}

impl Options {
    pub fn at(now: Timestamp) -> Self {
        Self {
            now,
            placement: Placement::default(),
            preferences: PreferencePolicy::default(),
            min_values: MinValuesPolicy::default(),
            spot_to_spot: true,
            max_price: None,
            relocating_from: None,
            closed_nodes: Vec::new(),
            resting_services: BTreeSet::new(),
            busy_pools: BTreeSet::new(),
            recent_evictions: Default::default(),
            phasing_out: BTreeSet::new(),
            searches_busy_pools: true,
            shifted_zones: BTreeSet::new(),
            stuck_drains: BTreeSet::new(),
            commitments: tenon_api::Commitments::default(),
        }
    }
}

/// Who puts pods on a new node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Bind,
    Scheduler,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreferencePolicy {
    #[default]
    Respect,
    Ignore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MinValuesPolicy {
    #[default]
    Strict,
    BestEffort,
}

/// Room for `count` pods like `template`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Buffer {
    pub key: ObjectKey,
    pub template: Pod,
    pub count: u32,
}

impl Buffer {
    pub fn owns(&self, placeholder: &Pod) -> bool {
        placeholder.key.namespace.strip_prefix(PLACEHOLDER_PREFIX) == Some(&self.key.namespace)
            && placeholder.key.name.rsplit_once('-').is_some_and(|(name, _)| name == self.key.name)
    }
}
