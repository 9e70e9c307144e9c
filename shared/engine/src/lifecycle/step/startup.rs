//! A claim from its launch to a working node.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::gpu_sharing::is_gpu_resource;
use tenon_api::k8s::{DeletionCostSetter, Node, Pod, Taint};
use tenon_api::{Duration, labels};

use super::draft::Draft;
use super::intent::Intent;
use super::shared_gpus;
use super::stages::{Milestone, advance};
use crate::drain::needs_traffic;
use crate::outbox::{Effect, Severity};
use crate::patch::Edit;
use crate::ports::object::Kind;
use crate::state::record::claim::EndReason;
use crate::time::{minutes, seconds};

/// Long enough for a GPU driver to be built on the node.
const INITIALIZATION_TIMEOUT: Duration = minutes(30);
/// How long the scheduler gets to fill the slots of a node that it has been given.
const SLOT_GRACE: Duration = seconds(10);
/// A hold ends after this long whatever it waits for.
const LONGEST_HOLD: Duration = minutes(2);
/// It may last this long while pods are still being bound, which in a large burst takes longer.
const LONGEST_HOLD_IN_A_BURST: Duration = minutes(10);
/// A burst is over when no pod has been bound for this long.
pub(crate) const BURST_PAUSE: Duration = seconds(15);

/// What the Node is still waiting for, as a reason and a message.
pub(super) fn why_not_initialized(draft: &Draft<'_>, node: &Node) -> Option<(&'static str, String)> {
    let (claim, snapshot) = (&draft.claim, &draft.facts.view.snapshot);
    if !node.is_ready() {
        return Some(("NodeNotReady", "the Node is not Ready".to_owned()));
    }
    if let Some(taint) = claim.spec.startup_taints.iter().find(|taint| node.has_taint(taint)) {
        return Some(("StartupTaintsExist", format!("the Node still has the startup taint {taint}")));
    }
    if let Some(taint) = node.spec.taints.iter().find(|taint| taint.is_ephemeral()) {
        return Some(("KnownEphemeralTaintsExist", format!("the Node still has the taint {taint}")));
    }
    if let Some(obstacle) = shared_gpus::why_not_shared(draft, node) {
        return Some(obstacle);
    }
    let (pool, instance_type) = (claim.pool().unwrap_or_default(), &claim.offering.instance_type);
    let is_awaited = |driver: &&str| snapshot.awaits_driver(&node.metadata.name, pool, instance_type, driver);
    if let Some(driver) = claim.device_drivers().find(is_awaited) {
        let message = format!("the DRA driver {driver} has published no device for the Node yet; does it run there?");
        return Some(("DevicesNotPublished", message));
    }
    let offers =
        |name| !node.status.allocatable.get(name).is_zero() || snapshot.has_devices_for(&node.metadata.name, name);
    // A node that no longer waits for its shares must still offer its GPUs, under whatever name.
    let has_gpus = node.status.allocatable.iter().any(|(name, amount)| is_gpu_resource(name) && !amount.is_zero());
    let is_shared = |name| claim.gpu_sharing().is_some() && has_gpus && is_gpu_resource(name);
    let mut requests = claim.spec.resources.requests.iter();
    let (name, _) = requests.find(|(name, amount)| !amount.is_zero() && !offers(name) && !is_shared(name))?;
    Some(("ResourceNotRegistered", format!("the Node does not offer {name} yet")))
}

/// Notes which Node is the claim's, or asks EC2 for the address that will tell.
pub(super) fn find_node(draft: &mut Draft<'_>) {
    let matcher = draft.facts.matcher();
    if draft.claim.node_name.is_some() {
        if let Some(node) = matcher.reregistered(&draft.claim) {
            draft.claim.node_uid = Some(node.metadata.uid.clone());
        }
    } else if let Some(node) = matcher.find(&draft.claim) {
        draft.claim.node_name = Some(node.metadata.name.clone());
        draft.claim.node_uid = Some(node.metadata.uid.clone());
        // A claim that is ending has joined after all, and without a boot taint it may have pods by now.
        if !draft.claim.is_instance_down() {
            advance(draft, Milestone::PodsRemain);
        }
    }
    if matcher.needs_address(&draft.claim) {
        draft.intend(Intent::LookUpInstance);
        draft.revisit(seconds(2).after(draft.now));
    }
}

pub(super) fn review(draft: &mut Draft<'_>) {
    if let Some(node) = draft.node() {
        draft.intend(Intent::LearnFrom(node.clone()));
        follow_node(draft, node);
        shared_gpus::retract_if_initialized(draft);
        if give_up_if_never_initialized(draft, node) {
            return;
        }
        steer_scale_in(draft);
        return edit_node(draft, node);
    }
    // A Node that may be the claim's is not failed for the time that Tenon was away.
    if draft.claim.registered_at.is_some() || draft.facts.matcher().needs_address(&draft.claim) {
        return;
    }
    let launched_at = draft.claim.instance.as_ref().map_or(draft.claim.created_at, |instance| instance.launched_at);
    let timeout = draft.facts.settings.registration_timeout;
    if draft.has_come(timeout.after(launched_at)) {
        let message = format!(
            "the instance did not join the cluster within {timeout} (remedy: read its console output, and check the \
             node role's access entry and the way to the API server with `tenon doctor --preflight`)"
        );
        draft.intend(Intent::NoteRegistrationFailure(message.clone()));
        advance(draft, Milestone::MustEnd(EndReason::RegistrationTimeout, message));
    }
}

