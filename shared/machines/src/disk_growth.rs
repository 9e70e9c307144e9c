//! The sizes to which a class's volume for ephemeral storage may grow, and what pods can have of each.

use std::collections::BTreeMap;

use tenon_api::resources::EPHEMERAL_STORAGE;
use tenon_api::{DiskSizes, EC2NodeClass, EC2NodeClassSpec, GrownDisk, Quantity};

use crate::{Catalog, Reported, capacity, disks, extras};

/// The volume is cut to fit, so the estimate must leave something to partitions and the file system: one part in this
/// many.
const OVERHEAD_DIVISOR: i64 = 200;

/// Each size needs launch templates of its own, so there are only four to a doubling: 64, 80, 96, 112, 128, 160.
fn steps() -> impl Iterator<Item = u32> {
    (0..=14).flat_map(|doublings| [4, 5, 6, 7].map(|quarters| quarters << doublings))
}

/// `reports` are those of real nodes with grown volumes, by size in GiB.
pub fn disk_sizes(class: &EC2NodeClass, catalog: &Catalog, reports: &BTreeMap<u32, Reported>) -> DiskSizes {
    let mut sizes = DiskSizes::default();
    let ebs = class.spec.ephemeral_volume().and_then(|volume| volume.ebs).unwrap_or_default();
    sizes.own_gib = ebs.gibibytes().and_then(|gib| u32::try_from(gib).ok()).unwrap_or_default();
    sizes.price_per_gib = extras::price_per_gib(&ebs);
    let Ok(Some(ceiling)) = class.max_disk_gib() else { return sizes };
    sizes.ceiling_gib = Some(ceiling);
    let local = catalog.specs.iter().filter(|spec| disks::uses_instance_store(&class.spec, spec));
    sizes.instance_store_types = local.map(|spec| spec.name.clone()).collect();

    // An image that does not grow its file system would otherwise cause a launch of each size in turn.
    let storage = |report: &Reported| report.allocatable.0.get(EPHEMERAL_STORAGE).copied();
    let unfilled =
        reports.iter().filter(|(gib, report)| !report.fills_disk(Quantity::from_units(i64::from(**gib) << 30)));
    let limit = unfilled.filter_map(|(_, it)| Some((storage(it)?, *it.capacity.0.get(EPHEMERAL_STORAGE)?))).min();
    sizes.file_system_limit = limit.map(|(_, capacity)| capacity);

    for gib in steps().take_while(|gib| *gib < ceiling).chain([ceiling]).filter(|gib| *gib > sizes.own_gib) {
        let expected = reports.get(&gib).and_then(storage).unwrap_or_else(|| estimated_storage(&class.spec, gib));
        let mut disk = GrownDisk::new(gib, expected, sizes.added_price(gib));
        disk.allocatable = expected.min(limit.map_or(expected, |(most, _)| most)).min(disk.capacity());
        sizes.grown.push(disk);
    }
    sizes
}

/// Returns what pods can have of a grown volume, until a real node has said.
pub fn estimated_storage(class: &EC2NodeClassSpec, gib: u32) -> Quantity {
    let bytes = i64::from(gib) << 30;
    capacity::allocatable_storage(class, Quantity::from_units(bytes - bytes / OVERHEAD_DIVISOR))
}
