//! The selectors from which kube-scheduler makes each pod's default spread constraints.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use tenon_api::k8s::{LabelSelector, ObjectKey, Pod, SelectorManifest, SelectorSource, SourceKind};
use tenon_api::{Labels, labels};
use tenon_planner::Snapshot;

use super::objects::Objects;
use crate::error::BadInput;
use crate::output;

/// Call it once the snapshot has its pods.
pub fn load(objects: &Objects, snapshot: &mut Snapshot) -> Result<(), BadInput> {
    snapshot.set_scheduler_config(objects.scheduler.clone());
    if !objects.keeps_selectors() {
        return Ok(());
    }
    let mut sources = [
        read::<Labels>(objects, "Service", SourceKind::Service)?,
        read::<Labels>(objects, "ReplicationController", SourceKind::ReplicationController)?,
        read::<LabelSelector>(objects, "ReplicaSet", SourceKind::ReplicaSet)?,
        read::<LabelSelector>(objects, "StatefulSet", SourceKind::StatefulSet)?,
    ]
    .concat();
    let deployments = read::<LabelSelector>(objects, "Deployment", SourceKind::ReplicaSet)?;
    let mut seen: BTreeSet<_> = sources.iter().map(|source| (source.kind, source.key.clone())).collect();
    let mut missing = BTreeSet::new();
    for pod in snapshot.pods().filter(|pod| pod.spec.topology_spread.is_empty()) {
        let Some((owner, kind)) = pod.owner.as_ref().and_then(|it| Some((it, SourceKind::of_controller(it)?))) else {
            continue;
        };
        let key = ObjectKey::new(&pod.key.namespace, &owner.name);
        if seen.insert((kind, key.clone())) {
            match of_revision(pod, &deployments) {
                Some(selector) => sources.push(SelectorSource::new(kind, key, selector)),
                None => _ = missing.insert(format!("{} {key}", owner.kind)),
            }
        }
    }
    if !missing.is_empty() {
        let missing = output::some_of(&Vec::from_iter(missing), 5);
        output::warn(format_args!("default spread constraints need a selector that is not in the input: {missing}"));
    }
    sources.into_iter().for_each(|source| _ = snapshot.set_selector_source(source));
    Ok(())
}

/// Returns those that have a selector, in order of their keys.
fn read<S: DeserializeOwned + Into<LabelSelector>>(
    objects: &Objects,
    name: &str,
    kind: SourceKind,
) -> Result<Vec<SelectorSource>, BadInput> {
    let mut sources = Vec::new();
    for object in objects.of(name) {
        let selector = object.decode::<SelectorManifest<S>>()?.into_source(kind).selector;
        if selector != LabelSelector::default() {
            sources.push(SelectorSource::new(kind, ObjectKey::new(&object.namespace, &object.name), selector));
        }
    }
    Ok(sources)
}

/// A Deployment gives each of its ReplicaSets its own selector, with the hash of that revision.
fn of_revision(pod: &Pod, deployments: &[SelectorSource]) -> Option<LabelSelector> {
    let service = pod.service().filter(|service| service.kind == "Deployment")?;
    let found = deployments.binary_search_by(|deployment| deployment.key.cmp(&service.key)).ok()?;
    let (key, hash) = pod.labels.get_key_value(labels::POD_TEMPLATE_HASH)?;
    let mut selector = deployments[found].selector.clone();
    selector.match_labels.insert(key.clone(), hash.clone());
    Some(selector)
}
