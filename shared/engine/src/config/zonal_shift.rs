//! The zones that AWS has shifted the cluster away from.

use std::collections::BTreeSet;

use tenon_api::{Duration, OfferingKey};

use super::classes::Classes;
use crate::ports::Ports;
use crate::time::seconds;

pub(super) const REFRESH: Duration = seconds(30);

#[derive(Default)]
pub(crate) struct ZonalShift {
    /// AWS names zones by id. The classes' subnets give their names in this account.
    pub(super) zone_ids: BTreeSet<String>,
    pub zones: BTreeSet<String>,
}

/// Brings nothing if the call fails, so that the last answer stays in force.
pub(super) async fn read(ports: Ports) -> Option<BTreeSet<String>> {
    ports.cloud.shifted_zone_ids().await.inspect_err(|error| tracing::warn!(%error, "zonal shifts not read")).ok()
}

impl ZonalShift {
    pub fn is_in_force(&self) -> bool {
        !self.zones.is_empty()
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
