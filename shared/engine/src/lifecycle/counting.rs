//! Counts what happens to claims.

use tenon_planner::PlannedNode;

use super::step::{Intent, Trigger};
use crate::series::karpenter;
use crate::state::counting::{MetricsRecorder, NEVER_JOINED, NO_CAPACITY, REFUSED, seconds_between};
use crate::state::record::claim::{Claim, EndReason};
use crate::state::record::rows::{Notice, NoticeKind};

/// The reason is `provisioned`, or that of the move which the claim is for.
pub(crate) fn count_creation(mut metrics: MetricsRecorder<'_>, planned: &PlannedNode, reason: &str) {
    metrics.count(&karpenter::CLAIMS_CREATED, &[reason, &planned.pool, &planned.min_values_relaxed.to_string()]);
}

/// The claim is as the step has left it.
pub(super) fn count_step(mut metrics: MetricsRecorder<'_>, claim: &Claim, trigger: Trigger<'_>, intents: &[Intent]) {
    let pool = claim.pool().unwrap_or_default();
    for intent in intents {
        match intent {
            Intent::NoteLaunch => metrics.launch(pool),
            Intent::NoteShortage(_) => metrics.launch_failure(pool, NO_CAPACITY),
            Intent::NoteLaunchFailure { .. } => metrics.launch_failure(pool, REFUSED),
            Intent::NoteRegistrationFailure(_) if claim.instance.is_some() => {
                metrics.launch_failure(pool, NEVER_JOINED)
            }
            Intent::NoteRegistration => metrics.count(&karpenter::NODES_CREATED, &[pool, &claim.offering.zone]),
            Intent::NoteEnding(reason, _) if *reason != EndReason::Deleted => {
                count_disruption(&mut metrics, claim, *reason, trigger)
            }
            Intent::Finish(_) => count_end(&mut metrics, claim),
            _ => {}
        }
    }
}

fn count_disruption(metrics: &mut MetricsRecorder<'_>, claim: &Claim, reason: EndReason, trigger: Trigger<'_>) {
    let reason = match trigger {
        Trigger::Notice(notice) => message_type(notice.kind),
        Trigger::Impaired(_) => {
            let is_event = reason == EndReason::Interrupted;
            metrics.count(&karpenter::STATUS_UNHEALTHY, &[if is_event { "EventStatus" } else { "InstanceStatus" }]);
            if is_event { "event_status" } else { "instance_status" }
        }
        _ => reason.label(),
    };
    let labels = [reason, claim.pool().unwrap_or_default(), claim.offering.capacity_type.as_str()];
    metrics.count(&karpenter::CLAIMS_DISRUPTED, &labels);
}

fn count_end(metrics: &mut MetricsRecorder<'_>, claim: &Claim) {
    let Some(ending) = &claim.ending else { return };
    let (pool, zone, now) = (claim.pool().unwrap_or_default(), &*claim.offering.zone, metrics.now);
    metrics.count(&karpenter::CLAIMS_TERMINATED, &[pool, claim.offering.capacity_type.as_str(), zone]);
    metrics.observe(&karpenter::CLAIM_TERMINATION, &[pool], seconds_between(ending.since, now));
    if claim.instance.is_some() {
        metrics.termination(pool, ending.reason);
        if let Some(drained_at) = ending.drained_at {
            metrics.observe(&karpenter::INSTANCE_TERMINATION, &[pool], seconds_between(drained_at, now));
        }
    }
    if claim.registered_at.is_some() {
        metrics.count(&karpenter::NODES_TERMINATED, &[pool, zone]);
        metrics.observe(&karpenter::NODE_TERMINATION, &[pool], seconds_between(ending.since, now));
    }
}

pub(super) fn count_notice(mut metrics: MetricsRecorder<'_>, notice: &Notice) {
    metrics.count(&karpenter::MESSAGES_RECEIVED, &[message_type(notice.kind)]);
    metrics.count(&karpenter::MESSAGES_DELETED, &[]);
    if let Some(announced_at) = notice.announced_at {
        metrics.observe(&karpenter::MESSAGE_DELAY, &[], seconds_between(announced_at, notice.received_at));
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
