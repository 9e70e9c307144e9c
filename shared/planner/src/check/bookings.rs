//! Whether room that was booked on a node is still there.

use std::sync::Arc;

use tenon_api::k8s::Pod;

use super::capacity::{FreeCapacity, suits};
use super::devices::DeviceCheck;
use super::target_nodes::TargetNode;
use crate::{Lifecycle, Snapshot, SnapshotNode};

/// `earlier` are the pods that other bookings have on the node. Rules about other pods are not judged again, since
/// they depend on the order in which pods land. A starting node is taken to become what its launch promised.
pub(crate) fn still_holds(snapshot: &Snapshot, node: &SnapshotNode, earlier: &[Arc<Pod>], pods: &[Arc<Pod>]) -> bool {
    let target = TargetNode::real(node);
    let mut alike = pods.chunk_by(|one, other| Arc::ptr_eq(&one.spec, &other.spec));
    let has_devices = |entry| DeviceCheck::default().on_existing(snapshot, entry, &target, [earlier, pods]).is_ok();
    let is_suited = node.lifecycle() == Lifecycle::Starting
        || node.ready
            && alike.all(|alike| suits(snapshot, &target, &alike[0]).is_ok())
            && snapshot.nodes.named(&node.name).is_some_and(has_devices);
    is_suited && node.takes_pods() && FreeCapacity::on(snapshot, node, earlier).admits(snapshot, pods).is_ok()
}
