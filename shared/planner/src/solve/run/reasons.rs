//! Says why a pod has no place, in terms of what its owner can change.

use std::cmp::Reverse;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use tenon_api::k8s::ObjectKey;
use tenon_api::labels::HOSTNAME;
use tenon_api::resources::EPHEMERAL_STORAGE;
use tenon_api::{DiskSizes, Quantity};

use super::state::{Run, domain_in};
use crate::Pool;
use crate::offerings::PoolOfferings;
use crate::price::{CLUSTER_CAP, POOL_CAP, dollars};
use crate::selection::{NAME_FIELD, named_nodes};
use crate::snapshot::GroupMember;
use crate::solve::cluster::HOST_KEY;
use crate::solve::constraints::{ClassId, Constraint, Purpose, Rule};
use crate::solve::launchable::{
    Closeness, Dimension, NodeFilterId, Obstacle, daemon_names, gpu_note, largest_rooms, mismatch, refused_by_ec2,
};

/// More pools than this make a message too long to read.
const POOLS_NAMED: usize = 5;

impl Run<'_, '_> {
    pub fn reason(&mut self, id: ClassId) -> Arc<str> {
        if !self.run_options.may_launch {
            return "it fits on no other node".into();
        }
        let pools = self.cluster.snapshot.pools();
        let mut filters = Vec::clone(&self.cluster.filter_lists[self.classes[id].level().filter_list]);
        let Some(&first) = filters.first() else {
            return "its node affinity has only empty terms, which match no node".into();
        };
        filters.retain(|filter| named_nodes(&self.cluster.launchable.filters[*filter].requirements).is_none());
        if filters.is_empty() {
            return self.named_node_reason(id, first).into();
        }
        if pools.is_empty() {
            return "there is no NodePool".into();
        }
        let mut nearest = |pool: usize| {
            let each: Option<Vec<_>> =
                filters.iter().map(|filter| self.obstacle_with_note(id, *filter, pool)).collect();
            each?.into_iter().min_by_key(|(closeness, _)| Reverse(*closeness))
        };
        let obstacles: Option<Vec<_>> = (0..pools.len()).map(&mut nearest).collect();
        let Some(obstacles) = obstacles else { return self.topology_reason(id).into() };
        // The pools that came nearest are the most useful to hear about.
        let mut named: Vec<_> = obstacles.into_iter().zip(pools).collect();
        named.sort_by_key(|((closeness, _), _)| Reverse(*closeness));
        let said = named
            .iter()
            .take(POOLS_NAMED)
            .map(|((_, why), pool)| format!("NodePool {} {why}", pool.object.metadata.name));
        let rest = (pools.len() > POOLS_NAMED)
            .then(|| format!("{} more pools do not suit it either", pools.len() - POOLS_NAMED));
        said.chain(rest).collect::<Vec<_>>().join("; ").into()
    }

    fn named_node_reason(&self, id: ClassId, filter: NodeFilterId) -> String {
        let (storage, requirements) =
            (&self.cluster.snapshot.storage, &self.cluster.launchable.filters[filter].requirements);
        let names: Vec<&str> = named_nodes(requirements).into_iter().flatten().collect();
        let (snapshot, nodes) = (self.cluster.snapshot, names.join(" or "));
        let mut keys = self.classes[id].pods.last().into_iter().flat_map(|member| {
            member.pod.volume_claims.iter().map(|claim| ObjectKey::new(&member.pod.key.namespace, claim))
        });
        let is_local = |claim: &ObjectKey| {
            storage.topology(claim).is_ok_and(|places| places.iter().all(|place| named_nodes(place).is_some()))
        };
        let is_tied = |member: &&GroupMember| snapshot.pod_devices(&member.pod).is_ok_and(|it| !it.ties.is_empty());
        if !names.is_empty() && self.classes[id].pods.last().is_some_and(is_tied) {
            return format!("it has a ResourceClaim that is allocated on node {nodes}, which no other node can reach");
        }
        match keys.find(is_local) {
            _ if names.is_empty() => "its selector, affinity and volumes agree on no node's name".to_owned(),
            // Pods of one class may each have a claim of their own, so none is named.
            Some(_) => format!("it has a local volume on node {nodes}, which no new node can reach"),
            None if requirements.get(NAME_FIELD).is_some_and(|names| names.members().is_some()) => {
                format!("its node affinity asks for node {nodes} by matchFields, which no new node can meet")
            }
            None => format!("it asks for node {nodes} by the restricted label {HOSTNAME}, which no new node can meet"),
        }
    }

