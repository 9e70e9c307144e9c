//! Nodes and NodeClaims that have no claim.

use jiff::Timestamp;
use tenon_api::k8s::{Node, ObjectMeta, Taint, instance_id};
use tenon_api::{Condition, ConditionStatus, NodeClaim, labels};

use crate::conditions::stamp_conditions;
use crate::lifecycle::context::Lifecycle;
use crate::lifecycle::inventory::{TOMBSTONE_LIFE, VISIBILITY_LAG};
use crate::lifecycle::step::REASON;
use crate::outbox::{Effect, Event, Severity};
use crate::ports::object::{Kind, Object};
use crate::state::record::claim::{EndReason, verify_until};
use crate::state::record::rows::Tombstone;
use crate::state::{Next, Precondition, Subject};
use crate::time::{minutes, seconds, whole_second};

/// Whether Tenon or any kind of Karpenter launched it.
fn looks_managed(node: &Node) -> bool {
    node.metadata.labels.contains_key(labels::NODE_POOL)
        || node.has_taint(&Taint::unregistered())
        || has_finalizer(node)
}

fn has_finalizer(node: &Node) -> bool {
    node.metadata.finalizers.iter().any(|finalizer| finalizer == labels::TERMINATION_FINALIZER)
}

impl Lifecycle<'_> {
    pub fn review_node(&mut self, name: &str) -> Next {
        let (node, record) = (self.state.view.node(name).cloned(), &self.state.record);
        let by_instance = node.as_ref().and_then(|node| record.claim_of_instance(node.instance_id()?));
        if let Some(claim) = record.claim_of_node(name).or(by_instance) {
            self.state.agenda.wake(Subject::claim(&claim.name));
            return Next::Done;
        }
        let next = self.project_unclaimed_node(name);
        let Some(node) = node.filter(|node| !self.state.view.is_foreign_node(node)) else { return next };
        if self.inventory.dead_nodes.contains(&node.metadata.uid) || self.is_abandoned(&node) {
            // Once its finalizer is off, nothing else may show that it was Tenon's.
            self.inventory.dead_nodes.insert(node.metadata.uid.clone());
            self.remove_object(Subject::node(name), Kind::Node, &node.metadata);
        } else if node.spec.provider_id.is_empty() {
            for claim in self.state.record.unsettled_claims().filter(|claim| claim.node_name.is_none()) {
                self.state.agenda.wake(Subject::claim(&claim.name));
            }
        } else if looks_managed(&node)
            && let Some(id) = node.instance_id()
        {
            return next.or(self.look_up_instance_of(Subject::node(name), id));
        }
        next
    }

    fn may_release(&self, node: &Node) -> bool {
        self.state.view.owners.may_release_node(&node.metadata, &node.spec.provider_id)
    }

    /// A Node that was Tenon's, names no instance and has long been silent. Had its instance been among those listed
    /// since, it would have a claim.
    fn is_abandoned(&self, node: &Node) -> bool {
        let was_tenons =
            has_finalizer(node) && self.may_release(node) || node.metadata.annotation(labels::CLASS_HASH).is_some();
        was_tenons
            && node.spec.provider_id.is_empty()
            && !node.is_ready()
            && self.state.record.claims().is_whole()
            && node.ready_changed_at().is_some_and(|since| self.inventory.listed_at > Some(VISIBILITY_LAG.after(since)))
    }

    /// Asks at most once a minute, however often the subject changes.
    fn look_up_instance_of(&mut self, subject: Subject, instance_id: &str) -> Next {
        let in_a_minute = minutes(1).after(self.state.now);
        let allowed_at = self.inventory.next_lookups.entry(subject.clone()).or_default();
        if self.state.now >= *allowed_at {
            *allowed_at = in_a_minute;
            let node_claim = if let Subject::Claim(name) = &subject { Some(&**name) } else { None };
            self.fleet.queue_lookup(instance_id, node_claim, &mut self.state);
        }
        Next::At(in_a_minute)
    }

    /// Reviews whatever has this name: a claim, a tombstone or a NodeClaim.
    pub fn review_name(&mut self, name: &str) -> Next {
        if let Some(claim) = self.state.record.claim(name).cloned() {
            return self.review_claim(&claim);
        }
        if self.state.record.is_unreadable(name) {
            return Next::Done;
        }
        if let Some(tombstone) = self.state.record.tombstones.get(name).cloned() {
            let is_made_anew = |meta: &ObjectMeta| {
                meta.annotation(REASON).is_none()
                    && !meta.is_deleting()
                    && meta.creation_timestamp > Some(whole_second(tombstone.ended_at))
            };
            if !self.state.view.metadata(Kind::NodeClaim, name).is_some_and(is_made_anew) {
                self.clear_up_after(name, &tombstone);
                return Next::Done;
            }
            self.state.record.tombstones.remove(name);
        }
        match self.state.view.object(Kind::NodeClaim, name).cloned() {
            Some(Object::NodeClaim(object)) => self.review_node_claim(&object),
            Some(Object::Unreadable(object)) => {
                self.call(Subject::claim(name), Effect::unreadable_status(&object, self.state.now));
                Next::Done
            }
            _ => Next::Done,
        }
    }

    fn review_node_claim(&mut self, object: &NodeClaim) -> Next {
        let meta = &object.metadata;
        let would_be_listed_at = VISIBILITY_LAG.after(self.latest_launch_of(meta));
        if let Some(id) = object.status.provider_id.as_deref().and_then(instance_id) {
            self.look_up_instance_of(Subject::claim(&meta.name), id)
        } else if meta.is_deleting() {
            self.give_up_on(&meta.name, EndReason::Deleted, "its NodeClaim was deleted");
            Next::NOW
        } else if verify_until(&meta.annotations).is_some_and(|end| self.state.now >= end) {
            self.give_up_on(&meta.name, EndReason::Expired, "the time of tenon verify is over");
            Next::NOW
        } else if meta.annotation(REASON).is_none() {
            self.launch_on_request(object)
        } else if self.inventory.listed_at > Some(would_be_listed_at) {
            self.give_up_on(&meta.name, EndReason::Orphaned, "it has no record and no instance");
            Next::NOW
        } else {
            Next::At(minutes(1).after(self.state.now))
        }
    }

    /// For a NodeClaim that someone has made by hand.
    fn launch_on_request(&mut self, object: &NodeClaim) -> Next {
        let (meta, now) = (&object.metadata, self.state.now);
        if !self.may_launch() {
            return Next::blocked(Precondition::LaunchesAllowed).or(Next::At(seconds(1).after(now)));
        }
        let Err(problem) = self.create_requested_claim(object) else { return Next::Done };
        let mut status = object.status.clone();
        status.conditions = vec![Condition::new("Launched", ConditionStatus::Unknown, "LaunchFailed", problem)];
        stamp_conditions(&mut status.conditions, &object.status.conditions, meta, now);
        let class = self.config.classes.readiness(&object.spec.node_class_ref.name, self.state.view);
        if class.status == ConditionStatus::False && status != object.status {
            let event = Event::on_object(Kind::NodeClaim, meta, Severity::Warning, "NodeClassNotReady", &class.message);
            self.outbox.events.tell(event, &mut self.state);
        }
        self.call(Subject::claim(&meta.name), Effect::status(Kind::NodeClaim, meta, &object.status, &status));
        Next::At(seconds(10).after(now))
    }

    /// Gives the NodeClaim a tombstone, whose review removes it.
    fn give_up_on(&mut self, name: &str, reason: EndReason, message: &str) {
        tracing::info!(claim = name, why = message, "NodeClaim without a record is removed");
        let (message, ended_at) = (message.to_owned(), self.state.now);
        let tombstone = Tombstone { reason, message, ended_at, instance_id: None, node_name: None, node_uid: None };
        self.state.record.tombstones.put(name, tombstone);
    }

    /// Has the Nodes and the NodeClaim of an instance that is gone removed. If EC2 has only failed to list it, that
    /// proves nothing about objects made after `unlisted_since`, nor about a Node that is Ready.
    pub(super) fn clear_up_after_instance(
        &mut self,
        id: &str,
        node_claim: Option<&str>,
        unlisted_since: Option<Timestamp>,
        was_owned: bool,
    ) {
        let is_old = |meta: &ObjectMeta| {
            meta.creation_timestamp.is_some_and(|made| unlisted_since.is_none_or(|since| made < since))
        };
        let is_tenons = |node: &Node| was_owned || looks_managed(node) && self.may_release(node);
        let nodes: Vec<_> = self.state.view.nodes_of_instance(id).filter(|node| is_tenons(node)).cloned().collect();
        if unlisted_since.is_some() && nodes.iter().any(|node| node.is_ready()) {
            return;
        }
        for node in nodes.iter().filter(|node| is_old(&node.metadata)) {
            self.inventory.dead_nodes.insert(node.metadata.uid.clone());
            self.state.agenda.wake(Subject::node(&node.metadata.name));
        }
        let would_be_listed =
            |meta: &ObjectMeta| unlisted_since.is_none_or(|since| self.latest_launch_of(meta) < since);
        if let Some(name) = node_claim
            && self.state.view.metadata(Kind::NodeClaim, name).is_some_and(would_be_listed)
        {
            self.give_up_on(name, EndReason::InstanceGone, "its instance is gone");
            self.state.agenda.wake(Subject::claim(name));
        }
    }

    /// Removes the Node, then the NodeClaim, and after an hour the tombstone.
    fn clear_up_after(&mut self, name: &str, tombstone: &Tombstone) {
        let node = tombstone.node_name.as_deref().and_then(|node| self.state.view.node(node));
        if let Some(node) = node.filter(|node| Some(&node.metadata.uid) == tombstone.node_uid.as_ref()).cloned()
            && self.remove_object(Subject::claim(name), Kind::Node, &node.metadata)
        {
            return;
        }
        if let Some(meta) = self.state.view.metadata(Kind::NodeClaim, name).cloned() {
            self.remove_object(Subject::claim(name), Kind::NodeClaim, &meta);
        } else if self.inventory.listed_at >= Some(TOMBSTONE_LIFE.after(tombstone.ended_at)) {
            // Its age is judged by the last listing. After an outage a late instance would otherwise be adopted.
            self.state.record.tombstones.remove(name);
        }
    }

    /// Takes the finalizer off, or deletes an object that has none. Returns whether it still had the finalizer.
    fn remove_object(&mut self, owner: Subject, kind: Kind, meta: &ObjectMeta) -> bool {
        let has_finalizer = self.call(owner.clone(), Effect::finalizer_removal(kind, meta));
        if !has_finalizer {
            self.call(owner, Effect::deletion(kind, meta));
        }
        has_finalizer
    }
}
