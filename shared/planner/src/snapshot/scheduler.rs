//! What the snapshot knows of kube-scheduler's configuration.

use tenon_api::SchedulerConfig;
use tenon_api::k8s::{LabelSelector, ObjectKey, Pod, SelectorSource, SourceKind, TopologySpread};

use super::cluster::Snapshot;
use super::default_spreads::real_namespace;

impl Snapshot {
    /// Default constraints reach only the pods that a [`SelectorSource`] selects.
    pub fn set_scheduler_config(&mut self, config: SchedulerConfig) {
        if config.constraints() != self.scheduler.constraints() {
            self.pod_groups.defaults.constraints = config.constraints().to_vec();
            self.refresh_default_spreads(&LabelSelector::default(), |_| true);
        }
        self.scheduler = config;
    }

    pub fn scheduler_config(&self) -> &SchedulerConfig {
        &self.scheduler
    }

    /// Returns whether the selector has changed.
    pub fn set_selector_source(&mut self, SelectorSource { kind, key, selector, .. }: SelectorSource) -> bool {
        let changed = self.pod_groups.defaults.set_selector(kind, &key, selector);
        for selector in &changed {
            self.refresh_default_spreads(selector, |namespace| real_namespace(namespace) == key.namespace);
        }
        !changed.is_empty()
    }

    pub fn remove_selector_source(&mut self, kind: SourceKind, key: &ObjectKey) {
        self.set_selector_source(SelectorSource::new(kind, key.clone(), LabelSelector::default()));
    }

    /// Returns the default constraints that a pod of the snapshot gets, with their selector.
    pub fn default_spreads_of(&self, pod: &Pod) -> &[TopologySpread] {
        self.members.get(&pod.key).map_or(&[], |member| &self.pod_groups[member.group].default_spreads)
    }

    /// Returns the pod's own spread constraints, or else its default ones.
    pub(crate) fn spreads_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a TopologySpread> {
        let has_defaults = !self.scheduler.constraints().is_empty();
        pod.spec.topology_spread.iter().chain(if has_defaults { self.default_spreads_of(pod) } else { &[] })
    }

    /// The same for a template, whose pods have no controller yet.
    pub(crate) fn spreads_of_template(&self, namespace: &str, template: &Pod) -> Vec<TopologySpread> {
        let defaults = self.pod_groups.defaults.of(namespace, &template.labels, &template.spec, None);
        [&template.spec.topology_spread[..], &defaults].concat()
    }

    fn refresh_default_spreads(&mut self, selector: &LabelSelector, is_affected: impl Fn(&str) -> bool) {
        for id in self.pod_groups.matching(selector) {
            if is_affected(&self.pod_groups[id].namespace) {
                self.pod_groups.refresh_default_spreads(id);
            }
        }
    }
}
