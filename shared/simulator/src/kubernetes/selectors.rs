//! The selectors from which the scheduler makes a pod's default spread constraints.

use tenon_api::k8s::{LabelSelector, ObjectKey, Pod};
use tenon_engine::ports::object::{Kind, Object};

use super::api::{Api, Stored, address};

impl Api {
    /// Those of its controller and of its Services.
    pub(super) fn selectors_of<'a>(&'a self, pod: &Pod) -> Vec<&'a LabelSelector> {
        let selector_of = |stored: &'a Stored| match &stored.object {
            Object::Selector(_, source) if source.key.namespace == pod.key.namespace => Some(&source.selector),
            _ => None,
        };
        let controller = pod.owner.as_ref().and_then(|owner| {
            self.get(selector_kind_of(&owner.kind)?, &address(&ObjectKey::new(&pod.key.namespace, &owner.name)))
        });
        let services = self.list(Kind::Service).filter_map(|(_, stored)| selector_of(stored));
        let services = services.filter(|it| !it.match_labels.is_empty() && it.matches(&pod.labels));
        controller.and_then(selector_of).into_iter().chain(services).collect()
    }
}

/// The kind under which the selector of a controller of this kind is kept.
pub(crate) fn selector_kind_of(controller: &str) -> Option<Kind> {
    match controller {
        "ReplicaSet" => Some(Kind::ReplicaSetSelector),
        "StatefulSet" => Some(Kind::StatefulSetSelector),
        _ => None,
    }
}
