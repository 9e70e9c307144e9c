//! Gives pods the room that earlier plans launched for them, so that planning again launches nothing more.

use tenon_api::Spread;

use super::state::{Domains, Place, Run, Step, domain_in};
use crate::solve::cluster::HOST_KEY;
use crate::solve::constraints::{ClassId, OpenSlot, OpenSlots, Rule};

impl Run<'_, '_> {
    pub fn take_slots(&mut self, mut open: OpenSlots) {
        let mut waiting: Vec<ClassId> =
            (0..self.classes.len()).filter(|id| self.classes[*id].traits.slot.is_some()).collect();
        // Preferences were weighed when the slots were made.
        let slotted = waiting.clone();
        for id in &slotted {
            self.classes[*id].relax_fully();
        }
        loop {
            let placed = self.steps.len();
            for id in &waiting {
                if let Some(open_slots) = self.classes[*id].traits.slot.and_then(|class| open.0.get_mut(&class)) {
                    self.fill(*id, open_slots);
                }
            }
            waiting.retain(|id| self.classes[*id].left > 0);
            if self.steps.len() == placed {
                break;
            }
        }
        slotted.into_iter().for_each(|id| self.classes[id].level = 0);
    }

    /// A service that has shrunk since the launch has more slots than pods, and takes those that keep it spread.
    fn fill(&mut self, id: ClassId, open_slots: &mut [OpenSlot]) {
        for spread in [Spread::Zones, Spread::Nodes, Spread::Off] {
            if self.classes[id].left > 0 && (spread == Spread::Off || self.replica_counts(id).is_some()) {
                self.fill_spread(id, open_slots, spread);
            }
        }
    }

    fn fill_spread(&mut self, id: ClassId, open_slots: &mut [OpenSlot], spread: Spread) {
        let keys = self.keys_of(id);
        // There is one queue for each combination of domains, with the slot to use next at its end.
        let mut queues: Vec<(Domains, Vec<usize>)> = Vec::new();
        for (index, open_slot) in open_slots.iter().enumerate().rev().filter(|(_, open_slot)| open_slot.pods > 0) {
            let domains = self.domains_of(&keys, open_slot.node);
            match queues.iter_mut().find(|(known, _)| *known == domains) {
                Some((_, queue)) => queue.push(index),
                None => queues.push((domains, vec![index])),
            }
        }
        while self.classes[id].left > 0 {
            let open = queues.iter_mut().filter(|(_, queue)| !queue.is_empty());
            let Some((domains, queue)) =
                open.min_by_key(|(domains, queue)| (self.crowding(id, domains), queue.last().copied()))
            else {
                return;
            };
            let open_slot = &mut open_slots[queue[queue.len() - 1]];
            if open_slot.pods > 0
                && self.still_suits(id, *open_slot, domains)
                && self.stays_spread(id, open_slot.node, spread)
            {
                open_slot.pods -= 1;
                self.take_step(Step { class: id, place: Place::Existing(open_slot.node), pods: 1 });
            } else {
                queue.pop();
            }
        }
    }

    /// Spread and affinity depend on the order in which pods land. They held in the order of the plan that made the
    /// slot, so they are judged again only once the scheduler may have departed from it.
    fn still_suits(&self, id: ClassId, OpenSlot { node, untouched, .. }: OpenSlot, domains: &Domains) -> bool {
        let class = &self.classes[id];
        self.cluster.rooms.holds(node, class.traits.needs.basics)
            && self.cluster.passes(class.level().filter_list, node)
            && self.has_extra_resources(id, node)
            && class.constraints().filter(|constraint| constraint.rule == Rule::AntiAffinity || !untouched).all(
                |constraint| {
                    let key = self.topology.domain_counts[constraint.counts].key;
                    let domain = if key == HOST_KEY { Some(node) } else { domain_in(domains, key) };
                    self.topology.allows(constraint, domain, class.counted_in(constraint.counts))
                },
            )
    }
}
