//! A launch for pods that a move had found room for shows that the move was wrong.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_api::k8s::Pod;
use tenon_api::node_pool::DisruptionReason;
use tenon_planner::Plan;

use super::moves::{call_off, call_off_for};
use super::pauses::{Cause, pause_pools_of};
use crate::lifecycle::Lifecycle;
use crate::state::State;
use crate::state::record::rows::Command;
use crate::time::whole_second;

/// Returns whether a move was called off, which voids the plan.
pub(crate) fn note_launches_for_pods(lifecycle: &mut Lifecycle<'_>, plan: &Plan) -> bool {
    let record = &lifecycle.state.record;
    if record.commands.is_empty() {
        return false;
    }
    let without_room =
        plan.nodes.iter().flat_map(|node| &node.pods).chain(plan.unschedulable.iter().map(|left| &left.pod));
    let claims = without_room.filter_map(|pod| record.claim_of_node(pod.node_name.as_deref()?));
    let not_yet_draining = claims.filter(|claim| claim.ending.is_none() && record.command_of(claim).is_some());
    let contradicted: BTreeSet<String> = not_yet_draining.filter_map(|claim| claim.command.clone()).collect();
    if contradicted.is_empty() {
        mark_backfired_moves(&mut lifecycle.state, plan);
        return false;
    }
    for id in &contradicted {
        if lifecycle.state.record.commands.get(id).is_some_and(|command| is_overtaken(command, plan, &lifecycle.state))
        {
            call_off_for(lifecycle, id, "new pods have taken its replacement", Cause::Overtaken);
        } else {
            call_off(lifecycle, id, "its pods no longer fit where they were to go");
        }
    }
    true
}

/// Whether pods that were not part of the move have taken a replacement, which was then not launched in vain.
fn is_overtaken(command: &Command, plan: &Plan, state: &State<'_>) -> bool {
    command.replacements.iter().filter_map(|name| state.record.claim(name)).any(|claim| {
        let node = claim.node_or_name();
        let mut planned = plan.existing.iter().filter(|to| to.node == node).flat_map(|to| &to.pods);
        state.view.snapshot.pods_on(node).any(|pod| pod.is_reschedulable() && !pod.is_placeholder())
            || planned.any(|pod| pod.node_name.is_none())
    })
}

/// A move whose drains have begun cannot be called off, but its pools can be paused.
fn mark_backfired_moves(state: &mut State<'_>, plan: &Plan) {
    let launched_for = plan.nodes.iter().flat_map(|node| &node.pods);
    let owners: BTreeSet<&String> = launched_for.filter_map(|pod| Some(&pod.owner.as_ref()?.uid)).collect();
    for (id, command) in state.record.commands.copies() {
        if !command.committed || command.backfired {
            continue;
        }
        if command.owners.iter().any(|owner| owners.contains(owner)) || has_displaced_a_pod(&command, plan, state) {
            let (why, digest) = ("the pods of a move needed another launch", digest_of(&command, state));
            pause_pools_of(command.remove.keys(), why, Cause::Backfire(&digest), state);
            state.record.commands.put(&id, Command { backfired: true, ..command });
        }
    }
}

/// Whether the move's pods went to a node that was starting for other pods, one of which now needs another launch.
fn has_displaced_a_pod(command: &Command, plan: &Plan, state: &State<'_>) -> bool {
    let began = Some(whole_second(command.created_at));
    let was_waiting = |pod: &Arc<Pod>| pod.node_name.is_none() && pod.created_at < began;
    if !plan.nodes.iter().flat_map(|node| &node.pods).any(was_waiting) {
        return false;
    }
    let is_successor = |pod: &Arc<Pod>| {
        pod.created_at >= began && pod.owner.as_ref().is_some_and(|owner| command.owners.contains(&owner.uid))
    };
    state.record.claims().values().any(|claim| {
        claim.initialized_at.is_none_or(|time| time > command.created_at)
            && !command.replacements.contains(&claim.name)
            && state.view.snapshot.pods_on(claim.node_or_name()).any(is_successor)
    })
}

/// Two moves have the same digest if they take as many pods of the same workloads off the same instance types.
fn digest_of(command: &Command, state: &State<'_>) -> String {
    let type_of = |name: &str| state.record.claim(name).map(|claim| &claim.offering.instance_type);
    let mut removed: Vec<_> = command.remove.iter().map(|(name, pods)| (type_of(name), pods)).collect();
    removed.sort();
    tenon_api::digest::short(&serde_json::json!([command.owners, removed]))
}

/// Pauses the pools of every move under way that is meant to save money.
pub(crate) fn note_launches_for_buffers(Lifecycle { state, .. }: &mut Lifecycle<'_>) {
    for (id, command) in state.record.commands.copies() {
        if command.reason == DisruptionReason::Underutilized {
            // The digest tells a move that comes back after a good one has undone it.
            let digest = digest_of(&command, state);
            let cause = if command.backfired { Cause::Failure } else { Cause::Backfire(&digest) };
            pause_pools_of(command.remove.keys(), "a buffer needed another launch", cause, state);
            // If it outlasts the pause, it must not count as a good move and take the doubling back.
            state.record.commands.put(&id, Command { backfired: true, ..command });
        }
    }
}
