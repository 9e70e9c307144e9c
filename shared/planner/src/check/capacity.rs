//! Whether pods fit on a node, and whether the node suits them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_api::k8s::{HostPort, NodeSelector, ObjectKey, Operator, Pod, SelectorRequirement};
use tenon_api::{Labels, Quantity, Resources, labels};

use super::devices::with_backed_resources;
use super::target_nodes::{NodeVariant, TargetNode, is_set_at_start, untolerated_taint};
use crate::daemon::Daemon;
use crate::snapshot::EBS_DRIVER;
use crate::{Snapshot, SnapshotNode};

/// What a node has for the plan's pods.
#[derive(Clone, Debug, Default)]
pub(super) struct FreeCapacity<'a> {
    pub room: Resources,
    pub ports: Vec<HostPort>,
    pub attached: BTreeSet<ObjectKey>,
    pub attach_limits: BTreeMap<&'a str, u32>,
}

/// Returns the DaemonSets that will run on a node once it has started.
pub(super) fn daemons_on<'a>(
    snapshot: &'a Snapshot,
    variant: &NodeVariant<'_>,
    taints: &[tenon_api::k8s::Taint],
) -> Vec<&'a Daemon> {
    let once_started = |key: &str| is_set_at_start(key).then_some(true);
    let runs = |daemon: &&Daemon| {
        untolerated_taint(taints, &daemon.tolerations).is_none()
            && variant.meets(&daemon.node_selector, daemon.required.as_ref(), once_started)
    };
    snapshot.daemons().map(Arc::as_ref).filter(runs).collect()
}

pub(super) fn less(mut room: Resources, taken: &Resources) -> Resources {
    taken.iter().for_each(|(name, amount)| room.set(name, room.get(name) - amount));
    room
}

fn claims(pod: &Pod) -> impl Iterator<Item = ObjectKey> {
    pod.volume_claims.iter().map(|name| ObjectKey::new(&pod.key.namespace, name))
}

impl<'a> FreeCapacity<'a> {
    pub fn on(snapshot: &'a Snapshot, node: &'a SnapshotNode, assigned_pods: &[Arc<Pod>]) -> Self {
        let (mut free, mut workloads, mut daemons, mut expected) =
            (Self::default(), Resources::default(), Resources::default(), Resources::default());
        for pod in snapshot.pods_on(&node.name).chain(assigned_pods).filter(|pod| !pod.is_terminal()) {
            (if pod.is_daemon() { &mut daemons } else { &mut workloads }).add(&pod.spec.requests);
            free.ports.extend(pod.spec.host_ports.iter().cloned());
            free.attached.extend(claims(pod));
        }
        for daemon in daemons_on(snapshot, &NodeVariant::Real(node), &node.taints) {
            expected.add(&daemon.requests);
            free.ports.extend(daemon.host_ports.iter().cloned());
        }
        daemons.raise_to(&expected);
        free.room = less(less(with_backed_resources(snapshot, node.allocatable.clone()), &workloads), &daemons);
        let drivers =
            snapshot.storage.csi_nodes.get(&node.name).into_iter().flat_map(|csi| csi.spec.drivers.iter().flatten());
        let by_type =
            snapshot.node_pools.types_of(node).next().and_then(|instance_type| instance_type.volume_attachments);
        if let Some(limit) = by_type {
            free.attach_limits.insert(EBS_DRIVER, limit);
        }
        free.attach_limits
            .extend(drivers.map(|driver| (driver.name.as_str(), driver.allocatable.count.unwrap_or(u32::MAX))));
        free
    }

