//! Builds a report from a snapshot and the planner's decisions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tenon_api::node_pool::DisruptionReason;
use tenon_api::resources::CPU;
use tenon_api::{DiskSizes, Extras};
use tenon_machines::over_baseline;
use tenon_planner::{Disruption, Move, Options, Plan, PlannedNode, Relocation, Snapshot};

use super::commitments;
use super::data::{BeforeAndAfter, Drifted, HOURS_A_MONTH, Kept, Relocated, Removal, Report, Unschedulable};
use super::loss::{self, PoolSpreadPolicies};
use super::node::{Node, PodName, extras_of, price_of, round_price, unpriced};

/// Gathers plans into one report, starting from the cluster as it is.
pub struct Builder {
    report: Report,
    existing: BTreeMap<String, Kept>,
    names: HashSet<String>,
    launched: BTreeMap<String, usize>,
    policies: PoolSpreadPolicies,
    extras_by_pool: BTreeMap<String, (Extras, DiskSizes)>,
    /// The cluster before the plan, and the plan's new nodes. They are kept only if there are commitments.
    for_commitments: Option<(Snapshot, Options, Vec<PlannedNode>)>,
}

impl Builder {
    pub fn new(snapshot: &Snapshot, prices_are_estimates: bool) -> Self {
        let mut report = Report { prices_are_estimates, ..Report::default() };
        let mut existing = BTreeMap::new();
        let (managed, unmanaged): (Arc<str>, Arc<str>) = ("no move was found".into(), "no NodePool manages it".into());
        for given in snapshot.nodes() {
            let node = Node::existing(given, snapshot);
            if given.leaving {
                let (reason, saving_per_hour) = ("it is already being removed".to_owned(), price_of([&node]));
                let saving_is_complete = node.price_per_hour.is_some();
                report.remove.push(Removal { node, reason, cause: None, saving_per_hour, saving_is_complete });
            } else {
                let reason = match (&given.managed, &node.node_pool) {
                    (Some(_), _) => Arc::clone(&managed),
                    (None, Some(_)) => "it is another controller's, such as EKS Auto Mode's".into(),
                    (None, None) => Arc::clone(&unmanaged),
                };
                existing.insert(given.name.clone(), Kept { node, new_pods: Vec::new(), reason });
            }
        }
        let names = snapshot.nodes().map(|node| node.name.clone()).collect();
        let extras_by_pool = snapshot.pools().iter().map(|pool| {
            let name = &pool.object.metadata.name;
            (name.clone(), (pool.extras(), snapshot.disk_sizes_in(name).cloned().unwrap_or_default()))
        });
        Self {
            report,
            existing,
            names,
            launched: BTreeMap::new(),
            policies: PoolSpreadPolicies::new(snapshot),
            extras_by_pool: extras_by_pool.collect(),
            for_commitments: None,
        }
    }

    pub fn with_commitments(self, snapshot: &Snapshot, options: &Options) -> Self {
        let has_any = !options.commitments.all().is_empty();
        Self { for_commitments: has_any.then(|| (snapshot.clone(), options.clone(), Vec::new())), ..self }
    }

    /// Returns the names that the plan's new nodes have in the report.
    pub fn add_plan(&mut self, plan: &Plan, replaces: &[String]) -> Vec<String> {
        let names: Vec<String> = plan.nodes.iter().map(|node| self.next_name(&node.pool)).collect();
        let nodes = plan.nodes.iter().zip(&names).map(|(node, name)| Node::planned(node, name.clone(), replaces));
        self.report.nodes.extend(nodes);
        if let Some((.., launched)) = &mut self.for_commitments {
            launched.extend_from_slice(&plan.nodes);
        }
        for assignment in &plan.existing {
            if let Some(kept) = self.existing.get_mut(&assignment.node) {
                for pod in &assignment.pods {
                    kept.node.add_pod(pod);
                }
                kept.new_pods.extend(assignment.pods.iter().cloned().map(PodName));
            } else if let Some(new) = self.report.nodes.iter_mut().find(|node| node.name == assignment.node) {
                for pod in &assignment.pods {
                    new.add_pod(pod);
                }
            }
        }
        self.report.unschedulable.extend(
            (plan.unschedulable.iter())
                .map(|left| Unschedulable { pod: PodName(Arc::clone(&left.pod)), reason: Arc::clone(&left.reason) }),
        );
        names
    }

