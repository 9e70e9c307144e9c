//! Plans room for all the pods that a request is missing, or for none.

use std::sync::Arc;

use tenon_api::k8s::Pod;

use super::overlay::Overlay;
use super::standing::{Standing, standings};
use super::zones::{choose_zone, zones_to_try};
use crate::check::Audit;
use crate::solve::{place_request, plan_beneath_request};
use crate::{BookedRoom, Fault, Options, Plan, Request, RequestState, Snapshot, Unschedulable};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RequestPlan {
    /// Its pods are the missing placeholders. Either all have a place, or all are unschedulable.
    pub plan: Plan,
    /// The one zone that was chosen, if the pods ask for one.
    pub zone: Option<String>,
    pub faults: Vec<Fault>,
    standing: Standing,
}

impl RequestPlan {
    /// Says why the request cannot be met, if it cannot.
    pub fn obstacle(&self) -> Option<&str> {
        self.plan.unschedulable.first().map(|left| &*left.reason)
    }

    /// Returns all that the request has booked once the plan's new nodes are launched under these names. The pods
    /// of any nodes beyond the last name stay missing.
    pub fn rooms(&self, request: &Request, names: &[String]) -> Vec<BookedRoom> {
        let existing = self.plan.existing.iter().map(|to| (&to.node, &to.pods));
        let new = names.iter().zip(self.plan.nodes.iter().map(|node| &node.pods));
        let mut counts = self.standing.consumed.clone();
        for (node, pods) in self.standing.booked.iter().chain(existing).chain(new) {
            for set in pods.iter().filter_map(|pod| request.set_of(&pod.key)) {
                *counts.entry((node.clone(), set)).or_default() += 1;
            }
        }
        counts.into_iter().map(|((node, pod_set), count)| BookedRoom { node, pod_set, count }).collect()
    }
}

/// Plans for one of the snapshot's requests, after the waiting pods have their room. The plan has been audited, and the
/// snapshot is left as it was.
pub fn plan_request(snapshot: &mut Snapshot, options: &Options, request: &Request) -> RequestPlan {
    let standings = standings(snapshot);
    let standing = standings.get(&request.key).cloned().unwrap_or_default();
    let sets = standing.missing_placeholders(request);
    let mut overlay = Overlay::on(snapshot);
    overlay.keep_bookings(&standings, Some(&request.key));
    overlay.fill_booking(request, &standing);
    let mut planned = RequestPlan { standing, ..RequestPlan::default() };
    let outcome = match &request.state {
        RequestState::Blocked(why) => Err(why.clone()),
        _ => find_room(&mut overlay, options, request, &sets, &mut planned),
    };
    if let Err(cause) = outcome {
        let reason: Arc<str> =
            format!("ProvisioningRequest {} gets room for all of its pods or none, and {cause}", request.key).into();
        let left_out = |pod| Unschedulable { pod, reason: Arc::clone(&reason), ..Unschedulable::default() };
        planned.plan.unschedulable = sets.into_iter().flatten().map(left_out).collect();
    }
    planned
}

fn find_room(
    overlay: &mut Overlay<'_>,
    options: &Options,
    request: &Request,
    sets: &[Vec<Arc<Pod>>],
    planned: &mut RequestPlan,
) -> Result<(), String> {
    let pods = sets.concat();
    let beneath = plan_beneath_request(overlay.snapshot, options, request);
    let zones = zones_to_try(overlay.snapshot, options, request, &planned.standing);
    let place = |pods: &[Arc<Pod>]| {
        pods.iter().for_each(|pod| overlay.set_pod(Arc::clone(pod)));
        place_request(overlay.snapshot, options, request, &beneath, pods)
    };
    let (zone, plan) = choose_zone(request, &planned.standing, &zones, sets, place);
    let placed = plan.placed().count();
    if placed < pods.len() {
        return Err(why_not_all(request, &plan, pods.len() - placed));
    }
    // The audit goes by the pods as they are written, without the zone that was chosen for them.
    pods.iter().for_each(|pod| overlay.set_pod(Arc::clone(pod)));
    let mut audit = Audit::new(overlay.snapshot, options);
    audit.accept(&[], &beneath);
    planned.faults = audit.check(&[], &plan);
    if let Some(fault) = planned.faults.first() {
        return Err(format!("its plan fails the audit, which is a bug in Tenon: {}", fault.message));
    }
    (planned.zone, planned.plan) = (zone, plan);
    Ok(())
}

fn why_not_all(request: &Request, plan: &Plan, left: usize) -> String {
    let shortfall = format!("there is none for {left} of {}", request.pods());
    match plan.unschedulable.first() {
        _ if !request.may_launch => format!("{shortfall} on the nodes that are Ready; its class launches nothing"),
        Some(first) => format!("{shortfall}: {}", first.reason),
        None => format!("{shortfall}: they rule out every NodePool"),
    }
}
