//! Buys room for the pods that are about to come into a busy pool, by choosing larger types for its new nodes.

use std::cmp::Reverse;

use tenon_api::CapacityType;

use super::state::Run;
use crate::arrivals::Arrivals;
use crate::offerings::OfferId;

/// A launch brings the pool's free room up to this many swings.
const SWINGS_WANTED: f64 = 1.75;
/// It adds at least this many, since the room that was free has just proved of no use to some pods.
const LEAST_SWINGS_ADDED: f64 = 0.2;
/// Room that is wanted is worth this many times its price, as it saves a pod the wait and the pool a small node.
const WORTH_OF_ROOM: f64 = 1.2;
/// A burst with more nodes than this brings spare room enough, as its first pods end.
const MOST_ENLARGED: usize = 20;
/// A larger node is bought only if the pool's limits would allow this many of it, since the pods that come next may
/// need another kind.
const NODES_LEFT_UNDER_LIMITS: i32 = 3;

impl Run<'_, '_> {
    pub fn buy_spare_room(&mut self) {
        for pool in 0..self.cluster.snapshot.pools().len() {
            let mut nodes: Vec<usize> =
                (0..self.new_nodes.len()).filter(|at| self.new_nodes[*at].pool == pool).collect();
            if nodes.is_empty() {
                continue;
            }
            let Some(arrivals) = self.cluster.arrivals(pool) else { continue };
            let free_on = |run: &Self, index: usize| {
                let node = &run.new_nodes[index];
                let room = run.cluster.snapshot.offerings(pool).shape(node.required_offers[0]).room;
                arrivals.room_in(room.minus(node.used.basics())).floor()
            };
            let free: f64 = nodes.iter().map(|index| free_on(self, *index)).sum();
            let lacking = SWINGS_WANTED * arrivals.quick_swing() - arrivals.free;
            let mut wanted = lacking.max(LEAST_SWINGS_ADDED * arrivals.quick_swing()) - free;
            nodes.retain(|index| self.may_enlarge(*index));
            nodes.sort_by_key(|index| Reverse(self.new_nodes[*index].used.basics()));
            for index in nodes.into_iter().take(MOST_ENLARGED) {
                wanted += free_on(self, index);
                let share = wanted.min(arrivals.most_on_one_node());
                if share >= 1.0 {
                    self.enlarge_for_arrivals(index, share, &arrivals);
                }
                wanted -= free_on(self, index);
            }
        }
    }

    fn may_enlarge(&self, index: usize) -> bool {
        let node = &self.new_nodes[index];
        let (offerings, offer) = (self.cluster.snapshot.offerings(node.pool), node.required_offers[0]);
        let is_for_waiting_pods = |id: usize| {
            self.classes[id].pods.first().is_some_and(|it| it.pod.node_name.is_none() && !it.pod.is_placeholder())
        };
        // After a shortage or at a quota, a larger type is the likelier to fail, and the pods would wait for that.
        let capacity_type = offerings.offers[offer].capacity_type;
        let is_short = self.cluster.snapshot.node_pools.blocked.iter().any(|key| key.capacity_type == capacity_type);
        node.pods.iter().any(|(id, ..)| is_for_waiting_pods(*id))
            && !is_short
            // A grown disk is cut to fit, so more pods like these could not use a larger type.
            && offerings.grown_gib(offer).is_none()
            && offerings.non_exotic.contains(offer)
            && capacity_type != CapacityType::Reserved
    }

    /// The node keeps its zone and its capacity type, on which the plan may rely.
    fn enlarge_for_arrivals(&mut self, index: usize, wanted: f64, arrivals: &Arrivals) {
        let mut offers = self.offers_for(index);
        let (node, launchable) = (&mut self.new_nodes[index], &mut self.cluster.launchable);
        let (offerings, rooms) = (self.cluster.snapshot.offerings(node.pool), launchable.rooms(node.pool));
        offers.intersect_with(&offerings.non_exotic);
        let net_cost = |offer: &OfferId| {
            let spare = arrivals.gain_from(offerings.shape(*offer).room.minus(node.used.basics()));
            offerings.offers[*offer].cost - WORTH_OF_ROOM * arrivals.price_of_room * spare.min(wanted)
        };
        let (old, holds) =
            (node.required_offers[0], |offer: &OfferId| node.used.fits_in(&rooms[offerings.offers[*offer].shape]));
        let candidates = offers.ones().filter(|offer| offerings.share_capacity_source(*offer, old)).filter(holds);
        let Some(best) = candidates.min_by(|a, b| net_cost(a).total_cmp(&net_cost(b))).filter(|best| *best > old)
        else {
            return;
        };
        offers.set_range(..best, false);
        let required = launchable.required_offers(node.pool, &offers, &node.used);
        let Some(required_offers) = required.filter(|offers| offers[0] == best) else { return };
        let mut limits = launchable.limits.clone();
        limits.charge(node.pool, &required_offers, NODES_LEFT_UNDER_LIMITS);
        if !limits.is_exceeded(node.pool) {
            launchable.limits.charge(node.pool, &node.required_offers, -1);
            launchable.limits.charge(node.pool, &required_offers, 1);
            (node.required_offers, node.has_spare_room) = (required_offers, true);
        }
    }
}
