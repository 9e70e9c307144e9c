//! Whether a pool may launch a node, whichever option EC2 picks.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tenon_api::requirements::ValueSet;
use tenon_api::resources::{EPHEMERAL_STORAGE, HUGE_PAGES, MEMORY, NODES};
use tenon_api::{CapacityType, GrownDisk, OfferingKey, Quantity, Resources, labels};

use super::capacity::{FreeCapacity, daemons_on, less};
use super::devices::with_backed_resources;
use super::disks::check_disk;
use super::hardware::{matches_tenancy, shares_as_declared, supports_enclaves};
use super::target_nodes::NodeVariant;
use crate::snapshot::EBS_DRIVER;
use crate::{Options, PlannedNode, Pool, Snapshot, SnapshotNode};

const MAX_INSTANCE_TYPES: usize = 60;
/// A sum of many prices may be off by this many dollars an hour.
const ROUNDING: f64 = 1e-5;

/// One offering, as a node of a pool.
pub(super) struct CheckedOffering<'a> {
    variant: NodeVariant<'a>,
    free: FreeCapacity<'a>,
    capacity: Resources,
    price: f64,
}

/// What holds for all of a planned node's options.
pub(super) struct Launch<'a> {
    pub pool: &'a Pool,
    pub variants: Rc<[NodeVariant<'a>]>,
    pub free: FreeCapacity<'a>,
    max_capacity: Resources,
    max_price: f64,
}

impl<'a> CheckedOffering<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        index: usize,
        given: &Rc<tenon_api::Labels>,
        key: &OfferingKey,
        disk: Option<GrownDisk>,
    ) -> Result<Self, String> {
        let pool = &snapshot.pools()[index];
        let absent = || format!("{} {} in {} is not on offer", key.capacity_type, key.instance_type, key.zone);
        let instance_type = snapshot.node_pools.instance_type(index, &key.instance_type).ok_or_else(absent)?;
        let offering = instance_type.offerings.iter().find(|offering| {
            (&offering.zone, offering.capacity_type) == (&key.zone, key.capacity_type)
                && offering.reservation.as_ref().map(|reservation| &reservation.id) == key.reservation_id.as_ref()
        });
        let offering = offering
            .filter(|offering| offering.available && !snapshot.node_pools.blocked.contains(key))
            .ok_or_else(absent)?;
        shares_as_declared(pool, instance_type, given)?;
        matches_tenancy(pool, offering, given)?;
        let bare =
            NodeVariant::Offered { given: Rc::default(), catalog: &pool.instance_types, instance_type, offering };
        if let Some((label, value)) = given.iter().find(|(key, value)| bare.label(key).is_some_and(|is| is != *value)) {
            return Err(format!("{} in {} would be labelled {label}={value}, untruly", key.instance_type, key.zone));
        }
        let variant =
            NodeVariant::Offered { given: Rc::clone(given), catalog: &pool.instance_types, instance_type, offering };
        let spec = &pool.object.spec.template.spec;
        if let Some(broken) =
            spec.requirements.iter().find(|one| !one.operator.admits(&one.values, variant.label(&one.key)))
        {
            return Err(format!(
                "{} in {} breaks the pool's requirement on {}",
                key.instance_type, key.zone, broken.key
            ));
        }
        let added =
            snapshot.node_pools.overlays().capacity(&|key: &str, values: &ValueSet| values.admits(variant.label(key)));
        let with_added = |own: &Resources| own.iter().chain(added.iter()).collect::<Resources>();
        let mut free = FreeCapacity {
            room: with_backed_resources(snapshot, with_added(&instance_type.allocatable)),
            ..FreeCapacity::default()
        };
        let mut capacity = with_added(&instance_type.capacity);
        if let Some(disk) = disk {
            check_disk(snapshot, index, &key.instance_type, disk)?;
            disk.resize(&mut capacity, &mut free.room);
        }
        for (name, amount) in added.iter().filter(|(name, _)| name.starts_with(HUGE_PAGES)) {
            let beyond_its_own = amount - instance_type.capacity.get(name).min(amount);
            free.room.set(MEMORY, free.room.get(MEMORY) - beyond_its_own);
        }
        for daemon in daemons_on(snapshot, &variant, &spec.taints) {
            free.room = less(free.room, &daemon.requests);
            free.ports.extend(daemon.host_ports.iter().cloned());
        }
        if let Some(limit) = instance_type.volume_attachments {
            free.attach_limits.insert(EBS_DRIVER, limit);
        }
        let price =
            snapshot.node_pools.overlays().price(offering.price, &|key, values| values.admits(variant.label(key)));
        Ok(Self { variant, free, capacity, price: price + disk.map_or(0.0, |disk| disk.added_price) })
    }
}

