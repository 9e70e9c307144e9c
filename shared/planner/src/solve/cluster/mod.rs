//! The cluster that the solver places pods in. It outlives a single run.
//!
//! | Module | Job |
//! |---|---|
//! | `free_room` | Finds the best hosts that hold a pod |
//! | `ranking` | Which host kube-scheduler thinks best |
//! | `topology_index` | Which pods a selector matches, and which domain a node is in |
//! | `spread_scope` | The nodes that a topology spread constraint counts |
//! | `state` | The snapshot with removed and planned nodes taken into account |

mod free_room;
mod ranking;
mod spread_scope;
mod state;
mod topology_index;

pub(crate) use self::free_room::{FreeRoomTree, Leaf, Search};
pub(crate) use self::spread_scope::{HostsInScope, SpreadScope};
pub(crate) use self::state::{
    BoundReplicas, ClusterState, Controller, FilterListId, PodLocation, SCHEDULER_RETRY_INTERVAL, Zones, planned_host,
};
pub(crate) use self::topology_index::{DomainId, HOST_KEY, KeyId, MatchSetId, Selector, TopologyIndex};
