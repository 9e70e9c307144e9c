//! The workload of a pod, by the name that its owners know it by.

use std::fmt;

use crate::k8s::{ObjectKey, Pod};

/// A CronJob ends a Job's name with the minutes since 1970. These span the years 2019 to 2160, and leave out a date
/// such as 20300131.
const SCHEDULED_MINUTES: std::ops::Range<i64> = 26_000_000..100_000_000;

/// A pod's Deployment rather than its ReplicaSet, and its CronJob rather than its Job. A pod with no controller is its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct WorkloadName {
    pub key: ObjectKey,
    pub kind: String,
}

impl WorkloadName {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { key: ObjectKey::new(namespace, name), kind: kind.to_owned() }
    }
}

impl fmt::Display for WorkloadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

fn cron_job_of(job: &str) -> Option<&str> {
    let (name, minute) = job.rsplit_once('-')?;
    SCHEDULED_MINUTES.contains(&minute.parse().ok()?).then_some(name)
}

impl Pod {
    /// It follows from the pod alone, by the names that Kubernetes' controllers give to what they make.
    pub fn workload(&self) -> WorkloadName {
        let named = |kind, name| WorkloadName::new(kind, &self.key.namespace, name);
        // A pod that awaits its successor has been taken out of its ReplicaSet.
        let released = self.succession().and_then(|it| self.key.name.rsplit_once(&format!("-{}-", it.template_hash)));
        if let Some((deployment, _)) = released {
            return named("Deployment", deployment);
        }
        if let Some(service) = self.service() {
            return named(service.kind, &service.key.name);
        }
        if self.is_mirror() {
            return named("Pod", &self.key.name);
        }
        let Some(owner) = self.owner.as_ref() else {
            return named("Pod", &self.key.name);
        };
        match cron_job_of(&owner.name) {
            Some(cron_job) if owner.kind == "Job" => named("CronJob", cron_job),
            _ => named(&owner.kind, &owner.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::k8s::{OwnerReference, Succession, Surge};
    use crate::labels::POD_TEMPLATE_HASH;

    fn pod(kind: &str, owner: &str) -> Pod {
        Pod {
            key: ObjectKey::new("shop", "checkout-7d9f-x2k4p"),
            labels: Arc::new([(POD_TEMPLATE_HASH.to_owned(), "7d9f".to_owned())].into()),
            owner: Some(Arc::new(OwnerReference { kind: kind.into(), name: owner.into(), ..Default::default() })),
            ..Pod::default()
        }
    }

    #[test]
    fn a_pod_is_named_after_the_object_that_a_person_wrote() {
        for (kind, owner, expected) in [
            ("ReplicaSet", "checkout-7d9f", "Deployment shop/checkout"),
            ("Job", "report-29453760", "CronJob shop/report"),
            ("Job", "migrate-20300131", "Job shop/migrate-20300131"),
            ("Workflow", "build-29453760", "Workflow shop/build-29453760"),
            ("Node", "ip-10-0-0-1", "Pod shop/checkout-7d9f-x2k4p"),
        ] {
            assert_eq!(pod(kind, owner).workload().to_string(), expected);
        }
    }

    #[test]
    fn a_pod_that_awaits_its_successor_keeps_its_deployment() {
        let succession = Succession {
            replica_set_uid: "uid".to_owned(),
            template_hash: "7d9f".to_owned(),
            ready: 1,
            until: jiff::Timestamp::MAX,
        };
        let released = Pod { owner: None, surge: Some(Box::new(Surge::Underway(succession))), ..pod("", "") };
        assert_eq!(released.workload().to_string(), "Deployment shop/checkout");
    }
}
