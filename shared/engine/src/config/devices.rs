//! What DRA drivers have published on real nodes, kept so that a pool can grow again from no node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_api::Duration;
use tenon_planner::LearnedDevices;

use crate::ports::object::Kind;
use crate::state::record::document::Document;
use crate::state::{Next, State};
use crate::time::minutes;

/// A node that came with a broken GPU must not rule out its type for good.
const SHORTFALL_MEMORY: Duration = minutes(24 * 60);
/// Far below DynamoDB's 400 KB. A larger set of devices counts only while a node has it.
const MAX_STORED_BYTES: usize = 200_000;

/// Gives the planner the newest of what is stored and what the nodes publish now, and returns that by name.
pub(super) fn tell_planner(state: &mut State<'_>) -> (BTreeMap<String, LearnedDevices>, Next) {
    let view = &*state.view;
    let lapses_at = |learned: &LearnedDevices| match view.snapshot.falls_short_of_prediction(learned) {
        true => SHORTFALL_MEMORY.after(learned.published_at),
        false => Timestamp::MAX,
    };
    let has_pool =
        |it: &LearnedDevices| it.node_pool.is_empty() || view.object(Kind::NodePool, &it.node_pool).is_some();
    let stored = state.record.devices.copies().into_iter();
    let mut known: BTreeMap<_, _> = stored.filter(|(_, it)| has_pool(it) && state.now < lapses_at(it)).collect();
    let next = known.values().map(lapses_at).filter(|time| *time < Timestamp::MAX).min();
    for published in view.snapshot.published_devices().into_iter().filter(has_pool) {
        if known.get(&published.name()).is_none_or(|stored| stored.published_at <= published.published_at) {
            known.insert(published.name(), published);
        }
    }
    state.view.snapshot.set_learned_devices(known.values().cloned().collect());
    (known, next.into())
}

/// Does the same, and stores it.
pub(crate) fn learn(state: &mut State<'_>) -> Next {
    let (known, next) = tell_planner(state);
    let stored = &mut state.record.devices;
    stored.retain(|name, _| known.contains_key(name));
    for (name, learned) in known {
        let is_new = stored.get(&name).is_none_or(|old| **old != learned);
        if is_new && learned.to_item(&name).body.len() <= MAX_STORED_BYTES {
            stored.put(&name, learned);
        }
    }
    next
}
