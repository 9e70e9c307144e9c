//! Counts what happens to claims.

use tenon_planner::PlannedNode;

use super::step::{Intent, Trigger};
use crate::series::karpenter;
use crate::state::counting::{NEVER_JOINED, NO_CAPACITY, REFUSED, Tally, seconds_between};
use crate::state::record::claim::{Claim, EndReason};
use crate::state::record::rows::{Notice, NoticeKind};

/// The reason is `provisioned`, or that of the move which the claim is for.
pub(crate) fn count_creation(mut tally: Tally<'_>, planned: &PlannedNode, reason: &str) {
    tally.count(&karpenter::CLAIMS_CREATED, &[reason, &planned.pool, &planned.min_values_relaxed.to_string()]);
}

/// The claim is as the step has left it.
pub(super) fn count_step(mut tally: Tally<'_>, claim: &Claim, trigger: Trigger<'_>, intents: &[Intent]) {
    let pool = claim.pool().unwrap_or_default();
    for intent in intents {
        match intent {
            Intent::NoteLaunch => tally.launch(pool),
            Intent::NoteShortage(_) => tally.launch_failure(pool, NO_CAPACITY),
            Intent::NoteLaunchFailure { .. } => tally.launch_failure(pool, REFUSED),
            Intent::NoteRegistrationFailure(_) if claim.instance.is_some() => tally.launch_failure(pool, NEVER_JOINED),
            Intent::NoteRegistration => tally.count(&karpenter::NODES_CREATED, &[pool, &claim.offering.zone]),
            Intent::NoteEnding(reason, _) if *reason != EndReason::Deleted => {
                count_disruption(&mut tally, claim, *reason, trigger)
            }
            Intent::Finish(_) => count_end(&mut tally, claim),
            _ => {}
        }
    }
}

fn count_disruption(tally: &mut Tally<'_>, claim: &Claim, reason: EndReason, trigger: Trigger<'_>) {
    let reason = match trigger {
        Trigger::Notice(notice) => message_type(notice.kind),
        Trigger::Impaired(_) => {
            let is_event = reason == EndReason::Interrupted;
            tally.count(&karpenter::STATUS_UNHEALTHY, &[if is_event { "EventStatus" } else { "InstanceStatus" }]);
            if is_event { "event_status" } else { "instance_status" }
        }
        _ => reason.label(),
    };
    let labels = [reason, claim.pool().unwrap_or_default(), claim.offering.capacity_type.as_str()];
    tally.count(&karpenter::CLAIMS_DISRUPTED, &labels);
}

fn count_end(tally: &mut Tally<'_>, claim: &Claim) {
    let Some(ending) = &claim.ending else { return };
    let (pool, zone, now) = (claim.pool().unwrap_or_default(), &*claim.offering.zone, tally.now);
    tally.count(&karpenter::CLAIMS_TERMINATED, &[pool, claim.offering.capacity_type.as_str(), zone]);
    tally.observe(&karpenter::CLAIM_TERMINATION, &[pool], seconds_between(ending.since, now));
    if claim.instance.is_some() {
        tally.termination(pool, ending.reason);
        if let Some(drained_at) = ending.drained_at {
            tally.observe(&karpenter::INSTANCE_TERMINATION, &[pool], seconds_between(drained_at, now));
        }
    }
    if claim.registered_at.is_some() {
        tally.count(&karpenter::NODES_TERMINATED, &[pool, zone]);
        tally.observe(&karpenter::NODE_TERMINATION, &[pool], seconds_between(ending.since, now));
    }
}

pub(super) fn count_notice(mut tally: Tally<'_>, notice: &Notice) {
    tally.count(&karpenter::MESSAGES_RECEIVED, &[message_type(notice.kind)]);
    tally.count(&karpenter::MESSAGES_DELETED, &[]);
    if let Some(announced_at) = notice.announced_at {
        tally.observe(&karpenter::MESSAGE_DELAY, &[], seconds_between(announced_at, notice.received_at));
    }
}

fn message_type(kind: NoticeKind) -> &'static str {
    match kind {
        NoticeKind::SpotInterrupted => "spot_interrupted",
        NoticeKind::SpotRebalanceRecommendation => "rebalance_recommendation",
        NoticeKind::ScheduledChange => "scheduled_change",
        NoticeKind::CapacityReservationInstanceInterrupted => "capacity_reservation_interrupted",
        NoticeKind::InstanceStopping => "instance_stopped",
        NoticeKind::InstanceTerminating => "instance_terminated",
    }
}
