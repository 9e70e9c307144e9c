//! The table's smaller documents.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::node_pool::DisruptionReason;
use tenon_api::{Pause, Quantity};
use tenon_machines::Reported;
use tenon_planner::{LearnedDevices, RecentEvictions};

use super::claim::EndReason;
use super::document::{ALL, Document};
use super::job_rounds::JobRounds;
use super::partition::Partition;
use crate::time::minutes;

/// What remains of a claim, so that a late instance, Node or NodeClaim is recognised and removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tombstone {
    pub reason: EndReason,
    pub message: String,
    pub ended_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The Node that was the claim's. Its name may come round again with its address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
}

impl Document for Tombstone {
    const PARTITION: &str = "tombstone";

    fn expires_at(&self) -> Option<Timestamp> {
        Some(minutes(7 * 24 * 60).after(self.ended_at))
    }
}

/// Lets the interruption function go from an instance id to its node in one read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstanceEntry {
    pub claim: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
    /// Why the claim is ending, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<EndReason>,
}

impl Document for InstanceEntry {
    const PARTITION: &str = "instance";
}

/// A move: a voluntary disruption, from the taint until the last of its nodes is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Command {
    pub reason: DisruptionReason,
    pub explanation: String,
    pub created_at: Timestamp,
    /// The claims to remove, and how many pods each had to move.
    pub remove: BTreeMap<String, usize>,
    pub replacements: Vec<String>,
    /// The claims from which the scheduler is steered away.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub avoid: Vec<String>,
    /// The pools of the nodes that it removes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pools: BTreeSet<String>,
    /// The UIDs of the moved pods' controllers, by which the pods that replace them are known.
    pub owners: BTreeSet<String>,
    /// When every node to remove was first seen tainted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tainted_at: Option<Timestamp>,
    /// The drains have begun, so there is no way back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub committed: bool,
    /// Its pods, or a buffer, needed a launch that it had not planned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub backfired: bool,
    /// What the plan expected it to save on instances, in dollars an hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saving: Option<f64>,
}

impl Document for Command {
    const PARTITION: &str = "command";
}

/// When a pod last came to or left each claim's node. One item for all, because it changes so often.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Activity(pub BTreeMap<String, PodEvent>);

/// The time, and how many pods the node then had. A process that finds fewer knows that one has left meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodEvent(pub Timestamp, pub usize);

impl Activity {
    /// Far below DynamoDB's 400 KB an item, whatever the length of the claims' names.
    const CLAIMS_A_PART: usize = 500;

    /// By the name of each item. A claim stays in its part until the cluster doubles or halves.
    pub fn in_parts(events: BTreeMap<String, PodEvent>) -> BTreeMap<String, Self> {
        let count = events.len().div_ceil(Self::CLAIMS_A_PART).next_power_of_two();
        let mut parts: BTreeMap<String, Self> = BTreeMap::new();
        for (claim, event) in events {
            let number =
                claim.bytes().fold(0_usize, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into())) % count;
            let name = if number == 0 { ALL.to_owned() } else { number.to_string() };
            parts.entry(name).or_default().0.insert(claim, event);
        }
        parts
    }
}

impl Document for Activity {
    const PARTITION: &str = "activity";
}

/// What real nodes of a class have reported, by instance type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Learned {
    /// The figures hold for these images only.
    pub images: Vec<String>,
    pub memory: BTreeMap<String, Quantity>,
    /// The reports hold for this spec only, since it sets the disks and the kubelet's reservations.
    pub class_hash: String,
    pub reports: BTreeMap<String, Reported>,
    /// The ephemeral storage of grown disks, by their size in GiB. It holds as long as `reports`, which leave it out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub grown_disks: BTreeMap<u32, Reported>,
    /// When the oldest count of devices among the reports was taken.
    pub devices_since: Option<Timestamp>,
}

impl Document for Learned {
    const PARTITION: &str = "learned";
}

