//! Pods grouped by all that replicas share, and found by label.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenon_api::k8s::{LabelSelector, ObjectKey, Operator, OwnerReference, Pod, PodSpec, TopologySpread};
use tenon_api::{Labels, Service};

use super::default_spreads::DefaultSpreads;
use crate::amounts::BasicResources;
use crate::ids::{NodeId, PodGroupId};
use crate::slot_class::SlotClass;

/// A pod and its group. It is compared, ordered and hashed by the pod's key alone.
#[derive(Clone, Debug)]
pub(crate) struct GroupMember {
    pub pod: Arc<Pod>,
    pub group: PodGroupId,
}

impl Borrow<ObjectKey> for GroupMember {
    fn borrow(&self) -> &ObjectKey {
        &self.pod.key
    }
}

impl PartialEq for GroupMember {
    fn eq(&self, other: &Self) -> bool {
        self.pod.key == other.pod.key
    }
}

impl Eq for GroupMember {}

impl PartialOrd for GroupMember {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for GroupMember {
    fn cmp(&self, other: &Self) -> Ordering {
        self.pod.key.cmp(&other.pod.key)
    }
}

impl Hash for GroupMember {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pod.key.hash(state);
    }
}

/// Pods of one namespace with equal labels and spec and, if they are replicas, one controller.
#[derive(Clone, Debug, Default)]
pub(crate) struct PodGroup {
    pub namespace: String,
    pub labels: Arc<Labels>,
    pub spec: Arc<PodSpec>,
    /// It is empty if the spec has constraints.
    pub(super) default_spreads: Vec<TopologySpread>,
    /// `service` is set only for replicas, and `owner` for those and the pods of a ReplicationController.
    pub owner: Option<Arc<OwnerReference>>,
    pub service: Option<Service>,
    pub requests: BasicResources,
    /// The slot class of the group's pods that mount no volume.
    pub slot_class: SlotClass,
    pub verbatim_slot_class: Option<SlotClass>,
    /// How many live pods each node has.
    pub placed: FxHashMap<NodeId, u32>,
    pub pending: BTreeSet<GroupMember>,
    members: usize,
}

impl PodGroup {
    /// Returns the spread constraints that the scheduler applies.
    pub fn spreads(&self) -> &Vec<TopologySpread> {
        if self.default_spreads.is_empty() { &self.spec.topology_spread } else { &self.default_spreads }
    }
}

fn owner_of(pod: &Pod) -> Option<&Arc<OwnerReference>> {
    if pod.is_replica() || pod.is_owned_by("ReplicationController") { pod.owner.as_ref() } else { None }
}

/// Finds groups by a hash. A collision only adds a candidate, so callers must check what they get.
#[derive(Clone, Debug, Default)]
struct HashIndex(FxHashMap<u64, FxHashSet<PodGroupId>>);

impl HashIndex {
    fn set(&mut self, hash: u64, id: PodGroupId, present: bool) {
        let ids = self.0.entry(hash).or_default();
        if present {
            ids.insert(id);
        } else {
            ids.remove(&id);
        }
        if ids.is_empty() {
            self.0.remove(&hash);
        }
    }

    fn get(&self, hash: u64) -> impl Iterator<Item = PodGroupId> {
        self.0.get(&hash).into_iter().flatten().copied()
    }

    fn count(&self, hash: u64) -> usize {
        self.0.get(&hash).map_or(0, FxHashSet::len)
    }
}

/// Every pod has this hash, so that a selector which names no label value can be indexed under it.
const ANY_LABEL: u64 = 0;

fn hash(key: &str, value: &str) -> u64 {
    FxBuildHasher.hash_one((key, value))
}

fn content_hash(namespace: &str, labels: &Labels, spec: &PodSpec, owner: Option<&Arc<OwnerReference>>) -> u64 {
    FxBuildHasher.hash_one((namespace, labels, spec, owner.map(|owner| &owner.name)))
}

