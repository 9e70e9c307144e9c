//! The nodes that the run intends to launch. Later rounds may use their spare room or make them larger.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;
use tenon_api::Labels;

use super::state::{NewNode, Place, Run};
use crate::amounts::ResourceVector;
use crate::device_demand::DeviceLoad;
use crate::ids::HostId;
use crate::offerings::OfferId;
use crate::solve::cluster::{FreeRoomTree, HOST_KEY, Leaf};
use crate::solve::constraints::ClassId;
use crate::solve::launchable::NodeFilterId;

/// A destination, and how many pods go there.
pub(crate) type Allocation = (usize, u32);

impl Run<'_, '_> {
    fn load_of(&self, allocations: &[Allocation]) -> ResourceVector {
        let mut load = ResourceVector::default();
        allocations.iter().for_each(|(destination, pods)| {
            load.add(&self.classes[self.destinations[*destination].class].size, (*pods).into())
        });
        load
    }

    /// Adds a new node for these pods. If too few types hold them all to meet `minValues`, it splits the pods in half
    /// and tries again.
    pub fn add_new_nodes(
        &mut self,
        pool: usize,
        offer: OfferId,
        mut allocations: SmallVec<[Allocation; 2]>,
        new_nodes: &mut Vec<NewNode>,
    ) -> Option<()> {
        if !self.has_devices(pool, offer, &allocations) {
            return self.add_nodes_by_devices(pool, offer, &allocations, new_nodes);
        }
        let offerings = self.cluster.snapshot.offerings(pool);
        let (mut required_offers, mut min_values_relaxed) = (vec![offer], false);
        if !offerings.min_values.is_empty() && !offerings.reserved.contains(&offer) {
            let pods: u32 = allocations.iter().map(|(_, pods)| pods).sum();
            if let Some(diverse) = self.offers_for_min_values(pool, &allocations) {
                required_offers = diverse;
            } else if !self.strict()
                && allocations
                    .iter()
                    .any(|(destination, _)| self.offers_for_min_values(pool, &[(*destination, 1)]).is_none())
            {
                min_values_relaxed = true;
            } else if pods > 1 {
                let half = take(&mut allocations, pods / 2);
                return self
                    .add_new_nodes(pool, offer, half, new_nodes)
                    .and_then(|()| self.add_new_nodes(pool, offer, allocations, new_nodes));
            } else {
                return None;
            }
        }
        let placed = |&(destination, pods): &Allocation| {
            (self.destinations[destination].class, self.destinations[destination].tier_offers.filter, pods)
        };
        let (pods, used): (Vec<_>, _) = (allocations.iter().map(placed).collect(), self.load_of(&allocations));
        let choices = self.choices_for(pool, &pods);
        new_nodes.push(NewNode {
            pool,
            required_offers,
            choices,
            pods,
            used,
            min_values_relaxed,
            has_spare_room: false,
            is_for_a_commitment: false,
        });
        Some(())
    }

    /// Gives each part of the pods the cheapest offer that holds it.
    fn add_nodes_by_devices(
        &mut self,
        pool: usize,
        offer: OfferId,
        allocations: &[Allocation],
        new_nodes: &mut Vec<NewNode>,
    ) -> Option<()> {
        let (offerings, rooms) = (self.cluster.snapshot.offerings(pool), self.cluster.launchable.rooms(pool));
        self.divide_by_devices(pool, offer, allocations).into_iter().try_for_each(|part| {
            let (offers, load) = (self.unreserved_offers_for(pool, &part), self.load_of(&part));
            let cheaper =
                offers.ones().take_while(|it| *it < offer).find(|it| load.fits_in(&rooms[offerings.offers[*it].shape]));
            let chosen = cheaper.into_iter().chain([offer]).find(|it| self.has_devices(pool, *it, &part))?;
            self.add_new_nodes(pool, chosen, part, new_nodes)
        })
    }

    fn offers_for_min_values(&mut self, pool: usize, allocations: &[Allocation]) -> Option<Vec<OfferId>> {
        let (offers, load) = (self.unreserved_offers_for(pool, allocations), self.load_of(allocations));
        self.cluster.launchable.required_offers(pool, &offers, &load)
    }

