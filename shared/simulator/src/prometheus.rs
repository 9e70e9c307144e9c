//! A Prometheus that takes remote writes, and keeps the last sample of each series.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use tenon_engine::export::PushSettings;
use tenon_engine::ports::remote_write::Sample;

#[derive(Default)]
pub struct Prometheus {
    /// What the functions are deployed with.
    pub settings: PushSettings,
    /// How long a request takes to arrive.
    pub delay: SignedDuration,
    /// The rest of each push is lost, as when a rate limit trips.
    pub most_samples: Option<usize>,
    /// By the series as the text format writes it. One that was marked stale has no value.
    pub latest: BTreeMap<String, (Timestamp, Option<f64>)>,
    pub requests_out_of_order: usize,
    /// The counters that have ever gone down.
    pub resets: Vec<String>,
}

impl Prometheus {
    /// One sample that is out of order fails the whole request.
    pub(crate) fn store(&mut self, samples: &[Sample], time: Timestamp) -> Result<(), String> {
        let taken = samples.iter().take(self.most_samples.unwrap_or(usize::MAX));
        let samples: Vec<_> = taken.map(|sample| (sample.series.to_string(), sample.value)).collect();
        if samples.iter().any(|(series, _)| self.latest.get(series).is_some_and(|(latest, _)| *latest >= time)) {
            self.requests_out_of_order += 1;
            return Err("out of order sample".to_owned());
        }
        for (series, value) in samples {
            let is_counter = ["_total", "_bucket"].iter().any(|suffix| name_of(&series).ends_with(suffix));
            let before = self.latest.insert(series.clone(), (time, value)).and_then(|(_, value)| value);
            if is_counter && value < before {
                self.resets.push(series);
            }
        }
        Ok(())
    }

    /// Adds up the series that are not stale, and have this name and these `NAME="VALUE"` labels.
    pub fn sum(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let is_selected = |series: &str| name_of(series) == name && labels.iter().all(|label| series.contains(label));
        let selected = self.latest.iter().filter(|(series, _)| is_selected(series));
        selected.filter_map(|(_, (_, value))| *value).reduce(|sum, value| sum + value)
    }
}

fn name_of(series: &str) -> &str {
    series.split_once('{').map_or(series, |(name, _)| name)
}
