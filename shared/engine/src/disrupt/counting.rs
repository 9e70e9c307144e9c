//! Counts moves, in Karpenter's words.

use tenon_api::node_pool::DisruptionReason;
use tenon_planner::Move;

use crate::lifecycle::count_creation;
use crate::series::{karpenter, tenon};
use crate::state::State;
use crate::state::record::rows::Command;

/// The decision, the reason and the type of consolidation.
fn labels(reason: DisruptionReason, removed: usize, launched: usize) -> [&'static str; 3] {
    let decision = if launched == 0 { "delete" } else { "replace" };
    match reason {
        DisruptionReason::Empty => [decision, "empty", "empty"],
        DisruptionReason::Drifted => [decision, "drifted", ""],
        DisruptionReason::Underutilized => [decision, "underutilized", if removed > 1 { "multi" } else { "single" }],
    }
}

pub(super) fn count_start(planned: &Move, state: &mut State<'_>) {
    let labels @ [_, reason, _] = labels(planned.reason, planned.remove.len(), planned.plan.nodes.len());
    state.metrics().count(&karpenter::DECISIONS, &labels);
    for node in &planned.plan.nodes {
        count_creation(state.metrics(), node, reason);
    }
}

pub(super) fn count_withdrawal(command: &Command, state: &mut State<'_>) {
    let labels = labels(command.reason, command.remove.len(), command.replacements.len());
    state.metrics().count(&karpenter::QUEUE_FAILURES, &labels);
}

/// The pools of a move that spans several get equal shares.
pub(super) fn count_saving(command: &Command, state: &mut State<'_>) {
    if command.reason == DisruptionReason::Drifted {
        return;
    }
    let Some(saving) = command.saving else { return };
    for pool in &command.pools {
        state.metrics().observe(&tenon::MOVE_SAVINGS, &[pool], saving / command.pools.len() as f64);
    }
}
