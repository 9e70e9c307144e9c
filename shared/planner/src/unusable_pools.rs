//! Finds the pools that can launch nothing, whatever the pod.

use crate::{MinValuesPolicy, Options, Snapshot};

/// Returns the name of each ready pool that its own requirements leave with no instance type or too few, and why.
pub fn pools_without_instance_types<'a>(snapshot: &'a Snapshot, options: &Options) -> Vec<(&'a str, &'static str)> {
    let mut found = Vec::new();
    for (index, pool) in snapshot.pools().iter().enumerate().filter(|(_, pool)| pool.not_ready.is_none()) {
        let (name, offerings) = (&*pool.object.metadata.name, snapshot.offerings(index));
        if offerings.offers.is_empty() {
            found.push((name, "No instance type on offer meets its requirements and holds its DaemonSets"));
        } else if options.min_values == MinValuesPolicy::Strict
            && offerings.diversify(0..offerings.offers.len()).is_none()
        {
            found.push((name, "The instance types that meet its requirements are too few for its minValues"));
        }
    }
    found
}
