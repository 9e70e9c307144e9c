//! The name under which a node keeps room for a class of pods. It is stored, so it must never change between releases.

use std::{fmt, io};

use serde::Serialize;
use tenon_api::k8s::{Affinity, Pod, Toleration};

/// Labels that tell one replica from the next.
const PER_REPLICA: [&str; 3] =
    ["apps.kubernetes.io/pod-index", "batch.kubernetes.io/job-completion-index", "statefulset.kubernetes.io/pod-name"];

/// The API server copies these from the Node as it binds a pod. Kubernetes 1.33 has the second spelling.
const FROM_THE_NODE: [&str; 2] = ["topology.kubernetes.io/", "topology.k8s.io/"];

/// An FNV-1a hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SlotClass(u64);

impl SlotClass {
    /// Hashes what decides where the pod may go, except for volumes. What a pod gains when it is bound is left out.
    pub fn of(pod: &Pod) -> Self {
        Self::hash(pod, |key| !is_from_the_node(key), |toleration| !toleration.is_for_hold())
    }

    /// Hashes the pod with nothing left out, if that gives another class. Slots stored under that name must still be
    /// found.
    pub fn verbatim(pod: &Pod) -> Option<Self> {
        let differs = pod.labels.keys().any(|key| is_from_the_node(key))
            || pod.spec.tolerations.iter().any(Toleration::is_for_hold);
        differs.then(|| Self::hash(pod, |_| true, |_| true))
    }

    fn hash(pod: &Pod, label_counts: fn(&str) -> bool, toleration_counts: fn(&Toleration) -> bool) -> Self {
        let spec = &pod.spec;
        let labels: Vec<_> =
            pod.labels.iter().filter(|(key, _)| !PER_REPLICA.contains(&key.as_str()) && label_counts(key)).collect();
        let tolerations: Vec<_> = spec.tolerations.iter().filter(|one| toleration_counts(one)).collect();
        let requests: Vec<_> = spec.requests.iter().map(|(name, amount)| (name, amount.milli())).collect();
        let affinity = Some(&spec.affinity).filter(|affinity| **affinity != Affinity::default());
        let class = Self(0xcbf2_9ce4_8422_2325)
            .and(&(&pod.key.namespace, labels, requests, &spec.node_selector, affinity))
            .and(&(tolerations, &spec.topology_spread, &spec.host_ports));
        spec.device_claims.iter().fold(class, Self::and)
    }

    /// An ephemeral volume's claim is named after its pod, which is left out so that a successor matches.
    pub fn with_volumes_of(self, pod: &Pod) -> Self {
        pod.volume_claims
            .iter()
            .fold(self, |class, claim| class.and(&claim.strip_prefix(&pod.key.name).unwrap_or(claim)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }

    fn and(mut self, value: &impl Serialize) -> Self {
        // Neither the writer nor these values can fail.
        let _ = serde_json::to_writer(&mut self, value);
        self
    }
}

fn is_from_the_node(key: &str) -> bool {
    FROM_THE_NODE.iter().any(|prefix| key.starts_with(prefix))
}

impl io::Write for SlotClass {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = bytes.iter().fold(self.0, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for SlotClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
