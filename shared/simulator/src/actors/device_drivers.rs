//! DRA drivers, which publish a node's devices some time after it has joined. They run if there is a DeviceClass.

use serde_json::{Value, json};
use tenon_api::k8s::DeviceAttribute;
use tenon_api::labels;
use tenon_devices::DevicePool;
use tenon_devices::predict::{self, GPU_DRIVER};
use tenon_engine::ports::object::{Kind, Object};

use crate::ec2::Machine;
use crate::kubernetes::api::Changed;
use crate::world::World;

impl World {
    /// Also takes the resources that a DeviceClass backs out of the Node, since no device plugin runs for those.
    pub(super) fn start_device_drivers(&mut self, machine: &Machine, node: &mut Value) {
        let classes = self.api.device_classes();
        if classes.is_empty() {
            return;
        }
        let pools = self.devices_of(machine);
        let drivers: Vec<&str> = pools.iter().filter_map(|pool| pool["driver"].as_str()).collect();
        let has_driver = |resource: &str| match resource {
            predict::GPU_RESOURCE => drivers.contains(&GPU_DRIVER),
            _ => true,
        };
        for list in ["capacity", "allocatable"] {
            if let Some(resources) = node["status"][list].as_object_mut() {
                resources.retain(|name, _| classes.backing(name).is_none() || !has_driver(name));
            }
        }
        let (id, name) = (machine.instance.id.clone(), machine.node_name());
        let Some(delay) = self.device_drivers.delay else { return };
        self.after(delay, move |world| {
            if world.is_running(&id) && world.api.node(&name).is_some() {
                pools.into_iter().enumerate().for_each(|(index, pool)| world.publish(&name, index, pool));
            }
        });
    }

    /// Each is a [`DevicePool`] as JSON, which is most of a slice's spec.
    fn devices_of(&self, machine: &Machine) -> Vec<Value> {
        let instance_type = &machine.instance.instance_type;
        let is_given = |pool: &str, kind: &str| kind == instance_type && ["", machine.pool()].contains(&pool);
        let given = self.device_drivers.given.iter().filter(|it| is_given(&it.node_pool, &it.instance_type));
        let mut pools: Vec<&DevicePool> = given.flat_map(|it| &it.pools).map(AsRef::as_ref).collect();
        let spec = self.region.catalog().spec(instance_type);
        let gpus = spec.iter().flat_map(|spec| &spec.gpus).filter(|gpu| gpu.maker.eq_ignore_ascii_case("NVIDIA"));
        let class = machine.instance.tags.get(labels::NODE_CLASS).and_then(|name| self.api.get(Kind::NodeClass, name));
        let shares = class.and_then(|it| it.json["metadata"]["annotations"][labels::CONSUMABLE_SHARES].as_str());
        let shares = shares.and_then(|text| text.parse().ok()).unwrap_or_default();
        let pool = self.api.get(Kind::NodePool, machine.pool()).map(|stored| &stored.object);
        let has_plugin = matches!(pool, Some(Object::NodePool(pool)) if pool.shares_gpus());
        let count = if has_plugin { 0 } else { gpus.map(|gpu| gpu.count as usize).sum() };
        let gpus = predict::gpus(instance_type, count, shares);
        let real_gpus = pools.iter().copied().find(|pool| pool.driver() == GPU_DRIVER);
        let efas = predict::efas(instance_type, machine.efas, real_gpus.or(Some(&gpus)));
        for predicted in [&gpus, &efas] {
            if !predicted.devices().is_empty() && pools.iter().all(|pool| pool.driver() != predicted.driver()) {
                pools.push(predicted);
            }
        }
        pools.into_iter().map(|pool| with_real_values(pool, &machine.instance.id)).collect()
    }

    fn publish(&mut self, node: &str, index: usize, mut spec: Value) {
        let name = format!("{node}-{index}");
        (spec["nodeName"], spec["pool"]) = (json!(node), json!({"name": name, "resourceSliceCount": 1}));
        self.api.apply(Kind::ResourceSlice, &json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// A slice goes with its Node.
    pub(crate) fn collect_slices(&mut self, changed: &Changed) {
        let is_gone = |node: &str| changed.nodes.contains(node) && self.api.node(node).is_none();
        let slices = self.api.list(Kind::ResourceSlice);
        let orphans = slices.filter(|(_, slice)| slice.json["spec"]["nodeName"].as_str().is_some_and(is_gone));
        for name in orphans.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.api.remove(Kind::ResourceSlice, &name);
        }
    }
}

/// Makes up a value for each attribute that a prediction leaves unknown.
fn with_real_values(pool: &DevicePool, instance: &str) -> Value {
    let (mut spec, mut devices) = (json!(pool), pool.devices().to_vec());
    for (name, value) in devices.iter_mut().flat_map(|device| &mut device.attributes) {
        *value = match &*value {
            DeviceAttribute::Unknown(_) if name.ends_with("Version") => DeviceAttribute::Version("1.0.0".to_owned()),
            DeviceAttribute::Unknown(Some(number)) if name == "uuid" => {
                DeviceAttribute::String(format!("{instance}-{number}"))
            }
            DeviceAttribute::Unknown(Some(number)) => DeviceAttribute::String(number.to_string()),
            known => known.clone(),
        };
    }
    spec["devices"] = json!(devices);
    spec
}
