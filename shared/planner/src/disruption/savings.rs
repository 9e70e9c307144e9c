//! What a pool asks of a move that is made to save money.

use tenon_api::disk::grown_gib;
use tenon_api::labels::INSTANCE_TYPE;
use tenon_api::node_pool::ConsolidationPolicy;
use tenon_api::{CapacityType, MinSaving};

use super::candidates::Candidate;
use super::fallbacks;
use super::keep_reason::KeepReason;
use super::pass::{CandidateId, Pass};
use super::payback::Payback;
use super::waste::UnitPrices;
use crate::amounts::BasicResources;
use crate::{Plan, Pool};

pub(super) const DEFAULT_MIN_SAVING: MinSaving = MinSaving::Percent(5.0);
/// Under `Balanced`, the share of the pool's price that a move saves must be at least this times the share of its pods
/// that it disturbs.
const BALANCE: f64 = 0.5;
/// When moves are compared, an eviction counts as this share of what the pool's average pod costs to run.
const EVICTION_SHARE: f64 = 0.1;
/// A relative difference that is only the rounding of sums.
const ROUNDING: f64 = 1e-9;

/// One pool's settings and totals.
#[derive(Debug)]
pub(super) struct SavingPolicy {
    pub min_saving: MinSaving,
    pub unit_prices: UnitPrices,
    /// Only a busy pool has this.
    pub payback: Option<Payback>,
    balanced: bool,
    /// The price of the pool's nodes divided by their disruption cost.
    price_of_a_pod: f64,
}

impl SavingPolicy {
    pub fn new<'c, 'a: 'c>(
        pool: &Pool,
        unit_prices: UnitPrices,
        payback: Option<Payback>,
        nodes: impl Iterator<Item = &'c Candidate<'a>>,
    ) -> Self {
        let (price, cost) = nodes.fold((0.0, 0.0), |(price, cost), node| (price + node.price, cost + node.cost()));
        Self {
            min_saving: pool.object.min_saving().ok().flatten().unwrap_or(DEFAULT_MIN_SAVING),
            unit_prices,
            payback,
            balanced: pool.object.spec.disruption.consolidation_policy == ConsolidationPolicy::Balanced,
            price_of_a_pod: price / f64::max(cost, 1.0),
        }
    }

    /// Returns what disturbing a node weighs against a saving, in dollars an hour.
    pub fn eviction_price(&self, node: &Candidate<'_>) -> f64 {
        match &self.payback {
            Some(payback) => payback.least_saving(node.pods.cost, 0.0, node.price),
            None => EVICTION_SHARE * self.price_of_a_pod * node.cost(),
        }
    }
}

