//! The life of every pod, and every eviction. DaemonSets' pods are left out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;
use tenon_api::k8s::{ObjectKey, Pod, PodPhase};
use tenon_engine::ports::cluster::Change;
use tenon_engine::ports::object::{Kind, Object};

use crate::ec2::Ec2;

#[derive(Clone, Debug, PartialEq)]
pub struct PodLife {
    pub workload: ObjectKey,
    /// The id of the instance that it was bound to.
    pub instance: Option<String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// In the order in which they were made.
    pub pods: Vec<PodLife>,
    pub evictions: Vec<Timestamp>,
    /// The pods that wait and for which Tenon has said that it can launch nothing, with its reason.
    pub unschedulable: BTreeMap<ObjectKey, String>,
    /// The GiB of each grown disk, by the id of its instance.
    pub grown_disks: BTreeMap<String, u32>,
    /// The place in `pods` of each pod that exists.
    existing: BTreeMap<ObjectKey, usize>,
}

/// A Job is named after its template, with a number.
fn workload_of(pod: &Pod) -> ObjectKey {
    let template = pod.owner.as_ref().and_then(|job| job.name.rsplit_once('-'));
    let by_name = || ObjectKey::new(&pod.key.namespace, template.map_or(&pod.key.name, |(name, _)| name));
    pod.service().map_or_else(by_name, |service| service.key)
}

impl History {
    pub(crate) fn note_change(&mut self, change: &Change, ec2: &Ec2, now: Timestamp) {
        match change {
            Change::Set(Object::Pod(pod)) if !pod.is_daemon() => {
                let place = *self.existing.entry(pod.key.clone()).or_insert(self.pods.len());
                if place == self.pods.len() {
                    let (instance, started_at, ended_at) = Default::default();
                    self.pods.push(PodLife {
                        workload: workload_of(pod),
                        instance,
                        created_at: now,
                        started_at,
                        ended_at,
                    });
                }
                let life = &mut self.pods[place];
                if life.started_at.is_none() && pod.phase == PodPhase::Running {
                    self.unschedulable.remove(&pod.key);
                    let machine = pod.node_name.as_ref().and_then(|node| ec2.machine_of(node));
                    (life.started_at, life.instance) = (Some(now), machine.map(|it| it.instance.id.clone()));
                }
            }
            Change::Removed(Kind::Pod, key) => {
                self.unschedulable.remove(key);
                if let Some(place) = self.existing.remove(key) {
                    self.pods[place].ended_at = Some(now);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn note_event(&mut self, event: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let about = &event["involvedObject"];
        let key = ObjectKey { namespace: text(&about["namespace"]), name: text(&about["name"]) };
        let is_waiting = self.existing.get(&key).is_some_and(|place| self.pods[*place].started_at.is_none());
        if event["reason"] == "FailedScheduling" && is_waiting {
            self.unschedulable.insert(key, text(&event["message"]));
        }
    }

    pub(crate) fn note_eviction(&mut self, pod: &Pod, now: Timestamp) {
        if !pod.is_daemon() {
            self.evictions.push(now);
        }
    }
}
