//! The volume that an instance was launched with, as its kubelet reports it.

use serde_json::json;
use tenon_api::node_class::BlockDeviceMapping;
use tenon_api::resources::EPHEMERAL_STORAGE;
use tenon_api::{EC2NodeClassSpec, Quantity, labels};
use tenon_engine::ports::object::{Kind, Object};

use crate::region::KubeletReport;
use crate::world::World;

/// Partitions and the file system take one part in this many, unless a story says otherwise.
const OVERHEAD_DIVISOR: i64 = 400;

fn gib_of(volume: &BlockDeviceMapping) -> Option<u32> {
    volume.ebs.as_ref()?.gibibytes()?.try_into().ok()
}

impl World {
    fn class_of(&self, instance: &str) -> Option<&EC2NodeClassSpec> {
        let name = self.ec2.machines.get(instance)?.instance.tags.get(labels::NODE_CLASS)?;
        if let Object::NodeClass(class) = &self.api.get(Kind::NodeClass, name)?.object {
            Some(&class.spec)
        } else {
            None
        }
    }

    /// Goes by the launch template, and not by what Tenon says of the node.
    fn grown_gib_in(&self, template: &str, instance: &str) -> Option<u32> {
        let own = self.class_of(instance)?.ephemeral_volume()?;
        let launched = self.ec2.template_volumes.get(template)?.iter().find(|it| it.device_name == own.device_name)?;
        gib_of(launched).filter(|gib| Some(*gib) > gib_of(&own))
    }

    pub(super) fn attach_volumes(&mut self, template: &str, instance: &str) {
        let Some(gib) = self.grown_gib_in(template, instance) else { return };
        self.note(format_args!("{instance} has a disk of {gib} GiB"));
        self.ec2.grown_disks.insert(instance.to_owned(), gib);
        if let Some(history) = &mut self.history {
            history.grown_disks.insert(instance.to_owned(), gib);
        }
    }

    /// The region's report is that of the class's own volume.
    pub(super) fn with_grown_disk(&self, instance: &str, mut report: KubeletReport) -> KubeletReport {
        if let Some((gib, class)) = self.ec2.grown_disks.get(instance).zip(self.class_of(instance)) {
            let bytes = i64::from(*gib) << 30;
            let bytes = self.ec2.file_system_on.map_or(bytes - bytes / OVERHEAD_DIVISOR, |size_on| size_on(bytes));
            let capacity = Quantity::from_units(bytes);
            report.capacity[EPHEMERAL_STORAGE] = json!(capacity);
            report.allocatable[EPHEMERAL_STORAGE] = json!(tenon_machines::allocatable_storage(class, capacity));
        }
        report
    }
}
