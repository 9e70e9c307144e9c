//! Pods that only stand for room. Buffers and requests both make theirs here.

use std::sync::Arc;

use tenon_api::k8s::{ObjectKey, Pod, PodSpec};

/// Makes the placeholders of one template, named after their owner and numbered.
pub(crate) struct Placeholders<'a> {
    owner: &'a ObjectKey,
    model: Pod,
}

impl<'a> Placeholders<'a> {
    /// Placeholders get their own namespace so that real pods' disruption budgets and spreads do not count them.
    pub fn new(prefix: &str, owner: &'a ObjectKey, template: &Pod) -> Self {
        let namespace = format!("{prefix}{}", owner.namespace);
        let mut spec = PodSpec { gated: false, ..PodSpec::clone(&template.spec) };
        for affinity in [&mut spec.affinity.pod_affinity, &mut spec.affinity.pod_anti_affinity] {
            let preferred = affinity.preferred.iter_mut().map(|term| &mut term.pod_affinity_term);
            for term in affinity.required.iter_mut().chain(preferred) {
                if term.namespaces.is_empty() && term.namespace_selector.is_none() {
                    term.namespaces.push(owner.namespace.clone());
                }
                term.namespaces.push(namespace.clone());
            }
        }
        let (key, labels, spec) = (ObjectKey::new(&namespace, ""), Arc::clone(&template.labels), Arc::new(spec));
        Self { owner, model: Pod { key, labels, spec, unschedulable: true, ..Pod::default() } }
    }

    pub fn numbered(&self, number: u32) -> Arc<Pod> {
        let mut pod = self.model.clone();
        pod.key.name = format!("{}-{number}", self.owner.name);
        Arc::new(pod)
    }
}
