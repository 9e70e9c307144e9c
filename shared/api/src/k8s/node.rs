//! Nodes.

use jiff::Timestamp;
use serde::Deserialize;

use super::{ObjectMeta, Taint};
use crate::{ConditionStatus, Resources};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<NodeCondition>,
    pub addresses: Vec<NodeAddress>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: ConditionStatus,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|found| found.kind == "Ready" && found.status == ConditionStatus::True)
    }

    /// Returns when its Ready condition last changed.
    pub fn ready_changed_at(&self) -> Option<Timestamp> {
        self.status.conditions.iter().find(|found| found.kind == "Ready")?.last_transition_time
    }

    pub fn has_taint(&self, taint: &Taint) -> bool {
        self.spec.taints.iter().any(|found| found.same_as(taint))
    }

    /// Returns whether the node is tainted for removal.
    pub fn is_closed(&self) -> bool {
        self.has_taint(&Taint::disrupted()) || self.has_taint(&Taint::draining())
    }

    pub fn instance_id(&self) -> Option<&str> {
        instance_id(&self.spec.provider_id)
    }

    pub fn internal_ips(&self) -> impl Iterator<Item = &str> {
        self.status.addresses.iter().filter(|found| found.kind == "InternalIP").map(|found| found.address.as_str())
    }
}

/// Extracts the instance id from `aws:///ZONE/ID`, or from `aws://ZONE/ID` as old versions of Talos write it.
pub fn instance_id(provider_id: &str) -> Option<&str> {
    provider_id.strip_prefix("aws://")?.rsplit('/').next().filter(|id| id.starts_with("i-"))
}
