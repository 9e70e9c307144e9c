//! The NodePools and what each can launch. Offerings are worked out on first use and cached until their inputs change.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use tenon_api::disk::grown_gib;
use tenon_api::{CapacityType, DiskSizes, InstanceType, Labels, NodeOverlay, OfferingKey, labels};

use super::device_forecast::{DeviceForecast, LearnedDevices};
use super::node_labels::Template;
use super::overlays::Overlays;
use super::pool_offerings::PoolOfferings;
use crate::daemon::Daemon;
use crate::{Pool, SnapshotNode};

/// The most pods on a node that Kubernetes is built and tested for, in thousandths.
pub(crate) const MAX_PODS: i64 = 110_000;

#[derive(Clone, Debug, Default)]
struct Compiled {
    type_index: OnceLock<FxHashMap<String, usize>>,
    offerings: OnceLock<PoolOfferings>,
    unblocked: OnceLock<FixedBitSet>,
    devices: OnceLock<DeviceForecast>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NodePools {
    /// The pools, in the order in which they are tried.
    pub pools: Vec<Pool>,
    pub blocked: BTreeSet<OfferingKey>,
    /// What EC2 said of the blocked offerings.
    pub errors: BTreeMap<OfferingKey, Arc<str>>,
    pub interrupted: BTreeSet<OfferingKey>,
    /// By the name of the class.
    pub disk_sizes: BTreeMap<String, Arc<DiskSizes>>,
    classes_with_max_pods: BTreeSet<String>,
    consumable_shares: BTreeMap<String, String>,
    learned_devices: Vec<LearnedDevices>,
    compiled: Vec<Compiled>,
    overlay_objects: Vec<NodeOverlay>,
    overlays: OnceLock<Overlays>,
}

impl NodePools {
    pub fn set_pools(&mut self, mut pools: Vec<Pool>) {
        pools.sort_by_cached_key(|pool| {
            Reverse((pool.object.spec.weight.unwrap_or(0), pool.object.metadata.name.clone()))
        });
        let mut old: Vec<_> = self.pools.drain(..).zip(self.compiled.drain(..)).collect();
        let mut changed = false;
        for pool in &pools {
            let same = old.iter().position(|(known, _)| {
                known.object.metadata.name == pool.object.metadata.name
                    && Arc::ptr_eq(&known.instance_types, &pool.instance_types)
                    && known.object.spec.template == pool.object.spec.template
                    && known.extras() == pool.extras()
            });
            changed |= same.is_none();
            self.compiled.push(same.map(|index| old.swap_remove(index).1).unwrap_or_default());
        }
        self.pools = pools;
        // Whether two overlays clash depends on every pool.
        if (changed || !old.is_empty()) && !self.overlay_objects.is_empty() {
            self.overlays.take();
            self.clear_offerings();
        }
    }

    pub fn set_overlays(&mut self, overlays: Vec<NodeOverlay>) {
        let same =
            |(old, new): (&NodeOverlay, &NodeOverlay)| old.metadata.name == new.metadata.name && old.spec == new.spec;
        if overlays.len() != self.overlay_objects.len() || !self.overlay_objects.iter().zip(&overlays).all(same) {
            self.overlay_objects = overlays;
            self.overlays.take();
            self.clear_offerings();
        }
    }

    pub fn set_classes_with_max_pods(&mut self, classes: BTreeSet<String>) {
        if self.classes_with_max_pods != classes {
            self.classes_with_max_pods = classes;
            self.clear_offerings();
        }
    }

    pub fn set_consumable_shares(&mut self, by_class: BTreeMap<String, String>) -> bool {
        let has_changed = self.consumable_shares != by_class;
        if has_changed {
            self.consumable_shares = by_class;
            self.compiled.iter_mut().for_each(|compiled| drop(compiled.devices.take()));
        }
        has_changed
    }

    pub fn set_learned_devices(&mut self, learned: Vec<LearnedDevices>) {
        if self.learned_devices != learned {
            self.learned_devices = learned;
            self.compiled.iter_mut().for_each(|compiled| drop(compiled.devices.take()));
        }
    }

    pub fn device_forecast(&self, pool: usize) -> &DeviceForecast {
        self.compiled[pool].devices.get_or_init(|| {
            let class = &self.pools[pool].object.spec.template.spec.node_class_ref.name;
            DeviceForecast::new(&self.pools[pool], &self.learned_devices, self.consumable_shares.get(class))
        })
    }

    /// Returns the most pods that are planned onto a node of the pool, in thousandths.
    pub fn max_pods_in(&self, pool: usize) -> i64 {
        let class = &self.pools[pool].object.spec.template.spec.node_class_ref.name;
        if self.classes_with_max_pods.contains(class) { i64::MAX } else { MAX_PODS }
    }

    pub fn set_blocked(&mut self, blocked: BTreeSet<OfferingKey>) {
        if self.blocked != blocked {
            self.blocked = blocked;
            for compiled in &mut self.compiled {
                compiled.unblocked.take();
            }
        }
    }

