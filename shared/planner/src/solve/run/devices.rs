//! Makes sure that the pods which the packer has put together can all have their devices.

use smallvec::SmallVec;

use super::state::{NewNode, Run};
use crate::device_demand::DeviceLoad;
use crate::solve::constraints::ClassId;

impl Run<'_, '_> {
    /// Each entry is a class and a number of its pods.
    pub fn device_load(&self, pods: impl IntoIterator<Item = (ClassId, u32)>) -> DeviceLoad {
        let demand = |(id, pods): (ClassId, u32)| Some((self.classes[id].traits.needs.devices.as_ref()?, pods));
        pods.into_iter().filter_map(demand).collect()
    }

    pub fn device_load_of(&self, node: &NewNode) -> DeviceLoad {
        self.device_load(node.pods.iter().map(|(id, _, pods)| (*id, *pods)))
    }

    /// Each entry is a destination and a number of pods.
    pub fn device_load_for(&self, allocations: &[(usize, u32)]) -> DeviceLoad {
        self.device_load(allocations.iter().map(|(destination, pods)| (self.destinations[*destination].class, *pods)))
    }

    pub fn has_devices(&mut self, pool: usize, offer: usize, allocations: &[(usize, u32)]) -> bool {
        let load = self.device_load_for(allocations);
        load.is_empty() || self.cluster.launchable.devices.fits(pool, load).offers.contains(offer)
    }

    /// Deals the pods out, first fit, into parts that the offer has the devices for.
    pub fn divide_by_devices(
        &mut self,
        pool: usize,
        offer: usize,
        allocations: &[(usize, u32)],
    ) -> Vec<SmallVec<[(usize, u32); 2]>> {
        let mut parts: Vec<SmallVec<[(usize, u32); 2]>> = Vec::new();
        for &(destination, pods) in allocations {
            let mut at = 0;
            for _ in 0..pods {
                while at < parts.len()
                    && !self.has_devices(pool, offer, &[&parts[at][..], &[(destination, 1)]].concat())
                {
                    at += 1;
                }
                if at == parts.len() {
                    parts.push(SmallVec::new());
                }
                match parts[at].last_mut() {
                    Some((last, count)) if *last == destination => *count += 1,
                    _ => parts[at].push((destination, 1)),
                }
            }
        }
        parts
    }
}
