//! Whether an offering can be what its launch makes of it: with shared GPUs, with enclaves, and in a reservation.

use tenon_api::gpu_sharing::{GPU, is_discovered_label, is_gpu_resource};
use tenon_api::{InstanceType, Labels, Offering, enclaves, labels};

use super::target_nodes::NodeVariant;
use crate::{PlannedNode, Pool};

/// The planner is given a pool's types with its sharing applied. This goes back to the declaration itself.
pub(super) fn shares_as_declared(pool: &Pool, instance_type: &InstanceType, given: &Labels) -> Result<(), String> {
    let Some(sharing) = pool.object.gpu_sharing().map_err(|invalid| invalid.to_string())? else { return Ok(()) };
    let name = &instance_type.name;
    if let Some(key) = given.keys().find(|key| is_discovered_label(key)) {
        return Err(format!("it would be given the label {key}, which is GPU feature discovery's to set"));
    }
    let declared =
        sharing.advertised(&instance_type.labels).map_err(|why| format!("{name} cannot be shared: {why}"))?;
    let mut planned = instance_type.allocatable.iter().filter(|(resource, _)| is_gpu_resource(resource));
    if let Some((resource, amount)) = planned.find(|(resource, amount)| *amount > declared.resources.get(resource)) {
        return Err(format!("{name} is planned with {amount} {resource}, which it will not advertise"));
    }
    let installed = instance_type.labels.get(labels::GPU_COUNT).and_then(|count| count.parse().ok());
    if !declared.resources.is_empty() && installed != Some(instance_type.capacity.get(GPU).units()) {
        return Err(format!("the limits would not be charged the whole GPUs of {name}"));
    }
    Ok(())
}

pub(super) fn matches_tenancy(pool: &Pool, offering: &Offering, given: &Labels) -> Result<(), String> {
    let Some(reservation) = &offering.reservation else { return Ok(()) };
    let launched = given.get(labels::TENANCY).map_or("default", String::as_str);
    let reserved =
        if pool.instance_types.dedicated_reservations.contains(&reservation.id) { "dedicated" } else { "default" };
    if launched != reserved {
        return Err(format!("it has {launched} tenancy, and the reservation {} has {reserved}", reservation.id));
    }
    Ok(())
}

pub(super) fn supports_enclaves(node: &PlannedNode, variants: &[NodeVariant<'_>]) -> Result<(), String> {
    let lacks_them = |variant: &NodeVariant<'_>| variant.label(labels::NITRO_SANDBOX) != Some("true");
    if node.pods.iter().any(|pod| enclaves::are_requested(&pod.spec.requests)) && variants.iter().any(lacks_them) {
        return Err("its pods need Nitro Enclaves, which one of its options does not support".to_owned());
    }
    Ok(())
}
