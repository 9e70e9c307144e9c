//! Searches the existing nodes in the order in which kube-scheduler would choose them for a pod.

use tenon_api::scheduler_config::Strategy;

use super::state::Run;
use crate::ids::HostId;
use crate::solve::cluster::Search;
use crate::solve::constraints::ClassId;

impl Run<'_, '_> {
    /// A resource such as a GPU counts only for the pods that request it. The hosts are then scored once, which is
    /// right only under `MostAllocated`, where a host that takes a pod stays the best.
    pub fn search_existing_nodes(&self, id: ClassId) -> Search {
        let (needs, snapshot) = (&self.classes[id].traits.needs, self.cluster.snapshot);
        let packing = snapshot.scheduler.scoring.iter().filter(|scoring| scoring.strategy == Strategy::MostAllocated);
        let weighted =
            packing.flat_map(|scoring| needs.extras.iter().map(|(name, _)| (*name, scoring.weight_of(name))));
        let weighted: Vec<(&str, u32)> = weighted.filter(|(_, weight)| *weight > 0).collect();
        if weighted.is_empty() {
            return Search::new(&self.cluster.rooms, needs.basics);
        }
        Search::weighing(&self.cluster.rooms, needs.basics, |host| {
            weighted.iter().map(|(name, weight)| (*weight as f32, self.free_share(host, name))).collect()
        })
    }

    fn free_share(&self, host: HostId, resource: &str) -> f32 {
        let entry = &self.cluster.snapshot.nodes[host];
        let allocatable = entry.node.as_ref().map_or(0, |node| node.allocatable.get(resource).milli());
        let bound = entry.pods.iter().filter(|member| !member.pod.is_terminal());
        let bound = bound.map(|member| member.pod.spec.requests.get(resource).milli());
        let planned = self.cluster.planned_needs.get(&host).into_iter().flatten().flat_map(|needs| &needs.extras);
        let planned = planned.filter(|(name, _)| *name == resource).map(|(_, amount)| *amount);
        bound.chain(planned).fold(allocatable, i64::saturating_sub).max(0) as f32 / allocatable.max(1) as f32
    }
}
