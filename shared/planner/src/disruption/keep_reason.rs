//! Why a node stays. The words are written to its NodeClaim when they change, so they hold no time, price or count.

use std::fmt;
use std::sync::Arc;

use tenon_api::k8s::{ObjectKey, ObjectMeta};
use tenon_api::labels::{ANTICIPATE, CANARY_WAIT, DO_NOT_DISRUPT, MIN_ON_DEMAND, MIN_SAVING, ROLLOUT_BY_ZONE, SPREAD};
use tenon_api::node_pool::DisruptionReason;

pub(crate) const HOLDS_SPARE_ROOM: &str = "it holds the spare room of a CapacityBuffer";

#[derive(Clone, Debug)]
pub(super) enum KeepReason<'a> {
    Starting,
    NoPool(&'a str),
    NoInstanceTypes,
    Annotated,
    Pinned,
    AwaitsPods,
    ProtectedPod(&'a ObjectKey),
    Pdb(&'a ObjectMeta),
    SeveralPdbs(&'a ObjectKey),
    Budget(DisruptionReason),
    BadBudget(String),
    BadMinSaving(String),
    Static,
    ScalingDown,
    Never,
    WithinConsolidateAfter,
    NotEmpty,
    HoldsBuffer,
    Booked(&'a ObjectKey),
    Unpriced,
    NoPlace(Arc<str>),
    NoReplacement(String),
    Spread,
    Relocating,
    OnDemandShare,
    OnlySpot,
    SpotToSpot,
    FewSpotTypes,
    Unbalanced,
    FewValues,
    AwaitsRoom,
    AwaitsCanary,
    /// The canary, and the pod that has failed on it.
    CanaryFailed(&'a str, &'a ObjectKey),
    CanaryDown(&'a str),
    AwaitsZone(&'a str),
    ZonalShift,
    NoSaving,
    Busy,
    PhasingOut,
    DependsOnOrder,
}

impl KeepReason<'_> {
    pub fn is_unconsolidatable(&self) -> bool {
        matches!(
            self,
            Self::Never
                | Self::NotEmpty
                | Self::HoldsBuffer
                | Self::Unpriced
                | Self::NoPlace(_)
                | Self::Spread
                | Self::OnDemandShare
                | Self::SpotToSpot
                | Self::FewSpotTypes
                | Self::Unbalanced
                | Self::FewValues
                | Self::NoSaving
                | Self::Busy
                | Self::DependsOnOrder
        )
    }

    /// Returns whether something that a person set is in the way.
    pub fn is_blocked(&self) -> bool {
        matches!(
            self,
            Self::Annotated
                | Self::ProtectedPod(_)
                | Self::Pdb(_)
                | Self::SeveralPdbs(_)
                | Self::Budget(_)
                | Self::BadBudget(_)
                | Self::BadMinSaving(_)
                | Self::NoPlace(_)
                | Self::NoReplacement(_)
                | Self::CanaryFailed(..)
                | Self::CanaryDown(_)
        )
    }
}

impl fmt::Display for KeepReason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => write!(f, "it is not initialized"),
            Self::NoPool(pool) => write!(f, "its NodePool {pool} is missing or invalid"),
            Self::NoInstanceTypes => write!(f, "its NodePool has no instance types"),
            Self::Annotated => write!(f, "it is marked {DO_NOT_DISRUPT}"),
            Self::Pinned => write!(f, "pods are about to land on it, or a move of it was just called off"),
            Self::AwaitsPods => write!(f, "pods are about to land on it"),
            Self::ProtectedPod(pod) => write!(f, "pod {pod} is marked {DO_NOT_DISRUPT}"),
            Self::Pdb(pdb) => write!(f, "PodDisruptionBudget {} allows no eviction", pdb.key()),
            Self::SeveralPdbs(pod) => write!(f, "pod {pod} has several PodDisruptionBudgets, so it cannot be evicted"),
            Self::Budget(reason) => write!(f, "its NodePool's disruption budgets allow no more {reason:?} nodes now"),
            Self::BadBudget(fault) => write!(f, "a disruption budget of its NodePool cannot be read: {fault}"),
            Self::BadMinSaving(fault) => write!(f, "its NodePool's least saving cannot be read: {fault}"),
            Self::Static => write!(f, "its NodePool keeps a fixed number of nodes"),
            Self::Never => write!(f, "its NodePool has consolidateAfter: Never"),
            Self::WithinConsolidateAfter => write!(f, "a pod came or went within its NodePool's consolidateAfter"),
            Self::NotEmpty => write!(f, "it has pods, and its NodePool's consolidationPolicy is WhenEmpty"),
            Self::HoldsBuffer => f.write_str(HOLDS_SPARE_ROOM),
            Self::Booked(request) => write!(f, "ProvisioningRequest {request} has booked room on it"),
            Self::Unpriced => write!(f, "the price of its instance type, zone and capacity type is unknown"),
            Self::NoPlace(why) => write!(f, "one of its pods could run nowhere else: {why}"),
            Self::NoReplacement(why) => write!(f, "its NodePool cannot launch a replacement: {why}"),
            Self::Spread => write!(f, "without it, one node or zone would hold too much of a service ({SPREAD})"),
            Self::Relocating => write!(f, "replicas of a stacked service are being moved off it ({SPREAD})"),
            Self::OnDemandShare => write!(f, "without it, too few CPUs would be on-demand ({MIN_ON_DEMAND})"),
            Self::OnlySpot => {
                write!(f, "its NodePool is short of {MIN_ON_DEMAND}, but its pods can get no on-demand node")
            }
            Self::SpotToSpot => write!(f, "only other spot nodes are cheaper, and spot to spot is turned off"),
            Self::FewSpotTypes => write!(f, "too few spot instance types are cheaper for a replacement to last"),
            Self::Unbalanced => write!(f, "moving its pods would disrupt more than the Balanced policy allows"),
            Self::FewValues => write!(f, "too few instance types are cheaper to meet its NodePool's minValues"),
            Self::AwaitsRoom => write!(f, "its pods are better off on nodes that are still within consolidateAfter"),
            Self::AwaitsCanary => {
                write!(f, "the pods on a new node of its NodePool must first stay Ready ({CANARY_WAIT})")
            }
            Self::CanaryFailed(node, pod) => write!(
                f,
                "the rollout has stopped, because pod {pod} does not stay Ready on the new node {node}; \
                 undo the change, mend the pod, or set {CANARY_WAIT} to \"off\""
            ),
            Self::CanaryDown(node) => write!(f, "the rollout has stopped, because the new node {node} is not Ready"),
            Self::AwaitsZone(zone) => write!(f, "the drifted nodes of {zone} go first ({ROLLOUT_BY_ZONE})"),
            Self::ZonalShift => write!(f, "a zonal shift is in force"),
            Self::ScalingDown => write!(f, "its NodePool is still scaling down to its replicas"),
            Self::DependsOnOrder => {
                write!(f, "its pods would fit elsewhere only if they were scheduled in a lucky order")
            }
            Self::Busy => {
                write!(f, "pods keep coming and going, and no move would pay before that undoes it ({ANTICIPATE})")
            }
            Self::PhasingOut => write!(f, "new pods are steered to other nodes, so that it can empty ({ANTICIPATE})"),
            Self::NoSaving => write!(f, "no move of its pods was found that saves enough ({MIN_SAVING})"),
        }
    }
}
