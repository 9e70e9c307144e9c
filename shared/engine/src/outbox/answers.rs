//! What the API server's answer to each call means.

use std::sync::Arc;

use tenon_api::Duration;
use tenon_api::k8s::Pod;

use super::effect::{Answer, Call, Effect, Reply, Target, Verb};
use super::events::{Event, Severity};
use super::queue::Outbox;
use crate::config::health::note_displaced_pod;
use crate::drain::must_leave;
use crate::ports::cluster::ClusterError;
use crate::ports::object::{Kind, Object};
use crate::state::record::history::Eviction;
use crate::state::{Next, State, Subject};
use crate::time::{minutes, seconds};

const LONGEST_BACKOFF: Duration = seconds(10);
const TOLERATION_PAUSE: Duration = minutes(1);
const MARK_PAUSE: Duration = minutes(5);

/// What a live read has confirmed about a claim.
pub(crate) enum Finding {
    /// Its node has no pod left to evict.
    Drained { claim: String },
    /// Its Node or its NodePool is gone.
    Gone { claim: String, kind: Kind, name: String },
    /// Its pool is still there, so somebody has deleted its NodeClaim on purpose.
    PoolExists { claim: String },
}

impl Reply {
    pub fn owner(&self) -> &Subject {
        &self.call.owner
    }
}

impl Outbox {
    /// Returns what comes next for the call's owner.
    pub fn take_reply(&mut self, Reply { call, result }: Reply, state: &mut State<'_>) -> (Next, Option<Finding>) {
        let answer = match result {
            Ok(answer) => answer,
            Err(error) => return (self.take_failure(call, &error, state), None),
        };
        match finding(&call, &answer, state) {
            Some(finding) => {
                self.retries.clear(&call.target);
                (Next::NOW, Some(finding))
            }
            None => (self.take_success(call, answer, state), None),
        }
    }

    /// As [`Self::take_reply`], for a call that has outlasted its pass.
    pub fn take_late_reply(&mut self, mut reply: Reply, state: &mut State<'_>) -> (Next, Option<Finding>) {
        for subject in self.slow_calls.finish(&reply.call.target) {
            state.agenda.wake(subject);
        }
        if reply.call.target.verb == Verb::Bind && !self.has_slow_binds() {
            self.last_bind_at = state.now;
        }
        // The object may have changed or gone since, so it is left to the watch.
        if let Ok(Answer::Object(_)) = reply.result {
            reply.result = Ok(Answer::Done);
        }
        self.take_reply(reply, state)
    }

    fn take_success(&mut self, Call { target, owner, effect }: Call, answer: Answer, state: &mut State<'_>) -> Next {
        match (effect, answer) {
            (_, Answer::Object(object)) if is_unchanged(&target, &object, state) => {
                // A webhook or a schema that undoes the change must not make a hot loop.
                return Next::At(self.retries.back_off(target, minutes(5), state.now));
            }
            (_, Answer::Object(object)) => state.view.set(object),
            (Effect::Bind(pod, node), _) => {
                tracing::info!(pod = %pod.key, node, "bound");
                // After a slow answer the watch may have shown more.
                let is_pending = |known: &&Arc<Pod>| known.uid == pod.uid && known.node_name.is_none();
                if let Some(known) = state.view.snapshot.pod(&pod.key).filter(is_pending).cloned() {
                    state.view.assume_bound(&known, &node);
                }
            }
            (Effect::TryPatch(pod), _) => state.surge_permissions.allow(&pod),
            (Effect::ConfirmScaledToZero { pod, .. }, Answer::Confirmed) => {
                if let Some(effect) = Effect::give_back(&pod, state.now) {
                    self.queue(owner, effect, state);
                }
                self.retries.wait_for_watch(target, state.now);
                return Next::NOW;
            }
            (effect, _) => {
                if let Some(event) = note_pod_change(&effect, state) {
                    self.events.tell(event, state);
                }
                return Next::At(self.retries.wait_for_watch(target, state.now));
            }
        }
        self.retries.clear(&target);
        Next::NOW
    }

