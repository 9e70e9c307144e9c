//! One metric's counters or histograms, as an item of the table.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::document::Document;
use crate::series::{Family, Type};

/// With the limit on a label's length, this keeps an item below DynamoDB's 400 KB.
const MOST_SERIES: usize = 500;
const LONGEST_LABEL: usize = 63;
/// A summary's quantiles go by the observations of this many seconds, as in Karpenter.
const SUMMARY_WINDOW: i64 = 600;
const MILLION: f64 = 1e6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    series: Vec<Count>,
}

/// Amounts are whole millionths. A float can come back from JSON a hair lower, which Prometheus would take for a reset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Count {
    pub labels: Vec<String>,
    /// The Unix time of the last change.
    pub at: i64,
    pub count: u64,
    #[serde(skip_serializing_if = "is_zero")]
    sum: u64,
    /// The observations in each bucket and in no lower one. Empty buckets at the end are left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<u64>,
    /// A summary's latest observations, each with its Unix time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recent: Vec<(i64, u64)>,
}

fn is_zero(sum: &u64) -> bool {
    *sum == 0
}

impl Document for Counts {
    const PARTITION: &str = "metric";
}

impl Counts {
    /// Leaves out what a release with other labels has stored.
    pub fn series_of<'a>(&'a self, family: &'a Family) -> impl Iterator<Item = &'a Count> {
        self.series.iter().filter(|count| count.labels.len() == family.labels.len())
    }

    /// The value of a gauge that has no labels.
    pub fn level(&self) -> u64 {
        self.series.first().map_or(0, |count| count.count)
    }

    pub fn set_level(&mut self, level: u64) {
        self.series = Vec::from_iter((level > 0).then(|| Count { count: level, ..Count::default() }));
    }

    /// Counts one event, of this amount. A negative one counts as zero.
    pub fn observe(&mut self, family: &Family, labels: &[impl AsRef<str>], amount: f64, now: Timestamp) {
        debug_assert_eq!(family.labels.len(), labels.len(), "{}", family.name);
        let (series, millionths) = (self.series_with(labels), (amount * MILLION).round() as u64);
        series.at = now.as_second();
        (series.count, series.sum) = (series.count.saturating_add(1), series.sum.saturating_add(millionths));
        match family.kind {
            Type::Histogram(bounds) => {
                let index = bounds.partition_point(|bound| *bound < amount);
                series.buckets.resize(series.buckets.len().max(index + 1), 0);
                series.buckets[index] = series.buckets[index].saturating_add(1);
            }
            Type::Summary(most) => {
                series.recent.push((series.at, millionths));
                series.recent.drain(..series.recent.len().saturating_sub(most));
                for series in &mut self.series {
                    series.recent.retain(|(at, _)| is_recent(*at, now));
                }
            }
            Type::Gauge | Type::Counter | Type::Total => {}
        }
    }

    /// At the limit, a new series takes the place of the one that has gone longest without a change.
    fn series_with(&mut self, labels: &[impl AsRef<str>]) -> &mut Count {
        let clipped = labels.iter().map(|value| &value.as_ref()[..value.as_ref().floor_char_boundary(LONGEST_LABEL)]);
        let labels: Vec<&str> = clipped.collect();
        let index = self.series.iter().position(|count| count.labels == labels).unwrap_or_else(|| {
            if self.series.len() >= MOST_SERIES {
                self.series.sort_by_key(|count| std::cmp::Reverse(count.at));
                self.series.truncate(MOST_SERIES - 1);
            }
            self.series.push(Count { labels: labels.into_iter().map(str::to_owned).collect(), ..Count::default() });
            self.series.len() - 1
        });
        &mut self.series[index]
    }
}

fn is_recent(at: i64, now: Timestamp) -> bool {
    at > now.as_second() - SUMMARY_WINDOW
}

impl Count {
    pub fn sum(&self) -> f64 {
        self.sum as f64 / MILLION
    }

    /// Not a number if there was no observation lately.
    pub fn quantile(&self, rank: f64, now: Timestamp) -> f64 {
        let mut amounts: Vec<u64> = self.recent.iter().filter(|(at, _)| is_recent(*at, now)).map(|it| it.1).collect();
        amounts.sort_unstable();
        let index = ((rank * amounts.len() as f64).ceil() as usize).saturating_sub(1);
        amounts.get(index).map_or(f64::NAN, |amount| *amount as f64 / MILLION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::series::karpenter::{CLAIM_TERMINATION, NODES_CREATED, POD_STARTUP};
    use crate::series::stored_families;

    const NO_LABELS: &[&str] = &[];

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + number).unwrap()
    }

    #[test]
    fn the_largest_item_of_every_metric_fits_the_table() {
        for family in stored_families() {
            let mut counts = Counts::default();
            let series = if family.labels.is_empty() { 1 } else { MOST_SERIES + 10 };
            for number in 0..series {
                let labels = vec![format!("{number:x<300}"); family.labels.len()];
                let repeats = if let Type::Summary(most) = family.kind { most + 1 } else { 1 };
                (0..repeats).for_each(|_| counts.observe(family, &labels, 1e7, second(0)));
            }
            counts.series.iter_mut().for_each(|count| count.buckets.fill(999_999));
            let bytes = counts.to_item(family.name).body.len();
            assert!(counts.series.len() <= MOST_SERIES && bytes < 350_000, "{}: {bytes}", family.name);
        }
    }

    #[test]
    fn at_the_limit_the_series_that_has_been_still_longest_goes() {
        let mut counts = Counts::default();
        for (time, number) in (0..).zip((0..MOST_SERIES).chain([0, MOST_SERIES])) {
            counts.observe(&NODES_CREATED, &[&*number.to_string(), "a"], 0.0, second(time));
        }
        let count_of = |pool: &str| counts.series.iter().find(|it| it.labels[0] == pool).map(|it| it.count);
        assert_eq!([count_of("0"), count_of("1"), count_of("2"), count_of("500")], [Some(2), None, Some(1), Some(1)]);
    }

    #[test]
    fn a_bucket_holds_what_equals_its_bound() {
        let mut counts = Counts::default();
        for seconds in [-3.0, 1.0, 1.5, 4.0] {
            counts.observe(&CLAIM_TERMINATION, &["pool"], seconds, second(0));
        }
        assert_eq!((&counts.series[0].buckets[..], counts.series[0].sum()), (&[2, 1, 1][..], 6.5));
    }

    #[test]
    fn quantiles_go_by_the_last_ten_minutes() {
        let mut counts = Counts::default();
        counts.observe(&POD_STARTUP, NO_LABELS, 99.0, second(0));
        (1..=10).for_each(|seconds| counts.observe(&POD_STARTUP, NO_LABELS, seconds.into(), second(300)));
        let at = |now| [0.0, 0.5, 0.9, 1.0].map(|rank| counts.series[0].quantile(rank, second(now)));
        assert_eq!((at(599)[3], at(600)), (99.0, [1.0, 5.0, 9.0, 10.0]));
        assert!(at(900).iter().all(|quantile| quantile.is_nan()));
    }
}
