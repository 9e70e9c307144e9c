//! Turns the pods that have a destination into packing problems, and the answers into new nodes.

use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::new_nodes::{Allocation, take};
use super::state::{NewNode, Place, Quota, Run};
use crate::amounts::ResourceVector;
use crate::interner::Interner;
use crate::offerings::{Offer, OfferId};
use crate::pack;
use crate::pack::{Bin, BinLimits, Effort, Frontier, Item, Problem};
use crate::price::CLUSTER_CAP;
use crate::solve::launchable::{Dimension, TierOffers};

/// Where small nodes are wanted, each node counts as cheaper by this share of the room for one pod. That decides
/// between sizes of one family, whose prices are in proportion.
const SMALL_NODE_BONUS: f64 = 0.1;

/// Allocations that compete for the same pools, in the order in which they were made.
#[derive(Default)]
struct PoolBatch {
    pools: Vec<usize>,
    allocations: Vec<Allocation>,
}

impl Run<'_, '_> {
    /// Packs new nodes for the steps since `checkpoint`. If the limits forbid that, it returns how many pods they do
    /// allow. Those quotas are worked out only if `worth_cutting` says that the most important steps come first.
    pub fn purchase(&mut self, checkpoint: usize, worth_cutting: bool) -> Result<Vec<NewNode>, Vec<Quota>> {
        let (limits, batches) = (self.cluster.launchable.limits.clone(), self.batches(checkpoint));
        let mut refused: Vec<&PoolBatch> =
            batches.iter().filter(|batch| self.plainly_exceed(&batch.allocations)).collect();
        let mut new_nodes = Vec::new();
        if refused.is_empty() {
            for batch in &batches {
                match self.buy(&batch.allocations, self.run_options.effort) {
                    Some(bought) => new_nodes.extend(bought),
                    None => refused.push(batch),
                }
            }
        }
        if refused.is_empty() {
            return Ok(new_nodes);
        }
        self.cluster.launchable.limits = limits;
        if !worth_cutting {
            return Err(Vec::new());
        }
        let quota =
            |batch: &PoolBatch| Quota { pools: batch.pools.clone(), pods: self.most_that_fit(&batch.allocations) };
        Err(refused.into_iter().map(quota).collect())
    }

    fn batches(&self, checkpoint: usize) -> Vec<PoolBatch> {
        let allocations = || {
            self.steps[checkpoint..].iter().filter_map(|step| {
                if let Place::Unpacked(destination) = step.place { Some((destination, step.pods)) } else { None }
            })
        };
        let pools =
            |destination: usize| self.destinations[destination].tier_offers.by_pool.iter().map(|(pool, _)| *pool);
        let mut leader: Vec<usize> = (0..self.cluster.snapshot.pools().len()).collect();
        if self.cluster.options.max_price.is_some() {
            leader.fill(0);
        }
        for (destination, _) in allocations() {
            let joined: SmallVec<[usize; 4]> = pools(destination).map(|pool| leader[pool]).collect();
            if joined.iter().any(|other| *other != joined[0]) {
                leader.iter_mut().filter(|other| joined.contains(other)).for_each(|other| *other = joined[0]);
            }
        }
        let mut batches: BTreeMap<usize, PoolBatch> = BTreeMap::new();
        for allocation in allocations() {
            if let Some(pool) = pools(allocation.0).next() {
                batches.entry(leader[pool]).or_default().allocations.push(allocation);
            }
        }
        for (pool, leader) in leader.iter().enumerate() {
            batches.entry(*leader).and_modify(|batch| batch.pools.push(pool));
        }
        batches.into_values().collect()
    }

    /// Returns true if the requests of pods that can use only one pool already exceed that pool's limit.
    fn plainly_exceed(&self, allocations: &[Allocation]) -> bool {
        let launchable = &self.cluster.launchable;
        let mut totals: FxHashMap<usize, ResourceVector> = FxHashMap::default();
        for (destination, pods) in
            allocations.iter().map(|(destination, pods)| (&self.destinations[*destination], *pods))
        {
            if let [(pool, _)] = destination.tier_offers.by_pool[..]
                && !launchable.limits.left[pool].is_empty()
            {
                totals.entry(pool).or_default().add(&self.classes[destination.class].size, pods.into());
            }
        }
        totals.iter().any(|(pool, total)| {
            let requested = |name| {
                launchable
                    .dimensions
                    .iter()
                    .position(|known| *known == Dimension::Resource(name))
                    .map_or(0, |index| total.0[index])
            };
            launchable.limits.left[*pool].iter().any(|(name, left)| requested(name) > *left)
        })
    }

