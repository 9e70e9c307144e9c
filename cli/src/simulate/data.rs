//! What a run gave. This is also the JSON and YAML output. Times are seconds from the story's start.

use serde::Serialize;
use tenon_api::CapacityType;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub seconds: f64,
    /// No figure counts what happens before this.
    pub warm_up_seconds: f64,
    pub boot_seconds: f64,
    pub seed: u64,
    pub prices_are_estimates: bool,
    pub assumptions: Vec<String>,
    /// What the real cluster's nodes cost, if the timeline has them.
    pub recorded: Option<Recorded>,
    #[serde(flatten)]
    pub run: Run,
    #[serde(flatten)]
    pub history: History,
    /// The runs after the first, with the files of `--compare`.
    pub comparisons: Vec<Run>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recorded {
    pub dollars: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commitments: Option<CommitmentBill>,
    pub mean_nodes: f64,
    #[serde(skip)]
    pub price_per_hour: Vec<f64>,
    #[serde(skip)]
    pub nodes: Vec<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub name: String,
    pub summary: Summary,
    /// The pods that wait at the end, for which Tenon can launch nothing.
    pub unschedulable: Vec<Unschedulable>,
    #[serde(skip)]
    pub series: Series,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The instances at their list prices.
    pub dollars: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commitments: Option<CommitmentBill>,
    /// The nodes' disks, public addresses, monitoring and fees.
    pub extras_dollars: f64,
    pub ideal_dollars: f64,
    pub evictions: usize,
    pub launches: usize,
    pub mean_nodes: f64,
    pub pods: usize,
    pub seconds_waited: f64,
    pub longest_wait_seconds: f64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitmentBill {
    /// The commitments, and the instances that they do not cover.
    pub dollars: f64,
    pub committed_dollars: f64,
    /// The part of that which no instance used.
    pub wasted_dollars: f64,
    /// The list price of what they cover.
    pub covered_dollars: f64,
}

#[derive(Serialize)]
pub struct Unschedulable {
    pub pod: String,
    pub reason: String,
}

/// Means over even steps of the whole story.
#[derive(Default)]
pub struct Series {
    pub price_per_hour: Vec<f64>,
    pub ideal_per_hour: Vec<f64>,
    pub nodes: Vec<f64>,
    pub waiting_pods: Vec<f64>,
    pub evictions_so_far: Vec<f64>,
}

#[derive(Serialize)]
pub struct History {
    pub instances: Vec<Instance>,
    pub pods: Vec<Pod>,
    pub evictions: Vec<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub name: String,
    pub node_pool: String,
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    pub price_per_hour: f64,
    pub extras_per_hour: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grown_disk_gib: Option<u32>,
    pub launched: f64,
    pub ended: Option<f64>,
}

#[derive(Serialize)]
pub struct Pod {
    pub workload: String,
    /// The name of its instance.
    pub node: Option<String>,
    pub created: f64,
    pub started: Option<f64>,
    pub ended: Option<f64>,
}

impl Report {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        [&self.run].into_iter().chain(&self.comparisons)
    }
}
