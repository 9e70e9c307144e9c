//! The devices that one driver publishes together, which Kubernetes calls a pool.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tenon_api::k8s::{CounterSet, Device, DeviceAttribute, DeviceTaint, ResourceSlice};

use crate::selector::{Selector, Verdict, make_room};

/// An attribute with one of these in its name is taken to differ from node to node.
const IDENTIFIERS: [&str; 6] = ["uuid", "guid", "serial", "ipv4", "ipv6", "macaddr"];
const MAX_CACHED_SELECTORS: usize = 1024;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DevicePool {
    driver: String,
    name: String,
    devices: Vec<Device>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shared_counters: Vec<CounterSet>,
    /// What each expression has said of the devices.
    #[serde(skip)]
    verdicts: Mutex<FxHashMap<String, Arc<[Verdict]>>>,
}

impl PartialEq for DevicePool {
    fn eq(&self, other: &Self) -> bool {
        (&self.driver, &self.name, &self.devices, &self.shared_counters)
            == (&other.driver, &other.name, &other.devices, &other.shared_counters)
    }
}

/// Any other effect is ignored, as Kubernetes asks.
pub(crate) fn repels(taint: &DeviceTaint) -> bool {
    matches!(&*taint.effect, "NoSchedule" | "NoExecute")
}

impl DevicePool {
    pub fn new(driver: &str, name: &str, devices: Vec<Device>) -> Self {
        Self { driver: driver.to_owned(), name: name.to_owned(), devices, ..Self::default() }
    }

    /// Returns the pools of one node's slices. Only a pool's newest generation counts, and only once it is complete.
    pub fn from_slices<'a>(slices: impl IntoIterator<Item = &'a ResourceSlice>) -> Vec<Self> {
        let mut by_pool: BTreeMap<(&str, &str), Vec<&ResourceSlice>> = BTreeMap::new();
        for slice in slices {
            by_pool.entry((&slice.spec.driver, &slice.spec.pool.name)).or_default().push(slice);
        }
        let complete = |((driver, name), mut slices): ((&str, &str), Vec<&ResourceSlice>)| {
            let newest = slices.iter().map(|slice| &slice.spec.pool).max_by_key(|pool| pool.generation)?;
            slices.retain(|slice| slice.spec.pool.generation == newest.generation);
            slices.sort_by_key(|slice| &slice.metadata.name);
            (slices.len() as i64 >= newest.resource_slice_count).then(|| Self {
                shared_counters: slices.iter().flat_map(|slice| slice.spec.shared_counters.clone()).collect(),
                ..Self::new(driver, name, slices.iter().flat_map(|slice| slice.spec.devices.clone()).collect())
            })
        };
        by_pool.into_iter().filter_map(complete).collect()
    }

    pub fn driver(&self) -> &str {
        &self.driver
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub(crate) fn shared_counters(&self) -> &[CounterSet] {
        &self.shared_counters
    }

    pub fn has_untainted_device(&self) -> bool {
        self.devices.iter().any(|device| !device.taints.iter().any(repels))
    }

    /// Returns what the next node of the same kind can be expected to publish: no taints, and identifiers of its own.
    #[must_use]
    pub fn on_another_node(&self) -> Self {
        let mut devices = self.devices.clone();
        let mut seen: Vec<DeviceAttribute> = Vec::new();
        for device in &mut devices {
            device.taints.clear();
            for (_, value) in device.attributes.iter_mut().filter(|(name, _)| is_identifier(name)) {
                let number = seen.iter().position(|known| known == value).unwrap_or(seen.len());
                seen.push(std::mem::replace(value, DeviceAttribute::Unknown(Some(number))));
            }
        }
        Self { shared_counters: self.shared_counters.clone(), ..Self::new(&self.driver, "", devices) }
    }

    /// The name must have its domain, which a device may leave out if that is the driver's.
    pub(crate) fn attribute(&self, device: usize, name: &str) -> Option<&DeviceAttribute> {
        let attributes = &self.devices[device].attributes;
        attributes.get(name).or_else(|| attributes.get(name.strip_prefix(&self.driver)?.strip_prefix('/')?))
    }

    pub(crate) fn verdicts(&self, expression: &str) -> Arc<[Verdict]> {
        let mut cache = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache.get(expression) {
            return Arc::clone(known);
        }
        make_room(&mut cache, MAX_CACHED_SELECTORS);
        let verdicts = match Selector::compile(expression) {
            Ok(selector) => selector.evaluate(&self.driver, &self.devices),
            Err(problem) => vec![Verdict::Error(format!("it {problem}").into()); self.devices.len()],
        };
        Arc::clone(cache.entry(expression.to_owned()).or_insert(verdicts.into()))
    }
}

fn is_identifier(attribute: &str) -> bool {
    let id = attribute.rsplit('/').next().unwrap_or(attribute).to_ascii_lowercase();
    id == "mac" || IDENTIFIERS.iter().any(|word| id.contains(word))
}
