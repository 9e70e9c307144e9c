//! A metric: the name, type and labels that its series share.

use std::cmp::Ordering;

/// Those of Karpenter's summaries.
pub(crate) const QUANTILES: [f64; 5] = [0.0, 0.5, 0.9, 0.99, 1.0];

#[derive(Debug)]
pub(crate) struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Type,
    /// Values are given, and stored, in this order.
    pub labels: &'static [&'static str],
    pub stored: Stored,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Type {
    Gauge,
    Counter,
    /// A counter that adds up amounts.
    Total,
    /// With the upper bounds of its buckets.
    Histogram(&'static [f64]),
    /// With how many of the latest observations its quantiles go by.
    Summary(usize),
}

/// When a change is written to the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    /// It is read off the cluster and the record.
    Never,
    /// With the change of the record that it counts, so that it is counted exactly once.
    WithRecord,
    /// After a delay, so that many changes share a write.
    Soon,
    /// As `Soon`, but only if another metric has changed too. It also changes in a settled cluster, which gets no writes.
    Alongside,
}

impl Family {
    pub const fn new(name: &'static str, kind: Type, stored: Stored, help: &'static str) -> Self {
        Self { name, help, kind, labels: &[], stored }
    }

    pub const fn gauge(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Type::Gauge, Stored::Never, help)
    }

    pub const fn counter(name: &'static str, stored: Stored, help: &'static str) -> Self {
        Self::new(name, Type::Counter, stored, help)
    }

    pub const fn by(self, labels: &'static [&'static str]) -> Self {
        Self { labels, ..self }
    }
}

impl Ord for Family {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl PartialOrd for Family {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Family {}
