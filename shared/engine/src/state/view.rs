//! The cluster as the watches and the engine's own writes have shown it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::k8s::{DeletionCostSetter, DoNotDisrupt, Node, ObjectKey, ObjectMeta, Pod, Surge, Taint, instance_id};
use tenon_api::ownership::{ClassUser, Owners};
use tenon_api::{NodeClaim, NodePool, labels};
use tenon_planner::Snapshot;

use super::record::claim::Claim;
use super::transitions::Transitions;
use crate::ports::cluster::{Change, ClusterError};
use crate::ports::object::{Kind, Object};

#[derive(Default)]
pub(crate) struct View {
    /// The only copy of the pods and of everything else that just the planner reads.
    pub snapshot: Snapshot,
    /// Objects of the other kinds.
    objects: BTreeMap<Kind, BTreeMap<ObjectKey, Object>>,
    /// Other controllers' pools and claims. They are kept apart, so that nothing can act on one by mistake.
    foreign: BTreeMap<(Kind, ObjectKey), Arc<ClassUser>>,
    pub owners: Owners,
    /// Keys of what went into the snapshot, pods aside.
    planner_keys: BTreeMap<Kind, BTreeSet<ObjectKey>>,
    nodes_by_instance: BTreeMap<String, BTreeSet<String>>,
    /// Binds that the watch has yet to confirm, by pod UID.
    assumed: BTreeMap<String, String>,
    synced: BTreeSet<Kind>,
    /// [`Kind::SELECTORS`] are watched too.
    pub follows_selectors: bool,
    /// What a relist under way has not shown so far.
    unseen: BTreeMap<Kind, BTreeSet<ObjectKey>>,
    pub last_error: Option<ClusterError>,
    pub touched: Touched,
    pub transitions: Transitions,
}

/// What has changed since the engine last looked.
#[derive(Default)]
pub(crate) struct Touched {
    /// Nodes that changed, or whose volume attachments did.
    pub nodes: BTreeSet<String>,
    pub nodes_of_pods: BTreeSet<String>,
    pub node_claims: BTreeSet<String>,
    /// Nodes that a pod other than a daemon's came to or left, and when if the pod says so.
    pub pod_events: BTreeMap<String, Option<Timestamp>>,
    /// Nodes that a Job's pod came to, and the newest such pod.
    pub new_jobs: BTreeMap<String, Arc<Pod>>,
    /// The node and the workload of each pod that is gone, unless it was a daemon's.
    pub departures: BTreeSet<(String, String)>,
    /// Running pods whose `karpenter.sh/do-not-disrupt` was edited.
    pub reannotated: Vec<Arc<Pod>>,
    /// A pool, class, overlay, buffer, request or Lease.
    pub configuration: bool,
    /// Anything in the snapshot.
    pub snapshot: bool,
    /// A pod was found unschedulable.
    pub pod_arrived: bool,
    /// A Node was tainted for removal.
    pub tainted: bool,
}

impl View {
    /// Whether every kind has caught up. Nothing is decided otherwise.
    pub fn is_current(&self) -> bool {
        self.synced.len() == Kind::ALL.len() + if self.follows_selectors { Kind::SELECTORS.len() } else { 0 }
    }

    pub fn distrust(&mut self) {
        self.synced.clear();
        self.last_error = None;
    }

    pub fn object(&self, kind: Kind, name: &str) -> Option<&Object> {
        self.find(kind, &ObjectKey::new("", name))
    }

    pub fn find(&self, kind: Kind, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(&kind)?.get(key)
    }

