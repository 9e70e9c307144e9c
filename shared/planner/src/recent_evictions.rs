//! Whose pods Tenon has lately evicted. The pods that replace them do not make a pool busy by themselves.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tenon_api::k8s::Pod;

/// A little longer than the ages of pods are looked at.
const MEMORY: SignedDuration = SignedDuration::from_mins(35);
/// Evictions of one controller's pods within this time share an entry, which bounds the writes to the table.
const SAME_ENTRY: SignedDuration = SignedDuration::from_secs(30);
/// A ReplicaSet may make the new pod before the eviction is answered.
const EARLIEST_REPLACEMENT: SignedDuration = SignedDuration::from_secs(-5);
/// A StatefulSet or a Job waits until the old pod is gone.
const LATEST_REPLACEMENT: SignedDuration = SignedDuration::from_mins(2);
/// Keeps a pool's item near 4 KB. The oldest are forgotten first, and their replacements then count as new pods.
const MOST_ENTRIES: usize = 64;

/// The time of each eviction and the UID of the pod's controller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentEvictions(Vec<(Timestamp, String)>);

impl RecentEvictions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note(&mut self, pod: &Pod, now: Timestamp) {
        let Some(owner) = &pod.owner else { return };
        if self.0.iter().any(|(time, uid)| *uid == owner.uid && now.duration_since(*time) < SAME_ENTRY) {
            return;
        }
        self.0.retain(|(time, _)| now.duration_since(*time) < MEMORY);
        self.0.push((now, owner.uid.clone()));
        self.0.drain(..self.0.len().saturating_sub(MOST_ENTRIES));
    }

    /// Whether the pod's controller made it just after one of its pods was evicted.
    pub fn explain(&self, pod: &Pod) -> bool {
        let (Some(owner), Some(created_at)) = (&pod.owner, pod.created_at) else { return false };
        self.0.iter().any(|(time, uid)| {
            *uid == owner.uid && (EARLIEST_REPLACEMENT..LATEST_REPLACEMENT).contains(&created_at.duration_since(*time))
        })
    }
}

/// Joins those of several pools, since a pod's replacement may come to another one.
impl<'a> FromIterator<&'a Self> for RecentEvictions {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(parts: I) -> Self {
        Self(parts.into_iter().flat_map(|part| part.0.iter().cloned()).collect())
    }
}
