//! The zones that AWS has shifted the cluster away from.

use std::collections::BTreeSet;

use tenon_api::requirements::Requirements;
use tenon_api::{Condition, ConditionStatus, Duration, NodePool, OfferingKey, labels};

use super::classes::Classes;
use crate::ports::Ports;
use crate::time::seconds;

pub(super) const REFRESH: Duration = seconds(30);
pub(crate) const ZONAL_SHIFT: &str = "ZonalShift";

#[derive(Default)]
pub(crate) struct ZonalShift {
    /// AWS names zones by id. The classes' subnets give their names in this account.
    pub(super) zone_ids: BTreeSet<String>,
    pub zones: BTreeSet<String>,
    /// AWS has answered this process.
    pub(super) is_read: bool,
}

/// Brings nothing if the call fails, so that the last answer stays in force.
pub(super) async fn read(ports: Ports) -> Option<BTreeSet<String>> {
    ports.cloud.shifted_zone_ids().await.inspect_err(|error| tracing::warn!(%error, "zonal shifts not read")).ok()
}

impl ZonalShift {
    pub fn is_in_force(&self) -> bool {
        !self.zones.is_empty()
    }

    /// A pool has it while a zone that it may launch into is shifted. While that cannot be told, its old one stands.
    pub(super) fn condition(&self, pool: &NodePool, classes: &Classes) -> Option<Condition> {
        let spec = &pool.spec.template.spec;
        let class = classes.get(&spec.node_class_ref.name).filter(|class| class.resolved.is_some());
        if !self.is_read || self.is_in_force() && class.is_none() {
            return Condition::find(&pool.status.conditions, ZONAL_SHIFT).cloned();
        }
        let requirements = Requirements::from(&spec.requirements[..]);
        let admits = |key, value: &str| requirements.get(key).is_none_or(|values| values.admits(Some(value)));
        let shifted = class?.types.zone_ids.iter().filter(|(_, id)| self.zone_ids.contains(*id));
        let own = shifted.filter(|(zone, id)| admits(labels::ZONE, zone) && admits(labels::ZONE_ID, id));
        let zones: Vec<_> = own.map(|(zone, id)| format!("{zone} ({id})")).collect();
        let message =
            format!("AWS has shifted the cluster away from {}, so nothing is launched there", zones.join(", "));
        (!zones.is_empty()).then(|| Condition::new(ZONAL_SHIFT, ConditionStatus::True, "ZonalShiftActive", message))
    }

    /// Returns whether the names have changed. Until a class gives its name, a zone goes by its id.
    pub(super) fn name_zones(&mut self, classes: &Classes) -> bool {
        let name_of = |id: &String| {
            let mut known = classes.instance_types().flat_map(|types| &types.zone_ids);
            known.find(|(_, known_id)| *known_id == id).map_or(id, |(zone, _)| zone).clone()
        };
        let zones = self.zone_ids.iter().map(name_of).collect();
        std::mem::replace(&mut self.zones, zones) != self.zones
    }

    /// Those of capacity reservations too.
    pub(super) fn offerings(&self, classes: &Classes) -> Vec<OfferingKey> {
        let mut shifted = Vec::new();
        if !self.is_in_force() {
            return shifted;
        }
        for instance_type in classes.instance_types().flat_map(|types| &types.types) {
            let offerings = instance_type.offerings.iter().filter(|offering| self.zones.contains(&offering.zone));
            shifted.extend(offerings.map(|offering| OfferingKey {
                instance_type: instance_type.name.clone(),
                zone: offering.zone.clone(),
                capacity_type: offering.capacity_type,
                reservation_id: offering.reservation.as_ref().map(|reservation| reservation.id.clone()),
            }));
        }
        shifted
    }
}
