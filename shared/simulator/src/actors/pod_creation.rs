//! What every controller does to make a pod from its template.

use serde_json::{Value, json};
use tenon_api::k8s::ObjectKey;
use tenon_engine::ports::object::Kind;

use crate::kubernetes::api::merge;
use crate::kubernetes::workloads::uid_of;
use crate::world::World;

impl World {
    /// A pod whose template has no name gets its owner's, with a number.
    pub(super) fn create_pod(&mut self, kind: &str, owner: &ObjectKey, mut pod: Value) {
        self.pods_made += 1;
        let numbered = || format!("{}-{}", owner.name, self.pods_made);
        let name = pod["metadata"]["name"].as_str().map_or_else(numbered, str::to_owned);
        for volume in pod["spec"]["volumes"].as_array().into_iter().flatten() {
            let template = &volume["ephemeral"]["volumeClaimTemplate"];
            if let Some(volume) = volume["name"].as_str()
                && template.is_object()
            {
                self.create_volume_claim(&ObjectKey::new(&owner.namespace, &format!("{name}-{volume}")), template);
            }
        }
        let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
        let reference = json!({
            "apiVersion": version, "kind": kind, "name": owner.name, "uid": uid_of(kind, owner), "controller": true,
        });
        merge(
            &mut pod["metadata"],
            &json!({"name": name, "namespace": owner.namespace, "ownerReferences": [reference]}),
        );
        self.api.create(Kind::Pod, pod).ok();
    }

    /// A claim that exists is left as it is.
    pub(super) fn create_volume_claim(&mut self, key: &ObjectKey, template: &Value) {
        let claim = json!({"metadata": {"name": key.name, "namespace": key.namespace}, "spec": template["spec"]});
        self.api.create(Kind::PersistentVolumeClaim, claim).ok();
    }
}
