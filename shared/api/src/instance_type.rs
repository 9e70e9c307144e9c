//! Instance types and their offerings, as one node class would run them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, Resources};

/// In the order in which a launch prefers them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    Reserved,
    Spot,
    #[default]
    OnDemand,
}

impl CapacityType {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Spot => "spot",
            Self::OnDemand => "on-demand",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Reserved, Self::Spot, Self::OnDemand].into_iter().find(|capacity_type| capacity_type.as_str() == text)
    }
}

impl fmt::Display for CapacityType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstanceTypes {
    pub types: Vec<InstanceType>,
    /// Maps each zone's name to its id.
    pub zone_ids: BTreeMap<String, String>,
    /// Lists the values of the well-known labels that a launch can choose for any type, such as tenancy. The first
    /// value is preferred.
    pub choices: BTreeMap<String, Vec<String>>,
    /// The ids of the capacity reservations with dedicated tenancy.
    pub dedicated_reservations: BTreeSet<String>,
    /// The class turns Nitro Enclaves on for every node.
    pub have_enclaves: bool,
    pub extras: Extras,
    /// The zones where nothing is available because no subnet of the class has addresses to spare.
    pub zones_without_addresses: Vec<String>,
}

impl InstanceTypes {
    /// Returns whether a node with this value of the tenancy label can be launched as the offering. EC2 fills a
    /// reservation only with instances of the reservation's own tenancy.
    pub fn allows_tenancy(&self, offering: &Offering, tenancy: Option<&str>) -> bool {
        let is_dedicated = tenancy == Some("dedicated");
        offering.reservation.as_ref().is_none_or(|it| self.dedicated_reservations.contains(&it.id) == is_dedicated)
    }
}

/// What a node costs beside its instance, in dollars an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Extras {
    pub disks: f64,
    pub public_address: f64,
    pub monitoring: f64,
    /// This comes from the pool, and the others from its class.
    pub fee: f64,
}

impl Extras {
    pub fn total(&self) -> f64 {
        self.disks + self.public_address + self.monitoring + self.fee
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstanceType {
    pub name: String,
    /// Every node of this type has these well-known labels. Its other well-known labels all come from its offering or
    /// from [`InstanceTypes::choices`].
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Pods can attach this many EBS volumes. It is `None` if the limit is unknown.
    pub volume_attachments: Option<u32>,
    /// The type is bare metal or has accelerators, so it is launched only when no ordinary type fits.
    pub exotic: bool,
    pub offerings: Vec<Offering>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offering {
    pub zone: String,
    pub capacity_type: CapacityType,
    /// The price is in dollars an hour.
    pub price: f64,
    /// It is false when nothing can be launched here now. The price still applies to running nodes.
    pub available: bool,
    pub reservation: Option<Box<Reservation>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    pub id: String,
    /// The reservation type is `default` or `capacity-block`.
    pub kind: String,
    pub interruptible: bool,
    pub free: u32,
}

/// Identifies one pool of EC2 capacity.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OfferingKey {
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reservation_id: Option<String>,
}
