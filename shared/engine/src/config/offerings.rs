//! Offerings that EC2 has just refused, alone or with their whole zone or quota. Plans keep away from them for a while.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::{CapacityType, Duration, OfferingKey};
use tenon_machines::{Catalog, VcpuQuota};

use crate::remedy::QUOTA_ERRORS;
use crate::state::record::blocked::{BlockedOfferings, ReachedQuota, ZoneShortage};
use crate::state::record::document::ALL;
use crate::state::{Next, State};
use crate::time::{backoff, minutes, seconds};

const BLOCK: Duration = minutes(3);
/// A zone is short as a whole once it has refused this many instance types. Each further round may try twice as many,
/// so a shortage of only the cheap types is got past, and an outage never leads up to the dearest.
const TYPES_IN_THE_FIRST_ROUND: usize = 20;
const MOST_DOUBLINGS: u32 = 3;
/// The pause after a round doubles from this up to [`BLOCK`].
const FIRST_PAUSE: Duration = seconds(20);
const ZONE_MEMORY: Duration = minutes(15);
const INTERRUPTION_MEMORY: Duration = minutes(60);

/// EC2's error for some offerings of one launch.
pub(crate) struct Refusal {
    pub offerings: BTreeSet<OfferingKey>,
    pub code: String,
    /// With the code and the remedy.
    pub message: String,
}

pub(super) fn edit(state: &mut State<'_>, change: impl FnOnce(&mut BlockedOfferings, Timestamp)) {
    let (mut blocked, now) = (state.record.blocked.copy_of(ALL), state.now);
    blocked.offerings.retain(|(_, until)| *until > now);
    blocked.interrupted.retain(|(_, until)| *until > now);
    blocked.quotas.retain(|quota| quota.until > now);
    blocked.zones.retain(|zone| ZONE_MEMORY.after(zone.last_refusal) > now);
    change(&mut blocked, now);
    state.record.blocked.put(ALL, blocked);
}

impl BlockedOfferings {
    pub(super) fn block(&mut self, offerings: BTreeSet<OfferingKey>, now: Timestamp) {
        self.offerings.retain(|(offering, _)| !offerings.contains(offering));
        self.offerings.extend(offerings.into_iter().map(|offering| (offering, BLOCK.after(now))));
    }

    pub(super) fn note_interruption(&mut self, offering: OfferingKey, now: Timestamp) {
        self.block([offering.clone()].into(), now);
        if offering.capacity_type == CapacityType::Spot {
            self.interrupted.retain(|(known, _)| *known != offering);
            self.interrupted.push((offering, INTERRUPTION_MEMORY.after(now)));
        }
    }

    pub(super) fn block_all_spot(&mut self, now: Timestamp) {
        self.all_spot_until = Some(BLOCK.after(now));
    }

    pub(super) fn take_refusal(&mut self, refusal: Refusal, catalog: &Catalog, now: Timestamp) {
        let Refusal { offerings, code, message } = refusal;
        self.block(offerings.clone(), now);
        let is_quota_error = QUOTA_ERRORS.contains(&&*code);
        for offering in offerings {
            if is_quota_error && VcpuQuota::of(&offering.instance_type, offering.capacity_type).is_some() {
                if !self.quotas.iter().any(|quota| quota.covers(&offering, catalog)) {
                    self.quotas.push(ReachedQuota { offering, message: message.clone(), until: BLOCK.after(now) });
                }
            } else if offering.capacity_type != CapacityType::Reserved {
                self.note_shortage(&offering, &message, catalog, now);
            }
        }
    }

    fn note_shortage(&mut self, refused: &OfferingKey, message: &str, catalog: &Catalog, now: Timestamp) {
        if !self.zones.iter().any(|zone| zone.covers(refused)) {
            self.zones.push(ZoneShortage { cheapest: refused.clone(), ..ZoneShortage::default() });
        }
        let Some(zone) = self.zones.iter_mut().find(|zone| zone.covers(refused)) else { return };
        (zone.message, zone.last_refusal) = (message.to_owned(), now);
        if catalog.list_price(refused) < catalog.list_price(&zone.cheapest) {
            zone.cheapest = refused.clone();
        }
        let refused_types = self.offerings.iter().filter(|(offering, _)| zone.covers(offering)).count();
        if zone.paused_until <= now && refused_types >= TYPES_IN_THE_FIRST_ROUND << zone.rounds.min(MOST_DOUBLINGS) {
            zone.rounds = zone.rounds.saturating_add(1);
            zone.paused_until = backoff(FIRST_PAUSE, BLOCK, zone.rounds).after(now);
            tracing::warn!(zone = refused.zone, until = %zone.paused_until, error = message, "a whole zone is short");
        }
        // The next round starts from the cheapest offerings, whatever late answers say.
        if zone.paused_until > now {
            self.offerings.retain(|(offering, _)| !zone.covers(offering));
        }
    }

