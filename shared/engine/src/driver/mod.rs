//! The [`Engine`]: it owns every part, holds the lease, and runs the parts in order.
//!
//! Each module uses only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | `tick` | One invocation: warm up, take the lease, run passes, leave |
//! | `pass` | One pass: decide, write the record, act |
//! | `inputs` | Takes in what the watches and the background calls have brought |
//! | `prometheus` | The counters, and pushes by remote write |
//! | `report` | The CloudWatch metrics |
//! | `engine`, `term` | What lasts as long as the process, and what lasts for one term |

mod engine;
mod inputs;
mod pass;
mod prometheus;
mod report;
mod term;
mod tick;

pub use engine::Engine;