    fn next_name(&mut self, pool: &str) -> String {
        let count = self.launched.entry(pool.to_owned()).or_default();
        loop {
            *count += 1;
            let name = format!("{pool}-{count}");
            if self.names.insert(name.clone()) {
                return name;
            }
        }
    }

    pub fn add_disruption(&mut self, disruption: &Disruption) {
        if let Some(relocation) = &disruption.relocation {
            self.add_relocation(relocation);
        }
        for step in &disruption.moves {
            self.add_move(step);
        }
        for found in &disruption.drifted {
            let (reason, message) = (found.drift.reason.clone(), found.drift.message.clone());
            self.report.drifted.push(Drifted { node: found.node.clone(), reason, message });
        }
        for stays in &disruption.kept {
            if let Some(kept) = self.existing.get_mut(&stays.node) {
                kept.reason = Arc::clone(&stays.reason);
            }
        }
    }

    fn add_relocation(&mut self, Relocation { from, explanation, plan, .. }: &Relocation) {
        self.add_plan(plan, &[]);
        for pod in plan.placed() {
            if let Some(kept) = self.existing.get_mut(from) {
                kept.node.remove_pod(pod);
            }
            let (pod, from, reason) = (PodName(Arc::clone(pod)), from.clone(), explanation.clone());
            self.report.relocate.push(Relocated { pod, from, reason });
        }
    }

    fn add_move(&mut self, step: &Move) {
        self.add_plan(&step.plan, &step.remove);
        self.remove(&step.remove, &step.explanation, Some(step.reason), |_| step.saving);
    }

    pub fn add_forced_removal(&mut self, node: &str, reason: &str) {
        self.remove(&[node.to_owned()], reason, None, |price| price);
    }

    /// Removes these nodes, and counts all the new nodes so far as their replacements.
    pub fn remove_repacked(&mut self, remove: &[String]) {
        let added = price_of(&self.report.nodes);
        self.remove(remove, "every pod is planned afresh", None, |removed| removed - added);
    }

    fn remove(&mut self, names: &[String], reason: &str, cause: Option<DisruptionReason>, saving: impl Fn(f64) -> f64) {
        let nodes: Vec<Node> = names.iter().filter_map(|name| Some(self.existing.remove(name)?.node)).collect();
        let (total, count) = (price_of(&nodes), nodes.len() as f64);
        let saving_is_complete = unpriced(&nodes).is_empty();
        self.report.remove.extend(nodes.into_iter().map(|node| {
            let share = if total > 0.0 { price_of([&node]) / total } else { 1.0 / count };
            Removal {
                node,
                reason: reason.to_owned(),
                cause,
                saving_per_hour: round_price(saving(total) * share),
                saving_is_complete,
            }
        }));
    }

    pub fn finish(self) -> Report {
        let mut report = Report { keep: self.existing.into_values().collect(), ..self.report };
        report.unschedulable.sort_by(|a, b| a.pod.0.key.cmp(&b.pod.0.key));
        let kept = report.keep.iter_mut().map(|kept| &mut kept.node);
        for node in kept.chain(report.remove.iter_mut().map(|removal| &mut removal.node)).chain(&mut report.nodes) {
            node.add_extras(&self.extras_by_pool);
        }
        let (before, after) = (extras_of(report.nodes_before()), extras_of(report.nodes_after()));
        report.cluster_extras_per_hour = BeforeAndAfter { before, after };
        let warnings =
            report.nodes.iter().filter_map(|node| over_baseline(node.instance_type.as_ref()?, node.requests.get(CPU)));
        report.burstable_warnings = warnings.collect();
        report.price_per_hour = price_of(&report.nodes);
        report.price_per_month = (report.price_per_hour * HOURS_A_MONTH * 100.0).round() / 100.0;
        let (before, after) = (price_of(report.nodes_before()), price_of(report.nodes_after()));
        report.cluster_price_per_hour = BeforeAndAfter { before, after };
        report.unpriced_nodes =
            BeforeAndAfter { before: unpriced(report.nodes_before()), after: unpriced(report.nodes_after()) };
        if let Some((snapshot, options, launched)) = &self.for_commitments {
            commitments::add_to(&mut report, snapshot, options, launched);
        }
        let (worst_loss, stacked_services) = loss::assess(&report.nodes_after().collect::<Vec<_>>(), &self.policies);
        Report { worst_loss, stacked_services, ..report }
    }
}
