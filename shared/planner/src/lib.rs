//! The pure planner turns a snapshot into a plan. It uses no I/O, clock or unseeded randomness.
//!
//! The modules are listed from the lowest layer up.
//!
//! | Module | Job |
//! |---|---|
//! | `input`, `request`, `plan`, `settings` | What callers pass in and get back |
//! | `projection`, `shared_gpus` | Turns a Node and its claim into the planner's input |
//! | `amounts`, `price`, `ids`, `interner` | Resource amounts, prices and identifiers that are cheap to compare |
//! | `selection`, `daemon` | Which nodes a pod or a DaemonSet may run on |
//! | `device_demand` | What pods ask of a node's devices |
//! | `slot_class` | The stored name under which a node keeps room for a class of pods |
//! | `offerings` | What each NodePool can launch, and at what price |
//! | `snapshot` | The cluster, indexed as it changes |
//! | `caps`, `claims`, `static_pools` | Price caps, hand-written NodeClaims and pools of a fixed size |
//! | `unusable_pools` | Pools that no instance type suits |
//! | `prepaid` | How much of the on-demand price the commitments have already paid |
//! | `arrivals`, `recent_evictions` | Whether pods keep coming into a pool, and how much room they are likely to want |
//! | `ideal` | What requests would cost with no waste at all |
//! | [`weights`] | Which part of a node's price is each pod's, and which is idle |
//! | `pack` | Bin packing, without any knowledge of Kubernetes |
//! | `check` | Audits a plan independently of the solver, and says which pods may be bound |
//! | `solve` | Places pods on existing and new nodes |
//! | `disruption` | Decides which nodes to remove or replace |
//! | `placeholder` | Makes the pods that only stand for room |
//! | `requests` | Books room for ProvisioningRequests, and gives it to their pods |
//! | `buffers` | Keeps the spare room that CapacityBuffers ask for |
//! | `decision` | The order of one decision, and the audit of each plan |

mod amounts;
mod arrivals;
mod buffers;
mod caps;
mod check;
mod claims;
mod daemon;
mod decision;
mod device_demand;
mod disruption;
mod ideal;
mod ids;
mod input;
mod interner;
mod offerings;
mod pack;
mod placeholder;
mod plan;
mod prepaid;
mod price;
mod projection;
mod recent_evictions;
mod request;
mod requests;
mod selection;
mod settings;
mod shared_gpus;
mod slot_class;
mod snapshot;
mod solve;
mod static_pools;
mod unusable_pools;
pub mod weights;

pub use buffers::{disrupt_around_buffers, provision_buffers};
pub use caps::{within_caps, within_caps_with_disk};
pub use check::{bindings, check, check_moves, could_lure};
pub use claims::{launch_options, launch_options_with_disk};
pub use decision::{Decision, Executor, decide, find_room};
pub use disruption::disrupt;
pub use ideal::IdealPrice;
pub use input::{
    Buffer, Drift, Lifecycle, Managed, MinValuesPolicy, Options, Placement, Pool, PreferencePolicy, Slot, SnapshotNode,
};
pub use offerings::LearnedDevices;
pub use plan::{
    Assignment, Disruption, DriftedNode, Fault, KeptNode, LaunchOption, Move, Plan, PlannedNode, Relocation,
    Unschedulable,
};
pub use prepaid::coverage;
pub use projection::ClaimedNode;
pub use recent_evictions::RecentEvictions;
pub use request::{BookedRoom, PodSet, Request, RequestState};
pub use requests::{RequestPlan, Standing, plan_request, standings};
pub use settings::PlanSettings;
pub use shared_gpus::DeclaredGpus;
pub use snapshot::Snapshot;
pub use solve::provision;
pub use unusable_pools::pools_without_instance_types;
