//! `autoscaling.x-k8s.io/v1` ProvisioningRequest: room for a group of pods, all of them or none.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::capacity_buffer::MOST_PLACEHOLDERS;
use crate::k8s::ObjectMeta;
use crate::{Condition, Duration, Invalid};

pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

pub const ACCEPTED: &str = "Accepted";
pub const PROVISIONED: &str = "Provisioned";
pub const FAILED: &str = "Failed";
pub const BOOKING_EXPIRED: &str = "BookingExpired";
pub const CAPACITY_REVOKED: &str = "CapacityRevoked";

const VALID_UNTIL_SECONDS: &str = "ValidUntilSeconds";
const NO_RETRY: &str = "noRetry";
/// Addresses a check of capacity to one particular Cluster Autoscaler.
const PROCESSOR_INSTANCE: &str = "processorInstance";
const MOST_POD_SETS: usize = 32;
/// Cluster Autoscaler also gives up after a week.
const DEFAULT_VALIDITY: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct ProvisioningRequest {
    pub metadata: ObjectMeta,
    pub spec: ProvisioningRequestSpec,
    #[serde(default)]
    pub status: ProvisioningRequestStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProvisioningRequestSpec {
    pub provisioning_class_name: String,
    #[serde(default)]
    pub pod_sets: Vec<PodSetSpec>,
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct PodSetSpec {
    pub pod_template_ref: PodTemplateRef,
    pub count: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PodTemplateRef {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProvisioningRequestStatus {
    pub conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub provisioning_class_details: BTreeMap<String, String>,
}

impl ProvisioningRequest {
    /// Returns whether the request is of a class that Tenon serves, and is not addressed to another controller.
    pub fn is_served(&self) -> bool {
        match &*self.spec.provisioning_class_name {
            ATOMIC_SCALE_UP => true,
            CHECK_CAPACITY => self.parameter(PROCESSOR_INSTANCE).is_none_or(str::is_empty),
            _ => false,
        }
    }

    pub fn may_launch(&self) -> bool {
        self.spec.provisioning_class_name == ATOMIC_SCALE_UP
    }

    /// Returns whether the request fails as soon as one check finds no room.
    pub fn is_checked_once(&self) -> bool {
        !self.may_launch() && self.parameter(NO_RETRY) == Some("true")
    }

    /// Returns the time at which the request fails unless it has been provisioned.
    pub fn valid_until(&self) -> Option<Timestamp> {
        Some(self.validity()?.after(self.metadata.creation_timestamp?))
    }

    /// Returns the condition of this type, if it is true.
    pub fn reached(&self, condition: &str) -> Option<&Condition> {
        Condition::find(&self.status.conditions, condition).filter(|found| found.is_true())
    }

    /// Returns the condition that has ended the request.
    pub fn outcome(&self) -> Option<&Condition> {
        [FAILED, CAPACITY_REVOKED, BOOKING_EXPIRED].into_iter().find_map(|condition| self.reached(condition))
    }

    pub fn template_names(&self) -> impl Iterator<Item = &str> {
        self.spec.pod_sets.iter().map(|set| &*set.pod_template_ref.name)
    }

    /// Returns every rule that the request breaks. One that Tenon does not serve breaks none.
    pub fn validate(&self) -> Vec<Invalid> {
        let (sets, mut found) = (&self.spec.pod_sets, Vec::new());
        if !self.is_served() {
            return found;
        }
        if !(1..=MOST_POD_SETS).contains(&sets.len()) {
            let message = format!("has {} entries, and must have from 1 to {MOST_POD_SETS}", sets.len());
            return vec![Invalid::new("spec.podSets", message)];
        }
        for (index, set) in sets.iter().enumerate() {
            if set.count < 1 {
                let message = format!("is {}, and must be at least 1", set.count);
                found.push(Invalid::new(format!("spec.podSets[{index}].count"), message));
            }
            if set.pod_template_ref.name.is_empty() {
                found.push(Invalid::new(format!("spec.podSets[{index}].podTemplateRef.name"), "is missing"));
            }
        }
        let pods: i64 = sets.iter().map(|set| i64::from(set.count)).sum();
        if pods > i64::from(MOST_PLACEHOLDERS) {
            let message = format!("come to {pods} pods, and a request may have {MOST_PLACEHOLDERS}");
            found.push(Invalid::new("spec.podSets", message));
        }
        if self.validity().is_none() {
            let message = "must be a whole number of seconds, 1 or more, of at most nine digits";
            found.push(Invalid::new(format!("spec.parameters.{VALID_UNTIL_SECONDS}"), message));
        }
        if !self.may_launch() && !matches!(self.parameter(NO_RETRY), None | Some("true" | "false")) {
            found.push(Invalid::new(format!("spec.parameters.{NO_RETRY}"), "must be \"true\" or \"false\""));
        }
        found
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.spec.parameters.get(name).map(String::as_str)
    }

    /// Returns `None` if the parameter cannot be read.
    fn validity(&self) -> Option<Duration> {
        let Some(written) = self.parameter(VALID_UNTIL_SECONDS) else { return Some(DEFAULT_VALIDITY) };
        written.parse().ok().filter(|seconds| (1..1_000_000_000).contains(seconds)).map(Duration::from_secs)
    }
}
