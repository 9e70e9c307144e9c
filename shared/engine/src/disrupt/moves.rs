//! The planner's moves, as stored commands that any invocation can carry on.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::k8s::Node;
use tenon_api::node_pool::DisruptionReason;
use tenon_api::{Duration, labels};
use tenon_planner::{Fault, Move};

use super::counting::{count_saving, count_start, count_withdrawal};
use super::events::{tell_of_start, tell_of_withdrawal};
use super::pauses::{Cause, RETRY_MOVE, note_good_move, pause_pools_of, paused_until};
use crate::lifecycle::{LATE_BINDS, Lifecycle};
use crate::names::random_name;
use crate::outbox::Effect;
use crate::state::record::claim::{Claim, EndReason};
use crate::state::record::rows::Command;
use crate::state::{Chore, Next, State};
use crate::time::{backoff, minutes, seconds};

const TIMEOUT: Duration = minutes(10);
const LONGEST_DRIFT_WAIT: Duration = minutes(60);
const MATCH_POLL: Duration = seconds(2);
const LONGEST_OVERTAKEN_WAIT: Duration = minutes(15);

enum Progress {
    WaitsUntil(Timestamp),
    Ready,
    Failed(String),
}

/// Records the move and launches its replacements, unless the checker has found a fault in it. If its pools are paused,
/// this says when to plan it again.
pub(super) fn start(lifecycle: &mut Lifecycle<'_>, planned: &Move, fault: Option<Fault>) -> Next {
    let claims: Option<Vec<_>> =
        planned.remove.iter().map(|node| lifecycle.state.record.claim_of_node(node).cloned()).collect();
    let Some(claims) = claims else { return Next::Done };
    if let Some(until) = paused_until(planned.reason, &claims, &lifecycle.state) {
        return Next::At(until);
    }
    if try_surge_permissions(lifecycle, planned) {
        return Next::Done;
    }
    let mut command = command_for(planned, &claims, &lifecycle.state);
    let id = random_name(lifecycle.state.random, 10);
    tracing::info!(
        command = id,
        reason = ?planned.reason,
        remove = planned.remove.join(","),
        launch = planned.plan.nodes.len(),
        saving_per_hour = planned.saving,
        why = planned.explanation,
        "move started",
    );
    lifecycle.state.record.commands.put(&id, command.clone());
    for claim in &claims {
        lifecycle.join_move(&claim.name, &id);
    }
    tell_of_start(lifecycle, &command, &claims);
    if let Some(fault) = fault {
        lifecycle.state.meter.report_fault(&fault);
        call_off(lifecycle, &id, &fault.message);
        return Next::Done;
    }
    let Some(replacements) = lifecycle.create_all_claims(&planned.plan.nodes, &planned.explanation) else {
        call_off(lifecycle, &id, "a replacement could not be prepared");
        return Next::Done;
    };
    command.replacements = replacements;
    count_start(planned, &mut lifecycle.state);
    if !command.replacements.is_empty() {
        let message = format!("Launching {} first: {}", command.replacements.join(", "), planned.explanation);
        for claim in &claims {
            lifecycle.outbox.events.tell_of_claim(claim, "DisruptionLaunching", &message, &mut lifecycle.state);
        }
    }
    lifecycle.nominate(&planned.plan);
    lifecycle.state.record.commands.put(&id, command);
    Next::Done
}

/// Tries a patch on each pod of the move that would surge and has had none. Returns whether there was any, in which
/// case the moves are planned again after the answers.
fn try_surge_permissions(lifecycle: &mut Lifecycle<'_>, planned: &Move) -> bool {
    let pods = planned.remove.iter().flat_map(|node| lifecycle.state.view.snapshot.pods_on(node));
    let untried: Vec<_> = pods.filter(|pod| lifecycle.state.surge_permissions.is_untried(pod)).cloned().collect();
    for pod in &untried {
        lifecycle.call(Chore::Disrupt, Effect::TryPatch(Arc::clone(pod)));
    }
    !untried.is_empty()
}