    /// Returns the pools whose limits keep the class from getting a node. Only buffers need this, so it is empty if
    /// there are none.
    pub fn crowding_pools(&mut self, id: ClassId) -> Arc<[usize]> {
        let (snapshot, filter) =
            (self.cluster.snapshot, self.cluster.filter_lists[self.classes[id].level().filter_list].first().copied());
        let Some(filter) = filter else { return Arc::default() };
        if snapshot.buffers().is_empty() {
            return Arc::default();
        }
        let pools = 0..snapshot.pools().len();
        let full: Vec<usize> = pools
            .clone()
            .filter(|pool| {
                self.obstacle(id, filter, *pool).is_some_and(|(closeness, _)| closeness == Closeness::AtLimit)
            })
            .collect();
        let shares_its_limit = |pool: &usize| {
            let cap = self.cluster.launchable.limits.left[*pool].iter().find(|(name, _)| *name == CLUSTER_CAP);
            cap.is_some_and(|(name, left)| snapshot.offerings(*pool).largest_charge(name) > *left)
        };
        if full.iter().any(shares_its_limit) { pools.collect() } else { full.into() }
    }

    fn obstacle_with_note(&mut self, id: ClassId, filter: NodeFilterId, pool: usize) -> Option<Obstacle> {
        let (closeness, mut why) = self.obstacle(id, filter, pool)?;
        if matches!(closeness, Closeness::WrongLabels(_) | Closeness::NoOffering | Closeness::TooSmall)
            && let Some(member) = self.classes[id].pods.last()
        {
            let wanted = &self.cluster.launchable.filters[filter].requirements;
            why.extend(gpu_note(self.cluster.snapshot, pool, wanted, &member.pod.spec.requests));
        }
        Some((closeness, why))
    }

    fn obstacle(&mut self, id: ClassId, filter: NodeFilterId, pool: usize) -> Option<Obstacle> {
        let (snapshot, size, strict) = (self.cluster.snapshot, self.classes[id].size, self.strict());
        let launchable = &mut self.cluster.launchable;
        let Some(allowed_offers) = launchable.allowed_offers(filter, pool) else {
            let explain = || mismatch(snapshot, &launchable.filters[filter], pool);
            return Some(self.cluster.mismatches.entry((filter, pool)).or_insert_with(explain).clone());
        };
        let (offerings, rooms) = (snapshot.offerings(pool), launchable.rooms(pool));
        let largest_rooms = self
            .cluster
            .largest_rooms
            .entry((filter, pool, launchable.dimensions.len()))
            .or_insert_with(|| largest_rooms(offerings, &rooms, &allowed_offers.offers));
        if !largest_rooms.iter().any(|room| size.fits_in(room)) {
            let mut large_enough = offerings.select(|offer| size.fits_in(&rooms[offer.shape]));
            large_enough
                .intersect_with(&offerings.meeting_all(&launchable.filters[filter].requirements).unwrap_or_default());
            if let Some(obstacle) = refused_by_ec2(snapshot, pool, &large_enough) {
                return Some(obstacle);
            }
            let most = |index: usize| largest_rooms.iter().map(|room| room.0[index]).max().unwrap_or(0);
            let asked = launchable.dimensions.iter().enumerate().filter(|(index, _)| size.0[*index] > 0);
            let amount = |index: usize, name: &Dimension<'_>| format!("{} {name}", Quantity::from_milli(size.0[index]));
            let why = match asked.clone().find(|(index, _)| size.0[*index] > most(*index)) {
                Some((index, name)) if most(index) <= 0 => {
                    format!("has no suitable instance type with room for {}", amount(index, name))
                }
                Some((index, name)) => format!(
                    "has no instance type large enough: the pod requests {}, and the most left after DaemonSets is {}",
                    amount(index, name),
                    match name {
                        Dimension::Resource(EPHEMERAL_STORAGE) if most(index) / 1000 >= 1 << 30 => {
                            format!("{}Gi", (most(index) / 1000) >> 30)
                        }
                        _ => Quantity::from_milli(most(index)).to_string(),
                    }
                ),
                None => format!(
                    "has no instance type that holds all of {}",
                    asked.clone().map(|(index, name)| amount(index, name)).collect::<Vec<_>>().join(", ")
                ),
            };
            let lacks_disk = asked
                .clone()
                .any(|(index, name)| *name == Dimension::Resource(EPHEMERAL_STORAGE) && size.0[index] > most(index));
            return Some(match snapshot.node_pools.disk_sizes_in(pool).and_then(DiskSizes::limit) {
                Some(limit) if lacks_disk => (Closeness::TooSmall, format!("{why}, and {limit}")),
                _ => (Closeness::TooSmall, why),
            });
        }
        let mut offers = offerings.select(|offer| size.fits_in(&rooms[offer.shape]));
        offers.intersect_with(&allowed_offers.offers);
        if strict && launchable.required_offers(pool, &offers, &size).is_none() {
            let wanted: Vec<_> =
                offerings.min_values.iter().map(|(key, wanted)| format!("{wanted} of {key}")).collect();
            return Some((
                Closeness::TooFewTypes,
                format!("has too few instance types that hold the pod for its minValues ({})", wanted.join(", ")),
            ));
        }
        let mut affordable = offers.clone();
        affordable.intersect_with(&launchable.limits.affordable(pool)?);
        if !affordable.is_clear() && (!strict || launchable.required_offers(pool, &affordable, &size).is_some()) {
            return None;
        }
        Some((
            Closeness::AtLimit,
            limit_reached(&snapshot.pools()[pool], offerings, &launchable.limits.left[pool], &offers),
        ))
    }

