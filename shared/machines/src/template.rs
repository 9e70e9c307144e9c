//! Launch templates.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_api::node_class::{BlockDeviceMapping, ConnectionTracking, InterfaceType, MetadataOptions, Switch, UserData};
use tenon_api::{EC2NodeClassSpec, Labels, digest};

use crate::ReservationMarket;

/// A template holds nothing that is specific to one claim, so that many claims can share it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LaunchTemplate {
    /// The name is `tenon.sh/` followed by a hash of the other fields.
    pub name: String,
    pub image_id: String,
    pub user_data: UserData,
    pub instance_profile: String,
    pub block_devices: Vec<BlockDeviceMapping>,
    pub metadata_options: MetadataOptions,
    pub detailed_monitoring: bool,
    pub nested_virtualization: Option<Switch>,
    pub dedicated: bool,
    /// It is left out when false, so that the templates of stored launches keep their names.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub enclaves: bool,
    pub placement_group_id: Option<String>,
    pub partition: Option<i32>,
    pub reservation: Option<(String, ReservationMarket)>,
    pub interfaces: Vec<TemplateInterface>,
    /// These groups are attached to every interface.
    pub security_group_ids: Vec<String>,
    pub connection_tracking: Option<ConnectionTracking>,
    /// This field and the next two apply to the primary interface.
    pub public_ip: Option<bool>,
    pub prefix_count: Option<i32>,
    pub ipv6: bool,
    /// EC2 takes tags for a spot request only on a spot launch.
    pub spot: bool,
    /// These tags go on the template itself, and on the network interfaces and spot requests made from it.
    pub tags: Labels,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateInterface {
    pub card: i32,
    pub device: i32,
    pub kind: InterfaceKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InterfaceKind {
    #[default]
    Interface,
    Efa,
    EfaOnly,
}

impl LaunchTemplate {
    pub const NAME_PREFIX: &str = "tenon.sh/";

    pub(crate) fn named(self) -> Self {
        Self { name: format!("{}{}", Self::NAME_PREFIX, digest::short(&json!(self))), ..self }
    }
}

/// Returns the class's own interfaces if it lists any. Otherwise each of `efa_cards` gets an EFA, and card 0 gets an
/// ordinary interface unless it has an EFA.
pub(crate) fn interfaces(class: &EC2NodeClassSpec, efa_cards: std::ops::Range<i32>) -> Vec<TemplateInterface> {
    let listed = class.network_interfaces.iter().map(|interface| TemplateInterface {
        card: interface.network_card_index,
        device: interface.device_index,
        kind: match interface.interface_type {
            InterfaceType::Interface => InterfaceKind::Interface,
            InterfaceType::EfaOnly => InterfaceKind::EfaOnly,
        },
    });
    if listed.len() > 0 {
        return listed.collect();
    }
    let mut interfaces = Vec::new();
    if !efa_cards.contains(&0) {
        interfaces.push(TemplateInterface::default());
    }
    interfaces.extend(efa_cards.map(|card| TemplateInterface { card, device: card.min(1), kind: InterfaceKind::Efa }));
    interfaces
}
