//! Nodes and NodeClaims as the planner sees them.

use std::collections::HashMap;

use jiff::Timestamp;
use tenon_api::disk::grown_gib;
use tenon_api::k8s::Node;
use tenon_api::{Condition, NodeClaim, labels};
use tenon_planner::{ClaimedNode, Lifecycle, Managed, Snapshot, SnapshotNode};

use super::classes::Classes;
use super::objects::{Objects, manifests};
use super::shared_gpus;
use crate::error::BadInput;

manifests!(Node, NodeClaim);

/// The pools must be in the snapshot already.
pub fn load(objects: &Objects, classes: &Classes, snapshot: &mut Snapshot) -> Result<(), BadInput> {
    let claims = objects.valid("NodeClaim", NodeClaim::validate)?;
    let mut by_node = HashMap::new();
    for (index, claim) in claims.iter().enumerate() {
        by_node
            .extend([&claim.status.node_name, &claim.status.provider_id].into_iter().flatten().map(|id| (id, index)));
    }
    let owners = super::ownership::owners(objects);
    let mut has_node = vec![false; claims.len()];
    for found in objects.each::<Node>("Node") {
        let (object, mut node) = found?;
        let index = by_node.get(&node.spec.provider_id).or_else(|| by_node.get(&node.metadata.name)).copied();
        if let Some(index) = index {
            has_node[index] = true;
        }
        let is_written_by_hand = node.metadata.uid.is_empty();
        let claim = index.map(|index| &claims[index]);
        let expires_at = expiry(&node, claim, snapshot);
        let is_foreign = owners.is_foreign_node(&node.metadata, &node.spec.provider_id);
        let is_deleting = node.metadata.is_deleting();
        let mut seen = describe(&mut node, claim, classes);
        if is_foreign {
            (seen.managed, seen.leaving) = (None, is_deleting);
        }
        if let Some(managed) = &mut seen.managed {
            managed.expires_at = expires_at;
        }
        if seen.allocatable.is_empty() && !size_by_type(&mut seen, snapshot) && is_written_by_hand {
            return Err(object.error("status.allocatable: is missing, and no pool offers the node's instance type"));
        }
        shared_gpus::apply(&mut seen, &node, claim, snapshot);
        snapshot.set_node(seen);
    }
    // An instance that is still booting has room for pending pods.
    for (claim, _) in claims.iter().zip(has_node).filter(|(claim, has_node)| !has_node && is_booting(claim)) {
        let mut node = Node::default();
        node.metadata.name.clone_from(&claim.metadata.name);
        node.spec.taints.clone_from(&claim.spec.taints);
        let mut seen = SnapshotNode { ready: false, ..describe(&mut node, Some(claim), classes) };
        shared_gpus::apply(&mut seen, &node, Some(claim), snapshot);
        snapshot.set_node(seen);
    }
    Ok(())
}

/// A node keeps the lifetime that it was launched with. Without its claim, the pool's is the best guess.
fn expiry(node: &Node, claim: Option<&NodeClaim>, snapshot: &Snapshot) -> Option<Timestamp> {
    let name = node.metadata.label(labels::NODE_POOL);
    let pool = snapshot.pools().iter().find(|pool| Some(&*pool.object.metadata.name) == name);
    let of_pool = pool.map(|pool| pool.object.spec.template.spec.expire_after);
    let born = claim.and_then(|claim| claim.metadata.creation_timestamp).or(node.metadata.creation_timestamp)?;
    Some(claim.map(|claim| claim.spec.expire_after).or(of_pool)?.0?.after(born))
}

fn has_reached(claim: &NodeClaim, stage: &str) -> Option<bool> {
    Condition::find(&claim.status.conditions, stage).map(Condition::is_true)
}

fn is_booting(claim: &NodeClaim) -> bool {
    !claim.status.allocatable.is_empty() && has_reached(claim, "Registered") == Some(false)
}

