//! What a pod asks of its node, and which offers of a pool meet that.

use tenon_api::CapacityType;
use tenon_api::k8s::{HostPort, Toleration};
use tenon_api::labels::TENANCY;
use tenon_api::requirements::{Requirements, ValueSet};

use super::allowed_offers::AllowedOffers;
use super::daemon_rules::{DaemonRule, narrow};
use super::device_offers::{DeviceFilter, DeviceOffers};
use crate::offerings::{PoolOfferings, Shape};
use crate::selection::untolerated;
use crate::{Pool, Snapshot};

pub(crate) type NodeFilterId = usize;

/// The dimension in which EBS attachments are counted. No resource can have this name.
pub(crate) const ATTACHMENTS: &str = "EBS volume attachments";

/// What a pod asks of its node, for one of its node affinity terms and volume topologies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeFilter<'a> {
    pub requirements: Requirements,
    pub tolerations: &'a [Toleration],
    /// If set, `PreferNoSchedule` taints keep the pod off too.
    pub avoids_soft_taints: bool,
    /// Whether a new node may be spot.
    pub spot: bool,
    pub ports: &'a [HostPort],
    /// Requests for resources that got no dimension. Pods that have such a resource in common never share a new node.
    pub overflow_requests: Vec<(&'a str, i64)>,
    pub daemon_rules: Vec<DaemonRule<'a>>,
    pub devices: Option<DeviceFilter>,
}

pub(crate) fn provisions(pool: &Pool) -> bool {
    pool.not_ready.is_none() && pool.object.spec.replicas.is_none() && !pool.object.metadata.is_deleting()
}

pub(crate) fn room_for(offerings: &PoolOfferings, shape: &Shape, name: &str) -> i64 {
    match name {
        ATTACHMENTS => i64::from(offerings.instance_type_of(shape).volume_attachments.unwrap_or(u32::MAX)) * 1000,
        _ => offerings.room(shape, name),
    }
}

/// Returns the offers that the filter allows and that the pool can launch now.
pub(crate) fn allowed_offers(
    snapshot: &Snapshot,
    devices: &mut DeviceOffers<'_>,
    filter: &NodeFilter<'_>,
    index: usize,
) -> Option<AllowedOffers> {
    if !provisions(&snapshot.pools()[index]) {
        return None;
    }
    matching_offers(snapshot, devices, filter, index, true)
}

/// Returns the offers that the filter allows, whether or not the pool may launch anything now. `skip_blocked` leaves
/// out those that EC2 has recently refused.
pub(crate) fn matching_offers(
    snapshot: &Snapshot,
    devices: &mut DeviceOffers<'_>,
    filter: &NodeFilter<'_>,
    index: usize,
    skip_blocked: bool,
) -> Option<AllowedOffers> {
    let taints = &snapshot.pools()[index].object.spec.template.spec.taints;
    if untolerated(filter.tolerations, taints, filter.avoids_soft_taints).is_some() {
        return None;
    }
    let offerings = snapshot.offerings(index);
    let mut offers = offerings.meeting_all(&filter.requirements)?;
    if skip_blocked {
        offers.intersect_with(snapshot.node_pools.unblocked(index, offerings));
    }
    if let Some(wanted) = &filter.devices {
        offers.intersect_with(&devices.allowed_by(wanted, index));
    }
    if !filter.spot {
        offers.intersect_with(&offerings.select(|offer| offer.capacity_type != CapacityType::Spot));
    }
    if !filter.ports.is_empty() || !filter.overflow_requests.is_empty() {
        offers.intersect_with(&offerings.select_shapes(|shape| {
            filter.overflow_requests.iter().all(|(name, amount)| *amount <= room_for(offerings, shape, name))
                && !shape
                    .additions
                    .daemon_ports
                    .iter()
                    .any(|taken| filter.ports.iter().any(|port| port.clashes_with(taken)))
        }));
    }
    let choose = |(key, values): (&str, &ValueSet)| {
        Some((key.to_owned(), offerings.template.choose(key, &offerings.template.open.get(key)?.intersection(values))))
    };
    if offers.is_clear() {
        return None;
    }
    let allowed_offers = AllowedOffers { offers, choices: filter.requirements.iter().filter_map(choose).collect() };
    let mut allowed = narrow(snapshot, index, &filter.daemon_rules, &filter.requirements, allowed_offers)?;
    if !offerings.reserved.is_empty() {
        // A rule about DaemonSets may have chosen another tenancy than the pod alone would.
        let chosen = allowed.choices.iter().find(|(key, _)| key == TENANCY).and_then(|(_, value)| value.clone());
        let tenancy = chosen.or_else(|| offerings.template.tenancy_for(&filter.requirements));
        offerings.reserved_for_other_tenancy(tenancy.as_deref()).for_each(|offer| allowed.offers.remove(offer));
    }
    (!allowed.offers.is_clear()).then_some(allowed)
}
