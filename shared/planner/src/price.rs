//! Prices as whole numbers, and the names under which the price caps count as limits.

use crate::PlannedNode;

/// The caps are listed among a pool's limits under these names. No resource has a space in its name, so none can clash.
pub(crate) const POOL_CAP: &str = "price of the pool";

pub(crate) const CLUSTER_CAP: &str = "price of the cluster";

pub(crate) fn is_cap(limit: &str) -> bool {
    limit == POOL_CAP || limit == CLUSTER_CAP
}

/// Converts to whole billionths of a dollar, so that sums are exact.
pub(crate) fn nanos(dollars: f64) -> i64 {
    (dollars * 1e9).round() as i64
}

pub(crate) fn dollars(nanos: i64) -> f64 {
    nanos as f64 / 1e9
}

/// Returns what the node costs if EC2 picks its most expensive option.
pub(crate) fn highest_price(node: &PlannedNode) -> i64 {
    node.options.iter().map(|option| nanos(option.price + node.added_disk_price())).max().unwrap_or(0)
}
