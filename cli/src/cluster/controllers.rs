//! Names the workload that a pod belongs to as its users know it: the Deployment, and not its ReplicaSet.

use std::collections::HashMap;
use std::fmt;

use tenon_api::k8s::{ObjectKey, Pod};

use super::objects::Objects;
use super::workload::AnyObject;
use crate::error::BadInput;

/// A CronJob ends a Job's name with the minutes since 1970. These span the years 2019 to 2160, and leave out a date
/// such as 20300131.
const SCHEDULED_MINUTES: std::ops::Range<i64> = 26_000_000..100_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkloadName {
    pub key: ObjectKey,
    pub kind: String,
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// The controller, if any, of each ReplicaSet and Job in the input.
pub struct Controllers(HashMap<WorkloadName, Option<WorkloadName>>);

fn named(kind: &str, namespace: &str, name: &str) -> WorkloadName {
    WorkloadName { key: ObjectKey::new(namespace, name), kind: kind.to_owned() }
}

impl Controllers {
    pub fn load(objects: &Objects) -> Result<Self, BadInput> {
        let mut controllers = HashMap::new();
        for kind in ["ReplicaSet", "Job"] {
            for AnyObject { metadata } in objects.all(kind)? {
                let owner = metadata.owner_references.iter().find(|owner| owner.controller);
                let owner = owner.map(|owner| named(&owner.kind, &metadata.namespace, &owner.name));
                controllers.insert(named(kind, &metadata.namespace, &metadata.name), owner);
            }
        }
        Ok(Self(controllers))
    }

    /// A pod without a controller is a workload of its own.
    pub fn workload_of(&self, pod: &Pod) -> WorkloadName {
        let namespace = &pod.key.namespace;
        let Some(owner) = pod.owner.as_ref().filter(|_| !pod.is_mirror()) else {
            return named("Pod", namespace, &pod.key.name);
        };
        let owner = named(&owner.kind, namespace, &owner.name);
        let known = match (self.0.get(&owner), pod.service()) {
            (Some(controller), _) => controller.clone(),
            (None, Some(service)) => Some(WorkloadName { key: service.key, kind: service.kind.to_owned() }),
            (None, None) => cron_job_of(&owner),
        };
        known.unwrap_or(owner)
    }
}

fn cron_job_of(job: &WorkloadName) -> Option<WorkloadName> {
    let (name, minutes) = job.key.name.rsplit_once('-')?;
    let is_scheduled = job.kind == "Job" && SCHEDULED_MINUTES.contains(&minutes.parse().ok()?);
    is_scheduled.then(|| named("CronJob", &job.key.namespace, name))
}
