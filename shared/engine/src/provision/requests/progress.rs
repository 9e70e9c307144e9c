//! When a request is provisioned, when an attempt fails, and how a request ends. This changes only the booking.

use jiff::Timestamp;
use tenon_api::provisioning_request::{BOOKING_EXPIRED, CAPACITY_REVOKED, FAILED, PROVISIONED};
use tenon_api::{Condition, ConditionStatus, Duration, ProvisioningRequest};
use tenon_planner::Standing;

use crate::conditions::validation;
use crate::config::TemplateFault;
use crate::state::Next;
use crate::state::record::booking::Booking;
use crate::time::{backoff, minutes, seconds};

/// As long as Cluster Autoscaler keeps a booking.
const BOOKING_TIME: Duration = minutes(10);
/// A request may be applied a moment before its templates.
const TEMPLATE_GRACE: Duration = minutes(2);
/// The nodes that have come are paid for while the rest are tried.
const LONGEST_ATTEMPT: Duration = minutes(30);
const FIRST_RETRY: Duration = seconds(15);
const LONGEST_RETRY: Duration = minutes(10);
/// A message may quote users' text, of any length.
const LONGEST_MESSAGE: usize = 1000;

pub(super) const NO_CAPACITY: &str = "CapacityIsNotFound";
pub(super) const INVALID: &str = "ValidationFailed";
pub(super) const NO_TEMPLATE: &str = "PodTemplateNotFound";
/// The key in `provisioningClassDetails` that Kueue can turn into a node selector.
pub(super) const ZONE_DETAIL: &str = "zone";

/// There is no standing for a request that is invalid or has ended.
pub(super) fn review(
    booking: &mut Booking,
    request: &ProvisioningRequest,
    fault: Option<TemplateFault>,
    standing: Option<&Standing>,
    now: Timestamp,
) -> Next {
    if booking.outcome.is_some() {
        return Next::Done;
    }
    let Some(standing) = standing else {
        end(booking, FAILED, INVALID, &validation(&request.validate()).message);
        return Next::Done;
    };
    // The table has been lost since the request was provisioned.
    if let (Some(told), None) = (request.reached(PROVISIONED), booking.provisioned_at) {
        booking.provisioned_at = told.last_transition_time.or(Some(now));
        booking.zone = request.status.provisioning_class_details.get(ZONE_DETAIL).cloned();
    }
    let next = match fault {
        Some(fault) => await_template(booking, request, &fault, now),
        None => follow_rooms(booking, standing, now),
    };
    if booking.outcome.is_some() { Next::Done } else { next.or(expire(booking, request, now)) }
}

fn await_template(booking: &mut Booking, request: &ProvisioningRequest, fault: &TemplateFault, now: Timestamp) -> Next {
    let given_up_at = TEMPLATE_GRACE.after(request.metadata.creation_timestamp.unwrap_or(now));
    match fault {
        TemplateFault::Unread(_) => {}
        TemplateFault::Unreadable(..) => wait(booking, "PodTemplateUnreadable", &fault.to_string()),
        TemplateFault::NotFound(_) if now >= given_up_at => cut_short(booking, NO_TEMPLATE, &fault.to_string()),
        TemplateFault::NotFound(_) => {
            wait(booking, NO_TEMPLATE, &fault.to_string());
            return Next::At(given_up_at);
        }
    }
    Next::Done
}

fn follow_rooms(booking: &mut Booking, standing: &Standing, now: Timestamp) -> Next {
    if standing.missing_pods() > 0 {
        return Next::Done;
    }
    if standing.starting_nodes() > 0 {
        wait(booking, "NodesAreStarting", "there is room for all of its pods on nodes that are starting");
    } else if standing.is_consumed() {
        booking.provisioned_at.get_or_insert(now);
        end(booking, BOOKING_EXPIRED, "CapacityBookingConsumed", "all of its pods have their nodes");
    } else if booking.provisioned_at.is_none() {
        tracing::info!(request = booking.request, zone = booking.zone, "request provisioned");
        (booking.provisioned_at, booking.obstacle) = (Some(now), None);
    }
    Next::Done
}

