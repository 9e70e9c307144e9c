//! A claim: one node, from the intent to launch it until its instance is gone.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::gpu_sharing::GpuSharing;
use tenon_api::{Labels, NodeClaimSpec, OfferingKey, Resources, labels};
use tenon_machines::{FleetRequest, Launched};
use tenon_planner::{Drift, Slot};

use super::document::Document;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Claim {
    pub name: String,
    pub created_at: Timestamp,
    /// Why the node was wanted.
    pub reason: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub spec: NodeClaimSpec,
    /// The plan's choice until the launch is resolved, then EC2's.
    pub offering: OfferingKey,
    /// Until the launch is resolved, this is the capacity of the largest instance type that it allows.
    pub capacity: Resources,
    pub allocatable: Resources,
    /// Dollars an hour of the dearest offering that the launch allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_price: Option<f64>,
    /// Present until it is known which instance the claim has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
    /// A canary of `tenon verify` keeps its launch, so that the token can be replayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_launch: Option<Box<Launch>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<ClaimedInstance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// Tells its Node from a later one of the same name, which may have no `providerID` to go by.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registered_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initialized_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Slot>,
    /// The node is not initialized before GPU feature discovery has set these keys as predicted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaited_labels: BTreeSet<String>,
    /// The node has had its time to advertise its shared GPUs, and has not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gpus_are_overdue: bool,
    /// The node is under the hold, or will be at registration.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// The UID of the ProvisioningRequest that it was launched for, until that request's booking ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// When the node was initialized and free of the hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned_until: Option<Timestamp>,
    /// How many moves for drift were called off after replacements had been made for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_drift_moves: Option<u32>,
    /// How many moves to consolidate it were called off because other pods had taken a replacement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overtaken_moves: Option<u32>,
    /// The command that is to remove it, if that command still exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drifted: Option<Drifted>,
    /// New pods are steered away from its node, so that it empties as its pods end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub phasing_out: bool,
    /// EC2 has said that its spot instance is likely to be interrupted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rebalance_recommended: bool,
    /// A pause has kept it through the deletion of its pool, and no new pool owns its NodeClaim yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlives_pool: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Launch {
    pub token: String,
    pub request: FleetRequest,
    /// The labels that hold whichever offering EC2 picks.
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<LaunchFailure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LaunchFailure {
    pub message: String,
    pub count: u32,
    pub since: Timestamp,
    pub retry_at: Timestamp,
    /// The error is one that lasts until a person acts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_denial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimedInstance {
    pub id: String,
    pub launched_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_ip: Option<String>,
    /// What drift is judged by.
    pub launched_with: Launched,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Drifted {
    pub cause: Drift,
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ending {
    pub reason: EndReason,
    pub message: String,
    pub since: Timestamp,
    /// Past it, nothing holds the drain up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// When the Node was first seen with the disrupted taint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tainted_at: Option<Timestamp>,
    /// When EC2 gave its two minutes' warning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warned_at: Option<Timestamp>,
    /// When its stage first became Terminating.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Timestamp>,
    pub stage: EndingStage,
    /// EC2 has said that the instance no longer runs, so its pods will never finish by themselves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub instance_down: bool,
    /// The message has EC2's reason for the instance's end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_explained: bool,
}

/// How far a claim has come. It is not stored, but follows from the claim's fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Launching,
    Launched,
    Registered,
    Initialized,
    Draining,
    DetachingVolumes,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EndingStage {
    Draining,
    DetachingVolumes,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EndReason {
    Deleted,
    Empty,
    Underutilized,
    Drifted,
    Expired,
    Unhealthy,
    Interrupted,
    InstanceGone,
    InsufficientCapacity,
    LaunchFailed,
    RegistrationTimeout,
    Orphaned,
    Asleep,
}

/// When the canary of `tenon verify` that has these annotations must end.
pub(crate) fn verify_until(annotations: &Labels) -> Option<Timestamp> {
    annotations.get(labels::VERIFY_UNTIL)?.parse().ok()
}

impl Claim {
    pub fn pool(&self) -> Option<&str> {
        self.labels.get(labels::NODE_POOL).map(String::as_str)
    }

    pub fn class(&self) -> &str {
        &self.spec.node_class_ref.name
    }

    /// The DRA drivers whose devices it was launched for.
    pub fn device_drivers(&self) -> impl Iterator<Item = &str> {
        labels::dra_drivers(&self.annotations)
    }

    /// What its pool declared when it was launched.
    pub fn gpu_sharing(&self) -> Option<GpuSharing> {
        GpuSharing::declared_in(&self.annotations).ok()?
    }

    pub fn instance_id(&self) -> Option<&str> {
        self.instance.as_ref().map(|instance| instance.id.as_str())
    }

    /// Its name in the snapshot.
    pub fn node_or_name(&self) -> &str {
        self.node_name.as_deref().unwrap_or(&self.name)
    }

    pub fn stage(&self) -> Stage {
        match self.ending.as_ref().map(|ending| ending.stage) {
            Some(EndingStage::Draining) => Stage::Draining,
            Some(EndingStage::DetachingVolumes) => Stage::DetachingVolumes,
            Some(EndingStage::Terminating) => Stage::Terminating,
            None if self.initialized_at.is_some() => Stage::Initialized,
            None if self.registered_at.is_some() => Stage::Registered,
            None if self.instance.is_some() => Stage::Launched,
            None => Stage::Launching,
        }
    }

    pub fn is_instance_down(&self) -> bool {
        self.ending.as_ref().is_some_and(|ending| ending.instance_down)
    }

    /// Nothing is under way for it.
    pub fn is_settled(&self) -> bool {
        let awaits_pods = self.held || !self.slots.is_empty() || self.request.is_some();
        self.initialized_at.is_some() && !awaits_pods && self.ending.is_none()
    }
}

impl Document for Claim {
    const PARTITION: &str = "claim";
}
