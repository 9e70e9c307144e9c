//! The kinds that planning reads, and the checks on an object's `apiVersion` and `kind`.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::error::BadInput;
use crate::input::Object;
use crate::output;

const KARPENTER_GROUPS: [&str; 2] = ["karpenter.sh", "karpenter.k8s.aws"];

/// Each entry has a kind's API group, its name, and whether it is namespaced.
pub(super) const KINDS: [(&str, &str, bool); 29] = [
    ("karpenter.sh", "NodePool", false),
    ("karpenter.sh", "NodeClaim", false),
    ("karpenter.sh", "NodeOverlay", false),
    ("karpenter.k8s.aws", "EC2NodeClass", false),
    ("autoscaling.x-k8s.io", "CapacityBuffer", true),
    ("autoscaling.x-k8s.io", "ProvisioningRequest", true),
    ("", "Node", false),
    ("", "Namespace", false),
    ("", "Pod", true),
    ("", "PodTemplate", true),
    ("", "LimitRange", true),
    ("", "PersistentVolume", false),
    ("", "PersistentVolumeClaim", true),
    ("apps", "Deployment", true),
    ("apps", "StatefulSet", true),
    ("apps", "ReplicaSet", true),
    ("apps", "DaemonSet", true),
    ("batch", "Job", true),
    ("autoscaling", "HorizontalPodAutoscaler", true),
    ("keda.sh", "ScaledObject", true),
    ("policy", "PodDisruptionBudget", true),
    ("storage.k8s.io", "StorageClass", false),
    ("storage.k8s.io", "CSINode", false),
    ("resource.k8s.io", "DeviceClass", false),
    ("resource.k8s.io", "ResourceClaim", true),
    ("resource.k8s.io", "ResourceClaimTemplate", true),
    ("resource.k8s.io", "ResourceSlice", false),
    ("node.k8s.io", "RuntimeClass", false),
    ("scheduling.k8s.io", "PriorityClass", false),
];

const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Returns the object's kind and whether it is namespaced, or `None` for an object that planning skips.
pub(super) fn classify(object: &Object) -> Result<Option<(&'static str, bool)>, BadInput> {
    let group = object.group();
    if crate::convert::is_legacy(object) {
        return Err(object.error(format_args!("apiVersion: {} is too old; run `tenon convert`", object.api_version)));
    }
    let Some(&(expected_group, kind, is_namespaced)) =
        KINDS.iter().find(|(_, kind, _)| kind.eq_ignore_ascii_case(&object.kind))
    else {
        if KARPENTER_GROUPS.contains(&group) {
            return Err(object.error(format_args!("kind: {group} has no such kind")));
        }
        return Ok(None);
    };
    // Other projects use these names too, in groups that have a domain of their own.
    if group != expected_group && group.contains('.') && !group.contains("karpenter") {
        return Ok(None);
    }
    let version = match kind {
        "NodeOverlay" | "ScaledObject" => "v1alpha1",
        "CapacityBuffer" => "v1beta1",
        "HorizontalPodAutoscaler" => "v2",
        _ => "v1",
    };
    let is_karpenters = KARPENTER_GROUPS.contains(&expected_group);
    let found = &object.api_version;
    let expected = || format!("{expected_group}/{version}").trim_start_matches('/').to_owned();
    let is_served = found.rsplit('/').next() == Some(version) || found == "autoscaling/v1";
    if group != expected_group
        || found.is_empty()
        || (is_karpenters || expected_group == "resource.k8s.io") && !is_served
    {
        return Err(object.error(format_args!("apiVersion: is {found:?}, expected {}", expected())));
    }
    if !is_served {
        output::warn(object.error(format_args!("apiVersion: a cluster may refuse {found:?}; read as {}", expected())));
    }
    if object.kind != kind {
        return Err(object.error(format_args!("kind: is spelt {kind}")));
    }
    if is_karpenters && !object.is_live {
        refuse_unknown_fields(object)?;
    }
    Ok(Some((kind, is_namespaced)))
}

/// The API types already refuse unknown fields within `spec`. One beside it is usually a mistake in indentation.
fn refuse_unknown_fields(object: &Object) -> Result<(), BadInput> {
    #[derive(serde::Deserialize)]
    struct FieldNames {
        #[serde(default)]
        metadata: BTreeMap<String, IgnoredAny>,
        #[serde(flatten)]
        rest: BTreeMap<String, IgnoredAny>,
    }
    let FieldNames { metadata, rest } = object.decode()?;
    let beside = rest.into_keys().filter(|key| !["apiVersion", "kind", "spec", "status"].contains(&&**key));
    let within = metadata.into_keys().filter(|key| !METADATA_FIELDS.contains(&&**key));
    let unknown = beside.chain(within.map(|key| format!("metadata.{key}")));
    object.refuse_any(unknown.map(|field| tenon_api::Invalid::new(field, "unknown field")).collect())
}
