//! Turns a planned node into a node of the snapshot.

use tenon_api::labels;

use super::cluster::Snapshot;
use crate::{Lifecycle, Managed, PlannedNode, SnapshotNode};

impl Snapshot {
    /// Returns the node as it looks once its launch has been requested.
    pub fn launching(&self, planned: &PlannedNode, name: String) -> SnapshotNode {
        let offering = &planned.choice.offering;
        let pool = self.pools().iter().find(|pool| pool.object.metadata.name == planned.pool);
        let instance_type =
            pool.and_then(|pool| pool.instance_types.types.iter().find(|it| it.name == offering.instance_type));
        let mut node_labels = instance_type.map(|instance_type| instance_type.labels.clone()).unwrap_or_default();
        node_labels.extend(planned.labels.clone());
        tenon_api::disk::set_label(&mut node_labels, planned.disk);
        let chosen = [
            (labels::HOSTNAME, &*name),
            (labels::ZONE, &offering.zone),
            (labels::CAPACITY_TYPE, offering.capacity_type.as_str()),
        ];
        node_labels.extend(chosen.map(|(key, value)| (key.to_owned(), value.to_owned())));
        SnapshotNode {
            name,
            labels: node_labels,
            taints: pool.map(|pool| pool.object.spec.template.spec.taints.clone()).unwrap_or_default(),
            capacity: planned.max_capacity.clone(),
            allocatable: planned.allocatable.clone(),
            slots: planned.slots.clone(),
            managed: Some(Managed {
                pool: planned.pool.clone(),
                lifecycle: Lifecycle::Starting,
                launch_price: planned.options.iter().map(|option| option.price).reduce(f64::max),
                unresolved: true,
                device_drivers: planned.device_drivers.clone(),
                ..Managed::default()
            }),
            ..SnapshotNode::default()
        }
    }
}
