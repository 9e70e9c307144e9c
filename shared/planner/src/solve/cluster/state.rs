//! A snapshot with some changes taken as done, and the caches that successive runs share.

use std::cell::OnceCell;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use jiff::SignedDuration;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenon_api::Spread;
use tenon_api::k8s::{IntOrString, OwnerReference, Pod, PodDisruptionBudget};
use tenon_api::labels::HOSTNAME;

use super::free_room::{FreeRoomTree, Leaf};
use super::ranking::Ranking;
use super::spread_scope::{HostsInScope, SpreadScope};
use super::topology_index::{DomainId, KeyId, TopologyIndex};
use crate::amounts::{BasicResources, ResourceVector};
use crate::arrivals::Arrivals;
use crate::ids::{HostId, NodeId, PodGroupId};
use crate::interner::Interner;
use crate::offerings::{MAX_PODS, OFFERING_KEYS, TypeOffering};
use crate::selection::{UNNAMED, node_matches, untolerated};
use crate::snapshot::{GroupMember, NodeEntry, Replicas};
use crate::solve::launchable::{Launchable, Needs, NodeFilterId, Obstacle};
use crate::{Lifecycle, Managed, Options, Plan, PlannedNode, Snapshot, SnapshotNode};

/// The scheduler retries a pod at least this often, so one that has waited longer beside free room was refused it.
pub(crate) const SCHEDULER_RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

pub(crate) type Zones = SmallVec<[DomainId; 4]>;

/// A namespace and the controller of some pods in it.
pub(crate) type Controller<'a> = (&'a str, &'a OwnerReference);

/// A controller's pod groups, and where their pods are bound in the snapshot.
pub(crate) type BoundReplicas<'a> = Rc<(Vec<PodGroupId>, Replicas<'a>)>;

pub(crate) type FilterListId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodLocation {
    Node(NodeId),
    /// A new node of an accepted plan.
    Planned(usize),
}

#[derive(Debug)]
pub(crate) struct ClusterState<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) options: &'a Options,
    pub(crate) launchable: Launchable<'a>,
    pub(crate) topology_index: TopologyIndex<'a>,
    pub(crate) rooms: FreeRoomTree,
    /// The needs of the pods planned onto each host, for those that need more than CPU and memory.
    pub(crate) planned_needs: FxHashMap<HostId, Vec<Rc<Needs<'a>>>>,
    /// Corrections to the snapshot's pod counts, for pods that are planned onto a node or are leaving one.
    pub(crate) count_changes: FxHashMap<PodGroupId, Vec<(PodLocation, i32)>>,
    pub(crate) planned_nodes: Vec<SnapshotNode>,
    /// Each list holds a pod's alternative filters. A node suits the pod if it passes any of them.
    pub(crate) filter_lists: Interner<Vec<NodeFilterId>>,
    pub(crate) rejected_subtrees: FxHashMap<FilterListId, FixedBitSet>,
    /// The pods of leaving nodes that need a place.
    pub(crate) displaced: Vec<&'a GroupMember>,
    /// Caches why a filter allows no offer of a pool.
    pub(crate) mismatches: FxHashMap<(NodeFilterId, usize), Obstacle>,
    /// Caches the room of the largest allowed offers, by filter, pool and number of dimensions.
    pub(crate) largest_rooms: FxHashMap<(NodeFilterId, usize, usize), Vec<ResourceVector>>,
    /// Each pool's `tenon.sh/spread`.
    pub(crate) spreads: Vec<Spread>,
    pub(crate) bound_replicas: FxHashMap<Controller<'a>, BoundReplicas<'a>>,
    /// Caches the filters that have been narrowed to some zones.
    pub(crate) zone_restricted: FxHashMap<(NodeFilterId, Zones), NodeFilterId>,
    pub(crate) removed: FxHashSet<NodeId>,
    /// New nodes will have joined by the time that the pods are placed.
    pub(crate) expects_new_nodes: bool,
    hosts: FxHashMap<Rc<SpreadScope<'a>>, Rc<HostsInScope>>,
    pool_domains: FxHashMap<(Rc<SpreadScope<'a>>, KeyId), Vec<DomainId>>,
    splits: FxHashMap<(NodeFilterId, KeyId), Split>,
    sleeping_pools: OnceCell<Vec<usize>>,
    arrivals: Vec<OnceCell<Option<Arrivals>>>,
}

