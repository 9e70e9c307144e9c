//! The series of what each node offers, and of what its pods take.

use tenon_api::k8s::Node;
use tenon_api::requirements::{canonical_key, is_well_known};
use tenon_api::{Resources, labels};

use super::sources::{Sources, amount, snake_case};
use crate::series::{Scrape, SharedLabels, karpenter};

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>, each_node: bool) {
    let (mut allocatable, mut requested) = (Resources::default(), Resources::default());
    for node in sources.nodes() {
        let requests = sources.requests_on(&node.metadata.name);
        allocatable.add(&node.status.allocatable);
        requested.add(&requests);
        if each_node {
            add_node(scrape, sources, node, &requests);
        }
    }
    for (name, offered) in allocatable.iter().filter(|(_, offered)| !offered.is_zero()) {
        scrape.add(
            &karpenter::UTILIZATION,
            &[&snake_case(name)],
            100.0 * amount(requested.get(name)) / amount(offered),
        );
    }
    let without_node = sources.record.claims().values().filter(|claim| sources.view.node_of(claim).is_none());
    scrape.add(&karpenter::NODE_COUNT, &[], (sources.nodes().count() + without_node.count()) as f64);
}

fn add_node(scrape: &mut Scrape, sources: &Sources<'_>, node: &Node, requests: &Resources) {
    let [mut limits, mut daemon_requests, mut daemon_limits] = std::array::from_fn(|_| Resources::default());
    for pod in sources.view.snapshot.pods_on(&node.metadata.name).filter(|pod| !pod.is_terminal()) {
        limits.add(&pod.limits);
        if pod.is_daemon() {
            daemon_requests.add(&pod.spec.requests);
            daemon_limits.add(&pod.limits);
        }
    }
    let labels = labels_of(node, sources.record.claim_of_node(&node.metadata.name).is_some());
    for (family, resources) in [
        (&karpenter::ALLOCATABLE, &node.status.allocatable),
        (&karpenter::POD_REQUESTS, requests),
        (&karpenter::POD_LIMITS, &limits),
        (&karpenter::DAEMON_REQUESTS, &daemon_requests),
        (&karpenter::DAEMON_LIMITS, &daemon_limits),
    ] {
        for (name, quantity) in resources.iter() {
            scrape.add_with(family, &[&snake_case(name)], &labels, amount(quantity));
        }
    }
    for (name, capacity) in node.status.capacity.iter() {
        let overhead = amount(capacity - node.status.allocatable.get(name));
        scrape.add_with(&karpenter::SYSTEM_OVERHEAD, &[&snake_case(name)], &labels, overhead);
    }
}

/// The name comes first, since it tells two series apart soonest.
fn labels_of(node: &Node, is_managed: bool) -> SharedLabels {
    let is_shown = |key: &str| is_well_known(key) && canonical_key(key) == key && key != labels::NODE_CLASS;
    let well_known = node.metadata.labels.iter().filter(|(key, _)| is_shown(key));
    let well_known = well_known.filter_map(|(key, value)| Some((snake_case(key.split_once('/')?.1), value.clone())));
    let own = [("node_name", node.metadata.name.clone()), ("managed", is_managed.to_string())];
    own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(well_known).collect()
}
