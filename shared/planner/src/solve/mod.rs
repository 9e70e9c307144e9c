//! The solver decides where each pod may go, and leaves the choice of instance types to the packer.
//!
//! Each module uses only those in the rows above it.
//!
//! | Module | Job |
//! |---|---|
//! | `launchable` | Which offers a pod may get, within the pools' limits |
//! | `cluster` | The snapshot with some changes taken as done, and the caches that runs share |
//! | `constraints` | The pods' rules, compiled into classes and counts by topology domain |
//! | `run` | One run of the solver, from classes of pods to a plan |
//! | `exclusions` | Pending pods that no node would help |
//! | `waiting` | Plans for pending pods and the pods of leaving nodes |
//! | `placeholders`, `requests`, `simulation` | Plan for CapacityBuffers and ProvisioningRequests, and try out the moves of disruption |

mod cluster;
mod constraints;
mod exclusions;
mod launchable;
mod placeholders;
mod requests;
mod run;
mod simulation;
mod waiting;

pub(crate) use self::launchable::OnDemandShares;
pub(crate) use self::placeholders::{place_placeholders, plan_beneath_placeholders};
pub(crate) use self::requests::{place_consumers, place_request, plan_beneath_request};
pub(crate) use self::run::MAX_AVOIDED;
pub(crate) use self::simulation::Simulation;
use self::waiting::place_waiting;
use crate::pack::Effort;
use crate::solve::cluster::ClusterState;
use crate::{Options, Plan, Snapshot};

/// Finds a place for every provisionable pod and for the pods of leaving nodes, and fills static pools.
///
/// The same snapshot gives the same plan, in whatever order it was built.
pub fn provision(snapshot: &Snapshot, options: &Options) -> Plan {
    let mut plan = Plan::default();
    if !snapshot.pending_groups.is_empty() || !snapshot.nodes.leaving.is_empty() {
        plan = place_waiting(&mut ClusterState::new(snapshot, options), Effort::Thorough);
        plan.unschedulable.extend(exclusions::excluded(snapshot));
    }
    plan.unschedulable.extend(exclusions::lacking_claims(snapshot));
    plan.nodes.extend(crate::static_pools::missing_nodes(snapshot, options, &plan.nodes));
    plan
}
