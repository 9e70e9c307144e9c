//! What `plan`, `explain` and `status` show of a cluster and of the planner's decisions.
//!
//! | Module | Job |
//! |---|---|
//! | `text`, `html` | Print a report for a terminal, or as a web page |
//! | `page` | What every web page has |
//! | `words` | Formats the amounts and totals that both print |
//! | `builder` | Builds a report from a snapshot and plans |
//! | `commitments` | Adds what is used and wasted of each Savings Plan and reservation |
//! | `data` | The report itself, which is also the JSON and YAML output |
//! | `loss` | Finds the node and the zone whose loss would hurt most |
//! | `node` | One node, with its pods and its price |

mod builder;
mod commitments;
mod data;
pub mod html;
mod loss;
pub mod node;
pub mod page;
pub mod text;
pub mod words;

pub use self::builder::Builder;
pub use self::data::{HOURS_A_MONTH, Report, dollars};