    /// Finds how many of the pods the limits allow, by bisection to within 1%. The next round places the rest.
    fn most_that_fit(&mut self, allocations: &[Allocation]) -> u32 {
        let (mut fit, mut too_many) = (0, allocations.iter().map(|(_, pods)| pods).sum::<u32>());
        while too_many - fit > 1 + fit / 100 {
            let tried = fit + (too_many - fit) / 2;
            let mut wanted = tried;
            let take = |&(destination, pods): &Allocation| {
                let taken = pods.min(wanted);
                wanted -= taken;
                (taken > 0).then_some((destination, taken))
            };
            let first: Vec<Allocation> = allocations.iter().map_while(take).collect();
            let limits = self.cluster.launchable.limits.clone();
            if !self.plainly_exceed(&first) && self.buy(&first, Effort::Quick).is_some() {
                fit = tried
            } else {
                too_many = tried
            }
            self.cluster.launchable.limits = limits;
        }
        fit
    }

    /// Packs new nodes and charges the limits for them. Most plans are far from the limits, so the first attempt
    /// ignores them.
    fn buy(&mut self, allocations: &[Allocation], effort: Effort) -> Option<Vec<NewNode>> {
        let mut merged: BTreeMap<usize, u32> = BTreeMap::new();
        allocations.iter().for_each(|(destination, pods)| *merged.entry(*destination).or_default() += pods);
        let allocations: Vec<Allocation> = merged.into_iter().collect();
        let limits = self.cluster.launchable.limits.clone();
        let mut attempts = vec![(false, effort), (true, effort), (false, Effort::Quick), (true, Effort::Quick)];
        attempts.truncate(if effort == Effort::Quick { 2 } else { 4 });
        attempts.into_iter().find_map(|(within_limits, effort)| {
            let new_nodes = self.pack_into_nodes(&allocations, within_limits, effort)?;
            new_nodes.iter().for_each(|new_node| {
                self.cluster.launchable.limits.charge(new_node.pool, &new_node.required_offers, 1)
            });
            let mut pools: Vec<usize> = new_nodes.iter().map(|new_node| new_node.pool).collect();
            pools.dedup();
            if pools.into_iter().any(|pool| self.cluster.launchable.limits.is_exceeded(pool)) {
                self.cluster.launchable.limits = limits.clone();
                return None;
            }
            Some(new_nodes)
        })
    }

    fn pack_into_nodes(
        &mut self,
        allocations: &[Allocation],
        within_limits: bool,
        effort: Effort,
    ) -> Option<Vec<NewNode>> {
        let (bin_limits, rules) = self.bin_limits(allocations);
        let mut tier_offer_sets: Vec<Rc<TierOffers>> = Vec::new();
        let mut groups: FxHashMap<usize, usize> = FxHashMap::default();
        let mut item_ids: FxHashMap<(ResourceVector, usize, BinLimits), usize> = FxHashMap::default();
        let mut problem = Problem { rules, ..Problem::default() };
        let mut shares: Vec<SmallVec<[Allocation; 2]>> = Vec::new();
        for (allocation, bin_limits) in allocations.iter().zip(bin_limits) {
            let destination = &self.destinations[allocation.0];
            let group = *groups.entry(destination.tier_offers.id).or_insert_with(|| {
                tier_offer_sets.push(Rc::clone(&destination.tier_offers));
                tier_offer_sets.len() - 1
            });
            let id = *item_ids.entry((self.classes[destination.class].size, group, bin_limits)).or_insert_with_key(
                |(size, _, bin_limits)| {
                    problem.items.push(Item { size: *size, count: 0, group, bin_limits: bin_limits.clone() });
                    shares.push(SmallVec::new());
                    shares.len() - 1
                },
            );
            problem.items[id].count += allocation.1;
            shares[id].push(*allocation);
        }
        problem.groups = tier_offer_sets.len();
        let first_pod =
            |(destination, _): &Allocation| self.classes[self.destinations[*destination].class].pods.first();
        let is_for_jobs = allocations.iter().filter_map(first_pod).all(|member| !member.pod.is_replica());
        let offers = self.add_bins(&mut problem, &tier_offer_sets, within_limits, is_for_jobs);
        let mut new_nodes = Vec::new();
        let snapshot = self.cluster.snapshot;
        let has_own_disk = |bin: usize| snapshot.offerings(offers[bin].0).grown_gib(offers[bin].1).is_none();
        for load in pack::solve_also_with(&problem, effort, has_own_disk)? {
            let (pool, offer) = offers[load.bin];
            let allocations = load.items.iter().flat_map(|(item, pods)| take(&mut shares[*item], *pods)).collect();
            self.add_new_nodes(pool, offer, allocations, &mut new_nodes)?;
        }
        Some(new_nodes)
    }

