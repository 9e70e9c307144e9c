//! Asks Prometheus for series, a few hours at a time so that no query is too large for it.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Context;
use http::{Method, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tenon_api::Labels;

use crate::error::BadInput;
use crate::live::api::Api;

const STEPS_IN_A_QUERY: i64 = 360;

/// `NAME="VALUE"`, in PromQL.
#[derive(Clone)]
pub struct Matcher(String);

impl FromStr for Matcher {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_a_name = |name: &str| {
            name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        let pair = text.split_once('=').filter(|(name, _)| is_a_name(name));
        let (name, value) = pair.ok_or("write it like cluster=prod, with only letters, digits and _ in the name")?;
        // A JSON string is a PromQL string too.
        Ok(Self(format!("{name}={}", serde_json::Value::from(value))))
    }
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Range {
    pub start: i64,
    pub length: i64,
    pub step: i64,
}

pub struct Prometheus {
    api: Api,
    matchers: String,
    pub range: Range,
}

#[derive(Deserialize)]
struct Answer {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, String)>,
    value: Option<(f64, String)>,
}

/// The series that have a sample at one step, with their values.
pub type Step<'a> = Vec<(&'a Labels, f64)>;

impl Prometheus {
    pub fn connect(url: &str, matchers: &[Matcher], range: Range) -> anyhow::Result<Self> {
        let is_usable = |uri: &Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.query().is_none()
                && uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
        };
        // The URL is not quoted, since it may have a password in it.
        let problem = "must be like https://HOST[:PORT][/PATH], with no password or query";
        let uri = url.parse().ok().filter(is_usable).ok_or_else(|| BadInput::at("--prometheus", problem))?;
        let token = std::env::var("TENON_PROMETHEUS_TOKEN").ok().filter(|token| !token.is_empty());
        let matchers = matchers.iter().map(|Matcher(text)| &**text).collect::<Vec<_>>().join(",");
        Ok(Self { api: Api::at("Prometheus", uri, token)?, matchers, range })
    }

    /// The metric with the user's labels.
    pub fn select(&self, metric: &str) -> String {
        format!("{metric}{{{}}}", self.matchers)
    }

    pub fn select_where(&self, metric: &str, matcher: &str) -> String {
        format!("{metric}{{{matcher},{}}}", self.matchers)
    }

    async fn ask(&self, endpoint: &str, query: &str, times: String) -> anyhow::Result<Vec<Series>> {
        let path = format!("/api/v1/{endpoint}?{times}&query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
        let text = self.api.call(Method::GET, &path, None).await?;
        let answer: Answer = serde_json::from_str(&text).context("the answer is not that of Prometheus' API")?;
        Ok(answer.data.result)
    }

    /// The first second of each query, and the first after it.
    fn parts(&self) -> impl Iterator<Item = (i64, i64)> {
        let Range { start, length, step } = self.range;
        let size = STEPS_IN_A_QUERY * step;
        (start..start + length).step_by(size as usize).map(move |from| (from, (from + size).min(start + length)))
    }

    /// Calls `take` for every step in turn, with its second since the start.
    pub async fn each_step(&self, query: &str, mut take: impl FnMut(i64, Step<'_>)) -> anyhow::Result<()> {
        let Range { start, step, .. } = self.range;
        for (from, to) in self.parts() {
            let series = self.ask("query_range", query, format!("start={from}&end={}&step={step}", to - 1)).await?;
            let mut steps: BTreeMap<i64, Step<'_>> =
                (from..to).step_by(step as usize).map(|at| (at, Vec::new())).collect();
            for Series { metric, values, .. } in &series {
                for (at, value) in values {
                    // Some servers move the steps to whole multiples of the step.
                    if let Some(((_, samples), value)) = steps.range_mut(*at as i64..).next().zip(number(value)) {
                        samples.push((metric, value));
                    }
                }
            }
            steps.into_iter().for_each(|(at, samples)| take(at - start, samples));
        }
        Ok(())
    }

    /// The greatest value that the metric had in the whole range, for each set of these labels. Two replicas of
    /// kube-state-metrics thus count once.
    pub async fn greatest(&self, metric: &str, labels: &str) -> anyhow::Result<BTreeMap<Labels, f64>> {
        self.greatest_of(labels, |seconds| format!("{}[{seconds}s]", self.select(metric))).await
    }

    /// The time of the series' last sample, to within a step.
    pub async fn last_seen(&self, series: &str, labels: &str) -> anyhow::Result<BTreeMap<Labels, f64>> {
        let step = self.range.step;
        self.greatest_of(labels, |seconds| format!("timestamp({series})[{seconds}s:{step}s]")).await
    }

    async fn greatest_of(&self, labels: &str, over: impl Fn(i64) -> String) -> anyhow::Result<BTreeMap<Labels, f64>> {
        let mut found = BTreeMap::new();
        for (from, to) in self.parts() {
            let query = format!("max by ({labels}) (max_over_time({}))", over(to - from));
            for Series { metric, value, .. } in self.ask("query", &query, format!("time={to}")).await? {
                if let Some(value) = value.and_then(|(_, value)| number(&value)) {
                    found.entry(metric).and_modify(|most: &mut f64| *most = most.max(value)).or_insert(value);
                }
            }
        }
        Ok(found)
    }
}

/// No count, size or time is negative or anywhere near the bound, so sums of them cannot overflow.
fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value| (0.0..1e15).contains(value))
}
