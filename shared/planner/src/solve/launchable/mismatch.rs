//! Explains why a pool has no offer that a node filter allows.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use tenon_api::Quantity;
use tenon_api::labels::{TENANCY, ZONE};
use tenon_api::requirements::{ValueSet, is_restricted, is_well_known};

use super::allowed_offers::AllowedOffers;
use super::daemon_rules::narrow;
use super::device_offers::DeviceOffers;
use super::node_filter::{NodeFilter, room_for};
use crate::offerings::PoolOfferings;
use crate::selection::untolerated;
use crate::{Pool, Snapshot};

/// How close a pool came to serving a pod, from farthest to closest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Closeness {
    /// The number says how many of the pod's requirements the pool does not meet.
    WrongLabels(Reverse<usize>),
    Tainted,
    /// The labels and taints suit the pod, but the pool is static, is being deleted or lacks the offering.
    NoOffering,
    TooSmall,
    TooFewTypes,
    /// The pool is asleep or not ready, or EC2 is short of what the pod needs.
    Unavailable,
    AtLimit,
}

/// What keeps a pool from launching a node for a pod.
pub(crate) type Obstacle = (Closeness, String);

/// Returns true if the pool could give a node such a label. A pool whose class is not ready is judged by its template
/// alone.
fn could_meet(offerings: &PoolOfferings, key: &str, wanted: &ValueSet) -> bool {
    if !offerings.offers.is_empty() {
        return !offerings.meeting(key, wanted).is_clear();
    }
    offerings.template.decides(key, wanted).unwrap_or_else(|| match offerings.template.catalog_requirements.get(key) {
        Some(allowed) => !allowed.intersection(wanted).is_contradiction(),
        None => is_well_known(key) || is_restricted(key) || wanted.admits(None),
    })
}

/// Returns the zones that both the pool and the pod allow, if all of them have run out of addresses.
fn zones_short_of_addresses<'a>(pool: &'a Pool, offerings: &PoolOfferings, filter: &NodeFilter<'_>) -> Vec<&'a str> {
    let wanted = filter.requirements.get(ZONE);
    if wanted.map_or(!offerings.offers.is_empty(), |zones| !offerings.meeting(ZONE, zones).is_clear()) {
        return Vec::new();
    }
    let allowed = [wanted, offerings.template.catalog_requirements.get(ZONE)];
    let full = pool.instance_types.zones_without_addresses.iter().map(String::as_str);
    full.filter(|zone| allowed.iter().flatten().all(|zones| zones.admits(Some(zone)))).collect()
}

