//! The sizes to which a node's volume for ephemeral storage may grow.

use std::collections::BTreeSet;

use crate::resources::EPHEMERAL_STORAGE;
use crate::{Labels, Quantity, Resources, labels};

/// EBS makes no larger volume of any type.
pub(crate) const LARGEST_VOLUME_GIB: u32 = 65_536;

/// The volume that holds the ephemeral storage of one class's nodes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DiskSizes {
    /// The size that the class gives it.
    pub own_gib: u32,
    pub ceiling_gib: Option<u32>,
    /// In dollars an hour.
    pub price_per_gib: f64,
    /// The larger sizes that a launch may ask for, smallest first.
    pub grown: Vec<GrownDisk>,
    /// These types keep ephemeral storage on their instance store, so their volume never grows.
    pub instance_store_types: BTreeSet<String>,
    /// A node's file system stayed at this capacity, well below its volume, so no size is planned to give more.
    pub file_system_limit: Option<Quantity>,
}

/// A volume that is larger than its class says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct GrownDisk {
    pub gib: u32,
    /// The ephemeral storage that pods can have.
    pub allocatable: Quantity,
    /// What it costs more than the class's own size, in dollars an hour.
    pub added_price: f64,
}

impl DiskSizes {
    /// Prices any size, since a node keeps its volume when the ceiling is lowered or removed.
    pub fn added_price(&self, gib: u32) -> f64 {
        f64::from(gib.saturating_sub(self.own_gib)) * self.price_per_gib
    }

    /// Says what keeps the volume from being larger, if it may grow at all.
    pub fn limit(&self) -> Option<String> {
        let ceiling = self.ceiling_gib?;
        Some(match self.file_system_limit {
            Some(size) => format!(
                "the image does not grow its file system to fit the disk: a node reported only {}Gi",
                size.units() >> 30
            ),
            None => format!("{} of the EC2NodeClass lets the disk grow only to {ceiling}Gi", labels::MAX_DISK_SIZE),
        })
    }

    pub fn grows_on(&self, instance_type: &str) -> bool {
        !self.grown.is_empty() && !self.instance_store_types.contains(instance_type)
    }
}

impl GrownDisk {
    pub fn new(gib: u32, allocatable: Quantity, added_price: f64) -> Self {
        Self { gib, allocatable, added_price }
    }

    pub fn capacity(&self) -> Quantity {
        Quantity::from_units(i64::from(self.gib) << 30)
    }

    /// Puts this volume in the place of the class's own in a node's resources.
    pub fn resize(&self, capacity: &mut Resources, allocatable: &mut Resources) {
        capacity.set(EPHEMERAL_STORAGE, self.capacity());
        allocatable.set(EPHEMERAL_STORAGE, self.allocatable);
    }
}

/// Returns the size of the volume that a node with these labels was launched with, if it was grown.
pub fn grown_gib(node_labels: &Labels) -> Option<u32> {
    node_labels.get(labels::GROWN_DISK)?.parse().ok().filter(|gib| (1..=LARGEST_VOLUME_GIB).contains(gib))
}

/// The label decides the size that is launched, so any value that a manifest gave it is dropped.
pub fn set_label(node_labels: &mut Labels, disk: Option<GrownDisk>) {
    node_labels.remove(labels::GROWN_DISK);
    node_labels.extend(disk.map(|disk| (labels::GROWN_DISK.to_owned(), disk.gib.to_string())));
}