impl Document for LearnedDevices {
    const PARTITION: &str = "devices";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolHealth {
    /// The generations of the pool and its class that the outcomes are about.
    pub generations: (i64, i64),
    /// The pool's annotations that declare shared GPUs, since an edit of those does not change its generation.
    #[serde(skip_serializing_if = "tenon_api::Labels::is_empty")]
    pub gpu_sharing: tenon_api::Labels,
    /// Whether each of the last four nodes came to work, oldest first.
    pub outcomes: Vec<bool>,
    pub launches: Backoff,
    pub moves: Backoff,
    /// A digest of the last move whose pods needed another launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfired_move: Option<String>,
    /// Present from a launch that could not be prepared until one that could.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Backoff>,
    /// EC2's error for the pool's last launch, if that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<LaunchError>,
    /// Why no more of its drifted nodes are replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_rollout: Option<String>,
    #[serde(skip_serializing_if = "JobRounds::is_empty")]
    pub job_rounds: JobRounds,
    #[serde(skip_serializing_if = "RecentEvictions::is_empty")]
    pub evictions: RecentEvictions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaunchError {
    pub message: String,
    pub at: Timestamp,
}

impl Document for PoolHealth {
    const PARTITION: &str = "pool";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Backoff {
    pub failures: u32,
    pub last_failure: Timestamp,
    pub message: String,
    pub until: Timestamp,
}

/// Something that AWS has announced about an instance. The interruption function writes it without the lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Notice {
    pub instance_id: String,
    pub kind: NoticeKind,
    pub received_at: Timestamp,
    /// The time of the event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NoticeKind {
    SpotInterrupted,
    SpotRebalanceRecommendation,
    ScheduledChange,
    CapacityReservationInstanceInterrupted,
    InstanceStopping,
    InstanceTerminating,
}

/// The message of a claim that a notice has ended. A listing that finds the instance gone gives another.
pub(crate) const TERMINATION_NOTICED: &str = "the instance is being terminated";

impl Document for Notice {
    const PARTITION: &str = "notice";

    fn expires_at(&self) -> Option<Timestamp> {
        Some(minutes(7 * 24 * 60).after(self.received_at))
    }
}

/// What an operator has told Tenon to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Directive {
    #[default]
    Run,
    /// As [`Directive::PauseDisruption`], and no launch either.
    Pause,
    /// Drain and terminate every node, then delete the launch templates and instance profiles.
    Uninstall,
    /// No move, expiry, repair or sleep, and a deleted pool keeps its nodes. Drains that have begun are seen through,
    /// and so is a node that is deleted or interrupted.
    PauseDisruption,
}

impl Directive {
    pub fn pause(self) -> Option<Pause> {
        match self {
            Self::Pause => Some(Pause::Everything),
            Self::PauseDisruption => Some(Pause::Disruption),
            Self::Run | Self::Uninstall => None,
        }
    }

    pub(crate) fn is_paused(self) -> bool {
        self.pause().is_some()
    }

    pub(crate) fn allows_launches(self) -> bool {
        matches!(self, Self::Run | Self::PauseDisruption)
    }

    /// Whether nodes may be removed, and pods moved, by choice.
    pub(crate) fn allows_disruption(self) -> bool {
        self == Self::Run
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredDirective {
    directive: Directive,
    /// Narrows a `Pause`. A release that does not know it pauses everything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    disruption_only: bool,
    given_at: Timestamp,
}

impl StoredDirective {
    /// Written by the operator.
    pub const GIVEN: &str = "given";
    /// A copy, written by the holder of the lease.
    pub const CARRIED_OUT: &str = "carried-out";

    pub fn new(directive: Directive, given_at: Timestamp) -> Self {
        let disruption_only = directive == Directive::PauseDisruption;
        Self { directive: if disruption_only { Directive::Pause } else { directive }, disruption_only, given_at }
    }

    fn meaning(&self) -> Directive {
        match self.directive {
            Directive::Pause if self.disruption_only => Directive::PauseDisruption,
            directive => directive,
        }
    }
}

impl Document for StoredDirective {
    const PARTITION: &str = "directive";
}

impl Partition<StoredDirective> {
    /// One that cannot be read counts as a pause, since it can hardly have said to carry on as usual.
    pub fn directive(&self) -> Directive {
        if self.is_unreadable(StoredDirective::GIVEN) {
            Directive::Pause
        } else {
            self.copy_of(StoredDirective::GIVEN).meaning()
        }
    }

    pub fn is_carried_out(&self) -> bool {
        self.get(StoredDirective::GIVEN) == self.get(StoredDirective::CARRIED_OUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_disruption_is_stored_as_a_pause_that_every_release_can_read() {
        let order = StoredDirective::new(Directive::PauseDisruption, Timestamp::UNIX_EPOCH);
        let stored = r#"{"directive":"Pause","disruptionOnly":true,"givenAt":"1970-01-01T00:00:00Z"}"#;
        assert_eq!(
            (&*order.to_item(StoredDirective::GIVEN).body, order.meaning()),
            (stored, Directive::PauseDisruption)
        );
    }

    #[test]
    fn the_activity_of_the_largest_cluster_fits_its_items() {
        let events = (0..5000).map(|number| (format!("{number:x>63}"), PodEvent(Timestamp::MAX, 110)));
        let parts = Activity::in_parts(events.collect());
        assert_eq!(parts.values().map(|part| part.0.len()).sum::<usize>(), 5000);
        assert!(parts.iter().all(|(name, part)| part.to_item(name).body.len() < 100_000));
    }
}
