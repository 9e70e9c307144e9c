//! A pod template that has only what decides where a pod runs: no image, command, environment or secret.

use serde_json::{Value, json};
use tenon_api::k8s::{Interner, PodManifest};
use tenon_api::{labels, resources};

const KEPT_ANNOTATIONS: [&str; 4] = [labels::DO_NOT_DISRUPT, labels::SPREAD, labels::SURGE, labels::POD_DELETION_COST];

/// Drops what is null or empty, which means the same as being left out. An empty selector selects everything.
fn without_blanks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(without_blanks),
        Value::Object(fields) => fields.retain(|name, field| {
            without_blanks(field);
            let is_selector = matches!(&**name, "labelSelector" | "namespaceSelector");
            !(field.is_null() || *field == json!([]) || *field == json!({}) && !is_selector)
        }),
        _ => {}
    }
}

/// The pod's containers become one, which requests what the scheduler reserves for them all.
pub fn reduced(manifest: PodManifest) -> Value {
    let (mut annotations, volumes) = (manifest.metadata.annotations.clone(), manifest.spec.volumes.clone());
    if annotations.contains_key(labels::SCALE_IN_FIRST) {
        annotations.remove(labels::POD_DELETION_COST);
    }
    annotations.retain(|key, _| KEPT_ANNOTATIONS.iter().chain(&labels::CONSUME_REQUEST).any(|kept| kept == key));
    let volumes = volumes.iter().filter_map(|volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(source), _) => {
            Some(json!({"name": volume.name, "persistentVolumeClaim": {"claimName": source.claim_name}}))
        }
        (None, Some(_)) => Some(json!({"name": volume.name, "ephemeral": {"volumeClaimTemplate": claim_template("")}})),
        (None, None) => None,
    });
    let priority_class = manifest.spec.priority_class_name.clone();
    let pod = manifest.into_pod(&mut Interner::default());
    let (spec, mut requests) = (&pod.spec, pod.spec.requests.clone());
    requests.0.remove(resources::PODS);
    // Kubernetes wants a limit beside the request of any other resource.
    let mut limits = requests.clone();
    limits.0.retain(|name, _| ![resources::CPU, resources::MEMORY, resources::EPHEMERAL_STORAGE].contains(&&**name));
    let ports = spec
        .host_ports
        .iter()
        .map(|it| json!({"containerPort": it.port, "hostPort": it.port, "hostIP": it.ip, "protocol": it.protocol}));
    let sizes = json!({"requests": requests, "limits": limits});
    let mut template = json!({
        "metadata": {"labels": pod.labels, "annotations": annotations},
        "spec": {
            "containers": [{"name": "main", "resources": sizes, "ports": ports.collect::<Value>()}],
            "nodeSelector": spec.node_selector,
            "affinity": spec.affinity,
            "tolerations": spec.tolerations,
            "topologySpreadConstraints": spec.topology_spread,
            "priority": Some(spec.priority).filter(|priority| *priority != 0),
            "priorityClassName": spec.critical.then_some(priority_class),
            "terminationGracePeriodSeconds": spec.termination_grace_seconds,
            "schedulingGates": spec.gated.then(|| json!([{"name": "gate"}])),
            "resourceClaims": spec.device_claims,
            "volumes": volumes.collect::<Value>(),
        },
    });
    without_blanks(&mut template);
    template
}

/// Every volume is taken to be of this class: EBS, made in the zone of its first pod.
pub const STORAGE_CLASS: &str = "ebs";

pub fn claim_template(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"storageClassName": STORAGE_CLASS, "accessModes": ["ReadWriteOnce"]}})
}
