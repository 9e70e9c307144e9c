//! The engine's `RemoteWrite` port on version 1 of Prometheus's remote write protocol. It links no service's SDK.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | Signs and sends requests |
//! | `endpoint` | Reads where they go from the `TENON_REMOTE_WRITE_*` variables |
//! | `wire` | Encodes their bodies |

mod client;
mod endpoint;
mod wire;

pub use client::{Client, Secrets};
pub use endpoint::Endpoint;
