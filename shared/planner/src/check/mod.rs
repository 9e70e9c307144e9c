//! Audits a plan against the objects as they are written. It reads the snapshot's indexes but shares no logic with
//! the solver, so a mistake in the solver is not repeated here.
//!
//! | Module | Job |
//! |---|---|
//! | `target_nodes` | The labels and taints that a node has or may get |
//! | `devices` | Whether pods can have their devices |
//! | `capacity` | Whether pods fit on a node and may run there |
//! | `disks` | Whether a new node may have its grown disk |
//! | `hardware` | Whether an offering can have its shared GPUs, enclaves and tenancy |
//! | `launches` | Whether a pool may launch a node, within its limits and caps |
//! | `changes` | What a plan does to the cluster |
//! | `pod_selector` | Which pods a spread constraint or an affinity term is about |
//! | `topology` | Topology spread, pod affinity and anti-affinity |
//! | `audit` | Runs all of those checks on a plan |
//! | `binding` | Which pods of a checked plan may be bound now |
//! | `bookings` | Whether the room that a request has booked is still there |

mod audit;
mod binding;
mod bookings;
mod capacity;
mod changes;
mod devices;
mod disks;
mod hardware;
mod launches;
mod pod_selector;
mod target_nodes;
mod topology;

pub(crate) use self::audit::Audit;
pub use self::binding::{bindings, could_lure};
pub(crate) use self::bookings::still_holds;
use crate::{Fault, Move, Options, Plan, Snapshot};

/// Returns the rules that a plan breaks, by node. A sound plan breaks none.
pub fn check(snapshot: &Snapshot, plan: &Plan, options: &Options) -> Vec<Fault> {
    if plan.nodes.is_empty() && plan.existing.is_empty() {
        return Vec::new();
    }
    Audit::new(snapshot, options).check(&[], plan)
}

/// Returns the first rule that each move breaks. Call it before any of them starts: the pods of one that has started
/// count nowhere until they land, which could make another look wrong.
pub fn check_moves(snapshot: &Snapshot, moves: &[Move], options: &Options) -> Vec<Option<Fault>> {
    let mut audit = Audit::new(snapshot, options);
    let first_fault = |planned: &Move| {
        let remove: Vec<&str> = planned.remove.iter().map(String::as_str).collect();
        let places_pods = !planned.plan.nodes.is_empty() || !planned.plan.existing.is_empty();
        if places_pods { audit.check(&remove, &planned.plan).into_iter().next() } else { None }
    };
    moves.iter().map(first_fault).collect()
}