    /// Each blocked offering, with EC2's error if that is known. Also says when the next block ends.
    pub(crate) fn in_force(
        &self,
        catalog: &Catalog,
        now: Timestamp,
    ) -> (BTreeMap<OfferingKey, Option<Arc<str>>>, Next) {
        let (mut blocked, mut next) = (BTreeMap::new(), Next::Done);
        let mut lasts = |until: Timestamp| {
            if until > now {
                next = next.or(Next::At(until));
            }
            until > now
        };
        let error_in_zone = |offering: &OfferingKey| {
            Some(self.zones.iter().find(|zone| zone.covers(offering))?.message.as_str().into())
        };
        for (offering, _) in self.offerings.iter().filter(|(_, until)| lasts(*until)) {
            blocked.insert(offering.clone(), error_in_zone(offering));
        }
        if self.all_spot_until.is_some_and(&mut lasts) {
            let spot = all_offerings(catalog).filter(|offering| offering.capacity_type == CapacityType::Spot);
            let error = self.zones.iter().find(|zone| zone.cheapest.capacity_type == CapacityType::Spot);
            let error: Option<Arc<str>> = error.map(|zone| zone.message.as_str().into());
            blocked.extend(spot.map(|offering| (offering, error.clone())));
        }
        for zone in self.zones.iter().filter(|zone| lasts(zone.paused_until)) {
            let error: Arc<str> =
                format!("{} has refused one type after another: {}", zone.cheapest.zone, zone.message).into();
            let least = catalog.list_price(&zone.cheapest);
            let covered = all_offerings(catalog).filter(|it| zone.covers(it) && catalog.list_price(it) >= least);
            blocked.extend(covered.map(|offering| (offering, Some(error.clone()))));
        }
        for quota in self.quotas.iter().filter(|quota| lasts(quota.until)) {
            let (error, is_covered) = (Arc::<str>::from(&*quota.message), quota.coverage(catalog));
            blocked.extend(all_offerings(catalog).filter(is_covered).map(|offering| (offering, Some(error.clone()))));
        }
        (blocked, next)
    }
}

impl ReachedQuota {
    fn covers(&self, offering: &OfferingKey, catalog: &Catalog) -> bool {
        self.coverage(catalog)(offering)
    }

    fn coverage<'a>(&'a self, catalog: &'a Catalog) -> impl Fn(&OfferingKey) -> bool + 'a {
        let quota_of = |offering: &OfferingKey| VcpuQuota::of(&offering.instance_type, offering.capacity_type);
        let refused = catalog.specs.iter().find(|spec| spec.name == self.offering.instance_type);
        let too_large = catalog.specs.iter().filter(|spec| refused.is_some_and(|refused| spec.cpus >= refused.cpus));
        let too_large: BTreeSet<&str> = too_large.map(|spec| &*spec.name).collect();
        move |offering| too_large.contains(&*offering.instance_type) && quota_of(offering) == quota_of(&self.offering)
    }
}

pub(crate) fn all_offerings(catalog: &Catalog) -> impl Iterator<Item = OfferingKey> {
    let places = catalog.zones.iter().flat_map(|(name, zones)| zones.iter().map(move |zone| (name, zone)));
    places.flat_map(|(name, zone)| {
        [CapacityType::OnDemand, CapacityType::Spot].map(|capacity_type| OfferingKey {
            instance_type: name.clone(),
            zone: zone.clone(),
            capacity_type,
            reservation_id: None,
        })
    })
}

/// What the planner's snapshot was last given.
#[derive(Default)]
pub(super) struct UnavailableOfferings {
    blocked: BTreeMap<OfferingKey, Option<Arc<str>>>,
    interrupted: BTreeSet<OfferingKey>,
}

