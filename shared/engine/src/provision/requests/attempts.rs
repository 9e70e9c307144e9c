//! Books, and launches, what each request is missing.

use jiff::Timestamp;
use tenon_api::{Duration, ProvisioningRequest};
use tenon_planner::{Options, Request, Standing};

use super::progress::{NO_CAPACITY, note_no_room};
use crate::config::served_requests;
use crate::lifecycle::{Lifecycle, MOST_CLAIMS_AT_ONCE};
use crate::state::record::booking::Booking;
use crate::state::{Next, State};
use crate::time::{minutes, seconds};

/// A queue may keep hundreds of requests waiting, and each takes a plan of its own.
const REPLAN_WAITING_AFTER: Duration = seconds(5);
/// A claim that ends normally does so well within this time.
const LONGEST_AWAITED_END: Duration = minutes(2);
const LOOK_AGAIN_AFTER: Duration = seconds(2);

#[derive(Default)]
pub(crate) struct Attempts {
    /// Until then, no request that has lately found no room is planned again.
    waiting_until: Timestamp,
}

impl Attempts {
    /// Serves the oldest request first, and stops once it has made as many claims as one pass may.
    pub fn serve(&mut self, lifecycle: &mut Lifecycle<'_>, options: &Options) -> Next {
        let (now, claims_before) = (lifecycle.state.now, lifecycle.state.record.claims().iter().count());
        let (waiting_until, mut next) = (self.waiting_until, Next::Done);
        let mut standings = tenon_planner::standings(&lifecycle.state.view.snapshot);
        for object in served_requests(lifecycle.state.view) {
            let (key, uid) = (object.metadata.key(), &object.metadata.uid);
            let Some(standing) = standings.get(&key).filter(|standing| standing.missing_pods() > 0) else { continue };
            let mut requests = lifecycle.state.view.snapshot.requests().iter();
            let Some(request) = requests.find(|it| it.key == key && !it.is_blocked()).cloned() else { continue };
            let mut booking = lifecycle.state.record.bookings.copy_of(uid);
            let is_waiting = booking.obstacle.as_ref().is_some_and(|obstacle| obstacle.reason == NO_CAPACITY);
            let due = booking.retry_at.max(is_waiting.then_some(waiting_until)).unwrap_or(now);
            if now < due {
                next = next.or(Next::At(due));
                continue;
            }
            // A stream of new requests must not put off those that wait.
            if now >= waiting_until {
                self.waiting_until = REPLAN_WAITING_AFTER.after(now);
            }
            next = next.or(attempt(lifecycle, options, (&object, &request), standing, &mut booking));
            if lifecycle.state.record.bookings.put(uid, booking) {
                lifecycle.config.requests.project(&mut lifecycle.state);
                standings = tenon_planner::standings(&lifecycle.state.view.snapshot);
                // The review that follows carries out what the booking now says.
                next = Next::NOW;
            }
            if lifecycle.state.record.claims().iter().count() >= claims_before + MOST_CLAIMS_AT_ONCE {
                break;
            }
        }
        next
    }
}

fn attempt(
    lifecycle: &mut Lifecycle<'_>,
    options: &Options,
    (object, request): (&ProvisioningRequest, &Request),
    standing: &Standing,
    booking: &mut Booking,
) -> Next {
    let now = lifecycle.state.now;
    let is_settling = has_claims_settling(&object.metadata.uid, &lifecycle.state);
    // The last attempt's instances still count against caps and quotas.
    if is_settling && booking.booked_at.is_none() {
        return Next::At(LOOK_AGAIN_AFTER.after(now));
    }
    // Nodes that were adopted after the loss of the table are an attempt that is under way.
    if !request.own_nodes.is_empty() {
        booking.booked_at.get_or_insert(now);
    }
    if booking.useless_nodes > request.pods() {
        note_no_room(booking, object, standing, "one node after another did not hold its pods", now);
        return Next::Done;
    }
    let planned = tenon_planner::plan_request(&mut lifecycle.state.view.snapshot, options, request);
    planned.faults.iter().for_each(|fault| lifecycle.state.meter.report_fault(fault));
    if let Some(why) = planned.obstacle() {
        if is_settling {
            return Next::At(LOOK_AGAIN_AFTER.after(now));
        }
        note_no_room(booking, object, standing, why, now);
        return Next::Done;
    }
    booking.booked_at.get_or_insert(now);
    // The whole plan has been found possible. The pods of its other nodes stay missing, and the next pass plans them.
    let first_nodes = &planned.plan.nodes[..planned.plan.nodes.len().min(MOST_CLAIMS_AT_ONCE)];
    let Some(names) = lifecycle.create_claims_for(object, first_nodes) else {
        note_no_room(booking, object, standing, "a launch cannot be prepared; see the conditions of its NodePool", now);
        return Next::Done;
    };
    booking.rooms = planned.rooms(request, &names);
    for room in &mut booking.rooms {
        if let Some(claim) = lifecycle.state.record.claim_of_node(&room.node) {
            room.node.clone_from(&claim.name);
        }
    }
    if booking.provisioned_at.is_none() {
        booking.zone = planned.zone;
    }
    (booking.obstacle, booking.retry_at) = (None, None);
    tracing::info!(request = booking.request, zone = booking.zone, launches = names.len(), "room booked");
    Next::Done
}

/// Whether a claim of the request is about to free some of a limit or a cap. A launch counts at its largest fallback
/// until EC2 has answered, and an instance counts until it is gone.
fn has_claims_settling(uid: &str, state: &State<'_>) -> bool {
    state.record.claims_of_request(uid).any(|claim| match &claim.ending {
        Some(ending) => state.now < LONGEST_AWAITED_END.after(ending.since),
        None => claim.launch.as_ref().is_some_and(|launch| launch.failure.is_none()),
    })
}
