//! The sizes of each class's disk, and what a node's grown disk adds to its price.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_api::{DiskSizes, Labels};

use super::cluster::Snapshot;

impl Snapshot {
    /// Takes the sizes by the name of the EC2NodeClass, and returns whether they have changed. No disk of any other
    /// class grows.
    pub fn set_disk_sizes(&mut self, by_class: BTreeMap<String, Arc<DiskSizes>>) -> bool {
        let has_changed = self.node_pools.disk_sizes != by_class;
        if has_changed {
            self.node_pools.disk_sizes = by_class;
            self.node_pools.clear_offerings();
        }
        has_changed
    }

    pub fn disk_sizes_in(&self, pool: &str) -> Option<&DiskSizes> {
        self.node_pools.disk_sizes_in(self.node_pools.pool_index(pool)?)
    }

    /// Returns what the disk of a node with these labels costs more than its class's own, in dollars an hour.
    pub fn added_disk_price(&self, node_labels: &Labels) -> f64 {
        self.node_pools.added_disk_price(node_labels)
    }
}
