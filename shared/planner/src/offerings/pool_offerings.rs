//! One pool's offerings, sorted by cost and numbered, so that any set of them is a bitset. An `Offer` is an offering
//! with the pool's overlays and DaemonSets applied.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::k8s::HostPort;
use tenon_api::labels::GROWN_DISK;
use tenon_api::requirements::{Requirements, ValueSet, canonical_key};
use tenon_api::resources::{EPHEMERAL_STORAGE, HUGE_PAGES, MEMORY, NODES};
use tenon_api::{
    CapacityType, DiskSizes, GrownDisk, InstanceType, InstanceTypes, OfferingKey, Quantity, Resources, enclaves,
};

use super::node_labels::{OFFERING_KEYS, Template, TypeOffering, type_label};
use super::overlays::Overlays;
use crate::amounts::{BASIC_NAMES, BasicResources};
use crate::daemon::Daemon;
use crate::price::{is_cap, nanos};
use crate::selection::untolerated;
use crate::{LaunchOption, Pool};

pub(crate) type OfferId = usize;

/// A full spot node should be replaceable by this many types, so that EC2 can find one.
const SPOT_TYPES: usize = 5;
/// A spot offering with fewer such alternatives is treated as this much more expensive.
const SCARCE_SPOT_SURCHARGE: f64 = 1.15;
/// A full node of a type with too few peers for `minValues` would have to be split, so it is a last resort.
const TOO_FEW_VALUES_SURCHARGE: f64 = 2.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub instance_type: usize,
    pub(super) offering: usize,
    /// Offers have the same number here if they share their zone, capacity type and reservation.
    pub(super) capacity_source: usize,
    pub shape: usize,
    pub capacity_type: CapacityType,
    /// The price in dollars an hour, after overlays.
    pub price: f64,
    /// The price with surcharges for risk, and with what a node costs beside its instance. This is what the solver minimizes.
    pub cost: f64,
}

/// What DaemonSets and overlays add to an instance type.
#[derive(Clone, Debug, Default)]
pub(crate) struct Additions {
    pub daemon_requests: Resources,
    pub daemon_ports: Vec<HostPort>,
    /// The DaemonSets that have resource claims.
    pub device_daemons: Vec<Daemon>,
    pub overlay_capacity: Resources,
}

/// An instance type with what DaemonSets and overlays add to it.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub instance_type: usize,
    pub additions: Arc<Additions>,
    pub room: BasicResources,
    pub disk: Option<GrownDisk>,
}

impl Shape {
    /// Returns the type's resources, with what overlays add.
    pub fn with_overlay_capacity(&self, own: &Resources) -> Resources {
        let mut all = own.clone();
        all.0.extend(self.additions.overlay_capacity.0.clone());
        all
    }

    pub fn capacity(&self, instance_type: &InstanceType) -> Resources {
        let mut all = self.with_overlay_capacity(&instance_type.capacity);
        self.disk.inspect(|disk| all.set(EPHEMERAL_STORAGE, disk.capacity()));
        all
    }

