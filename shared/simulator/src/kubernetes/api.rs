//! The API server: versions, merge patches, finalizers and graceful deletion. An object is kept under its [`address`].

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_api::k8s::{ClusterRbac, Interner, Node, ObjectKey, Pod};
use tenon_api::{ProvisioningRequest, labels};
use tenon_engine::ports::cluster::{Change, ClusterError, ClusterResult};
use tenon_engine::ports::object::{Kind, Object};

use super::pod_index::PodIndex;
use crate::clock::{seconds, whole_second};

pub struct Stored {
    pub json: Value,
    pub object: Object,
}

#[derive(Default)]
pub struct Api {
    objects: BTreeMap<Kind, BTreeMap<String, Stored>>,
    pub index: PodIndex,
    pub(crate) changed: Changed,
    version: u64,
    interner: Interner,
    pub now: Timestamp,
    /// When a pod was last deleted or bound by the scheduler, or a Node last came, went or got its labels.
    pub(crate) topology_changed_at: Timestamp,
    pub rbac: ClusterRbac,
    /// As under the RBAC of an older chart.
    pub forbids_rbac: bool,
    /// As under a scheduler profile whose list of default constraints is empty.
    pub has_no_default_spread: bool,
    /// By name. They are kept only in a world that is audited.
    pub events: BTreeMap<String, Value>,
    pub scheduler: tenon_api::SchedulerConfig,
    /// Changes that the watches have yet to be given.
    pub unsent: Vec<(Kind, Change)>,
}

/// What the controllers have yet to look at.
#[derive(Default)]
pub(crate) struct Changed {
    pub kinds: BTreeSet<Kind>,
    /// Each as it was before, and as it is after.
    pub pods: Vec<Arc<Pod>>,
    pub nodes: BTreeSet<String>,
    /// The UIDs of the workloads that a user has edited.
    pub workloads: BTreeSet<String>,
    /// A budget's spec has changed, and not only its status.
    pub edited_budgets: bool,
}

/// `NAMESPACE/NAME`, or the name alone in the default namespace and for an object that has none.
pub fn address(key: &ObjectKey) -> Cow<'_, str> {
    if matches!(&*key.namespace, "" | "default") { Cow::Borrowed(&key.name) } else { key.to_string().into() }
}

fn address_in(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
    address(&ObjectKey::new(namespace, name)).into_owned()
}

pub fn refusal(status: u16, message: &str) -> ClusterError {
    ClusterError { status: Some(status), message: message.to_owned() }
}

/// RFC 7386.
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        match target.as_object_mut() {
            Some(fields) if change.is_null() => drop(fields.remove(key)),
            _ => merge(&mut target[key], change),
        }
    }
}

fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

impl Api {
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Stored> {
        self.objects.get(&kind)?.get(name)
    }

    pub fn list(&self, kind: Kind) -> impl Iterator<Item = (&String, &Stored)> {
        self.objects.get(&kind).into_iter().flatten()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.list(Kind::Pod)
            .filter_map(|(_, stored)| if let Object::Pod(pod) = &stored.object { Some(pod) } else { None })
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.index.on_node(node)
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        if let Object::Node(node) = &self.get(Kind::Node, name)?.object { Some(node) } else { None }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.list(Kind::Node)
            .filter_map(|(_, stored)| if let Object::Node(node) = &stored.object { Some(node) } else { None })
    }

    pub fn request(&self, name: &str) -> Option<&ProvisioningRequest> {
        if let Object::ProvisioningRequest(it) = &self.get(Kind::ProvisioningRequest, name)?.object {
            Some(it)
        } else {
            None
        }
    }

    pub fn requests(&self) -> impl Iterator<Item = &ProvisioningRequest> {
        self.list(Kind::ProvisioningRequest).filter_map(|(name, _)| self.request(name))
    }

    /// A copy to change, if the object is there and has the UID, where one is given.
    pub fn read(&self, kind: Kind, name: &str, uid: Option<&str>) -> ClusterResult<Value> {
        self.find(kind, name, uid).cloned()
    }

    /// Like `read`, but it makes no copy.
    pub(crate) fn find(&self, kind: Kind, name: &str, uid: Option<&str>) -> ClusterResult<&Value> {
        let stored = self.get(kind, name).ok_or_else(|| refusal(404, "not found"))?;
        if uid.is_some_and(|uid| stored.json["metadata"]["uid"] != uid) {
            return Err(refusal(409, "the UID in the precondition differs"));
        }
        Ok(&stored.json)
    }

    fn decode(&mut self, kind: Kind, json: &Value) -> ClusterResult<Object> {
        // `Value::to_string` is slower, because it passes each piece through a formatter.
        let object = serde_json::to_string(json).and_then(|text| Object::decode(kind, &text, &mut self.interner));
        object.map_err(|error| refusal(422, &error.to_string()))
    }

