//! The input's nodes whose GPUs are shared.

use tenon_api::gpu_sharing::GpuSharing;
use tenon_api::k8s::Node;
use tenon_api::{Condition, NodeClaim, NodePool, labels};
use tenon_planner::{DeclaredGpus, Snapshot, SnapshotNode};

use crate::output;

/// A node that Tenon did not launch is taken to be as its pool declares, as it would be on adoption.
pub fn at_launch(node: &Node, claim: Option<&NodeClaim>, pool: Option<&NodePool>) -> Option<GpuSharing> {
    let objects = [&node.metadata].into_iter().chain(claim.map(|claim| &claim.metadata));
    let mut recorded = objects.filter(|meta| meta.annotation(labels::POOL_HASH).is_some());
    GpuSharing::declared_in(&recorded.next().or(pool.map(|pool| &pool.metadata))?.annotations).ok()?
}

/// Also warns of a Ready node that offers less than it was launched for, since the plan's new nodes would too.
pub fn apply(seen: &mut SnapshotNode, node: &Node, claim: Option<&NodeClaim>, snapshot: &Snapshot) {
    let Some(managed) = &seen.managed else { return };
    let pool = snapshot.pools().iter().map(|pool| &pool.object).find(|pool| pool.metadata.name == managed.pool);
    let sharing = at_launch(node, claim, pool);
    let initialized = claim.and_then(|claim| Condition::find(&claim.status.conditions, "Initialized"));
    let are_overdue = initialized.is_some_and(|condition| condition.reason == "SharedGPUsMissing");
    if let Some(Ok(expected)) = sharing.as_ref().map(|sharing| sharing.advertised(&seen.labels))
        && seen.ready
        && !node.status.allocatable.is_empty()
        && let Some(shortfall) = expected.shortfall_of(node)
    {
        output::warn(format_args!("Node {}: {shortfall}; check NVIDIA's device plugin", seen.name));
    }
    seen.share_gpus(DeclaredGpus { pool, at_launch: sharing.as_ref(), are_overdue }, Some(node));
}