    pub fn allocatable(&self, instance_type: &InstanceType, has_enclaves: bool) -> Resources {
        let mut all = self.with_overlay_capacity(&instance_type.allocatable);
        if !has_enclaves {
            all.0.retain(|name, _| !enclaves::is_resource(name));
        }
        all.set(MEMORY, allocatable(instance_type, &self.additions, MEMORY));
        self.disk.inspect(|disk| all.set(EPHEMERAL_STORAGE, disk.allocatable));
        all
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PoolOfferings {
    pub template: Template,
    pub offers: Vec<Offer>,
    pub shapes: Vec<Shape>,
    pub non_exotic: FixedBitSet,
    pub reserved: Vec<OfferId>,
    /// The keys that the catalogue decides, with their `minValues`.
    pub min_values: Vec<(String, usize)>,
    catalog: Arc<InstanceTypes>,
    largest: Resources,
    highest_price: i64,
    /// One example offer for each capacity source.
    capacity_sources: Vec<OfferId>,
}

impl PoolOfferings {
    pub fn new<'a>(
        pool: &Pool,
        template: Template,
        daemons: impl Iterator<Item = &'a Arc<Daemon>>,
        overlays: &Overlays,
        max_pods: i64,
        disks: &DiskSizes,
    ) -> Self {
        let spec = &pool.object.spec.template.spec;
        let mut min_values = BTreeMap::new();
        for requirement in spec.requirements.iter().filter(|one| template.catalog_requirements.get(&one.key).is_some())
        {
            let wanted: &mut usize = min_values.entry(canonical_key(&requirement.key).to_owned()).or_default();
            *wanted = (*wanted).max(requirement.min_values.unwrap_or(0) as usize);
        }
        let mut offerings = Self {
            template,
            offers: Vec::new(),
            shapes: Vec::new(),
            non_exotic: FixedBitSet::new(),
            reserved: Vec::new(),
            min_values: min_values.into_iter().filter(|(_, wanted)| *wanted > 1).collect(),
            catalog: Arc::clone(&pool.instance_types),
            largest: Resources::from_iter([(NODES, Quantity::from_units(1))]),
            highest_price: 0,
            capacity_sources: Vec::new(),
        };
        let tolerant = daemons.filter(|daemon| untolerated(&daemon.tolerations, &spec.taints, false).is_none());
        offerings.add_offers(&tolerant.map(Arc::as_ref).collect::<Vec<_>>(), overlays, max_pods, disks);
        offerings.add_risk_surcharges();
        let extras = pool.extras().total();
        offerings.offers.iter_mut().for_each(|offer| offer.cost += extras);
        offerings.add_grown_disks(disks);
        offerings.sort_and_index();
        offerings
    }

    fn add_offers(&mut self, daemons: &[&Daemon], overlays: &Overlays, max_pods: i64, disks: &DiskSizes) {
        let catalog = Arc::clone(&self.catalog);
        let (by_offering, by_type): (Vec<_>, Vec<_>) =
            self.template.catalog_requirements.iter().partition(|(key, _)| OFFERING_KEYS.contains(key));
        let mut known_additions: FxHashMap<(Vec<usize>, Resources), Arc<Additions>> = FxHashMap::default();
        for (type_index, instance_type) in catalog.types.iter().enumerate() {
            let type_offerings = instance_type.offerings.iter().map(|offering| TypeOffering {
                catalog: &catalog,
                instance_type,
                offering,
            });
            // The offering's own labels decide, because a label in the template does not change what the instance is.
            let meets = |type_offering: &TypeOffering<'_>, conditions: &[(&str, &ValueSet)]| {
                conditions.iter().all(|(key, values)| values.admits(type_offering.label(key)))
            };
            if type_offerings.clone().next().is_none_or(|type_offering| !meets(&type_offering, &by_type)) {
                continue;
            }
            let first_shape = self.shapes.len();
            for (offering, type_offering) in type_offerings.enumerate() {
                let priced = type_offering.offering.price.is_finite() && type_offering.offering.price >= 0.0;
                if !type_offering.offering.available || !priced || !meets(&type_offering, &by_offering) {
                    continue;
                }
                let holds = |key: &str, values: &ValueSet| self.template.may_meet(&type_offering, key, values);
                // The sizes of a disk share one shape's DaemonSets, so one that selects a grown disk counts for all.
                let may_hold = |(key, values): (&str, &ValueSet)| {
                    holds(key, values) || key == GROWN_DISK && disks.grows_on(&instance_type.name)
                };
                let may_run = |index: &usize| daemons[*index].alternatives.iter().any(|all| all.iter().all(may_hold));
                let additions = known_additions
                    .entry(((0..daemons.len()).filter(may_run).collect(), overlays.capacity(&holds)))
                    .or_insert_with_key(|(running, capacity)| {
                        sum_additions(running.iter().map(|index| daemons[*index]), capacity)
                    });
                let known =
                    self.shapes[first_shape..].iter().position(|shape| Arc::ptr_eq(&shape.additions, additions));
                if known.is_none() {
                    let grows = |name| name == EPHEMERAL_STORAGE && disks.grows_on(&instance_type.name);
                    let has_room =
                        |(name, amount)| amount <= allocatable(instance_type, additions, name) || grows(name);
                    if !additions.daemon_requests.iter().all(has_room) {
                        continue;
                    }
                    let basics =
                        BasicResources(BASIC_NAMES.map(|name| allocatable(instance_type, additions, name).milli()));
                    let room = basics.with_pods_up_to(max_pods).minus(BasicResources::of(&additions.daemon_requests));
                    self.shapes.push(Shape {
                        instance_type: type_index,
                        additions: Arc::clone(additions),
                        room,
                        disk: None,
                    });
                }
                let shape = known.map_or(self.shapes.len() - 1, |known| first_shape + known);
                let (price, capacity_type) =
                    (overlays.price(type_offering.offering.price, &holds), type_offering.offering.capacity_type);
                self.offers.push(Offer {
                    instance_type: type_index,
                    offering,
                    capacity_source: 0,
                    shape,
                    capacity_type,
                    price,
                    cost: price,
                });
            }
        }
    }