    /// Returns the offers that all of the pods accept and that have their devices, whatever their size.
    fn unreserved_offers_for(&mut self, pool: usize, allocations: &[Allocation]) -> FixedBitSet {
        let offerings = self.cluster.snapshot.offerings(pool);
        let mut offers = offerings.everything();
        offerings.reserved.iter().for_each(|offer| offers.remove(*offer));
        let parts =
            allocations.iter().flat_map(|(destination, _)| &self.destinations[*destination].tier_offers.by_pool);
        parts.filter(|part| part.0 == pool).for_each(|(_, within)| offers.intersect_with(within));
        let devices = self.device_load_for(allocations);
        self.cluster.launchable.devices.narrow(pool, devices, &mut offers);
        offers
    }

    fn choices_for(&mut self, pool: usize, pods: &[(ClassId, NodeFilterId, u32)]) -> Labels {
        let template = &self.cluster.snapshot.offerings(pool).template;
        let mut choice = |key: &String| {
            let asked = pods.iter().find_map(|(_, filter, _)| {
                self.cluster
                    .launchable
                    .allowed_offers(*filter, pool)?
                    .choices
                    .iter()
                    .find(|(asked, _)| asked == key)
                    .map(|(_, value)| value.clone())
            });
            Some((key.clone(), asked.unwrap_or_else(|| template.choose_freely(key))?))
        };
        template.open.keys().filter_map(&mut choice).collect()
    }

    /// Makes the round's placements final, and lets later rounds use its new nodes as hosts.
    pub fn commit(&mut self, checkpoint: usize, new_nodes: Vec<NewNode>) {
        self.forget_new_node_steps(checkpoint);
        self.destinations.clear();
        self.topology.domain_counts.iter_mut().for_each(|counts| counts.unpacked = 0);
        if new_nodes.is_empty() {
            return;
        }
        for new_node in new_nodes {
            let host = self.first_new_host + self.new_nodes.len() as HostId;
            for (id, _, pods) in &new_node.pods {
                if let Some(service) = self.classes[*id].traits.service {
                    self.services.counts[service].add_to_host(host, *pods as i32);
                }
                for counts in &self.classes[*id].traits.counted_in {
                    let counts = &mut self.topology.domain_counts[*counts];
                    if counts.key == HOST_KEY {
                        counts.add(host, *pods as i32);
                    }
                }
            }
            self.new_nodes.push(new_node);
            self.count_daemons_of(host);
        }
        let hosts = self.first_new_host..self.first_new_host + self.new_nodes.len() as HostId;
        self.new_node_rooms = FreeRoomTree::new(hosts.clone().map(|host| self.leaf(host)).collect(), hosts);
    }

    /// Drops the steps onto new nodes, since those nodes record their own pods.
    pub fn forget_new_node_steps(&mut self, checkpoint: usize) {
        let latest = self.steps.split_off(checkpoint);
        self.steps.extend(latest.into_iter().filter(|step| matches!(step.place, Place::Existing(_))));
    }

    fn room_of(&mut self, host: HostId) -> ResourceVector {
        let pool = self.new_node(host).pool;
        let (offerings, rooms) = (self.cluster.snapshot.offerings(pool), self.cluster.launchable.rooms(pool));
        let each = self.new_node(host).required_offers.iter().map(|offer| rooms[offerings.offers[*offer].shape]);
        each.reduce(|least, room| least.lowered_to(&room)).unwrap_or_default()
    }

    pub fn leaf(&mut self, host: HostId) -> Leaf {
        let allocatable = self.room_of(host).basics();
        Leaf {
            host,
            free: allocatable.minus(self.new_node(host).used.basics()),
            allocatable,
            first_choice: false,
            open: true,
            removed: false,
        }
    }

    pub fn with_one_more(&self, id: ClassId, host: HostId) -> ResourceVector {
        let mut load = self.new_node(host).used;
        load.add(&self.classes[id].size, 1);
        load
    }

