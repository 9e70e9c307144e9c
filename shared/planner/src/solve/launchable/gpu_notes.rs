//! What the owner of a waiting pod should know about a pool that shares its GPUs.

use std::collections::BTreeSet;

use tenon_api::gpu_sharing::is_gpu_resource;
use tenon_api::requirements::Requirements;
use tenon_api::{InstanceType, Resources};

use crate::Snapshot;

/// Returns words to follow the reason why the pool has no type for a pod with these requirements and requests.
pub(crate) fn gpu_note(
    snapshot: &Snapshot,
    pool: usize,
    wanted: &Requirements,
    requests: &Resources,
) -> Option<String> {
    let sharing = snapshot.pools()[pool].object.gpu_sharing().ok()??;
    let (types, offerings) = (&snapshot.pools()[pool].instance_types.types, snapshot.offerings(pool));
    let suits = |one: &&InstanceType| {
        let mut conditions = offerings.template.catalog_requirements.iter().chain(wanted.iter());
        conditions.all(|(key, values)| match one.labels.get(key) {
            Some(value) => values.admits(Some(value)),
            None => !key.starts_with("nvidia.com/") || values.admits(None),
        })
    };
    let offered = offerings.shapes.iter().flat_map(|shape| offerings.instance_type_of(shape).allocatable.iter());
    let offered: BTreeSet<&str> = offered.map(|(name, _)| name).filter(|name| is_gpu_resource(name)).collect();
    if !offered.is_empty() && requests.iter().any(|(name, _)| is_gpu_resource(name) && !offered.contains(name)) {
        return Some(format!(" (it offers its GPUs as {})", Vec::from_iter(offered).join(" and ")));
    }
    let mut refused = types.iter().filter(suits).filter_map(|one| Some((one, sharing.advertised(&one.labels).err()?)));
    let (first, why) = refused.next()?;
    let others = match refused.count() {
        0 => String::new(),
        count => format!("; it leaves out {count} more"),
    };
    Some(format!(" (the way that it shares GPUs leaves out {}, because {why}{others})", first.name))
}
