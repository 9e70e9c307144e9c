//! NVIDIA's device plugin and GPU feature discovery, and a device plugin for Nitro Enclaves.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tenon_api::gpu_sharing::{GpuSharing, is_discovered_label, is_gpu_resource};
use tenon_api::k8s::Node;
use tenon_api::requirements::Requirements;
use tenon_api::{Resources, enclaves, labels};
use tenon_engine::ports::object::{Kind, Object};

use crate::plugins::GpuSetup;
use crate::world::World;

impl World {
    pub(crate) fn run_device_plugins(&mut self) {
        if self.plugins.gpu_setups.is_empty() && self.plugins.with_enclaves.is_empty() {
            return;
        }
        // The plugins learn the hardware from the labels that a node gets as it registers.
        let is_registered = |node: &&Arc<Node>| node.metadata.label(labels::REGISTERED).is_some();
        for node in self.api.nodes().filter(is_registered).cloned().collect::<Vec<_>>() {
            self.advertise_gpus(&node);
            self.advertise_enclaves(&node);
        }
    }

    fn advertise_gpus(&mut self, node: &Node) {
        let selects = |setup: &&GpuSetup| node.metadata.label(&setup.label.0) == Some(&setup.label.1);
        let Some(setup) = self.plugins.gpu_setups.iter().find(selects).cloned() else { return };
        let is_due = self.has_come(node.metadata.creation_timestamp.unwrap_or_default() + setup.delay);
        let wanted = (if is_due { setup.sharing } else { GpuSharing::default() }, setup.has_feature_discovery);
        if self.plugins.in_effect.get(&node.metadata.uid) == Some(&wanted) {
            return;
        }
        let advertised = wanted.0.advertised(&node.metadata.labels).unwrap_or_default();
        // A kubelet keeps the name of a resource that its plugin has dropped.
        let dropped = node.status.capacity.iter().filter(|(name, _)| is_gpu_resource(name));
        let resources: Resources =
            dropped.map(|(name, _)| (name, Default::default())).chain(advertised.resources.iter()).collect();
        let stale = node.metadata.labels.keys().filter(|key| is_discovered_label(key));
        let mut found: Map<String, Value> = stale.map(|key| (key.clone(), Value::Null)).collect();
        if setup.has_feature_discovery {
            found.extend(advertised.labels.into_iter().map(|(key, value)| (key, json!(value))));
        }
        self.note(format_args!("{} advertises {}", node.metadata.name, json!(resources)));
        let patch = json!({"metadata": {"labels": found}, "status": {"capacity": resources, "allocatable": resources}});
        self.api.edit(Kind::Node, &node.metadata.name, &patch);
        self.plugins.in_effect.insert(node.metadata.uid.clone(), wanted);
    }

    /// It advertises what the NodeOverlays about enclaves promise, huge pages included, if the instance has enclaves.
    fn advertise_enclaves(&mut self, node: &Node) {
        let machine = self.ec2.machine_of(&node.metadata.name);
        if !machine.is_some_and(|machine| self.plugins.with_enclaves.contains(&machine.instance.id))
            || enclaves::are_requested(&node.status.capacity)
        {
            return;
        }
        let mut promised = Resources::default();
        for (_, stored) in self.api.list(Kind::NodeOverlay) {
            if let Object::NodeOverlay(overlay) = &stored.object
                && enclaves::are_requested(&overlay.spec.capacity)
                && Requirements::from(&overlay.spec.requirements[..]).matches(&node.metadata.labels)
            {
                promised.raise_to(&overlay.spec.capacity);
            }
        }
        if !promised.is_empty() {
            let patch = json!({"status": {"capacity": promised, "allocatable": promised}});
            self.api.edit(Kind::Node, &node.metadata.name, &patch);
        }
    }
}
