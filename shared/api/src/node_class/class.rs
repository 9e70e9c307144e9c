//! The EC2NodeClass object and its spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::family::{Alias, AmiFamily};
use super::hardware::{
    BlockDeviceMapping, ConnectionTracking, CpuOptions, EnclaveOptions, InstanceStorePolicy, MetadataOptions,
    NetworkInterface, Switch,
};
use super::kubelet::Kubelet;
use super::selectors::{
    AmiSelectorTerm, PlacementGroupSelector, ReservationSelectorTerm, SecurityGroupSelectorTerm, SubnetSelectorTerm,
};
use super::status::EC2NodeClassStatus;
use super::user_data::UserData;
use crate::Labels;
use crate::k8s::ObjectMeta;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EC2NodeClass {
    pub metadata: ObjectMeta,
    pub spec: EC2NodeClassSpec,
    #[serde(default)]
    pub status: EC2NodeClassStatus,
}

// The class's hash is taken over this struct's JSON, so a new field must be left out of it while it is unset.
/// How the instances of a pool are launched: network, image, identity, disks and kubelet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EC2NodeClassSpec {
    /// The subnets that nodes may start in. A subnet needs to match only one term.
    #[schemars(length(min = 1, max = 30))]
    pub subnet_selector_terms: Vec<SubnetSelectorTerm>,
    /// Every security group that matches a term is attached.
    #[schemars(length(min = 1, max = 30))]
    pub security_group_selector_terms: Vec<SecurityGroupSelectorTerm>,
    /// The images to choose from. Each instance type takes the newest one that suits it.
    #[schemars(length(min = 1, max = 30))]
    pub ami_selector_terms: Vec<AmiSelectorTerm>,
    /// Decides the form of the user data and the default disks. An alias implies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<AmiFamily>,
    /// The nodes' IAM role, by name or ARN. Tenon makes an instance profile for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub role: Option<String>,
    /// An existing instance profile, instead of a role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub instance_profile: Option<String>,
    /// Capacity reservations to fill before anything else is bought.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30))]
    pub capacity_reservation_selector_terms: Vec<ReservationSelectorTerm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_group_selector: Option<PlacementGroupSelector>,
    /// Put on instances, volumes, network interfaces and launch templates.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub tags: Labels,
    #[serde(default)]
    pub metadata_options: MetadataOptions,
    /// Replaces all of the family's default disks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    /// RAID0 puts pods' ephemeral storage on the instance's local disks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_store_policy: Option<InstanceStorePolicy>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 150))]
    pub network_interfaces: Vec<NetworkInterface>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection_tracking: Option<ConnectionTracking>,
    /// Merged with what the node needs to join. The Custom family passes it on untouched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub user_data: Option<UserData>,
    /// CloudWatch metrics each minute, at EC2's charge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detailed_monitoring: Option<bool>,
    /// Unset, the subnet decides.
    #[serde(default, rename = "associatePublicIPAddress", skip_serializing_if = "Option::is_none")]
    pub associate_public_ip_address: Option<bool>,
    /// Address prefixes that the primary interface gets at launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ip_prefix_count: Option<i32>,
    /// Passed to CreateFleet as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_options: Option<CpuOptions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enclave_options: Option<EnclaveOptions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Kubelet>,
}

impl EC2NodeClassSpec {
    /// Returns the first well-formed alias in `amiSelectorTerms`.
    pub fn alias(&self) -> Option<Alias<'_>> {
        self.ami_selector_terms.iter().find_map(|term| Alias::parse(term.alias.as_deref()?).ok())
    }

    pub fn sets_max_pods(&self) -> bool {
        self.kubelet.as_ref().is_some_and(|kubelet| kubelet.max_pods.is_some())
    }

    /// Returns the family that decides the nodes' user data and default disks.
    pub fn family(&self) -> AmiFamily {
        self.ami_family.or_else(|| Some(self.alias()?.family)).unwrap_or(AmiFamily::Custom)
    }

    /// Returns the role's name without its ARN prefix or path, which is the only form that IAM takes.
    pub fn role_name(&self) -> Option<&str> {
        self.role.as_deref()?.rsplit('/').next()
    }

    pub fn enables_enclaves(&self) -> bool {
        self.enclave_options.as_ref().is_some_and(|options| options.enabled)
    }

    pub fn nested_virtualization(&self) -> Option<Switch> {
        self.cpu_options.as_ref()?.nested_virtualization
    }
}