    pub fn admits(&self, snapshot: &Snapshot, pods: &[Arc<Pod>]) -> Result<(), String> {
        let mut asked: BTreeMap<&str, i128> = BTreeMap::new();
        for alike in pods.chunk_by(|a, b| Arc::ptr_eq(&a.spec, &b.spec)) {
            for (name, amount) in alike[0].spec.requests.iter() {
                *asked.entry(name).or_default() += i128::from(amount.milli()) * alike.len() as i128;
            }
        }
        if let Some((name, amount)) =
            asked.iter().find(|(name, amount)| **amount > i128::from(self.room.get(name).milli().max(0)))
        {
            let amount = Quantity::from_milli(i64::try_from(*amount).unwrap_or(i64::MAX));
            return Err(format!("its pods request {amount} {name}, and it has {} for them", self.room.get(name)));
        }
        let mut taken: Vec<&HostPort> = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.spec.host_ports.is_empty()) {
            let is_taken =
                |port: &&HostPort| self.ports.iter().chain(taken.iter().copied()).any(|other| other.clashes_with(port));
            if let Some(port) = pod.spec.host_ports.iter().find(is_taken) {
                return Err(format!("host port {} of {} is taken", port.port, pod.key));
            }
            taken.extend(&pod.spec.host_ports);
        }
        let coming: BTreeSet<ObjectKey> = pods.iter().flat_map(|pod| claims(pod)).collect();
        for (driver, limit) in &self.attach_limits {
            let uses = |claim: &&ObjectKey| snapshot.storage.driver(claim) == Some(driver);
            if coming.iter().any(|claim| uses(&claim))
                && coming.union(&self.attached).filter(uses).count() > *limit as usize
            {
                return Err(format!("it can attach only {limit} volumes of {driver}"));
            }
        }
        Ok(())
    }
}

/// Returns whether the pod's selector, affinity, tolerations and volumes accept everything that the node may be.
pub(super) fn suits(snapshot: &Snapshot, target: &TargetNode<'_>, pod: &Pod) -> Result<(), String> {
    if let Some(taint) = untolerated_taint(target.taints, &pod.spec.tolerations) {
        return Err(format!("{} does not tolerate {taint}", pod.key));
    }
    let selects = !pod.spec.node_selector.is_empty() || pod.spec.affinity.node_affinity.required.is_some();
    if selects && !target.variants.iter().all(|variant| variant.suits(&pod.spec)) {
        return Err(format!("the node selector or affinity of {} is not met", pod.key));
    }
    for claim in claims(pod) {
        let reachable =
            volume_topology(snapshot, &claim).ok_or_else(|| format!("the claim {claim} cannot be mounted"))?;
        // An ephemeral volume is made anew for the pod's successor.
        let owners = snapshot.volume_claim(&claim).into_iter().flat_map(|claim| &claim.metadata.owner_references);
        let is_ephemeral = owners.filter(|owner| owner.controller).any(|owner| owner.kind == "Pod");
        let made_anew = |key: &str| (is_ephemeral && key == labels::HOSTNAME).then_some(false);
        if !target.variants.iter().all(|variant| variant.meets(&Labels::new(), Some(&reachable), made_anew)) {
            return Err(format!("the volume of the claim {claim} cannot be reached from it"));
        }
    }
    Ok(())
}

fn volume_topology(snapshot: &Snapshot, claim: &ObjectKey) -> Option<NodeSelector> {
    let spec = &snapshot.volume_claim(claim)?.spec;
    if !spec.volume_name.is_empty() {
        return Some(
            snapshot.storage.volumes.get(&spec.volume_name)?.spec.node_affinity.required.clone().unwrap_or_default(),
        );
    }
    let class = snapshot.storage.classes.get(spec.storage_class_name.as_ref()?)?;
    let terms = class.allowed_topologies.iter().map(|term| {
        let listed = term.match_label_expressions.iter();
        let match_expressions = listed.map(|one| SelectorRequirement {
            key: one.key.clone(),
            operator: Operator::In,
            values: one.values.clone(),
        });
        tenon_api::k8s::NodeSelectorTerm { match_expressions: match_expressions.collect(), match_fields: Vec::new() }
    });
    Some(NodeSelector { node_selector_terms: terms.collect() })
}
