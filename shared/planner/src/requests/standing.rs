//! Compares what each request has booked with the cluster as it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_api::Labels;
use tenon_api::k8s::{ObjectKey, Pod, PodAffinityTerm, REQUEST_PREFIX};
use tenon_api::labels::{ZONE, ZONE_ID};
use tenon_api::requirements::canonical_key;

use crate::check::still_holds;
use crate::placeholder::Placeholders;
use crate::{BookedRoom, Lifecycle, Request, Snapshot};

/// Counts of pods, by node and pod set.
pub(super) type Counts = BTreeMap<(String, usize), u32>;

/// Each of a request's pods is in one of three states: consumed, booked or missing.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// Where the pods that consume it run.
    pub(super) consumed: Counts,
    /// Placeholders in the room that is still there, by node.
    pub(super) booked: BTreeMap<String, Vec<Arc<Pod>>>,
    /// How many pods of each set have no room.
    missing: Vec<u32>,
    /// The pending pods that consume it, by set.
    pub(super) pending: Vec<Vec<Arc<Pod>>>,
    /// The request's, unless the scheduler has drawn its pods to another zone.
    pub(super) promised_zone: Option<String>,
    starting_nodes: usize,
}

impl Standing {
    pub fn consumed_pods(&self) -> u32 {
        self.consumed.values().sum()
    }

    pub fn is_consumed(&self) -> bool {
        self.missing_pods() == 0 && self.booked.is_empty()
    }

    pub fn missing_pods(&self) -> u32 {
        self.missing.iter().sum()
    }

    /// How many of the booked nodes cannot take pods yet.
    pub fn starting_nodes(&self) -> usize {
        self.starting_nodes
    }

    /// The missing pods have the last numbers of their sets.
    pub(super) fn missing_placeholders(&self, request: &Request) -> Vec<Vec<Arc<Pod>>> {
        let mut end = 0;
        let sets = request.pod_sets.iter().zip(&self.missing).map(|(set, missing)| {
            let placeholders = Placeholders::new(REQUEST_PREFIX, &request.key, &set.template);
            end += set.count;
            (end - missing..end).map(|number| placeholders.numbered(number)).collect()
        });
        sets.collect()
    }
}

/// Returns the standing of each of the snapshot's requests. Where a node no longer holds all that was booked on it,
/// the earlier request keeps its room.
pub fn standings(snapshot: &Snapshot) -> BTreeMap<ObjectKey, Standing> {
    let mut earlier = FxHashMap::default();
    snapshot.requests().iter().map(|it| (it.key.clone(), standing_of(it, snapshot, &mut earlier))).collect()
}

fn standing_of(request: &Request, snapshot: &Snapshot, earlier: &mut FxHashMap<String, Vec<Arc<Pod>>>) -> Standing {
    let mut standing = Standing {
        missing: request.pod_sets.iter().map(|set| set.count).collect(),
        pending: vec![Vec::new(); request.pod_sets.len()],
        ..Standing::default()
    };
    if request.is_blocked() {
        return standing;
    }
    let mut open = Counts::new();
    for BookedRoom { node, pod_set, count } in request.rooms.iter().filter(|it| it.pod_set < request.pod_sets.len()) {
        open.insert((node.clone(), *pod_set), *count);
    }
    match_consumers(request, snapshot, &mut open, &mut standing);
    let makers: Vec<_> =
        request.pod_sets.iter().map(|set| Placeholders::new(REQUEST_PREFIX, &request.key, &set.template)).collect();
    let anchors: Vec<_> = request.pod_sets.iter().map(|set| anchor_zones(&set.template, request, snapshot)).collect();
    let is_in_reach =
        |set: usize, zone: Option<&String>| anchors[set].is_empty() || zone.is_some_and(|it| anchors[set].contains(it));
    if (0..anchors.len()).all(|set| is_in_reach(set, request.promised_zone.as_ref())) {
        standing.promised_zone.clone_from(&request.promised_zone);
    }
    let end_of = |set: usize| request.pod_sets[..=set].iter().map(|set| set.count).sum::<u32>();
    let open: Vec<_> = open.into_iter().collect();
    for rooms in open.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
        let Some(node) = snapshot.node(&rooms[0].0.0) else { continue };
        let (mut pods, mut missing) = (Vec::new(), standing.missing.clone());
        for &((_, set), count) in rooms.iter().filter(|((_, set), _)| is_in_reach(*set, node.labels.get(ZONE))) {
            // A pod that the scheduler has put elsewhere leaves a room unused.
            let (first, count) = (end_of(set) - missing[set], count.min(missing[set]));
            pods.extend((first..first + count).map(|number| makers[set].numbered(number)));
            missing[set] -= count;
        }
        let earlier = earlier.entry(node.name.clone()).or_default();
        if !pods.is_empty() && still_holds(snapshot, node, earlier, &pods) {
            earlier.extend(pods.iter().cloned());
            standing.missing = missing;
            standing.starting_nodes += usize::from(node.lifecycle() == Lifecycle::Starting);
            standing.booked.insert(node.name.clone(), pods);
        }
    }
    standing
}

