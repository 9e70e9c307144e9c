//! Caches which pod groups a selector matches, and which topology domain a node is in.

use std::borrow::Cow;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenon_api::Labels;
use tenon_api::k8s::{
    LabelSelector, ObjectKey, Operator, PodAffinityTerm, REQUEST_PREFIX, SelectorRequirement, TopologySpread,
};
use tenon_api::labels::HOSTNAME;
use tenon_api::requirements::canonical_key;

use crate::Snapshot;
use crate::daemon::Daemon;
use crate::ids::{NodeId, PodGroupId};
use crate::interner::Interner;
use crate::snapshot::{PodGroup, label_hashes};

pub(crate) type KeyId = usize;
pub(crate) type DomainId = u32;
pub(crate) type MatchSetId = usize;

pub(crate) const HOST_KEY: KeyId = 0;
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// A term's selector, with what it takes from its own pod filled in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Selector<'a> {
    labels: Option<&'a LabelSelector>,
    own_values: Vec<SelectorRequirement>,
    namespaces: &'a [String],
    namespace_selector: Option<&'a LabelSelector>,
}

fn own_values(group: &PodGroup, keys: &[String], operator: Operator) -> impl Iterator<Item = SelectorRequirement> {
    let own = move |key: &String| {
        Some(SelectorRequirement { key: key.clone(), operator, values: vec![group.labels.get(key)?.clone()] })
    };
    keys.iter().filter_map(own)
}

impl<'a> Selector<'a> {
    pub fn of_term(group: &'a PodGroup, term: &'a PodAffinityTerm) -> Self {
        let at_home = term.namespaces.is_empty() && term.namespace_selector.is_none();
        let matching = own_values(group, &term.match_label_keys, Operator::In);
        Self {
            labels: term.label_selector.as_ref(),
            own_values: matching.chain(own_values(group, &term.mismatch_label_keys, Operator::NotIn)).collect(),
            namespaces: if at_home { std::slice::from_ref(&group.namespace) } else { &term.namespaces },
            namespace_selector: term.namespace_selector.as_ref(),
        }
    }

    pub fn of_spread(group: &'a PodGroup, spread: &'a TopologySpread) -> Self {
        Self {
            labels: spread.label_selector.as_ref(),
            own_values: own_values(group, &spread.match_label_keys, Operator::In).collect(),
            namespaces: std::slice::from_ref(&group.namespace),
            namespace_selector: None,
        }
    }

    fn picks(&self, snapshot: &Snapshot, group: &PodGroup) -> bool {
        self.picks_as_if_in(snapshot, group, &group.namespace)
    }

    /// A request's placeholders stand for pods that will come in the request's own namespace.
    fn repels(&self, snapshot: &Snapshot, group: &PodGroup) -> bool {
        let real = group.namespace.strip_prefix(REQUEST_PREFIX);
        self.picks(snapshot, group) || real.is_some_and(|namespace| self.picks_as_if_in(snapshot, group, namespace))
    }

    fn picks_as_if_in(&self, snapshot: &Snapshot, group: &PodGroup, namespace: &str) -> bool {
        let by_label = |selector: &LabelSelector| {
            let mut labels: Labels = snapshot.namespaces.get(namespace).cloned().unwrap_or_default();
            labels.insert(NAMESPACE_NAME.to_owned(), namespace.to_owned());
            selector.matches(&labels)
        };
        self.labels.is_some_and(|selector| selector.matches(&group.labels))
            && self.own_values.iter().all(|own| own.matches(&group.labels))
            && (self.namespaces.iter().any(|it| it == namespace) || self.namespace_selector.is_some_and(by_label))
    }
}

/// A required anti-affinity term, and the groups that have it.
#[derive(Debug)]
struct AntiAffinityTerm<'a> {
    selector: Selector<'a>,
    key: KeyId,
    owners: MatchSetId,
}

#[derive(Debug)]
pub(crate) struct TopologyIndex<'a> {
    pub snapshot: &'a Snapshot,
    pub keys: Interner<&'a str>,
    pub domains: Interner<Cow<'a, str>>,
    /// Each match set is a list of pod groups, such as those that a selector matches.
    pub match_sets: Vec<Rc<[PodGroupId]>>,
    picked: FxHashMap<Vec<Selector<'a>>, MatchSetId>,
    claim_users: FxHashMap<ObjectKey, MatchSetId>,
    anti_affinity_terms: FxHashMap<u64, Vec<AntiAffinityTerm<'a>>>,
    node_domains: FxHashMap<(KeyId, NodeId), Option<DomainId>>,
    awaiting: FxHashMap<&'a Daemon, Rc<[NodeId]>>,
}

