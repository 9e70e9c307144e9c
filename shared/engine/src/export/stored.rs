//! The series of the counters, histograms and summaries in the table.

use super::sources::Sources;
use crate::series::{Family, Part, QUANTILES, Scrape, Type, stored_families, tenon};
use crate::state::counting::{NEVER_JOINED, NO_CAPACITY, REFUSED, SPREAD};
use crate::state::record::claim::EndReason;
use crate::state::record::counts::Count;

/// How many seconds a series outlives its pool, so that its last change is seen.
const AFTERLIFE: i64 = 3600;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>) {
    for family in stored_families() {
        let pool_label = family.labels.iter().position(|name| name.ends_with("nodepool"));
        let is_alive = |count: &&Count| {
            let pool = pool_label.map(|index| &count.labels[index]).filter(|pool| !pool.is_empty());
            pool.is_none_or(|pool| sources.view.pool(pool).is_some()) || count.at > sources.now.as_second() - AFTERLIFE
        };
        let counts = sources.record.counters.stored(family).into_iter();
        for count in counts.flat_map(|counts| counts.series_of(family)).filter(is_alive) {
            add_count(scrape, family, count, sources);
        }
    }
    add_zeros(scrape, sources);
}

fn add_count(scrape: &mut Scrape, family: &'static Family, count: &Count, sources: &Sources<'_>) {
    let labels: Vec<&str> = count.labels.iter().map(String::as_str).collect();
    let mut add = |part, value| scrape.add_part(family, &labels, part, value);
    match family.kind {
        Type::Gauge => return,
        Type::Counter => return add(Part::Value, count.count as f64),
        Type::Total => return add(Part::Value, count.sum()),
        Type::Histogram(bounds) => {
            let mut below = 0.0;
            for index in 0..bounds.len() {
                below += count.buckets.get(index).map_or(0.0, |observations| *observations as f64);
                add(Part::Bucket(index), below);
            }
            add(Part::Bucket(bounds.len()), count.count as f64);
        }
        Type::Summary(_) => {
            for (index, rank) in QUANTILES.into_iter().enumerate() {
                add(Part::Quantile(index), count.quantile(rank, sources.now));
            }
        }
    }
    add(Part::Sum, count.sum());
    add(Part::Count, count.count as f64);
}

/// `increase` misses the first event of a counter that starts at one.
fn add_zeros(scrape: &mut Scrape, sources: &Sources<'_>) {
    scrape.add(&tenon::PASS_FAILURES, &[], 0.0);
    for pool in sources.view.pools().map(|pool| &*pool.metadata.name) {
        scrape.add(&tenon::LAUNCHES, &[pool], 0.0);
        scrape.add(&tenon::MOVE_SAVINGS, &[pool], 0.0);
        scrape.add(&tenon::EVICTIONS, &[pool, SPREAD], 0.0);
        for reason in [NO_CAPACITY, REFUSED, NEVER_JOINED] {
            scrape.add(&tenon::LAUNCH_FAILURES, &[pool, reason], 0.0);
        }
        for reason in EndReason::OF_INSTANCES {
            scrape.add(&tenon::TERMINATIONS, &[pool, reason.label()], 0.0);
            scrape.add(&tenon::EVICTIONS, &[pool, reason.label()], 0.0);
        }
    }
}
