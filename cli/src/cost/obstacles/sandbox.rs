//! A copy of the cluster in which every wait is over, and moves are carried out at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_api::k8s::Pod;
use tenon_api::node_pool::{Budget, DisruptionReason};
use tenon_api::{CapacityType, NodePool};
use tenon_planner::{
    Managed, Options, Plan, PlannedNode, Pool, Snapshot, SnapshotNode, coverage, disrupt_around_buffers, provision,
};

use crate::cost::data::{Finding, Monthly, Obstacle};
use crate::cost::paper;
use crate::output::printable;
use crate::report::HOURS_A_MONTH;

#[derive(Clone)]
pub struct Sandbox {
    pub snapshot: Snapshot,
    pub options: Options,
    /// The cluster before any move.
    given: Arc<Snapshot>,
    launches: usize,
}

/// What some change to the sandbox has brought.
#[derive(Default)]
pub struct Outcome {
    /// In dollars an hour.
    pub saving: f64,
    pub is_complete: bool,
    /// The instance type of each node that it has added, marked if it is spot.
    pub launched: Vec<String>,
}

/// A budget of no nodes and no schedule stops consolidation for good. Any other only sets its pace.
pub fn forbids_consolidation(budget: &Budget) -> bool {
    let applies = [DisruptionReason::Empty, DisruptionReason::Underutilized].map(|reason| budget.applies_to(reason));
    budget.schedule.is_none() && budget.allowed(1) == Ok(0) && applies.contains(&true)
}

pub fn offering_of(PlannedNode { choice, .. }: &PlannedNode) -> String {
    let spot = if choice.offering.capacity_type == CapacityType::Spot { " spot" } else { "" };
    format!("{}{spot}", choice.offering.instance_type)
}

impl Sandbox {
    pub fn new(snapshot: Snapshot, mut options: Options) -> Self {
        // No relocation starts while one is under way, and this one is from no node.
        options.relocating_from = Some(String::new());
        let mut sandbox = Self { given: Arc::new(snapshot.clone()), snapshot, options, launches: 0 };
        sandbox.edit_pools(|pool| pool.spec.disruption.budgets.retain(forbids_consolidation));
        // Drift would put replacements that save nothing among the moves.
        sandbox.edit_nodes(|_, managed| {
            (managed.last_pod_event, managed.pool_hash, managed.cloud_drift, managed.expires_at) = Default::default();
        });
        sandbox.finish_what_is_under_way();
        sandbox
    }

    fn finish_what_is_under_way(&mut self) {
        let plan = provision(&self.snapshot, &self.options);
        let leaving: Vec<String> = self.snapshot.nodes().filter(|it| it.leaving).map(|it| it.name.clone()).collect();
        self.carry_out(&plan, &leaving);
        plan.unschedulable.iter().for_each(|left| self.snapshot.remove_pod(&left.pod.key));
    }

    /// Returns the names of the new nodes.
    fn carry_out(&mut self, plan: &Plan, remove: &[String]) -> Vec<String> {
        let numbered = plan.nodes.iter().zip(self.launches + 1..);
        let names: Vec<String> = numbered.map(|(node, number)| format!("new {} node {number}", node.pool)).collect();
        self.launches += names.len();
        paper::carry_out(&mut self.snapshot, plan, &mut names.iter().cloned());
        remove.iter().for_each(|name| paper::remove_node(&mut self.snapshot, name));
        names
    }

    pub fn edit_pools(&mut self, edit: impl Fn(&mut NodePool)) {
        let mut pools = self.snapshot.pools().to_vec();
        pools.iter_mut().for_each(|pool| edit(&mut pool.object));
        self.snapshot.set_pools(pools);
    }

    pub fn edit_nodes(&mut self, edit: impl Fn(&str, &mut Managed)) {
        let edited = self.snapshot.nodes().filter_map(|node| {
            let mut managed = node.managed.clone()?;
            edit(&node.name, &mut managed);
            (node.managed.as_ref() != Some(&managed)).then(|| SnapshotNode { managed: Some(managed), ..node.clone() })
        });
        edited.collect::<Vec<_>>().into_iter().for_each(|node| self.snapshot.set_node(node));
    }

