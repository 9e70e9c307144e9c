//! The devices that a node has free, or will have once it has started.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use tenon_api::k8s::{DeviceClaim, ObjectKey};
use tenon_api::{Labels, Resources, labels};
use tenon_devices::predict::EFA_DRIVER;
use tenon_devices::{Allocator, DevicePool, Pick, Refusal};

use super::cluster::Snapshot;
use super::nodes::NodeEntry;
use crate::daemon::Daemon;
use crate::device_demand::{ClaimSource, DeviceLoad};
use crate::{Lifecycle, SnapshotNode};

/// What some pods would get of a node's devices.
#[derive(Debug, Default)]
pub(crate) struct TakenDevices<'a> {
    pub picks: Vec<Pick<'a>>,
    /// How many entries of `firstAvailable` were passed over.
    pub passed_over: usize,
    /// The drivers without which the pods cannot run there.
    pub drivers: BTreeSet<&'a str>,
}

pub(crate) struct NodeDevices<'a> {
    allocator: Allocator<'a>,
    /// It is not known yet whether a device plugin or a DRA driver will serve the node's extended resources.
    is_forecast: bool,
    /// A driver may publish fewer, as when one is broken.
    installed_gpus: usize,
}

impl<'a> NodeDevices<'a> {
    /// `advertised` tells how much of an extended resource the node has, or may have, from a device plugin.
    pub fn allocate(
        mut self,
        load: &DeviceLoad,
        advertised: impl Fn(&str) -> usize,
    ) -> Result<TakenDevices<'a>, Refusal> {
        let (mut taken, mut shared): (_, Vec<&ObjectKey>) = (TakenDevices::default(), Vec::new());
        for (demand, pods) in load.demands() {
            for _ in 0..pods {
                let (mut claims, mut are_needed): (Vec<&DeviceClaim>, Vec<bool>) = Default::default();
                for (source, spec) in &demand.0 {
                    let of_plugin = if let ClaimSource::Resource(name) = source { advertised(name) } else { 0 };
                    // Only a plugin that shares the devices can advertise more than there are.
                    let may_be_the_drivers = || {
                        let devices = self.allocator.devices_for(&spec.devices);
                        devices > 0 && of_plugin <= devices.max(self.installed_gpus)
                    };
                    match source {
                        ClaimSource::Shared(key) if shared.contains(&key) => continue,
                        ClaimSource::Shared(key) => shared.push(key),
                        _ if of_plugin > 0 && !(self.is_forecast && may_be_the_drivers()) => continue,
                        _ => {}
                    }
                    claims.push(&spec.devices);
                    are_needed.push(of_plugin == 0);
                }
                let allocation = self.allocator.allocate(&claims)?;
                let needed = allocation.picks.iter().filter(|pick| are_needed[pick.claim]);
                taken.drivers.extend(needed.map(|pick| pick.pool.driver()));
                taken.passed_over += allocation.passed_over;
                taken.picks.extend(allocation.picks);
            }
        }
        Ok(taken)
    }
}

