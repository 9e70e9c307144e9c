//! Which offers of a pool have the devices for some pods' claims.
//!
//! The packer knows only sizes, so it is told the least that a pod can take of each driver's devices. Whether pods
//! really fit together is then decided by allocating their claims.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use tenon_devices::Refusal;

use crate::Snapshot;
use crate::device_demand::{DeviceDemand, DeviceLoad};
use crate::offerings::{OfferId, PoolOfferings, Shape};
use crate::snapshot::{TakenDevices, advertised_in};

/// What a pod asks of a new node's devices, for one rank of its alternatives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeviceFilter {
    pub demand: Rc<DeviceDemand>,
    /// How many entries of `firstAvailable` the pod passes over on the empty node.
    pub passed_over: usize,
}

/// A pool's shapes, in groups that have the same devices, DaemonSets and amounts of some extended resources.
#[derive(Debug)]
struct ShapeGroups {
    by_shape: Vec<usize>,
    /// For each group, one of its shapes and all of its offers.
    groups: Vec<(usize, FixedBitSet)>,
}

fn advertised_by<'s>(offerings: &'s PoolOfferings, shape: &'s Shape) -> impl Fn(&str) -> usize + 's {
    advertised_in([&offerings.instance_type_of(shape).allocatable, &shape.additions.overlay_capacity])
}

impl ShapeGroups {
    fn new(snapshot: &Snapshot, pool: usize, resources: &[String]) -> Self {
        let (offerings, forecast) = (snapshot.offerings(pool), snapshot.node_pools.device_forecast(pool));
        let (mut groups, mut known) = (Vec::new(), FxHashMap::default());
        let group_of = |(index, shape): (usize, &Shape)| {
            let advertised: Vec<usize> = resources.iter().map(|it| advertised_by(offerings, shape)(it)).collect();
            let key = (forecast.inventory_id(shape.instance_type), Arc::as_ptr(&shape.additions), advertised);
            *known.entry(key).or_insert_with(|| {
                groups.push((index, offerings.set_of(&[])));
                groups.len() - 1
            })
        };
        let by_shape: Vec<usize> = offerings.shapes.iter().enumerate().map(group_of).collect();
        offerings.offers.iter().enumerate().for_each(|(id, offer)| groups[by_shape[offer.shape]].1.insert(id));
        Self { by_shape, groups }
    }
}

/// What some pods would get on each shape of a pool.
#[derive(Debug)]
pub(crate) struct DeviceFits<'a> {
    shapes: Rc<ShapeGroups>,
    /// One for each group.
    outcomes: Vec<Result<TakenDevices<'a>, Refusal>>,
    pub offers: FixedBitSet,
}

impl<'a> DeviceFits<'a> {
    fn new(snapshot: &'a Snapshot, pool: usize, shapes: Rc<ShapeGroups>, load: &DeviceLoad) -> Self {
        let offerings = snapshot.offerings(pool);
        let outcome = |(example, _): &(usize, FixedBitSet)| {
            let shape = &offerings.shapes[*example];
            let daemons = shape.additions.device_daemons.iter();
            snapshot
                .devices_of_new_node(pool, shape.instance_type, daemons)
                .allocate(load, advertised_by(offerings, shape))
        };
        let mut fits =
            Self { outcomes: shapes.groups.iter().map(outcome).collect(), shapes, offers: offerings.set_of(&[]) };
        fits.offers = fits.offers_where(|_| true);
        fits
    }

    fn offers_where(&self, keep: impl Fn(&TakenDevices<'a>) -> bool) -> FixedBitSet {
        let mut all = FixedBitSet::with_capacity(self.offers.len());
        for ((_, offers), outcome) in self.shapes.groups.iter().zip(&self.outcomes) {
            if outcome.as_ref().is_ok_and(&keep) {
                all.union_with(offers);
            }
        }
        all
    }

    pub fn on(&self, shape: usize) -> &Result<TakenDevices<'a>, Refusal> {
        &self.outcomes[self.shapes.by_shape[shape]]
    }
}

impl DeviceFilter {
    fn load(&self) -> DeviceLoad {
        DeviceLoad::from_iter([(&self.demand, 1)])
    }

    /// Says why none of these offers of the pool has the devices.
    pub fn refusal(&self, snapshot: &Snapshot, pool: usize, offers: &FixedBitSet) -> String {
        let (fits, offerings) = (DeviceOffers::new(snapshot).fits(pool, self.load()), snapshot.offerings(pool));
        let nearest = offers.ones().filter_map(|offer| fits.on(offerings.offers[offer].shape).as_ref().err()).max();
        let why = match (snapshot.off_node_slice_for(&self.demand), nearest) {
            (Some(slice), _) => {
                format!("ResourceSlice {slice} belongs to no node, and Tenon plans for no such devices")
            }
            (None, Some(refusal)) => refusal.to_string(),
            (None, None) => "they meet another entry of firstAvailable".to_owned(),
        };
        let caveat = snapshot.node_pools.device_forecast(pool).caveat.as_ref();
        let caveat = caveat.map(|caveat| format!(" (no GPU is predicted, because {caveat})")).unwrap_or_default();
        format!("has no instance type with the devices that the pod needs: {why}{caveat}")
    }
}

