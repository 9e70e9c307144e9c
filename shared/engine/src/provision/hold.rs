//! Making the plan come true: pods are bound to a new node before the scheduler gets it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::Duration;
use tenon_api::k8s::{Pod, Toleration};
use tenon_planner::Plan;

use crate::lifecycle::{BURST_PAUSE, Lifecycle};
use crate::outbox::Effect;
use crate::state::record::Record;
use crate::state::record::claim::{Claim, Stage};
use crate::state::{Chore, Next, State, Subject};
use crate::time::seconds;

/// How long a node's DaemonSets get to arrive before its other pods do.
const DAEMONS_FIRST: Duration = seconds(3);
/// Covers the moment between a pod's eviction and its successor being found unschedulable.
const LINGER: Duration = seconds(5);

/// The held claims whose pods can be bound now.
pub(super) fn fillable_claims(record: &Record) -> Vec<Arc<Claim>> {
    record.unsettled_claims().filter(|claim| claim.held && claim.stage() == Stage::Initialized).cloned().collect()
}

/// Binds what the plan has for the held nodes, and releases those that have nothing left to wait for.
pub(super) fn fill_held_nodes(lifecycle: &mut Lifecycle<'_>, plan: &Plan) -> Next {
    let held = fillable_claims(lifecycle.state.record);
    if held.is_empty() {
        return Next::Done;
    }
    // All binds come first, since they put off the release of the other nodes.
    let (filling, mut next) = bind_pods(lifecycle, &held, plan);
    let contested = contested_nodes(&lifecycle.state, &held, plan);
    let planned: BTreeMap<&str, &[Arc<Pod>]> = plan.existing.iter().map(|to| (&*to.node, &*to.pods)).collect();
    for claim in held.iter().filter(|claim| !filling.contains(claim.node_or_name())) {
        let node = claim.node_or_name();
        let release_at =
            release_time(lifecycle, claim, planned.get(node).copied().unwrap_or_default(), contested.contains(node));
        if lifecycle.state.now < release_at {
            next = next.or(Next::At(release_at));
            tolerate_hold(lifecycle, claim);
        } else {
            lifecycle.release_hold(&claim.name);
        }
    }
    next
}

/// Returns the nodes that get a pod, or that are about to.
fn bind_pods(lifecycle: &mut Lifecycle<'_>, held: &[Arc<Claim>], plan: &Plan) -> (BTreeSet<String>, Next) {
    let State { view, agenda, now, .. } = &mut lifecycle.state;
    let (mut open, mut filling, mut next) = (BTreeSet::new(), BTreeSet::new(), Next::Done);
    let (now, must_hold_by_cordon) = (*now, view.must_hold_by_cordon());
    for claim in held {
        let Some(node) = view.node_of(claim).filter(|node| node.is_ready() && node.is_held()) else { continue };
        // A DaemonSet has been made since the node registered.
        if must_hold_by_cordon && !node.is_held_by_cordon() && !node.is_cordoned() {
            agenda.wake(Subject::claim(&claim.name));
        }
        let (name, start) = (claim.node_or_name(), DAEMONS_FIRST.after(claim.initialized_at.unwrap_or(now)));
        if now < start && view.snapshot.awaits_daemons(name) {
            next = next.or(Next::At(start));
            filling.insert(name.to_owned());
        } else {
            open.insert(name);
        }
    }
    let has_joined = |name: &str| view.node(name).is_some();
    let accepted = tenon_planner::bindings(&view.snapshot, plan, &open, &has_joined);
    for (pod, node) in accepted.into_iter().map(|(pod, node)| (Arc::clone(pod), node.to_owned())).collect::<Vec<_>>() {
        filling.insert(node.clone());
        lifecycle.call(Chore::Provision, Effect::Bind(pod, node));
    }
    for claim in held.iter().filter(|claim| filling.contains(claim.node_or_name())) {
        lifecycle.state.notes.edit(&claim.name).wanted_at = Some(now);
    }
    (filling, next)
}

/// The nodes to which the scheduler might give pods that another held node waits for.
fn contested_nodes<'c>(state: &State<'_>, held: &'c [Arc<Claim>], plan: &Plan) -> BTreeSet<&'c str> {
    let snapshot = &state.view.snapshot;
    let awaits_pods =
        |claim: &Arc<Claim>| claim.held && claim.ending.is_none() && snapshot.open_slots(claim.node_or_name()) > 0;
    if !state.record.unsettled_claims().any(awaits_pods) {
        return BTreeSet::new();
    }
    let could_lure = tenon_planner::could_lure(snapshot, plan);
    held.iter().map(|claim| claim.node_or_name()).filter(|node| could_lure(node)).collect()
}

/// The pods are those that the plan has for the node, none of which can be bound now.
fn release_time(lifecycle: &mut Lifecycle<'_>, claim: &Claim, pods: &[Arc<Pod>], is_contested: bool) -> Timestamp {
    let (now, snapshot, node) = (lifecycle.state.now, &lifecycle.state.view.snapshot, claim.node_or_name());
    // The end of its booking releases it.
    if claim.request.is_some() {
        return Timestamp::MAX;
    }
    let ready_at = claim.initialized_at.unwrap_or(now);
    let others_are_done_at = BURST_PAUSE.after(ready_at.max(lifecycle.outbox.last_bind_at()));
    let needs_the_scheduler = pods.iter().any(|pod| pod.node_name.is_none() && !snapshot.can_bind(pod));
    // The scheduler would give the room that is left for the DaemonSets to any pending pod.
    if snapshot.awaits_daemons(node) {
        return if needs_the_scheduler { others_are_done_at } else { Timestamp::MAX };
    }
    let notes = lifecycle.state.notes.edit(&claim.name);
    let has_pods_on_other_nodes = pods.iter().any(|pod| pod.node_name.is_some());
    if has_pods_on_other_nodes {
        notes.wanted_at = Some(now);
        return Timestamp::MAX;
    }
    let mut release_at = now;
    if !needs_the_scheduler && (is_contested || !pods.is_empty()) {
        release_at = release_at.max(others_are_done_at);
    }
    if !needs_the_scheduler && snapshot.open_slots(node) > 0 {
        release_at = release_at.max(LINGER.after(notes.wanted_at.unwrap_or(ready_at)));
    }
    release_at
}

/// The descheduler evicts a pod that does not tolerate its node's taints, so those on a node that stays held must.
fn tolerate_hold(Lifecycle { state, outbox, .. }: &mut Lifecycle<'_>, claim: &Claim) {
    if !outbox.may_add_tolerations(state.now) {
        return;
    }
    let Some(node) = state.view.node_of(claim) else { return };
    let mut effects = Vec::new();
    for pod in state.view.snapshot.pods_on(&node.metadata.name).filter(|pod| pod.is_live() && pod.is_reschedulable()) {
        let taints = node.spec.taints.iter().filter(|taint| !pod.spec.tolerates(taint));
        let tolerations: Vec<_> = taints.map(Toleration::of).filter(Toleration::is_for_hold).collect();
        if !tolerations.is_empty() {
            effects.push(Effect::Tolerate(Arc::clone(pod), tolerations));
        }
    }
    for effect in effects {
        outbox.queue(Chore::Provision, effect, state);
    }
}