/// A node that runs a pod is of some use, and one that is marked may be under a person's eye, so those stay.
fn give_up_if_never_initialized(draft: &mut Draft<'_>, node: &Node) -> bool {
    if draft.claim.initialized_at.is_some() {
        return false;
    }
    let Some(registered_at) = draft.claim.registered_at else {
        return false;
    };
    let Some((reason, obstacle)) = why_not_initialized(draft, node) else { return false };
    let is_marked = node.metadata.annotation(labels::DO_NOT_DISRUPT) == Some("true");
    let is_in_use = draft.pods().any(|pod| pod.is_reschedulable() && !pod.is_placeholder());
    let timeout = INITIALIZATION_TIMEOUT.max(draft.facts.settings.registration_timeout);
    let message = format!("a node was not initialized within {timeout} of joining: {obstacle}");
    if reason == shared_gpus::AWAITED {
        shared_gpus::note_if_overdue(draft, timeout.after(registered_at), &message);
    }
    if is_marked || is_in_use || draft.claim.pool().is_none() || !draft.has_come(timeout.after(registered_at)) {
        return false;
    }
    if !draft.claim.gpus_are_overdue {
        draft.intend(Intent::NoteRegistrationFailure(message.clone()));
    }
    advance(draft, Milestone::MustEnd(EndReason::RegistrationTimeout, message));
    true
}

/// While its node is phased out, a pod is the first that its ReplicaSet deletes.
fn steer_scale_in(draft: &mut Draft<'_>) {
    let is_phasing_out = draft.claim.phasing_out;
    let is_outdated = |pod: &&Arc<Pod>| match pod.deletion_cost_setter {
        DeletionCostSetter::Nobody => is_phasing_out && pod.is_owned_by("ReplicaSet"),
        DeletionCostSetter::User => false,
        DeletionCostSetter::Tenon => !is_phasing_out,
    };
    for pod in draft.pods().filter(|pod| pod.is_live()).filter(is_outdated).cloned().collect::<Vec<_>>() {
        draft.call(Effect::MarkForScaleIn(pod, is_phasing_out));
    }
}

/// The Node's labels say how far it has come, since each is set in the same write as the changes that it stands for.
fn follow_node(draft: &mut Draft<'_>, node: &Node) {
    if node.metadata.label(labels::REGISTERED) == Some("true") {
        advance(draft, Milestone::NodeRegistered);
    }
    if node.metadata.label(labels::INITIALIZED) == Some("true") {
        advance(draft, Milestone::NodeInitialized);
    }
    let Some(since) = draft.claim.initialized_at.or(draft.claim.registered_at) else { return };
    let was_uncordoned = node.is_held_by_cordon() && !node.spec.unschedulable;
    let is_booked = draft.claim.request.is_some() && draft.claim.initialized_at.is_some();
    if draft.claim.held && (was_uncordoned || !is_booked && draft.has_come(hold_expires_at(draft, since))) {
        draft.claim.held = false;
    }
    if !draft.claim.held && draft.claim.initialized_at.is_some() {
        let opened_at = *draft.claim.opened_at.get_or_insert(draft.now);
        if !draft.claim.slots.is_empty() && draft.has_come(SLOT_GRACE.after(opened_at)) {
            draft.claim.slots.clear();
        }
    }
}

fn hold_expires_at(draft: &Draft<'_>, since: Timestamp) -> Timestamp {
    let burst_ends_at = BURST_PAUSE.after(draft.facts.outbox.last_bind_at());
    burst_ends_at.clamp(LONGEST_HOLD.after(since), LONGEST_HOLD_IN_A_BURST.after(since))
}

/// Gives the Node the labels, taints and finalizer that it should have now, in one write.
fn edit_node(draft: &mut Draft<'_>, node: &Node) {
    let (view, record) = (draft.facts.view, draft.facts.record);
    let mut edit = Edit::of_node(node);
    edit.finalizer(labels::TERMINATION_FINALIZER, true);
    if draft.claim.registered_at.is_none() {
        register(draft, node, &mut edit);
    } else if why_not_initialized(draft, node).is_none() {
        edit.label(labels::INITIALIZED, "true");
    }
    if !draft.claim.held {
        edit.lift_hold(node);
    } else if draft.claim.registered_at.is_none() || node.is_held() || draft.claim.request.is_some() {
        edit.hold(node, view.must_hold_by_cordon());
    }
    if record.command_of(&draft.claim).is_some() {
        edit.bar_pods(needs_traffic(draft.pods(), draft.now));
    } else {
        edit.admit_pods();
    }
    edit.taint(&Taint::avoid(), record.avoided_claims().any(|name| *name == draft.claim.name));
    edit.taint(&Taint::phase_out(), draft.claim.phasing_out);
    draft.call(Effect::edit(Kind::Node, &node.metadata.name, edit));
}

fn register(draft: &mut Draft<'_>, node: &Node, edit: &mut Edit<'_>) {
    let claim = &draft.claim;
    claim.labels.iter().for_each(|(key, value)| edit.label(key, value));
    claim.annotations.iter().for_each(|(key, value)| edit.annotate(key, value));
    // A node that booted with its taints may have shed a startup taint already.
    if node.metadata.label(labels::DO_NOT_SYNC_TAINTS) != Some("true") {
        claim.spec.taints.iter().chain(&claim.spec.startup_taints).for_each(|taint| edit.taint(taint, true));
    }
    if !node.has_taint(&Taint::unregistered()) && !claim.spec.taints.is_empty() {
        let message =
            "The node joined without karpenter.sh/unregistered:NoExecute, so pods could land before its taints";
        draft.tell(Severity::Warning, "UnregisteredTaintMissing", message);
    }
    edit.taint(&Taint::unregistered(), false);
    edit.label(labels::REGISTERED, "true");
}
