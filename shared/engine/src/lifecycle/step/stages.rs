//! The table of transitions. Nothing else sets a claim's stage.

use tenon_machines::Launched;
use tenon_planner::Placement;

use super::draft::Draft;
use super::intent::Intent;
use crate::outbox::Severity;
use crate::state::record::claim::{ClaimedInstance, EndReason, Ending, EndingStage, Stage, verify_until};
use crate::state::record::rows::Tombstone;

/// Something that has been established about a claim.
pub(super) enum Milestone {
    /// CreateFleet has named an instance, or one with the claim's tag was found.
    InstanceLaunched {
        id: String,
        launched_with: Box<Launched>,
    },
    /// The Node carries the label that it gets together with the claim's labels and taints.
    NodeRegistered,
    /// The Node is Ready, has shed its startup taints and offers every requested resource and device.
    NodeInitialized,
    MustEnd(EndReason, String),
    /// The node has, or may have, pods to evict.
    PodsRemain,
    /// The pods are gone, and their volumes are still attached.
    VolumesRemain,
    /// A live read has found no pod to evict, or no pod can be running there.
    Drained,
    /// The instance is gone, was never known, or is not Tenon's to terminate.
    InstanceGone,
}

/// A milestone that means nothing at the claim's stage is ignored.
pub(super) fn advance(draft: &mut Draft<'_>, milestone: Milestone) {
    use Milestone::{
        Drained, InstanceGone, InstanceLaunched, MustEnd, NodeInitialized, NodeRegistered, PodsRemain, VolumesRemain,
    };
    use Stage::{DetachingVolumes, Draining, Initialized, Launched, Launching, Registered, Terminating};

    match (draft.claim.stage(), milestone) {
        // A claim that began to end while its launch was out gets its instance too, so that it can be terminated.
        (Launching | Draining, InstanceLaunched { id, launched_with }) => launch(draft, id, *launched_with),
        (Launched, NodeRegistered) => register(draft),
        (Registered, NodeInitialized) => initialize(draft),
        (Launching | Launched | Registered | Initialized, MustEnd(reason, message)) => {
            begin_ending(draft, reason, message)
        }
        (Draining, VolumesRemain) => await_volumes(draft),
        (Draining | DetachingVolumes, Drained) => continue_ending(draft, EndingStage::Terminating),
        (DetachingVolumes | Terminating, PodsRemain) => continue_ending(draft, EndingStage::Draining),
        (Draining | DetachingVolumes | Terminating, InstanceGone) => leave_tombstone(draft),
        _ => {}
    }
}

fn launch(draft: &mut Draft<'_>, id: String, launched_with: Launched) {
    let is_canary = verify_until(&draft.claim.annotations).is_some();
    draft.claim.answered_launch = draft.claim.launch.take().filter(|_| is_canary).map(Box::new);
    draft.claim.instance = Some(ClaimedInstance { id, launched_at: draft.now, private_ip: None, launched_with });
    draft.intend(Intent::NoteLaunch);
    draft.publish("Tenon Node Launched", draft.claim.reason.clone());
}

fn register(draft: &mut Draft<'_>) {
    draft.claim.registered_at = Some(draft.now);
    draft.intend(Intent::NoteRegistration);
}

fn initialize(draft: &mut Draft<'_>) {
    draft.claim.initialized_at = Some(draft.now);
    // A request's node that had to start without the hold, for the sake of a driver or an agent, gets it now.
    draft.claim.held |= draft.claim.request.is_some() && draft.facts.settings.placement == Placement::Bind;
    draft.intend(Intent::NoteInitialization);
}

fn begin_ending(draft: &mut Draft<'_>, reason: EndReason, message: String) {
    let (severity, event) = match reason {
        EndReason::InsufficientCapacity => (Severity::Warning, "InsufficientCapacityError"),
        EndReason::LaunchFailed => (Severity::Warning, "LaunchFailed"),
        EndReason::RegistrationTimeout => (Severity::Warning, "RegistrationTimeout"),
        EndReason::Interrupted | EndReason::InstanceGone => (Severity::Warning, "TerminatingOnInterruption"),
        EndReason::Unhealthy => (Severity::Warning, "InstanceUnhealthy"),
        _ => (Severity::Normal, "DisruptionTerminating"),
    };
    draft.tell(severity, event, &format!("Removing the node: {message}"));
    let grace = draft.claim.spec.termination_grace_period;
    if let Some(grace) = grace {
        let message = format!("Pods that are still there in {grace} will have been deleted");
        draft.tell(Severity::Warning, "TerminationGracePeriodExpiring", &message);
    }
    draft.intend(Intent::NoteEnding(reason, message.clone()));
    draft.claim.ending = Some(Ending {
        reason,
        message,
        since: draft.now,
        deadline: grace.map(|grace| grace.after(draft.now)),
        tainted_at: None,
        warned_at: None,
        drained_at: None,
        stage: EndingStage::Draining,
        instance_down: false,
        is_explained: false,
    });
    (draft.claim.held, draft.claim.slots) = (false, Vec::new());
    draft.revisit(jiff::Timestamp::MIN);
}

fn await_volumes(draft: &mut Draft<'_>) {
    continue_ending(draft, EndingStage::DetachingVolumes);
    draft.tell(Severity::Normal, "AwaitingVolumeDetachment", "Waiting for the node's volumes to detach");
}

fn continue_ending(draft: &mut Draft<'_>, stage: EndingStage) {
    if let Some(ending) = &mut draft.claim.ending {
        ending.stage = stage;
        ending.drained_at = ending.drained_at.or((stage == EndingStage::Terminating).then_some(draft.now));
    }
}

/// The tombstone lets a late instance, Node or NodeClaim be recognised and removed.
fn leave_tombstone(draft: &mut Draft<'_>) {
    let Some(Ending { reason, message, .. }) = draft.claim.ending.clone() else { return };
    draft.publish("Tenon Node Terminated", message.clone());
    draft.intend(Intent::Finish(Tombstone {
        reason,
        message,
        ended_at: draft.now,
        instance_id: draft.claim.instance_id().map(str::to_owned),
        node_name: draft.claim.node_name.clone(),
        node_uid: draft.node().map(|node| node.metadata.uid.clone()),
    }));
}
