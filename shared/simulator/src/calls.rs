//! What Tenon has called, and what came of it.

use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hasher};

use jiff::{SignedDuration, Timestamp};

use crate::clock::millis;

/// How long a call takes each way at most, unless it is a launch or meets a fault.
pub(crate) const LONGEST_LATENCY: SignedDuration = millis(16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A write that leaves the record, the cluster and EC2 as they are, such as a renewal of the lease.
    Upkeep,
    Write,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub calls: Vec<(&'static str, Access)>,
    pub last_write_at: Timestamp,
    /// The time of the last launch, termination or eviction.
    pub last_change_at: Timestamp,
    pub faults: usize,
    pub passes: u64,
    /// What Tenon's last metrics said.
    pub is_observing: bool,
    pub failing_pools: usize,
    pub oldest_pending_seconds: i64,
    pub launches: usize,
    pub terminations: usize,
    pub evictions: usize,
    /// The reasons for which kubelets have refused pods, whoever bound them.
    pub refusals: Vec<String>,
    /// The reasons of its Kubernetes Events, and the detail types of its EventBridge events.
    pub events: Vec<String>,
}

/// A hash of every port call with its time, process and arguments. Two engines with equal digests behave alike.
#[derive(Default)]
pub struct Digest(DefaultHasher);

impl Digest {
    pub fn value(&self) -> u64 {
        self.0.finish()
    }
}

impl Write for Digest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.write(text.as_bytes());
        Ok(())
    }
}
