//! The counters and histograms of all metrics, and when their changes are written.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_api::Duration;

use super::counts::Counts;
use super::partition::Partition;
use crate::series::{Family, Stored};
use crate::time::seconds;

const DELAY: Duration = seconds(30);

#[derive(Default)]
pub(crate) struct Counters {
    /// Only these are ever shown, so that a crash cannot make a counter go back.
    pub(super) stored: Partition<Counts>,
    /// Changed copies, each with the time of its first change.
    unwritten: BTreeMap<&'static Family, (Counts, Timestamp)>,
    /// When a metric last changed that is worth a write of its own.
    changed_at: Option<Timestamp>,
}

impl Counters {
    pub fn stored(&self, family: &Family) -> Option<&Counts> {
        self.stored.get(family.name).map(|counts| &**counts)
    }

    pub fn observe(&mut self, family: &'static Family, labels: &[impl AsRef<str>], amount: f64, now: Timestamp) {
        self.edit(family, now).observe(family, labels, amount, now);
    }

    pub fn set_level(&mut self, family: &'static Family, level: u64, now: Timestamp) {
        let latest = self.unwritten.get(family).map(|(counts, _)| counts).or(self.stored(family));
        if latest.map_or(0, Counts::level) != level && !self.stored.is_unreadable(family.name) {
            self.edit(family, now).set_level(level);
        }
    }

    fn edit(&mut self, family: &'static Family, now: Timestamp) -> &mut Counts {
        if family.stored != Stored::Alongside {
            self.changed_at = Some(now);
        }
        &mut self.unwritten.entry(family).or_insert_with(|| (self.stored.copy_of(family.name), now)).0
    }

    /// Hands the changes that are due to the next write of the record, which must follow at once.
    pub fn release_due(&mut self, now: Timestamp, is_leaving: bool) {
        let may_wait = |family: &Family, since: Timestamp| {
            family.stored == Stored::Alongside && self.changed_at < Some(since) || family.stored == Stored::WithRecord
        };
        // One write takes all that are delayed, so that there is at most one such write in each delay.
        let is_delay_over = is_leaving
            || self
                .unwritten
                .iter()
                .any(|(family, (_, since))| !may_wait(family, *since) && now >= DELAY.after(*since));
        let due = self.unwritten.extract_if(.., |family, (_, since)| {
            family.stored == Stored::WithRecord || is_delay_over && !may_wait(family, *since)
        });
        for (family, (counts, _)) in due {
            self.stored.put(family.name, counts);
        }
    }
}
