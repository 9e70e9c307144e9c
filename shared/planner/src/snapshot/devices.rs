//! The objects of dynamic resource allocation, indexed by node and by claim.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_api::k8s::{AllocatedDevice, AllocationResult, ObjectKey, Pod, ResourceClaim, ResourceSlice};
use tenon_devices::{Classes, DevicePool};

use crate::device_demand::ClaimSpec;
use crate::ids::PodGroupId;

#[derive(Clone, Debug)]
pub(crate) struct StoredClaim {
    pub spec: Arc<ClaimSpec>,
    pub allocation: Option<AllocationResult>,
    pub is_deleting: bool,
}

/// One node's slices, and the complete pools that they make.
#[derive(Clone, Debug, Default)]
pub(crate) struct Published {
    slices: BTreeMap<String, Arc<ResourceSlice>>,
    pub pools: Vec<Arc<DevicePool>>,
}

impl Published {
    /// Returns when the driver first wrote the newest of its slices.
    pub fn published_at(&self, driver: &str) -> Timestamp {
        let own = self.slices.values().filter(|slice| slice.spec.driver == driver);
        own.filter_map(|slice| slice.metadata.creation_timestamp).max().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Devices {
    pub classes: Classes,
    pub claims: FxHashMap<ObjectKey, StoredClaim>,
    pub templates: FxHashMap<ObjectKey, Arc<ClaimSpec>>,
    pub by_node: BTreeMap<String, Published>,
    /// The slices that belong to no one node.
    pub off_node: BTreeMap<String, Arc<DevicePool>>,
    /// Pods with claims that the scheduler has not tried. It never does while one of those is missing.
    pub untried_pods: BTreeSet<ObjectKey>,
    node_of_slice: FxHashMap<String, String>,
    /// The claims that have a device of each pool, by the pool's name.
    holders: FxHashMap<String, BTreeSet<ObjectKey>>,
    /// How many pods of each group name a claim.
    users: FxHashMap<ObjectKey, BTreeMap<PodGroupId, u32>>,
}

/// Returns the key of a claim or a template. A placeholder's namespace has a prefix that ends in a colon.
pub(super) fn key_in(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(namespace.rsplit(':').next().unwrap_or(namespace), name)
}

fn results(claim: &StoredClaim) -> impl Iterator<Item = &AllocatedDevice> {
    claim.allocation.iter().flat_map(|allocation| &allocation.devices.results)
}

impl Devices {
    pub(super) fn set_claim(&mut self, ResourceClaim { metadata, spec, status }: ResourceClaim) {
        let (key, is_deleting) = (metadata.key(), metadata.is_deleting());
        self.remove_claim(&key);
        let claim = StoredClaim { spec: ClaimSpec::new(spec.devices), allocation: status.allocation, is_deleting };
        for result in results(&claim) {
            self.holders.entry(result.pool.clone()).or_default().insert(key.clone());
        }
        self.claims.insert(key, claim);
    }

    pub(super) fn remove_claim(&mut self, key: &ObjectKey) {
        for result in self.claims.remove(key).iter().flat_map(results) {
            if self.holders.get_mut(&result.pool).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.holders.remove(&result.pool);
            }
        }
    }

    pub(super) fn set_slice(&mut self, slice: ResourceSlice) {
        let name = slice.metadata.name.clone();
        self.remove_slice(&name);
        match slice.spec.node_name.clone().filter(|node| !node.is_empty()) {
            Some(node) => {
                self.by_node.entry(node.clone()).or_default().slices.insert(name.clone(), Arc::new(slice));
                self.gather_pools(&node);
                self.node_of_slice.insert(name, node);
            }
            None => {
                let pool = DevicePool::new(&slice.spec.driver, &slice.spec.pool.name, slice.spec.devices);
                self.off_node.insert(name, Arc::new(pool));
            }
        }
    }

    pub(super) fn remove_slice(&mut self, name: &str) {
        self.off_node.remove(name);
        let Some(node) = self.node_of_slice.remove(name) else { return };
        if self.by_node.get_mut(&node).is_some_and(|it| it.slices.remove(name).is_some() && it.slices.is_empty()) {
            self.by_node.remove(&node);
        }
        self.gather_pools(&node);
    }

    fn gather_pools(&mut self, node: &str) {
        if let Some(Published { slices, pools }) = self.by_node.get_mut(node) {
            *pools = DevicePool::from_slices(slices.values().map(Arc::as_ref)).into_iter().map(Arc::new).collect();
        }
    }

    pub(super) fn track(&mut self, pod: &Pod, group: PodGroupId, present: bool) {
        if pod.is_terminal() || !pod.spec.resource_claims {
            return;
        }
        if !present {
            self.untried_pods.remove(&pod.key);
        } else if !pod.unschedulable && (Pod { unschedulable: true, ..pod.clone() }).is_provisionable() {
            self.untried_pods.insert(pod.key.clone());
        }
        for name in pod.spec.device_claims.iter().filter_map(|entry| entry.resource_claim_name.as_ref()) {
            let key = key_in(&pod.key.namespace, name);
            let mut groups = self.users.remove(&key).unwrap_or_default();
            let pods = groups.remove(&group).unwrap_or(0).saturating_add_signed(if present { 1 } else { -1 });
            groups.extend((pods > 0).then_some((group, pods)));
            self.users.extend((!groups.is_empty()).then_some((key, groups)));
        }
    }

    pub fn is_shared(&self, claim: &ObjectKey) -> bool {
        self.users.get(claim).is_some_and(|groups| groups.values().sum::<u32>() > 1)
    }

    /// Returns the groups whose pods name the claim, sorted.
    pub fn groups_using(&self, claim: &ObjectKey) -> impl Iterator<Item = PodGroupId> {
        self.users.get(claim).into_iter().flat_map(BTreeMap::keys).copied()
    }

    pub fn pools_on(&self, node: &str) -> impl Iterator<Item = &DevicePool> + use<'_> {
        self.by_node.get(node).into_iter().flat_map(|published| &published.pools).map(Arc::as_ref)
    }

    /// Returns the pool's devices that claims have.
    pub fn allocated_in<'a>(&'a self, pool: &'a DevicePool) -> impl Iterator<Item = &'a AllocatedDevice> {
        let claims = self.holders.get(pool.name()).into_iter().flatten().filter_map(|key| self.claims.get(key));
        claims.flat_map(results).filter(|result| (&*result.driver, &*result.pool) == (pool.driver(), pool.name()))
    }
}
