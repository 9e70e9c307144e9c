//! A node's disks, and the ephemeral storage that they give.

use tenon_api::disk::grown_gib;
use tenon_api::node_class::BlockDeviceMapping;
use tenon_api::{EC2NodeClassSpec, Labels, Quantity};

use crate::{Feature, InstanceSpec};

/// A Custom image is assumed to have a disk of this size if its class maps none.
const UNKNOWN_DISK_GIB: i64 = 20;

/// The disks that a launch asks for: the class's own, or else its family's.
pub fn mappings(class: &EC2NodeClassSpec) -> Vec<BlockDeviceMapping> {
    class.volumes()
}

/// As [`mappings`], with the volume for ephemeral storage at the size that the node's labels give. The class's ceiling
/// plays no part, so a stored launch comes out the same whatever has become of that.
pub(crate) fn mappings_for(class: &EC2NodeClassSpec, node_labels: &Labels) -> Vec<BlockDeviceMapping> {
    let mut volumes = class.volumes();
    if let Some(gib) = grown_gib(node_labels)
        && let Some(grown) = class.ephemeral_volume()
        && let Some(ebs) = volumes.iter_mut().find(|volume| **volume == grown).and_then(|volume| volume.ebs.as_mut())
    {
        ebs.volume_size = Some(Quantity::from_units(i64::from(gib) << 30));
    }
    volumes
}

pub(crate) fn uses_instance_store(class: &EC2NodeClassSpec, spec: &InstanceSpec) -> bool {
    class.instance_store_policy.is_some() && spec.local_disk_gb > 0
}

pub(crate) fn ephemeral_storage(class: &EC2NodeClassSpec, spec: &InstanceSpec) -> Quantity {
    if uses_instance_store(class, spec) {
        return Quantity::from_units(i64::from(spec.local_disk_gb) * 1_000_000_000);
    }
    let mappings = &class.block_device_mappings;
    let size = |mapping: Option<&BlockDeviceMapping>| mapping?.ebs.as_ref()?.volume_size;
    let (data_disk, default_gibibytes) = match class.family().default_disks().last() {
        Some((device, gibibytes)) => {
            (mappings.iter().find(|mapping| mapping.device_name.as_deref() == Some(device)), *gibibytes)
        }
        None => (mappings.last(), UNKNOWN_DISK_GIB),
    };
    size(mappings.iter().find(|mapping| mapping.root_volume))
        .or_else(|| size(data_disk))
        .unwrap_or(Quantity::from_units(default_gibibytes << 30))
}

/// Returns how many EBS attachments are left for pods, after the node's own disks and every network interface that it
/// may attach.
pub(crate) fn volume_attachments(class: &EC2NodeClassSpec, spec: &InstanceSpec) -> Option<u32> {
    let disks = class.block_device_mappings.len().max(class.family().default_disks().len()).max(1);
    let interfaces = if spec.has(Feature::SharedAttachments) { spec.interfaces.saturating_sub(1) } else { 0 };
    let taken = u32::try_from(disks).ok()?.saturating_add(interfaces);
    (spec.ebs_attachments > 0).then(|| spec.ebs_attachments.saturating_sub(taken))
}
