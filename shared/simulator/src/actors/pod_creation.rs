//! What every controller does to make a pod from its template.

use serde_json::{Value, json};
use tenon_api::k8s::ObjectKey;
use tenon_engine::ports::object::Kind;

use crate::kubernetes::api::{address, merge};
use crate::kubernetes::selectors::selector_kind_of;
use crate::kubernetes::workloads::uid_of;
use crate::world::World;

pub(super) const STATEFUL_REVISION: &str = "controller-revision-hash";

impl World {
    /// A pod whose template has no name gets its owner's, with a number.
    pub(super) fn create_pod(&mut self, kind: &str, owner: &ObjectKey, mut pod: Value) {
        self.pods_made += 1;
        self.show_selector(kind, owner, &pod);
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

    /// A controller selects by its pods' labels, except for a StatefulSet's revision. Only default constraints read this.
    fn show_selector(&mut self, controller: &str, key: &ObjectKey, pod: &Value) {
        let Some(kind) = selector_kind_of(controller) else { return };
        if self.api.scheduler.constraints().is_empty() || self.api.get(kind, &address(key)).is_some() {
            return;
        }
        let mut selector = json!({"matchLabels": pod["metadata"]["labels"]});
        merge(&mut selector, &json!({"matchLabels": {STATEFUL_REVISION: null}}));
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        self.api.apply(kind, &json!({"metadata": metadata, "spec": {"selector": selector}}));
    }

    /// A claim that exists is left as it is.
    pub(super) fn create_volume_claim(&mut self, key: &ObjectKey, template: &Value) {
        let claim = json!({"metadata": {"name": key.name, "namespace": key.namespace}, "spec": template["spec"]});
        self.api.create(Kind::PersistentVolumeClaim, claim).ok();
    }
}
