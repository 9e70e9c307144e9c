//! Follows each pod and node of a plan, and collects the faults.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::k8s::Pod;
use tenon_api::{CapacityType, GrownDisk, Labels, OfferingKey};

use super::capacity::{FreeCapacity, daemons_on, suits};
use super::changes::{Arrival, Changes};
use super::devices::DeviceCheck;
use super::launches::{CheckedOffering, Launch};
use super::target_nodes::TargetNode;
use super::topology::TopologyCheck;
use crate::ids::NodeId;
use crate::snapshot::GroupMember;
use crate::{Assignment, Fault, LaunchOption, MinValuesPolicy, Options, Plan, PlannedNode, Snapshot};

/// Caches launches by the address of a node's list of options. The entry keeps the list alive, so the address stays
/// unique.
type Launches<'a> =
    FxHashMap<(*const LaunchOption, usize), (Arc<[LaunchOption]>, Result<Rc<Launch<'a>>, String>, Option<String>)>;

type CheckedOfferings<'a> = FxHashMap<OfferingKey, Rc<CheckedOffering<'a>>>;

/// Checks plans one after another, each on top of those that were accepted.
pub(crate) struct Audit<'a> {
    snapshot: &'a Snapshot,
    options: &'a Options,
    accepted: Changes<'a>,
    assigned_pods: FxHashMap<String, Vec<Arc<Pod>>>,
    /// Each set of labels and disk that planned nodes have had, and the offerings checked under them.
    label_sets: Vec<(Rc<Labels>, Option<GrownDisk>, CheckedOfferings<'a>)>,
    launches: Launches<'a>,
    /// A plan may move the pods of this node although the node stays.
    pub relocating_from: Option<NodeId>,
}

impl<'a> Audit<'a> {
    pub fn new(snapshot: &'a Snapshot, options: &'a Options) -> Self {
        let (accepted, assigned_pods, label_sets, launches) = Default::default();
        Self { snapshot, options, accepted, assigned_pods, label_sets, launches, relocating_from: None }
    }

    /// Returns the faults of a plan for the pods of the nodes in `remove`, or for the waiting pods if that is empty.
    pub fn check(&mut self, remove: &[&str], plan: &Plan) -> Vec<Fault> {
        let (changes, mut faults) = self.trace(remove, plan);
        faults.extend(TopologyCheck::faults(self.snapshot, [&self.accepted, &changes]));
        faults.sort_by(|a, b| (&a.node, &a.message).cmp(&(&b.node, &b.message)));
        faults.dedup();
        faults
    }

    pub fn accept(&mut self, remove: &[&str], plan: &Plan) {
        let (changes, _) = self.trace(remove, plan);
        self.accepted.removed.extend(changes.removed);
        changes
            .departures
            .into_iter()
            .for_each(|(group, nodes)| self.accepted.departures.entry(group).or_default().extend(nodes));
        changes
            .arrivals
            .into_iter()
            .for_each(|(group, arrivals)| self.accepted.arrivals.entry(group).or_default().extend(arrivals));
        self.accepted.launched.extend(changes.launched);
        self.accepted.spending = changes.spending;
        plan.existing
            .iter()
            .for_each(|to| self.assigned_pods.entry(to.node.clone()).or_default().extend(to.pods.iter().cloned()));
    }

    pub fn assigned_pods(&self, node: &str) -> &[Arc<Pod>] {
        self.assigned_pods.get(node).map_or(&[], Vec::as_slice)
    }

    /// Returns what the plan changes, and its faults other than those of topology.
    fn trace(&mut self, remove: &[&str], plan: &Plan) -> (Changes<'a>, Vec<Fault>) {
        let mut trace = Trace {
            snapshot: self.snapshot,
            changes: Changes { spending: self.accepted.spending.clone(), ..Changes::default() },
            seen: FxHashSet::default(),
            devices: DeviceCheck::default(),
            relocating_from: self.relocating_from,
        };
        let mut faults = Vec::new();
        let mut note = |node: &str, result: Result<(), String>| {
            if let Err(message) = result {
                faults.push(Fault { node: node.to_owned(), message });
            }
        };
        remove.iter().for_each(|name| note(name, self.remove(name, &mut trace.changes)));
        let mut names = FxHashSet::default();
        for to in &plan.existing {
            note(
                &to.node,
                if names.insert(&to.node) { self.assign(to, &mut trace) } else { Err("it is listed twice".to_owned()) },
            );
        }
        for node in &plan.nodes {
            note(
                &node.name,
                if names.insert(&node.name) {
                    self.launch(node, &mut trace)
                } else {
                    Err("its name is taken".to_owned())
                },
            );
        }
        // These pods have nowhere to go, but will be evicted all the same.
        for left in &plan.unschedulable {
            _ = trace.depart(&left.pod);
        }
        // A static pool replaces its nodes with no plan for their pods.
        for name in remove.iter().filter(|name| !self.is_static(name)) {
            let forgotten = self
                .snapshot
                .pods_on(name)
                .find(|pod| pod.is_reschedulable() && !trace.seen.contains(&Arc::as_ptr(pod)));
            if let Some(pod) = forgotten {
                note(name, Err(format!("the plan says nothing of {}", pod.key)));
            }
        }
        (trace.changes, faults)
    }

    fn is_static(&self, node: &str) -> bool {
        let managed = self.snapshot.node(node).and_then(|node| node.managed.as_ref());
        let pool = managed.and_then(|managed| self.snapshot.node_pools.pool_index(&managed.pool));
        pool.is_some_and(|pool| self.snapshot.pools()[pool].object.spec.replicas.is_some())
    }

    fn remove(&self, name: &str, changes: &mut Changes<'a>) -> Result<(), String> {
        let (id, node) = self.snapshot.nodes.id(name).zip(self.snapshot.node(name)).ok_or("there is no such node")?;
        if node.leaving || self.accepted.removed.contains(&id) || !changes.removed.insert(id) {
            return Err("it is leaving already".to_owned());
        }
        if let Some(managed) = &node.managed {
            changes.spending.release(&managed.pool, &node.capacity);
        }
        for member in self.snapshot.nodes[id].pods.iter().filter(|member| member.pod.is_live()) {
            changes.departures.entry(member.group).or_default().push(id);
        }
        self.assigned_pods(name).first().map_or(Ok(()), |pod| Err(format!("{} is on its way to it", pod.key)))
    }

    fn assign(&self, to: &Assignment, trace: &mut Trace<'a>) -> Result<(), String> {
        let snapshot = self.snapshot;
        let (id, node) = snapshot.nodes.id(&to.node).zip(snapshot.node(&to.node)).ok_or("there is no such node")?;
        let mut slots =
            if node.is_untouched() { snapshot.open_slots_by_class(&snapshot.nodes[id]) } else { BTreeMap::new() };
        let in_slot = |member: &GroupMember| !slots.is_empty() && snapshot.fill_slot(&mut slots, member);
        let target = Rc::new(TargetNode::real(node));
        trace.arrive(&target, &to.pods, in_slot)?;
        if !node.takes_pods() || self.accepted.removed.contains(&id) || trace.changes.removed.contains(&id) {
            return Err("it takes no pods".to_owned());
        }
        trace.devices.on_existing(snapshot, &snapshot.nodes[id], &target, [self.assigned_pods(&to.node), &to.pods])?;
        FreeCapacity::on(snapshot, node, self.assigned_pods(&to.node)).admits(snapshot, &to.pods)
    }

    fn launch(&mut self, node: &PlannedNode, trace: &mut Trace<'a>) -> Result<(), String> {
        let (launch, min_values_fault) = self.options_of(node)?;
        let target = Rc::new(TargetNode {
            name: node.name.clone(),
            variants: Rc::clone(&launch.variants),
            taints: &launch.pool.object.spec.template.spec.taints,
        });
        trace.changes.launched.push(Rc::clone(&target));
        let charged = trace.changes.spending.charge(self.snapshot, node, &launch);
        let paid = trace.changes.spending.pay(self.snapshot, self.options, &launch);
        trace.arrive(&target, &node.pods, |_| false).and(charged).and(paid)?;
        launch.agrees_with(node)?;
        let excused = node.choice.offering.capacity_type == CapacityType::Reserved
            || node.min_values_relaxed && self.options.min_values == MinValuesPolicy::BestEffort;
        if !excused && let Some(fault) = min_values_fault {
            return Err(fault);
        }
        trace
            .devices
            .on_new(self.snapshot, &target, node, |variant| daemons_on(self.snapshot, variant, target.taints))?;
        launch.free.admits(self.snapshot, &node.pods)
    }

    fn options_of(&mut self, node: &PlannedNode) -> Result<(Rc<Launch<'a>>, Option<String>), String> {
        let snapshot = self.snapshot;
        let pool =
            snapshot.node_pools.pool_index(&node.pool).ok_or_else(|| format!("there is no NodePool {}", node.pool))?;
        let set = self
            .label_sets
            .iter()
            .rposition(|(labels, disk, _)| **labels == node.labels && *disk == node.disk)
            .unwrap_or_else(|| {
                self.label_sets.push((Rc::new(node.labels.clone()), node.disk, FxHashMap::default()));
                self.label_sets.len() - 1
            });
        let (labels, _, known) = &mut self.label_sets[set];
        let mut candidate = |LaunchOption { offering, .. }: &LaunchOption| {
            if !known.contains_key(offering) {
                known.insert(
                    offering.clone(),
                    Rc::new(CheckedOffering::new(snapshot, pool, labels, offering, node.disk)?),
                );
            }
            Ok(Rc::clone(&known[offering]))
        };
        let (_, launch, min_values_fault) = self.launches.entry((node.options.as_ptr(), set)).or_insert_with(|| {
            let candidates: Result<Vec<_>, String> = node.options.iter().map(&mut candidate).collect();
            let launch = candidates.and_then(|candidates| Launch::new(&snapshot.pools()[pool], &candidates));
            let min_values_fault = launch.as_ref().ok().and_then(|launch| launch.min_values_fault(&node.labels));
            (Arc::clone(&node.options), launch.map(Rc::new), min_values_fault)
        });
        Ok((launch.clone()?, min_values_fault.clone()))
    }
}

/// Follows the pods of one plan.
struct Trace<'a> {
    snapshot: &'a Snapshot,
    changes: Changes<'a>,
    seen: FxHashSet<*const Pod>,
    devices: DeviceCheck,
    relocating_from: Option<NodeId>,
}

