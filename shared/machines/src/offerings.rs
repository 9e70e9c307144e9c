//! Lists the instance types and offerings of one class.

use std::collections::{BTreeMap, BTreeSet};

use tenon_api::node_class::{AmiFamily, InterfaceType, Kubelet, Switch};
use tenon_api::{
    CapacityType, EC2NodeClass, EC2NodeClassSpec, InstanceType, InstanceTypes, Labels, Offering, Reservation, labels,
};

use crate::capacity::Sizing;
use crate::{
    Arch, CapacityReservation, Catalog, Estimates, Feature, InstanceSpec, PlacementStrategy, ReservationMarket,
    ResolvedClass, disks, extras, type_labels,
};

/// A reservation is already paid for. Dividing its on-demand price by this makes it cheaper than any spot offering, and
/// keeps the order of the types.
const RESERVED_DIVISOR: f64 = 1e7;

/// Returns the types that have a price in the class's zones. The offerings of a type that the class cannot run are
/// marked unavailable.
pub fn instance_types(
    class: &EC2NodeClass,
    resolved: &ResolvedClass,
    catalog: &Catalog,
    estimates: &Estimates,
) -> InstanceTypes {
    let builder = OfferingBuilder { class: &class.spec, resolved, catalog, zones: zones(resolved) };
    let shared_labels = class_labels(class, resolved, catalog);
    let default_kubelet = Kubelet::default();
    let kubelet = class.spec.kubelet.as_ref().unwrap_or(&default_kubelet);
    let types = catalog.specs.iter().filter_map(|spec| {
        let mut labels = type_labels::of(spec);
        let can_run = builder.can_run(spec) && resolved.image_for(&labels).is_some();
        let offerings = builder.offerings(spec, can_run);
        if offerings.is_empty() {
            return None;
        }
        let sizing = Sizing { class: &class.spec, kubelet, estimates, spec };
        let capacity = sizing.capacity();
        labels.extend(shared_labels.clone());
        Some(InstanceType {
            name: spec.name.clone(),
            labels,
            allocatable: sizing.allocatable(&capacity),
            capacity,
            volume_attachments: disks::volume_attachments(&class.spec, spec),
            exotic: spec.has(Feature::BareMetal) || !spec.gpus.is_empty() || !spec.accelerators.is_empty(),
            offerings,
        })
    });
    let mut types: Vec<_> = types.collect();
    types.sort_by(|a, b| a.name.cmp(&b.name));
    let identified = resolved.subnets.iter().filter(|subnet| !subnet.zone_id.is_empty());
    let zone_ids = identified.map(|subnet| (subnet.zone.clone(), subnet.zone_id.clone())).collect();
    let full = builder.zones.keys().filter(|zone| resolved.subnet_in(zone).is_none());
    InstanceTypes {
        types,
        zone_ids,
        choices: choices(resolved),
        dedicated_reservations: resolved.reservations.iter().filter(|r| r.dedicated).map(|r| r.id.clone()).collect(),
        have_enclaves: class.spec.enables_enclaves(),
        extras: extras::of(&class.spec, resolved),
        zones_without_addresses: full.map(|zone| (*zone).to_owned()).collect(),
    }
}

/// Returns the family of the image itself. An alias tells it even when `amiFamily` is Custom.
fn image_family(class: &EC2NodeClassSpec) -> AmiFamily {
    class.alias().map_or_else(|| class.family(), |alias| alias.family)
}

fn class_labels(class: &EC2NodeClass, resolved: &ResolvedClass, catalog: &Catalog) -> Labels {
    let image_family = image_family(&class.spec);
    let labels = [
        (labels::OS, Some(if image_family.is_windows() { "windows" } else { "linux" })),
        (labels::WINDOWS_BUILD, image_family.windows_build()),
        (labels::REGION, Some(catalog.region.as_str())),
        (labels::NODE_CLASS, Some(class.metadata.name.as_str())),
        (type_labels::PLACEMENT_GROUP, resolved.placement_group.as_ref().map(|group| group.id.as_str())),
    ];
    labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect()
}

fn choices(resolved: &ResolvedClass) -> BTreeMap<String, Vec<String>> {
    let mut choices = BTreeMap::from([(labels::TENANCY.to_owned(), vec!["default".into(), "dedicated".into()])]);
    if let Some(group) = resolved.placement_group.as_ref().filter(|group| group.partitions > 0) {
        choices.insert(type_labels::PARTITION.to_owned(), (1..=group.partitions).map(|n| n.to_string()).collect());
    }
    choices
}

