//! NodePools and NodeOverlays, as the planner is to see them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_api::k8s::ObjectMeta;
use tenon_api::{Condition, NodeOverlay, NodePool, labels};
use tenon_planner::Pool;

use super::classes::Classes;
use super::health::{error_lapses_at, health_of};
use super::shared_types::SharedTypes;
use crate::ports::object::{Kind, Object};
use crate::state::record::claim::Claim;
use crate::state::record::rows::PoolHealth;
use crate::state::{Chore, Next, State};

pub(crate) const AWAKE: &str = "Awake";

#[derive(Default)]
pub(crate) struct Pools {
    /// The pools that are asleep, each with words that say until when.
    sleeping: BTreeMap<String, String>,
    /// The name of every pool, valid or not, at the last refresh.
    names: Vec<String>,
    overlays: Vec<NodeOverlay>,
    shared_types: SharedTypes,
}

/// A status write must not look like a change of the object.
fn without_version(meta: &ObjectMeta) -> ObjectMeta {
    ObjectMeta { resource_version: String::new(), ..meta.clone() }
}

impl Pools {
    /// Words that say until when the pool sleeps, if it does.
    pub fn sleep_notice(&self, pool: &str) -> Option<&String> {
        self.sleeping.get(pool)
    }

    /// Only a pool that sleeps at times has this condition.
    pub fn awake_condition(&self, pool: &NodePool) -> Option<Condition> {
        pool.metadata.annotation(labels::SLEEP)?;
        let notice = self.sleep_notice(&pool.metadata.name);
        Some(notice.map_or_else(|| Condition::met(AWAKE), |notice| Condition::failed(AWAKE, "Asleep", notice.clone())))
    }

    pub fn has_price_overlay(&self) -> bool {
        self.overlays.iter().any(|overlay| overlay.spec.price.is_some() || overlay.spec.price_adjustment.is_some())
    }

    pub(super) fn refresh(&mut self, classes: &Classes, state: &mut State<'_>) -> Next {
        let (mut pools, mut next) = (Vec::new(), Next::Done);
        self.sleeping.clear();
        let mut earlier_types = std::mem::take(&mut self.shared_types);
        for pool in state.view.pools().filter(|pool| pool.validate().is_empty()) {
            if let Ok(sleep) = pool.sleep() {
                next = next.or(sleep.next_change(state.now).into());
                self.sleeping.extend(sleep.notice(state.now).map(|notice| (pool.metadata.name.clone(), notice)));
            }
            let (not_ready, retry) = self.why_not_ready(pool, classes, state);
            // The status changes when the last error lapses.
            let lapses_at = error_lapses_at(&health_of(pool, state));
            next = next.or(retry).or(lapses_at.filter(|time| *time > state.now).into());
            let class = classes.get(&pool.spec.template.spec.node_class_ref.name);
            let of_class = class.map(|class| class.types.clone()).unwrap_or_default();
            pools.push(Pool {
                object: NodePool {
                    metadata: without_version(&pool.metadata),
                    spec: pool.spec.clone(),
                    ..NodePool::default()
                },
                instance_types: self.shared_types.derive(pool, of_class, &mut earlier_types),
                not_ready,
            });
        }
        let sets_max_pods = |name: &&String| classes.get(name).is_some_and(|class| class.object.spec.sets_max_pods());
        let with_max_pods = state.view.names(Kind::NodeClass).filter(sets_max_pods).cloned().collect();
        state.view.snapshot.set_classes_with_max_pods(with_max_pods);
        let metadata = state.view.objects(Kind::NodeClass).filter_map(Object::metadata);
        let shares =
            metadata.filter_map(|it| Some((it.name.clone(), it.annotation(labels::CONSUMABLE_SHARES)?.to_owned())));
        if state.view.snapshot.set_consumable_shares(shares.collect()) {
            state.agenda.snapshot_changed();
        }
        let disk_sizes = classes.disk_sizes(state.view);
        if state.view.snapshot.set_disk_sizes(disk_sizes) {
            state.agenda.snapshot_changed();
            state.agenda.wake(Chore::Provision);
        }
        set_pools(pools, state);
        self.wake_claims_without_a_pool(state);
        next
    }

    /// Also says when that will pass by itself.
    fn why_not_ready(&self, pool: &NodePool, classes: &Classes, state: &State<'_>) -> (Option<String>, Next) {
        let class_ready = classes.readiness(&pool.spec.template.spec.node_class_ref.name, state.view);
        let PoolHealth { launches, preparation, .. } = health_of(pool, state);
        if pool.metadata.is_deleting() {
            (Some("it is being deleted".to_owned()), Next::Done)
        } else if let Some(notice) = self.sleep_notice(&pool.metadata.name) {
            (Some(notice.clone()), Next::Done)
        } else if !class_ready.is_true() {
            (Some(class_ready.message), Next::Done)
        } else if launches.until > state.now {
            let why = format!("its new nodes keep failing, so it waits before it tries again: {}", launches.message);
            (Some(why), Next::At(launches.until))
        } else if let Some(preparation) = preparation.filter(|preparation| preparation.until > state.now) {
            (Some(preparation.message), Next::At(preparation.until))
        } else {
            (None, Next::Done)
        }
    }

    fn wake_claims_without_a_pool(&mut self, state: &mut State<'_>) {
        let names: Vec<String> = state.view.names(Kind::NodePool).cloned().collect();
        if names != self.names {
            state.wake_claims(|claim| claim.pool().is_some_and(|pool| names.iter().all(|name| name != pool)));
            self.names = names;
        }
    }

    pub(super) fn refresh_overlays(&mut self, state: &mut State<'_>) {
        let mut overlays = Vec::new();
        for object in state.view.objects(Kind::NodeOverlay) {
            if let Object::NodeOverlay(overlay) = object
                && overlay.validate().is_empty()
            {
                let metadata = without_version(&overlay.metadata);
                overlays.push(NodeOverlay { metadata, spec: overlay.spec.clone(), ..NodeOverlay::default() });
            }
        }
        if overlays != self.overlays {
            state.view.snapshot.set_overlays(overlays.clone());
            self.overlays = overlays;
            state.agenda.snapshot_changed();
        }
    }
}

/// Gives the snapshot the pools if they have changed, and wakes what depends on them.
fn set_pools(pools: Vec<Pool>, state: &mut State<'_>) {
    let known = state.view.snapshot.pools();
    let mut has_changed = known.len() != pools.len();
    let mut with_new_settings = Vec::new();
    for new in &pools {
        let old = known.iter().find(|old| old.object.metadata.name == new.object.metadata.name);
        let has_same_types = |old: &Pool| {
            Arc::ptr_eq(&old.instance_types, &new.instance_types) || old.instance_types == new.instance_types
        };
        has_changed |=
            !old.is_some_and(|old| old.object == new.object && old.not_ready == new.not_ready && has_same_types(old));
        if old.is_none_or(|old| old.not_ready != new.not_ready || old.object.metadata != new.object.metadata) {
            with_new_settings.push(&*new.object.metadata.name);
        }
    }
    // Whether a claim must end can turn on its pool's settings and sleep.
    if !with_new_settings.is_empty() {
        state.wake_claims(|claim: &Claim| claim.pool().is_some_and(|pool| with_new_settings.contains(&pool)));
    }
    if has_changed {
        state.view.snapshot.set_pools(pools);
        state.agenda.snapshot_changed();
        state.agenda.wake(Chore::Provision);
    }
}
