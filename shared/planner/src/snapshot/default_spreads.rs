//! The spread constraints that kube-scheduler gives to pods which have none of their own.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tenon_api::Labels;
use tenon_api::k8s::{LabelSelector, ObjectKey, OwnerReference, PodSpec, SourceKind, TopologySpread};

#[derive(Clone, Debug, Default)]
pub(super) struct DefaultSpreads {
    pub constraints: Vec<TopologySpread>,
    /// By namespace, and then by kind and name. None is empty.
    selectors: FxHashMap<String, BTreeMap<(SourceKind, String), LabelSelector>>,
}

/// A placeholder is selected by the Services of its buffer's or request's namespace. Its prefix ends in a colon.
pub(super) fn real_namespace(namespace: &str) -> &str {
    namespace.split_once(':').map_or(namespace, |(_, real)| real)
}

impl DefaultSpreads {
    /// An empty selector removes the entry. Returns the old and the new selector if they differ.
    pub fn set_selector(&mut self, kind: SourceKind, key: &ObjectKey, selector: LabelSelector) -> Vec<LabelSelector> {
        let selectors = self.selectors.entry(key.namespace.clone()).or_default();
        let new = (selector != LabelSelector::default()).then_some(selector);
        let old = match &new {
            Some(new) => selectors.insert((kind, key.name.clone()), new.clone()),
            None => selectors.remove(&(kind, key.name.clone())),
        };
        if selectors.is_empty() {
            self.selectors.remove(&key.namespace);
        }
        if old == new { Vec::new() } else { old.into_iter().chain(new).collect() }
    }

    /// The constraints count the pods that the controller and every Service of such a pod select. A pod that has
    /// neither gets none.
    pub fn of(
        &self,
        namespace: &str,
        labels: &Labels,
        spec: &PodSpec,
        owner: Option<&OwnerReference>,
    ) -> Vec<TopologySpread> {
        if self.constraints.is_empty() || !spec.topology_spread.is_empty() || spec.other_scheduler {
            return Vec::new();
        }
        let Some(selectors) = self.selectors.get(real_namespace(namespace)) else { return Vec::new() };
        let services = selectors.iter().take_while(|((kind, _), _)| *kind == SourceKind::Service).map(|(_, it)| it);
        let controller =
            owner.and_then(|owner| selectors.get(&(SourceKind::of_controller(owner)?, owner.name.clone())));
        let mut shared = LabelSelector::default();
        for selector in services.chain(controller).filter(|selector| selector.matches(labels)) {
            shared.match_labels.extend(selector.match_labels.clone());
            shared.match_expressions.extend_from_slice(&selector.match_expressions);
        }
        if shared == LabelSelector::default() {
            return Vec::new();
        }
        let with_selector = |it: &TopologySpread| TopologySpread { label_selector: Some(shared.clone()), ..it.clone() };
        self.constraints.iter().map(with_selector).collect()
    }
}
