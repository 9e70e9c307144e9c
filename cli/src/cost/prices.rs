//! What each node costs in full: its instance and its extras, less what the commitments take off.

use tenon_api::{CapacityType, Commitment, Commitments, labels};
use tenon_planner::{Snapshot, coverage};

use crate::report::Builder;
use crate::report::node::Node;
use crate::sources::Loaded;

pub struct Prices {
    /// In order of name.
    pub nodes: Vec<PricedNode>,
    /// Each commitment's name, and what is paid for it and not used, in dollars an hour.
    pub unused: Vec<(String, f64)>,
}

pub struct PricedNode {
    pub node: Node,
    /// The part of its instance's price that no commitment covers.
    uncovered: f64,
    /// What the commitments pay for the rest.
    committed: f64,
}

impl PricedNode {
    /// In dollars an hour. A node whose instance has no price has none, as in a plan.
    pub fn price(&self) -> Option<f64> {
        let extras = self.node.extras_per_hour.map_or(0.0, |extras| extras.total());
        self.node.price_per_hour.map(|_| self.uncovered + self.committed + extras)
    }

    /// As in the planner, a node that is leaving uses no commitment.
    fn can_use(&self, commitment: &Commitment, snapshot: &Snapshot) -> bool {
        let Node { name, instance_type, zone, capacity_type, price_per_hour, .. } = &self.node;
        let is_plain = snapshot.node(name).is_some_and(|node| {
            let has = |key: &str, value: &str| node.labels.get(key).is_some_and(|own| own == value);
            !(node.leaving || has(labels::OS, "windows") || has(labels::TENANCY, "dedicated"))
        });
        let share = |(name, price)| commitment.share_for(name, zone.as_deref().unwrap_or_default(), price);
        is_plain
            && capacity_type.as_deref().is_none_or(|kind| kind == CapacityType::OnDemand.as_str())
            && instance_type.as_deref().zip(*price_per_hour).and_then(share).is_some()
    }
}

pub fn of(loaded: &Loaded) -> Prices {
    let report = Builder::new(&loaded.snapshot, loaded.catalog.estimated).finish();
    let nodes = report.keep.into_iter().map(|kept| kept.node).chain(report.remove.into_iter().map(|gone| gone.node));
    let priced = |node: Node| PricedNode { uncovered: node.price_per_hour.unwrap_or(0.0), committed: 0.0, node };
    let mut nodes: Vec<PricedNode> = nodes.map(priced).collect();
    nodes.sort_by(|a, b| a.node.name.cmp(&b.node.name));
    let unused = spread_commitments(loaded, &mut nodes);
    Prices { nodes, unused }
}

/// The planner says how much each commitment covers. That is spread evenly over the nodes that could use it, so that
/// no team's cost depends on which of them AWS picks.
fn spread_commitments(Loaded { snapshot, options, .. }: &Loaded, nodes: &mut [PricedNode]) -> Vec<(String, f64)> {
    let active = options.commitments.active_at(options.now);
    let (mut so_far, mut covered_before, mut unused) = (options.clone(), 0.0, Vec::new());
    for (index, commitment) in active.all().iter().enumerate() {
        // A part of a valid list is valid.
        so_far.commitments = Commitments::try_from(active.all()[..=index].to_vec()).unwrap_or_default();
        let coverage = coverage(snapshot, &so_far, &[], &[]);
        let covered = coverage.covered - std::mem::replace(&mut covered_before, coverage.covered);
        let users: Vec<_> = nodes.iter_mut().filter(|node| node.can_use(commitment, snapshot)).collect();
        let open: f64 = users.iter().map(|node| node.uncovered).sum();
        let mut used = 0.0;
        if open > 0.0 {
            used = commitment.price_per_hour * coverage.used.last().copied().unwrap_or(0.0);
            for node in users {
                node.committed += used * node.uncovered / open;
                node.uncovered *= (1.0 - covered / open).max(0.0);
            }
        }
        unused.push((commitment.name.clone(), commitment.price_per_hour - used));
    }
    unused
}
