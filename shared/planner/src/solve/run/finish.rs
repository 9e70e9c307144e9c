//! Writes the run down as a plan: pods by name, and each new node with its fallbacks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_api::k8s::Operator;
use tenon_api::node_pool::NodeRequirement;
use tenon_api::requirements::{Requirements, ValueSet, canonical_key};
use tenon_api::{CapacityType, Labels, Quantity, Resources, labels};

use super::spot::SpotDiversifier;
use super::state::{Place, Run};
use super::zones::same_in_other_zones;
use crate::amounts::{BASIC_NAMES, BasicResources};
use crate::offerings::{OfferId, PoolOfferings};
use crate::snapshot::GroupMember;
use crate::{Assignment, LaunchOption, Placement, Plan, PlannedNode, Pool, Slot, Unschedulable};

/// What nodes with the same options have in common.
struct SharedOptions {
    options: Arc<[LaunchOption]>,
    requirements: Arc<[NodeRequirement]>,
    max_capacity: Resources,
    starts_under_hold: bool,
}

type SharedOptionsCache = FxHashMap<(usize, Vec<OfferId>, Labels), Rc<SharedOptions>>;

impl<'a> Run<'_, 'a> {
    pub fn finish(&mut self, mut unschedulable: Vec<Unschedulable>) -> Plan {
        let snapshot = self.cluster.snapshot;
        // Pods are taken from the end and places on Ready nodes come first, so the oldest pod of a class gets the
        // earliest place.
        for class in &mut self.classes {
            class.pods.sort_by_key(|member| member.pod.created_at);
            class.pods.reverse();
        }
        let mut existing: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for step in &self.steps {
            if let Place::Existing(host) = step.place
                && let Some(node) = &snapshot.nodes[host].node
            {
                let pods = existing.entry(&node.name).or_default();
                if let Some(member) = self.classes[step.class].pods.pop() {
                    pods.push(Arc::clone(&member.pod));
                }
            }
        }
        self.cluster.launchable.refresh();
        let unplaced = self.unplaced().into_iter();
        let reasons: Vec<_> =
            unplaced.map(|id| (id, self.reason(id), self.crowding_pools(id), self.awaits_sleeping_pool(id))).collect();
        let nodes = self.planned_nodes();
        for (id, reason, pools, awaits_sleeping_pool) in reasons {
            let class = &self.classes[id];
            if class.pod_constraints.excludes_all_pools && class.traits.pending {
                continue;
            }
            unschedulable.extend(class.pods.iter().rev().map(|member| Unschedulable {
                pod: Arc::clone(&member.pod),
                reason: Arc::clone(&reason),
                awaits_sleeping_pool,
                crowded_out_by: Arc::clone(&pools),
            }));
        }
        let existing = existing.into_iter().map(|(node, pods)| Assignment { node: node.to_owned(), pods }).collect();
        Plan { nodes, existing, unschedulable, ..Plan::default() }
    }

    fn planned_nodes(&mut self) -> Vec<PlannedNode> {
        let snapshot = self.cluster.snapshot;
        let mut order: Vec<usize> = (0..self.new_nodes.len()).collect();
        order.sort_by_cached_key(|index| {
            let (pool, choice) = (self.new_nodes[*index].pool, self.new_nodes[*index].required_offers[0]);
            (pool, std::cmp::Reverse(same_in_other_zones(snapshot.offerings(pool), choice).start), choice)
        });
        let (mut cache, mut nodes) = (SharedOptionsCache::default(), Vec::with_capacity(order.len()));
        let by_pool: Vec<&[usize]> =
            order.chunk_by(|a, b| self.new_nodes[*a].pool == self.new_nodes[*b].pool).collect();
        for indexes in by_pool {
            let pool = &snapshot.pools()[self.new_nodes[indexes[0]].pool].object.metadata.name;
            let names = (1..).map(|number| format!("{pool}-{number}")).filter(|name| snapshot.node(name).is_none());
            let mut spot = self.spot_diversifier(self.new_nodes[indexes[0]].pool);
            for ((done, index), name) in indexes.iter().enumerate().zip(names) {
                let mut offers = self.options_for(*index, indexes.len() - done, spot.as_mut());
                let (new_node, cheapest) = (&self.new_nodes[*index], offers[0]);
                if let Some(spot) = &mut spot {
                    offers = spot.narrow(new_node.required_offers[0], offers);
                }
                self.cluster.launchable.limits.charge(new_node.pool, &new_node.required_offers, -1);
                self.cluster.launchable.limits.charge(new_node.pool, &offers, 1);
                let avoids_cheapest_spot = offers[0] != cheapest;
                let planned = self.planned_node(*index, offers, &mut cache);
                nodes.push(PlannedNode { name, pool: pool.clone(), avoids_cheapest_spot, ..planned });
            }
        }
        nodes
    }

    /// Adds a new node's fallbacks. Larger ones count against the limits, so the pool's nodes share what is left of
    /// those evenly.
    fn options_for(
        &mut self,
        index: usize,
        sharing: usize,
        mut spot: Option<&mut SpotDiversifier<'a>>,
    ) -> Vec<OfferId> {
        let allowed = self.offers_for(index);
        let (new_node, launchable) = (&self.new_nodes[index], &mut self.cluster.launchable);
        let (offerings, rooms) = (self.cluster.snapshot.offerings(new_node.pool), launchable.rooms(new_node.pool));
        let charged =
            |name| new_node.required_offers.iter().map(|offer| offerings.charge(*offer, name)).max().unwrap_or(0);
        let ceiling = |&(name, left): &(&'a str, i64)| (name, charged(name).saturating_add(left / sharing as i64));
        let ceilings: Vec<_> = launchable.limits.left[new_node.pool]
            .iter()
            .map(ceiling)
            .filter(|(name, most)| offerings.largest_charge(name) > *most)
            .collect();
        let holds = |offer: &OfferId| new_node.used.fits_in(&rooms[offerings.offers[*offer].shape]);
        let chosen = offerings.type_offering(new_node.required_offers[0]);
        let is_zonal = launchable.limits.prepaid.depends_on_zone(chosen);
        // Another type may be covered less or not at all, and would then cost more than what this one has replaced.
        // EC2 may pick any zone at the same price, and a zonal reservation pays in only one.
        let keeps_cover = |offer: OfferId| {
            let sold = offerings.type_offering(offer);
            (!new_node.is_for_a_commitment || sold.instance_type.name == chosen.instance_type.name)
                && (!is_zonal || sold.offering.price > chosen.offering.price)
        };
        let within_limits = |offer: OfferId| {
            ceilings.iter().all(|(name, most)| offerings.charge(offer, name) <= *most)
                && launchable.limits.shares.allow_fallback(new_node.pool, &new_node.required_offers, offer)
                && keeps_cover(offer)
        };
        let first_equal = same_in_other_zones(offerings, new_node.required_offers[0]).start;
        offerings.with_fallbacks(
            &new_node.required_offers,
            allowed.ones().skip_while(|offer| *offer < first_equal).filter(holds),
            within_limits,
            |offer| spot.as_mut().is_none_or(|spot| spot.was_open(offer)),
        )
    }

    fn planned_node(&mut self, index: usize, offers: Vec<OfferId>, cache: &mut SharedOptionsCache) -> PlannedNode {
        let (snapshot, new_node) = (self.cluster.snapshot, &self.new_nodes[index]);
        let (pool, offerings, choice) =
            (&snapshot.pools()[new_node.pool], snapshot.offerings(new_node.pool), offers[0]);
        let devices = self.device_load_of(new_node);
        let mut needs_device = !devices.is_empty();
        let device_drivers = self.cluster.launchable.devices.drivers(new_node.pool, devices, &offers);
        let shared_options = cache
            .entry((new_node.pool, offers, new_node.choices.clone()))
            .or_insert_with_key(|(_, offers, choices)| Rc::new(shared_options(pool, offerings, offers, choices)));
        let mut members: Vec<&GroupMember> = Vec::new();
        let mut requests = offerings.shape(choice).additions.daemon_requests.clone();
        let mut add = |name: &str, amount: i64| requests.set(name, requests.get(name) + Quantity::from_milli(amount));
        let BasicResources(basics) = new_node.used.basics();
        BASIC_NAMES.iter().zip(basics).for_each(|(name, amount)| add(name, amount));
        for &(id, _, pods) in &new_node.pods {
            let class = &mut self.classes[id];
            members.extend(class.pods.drain(class.pods.len() - pods as usize..).rev());
            for (name, amount) in &class.traits.needs.extras {
                add(name, amount.saturating_mul(pods.into()));
                needs_device |= name.contains('/');
            }
        }
        let mut classes: Vec<_> = members
            .iter()
            .filter(|member| !member.pod.is_placeholder())
            .map(|member| snapshot.slot_class(member))
            .collect();
        classes.sort_unstable();
        let mut labels = offerings.template.fixed.clone();
        labels.extend(new_node.choices.clone());
        PlannedNode {
            choice: offerings.option(choice),
            options: Arc::clone(&shared_options.options),
            slots: classes
                .chunk_by(PartialEq::eq)
                .map(|same| Slot { class: same[0].to_string(), count: same.len() as u32 })
                .collect(),
            labels,
            requirements: Arc::clone(&shared_options.requirements),
            allocatable: offerings
                .shape(choice)
                .allocatable(offerings.instance_type(choice), offerings.has_enclaves(&requests)),
            requests,
            max_capacity: shared_options.max_capacity.clone(),
            disk: offerings.shape(choice).disk,
            hold: self.cluster.options.placement == Placement::Bind
                && shared_options.starts_under_hold
                && !needs_device
                && members.iter().any(|member| snapshot.can_bind(&member.pod) || member.pod.is_request_placeholder()),
            pods: members.into_iter().map(|member| Arc::clone(&member.pod)).collect(),
            min_values_relaxed: new_node.min_values_relaxed,
            has_spare_room: new_node.has_spare_room,
            device_drivers,
            ..PlannedNode::default()
        }
    }
}