    fn topology_reason(&mut self, id: ClassId) -> String {
        let candidates = self.list_destinations(id);
        let class = &self.classes[id];
        let refusals = |constraint: &Constraint| {
            let (key, itself) =
                (self.topology.domain_counts[constraint.counts].key, class.counted_in(constraint.counts));
            let domain = |index: usize| {
                if key == HOST_KEY { Some(u32::MAX) } else { domain_in(&self.destinations[index].domains, key) }
            };
            candidates.clone().filter(|index| !self.topology.allows(*constraint, domain(*index), itself)).count()
        };
        // Among rules that refuse equally often, the pod's own is named before another pod's.
        let own_first = |constraint: &Constraint| {
            self.topology.domain_counts[constraint.counts].purpose != Purpose::InverseAntiAffinity
        };
        let worst = class.constraints().filter(|constraint| refusals(constraint) > 0).max_by_key(|constraint| {
            (
                refusals(constraint),
                own_first(constraint),
                *self.cluster.topology_index.keys[self.topology.domain_counts[constraint.counts].key],
            )
        });
        let Some(constraint) = worst else {
            return "the limits of the pools that suit it leave no room for another node".to_owned();
        };
        let counts = &self.topology.domain_counts[constraint.counts];
        let key = *self.cluster.topology_index.keys[counts.key];
        let undefined = counts.key != HOST_KEY
            && candidates.clone().all(|index| domain_in(&self.destinations[index].domains, counts.key).is_none());
        if let Some(claim) = class.traits.needs.devices.as_ref().and_then(|demand| demand.shared_claims().next())
            && (constraint.rule, counts.key) == (Rule::Affinity, HOST_KEY)
        {
            return format!(
                "the pods that share its ResourceClaim {} need one node, and none has room for all",
                claim.name
            );
        }
        match constraint.rule {
            Rule::Spread { .. } | Rule::Affinity | Rule::DaemonAffinity if undefined => {
                format!("no pool that suits it gives its nodes the label {key}, which is its topologyKey")
            }
            Rule::Spread { max_skew, min_domains } => self.skew_reason(constraint, max_skew, min_domains),
            Rule::Affinity if !counts.daemons.is_empty() => format!(
                "its pod affinity over {key} needs a pod of DaemonSet {}, and no pool that suits it runs one",
                daemon_names(&counts.daemons)
            ),
            Rule::Affinity if counts.is_empty() => format!("no pod matches its pod affinity over {key}"),
            Rule::Affinity | Rule::DaemonAffinity => {
                format!("no {key} domain with a pod that matches its pod affinity has room, or can get it")
            }
            Rule::AntiAffinity if counts.purpose == Purpose::InverseAntiAffinity => {
                format!("the anti-affinity of other pods keeps it out of every {key} that it could use")
            }
            Rule::AntiAffinity => format!("every {key} that it could use has a pod that matches its anti-affinity"),
        }
    }

    fn skew_reason(&self, constraint: Constraint, max_skew: u32, min_domains: u32) -> String {
        let (counts, topology_index) = (&self.topology.domain_counts[constraint.counts], &self.cluster.topology_index);
        let (key, domains) = (*topology_index.keys[counts.key], counts.eligible.len());
        if domains < min_domains as usize {
            return format!("its spread over {key} asks for minDomains {min_domains}, and only {domains} exist");
        }
        let emptiest = counts
            .eligible
            .iter()
            .map(|domain| (counts.count(*domain), &**topology_index.domains[*domain as usize]))
            .min();
        let (_, emptiest) = emptiest.unwrap_or_default();
        format!(
            "its spread over {key} (maxSkew {max_skew}) needs a node in {emptiest} next, and no pool can launch one there for it"
        )
    }
}

fn limit_reached(pool: &Pool, offerings: &PoolOfferings, left: &[(&str, i64)], offers: &FixedBitSet) -> String {
    let too_large =
        |&&(name, left): &&(&str, i64)| offers.ones().filter(|offer| offerings.charge(*offer, name) > left).count();
    let too_little =
        |left: i64| format!("${:.4} an hour is left, too little for a node that holds the pod", dollars(left.max(0)));
    match left.iter().filter(|limit| too_large(limit) > 0).max_by_key(too_large) {
        Some((POOL_CAP, left)) => {
            format!("is at its price cap: {}; raise {}", too_little(*left), tenon_api::labels::MAX_PRICE)
        }
        Some((CLUSTER_CAP, left)) => {
            format!("is held by the cluster's price cap: {}; raise TENON_MAX_PRICE_PER_HOUR", too_little(*left))
        }
        Some((name, left)) => format!(
            "is at its limit: {} of {} {name} is left, too little for a node that holds the pod; raise spec.limits",
            Quantity::from_milli((*left).max(0)),
            pool.object.spec.limits.get(name)
        ),
        None => "has no free instance in a capacity reservation that suits the pod".to_owned(),
    }
}