pub(super) fn is_zone_key(key: &str) -> bool {
    matches!(canonical_key(key), ZONE | ZONE_ID)
}

/// The zones of the running consumers that pods of this template must share a zone with. The scheduler may have put the
/// first on a free node far from the booked room, which the rest can then not use.
fn anchor_zones<'a>(template: &Pod, request: &Request, snapshot: &'a Snapshot) -> BTreeSet<&'a String> {
    let terms = &template.spec.affinity.pod_affinity.required;
    let attracts = |pod: &&Arc<Pod>| {
        let selects = |term: &PodAffinityTerm| term.label_selector.as_ref().is_some_and(|it| it.matches(&pod.labels));
        terms.iter().any(|term| is_zone_key(&term.topology_key) && selects(term))
    };
    let anchors = snapshot.consumers_of(&request.key).filter(attracts);
    anchors.filter_map(|pod| snapshot.node(pod.node_name.as_deref()?)?.labels.get(ZONE)).collect()
}

/// Nothing on a pod names its set, so each goes to the most similar one that is not full. Pods on nodes choose first.
fn match_consumers(request: &Request, snapshot: &Snapshot, open: &mut Counts, standing: &mut Standing) {
    let mut unmatched = standing.missing.clone();
    let node_of = |pod: &Pod| snapshot.node_or_allocated_node(pod).map(str::to_owned);
    let (placed, others): (Vec<_>, Vec<_>) =
        snapshot.consumers_of(&request.key).partition(|pod| node_of(pod).is_some());
    for pod in placed.into_iter().chain(others.into_iter().filter(|pod| pod.is_provisionable())) {
        let room_of = |set: usize| node_of(pod).map(|node| (node, set));
        let has_room = |set: usize| room_of(set).and_then(|room| open.get(&room)).is_some_and(|count| *count > 0);
        let sets = (0..unmatched.len()).filter(|set| unmatched[*set] > 0);
        let best =
            sets.max_by_key(|set| (similarity(pod, &request.pod_sets[*set].template), has_room(*set), Reverse(*set)));
        let Some(set) = best else { return };
        unmatched[set] -= 1;
        match room_of(set) {
            Some(room) => {
                standing.missing[set] -= 1;
                open.entry(room.clone()).and_modify(|count| *count = count.saturating_sub(1));
                *standing.consumed.entry(room).or_default() += 1;
            }
            None => standing.pending[set].push(Arc::clone(pod)),
        }
    }
}

/// Controllers and webhooks add labels, selectors and sidecars, so a pod seldom equals its template.
fn similarity(pod: &Pod, template: &Pod) -> impl Ord + use<> {
    let includes = |all: &Labels, some: &Labels| some.iter().all(|(key, value)| all.get(key) == Some(value));
    let (asked, promised) = (&pod.spec.requests, &template.spec.requests);
    (
        includes(&pod.labels, &template.labels) && includes(&pod.spec.node_selector, &template.spec.node_selector),
        asked == promised,
        promised.iter().filter(|(name, amount)| asked.get(name) >= *amount).count(),
    )
}
