//! The scheduler's filters that look beyond one node: hard spread constraints, pod affinity and volume zones.
//!
//! They share no code with the planner, so that the audit can hold Tenon's bindings against them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tenon_api::k8s::{
    InclusionPolicy, LabelSelector, Node, NodeSelector, ObjectKey, Pod, PodAffinityTerm, TaintEffect, TopologySpread,
    WhenUnsatisfiable,
};
use tenon_engine::ports::object::{Kind, Object};

use super::admission::selects;
use super::api::{Api, address};

/// What a pod's rules ask of a node, given where the other pods are. It is worked out once for all nodes.
pub(crate) struct HardRules<'a> {
    spreads: Vec<DomainCounts<'a>>,
    /// For each required affinity: its topology key, and the domains that meet it. `None` lets any domain do.
    wanted_domains: Vec<(&'a str, Option<BTreeSet<&'a str>>)>,
    /// Topology keys and domains.
    forbidden_domains: BTreeSet<(&'a str, &'a str)>,
    volumes: Vec<&'a NodeSelector>,
}

/// The pods that one spread constraint counts, by domain.
pub(super) struct DomainCounts<'a> {
    pub key: &'a str,
    pub counts: BTreeMap<&'a str, u32>,
    /// The highest count at which a domain can take the pod.
    most: i64,
}

pub(crate) fn tolerates_taints(pod: &Pod, node: &Node) -> bool {
    node.spec.taints.iter().all(|taint| taint.effect == TaintEffect::PreferNoSchedule || pod.spec.tolerates(taint))
}

fn agree_on(keys: &[String], one: &Pod, other: &Pod) -> bool {
    keys.iter().all(|key| one.labels.get(key).is_none_or(|value| other.labels.get(key) == Some(value)))
}

impl HardRules<'_> {
    /// The first rule that keeps the pod off the node.
    pub fn broken_on(&self, node: &Node) -> Option<&'static str> {
        let label = |key: &str| node.metadata.label(key);
        let exceeds_skew = |spread: &DomainCounts<'_>| {
            label(spread.key).is_none_or(|domain| i64::from(*spread.counts.get(domain).unwrap_or(&0)) > spread.most)
        };
        let is_met = |(key, domains): &(&str, Option<BTreeSet<&str>>)| {
            label(key).is_some_and(|domain| domains.as_ref().is_none_or(|domains| domains.contains(domain)))
        };
        let reaches = |volume: &&NodeSelector| {
            let mut terms = volume.node_selector_terms.iter();
            terms.any(|term| term.match_expressions.iter().all(|wanted| wanted.matches(&node.metadata.labels)))
        };
        if self.spreads.iter().any(exceeds_skew) {
            Some("a topology spread constraint")
        } else if !self.wanted_domains.iter().all(is_met) {
            Some("its pod affinity")
        } else if self.forbidden_domains.iter().any(|(key, domain)| label(key) == Some(domain)) {
            Some("a pod anti-affinity")
        } else if !self.volumes.iter().all(reaches) {
            Some("the zone of its volume")
        } else {
            None
        }
    }
}

