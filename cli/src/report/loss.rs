//! What the loss of one node, or of one zone, would take down once the plan is carried out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tenon_api::replicas::{Domain, NodeTopology, Replicas, ServiceName, SpreadPolicy, Stacked};
use tenon_planner::Snapshot;

use super::node::Node;
use crate::output::{counted, some_of};

/// A field is `None` if no pod is on a node, or on a node whose zone is known.
#[derive(Default, Serialize)]
pub struct WorstLoss {
    node: Option<Loss>,
    zone: Option<Loss>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    name: String,
    /// This leaves out DaemonSet and mirror pods.
    pods_lost: usize,
    /// The services that would lose every replica, with the largest first.
    services_down: Vec<ServiceName>,
}

/// The spread policy of each pool, by its name.
pub struct PoolSpreadPolicies(BTreeMap<String, SpreadPolicy>);

impl PoolSpreadPolicies {
    pub fn new(snapshot: &Snapshot) -> Self {
        let policies = snapshot.pools().iter().map(|pool| {
            let offerings = pool.instance_types.types.iter().flat_map(|one| &one.offerings);
            let ids = &pool.instance_types.zone_ids;
            let zones: BTreeSet<&str> = offerings.map(|offering| &*offering.zone).collect();
            let zones = zones.into_iter().map(|zone| (zone, ids.get(zone).map_or("", String::as_str)));
            (pool.object.metadata.name.clone(), SpreadPolicy::of_pool(&pool.object, zones))
        });
        Self(policies.collect())
    }
}

pub fn assess<'a>(nodes: &[&'a Node], policies: &PoolSpreadPolicies) -> (WorstLoss, Vec<Stacked>) {
    let without_pool = SpreadPolicy::without_pool(nodes.iter().filter_map(|node| node.zone.as_deref()));
    let (mut replicas, mut topologies) = (Replicas::default(), Vec::new());
    for node in nodes {
        let policy = node.node_pool.as_ref().and_then(|pool| policies.0.get(pool)).copied().unwrap_or(without_pool);
        let topology: NodeTopology<'a> = NodeTopology { node: &node.name, zone: node.zone.as_deref(), policy };
        // A terminating pod will be gone, unless the plan has placed its replacement on another node.
        let pods = node
            .pods
            .iter()
            .map(|pod| &pod.0)
            .filter(|pod| !pod.is_placeholder() && (pod.is_live() || pod.node_name.as_ref() != Some(&node.name)));
        let mut count = 0;
        for pod in pods {
            replicas.add(pod, topology);
            count += 1;
        }
        topologies.push((topology, count));
    }
    let [node, zone] = [Domain::Node, Domain::Zone].map(|domain| worst(domain, &topologies, &replicas));
    (WorstLoss { node, zone }, replicas.stacked())
}

/// The worst loss takes most services down. Ties go to most services with several replicas, and then to most pods.
fn worst(domain: Domain, topologies: &[(NodeTopology<'_>, usize)], replicas: &Replicas<'_>) -> Option<Loss> {
    let mut pods = BTreeMap::<&str, usize>::new();
    for (place, count) in topologies.iter().filter_map(|(topology, count)| Some((domain.of(topology)?, count))) {
        *pods.entry(place).or_default() += count;
    }
    let mut in_single_domain = replicas.in_single_domain(domain);
    let losses = pods.into_iter().filter(|(_, count)| *count > 0).map(|(place, pods_lost)| {
        let mut services_down = in_single_domain.remove(place).unwrap_or_default();
        services_down.sort_by_key(|service| Reverse(service.replicas));
        Loss { name: place.to_owned(), pods_lost, services_down }
    });
    losses.min_by_key(|loss| {
        let replicated = loss.services_down.iter().filter(|service| service.replicas > 1).count();
        Reverse((loss.services_down.len(), replicated, loss.pods_lost))
    })
}

/// Gives a heading and its detail for each loss, and for the stacked services. `most` bounds each list of names.
pub fn in_words(worst_loss: &WorstLoss, stacked: &[Stacked], most: usize) -> Vec<(String, Option<String>)> {
    let WorstLoss { node, zone } = worst_loss;
    let losses = [(Domain::Node, node), (Domain::Zone, zone)].into_iter().filter_map(|(domain, loss)| {
        let Loss { name, pods_lost, services_down } = loss.as_ref()?;
        let named = |service: &ServiceName| format!("{} ({})", service.name, counted(service.replicas, "replica"));
        let names: Vec<String> = services_down.iter().map(named).collect();
        let down = if names.is_empty() { "no service".to_owned() } else { counted(names.len(), "service") };
        let heading = format!("One {domain}, {name}: {} lost, {down} down", counted(*pods_lost, "pod"));
        Some((heading, (!names.is_empty()).then(|| some_of(&names, most))))
    });
    let mut lines: Vec<_> = losses.collect();
    if !stacked.is_empty() {
        let names: Vec<String> = stacked.iter().map(|one| one.service.name.clone()).collect();
        let count = counted(names.len(), "service");
        let heading = format!("{count} with over two thirds of the replicas in one node or zone");
        lines.push((heading, Some(some_of(&names, most))));
    }
    lines
}
