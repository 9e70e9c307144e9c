//! Voluntary disruption: moves that remove nodes, and relocations that spread a service's replicas.
//!
//! | Module | Holds |
//! |---|---|
//! | `moves` | A move, as a stored command that any invocation can carry on |
//! | `backfire` | Moves that a later plan shows to be wrong |
//! | `relocations` | Evictions from a node that stays |
//! | `phase_out` | Nodes that are left to empty by themselves |
//! | `pace` | How often to look for moves while some pool is busy |
//! | `pauses` | Pauses in a pool's consolidation, after moves that went wrong |
//! | `counting`, `events` | The metrics and the Events of moves |

mod backfire;
mod counting;
mod events;
mod moves;
mod pace;
mod pauses;
mod phase_out;
mod relocations;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use backfire::{note_launches_for_buffers, note_launches_for_pods};
use jiff::Timestamp;
pub(crate) use moves::advance_moves;
use pace::Pace;
use phase_out::{nodes_phasing_out, phase_out};
pub(crate) use relocations::advance_relocation;
use tenon_api::Duration;
use tenon_planner::{Disruption, Options};

use crate::config::health::note_stopped_rollouts;
use crate::lifecycle::Lifecycle;
use crate::series::karpenter;
use crate::state::counting::seconds_between;
use crate::state::record::claim::Drifted;
use crate::state::{Chore, Next, Precondition, State, Subject};
use crate::time::{millis, minutes};

/// A `do-not-disrupt` pod can hold a drain for ever, and must not hold the rest of a rollout too.
const LONGEST_AWAITED_DRAIN: Duration = minutes(30);

#[derive(Default)]
pub(crate) struct Disrupter {
    next_decision_at: Option<Timestamp>,
    pace: Pace,
    /// The record's two lists as they were last seen.
    avoided: BTreeSet<String>,
    relied_on: BTreeSet<String>,
}

impl Disrupter {
    /// When a node may next become removable with no change in the cluster.
    pub fn next_decision_at(&self) -> Option<Timestamp> {
        self.next_decision_at
    }

    /// Plans moves, and starts them.
    pub fn run(&mut self, lifecycle: &mut Lifecycle<'_>, is_batching: bool) -> Next {
        if !lifecycle.config.directive.allows_disruption() {
            phase_out(lifecycle, &[]);
            return Next::Done;
        }
        // A timer would not do: a tick that has only that to wait for leaves, and the next may begin the same way.
        if !lifecycle.may_plan_moves() {
            return Next::blocked(Precondition::MovesAllowed);
        }
        // Pods may be about to need the room.
        if is_batching {
            return Next::At(millis(500).after(lifecycle.state.now));
        }
        lifecycle.config.requests.project(&mut lifecycle.state);
        let mut options = lifecycle.state.planner_options();
        let mut next = relocations::tell_planner(&lifecycle.state, &mut options);
        next = next.or(name_stuck_drains(&lifecycle.state, &mut options));
        options.phasing_out = nodes_phasing_out(&lifecycle.state);
        options.shifted_zones.clone_from(&lifecycle.config.zonal_shift.zones);
        options.searches_busy_pools = self.pace.is_search_due(options.now);
        let began = lifecycle.state.clock.now();
        let disruption = tenon_planner::disrupt_around_buffers(&mut lifecycle.state.view.snapshot, &options);
        let took = seconds_between(began, lifecycle.state.clock.now());
        lifecycle.state.metrics().observe(&karpenter::EVALUATION, &[], took);
        let rests_until = lifecycle.state.rest_until(20, self.pace.note(&disruption, options.now));
        lifecycle.state.agenda.rest(Chore::Disrupt, rests_until);
        self.next_decision_at = disruption.revisit_at;
        next = next.or(disruption.revisit_at.map(|time| time.max(rests_until)).into());
        note_kept_nodes(&mut lifecycle.state, &disruption);
        note_drift(lifecycle, &disruption);
        note_stopped_rollouts(&disruption.stopped_rollouts, &mut lifecycle.state);
        // The moves take the relocation as done, so they are planned again beside it.
        if let Some(planned) = &disruption.relocation {
            relocations::start(lifecycle, planned);
            return next.or(Next::At(rests_until));
        }
        let faults = tenon_planner::check_moves(&lifecycle.state.view.snapshot, &disruption.moves, &options);
        for (planned, fault) in disruption.moves.iter().zip(faults) {
            next = next.or(moves::start(lifecycle, planned, fault));
        }
        phase_out(lifecycle, &disruption.phase_out);
        next
    }

    /// Wakes each claim that moves or relocations have begun or ceased to avoid or to rely on, since its taints or its
    /// place in the snapshot must change.
    pub fn wake_steered_claims(&mut self, state: &mut State<'_>) {
        let avoided: BTreeSet<String> = state.record.avoided_claims().cloned().collect();
        let relied_on: BTreeSet<String> = state.record.claims_relied_on().cloned().collect();
        for name in avoided.symmetric_difference(&self.avoided).chain(relied_on.symmetric_difference(&self.relied_on)) {
            state.agenda.wake(Subject::claim(name));
        }
        (self.avoided, self.relied_on) = (avoided, relied_on);
    }
}

/// Also says when the next drain of a drifted node will count as stuck.
fn name_stuck_drains(state: &State<'_>, options: &mut Options) -> Next {
    let mut next = Next::Done;
    for claim in state.record.unsettled_claims().filter(|claim| claim.drifted.is_some()) {
        match claim.ending.as_ref().map(|ending| LONGEST_AWAITED_DRAIN.after(ending.since)) {
            Some(stuck_at) if stuck_at > state.now => next = next.or(Next::At(stuck_at)),
            Some(_) => _ = options.stuck_drains.insert(claim.node_or_name().to_owned()),
            None => {}
        }
    }
    next
}

/// Each NodeClaim says why its node stays.
fn note_kept_nodes(state: &mut State<'_>, disruption: &Disruption) {
    for kept in &disruption.kept {
        let Some(claim) = state.record.claim_of_node(&kept.node).filter(|claim| claim.is_settled()) else { continue };
        let old = state.notes.edit(&claim.name).kept.replace(kept.clone());
        if old.is_none_or(|old| old.reason != kept.reason || old.consolidatable != kept.consolidatable) {
            state.agenda.wake(Subject::claim(&claim.name));
        }
    }
}

fn note_drift(lifecycle: &mut Lifecycle<'_>, disruption: &Disruption) {
    let drifts: BTreeMap<&str, _> = disruption.drifted.iter().map(|found| (&*found.node, &found.drift)).collect();
    let (record, mut changes) = (&lifecycle.state.record, Vec::new());
    for claim in record.claims().values() {
        let cause = drifts.get(claim.node_or_name()).copied();
        let is_leaving = claim.ending.is_some() || record.command_of(claim).is_some();
        // While a class cannot be looked up, the last word on its nodes stands.
        let is_unknown = lifecycle.config.classes.get(claim.class()).is_some_and(|class| class.resolved.is_none());
        if cause != claim.drifted.as_ref().map(|drifted| &drifted.cause) && !is_leaving && !is_unknown {
            tracing::info!(claim = claim.name, drift = cause.map(|cause| &*cause.message), "drift changed");
            let since = claim.drifted.as_ref().map_or(lifecycle.state.now, |drifted| drifted.since);
            changes.push((claim.name.clone(), cause.map(|cause| Drifted { cause: cause.clone(), since })));
        }
    }
    for (name, drifted) in changes {
        lifecycle.set_drift(&name, drifted);
    }
}