fn command_for(planned: &Move, claims: &[Arc<Claim>], state: &State<'_>) -> Command {
    let mut command = Command {
        reason: planned.reason,
        explanation: planned.explanation.clone(),
        created_at: state.now,
        remove: Default::default(),
        replacements: Vec::new(),
        avoid: state.record.claims_of_nodes(&planned.plan.avoid),
        owners: Default::default(),
        pools: claims.iter().filter_map(|claim| claim.pool().map(str::to_owned)).collect(),
        tainted_at: None,
        committed: false,
        backfired: false,
        saving: Some(planned.saving).filter(|saving| saving.is_finite()),
    };
    for claim in claims {
        let pods = || state.view.snapshot.pods_on(claim.node_or_name()).filter(|pod| pod.is_reschedulable());
        command.remove.insert(claim.name.clone(), pods().count());
        command.owners.extend(pods().filter_map(|pod| Some(pod.owner.as_ref()?.uid.clone())));
    }
    command
}

pub(crate) fn advance_moves(lifecycle: &mut Lifecycle<'_>) -> Next {
    let commands = lifecycle.state.record.commands.copies();
    commands.into_iter().map(|(id, command)| advance(lifecycle, &id, command)).collect()
}

fn advance(lifecycle: &mut Lifecycle<'_>, id: &str, mut command: Command) -> Next {
    let claims: Vec<_> = command.remove.keys().filter_map(|name| lifecycle.state.record.claim(name)).cloned().collect();
    if claims.is_empty() {
        if command.reason == DisruptionReason::Underutilized && command.committed && !command.backfired {
            command.pools.iter().for_each(|pool| note_good_move(pool, &mut lifecycle.state));
        }
        lifecycle.state.record.commands.remove(id);
        return Next::Done;
    }
    if lifecycle.config.directive.is_paused() && !command.committed {
        withdraw(lifecycle, id, "Tenon was paused");
        return Next::Done;
    }
    if lifecycle.config.zonal_shift.is_in_force() && !command.committed && command.remove.values().any(|pods| *pods > 0)
    {
        withdraw(lifecycle, id, "a zonal shift has begun");
        return Next::Done;
    }
    // A committed move is committed again, since a crash can fall between the writes of a command and of its claims.
    let progress =
        if command.committed { Progress::Ready } else { progress_of(id, &mut command, &claims, &lifecycle.state) };
    let next = match progress {
        Progress::Failed(why) => {
            call_off(lifecycle, id, &why);
            return Next::Done;
        }
        Progress::WaitsUntil(time) => Next::At(time),
        Progress::Ready => {
            commit(lifecycle, &mut command, &claims);
            Next::Done
        }
    };
    lifecycle.state.record.commands.put(id, command);
    next
}

fn progress_of(id: &str, command: &mut Command, claims: &[Arc<Claim>], state: &State<'_>) -> Progress {
    let mut are_replacements_ready = true;
    for name in &command.replacements {
        match state.record.claim(name).filter(|claim| claim.ending.is_none()) {
            Some(claim) => are_replacements_ready &= claim.initialized_at.is_some(),
            None => return Progress::Failed(format!("its replacement {name} is gone")),
        }
    }
    let mut are_tainted = true;
    for claim in claims.iter().filter(|claim| claim.ending.is_none()) {
        if let Some(obstacle) = obstacle(id, command, claim, state) {
            return Progress::Failed(obstacle);
        }
        are_tainted &= state.view.node_of(claim).is_some_and(|node| node.is_closed());
    }
    let timeout = TIMEOUT.after(command.created_at);
    if are_tainted {
        let mut start_at = LATE_BINDS.after(*command.tainted_at.get_or_insert(state.now));
        if are_replacements_ready {
            if state.now < timeout && command.remove.values().any(|pods| *pods > 0) && has_unmatched_node(state) {
                start_at = start_at.max(MATCH_POLL.after(state.now));
            }
            return if state.now >= start_at { Progress::Ready } else { Progress::WaitsUntil(start_at) };
        }
    }
    if state.now >= timeout {
        Progress::Failed(format!("it was not ready within {TIMEOUT}"))
    } else {
        Progress::WaitsUntil(timeout)
    }
}

/// A Node that joins with no taint and no provider id is open to the scheduler until Tenon can tell whose it is. Evicted
/// pods would take it from the pods that it was launched for.
fn has_unmatched_node(state: &State<'_>) -> bool {
    let is_unmatched = |node: &&Arc<Node>| state.record.claim_of_node(&node.metadata.name).is_none();
    state.view.nodes_of_instance("").filter(is_unmatched).any(|node| state.matcher().awaits_match(node))
}

