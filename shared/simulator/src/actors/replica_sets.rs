//! The ReplicaSet controller.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tenon_api::k8s::{Pod, PodPhase};
use tenon_api::labels::{POD_DELETION_COST, POD_TEMPLATE_HASH};
use tenon_engine::ports::object::{Kind, Object};

use crate::kubernetes::api::address;
use crate::kubernetes::workloads::{ReplicaSet, is_healthy};
use crate::world::World;

impl World {
    pub fn replica_set(&self, uid: &str) -> Option<Object> {
        let ReplicaSet { key, replicas, template, .. } = self.workloads.replica_sets.get(uid)?;
        let metadata = json!({"name": key.name, "namespace": key.namespace, "uid": uid});
        let set = json!({"metadata": metadata, "spec": {"replicas": replicas, "template": template}});
        Object::decode(Kind::ReplicaSet, &set.to_string(), &mut Default::default()).ok()
    }

    /// A pod that a ReplicaSet owns and does not control goes with it, and is adopted once it has the hash again.
    pub(super) fn adopt_or_collect_pods(&mut self) {
        for pod in self.api.index.without_controller.to_vec().into_iter().filter(|pod| pod.is_live()) {
            let name = address(&pod.key);
            let Ok(stored) = self.api.find(Kind::Pod, &name, None) else { continue };
            let mut owner = stored["metadata"]["ownerReferences"][0].clone();
            if owner["kind"] != "ReplicaSet" {
                continue;
            }
            let Some(uid) = owner["uid"].as_str() else { continue };
            if !self.workloads.replica_sets.contains_key(uid) {
                self.api.ask_to_delete(Kind::Pod, &name);
            } else if pod.labels.contains_key(POD_TEMPLATE_HASH) {
                owner["controller"] = json!(true);
                self.api.edit(Kind::Pod, &name, &json!({"metadata": {"ownerReferences": [owner]}}));
            }
        }
    }

    pub(super) fn keep_replicas(&mut self, uid: &str) {
        let Some(set) = self.workloads.replica_sets.get(uid) else { return };
        let mut pods: Vec<_> = self.api.index.of_owner(uid).filter(|pod| pod.is_live()).cloned().collect();
        if pods.len() < set.replicas {
            let (key, template) = (set.key.clone(), set.template.clone());
            for _ in pods.len()..set.replicas {
                self.create_pod("ReplicaSet", &key, template.clone());
            }
        } else if let surplus @ 1.. = pods.len() - set.replicas {
            // Kubernetes breaks ties by UID, which is random.
            self.random.controllers.0.shuffle(&mut pods);
            self.sort_for_deletion(uid, &mut pods);
            for pod in &pods[..surplus] {
                self.api.ask_to_delete(Kind::Pod, &address(&pod.key));
            }
        }
    }

    fn deletion_cost_of(&self, pod: &Pod) -> i32 {
        let stored = self.api.get(Kind::Pod, &address(&pod.key));
        let cost = stored.and_then(|it| it.json["metadata"]["annotations"][POD_DELETION_COST].as_str()?.parse().ok());
        cost.unwrap_or(0)
    }

    fn sort_for_deletion(&self, uid: &str, pods: &mut [Arc<Pod>]) {
        let deployment = self.workloads.replica_sets.get(uid).and_then(|set| set.deployment.as_ref());
        let alone = [uid.to_owned()];
        let sets =
            deployment.and_then(|uid| self.workloads.deployments.get(uid)).map_or(&alone[..], |it| &it.replica_sets);
        let mut siblings_by_node: BTreeMap<&Option<String>, usize> = BTreeMap::new();
        for sibling in sets.iter().flat_map(|uid| self.api.index.of_owner(uid)).filter(|pod| pod.is_live()) {
            *siblings_by_node.entry(&sibling.node_name).or_default() += 1;
        }
        // Ages within the same power of two count as equal.
        let age = |since: Option<Timestamp>| self.now.duration_since(since?).as_nanos().checked_ilog2();
        pods.sort_by_cached_key(|pod| {
            let progress = (pod.node_name.is_some(), pod.phase == PodPhase::Running, is_healthy(pod));
            let crowding = Reverse(siblings_by_node.get(&pod.node_name).copied());
            (progress, self.deletion_cost_of(pod), crowding, age(pod.started_at), age(pod.created_at))
        });
    }
}