impl<'a> Pass<'_, 'a> {
    /// Returns the least that the move must save, by the strictest of the pools' thresholds.
    pub fn least_saving(&self, policies: &[SavingPolicy], set: &[CandidateId]) -> f64 {
        let price = self.price(set);
        let thresholds = set.iter().map(|index| policies[self.candidates[*index].pool].min_saving.threshold(price));
        (thresholds.fold(0.0, f64::max) * (1.0 - ROUNDING)).max(price * ROUNDING).max(f64::MIN_POSITIVE)
    }

    /// Returns the saving that satisfies every `Balanced` pool, each of which is credited in proportion to its nodes'
    /// price.
    fn balanced_saving(&self, policies: &[SavingPolicy], set: &[CandidateId]) -> f64 {
        let nodes = || set.iter().map(|index| &self.candidates[*index]);
        let needed = |pool: usize| {
            let own = || nodes().filter(|node| node.pool == pool);
            let share = own().map(|node| node.price).sum::<f64>() / self.price(set);
            BALANCE * policies[pool].price_of_a_pod * own().map(Candidate::cost).sum::<f64>() / share
        };
        nodes().filter(|node| policies[node.pool].balanced).map(|node| needed(node.pool)).fold(0.0, f64::max)
            * (1.0 - ROUNDING)
    }

    /// Returns the saving that pays for the evictions and the boots in busy pools, while it lasts.
    fn saving_that_pays_back(&self, policies: &[SavingPolicy], set: &[CandidateId], plan: &Plan) -> f64 {
        let (saving, launched) = (self.saving(set, plan), self.price_of_launches(plan) / set.len() as f64);
        let of_node = |node: &Candidate<'_>| {
            Some(policies[node.pool].payback.as_ref()?.least_saving(node.pods.cost, launched, saving))
        };
        set.iter().filter_map(|index| of_node(&self.candidates[*index])).sum()
    }

    /// Returns whether the move, with those before it, leaves a busy pool too little room for its next pods.
    fn takes_spare_room(&self, policies: &[SavingPolicy], set: &[CandidateId], plan: &Plan) -> bool {
        let removed =
            || self.candidates.iter().enumerate().filter(|(index, it)| it.is_in_a_move || set.contains(index));
        let added = || plan.nodes.iter().chain(self.moves.iter().flat_map(|planned| &planned.plan.nodes));
        // Only a pool that loses a node, or gets the move's pods, has less room for it.
        let is_touched = |name: &String| {
            let receivers = plan.existing.iter().filter_map(|to| self.snapshot.node(&to.node)?.managed.as_ref());
            receivers.chain(set.iter().map(|index| self.candidates[*index].managed)).any(|it| it.pool == *name)
        };
        let pools = policies.iter().zip(self.snapshot.pools());
        pools.filter(|(_, pool)| is_touched(&pool.object.metadata.name)).any(|(policy, pool)| {
            let (Some(payback), name) = (&policy.payback, &pool.object.metadata.name) else { return false };
            let room = |allocatable| payback.arrivals.room_in(BasicResources::of(allocatable));
            let removed =
                removed().filter(|(_, it)| it.managed.pool == *name).map(|(_, it)| room(&it.node.allocatable));
            let added = added().filter(|node| node.pool == *name).map(|node| room(&node.allocatable));
            let lost = removed.sum::<f64>() - added.sum::<f64>();
            lost > 0.0 && payback.spare_room() > 0.0 && payback.arrivals.free - lost < payback.spare_room()
        })
    }

    /// Checks the plan against the pools' policies, and drops the fallbacks with which it would save too little.
    pub fn apply_policies(
        &self,
        policies: &[SavingPolicy],
        set: &[CandidateId],
        mut plan: Plan,
    ) -> Result<Plan, KeepReason<'a>> {
        let (saving, least, balanced) =
            (self.saving(set, &plan), self.least_saving(policies, set), self.balanced_saving(policies, set));
        let spot_to_spot = set.iter().all(|index| self.candidates[*index].is_spot())
            && plan.nodes.iter().any(|node| node.choice.offering.capacity_type == CapacityType::Spot);
        let least = least.max(self.saving_that_pays_back(policies, set, &plan));
        if plan.stacked.is_some() || saving < least && !plan.avoid.is_empty() {
            return Err(KeepReason::Spread);
        }
        if saving < least || self.takes_spare_room(policies, set, &plan) {
            return Err(KeepReason::NoSaving);
        }
        if self.harms_shares(set, &plan) {
            return Err(KeepReason::OnDemandShare);
        }
        if spot_to_spot && !self.options.spot_to_spot {
            return Err(KeepReason::SpotToSpot);
        }
        if saving < balanced {
            return Err(KeepReason::Unbalanced);
        }
        // Every replacement may turn out more expensive by the same factor.
        let (slack, price) = (saving - least.max(balanced), plan.nodes.iter().map(|it| it.choice.price).sum::<f64>());
        // The rule for spot guards against ever scarcer types, and a smaller disk on the same type is no such move.
        let only_shrinks_disk = matches!((set, &plan.nodes[..]), ([old], [new]) if {
            let old = &self.candidates[*old].node.labels;
            grown_gib(old).is_some_and(|gib| new.disk.is_none_or(|disk| disk.gib < gib))
                && old.get(INSTANCE_TYPE) == Some(&new.choice.offering.instance_type)
        });
        let spot_for_spot = spot_to_spot && plan.nodes.len() >= set.len() && !only_shrinks_disk;
        let even_share = 1.0 / plan.nodes.len() as f64;
        for node in &mut plan.nodes {
            let share = if price > 0.0 { node.choice.price / price } else { even_share };
            fallbacks::trim(self.snapshot, node, node.choice.price + slack * share, spot_for_spot)?;
        }
        Ok(plan)
    }
}