impl Api {
    /// The pod itself is not counted, so it may be on a node already.
    pub(crate) fn hard_rules<'a>(&'a self, pod: &'a Pod) -> HardRules<'a> {
        let affinity = &pod.spec.affinity;
        let hard =
            pod.spec.topology_spread.iter().filter(|it| it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule);
        let defaults = self.count_for_defaults(pod, WhenUnsatisfiable::DoNotSchedule).into_iter().map(|(_, it)| it);
        let wanted_by = |term: &'a PodAffinityTerm| {
            let domains: BTreeSet<&str> = self.domains_of_matches(pod, term).collect();
            // The first pod of a group that attracts itself may go anywhere.
            let is_first = domains.is_empty() && self.term_matches(pod, term, pod);
            (&*term.topology_key, (!is_first).then_some(domains))
        };
        let mut forbidden_domains = BTreeSet::new();
        for term in &affinity.pod_anti_affinity.required {
            forbidden_domains.extend(self.domains_of_matches(pod, term).map(|domain| (&*term.topology_key, domain)));
        }
        for other in self.index.with_pod_affinity.iter() {
            for term in &other.spec.affinity.pod_anti_affinity.required {
                if self.term_matches(other, term, pod) && other.uid != pod.uid {
                    forbidden_domains
                        .extend(self.domain_of(other, &term.topology_key).map(|it| (&*term.topology_key, it)));
                }
            }
        }
        HardRules {
            spreads: hard.map(|spread| self.count_for_spread(pod, spread)).chain(defaults).collect(),
            wanted_domains: affinity.pod_affinity.required.iter().map(wanted_by).collect(),
            forbidden_domains,
            volumes: pod.volume_claims.iter().filter_map(|claim| self.reach_of_volume(pod, claim)).collect(),
        }
    }

    /// The name of the PersistentVolume of the pod's claim, once it has one.
    pub fn volume_of(&self, pod: &Pod, claim: &str) -> Option<&str> {
        let key = ObjectKey::new(&pod.key.namespace, claim);
        self.get(Kind::PersistentVolumeClaim, &address(&key))?.json["spec"]["volumeName"].as_str()
    }

    fn reach_of_volume(&self, pod: &Pod, claim: &str) -> Option<&NodeSelector> {
        match &self.get(Kind::PersistentVolume, self.volume_of(pod, claim)?)?.object {
            Object::PersistentVolume(volume) => volume.spec.node_affinity.required.as_ref(),
            _ => None,
        }
    }

    pub(super) fn domain_of(&self, pod: &Pod, key: &str) -> Option<&str> {
        self.node(pod.node_name.as_deref()?)?.metadata.label(key)
    }

    /// Whether the term of the first pod selects the other pod.
    pub(super) fn term_matches(&self, pod: &Pod, term: &PodAffinityTerm, other: &Pod) -> bool {
        let namespace = &other.key.namespace;
        let selects_namespace = |selector: &LabelSelector| match self.get(Kind::Namespace, namespace) {
            Some(stored) => matches!(&stored.object, Object::Namespace(it) if selector.matches(&it.metadata.labels)),
            None => false,
        };
        let is_in_scope = || match &term.namespace_selector {
            None if term.namespaces.is_empty() => *namespace == pod.key.namespace,
            selector => term.namespaces.contains(namespace) || selector.as_ref().is_some_and(selects_namespace),
        };
        let differs = |key: &String| pod.labels.get(key).is_none_or(|value| other.labels.get(key) != Some(value));
        term.label_selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
            && is_in_scope()
            && agree_on(&term.match_label_keys, pod, other)
            && term.mismatch_label_keys.iter().all(differs)
    }

    /// One for each other pod that the term selects.
    pub(super) fn domains_of_matches<'a>(
        &'a self,
        pod: &'a Pod,
        term: &'a PodAffinityTerm,
    ) -> impl Iterator<Item = &'a str> {
        let selected = term.label_selector.iter().flat_map(|selector| self.index.matching(selector));
        let others = selected.filter(move |other| other.uid != pod.uid && self.term_matches(pod, term, other));
        others.filter_map(|other| self.domain_of(other, &term.topology_key))
    }

    pub(super) fn count_for_spread<'a>(&'a self, pod: &'a Pod, spread: &'a TopologySpread) -> DomainCounts<'a> {
        let selected = spread.label_selector.iter().flat_map(|selector| self.index.matching(selector));
        let counted = selected
            .filter(|other| other.key.namespace == pod.key.namespace && agree_on(&spread.match_label_keys, pod, other));
        self.count_by_domain(pod, spread, counted.map(AsRef::as_ref))
    }

    /// Each of the pod's default constraints of one hardness, with the pods that it counts.
    pub(super) fn count_for_defaults(
        &self,
        pod: &Pod,
        when: WhenUnsatisfiable,
    ) -> Vec<(&TopologySpread, DomainCounts<'_>)> {
        if self.scheduler.constraints().is_empty() || !pod.spec.topology_spread.is_empty() {
            return Vec::new();
        }
        let selectors = self.selectors_of(pod);
        let Some(first) = selectors.first() else { return Vec::new() };
        let is_counted = |other: &&Pod| {
            other.key.namespace == pod.key.namespace && selectors.iter().all(|it| it.matches(&other.labels))
        };
        let counted = || self.index.matching(first).map(AsRef::as_ref).filter(is_counted);
        let constraints = self.scheduler.constraints().iter().filter(|spread| spread.when_unsatisfiable == when);
        constraints.map(|spread| (spread, self.count_by_domain(pod, spread, counted()))).collect()
    }

    pub(super) fn count_by_domain<'a, 'p>(
        &'a self,
        pod: &Pod,
        spread: &'a TopologySpread,
        counted: impl Iterator<Item = &'p Pod>,
    ) -> DomainCounts<'a> {
        let spec = self.get(Kind::Pod, &address(&pod.key)).map_or(&Value::Null, |stored| &stored.json["spec"]);
        let mut domains_by_node = BTreeMap::new();
        for (name, stored) in self.list(Kind::Node) {
            let Object::Node(node) = &stored.object else { continue };
            let is_eligible = (spread.node_affinity_policy == Some(InclusionPolicy::Ignore)
                || selects(spec, &stored.json))
                && (spread.node_taints_policy != Some(InclusionPolicy::Honor) || tolerates_taints(pod, node));
            if let Some(domain) = node.metadata.label(&spread.topology_key)
                && is_eligible
            {
                domains_by_node.insert(name.as_str(), domain);
            }
        }
        let mut counts: BTreeMap<&str, u32> = domains_by_node.values().map(|domain| (*domain, 0)).collect();
        for other in counted.filter(|other| other.uid != pod.uid && other.is_live()) {
            if let Some(domain) = other.node_name.as_deref().and_then(|node| domains_by_node.get(node)) {
                *counts.entry(domain).or_default() += 1;
            }
        }
        let has_enough_domains = counts.len() >= spread.min_domains.unwrap_or(1) as usize;
        let fewest = counts.values().min().copied().filter(|_| has_enough_domains).unwrap_or(0);
        // A default constraint has no selector of its own, and always counts its pod.
        let counts_itself = spread.label_selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels));
        let most = i64::from(fewest) + i64::from(spread.max_skew) - i64::from(counts_itself);
        DomainCounts { key: &spread.topology_key, counts, most }
    }
}