/// Returns a host number for a node of an accepted plan. No pod is added to such a node, so the number only has to be
/// unique.
pub(crate) fn planned_host(index: usize) -> DomainId {
    DomainId::MAX - 1 - index as DomainId
}

type Split = Rc<[(NodeFilterId, Option<DomainId>)]>;

/// Returns the pods of leaving nodes that will be evicted and made again.
pub(crate) fn displaced<'a>(snapshot: &'a Snapshot, options: &Options) -> Vec<&'a GroupMember> {
    let can_go = |pod: &Pod| {
        let mut budgets = snapshot.pdbs_for(pod);
        let held_by_budget = budgets
            .next()
            .is_some_and(|first| allows_nothing(first) && pod.surge_wait().is_none() || budgets.next().is_some());
        pod.is_reschedulable() && !pod.is_protected(options.now) && !(held_by_budget && pod.is_live())
    };
    snapshot
        .nodes
        .leaving
        .iter()
        .flat_map(|id| &snapshot.nodes[*id].pods)
        .filter(|member| can_go(&member.pod))
        .collect()
}

fn allows_nothing(budget: &PodDisruptionBudget) -> bool {
    let is =
        |value: &Option<IntOrString>, text: &str| matches!(value, Some(IntOrString::String(found)) if found == text);
    let spec = &budget.spec;
    spec.max_unavailable == Some(IntOrString::Int(0))
        || is(&spec.max_unavailable, "0%")
        || is(&spec.min_available, "100%")
}

/// Returns the part of a node's pod capacity that lies above the most pods that are planned onto one node.
fn unplanned(snapshot: &Snapshot, entry: &NodeEntry) -> BasicResources {
    let (node_pools, all) = (&snapshot.node_pools, entry.allocatable);
    if all.0[2] <= MAX_PODS {
        return BasicResources::default();
    }
    let managed = entry.node.as_ref().and_then(|node| node.managed.as_ref());
    let pool = managed.and_then(|managed| node_pools.pool_index(&managed.pool));
    pool.map(|pool| all.minus(all.with_pods_up_to(node_pools.max_pods_in(pool)))).unwrap_or_default()
}

impl<'a> ClusterState<'a> {
    /// Returns `None` for a pool that is not busy.
    pub fn arrivals(&self, pool: usize) -> Option<Arrivals> {
        *self.arrivals[pool].get_or_init(|| Arrivals::of(self.snapshot, pool, self.options))
    }

    pub fn new(snapshot: &'a Snapshot, options: &'a Options) -> Self {
        let leaf = |id: &NodeId| {
            let entry = &snapshot.nodes[*id];
            let first_choice =
                entry.node.as_ref().is_some_and(|node| !node.held && node.lifecycle() == Lifecycle::Initialized);
            Leaf {
                host: *id,
                free: entry.free().minus(unplanned(snapshot, entry)),
                allocatable: entry.allocatable,
                first_choice,
                open: true,
                removed: false,
            }
        };
        let leaves = snapshot.nodes.usable.values().map(leaf).collect();
        let ranking = snapshot.scheduler.scoring.as_ref().map(Ranking::of).unwrap_or_default();
        let mut cluster = Self {
            snapshot,
            options,
            launchable: Launchable::new(snapshot, options),
            topology_index: TopologyIndex::new(snapshot),
            rooms: FreeRoomTree::ranked(leaves, 0..snapshot.nodes.entries.len() as HostId, ranking),
            planned_needs: FxHashMap::default(),
            count_changes: FxHashMap::default(),
            planned_nodes: Vec::new(),
            filter_lists: Interner::default(),
            rejected_subtrees: FxHashMap::default(),
            displaced: displaced(snapshot, options),
            mismatches: FxHashMap::default(),
            largest_rooms: FxHashMap::default(),
            spreads: snapshot.pools().iter().map(|pool| pool.object.spread().unwrap_or_default()).collect(),
            bound_replicas: FxHashMap::default(),
            zone_restricted: FxHashMap::default(),
            removed: FxHashSet::default(),
            expects_new_nodes: false,
            hosts: FxHashMap::default(),
            pool_domains: FxHashMap::default(),
            splits: FxHashMap::default(),
            sleeping_pools: OnceCell::new(),
            arrivals: vec![OnceCell::new(); snapshot.pools().len()],
        };
        for member in cluster.displaced.iter().filter(|member| member.pod.is_live()) {
            let node = member.pod.node_name.as_ref().and_then(|name| snapshot.nodes.id(name));
            let count_changes = cluster.count_changes.entry(member.group).or_default();
            if let Some(node) = node {
                count_changes.push((PodLocation::Node(node), -1));
            }
        }
        cluster
    }

