//! A plan as the user gets it. The serialized keys are a public format: add to them, and change none.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use tenon_api::node_pool::DisruptionReason;
use tenon_api::replicas::Stacked;

use super::loss::WorstLoss;
use super::node::{Node, PodName};
use crate::cluster::skipped::Skipped;
use crate::output::{counted, some_of};

/// A month is a twelfth of a year, as on AWS's price lists.
pub const HOURS_A_MONTH: f64 = 730.0;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The nodes to launch.
    pub nodes: Vec<Node>,
    pub remove: Vec<Removal>,
    /// Replicas of stacked services that are evicted from a node that stays.
    pub relocate: Vec<Relocated>,
    /// Every node that is to be replaced, now or later.
    pub drifted: Vec<Drifted>,
    pub unschedulable: Vec<Unschedulable>,
    /// The price of the nodes to launch.
    pub price_per_hour: f64,
    pub price_per_month: f64,
    pub keep: Vec<Kept>,
    /// This leaves out the nodes whose price is unknown.
    pub cluster_price_per_hour: BeforeAndAfter<f64>,
    /// What the pools' nodes cost beside their instances.
    pub cluster_extras_per_hour: BeforeAndAfter<f64>,
    /// The part of `cluster_price_per_hour` that the commitments pay for.
    pub cluster_covered_per_hour: BeforeAndAfter<f64>,
    pub commitments: Vec<CommitmentUse>,
    pub burstable_warnings: BTreeSet<String>,
    pub prices_are_estimates: bool,
    /// The nodes that `cluster_price_per_hour` leaves out.
    pub unpriced_nodes: BeforeAndAfter<Vec<String>>,
    pub pool_is_assumed: bool,
    pub skipped: Vec<Skipped>,
    pub worst_loss: WorstLoss,
    pub stacked_services: Vec<Stacked>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitmentUse {
    pub name: String,
    pub price_per_hour: f64,
    pub used_per_hour: BeforeAndAfter<f64>,
    pub wasted_per_hour: BeforeAndAfter<f64>,
}

#[derive(Default, Serialize)]
pub struct BeforeAndAfter<T> {
    pub before: T,
    pub after: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    /// The node as it will be once the plan is carried out.
    #[serde(flatten)]
    pub node: Node,
    pub new_pods: Vec<PodName>,
    pub reason: Arc<str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    #[serde(serialize_with = "by_name")]
    pub node: Node,
    pub reason: String,
    /// This is `None` for a node that was already being removed, for a sleeping pool's node, and under `--repack`.
    pub cause: Option<DisruptionReason>,
    /// The node's share of what its move saves, in proportion to its price.
    pub saving_per_hour: f64,
    /// This is false if the move removes a node of unknown price, which the saving then counts as free.
    pub saving_is_complete: bool,
}

#[derive(Serialize)]
pub struct Relocated {
    pub pod: PodName,
    pub from: String,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Drifted {
    pub node: String,
    pub reason: String,
    pub message: String,
}

#[derive(Serialize)]
pub struct Unschedulable {
    pub pod: PodName,
    pub reason: Arc<str>,
}

fn by_name<S: Serializer>(node: &Node, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&node.name)
}

/// Marks an estimate with a tilde.
pub fn dollars(amount: f64, decimals: usize, is_estimate: bool) -> String {
    let sign = if amount < 0.0 { "-" } else { "" };
    let mut digits = format!("{:.decimals$}", amount.abs());
    let whole = digits.find('.').unwrap_or(0);
    for at in (1..whole).rev().filter(|at| (whole - at) % 3 == 0) {
        digits.insert(at, ',');
    }
    format!("{}{sign}${digits}", if is_estimate { "~" } else { "" })
}

impl Report {
    pub fn nodes_before(&self) -> impl Iterator<Item = &Node> + Clone {
        self.keep.iter().map(|kept| &kept.node).chain(self.remove.iter().map(|removal| &removal.node))
    }

    pub fn nodes_after(&self) -> impl Iterator<Item = &Node> + Clone {
        self.keep.iter().map(|kept| &kept.node).chain(&self.nodes)
    }

    pub fn drift_heading(&self) -> String {
        format!("Replace {} in all, a few at a time", counted(self.drifted.len(), "drifted node"))
    }

    /// Each drifted node's cause and name.
    pub fn drift_causes(&self) -> impl Iterator<Item = (&str, String)> {
        self.drifted.iter().map(|drifted| (&*drifted.message, drifted.node.clone()))
    }

    pub fn dollars(&self, amount: f64, decimals: usize) -> String {
        dollars(amount, decimals, self.prices_are_estimates)
    }

    pub fn hourly(&self, per_hour: f64) -> String {
        self.dollars(per_hour, 4)
    }

    pub fn monthly(&self, per_hour: f64) -> String {
        self.dollars(per_hour * HOURS_A_MONTH, 2)
    }

    fn about_commitments(&self) -> Vec<String> {
        if self.commitments.is_empty() {
            return Vec::new();
        }
        let committed: f64 = self.commitments.iter().map(|it| it.price_per_hour).sum();
        let (price, covered) = (&self.cluster_price_per_hour, &self.cluster_covered_per_hour);
        let [before, after] = [price.before - covered.before, price.after - covered.after]
            .map(|uncovered| self.hourly(uncovered.max(0.0) + committed));
        let mut lines =
            vec![format!("With the commitments, the instances cost {before} an hour now and {after} after.")];
        for CommitmentUse { name, price_per_hour, used_per_hour, wasted_per_hour } in &self.commitments {
            let [price, used, wasted] =
                [*price_per_hour, used_per_hour.after, wasted_per_hour.after].map(|it| self.hourly(it));
            lines.push(format!("Commitment {name}: {used} of its {price} an hour is used, and {wasted} wasted."));
        }
        lines
    }

    /// Returns the notes that a reader needs in order to trust the prices.
    pub fn caveats(&self) -> Vec<String> {
        let has_prices = self.nodes_before().chain(&self.nodes).any(|node| node.price_per_hour.is_some());
        let estimates = "Prices marked ~ are estimates from a built-in rate card. Give real ones with --prices.";
        let mut caveats = Vec::new();
        let extras = self.cluster_extras_per_hour.after;
        if extras > 0.0 {
            let (hourly, monthly) = (self.hourly(extras), self.monthly(extras));
            caveats.push(format!(
                "The nodes' disks, addresses, monitoring and fees add {hourly} an hour, {monthly} a month."
            ));
        }
        caveats.extend(self.about_commitments());
        caveats.extend(self.burstable_warnings.iter().map(|warning| format!("{warning}.")));
        if self.prices_are_estimates && has_prices {
            caveats.push(estimates.to_owned());
        }
        if !self.unschedulable.is_empty() && !self.remove.is_empty() {
            caveats.push("The price after the plan pays for no pod that cannot be placed.".to_owned());
        }
        let unpriced = &self.unpriced_nodes.before;
        if !unpriced.is_empty() {
            let (count, names) = (counted(unpriced.len(), "node"), some_of(unpriced, 3));
            caveats.push(format!("The totals leave out {count} of unknown price: {names}."));
        }
        if self
            .nodes_before()
            .any(|node| node.price_per_hour.is_none() && node.capacity_type.as_deref() == Some("spot"))
        {
            caveats.push("A spot node's price is a line of --prices whose capacity_type is spot.".to_owned());
        }
        caveats
    }
}
