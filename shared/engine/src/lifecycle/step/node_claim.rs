//! The NodeClaim object that shows a claim in the cluster.

use serde_json::json;
use tenon_api::k8s::{Node, ObjectMeta, OwnerReference};
use tenon_api::{Condition, ConditionStatus, Labels, NodeClaim, NodeClaimStatus, labels};

use super::draft::Draft;
use super::intent::Intent;
use super::startup::why_not_initialized;
use crate::conditions::{readiness, stamp_conditions};
use crate::drain::must_leave;
use crate::outbox::{Effect, Event, Severity};
use crate::patch::Edit;
use crate::ports::object::Kind;
use crate::state::record::claim::{Claim, EndReason, Ending, EndingStage};
use crate::time::whole_second;

/// Says why the node was wanted. It also tells a NodeClaim that Tenon made from one that asks for a launch.
pub(crate) const REASON: &str = "tenon.sh/reason";
const CONSOLIDATABLE: &str = "Consolidatable";

/// Makes the one write that brings the NodeClaim closer to the claim: its creation, metadata, deletion or status.
pub(super) fn sync(draft: &mut Draft<'_>) {
    let Some(object) = draft.facts.view.node_claim(&draft.claim.name) else {
        draft.call(creation(draft));
        return;
    };
    let mut edit = Edit::of(&object.metadata);
    known_labels(&draft.claim).iter().for_each(|(key, value)| edit.label(key, value));
    annotations(&draft.claim).iter().for_each(|(key, value)| edit.annotate(key, value));
    edit.finalizer(labels::TERMINATION_FINALIZER, true);
    if draft.call(Effect::edit(Kind::NodeClaim, &draft.claim.name, edit)) {
        return;
    }
    if draft.claim.ending.is_some() && draft.call(Effect::deletion(Kind::NodeClaim, &object.metadata)) {
        return;
    }
    let status = status(draft, object);
    for condition in status.conditions.iter().filter(|condition| !object.status.conditions.contains(condition)) {
        match &*condition.reason {
            "DisruptionBlocked" => draft.tell(Severity::Normal, "DisruptionBlocked", &condition.message),
            "ConsistencyCheckFailed" => draft.tell(Severity::Warning, "FailedConsistencyCheck", &condition.message),
            _ => {}
        }
        match &*condition.kind {
            CONSOLIDATABLE => tell_if_unconsolidatable(draft, &condition.message),
            "Initialized" if !condition.is_true() => tell_if_awaited(draft, &object.metadata),
            _ => {}
        }
    }
    if status != object.status {
        draft.call(Effect::status(Kind::NodeClaim, &object.metadata, &object.status, &status));
    }
}

fn tell_if_unconsolidatable(draft: &mut Draft<'_>, why: &str) {
    let kept = draft.facts.notes.of(&draft.claim.name).and_then(|notes| notes.kept.as_ref());
    if kept.is_some_and(|kept| kept.unconsolidatable && *kept.reason == *why) {
        let message = format!("The node stays, because {why}");
        let events = Event::on_claim(&draft.claim, draft.facts.view, Severity::Normal, "Unconsolidatable", &message);
        draft.intents.extend(events.into_iter().map(|event| Intent::Tell(event.minor())));
    }
}

/// For the replacement in a move.
fn tell_if_awaited(draft: &mut Draft<'_>, meta: &ObjectMeta) {
    let mut commands = draft.facts.record.commands.iter();
    let Some((id, _)) = commands.find(|(_, command)| command.replacements.contains(&meta.name)) else { return };
    let message = "The nodes that it replaces are drained once it is initialized";
    let event = Event::on_object(Kind::NodeClaim, meta, Severity::Normal, "DisruptionWaitingReadiness", message);
    draft.intend(Intent::Tell(event.once_for(id)));
}

/// What is still open to EC2's choice is left out.
fn known_labels(claim: &Claim) -> &Labels {
    claim.launch.as_ref().map_or(&claim.labels, |launch| &launch.labels)
}

