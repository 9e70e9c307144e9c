//! Which of a plan's pods may be bound now.
//!
//! A plan describes the cluster as it will be: aliases stand for the labels that they mean, pods that are going count
//! as gone, and those that are planned count as there. kube-scheduler and the kubelet see the cluster as it is, so each
//! pod is judged once more in their way.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::k8s::{
    InclusionPolicy, NodeSelector, NodeSelectorTerm, ObjectKey, Operator, Pod, PodSpec, TopologySpread,
    WhenUnsatisfiable,
};
use tenon_api::labels::{HOSTNAME, OS};
use tenon_api::requirements::canonical_key;

use super::pod_selector::PodSelector;
use super::target_nodes::{NodeVariant, untolerated_taint};
use crate::amounts::BasicResources;
use crate::ids::{NodeId, PodGroupId};
use crate::snapshot::{PodGroup, zone_labels};
use crate::{Plan, Snapshot, SnapshotNode};

/// Returns the pending pods that a checked plan puts on these nodes and that kube-scheduler would accept there now,
/// each with its node, in an order in which it would. `has_joined` tells a Node from a claim that has none yet.
pub fn bindings<'a>(
    snapshot: &'a Snapshot,
    plan: &'a Plan,
    nodes: &BTreeSet<&str>,
    has_joined: &dyn Fn(&str) -> bool,
) -> Vec<(&'a Arc<Pod>, &'a str)> {
    let mut binder = Binder::new(snapshot, has_joined);
    let mut queues: Vec<Queue<'a>> = Vec::new();
    for to in plan.existing.iter().filter(|to| nodes.contains(&*to.node)) {
        let Some(node) = snapshot.node(&to.node).filter(|node| !binder.nominated.contains(&*node.name)) else {
            continue;
        };
        let bindable = to.pods.iter().filter(|pod| pod.node_name.is_none() && snapshot.can_bind(pod));
        let reaching = bindable.filter(|pod| reaches_volumes(snapshot, pod, node));
        let members: Vec<_> = reaching.filter_map(|pod| snapshot.members.get(&pod.key)).collect();
        for alike in members.chunk_by(|a, b| a.group == b.group) {
            let (id, group) = (alike[0].group, &snapshot.pod_groups[alike[0].group]);
            if kubelet_admits(group, node)
                && binder.meets_anti_affinity(group, node)
                && binder.meets_affinity(group, node)
            {
                let pods = alike.iter().rev().map(|member| &member.pod).collect();
                queues.push(Queue { node, group: id, spreads: binder.spreads_of(group), pods });
            }
        }
    }
    binder.in_turn(queues)
}

/// Returns a test of whether kube-scheduler could put one of the plan's pods on a given node, by preemption if need be.
/// The test is cheap and errs towards yes.
pub fn could_lure<'a>(snapshot: &'a Snapshot, plan: &Plan) -> impl Fn(&str) -> bool + use<'a> {
    let pods = plan.existing.iter().flat_map(|to| &to.pods).chain(plan.nodes.iter().flat_map(|node| &node.pods));
    let easiest_to_place = pods
        .map(|pod| (BasicResources::of(&pod.spec.requests).0, pod.spec.priority))
        .reduce(|one, other| (std::array::from_fn(|index| one.0[index].min(other.0[index])), one.1.max(other.1)));
    move |node| {
        easiest_to_place.zip(snapshot.nodes.named(node)).is_none_or(|((least, priority), entry)| {
            BasicResources(least).fits_in(entry.free())
                || entry.pods.iter().any(|member| member.pod.spec.priority < priority)
        })
    }
}

fn label<'a>(node: &'a SnapshotNode, key: &str) -> Option<&'a str> {
    node.labels.get(key).map(String::as_str)
}

/// Matches the label keys as they are written, without resolving aliases.
fn selects(required: Option<&NodeSelector>, node: &SnapshotNode) -> bool {
    let holds = |term: &NodeSelectorTerm| {
        term.match_expressions.len() + term.match_fields.len() > 0
            && term.match_expressions.iter().all(|one| one.matches(&node.labels))
            && term.match_fields.iter().all(|one| one.operator.admits(&one.values, Some(&node.name)))
    };
    required.is_none_or(|required| required.node_selector_terms.iter().any(holds))
}

fn kubelet_admits(group: &PodGroup, node: &SnapshotNode) -> bool {
    let mut systems = group.spec.binding.os.iter().chain(group.labels.get(OS));
    systems.all(|os| label(node, OS) == Some(os))
        && group.spec.node_selector.iter().all(|(key, value)| label(node, key) == Some(value))
        && selects(group.spec.affinity.node_affinity.required.as_ref(), node)
}

