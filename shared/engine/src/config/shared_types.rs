//! The instance types of the pools that share their GPUs.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_api::gpu_sharing::GpuSharing;
use tenon_api::{InstanceTypes, NodePool};

/// By pool. An unchanged pointer lets the planner keep what it has compiled.
#[derive(Default)]
pub(super) struct SharedTypes(BTreeMap<String, Derived>);

struct Derived {
    sharing: GpuSharing,
    of_class: Arc<InstanceTypes>,
    of_pool: Arc<InstanceTypes>,
}

impl SharedTypes {
    /// Returns the types of the pool, given those of its class. What still holds is taken over from `earlier`.
    pub fn derive(&mut self, pool: &NodePool, of_class: Arc<InstanceTypes>, earlier: &mut Self) -> Arc<InstanceTypes> {
        let Ok(Some(sharing)) = pool.gpu_sharing() else { return of_class };
        let of_pool = match earlier.0.remove(&pool.metadata.name) {
            Some(known) if known.sharing == sharing && Arc::ptr_eq(&known.of_class, &of_class) => known.of_pool,
            _ => Arc::new(sharing.applied_to(&of_class)),
        };
        self.0.insert(pool.metadata.name.clone(), Derived { sharing, of_class, of_pool: of_pool.clone() });
        of_pool
    }
}
