//! Whether pods can have their devices. It shares the model of kube-scheduler's allocation with the solver, but none
//! of the solver's sizes, filters or caches.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::k8s::{ObjectKey, Pod};
use tenon_api::requirements::ValueSet;
use tenon_api::{Labels, Quantity, Resources};
use tenon_devices::predict::EFA_DRIVER;

use super::target_nodes::{NodeVariant, TargetNode};
use crate::daemon::Daemon;
use crate::device_demand::DeviceLoad;
use crate::snapshot::{NodeEntry, advertised_in};
use crate::{PlannedNode, Snapshot};

/// A node that does not advertise a resource may have it from a DeviceClass. Then only its devices limit that.
pub(super) fn with_backed_resources(snapshot: &Snapshot, mut allocatable: Resources) -> Resources {
    for name in snapshot.devices.classes.resources() {
        if allocatable.get(&name).is_zero() {
            allocatable.set(&name, Quantity::from_milli(i64::MAX));
        }
    }
    allocatable
}

/// Follows the claims of one plan.
#[derive(Default)]
pub(super) struct DeviceCheck {
    /// The node that the plan gives each shared claim.
    nodes_of_claims: FxHashMap<ObjectKey, String>,
    /// Launches that have passed: the address of the options, the pods' claims and the drivers.
    passed: FxHashSet<(*const (), DeviceLoad, Vec<String>)>,
}

impl DeviceCheck {
    fn load<'p>(
        &mut self,
        snapshot: &Snapshot,
        target: &TargetNode<'_>,
        pods: impl Iterator<Item = &'p Arc<Pod>>,
    ) -> Result<DeviceLoad, String> {
        let mut load = DeviceLoad::default();
        for pod in pods.filter(|pod| snapshot.may_use_devices(pod)) {
            let wanted = snapshot.pod_devices(pod).map_err(|why| format!("{} can have no node: {why}", pod.key))?;
            let is_reached =
                |tie| target.variants.iter().all(|variant| variant.meets(&Labels::new(), Some(tie), |_| None));
            if !wanted.ties.into_iter().all(is_reached) {
                return Err(format!("a claim of {} is allocated elsewhere", pod.key));
            }
            for claim in wanted.demand.shared_claims() {
                let node = self.nodes_of_claims.entry(claim.clone()).or_insert_with(|| target.name.clone());
                if *node != target.name {
                    return Err(format!("the claim {claim} would be allocated on {node} too"));
                }
            }
            if !wanted.demand.is_empty() {
                load.add(&Rc::new(wanted.demand), 1);
            }
        }
        Ok(load)
    }

    /// `assigned` are the pods that earlier plans have given the node.
    pub fn on_existing(
        &mut self,
        snapshot: &Snapshot,
        entry: &NodeEntry,
        target: &TargetNode<'_>,
        [assigned, pods]: [&[Arc<Pod>]; 2],
    ) -> Result<(), String> {
        if self.load(snapshot, target, pods.iter())?.is_empty() {
            return Ok(());
        }
        let load = self.load(snapshot, target, assigned.iter().chain(pods))?;
        snapshot.check_devices_on(entry, load).map_err(|refusal| format!("it lacks devices for its pods: {refusal}"))
    }

    pub fn on_new<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        target: &TargetNode<'a>,
        node: &PlannedNode,
        daemons_on: impl Fn(&NodeVariant<'_>) -> Vec<&'a Daemon>,
    ) -> Result<(), String> {
        let load = self.load(snapshot, target, node.pods.iter())?;
        let key = (Rc::as_ptr(&target.variants).cast(), load, node.device_drivers.clone());
        if key.1.is_empty() || self.passed.contains(&key) {
            return Ok(());
        }
        let pool = snapshot.node_pools.pool_index(&node.pool).ok_or("its pool is missing")?;
        let (mut drivers, mut tried) = (BTreeSet::new(), FxHashSet::default());
        for variant in target.variants.iter() {
            let NodeVariant::Offered { instance_type, .. } = variant else { continue };
            let index = snapshot.node_pools.type_index(pool, &instance_type.name).ok_or("its type is missing")?;
            let holds = |key: &str, values: &ValueSet| values.admits(variant.label(key));
            let added = snapshot.node_pools.overlays().capacity(&holds);
            let (daemons, advertised) = (daemons_on(variant), advertised_in([&instance_type.allocatable, &added]));
            let amounts: Vec<_> = key.1.demands().flat_map(|(demand, _)| demand.resources()).map(&advertised).collect();
            let claiming = daemons.iter().filter(|daemon| !daemon.device_claims.is_empty());
            let names: Vec<_> = claiming.map(|daemon| &daemon.key).collect();
            // Most options differ only in what the allocation does not read.
            if !tried.insert((snapshot.node_pools.device_forecast(pool).inventory_id(index), names, amounts)) {
                continue;
            }
            let taken = snapshot.devices_of_new_node(pool, index, daemons.into_iter()).allocate(&key.1, advertised);
            drivers
                .extend(taken.map_err(|refusal| format!("{} lacks devices: {refusal}", instance_type.name))?.drivers);
        }
        if drivers.contains(EFA_DRIVER) && node.device_drivers.iter().all(|named| named != EFA_DRIVER) {
            return Err("it would be launched without its EFAs".to_owned());
        }
        self.passed.insert(key);
        Ok(())
    }
}
