//! Whether a planned node may have its grown disk.

use tenon_api::{GrownDisk, labels};

use crate::Snapshot;

/// The plan must ask for a size that the class offers on this type, and count on no other room or price than it has.
pub(super) fn check_disk(snapshot: &Snapshot, pool: usize, instance_type: &str, disk: GrownDisk) -> Result<(), String> {
    let (gib, sizes) = (disk.gib, snapshot.node_pools.disk_sizes_in(pool));
    let Some(sizes) = sizes.filter(|sizes| sizes.ceiling_gib.is_some_and(|ceiling| gib <= ceiling)) else {
        return Err(format!("its disk of {gib}Gi is more than {} allows", labels::MAX_DISK_SIZE));
    };
    if sizes.instance_store_types.contains(instance_type) {
        return Err(format!("{instance_type} keeps ephemeral storage on its instance store, not on a grown disk"));
    }
    if !sizes.grown.contains(&disk) {
        return Err(format!("its class offers no disk of {gib}Gi with that room and price"));
    }
    Ok(())
}
