//! Sends the series by remote write, beside the loop.
//!
//! Prometheus refuses a sample that is older than the newest of its series. So a sample is dated while its process
//! holds the lease, is never sent twice, and a new holder lets the last push of the one before it land first.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::Duration;
use tokio::task::JoinSet;

use super::detail::Detail;
use crate::ports::clock::Clock;
use crate::ports::remote_write::{RemoteWrite, Sample};
use crate::series::{Scrape, Series};
use crate::time::{millis, minutes, seconds};

/// How long an invocation stays for its last push.
const LAST_PUSH: Duration = seconds(5);
/// Prometheus stops showing a series this long after its last sample, with or without a marker.
const LOOKBACK: Duration = minutes(5);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PushSettings {
    pub interval: Duration,
    pub detail: Detail,
}

impl Default for PushSettings {
    fn default() -> Self {
        Self { interval: minutes(1), detail: Detail::default() }
    }
}

pub(crate) struct Pusher {
    endpoint: Arc<dyn RemoteWrite>,
    clock: Arc<dyn Clock>,
    pub settings: PushSettings,
    due_at: Timestamp,
    /// The series that Prometheus may be showing, each with the time of its last sample.
    shown: BTreeMap<Series, Timestamp>,
    pushed_at: Timestamp,
    /// At most one, which gives the time of its samples if they were stored.
    in_flight: JoinSet<Option<Timestamp>>,
}

impl Pusher {
    pub fn new(endpoint: Arc<dyn RemoteWrite>, clock: Arc<dyn Clock>, settings: PushSettings) -> Self {
        let (due_at, shown, pushed_at, in_flight) = Default::default();
        Self { endpoint, clock, settings, due_at, shown, pushed_at, in_flight }
    }

    /// `inherited` stands in for what the last holder was sending, if that was another process.
    pub fn note_lease_taken(&mut self, inherited: Option<Scrape>) {
        let now = self.clock.now();
        self.due_at = LAST_PUSH.after(now);
        self.shown.extend(inherited.into_iter().flatten().map(|(series, _)| (series, now)));
    }

    pub fn is_due(&self) -> bool {
        self.clock.now() >= self.due_at
    }

    pub fn start(&mut self, scrape: Scrape, time: Timestamp) {
        self.push(scrape, time, self.settings.interval.after(self.clock.now()));
    }

    /// For when the lease has been let go. Lambda freezes the process on return, so no push may outlast this.
    pub async fn finish(&mut self, last: Option<(Scrape, Timestamp)>, deadline: Timestamp) {
        if let Some((scrape, time)) = last {
            self.push(scrape, time, LAST_PUSH.after(self.clock.now()).min(deadline));
            let stored_at = self.in_flight.join_next().await.and_then(Result::ok).flatten();
            self.forget_ended(stored_at);
        }
        self.in_flight = JoinSet::new();
    }

    /// A push that is still out is given up, since this one has newer values and the same markers.
    fn push(&mut self, scrape: Scrape, time: Timestamp, give_up_at: Timestamp) {
        let last = std::mem::take(&mut self.in_flight).try_join_next();
        self.forget_ended(last.and_then(Result::ok).flatten());
        let time = time.max(millis(1).after(self.pushed_at));
        (self.pushed_at, self.due_at) = (time, self.settings.interval.after(self.clock.now()));
        let ended = self.shown.keys().filter(|series| !scrape.contains(series));
        let mut samples: Vec<_> = ended.map(|series| Sample { series: series.clone(), value: None }).collect();
        for (series, value) in scrape {
            self.shown.insert(series.clone(), time);
            samples.push(Sample { series, value: Some(value) });
        }
        // A push that is cut short loses its end, and the alerts rest on Tenon's own few series.
        samples.sort_by_key(|sample| !sample.series.is_tenons());
        let (endpoint, clock) = (self.endpoint.clone(), self.clock.clone());
        self.in_flight.spawn(async move {
            let result = tokio::select! {
                biased;
                result = endpoint.write(&samples, time) => result,
                () = clock.sleep_until(give_up_at) => Err("the endpoint did not take them in time".to_owned()),
            };
            result.inspect_err(|error| tracing::warn!(error, series = samples.len(), "metrics not pushed")).ok()?;
            Some(time)
        });
    }

    /// Forgets the series whose markers were stored at this time, and those that have lapsed by themselves.
    fn forget_ended(&mut self, stored_at: Option<Timestamp>) {
        let now = self.clock.now();
        self.shown.retain(|_, last| Some(*last) >= stored_at && now < LOOKBACK.after(*last));
    }
}
