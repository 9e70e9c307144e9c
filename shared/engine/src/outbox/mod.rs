//! Writes to the cluster, and events. They are queued while a pass decides, and sent once the record is written.
//!
//! | Module | Holds |
//! |---|---|
//! | `effect` | Each kind of call to the API server |
//! | `queue` | The [`Outbox`], and how a call gets into it |
//! | `sending`, `slow_calls` | One round of calls, and those that outlast it |
//! | `answers`, `retries` | What each answer means, and when a failed call may be made again |
//! | `events`, `do_not_disrupt` | Kubernetes Events and EventBridge events, and the Events about that annotation |

mod answers;
mod do_not_disrupt;
mod effect;
mod events;
mod queue;
mod retries;
mod sending;
mod slow_calls;

pub(crate) use answers::Finding;
pub(crate) use do_not_disrupt::protection_ends_at;
pub(crate) use effect::Effect;
pub(crate) use events::{Event, Severity, is_recent};
pub(crate) use queue::{Outbox, OutboxAnswer};
