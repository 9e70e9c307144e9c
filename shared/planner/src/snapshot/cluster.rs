//! The snapshot, which keeps its indexes in step as objects change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::k8s::{
    CsiNode, DaemonSet, Namespace, ObjectKey, PersistentVolume, PersistentVolumeClaim, Pod, PodDisruptionBudget,
    StorageClass,
};
use tenon_api::{Labels, NodeOverlay, OfferingKey};

use super::daemons::Daemons;
use super::devices::Devices;
use super::nodes::{NodeEntry, Nodes};
use super::pod_groups::{GroupMember, PodGroups};
use super::requests::Requests;
use super::storage::Storage;
use crate::daemon::Daemon;
use crate::ids::PodGroupId;
use crate::offerings::{NodePools, PoolOfferings};
use crate::slot_class::SlotClass;
use crate::{Buffer, Pool, Request, SnapshotNode};

/// Everything that planning reads. An update costs in proportion to what it changes.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) members: FxHashSet<GroupMember>,
    pub(crate) pod_groups: PodGroups,
    pub(crate) pending_groups: BTreeSet<PodGroupId>,
    pub(crate) nodes: Nodes,
    pub(crate) storage: Storage,
    pub(crate) devices: Devices,
    pub(crate) node_pools: NodePools,
    pub(crate) namespaces: FxHashMap<String, Labels>,
    /// Pods that still take room on a node although they are terminating, or already do although they are not bound.
    pub(crate) terminating_or_nominated: BTreeSet<GroupMember>,
    pub(crate) refused_pods: BTreeSet<String>,
    pub(crate) scheduler: tenon_api::SchedulerConfig,
    pub(crate) requests: Requests,
    daemons: Daemons,
    buffers: Vec<Buffer>,
    pdbs: FxHashMap<String, BTreeMap<String, PodDisruptionBudget>>,
}

impl Snapshot {
    /// Adds or replaces a pod. Its node need not be in the snapshot.
    pub fn set_pod(&mut self, pod: Arc<Pod>) {
        let member = GroupMember { group: self.pod_groups.join(&pod), pod };
        let old = self.members.replace(member.clone());
        if let Some(old) = &old {
            self.unindex(old);
        }
        self.index(&member);
        if let Some(old) = &old {
            self.refresh_owning_daemon(&old.pod);
        }
        self.refresh_owning_daemon(&member.pod);
    }

    pub fn remove_pod(&mut self, key: &ObjectKey) {
        if let Some(old) = self.members.take(key) {
            self.unindex(&old);
            self.refresh_owning_daemon(&old.pod);
        }
    }

    fn index(&mut self, member: &GroupMember) {
        let GroupMember { pod, group } = member;
        if let Some(name) = &pod.node_name {
            let node = self.nodes.open(name);
            self.nodes.entries[node as usize].add_pod(member.clone(), &self.pod_groups);
            if pod.is_live() {
                *self.pod_groups[*group].placed.entry(node).or_default() += 1;
            }
        } else if pod.is_provisionable() {
            self.pod_groups[*group].pending.insert(member.clone());
            self.pending_groups.insert(*group);
        }
        if !pod.is_terminal() && if pod.node_name.is_some() { pod.is_terminating() } else { pod.nominated } {
            self.terminating_or_nominated.insert(member.clone());
        }
        self.requests.track(pod, true);
        self.daemons.track(pod, true);
        self.storage.track(pod, true);
        self.devices.track(pod, *group, true);
    }

    fn unindex(&mut self, GroupMember { pod, group }: &GroupMember) {
        if let Some((name, node)) = pod.node_name.as_ref().and_then(|name| Some((name, self.nodes.id(name)?))) {
            self.nodes.entries[node as usize].remove_pod(&pod.key, &self.pod_groups);
            let placed = &mut self.pod_groups[*group].placed;
            let left = placed.remove(&node).unwrap_or(0).saturating_sub(pod.is_live().into());
            if left > 0 {
                placed.insert(node, left);
            }
            self.nodes.close_if_unused(name);
        } else if self.pod_groups[*group].pending.remove(&pod.key) && self.pod_groups[*group].pending.is_empty() {
            self.pending_groups.remove(group);
        }
        self.terminating_or_nominated.remove(&pod.key);
        self.requests.track(pod, false);
        self.daemons.track(pod, false);
        self.storage.track(pod, false);
        self.devices.track(pod, *group, false);
        self.pod_groups.leave(*group);
    }

