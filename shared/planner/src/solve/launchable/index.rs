//! Works out which offers a node filter allows, once for each distinct filter.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use tenon_api::k8s::{Operator, Toleration};
use tenon_api::requirements::{Requirements, ValueSet};

use super::allowed_offers::AllowedOffers;
use super::device_offers::{DeviceOffers, device_room};
use super::limits::Limits;
use super::node_filter::{ATTACHMENTS, NodeFilter, NodeFilterId, allowed_offers, provisions, room_for};
use super::pod_needs::Needs;
use crate::amounts::{BASIC_NAMES, DIMENSIONS, ResourceVector};
use crate::interner::Interner;
use crate::offerings::{OfferId, PoolOfferings, Shape};
use crate::selection::untolerated;
use crate::snapshot::EBS_DRIVER;
use crate::{Options, Pool, Snapshot};

/// The offers that a filter allows and that the pools of one weight can launch now.
#[derive(Debug)]
pub(crate) struct TierOffers {
    pub id: usize,
    pub filter: NodeFilterId,
    pub by_pool: Vec<(usize, FixedBitSet)>,
    /// The room of the largest offers. A pod fits on some offer only if it fits in one of these.
    largest_rooms: Vec<ResourceVector>,
    /// The lowest cost of a CPU, by which domains that are otherwise equal are ranked.
    pub unit_cost: f64,
}