/// What has come up since the move was planned.
fn obstacle(id: &str, command: &Command, claim: &Claim, state: &State<'_>) -> Option<String> {
    let node = claim.node_or_name();
    if claim.command.as_deref() != Some(id) {
        return Some(format!("{node} is no longer part of it"));
    }
    if state.view.node_of(claim).is_some_and(|node| node.metadata.annotation(labels::DO_NOT_DISRUPT) == Some("true")) {
        return Some(format!("{node} was marked {}", labels::DO_NOT_DISRUPT));
    }
    let pods = || state.view.snapshot.pods_on(node);
    let may_override = command.reason == DisruptionReason::Drifted && claim.spec.termination_grace_period.is_some();
    if !may_override && let Some(pod) = pods().find(|pod| pod.is_protected(state.now)) {
        return Some(format!("pod {} is marked {}", pod.key, labels::DO_NOT_DISRUPT));
    }
    let has_grown = Some(&pods().filter(|pod| pod.is_reschedulable()).count()) > command.remove.get(&claim.name);
    has_grown.then(|| format!("a pod has landed on {node}"))
}

fn commit(lifecycle: &mut Lifecycle<'_>, command: &mut Command, claims: &[Arc<Claim>]) {
    if !std::mem::replace(&mut command.committed, true) {
        count_saving(command, &mut lifecycle.state);
    }
    let reason = match command.reason {
        DisruptionReason::Empty => EndReason::Empty,
        DisruptionReason::Drifted => EndReason::Drifted,
        DisruptionReason::Underutilized => EndReason::Underutilized,
    };
    for claim in claims.iter().filter(|claim| claim.ending.is_none()) {
        lifecycle.end_for_move(&claim.name, reason, &command.explanation, command.tainted_at);
    }
}

/// Withdraws the move, and pauses its pools if it has cost a launch.
pub(super) fn call_off(lifecycle: &mut Lifecycle<'_>, id: &str, why: &str) {
    call_off_for(lifecycle, id, why, Cause::Failure);
}

pub(super) fn call_off_for(lifecycle: &mut Lifecycle<'_>, id: &str, why: &str, cause: Cause<'_>) {
    if let Some(command) = withdraw(lifecycle, id, why).filter(|command| !command.replacements.is_empty()) {
        pause_pools_of(command.remove.keys(), why, cause, &mut lifecycle.state);
        if command.reason == DisruptionReason::Drifted {
            command.remove.keys().for_each(|name| back_off_drift(lifecycle, name));
        } else if cause == Cause::Overtaken {
            command.remove.keys().for_each(|name| back_off_overtaken(lifecycle, name));
        }
    }
}

/// Drift ignores a pool's pauses. Only this node waits, so that it does not hold up the others.
fn back_off_drift(lifecycle: &mut Lifecycle<'_>, name: &str) {
    let Some(claim) = lifecycle.state.record.claim(name) else { return };
    let failures = claim.failed_drift_moves.unwrap_or(0).saturating_add(1);
    let until = backoff(RETRY_MOVE, LONGEST_DRIFT_WAIT, failures).after(lifecycle.state.now);
    lifecycle.note_failed_drift_moves(name, failures, until);
}

/// The pool's pause does not grow, but the pods that take each replacement may be those that another move evicts.
fn back_off_overtaken(lifecycle: &mut Lifecycle<'_>, name: &str) {
    let Some(claim) = lifecycle.state.record.claim(name) else { return };
    let count = claim.overtaken_moves.unwrap_or(0).saturating_add(1);
    let until = backoff(RETRY_MOVE, LONGEST_OVERTAKEN_WAIT, count).after(lifecycle.state.now);
    lifecycle.note_overtaken_moves(name, count, until);
}

/// Replacements that have not launched are cancelled. The others are left to consolidation.
fn withdraw(lifecycle: &mut Lifecycle<'_>, id: &str, why: &str) -> Option<Arc<Command>> {
    let command = lifecycle.state.record.commands.get(id).cloned()?;
    tracing::info!(command = id, why, "move called off");
    count_withdrawal(&command, &mut lifecycle.state);
    lifecycle.state.record.commands.remove(id);
    for name in command.remove.keys() {
        let Some(claim) = lifecycle.state.record.claim(name).cloned() else { continue };
        let message = format!("The node stays, because {why}");
        lifecycle.outbox.events.tell_of_claim(&claim, "DisruptionBlocked", &message, &mut lifecycle.state);
        tell_of_withdrawal(lifecycle, &command, &claim, why);
        lifecycle.leave_move(name, RETRY_MOVE.after(lifecycle.state.now));
    }
    for name in &command.replacements {
        lifecycle.cancel_launch(name, &format!("its move was called off, because {why}"));
    }
    lifecycle.state.agenda.wake(Chore::Provision);
    Some(command)
}
