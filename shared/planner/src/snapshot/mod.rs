//! The cluster as the planner sees it, indexed as it changes.
//!
//! | Module | Job |
//! |---|---|
//! | `pod_groups` | Pods grouped by what replicas share, and indexed by label |
//! | `nodes` | Nodes with their pods and running totals |
//! | `daemons` | The pod that each DaemonSet would create |
//! | `default_spreads`, `scheduler` | kube-scheduler's configuration, and the constraints that it gives each pod |
//! | `storage` | Where volumes can be mounted |
//! | `devices` | Resource claims and slices |
//! | `cluster` | `Snapshot`, which keeps those indexes in step |
//! | `device_objects`, `device_claims`, `node_devices` | What is learned of devices, which ones a pod needs, and which a node has |
//! | `disks` | The sizes and prices of disks that grow |
//! | `requests` | ProvisioningRequests, and the pods that consume them |
//! | `services`, `launching` | Where a service's replicas are, and what a planned node will look like |

mod cluster;
mod daemons;
mod default_spreads;
mod device_claims;
mod device_objects;
mod devices;
mod disks;
mod launching;
mod node_devices;
mod nodes;
mod pod_groups;
mod requests;
mod scheduler;
mod services;
mod storage;

pub use self::cluster::Snapshot;
pub(crate) use self::node_devices::{TakenDevices, advertised_in};
pub(crate) use self::nodes::NodeEntry;
pub(crate) use self::pod_groups::{GroupMember, PodGroup, label_hashes};
pub(crate) use self::services::Replicas;
pub(crate) use self::storage::{EBS_DRIVER, zone_labels};