pub(crate) fn label_hashes(labels: &Labels) -> impl Iterator<Item = u64> {
    labels.iter().map(|(key, value)| hash(key, value)).chain([ANY_LABEL])
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PodGroups {
    all: Vec<PodGroup>,
    vacant: Vec<PodGroupId>,
    by_content: HashIndex,
    by_label: HashIndex,
    by_service: HashIndex,
    /// The groups that have required anti-affinity, indexed by label hashes of the pods that it selects.
    by_anti_affinity: HashIndex,
    pub(super) defaults: DefaultSpreads,
}

impl std::ops::Index<PodGroupId> for PodGroups {
    type Output = PodGroup;

    fn index(&self, id: PodGroupId) -> &PodGroup {
        &self.all[id as usize]
    }
}

impl std::ops::IndexMut<PodGroupId> for PodGroups {
    fn index_mut(&mut self, id: PodGroupId) -> &mut PodGroup {
        &mut self.all[id as usize]
    }
}

impl PodGroups {
    pub(super) fn join(&mut self, pod: &Pod) -> PodGroupId {
        let owner = owner_of(pod);
        let content_hash = content_hash(&pod.key.namespace, &pod.labels, &pod.spec, owner);
        let same = |group: &PodGroup| {
            (&group.spec, &group.labels, &group.namespace, group.owner.as_ref())
                == (&pod.spec, &pod.labels, &pod.key.namespace, owner)
        };
        let known = self.by_content.get(content_hash).find(|id| same(&self[*id]));
        let id = known.unwrap_or_else(|| self.create(pod));
        self[id].members += 1;
        id
    }

    fn create(&mut self, pod: &Pod) -> PodGroupId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.all.push(PodGroup::default());
            self.all.len() as PodGroupId - 1
        });
        self[id] = PodGroup {
            namespace: pod.key.namespace.clone(),
            labels: Arc::clone(&pod.labels),
            spec: Arc::clone(&pod.spec),
            default_spreads: Vec::new(),
            owner: owner_of(pod).cloned(),
            service: pod.service(),
            requests: BasicResources::of(&pod.spec.requests),
            slot_class: SlotClass::of(pod),
            verbatim_slot_class: SlotClass::verbatim(pod),
            placed: FxHashMap::default(),
            pending: BTreeSet::new(),
            members: 0,
        };
        self.refresh_default_spreads(id);
        self.set_indexed(id, true);
        id
    }

    pub(super) fn refresh_default_spreads(&mut self, id: PodGroupId) {
        let group = &mut self.all[id as usize];
        group.default_spreads = self.defaults.of(&group.namespace, &group.labels, &group.spec, group.owner.as_deref());
    }

    pub(super) fn leave(&mut self, id: PodGroupId) {
        self[id].members -= 1;
        if self[id].members == 0 {
            self.set_indexed(id, false);
            self[id] = PodGroup::default();
            self.vacant.push(id);
        }
    }

    fn set_indexed(&mut self, id: PodGroupId, present: bool) {
        let group = &self.all[id as usize];
        self.by_content.set(
            content_hash(&group.namespace, &group.labels, &group.spec, group.owner.as_ref()),
            id,
            present,
        );
        if let Some(service) = &group.service {
            self.by_service.set(FxBuildHasher.hash_one(service), id, present);
        }
        label_hashes(&group.labels).for_each(|hash| self.by_label.set(hash, id, present));
        let terms = group.spec.affinity.pod_anti_affinity.required.iter();
        for selector in terms.filter_map(|term| term.label_selector.as_ref()) {
            let hashes = required_hashes(selector).next().unwrap_or_default();
            hashes.into_iter().for_each(|hash| self.by_anti_affinity.set(hash, id, present));
        }
    }

    /// Picks the list from `required_hashes` that leaves the fewest groups to check.
    fn most_selective_hashes(&self, selector: &LabelSelector) -> Vec<u64> {
        let matching_groups = |hashes: &Vec<u64>| hashes.iter().map(|hash| self.by_label.count(*hash)).sum::<usize>();
        required_hashes(selector).min_by_key(matching_groups).unwrap_or_default()
    }

    /// Returns the groups, in any namespace, whose labels the selector matches.
    pub fn matching(&self, selector: &LabelSelector) -> Vec<PodGroupId> {
        let candidates = self.most_selective_hashes(selector).into_iter().flat_map(|hash| self.by_label.get(hash));
        distinct(candidates.filter(|id| selector.matches(&self[*id].labels)))
    }

    /// Returns the groups of the same service, this one included. A group without a service yields nothing.
    pub fn of_service(&self, id: PodGroupId) -> impl Iterator<Item = PodGroupId> {
        let service = &self[id].service;
        let candidates = service.iter().flat_map(|service| self.by_service.get(FxBuildHasher.hash_one(service)));
        candidates.filter(move |other| self[*other].service == *service)
    }

    /// Returns the groups of the same service that also have the same controller.
    pub fn of_controller(&self, id: PodGroupId) -> Vec<PodGroupId> {
        self.of_service(id).filter(|other| self[*other].owner == self[id].owner).collect()
    }

    pub fn may_have_siblings(&self, id: PodGroupId) -> bool {
        let groups = |service: &Service| self.by_service.count(FxBuildHasher.hash_one(service));
        self[id].service.as_ref().is_some_and(|service| self[id].members > 1 || groups(service) > 1)
    }

    /// Returns the groups of each controller that may have several replicas, in no particular order.
    pub fn by_controller(&self) -> impl Iterator<Item = Vec<PodGroupId>> {
        self.by_service.0.values().flat_map(|ids| {
            let mut lists: SmallVec<[Vec<PodGroupId>; 1]> = SmallVec::new();
            for id in ids.iter().copied().filter(|id| ids.len() > 1 || self[*id].members > 1) {
                let is_its_own = |other: &PodGroup| other.owner == self[id].owner && other.service == self[id].service;
                match lists.iter_mut().find(|list| is_its_own(&self[list[0]])) {
                    Some(list) => list.push(id),
                    None => lists.push(vec![id]),
                }
            }
            lists
        })
    }

    /// Returns the groups whose required anti-affinity may select a pod with this label hash.
    pub fn with_anti_affinity_for(&self, hash: u64) -> impl Iterator<Item = PodGroupId> {
        self.by_anti_affinity.get(hash)
    }
}

fn distinct(ids: impl Iterator<Item = PodGroupId>) -> Vec<PodGroupId> {
    let mut ids: Vec<PodGroupId> = ids.collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// Returns lists of label hashes. A pod that the selector matches has at least one hash from every list.
fn required_hashes(selector: &LabelSelector) -> impl Iterator<Item = Vec<u64>> {
    let listed = selector.match_expressions.iter().filter(|expression| expression.operator == Operator::In);
    (selector.match_labels.iter().map(|(key, value)| vec![hash(key, value)]))
        .chain(listed.map(|one| one.values.iter().map(|value| hash(&one.key, value)).collect()))
        .chain([vec![ANY_LABEL]])
}
