//! Services and controllers, cut down to the selector that a pod's default spread constraints are made from.

use serde::Deserialize;

use super::{LabelSelector, ObjectKey, OwnerReference};
use crate::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum SourceKind {
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
}

impl SourceKind {
    /// Returns the kind of a pod's controller, if the scheduler reads its selector. Other projects use these names
    /// too, in groups of their own. A reference that was written by hand may name no version.
    pub fn of_controller(owner: &OwnerReference) -> Option<Self> {
        match (&*owner.api_version, &*owner.kind) {
            ("v1" | "", "ReplicationController") => Some(Self::ReplicationController),
            ("apps/v1" | "", "ReplicaSet") => Some(Self::ReplicaSet),
            ("apps/v1" | "", "StatefulSet") => Some(Self::StatefulSet),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SelectorSource {
    pub kind: SourceKind,
    pub key: ObjectKey,
    /// It is empty if the object has none.
    pub selector: LabelSelector,
}

impl SelectorSource {
    pub fn new(kind: SourceKind, key: ObjectKey, selector: LabelSelector) -> Self {
        Self { kind, key, selector }
    }
}

/// The selector is [`Labels`] in a Service or a ReplicationController, and otherwise a [`LabelSelector`].
#[derive(Debug, Deserialize)]
pub struct SelectorManifest<S> {
    metadata: Name,
    spec: Option<Spec<S>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Name {
    namespace: String,
    name: String,
}

#[derive(Debug, Deserialize)]
struct Spec<S> {
    selector: Option<S>,
}

impl<S: Into<LabelSelector>> SelectorManifest<S> {
    pub fn into_source(self, kind: SourceKind) -> SelectorSource {
        let Name { namespace, name } = self.metadata;
        let selector = self.spec.and_then(|spec| spec.selector).map(Into::into).unwrap_or_default();
        SelectorSource::new(kind, ObjectKey { namespace, name }, selector)
    }
}

impl From<Labels> for LabelSelector {
    fn from(match_labels: Labels) -> Self {
        Self { match_labels, match_expressions: Vec::new() }
    }
}