    pub fn objects(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn names(&self, kind: Kind) -> impl Iterator<Item = &String> {
        self.objects.get(&kind).into_iter().flat_map(BTreeMap::keys).map(|key| &key.name)
    }

    pub fn metadata(&self, kind: Kind, name: &str) -> Option<&ObjectMeta> {
        self.object(kind, name)?.metadata()
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        if let Object::Node(node) = self.object(Kind::Node, name)? { Some(node) } else { None }
    }

    pub fn node_claim(&self, name: &str) -> Option<&Arc<NodeClaim>> {
        if let Object::NodeClaim(claim) = self.object(Kind::NodeClaim, name)? { Some(claim) } else { None }
    }

    pub fn pool(&self, name: &str) -> Option<&Arc<NodePool>> {
        if let Object::NodePool(pool) = self.object(Kind::NodePool, name)? { Some(pool) } else { None }
    }

    pub fn pools(&self) -> impl Iterator<Item = &Arc<NodePool>> {
        self.names(Kind::NodePool).filter_map(|name| self.pool(name))
    }

    pub fn pool_of(&self, claim: &Claim) -> Option<&Arc<NodePool>> {
        self.pool(claim.pool()?)
    }

    /// The claim's Node, unless that name has passed to another instance.
    pub fn node_of(&self, claim: &Claim) -> Option<&Arc<Node>> {
        let node = self.node(claim.node_name.as_deref()?)?;
        let is_its_own = match node.instance_id() {
            Some(id) => Some(id) == claim.instance_id(),
            None => claim.node_uid.as_ref().is_none_or(|uid| *uid == node.metadata.uid),
        };
        is_its_own.then_some(node)
    }

    /// The volumes of pods that a drain leaves alone will never detach, and do not count.
    pub fn has_volumes_to_detach(&self, node: &str) -> bool {
        let staying: BTreeSet<&str> = (self.snapshot.pods_on(node).filter(|pod| !pod.is_terminal()))
            .flat_map(|pod| pod.volume_claims.iter().map(|claim| ObjectKey::new(&pod.key.namespace, claim)))
            .filter_map(|key| Some(&*self.snapshot.volume_claim(&key)?.spec.volume_name))
            .collect();
        self.objects(Kind::VolumeAttachment).any(|object| {
            matches!(object, Object::VolumeAttachment(attachment)
                if attachment.spec.node_name == node && !staying.contains(&*attachment.spec.source.persistent_volume_name))
        })
    }

    /// Whether a DaemonSet does not tolerate the hold's taint. Its selector is not asked, since a new node has yet to
    /// get some of its labels.
    pub fn must_hold_by_cordon(&self) -> bool {
        let hold = Taint::hold();
        self.snapshot.daemon_sets().any(|set| !set.template.spec.tolerates(&hold))
    }

    pub fn is_foreign(&self, kind: Kind, name: &str) -> bool {
        self.foreign.contains_key(&(kind, ObjectKey::new("", name)))
    }

    pub fn is_foreign_node(&self, node: &Node) -> bool {
        self.owners.is_foreign_node(&node.metadata, &node.spec.provider_id)
    }

    /// The empty id gives the Nodes that have no provider id.
    pub fn nodes_of_instance(&self, instance_id: &str) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes_by_instance.get(instance_id).into_iter().flatten().filter_map(|name| self.node(name))
    }