    fn store(&mut self, kind: Kind, mut json: Value) -> ClusterResult<Object> {
        self.version += 1;
        json["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let object = self.decode(kind, &json)?;
        let changes_topology = match &object {
            Object::Pod(pod) => pod.is_terminating(),
            Object::Node(node) => self.node(&node.metadata.name).is_none_or(|old| {
                old.metadata.labels != node.metadata.labels && old.metadata.label(labels::REGISTERED).is_none()
            }),
            _ => false,
        };
        if changes_topology {
            self.topology_changed_at = self.now;
        }
        self.unsent.push((kind, Change::Set(object.clone())));
        let name = address_in(&json);
        let old = self.objects.entry(kind).or_default().insert(name.clone(), Stored { json, object: object.clone() });
        self.note_change(kind, &name, old.as_ref().map(|old| &old.object), Some(&object));
        Ok(object)
    }

    fn note_change(&mut self, kind: Kind, name: &str, old: Option<&Object>, new: Option<&Object>) {
        self.changed.kinds.insert(kind);
        for (object, is_member) in [(old, false), (new, true)] {
            if let Some(Object::Pod(pod)) = object {
                self.index.set(pod, is_member);
                self.changed.pods.push(Arc::clone(pod));
            }
        }
        if let (Some(Object::PodDisruptionBudget(old)), Some(Object::PodDisruptionBudget(new))) = (old, new) {
            self.changed.edited_budgets |= old.spec != new.spec;
        }
        if kind == Kind::Node {
            self.changed.nodes.insert(name.to_owned());
        }
    }

    /// At once, whatever its finalizers.
    pub fn remove(&mut self, kind: Kind, name: &str) {
        if let Some(stored) = self.objects.entry(kind).or_default().remove(name) {
            if matches!(kind, Kind::Pod | Kind::Node) {
                self.topology_changed_at = self.now;
            }
            self.note_change(kind, name, Some(&stored.object), None);
            self.unsent.push((kind, Change::Removed(kind, stored.object.identity().1)));
        }
    }

    pub fn create(&mut self, kind: Kind, mut json: Value) -> ClusterResult<Object> {
        if self.get(kind, &address_in(&json)).is_some() {
            return Err(refusal(409, "already exists"));
        }
        let (uid, now) = (format!("uid-{}", self.version), whole_second(self.now));
        merge(&mut json["metadata"], &json!({"uid": uid, "creationTimestamp": now, "generation": 1}));
        self.store(kind, json)
    }

    pub fn patch(&mut self, kind: Kind, name: &str, patch: &Value) -> ClusterResult<Object> {
        let mut json = self.read(kind, name, None)?;
        let expected = &patch["metadata"]["resourceVersion"];
        if !expected.is_null() && *expected != json["metadata"]["resourceVersion"] {
            return Err(refusal(409, "the object has been modified"));
        }
        merge(&mut json, patch);
        let old = self.get(kind, name).ok_or_else(|| refusal(404, "not found"))?;
        if json == old.json {
            return Ok(old.object.clone());
        }
        if is_deleting(&old.json) && finalizers(&json).iter().any(|added| !finalizers(&old.json).contains(added)) {
            return Err(refusal(422, "no new finalizers can be added if the object is being deleted"));
        }
        if json["spec"] != old.json["spec"] {
            json["metadata"]["generation"] = json!(old.json["metadata"]["generation"].as_i64().unwrap_or(0) + 1);
        }
        if kind != Kind::Pod && is_deleting(&json) && finalizers(&json).is_empty() {
            self.remove(kind, name);
            return self.decode(kind, &json);
        }
        self.store(kind, json)
    }

    pub fn delete(&mut self, kind: Kind, name: &str, uid: Option<&str>, grace: Option<i64>) -> ClusterResult<()> {
        let json = self.find(kind, name, uid)?;
        let is_graceful = kind == Kind::Pod && json["spec"]["nodeName"].is_string() && grace != Some(0);
        if !is_graceful && finalizers(json).is_empty() {
            self.remove(kind, name);
            return Ok(());
        }
        let grace = grace.or(json["spec"]["terminationGracePeriodSeconds"].as_i64()).unwrap_or(30);
        let grace = if is_graceful { grace } else { 0 };
        // A second deletion can only shorten the grace, which still counts from the first.
        let due = match (time_at(&json["metadata"]["deletionTimestamp"]), grace_of(json)) {
            (Some(_), old) if old <= grace => return Ok(()),
            (Some(due), old) => (due - seconds(old - grace)).max(whole_second(self.now)),
            (None, _) => whole_second(self.now) + seconds(grace),
        };
        let patch = json!({"metadata": {"deletionTimestamp": due, "deletionGracePeriodSeconds": grace}});
        self.patch(kind, name, &patch).map(drop)
    }

    /// For the world's own actors, which act on the latest state and have no use for a refusal.
    pub fn edit(&mut self, kind: Kind, name: &str, patch: &Value) {
        self.patch(kind, name, patch).ok();
    }

    pub fn ask_to_delete(&mut self, kind: Kind, name: &str) {
        self.delete(kind, name, None, None).ok();
    }

    /// Creates the object, or patches the one of its name.
    pub fn apply(&mut self, kind: Kind, json: &Value) {
        if self.create(kind, json.clone()).is_err() {
            self.edit(kind, &address_in(json), json);
        }
    }
}

pub fn time_at(field: &Value) -> Option<Timestamp> {
    field.as_str()?.parse().ok()
}

pub fn grace_of(object: &Value) -> i64 {
    object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0)
}
