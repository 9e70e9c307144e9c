//! Finds what stands in the way of savings, and has the planner price it.
//!
//! | Module | Job |
//! |---|---|
//! | `blockers` | What keeps a node from being consolidated at all |
//! | `requirements` | What keeps pods on dearer nodes than they need |
//! | `sandbox` | A copy of the cluster, in which moves are carried out at once |

mod blockers;
mod requirements;
mod sandbox;

use std::cmp::Reverse;

use tenon_planner::{Options, Snapshot};

use self::sandbox::Sandbox;
use super::data::{Monthly, Savings};
use crate::cluster::controllers::Controllers;
use crate::report::HOURS_A_MONTH;

/// The most passes of consolidation before any obstacle is lifted.
const SETTLING_PASSES: usize = 10;

/// Prices at most `most` blockers and `most` requirements.
pub fn find(snapshot: Snapshot, options: Options, controllers: &Controllers, most: usize) -> Savings {
    let mut sandbox = Sandbox::new(snapshot, options);
    let nodes = sandbox.nodes().count();
    // What Tenon would save anyway is no obstacle's doing.
    let mut unhindered = sandbox.consolidate(SETTLING_PASSES);
    let mut findings = requirements::price(&sandbox, controllers, most);
    findings.extend(blockers::price(&mut sandbox, controllers, most, &mut unhindered));
    findings.sort_by_key(|finding| Reverse(finding.saving_per_month));
    let unhindered_per_month = Monthly::nearest(unhindered.saving * HOURS_A_MONTH);
    Savings { nodes, unhindered_per_month, is_settled: unhindered.is_complete, findings }
}
