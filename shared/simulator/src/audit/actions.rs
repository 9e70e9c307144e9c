//! What must hold at each of Tenon's writes, bindings, deletions and terminations.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tenon_api::k8s::{Pod, Taint};
use tenon_api::{Duration, labels};
use tenon_engine::ports::object::Kind;

use crate::calls::LONGEST_LATENCY;
use crate::clock::seconds;
use crate::ec2::Machine;
use crate::evidence::Rule;
use crate::kubernetes::api::time_at;
use crate::world::World;

/// The bindings of one plan are sent side by side, so each is judged once the others have landed.
const BINDINGS_LAND: SignedDuration = seconds(1);

fn is_voluntary_drain(claim: &Value) -> bool {
    let ending = &claim["ending"];
    matches!(ending["reason"].as_str(), Some("Empty" | "Drifted" | "Underutilized")) && ending["stage"] != "Terminating"
}

fn deadline_of(claim: &Value) -> Option<(String, Timestamp)> {
    let grace = Duration::parse_loose(claim["spec"]["terminationGracePeriod"].as_str()?)?;
    Some((claim["instance"]["id"].as_str()?.to_owned(), grace.after(time_at(&claim["ending"]["since"])?)))
}

impl World {
    pub(crate) fn audit_record(&mut self) {
        for (name, claim) in &self.table.claims {
            if !self.evidence.needed_when_planned.contains_key(name) {
                self.evidence.needed_when_planned.insert(name.clone(), self.most_nodes_needed());
            }
            if !claim["ending"].is_null() || !claim["command"].is_null() {
                // A stray is removed under a claim of its own, and keeps the tag of the one that was lost.
                let machine = claim["instance"]["id"].as_str().and_then(|id| self.ec2.machines.get(id));
                let lost = machine.and_then(Machine::claim).filter(|tag| !self.table.claims.contains_key(*tag));
                self.evidence.leaving_until.insert(lost.unwrap_or(name).to_owned(), Timestamp::MAX);
            } else if let Some(until) = self.evidence.leaving_until.get_mut(name) {
                *until = self.now.min(*until);
            }
            if self.evidence.lost_without_node_claim.contains_key(name) {
                self.evidence.adopted_at.entry(name.clone()).or_insert(self.now);
            }
            self.evidence.matched_nodes.extend(claim["nodeUid"].as_str().map(str::to_owned));
            if let Some((id, deadline)) = deadline_of(claim) {
                self.evidence.deadlines.entry(id).or_insert(deadline);
            }
        }
        let mut drains: BTreeMap<String, usize> = BTreeMap::new();
        for claim in self.table.claims.values().filter(|claim| is_voluntary_drain(claim)) {
            let pool = claim["labels"][labels::NODE_POOL].as_str().unwrap_or_default();
            // A static pool sheds its surplus outside the budgets.
            if self.static_size(pool).is_none() || claim["ending"]["reason"] == "Drifted" {
                *drains.entry(pool.to_owned()).or_default() += 1;
            }
        }
        let before = std::mem::replace(&mut self.evidence.voluntary_drains, drains.clone());
        for (pool, count) in drains {
            if Some(&count) > before.get(&pool) && self.budget_of(&pool).is_some_and(|budget| count > budget) {
                self.violate(Rule::WithinBudgets, format!("{count} nodes of {pool} are being drained by choice"));
            }
        }
    }

    pub(super) fn budget_of(&self, pool: &str) -> Option<usize> {
        self.api.get(Kind::NodePool, pool)?.json["spec"]["disruption"]["budgets"][0]["nodes"].as_str()?.parse().ok()
    }

    pub(crate) fn audit_write(&mut self, kind: Kind, name: &str) {
        if self.evidence.is_foreign(kind, name) {
            self.violate(Rule::NothingForeignWritten, format!("{kind:?} {name} is another controller's"));
        }
    }

