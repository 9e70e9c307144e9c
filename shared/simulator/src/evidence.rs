//! The rules by name, and what the audit must remember in order to judge by them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use tenon_engine::ports::object::Kind;

/// The longest that a pass takes from reading its watches to sending a call, when no call meets a fault.
const DECIDING: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    OneInstancePerClaim,
    WithinLimits,
    WithinCap,
    WithinBudgets,
    NoPodCutOff,
    NothingForeignTerminated,
    NothingForeignWritten,
    BoundPodsAreAdmitted,
    BindingsKeepHardRules,
    LaunchesMakeProgress,
    NoPanic,
    PlansPassTheChecker,
    Settles,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub rule: Rule,
    pub at: Timestamp,
    pub detail: String,
}

#[derive(Default)]
pub struct Evidence {
    pub violations: Vec<Violation>,
    /// Instances whose pods may be cut off although their kubelets answer.
    pub broken: BTreeSet<String>,
    /// The UIDs of the pods that Tenon has bound.
    pub bound: BTreeSet<String>,
    /// An empty node counts as a leak.
    pub wants_no_empty_nodes: bool,
    /// A pod may stay pending if no pool that suits it has room under its limit and cap.
    pub limits_may_keep_pods_waiting: bool,
    /// The largest share by which an overlay raises a price, and so what a cap counts.
    pub highest_price_markup: f64,
    /// The pools that can launch nothing.
    pub broken_pools: BTreeSet<String>,
    /// The objects of other controllers.
    pub foreign_objects: Vec<(Kind, String)>,
    /// Since a pod last started, or something happened to the cluster from outside.
    pub launches_without_progress: usize,
    /// By claim: the most nodes that could have been needed when it was first stored.
    pub(crate) needed_when_planned: BTreeMap<String, usize>,
    /// By claim: until when it was to be removed. As in Karpenter, the limits meanwhile let its replacements launch.
    pub(crate) leaving_until: BTreeMap<String, Timestamp>,
    /// By instance: when its drain began, plus its `terminationGracePeriod`.
    pub(crate) deadlines: BTreeMap<String, Timestamp>,
    /// By pool: how many nodes were being drained by choice at the last write to the table.
    pub(crate) voluntary_drains: BTreeMap<String, usize>,
    /// By claim: when it was lost with the table, if it had no NodeClaim then.
    pub(crate) lost_without_node_claim: BTreeMap<String, Timestamp>,
    /// For those of them that Tenon has stored again: when it did.
    pub(crate) adopted_at: BTreeMap<String, Timestamp>,
    /// The UIDs of the Nodes that a claim in the present table has named.
    pub(crate) matched_nodes: BTreeSet<String>,
    /// Until when the faulty calls so far may hold up a process or take effect.
    pub(crate) last_fault_ends_at: Timestamp,
    pub(crate) last_binding_at: Timestamp,
    /// The changes that reached the watches late: when each was made, and when it arrived.
    pub(crate) late_changes: Vec<(Timestamp, Timestamp)>,
}

impl Evidence {
    pub(crate) fn is_foreign(&self, kind: Kind, name: &str) -> bool {
        self.foreign_objects.iter().any(|found| found.0 == kind && found.1 == name)
    }

    /// Every change up to the time returned had reached the watches a moment before `time`.
    pub(crate) fn watches_were_current_at(&self, time: Timestamp) -> Timestamp {
        let missing = self.late_changes.iter().filter(|(_, arrived_at)| *arrived_at + DECIDING > time);
        missing.map(|(made_at, _)| *made_at).fold(time - DECIDING, Timestamp::min)
    }
}
