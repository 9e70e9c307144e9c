//! Where each service's replicas are, for `plan`, `doctor` and the metrics alike.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::k8s::{Node, Pod};
use crate::requirements::Requirements;
use crate::{EC2NodeClass, NodePool, Service, Spread, labels};

/// A node's name and zone, and the spread policy of its pool.
#[derive(Clone, Copy)]
pub struct NodeTopology<'a> {
    pub node: &'a str,
    pub zone: Option<&'a str>,
    pub policy: SpreadPolicy,
}

/// The spread that a pool asks for the replicas on its nodes.
#[derive(Clone, Copy)]
pub struct SpreadPolicy {
    spread: Spread,
    has_several_zones: bool,
}

impl SpreadPolicy {
    /// `zones` has the name and id of each zone that the pool's class offers. An id may be empty.
    pub fn of_pool<'a>(pool: &NodePool, zones: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let template = &pool.spec.template;
        let requirements =
            Requirements::from(&template.spec.requirements[..]).and(&Requirements::from(&template.metadata.labels));
        let allows = |key, value| requirements.get(key).is_none_or(|values| values.admits(Some(value)));
        let zones = zones
            .into_iter()
            .filter(|(name, id)| allows(labels::ZONE, *name) && (id.is_empty() || allows(labels::ZONE_ID, *id)));
        Self { spread: pool.spread().unwrap_or_default(), ..Self::without_pool(zones.map(|(name, _)| name)) }
    }

    /// The policy for a node that no pool manages. `zones` has the zones of all nodes.
    pub fn without_pool<'a>(zones: impl IntoIterator<Item = &'a str>) -> Self {
        Self { spread: Spread::default(), has_several_zones: zones.into_iter().collect::<BTreeSet<_>>().len() > 1 }
    }
}

/// The topology of each node of a running cluster, by its name.
pub fn topologies<'a>(
    nodes: impl IntoIterator<Item = &'a Node>,
    pools: impl IntoIterator<Item = &'a NodePool>,
    classes: impl IntoIterator<Item = &'a EC2NodeClass>,
) -> BTreeMap<&'a str, NodeTopology<'a>> {
    let (nodes, classes) = (Vec::from_iter(nodes), Vec::from_iter(classes));
    let zones: BTreeSet<&str> = nodes.iter().filter_map(|node| node.metadata.label(labels::ZONE)).collect();
    let policy_of = |pool: &NodePool| {
        let reference = &pool.spec.template.spec.node_class_ref;
        let class = classes.iter().find(|it| reference.kind == "EC2NodeClass" && it.metadata.name == reference.name);
        match class.map(|class| &class.status.subnets).filter(|subnets| !subnets.is_empty()) {
            Some(subnets) => SpreadPolicy::of_pool(pool, subnets.iter().map(|it| (&*it.zone, &*it.zone_id))),
            // Until a class's status lists its subnets, the zones that have nodes stand in for theirs.
            None => SpreadPolicy::of_pool(pool, zones.iter().map(|zone| (*zone, ""))),
        }
    };
    let policies: BTreeMap<_, _> = pools.into_iter().map(|pool| (&*pool.metadata.name, policy_of(pool))).collect();
    let without_pool = SpreadPolicy::without_pool(zones.iter().copied());
    let topologies = nodes.into_iter().map(|Node { metadata, .. }| {
        let policy = metadata.label(labels::NODE_POOL).and_then(|pool| policies.get(pool)).unwrap_or(&without_pool);
        (&*metadata.name, NodeTopology { node: &metadata.name, zone: metadata.label(labels::ZONE), policy: *policy })
    });
    topologies.collect()
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Domain {
    Node,
    Zone,
}

impl Domain {
    pub fn of<'a>(self, topology: &NodeTopology<'a>) -> Option<&'a str> {
        if self == Self::Node { Some(topology.node) } else { topology.zone }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Node { "node" } else { "zone" })
    }
}

#[derive(Clone, Serialize)]
pub struct ServiceName {
    pub kind: &'static str,
    /// The name includes the namespace.
    pub name: String,
    pub replicas: usize,
}

/// A service that has too many of its replicas on one node or in one zone.
#[derive(Serialize)]
pub struct Stacked {
    #[serde(flatten)]
    pub service: ServiceName,
    pub domain: Domain,
    /// The name of that node or zone.
    pub place: String,
    pub held: usize,
}

impl fmt::Display for Stacked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { service: ServiceName { kind, name, replicas }, domain, place, held } = self;
        let within = if *domain == Domain::Node { "on" } else { "in" };
        write!(f, "{kind} {name} has {held} of its {replicas} replicas {within} the {domain} {place}")
    }
}

struct Replica<'a> {
    topology: NodeTopology<'a>,
    /// The spread that the pod asks for, reduced to `Nodes` if its pool has only one zone.
    spread: Spread,
}

#[derive(Default)]
pub struct Replicas<'a>(BTreeMap<Service, Vec<Replica<'a>>>);

impl<'a> Replicas<'a> {
    /// Ignores a pod that belongs to no service.
    pub fn add(&mut self, pod: &Pod, topology: NodeTopology<'a>) {
        let Some(service) = pod.service() else { return };
        let most = if topology.policy.has_several_zones { Spread::Zones } else { Spread::Nodes };
        let spread = pod.spec.spread_in(topology.policy.spread).min(most);
        self.0.entry(service).or_default().push(Replica { topology, spread });
    }

    fn services(&self) -> impl Iterator<Item = (ServiceName, &[Replica<'a>])> {
        self.0.iter().map(|(service, all)| {
            (ServiceName { kind: service.kind, name: service.key.to_string(), replicas: all.len() }, &all[..])
        })
    }

    /// Maps each node or zone to the services that have every replica in it, whatever spread they ask for.
    pub fn in_single_domain(&self, domain: Domain) -> BTreeMap<&'a str, Vec<ServiceName>> {
        let mut in_single_domain = BTreeMap::<_, Vec<_>>::new();
        for (service, all) in self.services() {
            let place = all.first().and_then(|first| domain.of(&first.topology));
            if let Some(place) = place
                && all.iter().all(|replica| domain.of(&replica.topology) == Some(place))
            {
                in_single_domain.entry(place).or_default().push(service);
            }
        }
        in_single_domain
    }

    /// A service that is stacked on a node is not named again for that node's zone.
    pub fn stacked(&self) -> Vec<Stacked> {
        let find_stacked = |(service, all): (ServiceName, &[Replica<'a>])| {
            [(Domain::Node, Spread::Nodes), (Domain::Zone, Spread::Zones)].into_iter().find_map(|(domain, wanted)| {
                let mut places = BTreeMap::<&str, (usize, bool)>::new();
                for (replica, place) in all.iter().filter_map(|replica| Some((replica, domain.of(&replica.topology)?)))
                {
                    let (held, wants_spread) = places.entry(place).or_default();
                    (*held, *wants_spread) = (*held + 1, *wants_spread || replica.spread >= wanted);
                }
                let most = Service::most_in_one_place(all.len());
                let (place, (held, _)) =
                    places.into_iter().find(|(_, (held, wants_spread))| *wants_spread && *held > most)?;
                Some(Stacked { service: service.clone(), domain, place: place.to_owned(), held })
            })
        };
        self.services().filter_map(find_stacked).collect()
    }
}