    fn refresh_owning_daemon(&mut self, pod: &Pod) {
        if let Some(owner) = Daemons::owner_of(pod) {
            self.refresh_daemon(&owner);
        }
    }

    fn refresh_daemon(&mut self, key: &ObjectKey) {
        if self.daemons.refresh_daemon(key) {
            self.nodes.replace_daemon(key, self.daemons.models.get(key));
            self.node_pools.clear_offerings();
        }
    }

    pub fn set_node(&mut self, node: SnapshotNode) {
        if self.node(&node.name) != Some(&node) {
            self.nodes.set(node, self.daemons.models.values());
        }
    }

    /// Removes a node. Pods that are bound to it stay in the snapshot.
    pub fn remove_node(&mut self, name: &str) {
        self.nodes.remove(name);
    }

    /// Replaces the pools. A pool keeps its cached offerings if its template and the `Arc` of its instance types are
    /// unchanged.
    pub fn set_pools(&mut self, pools: Vec<Pool>) {
        self.node_pools.set_pools(pools);
    }

    /// Names the EC2NodeClasses that set `maxPods`. At most 110 pods are planned onto a node of any other class.
    pub fn set_classes_with_max_pods(&mut self, classes: BTreeSet<String>) {
        self.node_pools.set_classes_with_max_pods(classes);
    }

    pub fn set_overlays(&mut self, overlays: Vec<NodeOverlay>) {
        self.node_pools.set_overlays(overlays);
    }

    pub fn set_buffers(&mut self, buffers: Vec<Buffer>) {
        self.buffers = buffers;
    }

    /// Replaces the requests, which are served in this order.
    pub fn set_requests(&mut self, requests: Vec<Request>) {
        self.requests.set(requests);
    }

    /// Sets the offerings that EC2 has recently refused. Plans do not use them.
    pub fn set_blocked_offerings(&mut self, blocked: BTreeSet<OfferingKey>) {
        self.node_pools.set_blocked(blocked);
    }

    /// Sets what EC2 said of blocked offerings, for the pods that wait for them.
    pub fn set_offering_errors(&mut self, errors: BTreeMap<OfferingKey, Arc<str>>) {
        self.node_pools.errors = errors;
    }

    /// Sets the spot offerings from which EC2 has lately taken instances back. Plans prefer others near their price.
    pub fn set_interrupted_offerings(&mut self, interrupted: BTreeSet<OfferingKey>) {
        self.node_pools.interrupted = interrupted;
    }

    /// Sets the UIDs of pending pods that get no node, because kube-scheduler has refused the one that they were given.
    pub fn set_refused_pods(&mut self, uids: BTreeSet<String>) {
        self.refused_pods = uids;
    }

    pub fn set_daemon_set(&mut self, set: DaemonSet) {
        let key = set.key.clone();
        self.daemons.set(&key, Some(set), &mut self.pod_groups);
        self.refresh_daemon(&key);
    }

    pub fn remove_daemon_set(&mut self, key: &ObjectKey) {
        self.daemons.set(key, None, &mut self.pod_groups);
        self.refresh_daemon(key);
    }

    pub fn set_pdb(&mut self, pdb: PodDisruptionBudget) {
        self.pdbs.entry(pdb.metadata.namespace.clone()).or_default().insert(pdb.metadata.name.clone(), pdb);
    }

    pub fn remove_pdb(&mut self, key: &ObjectKey) {
        if self.pdbs.get_mut(&key.namespace).is_some_and(|pdbs| pdbs.remove(&key.name).is_some() && pdbs.is_empty()) {
            self.pdbs.remove(&key.namespace);
        }
    }

