//! Runs a claim's step, carries out what it asks for, and stores the result.

use jiff::Timestamp;
use tenon_api::{CapacityType, Duration, OfferingKey};
use tenon_planner::Plan;

use super::context::Lifecycle;
use super::counting::count_step;
use super::history;
use super::step::{Facts, Intent, Trigger, step};
use crate::config::health;
use crate::remedy::with_remedy;
use crate::state::record::claim::{Claim, Drifted, EndReason};
use crate::state::record::rows::Tombstone;
use crate::state::{Chore, Next, Subject};
use crate::time::{millis, seconds};

/// Changes of several claims share one write of their pool's status.
const STATUS_DELAY: Duration = millis(500);
/// How long the scheduler gets to use a node that a plan counts on.
const NOMINATION: Duration = seconds(20);

/// What the parts above may ask of a claim. Each does nothing if there is no claim of that name.
impl Lifecycle<'_> {
    /// The move that removes the claim is past calling off. It tainted the node at the given time.
    pub fn end_for_move(&mut self, name: &str, reason: EndReason, message: &str, tainted_at: Option<Timestamp>) {
        self.notify(name, Trigger::MoveCommitted { reason, message, tainted_at });
    }

    /// Ends the claim unless it has launched.
    pub fn cancel_launch(&mut self, name: &str, message: &str) {
        self.notify(name, Trigger::LaunchCancelled(message));
    }

    pub fn join_move(&mut self, name: &str, command: &str) {
        self.edit(name, |claim| claim.command = Some(command.to_owned()));
    }

    pub fn leave_move(&mut self, name: &str, pinned_until: Timestamp) {
        self.edit(name, |claim| (claim.command, claim.pinned_until) = (None, Some(pinned_until)));
    }

    pub fn note_failed_drift_moves(&mut self, name: &str, count: u32, pinned_until: Timestamp) {
        self.edit(name, |claim| (claim.failed_drift_moves, claim.pinned_until) = (Some(count), Some(pinned_until)));
    }

    pub fn note_overtaken_moves(&mut self, name: &str, count: u32, pinned_until: Timestamp) {
        self.edit(name, |claim| (claim.overtaken_moves, claim.pinned_until) = (Some(count), Some(pinned_until)));
    }

    pub fn set_drift(&mut self, name: &str, drifted: Option<Drifted>) {
        self.edit(name, |claim| claim.drifted = drifted);
    }

    pub fn set_phasing_out(&mut self, name: &str, is_phasing_out: bool) {
        self.edit(name, |claim| claim.phasing_out = is_phasing_out);
    }

    pub fn release_hold(&mut self, name: &str) {
        self.edit(name, |claim| claim.held = false);
    }

    /// Keeps moves away from the open nodes that the plan has pods for.
    pub fn nominate(&mut self, plan: &Plan) {
        let now = self.state.now;
        for assignment in &plan.existing {
            let Some(claim) = self.state.record.claim_of_node(&assignment.node).filter(|claim| !claim.held).cloned()
            else {
                continue;
            };
            let notes = self.state.notes.edit(&claim.name);
            // It is renewed only when half spent, since that changes the snapshot and so asks for another plan.
            if notes.nominated_until.is_none_or(|until| until < seconds(10).after(now)) {
                notes.nominated_until = Some(NOMINATION.after(now));
                self.project_claim(&claim);
            }
        }
    }

    pub(super) fn edit(&mut self, name: &str, change: impl FnOnce(&mut Claim)) {
        let Some(mut claim) = self.state.record.claim(name).map(|claim| Claim::clone(claim)) else { return };
        change(&mut claim);
        self.store_and_wake(claim);
    }
}

