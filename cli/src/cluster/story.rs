//! Turns the input's objects into what the simulator starts with.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use tenon_api::k8s::{IntOrString, Interner, ObjectKey, ObjectMeta, PodManifest, ResourceClaim};
use tenon_api::{ProvisioningRequest, labels};
use tenon_engine::ports::object::Kind;
use tenon_simulator::manifests::CSI_DRIVER;
use tenon_simulator::story::{Controller, Strategy, Workload as Played};

use super::admission::Admission;
use super::autoscalers::Autoscalers;
use super::objects::{Objects, manifests};
use super::pod_template::{STORAGE_CLASS, claim_template, reduced};
use super::workload::{Workload, WorkloadPods};
use crate::error::BadInput;
use crate::input::{self, Object};
use crate::output;

/// These are played as they are written.
const KEPT_KINDS: [Kind; 10] = [
    Kind::Namespace,
    Kind::NodeClass,
    Kind::NodePool,
    Kind::NodeOverlay,
    Kind::PodDisruptionBudget,
    Kind::CapacityBuffer,
    Kind::ProvisioningRequest,
    Kind::PodTemplate,
    Kind::ResourceClaimTemplate,
    Kind::Service,
];
/// No reservation or placement group exists in the simulator.
const DROPPED_CLASS_FIELDS: [&str; 2] = ["capacityReservationSelectorTerms", "placementGroupSelector"];

/// How a Deployment or a StatefulSet replaces its pods.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rollout {
    metadata: ObjectMeta,
    spec: RolloutSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RolloutSpec {
    strategy: WrittenStrategy,
    pod_management_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenStrategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<IntOrString>,
    max_unavailable: Option<IntOrString>,
}

manifests!(Rollout);

impl WrittenStrategy {
    fn read(self) -> Result<Strategy, String> {
        let amount = |field: &str, written: Option<IntOrString>| match written {
            Some(IntOrString::String(text)) if text.strip_suffix('%').is_none_or(|it| it.parse::<u32>().is_err()) => {
                Err(format!("spec.strategy.rollingUpdate.{field}: {text:?} is neither a number nor a percentage"))
            }
            written => Ok(written.unwrap_or_else(|| IntOrString::String("25%".to_owned()))),
        };
        match &*self.r#type {
            "Recreate" => Ok(Strategy::Recreate),
            "" | "RollingUpdate" => Ok(Strategy::RollingUpdate {
                max_surge: amount("maxSurge", self.rolling_update.max_surge)?,
                max_unavailable: amount("maxUnavailable", self.rolling_update.max_unavailable)?,
            }),
            other => Err(format!("spec.strategy.type: {other:?} is neither RollingUpdate nor Recreate")),
        }
    }
}

/// Inserts the object. A CronJob, which a plan skips, goes in as a suspended Job of the same name.
pub fn insert_with_cron_jobs(objects: &mut Objects, object: Object) -> Result<(), BadInput> {
    if object.kind != "CronJob" || object.group() != "batch" {
        return objects.insert(object);
    }
    let written: Value = object.decode_without_nulls()?;
    let template = &written["spec"]["jobTemplate"]["spec"]["template"];
    if !template.is_object() {
        return Err(object.error("spec.jobTemplate.spec.template: is missing"));
    }
    let spec = json!({"suspend": true, "parallelism": 1, "template": template});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": written["metadata"], "spec": spec});
    input::split(&job.to_string(), object.source, &mut |found| objects.insert(found?))
}

/// What the simulator starts with. The cluster has no node, and each workload its replicas.
#[derive(Default)]
pub struct Cast {
    pub objects: Vec<(Kind, Value)>,
    pub workloads: Vec<Played>,
}

pub fn load(objects: &Objects) -> Result<Cast, BadInput> {
    let (mut cast, mut admission) = (Cast::default(), Admission::new(objects)?);
    let mut template = |object: &Object, mut manifest: PodManifest| {
        admission.admit(&object.namespace, &mut manifest.spec).map_err(|invalid| object.error(invalid))?;
        manifest.metadata.labels.remove(labels::ZONE);
        Ok::<_, BadInput>(reduced(manifest))
    };
    for kind in KEPT_KINDS {
        for object in objects.of(kind.names().1).filter(|object| !object.is_foreign() && !is_ended_request(object)) {
            cast.objects.push((kind, as_newly_applied(kind, object)?));
        }
    }
    cast.objects.extend(super::devices::classes(objects)?.into_iter().map(|class| (Kind::DeviceClass, json!(class))));
    for found in objects.each::<ResourceClaim>("ResourceClaim") {
        // A pod's own claim is made anew for each pod.
        let (object, claim) = found?;
        if claim.metadata.owner_references.iter().all(|owner| owner.kind != "Pod") {
            cast.objects.push((Kind::ResourceClaim, as_newly_applied(Kind::ResourceClaim, object)?));
        }
    }
    for found in objects.each::<Workload>("DaemonSet") {
        let (object, set) = found?;
        let spec = json!({"template": template(object, set.spec.template)?});
        cast.objects.push((Kind::DaemonSet, json!({"metadata": name_of(object), "spec": spec})));
    }
    let (autoscalers, owners) = (Autoscalers::load(objects)?, WorkloadPods::new(objects, &[])?);
    for found in ["Deployment", "StatefulSet", "ReplicaSet", "Job"].into_iter().flat_map(|kind| objects.each(kind)) {
        let (object, workload): (_, Workload) = found?;
        if !owners.has_deployment(&workload) {
            let (key, controller) = (workload.metadata.key(), controller_of(object, &workload, &autoscalers)?);
            cast.workloads.push(Played { key, template: template(object, workload.spec.template)?, controller });
        }
    }
    for (key, (object, manifest, replicas)) in pods_without_workload(objects, &cast.workloads)? {
        let strategy = WrittenStrategy::default().read().map_err(|problem| object.error(problem))?;
        let controller = Controller::Deployment { replicas, strategy };
        cast.workloads.push(Played { key, template: template(object, manifest)?, controller });
    }
    add_implied_objects(&mut cast, objects);
    Ok(cast)
}

