//! What else EC2 may launch when the chosen offering has no capacity.

use smallvec::SmallVec;
use tenon_api::CapacityType;

use super::pool_offerings::{OfferId, PoolOfferings};

/// A CreateFleet request takes no more instance types than this.
const MAX_INSTANCE_TYPES: usize = 60;

/// Returns a number of types, and how many times the choice's price a fallback may cost once the list has that many.
/// EC2 takes the cheapest on-demand fallback but also weighs spot ones by capacity, so the list for spot is longer and
/// tighter in price.
fn fallback_bounds(capacity_type: CapacityType) -> (usize, f64) {
    if capacity_type == CapacityType::Spot { (15, 1.25) } else { (5, 1.5) }
}

impl PoolOfferings {
    /// Returns the offers that a launch must include: the cheapest candidate, and as many others of its capacity type
    /// and disk as `minValues` needs.
    pub fn required_offers<I: Iterator<Item = OfferId>>(&self, candidates: impl Fn() -> I) -> Option<Vec<OfferId>> {
        let mut tried = Vec::new();
        candidates().find_map(|first| match (self.offers[first].capacity_type, self.grown_gib(first)) {
            // Reserved capacity is guaranteed, so it needs no alternatives.
            (CapacityType::Reserved, _) => Some(vec![first]),
            kind if tried.contains(&kind) => None,
            kind => {
                tried.push(kind);
                self.diversify(
                    candidates().filter(|offer| (self.offers[*offer].capacity_type, self.grown_gib(*offer)) == kind),
                )
            }
        })
    }

    /// Returns the required offers and their fallbacks, cheapest first. The candidates must hold the node's pods and
    /// come in ascending order. An offer that is not `counted` is listed, but does not help to make the list long enough.
    pub fn with_fallbacks(
        &self,
        required_offers: &[OfferId],
        candidates: impl Iterator<Item = OfferId>,
        permitted: impl Fn(OfferId) -> bool,
        mut counted: impl FnMut(OfferId) -> bool,
    ) -> Vec<OfferId> {
        let (mut offers, first) = (required_offers.to_vec(), self.offers[required_offers[0]]);
        if first.capacity_type == CapacityType::Reserved {
            return offers;
        }
        let (enough, markup) = fallback_bounds(first.capacity_type);
        let non_exotic_only = required_offers.iter().all(|offer| self.non_exotic.contains(*offer));
        let mut types: SmallVec<[usize; 64]> =
            required_offers.iter().map(|offer| self.offers[*offer].instance_type).collect();
        let mut counted_types: SmallVec<[usize; 64]> = required_offers
            .iter()
            .filter(|offer| counted(**offer))
            .map(|offer| self.offers[*offer].instance_type)
            .collect();
        let candidates = candidates.filter(|offer| self.grown_gib(*offer) == self.grown_gib(required_offers[0]));
        // An overlay does not change which offering EC2 takes for the cheapest.
        let list_price = |offer: OfferId| self.type_offering(offer).offering.price;
        for (id, offer) in
            candidates.filter(|id| !non_exotic_only || self.non_exotic.contains(*id)).map(|id| (id, &self.offers[id]))
        {
            let known = types.contains(&offer.instance_type);
            let spot_no_cheaper =
                first.capacity_type == CapacityType::Spot && offer.capacity_type == CapacityType::OnDemand;
            if spot_no_cheaper || !known && counted_types.len() >= enough && offer.cost > first.cost * markup {
                break;
            }
            let misleads = offer.capacity_type == CapacityType::OnDemand
                && offer.price >= first.price
                && list_price(id) < list_price(required_offers[0]);
            if offer.capacity_type == first.capacity_type
                && (known || types.len() < MAX_INSTANCE_TYPES)
                && !misleads
                && !required_offers.contains(&id)
                && permitted(id)
            {
                if !known {
                    types.push(offer.instance_type);
                }
                if !counted_types.contains(&offer.instance_type) && counted(id) {
                    counted_types.push(offer.instance_type);
                }
                offers.push(id);
            }
        }
        offers.sort_by(|a, b| self.offers[*a].price.total_cmp(&self.offers[*b].price));
        offers
    }
}
