//! Sorts the pods of a run into classes whose members can stand in for each other.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_api::k8s::{Affinity, HostPort, ObjectKey, Pod, Toleration, TopologySpread};
use tenon_api::requirements::Requirements;
use tenon_api::{Labels, Spread};

use super::domain_counts::{Constraint, CountsId, Purpose, Rule, Topology};
use super::levels::{ConstraintsBuilder, Level, PodConstraints, cross, rejection_reason};
use super::open_slots::OpenSlots;
use super::services::{ServiceId, Services};
use crate::Unschedulable;
use crate::amounts::ResourceVector;
use crate::device_demand::DeviceDemand;
use crate::ids::PodGroupId;
use crate::selection::{alternatives, operating_system};
use crate::slot_class::SlotClass;
use crate::snapshot::{GroupMember, PodGroup};
use crate::solve::cluster::{ClusterState, SCHEDULER_RETRY_INTERVAL};
use crate::solve::launchable::Needs;

pub(crate) type ClassId = usize;

/// What makes two pods interchangeable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClassKey<'a> {
    pub needs: Rc<Needs<'a>>,
    pod_constraints: usize,
    /// The domain counts that include such a pod.
    pub counted_in: SmallVec<[CountsId; 2]>,
    /// The domain counts of the pods whose anti-affinity selects such a pod.
    pub inverse_anti_affinity: SmallVec<[CountsId; 2]>,
    /// This is set if some node has an open slot for the pod.
    pub slot: Option<SlotClass>,
    /// This is set if the run could put too many of the service's replicas in one place. `spread` then holds what the
    /// pod's template asks for.
    pub service: Option<ServiceId>,
    pub spread: Option<Spread>,
    pub priority: i32,
    /// The pod has no node at all, as opposed to a node that is leaving.
    pub pending: bool,
    pub long_pending: bool,
}

#[derive(Debug)]
pub(crate) struct Class<'a> {
    pub traits: ClassKey<'a>,
    pub pod_constraints: Rc<PodConstraints>,
    pub size: ResourceVector,
    pub pods: Vec<&'a GroupMember>,
    /// How many of the pods have no place yet.
    pub left: u32,
    pub level: usize,
}

impl Class<'_> {
    pub fn level(&self) -> &Level {
        &self.pod_constraints.levels[self.level]
    }

    pub fn constraints(&self) -> impl Iterator<Item = Constraint> {
        let inverse = self
            .traits
            .inverse_anti_affinity
            .iter()
            .map(|counts| Constraint { counts: *counts, rule: Rule::AntiAffinity });
        self.level().constraints.iter().copied().chain(inverse)
    }

    pub fn counted_in(&self, counts: CountsId) -> bool {
        self.traits.counted_in.contains(&counts)
    }

    pub fn has_same_rules(&self, other: &Self) -> bool {
        (self.traits.pod_constraints, &self.traits.inverse_anti_affinity)
            == (other.traits.pod_constraints, &other.traits.inverse_anti_affinity)
    }

    /// Gives up one preference, if there is one left.
    pub fn relax(&mut self) -> bool {
        let possible = self.level + 1 < self.pod_constraints.levels.len();
        if possible {
            self.level += 1;
        }
        possible
    }

    pub fn relax_fully(&mut self) {
        self.level = self.pod_constraints.levels.len() - 1;
    }
}

/// Everything that `PodConstraints` is built from.
#[derive(PartialEq, Eq, Hash)]
struct ConstraintsKey<'a> {
    node: (&'a Labels, &'a [Toleration], &'a [HostPort]),
    topology: (&'a Affinity, &'a [TopologySpread]),
    /// The pod's namespace and the label values that its selectors read. It is `None` for a pod without selectors.
    identity: Option<(&'a str, Vec<Option<&'a String>>)>,
    volumes: Vec<Requirements>,
    overflow_requests: Vec<(&'a str, i64)>,
    devices: Option<Rc<DeviceDemand>>,
    /// The domain counts of the DaemonSets whose anti-affinity selects the pod.
    inverse_anti_affinity: Vec<CountsId>,
}

fn has_selectors(group: &PodGroup) -> bool {
    let Affinity { pod_affinity, pod_anti_affinity, .. } = &group.spec.affinity;
    !group.spreads().is_empty()
        || [pod_affinity, pod_anti_affinity]
            .iter()
            .any(|terms| !terms.required.is_empty() || !terms.preferred.is_empty())
}

/// Pods of one group that also have the same claims and have waited about as long.
struct Batch<'p, 'a> {
    pods: &'p [&'a GroupMember],
    traits: ClassKey<'a>,
    size: ResourceVector,
}

