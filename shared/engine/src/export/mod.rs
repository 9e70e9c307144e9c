//! Builds the Prometheus series from the view and the record, for `tick` and `tenon metrics` alike.
//!
//! | Module | Holds |
//! |---|---|
//! | `push`, `reader` | Sends the series by remote write, and builds them without the lease |
//! | `build` | Puts the series together |
//! | `nodes`, `pods`, `pools`, `prices`, `conditions`, `stored` | The series of each subject |
//! | `sources`, `detail` | What they are built from, and which are wanted |

mod build;
mod conditions;
mod detail;
mod nodes;
mod pods;
mod pools;
mod prices;
mod push;
mod reader;
mod sources;
mod stored;

pub(crate) use build::scrape;
pub use detail::Detail;
pub use push::PushSettings;
pub(crate) use push::Pusher;
pub use reader::{KINDS, read_metrics};
pub(crate) use sources::Sources;
