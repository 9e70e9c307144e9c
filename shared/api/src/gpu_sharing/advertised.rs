//! The resources that NVIDIA's device plugin advertises for a node, and the labels that GPU feature discovery gives it.

use super::declaration::{GpuSharing, MigStrategy};
use super::models::Model;
use crate::k8s::Node;
use crate::labels::{GPU_COUNT, GPU_MANUFACTURER, GPU_MEMORY, GPU_NAME};
use crate::{InstanceTypes, Labels, Quantity, Resources};

pub const GPU: &str = "nvidia.com/gpu";
const RENAMED_GPU: &str = "nvidia.com/gpu.shared";
const MIG_PREFIX: &str = "nvidia.com/mig-";
const MIG_CAPABLE: &str = "nvidia.com/mig.capable";
const MIG_STRATEGY: &str = "nvidia.com/mig.strategy";
/// These follow `nvidia.com/gpu.` in the keys of labels.
const GPU_FEATURES: [&str; 7] =
    ["count", "replicas", "sharing-strategy", "product", "family", "compute.major", "compute.minor"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advertised {
    pub resources: Resources,
    pub labels: Labels,
}

pub fn is_gpu_resource(name: &str) -> bool {
    name == GPU || name == RENAMED_GPU || name.starts_with(MIG_PREFIX)
}

/// Returns whether this is a label of GPU feature discovery that follows from a declaration.
pub fn is_discovered_label(key: &str) -> bool {
    let feature = key.strip_prefix(GPU).and_then(|rest| rest.strip_prefix('.'));
    feature.is_some_and(|feature| GPU_FEATURES.contains(&feature))
        || key.starts_with(MIG_PREFIX)
        || [MIG_CAPABLE, MIG_STRATEGY].contains(&key)
}

/// Returns how many NVIDIA GPUs an instance with these well-known labels has, or `None` if it has no such hardware.
pub fn whole_gpus(labels: &Labels) -> Option<u16> {
    if labels.get(GPU_MANUFACTURER)? == "nvidia" { labels.get(GPU_COUNT)?.parse().ok() } else { None }
}

/// Replaces the GPUs and shares of GPUs in one list with those of another.
pub fn replace_gpus(resources: &mut Resources, with: &Resources) {
    resources.0.retain(|name, _| !is_gpu_resource(name));
    gpus_in(with).for_each(|(name, amount)| resources.set(name, amount));
}

/// A kubelet goes on listing a resource that its plugin has dropped, with zero.
fn gpus_in(resources: &Resources) -> impl Iterator<Item = (&str, Quantity)> {
    resources.iter().filter(|(name, amount)| is_gpu_resource(name) && !amount.is_zero())
}

/// Capacity counts unhealthy devices too, so it shows how the plugin is configured.
fn reported_by(node: &Node) -> Resources {
    let status = &node.status;
    gpus_in(if status.capacity.is_empty() { &status.allocatable } else { &status.capacity }).collect()
}

fn in_words(resources: &Resources) -> String {
    let each: Vec<String> = resources.iter().map(|(name, amount)| format!("{} {name}", amount.units())).collect();
    if each.is_empty() { "no GPU".to_owned() } else { each.join(" and ") }
}

impl Advertised {
    /// Says what the Node offers instead, if that is less of any resource.
    pub fn shortfall_of(&self, node: &Node) -> Option<String> {
        let reported = reported_by(node);
        (!self.resources.fits_in(&reported)).then(|| {
            format!("the Node offers {}, where its pool declares {}", in_words(&reported), in_words(&self.resources))
        })
    }

    /// Returns whether the Node has exactly these resources.
    pub fn is_reported_by(&self, node: &Node) -> bool {
        self.resources == reported_by(node)
    }

    fn label(&mut self, resource: &str, feature: &str, value: impl ToString) {
        self.labels.insert(format!("{resource}.{feature}"), value.to_string());
    }
}

impl GpuSharing {
    /// Returns what a node with these well-known labels will have. That is nothing if it has no NVIDIA GPU.
    ///
    /// # Errors
    /// Says why its GPU cannot be shared in this way.
    pub fn advertised(&self, labels: &Labels) -> Result<Advertised, String> {
        let mut all = Advertised::default();
        let Some(gpus) = whole_gpus(labels).map(u32::from) else { return Ok(all) };
        if gpus == 0 {
            return Err("it has only a part of a GPU".to_owned());
        }
        let name = labels.get(GPU_NAME).map_or("", String::as_str);
        let model = Model::find(name, labels.get(GPU_MEMORY).map(String::as_str));
        let product = model.and_then(|model| model.product);
        if let Some(model) = model {
            all.label(GPU, "family", model.family);
            all.label(GPU, "compute.major", model.compute_capability.0);
            all.label(GPU, "compute.minor", model.compute_capability.1);
            all.labels.insert(MIG_CAPABLE.to_owned(), (!model.profiles.is_empty()).to_string());
        }
        let Some((layout, strategy)) = &self.mig else {
            self.add_devices(&mut all, GPU, gpus, product.map(str::to_owned));
            return Ok(all);
        };
        let model = model.ok_or_else(|| format!("Tenon knows no MIG profiles of its GPU, the {name}"))?;
        for (profile, count) in layout.on(model).map_err(|why| format!("its GPU, the {name}, {why}"))? {
            let resource = match strategy {
                MigStrategy::Single => GPU.to_owned(),
                MigStrategy::Mixed => format!("{MIG_PREFIX}{profile}"),
            };
            self.add_devices(&mut all, &resource, gpus * count, product.map(|it| format!("{it}-MIG-{profile}")));
        }
        if *strategy == MigStrategy::Mixed {
            // These labels go on describing the GPUs themselves, which no pod can have.
            all.label(GPU, "count", gpus);
            all.label(GPU, "replicas", 0);
            all.label(GPU, "sharing-strategy", "none");
            product.into_iter().for_each(|product| all.label(GPU, "product", product));
        }
        let strategy = if *strategy == MigStrategy::Mixed { "mixed" } else { "single" };
        all.labels.insert(MIG_STRATEGY.to_owned(), strategy.to_owned());
        Ok(all)
    }

    fn add_devices(&self, all: &mut Advertised, resource: &str, count: u32, product: Option<String>) {
        let (replicas, strategy, resource_suffix, product_suffix) = match self.time_slicing {
            None => (1, "none", "", ""),
            Some(slicing) if slicing.is_renamed => (slicing.replicas, "time-slicing", ".shared", ""),
            Some(slicing) => (slicing.replicas, "time-slicing", "", "-SHARED"),
        };
        let shares = Quantity::from_units(i64::from(count) * i64::from(replicas));
        all.resources.set(&format!("{resource}{resource_suffix}"), shares);
        all.label(resource, "count", count);
        all.label(resource, "replicas", replicas);
        all.label(resource, "sharing-strategy", strategy);
        product.into_iter().for_each(|product| all.label(resource, "product", product + product_suffix));
    }

    /// Puts the shares in place of the GPUs of a node with these labels. Its capacity, which the pool's limits count,
    /// keeps the whole GPUs under `nvidia.com/gpu`. Returns the labels that the node will get.
    pub fn resize(
        &self,
        labels: &Labels,
        capacity: &mut Resources,
        allocatable: &mut Resources,
    ) -> Result<Labels, String> {
        let advertised = self.advertised(labels)?;
        if let Some(gpus) = whole_gpus(labels) {
            replace_gpus(allocatable, &advertised.resources);
            replace_gpus(capacity, &advertised.resources);
            capacity.set(GPU, Quantity::from_units(gpus.into()));
        }
        Ok(advertised.labels)
    }

    /// Returns a class's types as a pool with this declaration runs them. One whose GPU cannot be shared in this way
    /// has no available offering, and stays listed for the prices of its running nodes.
    pub fn applied_to(&self, of_class: &InstanceTypes) -> InstanceTypes {
        let mut all = of_class.clone();
        for one in &mut all.types {
            match self.resize(&one.labels, &mut one.capacity, &mut one.allocatable) {
                Ok(labels) => one.labels.extend(labels),
                Err(_) => one.offerings.iter_mut().for_each(|offering| offering.available = false),
            }
        }
        all
    }
}
