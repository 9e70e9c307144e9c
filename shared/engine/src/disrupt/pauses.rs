//! Pauses in a pool's consolidation, after moves that went wrong.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::Duration;
use tenon_api::node_pool::DisruptionReason;

use crate::config::health::health_of;
use crate::state::State;
use crate::state::record::claim::Claim;
use crate::time::{backoff, minutes};

/// How long a node, and at first its pool, is left alone after a move of it was called off.
pub(super) const RETRY_MOVE: Duration = minutes(1);
const LONGEST_PAUSE: Duration = minutes(240);
/// Failures are forgotten once a pool has gone this long past its pause without another.
const MEMORY: Duration = minutes(60);
/// A move that backfires twice in the same way is no bad luck, so it counts as this many failures: an hour's pause.
const FAILURES_OF_A_REPEAT: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause<'a> {
    /// Each pause is twice as long as the last.
    Failure,
    /// A failure that came to light only after the evictions, of the move with this digest.
    Backfire(&'a str),
    /// The cluster changed under the move. If that counted, a pool that keeps growing would soon wait for hours.
    Overtaken,
}

/// Until when a move of these claims must wait, if it must.
pub(super) fn paused_until(reason: DisruptionReason, claims: &[Arc<Claim>], state: &State<'_>) -> Option<Timestamp> {
    if reason != DisruptionReason::Underutilized {
        return None;
    }
    let pools = claims.iter().filter_map(|claim| state.view.pool_of(claim));
    pools.map(|pool| health_of(pool, state).moves.until).max().filter(|until| *until > state.now)
}

/// Pauses the pools of these claims, unless they are paused already.
pub(super) fn pause_pools_of<'a>(
    claims: impl IntoIterator<Item = &'a String>,
    why: &str,
    cause: Cause<'_>,
    state: &mut State<'_>,
) {
    let pools = claims.into_iter().filter_map(|name| state.view.pool_of(state.record.claim(name)?));
    let pools: BTreeMap<_, _> = pools.map(|pool| (pool.metadata.name.clone(), pool.clone())).collect();
    let pause_after = |failures| backoff(RETRY_MOVE, LONGEST_PAUSE, failures);
    for (name, pool) in pools {
        let mut health = health_of(&pool, state);
        let moves = &mut health.moves;
        if state.now < moves.until {
            continue;
        }
        if state.now > MEMORY.after(pause_after(moves.failures).after(moves.last_failure)) {
            (moves.failures, health.backfired_move) = (0, None);
        }
        if let Cause::Backfire(digest) = cause
            && health.backfired_move.replace(digest.to_owned()).as_deref() == Some(digest)
        {
            moves.failures = moves.failures.max(FAILURES_OF_A_REPEAT - 1);
        }
        let mut pause = RETRY_MOVE;
        if cause != Cause::Overtaken {
            (moves.failures, moves.last_failure) = (moves.failures.saturating_add(1), state.now);
            pause = pause_after(moves.failures);
        }
        (moves.until, moves.message) = (pause.after(state.now), why.to_owned());
        tracing::info!(pool = name, until = %moves.until, why, "consolidation backs off");
        state.record.health.put(&name, health);
    }
}

/// A move that went as planned makes up for one that did not. In a busy pool some always go wrong, and without this the
/// pauses there would grow to hours. Which move backfired is not forgotten, since the good one may only have undone it.
pub(super) fn note_good_move(pool: &str, state: &mut State<'_>) {
    let Some(pool) = state.view.pool(pool).cloned() else { return };
    let mut health = health_of(&pool, state);
    if health.moves.failures > 0 && state.now >= health.moves.until {
        health.moves.failures -= 1;
        state.record.health.put(&pool.metadata.name, health);
    }
}
