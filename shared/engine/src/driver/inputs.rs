//! Takes in what the watches and the background calls have brought, and wakes whatever it concerns.

use futures::FutureExt;

use super::engine::{Engine, Parts};
use crate::config::health::note_new_job;
use crate::lifecycle::Lifecycle;
use crate::outbox::{Event, Finding, OutboxAnswer};
use crate::ports::object::Kind;
use crate::state::{Chore, Next, Precondition, Subject};
use crate::time::minutes;

/// Of batches of changes in one pass, so that a flood of them cannot keep it from starting.
const MOST_BATCHES: usize = 64;

/// Acts on what the outbox has made of a reply.
pub(super) fn follow_up(lifecycle: &mut Lifecycle<'_>, owner: Subject, (next, finding): (Next, Option<Finding>)) {
    if let Some(finding) = finding {
        lifecycle.take_finding(finding);
    }
    lifecycle.state.agenda.schedule(owner, next);
}

impl Engine {
    pub(super) fn take_changes(&mut self) {
        for _ in 0..MOST_BATCHES {
            let Some(changes) = self.ports.cluster.changes().now_or_never() else { break };
            self.view.apply_all(changes);
        }
    }

    pub(super) fn has_tasks(&self) -> bool {
        !(self.config.tasks.is_empty() && self.term.fleet.tasks.is_empty() && self.term.outbox.tasks.is_empty())
    }

    /// Waits until a call in the background has been answered, which may be never.
    pub(super) async fn wait_for_task(&mut self) {
        tokio::select! {
            biased;
            () = self.config.tasks.wait() => {}
            () = self.term.fleet.tasks.wait() => {}
            () = self.term.outbox.tasks.wait() => {}
        }
    }

    /// The configuration comes first, so that EC2's answers are judged by the newest.
    pub(super) fn take_answers(&mut self) {
        let from_config = self.config.tasks.take_finished();
        let (from_fleet, from_outbox) = (self.term.fleet.tasks.take_finished(), self.term.outbox.tasks.take_finished());
        let Parts { mut lifecycle, provisioner, .. } = self.parts();
        for (owner, answer) in from_config {
            let next = lifecycle.config.take_answer(answer, &mut lifecycle.state);
            lifecycle.state.agenda.schedule(owner, next);
        }
        for (owner, answer) in from_fleet {
            let next = lifecycle.take_fleet_answer(answer);
            lifecycle.state.agenda.schedule(owner, next);
        }
        for (owner, answer) in from_outbox {
            if let OutboxAnswer::SlowCall(reply) = answer {
                let outcome = lifecycle.outbox.take_late_reply(*reply, &mut lifecycle.state);
                follow_up(&mut lifecycle, owner, outcome);
            }
        }
        if lifecycle.must_plan_at_once() {
            provisioner.close_batch();
        }
        self.unblock_answered_chores();
    }

    /// Whatever the calls had done is found again from the record.
    pub(super) fn abandon_tasks(&mut self) {
        let term = &mut self.term;
        self.config.abandon_tasks(&mut term.agenda);
        term.fleet.abandon_tasks(&mut term.agenda);
        term.outbox.abandon_tasks(&mut term.agenda);
        self.unblock_answered_chores();
    }

    fn unblock_answered_chores(&mut self) {
        let term = &mut self.term;
        for precondition in term.agenda.awaited() {
            if let Precondition::Answered(chore) = precondition
                && !(self.config.tasks.is_busy(chore)
                    || term.fleet.tasks.is_busy(chore)
                    || term.outbox.tasks.is_busy(chore))
            {
                term.agenda.unblock(precondition);
            }
        }
    }

    pub(super) fn wake_for_changes(&mut self) {
        let (touched, is_observing) = (std::mem::take(&mut self.view.touched), self.observer.is_some());
        for node in touched.nodes {
            self.wake_node(&node);
        }
        // Pods come and go all the time, and a step would find nothing to do for a claim with nothing under way.
        for node in touched.nodes_of_pods {
            let claim = if is_observing { None } else { self.term.record.claim_of_node(&node) };
            if !claim.is_some_and(|claim| claim.is_settled() && claim.command.is_none() && !claim.phasing_out) {
                self.wake_node(&node);
            }
        }
        let Parts { lifecycle: Lifecycle { mut state, outbox, .. }, provisioner, .. } = self.parts();
        for (node, when) in touched.pod_events {
            if let Some(claim) = state.record.claim_of_node(&node) {
                state.pod_activity.note(&claim.name, when.unwrap_or(state.now).min(state.now));
                let last_event = state.pod_activity.last_event(&claim.name).max(claim.initialized_at);
                state.view.snapshot.set_last_pod_event(&node, last_event);
                state.agenda.wake_at(Chore::Activity, minutes(1).after(state.now));
            }
        }
        if !is_observing {
            for pod in touched.reannotated {
                if pod.node_name.as_ref().is_some_and(|node| state.record.claim_of_node(node).is_some())
                    && let Some(event) = Event::on_do_not_disrupt(&pod, state.now)
                {
                    outbox.events.tell(event, &mut state);
                }
            }
            for pod in touched.new_jobs.into_values() {
                note_new_job(&pod, &mut state);
            }
            for (node, workload) in touched.departures {
                // The workloads of a node that is ending were noted when that began.
                if let Some(claim) = state.record.claim_of_node(&node).filter(|claim| claim.ending.is_none()).cloned() {
                    state.record.history.note_workload(&claim.name, workload, state.now);
                }
            }
        }
        for name in touched.node_claims {
            state.agenda.wake(Subject::Claim(name));
        }
        if touched.configuration {
            state.agenda.wake(Chore::Configuration);
        }
        if touched.tainted {
            state.agenda.wake(Chore::Notices);
        }
        if touched.pod_arrived {
            provisioner.note_pending_pod(&mut state);
        }
        if touched.snapshot {
            state.agenda.snapshot_changed();
        }
    }

    fn wake_node(&mut self, node: &str) {
        match self.term.record.claim_of_node(node) {
            Some(claim) if self.observer.is_none() => self.term.agenda.wake(Subject::claim(&claim.name)),
            _ => self.term.agenda.wake(Subject::node(node)),
        }
    }

    /// For when the record has been read afresh, the directive has changed, or Tenon starts or stops observing.
    pub(super) fn wake_everything(&mut self) {
        for name in self.view.snapshot.nodes().map(|node| node.name.clone()).collect::<Vec<_>>() {
            self.view.snapshot.remove_node(&name);
        }
        for name in self.view.names(Kind::Node).cloned().collect::<Vec<_>>() {
            self.wake_node(&name);
        }
        let term = &mut self.term;
        let claims = term.record.claims().iter().map(|(name, _)| name);
        let ended = term.record.tombstones.iter().map(|(name, _)| name);
        for name in claims.chain(ended).chain(self.view.names(Kind::NodeClaim)) {
            term.agenda.wake(Subject::claim(name));
        }
        for chore in Chore::ALL {
            term.agenda.wake(chore);
        }
        term.outbox.forget_calls();
        term.fleet.forget_claims();
        term.inventory.forget_listing();
        term.notes.forget_verdicts(&term.record);
        self.pod_activity.load(&term.record, &self.view, self.ports.clock.now());
    }
}
