//! What a pod takes from its node, and whether a node that exists still has it.

use std::rc::Rc;

use rustc_hash::FxHashSet;
use tenon_api::Resources;
use tenon_api::k8s::{HostPort, ObjectKey, Pod};

use crate::Snapshot;
use crate::amounts::{BASIC_NAMES, BasicResources};
use crate::device_demand::DeviceDemand;
use crate::snapshot::{EBS_DRIVER, GroupMember, NodeEntry};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Mount<'a> {
    pub driver: &'a str,
    /// The claim is named only if other pods mount it too, so that replicas with a volume each remain interchangeable.
    shared_claim: Option<ObjectKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Needs<'a> {
    pub basics: BasicResources,
    /// The requests for every other resource, in thousandths.
    pub extras: Vec<(&'a str, i64)>,
    pub ports: &'a [HostPort],
    pub mounts: Vec<Mount<'a>>,
    /// It is `None` if no claim has to be allocated.
    pub devices: Option<Rc<DeviceDemand>>,
}

fn claims(pod: &Pod) -> impl Iterator<Item = ObjectKey> {
    pod.volume_claims.iter().map(|claim| ObjectKey::new(&pod.key.namespace, claim))
}

impl<'a> Needs<'a> {
    pub fn of(snapshot: &'a Snapshot, member: &GroupMember) -> Self {
        let group = &snapshot.pod_groups[member.group];
        let extras =
            group.spec.requests.iter().filter(|(name, amount)| !BASIC_NAMES.contains(name) && amount.milli() > 0);
        let mut distinct: Vec<ObjectKey> = claims(&member.pod).collect();
        distinct.sort();
        distinct.dedup();
        let mount = |claim: ObjectKey| {
            let driver = snapshot.storage.driver(&claim)?;
            Some(Mount { driver, shared_claim: snapshot.storage.is_shared(&claim).then_some(claim) })
        };
        let demand = snapshot.pod_devices(&member.pod).ok().map(|wanted| wanted.demand);
        Self {
            basics: group.requests,
            extras: extras.map(|(name, amount)| (name, amount.milli())).collect(),
            ports: &group.spec.host_ports,
            mounts: distinct.into_iter().filter_map(mount).collect(),
            devices: demand.filter(|demand| !demand.is_empty()).map(Rc::new),
        }
    }

    pub fn is_basic(&self) -> bool {
        self.extras.is_empty() && self.ports.is_empty() && self.mounts.is_empty() && self.devices.is_none()
    }

    pub fn clashes_with<'p>(&self, mut taken: impl Iterator<Item = &'p HostPort>) -> bool {
        !self.ports.is_empty() && taken.any(|other| self.ports.iter().any(|port| port.clashes_with(other)))
    }

    /// Returns true if the node has this pod's extra resources, ports, volume attachments and devices free, given its own pods
    /// and those planned onto it.
    pub fn met_by<'g>(
        &'g self,
        snapshot: &Snapshot,
        entry: &NodeEntry,
        planned_needs: impl Iterator<Item = &'g Self> + Clone,
    ) -> bool {
        let Some(node) = &entry.node else { return false };
        let bound_pods = || entry.pods.iter().map(|member| member.pod.as_ref()).filter(|pod| !pod.is_terminal());
        let has_extra = |&(name, amount): &(&str, i64)| {
            let sum = |all: &mut dyn Iterator<Item = &Resources>| {
                all.fold(0, |sum: i64, one| sum.saturating_add(one.get(name).milli()))
            };
            let bound =
                |daemon| sum(&mut bound_pods().filter(|pod| pod.is_daemon() == daemon).map(|pod| &pod.spec.requests));
            let expected = sum(&mut entry.daemons.iter().map(|daemon| &daemon.requests));
            let planned = planned_needs
                .clone()
                .flat_map(|needs| &needs.extras)
                .filter(|extra| extra.0 == name)
                .map(|extra| extra.1);
            let allocatable = node.allocatable.get(name).milli();
            if allocatable == 0 && snapshot.devices.classes.backing(name).is_some() {
                return true;
            }
            amount <= allocatable
                && planned.chain([amount, bound(false), bound(true).max(expected)]).fold(0, i64::saturating_add)
                    <= allocatable
        };
        let ports = (bound_pods().flat_map(|pod| &pod.spec.host_ports))
            .chain(entry.daemons.iter().flat_map(|daemon| &daemon.host_ports))
            .chain(planned_needs.clone().flat_map(|needs| needs.ports));
        let can_attach = |Mount { driver, .. }: &Mount<'_>| {
            let by_type = || {
                if *driver == EBS_DRIVER { snapshot.node_pools.types_of(node).next()?.volume_attachments } else { None }
            };
            snapshot.storage.attach_limit(&node.name, driver).unwrap_or_else(by_type).is_none_or(|limit| {
                let attached =
                    bound_pods().flat_map(claims).filter(|claim| snapshot.storage.driver(claim) == Some(driver));
                let mut named: FxHashSet<ObjectKey> = attached.collect();
                let coming = planned_needs
                    .clone()
                    .chain([self])
                    .flat_map(|needs| &needs.mounts)
                    .filter(|one| one.driver == *driver);
                named.extend(coming.clone().filter_map(|mount| mount.shared_claim.clone()));
                named.len() + coming.filter(|mount| mount.shared_claim.is_none()).count() <= limit as usize
            })
        };
        let has_devices = || {
            let demands = planned_needs.clone().chain([self]).filter_map(|needs| Some((needs.devices.as_ref()?, 1)));
            self.devices.is_none() || snapshot.check_devices_on(entry, demands.collect()).is_ok()
        };
        self.extras.iter().all(has_extra)
            && !self.clashes_with(ports)
            && self.mounts.iter().all(can_attach)
            && has_devices()
    }
}