    /// Counts these pods of leaving nodes where they are, and seeks no place for them. Returns whether there were any.
    pub(crate) fn keep_in_place(&mut self, stays: impl Fn(&Pod) -> bool) -> bool {
        let (kept, displaced): (Vec<&GroupMember>, _) =
            self.displaced.iter().partition(|member| member.pod.is_live() && stays(&member.pod));
        self.displaced = displaced;
        for member in &kept {
            let node = member.pod.node_name.as_ref().and_then(|name| self.snapshot.nodes.id(name));
            let changes = self.count_changes.entry(member.group).or_default();
            if let Some(at) = changes.iter().position(|it| Some(*it) == node.map(|id| (PodLocation::Node(id), -1))) {
                changes.remove(at);
            }
        }
        !kept.is_empty()
    }

    /// Returns the indexes of the pools that are asleep now.
    pub(crate) fn sleeping_pools(&self) -> &[usize] {
        self.sleeping_pools.get_or_init(|| {
            let pools = self.snapshot.pools();
            let is_asleep = |index: &usize| {
                pools[*index].object.sleep().is_ok_and(|sleep| sleep.notice(self.options.now).is_some())
            };
            (0..pools.len()).filter(is_asleep).collect()
        })
    }

    /// Treats a node and its pods as gone. Returns false if it was already leaving or gone.
    pub(crate) fn remove(&mut self, id: NodeId) -> bool {
        let entry = &self.snapshot.nodes[id];
        let Some(node) = &entry.node else { return false };
        if node.leaving || !self.removed.insert(id) {
            return false;
        }
        self.rooms.change(id, |leaf| leaf.removed = true);
        self.launchable.limits.count_node(node, -1);
        for member in entry.pods.iter().filter(|member| member.pod.is_live()) {
            self.count_changes.entry(member.group).or_default().push((PodLocation::Node(id), -1));
        }
        true
    }

    /// Undoes the latest `remove`.
    pub(crate) fn restore(&mut self, id: NodeId) {
        let entry = &self.snapshot.nodes[id];
        self.removed.remove(&id);
        self.rooms.change(id, |leaf| leaf.removed = false);
        if let Some(node) = &entry.node {
            self.launchable.limits.count_node(node, 1);
        }
        for member in entry.pods.iter().filter(|member| member.pod.is_live()) {
            self.undo_count_change(member.group);
        }
    }

    /// Takes back the latest change to the count of this group's pods.
    pub(crate) fn undo_count_change(&mut self, group: PodGroupId) {
        if let Some(count_changes) = self.count_changes.get_mut(&group) {
            count_changes.pop();
        }
    }

    /// Takes a plan as carried out. Its new nodes count for topology and limits, but take no other pods.
    pub(crate) fn accept(&mut self, plan: &Plan) {
        let snapshot = self.snapshot;
        for assignment in &plan.existing {
            let Some(id) = snapshot.nodes.id(&assignment.node) else { continue };
            for member in assignment.pods.iter().filter_map(|pod| snapshot.members.get(&pod.key)) {
                let needs = Needs::of(snapshot, member);
                self.rooms.change(id, |leaf| leaf.free = leaf.free.minus(needs.basics));
                if !needs.is_basic() {
                    self.planned_needs.entry(id).or_default().push(Rc::new(needs));
                }
                self.count_changes.entry(member.group).or_default().push((PodLocation::Node(id), 1));
            }
        }
        for planned in &plan.nodes {
            self.launchable.limits.count_planned(planned);
            for member in planned.pods.iter().filter_map(|pod| snapshot.members.get(&pod.key)) {
                self.count_changes
                    .entry(member.group)
                    .or_default()
                    .push((PodLocation::Planned(self.planned_nodes.len()), 1));
            }
            self.planned_nodes.push(self.as_launched(planned).unwrap_or_default());
        }
    }