pub(crate) fn mismatch(snapshot: &Snapshot, filter: &NodeFilter<'_>, index: usize) -> Obstacle {
    let (pool, offerings) = (&snapshot.pools()[index], snapshot.offerings(index));
    let full_zones = zones_short_of_addresses(pool, offerings, filter);
    let is_lacking = |key: &str, values| !could_meet(offerings, key, values) && (key != ZONE || full_zones.is_empty());
    let lacking: Vec<_> = filter.requirements.iter().filter(|(key, values)| is_lacking(key, values)).collect();
    let taint = untolerated(filter.tolerations, &pool.object.spec.template.spec.taints, filter.avoids_soft_taints);
    let tainted = taint.map(|taint| format!("has the taint {taint}, which the pod does not tolerate"));
    // It is no use to wait for a pool that would not suit the pod anyway.
    if let Some((key, values)) = lacking.first() {
        return (
            Closeness::WrongLabels(Reverse(lacking.len())),
            tainted.unwrap_or_else(|| unmet(offerings, key, values)),
        );
    }
    if let Some(why) = tainted {
        return (Closeness::Tainted, why);
    }
    let no_offering = |why: &str| (Closeness::NoOffering, why.to_owned());
    let may_suit = || offerings.offers.is_empty() || offerings.meeting_all(&filter.requirements).is_some();
    if let Some(why) = &pool.not_ready
        && may_suit()
    {
        return (Closeness::Unavailable, format!("is not ready: {why}"));
    }
    if pool.object.metadata.is_deleting() {
        return no_offering("is being deleted");
    }
    if pool.object.spec.replicas.is_some() {
        return no_offering("is static (it sets replicas) and launches nothing for pods");
    }
    if !full_zones.is_empty() {
        let why = format!("has no subnet with addresses to spare in {}", full_zones.join(", "));
        return (Closeness::Unavailable, format!("{why}; give its EC2NodeClass another"));
    }
    if offerings.offers.is_empty() {
        return no_offering("has no available instance type that meets its own requirements and holds its DaemonSets");
    }
    let Some(mut offers) = offerings.meeting_all(&filter.requirements) else {
        let all: Vec<_> = filter.requirements.iter().map(|(key, values)| format!("{key} {values}")).collect();
        return no_offering(&format!("has no offering that is all of {}", all.join(", ")));
    };
    if let Some(devices) = &filter.devices {
        let with_devices = &offers & &DeviceOffers::new(snapshot).allowed_by(devices, index);
        if with_devices.is_clear() {
            return no_offering(&devices.refusal(snapshot, index, &offers));
        }
        offers = with_devices;
    }
    if let Some(obstacle) = refused_by_ec2(snapshot, index, &offers) {
        return obstacle;
    }
    offers.intersect_with(snapshot.node_pools.unblocked(index, offerings));
    let tenancy = offerings.template.tenancy_for(&filter.requirements);
    offerings.reserved_for_other_tenancy(tenancy.as_deref()).for_each(|offer| offers.remove(offer));
    if offers.is_clear() {
        let tenancy = tenancy.as_deref().unwrap_or("default");
        return no_offering(&format!(
            "has no capacity reservation with the node's {TENANCY}, which would be {tenancy}"
        ));
    }
    let is_broken = |count: &usize| {
        let allowed_offers = AllowedOffers { offers: offers.clone(), choices: Vec::new() };
        narrow(snapshot, index, &filter.daemon_rules[..=*count], &filter.requirements, allowed_offers).is_none()
    };
    if let Some(rule) = (0..filter.daemon_rules.len()).find(is_broken) {
        return no_offering(&filter.daemon_rules[rule].rejection_reason());
    }
    let lacking = filter
        .overflow_requests
        .iter()
        .find(|(name, amount)| offers.ones().all(|offer| room_for(offerings, offerings.shape(offer), name) < *amount));
    no_offering(&match (lacking, filter.ports) {
        (Some((name, amount)), _) => {
            format!("has no suitable instance type with room for {} {name}", Quantity::from_milli(*amount))
        }
        (None, []) => "has no instance type with all the resources that the pod requests".to_owned(),
        (None, ports) => {
            let taken = || offers.ones().flat_map(|offer| &offerings.shape(offer).additions.daemon_ports);
            let clashing = ports.iter().filter(|port| taken().any(|other| port.clashes_with(other)));
            let clashing: Vec<_> = clashing.map(|port| format!("{}/{}", port.port, port.protocol)).collect();
            format!("runs a DaemonSet that takes the pod's host port {}", clashing.join(", "))
        }
    })
}

/// Returns an obstacle if there are such offers and all of them are blocked.
pub(crate) fn refused_by_ec2(snapshot: &Snapshot, pool: usize, offers: &FixedBitSet) -> Option<Obstacle> {
    let (offerings, pools) = (snapshot.offerings(pool), &snapshot.node_pools);
    if offers.is_clear() || !offers.is_disjoint(pools.unblocked(pool, offerings)) {
        return None;
    }
    let error = offers.ones().find_map(|offer| pools.errors.get(&offerings.type_offering(offer).key()));
    let why = error.map_or("EC2 has just refused them, and they are tried again within minutes", |error| error);
    Some((Closeness::Unavailable, format!("has only offerings for it that are set aside for now: {why}")))
}

fn unmet(offerings: &PoolOfferings, key: &str, wanted: &ValueSet) -> String {
    if wanted.is_contradiction() {
        return format!("cannot help: the pod's selector, affinity and volumes contradict each other about {key}");
    }
    let offered = match (offerings.template.fixed.get(key), offerings.template.open.get(key)) {
        (Some(value), _) => format!("its nodes have {value}"),
        (None, Some(open)) => format!("it allows {open}"),
        (None, None) => match Vec::from_iter(offerings.values(key, &offerings.everything())) {
            _ if offerings.offers.is_empty() && offerings.template.catalog_requirements.get(key).is_some() => {
                "its requirements rule that out".to_owned()
            }
            values if values.is_empty() => "its nodes lack that label".to_owned(),
            values if values.len() > 8 => format!("it offers {} and {} more", values[..6].join(", "), values.len() - 6),
            values => format!("it offers {}", values.join(", ")),
        },
    };
    format!("cannot meet {key} {wanted}: {offered}")
}
