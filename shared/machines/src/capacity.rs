//! What a node will report as its capacity, and how much of that pods can have.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use tenon_api::node_class::{AmiFamily, InterfaceType, Kubelet, NetworkInterface, Threshold};
use tenon_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use tenon_api::{EC2NodeClassSpec, Quantity, Resources};

use crate::{Arch, InstanceSpec, disks};

pub(crate) const EFA: &str = "vpc.amazonaws.com/efa";
const WINDOWS_PODS: i64 = 110;
/// Graviton instances keep this much back for contiguous allocations.
const ARM_RESERVED_MIB: i64 = 64;
/// EC2 once listed all the network interfaces of these types on one card. An image may still compute its reserved
/// memory from that total.
const FORMERLY_ONE_CARD: [(&str, u32); 4] =
    [("i7ie.48xlarge", 15), ("i7ie.metal-48xl", 15), ("i8ge.48xlarge", 24), ("i8ge.metal-48xl", 24)];

static BRANCH_INTERFACES: LazyLock<HashMap<&str, i64>> = LazyLock::new(|| {
    let lines = include_str!("../data/branch-interfaces.txt").lines().filter_map(|line| {
        let (count, types) = line.split_once(' ')?;
        Some((count.parse().ok()?, types))
    });
    lines.flat_map(|(count, types)| types.split(' ').map(move |name| (name, count))).collect()
});

/// The assumptions that a node's capacity is computed from before a node of its type has run.
#[derive(Clone, Debug, PartialEq)]
pub struct Estimates {
    /// The hypervisor and the kernel take this fraction of the memory.
    pub vm_memory_overhead: f64,
    /// This many network interfaces give pods no addresses, as happens with custom networking.
    pub reserved_enis: u32,
    /// Holds the memory capacity that real nodes reported, by instance type.
    pub learned_memory: BTreeMap<String, Quantity>,
}

impl Default for Estimates {
    fn default() -> Self {
        Self { vm_memory_overhead: 0.075, reserved_enis: 0, learned_memory: BTreeMap::new() }
    }
}

/// Computes the capacity and the allocatable resources of one instance type under one class.
pub(crate) struct Sizing<'a> {
    pub class: &'a EC2NodeClassSpec,
    pub kubelet: &'a Kubelet,
    pub estimates: &'a Estimates,
    pub spec: &'a InstanceSpec,
}