fn annotations(claim: &Claim) -> Labels {
    let mut annotations = claim.annotations.clone();
    annotations.insert(REASON.to_owned(), claim.reason.clone());
    if let Some(deadline) = claim.ending.as_ref().and_then(|ending| ending.deadline) {
        annotations.insert(labels::TERMINATION_TIMESTAMP.to_owned(), whole_second(deadline).to_string());
    }
    annotations
}

/// A claim that was cancelled during its launch has had no NodeClaim. Its instance may still join and get pods, and
/// their drain can last.
fn drains_without_having_shown(draft: &Draft<'_>) -> bool {
    let is_cancelled = draft.claim.ending.as_ref().is_some_and(|ending| ending.reason == EndReason::Deleted);
    is_cancelled && draft.claim.registered_at.is_none() && draft.pods().any(|pod| must_leave(pod, draft.now))
}

fn creation(draft: &Draft<'_>) -> Option<Effect> {
    let (claim, view) = (&draft.claim, draft.facts.view);
    // EC2 answers within seconds, and waiting for it saves two writes. A failing launch shows at once.
    let awaits_ec2 = claim.launch.as_ref().is_some_and(|launch| launch.failure.is_none());
    let is_name_taken =
        view.object(Kind::NodeClaim, &claim.name).is_some() || view.is_foreign(Kind::NodeClaim, &claim.name);
    if awaits_ec2 || is_name_taken || claim.ending.is_some() && !drains_without_having_shown(draft) {
        return None;
    }
    let (api_version, kind, _) = Kind::NodePool.names();
    let mut owner_references = Vec::new();
    if let Some(pool) = claim.pool() {
        // It waits for its pool, since with no owner it would look as if the node were meant to outlive that.
        let pool = view.metadata(Kind::NodePool, pool)?;
        owner_references.push(OwnerReference {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            name: pool.name.clone(),
            uid: pool.uid.clone(),
            block_owner_deletion: true,
            ..OwnerReference::default()
        });
    }
    let metadata = ObjectMeta {
        name: claim.name.clone(),
        labels: known_labels(claim).clone(),
        annotations: annotations(claim),
        finalizers: vec![labels::TERMINATION_FINALIZER.to_owned()],
        owner_references,
        ..ObjectMeta::default()
    };
    let object = json!({"apiVersion": api_version, "kind": "NodeClaim", "metadata": metadata, "spec": claim.spec});
    Some(Effect::Create(Kind::NodeClaim, claim.name.clone(), object))
}

fn status(draft: &Draft<'_>, object: &NodeClaim) -> NodeClaimStatus {
    let claim = &draft.claim;
    let mut conditions = startup_conditions(draft);
    conditions.push(readiness(&conditions));
    if claim.initialized_at.is_some() {
        conditions.extend(draft.node().map(|node| consistency(claim, node)));
    }
    if let Some(drifted) = &claim.drifted {
        conditions.push(Condition::new(
            "Drifted",
            ConditionStatus::True,
            &drifted.cause.reason,
            drifted.cause.message.clone(),
        ));
    }
    match &claim.ending {
        Some(ending) => conditions.extend(ending_conditions(draft, ending)),
        None => conditions.extend(disruption_condition(draft, object)),
    }
    stamp_conditions(&mut conditions, &object.status.conditions, &object.metadata, draft.now);
    let mut status = NodeClaimStatus { conditions, ..NodeClaimStatus::default() };
    let Some(instance) = &claim.instance else { return status };
    status.provider_id = Some(format!("aws:///{}/{}", claim.offering.zone, instance.id));
    status.image_id = Some(instance.launched_with.image_id.clone()).filter(|id| !id.is_empty());
    if claim.registered_at.is_some() {
        status.node_name.clone_from(&claim.node_name);
    }
    (status.capacity, status.allocatable) = (claim.capacity.clone(), claim.allocatable.clone());
    status.last_pod_event_time = object.status.last_pod_event_time;
    // That time rides along with other changes, and is not worth a write of its own.
    if status != object.status {
        let stored = draft.facts.record.activity.values().find_map(|activity| Some(activity.0.get(&claim.name)?.0));
        status.last_pod_event_time = stored.map(whole_second).max(status.last_pod_event_time);
    }
    status
}

fn waiting(kind: &str, reason: &str, message: impl Into<String>) -> Condition {
    Condition::new(kind, ConditionStatus::Unknown, reason, message)
}

