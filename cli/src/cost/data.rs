//! The report as the user gets it. The serialized keys are a public format: add to them, and change none.
//!
//! Every text in it has its control characters spelt out, so that no format can drive a terminal.

use serde::{Serialize, Serializer};
use tenon_planner::weights::Weights;

/// A number with a fixed count of decimals, held as a whole number so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fixed<const DECIMALS: u32>(pub u64);

pub type Hourly = Fixed<4>;
pub type Monthly = Fixed<2>;
pub type Percent = Fixed<1>;

impl<const DECIMALS: u32> Fixed<DECIMALS> {
    const SCALE: f64 = 10_u32.pow(DECIMALS) as f64;

    pub fn nearest(value: f64) -> Self {
        Self((value * Self::SCALE).round() as u64)
    }

    pub fn value(self) -> f64 {
        self.0 as f64 / Self::SCALE
    }
}

impl<const DECIMALS: u32> std::fmt::Display for Fixed<DECIMALS> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.*}", DECIMALS as usize, self.value())
    }
}

impl<const DECIMALS: u32> Serialize for Fixed<DECIMALS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.value())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CostReport {
    pub by: String,
    pub rows: Vec<Row>,
    pub total: Total,
    /// This is `None` if the search was turned off.
    pub savings: Option<Savings>,
    pub notes: Vec<Note>,
    pub weights: Weights,
    /// Whether pods without a node were put where a plan would put them.
    pub is_planned: bool,
    pub prices_are_estimates: bool,
}

/// Rows are printed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RowKind {
    Pods,
    Unlabelled,
    DaemonSets,
    Idle,
    UnusedCommitment,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub kind: RowKind,
    /// This is `None` in a row that stands for the whole cluster.
    pub name: Option<String>,
    pub pods: usize,
    /// How many of them are on nodes without a price.
    pub unpriced_pods: usize,
    pub cpu: Fixed<3>,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Fixed<3>,
    pub gpus: Fixed<3>,
    pub cost_per_hour: Hourly,
    pub cost_per_month: Monthly,
    pub percent: Percent,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    pub nodes: usize,
    pub unpriced_nodes: usize,
    pub cost_per_hour: Hourly,
    pub cost_per_month: Monthly,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Savings {
    /// The nodes of Tenon's pools, which are all that the search looks at.
    pub nodes: usize,
    /// What consolidation saves with every obstacle in place.
    pub unhindered_per_month: Monthly,
    /// Whether it had then run out of moves.
    pub is_settled: bool,
    pub findings: Vec<Finding>,
}

/// One obstacle, or several that save something only if all are lifted.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub obstacles: Vec<Obstacle>,
    pub nodes: Vec<String>,
    /// This is `None` if it was not among those priced.
    pub saving_per_month: Option<Monthly>,
    /// This is false if more might be saved: moves were still being found, or a node had no price.
    pub saving_is_complete: bool,
    /// What would be launched in the nodes' place, the most frequent first.
    pub replacements: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    /// The kind and name of the object to change.
    pub object: String,
    pub detail: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ObstacleKind {
    PodDisruptionBudget,
    DoNotDisruptPod,
    DoNotDisruptNode,
    PoolDisruption,
    PoolRequirement,
    PodRequirement,
}

#[derive(Serialize)]
pub struct Note {
    pub kind: &'static str,
    pub message: String,
    /// Every node or pod that it is about. The message names only a few.
    pub names: Vec<String>,
}
