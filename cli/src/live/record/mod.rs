//! `tenon record`: writes a cluster and a timeline that `tenon simulate` can play.
//!
//! | Module | Job |
//! |---|---|
//! | `watch` | Records a cluster as it runs |
//! | `past` | Records a cluster's past, from the series of kube-state-metrics |
//! | `prometheus` | Asks Prometheus for series |
//! | `recording` | Collects what either sees, and writes the two files |
//! | `manifests` | Strips objects of all but what the simulator needs |

mod manifests;
mod past;
mod prometheus;
mod recording;
mod watch;

use std::path::PathBuf;

use jiff::{Span, SpanRelativeTo, Timestamp};

use self::prometheus::{Matcher, Prometheus, Range};
use self::recording::{CLUSTER_FILE, Recording, TIMELINE_FILE};
use super::api::ClusterArgs;
use crate::error::BadInput;
use crate::progress::Progress;
use crate::{limits, output};

pub const EXAMPLES: &str = "\
Examples:
  tenon record --prometheus http://localhost:9090 --since 7d --output-dir week
  tenon record --for 24h --output-dir day";

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("source").required(true).args(["length", "prometheus"])))]
pub struct Args {
    /// Where to write cluster.json and timeline.csv
    #[arg(long, value_name = "DIRECTORY")]
    output_dir: PathBuf,
    /// Watch the cluster for this long, like 24h. The files are brought up to date every minute
    #[arg(long = "for", value_name = "DURATION", value_parser = seconds)]
    length: Option<i64>,
    /// Read the past from this Prometheus, which scrapes kube-state-metrics. $TENON_PROMETHEUS_TOKEN is sent if set
    #[arg(long, value_name = "URL", requires = "since")]
    prometheus: Option<String>,
    /// How much of the past to read, like 7d
    #[arg(long, value_name = "DURATION", value_parser = seconds, conflicts_with = "length")]
    since: Option<i64>,
    /// When that past ends, like 2030-01-31T22:00:00Z [default: now]
    #[arg(long, value_name = "TIME", conflicts_with = "length")]
    until: Option<Timestamp>,
    /// How often to sample replicas and nodes
    #[arg(long, value_name = "DURATION", value_parser = seconds, default_value = "1m", conflicts_with = "length")]
    step: i64,
    /// Read only the series with this label, where one Prometheus has several clusters. May be repeated
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "length")]
    label: Vec<Matcher>,
    /// Ask Prometheus alone. Without the cluster, a pool is assumed and pods have no placement rules
    #[arg(long, conflicts_with_all = ["length", "context", "kubeconfig"])]
    no_cluster: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

fn seconds(text: &str) -> Result<i64, String> {
    let length = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let seconds = length.map_err(|_| "write a duration like 90s, 30m, 12h or 7d")?.as_secs();
    if (1..=limits::TIMELINE_DAYS * 86_400).contains(&seconds) {
        Ok(seconds)
    } else {
        Err(format!("it must be between 1s and {}d", limits::TIMELINE_DAYS))
    }
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let directory = &args.output_dir;
    recording::prepare(directory)?;
    let recording = match (&args.prometheus, args.since) {
        (Some(url), Some(since)) => args.read_past(url, since).await?,
        _ => watch::record(&args.cluster.connect().await?, args.length.unwrap_or(0), directory).await?,
    };
    recording.write(directory)?;
    recording.warn_of_gaps();
    let (cluster, timeline) = (directory.join(CLUSTER_FILE), directory.join(TIMELINE_FILE));
    let region = recording.region().map(|region| format!(" --region {region}")).unwrap_or_default();
    Ok(output::to_stdout(|out| {
        writeln!(out, "{}", recording.summary())?;
        writeln!(out, "Next: tenon simulate -f {cluster:?} --timeline {timeline:?}{}", output::printable(&region))
    })?)
}

impl Args {
    async fn read_past(&self, url: &str, since: i64) -> anyhow::Result<Recording> {
        let end = self.until.unwrap_or_else(Timestamp::now);
        if self.step > since || since / self.step > limits::RECORDED_STEPS {
            let problem = format_args!("must fit into --since between 1 and {} times", limits::RECORDED_STEPS);
            return Err(BadInput::at("--step", problem).into());
        }
        if !limits::START_TIMES.contains(&end) {
            return Err(BadInput::at("--until", "must lie between the years 2000 and 2200").into());
        }
        let range = Range { start: end.as_second() - since, length: since, step: self.step };
        let prometheus = Prometheus::connect(url, &self.label, range)?;
        let today = if self.no_cluster {
            None
        } else {
            let hint = |error| anyhow::anyhow!("{error:#}; with --no-cluster, Prometheus alone is asked");
            let api = self.cluster.connect().await.map_err(hint)?;
            let _progress = Progress::spinner("Reading the cluster");
            Some(manifests::Today::read(&api).await.map_err(hint)?)
        };
        let _progress = Progress::spinner("Reading Prometheus");
        past::record(prometheus, today).await
    }
}
