//! Splits a new node, and puts others in its place.

use super::state::{NewNode, Run};
use crate::amounts::ResourceVector;
use crate::solve::constraints::ClassId;
use crate::solve::launchable::NodeFilterId;

impl Run<'_, '_> {
    /// Pods with hostname affinity must stay together.
    pub fn may_split(&self, index: usize) -> bool {
        !self.new_nodes[index].pods.iter().any(|(id, ..)| self.is_affinity_target(*id) || self.has_host_affinity(*id))
    }

    /// A node like `old`, with up to `wanted` pods that it takes from `left`. The caller chooses its offers.
    pub fn part_of(&self, old: &NewNode, left: &mut [(ClassId, NodeFilterId, u32)], mut wanted: u32) -> NewNode {
        let (mut pods, mut used) = (Vec::new(), ResourceVector::default());
        for (id, filter, count) in left {
            let taken = wanted.min(*count);
            (wanted, *count) = (wanted - taken, *count - taken);
            if taken > 0 {
                pods.push((*id, *filter, taken));
                used.add(&self.classes[*id].size, taken.into());
            }
        }
        NewNode { pods, used, has_spare_room: false, is_for_a_commitment: false, ..old.clone() }
    }

    /// The last of the nodes takes the index. Returns false, and changes nothing, if a limit or a cap forbids them.
    pub fn replace_new_node(&mut self, index: usize, new_nodes: &[NewNode]) -> bool {
        let (old, mut limits) = (&self.new_nodes[index], self.cluster.launchable.limits.clone());
        limits.charge(old.pool, &old.required_offers, -1);
        new_nodes.iter().for_each(|new_node| limits.charge(new_node.pool, &new_node.required_offers, 1));
        if limits.is_exceeded(old.pool) {
            return false;
        }
        let Some((last, others)) = new_nodes.split_last() else {
            return false;
        };
        self.cluster.launchable.limits = limits;
        self.new_nodes[index] = last.clone();
        self.new_nodes.extend_from_slice(others);
        true
    }
}