    fn pool(&self, name: &str) -> Option<&Pool> {
        self.snapshot.pools().iter().find(|pool| pool.object.metadata.name == name)
    }

    /// The nodes that Tenon could replace with cheaper ones. A static pool keeps its number whatever the pods need.
    pub fn nodes(&self) -> impl Iterator<Item = (&SnapshotNode, &NodePool)> {
        let with_pool =
            self.snapshot.nodes().filter_map(|node| Some((node, &self.pool(&node.managed.as_ref()?.pool)?.object)));
        with_pool.filter(|(_, pool)| pool.spec.replicas.is_none())
    }

    fn extras_in(&self, pool: &str) -> f64 {
        self.pool(pool).map_or(0.0, |pool| pool.extras().total())
    }

    /// With its extras, and nothing if it is unknown.
    pub fn price_of(&self, node: &SnapshotNode) -> f64 {
        let priced = self.snapshot.node_price(&node.name).zip(node.managed.as_ref());
        priced.map_or(0.0, |(price, managed)| {
            price + self.extras_in(&managed.pool) + self.snapshot.added_disk_price(&node.labels)
        })
    }

    /// What the pools' nodes and these launches cost beyond the commitments, in dollars an hour.
    pub fn bill_with(&self, launches: &[PlannedNode]) -> f64 {
        let existing = self.snapshot.nodes().map(|node| self.price_of(node));
        let planned =
            launches.iter().map(|node| node.choice.price + self.extras_in(&node.pool) + node.added_disk_price());
        existing.chain(planned).sum::<f64>() - coverage(&self.snapshot, &self.options, &[], launches).covered
    }

    /// Carries out the planner's moves, until it finds none or has made this many passes.
    pub fn consolidate(&mut self, passes: usize) -> Outcome {
        let (before, mut is_complete, mut launched) = (self.bill_with(&[]), false, BTreeMap::new());
        for _ in 0..passes {
            let moves = disrupt_around_buffers(&mut self.snapshot, &self.options).moves;
            is_complete = moves.is_empty();
            if is_complete {
                break;
            }
            for step in moves {
                let names = self.carry_out(&step.plan, &step.remove);
                launched.extend(names.into_iter().zip(step.plan.nodes.iter().map(offering_of)));
            }
        }
        launched.retain(|name, _| self.snapshot.node(name).is_some());
        Outcome { saving: before - self.bill_with(&[]), is_complete, launched: launched.into_values().collect() }
    }

    /// The node that the pod was on before any move.
    pub fn home_of(&self, pod: &Pod) -> Option<&String> {
        self.given.pod(&pod.key)?.node_name.as_ref()
    }

    /// `outcome` is `None` if lifting the obstacles was not tried. Nodes that exist only here are not named.
    pub fn finding<'n>(
        &self,
        mut obstacles: Vec<Obstacle>,
        nodes: impl IntoIterator<Item = &'n String>,
        outcome: Option<Outcome>,
    ) -> Finding {
        for Obstacle { object, detail, .. } in &mut obstacles {
            (*object, *detail) = (printable(object), printable(detail));
        }
        let nodes: BTreeSet<&String> = nodes.into_iter().filter(|name| self.given.node(name).is_some()).collect();
        let saving_per_month = outcome.as_ref().map(|outcome| Monthly::nearest(outcome.saving * HOURS_A_MONTH));
        let Outcome { is_complete, mut launched, .. } = outcome.unwrap_or_default();
        launched.sort();
        let mut alike: Vec<&[String]> = launched.chunk_by(String::eq).collect();
        alike.sort_by_key(|same| std::cmp::Reverse(same.len()));
        Finding {
            obstacles,
            nodes: nodes.iter().map(|name| printable(name)).collect(),
            saving_per_month,
            saving_is_complete: is_complete && nodes.iter().all(|name| self.given.node_price(name).is_some()),
            replacements: alike.into_iter().map(|same| printable(&same[0])).collect(),
        }
    }
}