    fn add_risk_surcharges(&mut self) {
        let mut factors = FxHashMap::default();
        for capacity_type in [CapacityType::Spot, CapacityType::OnDemand] {
            let is_spot = capacity_type == CapacityType::Spot;
            if !is_spot && self.min_values.is_empty() {
                continue;
            }
            let mut sold: Vec<OfferId> =
                (0..self.offers.len()).filter(|id| self.offers[*id].capacity_type == capacity_type).collect();
            sold.dedup_by_key(|id| self.offers[*id].shape);
            for id in &sold {
                let (room, exotic) = (self.shape(*id).room, self.instance_type(*id).exotic);
                let stands_in = |peer: &OfferId| {
                    room.fits_in(self.shape(*peer).room) && (exotic || !self.instance_type(*peer).exotic)
                };
                let peers = || sold.iter().copied().filter(stands_in);
                let factor = match self.diversify(peers()) {
                    None => TOO_FEW_VALUES_SURCHARGE,
                    Some(_) if is_spot && peers().nth(SPOT_TYPES - 1).is_none() => SCARCE_SPOT_SURCHARGE,
                    Some(_) => continue,
                };
                factors.insert((self.offers[*id].shape, capacity_type), factor);
            }
        }
        self.offers
            .iter_mut()
            .for_each(|offer| offer.cost *= factors.get(&(offer.shape, offer.capacity_type)).unwrap_or(&1.0));
    }

    fn sort_and_index(&mut self) {
        let types = &self.catalog.types;
        let names = |offer: &Offer| {
            let offering = &types[offer.instance_type].offerings[offer.offering];
            (&types[offer.instance_type].name, &offering.zone, offering.reservation.as_ref().map(|one| &one.id))
        };
        self.offers.sort_by(|a, b| {
            a.cost.total_cmp(&b.cost).then(a.capacity_type.cmp(&b.capacity_type)).then_with(|| names(a).cmp(&names(b)))
        });
        let mut capacity_sources = FxHashMap::default();
        for (id, offer) in self.offers.iter_mut().enumerate() {
            let (_, zone, reservation) = names(offer);
            offer.capacity_source =
                *capacity_sources.entry((zone, offer.capacity_type, reservation)).or_insert_with(|| {
                    self.capacity_sources.push(id);
                    self.capacity_sources.len() - 1
                });
        }
        self.non_exotic =
            self.select(|offer| !types[offer.instance_type].exotic || offer.capacity_type == CapacityType::Reserved);
        for shape in &self.shapes {
            self.largest.raise_to(&types[shape.instance_type].capacity);
            self.largest.raise_to(&shape.additions.overlay_capacity);
            if let Some(disk) = shape.disk {
                self.largest.set(EPHEMERAL_STORAGE, disk.capacity().max(self.largest.get(EPHEMERAL_STORAGE)));
            }
        }
        self.highest_price = self.offers.iter().map(|offer| nanos(self.capped_price(offer))).max().unwrap_or(0);
        self.reserved =
            (0..self.offers.len()).filter(|id| self.type_offering(*id).offering.reservation.is_some()).collect();
    }