fn reaches_volumes(snapshot: &Snapshot, pod: &Pod, node: &SnapshotNode) -> bool {
    pod.volume_claims.iter().all(|name| {
        let claim = snapshot.volume_claim(&ObjectKey::new(&pod.key.namespace, name));
        claim.and_then(|claim| snapshot.storage.volumes.get(&claim.spec.volume_name)).is_some_and(|volume| {
            let is_within = |(key, values): (&str, Vec<String>)| {
                Operator::In.admits(&values, label(node, key).or_else(|| label(node, canonical_key(key))))
            };
            selects(volume.spec.node_affinity.required.as_ref(), node) && zone_labels(volume).all(is_within)
        })
    })
}

/// Pods of one group for one node. The next to bind is at the end.
struct Queue<'a> {
    node: &'a SnapshotNode,
    group: PodGroupId,
    /// Positions in [`Binder::spreads`].
    spreads: Vec<usize>,
    pods: Vec<&'a Arc<Pod>>,
}

/// A hard spread, with the pods that each of its domains has.
struct Spread<'a> {
    rule: &'a TopologySpread,
    spec: &'a PodSpec,
    /// The groups that the spread counts, sorted.
    counted: Vec<PodGroupId>,
    counts: FxHashMap<&'a str, u32>,
}

impl<'a> Spread<'a> {
    /// Returns the node's domain, if its pods count.
    fn domain_of(&self, node: &'a SnapshotNode) -> Option<&'a str> {
        let by_affinity = self.rule.node_affinity_policy != Some(InclusionPolicy::Ignore);
        let by_taints = self.rule.node_taints_policy == Some(InclusionPolicy::Honor);
        let is_left_out = by_affinity && !NodeVariant::Real(node).suits(self.spec)
            || by_taints && untolerated_taint(&node.taints, &self.spec.tolerations).is_some();
        if is_left_out { None } else { label(node, &self.rule.topology_key) }
    }

    fn add(&mut self, node: &'a SnapshotNode, pods: u32) {
        if let Some(domain) = self.domain_of(node) {
            *self.counts.entry(domain).or_default() += pods;
        }
    }

    fn allows(&self, group: PodGroupId, node: &SnapshotNode) -> bool {
        let has_enough_domains = self.counts.len() >= self.rule.min_domains.unwrap_or(1) as usize;
        let fewest = if has_enough_domains { self.counts.values().min().unwrap_or(&0) } else { &0 };
        let itself = u32::from(self.counted.binary_search(&group).is_ok());
        let count = label(node, &self.rule.topology_key).and_then(|domain| self.counts.get(domain));
        count.is_some_and(|count| count + itself - fewest <= self.rule.max_skew)
    }
}

type Domains<'a> = FxHashSet<&'a str>;

struct Binder<'a, 'j> {
    snapshot: &'a Snapshot,
    has_joined: &'j dyn Fn(&str) -> bool,
    /// Nodes on which kube-scheduler keeps room for a pod that is not bound yet.
    nominated: FxHashSet<&'a str>,
    /// The nodes of the pods that a plan takes as gone: those that are terminating, or whose node is leaving.
    departing: FxHashMap<PodGroupId, Vec<NodeId>>,
    /// The domains that the anti-affinity of those pods closes, by the pods that it selects and its key.
    closed: BTreeMap<(PodSelector<'a>, &'a str), Domains<'a>>,
    /// The domains with a pod that all of the selectors match, among the departing pods or among all.
    occupied: BTreeMap<(Vec<PodSelector<'a>>, &'a str, Among), Rc<Domains<'a>>>,
    spreads: Vec<Spread<'a>>,
    spread_ids: BTreeMap<(PodSelector<'a>, *const TopologySpread), usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Among {
    Departing,
    All,
}

impl<'a, 'j> Binder<'a, 'j> {
    fn new(snapshot: &'a Snapshot, has_joined: &'j dyn Fn(&str) -> bool) -> Self {
        let (nominated, departing, closed, occupied, spreads, spread_ids) = Default::default();
        let mut binder = Self { snapshot, has_joined, nominated, departing, closed, occupied, spreads, spread_ids };
        let leaving = snapshot.nodes.leaving.iter().flat_map(|id| &snapshot.nodes[*id].pods);
        for member in leaving.filter(|member| member.pod.is_live()).chain(&snapshot.terminating_or_nominated) {
            match &member.pod.node_name {
                Some(node) => binder.departing.entry(member.group).or_default().extend(snapshot.nodes.id(node)),
                None => binder.nominated.extend(member.pod.spec.binding.nominated_node.as_deref()),
            }
        }
        for (id, nodes) in &binder.departing {
            let group = &snapshot.pod_groups[*id];
            for term in &group.spec.affinity.pod_anti_affinity.required {
                let closed = binder.closed.entry((PodSelector::of_term(group, term), &term.topology_key)).or_default();
                closed.extend(nodes.iter().filter_map(|id| domain(snapshot, *id, &term.topology_key)));
            }
        }
        binder
    }