fn expire(booking: &mut Booking, request: &ProvisioningRequest, now: Timestamp) -> Next {
    let ends_at = booking.provisioned_at.map(|time| BOOKING_TIME.after(time)).or(request.valid_until());
    if ends_at.is_some_and(|time| now >= time) {
        if booking.provisioned_at.is_some() {
            let message = format!("its room was kept for {BOOKING_TIME}");
            end(booking, BOOKING_EXPIRED, "CapacityReservationTimeExpired", &message);
        } else {
            let last_word = booking.obstacle.as_ref().map(|it| format!(": {}", it.message)).unwrap_or_default();
            end(booking, FAILED, "Expired", &format!("it was not provisioned in time (ValidUntilSeconds){last_word}"));
        }
        return Next::Done;
    }
    match booking.booked_at.map(|time| LONGEST_ATTEMPT.after(time)) {
        Some(due) if booking.provisioned_at.is_none() && now >= due => {
            fail_attempt(booking, &format!("its nodes were not all initialized within {LONGEST_ATTEMPT}"), now);
            Next::NOW
        }
        Some(due) if booking.provisioned_at.is_none() => Next::At(due).or(ends_at.into()),
        _ => ends_at.into(),
    }
}

/// For a request whose missing pods can get no room now.
pub(super) fn note_no_room(
    booking: &mut Booking,
    request: &ProvisioningRequest,
    standing: &Standing,
    why: &str,
    now: Timestamp,
) {
    if booking.provisioned_at.is_some() {
        // Kueue stops a workload whose capacity is revoked. One that has begun is better served as ordinary pods.
        let condition = if standing.consumed_pods() > 0 { BOOKING_EXPIRED } else { CAPACITY_REVOKED };
        end(booking, condition, "RoomLost", &format!("some of its room was lost, and cannot be replaced: {why}"));
    } else if request.is_checked_once() {
        end(booking, FAILED, NO_CAPACITY, why);
    } else if booking.booked_at.is_some() {
        fail_attempt(booking, why, now);
    } else {
        wait(booking, NO_CAPACITY, why);
    }
}

fn fail_attempt(booking: &mut Booking, why: &str, now: Timestamp) {
    booking.failed_attempts = booking.failed_attempts.saturating_add(1);
    let retry_at = backoff(FIRST_RETRY, LONGEST_RETRY, booking.failed_attempts).after(now);
    tracing::warn!(request = booking.request, zone = booking.zone, %retry_at, why, "request's nodes given back");
    if let Some(zone) = booking.zone.take() {
        booking.failed_zones.retain(|earlier| *earlier != zone);
        booking.failed_zones.push(zone);
    }
    (booking.rooms, booking.booked_at, booking.useless_nodes, booking.retry_at) = (Vec::new(), None, 0, Some(retry_at));
    wait(booking, "AttemptFailed", &format!("any nodes that it got are given back, and it will be tried again: {why}"));
}

/// Ends a request for a reason that has nothing to do with its room.
pub(super) fn cut_short(booking: &mut Booking, reason: &str, message: &str) {
    end(booking, if booking.provisioned_at.is_some() { BOOKING_EXPIRED } else { FAILED }, reason, message);
}

fn wait(booking: &mut Booking, reason: &str, message: &str) {
    if booking.obstacle.as_ref().is_none_or(|old| old.reason != reason) {
        tracing::info!(request = booking.request, reason, "request waits");
    }
    booking.obstacle = Some(Condition::failed(PROVISIONED, reason, shortened(message)));
}

fn end(booking: &mut Booking, condition: &str, reason: &str, message: &str) {
    tracing::info!(request = booking.request, condition, reason, "request ended");
    booking.outcome = Some(Condition::new(condition, ConditionStatus::True, reason, shortened(message)));
    booking.rooms.clear();
}

fn shortened(message: &str) -> String {
    message.chars().take(LONGEST_MESSAGE).collect()
}
