//! Keeps the spare room that CapacityBuffers ask for. A buffer is planned as placeholder pods, which are in the
//! snapshot only while a plan is made and always give way to real pods.

use std::sync::Arc;

use tenon_api::capacity_buffer::PLACEHOLDER_PREFIX;
use tenon_api::k8s::Pod;
use tenon_api::node_pool::DisruptionReason;

use crate::check::Audit;
use crate::disruption::HOLDS_SPARE_ROOM;
use crate::placeholder::Placeholders;
use crate::requests::with_bookings;
use crate::solve::{MAX_AVOIDED, place_placeholders, plan_beneath_placeholders};
use crate::{Buffer, Disruption, Fault, KeptNode, Move, Options, Plan, Snapshot, SnapshotNode, disrupt};

impl Buffer {
    fn placeholders(&self) -> impl Iterator<Item = Arc<Pod>> + use<'_> {
        let placeholders = Placeholders::new(PLACEHOLDER_PREFIX, &self.key, &self.template);
        (0..self.count).map(move |number| placeholders.numbered(number))
    }
}

fn with_placeholders<T>(snapshot: &mut Snapshot, work: impl FnOnce(&mut Snapshot, &[Arc<Pod>]) -> T) -> T {
    let placeholders: Vec<Arc<Pod>> = snapshot.buffers().iter().flat_map(Buffer::placeholders).collect();
    placeholders.iter().for_each(|pod| snapshot.set_pod(Arc::clone(pod)));
    let outcome = with_bookings(snapshot, |snapshot| work(snapshot, &placeholders));
    placeholders.iter().for_each(|pod| snapshot.remove_pod(&pod.key));
    outcome
}

/// Plans room for the buffers, after the waiting pods have theirs. Returns a plan whose pods are placeholders, and the
/// faults that the checker finds in it. The snapshot is left as it was.
pub fn provision_buffers(snapshot: &mut Snapshot, options: &Options) -> (Plan, Vec<Fault>) {
    with_placeholders(snapshot, |snapshot, placeholders| {
        let plan = place_placeholders(snapshot, options, placeholders, true);
        if plan.nodes.is_empty() {
            return (plan, Vec::new());
        }
        // A placeholder's affinity may be met by a real pod that has a place but is not bound yet.
        let mut audit = Audit::new(snapshot, options);
        audit.accept(&[], &plan_beneath_placeholders(snapshot, options));
        let faults = audit.check(&[], &plan);
        (plan, faults)
    })
}

/// Drops each saving move after which the next plan would not find room for the placeholders, because that plan would
/// launch the removed node again.
fn drop_unsound_moves(snapshot: &mut Snapshot, disruption: &mut Disruption, is_sound: impl Fn(&Snapshot) -> bool) {
    let savings = |moves: &[Move]| moves.iter().any(|planned_move| planned_move.reason != DisruptionReason::Drifted);
    if !savings(&disruption.moves) || as_if_started(snapshot, &disruption.moves, &is_sound) {
        return;
    }
    for planned_move in std::mem::take(&mut disruption.moves) {
        disruption.moves.push(planned_move);
        if savings(&disruption.moves[disruption.moves.len() - 1..])
            && !as_if_started(snapshot, &disruption.moves, &is_sound)
        {
            let stays = |node| KeptNode {
                node,
                reason: HOLDS_SPARE_ROOM.into(),
                consolidatable: true,
                unconsolidatable: true,
                ..KeptNode::default()
            };
            if let Some(dropped) = disruption.moves.pop() {
                disruption.kept.extend(dropped.remove.into_iter().map(stays));
            }
        }
    }
}

fn as_if_started(snapshot: &mut Snapshot, moves: &[Move], ask: impl Fn(&Snapshot) -> bool) -> bool {
    let removed = moves.iter().flat_map(|planned_move| &planned_move.remove);
    let removed: Vec<SnapshotNode> = removed.filter_map(|name| snapshot.node(name)).cloned().collect();
    let planned = || moves.iter().flat_map(|planned_move| &planned_move.plan.nodes);
    removed.iter().for_each(|node| snapshot.set_node(SnapshotNode { leaving: true, ..node.clone() }));
    planned().for_each(|node| snapshot.set_node(snapshot.launching(node, node.name.clone())));
    let answer = ask(snapshot);
    planned().for_each(|node| snapshot.remove_node(&node.name));
    removed.into_iter().for_each(|node| snapshot.set_node(node));
    answer
}

/// Works like [`disrupt`], but every move leaves room for the buffers and the requests. The snapshot is left as it was.
pub fn disrupt_around_buffers(snapshot: &mut Snapshot, options: &Options) -> Disruption {
    let (mut disruption, nodes_with_room) = with_placeholders(snapshot, |snapshot, placeholders| {
        let placed = place_placeholders(snapshot, options, placeholders, false);
        for (node, pod) in placed.existing.iter().flat_map(|to| to.pods.iter().map(|pod| (&to.node, pod))) {
            snapshot.set_pod(Arc::new(Pod { node_name: Some(node.clone()), unschedulable: false, ..Pod::clone(pod) }));
        }
        let mut disruption = disrupt(snapshot, options);
        placeholders.iter().for_each(|pod| snapshot.set_pod(Arc::clone(pod)));
        if !placeholders.is_empty() {
            let is_sound = |snapshot: &Snapshot| {
                place_placeholders(snapshot, options, placeholders, false).unschedulable.len()
                    <= placed.unschedulable.len()
            };
            drop_unsound_moves(snapshot, &mut disruption, is_sound);
        }
        let is_tenons = |name: &String| snapshot.node(name).is_some_and(|node| node.managed.is_some());
        let booked = snapshot.requests().iter().flat_map(|request| &request.rooms).map(|room| room.node.clone());
        let booked = booked.filter(|name| snapshot.node(name).is_some_and(|node| !node.held));
        (disruption, placed.existing.into_iter().map(|to| to.node).chain(booked).filter(is_tenons).collect())
    });
    for plan in disruption.moves.iter_mut().map(|planned_move| &mut planned_move.plan) {
        let lists =
            plan.nodes.iter_mut().map(|node| &mut node.pods).chain(plan.existing.iter_mut().map(|to| &mut to.pods));
        lists.for_each(|pods| pods.retain(|pod| !pod.is_placeholder()));
        plan.existing.retain(|to| !to.pods.is_empty());
    }
    steer_away_from(nodes_with_room, &mut disruption.moves);
    disruption
}

/// The scheduler prefers the emptiest node, so it would put evicted pods into a buffer's room. The buffer would then
/// need a launch, and a move's replacement would stay empty.
fn steer_away_from(mut nodes_with_room: Vec<String>, moves: &mut [Move]) {
    let is_in_a_move = |node: &String| {
        moves.iter().any(|it| it.remove.contains(node) || it.plan.existing.iter().any(|to| to.node == *node))
    };
    nodes_with_room.retain(|node| !is_in_a_move(node));
    if nodes_with_room.is_empty() || nodes_with_room.len() > MAX_AVOIDED {
        return;
    }
    for Move { plan, .. } in moves.iter_mut().filter(|planned_move| planned_move.plan.placed().next().is_some()) {
        plan.avoid.extend(nodes_with_room.iter().cloned());
        plan.avoid.sort();
        plan.avoid.dedup();
        // The taint steers pods only if they have another node to go to.
        plan.nodes.iter_mut().for_each(|node| node.hold = false);
    }
}
