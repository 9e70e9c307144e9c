//! Spread and pod affinity. These depend on the order in which pods land, which a plan does not state, so a fault
//! here is one that no order could avoid.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenon_api::k8s::{InclusionPolicy, PodSpec, Taint, TaintEffect, TopologySpread, WhenUnsatisfiable};
use tenon_api::labels::HOSTNAME;
use tenon_api::requirements::canonical_key;

use super::capacity::daemons_on;
use super::changes::{Arrival, Changes};
use super::pod_selector::PodSelector;
use super::target_nodes::{NodeVariant, TargetNode, untolerated_taint};
use crate::ids::{NodeId, PodGroupId};
use crate::snapshot::label_hashes;
use crate::{Fault, Snapshot, SnapshotNode};

/// The nodes that a spread counts, by the parts of the pod's spec that it honours.
#[derive(Clone, Copy, Debug, Default)]
struct SpreadScope<'a> {
    affinity_of: Option<&'a PodSpec>,
    taints_of: Option<&'a PodSpec>,
}

impl SpreadScope<'_> {
    fn includes(&self, variants: &[NodeVariant<'_>], taints: &[Taint]) -> bool {
        self.affinity_of.is_none_or(|spec| variants.iter().all(|variant| variant.suits(spec)))
            && self.taints_of.is_none_or(|spec| untolerated_taint(taints, &spec.tolerations).is_none())
    }

    fn includes_node(&self, node: &SnapshotNode) -> bool {
        self.includes(&[NodeVariant::Real(node)], &node.taints)
    }
}

/// A label's value, or a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Domain<'x> {
    Value(&'x str),
    Host(&'x str),
    /// Planned nodes of different plans may share a name.
    Planned(*const TargetNode<'x>),
}

type Counts<'x> = FxHashMap<Domain<'x>, i64>;

fn count(counts: &Counts<'_>, domain: &Domain<'_>) -> i64 {
    counts.get(domain).copied().unwrap_or(0)
}

/// The plan's pods that have one term.
type PodsWithTerm<'x> = Vec<&'x Arrival<'x>>;

/// Adds a group's pods only once, even if its spec repeats the term.
fn add_once<'x>(
    pods_with_term: &mut PodsWithTerm<'x>,
    group: PodGroupId,
    arrivals: impl Iterator<Item = &'x Arrival<'x>>,
) {
    if pods_with_term.last().is_none_or(|last| last.group != group) {
        pods_with_term.extend(arrivals);
    }
}

/// A required anti-affinity term, and where the pods that have it are.
struct AntiAffinityTerm<'x> {
    query: PodSelector<'x>,
    key: &'x str,
    counts: Counts<'x>,
    /// The groups with the term that are the pod templates of DaemonSets.
    daemons: Vec<PodGroupId>,
}

pub(super) struct TopologyCheck<'x> {
    snapshot: &'x Snapshot,
    changes: [&'x Changes<'x>; 2],
    target_domains: FxHashMap<(*const NodeVariant<'x>, &'x str), Rc<[Option<&'x str>]>>,
    faults: Vec<Fault>,
}

