//! Calls to EC2. They start only once the record is written, and run in the background.
//!
//! | Module | Holds |
//! |---|---|
//! | `calls` | The [`Fleet`], and the answers that it brings back |
//! | `request` | A claim's fleet request and launch templates |
//! | `launches`, `attempt` | The launches that wait or are out, and one attempt at a launch |
//! | `instances`, `termination` | Looking instances up, and the last checks before one is terminated |
//! | `housekeeping` | Deleting unused templates and profiles, and everything on an uninstall |
//! | `metered` | The metrics of calls |

mod attempt;
mod calls;
mod housekeeping;
mod instances;
mod launches;
mod metered;
mod request;
mod termination;

pub(crate) use attempt::Attempt;
pub(crate) use calls::{Fleet, FleetAnswer, FleetInputs, Lookups};
pub(crate) use instances::POLL_INTERVAL;
pub(crate) use request::{build_launch, offerings_of};
pub(crate) use termination::is_owned;