    pub fn clear_offerings(&mut self) {
        for compiled in &mut self.compiled {
            compiled.offerings.take();
            compiled.unblocked.take();
        }
    }

    pub fn offerings<'a>(&self, pool: usize, daemons: impl Iterator<Item = &'a Arc<Daemon>>) -> &PoolOfferings {
        self.compiled[pool].offerings.get_or_init(|| {
            let template = Template::of(&self.pools[pool]);
            let disks = self.disk_sizes_in(pool).cloned().unwrap_or_default();
            PoolOfferings::new(&self.pools[pool], template, daemons, self.overlays(), self.max_pods_in(pool), &disks)
        })
    }

    pub fn unblocked(&self, pool: usize, offerings: &PoolOfferings) -> &FixedBitSet {
        self.compiled[pool].unblocked.get_or_init(|| offerings.without(&self.blocked))
    }

    pub fn overlays(&self) -> &Overlays {
        self.overlays.get_or_init(|| Overlays::new(&self.overlay_objects, &self.pools))
    }

    pub fn pool_index(&self, name: &str) -> Option<usize> {
        self.pools.iter().position(|pool| pool.object.metadata.name == name)
    }

    /// What a node of the pool costs beside its instance, in dollars an hour.
    pub fn extras_in(&self, pool: &str) -> f64 {
        self.pool_index(pool).map_or(0.0, |index| self.pools[index].extras().total())
    }

    pub fn disk_sizes_in(&self, pool: usize) -> Option<&DiskSizes> {
        self.disk_sizes.get(&self.pools[pool].object.spec.template.spec.node_class_ref.name).map(Arc::as_ref)
    }

    /// What the disk of a node with these labels costs more than its class's own, in dollars an hour.
    pub fn added_disk_price(&self, node_labels: &Labels) -> f64 {
        let Some(gib) = grown_gib(node_labels) else { return 0.0 };
        let of_pool = node_labels.get(labels::NODE_POOL).and_then(|pool| self.disk_sizes_in(self.pool_index(pool)?));
        let of_class = || self.disk_sizes.get(node_labels.get(labels::NODE_CLASS)?).map(Arc::as_ref);
        of_pool.or_else(of_class).map_or(0.0, |sizes| sizes.added_price(gib))
    }

    pub fn instance_type(&self, pool: usize, name: &str) -> Option<&InstanceType> {
        self.pools.get(pool)?.instance_types.types.get(self.type_index(pool, name)?)
    }

    pub fn type_index(&self, pool: usize, name: &str) -> Option<usize> {
        let types = &self.pools.get(pool)?.instance_types.types;
        let index =
            || types.iter().enumerate().map(|(index, instance_type)| (instance_type.name.clone(), index)).collect();
        self.compiled.get(pool)?.type_index.get_or_init(index).get(name).copied()
    }

    /// Returns the node's instance type as each pool knows it, starting with the node's own pool.
    pub fn types_of<'a>(&'a self, node: &'a SnapshotNode) -> impl Iterator<Item = &'a InstanceType> {
        let own = node.managed.as_ref().and_then(|managed| self.pool_index(&managed.pool));
        let name = node.labels.get(labels::INSTANCE_TYPE);
        own.into_iter().chain(0..self.pools.len()).filter_map(move |pool| self.instance_type(pool, name?))
    }

    /// Returns the most that the node may be costing, which is what it counts against a price cap.
    pub fn committed_price(&self, node: &SnapshotNode) -> f64 {
        let (at_launch, unresolved) =
            node.managed.as_ref().map_or((None, false), |managed| (managed.launch_price, managed.unresolved));
        let of_its_type =
            || self.types_of(node).flat_map(|instance_type| &instance_type.offerings).map(|offering| offering.price);
        let known = match at_launch {
            Some(price) if unresolved => Some(price),
            _ => self.price_of(node).or(at_launch),
        };
        known.unwrap_or_else(|| of_its_type().fold(0.0, f64::max)) + self.added_disk_price(&node.labels)
    }

    pub fn price_of(&self, node: &SnapshotNode) -> Option<f64> {
        let label = |key: &str| node.labels.get(key).map(String::as_str);
        let capacity_type = label(labels::CAPACITY_TYPE).map_or(Some(CapacityType::OnDemand), CapacityType::parse)?;
        let offerings = || {
            let all = self.types_of(node).flat_map(|instance_type| &instance_type.offerings);
            all.filter(|offering| offering.capacity_type == capacity_type)
        };
        // Only spot prices differ between zones.
        let in_zone = offerings().find(|offering| label(labels::ZONE) == Some(&offering.zone));
        let offering = match in_zone {
            Some(offering) => offering,
            None if capacity_type == CapacityType::Spot => return None,
            None => offerings().next()?,
        };
        Some(self.overlays().price(offering.price, &|key, values| values.admits(label(key))))
    }
}
