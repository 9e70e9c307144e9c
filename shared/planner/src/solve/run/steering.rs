//! Finds the nodes on which the scheduler could put an evicted replica beside too many others of its service.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;
use tenon_api::Spread;

use super::state::Run;
use crate::ids::HostId;
use crate::solve::constraints::ClassId;

/// Each avoided node costs two writes to the cluster, and the scheduler seldom looks past its best few.
pub(crate) const MAX_AVOIDED: usize = 20;
/// How many nodes with room are looked at for each class, the best first.
const MAX_SEEN: usize = 3 * MAX_AVOIDED;

impl Run<'_, '_> {
    /// Returns the open nodes that have room for a replica but would break its service's spread, each with the
    /// replica's class. Call it before any pod is placed. It stops once it has more nodes than can be avoided.
    pub fn stacking_hosts(&mut self) -> Vec<(ClassId, HostId)> {
        let (mut found, mut hosts, none_rejected) = (Vec::new(), FxHashSet::default(), FixedBitSet::new());
        for id in 0..self.classes.len() {
            if self.replica_counts(id).is_none_or(|count| !count.has_a_full_zone()) {
                continue;
            }
            let mut search = self.search_existing_nodes(id);
            for _ in 0..MAX_SEEN {
                let Some(host) = search.next(&self.cluster.rooms, &none_rejected) else { break };
                if !self.stays_spread(id, host, Spread::Zones)
                    && self.cluster.passes(self.classes[id].level().filter_list, host)
                    && self.host_allows(id, host)
                    && let domains = self.domains_of(&self.keys_of(id), host)
                    && self.domains_allow(id, &domains)
                {
                    found.push((id, host));
                    hosts.insert(host);
                    if hosts.len() > MAX_AVOIDED {
                        return found;
                    }
                }
            }
        }
        found
    }

    /// Returns all of the `found` hosts if they are few enough. If there are more, the scheduler has so much choice
    /// that its own spreading is trusted, unless a replica is meant for a new node.
    pub fn nodes_to_avoid(&self, found: Vec<(ClassId, HostId)>) -> Vec<String> {
        let are_few = found.iter().map(|(_, host)| host).collect::<FxHashSet<_>>().len() <= MAX_AVOIDED;
        let mut stacking: Vec<HostId> = Vec::new();
        let gets_a_new_node =
            |id| self.replica_counts(id).is_some_and(|count| count.has_added_from(self.first_new_host));
        for &(id, host) in found.iter().chain(&self.skipped_for_spread) {
            // A service that cannot leave its zone is no better off on another of the zone's nodes.
            let is_tied_there = !self.run_options.relocating
                && self.replica_counts(id).is_some_and(|count| count.overfills_a_zone() && !count.fills(host));
            if stacking.len() < MAX_AVOIDED
                && !stacking.contains(&host)
                && !is_tied_there
                && (are_few || self.run_options.relocating || gets_a_new_node(id))
            {
                stacking.push(host);
            }
        }
        let nodes = stacking.into_iter().filter_map(|host| self.cluster.snapshot.nodes[host].node.as_ref());
        nodes.map(|node| node.name.clone()).collect()
    }
}
