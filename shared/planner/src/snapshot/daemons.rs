//! Tracks the DaemonSets and their pods, to keep a model of the pod that each would create next.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_api::k8s::{DaemonSet, ObjectKey, Pod, PodSpec};

use super::pod_groups::PodGroups;
use crate::daemon::Daemon;
use crate::ids::PodGroupId;

type ByAge = BTreeMap<(Option<Timestamp>, String), Arc<PodSpec>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Daemons {
    /// Each DaemonSet is stored with the group of its pod template.
    pub sets: BTreeMap<ObjectKey, (DaemonSet, PodGroupId)>,
    pub models: BTreeMap<ObjectKey, Arc<Daemon>>,
    pods: FxHashMap<ObjectKey, ByAge>,
}

impl Daemons {
    /// Returns the DaemonSet that owns a pod.
    pub fn owner_of(pod: &Pod) -> Option<ObjectKey> {
        if !pod.is_daemon() {
            return None;
        }
        pod.owner.as_ref().map(|owner| ObjectKey::new(&pod.key.namespace, &owner.name))
    }

    /// Adds, replaces or removes a DaemonSet. An unchanged template keeps its group.
    pub fn set(&mut self, key: &ObjectKey, set: Option<DaemonSet>, groups: &mut PodGroups) {
        let old = match set {
            Some(set) => {
                let group = groups.join(&Pod { key: key.clone(), ..set.template.clone() });
                self.sets.insert(key.clone(), (set, group))
            }
            None => self.sets.remove(key),
        };
        if let Some((_, group)) = old {
            groups.leave(group);
        }
    }

    pub fn track(&mut self, pod: &Pod, present: bool) {
        let Some(owner) = Self::owner_of(pod) else { return };
        let age = (pod.created_at, pod.key.name.clone());
        let pods = self.pods.entry(owner.clone()).or_default();
        if present {
            pods.insert(age, Arc::clone(&pod.spec));
        } else if pods.remove(&age).is_some() && pods.is_empty() {
            self.pods.remove(&owner);
        }
    }

    /// Brings one model up to date, and tells whether it changed.
    pub fn refresh_daemon(&mut self, key: &ObjectKey) -> bool {
        let model = self.sets.get(key).map(|(set, group)| {
            let newest = self.pods.get(key).and_then(|pods| pods.values().next_back()).unwrap_or(&set.template.spec);
            Daemon::new(set, *group, newest)
        });
        if model.as_ref() == self.models.get(key).map(Arc::as_ref) {
            return false;
        }
        match model {
            Some(model) => self.models.insert(key.clone(), Arc::new(model)),
            None => self.models.remove(key),
        };
        true
    }
}