/// Returns the zones of the class's subnets, each with whether it has room for a node.
fn zones(resolved: &ResolvedClass) -> BTreeMap<&str, bool> {
    let has_room = |zone: &str| {
        resolved.subnet_in(zone).is_some()
            && resolved.placement_group.as_ref().is_none_or(|group| group.has_room_in(zone))
    };
    resolved.subnets.iter().map(|subnet| (subnet.zone.as_str(), has_room(&subnet.zone))).collect()
}

struct OfferingBuilder<'a> {
    class: &'a EC2NodeClassSpec,
    resolved: &'a ResolvedClass,
    catalog: &'a Catalog,
    zones: BTreeMap<&'a str, bool>,
}

impl OfferingBuilder<'_> {
    fn offerings(&self, spec: &InstanceSpec, can_run: bool) -> Vec<Offering> {
        let no_zones = BTreeSet::new();
        let offered = self.catalog.zones.get(&spec.name).unwrap_or(&no_zones);
        let mut offerings = Vec::new();
        for (&zone, &has_room) in &self.zones {
            let offering = |capacity_type, price| Offering {
                zone: zone.to_owned(),
                capacity_type,
                price,
                available: can_run && has_room,
                reservation: None,
            };
            let on_demand = self.catalog.on_demand_price(&spec.name, zone);
            let spot = self.catalog.spot_price(&spec.name, zone);
            for (capacity_type, feature, price) in
                [(CapacityType::OnDemand, Feature::OnDemand, on_demand), (CapacityType::Spot, Feature::Spot, spot)]
            {
                if let Some(price) = price
                    && price > 0.0
                    && spec.has(feature)
                    && offered.contains(zone)
                {
                    offerings.push(offering(capacity_type, price));
                }
            }
            // Some types are sold only as capacity blocks, and have no list price.
            let reserved = offering(CapacityType::Reserved, on_demand.unwrap_or(1.0) / RESERVED_DIVISOR);
            let reservations =
                self.resolved.reservations.iter().filter(|r| r.instance_type == spec.name && r.zone == zone);
            // EC2 fills a reservation only with an instance of its platform.
            let platform = if image_family(self.class).is_windows() { "Windows" } else { "Linux/UNIX" };
            let is_custom = image_family(self.class) == AmiFamily::Custom;
            let reservations =
                reservations.filter(|r| is_custom || r.platform.as_ref().is_none_or(|name| name == platform));
            offerings.extend(reservations.map(|reservation| in_reservation(reserved.clone(), reservation)));
        }
        offerings
    }

    /// Returns whether a node of this type would start and join the cluster.
    fn can_run(&self, spec: &InstanceSpec) -> bool {
        let image_family = image_family(self.class);
        let placement = self.resolved.placement_group.as_ref().map(|group| match group.strategy {
            PlacementStrategy::Cluster => Feature::ClusterPlacement,
            PlacementStrategy::Partition => Feature::PartitionPlacement,
            PlacementStrategy::Spread => Feature::SpreadPlacement,
        });
        let nested = self.class.nested_virtualization() == Some(Switch::Enabled);
        let needs = [
            placement,
            nested.then_some(Feature::NestedVirtualization),
            self.resolved.ipv6.then_some(Feature::Ipv6),
            self.class.enables_enclaves().then_some(Feature::Enclaves),
        ];
        // Prefixes, which IPv6 pods use too, and connection tracking exist only on Nitro.
        let needs_nitro = self.resolved.ipv6
            || self.class.connection_tracking.is_some()
            || self.class.ip_prefix_count.is_some_and(|count| count > 0);
        let unsupported = (image_family == AmiFamily::AL2023 && spec.family() == "a1")
            || (image_family.is_windows() && spec.arch == Arch::Arm64)
            || (needs_nitro && spec.hypervisor == "xen");
        !unsupported && needs.into_iter().flatten().all(|feature| spec.has(feature)) && self.interfaces_fit(spec)
    }

    fn interfaces_fit(&self, spec: &InstanceSpec) -> bool {
        let interfaces = &self.class.network_interfaces;
        let efa_only = interfaces.iter().filter(|interface| interface.interface_type == InterfaceType::EfaOnly);
        efa_only.count() <= spec.efa_interfaces as usize
            && interfaces.iter().all(|interface| {
                i64::from(interface.network_card_index) < spec.network_cards.into()
                    && i64::from(interface.device_index) < spec.interfaces.into()
            })
    }
}

fn in_reservation(offering: Offering, reservation: &CapacityReservation) -> Offering {
    Offering {
        available: offering.available && reservation.free > 0 && !reservation.expiring,
        reservation: Some(Box::new(Reservation {
            id: reservation.id.clone(),
            kind: reservation.reservation_type().to_owned(),
            interruptible: reservation.market == ReservationMarket::Interruptible,
            free: reservation.free,
        })),
        ..offering
    }
}