    /// Tenon answers only for what it could know. So a binding is not judged if the scheduler or a deletion changed
    /// the counts too late for its watches, or if a call met a fault meanwhile.
    pub(crate) fn audit_binding(&mut self, uid: String, node: &str, sent_at: Timestamp) {
        // A documented edge: a frozen process sent it to an earlier Node of that name.
        if self.api.node(node).is_some_and(|node| node.metadata.creation_timestamp > Some(sent_at)) {
            return;
        }
        self.evidence.bound.insert(uid.clone());
        let known_until = self.evidence.watches_were_current_at(sent_at) - BINDINGS_LAND;
        self.evidence.last_binding_at = self.now;
        self.after(BINDINGS_LAND, move |world| world.judge_binding(uid, known_until));
    }

    fn judge_binding(&mut self, uid: String, known_until: Timestamp) {
        if self.api.topology_changed_at.max(self.evidence.last_fault_ends_at) >= known_until {
            return;
        }
        let Some(pod) = self.api.pods().find(|pod| pod.uid == uid).cloned() else { return };
        let Some(node) = pod.node_name.as_deref().and_then(|name| self.api.node(name)) else { return };
        let lacks_volume = pod.volume_claims.iter().any(|claim| self.api.volume_of(&pod, claim).is_none());
        let broken =
            if lacks_volume { Some("an unbound volume claim") } else { self.api.hard_rules(&pod).broken_on(node) };
        let Some(rule) = broken else { return };
        // Only a part of a later plan may have landed so far.
        if self.now < self.evidence.last_binding_at + LONGEST_LATENCY {
            return self.after(LONGEST_LATENCY, move |world| world.judge_binding(uid, known_until));
        }
        let detail = format!("{} was bound to {} despite {rule}", pod.key, node.metadata.name);
        self.violate(Rule::BindingsKeepHardRules, detail);
    }

    /// Whether the machine is broken, or has reached the point at which a pod with this grace must be deleted.
    fn may_force(&self, machine: &Machine, grace: SignedDuration) -> bool {
        // The deadline is rounded to the second where it is shown.
        let is_due = |deadline: &Timestamp| self.now + grace + seconds(1) >= *deadline;
        let id = &machine.instance.id;
        machine.silent_since.is_some()
            || self.evidence.broken.contains(id)
            || self.evidence.deadlines.get(id).is_some_and(is_due)
    }

    pub(crate) fn audit_deletion(&mut self, kind: Kind, name: &str, uid: &str) {
        self.audit_write(kind, name);
        let Some(pod) = self.api.pods().find(|pod| kind == Kind::Pod && pod.uid == uid) else { return };
        let machine = pod.node_name.as_ref().and_then(|node| self.ec2.machine_of(node));
        if !machine.is_some_and(|machine| self.may_force(machine, seconds(pod.spec.termination_grace_seconds))) {
            self.violate(Rule::NoPodCutOff, format!("{name} was deleted rather than evicted, with no deadline"));
        }
    }

    /// The UIDs of the pods that are bound to the instance's Node.
    pub(crate) fn pods_of_instance(&self, id: &str) -> BTreeSet<String> {
        let Some(machine) = self.ec2.machines.get(id) else { return BTreeSet::new() };
        self.api.pods_on(&machine.node_name()).map(|pod| pod.uid.clone()).collect()
    }

    /// A documented edge: a process that froze with the call unsent answers only for the pods that were there then.
    pub(crate) fn audit_termination(&mut self, id: &str, pods_before_freeze: Option<&BTreeSet<String>>) {
        let machine = &self.ec2.machines[id];
        if machine.claim().is_none() {
            return self.violate(Rule::NothingForeignTerminated, format!("{id} lacks this cluster's tags"));
        }
        let is_awaited = |pod: &Pod| {
            pod.started_at.is_some()
                && pods_before_freeze.is_none_or(|pods| pods.contains(&pod.uid))
                && !pod.spec.tolerates(&Taint::disrupted())
                && pod.deletion_timestamp.is_none_or(|due| self.now < due)
        };
        let node = machine.node_name();
        let victim = self.api.pods_on(&node).find(|pod| is_awaited(pod)).map(|pod| pod.key.to_string());
        if let Some(pod) = victim
            && !self.may_force(machine, SignedDuration::ZERO)
        {
            self.violate(Rule::NoPodCutOff, format!("{id} was terminated under {pod}"));
        }
    }
}
