//! A node whose GPUs are shared, in the planner's terms. The functions and the command line both use this.

use tenon_api::gpu_sharing::{GPU, GpuSharing, replace_gpus, whole_gpus};
use tenon_api::k8s::Node;
use tenon_api::{NodePool, Quantity};

use crate::{Drift, Lifecycle, SnapshotNode};

/// What is declared of a node's GPUs.
#[derive(Clone, Copy, Debug)]
pub struct DeclaredGpus<'a> {
    pub pool: Option<&'a NodePool>,
    /// What the pool declared when the node was launched.
    pub at_launch: Option<&'a GpuSharing>,
    /// The node has had its time to advertise that, and has not.
    pub are_overdue: bool,
}

impl SnapshotNode {
    /// Allows for shared GPUs in what the node offers, in what it counts against its pool's limits, and in its drift.
    /// Call it once `managed` is set.
    pub fn share_gpus(&mut self, declared: DeclaredGpus<'_>, node: Option<&Node>) {
        if declared.at_launch.is_none() && !declared.pool.is_some_and(NodePool::shares_gpus) {
            return;
        }
        // A launch that is unresolved counts at its largest fallback, which its labels do not describe.
        let Some(node) = node else { return self.expect_gpus(declared.at_launch) };
        if let Some(gpus) = whole_gpus(&self.labels) {
            self.capacity.set(GPU, Quantity::from_units(gpus.into()));
        }
        match self.lifecycle() {
            Lifecycle::Starting if declared.are_overdue => {
                replace_gpus(&mut self.allocatable, &node.status.allocatable)
            }
            Lifecycle::Starting => self.expect_gpus(declared.at_launch),
            Lifecycle::Initialized => {
                let drift = self.gpu_drift(declared, node);
                if let Some(managed) = self.managed.as_mut().filter(|managed| managed.pool_hash.is_some()) {
                    managed.cloud_drift = managed.cloud_drift.take().or(drift);
                }
            }
            Lifecycle::Terminating => {}
        }
    }

    /// A new node first advertises nothing, and often whole GPUs after that. Believing it would buy more nodes.
    fn expect_gpus(&mut self, sharing: Option<&GpuSharing>) {
        if let Some(Ok(advertised)) = sharing.map(|sharing| sharing.advertised(&self.labels))
            && !advertised.resources.is_empty()
        {
            replace_gpus(&mut self.allocatable, &advertised.resources);
            self.labels.extend(advertised.labels);
        }
    }

    /// The plugin can be reconfigured on a running node, so one that already offers what is now declared may stay.
    fn gpu_drift(&self, declared: DeclaredGpus<'_>, node: &Node) -> Option<Drift> {
        let pool = declared.pool?;
        let now = pool.gpu_sharing().ok()?;
        let is_current = now.as_ref() == declared.at_launch
            || now.unwrap_or_default().advertised(&self.labels).is_ok_and(|it| it.is_reported_by(node));
        (!is_current).then(|| Drift {
            reason: "GPUSharingDrifted".to_owned(),
            message: format!("its GPUs are not shared as NodePool {} now declares", pool.metadata.name),
        })
    }
}