/// What one element of a [`ResourceVector`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dimension<'a> {
    Resource(&'a str),
    DevicesOf(&'a str),
}

impl fmt::Display for Dimension<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource(name) => f.write_str(name),
            Self::DevicesOf(driver) => write!(f, "devices of {driver}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct TierOffersKey {
    filter: NodeFilterId,
    tier: usize,
    exotic: bool,
    left_out: Vec<usize>,
}

#[derive(Debug)]
pub(crate) struct Launchable<'a> {
    snapshot: &'a Snapshot,
    pub limits: Limits<'a>,
    /// Each tier is a range of pools with equal weight.
    pub tiers: Vec<Range<usize>>,
    pub filters: Interner<NodeFilter<'a>>,
    pub dimensions: Vec<Dimension<'a>>,
    pub devices: DeviceOffers<'a>,
    rooms: Vec<Option<Rc<[ResourceVector]>>>,
    allowed: FxHashMap<(NodeFilterId, usize), Option<Rc<AllowedOffers>>>,
    pinned: FxHashMap<(NodeFilterId, &'a str, Option<String>), NodeFilterId>,
    /// The offers that the limits allowed each pool when `tier_offer_sets` was filled.
    affordable: FxHashMap<usize, Option<FixedBitSet>>,
    tier_offer_sets: FxHashMap<TierOffersKey, Option<Rc<TierOffers>>>,
    sets_made: usize,
}

impl<'a> Launchable<'a> {
    pub fn new(snapshot: &'a Snapshot, options: &Options) -> Self {
        let weight = |pool: &Pool| pool.object.spec.weight.unwrap_or(0);
        let mut start = 0;
        let tiers = snapshot.pools().chunk_by(|a, b| weight(a) == weight(b)).map(|tier| {
            start += tier.len();
            start - tier.len()..start
        });
        Self {
            snapshot,
            limits: Limits::new(snapshot, options),
            tiers: tiers.collect(),
            filters: Interner::default(),
            dimensions: BASIC_NAMES.map(Dimension::Resource).to_vec(),
            devices: DeviceOffers::new(snapshot),
            rooms: vec![None; snapshot.pools().len()],
            allowed: FxHashMap::default(),
            pinned: FxHashMap::default(),
            affordable: FxHashMap::default(),
            tier_offer_sets: FxHashMap::default(),
            sets_made: 0,
        }
    }

    /// Returns a pod's size, and its requests for which no dimension is left.
    pub fn measure(&mut self, needs: &Needs<'a>) -> (ResourceVector, Vec<(&'a str, i64)>) {
        let (mut size, mut overflow_requests) = (ResourceVector::default(), Vec::new());
        size.0[..3].copy_from_slice(&needs.basics.0);
        let attachments = needs.mounts.iter().filter(|mount| mount.driver == EBS_DRIVER).count() as i64 * 1000;
        for (name, amount) in
            needs.extras.iter().copied().chain((attachments > 0).then_some((ATTACHMENTS, attachments)))
        {
            match self.index_of(Dimension::Resource(name)) {
                Some(index) => size.0[index] = amount,
                None => overflow_requests.push((name, amount)),
            }
        }
        // These only guide the packer, so they may go without a dimension.
        if let Some(demand) = &needs.devices {
            for (driver, amount) in &self.devices.profile(demand).least {
                if let Some(index) = self.index_of(Dimension::DevicesOf(driver)) {
                    size.0[index] = *amount;
                }
            }
        }
        (size, overflow_requests)
    }

    /// Adds the dimension if it is new and there is room for it.
    fn index_of(&mut self, dimension: Dimension<'a>) -> Option<usize> {
        if !self.dimensions.contains(&dimension) && self.dimensions.len() < DIMENSIONS {
            self.dimensions.push(dimension);
            self.rooms.fill(None);
            self.tier_offer_sets.clear();
        }
        self.dimensions.iter().position(|known| *known == dimension)
    }

    /// Returns the room for pods on each of the pool's shapes.
    pub fn rooms(&mut self, pool: usize) -> Rc<[ResourceVector]> {
        let (snapshot, offerings) = (self.snapshot, self.snapshot.offerings(pool));
        let room = |shape: &Shape| {
            let extra = |index: usize| match self.dimensions.get(index) {
                Some(Dimension::Resource(name)) => match room_for(offerings, shape, name) {
                    0 if snapshot.devices.classes.backing(name).is_some() => device_room(snapshot, pool, shape, None),
                    room => room,
                },
                Some(Dimension::DevicesOf(driver)) => device_room(snapshot, pool, shape, Some(driver)),
                None => 0,
            };
            ResourceVector(std::array::from_fn(|index| {
                shape.room.0.get(index).copied().unwrap_or_else(|| extra(index))
            }))
        };
        Rc::clone(self.rooms[pool].get_or_insert_with(|| offerings.shapes.iter().map(room).collect()))
    }

    pub fn allowed_offers(&mut self, filter: NodeFilterId, pool: usize) -> Option<Rc<AllowedOffers>> {
        let work_out = || allowed_offers(self.snapshot, &mut self.devices, &self.filters[filter], pool).map(Rc::new);
        self.allowed.entry((filter, pool)).or_insert_with(work_out).clone()
    }

    /// Narrows a filter to one value of a key, or to the key's absence.
    pub fn pin(&mut self, filter: NodeFilterId, key: &'a str, value: Option<&str>) -> NodeFilterId {
        *self.pinned.entry((filter, key, value.map(str::to_owned))).or_insert_with(|| {
            let mut narrowed = NodeFilter::clone(&self.filters[filter]);
            narrowed
                .requirements
                .require(key, value.map_or_else(|| ValueSet::new(Operator::DoesNotExist, &[]), ValueSet::only));
            self.filters.id(narrowed)
        })
    }

    /// Returns the values that new nodes can have for a key while they meet one of the alternatives.
    pub fn values(
        &self,
        alternatives: &[Requirements],
        tolerations: Option<&[Toleration]>,
        key: &str,
    ) -> BTreeSet<String> {
        let mut values = BTreeSet::new();
        for (index, pool) in self.snapshot.pools().iter().enumerate().filter(|(_, pool)| provisions(pool)) {
            if tolerations.is_some_and(|all| untolerated(all, &pool.object.spec.template.spec.taints, false).is_some())
            {
                continue;
            }
            let offerings = self.snapshot.offerings(index);
            for (wanted, offers) in
                alternatives.iter().filter_map(|wanted| Some((wanted, offerings.meeting_all(wanted)?)))
            {
                if let Some(value) = offerings.template.fixed.get(key) {
                    values.insert(value.clone());
                } else if let Some(open) = offerings.template.open.get(key) {
                    let open = wanted.get(key).map_or_else(|| open.clone(), |wanted| wanted.intersection(open));
                    values.extend(open.members().into_iter().flatten().map(str::to_owned).chain(open.pick()));
                } else {
                    values.extend(offerings.values(key, &offers).into_iter().map(str::to_owned));
                }
            }
        }
        values
    }

    /// Drops the cached offers if the limits now allow different ones. Call it after the limits change.
    pub fn refresh(&mut self) {
        if self.affordable.iter().any(|(pool, known)| self.limits.affordable(*pool) != *known) {
            self.affordable.clear();
            self.tier_offer_sets.clear();
        }
    }

    /// Returns the tier's offers for a pod, and whether they include exotic types. Those are included only if no other
    /// type holds the pod.
    pub fn offers_holding(
        &mut self,
        filter: NodeFilterId,
        tier: usize,
        size: &ResourceVector,
        strict: bool,
    ) -> Option<(Rc<TierOffers>, bool)> {
        [false, true].into_iter().find_map(|exotic| {
            let key = TierOffersKey { filter, tier, exotic, left_out: Vec::new() };
            let holding =
                |tier_offers: &Rc<TierOffers>| tier_offers.largest_rooms.iter().any(|room| size.fits_in(room));
            let tier_offers = self.tier_offers(key.clone()).filter(holding)?;
            let too_narrow = |(pool, offers): &&(usize, FixedBitSet)| {
                strict
                    && !self.snapshot.offerings(*pool).min_values.is_empty()
                    && self.required_offers(*pool, offers, size).is_none()
            };
            let left_out: Vec<usize> = tier_offers.by_pool.iter().filter(too_narrow).map(|(pool, _)| *pool).collect();
            let tier_offers = if left_out.is_empty() {
                tier_offers
            } else {
                self.tier_offers(TierOffersKey { left_out, ..key }).filter(holding)?
            };
            Some((tier_offers, exotic))
        })
    }

    fn tier_offers(&mut self, key: TierOffersKey) -> Option<Rc<TierOffers>> {
        if let Some(known) = self.tier_offer_sets.get(&key) {
            return known.clone();
        }
        self.sets_made += 1;
        let mut tier_offers = TierOffers {
            id: self.sets_made,
            filter: key.filter,
            by_pool: Vec::new(),
            largest_rooms: Vec::new(),
            unit_cost: f64::MAX,
        };
        for pool in self.tiers[key.tier].clone().filter(|pool| !key.left_out.contains(pool)) {
            let Some(mut offers) =
                self.allowed_offers(key.filter, pool).map(|allowed_offers| allowed_offers.offers.clone())
            else {
                continue;
            };
            let offerings = self.snapshot.offerings(pool);
            let affordable = self.affordable.entry(pool).or_insert_with(|| self.limits.affordable(pool));
            if let Some(affordable) = affordable {
                offers.intersect_with(affordable);
            }
            if !key.exotic {
                offers.intersect_with(&offerings.non_exotic);
            }
            if !offers.is_clear() {
                let unit_cost = |id: OfferId| offerings.offers[id].cost / offerings.shape(id).room.0[0].max(1) as f64;
                tier_offers.unit_cost = offers.ones().map(unit_cost).fold(tier_offers.unit_cost, f64::min);
                tier_offers.largest_rooms.extend(largest_rooms(offerings, &self.rooms(pool), &offers));
                tier_offers.by_pool.push((pool, offers));
            }
        }
        let tier_offers = (!tier_offers.by_pool.is_empty()).then(|| Rc::new(tier_offers));
        self.tier_offer_sets.insert(key, tier_offers.clone());
        tier_offers
    }

    /// Returns the offers that a launch must include, chosen from those that hold the load.
    pub fn required_offers(
        &mut self,
        pool: usize,
        offers: &FixedBitSet,
        load: &ResourceVector,
    ) -> Option<Vec<OfferId>> {
        let (offerings, rooms) = (self.snapshot.offerings(pool), self.rooms(pool));
        offerings.required_offers(|| offers.ones().filter(|offer| load.fits_in(&rooms[offerings.offers[*offer].shape])))
    }
}

/// Returns the room of each offer that no other offer exceeds in every resource.
pub(crate) fn largest_rooms(
    offerings: &PoolOfferings,
    rooms: &[ResourceVector],
    offers: &FixedBitSet,
) -> Vec<ResourceVector> {
    let (mut largest_rooms, mut seen): (Vec<ResourceVector>, _) = (Vec::new(), FixedBitSet::with_capacity(rooms.len()));
    // The most expensive offers are usually the largest, so starting with them keeps the list short.
    for shape in offers.ones().rev().map(|offer| offerings.offers[offer].shape).filter(|shape| !seen.put(*shape)) {
        if !largest_rooms.iter().any(|room| rooms[shape].fits_in(room)) {
            largest_rooms.retain(|room| !room.fits_in(&rooms[shape]));
            largest_rooms.push(rooms[shape]);
        }
    }
    largest_rooms
}
