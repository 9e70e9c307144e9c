//! The objects that describe a cluster, wherever they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tenon_api::k8s::{ObjectKey, ObjectMeta};

use super::kinds::{KINDS, classify};
use super::skipped::Skipped;
use crate::error::BadInput;
use crate::input::{Object, hints, unrendered};
use crate::{limits, output};

/// A later object replaces an earlier one of its kind and name, as under `kubectl apply`. Files inserted after
/// a live cluster's objects are therefore a what-if.
#[derive(Clone, Default)]
pub struct Objects {
    pub(super) default_namespace: String,
    by_kind: BTreeMap<&'static str, BTreeMap<ObjectKey, Object>>,
    /// The first version of each EC2NodeClass that a later one has replaced, by name.
    original_classes: BTreeMap<String, Object>,
    /// What Tenon's table knows of the devices of instance types.
    pub stored_devices: Vec<tenon_planner::LearnedDevices>,
    pub(super) skipped: BTreeSet<Skipped>,
    /// The files that have been reported as templates, so that each is reported only once.
    templates: BTreeSet<Arc<str>>,
    /// An object that replaces another is meant to, and needs no warning.
    expects_replacements: bool,
    /// It must be set before any object is inserted.
    pub scheduler: tenon_api::SchedulerConfig,
}

/// A type that an object can be decoded into.
pub trait Manifest: DeserializeOwned {
    fn metadata(&mut self) -> &mut ObjectMeta;
}

macro_rules! manifests {
    ($($kind:ty),* $(,)?) => {
        $(impl $crate::cluster::objects::Manifest for $kind {
            fn metadata(&mut self) -> &mut tenon_api::k8s::ObjectMeta { &mut self.metadata }
        })*
    };
}
pub(super) use manifests;

impl Objects {
    pub fn new(default_namespace: &str) -> Self {
        Self { default_namespace: default_namespace.to_owned(), ..Self::default() }
    }

    pub fn insert(&mut self, mut object: Object) -> Result<(), BadInput> {
        if !object.is_live {
            self.check_rendered(&object)?;
        }
        let planned = classify(&object)?;
        if planned.is_none() {
            self.skipped.extend(Skipped::if_it_may_run_pods(&object));
        }
        let Some((kind, is_namespaced)) = planned.or_else(|| self.as_selector_source(&object)) else { return Ok(()) };
        let same_kind = self.by_kind.entry(kind).or_default();
        if !is_namespaced {
            object.namespace.clear();
        } else if object.namespace.is_empty() {
            object.namespace.clone_from(&self.default_namespace);
        }
        if object.name.is_empty() && !object.generate_name.is_empty() {
            object.name = format!("{}{}", object.generate_name, same_kind.len());
        }
        check_name(&object, "metadata.name", &object.name)?;
        if is_namespaced {
            check_name(&object, "metadata.namespace", &object.namespace)?;
        }
        let key = ObjectKey::new(&object.namespace, &object.name);
        if let Some(earlier) =
            same_kind.get(&key).filter(|earlier| !earlier.is_live && !earlier.has_same_content(&object))
            && !self.expects_replacements
        {
            let (source, hint) = (&earlier.source, hints::KUSTOMIZE);
            output::warn(object.error(format_args!("replaces the one earlier in {source}; if one is a patch, {hint}")));
        }
        if let Some(earlier) = same_kind.insert(key, object)
            && kind == "EC2NodeClass"
        {
            self.original_classes.entry(earlier.name.clone()).or_insert(earlier);
        }
        Ok(())
    }

    /// Whether the scheduler has default spread constraints, which are made from selectors.
    pub fn keeps_selectors(&self) -> bool {
        !self.scheduler.constraints().is_empty()
    }

    /// Nothing but the selector of these kinds is ever read.
    fn as_selector_source(&self, object: &Object) -> Option<(&'static str, bool)> {
        let is_wanted = |kind: &&str| self.keeps_selectors() && object.api_version == "v1" && object.kind == *kind;
        Some((["Service", "ReplicationController"].into_iter().find(is_wanted)?, true))
    }

    /// One that cannot be decoded has launched nothing, and is left out.
    pub(super) fn original_classes<T: Manifest>(&self) -> impl Iterator<Item = T> {
        self.original_classes.values().filter_map(|object| typed(object).ok())
    }

