//! Finds the pending pods that no new node would help.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::k8s::{ObjectKey, Pod};

use crate::{Snapshot, Unschedulable};

const REFUSED: &str = "kube-scheduler would not put it on an empty node that seemed to suit it, so it gets no node for now; \
                       the message of its PodScheduled condition says why";

/// Returns those pods in the order of their keys.
pub(super) fn excluded(snapshot: &Snapshot) -> Vec<Unschedulable> {
    let mut reasons: FxHashMap<&ObjectKey, (&Arc<Pod>, Arc<str>)> = FxHashMap::default();
    let sole_claims = |pod: &Pod| {
        let claims = pod.volume_claims.iter().map(|name| ObjectKey::new(&pod.key.namespace, name));
        claims.filter(|claim| snapshot.storage.is_for_one_pod(claim)).collect::<Vec<_>>()
    };
    let mut rivals = Vec::new();
    for pod in snapshot.pending_pods() {
        if snapshot.refused_pods.contains(&pod.uid) {
            reasons.insert(&pod.key, (pod, REFUSED.into()));
        } else if let claims @ [_, ..] = &sole_claims(pod)[..] {
            rivals.push((pod, claims.to_vec()));
        }
    }
    // The newest goes first, since a rollout may be replacing a pod that fits nowhere.
    rivals.sort_by_key(|(pod, _)| (Reverse((pod.spec.priority, pod.created_at)), &pod.key));
    let mut planned_nodes: FxHashSet<ObjectKey> = FxHashSet::default();
    for (pod, claims) in rivals {
        match claims.iter().find(|claim| planned_nodes.contains(claim) || snapshot.storage.is_in_use(claim)) {
            Some(claim) => {
                let name = &claim.name;
                let reason = format!("its PersistentVolumeClaim {name} is ReadWriteOncePod, and another pod has it");
                reasons.insert(&pod.key, (pod, reason.into()));
            }
            None => planned_nodes.extend(claims),
        }
    }
    let left_out = |(pod, reason)| Unschedulable { pod: Arc::clone(pod), reason, ..Unschedulable::default() };
    let mut all: Vec<_> = reasons.into_values().map(left_out).collect();
    all.sort_by(|a, b| a.pod.key.cmp(&b.pod.key));
    all
}

/// Returns the pods that kube-scheduler leaves without a word, because a claim or a template of theirs is missing.
pub(super) fn lacking_claims(snapshot: &Snapshot) -> impl Iterator<Item = Unschedulable> {
    snapshot.devices.untried_pods.iter().filter_map(|key| snapshot.pod(key)).filter_map(|pod| {
        let reason = snapshot.pod_devices(pod).err().or_else(|| snapshot.fault_in_claims(pod))?.into();
        Some(Unschedulable { pod: Arc::clone(pod), reason, ..Unschedulable::default() })
    })
}
