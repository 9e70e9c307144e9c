//! The control loop and the life of a claim.
//!
//! Everything outside is reached through [`ports`]. A process may vanish after any call, so each decision is
//! written to the table before it is acted on, and whatever is in memory is a cache.
//!
//! The loop's modules import only from the rows below their own.
//!
//! | Module | Job |
//! |---|---|
//! | `driver` | [`Engine`]: the lease's term, and the order of a pass |
//! | `provision`, `disrupt`, `status`, `observe` | Nodes for pending pods, voluntary moves, the status of pools and classes, and what Tenon would do |
//! | [`export`] | Builds and pushes the Prometheus series that [`series`] defines |
//! | `lifecycle` | A claim's stages. Nothing else starts, changes or ends a claim |
//! | `fleet`, `outbox` | Calls to EC2 and writes to the cluster, which both wait until the record is written |
//! | `config` | Pools, classes, buffers and the directive, resolved |
//! | `state` | The record, the view of the cluster and the agenda |
//!
//! [`admin`], [`history`], [`verify`], `interruption` and `catalog` serve the command line and the other two functions,
//! without the lease. Any part may use the rest:
//!
//! | Module | Job |
//! |---|---|
//! | `lease`, [`karpenter`] | Which invocation may write, and whether Karpenter is running |
//! | `drain` | Which pods leave a node next, and how |
//! | `metrics` | The figures for CloudWatch, and the report of one invocation |
//! | `conditions`, `patch`, `remedy` | Status conditions, merge patches, and advice for EC2's error codes |
//! | `settings`, `error` | [`Settings`] and [`Error`] |
//! | `names`, `time`, `token_bucket` | Random names, durations and back-offs, and EC2's rate limits |

// A `Next` that is dropped is a wake-up that is lost.
#![deny(unused_must_use)]

pub mod admin;
mod catalog;
mod conditions;
mod config;
mod disrupt;
mod drain;
mod driver;
mod error;
pub mod export;
mod fleet;
pub mod history;
mod interruption;
pub mod karpenter;
mod lease;
mod lifecycle;
mod metrics;
mod names;
mod observe;
mod outbox;
mod patch;
pub mod ports;
mod provision;
mod remedy;
pub mod series;
mod settings;
mod state;
mod status;
mod time;
mod token_bucket;
pub mod verify;

pub use catalog::{CatalogReport, NO_PRICING_API, refresh_catalog};
pub use driver::Engine;
pub use error::Error;
pub use interruption::{Announcement, Disposition, handle_interruption};
pub use metrics::{Metrics, Outcome, PoolMetrics, TickReport};
pub use settings::{Mode, Settings};
pub use state::record::document::FORMAT;
