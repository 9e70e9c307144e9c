//! Places pods on nodes that exist, are launching, or were planned in an earlier round.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;
use tenon_api::Spread;

use super::state::{Domains, Place, Run, Step};
use crate::ids::HostId;
use crate::solve::cluster::{ClusterState, FreeRoomTree, HOST_KEY, KeyId, Search};
use crate::solve::constraints::{ClassId, Rule};

/// The search for one class's hosts, among either the existing nodes or the new ones.
pub(crate) struct HostSearch {
    among_new_nodes: bool,
    /// How far the service is spread, first on nodes that are open to the scheduler and then on those that are not yet.
    spreads: [Spread; 2],
    keys: SmallVec<[KeyId; 2]>,
    /// The first search holds the hosts not yet seen. Each other holds the hosts of domains that were too full at the
    /// time.
    searches: SmallVec<[(Option<Domains>, Search); 1]>,
    /// Hosts that were refused, to be tried again when the minimum of a spread over hostnames has risen.
    refused: Vec<HostId>,
    minimums: i32,
}

impl Run<'_, '_> {
    fn rooms(&self, among_new_nodes: bool) -> &FreeRoomTree {
        if among_new_nodes { &self.new_node_rooms } else { &self.cluster.rooms }
    }

    pub fn host_search(&self, id: ClassId, among_new_nodes: bool, spreads: [Spread; 2]) -> Option<HostSearch> {
        let search = if among_new_nodes {
            Search::new(&self.new_node_rooms, self.classes[id].traits.needs.basics)
        } else {
            self.search_existing_nodes(id)
        };
        (search.best_score() > 0).then(|| HostSearch {
            among_new_nodes,
            spreads,
            keys: self.keys_of(id),
            searches: [(None, search)].into(),
            refused: Vec::new(),
            minimums: self.host_minimums(id).unwrap_or(0),
        })
    }

    /// Returns the sum of the minimums of the class's spreads over hostnames, if it has any.
    fn host_minimums(&self, id: ClassId) -> Option<i32> {
        let minimums = self.classes[id].level().constraints.iter().filter_map(|constraint| {
            let (Rule::Spread { min_domains, .. }, counts) =
                (constraint.rule, &self.topology.domain_counts[constraint.counts])
            else {
                return None;
            };
            (counts.key == HOST_KEY).then(|| counts.fewest_on_a_host(min_domains))
        });
        minimums.reduce(|sum, one| sum + one)
    }

    /// Puts one pod on the best host that takes it.
    pub fn place_on_host(&mut self, id: ClassId, host_search: &mut HostSearch) -> bool {
        let (none_rejected, minimums) = (FixedBitSet::new(), self.host_minimums(id));
        if let Some(risen) = minimums.filter(|minimums| *minimums > host_search.minimums) {
            host_search.minimums = risen;
            host_search
                .refused
                .drain(..)
                .for_each(|host| host_search.searches[0].1.revisit(self.rooms(host_search.among_new_nodes), host));
        }
        loop {
            let open = host_search.searches.iter_mut().filter(|(domains, search)| {
                search.best_score() > 0 && domains.as_ref().is_none_or(|domains| self.domains_allow(id, domains))
            });
            let Some((_, search)) = open.max_by_key(|(_, search)| search.best_score()) else { return false };
            let rejected_subtrees = if host_search.among_new_nodes {
                None
            } else {
                self.cluster.rejected_subtrees.get(&self.classes[id].level().filter_list)
            };
            let Some(host) =
                search.next(self.rooms(host_search.among_new_nodes), rejected_subtrees.unwrap_or(&none_rejected))
            else {
                continue;
            };
            let place = if host_search.among_new_nodes {
                self.fit_on_new_node(id, host)
            } else {
                self.fit_on_existing_node(id, host)
            };
            let Some(place) = place else { continue };
            if !self.host_allows(id, host) {
                if minimums.is_some() {
                    host_search.refused.push(host);
                }
                continue;
            }
            let domains = self.domains_of(&host_search.keys, host);
            if self.domains_allow(id, &domains) {
                if self.skip_for_spread(id, host, host_search.spreads) {
                    continue;
                }
                self.take_step(Step { class: id, place, pods: 1 });
                host_search.searches[0].1.revisit(self.rooms(host_search.among_new_nodes), host);
                return true;
            }
            let parked =
                host_search.searches.iter().position(|(known, _)| known.as_ref() == Some(&domains)).unwrap_or_else(
                    || {
                        host_search.searches.push((Some(domains), host_search.searches[0].1.emptied()));
                        host_search.searches.len() - 1
                    },
                );
            host_search.searches[parked].1.revisit(self.rooms(host_search.among_new_nodes), host);
        }
    }

    fn skip_for_spread(&mut self, id: ClassId, host: HostId, spreads: [Spread; 2]) -> bool {
        let node = self.cluster.snapshot.nodes.entries.get(host as usize).and_then(|entry| entry.node.as_ref());
        let is_open = node.is_some_and(|node| !node.is_untouched());
        let stacks = !self.stays_spread(id, host, spreads[usize::from(!is_open)]);
        self.spread_refusals += usize::from(stacks);
        if stacks && is_open && self.run_options.evicting {
            self.skipped_for_spread.push((id, host));
        }
        stacks
    }

    fn fit_on_existing_node(&mut self, id: ClassId, host: HostId) -> Option<Place> {
        let class = &self.classes[id];
        if !self.cluster.passes(class.level().filter_list, host) {
            let ClusterState { rooms, rejected_subtrees, .. } = &mut *self.cluster;
            rooms.reject_host(
                host,
                rejected_subtrees.entry(class.level().filter_list).or_insert_with(|| rooms.no_rejected_subtrees()),
            );
            return None;
        }
        let refused = class.traits.long_pending && self.cluster.was_refused_by_scheduler(host);
        (!refused && self.has_extra_resources(id, host)).then_some(Place::Existing(host))
    }

    /// Returns whether a node has the extended resources, ports, attachments and DaemonSet pods for one more pod.
    pub fn has_extra_resources(&self, id: ClassId, host: HostId) -> bool {
        let (needs, snapshot) = (&self.classes[id].traits.needs, self.cluster.snapshot);
        let planned_needs = || self.cluster.planned_needs.get(&host).into_iter().flatten().map(Rc::as_ref);
        (needs.is_basic() || needs.met_by(snapshot, &snapshot.nodes[host], planned_needs()))
            && self.meets_daemon_affinity(id, host)
    }
}