    pub fn set_volume_claim(&mut self, claim: PersistentVolumeClaim) {
        self.storage.claims.insert(claim.metadata.key(), claim);
    }

    pub fn remove_volume_claim(&mut self, key: &ObjectKey) {
        self.storage.claims.remove(key);
    }

    pub fn set_volume(&mut self, volume: PersistentVolume) {
        self.storage.volumes.insert(volume.metadata.name.clone(), volume);
    }

    pub fn remove_volume(&mut self, key: &ObjectKey) {
        self.storage.volumes.remove(&key.name);
    }

    pub fn set_storage_class(&mut self, class: StorageClass) {
        self.storage.classes.insert(class.metadata.name.clone(), class);
    }

    pub fn remove_storage_class(&mut self, key: &ObjectKey) {
        self.storage.classes.remove(&key.name);
    }

    pub fn set_csi_node(&mut self, node: CsiNode) {
        self.storage.csi_nodes.insert(node.metadata.name.clone(), node);
    }

    pub fn remove_csi_node(&mut self, key: &ObjectKey) {
        self.storage.csi_nodes.remove(&key.name);
    }

    pub fn set_namespace(&mut self, namespace: Namespace) {
        self.namespaces.insert(namespace.metadata.name, namespace.metadata.labels);
    }

    pub fn remove_namespace(&mut self, key: &ObjectKey) {
        self.namespaces.remove(&key.name);
    }
}

impl Snapshot {
    pub fn pod(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.members.get(key).map(|member| &member.pod)
    }

