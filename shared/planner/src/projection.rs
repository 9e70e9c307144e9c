//! A Node, with what its claim promises, in the planner's terms. The functions and the command line both use this.

use tenon_api::k8s::{Node, Taint};
use tenon_api::{Labels, NodeClaimSpec, Resources, labels};
use tenon_devices::predict::GPU_RESOURCE;

use crate::SnapshotNode;

/// What a node was launched as, and how far it has come.
#[derive(Clone, Copy, Debug)]
pub struct ClaimedNode<'a> {
    pub labels: &'a Labels,
    pub spec: &'a NodeClaimSpec,
    pub capacity: &'a Resources,
    pub allocatable: &'a Resources,
    /// The Node has been given the claim's labels and taints.
    pub is_registered: bool,
    pub is_initialized: bool,
}

impl SnapshotNode {
    /// The Node as it is, taken as nobody's.
    pub fn of_node(node: &Node) -> Self {
        Self {
            name: node.metadata.name.clone(),
            labels: node.metadata.labels.clone(),
            taints: node.spec.taints.clone(),
            capacity: node.status.capacity.clone(),
            allocatable: node.status.allocatable.clone(),
            ready: node.is_ready(),
            open_since: node.ready_changed_at().or(node.metadata.creation_timestamp),
            cordoned: node.spec.unschedulable,
            leaving: node.metadata.is_deleting(),
            ..Self::default()
        }
    }

    /// The node as it will be once it has started and its hold is lifted. The claim stands in for whatever the Node
    /// does not show yet, or for the whole Node.
    pub fn of_claim(name: &str, claim: ClaimedNode<'_>, node: Option<&Node>) -> Self {
        let mut seen = Self { name: name.to_owned(), ..node.map(Self::of_node).unwrap_or_default() };
        if let Some(node) = node {
            (seen.taints, seen.cordoned) = (node.lasting_taints().cloned().collect(), node.is_cordoned());
        }
        if !claim.is_registered || node.is_none() {
            seen.labels.extend(claim.labels.clone());
            seen.labels.entry(labels::HOSTNAME.to_owned()).or_insert_with(|| name.to_owned());
            seen.taints.clone_from(&claim.spec.taints);
        }
        if !claim.is_initialized || node.is_none() {
            let is_startup = |taint: &Taint| claim.spec.startup_taints.iter().any(|startup| startup.same_as(taint));
            seen.taints.retain(|taint| !taint.is_ephemeral() && !is_startup(taint));
            fill_gaps(&mut seen.capacity, claim.capacity);
            fill_gaps(&mut seen.allocatable, claim.allocatable);
        }
        // Under a DRA driver the Node shows no GPUs, and they must still count against the pool's limits.
        if seen.capacity.get(GPU_RESOURCE).is_zero() && !claim.capacity.get(GPU_RESOURCE).is_zero() {
            seen.capacity.set(GPU_RESOURCE, claim.capacity.get(GPU_RESOURCE));
        }
        seen
    }
}

/// A booting node reports nothing for devices whose plugin has not started.
fn fill_gaps(reported: &mut Resources, expected: &Resources) {
    for (name, amount) in expected.iter() {
        if reported.get(name).is_zero() {
            reported.set(name, amount);
        }
    }
}
