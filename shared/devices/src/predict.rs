//! What NVIDIA's DRA driver and the EFA driver will publish on an instance type that is not running.
//!
//! The figures in `data/gpus.csv` are those that aws/karpenter-provider-aws (Apache-2.0) recorded from real nodes.

use std::str::FromStr;
use std::sync::LazyLock;

use serde::Deserialize;
use tenon_api::Quantity;
use tenon_api::k8s::{CapacityRange, CapacityRequestPolicy, Device, DeviceAttribute, DeviceCapacity};

use crate::pool::DevicePool;

pub const GPU_DRIVER: &str = "gpu.nvidia.com";
pub const EFA_DRIVER: &str = "dra.net";
pub const GPU_RESOURCE: &str = "nvidia.com/gpu";
pub const EFA_RESOURCE: &str = "vpc.amazonaws.com/efa";

const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";
const MEBIBYTE: Quantity = Quantity::from_mebibytes(1);

/// A row of the table. The first that names a type, or its family, is the type's.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hardware {
    types: String,
    product_name: String,
    brand: String,
    architecture: String,
    cuda_compute_capability: String,
    memory: Quantity,
    gpus_per_pcie_root: usize,
    /// If this many EFAs are attached, they are dealt evenly over the GPUs' roots.
    efas_on_those_roots: Option<usize>,
    efa_has_rdma: Option<bool>,
}

static HARDWARE: LazyLock<Vec<Hardware>> = LazyLock::new(|| {
    let rows = csv::Reader::from_reader(&include_bytes!("../data/gpus.csv")[..]).into_deserialize();
    rows.collect::<Result<_, _>>().expect("the built-in table is valid")
});

fn hardware(instance_type: &str) -> Option<&'static Hardware> {
    HARDWARE.iter().find(|row| instance_type == row.types || instance_type.split('.').next() == Some(&row.types))
}

/// Returns a name that is equal for types whose devices differ only in their number.
pub fn model(instance_type: &str) -> &'static str {
    hardware(instance_type).map_or("", |row| &row.types)
}

/// The setting `consumableShares` of NVIDIA's driver, which lets several claims have one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConsumableShares {
    #[default]
    Disabled,
    Count(u32),
    Memory,
    Unlimited,
}

impl FromStr for ConsumableShares {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.trim(), text.trim().parse()) {
            ("" | "disabled", _) => Ok(Self::Disabled),
            ("memory", _) => Ok(Self::Memory),
            ("unlimited", _) => Ok(Self::Unlimited),
            (_, Ok(count @ 1..)) => Ok(Self::Count(count)),
            _ => Err(format!("is {text:.63?}, which is not a number above zero, memory, unlimited or disabled")),
        }
    }
}

fn text(value: &str) -> DeviceAttribute {
    DeviceAttribute::String(value.to_owned())
}

fn device(name: String, attributes: impl IntoIterator<Item = (&'static str, DeviceAttribute)>) -> Device {
    let attributes = attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    Device { name, attributes, ..Device::default() }
}

fn divisible(value: Quantity, default: Quantity, step: Quantity) -> DeviceCapacity {
    let valid_range = Some(CapacityRange { min: default.min(step), max: Some(value), step: Some(step) });
    let policy = CapacityRequestPolicy { default: Some(default), valid_range, ..CapacityRequestPolicy::default() };
    DeviceCapacity { value, request_policy: Some(policy) }
}

fn gpu_capacity(memory: Option<Quantity>, shares: ConsumableShares) -> impl Iterator<Item = (String, DeviceCapacity)> {
    let memory = memory.map(|value| match shares {
        ConsumableShares::Disabled => DeviceCapacity { value, request_policy: None },
        ConsumableShares::Memory => divisible(value, value, MEBIBYTE),
        ConsumableShares::Count(_) | ConsumableShares::Unlimited => divisible(value, Quantity::ZERO, MEBIBYTE),
    });
    let one = Quantity::from_units(1);
    let shares = match shares {
        ConsumableShares::Count(count) => Some(divisible(Quantity::from_units(count.into()), one, one)),
        _ => None,
    };
    [("memory", memory), ("shares", shares)]
        .into_iter()
        .filter_map(|(name, capacity)| Some((name.to_owned(), capacity?)))
}

/// Of a type that the table lacks, nothing is known but that it has so many GPUs.
pub fn gpus(instance_type: &str, count: usize, shares: ConsumableShares) -> DevicePool {
    use DeviceAttribute::{Unknown, Version};
    let row = hardware(instance_type);
    let alike = || Unknown(Some(0));
    let gpu = |index: usize| {
        let attributes = [
            ("type", text("gpu")),
            ("productName", row.map_or_else(alike, |row| text(&row.product_name))),
            ("brand", row.map_or_else(alike, |row| text(&row.brand))),
            ("architecture", row.map_or_else(alike, |row| text(&row.architecture))),
            ("cudaComputeCapability", row.map_or_else(alike, |row| Version(row.cuda_compute_capability.clone()))),
            ("driverVersion", alike()),
            ("cudaDriverVersion", alike()),
            ("addressingMode", alike()),
            ("uuid", Unknown(Some(index))),
            ("resource.kubernetes.io/pciBusID", Unknown(Some(index))),
            ("resource.kubernetes.io/numaNode", Unknown(None)),
            (PCIE_ROOT, Unknown(row.map(|row| index / row.gpus_per_pcie_root))),
        ];
        // Without its memory, a GPU that is shared by memory would seem to have no end.
        let is_shared = shares != ConsumableShares::Disabled && (row.is_some() || shares != ConsumableShares::Memory);
        Device {
            capacity: gpu_capacity(row.map(|row| row.memory), shares).collect(),
            allow_multiple_allocations: is_shared,
            ..device(format!("gpu-{index}"), attributes.into_iter().chain(row.is_none().then(|| ("memory", alike()))))
        }
    };
    DevicePool::new(GPU_DRIVER, "", (0..count).map(gpu).collect())
}

/// The EFAs take their PCIe roots from `gpus`, which may be predicted or come from a real node.
pub fn efas(instance_type: &str, count: usize, gpus: Option<&DevicePool>) -> DevicePool {
    use DeviceAttribute::{Bool, Unknown};
    let row = hardware(instance_type);
    let root = |index: usize| {
        let is_whole =
            |gpus: &DevicePool| gpus.devices().iter().all(|it| it.attributes.get("type") == Some(&text("gpu")));
        let gpus = gpus.filter(|gpus| is_whole(gpus))?;
        if row?.efas_on_those_roots != Some(count) {
            return None;
        }
        let mut roots: Vec<&DeviceAttribute> = Vec::new();
        for root in gpus.devices().iter().filter_map(|gpu| gpu.attributes.get(PCIE_ROOT)) {
            if !roots.contains(&root) {
                roots.push(root);
            }
        }
        roots.get(index * roots.len() / count).copied().cloned()
    };
    let efa = |index: usize| {
        let attributes = [
            ("pciDevice", text("Elastic Fabric Adapter (EFA)")),
            ("pciVendor", text("Amazon.com, Inc.")),
            ("rdma", row.and_then(|row| row.efa_has_rdma).map_or(Unknown(Some(0)), Bool)),
            ("pciSubsystem", Unknown(Some(0))),
            ("pciAddress", Unknown(Some(index))),
            ("rdmaDevice", Unknown(Some(index))),
            ("numaNode", Unknown(None)),
            (PCIE_ROOT, root(index).unwrap_or(Unknown(None))),
        ];
        device(format!("efa-{index}"), attributes)
    };
    DevicePool::new(EFA_DRIVER, "", (0..count).map(efa).collect())
}
