//! Changes of objects that metrics count: a pod becomes Ready, a condition changes, a deletion is finished.

use std::collections::HashSet;

use jiff::Timestamp;
use tenon_api::k8s::{ObjectMeta, Pod, PodPhase};
use tenon_api::{Condition, ConditionStatus};

use super::counting::seconds_between;
use super::record::Record;
use crate::ports::object::Object;
use crate::series::operator::{self, ObjectFamilies};
use crate::series::{Family, karpenter};

/// An object as the `operator_*` metrics see it.
pub(crate) struct Conditioned<'a> {
    pub families: &'static ObjectFamilies,
    pub metadata: &'a ObjectMeta,
    pub conditions: Vec<ConditionState<'a>>,
}

pub(crate) struct ConditionState<'a> {
    pub kind: &'a str,
    pub status: &'static str,
    pub reason: &'a str,
    pub since: Option<Timestamp>,
}

impl<'a> ConditionState<'a> {
    fn new(kind: &'a str, status: ConditionStatus, reason: &'a str, since: Option<Timestamp>) -> Self {
        let status = match status {
            ConditionStatus::True => "True",
            ConditionStatus::False => "False",
            ConditionStatus::Unknown => "Unknown",
        };
        Self { kind, status, reason, since }
    }
}

impl<'a> Conditioned<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let states = |conditions: &'a [Condition]| {
            let conditions = conditions.iter();
            conditions.map(|it| ConditionState::new(&it.kind, it.status, &it.reason, it.last_transition_time)).collect()
        };
        let (families, conditions) = match object {
            Object::NodePool(pool) => (&operator::NODE_POOL, states(&pool.status.conditions)),
            Object::NodeClass(class) => (&operator::NODE_CLASS, states(&class.status.conditions)),
            Object::NodeClaim(claim) => (&operator::NODE_CLAIM, states(&claim.status.conditions)),
            Object::Node(node) => {
                let all = node.status.conditions.iter();
                let states = all.map(|it| ConditionState::new(&it.kind, it.status, "", it.last_transition_time));
                (&operator::NODE, states.collect())
            }
            _ => return None,
        };
        Some(Self { families, metadata: object.metadata()?, conditions })
    }

    /// The given values, and after them those that come from the object's labels.
    pub fn labels(&self, first: &[&'a str]) -> Vec<&'a str> {
        let of_object = self.families.object_labels.iter().map(|key| self.metadata.label(key).unwrap_or_default());
        first.iter().copied().chain(of_object).collect()
    }
}

/// What the view has seen and the record has not yet counted.
#[derive(Default)]
pub(crate) struct Transitions {
    /// The UIDs of pods that were seen Pending, and not yet Ready.
    starting: HashSet<String>,
    seen: Vec<Transition>,
}

struct Transition {
    family: &'static Family,
    labels: Vec<String>,
    /// How long it took. With no start it is only counted, and with no end it has only just ended.
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl Transitions {
    pub fn note_pod(&mut self, pod: &Pod) {
        if pod.is_ready() {
            if self.starting.remove(&pod.uid) && pod.created_at.is_some() {
                self.push(&karpenter::POD_STARTUP, &[], pod.created_at, pod.ready_since);
            }
        } else if pod.phase == PodPhase::Pending && !self.starting.contains(&pod.uid) {
            self.starting.insert(pod.uid.clone());
        }
    }

    pub fn forget_pod(&mut self, pod: &Pod) {
        self.starting.remove(&pod.uid);
    }

    pub fn note_change(&mut self, old: Option<&Object>, new: &Object) {
        let Some(new) = Conditioned::of(new) else { return };
        let old = old.and_then(Conditioned::of).filter(|old| old.metadata.uid == new.metadata.uid);
        for now in &new.conditions {
            let before = old.iter().flat_map(|old| &old.conditions).find(|before| before.kind == now.kind);
            if before.is_some_and(|before| before.status == now.status) {
                continue;
            }
            self.push(&new.families.transitions, &new.labels(&[now.kind, now.status, now.reason]), None, None);
            if let Some(before) = before.filter(|before| before.since.is_some()) {
                let labels = new.labels(&[before.kind, before.status]);
                self.push(&new.families.transition_time, &labels, before.since, now.since);
            }
        }
    }

    pub fn note_removal(&mut self, old: Option<&Object>) {
        if let Some(old) = old.and_then(Conditioned::of).filter(|old| old.metadata.is_deleting()) {
            self.push(&old.families.termination, &old.labels(&[]), old.metadata.deletion_timestamp, None);
        }
    }

    fn push(&mut self, family: &'static Family, labels: &[&str], start: Option<Timestamp>, end: Option<Timestamp>) {
        let labels = labels.iter().map(|value| (*value).to_owned()).collect();
        self.seen.push(Transition { family, labels, start, end });
    }

    pub fn count_in(&mut self, record: &mut Record, now: Timestamp) {
        for Transition { family, labels, start, end } in std::mem::take(&mut self.seen) {
            let seconds = start.map_or(0.0, |start| seconds_between(start, end.unwrap_or(now)));
            record.counters.observe(family, &labels, seconds, now);
        }
    }

    /// Drops the changes seen so far, which another process or Karpenter may have counted.
    pub fn discard(&mut self) {
        self.seen = Vec::new();
    }
}