impl Lifecycle<'_> {
    pub(super) fn review_claim(&mut self, claim: &Claim) -> Next {
        let (claim, next) = self.run_step(claim, Trigger::Review);
        if let Some(claim) = claim {
            self.store(claim);
        }
        next
    }

    /// Tells the stored claim of this name what has happened. If that changes it, a review follows.
    pub(super) fn notify(&mut self, name: &str, trigger: Trigger<'_>) {
        if let Some(claim) = self.state.record.claim(name).cloned() {
            self.apply(&claim, trigger);
        }
    }

    /// As [`Self::notify`], for a claim that need not be stored yet.
    pub(super) fn apply(&mut self, claim: &Claim, trigger: Trigger<'_>) {
        let (changed, next) = self.run_step(claim, trigger);
        self.state.agenda.schedule(Subject::claim(&claim.name), next);
        if let Some(claim) = changed {
            self.store_and_wake(claim);
        }
    }

    /// Returns no claim if it has been replaced by its tombstone.
    fn run_step(&mut self, claim: &Claim, trigger: Trigger<'_>) -> (Option<Claim>, Next) {
        let facts = Facts {
            trigger,
            settings: self.state.settings,
            config: self.config,
            view: self.state.view,
            record: self.state.record,
            notes: self.state.notes,
            outbox: self.outbox,
            is_launch_in_flight: self.fleet.is_launching(&claim.name),
            has_listed_instances: self.has_listed_instances(),
        };
        let (claim, intents) = step(claim, &facts, self.state.now);
        count_step(self.state.metrics(), &claim, trigger, &intents);
        let is_finished = intents.iter().any(|intent| matches!(intent, Intent::Finish(_)));
        let next = intents.into_iter().map(|intent| self.carry_out(intent, &claim)).collect();
        (if is_finished { None } else { Some(claim) }, next)
    }

    fn carry_out(&mut self, intent: Intent, claim: &Claim) -> Next {
        let (state, name) = (&mut self.state, &claim.name);
        match intent {
            Intent::Revisit(time) => return Next::At(time),
            Intent::Finish(tombstone) => {
                self.finish(claim, tombstone);
                // Its Node and its NodeClaim are still to be removed.
                return Next::NOW;
            }
            Intent::Call(effect) => self.outbox.queue(Subject::claim(name), effect, state),
            Intent::Tell(event) => {
                self.outbox.events.tell(event, state);
            }
            Intent::Publish(event) => self.outbox.events.publish(*event, state),
            Intent::SendLaunch => self.fleet.queue_launch(name, state.agenda),
            Intent::LookUpInstance => {
                if let Some(id) = claim.instance_id() {
                    self.fleet.queue_lookup(id, None, state);
                }
            }
            Intent::Terminate => self.fleet.queue_termination(name, state.agenda),
            Intent::SlowDownLaunches => self.fleet.note_throttled(state.now),
            Intent::RecreateTemplate(template) => self.fleet.forget_template(&template),
            Intent::BlockOfferings(offerings) => self.config.block_offerings(offerings, state),
            Intent::AvoidOffering => self.config.note_interruption(claim.offering.clone(), state),
            Intent::TakeRefusal(refusal) => {
                let (offerings, code) = (refusal.offerings.len(), &refusal.code);
                tracing::info!(claim = name, offerings, code, "offerings without capacity are blocked");
                self.config.take_refusal(refusal, state);
            }
            Intent::BlockAllSpot => self.config.block_all_spot(state),
            Intent::ExhaustSubnet(subnet) => self.config.classes.exhaust_subnet(claim.class(), &subnet, state),
            Intent::LearnFrom(node) => self.config.learn_from(claim, &node, state),
            Intent::PlanAtOnce => self.must_plan_at_once = true,
            Intent::NoteLaunch => self.note_launch(claim),
            Intent::NoteShortage(message) => health::note_launch(claim, Some(message), state),
            Intent::NoteLaunchFailure { code, message } => {
                tracing::warn!(claim = name, code, error = message, "launch failed");
                health::note_launch(claim, Some(with_remedy(&code, &message)), state);
            }
            Intent::NoteRegistration => tracing::info!(claim = name, node = claim.node_name, "registered"),
            Intent::NoteRegistrationFailure(message) => self.config.note_registration(claim, Some(&message), state),
            Intent::ExplainRegistrationFailure(message) => {
                tracing::warn!(claim = name, error = message, "the instance died before it joined");
                health::explain_failure(claim, message, state);
            }
            Intent::RetractRegistrationFailure => self.config.retract_failure(claim, state),
            Intent::NoteInitialization => {
                tracing::info!(claim = name, node = claim.node_name, "initialized");
                self.config.note_registration(claim, None, state);
                state.agenda.wake(Chore::Provision);
            }
            Intent::NoteEnding(reason, why) => {
                tracing::info!(claim = name, node = claim.node_name, ?reason, why, "claim ending");
                state.agenda.wake(Chore::Provision);
            }
            Intent::NoteInstanceNotOwned => {
                tracing::warn!(claim = name, instance = claim.instance_id(), "left running: it lacks Tenon's tags");
            }
        }
        Next::Done
    }

    fn note_launch(&mut self, claim: &Claim) {
        let OfferingKey { instance_type, zone, capacity_type, .. } = &claim.offering;
        if *capacity_type == CapacityType::Reserved {
            self.config.classes.refresh_soon(claim.class(), &mut self.state);
        }
        let (instance, capacity_type) = (claim.instance_id(), capacity_type.as_str());
        tracing::info!(claim = claim.name, instance, instance_type, zone, capacity_type, "launched");
        health::note_launch(claim, None, &mut self.state);
        self.state.agenda.wake_at(Chore::Notices, self.next_notices_at());
    }

    /// The taint that follows a notice usually prompts the read. A node that has not joined can get none, so the
    /// notices are read more often while there is such a node.
    pub(super) fn next_notices_at(&self) -> Timestamp {
        let has_unjoined_node = self.state.record.unsettled_claims().any(|claim| claim.node_name.is_none());
        seconds(if has_unjoined_node { 1 } else { 10 }).after(self.state.now)
    }

    fn finish(&mut self, claim: &Claim, tombstone: Tombstone) {
        let state = &mut self.state;
        tracing::info!(claim = claim.name, instance = claim.instance_id(), reason = ?tombstone.reason, "claim ended");
        if claim.instance.is_none() {
            // An instance may have been launched after all.
            state.agenda.wake_at(Chore::Inventory, seconds(10).after(state.now));
        }
        history::note_life(claim, true, state);
        if let Some(stored) = state.record.claim(&claim.name).cloned() {
            state.view.snapshot.remove_node(stored.node_or_name());
            state.record.replace_with_tombstone(&stored, tombstone);
        }
        state.notes.remove(&claim.name);
        state.pod_activity.remove(&claim.name);
        state.agenda.snapshot_changed();
        state.agenda.wake(Chore::Moves);
        state.agenda.wake_at(Chore::Status, STATUS_DELAY.after(state.now));
    }

    /// For a change made outside the claim's review, which then follows.
    pub(super) fn store_and_wake(&mut self, claim: Claim) {
        let subject = Subject::claim(&claim.name);
        if self.store(claim) {
            self.state.agenda.wake(subject);
        }
    }

    /// Puts the claim in both the record and the snapshot. Returns whether it has changed.
    fn store(&mut self, claim: Claim) -> bool {
        let old = self.state.record.claim(&claim.name).cloned();
        if let Some(old) = old.as_ref().filter(|old| old.node_or_name() != claim.node_or_name()) {
            self.state.view.snapshot.remove_node(old.node_or_name());
        }
        self.project_claim(&claim);
        history::note_change(old.as_deref(), &claim, &mut self.state);
        let may_be_part_of_a_move = claim.command.is_some() || claim.held || old.is_some_and(|old| !old.is_settled());
        if may_be_part_of_a_move {
            self.state.agenda.wake(Chore::Moves);
        }
        let has_changed = self.state.record.put_claim(claim);
        if has_changed {
            self.state.agenda.wake_at(Chore::Status, STATUS_DELAY.after(self.state.now));
        }
        has_changed
    }
}
