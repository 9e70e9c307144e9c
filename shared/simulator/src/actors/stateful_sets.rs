//! The StatefulSet controller.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_api::k8s::{ObjectKey, Pod};
use tenon_engine::ports::object::Kind;

use super::pod_creation::STATEFUL_REVISION;
use crate::kubernetes::api::address;
use crate::kubernetes::workloads::is_healthy;
use crate::world::World;

impl World {
    /// Fills the gaps, then removes the surplus from the top, and then updates one pod at a time from the top.
    pub(super) fn keep_ordinals(&mut self, uid: &str) {
        let Some(set) = self.workloads.stateful_sets.get(uid) else { return };
        let numbered = |pod: &Arc<Pod>| Some((pod.key.name.rsplit('-').next()?.parse().ok()?, Arc::clone(pod)));
        let mut pods: BTreeMap<usize, Arc<Pod>> = self.api.index.of_owner(uid).filter_map(numbered).collect();
        let (replicas, is_parallel, revision) = (set.replicas, set.is_parallel, set.revision.to_string());
        let surplus = pods.split_off(&replicas);
        let mut are_all_healthy = true;
        for ordinal in 0..replicas {
            if !pods.contains_key(&ordinal) && (is_parallel || are_all_healthy) {
                self.create_stateful_pod(uid, ordinal);
            }
            are_all_healthy &= pods.get(&ordinal).is_some_and(|pod| is_healthy(pod));
        }
        let outdated = pods.values().rfind(|pod| pod.labels.get(STATEFUL_REVISION) != Some(&revision));
        let doomed: Vec<_> = match (is_parallel, are_all_healthy) {
            (true, _) if !surplus.is_empty() => surplus.values().collect(),
            (_, true) => surplus.values().next_back().or(outdated).into_iter().collect(),
            (_, false) => Vec::new(),
        };
        for pod in doomed {
            self.api.ask_to_delete(Kind::Pod, &address(&pod.key));
        }
    }

    fn create_stateful_pod(&mut self, uid: &str, ordinal: usize) {
        let Some(set) = self.workloads.stateful_sets.get(uid) else { return };
        let (key, mut pod, name) = (set.key.clone(), set.template.clone(), format!("{}-{ordinal}", set.key.name));
        pod["metadata"]["labels"][STATEFUL_REVISION] = json!(set.revision.to_string());
        let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        for template in set.claim_templates.clone() {
            let volume = template["metadata"]["name"].as_str().unwrap_or_default();
            let claim = ObjectKey::new(&key.namespace, &format!("{volume}-{name}"));
            self.create_volume_claim(&claim, &template);
            volumes.retain(|other| other["name"] != volume);
            volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim.name}}));
        }
        (pod["metadata"]["name"], pod["spec"]["volumes"]) = (Value::String(name), Value::Array(volumes));
        self.create_pod("StatefulSet", &key, pod);
    }
}
