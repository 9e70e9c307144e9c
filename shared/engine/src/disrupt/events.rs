//! The Events of a move that consolidates nodes which have pods.

use std::sync::Arc;

use tenon_api::node_pool::{ConsolidationPolicy, DisruptionReason};

use crate::lifecycle::Lifecycle;
use crate::outbox::{Event, Severity};
use crate::ports::object::Kind;
use crate::state::record::claim::Claim;
use crate::state::record::rows::Command;

pub(super) fn tell_of_start(lifecycle: &mut Lifecycle<'_>, command: &Command, claims: &[Arc<Claim>]) {
    if command.reason != DisruptionReason::Underutilized {
        return;
    }
    let (view, why, mut events) = (&*lifecycle.state.view, &command.explanation, Vec::new());
    let (candidate, approved) =
        (format!("Chosen for a move: {why}"), format!("The Balanced policy allows a move: {why}"));
    for claim in claims {
        events.extend(Event::on_claim(claim, view, Severity::Normal, "ConsolidationCandidate", &candidate));
    }
    let pools = command.pools.iter().filter_map(|name| view.pool(name));
    for pool in pools.filter(|pool| pool.spec.disruption.consolidation_policy == ConsolidationPolicy::Balanced) {
        const APPROVED: &str = "ConsolidationApproved";
        match claims {
            [only] => events.extend(Event::on_claim(only, view, Severity::Normal, APPROVED, &approved)),
            _ => events.push(Event::on_object(Kind::NodePool, &pool.metadata, Severity::Normal, APPROVED, &approved)),
        }
    }
    for event in events {
        lifecycle.outbox.events.tell(event.minor(), &mut lifecycle.state);
    }
}

pub(super) fn tell_of_withdrawal(lifecycle: &mut Lifecycle<'_>, command: &Command, claim: &Claim, why: &str) {
    if command.reason == DisruptionReason::Underutilized {
        let message = format!("Its move was called off, because {why}");
        lifecycle.outbox.events.tell_of_claim(claim, "ConsolidationRejected", &message, &mut lifecycle.state);
    }
}
