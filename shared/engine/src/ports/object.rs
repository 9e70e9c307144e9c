//! The kinds of Kubernetes object that the engine follows, and their decoding.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenon_api::k8s::{
    Blueprint, BlueprintManifest, CsiNode, DaemonSet, DaemonSetManifest, DeviceClass, DoNotDisrupt, Interner,
    Namespace, Node, ObjectKey, ObjectMeta, PersistentVolume, PersistentVolumeClaim, Pod, PodDisruptionBudget,
    PodManifest, ResourceClaim, ResourceClaimTemplate, ResourceSlice, StorageClass, VolumeAttachment,
};
use tenon_api::k8s::{LabelSelector, SelectorManifest, SelectorSource, SourceKind};
use tenon_api::ownership::{ClassUser, Owner};
use tenon_api::{CapacityBuffer, EC2NodeClass, NodeClaim, NodeOverlay, NodePool, ProvisioningRequest};

/// The only Lease that is followed.
pub const KARPENTER_LEASE: &str = "karpenter-leader-election";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    Pod,
    Node,
    Namespace,
    DaemonSet,
    PodDisruptionBudget,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    VolumeAttachment,
    Lease,
    NodePool,
    NodeClaim,
    NodeOverlay,
    NodeClass,
    CapacityBuffer,
    // These are read only when a buffer or a request names one.
    PodTemplate,
    Deployment,
    StatefulSet,
    ReplicaSet,
    // Dynamic resource allocation.
    DeviceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    // Of these only the selector is read, and only if the scheduler has default spread constraints.
    Service,
    ReplicationController,
    ReplicaSetSelector,
    StatefulSetSelector,
    // All of a job's nodes, or none.
    ProvisioningRequest,
}

impl Kind {
    /// The kinds that are watched.
    pub const ALL: &[Self] = &[
        Self::Pod,
        Self::Node,
        Self::Namespace,
        Self::DaemonSet,
        Self::PodDisruptionBudget,
        Self::PersistentVolumeClaim,
        Self::PersistentVolume,
        Self::StorageClass,
        Self::CsiNode,
        Self::VolumeAttachment,
        Self::Lease,
        Self::NodePool,
        Self::NodeClaim,
        Self::NodeOverlay,
        Self::NodeClass,
        Self::CapacityBuffer,
        Self::ProvisioningRequest,
        Self::DeviceClass,
        Self::ResourceClaim,
        Self::ResourceClaimTemplate,
        Self::ResourceSlice,
    ];

    /// Kubernetes serves these from 1.34, and the RBAC of an older chart does not allow them.
    pub const DEVICES: &[Self] =
        &[Self::DeviceClass, Self::ResourceClaim, Self::ResourceClaimTemplate, Self::ResourceSlice];
    pub const BLUEPRINTS: &[Self] = &[Self::PodTemplate, Self::Deployment, Self::StatefulSet, Self::ReplicaSet];
    pub const SELECTORS: &[Self] =
        &[Self::Service, Self::ReplicationController, Self::ReplicaSetSelector, Self::StatefulSetSelector];

    /// It is `None` for a kind that is not among [`Kind::SELECTORS`].
    pub const fn source_kind(self) -> Option<SourceKind> {
        match self {
            Self::Service => Some(SourceKind::Service),
            Self::ReplicationController => Some(SourceKind::ReplicationController),
            Self::ReplicaSetSelector => Some(SourceKind::ReplicaSet),
            Self::StatefulSetSelector => Some(SourceKind::StatefulSet),
            _ => None,
        }
    }

