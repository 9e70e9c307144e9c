//! The life of claims. Other parts ask [`Lifecycle`] to start, change or end one, and nothing else does.
//!
//! Each module uses only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | `answers` | Takes answers from EC2, the API server and the interruption function to the claims that they concern |
//! | `unclaimed` | Instances, Nodes and NodeClaims that have no claim |
//! | `requests` | The claims of a ProvisioningRequest |
//! | `creation`, `awaited_labels` | New claims |
//! | `claims` | Runs a step, carries out its intents, and stores the claim |
//! | `history` | Notes a launch, an end and the workloads for the history |
//! | `counting` | The metrics of claims |
//! | `projection` | Claims and Nodes in the planner's snapshot |
//! | `context`, `inventory` | What these work with |
//! | `step` | The pure function that moves a claim through its stages |

mod answers;
mod awaited_labels;
mod claims;
mod context;
mod counting;
mod creation;
mod history;
mod inventory;
mod projection;
mod requests;
mod step;
mod unclaimed;

pub(crate) use context::Lifecycle;
pub(crate) use counting::count_creation;
pub(crate) use creation::MOST_CLAIMS_AT_ONCE;
pub(crate) use inventory::Inventory;
pub(crate) use step::{BURST_PAUSE, LATE_BINDS};
