//! Keeps a pool's spot nodes in different offerings, since EC2 tends to take back the instances of one together.

use rustc_hash::FxHashMap;
use tenon_api::CapacityType;
use tenon_api::resources::CPU;

use super::state::Run;
use crate::Snapshot;
use crate::offerings::{OfferId, PoolOfferings};
use crate::solve::launchable::SpotUsage;

/// Another offering takes the place of the cheapest only if it costs at most this many times as much.
const MARKUP: f64 = 1.25;

/// An offering's standing. The least is the safest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Risk {
    was_interrupted: bool,
    /// The CPUs that it has, and those of every launch of this plan that EC2 may put into it.
    cpus: i64,
    cpus_before_the_plan: i64,
}

/// Deals out the spot offerings among the launches of one pool. CPUs are in thousandths.
pub(crate) struct SpotDiversifier<'a> {
    snapshot: &'a Snapshot,
    pool: usize,
    usage: SpotUsage<'a>,
    most_per_offering: i64,
    /// The CPUs of the spot launches that have not had their turn.
    waiting: i64,
    risks: FxHashMap<(usize, usize), Risk>,
}

impl<'a> Run<'_, 'a> {
    /// Returns nothing if the pool launches no spot.
    pub fn spot_diversifier(&self, pool: usize) -> Option<SpotDiversifier<'a>> {
        let (snapshot, usage) = (self.cluster.snapshot, &self.cluster.launchable.limits.spot);
        let offerings = snapshot.offerings(pool);
        let choices = || self.new_nodes.iter().filter(|node| node.pool == pool).map(|node| node.required_offers[0]);
        let cpus = |sum: i64, offer: OfferId| sum.saturating_add(offerings.charge(offer, CPU));
        let waiting = choices().filter(|offer| is_spot(offerings, *offer)).fold(0, cpus);
        if waiting == 0 {
            return None;
        }
        let percent = snapshot.pools()[pool].object.max_spot_share().ok()?;
        let most_per_offering = (choices().fold(usage.in_pool(pool), cpus) as f64 * percent / 100.0) as i64;
        let (usage, risks) = (usage.clone(), FxHashMap::default());
        Some(SpotDiversifier { snapshot, pool, usage, most_per_offering, waiting, risks })
    }
}

fn is_spot(offerings: &PoolOfferings, offer: OfferId) -> bool {
    offerings.offers[offer].capacity_type == CapacityType::Spot
}

impl SpotDiversifier<'_> {
    /// Returns the options that one launch keeps, in their order. `planned` is the offer that its pods were packed for.
    pub fn narrow(&mut self, planned: OfferId, mut options: Vec<OfferId>) -> Vec<OfferId> {
        let offerings = self.snapshot.offerings(self.pool);
        if !is_spot(offerings, planned) {
            return options;
        }
        let (cpus, most) = (offerings.charge(planned, CPU).max(1), self.most_per_offering);
        let open: Vec<OfferId> =
            options.iter().copied().filter(|offer| self.has_room(*offer, |risk| risk.cpus)).collect();

        // EC2 may give every launch that names an offering that very one, so each leaves some to those that follow.
        let fills_an_offering = (most / cpus).max(1) * cpus;
        let turns = if self.waiting <= most { 1 } else { (self.waiting - 1) / fills_an_offering + 1 };
        let mut kept: Vec<OfferId> = open.iter().copied().step_by(turns.max(1) as usize).collect();

        let is_near_in_price =
            |offer: &OfferId| offerings.offers[*offer].cost <= offerings.offers[planned].cost * MARKUP;
        if !kept.iter().any(is_near_in_price) {
            kept.extend(options.iter().copied().filter(is_near_in_price).min_by_key(|offer| *self.risk(*offer)));
        }
        let for_min_values = offerings.diversify(kept.iter().chain(&open).chain(&options).copied());
        if let Some(needed) = for_min_values {
            options.retain(|offer| kept.contains(offer) || needed.contains(offer));
        }

        self.waiting -= cpus;
        for offer in &options {
            let risk = self.risk(*offer);
            risk.cpus = risk.cpus.saturating_add(offerings.charge(*offer, CPU));
        }
        options
    }

    /// Whether the offer could take a node before this plan named it for any.
    pub fn was_open(&mut self, offer: OfferId) -> bool {
        !is_spot(self.snapshot.offerings(self.pool), offer) || self.has_room(offer, |risk| risk.cpus_before_the_plan)
    }

    fn has_room(&mut self, offer: OfferId, cpus_in: fn(Risk) -> i64) -> bool {
        let (risk, added) = (*self.risk(offer), self.snapshot.offerings(self.pool).charge(offer, CPU));
        !risk.was_interrupted && (cpus_in(risk) == 0 || cpus_in(risk).saturating_add(added) <= self.most_per_offering)
    }

    fn risk(&mut self, offer: OfferId) -> &mut Risk {
        self.risks.entry(self.snapshot.offerings(self.pool).offering_index(offer)).or_insert_with(|| {
            let offering = self.snapshot.offerings(self.pool).type_offering(offer).key();
            let was_interrupted = self.snapshot.node_pools.interrupted.contains(&offering);
            let cpus = self.usage.in_offering(self.pool, offering);
            Risk { was_interrupted, cpus, cpus_before_the_plan: cpus }
        })
    }
}
