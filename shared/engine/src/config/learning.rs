//! What real nodes report about their instance type, which corrects the catalogue's estimates.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tenon_api::{Duration, Resources, resources};
use tenon_machines::{Launched, Reported, ResolvedClass};

use crate::state::record::rows::Learned;
use crate::time::minutes;

/// A node that came with a broken GPU must not rule out its type for good.
const DEVICE_MEMORY: Duration = minutes(24 * 60);

/// The part of what is stored that holds for the class's present spec, and for the images that it selects now.
pub(super) fn still_valid(mut learned: Learned, class_hash: &str, resolved: &ResolvedClass, now: Timestamp) -> Learned {
    let images: BTreeSet<String> = resolved.status().amis.into_iter().map(|image| image.id).collect();
    if !learned.images.iter().eq(&images) {
        learned = Learned { images: images.into_iter().collect(), ..Learned::default() };
    }
    if learned.class_hash != class_hash {
        (learned.class_hash, learned.reports, learned.devices_since) = (class_hash.to_owned(), BTreeMap::new(), None);
        learned.grown_disks.clear();
    }
    if learned.devices_since.is_some_and(|since| DEVICE_MEMORY.after(since) <= now) {
        learned.devices_since = None;
        learned.reports.values_mut().for_each(Reported::forget_devices);
    }
    learned
}

/// Whether the report of a grown disk would add nothing.
pub(super) fn covers_disk(learned: &Learned, (gib, report): &(u32, Reported)) -> bool {
    learned.grown_disks.get(gib).is_some_and(|known| known.least(report) == *known)
}

pub(super) fn add_disk_report(learned: &mut Learned, (gib, report): &(u32, Reported)) {
    learned.grown_disks.entry(*gib).and_modify(|known| *known = known.least(report)).or_insert_with(|| report.clone());
}

/// Whether the report would add nothing.
pub(super) fn covers(learned: &Learned, launched: &Launched, instance_type: &str, report: &Reported) -> bool {
    launched.class_hash.as_ref() == Some(&learned.class_hash)
        && learned.images.contains(&launched.image_id)
        && learned.reports.get(instance_type).is_some_and(|known| known.least(report) == *known)
}

/// Keeps the least of each amount that any node has reported.
pub(super) fn add_report(learned: &mut Learned, instance_type: &str, report: &Reported, now: Timestamp) {
    let least = learned.reports.get(instance_type).map_or_else(|| report.clone(), |known| known.least(report));
    if let Some(memory) = least.capacity.0.get(resources::MEMORY) {
        learned.memory.insert(instance_type.to_owned(), *memory);
    }
    if least.has_devices() {
        learned.devices_since.get_or_insert(now);
    }
    learned.reports.insert(instance_type.to_owned(), least);
}

pub(super) fn falls_short(report: &Reported, expected: &Resources) -> bool {
    report.capacity.iter().chain(report.allocatable.iter()).any(|(name, amount)| amount < expected.get(name))
}