fn shared_options(pool: &Pool, offerings: &PoolOfferings, offers: &[OfferId], choices: &Labels) -> SharedOptions {
    let spec = &pool.object.spec.template.spec;
    let mut shapes: Vec<usize> = offers.iter().map(|offer| offerings.offers[*offer].shape).collect();
    shapes.sort_unstable();
    shapes.dedup();
    let shapes = || shapes.iter().map(|shape| &offerings.shapes[*shape]);
    let mut max_capacity = Resources::default();
    for shape in shapes() {
        max_capacity.raise_to(&offerings.instance_type_of(shape).capacity);
        max_capacity.raise_to(&shape.capacity(offerings.instance_type_of(shape)));
    }
    SharedOptions {
        options: offers.iter().map(|offer| offerings.option(*offer)).collect(),
        requirements: narrowed(&spec.requirements, offerings, offers, choices).into(),
        max_capacity,
        starts_under_hold: spec.startup_taints.is_empty(),
    }
}

fn narrowed(
    written: &[NodeRequirement],
    offerings: &PoolOfferings,
    offers: &[OfferId],
    choices: &Labels,
) -> Vec<NodeRequirement> {
    let mut all = Requirements::from(written).and(&choices.into());
    let among = offerings.set_of(offers);
    let reserved = offerings.offers[offers[0]].capacity_type == CapacityType::Reserved;
    for key in [labels::INSTANCE_TYPE, labels::CAPACITY_TYPE, labels::ZONE]
        .into_iter()
        .chain(reserved.then_some(labels::RESERVATION_ID))
    {
        let values: Vec<String> = offerings.values(key, &among).into_iter().map(str::to_owned).collect();
        all.require(key, ValueSet::new(Operator::In, &values));
    }
    let mut requirements = Vec::new();
    for (key, values) in all.iter() {
        let wanted = written.iter().filter(|one| canonical_key(&one.key) == key).filter_map(|one| one.min_values).max();
        let mut min_values = wanted.map(|wanted| wanted.min(offerings.values(key, &among).len().max(1) as u32));
        for (operator, values) in values.spelled() {
            requirements.push(NodeRequirement { key: key.to_owned(), operator, values, min_values: min_values.take() });
        }
    }
    requirements
}
