//! `karpenter.k8s.aws/v1` EC2NodeClass.
//!
//! | Module | Job |
//! |---|---|
//! | `class` | The object and its spec |
//! | `selectors`, `family`, `hardware`, `user_data` | The types of the spec's fields |
//! | `kubelet` | The kubelet settings and their checks |
//! | `volumes` | The volumes of a launch, and the ceiling of the one that may grow |
//! | `status` | What the selectors resolved to |
//! | `validate` | The checks of the whole class |
//! | `findings` | Collects the broken rules |

mod class;
mod family;
mod findings;
mod hardware;
mod kubelet;
mod selectors;
mod status;
#[cfg(test)]
mod tests;
mod user_data;
mod validate;
mod volumes;

pub use class::{EC2NodeClass, EC2NodeClassSpec};
pub use family::{Alias, AmiFamily};
pub use hardware::*;
pub use kubelet::{Kubelet, Threshold};
pub use selectors::*;
pub use status::*;
pub use user_data::UserData;
