//! Voluntary disruption decides which nodes go, what replaces them, and why the others stay.
//!
//! | Module | Job |
//! |---|---|
//! | `clock`, `keep_reason`, `budgets` | When to look again, why a node stays, and how many may go |
//! | `drift`, `evictions`, `candidates` | What is known about each node before any move is tried |
//! | `pass` | Tries moves on a simulated cluster and records them; removes empty nodes |
//! | `replacement` | Moves for drift, on-demand shares and static pools |
//! | `rollout`, `canaries` | The canary that goes before other drifted nodes, and one zone at a time |
//! | `relocation` | Moves replicas off a node or zone that has too many of a service |
//! | `waste`, `fallbacks`, `payback`, `savings` | What a move might save, and what it must save |
//! | `consolidation`, `search` | Moves that save money |
//! | `phase_out` | Nodes that are left to empty by themselves |

mod budgets;
mod canaries;
mod candidates;
mod clock;
mod consolidation;
mod drift;
mod evictions;
mod fallbacks;
mod keep_reason;
mod pass;
mod payback;
mod phase_out;
mod relocation;
mod replacement;
mod rollout;
mod savings;
mod search;
mod waste;

use tenon_api::Duration;
use tenon_api::node_pool::DisruptionReason;

use self::budgets::Budgets;
use self::candidates::{Candidate, find_candidates};
use self::clock::Clock;
pub(crate) use self::keep_reason::HOLDS_SPARE_ROOM;
use self::keep_reason::KeepReason;
use self::pass::Pass;
use self::relocation::Imbalances;
use self::rollout::Rollouts;
use crate::arrivals::Arrivals;
use crate::{Disruption, DriftedNode, KeptNode, Options, Snapshot, static_pools};

/// A pool ceases to be busy with time alone, which no event announces.
const BUSY_REVISIT: Duration = Duration::from_secs(60);

/// Decides which nodes to remove or replace now. The same snapshot and options give the same answer.
pub fn disrupt(snapshot: &Snapshot, options: &Options) -> Disruption {
    let mut clock = Clock { now: options.now, revisit_at: None };
    let mut budgets = Budgets::new(snapshot, &mut clock);
    let mut candidates = find_candidates(snapshot, &mut clock);
    let mut rollouts = Rollouts::judge(snapshot, options, &mut candidates, &mut clock);
    candidates.iter_mut().for_each(|one| one.heed_zonal_shift(&options.shifted_zones));
    let source = candidates.iter().find(|one| options.relocating_from.as_deref() == Some(one.name()));
    if let Some(source) = source
        && source.pool < snapshot.pools().len()
    {
        budgets.spend(source.pool);
    }
    let arrivals: Vec<_> = (0..snapshot.pools().len()).map(|pool| Arrivals::of(snapshot, pool, options)).collect();
    let busy_pools = || arrivals.iter().enumerate().filter_map(|(pool, arrivals)| Some((pool, arrivals.as_ref()?)));
    let has_busy_pools = busy_pools().next().is_some();
    if has_busy_pools {
        clock.revisit_at(BUSY_REVISIT.after(options.now));
    }
    options.commitments.active_at(options.now).all().iter().for_each(|active| clock.revisit_at(active.expires));
    let imbalances = if options.shifted_zones.is_empty() {
        Imbalances::find(snapshot, options, &candidates, &budgets, &rollouts)
    } else {
        Imbalances::default()
    };
    let may_go = |one: &Candidate<'_>| {
        one.for_drift.iter().chain([&one.for_consolidation]).flatten().any(|reason| budgets.left(one.pool, *reason) > 0)
    };
    let (mut moves, mut relocation) = (Vec::new(), None);
    if !imbalances.is_empty()
        || candidates.iter().any(may_go)
        || snapshot.pools().iter().any(|pool| static_pools::surplus(snapshot, pool) > 0)
    {
        let mut pass = Pass::new(snapshot, options, &mut candidates, &mut budgets, &mut clock);
        relocation = pass.relocate(imbalances);
        pass.scale_down();
        pass.remove_empty();
        pass.replace_drifted(&mut rollouts);
        pass.restore_shares();
        pass.consolidate(&arrivals);
        moves = pass.moves;
    }
    let phase_out = busy_pools().flat_map(|pool| phase_out::choose(snapshot, options, &candidates, &budgets, pool));
    let phase_out: Vec<String> = phase_out.map(str::to_owned).collect();
    let staying = candidates.iter().filter(|one| !one.is_in_a_move);
    let kept = staying.map(|one| kept(one, &budgets, phase_out.contains(&one.node.name))).collect();
    let drifted = |one: Candidate<'_>| Some(DriftedNode { node: one.node.name.clone(), drift: one.drift? });
    Disruption {
        moves,
        relocation,
        phase_out,
        has_busy_pools,
        stopped_rollouts: rollouts.stopped,
        kept,
        drifted: candidates.into_iter().filter_map(drifted).collect(),
        revisit_at: clock.revisit_at,
    }
}

fn kept(candidate: &Candidate<'_>, budgets: &Budgets, is_phasing_out: bool) -> KeptNode {
    let keep_reason = match candidate.for_drift.as_ref().unwrap_or(&candidate.for_consolidation) {
        Err(keep_reason) => keep_reason.clone(),
        Ok(reason) => match budgets.fault(candidate.pool) {
            Some(fault) => KeepReason::BadBudget(fault.to_string()),
            None if budgets.left(candidate.pool, *reason) == 0 => KeepReason::Budget(*reason),
            None if *reason == DisruptionReason::Drifted => KeepReason::AwaitsPods,
            None => KeepReason::NoSaving,
        },
    };
    let only_placeholders = candidate.pods.placeholders > 0 && candidate.pods.placeholders == candidate.pods.count;
    let keep_reason = if only_placeholders && matches!(keep_reason, KeepReason::NotEmpty | KeepReason::NoSaving) {
        KeepReason::HoldsBuffer
    } else if is_phasing_out && !keep_reason.is_blocked() {
        KeepReason::PhasingOut
    } else {
        keep_reason
    };
    KeptNode {
        node: candidate.node.name.clone(),
        reason: keep_reason.to_string().into(),
        blocked: keep_reason.is_blocked(),
        unconsolidatable: keep_reason.is_unconsolidatable(),
        consolidatable: candidate.consolidatable,
        spent_pdb: if let KeepReason::Pdb(pdb) = keep_reason { Some(pdb.key()) } else { None },
    }
}
