//! ProvisioningRequests, from their first plan until their booking ends. Every decision is stored in the request's
//! booking first. Its claims and its conditions then follow from that, so any invocation can carry on.
//!
//! | Module | Holds |
//! |---|---|
//! | `progress` | When a request is provisioned, when an attempt fails, and how a request ends |
//! | `nodes` | Giving a request's nodes back, or opening them to the scheduler |
//! | `attempts` | Booking and launching what a request is missing |
//! | `status` | A request's conditions |

mod attempts;
mod nodes;
mod progress;
mod status;

use std::collections::BTreeSet;

pub(super) use attempts::Attempts;
pub(super) use status::write_statuses;
use tenon_api::Duration;

use crate::config::served_requests;
use crate::lifecycle::Lifecycle;
use crate::state::Next;
use crate::time::seconds;

/// A booking outlives its request by this long, since a new holder's watch may be a moment behind the last one's.
const AFTERLIFE: Duration = seconds(10);

/// Compares each booking with the cluster and the clock. This launches nothing.
pub(super) fn review(lifecycle: &mut Lifecycle<'_>) -> Next {
    lifecycle.config.requests.project(&mut lifecycle.state);
    let standings = tenon_planner::standings(&lifecycle.state.view.snapshot);
    let (mut open, mut next) = (BTreeSet::new(), Next::Done);
    for request in served_requests(lifecycle.state.view).iter().filter(|request| request.outcome().is_none()) {
        let (uid, key) = (&request.metadata.uid, request.metadata.key());
        open.insert(uid.clone());
        if lifecycle.state.record.bookings.is_unreadable(uid) {
            continue;
        }
        let mut booking = lifecycle.state.record.bookings.copy_of(uid);
        (booking.request, booking.obsolete_since) = (key.to_string(), None);
        let (fault, standing) = (lifecycle.config.requests.template_fault(request), standings.get(&key));
        let is_whole = fault.is_none() && standing.is_some_and(|standing| standing.missing_pods() == 0);
        next = next.or(progress::review(&mut booking, request, fault, standing, lifecycle.state.now));
        next = next.or(nodes::dispose_of_surplus(lifecycle, uid, &mut booking, is_whole));
        next = next.or(nodes::open_if_needed(lifecycle, request, &booking));
        lifecycle.state.record.bookings.put(uid, booking);
    }
    next = next.or(close_obsolete_bookings(lifecycle, &open));
    lifecycle.config.requests.project(&mut lifecycle.state);
    next
}

/// For the requests that have been deleted, or whose status shows that they have ended.
fn close_obsolete_bookings(lifecycle: &mut Lifecycle<'_>, open: &BTreeSet<String>) -> Next {
    let (record, now, mut next) = (&lifecycle.state.record, lifecycle.state.now, Next::Done);
    let running = record.unsettled_claims().filter(|claim| claim.ending.is_none());
    let known = running.filter_map(|claim| claim.request.as_ref()).chain(record.bookings.iter().map(|(uid, _)| uid));
    let obsolete: BTreeSet<String> =
        known.filter(|uid| !open.contains(*uid) && !record.bookings.is_unreadable(uid)).cloned().collect();
    for uid in obsolete {
        let mut booking = lifecycle.state.record.bookings.copy_of(&uid);
        let ends_at = AFTERLIFE.after(*booking.obsolete_since.get_or_insert(now));
        if now >= ends_at && booking.outcome.is_none() {
            progress::cut_short(&mut booking, "RequestDeleted", "the request was deleted");
        }
        next = next.or(nodes::dispose_of_surplus(lifecycle, &uid, &mut booking, false));
        let record = &mut *lifecycle.state.record;
        if now >= ends_at && record.claims_of_request(&uid).all(|claim| claim.ending.is_some()) {
            record.bookings.remove(&uid);
        } else {
            record.bookings.put(&uid, booking);
            next = next.or(if now < ends_at { Next::At(ends_at) } else { Next::Done });
        }
    }
    next
}