fn installed_gpus(node_labels: &Labels) -> usize {
    node_labels.get(labels::GPU_COUNT).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub(crate) fn advertised_in<const N: usize>(lists: [&Resources; N]) -> impl Fn(&str) -> usize {
    move |name| lists.iter().filter_map(|list| usize::try_from(list.get(name).units()).ok()).max().unwrap_or(0)
}

impl Snapshot {
    /// Returns what a new node of the pool has left once these DaemonSets have their devices.
    pub(crate) fn devices_of_new_node<'d>(
        &self,
        pool: usize,
        instance_type: usize,
        daemons: impl Iterator<Item = &'d Daemon>,
    ) -> NodeDevices<'_> {
        let pools = self.node_pools.device_forecast(pool).on(instance_type).collect();
        let mut allocator = Allocator::new(&self.devices.classes, pools);
        daemons.for_each(|daemon| self.serve_daemon(daemon, &mut allocator));
        let labels = &self.pools()[pool].instance_types.types[instance_type].labels;
        NodeDevices { allocator, is_forecast: true, installed_gpus: installed_gpus(labels) }
    }

    /// On a node without its devices, a DaemonSet's pod stays pending and takes nothing.
    fn serve_daemon(&self, daemon: &Daemon, allocator: &mut Allocator<'_>) {
        let specs = daemon.device_claims.iter().filter_map(|entry| self.template_of(&daemon.key.namespace, entry));
        let claims: Vec<&DeviceClaim> = specs.map(|spec| &spec.devices).collect();
        if !claims.is_empty()
            && claims.iter().all(|claim| tenon_devices::validate(claim, &self.devices.classes).is_ok())
        {
            allocator.allocate(&claims).ok();
        }
    }

    /// Returns whether a node has devices for these pods, beside those of the pods that are on it.
    pub(crate) fn check_devices_on(&self, entry: &NodeEntry, mut load: DeviceLoad) -> Result<(), Refusal> {
        let Some(node) = &entry.node else { return Err(Refusal::NoCombination) };
        let is_forecast = node.lifecycle() == Lifecycle::Starting;
        let mut pools: Vec<&DevicePool> = self.devices.pools_on(&node.name).collect();
        if is_forecast {
            let awaited: Vec<&DevicePool> = self.devices_to_come(node).collect();
            pools.retain(|pool| awaited.iter().all(|other| other.driver() != pool.driver()));
            pools.extend(awaited);
        }
        let mut allocator = Allocator::new(&self.devices.classes, pools);
        let allocated = self.devices.pools_on(&node.name).flat_map(|pool| self.devices.allocated_in(pool));
        allocated.for_each(|result| allocator.occupy(result));
        let pods = || entry.pods.iter().map(|member| &*member.pod).filter(|pod| !pod.is_terminal());
        for daemon in entry.daemons.iter().map(Arc::as_ref).filter(|daemon| !daemon.device_claims.is_empty()) {
            if !pods().any(|pod| daemon.owns(pod)) {
                self.serve_daemon(daemon, &mut allocator);
            }
        }
        // A plan may have put a pod here, or the watch of claims may be behind that of pods.
        for demand in pods().filter(|pod| self.may_use_devices(pod)).map(|pod| self.unallocated_claims(pod, &node.name))
        {
            if !demand.is_empty() {
                load.add(&Rc::new(demand), 1);
            }
        }
        let devices = NodeDevices { allocator, is_forecast, installed_gpus: installed_gpus(&node.labels) };
        devices.allocate(&load, advertised_in([&node.allocatable])).map(drop)
    }

    /// Returns the devices that are expected on a node of a pool, of the drivers that have published none there.
    fn devices_to_come<'a>(&'a self, node: &'a SnapshotNode) -> impl Iterator<Item = &'a DevicePool> {
        let managed = node.managed.as_ref();
        let expected = managed.zip(node.labels.get(labels::INSTANCE_TYPE));
        let expected = expected.into_iter().flat_map(|(managed, name)| self.expected_devices(&managed.pool, name));
        // EFAs are attached only to a node that is launched for them.
        let is_attached = move |driver: &str| {
            driver != EFA_DRIVER || managed.is_some_and(|it| it.device_drivers.iter().any(|name| name == driver))
        };
        expected.filter(move |pool| is_attached(pool.driver()) && !self.has_published(&node.name, pool.driver()))
    }

    fn expected_devices(&self, pool: &str, instance_type: &str) -> impl Iterator<Item = &DevicePool> + use<'_> {
        let pool = self.node_pools.pool_index(pool);
        let found = pool.and_then(|pool| Some((pool, self.node_pools.type_index(pool, instance_type)?)));
        found.into_iter().flat_map(|(pool, instance_type)| self.node_pools.device_forecast(pool).on(instance_type))
    }

    fn has_published(&self, node: &str, driver: &str) -> bool {
        self.devices.pools_on(node).any(|pool| pool.driver() == driver && pool.has_untainted_device())
    }

    /// Returns whether the driver has yet to publish a device on the node that has no taint. A type that is known not to
    /// have the driver does not wait for it: it was launched for another entry of `firstAvailable`.
    pub fn awaits_driver(&self, node: &str, pool: &str, instance_type: &str, driver: &str) -> bool {
        let mut expected = self.expected_devices(pool, instance_type).peekable();
        !self.has_published(node, driver) && (expected.peek().is_none() || expected.any(|it| it.driver() == driver))
    }

    /// Returns whether a DeviceClass backs the extended resource, and the node has published a device of that class.
    pub fn has_devices_for(&self, node: &str, resource: &str) -> bool {
        self.devices.classes.backing(resource).is_some_and(|class| {
            let allocator = Allocator::new(&self.devices.classes, self.devices.pools_on(node).collect());
            allocator.has_device_for(&DeviceClaim::for_class(resource, class, 1))
        })
    }
}