fn is_ended_request(object: &Object) -> bool {
    object.kind == "ProvisioningRequest"
        && object.decode::<ProvisioningRequest>().is_ok_and(|it| it.outcome().is_some())
}

fn name_of(object: &Object) -> Value {
    json!({"name": object.name, "namespace": object.namespace})
}

/// Without what a cluster has added to it. A class keeps its status, which tells its zones and images.
fn as_newly_applied(kind: Kind, object: &Object) -> Result<Value, BadInput> {
    let mut written: Value = object.decode_without_nulls()?;
    let mut metadata = name_of(object);
    for field in ["labels", "annotations"].into_iter().filter(|field| written["metadata"][field].is_object()) {
        metadata[field] = written["metadata"][field].clone();
    }
    let Some(fields) = written.as_object_mut() else { return Err(object.error("is not a map")) };
    fields.insert("metadata".to_owned(), metadata);
    if kind != Kind::NodeClass {
        fields.remove("status");
    } else if let Some(spec) = fields.get_mut("spec").and_then(Value::as_object_mut) {
        for field in DROPPED_CLASS_FIELDS.into_iter().filter(|field| spec.remove(*field).is_some()) {
            output::warn(object.error(format_args!("spec.{field}: is not simulated")));
        }
    }
    Ok(written)
}

fn controller_of(object: &Object, workload: &Workload, autoscalers: &Autoscalers) -> Result<Controller, BadInput> {
    let replicas = workload.wanted(&object.kind, autoscalers).0 as usize;
    let RolloutSpec { strategy, pod_management_policy } = object.decode::<Rollout>()?.spec;
    Ok(match &*object.kind {
        "Job" => Controller::JobTemplate,
        "StatefulSet" => {
            let claims = workload.spec.volume_claim_templates.iter();
            let claim_templates = claims.map(|claim| claim_template(&claim.metadata.name)).collect();
            Controller::StatefulSet { replicas, claim_templates, is_parallel: pod_management_policy == "Parallel" }
        }
        _ => Controller::Deployment { replicas, strategy: strategy.read().map_err(|problem| object.error(problem))? },
    })
}

type PodsByService<'a> = BTreeMap<ObjectKey, (&'a Object, PodManifest, usize)>;

/// The replicas of one service count as one workload, unless each has volumes of its own.
fn pods_without_workload<'a>(objects: &'a Objects, workloads: &[Played]) -> Result<PodsByService<'a>, BadInput> {
    let known: BTreeSet<&ObjectKey> = workloads.iter().map(|workload| &workload.key).collect();
    let (mut found, mut interner) = (PodsByService::new(), Interner::default());
    for entry in objects.each::<PodManifest>("Pod") {
        let (object, manifest) = entry?;
        let pod = manifest.clone().into_pod(&mut interner);
        let owner = pod.owner.as_ref().map(|owner| ObjectKey::new(&pod.key.namespace, &owner.name));
        let service = pod.service().map(|service| service.key);
        let has_workload = [&owner, &service].into_iter().flatten().any(|key| known.contains(key));
        if pod.is_live() && pod.is_reschedulable() && !pod.is_owned_by("Job") && !has_workload {
            let key = service.filter(|_| pod.volume_claims.is_empty()).unwrap_or(pod.key);
            found.entry(key).or_insert((object, manifest, 0)).2 += 1;
        }
    }
    Ok(found)
}

/// The namespaces in use, the class of every volume, and the claims that pod templates name.
fn add_implied_objects(cast: &mut Cast, objects: &Objects) {
    for name in objects.namespaces().chain(["default"]).collect::<BTreeSet<_>>() {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/metadata.name": name}});
        cast.objects.push((Kind::Namespace, json!({"metadata": metadata})));
    }
    let mode = "WaitForFirstConsumer";
    let class = json!({"metadata": {"name": STORAGE_CLASS}, "provisioner": CSI_DRIVER, "volumeBindingMode": mode});
    cast.objects.push((Kind::StorageClass, class));
    for workload in &cast.workloads {
        let volumes = workload.template["spec"]["volumes"].as_array().into_iter().flatten();
        for name in volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()) {
            let mut claim = claim_template(name);
            claim["metadata"]["namespace"] = json!(workload.key.namespace);
            cast.objects.push((Kind::PersistentVolumeClaim, claim));
        }
    }
}