impl<'a> Launch<'a> {
    pub fn new(pool: &'a Pool, candidates: &[Rc<CheckedOffering<'a>>]) -> Result<Self, String> {
        let (first, others) = candidates.split_first().ok_or("it has no options")?;
        let (mut free, mut max_capacity) = (first.free.clone(), first.capacity.clone());
        for other in others {
            free.room.0.iter_mut().for_each(|(name, amount)| *amount = other.free.room.get(name).min(*amount));
            free.ports.extend(other.free.ports.iter().filter(|port| !first.free.ports.contains(port)).cloned());
            for (driver, limit) in &other.free.attach_limits {
                free.attach_limits.entry(driver).and_modify(|least| *least = (*least).min(*limit)).or_insert(*limit);
            }
            max_capacity.raise_to(&other.capacity);
        }
        let max_price = candidates.iter().map(|one| one.price).fold(0.0, f64::max);
        let launch = Self {
            pool,
            variants: candidates.iter().map(|one| one.variant.clone()).collect(),
            free,
            max_capacity,
            max_price,
        };
        if launch.values(labels::CAPACITY_TYPE).len() > 1 {
            return Err("its options mix capacity types".to_owned());
        }
        if launch.values(labels::INSTANCE_TYPE).len() > MAX_INSTANCE_TYPES {
            return Err(format!("it has more than {MAX_INSTANCE_TYPES} instance types"));
        }
        Ok(launch)
    }

    fn values(&self, key: &str) -> BTreeSet<&str> {
        self.variants.iter().filter_map(|variant| variant.label(key)).collect()
    }

    /// Returns how many values of a key the options' instance types are sold with.
    fn distinct_values(&self, key: &str) -> usize {
        let mut values = BTreeSet::new();
        for variant in self.variants.iter() {
            let NodeVariant::Offered { given, catalog, instance_type, .. } = variant else { continue };
            for offering in instance_type.offerings.iter().filter(|offering| offering.available) {
                values.extend(
                    NodeVariant::Offered { given: Rc::clone(given), catalog, instance_type, offering }
                        .label(key)
                        .map(str::to_owned),
                );
            }
        }
        values.len()
    }

    pub fn min_values_fault(&self, given: &tenon_api::Labels) -> Option<String> {
        let mut requirements =
            self.pool.object.spec.template.spec.requirements.iter().filter(|one| !given.contains_key(&one.key));
        let short = requirements.find(|one| {
            one.min_values.is_some_and(|wanted| wanted > 1 && self.distinct_values(&one.key) < wanted as usize)
        })?;
        Some(format!("its options have too few values of {} for minValues", short.key))
    }

    pub fn agrees_with(&self, node: &PlannedNode) -> Result<(), String> {
        let object = &self.pool.object;
        let static_for_pods = object.spec.replicas.is_some() && !node.pods.is_empty();
        if self.pool.not_ready.is_some() || static_for_pods || object.metadata.is_deleting() {
            return Err(format!("NodePool {} may launch nothing for pods", node.pool));
        }
        if !node.options.contains(&node.choice) {
            return Err("its choice is not among its options".to_owned());
        }
        if node.choice.offering.capacity_type == CapacityType::OnDemand
            && node.options.iter().any(|option| option.price < node.choice.price)
        {
            return Err("EC2 would pick a cheaper option than its choice".to_owned());
        }
        if !self.max_capacity.fits_in(&node.max_capacity) {
            return Err("an option is larger than what the limits were charged".to_owned());
        }
        if node.disk.is_some() && self.free.room.get(EPHEMERAL_STORAGE) < Quantity::ZERO {
            return Err("its disk is too small for its DaemonSets".to_owned());
        }
        let labelled = |(key, value): (&String, &String)| node.labels.get(key) == Some(value);
        if !object.spec.template.metadata.labels.iter().all(labelled)
            || node.labels.get(labels::NODE_POOL) != Some(&node.pool)
        {
            return Err("it lacks its pool's labels".to_owned());
        }
        supports_enclaves(node, &self.variants)
    }
}