    /// Returns all pods, in no particular order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.members.iter().map(|member| &member.pod)
    }

    /// Returns a node's pods in the order of their keys, finished pods included.
    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.nodes.named(node).into_iter().flat_map(|entry| &entry.pods).map(|member| &member.pod)
    }

    /// Returns the provisionable pods, in no particular order.
    pub fn pending_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pending_groups.iter().flat_map(|group| &self.pod_groups[*group].pending).map(|member| &member.pod)
    }

    pub fn node(&self, name: &str) -> Option<&SnapshotNode> {
        self.nodes.named(name)?.node.as_ref()
    }

    /// Returns the nodes in the order of their names.
    pub fn nodes(&self) -> impl Iterator<Item = &SnapshotNode> {
        self.nodes.by_name.values().filter_map(|id| self.nodes[*id].node.as_ref())
    }

    /// Returns the pools by weight and then name, both descending.
    pub fn pools(&self) -> &[Pool] {
        &self.node_pools.pools
    }

    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    pub fn requests(&self) -> &[Request] {
        &self.requests.all
    }

    /// Returns the unfinished pods that consume a request, in the order of their names.
    pub fn consumers_of<'a>(&'a self, request: &ObjectKey) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.requests.consumers_of(request)
    }

    pub fn pdbs_for<'a, 'p>(&'a self, pod: &'p Pod) -> impl Iterator<Item = &'a PodDisruptionBudget> + use<'a, 'p> {
        self.pdbs.get(&pod.key.namespace).into_iter().flat_map(BTreeMap::values).filter(move |pdb| pdb.selects(pod))
    }

    pub(crate) fn all_pdbs(&self) -> impl Iterator<Item = &PodDisruptionBudget> {
        self.pdbs.values().flat_map(BTreeMap::values)
    }

    /// Sets [`Managed::last_pod_event`](crate::Managed), which changes far more often than the rest of a node.
    pub fn set_last_pod_event(&mut self, node: &str, time: Option<jiff::Timestamp>) {
        let node = self.nodes.id(node).and_then(|id| self.nodes.entries[id as usize].node.as_mut());
        if let Some(managed) = node.and_then(|node| node.managed.as_mut()) {
            managed.last_pod_event = time;
        }
    }

    pub fn volume_claim(&self, key: &ObjectKey) -> Option<&PersistentVolumeClaim> {
        self.storage.claims.get(key)
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSet> {
        self.daemons.sets.values().map(|(set, _)| set)
    }

    /// Returns whether Tenon may bind this pod itself. A pod that nothing would recreate, that has a field which Tenon
    /// does not check, or that needs more of the scheduler than the choice of a node, is left to the scheduler.
    pub fn can_bind(&self, pod: &Pod) -> bool {
        let is_plain = |claim: &String| {
            let claim = ObjectKey::new(&pod.key.namespace, claim);
            // The scheduler could be giving a ReadWriteOncePod claim to another pod at the same moment.
            self.storage.is_bound_and_portable(&claim) && !self.storage.is_for_one_pod(&claim)
        };
        pod.owner.as_ref().is_some_and(|owner| owner.controller)
            && !(pod.spec.other_scheduler || pod.spec.gated || self.may_use_devices(pod))
            && pod.spec.binding.unchecked_field.is_none()
            && pod.volume_claims.iter().all(is_plain)
    }

    /// Returns how many of a node's slots no bound pod has filled.
    pub fn open_slots(&self, node: &str) -> u32 {
        let open = self.nodes.named(node).map(|entry| self.open_slots_by_class(entry)).unwrap_or_default();
        open.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    /// Returns whether a DaemonSet has yet to get its pod on the node.
    pub fn awaits_daemons(&self, node: &str) -> bool {
        let Some(entry) = self.nodes.named(node) else { return false };
        let present: Vec<_> = entry.pods.iter().filter_map(|member| Daemons::owner_of(&member.pod)).collect();
        entry.daemons.iter().any(|daemon| daemon.device_claims.is_empty() && !present.contains(&daemon.key))
    }

    /// Returns the price in dollars an hour after overlays, if the node's labels name an offering that some pool knows.
    pub fn node_price(&self, node: &str) -> Option<f64> {
        self.node_pools.price_of(self.node(node)?)
    }

    /// Returns what the overlays make of a list price, for a node with these labels.
    pub fn price_after_overlays(&self, list_price: f64, labels: &tenon_api::Labels) -> f64 {
        self.node_pools.overlays().price(list_price, &|key, values| values.admits(labels.get(key).map(String::as_str)))
    }

    /// Returns the overlays that are ignored because they clash with another, each with a message that says how.
    pub fn overlay_conflicts(&self) -> Vec<(String, String)> {
        self.node_pools.overlays().conflicts.clone()
    }

    pub(crate) fn daemons(&self) -> impl Iterator<Item = &Arc<Daemon>> {
        self.daemons.models.values()
    }

    pub(crate) fn offerings(&self, pool: usize) -> &PoolOfferings {
        self.node_pools.offerings(pool, self.daemons())
    }

    pub(crate) fn slot_class(&self, member: &GroupMember) -> SlotClass {
        self.pod_groups[member.group].slot_class.with_volumes_of(&member.pod)
    }

    /// Returns the names that a slot for this pod may be stored under.
    pub(crate) fn slot_classes(&self, member: &GroupMember) -> impl Iterator<Item = SlotClass> {
        let group = &self.pod_groups[member.group];
        [group.slot_class].into_iter().chain(group.verbatim_slot_class).map(|class| class.with_volumes_of(&member.pod))
    }

    /// Uses up one of the open slots for this pod. Returns false if there is none.
    pub(crate) fn fill_slot(&self, open: &mut BTreeMap<SlotClass, u32>, member: &GroupMember) -> bool {
        for class in self.slot_classes(member) {
            if let Some(left @ 1..) = open.get_mut(&class) {
                *left -= 1;
                return true;
            }
        }
        false
    }

    pub(crate) fn open_slots_by_class(&self, entry: &NodeEntry) -> BTreeMap<SlotClass, u32> {
        let mut open: BTreeMap<SlotClass, u32> = BTreeMap::new();
        for slot in entry.node.iter().flat_map(|node| &node.slots) {
            if let Some(class) = SlotClass::parse(&slot.class) {
                let count = open.entry(class).or_default();
                *count = count.saturating_add(slot.count);
            }
        }
        for member in &entry.pods {
            self.fill_slot(&mut open, member);
        }
        open.retain(|_, count| *count > 0);
        open
    }
}
