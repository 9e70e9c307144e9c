//! Finds the classes that can use fewer topology domains than others under the same rule, such as a replica with a
//! zonal volume. They are placed first, so that the others do not take their domains.

use rustc_hash::FxHashSet;

use super::state::{Run, domain_in};
use crate::solve::cluster::HOST_KEY;
use crate::solve::constraints::{ClassId, CountsId, Rule};

impl Run<'_, '_> {
    /// Compares the classes that each spread or affinity term counts or constrains.
    pub fn count_domain_choices(&mut self) {
        let mut siblings: Vec<Vec<ClassId>> = vec![Vec::new(); self.topology.domain_counts.len()];
        for id in 0..self.classes.len() {
            for counts in self.counts_above_hosts(id) {
                let known = &mut siblings[counts];
                if known.last() != Some(&id) {
                    known.push(id);
                }
            }
        }
        for (counts, ids) in siblings.into_iter().enumerate() {
            if ids.windows(2).all(|pair| self.classes[pair[0]].has_same_rules(&self.classes[pair[1]])) {
                continue;
            }
            let mut choices: Vec<_> = ids.into_iter().map(|id| (self.usable_domains(id, counts), id)).collect();
            choices.sort_unstable();
            if choices[0].0 < choices[choices.len() - 1].0 {
                self.domain_choices.insert(counts, choices);
            }
        }
    }

    pub fn counts_above_hosts(&self, id: ClassId) -> impl Iterator<Item = CountsId> {
        let class = &self.classes[id];
        let domain_counts =
            class.constraints().map(|constraint| constraint.counts).chain(class.traits.counted_in.iter().copied());
        domain_counts.filter(|counts| self.topology.domain_counts[*counts].key != HOST_KEY)
    }

    /// Returns in how many of the counted domains the class could get a node, once it has given up its preferences.
    fn usable_domains(&mut self, id: ClassId, counts: CountsId) -> usize {
        let level = self.classes[id].level;
        self.classes[id].relax_fully();
        let (found, class, domain_counts) =
            (self.list_destinations(id), &self.classes[id], &self.topology.domain_counts);
        // A spread only decides when a domain's turn comes, and pods that are yet to be placed may go anywhere.
        let restrictions = || {
            class.constraints().filter(|constraint| {
                let counts = &domain_counts[constraint.counts];
                counts.key != HOST_KEY
                    && !counts.is_empty()
                    && matches!(constraint.rule, Rule::Affinity | Rule::AntiAffinity)
            })
        };
        let usable = self.destinations.drain(found).filter(|destination| {
            let domain = |counts: CountsId| domain_in(&destination.domains, domain_counts[counts].key);
            restrictions().all(|constraint| self.topology.allows(constraint, domain(constraint.counts), false))
        });
        let domains: FxHashSet<_> =
            usable.filter_map(|one| domain_in(&one.domains, domain_counts[counts].key)).collect();
        self.classes[id].level = level;
        domains.len()
    }
}
