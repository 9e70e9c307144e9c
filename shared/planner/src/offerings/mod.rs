//! What the NodePools can launch.
//!
//! | Module | Job |
//! |---|---|
//! | `node_labels` | The labels that a node will have once it is launched |
//! | `overlays` | The prices and resources that NodeOverlays set |
//! | `pool_offerings` | One pool's offerings, in order of cost |
//! | `grown_disks` | The same offerings with larger disks |
//! | `fallbacks` | What else EC2 may launch if the chosen offering has no capacity |
//! | `device_forecast` | The devices that DRA drivers will publish on a pool's new nodes |
//! | `node_pools` | All pools, with their offerings cached |

mod device_forecast;
mod fallbacks;
mod grown_disks;
mod node_labels;
mod node_pools;
mod overlays;
mod pool_offerings;

pub use self::device_forecast::LearnedDevices;
pub(crate) use self::device_forecast::predicted_count;
pub(crate) use self::node_labels::{OFFERING_KEYS, Template, TypeOffering};
pub(crate) use self::node_pools::{MAX_PODS, NodePools};
pub(crate) use self::pool_offerings::{Offer, OfferId, PoolOfferings, Shape};
