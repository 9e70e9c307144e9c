//! Tells the pods that only wait for a pool to wake from those that would get no node anyway.

use std::rc::Rc;

use super::state::Run;
use crate::solve::constraints::ClassId;
use crate::solve::launchable::{NodeFilterId, matching_offers};

impl Run<'_, '_> {
    /// Returns true if a pool that is asleep now could take a pod of the class once it wakes.
    pub fn awaits_sleeping_pool(&mut self, id: ClassId) -> bool {
        let pools = self.cluster.sleeping_pools().to_vec();
        // The last level has no preferences, which never keep a pod from getting a node.
        let Some(level) = self.classes[id].pod_constraints.levels.last() else { return false };
        let filters = Rc::clone(&self.cluster.filter_lists[level.filter_list]);
        pools.into_iter().any(|pool| filters.iter().any(|filter| self.could_serve_when_awake(id, *filter, pool)))
    }

    fn could_serve_when_awake(&mut self, id: ClassId, filter: NodeFilterId, pool: usize) -> bool {
        let (snapshot, size, strict) = (self.cluster.snapshot, self.classes[id].size, self.strict());
        let (object, offerings) = (&snapshot.pools()[pool].object, snapshot.offerings(pool));
        if object.metadata.is_deleting() || object.spec.replicas == Some(0) {
            return false;
        }
        let launchable = &mut self.cluster.launchable;
        // EC2's refusals last only minutes, so they say nothing about the time when the pool wakes.
        let Some(allowed) =
            matching_offers(snapshot, &mut launchable.devices, &launchable.filters[filter], pool, false)
        else {
            return false;
        };
        let mut offers = allowed.offers;
        if let Some(affordable) = launchable.limits.affordable(pool) {
            offers.intersect_with(&affordable);
        }
        if object.spec.replicas.is_some() {
            // A static pool launches its cheapest type whatever the pods need.
            let cheapest = offerings.non_exotic.minimum().unwrap_or(0);
            offers.intersect_with(&offerings.select(|offer| offer.shape == offerings.offers[cheapest].shape));
        }
        if strict {
            return launchable.required_offers(pool, &offers, &size).is_some();
        }
        let rooms = launchable.rooms(pool);
        offers.ones().any(|offer| size.fits_in(&rooms[offerings.offers[offer].shape]))
    }
}