    pub fn fit_on_new_node(&mut self, id: ClassId, host: HostId) -> Option<Place> {
        if !self.with_one_more(id, host).fits_in(&self.room_of(host)) {
            return None;
        }
        let required_offers = self.new_node(host).required_offers.clone();
        let mut ways = self.filters_matching(id, host).into_iter();
        ways.find(|(_, offers)| required_offers.iter().all(|offer| offers.contains(*offer)))
            .map(|(filter, _)| Place::NewNode(host, filter))
    }

    /// Returns the class's filters that agree with the new node's labels and ports. Each is pinned to the node's
    /// domains and comes with its offers.
    pub fn filters_matching(&mut self, id: ClassId, host: HostId) -> SmallVec<[(NodeFilterId, FixedBitSet); 1]> {
        let (snapshot, mut keys) = (self.cluster.snapshot, self.keys_of(id));
        // The replica is counted in the node's zone, so the zone must not change afterwards.
        if self.replica_counts(id).is_some() {
            keys.push(self.services.zone_key);
        }
        let (class, new_node) = (&self.classes[id], &self.new_nodes[(host - self.first_new_host) as usize]);
        if class
            .traits
            .needs
            .clashes_with(new_node.pods.iter().flat_map(|(other, ..)| self.classes[*other].traits.needs.ports))
        {
            return SmallVec::new();
        }
        let mut devices = DeviceLoad::default();
        if let Some(demand) = &class.traits.needs.devices {
            devices = self.device_load_of(new_node);
            devices.add(demand, 1);
        }
        let (filters, cluster) = (Rc::clone(&self.cluster.filter_lists[class.level().filter_list]), &mut *self.cluster);
        let way = |filter: &NodeFilterId| {
            let allowed_offers = cluster.launchable.allowed_offers(*filter, new_node.pool)?;
            let wanted = &cluster.launchable.filters[*filter];
            let agrees = |(key, chosen): &(String, Option<String>)| {
                wanted.requirements.get(key).is_none_or(|values| values.admits(new_node.label(snapshot, key)))
                    && (wanted.daemon_rules.is_empty() || chosen.as_deref() == new_node.label(snapshot, key))
            };
            if !wanted.overflow_requests.is_empty() || !allowed_offers.choices.iter().all(agrees) {
                return None;
            }
            let names = keys.iter().map(|key| *cluster.topology_index.keys[*key]);
            let pinned = names
                .fold(*filter, |filter, name| cluster.launchable.pin(filter, name, new_node.label(snapshot, name)));
            let mut offers = cluster.launchable.allowed_offers(pinned, new_node.pool)?.offers.clone();
            cluster.launchable.devices.narrow(new_node.pool, devices.clone(), &mut offers);
            Some((pinned, offers))
        };
        filters.iter().filter_map(way).collect()
    }

    /// Returns the offers that every pod on a new node accepts.
    pub fn offers_for(&mut self, index: usize) -> FixedBitSet {
        let new_node = &self.new_nodes[index];
        let mut filters: SmallVec<[NodeFilterId; 8]> = SmallVec::new();
        for (_, filter, _) in &new_node.pods {
            if !filters.contains(filter) {
                filters.push(*filter);
            }
        }
        let mut offers = self.cluster.snapshot.offerings(new_node.pool).everything();
        filters
            .into_iter()
            .filter_map(|filter| self.cluster.launchable.allowed_offers(filter, new_node.pool))
            .for_each(|allowed_offers| offers.intersect_with(&allowed_offers.offers));
        let devices = self.device_load_of(new_node);
        self.cluster.launchable.devices.narrow(new_node.pool, devices, &mut offers);
        offers
    }
}

/// Takes this many pods off the end of the allocations.
pub(crate) fn take(allocations: &mut SmallVec<[Allocation; 2]>, mut pods: u32) -> SmallVec<[Allocation; 2]> {
    let mut taken = SmallVec::new();
    while pods > 0
        && let Some((destination, have)) = allocations.pop()
    {
        taken.push((destination, have.min(pods)));
        if have > pods {
            allocations.push((destination, have - pods));
        }
        pods -= have.min(pods);
    }
    taken
}