    pub fn type_offering(&self, id: OfferId) -> TypeOffering<'_> {
        let instance_type = self.instance_type(id);
        TypeOffering {
            catalog: &self.catalog,
            instance_type,
            offering: &instance_type.offerings[self.offers[id].offering],
        }
    }

    pub fn instance_type(&self, id: OfferId) -> &InstanceType {
        &self.catalog.types[self.offers[id].instance_type]
    }

    /// Returns whether a node that is launched for these requests has Nitro Enclaves.
    pub fn has_enclaves(&self, requests: &Resources) -> bool {
        self.catalog.have_enclaves || enclaves::are_requested(requests)
    }

    pub fn share_capacity_source(&self, one: OfferId, other: OfferId) -> bool {
        self.offers[one].capacity_source == self.offers[other].capacity_source
    }

    pub fn shape(&self, id: OfferId) -> &Shape {
        &self.shapes[self.offers[id].shape]
    }

    pub fn instance_type_of(&self, shape: &Shape) -> &InstanceType {
        &self.catalog.types[shape.instance_type]
    }

    /// Returns how much of a resource a new node has left after its DaemonSets.
    pub fn room(&self, shape: &Shape, resource: &str) -> i64 {
        let allocatable = match shape.disk {
            Some(disk) if resource == EPHEMERAL_STORAGE => disk.allocatable,
            _ => allocatable(self.instance_type_of(shape), &shape.additions, resource),
        };
        allocatable.milli().saturating_sub(shape.additions.daemon_requests.get(resource).milli())
    }

    /// Returns what a node counts against a limit.
    pub fn charge(&self, id: OfferId, limit: &str) -> i64 {
        if is_cap(limit) { nanos(self.capped_price(&self.offers[id])) } else { self.capacity(self.shape(id), limit) }
    }

    fn capacity(&self, shape: &Shape, resource: &str) -> i64 {
        match (resource, shape.disk) {
            (NODES, _) => Quantity::from_units(1),
            (EPHEMERAL_STORAGE, Some(disk)) => disk.capacity(),
            _ => with_overlay(&self.instance_type_of(shape).capacity, &shape.additions, resource),
        }
        .milli()
    }

    pub fn largest_charge(&self, limit: &str) -> i64 {
        if is_cap(limit) { self.highest_price } else { self.largest.get(limit).milli() }
    }

    /// Returns the offers that count no more than this against a limit.
    pub fn within(&self, limit: &str, most: i64) -> FixedBitSet {
        if is_cap(limit) {
            return self.select(|offer| nanos(self.capped_price(offer)) <= most);
        }
        self.select_shapes(|shape| self.capacity(shape, limit) <= most)
    }

    pub fn option(&self, id: OfferId) -> LaunchOption {
        LaunchOption { offering: self.type_offering(id).key(), price: self.offers[id].price }
    }

    pub fn everything(&self) -> FixedBitSet {
        let mut all = FixedBitSet::with_capacity(self.offers.len());
        all.insert_range(..);
        all
    }

    pub fn set_of(&self, offers: &[OfferId]) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.offers.len());
        set.extend(offers.iter().copied());
        set
    }

    pub fn select(&self, mut keep: impl FnMut(&Offer) -> bool) -> FixedBitSet {
        let block =
            |offers: &[Offer]| offers.iter().enumerate().map(|(bit, offer)| usize::from(keep(offer)) << bit).sum();
        FixedBitSet::with_capacity_and_blocks(self.offers.len(), self.offers.chunks(usize::BITS as usize).map(block))
    }

    pub fn select_shapes(&self, keep: impl FnMut(&Shape) -> bool) -> FixedBitSet {
        let kept: Vec<bool> = self.shapes.iter().map(keep).collect();
        self.select(|offer| kept[offer.shape])
    }

    /// Returns the offers on which a condition can be met.
    pub fn meeting(&self, key: &str, values: &ValueSet) -> FixedBitSet {
        if let Some(answer) = self.template.decides(key, values) {
            return self.select(|_| answer);
        }
        if key == GROWN_DISK {
            return self.meeting_disk_label(values);
        }
        if OFFERING_KEYS.contains(&key) {
            let kept: Vec<bool> =
                self.capacity_sources.iter().map(|id| values.admits(self.type_offering(*id).label(key))).collect();
            return self.select(|offer| kept[offer.capacity_source]);
        }
        self.select_shapes(|shape| values.admits(type_label(self.instance_type_of(shape), key)))
    }

    /// Returns the offers that can meet all of the requirements, or `None` if no offer can.
    pub fn meeting_all(&self, requirements: &Requirements) -> Option<FixedBitSet> {
        let mut undecided = Vec::new();
        for (key, values) in requirements.iter() {
            match self.template.decides(key, values) {
                Some(false) => return None,
                Some(true) => {}
                None => undecided.push((key, values)),
            }
        }
        let mut mask = self.everything();
        undecided.into_iter().for_each(|(key, values)| mask.intersect_with(&self.meeting(key, values)));
        if mask.is_clear() { None } else { Some(mask) }
    }

    /// Returns the values that the catalogue gives a key among these offers.
    pub fn values(&self, key: &str, offers: &FixedBitSet) -> BTreeSet<&str> {
        let by_offering = OFFERING_KEYS.contains(&key);
        let mut seen = FixedBitSet::with_capacity(self.capacity_sources.len().max(self.shapes.len()));
        let source = |id: OfferId| if by_offering { self.offers[id].capacity_source } else { self.offers[id].shape };
        offers.ones().filter(|id| !seen.put(source(*id))).filter_map(|id| self.type_offering(id).label(key)).collect()
    }

    /// Keeps the first offer and each later one that adds a value which `minValues` needs. Returns `None` if they have
    /// too few values.
    pub fn diversify(&self, offers: impl Iterator<Item = OfferId>) -> Option<Vec<OfferId>> {
        let mut seen = vec![FxHashSet::default(); self.min_values.len()];
        let mut chosen = Vec::new();
        for id in offers {
            let type_offering = self.type_offering(id);
            let mut helps = chosen.is_empty();
            for ((key, wanted), seen) in self.min_values.iter().zip(&mut seen) {
                // A type counts for every zone and capacity type that it is sold in.
                let sold = type_offering.instance_type.offerings.iter().filter(|offering| offering.available);
                let relevant = sold.take(if OFFERING_KEYS.contains(&key.as_str()) { usize::MAX } else { 1 });
                for value in relevant.filter_map(|offering| TypeOffering { offering, ..type_offering }.label(key)) {
                    helps |= seen.len() < *wanted && seen.insert(value);
                }
            }
            if helps {
                chosen.push(id);
            }
            if self.min_values.iter().zip(&seen).all(|((_, wanted), seen)| seen.len() >= *wanted) {
                return Some(chosen);
            }
        }
        None
    }

    /// Returns the offers in reservations that a node of this tenancy cannot fill.
    pub fn reserved_for_other_tenancy(&self, tenancy: Option<&str>) -> impl Iterator<Item = OfferId> {
        let is_other = move |id: &OfferId| !self.catalog.allows_tenancy(self.type_offering(*id).offering, tenancy);
        self.reserved.iter().copied().filter(is_other)
    }

    pub fn without(&self, blocked: &BTreeSet<OfferingKey>) -> FixedBitSet {
        let blocked_types: FxHashSet<&str> = blocked.iter().map(|key| key.instance_type.as_str()).collect();
        let mut open = self.everything();
        for id in (0..self.offers.len())
            .filter(|id| !blocked.is_empty() && blocked_types.contains(&*self.instance_type(*id).name))
        {
            open.set(id, !blocked.contains(&self.type_offering(id).key()));
        }
        open
    }
}

