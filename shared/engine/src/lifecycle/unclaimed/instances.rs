//! What to do about an instance that no claim has.

use jiff::Timestamp;
use tenon_api::labels;

use crate::fleet::is_owned;
use crate::lifecycle::context::Lifecycle;
use crate::lifecycle::inventory::VISIBILITY_LAG;
use crate::lifecycle::step::{Trigger, fill_in_size};
use crate::ports::cloud::{Instance, InstanceState};
use crate::state::Chore;
use crate::state::record::claim::{EndReason, Stage};
use crate::time::{before, minutes, seconds};

use super::adoption::claim_for;

impl Lifecycle<'_> {
    /// There is no instance if EC2 did not know the id. The NodeClaim is one that has the instance's provider id.
    pub(in crate::lifecycle) fn take_unclaimed_instance(
        &mut self,
        id: &str,
        instance: Option<&Instance>,
        node_claim: Option<&str>,
        asked_at: Timestamp,
    ) {
        let node_claim = node_claim.filter(|name| !self.state.record.knows(name));
        let Some(instance) = instance else {
            return self.clear_up_after_instance(id, node_claim, Some(before(asked_at, VISIBILITY_LAG)), false);
        };
        let is_owned = is_owned(instance, &self.state.settings.cluster);
        match (instance.state, node_claim) {
            (InstanceState::ShuttingDown, _) => {}
            (InstanceState::Terminated, _) => self.clear_up_after_instance(id, node_claim, None, is_owned),
            _ if is_owned => self.take_owned_instance(instance, asked_at),
            (_, Some(name)) => self.take_from_karpenter(instance, name),
            (_, None) => {}
        }
    }

    fn take_owned_instance(&mut self, instance: &Instance, asked_at: Timestamp) {
        let record = &self.state.record;
        let Some(name) = instance.tags.get(labels::CLAIM_TAG).filter(|name| !record.is_unreadable(name)) else {
            return;
        };
        let shows_in_cluster = self.state.view.node_claim(name).is_some() || self.node_of_instance(instance).is_some();
        let must_have_joined_at = VISIBILITY_LAG.after(instance.launched_at);
        match (record.claim(name), record.tombstones.get(name)) {
            (Some(_), _) if self.fleet.is_launching(name) => {}
            // Its type's labels come from its class. The replay of its launch waits for that too, and then finds it.
            (Some(claim), _) if claim.stage() == Stage::Launching && !self.config.classes.are_known() => {}
            (Some(claim), _) if claim.launch.is_some() => self.notify(name, Trigger::InstanceFound(instance)),
            (Some(_), _) => self.end_stray(instance, &format!("claim {name} has another instance")),
            // The answer is older than the end of this very instance.
            (_, Some(ended)) if ended.instance_id.as_ref() == Some(&instance.id) && asked_at <= ended.ended_at => {}
            (_, Some(_)) => self.end_stray(instance, &format!("it appeared after claim {name} had ended")),
            _ if shows_in_cluster => self.adopt(name, instance, "adopted: the table had no record of it"),
            _ if asked_at > must_have_joined_at => self.end_stray(instance, "it has no record and no Node"),
            _ => {
                self.inventory.uncounted.insert(instance.id.clone());
                self.state.agenda.wake_at(Chore::Inventory, seconds(1).after(must_have_joined_at));
            }
        }
    }

    /// It gets a claim of its own, so that a Node which it has joined as is drained like any other.
    fn end_stray(&mut self, instance: &Instance, message: &str) {
        let name = format!("stray-{}", instance.id);
        if self.state.record.is_unreadable(&name) {
            return;
        }
        if self.may_end_stray() {
            let mut claim = claim_for(&name, instance);
            fill_in_size(&mut claim, &self.config.classes);
            self.state.record.tombstones.remove(&name);
            self.apply(&claim, Trigger::End { reason: EndReason::Orphaned, message });
        } else if self.is_under_a_price_cap(instance) {
            self.inventory.uncounted.insert(instance.id.clone());
        }
    }

    fn is_under_a_price_cap(&self, instance: &Instance) -> bool {
        let pool = instance.tags.get(labels::NODE_POOL).and_then(|pool| self.state.view.pool(pool));
        self.state.settings.max_price.is_some() || pool.is_some_and(|pool| pool.max_price() != Ok(None))
    }

    /// At most ten end in two minutes, which limits the harm if Tenon is wrong about them. The count comes from the
    /// record, so that a new process does not start it again.
    fn may_end_stray(&self) -> bool {
        let (record, now) = (&self.state.record, self.state.now);
        let ending = record.unsettled_claims().filter_map(|claim| claim.ending.as_ref());
        let ended = record.tombstones.values().filter(|tombstone| tombstone.instance_id.is_some());
        let ends = ending.map(|end| (end.reason, end.since)).chain(ended.map(|end| (end.reason, end.ended_at)));
        ends.filter(|(reason, time)| *reason == EndReason::Orphaned && now < minutes(2).after(*time)).count() < 10
    }
}