impl<'x> TopologyCheck<'x> {
    /// The first changes are already accepted, and the second are the ones to check.
    pub fn faults(snapshot: &'x Snapshot, changes: [&'x Changes<'x>; 2]) -> Vec<Fault> {
        let mut check = Self { snapshot, changes, target_domains: FxHashMap::default(), faults: Vec::new() };
        let (mut anti_affinity, mut affinity): (BTreeMap<_, PodsWithTerm<'x>>, BTreeMap<_, PodsWithTerm<'x>>) =
            Default::default();
        let mut spreads: BTreeMap<_, Vec<(&TopologySpread, &PodSpec, PodsWithTerm<'x>)>> = BTreeMap::new();
        for (id, arrivals) in &changes[1].arrivals {
            let (group, judged) = (&snapshot.pod_groups[*id], || arrivals.iter().filter(|arrival| !arrival.in_slot));
            for term in &group.spec.affinity.pod_anti_affinity.required {
                anti_affinity
                    .entry((PodSelector::of_term(group, term), term.topology_key.as_str()))
                    .or_default()
                    .extend(arrivals);
            }
            let wanted = &group.spec.affinity.pod_affinity.required;
            for term in wanted {
                let all: Vec<_> = wanted.iter().map(|term| PodSelector::of_term(group, term)).collect();
                add_once(affinity.entry((all, term.topology_key.as_str())).or_default(), *id, judged());
            }
            for spread in
                group.spreads().iter().filter(|one| one.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule)
            {
                let query = PodSelector::of_spread(group, spread);
                let known = spreads.entry(query).or_default();
                match known.iter_mut().find(|(other, spec, _)| *other == spread && same_nodes(spec, &group.spec)) {
                    Some((.., pods_with_term)) => add_once(pods_with_term, *id, judged()),
                    None => known.push((spread, &group.spec, judged().collect())),
                }
            }
        }
        anti_affinity.iter().for_each(|((query, key), pods_with_term)| check.anti_affinity(query, key, pods_with_term));
        affinity.iter().for_each(|((queries, key), pods_with_term)| check.affinity(queries, key, pods_with_term));
        for (query, constraints) in &spreads {
            constraints
                .iter()
                .for_each(|(spread, spec, pods_with_term)| check.spread(query, spread, spec, pods_with_term));
        }
        check.inverse_anti_affinity();
        check.faults
    }

    fn fault(&mut self, arrival: &Arrival<'_>, what: &str, key: &str) {
        self.faults.push(Fault {
            node: arrival.target.name.clone(),
            message: format!("{} breaks {what} over {key}", arrival.first),
        });
    }

    /// Returns each domain that the node may be in.
    fn domains(&mut self, target: &'x TargetNode<'x>, key: &'x str) -> Vec<Option<Domain<'x>>> {
        match &target.variants[..] {
            [NodeVariant::Real(node)] => vec![domain_of(node, key)],
            _ if key == HOSTNAME => vec![Some(Domain::Planned(target))],
            variants => {
                let values = self
                    .target_domains
                    .entry((variants.as_ptr(), key))
                    .or_insert_with(|| target.values(key).into_iter().collect());
                values.iter().map(|value| value.map(Domain::Value)).collect()
            }
        }
    }

    fn only_domain(&mut self, target: &'x TargetNode<'x>, key: &'x str) -> Option<Domain<'x>> {
        if let [only] = &self.domains(target, key)[..] { only.clone() } else { None }
    }

    fn selected(&self, queries: &[PodSelector<'_>]) -> Vec<PodGroupId> {
        PodSelector::selected(self.snapshot, queries)
    }

    /// Counts the pods of these groups that are in place before the plan. Pods about to be moved count only if
    /// `with_departures` is set.
    fn before(
        &mut self,
        groups: &[PodGroupId],
        key: &'x str,
        scope: SpreadScope<'_>,
        with_departures: bool,
    ) -> Counts<'x> {
        let (snapshot, mut counts) = (self.snapshot, Counts::default());
        for id in groups {
            let bound = snapshot.pod_groups[*id].placed.iter().map(|(node, pods)| (*node, i64::from(*pods)));
            let subtracted = if with_departures { &[][..] } else { &self.changes[..] };
            let departures = subtracted.iter().flat_map(|changes| changes.departures.get(id)).flatten();
            for (node, pods) in bound.chain(departures.map(|node| (*node, -1))) {
                let node = snapshot.nodes[node].node.as_ref().filter(|node| scope.includes_node(node));
                if let Some(domain) = node.and_then(|node| domain_of(node, key)) {
                    *counts.entry(domain).or_default() += pods;
                }
            }
            let accepted = self.changes[0].arrivals.get(id).into_iter().flatten();
            self.add(
                &mut counts,
                accepted.filter(|arrival| scope.includes(&arrival.target.variants[..1], arrival.target.taints)),
                key,
                true,
            );
        }
        counts
    }

    fn add(
        &mut self,
        counts: &mut Counts<'x>,
        arrivals: impl Iterator<Item = &'x Arrival<'x>>,
        key: &'x str,
        by_choice: bool,
    ) {
        for arrival in arrivals {
            let domains = match &arrival.target.variants[0] {
                variant if by_choice && key != HOSTNAME => vec![variant.label(key).map(Domain::Value)],
                _ => self.domains(&arrival.target, key),
            };
            domains.into_iter().flatten().for_each(|domain| *counts.entry(domain).or_default() += arrival.pods);
        }
    }

    /// A pod whose domain is uncertain counts in each that it may be in.
    fn planned(&mut self, groups: &[PodGroupId], key: &'x str) -> Counts<'x> {
        let (mut counts, arrivals) = (Counts::default(), &self.changes[1].arrivals);
        self.add(&mut counts, groups.iter().flat_map(|id| arrivals.get(id)).flatten(), key, false);
        counts
    }

    /// Counts, by domain, the pods that their own term selects.
    fn own(&mut self, pods_with_term: &PodsWithTerm<'x>, groups: &[PodGroupId], key: &'x str) -> Counts<'x> {
        let mut counts = Counts::default();
        self.add(
            &mut counts,
            pods_with_term.iter().copied().filter(|arrival| groups.binary_search(&arrival.group).is_ok()),
            key,
            false,
        );
        counts
    }

    fn has_daemon_among(&self, groups: &[PodGroupId]) -> bool {
        self.snapshot.daemons().any(|daemon| groups.contains(&daemon.group))
    }

    fn runs_daemon_among(&self, groups: &[PodGroupId], variant: &NodeVariant<'_>, taints: &[Taint]) -> bool {
        daemons_on(self.snapshot, variant, taints).iter().any(|daemon| groups.contains(&daemon.group))
    }

    /// Counts a pod for each staying node that should run a DaemonSet of these groups, whether or not the pod has
    /// started.
    fn add_daemons(&self, counts: &mut Counts<'x>, groups: &[PodGroupId], key: &'x str) {
        if !self.has_daemon_among(groups) {
            return;
        }
        let staying = self.snapshot.nodes.by_name.values().filter(|id| !self.is_removed(**id));
        for entry in staying.map(|id| &self.snapshot.nodes[*id]) {
            let is_due = entry.daemons.iter().any(|daemon| groups.contains(&daemon.group));
            let domain =
                entry.node.as_ref().filter(|node| is_due && !node.leaving).and_then(|node| domain_of(node, key));
            if let Some(domain) = domain {
                *counts.entry(domain).or_default() += 1;
            }
        }
    }

    /// Returns true if a new node may bring a DaemonSet pod of these groups into its own domain.
    fn may_bring_daemon(&self, groups: &[PodGroupId], target: &TargetNode<'_>, key: &str) -> bool {
        let brings = |variant: &NodeVariant<'_>| {
            variant.label(key).is_some() && self.runs_daemon_among(groups, variant, target.taints)
        };
        self.has_daemon_among(groups) && target.is_new() && target.variants.iter().any(brings)
    }

    fn is_removed(&self, node: NodeId) -> bool {
        self.changes.iter().any(|changes| changes.removed.contains(&node))
    }

    fn anti_affinity(&mut self, query: &PodSelector<'_>, key: &'x str, pods_with_term: &PodsWithTerm<'x>) {
        let groups = self.selected(std::slice::from_ref(query));
        let (mut before, planned) =
            (self.before(&groups, key, SpreadScope::default(), false), self.planned(&groups, key));
        self.add_daemons(&mut before, &groups, key);
        for arrival in pods_with_term {
            let itself = i64::from(groups.binary_search(&arrival.group).is_ok());
            if self
                .domains(&arrival.target, key)
                .iter()
                .flatten()
                .any(|domain| count(&before, domain) + count(&planned, domain) > itself)
                || self.may_bring_daemon(&groups, &arrival.target, key)
            {
                self.fault(arrival, "its anti-affinity", key);
            }
        }
    }

    fn affinity(&mut self, queries: &[PodSelector<'_>], key: &'x str, pods_with_term: &PodsWithTerm<'x>) {
        let groups = self.selected(queries);
        let (mut before, planned, own) = (
            self.before(&groups, key, SpreadScope::default(), key != HOSTNAME),
            self.planned(&groups, key),
            self.own(pods_with_term, &groups, key),
        );
        // The first pod of a group that selects itself may start anywhere.
        let (may_start, mut started) = (before.values().all(|pods| *pods == 0), None);
        self.add_daemons(&mut before, &groups, key);
        for arrival in pods_with_term {
            // Whichever offering is launched, it must either run the DaemonSet or be in a domain that has a matching
            // pod.
            let is_met = |variant: &'x NodeVariant<'x>| {
                variant.label(key).is_some_and(|value| {
                    count(&before, &Domain::Value(value)) > 0
                        || self.runs_daemon_among(&groups, variant, arrival.target.taints)
                })
            };
            if self.has_daemon_among(&groups) && arrival.target.is_new() && arrival.target.variants.iter().all(is_met) {
                continue;
            }
            let itself = groups.binary_search(&arrival.group).is_ok();
            let anchored = self.only_domain(&arrival.target, key).is_some_and(|domain| {
                let others =
                    count(&before, &domain) + count(&planned, &domain) - if itself { count(&own, &domain) } else { 0 };
                others > 0 || itself && may_start && *started.get_or_insert(domain.clone()) == domain
            });
            if !anchored {
                self.fault(arrival, "its pod affinity", key);
            }
        }
    }

    /// The last pod to land in a domain sees all the others, and a minimum no higher than the final one. So the final
    /// counts are checked.
    fn spread(
        &mut self,
        query: &PodSelector<'_>,
        spread: &'x TopologySpread,
        spec: &PodSpec,
        pods_with_term: &PodsWithTerm<'x>,
    ) {
        let scope = SpreadScope {
            affinity_of: (spread.node_affinity_policy != Some(InclusionPolicy::Ignore)).then_some(spec),
            taints_of: (spread.node_taints_policy == Some(InclusionPolicy::Honor)).then_some(spec),
        };
        let (groups, key) = (self.selected(std::slice::from_ref(query)), spread.topology_key.as_str());
        let (before, planned, own) = (
            self.before(&groups, key, scope, false),
            self.planned(&groups, key),
            self.own(pods_with_term, &groups, key),
        );
        let domains = if key == HOSTNAME { BTreeSet::new() } else { self.domains_in(scope, key, &planned) };
        let fewest = domains.iter().map(|domain| count(&before, domain) + count(&planned, domain)).min();
        let fewest = if domains.len() >= spread.min_domains.unwrap_or(0) as usize { fewest.unwrap_or(0) } else { 0 };
        let (max_skew, mut fewest_on_a_host) = (i64::from(spread.max_skew.max(1)), None);
        for arrival in pods_with_term {
            let mut skew = self
                .only_domain(&arrival.target, key)
                .map(|domain| count(&before, &domain) + count(&own, &domain) - fewest);
            // A new node may join beside others that are still empty.
            if key == HOSTNAME && !arrival.target.is_new() && skew > Some(max_skew) {
                let pods = |host: &Domain<'x>| count(&before, host) + count(&planned, host);
                let fewest = *fewest_on_a_host.get_or_insert_with(|| {
                    let hosts = self.hosts_in(scope);
                    let are_enough = hosts.len() >= spread.min_domains.unwrap_or(0) as usize;
                    if are_enough { hosts.iter().map(pods).min().unwrap_or(0) } else { 0 }
                });
                skew = skew.map(|skew| skew - fewest);
            }
            if skew.is_none_or(|skew| skew > max_skew) {
                self.fault(arrival, "its spread", key);
            }
        }
    }

    /// Returns the nodes that the scheduler counts while it places the plan's pods. Waiting pods get the room on
    /// existing nodes before a new one has joined, and evicted ones only afterwards.
    fn hosts_in(&self, scope: SpreadScope<'_>) -> Vec<Domain<'x>> {
        let includes_tainted = |taint: Taint| SpreadScope { affinity_of: None, ..scope }.includes(&[], &[taint]);
        let includes_drained = includes_tainted(Taint::disrupted());
        let includes_cordoned =
            includes_tainted(Taint::new("node.kubernetes.io/unschedulable", TaintEffect::NoSchedule));
        let nodes = &self.snapshot.nodes;
        let included = nodes.by_name.values().filter_map(|id| {
            let node = nodes[*id].node.as_ref().filter(|node| scope.includes_node(node))?;
            let is_drained = node.leaving || self.is_removed(*id);
            ((includes_drained || !is_drained) && (includes_cordoned || !node.cordoned))
                .then_some(Domain::Host(&node.name))
        });
        let evicts = !self.changes[1].removed.is_empty();
        let with_new_nodes = if evicts { &self.changes[..] } else { &[] };
        let launched = with_new_nodes.iter().flat_map(|changes| &changes.launched);
        let joined = launched.filter(|target| scope.includes(&target.variants[..1], target.taints));
        included.chain(joined.map(|target| Domain::Planned(Rc::as_ptr(target)))).collect()
    }

    /// Returns the domains that the scheduler will know of once the plan is carried out.
    fn domains_in(&mut self, scope: SpreadScope<'_>, key: &'x str, planned: &Counts<'x>) -> BTreeSet<Domain<'x>> {
        let nodes = &self.snapshot.nodes;
        let stays = |id: &u32| {
            !self.is_removed(*id)
                && nodes[*id].node.as_ref().is_some_and(|node| !node.leaving && scope.includes_node(node))
        };
        let present = nodes.values_of(canonical_key(key)).filter(|(_, ids)| ids.iter().any(stays));
        let mut domains: BTreeSet<_> = present.map(|(value, _)| Domain::Value(value)).collect();
        let changes = self.changes;
        for target in changes.iter().flat_map(|changes| &changes.launched) {
            // A label value that was chosen only for other pods is not a domain that this plan could have foreseen.
            let made_up = matches!(&target.variants[0], NodeVariant::Offered { given, .. } if given.contains_key(key));
            let domain = self
                .only_domain(target, key)
                .filter(|domain| !domains.contains(domain) && (!made_up || planned.contains_key(domain)));
            if let Some(domain) = domain
                && scope.includes(&target.variants, target.taints)
            {
                domains.insert(domain);
            }
        }
        domains
    }

    /// Checks the plan's pods against the anti-affinity of DaemonSets and of pods that are already in place.
    fn inverse_anti_affinity(&mut self) {
        let (snapshot, groups) = (self.snapshot, &self.snapshot.pod_groups);
        let mut occupied: FxHashMap<u64, Vec<AntiAffinityTerm<'x>>> = FxHashMap::default();
        for (id, arrivals) in &self.changes[1].arrivals {
            for hash in
                label_hashes(&groups[*id].labels).filter(|hash| groups.with_anti_affinity_for(*hash).next().is_some())
            {
                let terms = occupied.entry(hash).or_insert_with(|| self.with_anti_affinity_for(hash));
                let is_apt = |term: &&AntiAffinityTerm<'x>| {
                    !(term.counts.is_empty() && term.daemons.is_empty()) && term.query.selects(snapshot, &groups[*id])
                };
                for AntiAffinityTerm { key, counts, daemons, .. } in terms.iter().filter(is_apt) {
                    for arrival in arrivals {
                        if self.domains(&arrival.target, key).iter().flatten().any(|domain| count(counts, domain) > 0)
                            || self.may_bring_daemon(daemons, &arrival.target, key)
                        {
                            self.fault(arrival, "another pod's anti-affinity", key);
                        }
                    }
                }
            }
        }
    }

    fn with_anti_affinity_for(&mut self, hash: u64) -> Vec<AntiAffinityTerm<'x>> {
        let (groups, mut pods_with_term) = (&self.snapshot.pod_groups, BTreeMap::<_, Vec<PodGroupId>>::new());
        for id in groups.with_anti_affinity_for(hash) {
            for term in &groups[id].spec.affinity.pod_anti_affinity.required {
                pods_with_term
                    .entry((PodSelector::of_term(&groups[id], term), term.topology_key.as_str()))
                    .or_default()
                    .push(id);
            }
        }
        let count_term = |((query, key), mut ids): (_, Vec<PodGroupId>)| {
            let mut counts = self.before(&ids, key, SpreadScope::default(), false);
            ids.retain(|id| self.has_daemon_among(&[*id]));
            self.add_daemons(&mut counts, &ids, key);
            AntiAffinityTerm { query, key, counts, daemons: ids }
        };
        pods_with_term.into_iter().map(count_term).collect()
    }
}

fn domain_of<'x>(node: &'x SnapshotNode, key: &str) -> Option<Domain<'x>> {
    if key == HOSTNAME {
        Some(Domain::Host(&node.name))
    } else {
        node.labels.get(canonical_key(key)).map(|value| Domain::Value(value))
    }
}

fn same_nodes(a: &PodSpec, b: &PodSpec) -> bool {
    (&a.node_selector, &a.affinity.node_affinity.required, &a.tolerations)
        == (&b.node_selector, &b.affinity.node_affinity.required, &b.tolerations)
}
