//! Which offers a pod may get, within the limits of the pools.
//!
//! | Module | Job |
//! |---|---|
//! | `pod_needs` | The resources, ports and volumes that a pod takes from its node |
//! | `on_demand_shares`, `spot_usage`, `limits` | What each pool may still launch |
//! | `device_offers` | The offers that have the devices for some pods' claims |
//! | `allowed_offers`, `daemon_rules`, `node_filter` | What a pod asks of a node, and the offers that meet it |
//! | `mismatch`, `gpu_notes` | Why a pool has no such offer |
//! | `index` | Caches those offers for each distinct filter |

mod allowed_offers;
mod daemon_rules;
mod device_offers;
mod gpu_notes;
mod index;
mod limits;
mod mismatch;
mod node_filter;
mod on_demand_shares;
mod pod_needs;
mod spot_usage;

pub(crate) use self::daemon_rules::{DaemonRule, daemon_names};
pub(crate) use self::device_offers::DeviceFilter;
pub(crate) use self::gpu_notes::gpu_note;
pub(crate) use self::index::{Dimension, Launchable, TierOffers, largest_rooms};
pub(crate) use self::mismatch::{Closeness, Obstacle, mismatch, refused_by_ec2};
pub(crate) use self::node_filter::{NodeFilter, NodeFilterId, matching_offers};
pub(crate) use self::on_demand_shares::OnDemandShares;
pub(crate) use self::pod_needs::Needs;
pub(crate) use self::spot_usage::SpotUsage;
