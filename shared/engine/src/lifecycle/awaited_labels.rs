//! The labels of GPU feature discovery that a new node's pods cannot do without.

use std::collections::BTreeSet;

use tenon_api::gpu_sharing::is_discovered_label;
use tenon_api::k8s::{PodSpec, WhenUnsatisfiable};
use tenon_planner::PlannedNode;

/// Only these are waited for, since a cluster whose pods select none need not run GPU feature discovery.
pub(super) fn awaited_labels(planned: &PlannedNode) -> BTreeSet<String> {
    let keys = planned.pods.iter().flat_map(|pod| required_keys(&pod.spec));
    keys.filter(|key| is_discovered_label(key)).cloned().collect()
}

fn required_keys(spec: &PodSpec) -> impl Iterator<Item = &String> {
    let terms = spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    let spreads = spec.topology_spread.iter().filter(|it| it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
    (spec.node_selector.keys())
        .chain(terms.flat_map(|term| &term.match_expressions).map(|expression| &expression.key))
        .chain(spreads.map(|spread| &spread.topology_key))
        .chain(spec.affinity.pod_affinity.required.iter().map(|term| &term.topology_key))
}
