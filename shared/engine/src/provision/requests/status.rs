//! A request's conditions, as its booking gives them.

use jiff::Timestamp;
use serde_json::json;
use tenon_api::provisioning_request::{ACCEPTED, PROVISIONED};
use tenon_api::{Condition, ConditionStatus, ProvisioningRequest};

use super::progress::{INVALID, NO_TEMPLATE, ZONE_DETAIL};
use crate::conditions::stamp_conditions;
use crate::config::served_requests;
use crate::lifecycle::Lifecycle;
use crate::outbox::Effect;
use crate::ports::object::Kind;
use crate::state::Chore;
use crate::state::record::booking::Booking;

pub(crate) fn write_statuses(lifecycle: &mut Lifecycle<'_>) {
    for request in served_requests(lifecycle.state.view).iter().filter(|request| request.outcome().is_none()) {
        let booking = lifecycle.state.record.bookings.get(&request.metadata.uid);
        let patch = booking.and_then(|booking| status_patch(request, booking, lifecycle.state.now));
        lifecycle.call(Chore::Provision, patch);
    }
}

fn conditions_of(request: &ProvisioningRequest, booking: &Booking) -> Vec<Condition> {
    let met = |kind, reason, message: &str| Condition::new(kind, ConditionStatus::True, reason, message);
    // Kueue shows the message of `Provisioned` on the workload, so that repeats the cause of a failure.
    let cause = booking.outcome.as_ref().or(booking.obstacle.as_ref());
    let unmet = |kind, cause: &Condition| Condition::failed(kind, &cause.reason, &*cause.message);
    let accepted = match cause {
        Some(cause) if [INVALID, NO_TEMPLATE].contains(&&*cause.reason) => unmet(ACCEPTED, cause),
        _ => met(ACCEPTED, ACCEPTED, "Tenon serves this request"),
    };
    let reason = if request.may_launch() { "CapacityIsProvisioned" } else { "CapacityIsFound" };
    let provisioned = match booking.provisioned_at {
        Some(_) => Some(met(PROVISIONED, reason, "there is room for all of its pods")),
        None => cause.map(|cause| unmet(PROVISIONED, cause)),
    };
    [accepted].into_iter().chain(provisioned).chain(booking.outcome.clone()).collect()
}

fn status_patch(request: &ProvisioningRequest, booking: &Booking, now: Timestamp) -> Option<Effect> {
    let (mut status, mut conditions) = (request.status.clone(), conditions_of(request, booking));
    stamp_conditions(&mut conditions, &request.status.conditions, &request.metadata, now);
    for new in conditions {
        match status.conditions.iter_mut().find(|old| old.kind == new.kind) {
            Some(old) => *old = new,
            None => status.conditions.push(new),
        }
    }
    if let (Some(zone), Some(_)) = (&booking.zone, booking.provisioned_at) {
        status.provisioning_class_details.insert(ZONE_DETAIL.to_owned(), zone.clone());
    }
    // The list is replaced whole, and a request of the same name may have replaced this one, so the patch holds only
    // for the version that was read.
    let patch = json!({"metadata": {"resourceVersion": request.metadata.resource_version}, "status": status});
    (status != request.status).then(|| Effect::PatchStatus(Kind::ProvisioningRequest, request.metadata.key(), patch))
}