    fn as_launched(&self, planned: &PlannedNode) -> Option<SnapshotNode> {
        let node_pools = &self.snapshot.node_pools;
        let index = node_pools.pool_index(&planned.pool)?;
        let (pool, instance_type) =
            (&node_pools.pools[index], node_pools.instance_type(index, &planned.choice.offering.instance_type)?);
        let mut type_offerings = instance_type.offerings.iter().map(|offering| TypeOffering {
            catalog: &pool.instance_types,
            instance_type,
            offering,
        });
        let type_offering = type_offerings.find(|type_offering| type_offering.key() == planned.choice.offering)?;
        let mut labels = instance_type.labels.clone();
        labels.extend(
            OFFERING_KEYS.iter().filter_map(|key| Some(((*key).to_owned(), type_offering.label(key)?.to_owned()))),
        );
        labels.extend(planned.labels.clone());
        labels.insert(HOSTNAME.to_owned(), UNNAMED.to_owned());
        let (taints, managed) = (pool.object.spec.template.spec.taints.clone(), Some(Managed::default()));
        Some(SnapshotNode { labels, taints, managed, ..SnapshotNode::default() })
    }

    pub(crate) fn hosts_within(&mut self, scope: &Rc<SpreadScope<'a>>) -> Rc<HostsInScope> {
        let find = || Rc::new(HostsInScope::new(self.snapshot, scope));
        Rc::clone(self.hosts.entry(Rc::clone(scope)).or_insert_with(find))
    }

    /// Returns the values of a key that the pools can produce within a scope, and those on its nodes that stay.
    pub(crate) fn domains_within(&mut self, scope: &Rc<SpreadScope<'a>>, key: KeyId) -> Vec<DomainId> {
        let name = *self.topology_index.keys[key];
        let from_pools = self.pool_domains.entry((Rc::clone(scope), key)).or_insert_with(|| {
            let values = self.launchable.values(&scope.alternatives, scope.tolerations, name);
            values.into_iter().map(|value| self.topology_index.domain(value)).collect()
        });
        let mut domains = from_pools.clone();
        let nodes = &self.snapshot.nodes;
        let stays = |id: &NodeId| {
            !self.removed.contains(id)
                && nodes[*id].node.as_ref().is_some_and(|node| !node.leaving && scope.includes(node))
        };
        for (value, ids) in nodes.values_of(name) {
            let domain = self.topology_index.domain(value);
            if !from_pools.contains(&domain) && ids.iter().any(stays) {
                domains.push(domain);
            }
        }
        domains
    }
}

impl ClusterState<'_> {
    /// Splits a filter into one for each value that new nodes can have for a key, and one for nodes without the key.
    pub(crate) fn split(&mut self, filter: NodeFilterId, key: KeyId) -> Split {
        let Self { launchable, topology_index, splits, .. } = self;
        let split = splits.entry((filter, key)).or_insert_with(|| {
            let (name, whole) = (*topology_index.keys[key], Rc::clone(&launchable.filters[filter]));
            let values = launchable.values(std::slice::from_ref(&whole.requirements), Some(whole.tolerations), name);
            let narrow = |value: Option<String>| {
                (launchable.pin(filter, name, value.as_deref()), value.map(|value| topology_index.domain(value)))
            };
            values.into_iter().map(Some).chain([None]).map(narrow).collect()
        });
        Rc::clone(split)
    }

    /// Brings pods that are alike together, in an order that does not depend on how the snapshot was built.
    pub(crate) fn in_order<'m>(&self, mut pods: Vec<&'m GroupMember>) -> Vec<&'m GroupMember> {
        pods.sort_by_key(|member| (self.snapshot.pod_groups[member.group].slot_class, *member));
        pods
    }

    pub(crate) fn passes(&self, filter_list: FilterListId, id: NodeId) -> bool {
        let Some(node) = &self.snapshot.nodes[id].node else { return false };
        self.filter_lists[filter_list].iter().map(|filter| &self.launchable.filters[*filter]).any(|filter| {
            untolerated(filter.tolerations, &node.taints, filter.avoids_soft_taints).is_none()
                && node_matches(std::slice::from_ref(&filter.requirements), node)
        })
    }

    /// Returns true if the scheduler has long been free to use this node as it is, and has used it only for other pods.
    /// An empty node does not count, since a new one would be refused in the same way.
    pub(crate) fn was_refused_by_scheduler(&self, id: NodeId) -> bool {
        let entry = &self.snapshot.nodes[id];
        entry.node.as_ref().is_some_and(|node| {
            let changed = node.managed.as_ref().and_then(|managed| managed.last_pod_event);
            let quiet_since = node.open_since.map(|since| changed.map_or(since, |at| at.max(since)));
            !node.held
                && quiet_since.is_some_and(|since| self.options.now.duration_since(since) > SCHEDULER_RETRY_INTERVAL)
                && entry.pods.iter().any(|member| member.pod.is_reschedulable())
        })
    }
}