    /// Gives the problem its bins and budgets, and returns the offer that each bin stands for.
    fn add_bins(
        &mut self,
        problem: &mut Problem,
        tier_offer_sets: &[Rc<TierOffers>],
        within_limits: bool,
        is_for_jobs: bool,
    ) -> Vec<(usize, OfferId)> {
        let mut by_pool: BTreeMap<usize, Vec<(usize, &FixedBitSet)>> = BTreeMap::new();
        for (group, tier_offers) in tier_offer_sets.iter().enumerate() {
            tier_offers
                .by_pool
                .iter()
                .for_each(|(pool, offers)| by_pool.entry(*pool).or_default().push((group, offers)));
        }
        let mut budgets: Interner<(Option<usize>, &str)> = Interner::default();
        let mut candidates = Vec::new();
        for (pool, groups) in by_pool {
            let (offerings, rooms) = (self.cluster.snapshot.offerings(pool), self.cluster.launchable.rooms(pool));
            let limits = &self.cluster.launchable.limits;
            let small = self.cluster.arrivals(pool).filter(|arrivals| is_for_jobs && arrivals.wants_small_nodes());
            let bonus = small.map_or(0.0, |arrivals| SMALL_NODE_BONUS * arrivals.price_of_room);
            let cost_of = |offer: &Offer| offer.cost - bonus.min(SMALL_NODE_BONUS * offer.cost);
            let mut any = FixedBitSet::with_capacity(offerings.offers.len());
            groups.iter().for_each(|(_, offers)| any.union_with(offers));
            let mut frontier = Frontier::new(&problem.items, problem.groups);
            let mut bin = Bin { groups: FixedBitSet::with_capacity(problem.groups), ..Bin::default() };
            for (id, offer) in any.ones().map(|id| (id, &offerings.offers[id])) {
                if frontier.is_complete_at(cost_of(offer)) {
                    break;
                }
                (bin.cost, bin.room, bin.prepaid) = (cost_of(offer), rooms[offer.shape], false);
                groups.iter().for_each(|(group, offers)| bin.groups.set(*group, offers.contains(id)));
                bin.charges.clear();
                let mut charge = |budget, left, amount| {
                    let budget = budgets.id(budget);
                    problem.budgets.resize(budgets.len(), left);
                    bin.charges.push((budget, amount));
                };
                if within_limits {
                    for (name, left) in &limits.left[pool] {
                        charge(((*name != CLUSTER_CAP).then_some(pool), *name), *left, offerings.charge(id, name));
                    }
                }
                if !offerings.reserved.is_empty()
                    && let Some(reservation) = &offerings.type_offering(id).offering.reservation
                {
                    charge((None, &reservation.id), limits.free_in_reservation(offerings, id).unwrap_or(0), 1);
                    bin.prepaid = true;
                }
                frontier.consider(&bin, (pool, id));
            }
            candidates.extend(frontier.kept);
        }
        candidates.sort_by(|(a, _), (b, _)| a.cost.total_cmp(&b.cost));
        let mut frontier = Frontier::new(&problem.items, problem.groups);
        candidates.iter().for_each(|(bin, offer)| frontier.consider(bin, *offer));
        let offers;
        (problem.bins, offers) = frontier.kept.into_iter().unzip();
        offers
    }
}
