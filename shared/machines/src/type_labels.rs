//! The well-known labels that follow from an instance type's hardware.

use tenon_api::{Labels, labels};

use crate::{Device, Feature, InstanceSpec};

pub(crate) const PREFIX: &str = "karpenter.k8s.aws/instance-";
pub(crate) const ACCELERATOR_COUNT: &str = "karpenter.k8s.aws/instance-accelerator-count";
pub(crate) const PLACEMENT_GROUP: &str = "karpenter.k8s.aws/placement-group-id";
pub(crate) const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";

pub(crate) fn of(spec: &InstanceSpec) -> Labels {
    let (family, size) = spec.name.split_once('.').unwrap_or((&spec.name, ""));
    let (category, generation) = category_and_generation(family);
    let text = |value: &str| (!value.is_empty()).then(|| slug(value));
    let number = |value: u32| (value > 0).then(|| value.to_string());
    let (gpu, accelerator) = (single_model(&spec.gpus), single_model(&spec.accelerators));
    let hardware = [
        ("family", text(family)),
        ("size", text(size)),
        ("category", text(category)),
        ("generation", text(generation)),
        ("capability-flex", Some(family.contains("-flex").to_string())),
        ("cpu", number(spec.cpus)),
        ("memory", number(spec.memory_mib)),
        ("cpu-manufacturer", text(&spec.cpu_maker)),
        ("cpu-sustained-clock-speed-mhz", Some(spec.cpu_mhz.to_string())),
        ("hypervisor", Some(spec.hypervisor.clone())),
        ("encryption-in-transit-supported", Some(spec.has(Feature::EncryptionInTransit).to_string())),
        ("ebs-bandwidth", number(spec.ebs_mbps)),
        ("network-bandwidth", number(spec.network_mbps)),
        ("local-nvme", if spec.has(Feature::LocalNvme) { number(spec.local_disk_gb) } else { None }),
        ("gpu-name", gpu.map(|gpu| slug(&gpu.name))),
        ("gpu-manufacturer", gpu.map(|gpu| slug(&gpu.maker))),
        ("gpu-count", gpu.map(|gpu| gpu.count.to_string())),
        ("gpu-memory", gpu.map(|gpu| gpu.memory_mib.to_string())),
        ("accelerator-name", accelerator.map(|device| slug(&device.name))),
        ("accelerator-manufacturer", accelerator.map(|device| slug(&device.maker))),
        ("accelerator-count", accelerator.map(|device| device.count.to_string())),
    ];
    let general = [
        (labels::INSTANCE_TYPE, spec.name.clone()),
        (labels::ARCH, spec.arch.as_str().to_owned()),
        (labels::NITRO_SANDBOX, spec.has(Feature::Enclaves).to_string()),
    ];
    let hardware = hardware.into_iter().filter_map(|(name, value)| value.map(|value| ([PREFIX, name].concat(), value)));
    hardware.chain(general.map(|(key, value)| (key.to_owned(), value))).collect()
}

/// One label cannot describe devices of several models.
fn single_model(devices: &[Device]) -> Option<&Device> {
    if let [device] = devices { Some(device) } else { None }
}

fn slug(text: &str) -> String {
    text.to_lowercase().replace(' ', "-")
}

/// Splits a family such as `m7i` into `m` and `7`. In `u-6tb1`, the generation follows the memory size.
fn category_and_generation(family: &str) -> (&str, &str) {
    let rest = family.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let category = family.strip_suffix(rest).unwrap_or(family);
    let rest = rest.strip_prefix('-').and_then(|rest| rest.split_once("tb")).map_or(rest, |(_, rest)| rest);
    (category, rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default())
}
