//! The labels and the size that a claim's offering gives it.

use tenon_api::resources::BUILT_IN;
use tenon_api::{InstanceType, Resources, labels};

use crate::config::Classes;
use crate::state::record::claim::Claim;

/// Returns the offering's instance type, if the claim's class knows it.
pub(crate) fn add_offering_labels<'a>(claim: &mut Claim, classes: &'a Classes) -> Option<&'a InstanceType> {
    let (class, offering) = (classes.get(claim.class()), &claim.offering);
    let mut label = |key: &str, value: &str| {
        claim.labels.insert(key.to_owned(), value.to_owned());
    };
    label(labels::INSTANCE_TYPE, &offering.instance_type);
    label(labels::ZONE, &offering.zone);
    label(labels::CAPACITY_TYPE, offering.capacity_type.as_str());
    let types = &class?.types;
    if let Some(zone_id) = types.zone_ids.get(&offering.zone) {
        label(labels::ZONE_ID, zone_id);
    }
    let instance_type = types.types.iter().find(|found| found.name == offering.instance_type)?;
    for (key, value) in instance_type.labels.iter() {
        label(key, value);
    }
    let mut reservations = instance_type.offerings.iter().filter_map(|offering| offering.reservation.as_ref());
    if let Some(reservation) = reservations.find(|found| Some(&found.id) == offering.reservation_id.as_ref()) {
        label(labels::RESERVATION_ID, &reservation.id);
        label(labels::RESERVATION_TYPE, &reservation.kind);
        label(labels::RESERVATION_INTERRUPTIBLE, &reservation.interruptible.to_string());
    }
    for (key, preferred) in types.choices.iter().filter_map(|(key, values)| Some((key, values.first()?))) {
        claim.labels.entry(key.clone()).or_insert_with(|| preferred.clone());
    }
    Some(instance_type)
}

pub(super) fn take_labels_and_size(claim: &mut Claim, classes: &Classes) {
    let Some(instance_type) = add_offering_labels(claim, classes) else { return };
    (claim.capacity, claim.allocatable) = (instance_type.capacity.clone(), instance_type.allocatable.clone());
    if let Some(disk) = classes.get(claim.class()).and_then(|class| class.disk_of(claim)) {
        disk.resize(&mut claim.capacity, &mut claim.allocatable);
    }
    // Every option of the launch holds its requests, so what the type lacks of them comes from a NodeOverlay.
    let extended = claim.spec.resources.requests.iter().filter(|(name, _)| !BUILT_IN.contains(name)).collect();
    claim.allocatable.raise_to(&extended);
    if let Some(sharing) = claim.gpu_sharing() {
        // Only an adopted instance can have a GPU that does not take the layout, and that one stays whole.
        _ = sharing.resize(&claim.labels, &mut claim.capacity, &mut claim.allocatable);
    }
}

/// Without what NodeOverlays gave it in the plan, a booting node would have no room for one more such pod.
pub(super) fn keep_overlay_resources(claim: &mut Claim, planned: &Resources) {
    claim.allocatable.raise_to(&planned.iter().filter(|(name, _)| !BUILT_IN.contains(name)).collect());
}

/// An instance may be adopted or found before its class is resolved. Once that is, it must count against the limits and
/// have its type's labels, of which every type has the one for enclaves.
pub(crate) fn fill_in_size(claim: &mut Claim, classes: &Classes) {
    if claim.capacity.is_empty() || claim.instance.is_some() && !claim.labels.contains_key(labels::NITRO_SANDBOX) {
        take_labels_and_size(claim, classes);
    }
}