fn startup_conditions(draft: &Draft<'_>) -> Vec<Condition> {
    let claim = &draft.claim;
    let launched = match claim.launch.as_ref().map(|launch| &launch.failure) {
        None => Condition::met("Launched"),
        Some(None) => waiting("Launched", "AwaitingLaunch", "EC2 has not answered yet"),
        Some(Some(failure)) => waiting("Launched", "LaunchFailed", failure.message.clone()),
    };
    let registered = match claim.registered_at {
        Some(_) => Condition::met("Registered"),
        None if draft.facts.matcher().candidates(claim).len() > 1 => {
            Condition::failed("Registered", "MultipleNodesFound", "several Nodes say that they are this instance")
        }
        None => waiting("Registered", "NodeNotFound", "the instance has not joined the cluster yet"),
    };
    let initialized = if claim.initialized_at.is_some() {
        Condition::met("Initialized")
    } else if claim.registered_at.is_some()
        && let Some((reason, message)) = draft.node().and_then(|node| why_not_initialized(draft, node))
    {
        waiting("Initialized", reason, message)
    } else {
        waiting("Initialized", "NodeNotFound", "the Node has not registered yet")
    };
    vec![launched, registered, initialized]
}

/// A node much smaller than expected means that the estimates, and so the plans, are wrong.
fn consistency(claim: &Claim, node: &Node) -> Condition {
    const CONSISTENT: &str = "ConsistentStateFound";
    for (name, _) in claim.spec.resources.requests.iter() {
        let (found, expected) = (node.status.capacity.get(name), claim.capacity.get(name));
        if found.milli() < expected.milli() / 10 * 9 {
            let message = format!("the Node has {found} of {name}, where {expected} was expected");
            return Condition::failed(CONSISTENT, "ConsistencyCheckFailed", message);
        }
    }
    Condition::met(CONSISTENT)
}

fn disruption_reason(reason: impl std::fmt::Debug, message: &str) -> Condition {
    Condition::new("DisruptionReason", ConditionStatus::True, &format!("{reason:?}"), message)
}

fn ending_conditions(draft: &Draft<'_>, ending: &Ending) -> Vec<Condition> {
    let reason = disruption_reason(ending.reason, &ending.message);
    match ending.stage {
        EndingStage::Draining => vec![reason, waiting("Drained", "Draining", "pods are being evicted")],
        EndingStage::DetachingVolumes => {
            let volumes = waiting("VolumesDetached", "AwaitingVolumeDetachment", "volumes are still attached");
            vec![reason, Condition::met("Drained"), volumes]
        }
        EndingStage::Terminating => {
            let volumes = if draft
                .claim
                .node_name
                .as_ref()
                .is_some_and(|node| draft.facts.view.has_volumes_to_detach(node))
            {
                Condition::failed("VolumesDetached", "TerminationGracePeriodElapsed", "there was no time left to wait")
            } else {
                Condition::met("VolumesDetached")
            };
            vec![reason, Condition::met("Drained"), volumes, Condition::met("InstanceTerminating")]
        }
    }
}

/// The move that is about to remove the node, or why the node stays.
fn disruption_condition(draft: &Draft<'_>, object: &NodeClaim) -> Option<Condition> {
    if let Some(command) = draft.facts.record.command_of(&draft.claim) {
        return Some(disruption_reason(command.reason, &command.explanation));
    }
    if let Some(pause) = draft.facts.config.directive.pause() {
        return Some(Condition::failed(CONSOLIDATABLE, pause.reason(), pause.consequence()));
    }
    let Some(kept) = draft.facts.notes.of(&draft.claim.name).and_then(|notes| notes.kept.as_ref()) else {
        // No move has been planned in this term yet, so what the last one wrote stands.
        return Condition::find(&object.status.conditions, CONSOLIDATABLE).cloned();
    };
    let status = if kept.consolidatable { ConditionStatus::True } else { ConditionStatus::False };
    let reason = if kept.blocked { "DisruptionBlocked" } else { "Kept" };
    Some(Condition::new(CONSOLIDATABLE, status, reason, &*kept.reason))
}
