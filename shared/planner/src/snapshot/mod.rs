//! The cluster as the planner sees it, indexed as it changes.
//!
//! | Module | Job |
//! |---|---|
//! | `pod_groups` | Pods grouped by what replicas share, and indexed by label |
//! | `nodes` | Nodes with their pods and running totals |
//! | `daemons` | The pod that each DaemonSet would create |
//! | `default_spreads`, `scheduler` | kube-scheduler's configuration, and the constraints that it gives each pod |
//! | `storage` | Where volumes can be mounted |
//! | `cluster` | `Snapshot`, which keeps those indexes in step |
//! | `services`, `launching` | Where a service's replicas are, and what a planned node will look like |

mod cluster;
mod daemons;
mod default_spreads;
mod launching;
mod nodes;
mod pod_groups;
mod scheduler;
mod services;
mod storage;

pub use self::cluster::Snapshot;
pub(crate) use self::nodes::NodeEntry;
pub(crate) use self::pod_groups::{GroupMember, PodGroup, label_hashes};
pub(crate) use self::services::Replicas;
pub(crate) use self::storage::{EBS_DRIVER, zone_labels};
