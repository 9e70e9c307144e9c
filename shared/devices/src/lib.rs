//! Dynamic resource allocation: which devices a node has or will have, and which of them a claim gets. No I/O.
//!
//! Each module uses only those in the rows above it.
//!
//! | Module | Job |
//! |---|---|
//! | `selector` | Compiles a CEL selector within a bound on its cost, and evaluates it for a device |
//! | `pool` | The devices that one driver publishes together |
//! | `classes` | DeviceClasses, and the extended resources that they back |
//! | `validation` | Why no node could meet a claim as it is written |
//! | `usage` | What claims have taken of a node's devices |
//! | `candidates` | The devices that suit each request |
//! | `allocator` | Finds devices for a pod's claims, as kube-scheduler would |
//! | [`predict`] | The GPUs and EFAs of an instance type that is not running |

mod allocator;
mod candidates;
mod classes;
mod pool;
pub mod predict;
mod selector;
mod usage;
mod validation;

pub use allocator::{Allocation, Allocator, Pick};
pub use candidates::Refusal;
pub use classes::Classes;
pub use pool::DevicePool;
pub use validation::validate;