impl UnavailableOfferings {
    pub fn refresh(&mut self, catalog: &Catalog, shifted: Vec<OfferingKey>, state: &mut State<'_>) -> Next {
        let mut stored = state.record.blocked.copy_of(ALL);
        let (mut blocked, next) = stored.in_force(catalog, state.now);
        let why: Arc<str> = "a zonal shift has taken the cluster away from that zone".into();
        blocked.extend(shifted.into_iter().map(|offering| (offering, Some(why.clone()))));
        if blocked != self.blocked {
            let errors = blocked.iter().filter_map(|(offering, error)| Some((offering.clone(), error.clone()?)));
            state.view.snapshot.set_offering_errors(errors.collect());
            state.view.snapshot.set_blocked_offerings(blocked.keys().cloned().collect());
            self.blocked = blocked;
            state.agenda.snapshot_changed();
        }
        stored.interrupted.retain(|(_, until)| *until > state.now);
        let first_to_lapse = stored.interrupted.iter().map(|(_, until)| *until).min();
        let interrupted: BTreeSet<_> = stored.interrupted.into_iter().map(|(offering, _)| offering).collect();
        if interrupted != self.interrupted {
            state.view.snapshot.set_interrupted_offerings(interrupted.clone());
            self.interrupted = interrupted;
            state.agenda.snapshot_changed();
        }
        next.or(first_to_lapse.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONE: &str = "us-east-1b";

    fn offering(instance_type: &str, zone: &str, capacity_type: CapacityType) -> OfferingKey {
        OfferingKey { instance_type: instance_type.into(), zone: zone.into(), capacity_type, reservation_id: None }
    }

    /// Asks the zone for five types at a time, cheapest first, until none is open. Returns how many it asked for.
    fn play_round(blocked: &mut BlockedOfferings, catalog: &Catalog, suits: fn(&str) -> bool, now: Timestamp) -> usize {
        let mut ranked: Vec<_> = all_offerings(catalog).collect();
        let price = |it: &OfferingKey| catalog.list_price(it).unwrap_or(0.0);
        ranked.retain(|it| it.zone == ZONE && it.capacity_type == CapacityType::OnDemand && price(it) > 0.0);
        ranked.retain(|it| suits(&it.instance_type));
        ranked.sort_by(|a, b| price(a).total_cmp(&price(b)));
        let mut asked = 0;
        loop {
            let (closed, _) = blocked.in_force(catalog, now);
            let open = ranked.iter().filter(|it| !closed.contains_key(it));
            let offerings: BTreeSet<_> = open.take(5).cloned().collect();
            if offerings.is_empty() {
                return asked;
            }
            assert!(offerings.contains(&ranked[asked]), "a round goes up from the cheapest");
            asked += offerings.len();
            blocked.take_refusal(Refusal { offerings, code: "Short".into(), message: "none".into() }, catalog, now);
        }
    }

    #[test]
    fn a_zone_without_capacity_is_tried_in_rounds_that_never_reach_the_dearest_types() {
        let (catalog, mut now) = (Catalog::builtin("us-east-1").unwrap(), Timestamp::UNIX_EPOCH);
        let (mut blocked, mut rounds) = (BlockedOfferings::default(), Vec::new());
        for _ in 0..5 {
            let asked = play_round(&mut blocked, &catalog, |name| name.starts_with('c'), now);
            let (closed, _) = blocked.in_force(&catalog, now);
            assert!(closed.keys().all(|it| it.zone == ZONE && it.capacity_type == CapacityType::OnDemand));
            let until = blocked.zones[0].paused_until;
            rounds.push((asked, until.duration_since(now).as_secs()));
            now = until;
        }
        assert_eq!(rounds, [(20, 20), (40, 40), (80, 80), (160, 160), (160, 180)]);
    }

    #[test]
    fn a_shortage_of_gpus_or_of_large_types_leaves_the_zone_open_to_others() {
        let (catalog, now) = (Catalog::builtin("us-east-1").unwrap(), Timestamp::UNIX_EPOCH);
        let is_gpu: fn(&str) -> bool = |name| name.starts_with('g');
        let is_large: fn(&str) -> bool = |name| name.starts_with('r') && name.ends_with(".24xlarge");
        for (suits, other) in [(is_gpu, "m5.24xlarge"), (is_large, "m5.4xlarge")] {
            let mut blocked = BlockedOfferings::default();
            assert_eq!(play_round(&mut blocked, &catalog, suits, now), 20);
            assert!(!blocked.in_force(&catalog, now).0.contains_key(&offering(other, ZONE, CapacityType::OnDemand)));
        }
    }

    #[test]
    fn a_quota_blocks_only_the_types_that_count_against_it_and_are_no_smaller() {
        let (catalog, now) = (Catalog::builtin("us-east-1").unwrap(), Timestamp::UNIX_EPOCH);
        let mut blocked = BlockedOfferings::default();
        let offerings = [offering("m5.2xlarge", ZONE, CapacityType::OnDemand)].into();
        let refusal = Refusal { offerings, code: "VcpuLimitExceeded".into(), message: "full".into() };
        blocked.take_refusal(refusal, &catalog, now);
        let (closed, _) = blocked.in_force(&catalog, now);
        let error_of = |name, capacity_type| closed.get(&offering(name, "us-east-1a", capacity_type)).cloned();
        assert_eq!(error_of("c5.4xlarge", CapacityType::OnDemand), Some(Some("full".into())));
        assert_eq!(error_of("c5.4xlarge", CapacityType::Spot), None);
        assert_eq!(error_of("c5.xlarge", CapacityType::OnDemand), None);
        assert_eq!(error_of("g4dn.4xlarge", CapacityType::OnDemand), None);
    }
}
