//! Loads the objects of dynamic resource allocation.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;
use tenon_api::k8s::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use tenon_api::{EC2NodeClass, labels};
use tenon_planner::{LearnedDevices, Snapshot};

use super::objects::{Objects, manifests};
use crate::error::BadInput;
use crate::output;

manifests!(DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice);

/// The nodes must be in the snapshot already.
pub fn load(objects: &Objects, now: Timestamp, snapshot: &mut Snapshot) -> Result<(), BadInput> {
    for class in classes(objects)? {
        snapshot.set_device_class(class);
    }
    for claim in objects.valid("ResourceClaim", |_| Vec::new())? {
        snapshot.set_resource_claim(claim);
    }
    for template in objects.valid("ResourceClaimTemplate", |_| Vec::new())? {
        snapshot.set_resource_claim_template(template);
    }
    for slice in objects.valid("ResourceSlice", |_| Vec::new())? {
        snapshot.set_resource_slice(slice);
    }
    let node_classes = objects.each::<EC2NodeClass>("EC2NodeClass").flatten().map(|(_, class)| class.metadata);
    let shares = node_classes.filter_map(|mut it| Some((it.name, it.annotations.remove(labels::CONSUMABLE_SHARES)?)));
    snapshot.set_consumable_shares(shares.collect());
    snapshot.set_learned_devices(learned(objects, snapshot, now));
    if !objects.has_any("DeviceClass") && asks_for_devices(objects) {
        output::warn("the input has no DeviceClass, so those of NVIDIA's driver and the EFA driver are assumed");
    }
    Ok(())
}

/// What the input's nodes publish, and what Tenon's table has for types of which the input has no node.
pub fn learned(objects: &Objects, snapshot: &Snapshot, now: Timestamp) -> Vec<LearnedDevices> {
    let stored = objects.stored_devices.iter().filter(|it| snapshot.lapse_of(it).is_none_or(|time| now < time));
    let all = stored.cloned().chain(snapshot.published_devices(now));
    all.map(|it| (it.name(), it)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// A cluster that has such an object and no class really has none.
fn asks_for_devices(objects: &Objects) -> bool {
    !objects.has_live_objects() && (objects.has_any("ResourceClaim") || objects.has_any("ResourceClaimTemplate"))
}

/// An application's manifests seldom include the cluster's classes, so those that the drivers install stand in.
pub fn classes(objects: &Objects) -> Result<Vec<DeviceClass>, BadInput> {
    if objects.has_any("DeviceClass") || !asks_for_devices(objects) {
        return objects.valid("DeviceClass", |_| Vec::new());
    }
    let class = |name: &str, driver: &str, condition: &str| {
        let expression = format!("device.driver == '{driver}' && device.attributes['{driver}'].{condition}");
        json!({"metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": expression}}]}})
    };
    let mut assumed = json!([
        class("gpu.nvidia.com", "gpu.nvidia.com", "type == 'gpu'"),
        class("efa.networking.k8s.aws", "dra.net", "pciDevice == 'Elastic Fabric Adapter (EFA)'"),
    ]);
    assumed[0]["spec"]["extendedResourceName"] = json!("nvidia.com/gpu");
    Ok(serde_json::from_value(assumed).expect("the assumed classes are valid"))
}