fn with_overlay(own: &Resources, additions: &Additions, resource: &str) -> Quantity {
    additions.overlay_capacity.0.get(resource).copied().unwrap_or_else(|| own.get(resource))
}

/// Huge pages that an overlay adds come out of memory. The type's own have been subtracted already.
fn allocatable(instance_type: &InstanceType, additions: &Additions, resource: &str) -> Quantity {
    let huge = additions.overlay_capacity.iter().filter(|(name, _)| resource == MEMORY && name.starts_with(HUGE_PAGES));
    let added = huge.map(|(name, amount)| (amount - instance_type.capacity.get(name)).max(Quantity::ZERO));
    added.fold(with_overlay(&instance_type.allocatable, additions, resource), |left, taken| {
        (left - taken).max(Quantity::ZERO)
    })
}

fn sum_additions<'a>(daemons: impl Iterator<Item = &'a Daemon>, overlay_capacity: &Resources) -> Arc<Additions> {
    let mut additions = Additions { overlay_capacity: overlay_capacity.clone(), ..Additions::default() };
    for daemon in daemons {
        additions.daemon_requests.add(&daemon.requests);
        if !daemon.device_claims.is_empty() {
            additions.device_daemons.push(daemon.clone());
        }
        additions.daemon_ports.extend(daemon.host_ports.iter().cloned());
    }
    Arc::new(additions)
}
