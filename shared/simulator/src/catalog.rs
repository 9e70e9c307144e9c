//! A region of two zones and four instance types.

use serde_json::json;
use tenon_api::{CapacityType, EC2NodeClass, labels};
use tenon_engine::ports::cloud::Instance;
use tenon_machines::{Catalog, Device, Feature, Image, InstanceSpec, ResolvedClass, Subnet};

use crate::region::{KubeletReport, Region};

pub const CLUSTER: &str = "simulated";
pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
/// Name, CPUs, GiB, GPUs and dollars an hour.
pub const TYPES: [(&str, u32, u32, u32, f64); 4] = [
    ("c5.large", 2, 4, 0, 0.085),
    ("c5.xlarge", 4, 8, 0, 0.17),
    ("m5.2xlarge", 8, 32, 0, 0.384),
    ("g4dn.xlarge", 4, 16, 1, 0.526),
];

const SPOT_SHARE: f64 = 0.4;

pub struct SmallRegion(Catalog);

impl Default for SmallRegion {
    fn default() -> Self {
        Self(catalog())
    }
}

impl Region for SmallRegion {
    fn catalog(&self) -> &Catalog {
        &self.0
    }

    fn look_up(&self, _: &EC2NodeClass, newest_image: &str) -> ResolvedClass {
        let subnet = |zone: &str| Subnet {
            id: format!("subnet-{zone}"),
            zone: zone.to_owned(),
            zone_id: format!("id-{zone}"),
            free_addresses: 4000,
            ..Subnet::default()
        };
        let images = vec![Image { id: newest_image.to_owned(), ..Image::default() }];
        ResolvedClass { subnets: ZONES.map(subnet).into(), images, ..ResolvedClass::default() }
    }

    /// GPUs come later, from a device plugin.
    fn kubelet_report(&self, instance: &Instance) -> KubeletReport {
        let (cpus, gibibytes) = size_of(&instance.instance_type);
        let mebibytes = gibibytes * 1024 * 94 / 100;
        let resources = |millicpus: u32, mebibytes: u32| {
            let (cpu, memory) = (format!("{millicpus}m"), format!("{mebibytes}Mi"));
            json!({"cpu": cpu, "memory": memory, "pods": "29", "ephemeral-storage": "17Gi"})
        };
        KubeletReport {
            labels: [(labels::OS, "linux"), (labels::ARCH, "amd64")]
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            capacity: resources(cpus * 1000, mebibytes),
            allocatable: resources((cpus * 1000).saturating_sub(70), mebibytes.saturating_sub(674)),
        }
    }
}

fn catalog() -> Catalog {
    let mut catalog = Catalog::default();
    for (name, cpus, gibibytes, gpus, price) in TYPES {
        let gpu = Device { name: "T4".to_owned(), maker: "NVIDIA".to_owned(), count: gpus, ..Device::default() };
        catalog.specs.push(InstanceSpec {
            name: name.to_owned(),
            cpus,
            memory_mib: gibibytes * 1024,
            hypervisor: "nitro".to_owned(),
            interfaces: 3,
            addresses_per_interface: 10,
            network_cards: 1,
            gpus: (gpus > 0).then_some(gpu).into_iter().collect(),
            features: [Feature::OnDemand, Feature::Spot]
                .into_iter()
                .chain((cpus >= 4).then_some(Feature::Enclaves))
                .collect(),
            ..InstanceSpec::default()
        });
        catalog.zones.insert(name.to_owned(), ZONES.map(str::to_owned).into());
        catalog.on_demand.insert(name.to_owned(), price);
        catalog.spot.insert(name.to_owned(), ZONES.map(|zone| (zone.to_owned(), price * SPOT_SHARE)).into());
    }
    catalog
}

pub fn price_of(instance: &Instance) -> f64 {
    let share = if instance.capacity_type == CapacityType::Spot { SPOT_SHARE } else { 1.0 };
    TYPES.iter().find(|row| row.0 == instance.instance_type).map_or(0.0, |row| row.4 * share)
}

/// What a gp3 volume of this size costs an hour more than the default one.
pub(crate) fn added_disk_price(gib: f64) -> f64 {
    (gib - 20.0).max(0.0) * 0.08 / 730.0
}

/// CPUs and GiB.
pub fn size_of(instance_type: &str) -> (u32, u32) {
    TYPES.iter().find(|row| row.0 == instance_type).map_or((0, 0), |row| (row.1, row.2))
}