/// What has been added to each pool and reservation, or taken away.
#[derive(Clone, Debug, Default)]
pub(super) struct Spending {
    pools: BTreeMap<String, Resources>,
    reservations: BTreeMap<String, u32>,
    /// The bill in dollars an hour of each pool that has a cap. The cluster's bill is under `None`.
    bills: BTreeMap<Option<String>, f64>,
}

impl Spending {
    pub fn release(&mut self, pool: &str, capacity: &Resources) {
        let spent = self.pools.entry(pool.to_owned()).or_default();
        *spent = less(std::mem::take(spent), capacity);
        spent.set(NODES, spent.get(NODES) - Quantity::from_units(1));
    }

    pub fn pay(&mut self, snapshot: &Snapshot, options: &Options, launch: &Launch<'_>) -> Result<(), String> {
        let (object, mut overdrawn) = (&launch.pool.object, None);
        let own =
            object.max_price().map_err(|invalid| invalid.to_string())?.map(|cap| (Some(&object.metadata.name), cap));
        for (pool, cap) in own.into_iter().chain(options.max_price.map(|cap| (None, cap))) {
            let counts = |node: &&SnapshotNode| {
                node.managed.as_ref().is_some_and(|managed| pool.is_none_or(|pool| *pool == managed.pool))
            };
            let today = || snapshot.nodes().filter(counts).map(|node| snapshot.node_pools.committed_price(node)).sum();
            let bill = self.bills.entry(pool.cloned()).or_insert_with(today);
            *bill += launch.max_price;
            if *bill > cap + ROUNDING {
                overdrawn = Some(format!(
                    "it takes {} past its cap of ${cap} an hour",
                    pool.map_or("the cluster", |pool| pool)
                ));
            }
        }
        overdrawn.map_or(Ok(()), Err)
    }

    pub fn charge(&mut self, snapshot: &Snapshot, node: &PlannedNode, launch: &Launch<'_>) -> Result<(), String> {
        let mut overdrawn = None;
        let is_reserved = node.choice.offering.capacity_type == CapacityType::Reserved;
        for variant in launch.variants.iter() {
            if is_reserved
                && let NodeVariant::Offered { offering, .. } = variant
                && let Some(reservation) = &offering.reservation
            {
                let taken = self.reservations.entry(reservation.id.clone()).or_default();
                *taken += 1;
                if overdrawn.is_none() && *taken > reservation.free {
                    overdrawn = Some(format!("the reservation {} is full", reservation.id));
                }
            }
        }
        for (name, limit) in launch.pool.object.spec.limits.iter() {
            let spent = self.pools.entry(node.pool.clone()).or_default();
            spent.set(
                name,
                spent.get(name) + if name == NODES { Quantity::from_units(1) } else { node.max_capacity.get(name) },
            );
            if snapshot.nodes.usage(&node.pool, name) + spent.get(name) > limit {
                overdrawn = Some(format!("it takes NodePool {} past its limit of {limit} {name}", node.pool));
            }
        }
        overdrawn.map_or(Ok(()), Err)
    }
}
