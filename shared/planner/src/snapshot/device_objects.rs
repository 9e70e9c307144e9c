//! How callers give the snapshot the objects of dynamic resource allocation, and what it learns from the slices.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tenon_api::k8s::{DeviceClass, ObjectKey, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use tenon_api::labels;
use tenon_devices::predict::EFA_DRIVER;

use super::cluster::Snapshot;
use crate::device_demand::ClaimSpec;
use crate::offerings::{LearnedDevices, predicted_count};

/// A node that came with a broken GPU must not rule out its type for good.
const SHORTFALL_MEMORY: SignedDuration = SignedDuration::from_hours(24);

impl Snapshot {
    pub fn set_device_class(&mut self, class: DeviceClass) {
        self.devices.classes.set(class);
    }

    pub fn remove_device_class(&mut self, key: &ObjectKey) {
        self.devices.classes.remove(&key.name);
    }

    pub fn set_resource_claim(&mut self, claim: ResourceClaim) {
        self.devices.set_claim(claim);
    }

    pub fn remove_resource_claim(&mut self, key: &ObjectKey) {
        self.devices.remove_claim(key);
    }

    pub fn set_resource_claim_template(&mut self, template: ResourceClaimTemplate) {
        self.devices.templates.insert(template.metadata.key(), ClaimSpec::new(template.spec.spec.devices));
    }

    pub fn remove_resource_claim_template(&mut self, key: &ObjectKey) {
        self.devices.templates.remove(key);
    }

    pub fn set_resource_slice(&mut self, slice: ResourceSlice) {
        self.devices.set_slice(slice);
    }

    pub fn remove_resource_slice(&mut self, key: &ObjectKey) {
        self.devices.remove_slice(&key.name);
    }

    /// Sets the value of `karpenter.k8s.aws/nvidia-consumable-capacity` for each EC2NodeClass that has one, and
    /// returns whether any has changed.
    pub fn set_consumable_shares(&mut self, by_class: BTreeMap<String, String>) -> bool {
        self.node_pools.set_consumable_shares(by_class)
    }

    /// Sets what new nodes are expected to publish: [`Self::published_devices`], and any that was kept from earlier.
    pub fn set_learned_devices(&mut self, learned: Vec<LearnedDevices>) {
        self.node_pools.set_learned_devices(learned);
    }

    /// Returns what each driver has published on the newest node of each pool and instance type. A node whose
    /// devices have [lapsed](Self::lapse_of) is passed over.
    pub fn published_devices(&self, now: Timestamp) -> Vec<LearnedDevices> {
        let mut newest: BTreeMap<(&str, &str, &str), (Timestamp, &str)> = BTreeMap::new();
        for (name, published) in &self.devices.by_node {
            let Some(node) = self.node(name) else { continue };
            let Some(instance_type) = node.labels.get(labels::INSTANCE_TYPE) else { continue };
            let (pool, wanted) = node.managed.as_ref().map_or(("", &[][..]), |it| (&it.pool, &it.device_drivers));
            // A node that was launched without its EFAs says nothing of one that has them.
            let may_have_efas = !pool.is_empty() && self.predicted_count(pool, instance_type, EFA_DRIVER) != Some(0);
            let lacks_efas = may_have_efas && wanted.iter().all(|it| it != EFA_DRIVER);
            for driver in published.pools.iter().filter(|it| it.has_untainted_device()).map(|it| it.driver()) {
                let own = published.pools.iter().filter(|it| it.driver() == driver);
                let (devices, at) = (own.map(|it| it.devices().len()).sum(), published.published_at(driver));
                let has_lapsed = self.lapse((pool, instance_type, driver), devices, at).is_some_and(|time| time <= now);
                if (driver != EFA_DRIVER || !lacks_efas) && !has_lapsed {
                    let known = newest.entry((pool, instance_type, driver)).or_default();
                    *known = (*known).max((at, name));
                }
            }
        }
        let learn = |((pool, instance_type, driver), (published_at, node)): ((&str, &str, &str), (Timestamp, &str))| {
            let own = self.devices.pools_on(node).filter(|it| it.driver() == driver);
            LearnedDevices {
                node_pool: pool.to_owned(),
                instance_type: instance_type.to_owned(),
                driver: driver.to_owned(),
                published_at,
                pools: own.map(|it| Arc::new(it.on_another_node())).collect(),
            }
        };
        newest.into_iter().map(learn).collect()
    }

    /// Returns when it stops counting, which it does only if the node had fewer devices than its type should.
    pub fn lapse_of(&self, learned: &LearnedDevices) -> Option<Timestamp> {
        let devices = learned.pools.iter().map(|pool| pool.devices().len()).sum();
        self.lapse((&learned.node_pool, &learned.instance_type, &learned.driver), devices, learned.published_at)
    }

    fn lapse(
        &self,
        (pool, instance_type, driver): (&str, &str, &str),
        devices: usize,
        at: Timestamp,
    ) -> Option<Timestamp> {
        let falls_short = Some(devices) < self.predicted_count(pool, instance_type, driver);
        // A slice that was written by hand has no time.
        if falls_short && at != Timestamp::default() { at.checked_add(SHORTFALL_MEMORY).ok() } else { None }
    }

    /// Returns `None` if the pool does not have the type, as before its class is resolved.
    fn predicted_count(&self, pool: &str, instance_type: &str, driver: &str) -> Option<usize> {
        let found =
            self.node_pools.pool_index(pool).and_then(|pool| self.node_pools.instance_type(pool, instance_type));
        found.map(|instance_type| predicted_count(instance_type, driver))
    }
}
