//! How a pool's launches have been going. A pool whose nodes keep failing waits before it tries again.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::k8s::Pod;
use tenon_api::{Condition, ConditionStatus, Duration, NodePool};

use crate::conditions::READY;
use crate::ports::object::Kind;
use crate::state::record::Record;
use crate::state::record::claim::Claim;
use crate::state::record::rows::{Backoff, LaunchError, PoolHealth};
use crate::state::{Chore, State, View};
use crate::time::{backoff, minutes};

const REGISTRATION: &str = "NodeRegistrationHealthy";
/// A failure shows for this long after the pool may launch again, which covers the next attempt.
const FAILURE_SHOWS: Duration = minutes(15);
/// An error that lasts comes again within this time. One that another pool has made up for must not raise the alarm.
const ERROR_COUNTS: Duration = minutes(4);

/// What is stored of the pool, unless the pool or its class has been edited since.
pub(crate) fn health_of(pool: &NodePool, state: &State<'_>) -> PoolHealth {
    health_in(pool, state.view, state.record)
}

pub(crate) fn health_in(pool: &NodePool, view: &View, record: &Record) -> PoolHealth {
    let class = view.metadata(Kind::NodeClass, &pool.spec.template.spec.node_class_ref.name);
    let generations = (pool.metadata.generation.unwrap_or(0), class.and_then(|meta| meta.generation).unwrap_or(0));
    let health = record.health.copy_of(&pool.metadata.name);
    let gpu_sharing = tenon_api::gpu_sharing::annotations_among(&pool.metadata.annotations);
    let is_current = health.generations == generations && health.gpu_sharing == gpu_sharing;
    if is_current { health } else { PoolHealth { generations, gpu_sharing, ..PoolHealth::default() } }
}

fn is_unhealthy(health: &PoolHealth) -> bool {
    health.outcomes.iter().filter(|registered| !**registered).count() >= 2
}

pub(crate) fn registration_condition(health: &PoolHealth) -> Condition {
    if is_unhealthy(health) {
        let message = format!("{}; launches pause until {:.0}", health.launches.message, health.launches.until);
        Condition::failed(REGISTRATION, "RegistrationFailed", message)
    } else if health.outcomes.contains(&true) {
        Condition::met(REGISTRATION)
    } else {
        Condition::new(
            REGISTRATION,
            ConditionStatus::Unknown,
            "AwaitingRegistration",
            "no node has been initialized yet",
        )
    }
}

/// Returns whether the pool's health has changed.
pub(super) fn note_registration(claim: &Claim, failure: Option<&str>, state: &mut State<'_>) -> bool {
    let Some(pool) = state.view.pool_of(claim) else { return false };
    let mut health = health_of(pool, state);
    // With no earlier node to show that the plugin works, a second try would only pay for the same mistake.
    if failure.is_some() && claim.gpus_are_overdue && health.outcomes.is_empty() {
        health.outcomes.push(false);
    }
    health.outcomes.push(failure.is_none());
    health.outcomes.drain(..health.outcomes.len().saturating_sub(4));
    if !is_unhealthy(&health) {
        health.launches = Default::default();
    } else if let Some(message) = failure {
        let launches = &mut health.launches;
        // Nodes launched together fail together, and count once.
        if claim.created_at >= launches.last_failure {
            launches.failures = launches.failures.saturating_add(1);
        }
        (launches.last_failure, launches.message) = (state.now, message.to_owned());
        // A launch that fails costs nothing, and a long pause would outlast an outage of EC2.
        let longest = minutes(if claim.instance.is_some() { 30 } else { 1 });
        // Each try of a plugin that is set up wrongly pays for GPUs for half an hour.
        let (first, longest) =
            if claim.gpus_are_overdue { (minutes(30), minutes(6 * 60)) } else { (minutes(1), longest) };
        launches.until = backoff(first, longest, launches.failures).after(state.now);
    }
    state.record.health.put(&pool.metadata.name, health)
}

/// Replaces the words of the pool's last failure, once EC2 has said why that instance died.
pub(crate) fn explain_failure(claim: &Claim, message: String, state: &mut State<'_>) {
    let Some(pool) = state.view.pool_of(claim) else { return };
    let mut health = health_of(pool, state);
    if is_unhealthy(&health) {
        health.launches.message = message;
        state.record.health.put(&pool.metadata.name, health);
        state.agenda.wake(Chore::Configuration);
    }
}

pub(super) fn retract_failure(claim: &Claim, state: &mut State<'_>) {
    let Some(pool) = state.view.pool_of(claim) else { return };
    let mut health = health_of(pool, state);
    let Some(last_failure) = health.outcomes.iter().rposition(|has_started| !has_started) else { return };
    health.outcomes.remove(last_failure);
    if !is_unhealthy(&health) {
        health.launches = Default::default();
    }
    state.record.health.put(&pool.metadata.name, health);
}

