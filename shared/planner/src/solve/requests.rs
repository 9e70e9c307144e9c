//! Finds room for the placeholders of a request, and for the pods that consume it.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_api::k8s::Pod;

use super::waiting::place_waiting;
use crate::pack::Effort;
use crate::solve::cluster::ClusterState;
use crate::solve::run::{Run, RunOptions};
use crate::{Lifecycle, Options, Plan, Request, Snapshot, SnapshotNode};

/// Returns the plan for the waiting pods, on top of which a request's placeholders are placed.
pub(crate) fn plan_beneath_request(snapshot: &Snapshot, options: &Options, request: &Request) -> Plan {
    let mut cluster = ClusterState::new(snapshot, options);
    close_nodes(&mut cluster, |node| request.own_nodes.contains(&node.name));
    place_waiting(&mut cluster, Effort::Quick)
}

pub(crate) fn place_request(
    snapshot: &Snapshot,
    options: &Options,
    request: &Request,
    beneath: &Plan,
    placeholders: &[Arc<Pod>],
) -> Plan {
    let mut cluster = ClusterState::new(snapshot, options);
    cluster.accept(beneath);
    close_nodes(&mut cluster, |node| match node.lifecycle() {
        Lifecycle::Starting => !request.may_launch,
        _ => !node.ready,
    });
    solve(&mut cluster, placeholders, request.may_launch)
}

/// Uses only the nodes that the request has booked.
pub(crate) fn place_consumers(snapshot: &Snapshot, options: &Options, request: &Request, pods: &[Arc<Pod>]) -> Plan {
    let (mut cluster, booked) = (ClusterState::new(snapshot, options), request.nodes().collect::<BTreeSet<_>>());
    close_nodes(&mut cluster, |node| !booked.contains(&node.name));
    solve(&mut cluster, pods, false)
}

fn close_nodes(cluster: &mut ClusterState<'_>, is_closed: impl Fn(&SnapshotNode) -> bool) {
    let nodes = &cluster.snapshot.nodes;
    for id in nodes.usable.values().filter(|id| nodes[**id].node.as_ref().is_some_and(&is_closed)) {
        cluster.rooms.change(*id, |leaf| leaf.open = false);
    }
}

fn solve(cluster: &mut ClusterState<'_>, pods: &[Arc<Pod>], may_launch: bool) -> Plan {
    let snapshot = cluster.snapshot;
    let members = cluster.in_order(pods.iter().filter_map(|pod| snapshot.members.get(&pod.key)).collect());
    Run::solve(cluster, &members, RunOptions { may_launch, ..RunOptions::new(Effort::Thorough) })
}
