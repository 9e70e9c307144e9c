//! What a DaemonSet will ask of a node.

use std::hash::{Hash, Hasher};

use tenon_api::k8s::{DaemonSet, HostPort, NodeSelector, ObjectKey, Pod, PodResourceClaim, PodSpec, Toleration};
use tenon_api::requirements::{Requirements, ValueSet};
use tenon_api::{Labels, Resources};

use crate::SnapshotNode;
use crate::amounts::BasicResources;
use crate::ids::PodGroupId;
use crate::selection::{alternatives, any_matches, is_set_at_startup, untolerated};

/// The pod that a DaemonSet would put on a new node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Daemon {
    pub key: ObjectKey,
    /// The group of its pod template, which lets affinity terms match the DaemonSet before it has a pod.
    pub group: PodGroupId,
    pub requests: Resources,
    pub basics: BasicResources,
    pub host_ports: Vec<HostPort>,
    /// If there are any, its pod stays pending on a node that lacks the devices.
    pub device_claims: Vec<PodResourceClaim>,
    pub tolerations: Vec<Toleration>,
    pub alternatives: Vec<Requirements>,
    /// The selector and the required affinity are also kept as written, because the checker must not use
    /// `alternatives`.
    pub node_selector: Labels,
    pub required: Option<NodeSelector>,
}

impl Hash for Daemon {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl Daemon {
    /// Uses the newest real pod, which shows what admission adds. The node affinity comes from the template, because a
    /// real pod's names its own node.
    pub fn new(set: &DaemonSet, group: PodGroupId, newest: &PodSpec) -> Self {
        let required = set.template.spec.affinity.node_affinity.required.as_ref();
        let once_started = |all: Requirements| {
            let holds = |(key, values): (&str, &ValueSet)| !is_set_at_startup(key) || values.admits(Some("true"));
            let others =
                all.iter().filter(|(key, _)| !is_set_at_startup(key)).map(|(key, values)| (key, values.clone()));
            all.iter().all(holds).then(|| others.collect())
        };
        Self {
            key: set.key.clone(),
            group,
            node_selector: newest.node_selector.clone(),
            required: required.cloned(),
            requests: newest.requests.clone(),
            basics: BasicResources::of(&newest.requests),
            host_ports: newest.host_ports.clone(),
            device_claims: newest.device_claims.clone(),
            tolerations: newest.tolerations.clone(),
            alternatives: alternatives(&newest.node_selector, required).into_iter().filter_map(once_started).collect(),
        }
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        pod.is_daemon()
            && pod.key.namespace == self.key.namespace
            && pod.owner.as_ref().is_some_and(|owner| owner.name == self.key.name)
    }

    pub fn runs_on(&self, node: &SnapshotNode) -> bool {
        untolerated(&self.tolerations, &node.taints, false).is_none()
            && any_matches(&self.alternatives, &node.name, &node.labels)
    }
}
