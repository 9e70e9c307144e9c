//! Notes the turns of a claim's life for the history.

use crate::state::State;
use crate::state::record::claim::Claim;
use crate::state::record::history::Life;

/// The snapshot must show the changed claim already, since the price comes from there.
pub(super) fn note_change(old: Option<&Claim>, claim: &Claim, state: &mut State<'_>) {
    let has_become = |holds: fn(&Claim) -> bool| holds(claim) && !old.is_some_and(holds);
    if has_become(|claim| claim.instance.is_some()) {
        note_life(claim, false, state);
    }
    // The workloads of pods that leave in between are noted as they go.
    if has_become(Claim::is_settled) || has_become(|claim| claim.ending.is_some()) {
        // A reader of the day on which the node ended must find all that it then ran.
        state.record.history.forget_workloads(&claim.name);
        for pod in state.view.snapshot.pods_on(claim.node_or_name()).filter(|pod| !pod.is_daemon()) {
            state.record.history.note_workload(&claim.name, pod.workload().to_string(), state.now);
        }
    }
}

pub(super) fn note_life(claim: &Claim, has_ended: bool, state: &mut State<'_>) {
    let snapshot = &state.view.snapshot;
    let price = snapshot.node_price(claim.node_or_name()).map(|price| price + snapshot.added_disk_price(&claim.labels));
    let life = Life::of(claim, price, has_ended.then_some(state.now));
    state.record.history.note_life(&claim.name, life, state.now);
}
