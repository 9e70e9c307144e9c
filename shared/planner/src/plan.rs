//! What the planner decides.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::k8s::{ObjectKey, Pod};
use tenon_api::node_pool::{DisruptionReason, NodeRequirement};
use tenon_api::{GrownDisk, Labels, OfferingKey, Resources, Service};

use crate::{Drift, Slot};

/// Where pods go.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Plan {
    /// The nodes to launch.
    pub nodes: Vec<PlannedNode>,
    /// Pods that fit on nodes which exist or are on their way.
    pub existing: Vec<Assignment>,
    pub unschedulable: Vec<Unschedulable>,
    /// In a move or a relocation, these nodes have room for a replica but already hold too much of its service. The
    /// caller steers the scheduler away from them. No new node is then held, so that the scheduler has a better choice.
    /// In a busy pool, the nodes that are likely to go soon are listed too, and the new nodes may still be held.
    pub avoid: Vec<String>,
    /// A replica that should not be moved, because its service would end up more concentrated than it is now or, in a
    /// relocation, because the replica would lose its preferred pod affinity.
    pub(crate) stacked: Option<Arc<Pod>>,
}

impl Plan {
    /// Returns the pods that the plan has a place for.
    pub fn placed(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.nodes.iter().flat_map(|node| &node.pods).chain(self.existing.iter().flat_map(|to| &to.pods))
    }
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PlannedNode {
    /// The name has the form `POOL-N` and is unique in the plan.
    pub name: String,
    pub pool: String,
    /// The offering that the plan is priced at.
    pub choice: LaunchOption,
    /// What EC2 may choose from: the choice and its fallbacks, all of one capacity type. Each holds the pods.
    pub options: Arc<[LaunchOption]>,
    /// The pods planned onto the node. DaemonSet pods are not listed.
    pub pods: Vec<Arc<Pod>>,
    pub slots: Vec<Slot>,
    /// The labels that the node gets whichever option is launched: the pool's own, the pool's name, and the values
    /// chosen for custom keys.
    pub labels: Labels,
    /// The pool's requirements, narrowed to the options.
    pub requirements: Arc<[NodeRequirement]>,
    /// What the pods and the DaemonSets request if `choice` is launched.
    pub requests: Resources,
    /// What is allocatable if `choice` is launched.
    pub allocatable: Resources,
    /// The most of each resource among the options, which is what the pool's limits were charged.
    pub max_capacity: Resources,
    /// Whether to hold the node and bind its pods. If not, the scheduler places them.
    pub hold: bool,
    pub min_values_relaxed: bool,
    /// It is larger than its pods need, because more keep coming into its pool.
    pub has_spare_room: bool,
    /// The cheapest spot offering for its pods holds too much of the pool, or was lately interrupted.
    pub avoids_cheapest_spot: bool,
    /// The DRA drivers whose devices its pods need, sorted.
    pub device_drivers: Vec<String>,
    /// The volume for ephemeral storage, if it is larger than the class's own. It is the same for every option.
    pub disk: Option<GrownDisk>,
}

impl PlannedNode {
    /// What its disk costs more than the class's own, in dollars an hour.
    pub fn added_disk_price(&self) -> f64 {
        self.disk.map_or(0.0, |disk| disk.added_price)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchOption {
    pub offering: OfferingKey,
    /// The price in dollars an hour, after overlays.
    pub price: f64,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Assignment {
    pub node: String,
    pub pods: Vec<Arc<Pod>>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Unschedulable {
    pub pod: Arc<Pod>,
    pub reason: Arc<str>,
    /// Some pool is asleep now, and could launch a node for the pod if it were awake. This goes by the pool's taints,
    /// requirements, instance sizes and limits. The pod's topology spread and pod affinity are not considered.
    pub awaits_sleeping_pool: bool,
    /// The indexes of the pools whose nodes use up a limit or a cap that keeps the pod from getting a node.
    pub(crate) crowded_out_by: Arc<[usize]>,
}

/// Which nodes go, and why the others stay.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Disruption {
    /// Each move is valid alone and together with the others, and together they keep within the budgets.
    pub moves: Vec<Move>,
    /// A relocation counts against the budgets like the removal of its node. The moves assume that it is carried out.
    pub relocation: Option<Relocation>,
    /// The caller steers the scheduler away from these nodes, so that they empty as their pods end.
    pub phase_out: Vec<String>,
    /// Pods keep coming into some pool.
    pub has_busy_pools: bool,
    /// Why no more drifted nodes of a pool are replaced, by the pool's name.
    pub stopped_rollouts: std::collections::BTreeMap<String, String>,
    pub kept: Vec<KeptNode>,
    pub drifted: Vec<DriftedNode>,
    /// The earliest time at which the answer may change though the cluster does not.
    pub revisit_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Move {
    pub reason: DisruptionReason,
    pub explanation: String,
    pub remove: Vec<String>,
    /// Where the pods of the removed nodes go.
    pub plan: Plan,
    /// The saving on instances, in dollars an hour. It is negative when replacing a drifted node costs more.
    pub saving: f64,
    /// The saving with the nodes' [`Extras`](tenon_api::Extras). This is what a move is judged by.
    pub full_saving: f64,
}

/// Evicts replicas from a node that stays, because their services have too many on that node or in its zone.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Relocation {
    pub from: String,
    pub explanation: String,
    /// How many replicas too many each of the services has in one place.
    pub surplus: Vec<(Service, u32)>,
    /// The pods to evict, and where they go.
    pub plan: Plan,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KeptNode {
    pub node: String,
    pub reason: Arc<str>,
    /// A pod, budget or annotation is in the way, rather than there being nothing to gain.
    pub blocked: bool,
    /// Consolidation is off for it or has found no move, rather than waiting for something.
    pub unconsolidatable: bool,
    /// Its `consolidateAfter` has passed.
    pub consolidatable: bool,
    /// The PodDisruptionBudget that allows no eviction, if that is the reason.
    pub spent_pdb: Option<ObjectKey>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DriftedNode {
    pub node: String,
    pub drift: Drift,
}

/// A rule that a plan breaks, as the independent checker sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The planned or existing node that must not be acted on.
    pub node: String,
    pub message: String,
}
