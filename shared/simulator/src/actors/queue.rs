//! A batch queue such as Kueue, which asks for a job's room and starts the job once that is there.

use serde_json::{Value, json};
use tenon_api::labels;
use tenon_api::provisioning_request::{ATOMIC_SCALE_UP, BOOKING_EXPIRED, PROVISIONED};
use tenon_engine::ports::object::Kind;

use crate::clock::seconds;
use crate::kubernetes::api::merge;
use crate::world::World;

impl World {
    /// Makes a PodTemplate and an atomic request of this name, with a merge patch applied to the request's spec.
    pub fn request_room(&mut self, name: &str, count: usize, mut template: Value, patch: &Value) {
        self.note(format_args!("{name} requests {count} of {template} with {patch}"));
        let metadata = json!({"name": name, "namespace": "default"});
        template["metadata"]["labels"]["app"] = json!(name);
        self.api.apply(Kind::PodTemplate, &json!({"metadata": metadata, "template": template}));
        let pod_sets = json!([{"podTemplateRef": {"name": name}, "count": count}]);
        let mut spec = json!({"provisioningClassName": ATOMIC_SCALE_UP, "podSets": pod_sets});
        merge(&mut spec, patch);
        self.api.apply(Kind::ProvisioningRequest, &json!({"metadata": metadata, "spec": spec}));
    }

    /// Deploys the pods of the request's first set as a workload of the request's name.
    pub fn consume_room(&mut self, name: &str) {
        let (Some(request), Some(stored)) = (self.api.request(name), self.api.get(Kind::PodTemplate, name)) else {
            return;
        };
        let mut template = stored.json["template"].clone();
        template["metadata"]["annotations"][labels::CONSUME_REQUEST[0]] = json!(name);
        if let Some(zone) = request.status.provisioning_class_details.get("zone") {
            template["spec"]["nodeSelector"][labels::ZONE] = json!(zone);
        }
        self.deploy(name, request.spec.pod_sets[0].count as usize, template);
    }

    /// Starts the job when its request is provisioned, and withdraws both if the request then fails.
    pub fn admit_when_provisioned(&mut self, name: &'static str) {
        let Some(request) = self.api.request(name).cloned() else { return };
        let is_admitted = self.workloads.replica_sets.contains_key(name);
        match request.outcome() {
            Some(outcome) if outcome.kind == BOOKING_EXPIRED || !is_admitted => return,
            Some(_) => {
                self.scale(name, 0);
                return self.api.ask_to_delete(Kind::ProvisioningRequest, name);
            }
            None if !is_admitted && request.reached(PROVISIONED).is_some() => self.consume_room(name),
            None => {}
        }
        self.after(seconds(2), move |world| world.admit_when_provisioned(name));
    }
}
