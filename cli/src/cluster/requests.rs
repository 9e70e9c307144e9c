//! ProvisioningRequests, with the PodTemplates that they name.

use std::collections::BTreeMap;

use tenon_api::k8s::{BlueprintManifest, Interner, ObjectKey};
use tenon_api::labels::LAUNCHED_FOR_REQUEST;
use tenon_api::{NodeClaim, ProvisioningRequest};
use tenon_planner::{Request, Snapshot};

use super::admission::Admission;
use super::objects::{Objects, manifests};
use crate::error::BadInput;
use crate::{limits, output};

manifests!(ProvisioningRequest);

/// The nodes and pods must be in the snapshot already.
pub fn load(objects: &Objects, snapshot: &mut Snapshot) -> Result<(), BadInput> {
    let mut declared = objects.valid("ProvisioningRequest", ProvisioningRequest::validate)?;
    if declared.is_empty() {
        return Ok(());
    }
    // One that is not in the cluster yet would be the newest.
    declared.sort_by_key(|it| (it.metadata.creation_timestamp.is_none(), it.metadata.creation_timestamp));
    let (mut admission, mut interner) = (Admission::new(objects)?, Interner::default());
    let (mut requests, mut total, mut launched) = (Vec::new(), 0, nodes_by_request(objects));
    for object in declared.iter().filter(|object| !object.metadata.is_deleting()) {
        let key = object.metadata.key();
        if !object.is_served() {
            let class = &object.spec.provisioning_class_name;
            output::warn(format_args!(
                "ProvisioningRequest {key} is left to another controller; its class is {class:.100}"
            ));
            continue;
        }
        if let Some(outcome) = object.outcome() {
            requests.extend(Request::ended(key, outcome));
            continue;
        }
        let mut templates = BTreeMap::new();
        for name in object.template_names() {
            let found = objects.find::<BlueprintManifest>("PodTemplate", &ObjectKey::new(&key.namespace, name))?;
            let Some((source, mut manifest)) = found else { continue };
            let admitted = admission.admit(&key.namespace, &mut manifest.template_mut().spec);
            admitted.map_err(|invalid| source.error(format_args!("template.spec.{invalid}")))?;
            templates.insert(name, manifest.into_blueprint(&mut interner).template);
        }
        let missing = |name: &str| format!("its PodTemplate {}/{name:.253} is not in the input", key.namespace);
        let mut request = Request::new(object, |name| templates.get(name).cloned().ok_or_else(|| missing(name)));
        request.own_nodes.extend(launched.remove(&key.to_string()).unwrap_or_default());
        total += request.pods() as usize;
        if total > limits::PODS {
            return Err(BadInput(format!("the requests have more than {} pods, which is the limit", limits::PODS)));
        }
        let pending = snapshot.consumers_of(&key).filter(|pod| pod.is_provisionable()).count();
        if pending > 0 {
            let pods = output::counted(pending, "pending pod");
            output::warn(format_args!("ProvisioningRequest {key} is planned in place of its {pods}"));
        }
        requests.push(request);
    }
    snapshot.set_requests(requests);
    Ok(())
}

/// The names of the nodes that were launched for each request.
fn nodes_by_request(objects: &Objects) -> BTreeMap<String, Vec<String>> {
    let mut nodes: BTreeMap<String, Vec<String>> = BTreeMap::new();
    // The loading of the nodes has reported those that cannot be decoded.
    for (_, claim) in objects.each::<NodeClaim>("NodeClaim").flatten() {
        if let Some(request) = claim.metadata.annotation(LAUNCHED_FOR_REQUEST) {
            let name = claim.status.node_name.as_ref().unwrap_or(&claim.metadata.name);
            nodes.entry(request.to_owned()).or_default().push(name.clone());
        }
    }
    nodes
}
