//! How kube-scheduler ranks the nodes that could take a pod, with its default plugins and their weights.

use std::collections::{BTreeMap, BTreeSet};

use tenon_api::Scoring;
use tenon_api::k8s::{Node, Pod, PodAffinity, TaintEffect, TopologySpread, WhenUnsatisfiable};
use tenon_api::labels::{HOSTNAME, ZONE};
use tenon_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY};
use tenon_api::scheduler_config::Strategy;

use super::api::Api;
use super::placement::DomainCounts;

const HIGHEST: i64 = 100;
/// Topology keys and their `maxSkew`, for a replica that has no spread constraint of its own.
const DEFAULT_SPREAD: [(&str, u32); 2] = [(HOSTNAME, 3), (ZONE, 5)];

/// Scales the scores so that the best gets the highest.
fn normalized(scores: Vec<i64>) -> Vec<i64> {
    let most = scores.iter().copied().max().unwrap_or(0).max(1);
    scores.into_iter().map(|score| HIGHEST * score / most).collect()
}

fn by_taints(pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    let untolerated = |node: &&Node| {
        let soft = node.spec.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
        soft.filter(|taint| !pod.spec.tolerates(taint)).count() as i64
    };
    normalized(nodes.iter().map(untolerated).collect()).into_iter().map(|score| HIGHEST - score).collect()
}

fn by_node_affinity(pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    let weight_of = |node: &&Node| {
        let met = pod.spec.affinity.node_affinity.preferred.iter().filter(|term| {
            term.preference.match_expressions.iter().all(|wanted| wanted.matches(&node.metadata.labels))
        });
        met.map(|term| i64::from(term.weight)).sum()
    };
    normalized(nodes.iter().map(weight_of).collect())
}

impl Api {
    /// One score for each node. The highest wins.
    pub(crate) fn scores(&self, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
        let scoring = self.scheduler.scoring.clone().unwrap_or_default();
        let plugins = [
            (3, by_taints(pod, nodes)),
            (2, by_node_affinity(pod, nodes)),
            (2, self.by_spread(pod, nodes)),
            (2, self.by_pod_affinity(pod, nodes)),
            (1, nodes.iter().map(|node| self.by_resources(pod, node, &scoring)).collect()),
        ];
        (0..nodes.len()).map(|node| plugins.iter().map(|(weight, scores)| weight * scores[node]).sum()).collect()
    }

    /// The sum of two plugins: the least or most allocated node, and the one whose CPU and memory are used most evenly.
    fn by_resources(&self, pod: &Pod, node: &Node, scoring: &Scoring) -> i64 {
        let used = |resource: &str| {
            let requested = self.index.requested(&node.metadata.name, resource) + pod.spec.requests.get(resource);
            (requested.milli() as f64 / node.status.allocatable.get(resource).milli().max(1) as f64).min(1.0)
        };
        let points = |share: f64| (share * HIGHEST as f64) as i64;
        let (mut fit, mut weights) = (0, 0);
        for (resource, weight) in &scoring.weights {
            // An extended resource counts only for a pod that requests it.
            if [CPU, MEMORY, EPHEMERAL_STORAGE].contains(&&**resource) || !pod.spec.requests.get(resource).is_zero() {
                let share =
                    if scoring.strategy == Strategy::MostAllocated { used(resource) } else { 1.0 - used(resource) };
                (fit, weights) = (fit + i64::from(*weight) * points(share), weights + i64::from(*weight));
            }
        }
        fit / weights.max(1) + points(1.0 - (used(CPU) - used(MEMORY)).abs() / 2.0)
    }

    fn by_spread(&self, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
        let mut raw = vec![0.0; nodes.len()];
        let mut add = |spread: &TopologySpread, DomainCounts { key, counts, .. }: DomainCounts<'_>| {
            let domains: BTreeSet<&str> = nodes.iter().filter_map(|node| node.metadata.label(key)).collect();
            let weight = (domains.len() as f64 + 2.0).ln();
            for (node, raw) in nodes.iter().zip(&mut raw) {
                if let Some(domain) = node.metadata.label(key) {
                    *raw += f64::from(*counts.get(domain).unwrap_or(&0)) * weight + f64::from(spread.max_skew) - 1.0;
                }
            }
        };
        let own = &pod.spec.topology_spread;
        for spread in own.iter().filter(|spread| spread.when_unsatisfiable == WhenUnsatisfiable::ScheduleAnyway) {
            add(spread, self.count_for_spread(pod, spread));
        }
        for (spread, counts) in self.count_for_defaults(pod, WhenUnsatisfiable::ScheduleAnyway) {
            add(spread, counts);
        }
        let has_built_in_spread = !self.has_no_default_spread && self.scheduler.default_constraints.is_none();
        let gets_default = own.is_empty() && pod.is_replica() && has_built_in_spread;
        if let Some(owner) = pod.owner.as_ref()
            && gets_default
        {
            for spread in DEFAULT_SPREAD.map(soft_spread) {
                add(&spread, self.count_by_domain(pod, &spread, self.index.of_owner(&owner.uid).map(AsRef::as_ref)));
            }
        }
        let raw: Vec<i64> = raw.into_iter().map(|score: f64| score.round() as i64).collect();
        let (least, most) = (raw.iter().copied().min().unwrap_or(0), raw.iter().copied().max().unwrap_or(0));
        raw.into_iter().map(|score| if most == 0 { HIGHEST } else { HIGHEST * (most + least - score) / most }).collect()
    }

    /// The pod's own preferences count, and so do those of the pods that would be its neighbours.
    fn by_pod_affinity(&self, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
        fn signed(pod: &Pod) -> [(i64, &PodAffinity); 2] {
            [(1, &pod.spec.affinity.pod_affinity), (-1, &pod.spec.affinity.pod_anti_affinity)]
        }
        let mut weights: BTreeMap<(&str, &str), i64> = BTreeMap::new();
        for (sign, terms) in signed(pod) {
            for preferred in &terms.preferred {
                let term = &preferred.pod_affinity_term;
                for domain in self.domains_of_matches(pod, term) {
                    *weights.entry((&term.topology_key, domain)).or_default() += sign * i64::from(preferred.weight);
                }
            }
        }
        for other in self.index.with_pod_affinity.iter() {
            for (sign, terms) in signed(other) {
                for preferred in
                    terms.preferred.iter().filter(|it| self.term_matches(other, &it.pod_affinity_term, pod))
                {
                    let key = &preferred.pod_affinity_term.topology_key;
                    if let Some(domain) = self.domain_of(other, key) {
                        *weights.entry((key, domain)).or_default() += sign * i64::from(preferred.weight);
                    }
                }
            }
        }
        let weight_of = |node: &&Node| {
            let own = weights.iter().filter(|((key, domain), _)| node.metadata.label(key) == Some(domain));
            own.map(|(_, weight)| weight).sum()
        };
        let raw: Vec<i64> = nodes.iter().map(weight_of).collect();
        let least = raw.iter().copied().min().unwrap_or(0);
        normalized(raw.into_iter().map(|score| score - least).collect())
    }
}

fn soft_spread((key, max_skew): (&str, u32)) -> TopologySpread {
    TopologySpread {
        topology_key: key.to_owned(),
        max_skew,
        when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
        label_selector: None,
        min_domains: None,
        match_label_keys: Vec::new(),
        node_affinity_policy: None,
        node_taints_policy: None,
    }
}
