//! What becomes of the nodes that were launched for a request.

use std::collections::BTreeSet;

use tenon_api::provisioning_request::BOOKING_EXPIRED;
use tenon_api::{Duration, ProvisioningRequest};

use crate::lifecycle::Lifecycle;
use crate::state::record::booking::Booking;
use crate::state::{Next, Precondition};
use crate::time::minutes;

/// A pod that Tenon has not bound after this long is left to the scheduler.
const BINDING_PATIENCE: Duration = minutes(1);
const MANAGED_BY_KUEUE: &str = "kueue.x-k8s.io/managed";

/// Lets go of each of the request's claims on which it has no room. While the request is neither whole nor at an end,
/// the next plan may still want them.
pub(super) fn dispose_of_surplus(
    lifecycle: &mut Lifecycle<'_>,
    uid: &str,
    booking: &mut Booking,
    is_whole: bool,
) -> Next {
    let has_failed = booking.booked_at.is_none() && booking.retry_at.is_some();
    let why = match &booking.outcome {
        Some(outcome) => &*outcome.message,
        None if has_failed => "it could not get all of its nodes",
        None if is_whole => "the node does not hold its pods",
        None => return Next::Done,
    };
    let message = format!("ProvisioningRequest {} gives it back: {why}", booking.request);
    let booked: BTreeSet<&String> = booking.rooms.iter().map(|room| &room.node).collect();
    let own = lifecycle.state.record.claims_of_request(uid);
    let surplus: Vec<_> =
        own.filter(|claim| claim.ending.is_none() && !booked.contains(&claim.name)).cloned().collect();
    // Kueue asks again after a booking has expired, and the next request can use the nodes. So the pool decides.
    let stay = booking.outcome.as_ref().is_some_and(|outcome| outcome.kind == BOOKING_EXPIRED);
    if !stay && !surplus.is_empty() && !lifecycle.config.directive.allows_launches() {
        surplus.iter().for_each(|claim| lifecycle.release_hold(&claim.name));
        return Next::blocked(Precondition::LaunchesAllowed);
    }
    for claim in &surplus {
        if stay {
            lifecycle.release_from_request(&claim.name);
        } else {
            let is_unmet = booking.provisioned_at.is_none() && (has_failed || booking.outcome.is_some());
            lifecycle.give_back(claim, is_unmet.then_some(&booking.request), &message);
        }
        booking.useless_nodes += u32::from(is_whole);
    }
    Next::Done
}

/// Lifts the hold from all of a provisioned request's nodes once one of its pods needs the scheduler. A gang scheduler
/// places no pod unless it can place them all.
pub(super) fn open_if_needed(lifecycle: &mut Lifecycle<'_>, request: &ProvisioningRequest, booking: &Booking) -> Next {
    let (Some(provisioned_at), None) = (booking.provisioned_at, &booking.outcome) else { return Next::Done };
    let (snapshot, now) = (&lifecycle.state.view.snapshot, lifecycle.state.now);
    let unbound = snapshot.consumers_of(&request.metadata.key());
    let times = unbound.filter(|pod| pod.node_name.is_none() && pod.is_live() && !pod.spec.gated).map(|pod| {
        let since = pod.created_at.map_or(provisioned_at, |time| time.max(provisioned_at));
        if snapshot.can_bind(pod) { BINDING_PATIENCE.after(since) } else { now }
    });
    // Kueue's topology-aware scheduling admits a job only once it has found open nodes for it.
    let awaits_kueue = request.metadata.label(MANAGED_BY_KUEUE) == Some("true")
        && snapshot.consumers_of(&request.metadata.key()).all(|pod| pod.spec.gated);
    match times.chain(awaits_kueue.then(|| BINDING_PATIENCE.after(provisioned_at))).min() {
        Some(open_at) if open_at <= now => {
            let held = lifecycle.state.record.claims_of_request(&request.metadata.uid).filter(|claim| claim.held);
            for name in held.map(|claim| claim.name.clone()).collect::<Vec<_>>() {
                lifecycle.release_hold(&name);
            }
            Next::Done
        }
        open_at => open_at.into(),
    }
}