impl<'a> TopologyIndex<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut keys = Interner::default();
        keys.id(HOSTNAME);
        let (picked, anti_affinity_terms, node_domains, awaiting) = Default::default();
        Self {
            snapshot,
            keys,
            domains: Interner::default(),
            match_sets: Vec::new(),
            picked,
            claim_users: FxHashMap::default(),
            anti_affinity_terms,
            node_domains,
            awaiting,
        }
    }

    pub fn key(&mut self, key: &'a str) -> KeyId {
        self.keys.id(canonical_key(key))
    }

    /// Returns the set of groups that all of these selectors match.
    pub fn match_set(&mut self, selectors: Vec<Selector<'a>>) -> MatchSetId {
        let (snapshot, match_sets) = (self.snapshot, &mut self.match_sets);
        *self.picked.entry(selectors).or_insert_with_key(|selectors| {
            let candidates =
                selectors.first().and_then(|first| first.labels).map(|labels| snapshot.pod_groups.matching(labels));
            let picked =
                |id: &PodGroupId| selectors.iter().all(|selector| selector.picks(snapshot, &snapshot.pod_groups[*id]));
            match_sets.push(candidates.into_iter().flatten().filter(picked).collect());
            match_sets.len() - 1
        })
    }

    /// Returns the set of groups whose pods name a ResourceClaim.
    pub fn users_of(&mut self, claim: &ObjectKey) -> MatchSetId {
        *self.claim_users.entry(claim.clone()).or_insert_with(|| {
            self.match_sets.push(self.snapshot.devices.groups_using(claim).collect());
            self.match_sets.len() - 1
        })
    }

    /// Returns the DaemonSets whose pods are in a match set.
    pub fn daemons_in(&self, match_set: MatchSetId) -> Vec<&'a Daemon> {
        self.snapshot
            .daemons()
            .map(AsRef::as_ref)
            .filter(|daemon: &&Daemon| self.match_sets[match_set].contains(&daemon.group))
            .collect()
    }

    /// Returns the nodes that stay, and have yet to get their pod of a DaemonSet.
    pub fn nodes_awaiting(&mut self, daemon: &'a Daemon) -> Rc<[NodeId]> {
        let nodes = &self.snapshot.nodes;
        let awaits = |id: &NodeId| {
            let entry = &nodes[*id];
            !nodes.leaving.contains(id)
                && entry.daemons.iter().any(|expected| expected.key == daemon.key)
                && !entry.pods.iter().any(|member| member.pod.is_live() && daemon.owns(&member.pod))
        };
        let find = || nodes.by_name.values().copied().filter(awaits).collect();
        Rc::clone(self.awaiting.entry(daemon).or_insert_with(find))
    }

    /// Returns the sets of groups whose required anti-affinity selects this group, each with the term's topology key.
    pub fn inverse_anti_affinities(&mut self, group: &PodGroup) -> Vec<(MatchSetId, KeyId)> {
        let mut found = Vec::new();
        let groups = &self.snapshot.pod_groups;
        for hash in label_hashes(&group.labels).filter(|hash| groups.with_anti_affinity_for(*hash).next().is_some()) {
            if !self.anti_affinity_terms.contains_key(&hash) {
                let anti_affinity_terms = self.anti_affinity_terms_under(hash);
                self.anti_affinity_terms.insert(hash, anti_affinity_terms);
            }
            let apt = self.anti_affinity_terms[&hash].iter().filter(|term| term.selector.repels(self.snapshot, group));
            found.extend(apt.map(|term| (term.owners, term.key)));
        }
        found
    }

    fn anti_affinity_terms_under(&mut self, hash: u64) -> Vec<AntiAffinityTerm<'a>> {
        let groups = &self.snapshot.pod_groups;
        let mut owners: FxHashMap<(Selector<'a>, KeyId), Vec<PodGroupId>> = FxHashMap::default();
        for id in groups.with_anti_affinity_for(hash) {
            for term in &groups[id].spec.affinity.pod_anti_affinity.required {
                let of_term =
                    owners.entry((Selector::of_term(&groups[id], term), self.key(&term.topology_key))).or_default();
                if of_term.last() != Some(&id) {
                    of_term.push(id);
                }
            }
        }
        let record = |((selector, key), owners): (_, Vec<PodGroupId>)| {
            self.match_sets.push(owners.into());
            AntiAffinityTerm { selector, key, owners: self.match_sets.len() - 1 }
        };
        owners.into_iter().map(record).collect()
    }

    pub fn domain(&mut self, value: impl Into<Cow<'a, str>>) -> DomainId {
        self.domains.id(value.into()) as DomainId
    }

    /// Works like `domain_of` without numbering new domains. A domain that has no number yet gets `DomainId::MAX`, in
    /// which nothing is counted.
    pub fn known_domain_of(&self, key: KeyId, node: NodeId) -> Option<DomainId> {
        if key == HOST_KEY {
            return Some(node);
        }
        let value = self.snapshot.nodes[node].node.as_ref()?.labels.get(*self.keys[key])?;
        Some(self.domains.find(&value.into()).map_or(DomainId::MAX, |domain| domain as DomainId))
    }

    /// Returns the node's domain for a topology key. For the hostname key, that is the node itself.
    pub fn domain_of(&mut self, key: KeyId, node: NodeId) -> Option<DomainId> {
        if key == HOST_KEY {
            return Some(node);
        }
        *self.node_domains.entry((key, node)).or_insert_with(|| {
            let value = self.snapshot.nodes[node].node.as_ref()?.labels.get(*self.keys[key])?;
            Some(self.domains.id(value.into()) as DomainId)
        })
    }
}