impl Sizing<'_> {
    pub fn capacity(&self) -> Resources {
        let basics = [
            (CPU, Quantity::from_units(self.spec.cpus.into())),
            (MEMORY, self.memory()),
            (PODS, Quantity::from_units(self.pods())),
            (EPHEMERAL_STORAGE, disks::ephemeral_storage(self.class, self.spec)),
        ];
        let devices = self.devices().into_iter().filter(|(_, count)| *count > 0);
        basics.into_iter().chain(devices.map(|(name, count)| (name, Quantity::from_units(count)))).collect()
    }

    pub fn allocatable(&self, capacity: &Resources) -> Resources {
        let reserved = |name: &str, default: Quantity| reservation(self.kubelet, name, default);
        let pinned_cpus = self.kubelet.reserved_cpus().map(Quantity::from_units);
        let cpu = pinned_cpus.unwrap_or_else(|| reserved(CPU, reserved_cpu(self.spec.cpus)));
        let least_free = threshold(self.kubelet, "memory.available", Threshold::Amount(Quantity::from_mebibytes(100)));
        let memory = reserved(MEMORY, self.reserved_memory()) + eviction_margin(least_free, capacity.get(MEMORY));
        let storage = storage_overhead(self.kubelet, capacity.get(EPHEMERAL_STORAGE));
        let mut allocatable = capacity.clone();
        for (name, overhead) in [(CPU, cpu), (MEMORY, memory), (EPHEMERAL_STORAGE, storage)] {
            allocatable.set(name, (capacity.get(name) - overhead).max(Quantity::ZERO));
        }
        allocatable
    }

    fn memory(&self) -> Quantity {
        self.estimates.learned_memory.get(&self.spec.name).copied().unwrap_or_else(|| {
            let hidden = if self.spec.arch == Arch::Arm64 { ARM_RESERVED_MIB } else { 0 };
            let visible = i64::from(self.spec.memory_mib) - hidden;
            let overhead = (visible as f64 * self.estimates.vm_memory_overhead).ceil() as i64;
            Quantity::from_mebibytes(visible.saturating_sub(overhead).max(0))
        })
    }

    fn pods(&self) -> i64 {
        let pods = match self.kubelet.max_pods {
            Some(pods) => pods.into(),
            None if self.class.family().is_windows() => WINDOWS_PODS,
            None => self.addressable_pods(self.spec.interfaces.saturating_sub(self.estimates.reserved_enis)),
        };
        let per_core = self.kubelet.pods_per_core.filter(|pods| *pods > 0);
        per_core.map_or(pods, |per_core| pods.min(i64::from(per_core) * i64::from(self.spec.cpus)))
    }

    /// Each interface keeps one address for itself, and two pods use the host's network.
    fn addressable_pods(&self, interfaces: u32) -> i64 {
        let efa_only = self.efa_only().filter(|interface| interface.network_card_index == 0).count();
        let usable = i64::from(interfaces) - efa_only as i64;
        if usable > 0 { usable.saturating_mul(self.secondary_addresses()).saturating_add(2) } else { 0 }
    }

    fn secondary_addresses(&self) -> i64 {
        self.spec.addresses_per_interface.saturating_sub(1).into()
    }

    fn efa_only(&self) -> impl Iterator<Item = &NetworkInterface> {
        self.class.network_interfaces.iter().filter(|interface| interface.interface_type == InterfaceType::EfaOnly)
    }

    fn reserved_memory(&self) -> Quantity {
        let family = self.class.family();
        let pods = if family == AmiFamily::Bottlerocket || family.is_windows() {
            self.pods()
        } else {
            // Amazon Linux reserves by what the interfaces could hold, whatever maxPods says.
            let former_count = FORMERLY_ONE_CARD.iter().find(|(name, _)| *name == self.spec.name);
            self.addressable_pods(former_count.map_or(self.spec.interfaces, |(_, interfaces)| *interfaces))
        };
        Quantity::from_mebibytes(pods.saturating_mul(11).saturating_add(255))
    }

    fn devices(&self) -> [(&'static str, i64); 8] {
        let gpus = |maker: &str| {
            let made = self.spec.gpus.iter().filter(|gpu| gpu.maker.eq_ignore_ascii_case(maker));
            made.map(|gpu| i64::from(gpu.count)).sum()
        };
        let neuron = || self.spec.accelerators.iter().filter(|device| device.neuron_cores > 0);
        let efa = if self.class.network_interfaces.is_empty() {
            self.spec.efa_interfaces.into()
        } else {
            self.efa_only().count() as i64
        };
        let windows_addresses = if self.class.family().is_windows() { self.secondary_addresses() } else { 0 };
        let cores = neuron().map(|device| i64::from(device.count.saturating_mul(device.neuron_cores)));
        [
            ("nvidia.com/gpu", gpus("NVIDIA")),
            ("amd.com/gpu", gpus("AMD")),
            ("habana.ai/gaudi", gpus("Habana")),
            ("aws.amazon.com/neuron", neuron().map(|device| i64::from(device.count)).sum()),
            ("aws.amazon.com/neuroncore", cores.sum()),
            (EFA, efa),
            ("vpc.amazonaws.com/pod-eni", BRANCH_INTERFACES.get(self.spec.name.as_str()).copied().unwrap_or(0)),
            ("vpc.amazonaws.com/PrivateIPv4Address", windows_addresses),
        ]
    }
}

/// Returns the default CPU reservation: 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the
/// rest.
fn reserved_cpu(cpus: u32) -> Quantity {
    let cores_between = |from: i64, to: i64| i64::from(cpus).clamp(from, to) - from;
    let first_four = 60 * cores_between(0, 1) + 10 * cores_between(1, 2) + 5 * cores_between(2, 4);
    Quantity::from_milli(first_four + 5 * cores_between(4, i64::MAX) / 2)
}

/// Returns what the class's kubelet leaves to pods of a file system of this size.
pub fn allocatable_storage(class: &EC2NodeClassSpec, capacity: Quantity) -> Quantity {
    (capacity - storage_overhead(class.kubelet.as_ref().unwrap_or(&Kubelet::default()), capacity)).max(Quantity::ZERO)
}

fn storage_overhead(kubelet: &Kubelet, capacity: Quantity) -> Quantity {
    reservation(kubelet, EPHEMERAL_STORAGE, Quantity::from_mebibytes(1024))
        + eviction_margin(threshold(kubelet, "nodefs.available", Threshold::Percent(10.0)), capacity)
}

fn reservation(kubelet: &Kubelet, name: &str, default: Quantity) -> Quantity {
    kubelet.kube_reserved.0.get(name).copied().unwrap_or(default) + kubelet.system_reserved.get(name)
}

fn threshold(kubelet: &Kubelet, signal: &str, default: Threshold) -> Threshold {
    kubelet.eviction_hard.get(signal).and_then(|level| Threshold::parse(level)).unwrap_or(default)
}

fn eviction_margin(threshold: Threshold, capacity: Quantity) -> Quantity {
    match threshold {
        Threshold::Amount(amount) => amount,
        // The kubelet reads 100% as "never evict".
        Threshold::Percent(100.0) => Quantity::ZERO,
        Threshold::Percent(percent) => Quantity::from_units((capacity.units() as f64 * percent / 100.0).ceil() as i64),
    }
}