    /// `apiVersion`, `kind` and the plural in URLs.
    pub const fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Pod => ("v1", "Pod", "pods"),
            Self::Node => ("v1", "Node", "nodes"),
            Self::Namespace => ("v1", "Namespace", "namespaces"),
            Self::DaemonSet => ("apps/v1", "DaemonSet", "daemonsets"),
            Self::PodDisruptionBudget => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::PersistentVolumeClaim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::PersistentVolume => ("v1", "PersistentVolume", "persistentvolumes"),
            Self::StorageClass => ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
            Self::CsiNode => ("storage.k8s.io/v1", "CSINode", "csinodes"),
            Self::VolumeAttachment => ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments"),
            Self::Lease => ("coordination.k8s.io/v1", "Lease", "leases"),
            Self::NodePool => ("karpenter.sh/v1", "NodePool", "nodepools"),
            Self::NodeClaim => ("karpenter.sh/v1", "NodeClaim", "nodeclaims"),
            Self::NodeOverlay => ("karpenter.sh/v1alpha1", "NodeOverlay", "nodeoverlays"),
            Self::NodeClass => ("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses"),
            Self::CapacityBuffer => ("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "capacitybuffers"),
            Self::ProvisioningRequest => ("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"),
            Self::PodTemplate => ("v1", "PodTemplate", "podtemplates"),
            Self::Deployment => ("apps/v1", "Deployment", "deployments"),
            Self::DeviceClass => ("resource.k8s.io/v1", "DeviceClass", "deviceclasses"),
            Self::ResourceClaim => ("resource.k8s.io/v1", "ResourceClaim", "resourceclaims"),
            Self::ResourceClaimTemplate => ("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates"),
            Self::ResourceSlice => ("resource.k8s.io/v1", "ResourceSlice", "resourceslices"),
            Self::StatefulSet | Self::StatefulSetSelector => ("apps/v1", "StatefulSet", "statefulsets"),
            Self::ReplicaSet | Self::ReplicaSetSelector => ("apps/v1", "ReplicaSet", "replicasets"),
            Self::Service => ("v1", "Service", "services"),
            Self::ReplicationController => ("v1", "ReplicationController", "replicationcontrollers"),
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Object {
    Pod(Arc<Pod>),
    Node(Arc<Node>),
    Namespace(Box<Namespace>),
    DaemonSet(Box<DaemonSet>),
    PodDisruptionBudget(Box<PodDisruptionBudget>),
    PersistentVolumeClaim(Box<PersistentVolumeClaim>),
    PersistentVolume(Box<PersistentVolume>),
    StorageClass(Box<StorageClass>),
    CsiNode(Box<CsiNode>),
    VolumeAttachment(Box<VolumeAttachment>),
    Lease(Box<Lease>),
    NodePool(Arc<NodePool>),
    NodeClaim(Arc<NodeClaim>),
    NodeOverlay(Arc<NodeOverlay>),
    NodeClass(Arc<EC2NodeClass>),
    CapacityBuffer(Arc<CapacityBuffer>),
    ProvisioningRequest(Arc<ProvisioningRequest>),
    Blueprint(Kind, Arc<Blueprint>),
    Selector(Kind, Box<SelectorSource>),
    /// It exists, but its contents could not be decoded.
    Unreadable(Arc<Unreadable>),
    /// A NodePool or a NodeClaim whose class is another controller's.
    Foreign(Kind, Arc<ClassUser>),
    DeviceClass(Box<DeviceClass>),
    ResourceClaim(Box<ResourceClaim>),
    ResourceClaimTemplate(Box<ResourceClaimTemplate>),
    ResourceSlice(Box<ResourceSlice>),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub metadata: ObjectMeta,
    pub spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaseSpec {
    pub renew_time: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub kind: Kind,
    pub metadata: ObjectMeta,
    pub status: Value,
    /// Names the field. It may quote a value, so it goes to the object's status and never to a log.
    pub error: String,
}

impl Object {
    /// Fails only if not even the metadata can be read.
    pub fn decode(kind: Kind, json: &str, interner: &mut Interner) -> Result<Self, serde_json::Error> {
        let whole = Self::decode_whole(kind, json, interner)
            .or_else(|error| Self::decode_roughly(kind, json, interner).ok_or(error));
        let user = match &whole {
            Ok(Self::NodePool(pool)) if pool.spec.template.spec.node_class_ref.owner() == Owner::Other => {
                Some(ClassUser::from(&**pool))
            }
            Ok(Self::NodeClaim(claim)) if claim.spec.node_class_ref.owner() == Owner::Other => {
                Some(ClassUser::from(&**claim))
            }
            // Another controller's may well have fields that Tenon does not know.
            Err(_) if matches!(kind, Kind::NodePool | Kind::NodeClaim) => {
                Some(ClassUser::from_manifest(&serde_json::from_str(json)?)).filter(ClassUser::is_foreign)
            }
            _ => None,
        };
        match user {
            Some(user) => Ok(Self::Foreign(kind, Arc::new(user))),
            None => whole.or_else(|error| Self::decode_outline(kind, json, error)),
        }
    }

    /// A pod with an operator from a newer Kubernetes still takes room, and still needs a node.
    fn decode_roughly(kind: Kind, json: &str, interner: &mut Interner) -> Option<Self> {
        let spec = match kind {
            Kind::Pod => "/spec",
            Kind::DaemonSet => "/spec/template/spec",
            _ => return None,
        };
        let mut object: Value = serde_json::from_str(json).ok()?;
        tenon_api::k8s::approximate_pod_spec(object.pointer_mut(spec)?);
        Self::decode_whole(kind, &object.to_string(), interner).ok()
    }

    fn decode_whole(kind: Kind, json: &str, interner: &mut Interner) -> Result<Self, String> {
        Ok(match kind {
            Kind::Pod => Self::Pod(Arc::new(parse::<PodManifest>(json)?.into_pod(interner))),
            Kind::Node => Self::Node(parse(json)?),
            Kind::Namespace => Self::Namespace(parse(json)?),
            Kind::DaemonSet => Self::DaemonSet(Box::new(parse::<DaemonSetManifest>(json)?.into_daemon_set(interner))),
            Kind::PodDisruptionBudget => Self::PodDisruptionBudget(parse(json)?),
            Kind::PersistentVolumeClaim => Self::PersistentVolumeClaim(parse(json)?),
            Kind::PersistentVolume => Self::PersistentVolume(parse(json)?),
            Kind::StorageClass => Self::StorageClass(parse(json)?),
            Kind::CsiNode => Self::CsiNode(parse(json)?),
            Kind::VolumeAttachment => Self::VolumeAttachment(parse(json)?),
            Kind::Lease => Self::Lease(parse(json)?),
            Kind::DeviceClass => Self::DeviceClass(parse(json)?),
            Kind::ResourceClaim => Self::ResourceClaim(parse(json)?),
            Kind::ResourceClaimTemplate => Self::ResourceClaimTemplate(parse(json)?),
            Kind::ResourceSlice => Self::ResourceSlice(parse(json)?),
            Kind::NodePool => Self::NodePool(parse(json)?),
            Kind::NodeClaim => Self::NodeClaim(parse(json)?),
            Kind::NodeOverlay => Self::NodeOverlay(parse(json)?),
            Kind::NodeClass => Self::NodeClass(parse(json)?),
            Kind::CapacityBuffer => Self::CapacityBuffer(parse(json)?),
            Kind::ProvisioningRequest => Self::ProvisioningRequest(parse(json)?),
            Kind::PodTemplate | Kind::Deployment | Kind::StatefulSet | Kind::ReplicaSet => {
                Self::Blueprint(kind, Arc::new(parse::<BlueprintManifest>(json)?.into_blueprint(interner)))
            }
            Kind::Service => selector::<tenon_api::Labels>(kind, SourceKind::Service, json)?,
            Kind::ReplicationController => {
                selector::<tenon_api::Labels>(kind, SourceKind::ReplicationController, json)?
            }
            Kind::ReplicaSetSelector => selector::<LabelSelector>(kind, SourceKind::ReplicaSet, json)?,
            Kind::StatefulSetSelector => selector::<LabelSelector>(kind, SourceKind::StatefulSet, json)?,
        })
    }

    fn decode_outline(kind: Kind, json: &str, error: String) -> Result<Self, serde_json::Error> {
        #[derive(Deserialize)]
        struct Outline {
            metadata: ObjectMeta,
            #[serde(default)]
            spec: Value,
            #[serde(default)]
            status: Value,
        }
        let Outline { metadata, spec, status } = serde_json::from_str(json)?;
        tracing::warn!(kind = kind.names().1, name = %metadata.key(), "object cannot be decoded");
        if kind != Kind::Pod {
            return Ok(Self::Unreadable(Arc::new(Unreadable { kind, metadata, status, error })));
        }
        // A pod that is not understood must still keep its node from looking empty.
        Ok(Self::Pod(Arc::new(Pod {
            key: metadata.key(),
            uid: metadata.uid,
            node_name: spec["nodeName"].as_str().map(str::to_owned),
            deletion_timestamp: metadata.deletion_timestamp,
            do_not_disrupt: DoNotDisrupt::Always,
            ..Pod::default()
        })))
    }

    pub fn identity(&self) -> (Kind, ObjectKey) {
        match self {
            Self::Pod(pod) => (Kind::Pod, pod.key.clone()),
            Self::Node(node) => (Kind::Node, node.metadata.key()),
            Self::Namespace(namespace) => (Kind::Namespace, namespace.metadata.key()),
            Self::DaemonSet(daemon) => (Kind::DaemonSet, daemon.key.clone()),
            Self::PodDisruptionBudget(budget) => (Kind::PodDisruptionBudget, budget.metadata.key()),
            Self::PersistentVolumeClaim(claim) => (Kind::PersistentVolumeClaim, claim.metadata.key()),
            Self::PersistentVolume(volume) => (Kind::PersistentVolume, volume.metadata.key()),
            Self::StorageClass(class) => (Kind::StorageClass, class.metadata.key()),
            Self::CsiNode(node) => (Kind::CsiNode, node.metadata.key()),
            Self::VolumeAttachment(attachment) => (Kind::VolumeAttachment, attachment.metadata.key()),
            Self::DeviceClass(class) => (Kind::DeviceClass, class.metadata.key()),
            Self::ResourceClaim(claim) => (Kind::ResourceClaim, claim.metadata.key()),
            Self::ResourceClaimTemplate(template) => (Kind::ResourceClaimTemplate, template.metadata.key()),
            Self::ResourceSlice(slice) => (Kind::ResourceSlice, slice.metadata.key()),
            Self::Lease(lease) => (Kind::Lease, lease.metadata.key()),
            Self::NodePool(pool) => (Kind::NodePool, pool.metadata.key()),
            Self::NodeClaim(claim) => (Kind::NodeClaim, claim.metadata.key()),
            Self::NodeOverlay(overlay) => (Kind::NodeOverlay, overlay.metadata.key()),
            Self::NodeClass(class) => (Kind::NodeClass, class.metadata.key()),
            Self::CapacityBuffer(buffer) => (Kind::CapacityBuffer, buffer.metadata.key()),
            Self::ProvisioningRequest(request) => (Kind::ProvisioningRequest, request.metadata.key()),
            Self::Blueprint(kind, blueprint) => (*kind, blueprint.metadata.key()),
            Self::Selector(kind, source) => (*kind, source.key.clone()),
            Self::Unreadable(object) => (object.kind, object.metadata.key()),
            Self::Foreign(kind, user) => (*kind, ObjectKey::new("", &user.name)),
        }
    }

    /// For the kinds that the engine writes.
    pub(crate) fn metadata(&self) -> Option<&ObjectMeta> {
        match self {
            Self::Node(node) => Some(&node.metadata),
            Self::NodePool(pool) => Some(&pool.metadata),
            Self::NodeClaim(claim) => Some(&claim.metadata),
            Self::NodeOverlay(overlay) => Some(&overlay.metadata),
            Self::NodeClass(class) => Some(&class.metadata),
            Self::CapacityBuffer(buffer) => Some(&buffer.metadata),
            Self::ProvisioningRequest(request) => Some(&request.metadata),
            Self::Unreadable(object) => Some(&object.metadata),
            _ => None,
        }
    }
}

fn selector<S: DeserializeOwned + Into<LabelSelector>>(
    kind: Kind,
    source: SourceKind,
    json: &str,
) -> Result<Object, String> {
    Ok(Object::Selector(kind, Box::new(parse::<SelectorManifest<S>>(json)?.into_source(source))))
}

/// Tracking the path is slow, so it is done only to explain a failure.
fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).or_else(|_| {
        let value: Value = serde_json::from_str(json).map_err(|error| error.to_string())?;
        serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
    })
}
