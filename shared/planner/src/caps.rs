//! Works out what the price caps leave to spend. A node counts until it is gone, since it is paid for until then.

use tenon_api::GrownDisk;

use crate::price::{dollars, highest_price, nanos};
use crate::{LaunchOption, Options, PlannedNode, Snapshot};

/// Keeps the offerings that are cheap enough for the pool to launch one more node within the price caps.
///
/// # Errors
/// Returns a message for the user if no offering is cheap enough.
pub fn within_caps(
    snapshot: &Snapshot,
    options: &Options,
    pool: &str,
    offerings: Vec<LaunchOption>,
) -> Result<Vec<LaunchOption>, String> {
    within_caps_with_disk(snapshot, options, pool, offerings, None)
}

/// As [`within_caps`], for a node whose disk may be grown.
///
/// # Errors
/// Returns a message for the user if no offering is cheap enough.
pub fn within_caps_with_disk(
    snapshot: &Snapshot,
    options: &Options,
    pool: &str,
    mut offerings: Vec<LaunchOption>,
    disk: Option<GrownDisk>,
) -> Result<Vec<LaunchOption>, String> {
    let caps = Caps::new(snapshot, options);
    let own = snapshot.node_pools.pool_index(pool).and_then(|pool| caps.pools[pool]);
    let left = own.into_iter().chain(caps.cluster).min().unwrap_or(i64::MAX);
    offerings.retain(|offering| nanos(offering.price + disk.map_or(0.0, |disk| disk.added_price)) <= left);
    if offerings.is_empty() {
        return Err(format!("a price cap leaves NodePool {pool} only ${:.4} an hour", dollars(left.max(0))));
    }
    Ok(offerings)
}

/// What is left under each cap, in billionths of a dollar an hour. It is negative if a cap was lowered below the bill.
#[derive(Debug)]
pub(crate) struct Caps<'a> {
    snapshot: &'a Snapshot,
    pub pools: Vec<Option<i64>>,
    pub cluster: Option<i64>,
}

impl<'a> Caps<'a> {
    pub fn new(snapshot: &'a Snapshot, options: &Options) -> Self {
        // A cap that cannot be read allows nothing.
        let pools = snapshot.pools().iter().map(|pool| pool.object.max_price().unwrap_or(Some(0.0)).map(nanos));
        let mut caps = Self { snapshot, pools: pools.collect(), cluster: options.max_price.map(nanos) };
        if caps.cluster.is_some() || caps.pools.iter().any(Option::is_some) {
            for (node, managed) in snapshot.nodes().filter_map(|node| Some((node, node.managed.as_ref()?))) {
                caps.spend(&managed.pool, nanos(snapshot.node_pools.committed_price(node)));
            }
        }
        caps
    }

    pub fn after<'n>(mut self, planned: impl IntoIterator<Item = &'n PlannedNode>) -> Self {
        planned.into_iter().for_each(|node| self.spend(&node.pool, highest_price(node)));
        self
    }

    fn spend(&mut self, pool: &str, amount: i64) {
        let own = self.snapshot.node_pools.pool_index(pool).and_then(|pool| self.pools[pool].as_mut());
        for left in [own, self.cluster.as_mut()].into_iter().flatten() {
            *left = left.saturating_sub(amount);
        }
    }

    /// Returns how many of `wanted` copies of a node the caps allow, and drops the fallbacks that are too expensive for
    /// that many.
    pub fn admit(&self, pool: usize, node: &mut PlannedNode, wanted: i64) -> i64 {
        let Some(left) = self.pools[pool].into_iter().chain(self.cluster).min() else { return wanted };
        let disk_price = node.added_disk_price();
        let needs_variety = !self.snapshot.offerings(pool).min_values.is_empty();
        let each = if needs_variety { highest_price(node) } else { nanos(node.choice.price + disk_price) };
        let count = wanted.min(left / each.max(1)).max(0);
        if count > 0 {
            node.options =
                node.options.iter().filter(|one| nanos(one.price + disk_price) <= left / count).cloned().collect();
        }
        count
    }
}