pub(crate) struct Classifier<'b, 'a> {
    cluster: &'b mut ClusterState<'a>,
    topology: &'b mut Topology<'a>,
    slots: &'b OpenSlots,
    spot: bool,
    constraint_set_ids: FxHashMap<ConstraintsKey<'a>, usize>,
    constraint_sets: Vec<Rc<PodConstraints>>,
    /// Pods that were made before this are long pending.
    long_pending_before: Option<Timestamp>,
}

impl<'b, 'a> Classifier<'b, 'a> {
    pub fn new(
        cluster: &'b mut ClusterState<'a>,
        topology: &'b mut Topology<'a>,
        slots: &'b OpenSlots,
        spot: bool,
    ) -> Self {
        let long_pending_before = cluster.options.now.checked_sub(SCHEDULER_RETRY_INTERVAL).ok();
        Self {
            cluster,
            topology,
            slots,
            spot,
            constraint_set_ids: FxHashMap::default(),
            constraint_sets: Vec::new(),
            long_pending_before,
        }
    }

    /// Returns the classes, and the pods for which no node is sought. Pending pods come first, then higher priorities,
    /// then pods that name their nodes, then larger pods.
    ///
    /// The pods of a group must be adjacent. The result depends only on their order.
    pub fn sort(mut self, pods: &[&'a GroupMember], services: &Services<'a>) -> (Vec<Class<'a>>, Vec<Unschedulable>) {
        let long_pending_before = self.long_pending_before;
        let waiting =
            move |pod: &Pod| (pod.node_name.is_none(), pod.created_at.is_some_and(|at| Some(at) < long_pending_before));
        let snapshot = self.cluster.snapshot;
        let have_same_devices =
            |a: &Pod, b: &Pod| a.spec.device_claims.is_empty() || snapshot.pod_devices(a) == snapshot.pod_devices(b);
        let alike = |a: &&GroupMember, b: &&GroupMember| {
            a.group == b.group
                && a.pod.volume_claims == b.pod.volume_claims
                && waiting(&a.pod) == waiting(&b.pod)
                && have_same_devices(&a.pod, &b.pod)
        };
        let (mut batches, mut refused) = (Vec::new(), Vec::new());
        for pods in pods.chunk_by(alike) {
            match self.batch(pods, waiting(&pods[0].pod)) {
                Ok(batch) => batches.push(batch),
                Err(reason) => {
                    let reason: Arc<str> = reason.into();
                    refused.extend(pods.iter().map(|member| Unschedulable {
                        pod: Arc::clone(&member.pod),
                        reason: Arc::clone(&reason),
                        ..Unschedulable::default()
                    }));
                }
            }
        }
        let counted_in = self.counted_in(&batches);
        let mut ids: FxHashMap<ClassKey<'a>, ClassId> =
            FxHashMap::with_capacity_and_hasher(batches.len(), Default::default());
        let mut classes: Vec<Class<'a>> = Vec::with_capacity(batches.len());
        for Batch { pods, mut traits, size } in batches {
            traits.counted_in = counted_in.get(&pods[0].group).cloned().unwrap_or_default();
            traits.service = services.of_group.get(&pods[0].group).copied();
            if traits.service.is_some() {
                traits.spread = pods[0].pod.spec.spread.clone().and_then(Result::ok);
            }
            let id = *ids.entry(traits).or_insert_with_key(|traits| {
                let pod_constraints = Rc::clone(&self.constraint_sets[traits.pod_constraints]);
                classes.push(Class {
                    traits: traits.clone(),
                    pod_constraints,
                    size,
                    pods: Vec::new(),
                    left: 0,
                    level: 0,
                });
                classes.len() - 1
            });
            classes[id].pods.extend(pods);
            classes[id].left += pods.len() as u32;
        }
        classes.sort_by_cached_key(|class| {
            let names_its_nodes = self.cluster.names_its_nodes(&class.pod_constraints);
            Reverse((class.traits.pending, class.traits.priority, names_its_nodes, class.traits.needs.basics))
        });
        (classes, refused)
    }

    fn batch<'p>(
        &mut self,
        pods: &'p [&'a GroupMember],
        (pending, old): (bool, bool),
    ) -> Result<Batch<'p, 'a>, String> {
        let (snapshot, member) = (self.cluster.snapshot, pods[0]);
        let group = &snapshot.pod_groups[member.group];
        if let Some(reason) = rejection_reason(&group.spec) {
            return Err(reason);
        }
        let mut volumes = Vec::from_iter(operating_system(&group.spec, &group.labels));
        for claim in &member.pod.volume_claims {
            let places = snapshot.storage.topology(&ObjectKey::new(&group.namespace, claim))?;
            if places.is_empty() {
                return Err(format!(
                    "the volume of its PersistentVolumeClaim {claim} has a node affinity that matches no node"
                ));
            }
            volumes = if volumes.is_empty() { places } else { cross(&volumes, &places) };
        }
        for tie in snapshot.pod_devices(&member.pod)?.ties {
            let places = alternatives(&Labels::new(), Some(tie));
            volumes = if volumes.is_empty() { places } else { cross(&volumes, &places) };
        }
        if let Some(fault) = snapshot.fault_in_claims(&member.pod) {
            return Err(fault);
        }
        let needs = Needs::of(snapshot, member);
        let (size, overflow_requests) = self.cluster.launchable.measure(&needs);
        let inverse_anti_affinities = self.cluster.topology_index.inverse_anti_affinities(group).into_iter();
        let mut inverse_anti_affinity: SmallVec<_> = inverse_anti_affinities
            .map(|(match_set, key)| {
                self.topology.counts_for(self.cluster, match_set, key, Purpose::InverseAntiAffinity)
            })
            .collect();
        inverse_anti_affinity.sort_unstable();
        let slot = snapshot.slot_classes(member).find(|class| self.slots.has(*class));
        let traits = ClassKey {
            pod_constraints: self.pod_constraints(
                member.group,
                volumes,
                overflow_requests,
                &needs,
                &inverse_anti_affinity,
            ),
            needs: Rc::new(needs),
            counted_in: SmallVec::new(),
            inverse_anti_affinity,
            slot,
            service: None,
            spread: None,
            priority: group.spec.priority,
            pending,
            // A pod with a slot may only be waiting for the nodes of the other replicas.
            long_pending: pending && old && slot.is_none(),
        };
        Ok(Batch { pods, traits, size })
    }

    fn pod_constraints(
        &mut self,
        id: PodGroupId,
        volumes: Vec<Requirements>,
        overflow_requests: Vec<(&'a str, i64)>,
        needs: &Needs<'a>,
        inverse_anti_affinity: &[CountsId],
    ) -> usize {
        let has_daemons = |counts: &CountsId| !self.topology.domain_counts[*counts].daemons.is_empty();
        let group = &self.cluster.snapshot.pod_groups[id];
        let key = ConstraintsKey {
            node: (&group.spec.node_selector, &group.spec.tolerations, &group.spec.host_ports),
            topology: (&group.spec.affinity, group.spreads()),
            identity: has_selectors(group).then(|| (group.namespace.as_str(), borrowed_labels(group))),
            volumes,
            overflow_requests,
            devices: needs.devices.clone(),
            inverse_anti_affinity: inverse_anti_affinity.iter().copied().filter(has_daemons).collect(),
        };
        *self.constraint_set_ids.entry(key).or_insert_with_key(|key| {
            let anywhere = [Requirements::default()];
            let volumes = if key.volumes.is_empty() { &anywhere[..] } else { &key.volumes };
            let builder = ConstraintsBuilder {
                cluster: self.cluster,
                topology: self.topology,
                group: id,
                volumes,
                overflow_requests: &key.overflow_requests,
                devices: key.devices.as_ref(),
                spot: self.spot,
            };
            let mut pod_constraints = builder.build();
            self.cluster.add_daemon_rules(&mut pod_constraints, self.topology, &key.inverse_anti_affinity);
            self.constraint_sets.push(Rc::new(pod_constraints));
            self.constraint_sets.len() - 1
        })
    }

    fn counted_in(&self, batches: &[Batch<'_, 'a>]) -> FxHashMap<PodGroupId, SmallVec<[CountsId; 2]>> {
        if self.topology.domain_counts.is_empty() {
            return FxHashMap::default();
        }
        let mut counted_in: FxHashMap<_, SmallVec<_>> =
            batches.iter().map(|batch| (batch.pods[0].group, SmallVec::new())).collect();
        for (id, counts) in self.topology.domain_counts.iter().enumerate() {
            for group in self.cluster.topology_index.match_sets[counts.match_set].iter() {
                if let Some(counting) = counted_in.get_mut(group) {
                    counting.push(id);
                }
            }
        }
        counted_in
    }
}

/// Returns the pod's values for the keys that its selectors take from it.
fn borrowed_labels(group: &PodGroup) -> Vec<Option<&String>> {
    let Affinity { pod_affinity, pod_anti_affinity, .. } = &group.spec.affinity;
    let terms = [pod_affinity, pod_anti_affinity].into_iter();
    let terms = terms.flat_map(|all| all.required.iter().chain(all.preferred.iter().map(|one| &one.pod_affinity_term)));
    let keys = terms.flat_map(|term| term.match_label_keys.iter().chain(&term.mismatch_label_keys));
    keys.chain(group.spreads().iter().flat_map(|spread| &spread.match_label_keys))
        .map(|key| group.labels.get(key))
        .collect()
}
