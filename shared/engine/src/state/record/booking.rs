//! What has been decided for one ProvisioningRequest. It is stored under the request's UID.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::Condition;
use tenon_planner::BookedRoom;

use super::document::Document;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Booking {
    /// As `NAMESPACE/NAME`.
    pub request: String,
    /// A node that has a claim goes by the claim's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rooms: Vec<BookedRoom>,
    /// The one zone of the rooms, if the pods ask for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// When the present attempt first booked its rooms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked_at: Option<Timestamp>,
    /// How many of the present attempt's nodes turned out not to hold the pods.
    pub useless_nodes: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioned_at: Option<Timestamp>,
    pub failed_attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
    /// The most recent is last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_zones: Vec<String>,
    /// The false `Provisioned` condition, which says what the request waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Condition>,
    /// The condition that has ended the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Condition>,
    /// Since when the request has been gone, or has shown its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obsolete_since: Option<Timestamp>,
}

impl Document for Booking {
    const PARTITION: &str = "booking";
}