impl<'a> Trace<'a> {
    fn depart(&mut self, pod: &Pod) -> Result<&'a GroupMember, String> {
        let member = self.snapshot.members.get(&pod.key).ok_or_else(|| format!("there is no pod {}", pod.key))?;
        if !self.seen.insert(Arc::as_ptr(&member.pod)) {
            return Err(format!("{} is placed twice", pod.key));
        }
        let from = member.pod.node_name.as_ref().and_then(|name| self.snapshot.nodes.id(name));
        match from.map(|id| (id, self.snapshot.nodes[id].node.as_ref().is_some_and(|node| node.leaving))) {
            None if member.pod.is_provisionable() => {}
            Some((id, _)) if self.changes.removed.contains(&id) => {}
            Some((id, leaving)) if leaving || self.relocating_from == Some(id) => {
                if member.pod.is_live() {
                    self.changes.departures.entry(member.group).or_default().push(id);
                }
            }
            _ => return Err(format!("{} is not waiting for a node", pod.key)),
        }
        Ok(member)
    }

    /// Records every pod that it can, so that one fault hides no other node's.
    fn arrive(
        &mut self,
        target: &Rc<TargetNode<'a>>,
        pods: &[Arc<Pod>],
        mut in_slot: impl FnMut(&GroupMember) -> bool,
    ) -> Result<(), String> {
        let mut verdict = Ok(());
        for pod in pods {
            let member = match self.depart(pod) {
                Ok(member) => member,
                Err(fault) => {
                    verdict = Err(fault);
                    continue;
                }
            };
            let (in_slot, arrivals) = (in_slot(member), self.changes.arrivals.entry(member.group).or_default());
            let known = arrivals.last_mut().filter(|last| Rc::ptr_eq(&last.target, target) && last.in_slot == in_slot);
            if known.is_none() || !pod.volume_claims.is_empty() {
                verdict = verdict.and(suits(self.snapshot, target, &member.pod));
            }
            match known {
                Some(arrival) => arrival.pods += 1,
                None => arrivals.push(Arrival {
                    target: Rc::clone(target),
                    group: member.group,
                    pods: 1,
                    first: &member.pod.key,
                    in_slot,
                }),
            }
        }
        verdict
    }
}