/// What one pod would get on the new nodes of all pools.
#[derive(Debug, Default)]
pub(crate) struct DeviceProfile<'a> {
    /// Each distinct number of entries of `firstAvailable` that it would pass over. There is at least one.
    pub ranks: BTreeSet<usize>,
    /// The least that it takes of each driver's devices, in thousandths.
    pub least: BTreeMap<&'a str, i64>,
}

/// Caches allocations for as long as a plan is being made.
#[derive(Debug)]
pub(crate) struct DeviceOffers<'a> {
    snapshot: &'a Snapshot,
    /// By pool, and by the extended resources that a load asks for.
    shapes: FxHashMap<(usize, Vec<String>), Rc<ShapeGroups>>,
    fits: FxHashMap<(usize, DeviceLoad), Rc<DeviceFits<'a>>>,
    profiles: FxHashMap<Rc<DeviceDemand>, Rc<DeviceProfile<'a>>>,
}

impl<'a> DeviceOffers<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self { snapshot, shapes: FxHashMap::default(), fits: FxHashMap::default(), profiles: FxHashMap::default() }
    }

    pub fn fits(&mut self, pool: usize, load: DeviceLoad) -> Rc<DeviceFits<'a>> {
        let work_out = |(_, load): &(usize, DeviceLoad)| {
            let resources: BTreeSet<&str> = load.demands().flat_map(|(demand, _)| demand.resources()).collect();
            let shapes = self.shapes.entry((pool, resources.into_iter().map(str::to_owned).collect()));
            let shapes = shapes.or_insert_with_key(|(_, names)| Rc::new(ShapeGroups::new(self.snapshot, pool, names)));
            Rc::new(DeviceFits::new(self.snapshot, pool, Rc::clone(shapes), load))
        };
        Rc::clone(self.fits.entry((pool, load)).or_insert_with_key(work_out))
    }

    pub fn allowed_by(&mut self, filter: &DeviceFilter, pool: usize) -> FixedBitSet {
        self.fits(pool, filter.load()).offers_where(|taken| taken.passed_over == filter.passed_over)
    }

    /// Drops the offers that lack the devices.
    pub fn narrow(&mut self, pool: usize, load: DeviceLoad, offers: &mut FixedBitSet) {
        if !load.is_empty() {
            offers.intersect_with(&self.fits(pool, load).offers);
        }
    }

    /// Returns the drivers that the pods need on any of these offers, sorted.
    pub fn drivers(&mut self, pool: usize, load: DeviceLoad, offers: &[OfferId]) -> Vec<String> {
        if load.is_empty() {
            return Vec::new();
        }
        let (fits, offerings) = (self.fits(pool, load), self.snapshot.offerings(pool));
        let mut seen = FixedBitSet::with_capacity(fits.outcomes.len());
        let outcomes =
            offers.iter().map(|offer| fits.shapes.by_shape[offerings.offers[*offer].shape]).filter(|at| !seen.put(*at));
        let drivers: BTreeSet<&&str> = outcomes.flat_map(|at| &fits.outcomes[at]).flat_map(|it| &it.drivers).collect();
        drivers.into_iter().map(|driver| (*driver).to_owned()).collect()
    }

    pub fn profile(&mut self, demand: &Rc<DeviceDemand>) -> Rc<DeviceProfile<'a>> {
        if let Some(known) = self.profiles.get(demand) {
            return Rc::clone(known);
        }
        let (mut ranks, mut least) = (BTreeSet::new(), None::<BTreeMap<&'a str, i64>>);
        for pool in 0..self.snapshot.pools().len() {
            for taken in self.fits(pool, DeviceLoad::from_iter([(demand, 1)])).outcomes.iter().flatten() {
                ranks.insert(taken.passed_over);
                let mut shares: BTreeMap<&'a str, i64> = BTreeMap::new();
                taken.picks.iter().for_each(|pick| *shares.entry(pick.pool.driver()).or_default() += pick.share());
                let least = least.get_or_insert_with(|| shares.clone());
                least
                    .iter_mut()
                    .for_each(|(driver, amount)| *amount = shares.get(driver).map_or(0, |it| *it.min(amount)));
            }
        }
        if ranks.is_empty() {
            ranks.insert(0);
        }
        // The pods that share a claim take its devices once between them.
        let mut least =
            if demand.shared_claims().next().is_none() { least.unwrap_or_default() } else { BTreeMap::new() };
        least.retain(|_, amount| *amount > 0);
        Rc::clone(self.profiles.entry(Rc::clone(demand)).or_insert(Rc::new(DeviceProfile { ranks, least })))
    }
}

/// Returns how many devices a new node has of one driver, or of all, in thousandths.
pub(crate) fn device_room(snapshot: &Snapshot, pool: usize, shape: &Shape, driver: Option<&str>) -> i64 {
    let pools = snapshot.node_pools.device_forecast(pool).on(shape.instance_type);
    pools
        .filter(|it| driver.is_none_or(|driver| it.driver() == driver))
        .map(|it| it.devices().len() as i64 * 1000)
        .sum()
}
