//! The pods that consume a request get its room, and never a launch of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_api::k8s::Pod;

use super::overlay::{Overlay, with_bookings};
use super::standing::{Standing, standings};
use crate::solve::place_consumers;
use crate::{Assignment, Fault, Options, Plan, Request, RequestState, Slot, Snapshot, Unschedulable, check};

/// Adds the consumers to the audited plan that `plan_others` makes for all other pods, in the room that is not booked.
pub(crate) fn around_requests(
    snapshot: &mut Snapshot,
    options: &Options,
    plan_others: impl FnOnce(&mut Snapshot) -> (Plan, Vec<Fault>),
) -> (Plan, Vec<Fault>) {
    let requests = Arc::clone(&snapshot.requests.all);
    let mut overlay = Overlay::on(snapshot);
    let (mut placed, mut left_out, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for request in requests.iter() {
        if request.state == RequestState::Provisioned && pending(overlay.snapshot, request).next().is_some() {
            let assignments = assign(overlay.snapshot, options, request, &mut faults);
            assignments.iter().for_each(|to| overlay.bind(&to.pods, &to.node));
            placed.extend(assignments);
        }
        let reason: Arc<str> = why_pending(request).into();
        left_out.extend(pending(overlay.snapshot, request).map(|pod| Unschedulable {
            pod: Arc::clone(pod),
            reason: Arc::clone(&reason),
            ..Unschedulable::default()
        }));
    }
    let (mut plan, other_faults) = with_bookings(overlay.snapshot, plan_others);
    for assignment in placed {
        match plan.existing.iter_mut().find(|to| to.node == assignment.node) {
            Some(to) => to.pods.extend(assignment.pods),
            None => plan.existing.push(assignment),
        }
    }
    plan.unschedulable.extend(left_out);
    faults.extend(other_faults);
    (plan, faults)
}

fn pending<'a>(snapshot: &'a Snapshot, request: &Request) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    snapshot
        .consumers_of(&request.key)
        .filter(|pod| pod.is_provisionable() && snapshot.node_or_allocated_node(pod).is_none())
}

fn why_pending(Request { key, state, .. }: &Request) -> String {
    match state {
        RequestState::Waiting => format!("it waits until its ProvisioningRequest {key} has room for all of its pods"),
        RequestState::Provisioned => format!(
            "it does not fit in the room that its ProvisioningRequest {key} has booked, and gets no other node until \
             that booking ends; compare it with the request's PodTemplates and counts"
        ),
        RequestState::Blocked(why) => format!("its ProvisioningRequest {key} has no room, because {why}"),
    }
}

fn assign(snapshot: &mut Snapshot, options: &Options, request: &Request, faults: &mut Vec<Fault>) -> Vec<Assignment> {
    let standings = standings(snapshot);
    let standing = &standings[&request.key];
    let mut overlay = Overlay::on(snapshot);
    overlay.keep_bookings(&standings, Some(&request.key));
    for (name, slots) in slots_by_node(overlay.snapshot, request, standing) {
        overlay.edit_node(name, |node| node.slots.extend(slots));
    }
    let mut plan = place_consumers(overlay.snapshot, options, request, &standing.pending.concat());
    for fault in check(overlay.snapshot, &plan, options) {
        plan.existing.retain(|to| to.node != fault.node);
        faults.push(fault);
    }
    plan.existing
}

/// Turns the booked room into slots for the pending pods, so that the solver packs them as the request was packed.
fn slots_by_node<'s>(snapshot: &Snapshot, request: &Request, standing: &'s Standing) -> BTreeMap<&'s str, Vec<Slot>> {
    let slot_for = |pod: &Arc<Pod>| {
        Some(Slot { class: snapshot.slot_class(snapshot.members.get(&pod.key)?).to_string(), count: 1 })
    };
    // The first pods to come are offered every room of their set, since a spread may rule some out.
    let sets = standing.pending.iter().zip(&request.pod_sets);
    let mut takers: Vec<_> = sets
        .map(|(pods, set)| pods.iter().filter(|pod| has_rules_of(snapshot, request, &set.template, pod)).cycle())
        .collect();
    let slots = standing.booked.iter().map(|(node, placeholders)| {
        let coming = placeholders.iter().filter_map(|pod| takers[request.set_of(&pod.key)?].next());
        // Each pod that is there already fills a slot.
        (node.as_str(), coming.chain(snapshot.pods_on(node)).filter_map(slot_for).collect())
    });
    slots.collect()
}

/// A slot vouches for the spreads and the affinity that were planned. A pod can have others, as from its controller.
fn has_rules_of(snapshot: &Snapshot, request: &Request, template: &Pod, pod: &Pod) -> bool {
    pod.spec.affinity.pod_affinity.required == template.spec.affinity.pod_affinity.required
        && snapshot.spreads_of(pod).eq(&snapshot.spreads_of_template(&request.key.namespace, template))
}