/// A Node that is silent on a matter, as one written by hand is, counts as healthy and settled.
fn describe(node: &mut Node, claim: Option<&NodeClaim>, classes: &Classes) -> SnapshotNode {
    let unclaimed = NodeClaim::default();
    let NodeClaim { metadata, spec, status } = claim.unwrap_or(&unclaimed);
    let hostname = (labels::HOSTNAME.to_owned(), node.metadata.name.clone());
    for (key, value) in metadata.labels.clone().into_iter().chain([hostname]) {
        node.metadata.labels.entry(key).or_insert(value);
    }
    let managed = node.metadata.label(labels::NODE_POOL).map(|pool| managed(pool, node, claim, classes));
    let claimed = ClaimedNode {
        labels: &metadata.labels,
        spec,
        capacity: &status.capacity,
        allocatable: &status.allocatable,
        is_registered: true,
        is_initialized: managed.as_ref().is_none_or(|managed| managed.lifecycle != Lifecycle::Starting),
    };
    let mut seen = SnapshotNode::of_claim(&node.metadata.name, claimed, Some(node));
    if seen.capacity.is_empty() {
        seen.capacity = seen.allocatable.clone();
    } else if seen.allocatable.is_empty() {
        seen.allocatable = seen.capacity.clone();
    }
    seen.ready |= node.status.conditions.is_empty();
    seen.leaving |= node.is_closed() || metadata.is_deleting();
    // The scheduler has not been asked about the pods in the files, so it has refused none.
    SnapshotNode { open_since: None, held: node.is_held(), managed, ..seen }
}

fn managed(pool: &str, node: &Node, claim: Option<&NodeClaim>, classes: &Classes) -> Managed {
    let annotation = |key| node.metadata.annotation(key).or_else(|| claim?.metadata.annotation(key));
    let is_labelled = |key| node.metadata.label(key) == Some("true");
    let reached = |stage| claim.and_then(|claim| has_reached(claim, stage));
    let is_starting = is_labelled(labels::REGISTERED) || reached("Registered").is_some();
    let is_initialized = is_labelled(labels::INITIALIZED) || reached("Initialized").unwrap_or(!is_starting);
    Managed {
        pool: pool.to_owned(),
        lifecycle: match (reached("InstanceTerminating"), is_initialized) {
            (Some(true), _) => Lifecycle::Terminating,
            (_, true) => Lifecycle::Initialized,
            (_, false) => Lifecycle::Starting,
        },
        last_pod_event: claim.and_then(|claim| claim.status.last_pod_event_time),
        do_not_disrupt: annotation(labels::DO_NOT_DISRUPT) == Some("true"),
        has_termination_grace_period: claim.is_some_and(|claim| claim.spec.termination_grace_period.is_some()),
        pool_hash: annotation(labels::POOL_HASH).map(str::to_owned),
        device_drivers: labels::dra_drivers(&claim.map_or(&node.metadata, |it| &it.metadata).annotations)
            .map(str::to_owned)
            .collect(),
        cloud_drift: claim.and_then(|claim| classes.drift(claim)),
        ..Managed::default()
    }
}

fn size_by_type(node: &mut SnapshotNode, snapshot: &Snapshot) -> bool {
    let own_pool = node.managed.as_ref().map(|managed| &managed.pool);
    let mut pools: Vec<_> =
        snapshot.pools().iter().filter(|pool| own_pool == Some(&pool.object.metadata.name)).collect();
    if pools.is_empty() {
        pools.extend(snapshot.pools());
        pools.sort_by_key(|pool| pool.object.shares_gpus());
    }
    let mut types = pools.into_iter().flat_map(|pool| &pool.instance_types.types);
    let Some(found) = types.find(|found| Some(&found.name) == node.labels.get(labels::INSTANCE_TYPE)) else {
        return false;
    };
    (node.capacity, node.allocatable) = (found.capacity.clone(), found.allocatable.clone());
    let sizes = own_pool.and_then(|pool| snapshot.disk_sizes_in(pool)).into_iter().flat_map(|sizes| &sizes.grown);
    if let Some(disk) = grown_gib(&node.labels).and_then(|gib| sizes.take_while(|disk| disk.gib <= gib).last()) {
        disk.resize(&mut node.capacity, &mut node.allocatable);
    }
    true
}
