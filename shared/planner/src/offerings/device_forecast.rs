//! The devices that DRA drivers will publish on a pool's new nodes.

use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tenon_api::{InstanceType, labels};
use tenon_devices::DevicePool;
use tenon_devices::predict::{self, ConsumableShares, EFA_DRIVER, EFA_RESOURCE, GPU_DRIVER, GPU_RESOURCE};

use crate::Pool;

/// What one driver has published on the newest node of one pool and instance type. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LearnedDevices {
    /// It is empty for a node outside every pool.
    pub node_pool: String,
    pub instance_type: String,
    pub driver: String,
    pub published_at: Timestamp,
    pub pools: Vec<Arc<DevicePool>>,
}

impl LearnedDevices {
    /// No two entries that are in force have the same.
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.node_pool, self.instance_type, self.driver)
    }
}

/// Returns how many devices of the driver Tenon can predict on the type.
pub(crate) fn predicted_count(instance_type: &InstanceType, driver: &str) -> usize {
    let resource = match driver {
        _ if instance_type.labels.get(labels::OS).is_some_and(|os| os == "windows") => return 0,
        GPU_DRIVER => GPU_RESOURCE,
        EFA_DRIVER => EFA_RESOURCE,
        _ => return 0,
    };
    usize::try_from(instance_type.capacity.get(resource).units()).unwrap_or(0)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceForecast {
    /// Each distinct set of devices. Types share one, so that a claim is tried only once for all of them.
    inventories: Vec<Vec<Arc<DevicePool>>>,
    /// The index of each instance type's inventory.
    by_type: Vec<usize>,
    /// Why no GPU is predicted, if the pool's types have some.
    pub caveat: Option<String>,
}

impl DeviceForecast {
    /// `shares` is the annotation of the pool's class.
    pub fn new(pool: &Pool, learned: &[LearnedDevices], shares: Option<&String>) -> Self {
        let shares = shares.map_or(Ok(ConsumableShares::Disabled), |text| text.parse());
        let shares = shares.map_err(|problem| format!("{} of its EC2NodeClass {problem}", labels::CONSUMABLE_SHARES));
        let shares = match pool.object.shares_gpus() {
            true => Err("the pool shares its GPUs through the device plugin".to_owned()),
            false => shares,
        };
        let mut forecast = Self { caveat: shares.clone().err(), ..Self::default() };
        let mut known = FxHashMap::default();
        for instance_type in &pool.instance_types.types {
            let is_relevant = |it: &&LearnedDevices| {
                it.instance_type == instance_type.name && [&*pool.object.metadata.name, ""].contains(&&*it.node_pool)
            };
            let seen: Vec<&LearnedDevices> = learned.iter().filter(is_relevant).collect();
            let counts = [GPU_DRIVER, EFA_DRIVER].map(|driver| predicted_count(instance_type, driver));
            let model = if seen.is_empty() { predict::model(&instance_type.name) } else { &instance_type.name };
            let index = *known.entry((model, counts)).or_insert_with(|| {
                forecast.inventories.push(inventory(&instance_type.name, counts, shares.as_ref().ok(), &seen));
                forecast.inventories.len() - 1
            });
            forecast.by_type.push(index);
        }
        forecast
    }

    /// Returns a number that is equal for types with the same devices.
    pub fn inventory_id(&self, instance_type: usize) -> usize {
        self.by_type[instance_type]
    }

    pub fn on(&self, instance_type: usize) -> impl Iterator<Item = &DevicePool> {
        self.inventories[self.by_type[instance_type]].iter().map(Arc::as_ref)
    }
}

/// For each driver the pool's own nodes count first, then the prediction, and then nodes outside every pool. Another
/// pool's nodes never count, since a driver often runs in some pools only, or is set up differently in each.
fn inventory(
    instance_type: &str,
    [gpus, efas]: [usize; 2],
    shares: Option<&ConsumableShares>,
    seen: &[&LearnedDevices],
) -> Vec<Arc<DevicePool>> {
    let of = |pools: &[Arc<DevicePool>], driver: &str| pools.iter().find(|pool| pool.driver() == driver).cloned();
    let (outside, own): (Vec<&LearnedDevices>, Vec<_>) = seen.iter().partition(|it| it.node_pool.is_empty());
    let mut pools: Vec<_> = own.iter().flat_map(|it| it.pools.iter().cloned()).collect();
    if let (1.., Some(shares), None) = (gpus, shares, of(&pools, GPU_DRIVER)) {
        pools.push(Arc::new(predict::gpus(instance_type, gpus, *shares)));
    }
    if efas > 0 && of(&pools, EFA_DRIVER).is_none() {
        pools.push(Arc::new(predict::efas(instance_type, efas, of(&pools, GPU_DRIVER).as_deref())));
    }
    for learned in outside.into_iter().filter(|it| gpus == 0 || it.driver != GPU_DRIVER) {
        if of(&pools, &learned.driver).is_none() {
            pools.extend(learned.pools.iter().cloned());
        }
    }
    pools.sort_by(|a, b| a.driver().cmp(b.driver()));
    pools
}
