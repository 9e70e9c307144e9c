//! One node of a report, whether it exists or is planned, with its pods and its price.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use tenon_api::capacity_labels::written_capacity_type;
use tenon_api::disk::grown_gib;
use tenon_api::k8s::Pod;
use tenon_api::{CapacityType, DiskSizes, Extras, Resources, labels};
use tenon_planner::{PlannedNode, Snapshot, SnapshotNode};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    pub node_pool: Option<String>,
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub capacity_type: Option<String>,
    /// The price of its instance.
    pub price_per_hour: Option<f64>,
    /// This is known only for a node of one of the pools.
    pub extras_per_hour: Option<Extras>,
    /// The sum of the two.
    pub full_price_per_hour: Option<f64>,
    /// This leaves out DaemonSet and mirror pods.
    pub pods: Vec<PodName>,
    /// The requests of all pods, including DaemonSet and mirror pods.
    pub requests: Resources,
    pub allocatable: Resources,
    /// The volume that holds its ephemeral storage, if that is grown or may grow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_gib: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
}

#[derive(Clone)]
pub struct PodName(pub Arc<Pod>);

impl Serialize for PodName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0.key)
    }
}

/// Rounds away floating-point noise. The precision is still far finer than a reserved offering's nominal price.
pub(super) fn round_price(dollars: f64) -> f64 {
    (dollars * 1e10).round() / 1e10 + 0.0
}

pub fn price_of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> f64 {
    round_price(nodes.into_iter().filter_map(|node| node.price_per_hour).sum())
}

pub(super) fn extras_of<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> f64 {
    round_price(nodes.into_iter().filter_map(|node| node.extras_per_hour).map(|extras| extras.total()).sum())
}

pub fn unpriced<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Vec<String> {
    nodes.into_iter().filter(|node| node.price_per_hour.is_none()).map(|node| node.name.clone()).collect()
}

fn capacity_type_of(node: &SnapshotNode) -> Option<String> {
    written_capacity_type(|key| node.labels.get(key).map(String::as_str))
}

impl Node {
    pub(super) fn planned(node: &PlannedNode, name: String, replaces: &[String]) -> Self {
        let offering = &node.choice.offering;
        Self {
            name,
            node_pool: Some(node.pool.clone()),
            instance_type: Some(offering.instance_type.clone()),
            zone: Some(offering.zone.clone()),
            capacity_type: Some(offering.capacity_type.to_string()),
            price_per_hour: Some(round_price(node.choice.price)),
            pods: node.pods.iter().cloned().map(PodName).collect(),
            requests: node.requests.iter().filter(|(_, amount)| !amount.is_zero()).collect(),
            allocatable: node.allocatable.clone(),
            disk_gib: node.disk.map(|disk| disk.gib),
            replaces: replaces.to_vec(),
            ..Self::default()
        }
    }

    pub(super) fn existing(node: &SnapshotNode, snapshot: &Snapshot) -> Self {
        let label = |key: &str| node.labels.get(key).cloned();
        let mut described = Self {
            name: node.name.clone(),
            node_pool: label(labels::NODE_POOL),
            instance_type: label(labels::INSTANCE_TYPE),
            zone: label(labels::ZONE),
            capacity_type: capacity_type_of(node),
            disk_gib: grown_gib(&node.labels),
            allocatable: node.allocatable.clone(),
            ..Self::default()
        };
        // The planner knows only Karpenter's label, and takes a node without it to be on demand.
        let planner_capacity_type = node.labels.get(labels::CAPACITY_TYPE).map_or("on-demand", String::as_str);
        let planner_knows_capacity_type =
            described.capacity_type.as_deref().is_none_or(|capacity_type| capacity_type == planner_capacity_type);
        let price = if planner_knows_capacity_type { snapshot.node_price(&node.name) } else { None };
        described.price_per_hour = price.or_else(|| described.list_price(snapshot)).map(round_price);
        for pod in snapshot.pods_on(&node.name).filter(|pod| !pod.is_terminal()) {
            described.add_pod(pod);
        }
        described
    }

    /// Looks up the price of a node that no pool launched. It is on demand unless a label says otherwise.
    fn list_price(&self, snapshot: &Snapshot) -> Option<f64> {
        let capacity_type = self.capacity_type.as_deref().map_or(Some(CapacityType::OnDemand), CapacityType::parse)?;
        let types = snapshot.pools().iter().flat_map(|pool| &pool.instance_types.types);
        let offerings =
            types.filter(|found| Some(&found.name) == self.instance_type.as_ref()).flat_map(|found| &found.offerings);
        let is_elsewhere = |zone: &String| self.zone.as_ref().is_some_and(|own| own != zone);
        // One zone's spot price says little of another's.
        let matching = offerings.filter(|one| {
            one.capacity_type == capacity_type && !(capacity_type == CapacityType::Spot && is_elsewhere(&one.zone))
        });
        matching.min_by_key(|offering| is_elsewhere(&offering.zone)).map(|offering| offering.price)
    }

    pub(super) fn add_extras(&mut self, by_pool: &BTreeMap<String, (Extras, DiskSizes)>) {
        let Some((extras, sizes)) = self.node_pool.as_ref().and_then(|pool| by_pool.get(pool)) else { return };
        self.extras_per_hour.insert(*extras).disks += self.disk_gib.map_or(0.0, |gib| sizes.added_price(gib));
        if self.instance_type.as_ref().is_some_and(|name| sizes.grows_on(name)) {
            self.disk_gib.get_or_insert(sizes.own_gib);
        }
        let both = self.price_per_hour.zip(self.extras_per_hour);
        self.full_price_per_hour = both.map(|(price, extras)| round_price(price + extras.total()));
    }

    pub(super) fn add_pod(&mut self, pod: &Arc<Pod>) {
        self.requests.add(&pod.spec.requests);
        if !pod.is_daemon() && !pod.is_mirror() {
            self.pods.push(PodName(Arc::clone(pod)));
        }
    }

    pub(super) fn remove_pod(&mut self, pod: &Pod) {
        for (name, amount) in pod.spec.requests.iter() {
            self.requests.set(name, self.requests.get(name) - amount);
        }
        self.pods.retain(|own| own.0.key != pod.key);
    }

    /// The share of a resource that is requested, from 0 to 1 unless the node is overcommitted.
    pub fn use_of(&self, resource: &str) -> f64 {
        let room = self.allocatable.get(resource).milli();
        if room > 0 { self.requests.get(resource).milli() as f64 / room as f64 } else { 0.0 }
    }
}
