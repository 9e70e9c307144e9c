//! Workloads as their controllers see them, the room that pods take, and the subresources of a pod.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::{Value, json};
use tenon_api::k8s::{IntOrString, Node, ObjectKey, Pod, PodDisruptionBudget, PodPhase, Toleration};
use tenon_api::labels;
use tenon_engine::ports::cluster::ClusterResult;
use tenon_engine::ports::object::{Kind, Object};

use super::api::{Api, address, refusal};

/// Each is kept under its UID, which is what its pods' owner references name.
#[derive(Default)]
pub struct Workloads {
    pub replica_sets: BTreeMap<String, ReplicaSet>,
    pub(crate) deployments: BTreeMap<String, Deployment>,
    pub(crate) stateful_sets: BTreeMap<String, StatefulSet>,
    pub(crate) jobs: BTreeMap<String, Job>,
    pub(crate) jobs_started: u64,
}

pub struct ReplicaSet {
    pub key: ObjectKey,
    pub replicas: usize,
    pub template: Value,
    /// The UID of its Deployment.
    pub deployment: Option<String>,
}

pub(crate) struct Deployment {
    pub key: ObjectKey,
    pub replicas: usize,
    pub template: Value,
    pub strategy: Strategy,
    pub revision: u32,
    /// The UIDs of its ReplicaSets, with the newest last.
    pub replica_sets: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Strategy {
    Recreate,
    RollingUpdate { max_surge: IntOrString, max_unavailable: IntOrString },
}

pub(crate) struct StatefulSet {
    pub key: ObjectKey,
    pub replicas: usize,
    pub template: Value,
    pub claim_templates: Vec<Value>,
    /// Its `podManagementPolicy` is `Parallel`.
    pub is_parallel: bool,
    pub revision: u32,
}

/// It has one pod, and is dropped when that has run to its end.
pub(crate) struct Job {
    pub key: ObjectKey,
    pub template: Value,
    pub length: SignedDuration,
}

/// The UID of a workload. That of a ReplicaSet is its address alone.
pub(crate) fn uid_of(kind: &str, key: &ObjectKey) -> String {
    if kind == "ReplicaSet" { address(key).into_owned() } else { format!("{kind}/{key}") }
}

/// A count, or a percentage of the total. One that cannot be read gives zero.
pub(crate) fn scaled(amount: &IntOrString, total: usize, rounds_up: bool) -> usize {
    match amount {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(0),
        IntOrString::String(text) => {
            let hundredths = total.saturating_mul(text.trim_end_matches('%').parse().unwrap_or(0));
            if rounds_up { hundredths.div_ceil(100) } else { hundredths / 100 }
        }
    }
}

pub fn is_healthy(pod: &Pod) -> bool {
    pod.is_live() && pod.phase == PodPhase::Running && !pod.unready
}

impl Api {
    pub(crate) fn has_room_for(&self, pod: &Pod, node: &Node) -> bool {
        let name = &node.metadata.name;
        let left = |resource| node.status.allocatable.get(resource) - self.index.requested(name, resource);
        let is_taken =
            |port| self.pods_on(name).flat_map(|other| &other.spec.host_ports).any(|other| other.clashes_with(port));
        pod.spec.requests.iter().all(|(resource, amount)| amount <= left(resource) || self.is_backed_on(node, resource))
            && !pod.spec.host_ports.iter().any(is_taken)
    }

    pub fn bind(&mut self, pod: &Pod, node: &str) -> ClusterResult<()> {
        if self.find(Kind::Pod, &address(&pod.key), Some(&pod.uid))?["spec"]["nodeName"].is_string() {
            return Err(refusal(409, "the pod is already assigned to a node"));
        }
        let mut patch = json!({"spec": {"nodeName": node}, "status": {"conditions": []}});
        // As the API server does from Kubernetes 1.35.
        if let Some(zone) = self.node(node).and_then(|node| node.metadata.label(labels::ZONE)) {
            patch["metadata"]["labels"][labels::ZONE] = json!(zone);
        }
        self.patch(Kind::Pod, &address(&pod.key), &patch).map(drop)
    }

    pub fn tolerate(&mut self, pod: &Pod, added: &[Toleration]) -> ClusterResult<()> {
        let stored = self.find(Kind::Pod, &address(&pod.key), Some(&pod.uid))?;
        let present = stored["spec"]["tolerations"].as_array().into_iter().flatten().cloned();
        let all: Vec<_> = present.chain(added.iter().map(|toleration| json!(toleration))).collect();
        self.patch(Kind::Pod, &address(&pod.key), &json!({"spec": {"tolerations": all}})).map(drop)
    }

    /// As a server-side apply does it, where Tenon manages the cost for as long as it has Tenon's value and mark.
    pub fn mark_for_scale_in(&mut self, pod: &Pod, is_marked: bool) -> ClusterResult<()> {
        let annotations = &self.find(Kind::Pod, &address(&pod.key), Some(&pod.uid))?["metadata"]["annotations"];
        let (cost, own_cost) = (&annotations[labels::POD_DELETION_COST], json!(labels::OWN_DELETION_COST.to_string()));
        let is_users = !cost.is_null() && (*cost != own_cost || annotations[labels::SCALE_IN_FIRST].is_null());
        let changes = match (is_marked, is_users) {
            (true, true) => return Err(refusal(409, "another manager has set the deletion cost")),
            (true, false) => json!({labels::SCALE_IN_FIRST: "true", labels::POD_DELETION_COST: own_cost}),
            (false, true) => json!({labels::SCALE_IN_FIRST: null}),
            (false, false) => json!({labels::SCALE_IN_FIRST: null, labels::POD_DELETION_COST: null}),
        };
        self.patch(Kind::Pod, &address(&pod.key), &json!({"metadata": {"annotations": changes}})).map(drop)
    }

    pub(crate) fn budgets(&self) -> impl Iterator<Item = &PodDisruptionBudget> {
        self.list(Kind::PodDisruptionBudget).filter_map(|(_, stored)| match &stored.object {
            Object::PodDisruptionBudget(budget) => Some(&**budget),
            _ => None,
        })
    }
}