    fn take_failure(&mut self, Call { target, effect, .. }: Call, error: &ClusterError, state: &mut State<'_>) -> Next {
        let mut owner_must_react = false;
        match &effect {
            // The view is behind, and the watch is about to say so.
            _ if error.is_conflict() || error.is_not_found() && target.verb != Verb::Create => {}
            Effect::Tolerate(..) => {
                if self.may_add_tolerations(state.now) {
                    tracing::warn!(%error, "pods cannot be made to tolerate the hold, so a descheduler may evict them");
                    self.tolerations_paused_until = TOLERATION_PAUSE.after(state.now);
                }
            }
            Effect::MarkForScaleIn(..) => {
                if state.now >= self.marks_paused_until {
                    tracing::warn!(%error, "a pod's deletion cost cannot be changed; is the chart's patchPods off?");
                    let is_refused = error.status.is_some_and(|status| status != 429);
                    self.marks_paused_until = if is_refused { MARK_PAUSE } else { LONGEST_BACKOFF }.after(state.now);
                }
            }
            Effect::Evict(pod) if error.is_disruption_budget() => {
                if let Some(node) = pod.node_name.as_deref().and_then(|node| state.view.node(node)) {
                    let message = format!("A disruption budget keeps {} here", pod.key);
                    let event =
                        Event::on_object(Kind::Node, &node.metadata, Severity::Warning, "FailedDraining", &message);
                    self.events.tell(event, state);
                }
                // A released pod may have to be given back, and a process may not live to the next attempt.
                owner_must_react = pod.succession().is_some();
            }
            Effect::Release(pod, _) | Effect::TryPatch(pod) if matches!(error.status, Some(400 | 403 | 422)) => {
                tracing::warn!(pod = %pod.key, %error, "surge needs to patch pods; is the chart's patchPods off?");
                let why =
                    format!("has no effect, since Tenon may not patch the pod. Is the chart's patchPods off? {error}");
                let marked = state.surge_permissions.refuse(pod, why, state.view);
                if let Some(event) = marked.and_then(|pod| Event::on_invalid_surge(&pod)) {
                    self.events.tell(event, state);
                }
                owner_must_react = true;
            }
            _ => tracing::warn!(kind = target.kind.names().1, name = target.name, %error, "call failed"),
        }
        let retry_at = self.retries.back_off(target, LONGEST_BACKOFF, state.now);
        if owner_must_react { Next::NOW } else { Next::At(retry_at) }
    }
}

fn finding(call: &Call, answer: &Answer, state: &State<'_>) -> Option<Finding> {
    match (&call.effect, answer, &call.owner) {
        (Effect::ConfirmGone(kind, name), Answer::Absent, Subject::Claim(claim)) => {
            Some(Finding::Gone { claim: claim.clone(), kind: *kind, name: name.clone() })
        }
        (Effect::ConfirmPoolExists { claim, .. }, Answer::Confirmed, _) => {
            Some(Finding::PoolExists { claim: claim.clone() })
        }
        (Effect::ConfirmDrained(node), Answer::Pods(pods), _) if !pods.iter().any(|pod| must_leave(pod, state.now)) => {
            Some(Finding::Drained { claim: state.record.claim_of_node(node)?.name.clone() })
        }
        _ => None,
    }
}

fn is_unchanged(target: &Target, written: &Object, state: &State<'_>) -> bool {
    let known = state.view.find(target.kind, &written.identity().1).and_then(Object::metadata);
    known.map(|meta| &meta.resource_version) == written.metadata().map(|meta| &meta.resource_version)
}

/// Logs and records what a call has done to a pod, and returns the Event for it.
fn note_pod_change(effect: &Effect, state: &mut State<'_>) -> Option<Event> {
    match effect {
        Effect::Evict(pod) | Effect::DeletePod(pod, _) => {
            note_displaced_pod(pod, state);
            Some(note_eviction(pod, matches!(effect, Effect::DeletePod(..)), state))
        }
        Effect::Release(pod, _) => {
            note_displaced_pod(pod, state);
            tracing::info!(pod = %pod.key, node = pod.node_name, "awaits its successor");
            Some(Event::on_pod(pod, Severity::Normal, "Surging", "Serving until its successor is Ready"))
        }
        Effect::GiveBack(pod, _) => {
            tracing::info!(pod = %pod.key, node = pod.node_name, "given back to its ReplicaSet");
            Some(Event::on_pod(pod, Severity::Normal, "SurgeCalledOff", "No successor is coming"))
        }
        _ => None,
    }
}

fn note_eviction(pod: &Pod, forced: bool, state: &mut State<'_>) -> Event {
    let node = pod.node_name.as_deref().unwrap_or_default();
    let claim = state.record.claim_of_node(node).cloned();
    let ending = claim.as_ref().and_then(|claim| claim.ending.as_ref());
    let relocation = state.record.relocation().filter(|_| ending.is_none()).map(|it| it.explanation.clone());
    let why = ending.map(|ending| &*ending.message).or(relocation.as_deref()).unwrap_or_default();
    tracing::info!(pod = %pod.key, node, forced, reason = why, "evicted");
    let (reason, verb) = if forced { ("Disrupted", "Deleted at the deadline") } else { ("Evicted", "Evicted") };
    let event = Event::on_pod(pod, Severity::Normal, reason, format!("{verb} from {node}: {why}"));
    state.metrics().eviction_from(claim.as_deref());
    // A DaemonSet's pod goes with every node, so the history leaves it out.
    if let Some(claim) = claim
        && !pod.is_daemon()
    {
        state.record.history.note_eviction(&claim.name, Eviction::of(pod, state.now, forced, relocation));
    }
    event
}
