//! What real nodes have reported, which replaces the estimates for their types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_api::gpu_sharing::is_gpu_resource;
use tenon_api::k8s::Node;
use tenon_api::resources::{CPU, EPHEMERAL_STORAGE, HUGE_PAGES, MEMORY, PODS};
use tenon_api::{InstanceType, InstanceTypes, Quantity, Resources};

/// A file system's overhead is less than a tenth of its disk. A larger loss has another cause, which may not apply to
/// other types.
const FILE_SYSTEM_DIVISOR: i64 = 10;

/// The least of each resource that nodes of one type and class have reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Reported {
    pub capacity: Resources,
    /// Devices are left out, because a node omits them from allocatable while they are unhealthy.
    pub allocatable: Resources,
}

fn is_device(name: &str) -> bool {
    name.contains('/')
}

impl Reported {
    /// Zero counts as no report, since that is what a node shows until its plugins have started.
    pub fn by(node: &Node) -> Self {
        let is_positive = |(_, amount): &(&str, Quantity)| *amount > Quantity::ZERO;
        let (capacity, allocatable) = (&node.status.capacity, &node.status.allocatable);
        let stated = if capacity.is_empty() { allocatable } else { capacity };
        let is_known = |name: &str| !capacity.is_empty() || is_device(name) || name.starts_with(HUGE_PAGES);
        Self {
            capacity: stated.iter().filter(is_positive).filter(|(name, _)| is_known(name)).collect(),
            allocatable: allocatable.iter().filter(is_positive).filter(|(name, _)| !is_device(name)).collect(),
        }
    }

    /// For a node whose GPUs are shared. What it reports of them says nothing about other pools of its class.
    pub fn forget_gpus(&mut self) {
        self.capacity.0.retain(|name, _| !is_gpu_resource(name));
    }

    pub fn is_empty(&self) -> bool {
        self.capacity.is_empty() && self.allocatable.is_empty()
    }

    /// Merges two reports by taking the smaller amount of each resource. Huge pages are kept only if both reports have
    /// them.
    #[must_use]
    pub fn least(&self, other: &Self) -> Self {
        let least = |own: &Resources, other: &Resources| {
            let both = own.iter().chain(other.iter()).filter_map(|(name, amount)| {
                match own.0.get(name).zip(other.0.get(name)) {
                    Some((own, other)) => Some((name, *own.min(other))),
                    None => (!name.starts_with(HUGE_PAGES)).then_some((name, amount)),
                }
            });
            both.collect()
        };
        Self {
            capacity: least(&self.capacity, &other.capacity),
            allocatable: least(&self.allocatable, &other.allocatable),
        }
    }

    pub fn has_devices(&self) -> bool {
        self.capacity.iter().any(|(name, _)| is_device(name))
    }

    pub fn forget_devices(&mut self) {
        self.capacity.0.retain(|name, _| !is_device(name));
    }

    /// Replaces the type's estimates with this report. It ignores a device that the type is not known to have, since
    /// that may come from a plugin that other nodes will not run.
    fn apply_to(&self, instance_type: &mut InstanceType) {
        let max_pods = instance_type.allocatable.get(PODS);
        // The user data takes `maxPods` from the type's pod capacity, so a report must not change that.
        for (name, amount) in self.capacity.iter().filter(|(name, _)| *name != PODS) {
            let is_huge_pages = name.starts_with(HUGE_PAGES);
            if is_huge_pages || instance_type.capacity.0.contains_key(name) {
                let amount = if name == CPU { amount.min(instance_type.capacity.get(CPU)) } else { amount };
                let mut shift = |name: &str, by: Quantity| {
                    instance_type.allocatable.set(name, (instance_type.allocatable.get(name) + by).max(Quantity::ZERO));
                };
                shift(name, amount - instance_type.capacity.get(name));
                if is_huge_pages {
                    shift(MEMORY, Quantity::ZERO - amount);
                }
                instance_type.capacity.set(name, amount);
            }
        }
        for (name, amount) in self.allocatable.iter().filter(|(name, _)| instance_type.capacity.0.contains_key(*name)) {
            instance_type.allocatable.set(name, amount.min(instance_type.capacity.get(name)));
        }
        // A kubelet may take more pods than its node has addresses for.
        instance_type.allocatable.set(PODS, instance_type.allocatable.get(PODS).min(max_pods));
    }

    /// Moves the ephemeral storage into a report of its own. That of a grown disk says nothing about the instance type.
    pub fn take_storage(&mut self) -> Self {
        let storage = self.storage_only();
        self.capacity.0.remove(EPHEMERAL_STORAGE);
        self.allocatable.0.remove(EPHEMERAL_STORAGE);
        storage
    }

    /// Whether no more of a disk of this size is missing than a file system takes.
    pub(crate) fn fills_disk(&self, size: Quantity) -> bool {
        (size - self.capacity.get(EPHEMERAL_STORAGE)).units() < size.units() / FILE_SYSTEM_DIVISOR
    }

    fn storage_only(&self) -> Self {
        let disk = |all: &Resources| all.iter().filter(|(name, _)| *name == EPHEMERAL_STORAGE).collect();
        Self { capacity: disk(&self.capacity), allocatable: disk(&self.allocatable) }
    }
}

/// Corrects one class's types with its nodes' reports, which are keyed by instance type.
///
/// Reported ephemeral storage also applies to every other type with a disk of the same size. Otherwise a pod that needs
/// slightly more would cause a launch of each type in turn.
pub fn apply_reports(types: &mut InstanceTypes, reports: &BTreeMap<String, Reported>) {
    let mut disks: BTreeMap<Quantity, Reported> = BTreeMap::new();
    for (instance_type, report) in
        types.types.iter().filter_map(|instance_type| Some((instance_type, reports.get(&instance_type.name)?)))
    {
        let (size, seen) = (instance_type.capacity.get(EPHEMERAL_STORAGE), report.capacity.get(EPHEMERAL_STORAGE));
        if seen <= size && report.fills_disk(size) {
            let known = disks.entry(size).or_default();
            *known = known.least(&report.storage_only());
        }
    }
    for instance_type in &mut types.types {
        if let Some(report) = disks.get(&instance_type.capacity.get(EPHEMERAL_STORAGE)) {
            report.apply_to(instance_type);
        }
        if let Some(report) = reports.get(&instance_type.name) {
            report.apply_to(instance_type);
        }
    }
}