    pub fn allow_replacements(&mut self) {
        self.expects_replacements = true;
    }

    pub fn remove_all(&mut self, kind: &str) {
        self.by_kind.remove(kind);
    }

    fn check_rendered(&mut self, object: &Object) -> Result<(), BadInput> {
        unrendered::refuse_kustomization(object)?;
        if !KINDS.iter().any(|(_, kind, _)| *kind == object.kind) {
            return Ok(());
        }
        if object.mentions("\"$patch\":") {
            return Err(object.error(format_args!("has a $patch directive; {}", hints::IF_A_PATCH)));
        }
        if !self.templates.contains(&object.source)
            && let Some(hint) = unrendered::placeholder(object)
        {
            output::warn(object.error(hint));
            self.templates.insert(Arc::clone(&object.source));
        }
        Ok(())
    }

    pub fn contains(&self, kind: &str, namespace: &str, name: &str) -> bool {
        self.by_kind.get(kind).is_some_and(|objects| objects.contains_key(&ObjectKey::new(namespace, name)))
    }

    pub fn has_any(&self, kind: &str) -> bool {
        self.by_kind.contains_key(kind)
    }

    pub(super) fn has_live_objects(&self) -> bool {
        self.by_kind.values().flat_map(BTreeMap::values).any(|object| object.is_live)
    }

    pub fn is_empty(&self) -> bool {
        self.by_kind.is_empty()
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.by_kind.values().flat_map(BTreeMap::keys).map(|key| &*key.namespace).filter(|name| !name.is_empty())
    }

    /// Decodes the objects of a kind in order of name, so that the order of the input makes no difference.
    pub fn each<T: Manifest>(&self, kind: &str) -> impl Iterator<Item = Result<(&Object, T), BadInput>> + use<'_, T> {
        self.of(kind).map(|object| Ok((object, typed(object)?)))
    }

    pub fn find<T: Manifest>(&self, kind: &str, key: &ObjectKey) -> Result<Option<(&Object, T)>, BadInput> {
        self.by_kind
            .get(kind)
            .and_then(|objects| objects.get(key))
            .map(|object| Ok((object, typed(object)?)))
            .transpose()
    }

    pub(super) fn of(&self, kind: &str) -> impl Iterator<Item = &Object> + use<'_> {
        self.by_kind.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    pub fn all<T: Manifest>(&self, kind: &str) -> Result<Vec<T>, BadInput> {
        self.each(kind).map(|found| Ok(found?.1)).collect()
    }

    /// Decodes and validates the objects of one of Karpenter's kinds. Other controllers' objects are left out.
    pub fn valid<T: Manifest>(
        &self,
        kind: &str,
        validate: fn(&T) -> Vec<tenon_api::Invalid>,
    ) -> Result<Vec<T>, BadInput> {
        let mut valid = Vec::new();
        for object in self.of(kind).filter(|object| !object.is_foreign()) {
            match typed(object).and_then(|manifest| object.refuse_any(validate(&manifest)).map(|()| manifest)) {
                // The functions skip an invalid object in a cluster, so the plan does too.
                Err(fault) if object.is_live => output::warn(format_args!("{fault}; skipped")),
                outcome => valid.push(outcome?),
            }
        }
        Ok(valid)
    }
}

fn typed<T: Manifest>(object: &Object) -> Result<T, BadInput> {
    let mut manifest: T = object.decode().map_err(|BadInput(fault)| {
        let is_partial = !object.is_live && fault.contains("missing field");
        BadInput(if is_partial { format!("{fault}; {}", hints::IF_A_PATCH) } else { fault })
    })?;
    manifest.metadata().name.clone_from(&object.name);
    manifest.metadata().namespace.clone_from(&object.namespace);
    Ok(manifest)
}

pub(super) fn check_name(object: &Object, field: &str, name: &str) -> Result<(), BadInput> {
    match name.len() {
        0 => Err(object.error(format_args!("{field}: is missing"))),
        1..=limits::NAME_BYTES => Ok(()),
        _ => Err(object.error(format_args!("{field}: is longer than {} characters", limits::NAME_BYTES))),
    }
}