/// Records the error with which EC2 has answered a launch of the claim's pool, or that there was none.
pub(crate) fn note_launch(claim: &Claim, error: Option<String>, state: &mut State<'_>) {
    let Some(pool) = state.view.pool_of(claim) else { return };
    let mut health = health_of(pool, state);
    if error.is_some() || health.last_error.is_some() {
        health.last_error = error.map(|message| LaunchError { message, at: state.now });
        state.record.health.put(&pool.metadata.name, health);
        state.agenda.wake(Chore::Configuration);
    }
}

/// Takes the planner's word on which rollouts have stopped, by the name of the pool.
pub(crate) fn note_stopped_rollouts(stopped: &BTreeMap<String, String>, state: &mut State<'_>) {
    for pool in state.view.pools() {
        let (name, health) = (&pool.metadata.name, health_of(pool, state));
        if health.stopped_rollout.as_ref() != stopped.get(name) {
            tracing::warn!(pool = name, why = stopped.get(name), "the rollout's state changed");
            state.record.health.put(name, PoolHealth { stopped_rollout: stopped.get(name).cloned(), ..health });
            state.agenda.wake(Chore::Status);
        }
    }
}

/// When the last error stops showing, in case the pool launches nothing more.
pub(super) fn error_lapses_at(health: &PoolHealth) -> Option<Timestamp> {
    Some(FAILURE_SHOWS.after(health.last_error.as_ref()?.at))
}

/// The conditions that a pool has only while they are False.
pub(crate) fn failure_conditions(health: &PoolHealth, now: Timestamp) -> impl Iterator<Item = Condition> {
    let error = if error_lapses_at(health).is_some_and(|time| time > now) { health.last_error.as_ref() } else { None };
    let launches = error.map(|error| Condition::failed("LaunchesSucceeding", "LaunchRefused", error.message.clone()));
    let rollout = health.stopped_rollout.clone().map(|why| Condition::failed("RolloutHealthy", "CanaryFailed", why));
    launches.into_iter().chain(rollout)
}

/// Whether the pool counts in the alarm.
pub(crate) fn is_failing(health: &PoolHealth, now: Timestamp) -> bool {
    let still_shows = |backoff: &Backoff| now < FAILURE_SHOWS.after(backoff.until);
    is_unhealthy(health) && health.outcomes.last() == Some(&false) && still_shows(&health.launches)
        || health.preparation.as_ref().is_some_and(still_shows)
        || health.last_error.as_ref().is_some_and(|error| now < ERROR_COUNTS.after(error.at))
        || health.stopped_rollout.is_some()
}

/// The pool's `Ready` condition, if its last launch could not be prepared.
pub(crate) fn preparation_condition(health: &PoolHealth) -> Option<Condition> {
    Some(Condition::failed(READY, "LaunchFailed", health.preparation.as_ref()?.message.clone()))
}

/// Takes the pool out of the plans for a time that grows, so that other pools get its pods.
pub(crate) fn note_failed_preparation(pool: &NodePool, problem: &str, state: &mut State<'_>) {
    let mut health = health_of(pool, state);
    let preparation = health.preparation.get_or_insert_default();
    // The nodes of one plan fail together, and count once.
    if preparation.until <= state.now {
        (preparation.failures, preparation.last_failure) = (preparation.failures.saturating_add(1), state.now);
        preparation.message = format!("its launches cannot be prepared: {problem}");
        preparation.until = backoff(minutes(1), minutes(30), preparation.failures).after(state.now);
        state.record.health.put(&pool.metadata.name, health);
    }
    // The snapshot changes only in the next pass, since the rest of this plan is still to be checked against it.
    state.agenda.wake(Chore::Configuration);
}

pub(crate) fn note_prepared_launch(pool: &str, state: &mut State<'_>) {
    let Some(mut health) = state.view.pool(pool).map(|pool| health_of(pool, state)) else { return };
    // A failure of another node in the same plan stands.
    if health.preparation.take_if(|preparation| preparation.until <= state.now).is_some() {
        state.record.health.put(pool, health);
        state.agenda.wake(Chore::Status);
    }
}

fn pool_under<'a>(pod: &Pod, view: &'a View, record: &Record) -> Option<&'a Arc<NodePool>> {
    view.pool_of(record.claim_of_node(pod.node_name.as_deref()?)?)
}

pub(crate) fn note_new_job(pod: &Pod, state: &mut State<'_>) {
    let (Some(pool), Some(created_at)) = (pool_under(pod, state.view, state.record), pod.created_at) else { return };
    if state.record.health.values().any(|health| health.evictions.explain(pod)) {
        return;
    }
    let mut health = health_of(pool, state);
    if health.job_rounds.note(created_at, state.now) {
        state.record.health.put(&pool.metadata.name, health);
    }
}

/// The pod was evicted, or taken out of its ReplicaSet, so its controller makes another.
pub(crate) fn note_displaced_pod(pod: &Pod, state: &mut State<'_>) {
    if !pod.is_reschedulable() {
        return;
    }
    let Some(pool) = pool_under(pod, state.view, state.record) else { return };
    let mut health = health_of(pool, state);
    health.evictions.note(pod, state.now);
    state.record.health.put(&pool.metadata.name, health);
}
