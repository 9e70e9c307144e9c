//! Takes what EC2, the API server and the interruption function have said to the claims that it concerns.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tenon_api::Duration;

use super::context::Lifecycle;
use super::counting::count_notice;
use super::inventory::{TOMBSTONE_LIFE, VISIBILITY_LAG};
use super::step::Trigger;
use crate::fleet::{FleetAnswer, Lookups, POLL_INTERVAL};
use crate::names::client_token;
use crate::outbox::Finding;
use crate::ports::cloud::{Instance, InstanceState};
use crate::ports::object::Kind;
use crate::state::matching::HeldAddress;
use crate::state::record::Partition;
use crate::state::record::claim::{Claim, EndReason, Stage};
use crate::state::record::rows::{Notice, StoredDirective};
use crate::state::{Chore, Next, State, Subject};
use crate::time::{minutes, seconds};

const LIST_EVERY: Duration = minutes(2);
const LIST_RETRY: Duration = seconds(10);

impl Lifecycle<'_> {
    /// Each notice is acted on once, and is deleted in the same write that records the result.
    pub fn take_notices(&mut self, mut notices: Partition<Notice>) -> Next {
        for notice in notices.values() {
            count_notice(self.state.metrics(), notice);
            self.notify_claim_of(&notice.instance_id, Trigger::Notice(notice));
        }
        notices.retain(|_, _| false);
        self.state.record.notices = notices;
        Next::At(self.next_notices_at())
    }

    pub fn take_finding(&mut self, finding: Finding) {
        let reason = EndReason::Deleted;
        match finding {
            Finding::Drained { claim } => self.notify(&claim, Trigger::DrainConfirmed),
            Finding::Gone { claim, kind, name } => {
                self.notify(
                    &claim,
                    Trigger::End { reason, message: &format!("its {} {name} was deleted", kind.names().1) },
                );
            }
            Finding::PoolExists { claim } => {
                self.notify(&claim, Trigger::End { reason, message: "its NodeClaim was deleted" })
            }
        }
    }

    /// Returns what comes next for the claim or the chore that asked.
    pub fn take_fleet_answer(&mut self, answer: FleetAnswer) -> Next {
        let now = self.state.now;
        match answer {
            FleetAnswer::Launch { claim, attempt } => {
                self.fleet.note_launch_answered(&claim);
                let next_token = &client_token(self.state.random);
                self.notify(&claim, Trigger::LaunchAnswered { attempt: &attempt, next_token });
                return Next::NOW;
            }
            FleetAnswer::LookedUp { wanted, found: Ok(found), asked_at } => self.take_lookups(wanted, &found, asked_at),
            FleetAnswer::LookedUp { wanted, found: Err(error), .. } => {
                tracing::warn!(%error, "instances not described");
                self.fleet.requeue_lookups(wanted);
                return Next::At(POLL_INTERVAL.after(now));
            }
            FleetAnswer::Listed { found: Ok(found), asked_at } => {
                self.take_listing(&found, asked_at);
                return Next::At(LIST_EVERY.after(now));
            }
            FleetAnswer::Listed { found: Err(error), .. } => {
                tracing::warn!(%error, "instances not listed");
                return Next::At(LIST_RETRY.after(now));
            }
            FleetAnswer::Impairments(Ok(impairments)) => {
                for impairment in &impairments {
                    self.notify_claim_of(&impairment.instance_id, Trigger::Impaired(impairment));
                }
            }
            FleetAnswer::Impairments(Err(error)) => tracing::warn!(%error, "status checks not read"),
            FleetAnswer::Tagged { claim, instance, result: Ok(()) } => {
                if !self.state.record.knows(&claim) {
                    self.adopt(&claim, &instance, "adopted from Karpenter");
                }
            }
            FleetAnswer::Tagged { claim, result: Err(error), .. } => {
                tracing::warn!(claim, %error, "not adopted: the instance could not be tagged");
            }
            FleetAnswer::Resources(Ok((templates, profiles))) => self.fleet.queue_cleanup(templates, profiles),
            FleetAnswer::Resources(Err(error)) => tracing::warn!(%error, "templates and profiles not listed"),
            FleetAnswer::UnusedDeleted => {}
            FleetAnswer::Uninstall { directive, is_nothing_left: Ok(true) } => {
                tracing::info!("uninstalled");
                self.state.record.directives.put(StoredDirective::CARRIED_OUT, directive);
            }
            FleetAnswer::Uninstall { is_nothing_left: Ok(false), .. } => {
                self.state.agenda.wake_at(Chore::Inventory, LIST_RETRY.after(now));
            }
            FleetAnswer::Uninstall { is_nothing_left: Err(error), .. } => {
                tracing::warn!(%error, "uninstall not finished")
            }
        }
        Next::Done
    }

    fn notify_claim_of(&mut self, instance_id: &str, trigger: Trigger<'_>) {
        if let Some(claim) = self.state.record.claim_of_instance(instance_id).cloned() {
            self.apply(&claim, trigger);
        }
    }

    fn take_lookups(&mut self, wanted: Lookups, found: &[Instance], asked_at: Timestamp) {
        for instance in found {
            self.note_address(instance, asked_at);
        }
        let found: BTreeMap<&str, &Instance> = found.iter().map(|it| (&*it.id, it)).collect();
        for (id, node_claim) in wanted {
            self.take_description(&id, found.get(&*id).copied(), node_claim.as_deref(), asked_at);
        }
    }

    /// There is no instance if EC2 did not know the id.
    fn take_description(
        &mut self,
        id: &str,
        instance: Option<&Instance>,
        node_claim: Option<&str>,
        asked_at: Timestamp,
    ) {
        match (self.state.record.claim_of_instance(id).cloned(), instance) {
            (Some(claim), Some(instance)) => {
                self.state.notes.edit(&claim.name).is_shutting_down = instance.state == InstanceState::ShuttingDown;
                self.apply(&claim, Trigger::InstanceSeen(instance));
            }
            (Some(claim), None) if self.is_absence_credible(&claim, asked_at) => {
                self.apply(&claim, Trigger::InstanceUnknown)
            }
            (Some(_), None) => {}
            (None, _) => self.take_unclaimed_instance(id, instance, node_claim, asked_at),
        }
    }

    /// EC2 may leave a new instance out, and a Ready Node is better evidence than its silence.
    fn is_absence_credible(&self, claim: &Claim, asked_at: Timestamp) -> bool {
        let is_old =
            claim.instance.as_ref().is_some_and(|instance| asked_at >= VISIBILITY_LAG.after(instance.launched_at));
        let is_ready = self.state.view.node_of(claim).is_some_and(|node| node.is_ready());
        is_old && (claim.stage() == Stage::Terminating || !is_ready)
    }

    fn note_address(&mut self, instance: &Instance, asked_at: Timestamp) {
        let Some(held) = HeldAddress::of(instance, asked_at) else { return };
        let state = &mut self.state;
        // Answers may overtake each other.
        if state.notes.addresses.get(&instance.id).is_some_and(|known| known.until > asked_at) {
            return;
        }
        let waiting =
            state.record.claim_of_instance(&instance.id).filter(|claim| state.matcher().needs_address(claim)).cloned();
        state.notes.addresses.insert(instance.id.clone(), held);
        if let Some(claim) = waiting.filter(|claim| !state.matcher().needs_address(claim)) {
            state.agenda.wake(Subject::claim(&claim.name));
        }
    }

    fn take_listing(&mut self, found: &[Instance], asked_at: Timestamp) {
        self.inventory.uncounted.clear();
        self.state.notes.addresses.retain(|id, _| self.state.record.claim_of_instance(id).is_some());
        for instance in found {
            self.note_address(instance, asked_at);
            self.take_description(&instance.id, Some(instance), None, asked_at);
        }
        // An instance that has lost its tags is not listed, and can still be found by its id.
        let listed: BTreeSet<&str> = found.iter().map(|instance| &*instance.id).collect();
        let claimed = self.state.record.claims().values().filter_map(|claim| claim.instance_id());
        for id in claimed.filter(|id| !listed.contains(id)).map(str::to_owned).collect::<Vec<_>>() {
            self.fleet.queue_lookup(&id, None, &mut self.state);
            self.state.agenda.wake(Chore::Instances);
        }
        if self.inventory.listed_at.replace(asked_at).is_none() {
            // A stale launch is given up only after a listing.
            for claim in self.state.record.unsettled_claims().filter(|claim| claim.instance.is_none()) {
                self.state.agenda.wake(Subject::claim(&claim.name));
            }
        }
        wake_what_awaits_a_listing(&mut self.state, asked_at);
    }
}

fn wake_what_awaits_a_listing(state: &mut State<'_>, listed_at: Timestamp) {
    let State { view, record, agenda, recovering_since, .. } = state;
    for node in view.nodes_of_instance("").filter(|node| record.claim_of_node(&node.metadata.name).is_none()) {
        agenda.wake(Subject::node(&node.metadata.name));
    }
    for name in view.names(Kind::NodeClaim).filter(|name| !record.knows(name)) {
        if view.node_claim(name).is_some_and(|object| object.status.provider_id.is_none()) {
            agenda.wake(Subject::claim(name));
        }
    }
    for (name, tombstone) in record.tombstones.iter() {
        if listed_at >= TOMBSTONE_LIFE.after(tombstone.ended_at) {
            agenda.wake(Subject::claim(name));
        }
    }
    if recovering_since.is_some() {
        agenda.wake(Chore::Provision);
    }
}
