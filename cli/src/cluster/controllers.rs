//! Names the workload that a pod belongs to, by the ReplicaSets and Jobs in the input where it has them.

use std::collections::HashMap;

use tenon_api::WorkloadName;
use tenon_api::k8s::Pod;

use super::objects::Objects;
use super::workload::AnyObject;
use crate::error::BadInput;

/// The controller, if any, of each ReplicaSet and Job in the input.
pub struct Controllers(HashMap<WorkloadName, Option<WorkloadName>>);

impl Controllers {
    pub fn load(objects: &Objects) -> Result<Self, BadInput> {
        let mut controllers = HashMap::new();
        for kind in ["ReplicaSet", "Job"] {
            for AnyObject { metadata } in objects.all(kind)? {
                let owner = metadata.owner_references.iter().find(|owner| owner.controller);
                let owner = owner.map(|owner| WorkloadName::new(&owner.kind, &metadata.namespace, &owner.name));
                controllers.insert(WorkloadName::new(kind, &metadata.namespace, &metadata.name), owner);
            }
        }
        Ok(Self(controllers))
    }

    pub fn workload_of(&self, pod: &Pod) -> WorkloadName {
        let owner = pod.owner.as_ref().map(|owner| WorkloadName::new(&owner.kind, &pod.key.namespace, &owner.name));
        match owner.and_then(|owner| self.0.get_key_value(&owner)) {
            Some((owner, controller)) => controller.as_ref().unwrap_or(owner).clone(),
            None => pod.workload(),
        }
    }
}
