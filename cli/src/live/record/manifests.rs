//! Strips objects of all but what the simulator needs. What is kept is listed, so a new field cannot carry a secret in.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tenon_api::k8s::{ObjectKey, PodManifest};
use tenon_api::ownership::ClassUser;
use tenon_engine::ports::object::Kind;
use tenon_kubernetes::paths;

use crate::cluster::pod_template::{claim_template, reduced};
use crate::live::api::Api;

/// The fields of a class that decide a node's size and price. User data and tags may hold secrets.
const CLASS_FIELDS: [&str; 15] = [
    "amiFamily",
    "amiSelectorTerms",
    "associatePublicIPAddress",
    "blockDeviceMappings",
    "cpuOptions",
    "detailedMonitoring",
    "enclaveOptions",
    "instanceProfile",
    "instanceStorePolicy",
    "ipPrefixCount",
    "kubelet",
    "networkInterfaces",
    "role",
    "securityGroupSelectorTerms",
    "subnetSelectorTerms",
];
/// These differ between the pods of Jobs that are otherwise alike.
const LABELS_OF_ONE_JOB: [&str; 3] = ["job-name", "controller-uid", "job-completion-index"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Controller {
    Deployment,
    StatefulSet,
    DaemonSet,
    CronJob,
}

pub type WorkloadId = (Controller, ObjectKey);

impl Controller {
    pub fn path(self) -> &'static str {
        match self {
            Self::Deployment => "/apis/apps/v1/deployments",
            Self::StatefulSet => "/apis/apps/v1/statefulsets",
            Self::DaemonSet => "/apis/apps/v1/daemonsets",
            Self::CronJob => "/apis/batch/v1/cronjobs",
        }
    }

    pub fn manifest(self, key: &ObjectKey, spec: &Value) -> Value {
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        if self == Self::CronJob {
            let spec = json!({"suspend": true, "schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}});
            json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec})
        } else {
            json!({"apiVersion": "apps/v1", "kind": format!("{self:?}"), "metadata": metadata, "spec": spec})
        }
    }

    /// A workload's spec without its replicas. A CronJob's is that of its Jobs.
    pub fn spec_of(self, object: &Value) -> anyhow::Result<Value> {
        let written = if self == Self::CronJob { &object["spec"]["jobTemplate"]["spec"] } else { &object["spec"] };
        let mut spec = only(written, &["selector", "strategy", "podManagementPolicy"]);
        spec["template"] = template_of(&written["template"]).with_context(|| format!("{self:?} {}", key_of(object)))?;
        if let Some(claims) = written["volumeClaimTemplates"].as_array() {
            spec["volumeClaimTemplates"] = claims.iter().map(|claim| claim_template(&key_of(claim).name)).collect();
        }
        Ok(spec)
    }
}

pub fn key_of(object: &Value) -> ObjectKey {
    let text = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    ObjectKey::new(text("namespace"), text("name"))
}

fn only(object: &Value, fields: &[&str]) -> Value {
    let kept = fields.iter().filter_map(|field| Some(((*field).to_owned(), object.get(field)?.clone())));
    Value::Object(kept.collect())
}

/// Of a pod, or of a workload's template.
pub fn template_of(pod: &Value) -> anyhow::Result<Value> {
    let mut manifest = PodManifest::deserialize(pod)?;
    manifest.metadata.labels.retain(|key, _| !LABELS_OF_ONE_JOB.iter().any(|label| key.ends_with(label)));
    Ok(reduced(manifest))
}

/// The cluster's pools, classes, overlays, budgets and namespaces.
pub async fn settings(api: &Api) -> anyhow::Result<Vec<Value>> {
    let mut found = Vec::new();
    for kind in [Kind::Namespace, Kind::NodePool, Kind::NodeClass, Kind::NodeOverlay, Kind::PodDisruptionBudget] {
        let objects = api.list_at::<Value>(&paths::collection(kind), "").await?.unwrap_or_default();
        let own = objects.iter().filter(|it| kind != Kind::NodePool || !ClassUser::from_manifest(it).is_foreign());
        found.extend(own.map(|object| setting(kind, object)));
    }
    let buffers = api.list_at::<Value>(&paths::collection(Kind::CapacityBuffer), "").await?;
    if buffers.is_some_and(|buffers| !buffers.is_empty()) {
        crate::output::warn("CapacityBuffers are not recorded; give them to simulate with -f, or their room is free");
    }
    // A claim's opaque parameters may hold secrets.
    let classes = api.list_at::<Value>(&paths::collection(Kind::DeviceClass), "").await.unwrap_or_default();
    if classes.is_some_and(|classes| !classes.is_empty()) {
        crate::output::warn("DeviceClasses and resource claims are not recorded; give them to simulate with -f");
    }
    Ok(found)
}

fn setting(kind: Kind, object: &Value) -> Value {
    let mut kept = json!({"apiVersion": kind.names().0, "kind": kind.names().1, "spec": object["spec"]});
    kept["metadata"] = only(&object["metadata"], &["name", "namespace", "labels"]);
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let own: Map<String, Value> =
        annotations.filter(|(key, _)| key.starts_with("tenon.sh/")).map(|(a, b)| (a.clone(), b.clone())).collect();
    kept["metadata"]["annotations"] = own.into();
    if kind == Kind::NodeClass {
        kept["spec"] = only(&object["spec"], &CLASS_FIELDS);
        kept["status"] = only(&object["status"], &["subnets", "amis"]);
    } else if let Some(Value::Object(metadata)) = kept.pointer_mut("/spec/template/metadata") {
        metadata.remove("annotations");
    }
    kept
}

/// The cluster as it is, which tells what the metrics of its past cannot: pools, budgets and placement rules.
pub struct Today {
    pub settings: Vec<Value>,
    pub specs: BTreeMap<WorkloadId, Value>,
}

impl Today {
    pub async fn read(api: &Api) -> anyhow::Result<Self> {
        let mut specs = BTreeMap::new();
        for kind in [Controller::Deployment, Controller::StatefulSet, Controller::DaemonSet, Controller::CronJob] {
            for object in api.list_at::<Value>(kind.path(), "").await?.unwrap_or_default() {
                specs.insert((kind, key_of(&object)), kind.spec_of(&object)?);
            }
        }
        Ok(Self { settings: settings(api).await?, specs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_of_a_class_or_a_pool_is_kept() {
        let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "tenon.sh/a": "b"});
        let metadata = json!({"name": "main", "annotations": annotations});
        let class =
            json!({"metadata": metadata, "spec": {"role": "r", "userData": "hunter2", "tags": {"a": "hunter2"}}});
        let pool = json!({"metadata": metadata, "spec": {"template": {"metadata": {"annotations": annotations}}}});
        let kept = [setting(Kind::NodeClass, &class), setting(Kind::NodePool, &pool)];
        assert!(!json!(kept).to_string().contains("hunter2"));
        assert_eq!(
            (&kept[0]["spec"]["role"], &kept[1]["metadata"]["annotations"]["tenon.sh/a"]),
            (&json!("r"), &json!("b"))
        );
    }
}
