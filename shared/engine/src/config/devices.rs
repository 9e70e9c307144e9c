//! What DRA drivers have published on real nodes, kept so that a pool can grow again from no node.

use std::collections::BTreeMap;

use tenon_planner::LearnedDevices;

use crate::ports::object::Kind;
use crate::state::record::document::Document;
use crate::state::{Next, State};

/// Far below DynamoDB's 400 KB. A larger set of devices counts only while a node has it.
const MAX_STORED_BYTES: usize = 200_000;

/// Gives the planner the newest of what is stored and what the nodes publish now, and returns that by name.
pub(super) fn tell_planner(state: &mut State<'_>) -> (BTreeMap<String, LearnedDevices>, Next) {
    let view = &*state.view;
    let counts = |it: &LearnedDevices| {
        (it.node_pool.is_empty() || view.object(Kind::NodePool, &it.node_pool).is_some())
            && view.snapshot.lapse_of(it).is_none_or(|time| state.now < time)
    };
    let mut known: BTreeMap<_, _> = state.record.devices.copies().into_iter().filter(|(_, it)| counts(it)).collect();
    for published in view.snapshot.published_devices(state.now).into_iter().filter(counts) {
        if known.get(&published.name()).is_none_or(|stored| stored.published_at <= published.published_at) {
            known.insert(published.name(), published);
        }
    }
    let next = known.values().filter_map(|it| view.snapshot.lapse_of(it)).min();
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