    pub fn apply_all(&mut self, changes: Vec<Change>) {
        for change in changes {
            self.apply(change);
        }
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Set(object) => self.set(object),
            Change::Removed(kind, key) => self.remove(kind, &key),
            Change::Relisting(kind) => {
                self.synced.remove(&kind);
                self.unseen.insert(kind, self.keys(kind));
            }
            Change::Synced(kind) => {
                for key in self.unseen.remove(&kind).unwrap_or_default() {
                    self.remove(kind, &key);
                }
                self.synced.insert(kind);
            }
            Change::Broken(kind, error) => {
                tracing::warn!(kind = kind.names().1, %error, "watch failed");
                self.synced.remove(&kind);
                self.last_error = Some(error);
            }
        }
    }

    fn keys(&self, kind: Kind) -> BTreeSet<ObjectKey> {
        if kind == Kind::Pod {
            return self.snapshot.pods().map(|pod| pod.key.clone()).collect();
        }
        let kept = self.objects.get(&kind).into_iter().flat_map(BTreeMap::keys);
        let foreign = self.foreign.keys().filter(|(found, _)| *found == kind).map(|(_, key)| key);
        kept.chain(foreign).chain(self.planner_keys.get(&kind).into_iter().flatten()).cloned().collect()
    }

    pub fn assume_bound(&mut self, pod: &Pod, node: &str) {
        self.assumed.insert(pod.uid.clone(), node.to_owned());
        self.set_pod(Arc::new(pod.clone()));
    }

    pub fn set(&mut self, object: Object) {
        let (kind, key) = object.identity();
        if let Some(unseen) = self.unseen.get_mut(&kind) {
            unseen.remove(&key);
        }
        match object {
            Object::Pod(pod) => return self.set_pod(pod),
            Object::Namespace(namespace) => self.snapshot.set_namespace(*namespace),
            Object::DaemonSet(daemon) => self.snapshot.set_daemon_set(*daemon),
            Object::PodDisruptionBudget(budget) => self.snapshot.set_pdb(*budget),
            Object::PersistentVolumeClaim(claim) => self.snapshot.set_volume_claim(*claim),
            Object::PersistentVolume(volume) => self.snapshot.set_volume(*volume),
            Object::StorageClass(class) => self.snapshot.set_storage_class(*class),
            Object::CsiNode(node) => self.snapshot.set_csi_node(*node),
            Object::DeviceClass(class) => self.snapshot.set_device_class(*class),
            Object::ResourceClaim(claim) => self.snapshot.set_resource_claim(*claim),
            Object::ResourceClaimTemplate(template) => self.snapshot.set_resource_claim_template(*template),
            Object::ResourceSlice(slice) => {
                self.touched.nodes.extend(slice.spec.node_name.clone());
                self.snapshot.set_resource_slice(*slice);
            }
            // A ReplicaSet's status changes with each of its pods, and its selector never.
            Object::Selector(_, source) => {
                if !self.snapshot.set_selector_source(*source) {
                    return;
                }
            }
            Object::Foreign(_, user) => return self.keep_foreign(kind, key, user),
            kept => return self.keep(kind, key, kept),
        }
        self.planner_keys.entry(kind).or_default().insert(key);
        self.touched.snapshot = true;
    }

    fn keep(&mut self, kind: Kind, key: ObjectKey, object: Object) {
        let version = |object: &Object| object.metadata()?.resource_version.parse::<u64>().ok();
        let old = self.objects.get(&kind).and_then(|objects| objects.get(&key));
        // The answer to a write arrives before the watch's older events, which are skipped. A relist always wins.
        let stale = old.and_then(version).zip(version(&object)).is_some_and(|(old, new)| new <= old);
        if stale && !self.unseen.contains_key(&kind) {
            return;
        }
        self.transitions.note_change(old, &object);
        if let Object::Node(node) = &object {
            let is_tainted = |node: &Arc<Node>| node.is_closed();
            self.touched.tainted |= is_tainted(node) && !self.node(&key.name).is_some_and(is_tainted);
        }
        self.drop_kept(kind, &key);
        self.touch(kind, &key, &object);
        match &object {
            Object::Node(node) => {
                self.nodes_by_instance.entry(instance_key(node).to_owned()).or_default().insert(key.name.clone());
            }
            Object::NodePool(pool) => self.owners.set_pool(&ClassUser::from(&**pool)),
            Object::NodeClaim(claim) => self.owners.set_claim(ClassUser::from(&**claim)),
            _ => {}
        }
        self.objects.entry(kind).or_default().insert(key, object);
    }

    fn keep_foreign(&mut self, kind: Kind, key: ObjectKey, user: Arc<ClassUser>) {
        if self.foreign.get(&(kind, key.clone())) == Some(&user) {
            return;
        }
        self.drop_kept(kind, &key);
        if kind == Kind::NodePool {
            tracing::info!(pool = user.name, class = %user.class, "NodePool left to the controller of its class");
            self.owners.set_pool(&user);
        } else {
            self.owners.set_claim(ClassUser::clone(&user));
        }
        self.touch_nodes_of(kind, &user);
        self.foreign.insert((kind, key), user);
    }

    /// Marks the Nodes of a pool or a NodeClaim as changed, since they may now belong to another controller.
    fn touch_nodes_of(&mut self, kind: Kind, user: &ClassUser) {
        let is_in_pool = |name: &&String| {
            self.node(name).is_some_and(|node| node.metadata.label(labels::NODE_POOL) == Some(&*user.name))
        };
        let names: Vec<String> = if kind == Kind::NodePool {
            self.names(Kind::Node).filter(is_in_pool).cloned().collect()
        } else {
            let by_id = user.provider_id.as_deref().map(|id| instance_id(id).unwrap_or(id));
            let by_id = by_id.and_then(|id| self.nodes_by_instance.get(id)).into_iter().flatten();
            by_id.chain(&user.node_name).cloned().collect()
        };
        self.touched.nodes.extend(names);
    }

    fn drop_kept(&mut self, kind: Kind, key: &ObjectKey) {
        match kind {
            Kind::NodePool => self.owners.remove_pool(&key.name),
            Kind::NodeClaim => self.owners.remove_claim(&key.name),
            _ => {}
        }
        if let Some(user) = self.foreign.remove(&(kind, key.clone())) {
            self.touch_nodes_of(kind, &user);
        }
        let Some(old) = self.objects.get_mut(&kind).and_then(|objects| objects.remove(key)) else { return };
        self.touch(kind, key, &old);
        if let Object::Node(node) = &old
            && let Some(names) = self.nodes_by_instance.get_mut(instance_key(node))
        {
            names.remove(&key.name);
            if names.is_empty() {
                self.nodes_by_instance.remove(instance_key(node));
            }
        }
    }

    fn touch(&mut self, kind: Kind, key: &ObjectKey, object: &Object) {
        match (kind, object) {
            (Kind::Node, _) => drop(self.touched.nodes.insert(key.name.clone())),
            (Kind::NodeClaim, _) => drop(self.touched.node_claims.insert(key.name.clone())),
            (_, Object::VolumeAttachment(found)) => drop(self.touched.nodes.insert(found.spec.node_name.clone())),
            _ => self.touched.configuration = true,
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &ObjectKey) {
        self.transitions.note_removal(self.objects.get(&kind).and_then(|objects| objects.get(key)));
        self.drop_kept(kind, key);
        match kind {
            Kind::Pod => return self.remove_pod(key),
            Kind::Namespace => self.snapshot.remove_namespace(key),
            Kind::DaemonSet => self.snapshot.remove_daemon_set(key),
            Kind::PodDisruptionBudget => self.snapshot.remove_pdb(key),
            Kind::PersistentVolumeClaim => self.snapshot.remove_volume_claim(key),
            Kind::PersistentVolume => self.snapshot.remove_volume(key),
            Kind::StorageClass => self.snapshot.remove_storage_class(key),
            Kind::CsiNode => self.snapshot.remove_csi_node(key),
            Kind::DeviceClass => self.snapshot.remove_device_class(key),
            Kind::ResourceClaim => self.snapshot.remove_resource_claim(key),
            Kind::ResourceClaimTemplate => self.snapshot.remove_resource_claim_template(key),
            Kind::ResourceSlice => self.snapshot.remove_resource_slice(key),
            _ => match kind.source_kind() {
                Some(source_kind) => self.snapshot.remove_selector_source(source_kind, key),
                None => return,
            },
        }
        self.planner_keys.entry(kind).or_default().remove(key);
        self.touched.snapshot = true;
    }

    /// Changes that piled up while another process held the lease did not happen just now. As on a cold start, the
    /// pods' own times say when they came, and the stored counts show whether one has left.
    pub fn backdate_pod_events(&mut self) {
        for (node, when) in &mut self.touched.pod_events {
            let pods = self.snapshot.pods_on(node).filter(|pod| !pod.is_daemon());
            *when = Some(pods.filter_map(|pod| pod.started_at.or(pod.created_at)).max().unwrap_or_default());
        }
    }

    fn set_pod(&mut self, mut pod: Arc<Pod>) {
        if self.snapshot.pod(&pod.key).is_some_and(|old| old.uid != pod.uid) {
            self.remove_pod(&pod.key);
        }
        if pod.node_name.is_some() {
            self.assumed.remove(&pod.uid);
        } else if let Some(node) = self.assumed.get(&pod.uid) {
            let bound = Arc::make_mut(&mut pod);
            bound.node_name = Some(node.clone());
            bound.unschedulable = false;
        }
        let old = self.snapshot.pod(&pod.key);
        if old == Some(&pod) {
            return;
        }
        self.transitions.note_pod(&pod);
        self.touched.pod_arrived |= pod.is_provisionable() && old.is_none_or(|old| !old.is_provisionable());
        if let Some(node) = &pod.node_name {
            self.touched.nodes_of_pods.insert(node.clone());
            let protection = |pod: &Pod| (pod.do_not_disrupt, pod.has_invalid_do_not_disrupt);
            if old.is_some_and(|old| protection(old) != protection(&pod)) {
                self.touched.reannotated.push(Arc::clone(&pod));
            }
            // The node's claim tells of these annotations, and may have to remove Tenon's deletion cost.
            if matches!(pod.surge.as_deref(), Some(Surge::Invalid(_)))
                || matches!(protection(&pod), (DoNotDisrupt::For(_), _) | (_, true))
                || pod.deletion_cost_setter == DeletionCostSetter::Tenon
            {
                self.touched.nodes.insert(node.clone());
            }
            if !pod.is_daemon() && old.is_none_or(|old| old.node_name.is_none() || old.is_live() != pod.is_live()) {
                // A pod first seen in a list may have come long ago.
                let when = if old.is_none() { pod.started_at.or(pod.created_at) } else { None };
                self.touched.note_pod_event(node, when);
                let is_newest = self.touched.new_jobs.get(node).is_none_or(|other| other.created_at < pod.created_at);
                if is_newest && pod.is_reschedulable() && !pod.is_replica() {
                    self.touched.new_jobs.insert(node.clone(), Arc::clone(&pod));
                }
            }
        }
        self.snapshot.set_pod(pod);
        self.touched.snapshot = true;
    }

    fn remove_pod(&mut self, key: &ObjectKey) {
        let Some(old) = self.snapshot.pod(key) else { return };
        self.assumed.remove(&old.uid);
        self.transitions.forget_pod(old);
        if let Some(node) = &old.node_name {
            self.touched.nodes_of_pods.insert(node.clone());
            if old.is_live() && !old.is_daemon() {
                self.touched.note_pod_event(node, None);
            }
            if !old.is_daemon() {
                self.touched.departures.insert((node.clone(), old.workload().to_string()));
            }
        }
        self.snapshot.remove_pod(key);
        self.touched.snapshot = true;
    }
}

impl Touched {
    fn note_pod_event(&mut self, node: &str, when: Option<Timestamp>) {
        let latest = self.pod_events.entry(node.to_owned()).or_insert(when);
        *latest = latest.zip(when).map(|(one, other)| one.max(other));
    }
}

/// Empty for a Node with no provider id.
pub(crate) fn instance_key(node: &Node) -> &str {
    node.instance_id().unwrap_or(&node.spec.provider_id)
}