    fn occupied(&mut self, queries: Vec<PodSelector<'a>>, key: &'a str, among: Among) -> Rc<Domains<'a>> {
        let (snapshot, departing) = (self.snapshot, &self.departing);
        let domains = self.occupied.entry((queries, key, among)).or_insert_with_key(|(queries, ..)| {
            let nodes_of = |id: PodGroupId| {
                let staying = if among == Among::All { Some(&snapshot.pod_groups[id].placed) } else { None };
                staying.into_iter().flat_map(FxHashMap::keys).chain(departing.get(&id).into_iter().flatten())
            };
            let nodes = PodSelector::selected(snapshot, queries).into_iter().flat_map(nodes_of);
            Rc::new(nodes.filter_map(|id| domain(snapshot, *id, key)).collect())
        });
        Rc::clone(domains)
    }

    /// Anti-affinity holds, both ways, until a pod has ended. The checker has judged it for the pods that stay.
    fn meets_anti_affinity(&mut self, group: &'a PodGroup, node: &SnapshotNode) -> bool {
        let is_in = |key: &str, domains: &Domains<'_>| label(node, key).is_some_and(|value| domains.contains(value));
        let mut own = group.spec.affinity.pod_anti_affinity.required.iter();
        !self.closed.iter().any(|((query, key), domains)| is_in(key, domains) && query.selects(self.snapshot, group))
            && !own.any(|term| {
                let key = &term.topology_key;
                is_in(key, &self.occupied(vec![PodSelector::of_term(group, term)], key, Among::Departing))
            })
    }

    /// Returns true if the pods that its affinity needs are in place, or if it is the first of a set of pods that
    /// select each other.
    fn meets_affinity(&mut self, group: &'a PodGroup, node: &SnapshotNode) -> bool {
        let terms = &group.spec.affinity.pod_affinity.required;
        let queries: Vec<_> = terms.iter().map(|term| PodSelector::of_term(group, term)).collect();
        let selects_itself = queries.iter().all(|query| query.selects(self.snapshot, group));
        terms.iter().all(|term| {
            let domains = self.occupied(queries.clone(), &term.topology_key, Among::All);
            label(node, &term.topology_key)
                .is_some_and(|value| domains.contains(value) || selects_itself && domains.is_empty())
        })
    }

    /// Spreads over hostnames are left out, because a new node that never gets its pods is soon removed and stops
    /// counting.
    fn spreads_of(&mut self, group: &'a PodGroup) -> Vec<usize> {
        let rules = group.spreads().iter();
        let hard = rules.filter(|rule| rule.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
        hard.filter(|rule| rule.topology_key != HOSTNAME).map(|rule| self.spread(group, rule)).collect()
    }

    fn spread(&mut self, group: &'a PodGroup, rule: &'a TopologySpread) -> usize {
        let snapshot = self.snapshot;
        let node = |id: &NodeId| snapshot.nodes[*id].node.as_ref();
        *self.spread_ids.entry((PodSelector::of_spread(group, rule), rule)).or_insert_with_key(|(query, _)| {
            let counted = PodSelector::selected(snapshot, std::slice::from_ref(query));
            let mut spread = Spread { rule, spec: &group.spec, counted: counted.clone(), counts: FxHashMap::default() };
            for (value, ids) in snapshot.nodes.values_of(&rule.topology_key) {
                let counts = |node: &'a SnapshotNode| (self.has_joined)(&node.name) && spread.domain_of(node).is_some();
                if ids.iter().filter_map(node).any(counts) {
                    spread.counts.insert(value, 0);
                }
            }
            for (id, pods) in counted.into_iter().flat_map(|id| &snapshot.pod_groups[id].placed) {
                if let Some(node) = node(id) {
                    spread.add(node, *pods);
                }
            }
            self.spreads.push(spread);
            self.spreads.len() - 1
        })
    }

    /// Goes round the queues until no spread lets another pod in.
    fn in_turn(mut self, mut queues: Vec<Queue<'a>>) -> Vec<(&'a Arc<Pod>, &'a str)> {
        let mut counting: FxHashMap<PodGroupId, Vec<usize>> = FxHashMap::default();
        for (index, spread) in self.spreads.iter().enumerate() {
            spread.counted.iter().for_each(|group| counting.entry(*group).or_default().push(index));
        }
        let mut accepted = Vec::new();
        loop {
            let before = accepted.len();
            for Queue { node, group, spreads, pods } in &mut queues {
                while spreads.iter().all(|index| self.spreads[*index].allows(*group, node))
                    && let Some(pod) = pods.pop()
                {
                    accepted.push((pod, node.name.as_str()));
                    counting.get(group).into_iter().flatten().for_each(|index| self.spreads[*index].add(node, 1));
                }
            }
            if accepted.len() == before {
                return accepted;
            }
            queues.retain(|queue| !queue.pods.is_empty());
        }
    }
}

fn domain<'a>(snapshot: &'a Snapshot, node: NodeId, key: &str) -> Option<&'a str> {
    label(snapshot.nodes[node].node.as_ref()?, key)
}
