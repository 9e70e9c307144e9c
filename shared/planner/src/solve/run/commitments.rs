//! Turns new nodes, or parts of them, into instances that a Savings Plan or a reservation has already paid for.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use tenon_api::{CapacityType, labels};

use super::state::{NewNode, Run};
use crate::offerings::OfferId;
use crate::prepaid::{Prepaid, applies};

/// A change must save this many dollars an hour, which is more than the rounding of sums.
const LEAST_SAVING: f64 = 1e-6;

/// New nodes that could take the place of one. The first is of a type that a commitment covers.
struct Swap<'a> {
    new_nodes: Vec<NewNode>,
    saving: f64,
    prepaid: Prepaid<'a>,
}

impl<'a> Run<'_, 'a> {
    pub fn use_commitments(&mut self) {
        let mut prepaid = self.cluster.launchable.limits.prepaid.clone();
        if !prepaid.is_set() {
            return;
        }
        self.new_nodes.iter().for_each(|node| self.count_in(&mut prepaid, node, 1));
        // The largest come last, and are taken first.
        let mut waiting: Vec<usize> = (0..self.new_nodes.len()).collect();
        waiting.sort_by_key(|index| self.new_nodes[*index].used.basics());
        while let Some(index) = waiting.pop()
            && !prepaid.with_room().is_empty()
        {
            let mut swaps = self.swaps(index, &prepaid);
            swaps.sort_by_key(|swap| Reverse((swap.saving / LEAST_SAVING) as i64));
            let count = self.new_nodes.len();
            if let Some(swap) = swaps.into_iter().find(|swap| self.replace_new_node(index, &swap.new_nodes)) {
                prepaid = swap.prepaid;
                // The rest of a node that was split may fill another commitment.
                if self.new_nodes.len() > count {
                    waiting.push(index);
                }
            }
        }
    }

    fn count_in(&self, prepaid: &mut Prepaid<'a>, node: &NewNode, times: i64) {
        if node.label(self.cluster.snapshot, labels::TENANCY) != Some("dedicated") {
            prepaid.count_offering(
                self.cluster.snapshot.offerings(node.pool).type_offering(node.required_offers[0]),
                times,
            );
        }
    }

    /// The ways to put all of the node's pods, or a half, a quarter and so on, on a type that a commitment covers.
    fn swaps(&mut self, index: usize, prepaid: &Prepaid<'a>) -> Vec<Swap<'a>> {
        let (mut allowed, old) = (self.offers_for(index), self.new_nodes[index].clone());
        let (offerings, old_offer) = (self.cluster.snapshot.offerings(old.pool), old.required_offers[0]);
        let capacity_type = offerings.offers[old_offer].capacity_type;
        if capacity_type == CapacityType::Reserved {
            return Vec::new();
        }
        if offerings.non_exotic.contains(old_offer) {
            allowed.intersect_with(&offerings.non_exotic);
        }
        let total: u32 = old.pods.iter().map(|(.., count)| count).sum();
        let least = if self.may_split(index) { 1 } else { total.max(1) };
        let mut swaps = Vec::new();
        for commitment in prepaid.with_room() {
            let covered: Vec<OfferId> =
                allowed.ones().filter(|offer| applies(commitment, offerings.type_offering(*offer))).collect();
            if covered.is_empty() {
                continue;
            }
            let sizes = std::iter::successors(Some(total), |pods| Some(pods / 2)).take_while(|pods| *pods >= least);
            for pods in sizes {
                let mut left = old.pods.clone();
                let (first, rest) = (self.part_of(&old, &mut left, pods), self.part_of(&old, &mut left, u32::MAX));
                let mut new_nodes = vec![self.on_cheapest_of(
                    NewNode { is_for_a_commitment: true, ..first },
                    covered.iter().copied(),
                    &allowed,
                )];
                if !rest.pods.is_empty() {
                    let alike = allowed.ones().filter(|offer| offerings.offers[*offer].capacity_type == capacity_type);
                    new_nodes.push(self.on_cheapest_of(rest, alike, &allowed));
                }
                let new_nodes: Option<Vec<NewNode>> = new_nodes.into_iter().collect();
                swaps.extend(new_nodes.and_then(|new_nodes| self.judge(&old, new_nodes, prepaid)));
            }
        }
        swaps
    }

    /// Among equals the node keeps its zone. Dearer offers of `allowed` may make up its `minValues`.
    fn on_cheapest_of(
        &mut self,
        mut node: NewNode,
        candidates: impl Iterator<Item = OfferId>,
        allowed: &FixedBitSet,
    ) -> Option<NewNode> {
        let (offerings, launchable) = (self.cluster.snapshot.offerings(node.pool), &mut self.cluster.launchable);
        let (rooms, zone) = (launchable.rooms(node.pool), |offer| &offerings.type_offering(offer).offering.zone);
        let mut holding = candidates.filter(|offer| node.used.fits_in(&rooms[offerings.offers[*offer].shape]));
        let cheapest = holding.next()?;
        let mut equals = holding.take_while(|offer| offerings.offers[*offer].cost == offerings.offers[cheapest].cost);
        let best = equals.find(|offer| zone(*offer) == zone(node.required_offers[0])).unwrap_or(cheapest);
        let mut offers = allowed.clone();
        offers.set_range(..best, false);
        node.required_offers =
            launchable.required_offers(node.pool, &offers, &node.used).filter(|all| all[0] == best)?;
        Some(node)
    }

    /// A swap must use more of the commitments, lower the bill, and keep the pool's on-demand share.
    fn judge(&self, old: &NewNode, new_nodes: Vec<NewNode>, before: &Prepaid<'a>) -> Option<Swap<'a>> {
        let mut prepaid = before.clone();
        self.count_in(&mut prepaid, old, -1);
        new_nodes.iter().for_each(|node| self.count_in(&mut prepaid, node, 1));
        let (offerings, shares) = (self.cluster.snapshot.offerings(old.pool), &self.cluster.launchable.limits.shares);
        let cost = |node: &NewNode| offerings.offers[node.required_offers[0]].cost;
        let shortfall = |node: &NewNode| shares.effect_of(node.pool, &node.required_offers);
        let gain = prepaid.covered() - before.covered();
        let saving = gain + cost(old) - new_nodes.iter().map(cost).sum::<f64>();
        let keeps_share = new_nodes.iter().map(shortfall).sum::<i64>() <= shortfall(old);
        (gain.min(saving) > LEAST_SAVING && keeps_share).then_some(Swap { new_nodes, saving, prepaid })
    }
}
