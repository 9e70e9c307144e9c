//! EC2's state: instances, listings that lag, client tokens and shortages.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use tenon_api::labels;
use tenon_api::node_class::BlockDeviceMapping;
use tenon_engine::ports::cloud::{CloudError, CloudErrorKind, FleetOutcome, Impairment, Instance, InstanceState};
use tenon_machines::{CapacityReservation, FleetConfig, FleetOverride, FleetRequest, LaunchTemplate};

use crate::catalog::{CLUSTER, size_of};
use crate::clock::minutes;

pub const SECURITY_GROUP: &str = "sg-1";
/// The state reason of an instance whose disk has a KMS key that EC2 cannot use.
pub const UNUSABLE_KEY: &str = "Client.InternalError";
const LISTED_AFTER_DEATH: SignedDuration = minutes(60);

/// How an instance joins the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Boot {
    /// With its provider id and the unregistered taint.
    #[default]
    Eks,
    /// With neither.
    Talos {
        provider_id_after: Option<SignedDuration>,
    },
    Never,
}

#[derive(Clone, Default)]
pub struct Machine {
    pub instance: Instance,
    pub boot: Boot,
    pub has_joined: bool,
    pub visible_at: Timestamp,
    /// Since when its kubelet has said nothing.
    pub silent_since: Option<Timestamp>,
    pub shut_down_at: Option<Timestamp>,
    pub impairment: Option<Impairment>,
    /// It has termination protection.
    pub is_protected: bool,
    /// How many EFAs are attached.
    pub efas: usize,
}

#[derive(Default)]
pub struct Ec2 {
    pub machines: BTreeMap<String, Machine>,
    /// The latest instance to have had each Node name.
    by_node: BTreeMap<String, String>,
    pub(crate) tokens: BTreeMap<String, (FleetRequest, FleetOutcome)>,
    /// When each was made, and its instance profile.
    pub templates: BTreeMap<String, (Timestamp, String)>,
    /// How many EFAs each template attaches.
    pub(crate) template_efas: BTreeMap<String, usize>,
    pub(crate) template_volumes: BTreeMap<String, Vec<BlockDeviceMapping>>,
    /// By instance, the GiB of a volume for ephemeral storage that is larger than its class says.
    pub grown_disks: BTreeMap<String, u32>,
    /// Gives the bytes of the file system on a grown volume of so many bytes.
    pub file_system_on: Option<fn(i64) -> i64>,
    /// What each template that was ever made holds.
    pub(crate) template_contents: BTreeMap<String, LaunchTemplate>,
    /// A class with a selector for reservations finds all of them. `free` is the size of each.
    pub reservations: Vec<CapacityReservation>,
    pub profiles: BTreeMap<String, Timestamp>,
    /// The profiles that classes name, which are not Tenon's to list or delete.
    pub(crate) users_profiles: BTreeSet<String>,
    /// What every class resolves to.
    pub image: String,
    /// Of the instances launched from now on.
    pub boot: Boot,
    /// From a launch to a Ready node.
    pub boot_time: SignedDuration,
    /// The ids of the instances that may yet join.
    pub(crate) booting: BTreeSet<String>,
    /// The Node names of instances that have fallen silent. A name may since have passed to another instance.
    pub(crate) fallen_silent: BTreeSet<String>,
    pub lag: SignedDuration,
    /// Instance types, zones and capacity types that have run out.
    pub shortages: BTreeSet<String>,
    /// The most instances that each of these types and zones can have at once.
    pub stock: BTreeMap<String, usize>,
    /// An error other than a shortage, with which every fleet launches nothing and calls itself unfulfillable.
    pub fleet_error: Option<&'static str>,
    /// The instances of these pools die as they start, each pool's with this state reason.
    pub deaths_at_launch: BTreeMap<String, &'static str>,
    /// The most CPUs that may run. A type that would pass it is refused.
    pub cpu_quota: Option<u32>,
    /// How many addresses the subnet of each of these zones has. Others never run short.
    pub subnet_sizes: BTreeMap<String, u32>,
    pub shifted_zone_ids: BTreeSet<String>,
    /// No pod gets Ready on an instance of this image.
    pub broken_image: Option<String>,
    /// A repeated fleet names no instance, which AWS's documentation leaves open.
    pub replays_are_empty: bool,
}

pub fn failure(kind: CloudErrorKind, code: &str) -> CloudError {
    CloudError { kind, code: code.to_owned(), message: "simulated".to_owned() }
}

impl Machine {
    pub fn is_running(&self) -> bool {
        self.instance.state == InstanceState::Running
    }

    pub fn node_name(&self) -> String {
        format!("ip-{}", self.instance.private_ip.as_deref().unwrap_or_default().replace('.', "-"))
    }

    pub fn claim(&self) -> Option<&str> {
        let tags = &self.instance.tags;
        tags.get(labels::CLUSTER_TAG).filter(|tag| *tag == CLUSTER).and(tags.get(labels::CLAIM_TAG)).map(String::as_str)
    }

    pub fn pool(&self) -> &str {
        self.instance.tags.get(labels::NODE_POOL).map_or("", String::as_str)
    }

    pub fn is_listed(&self, now: Timestamp) -> bool {
        self.visible_at <= now && self.shut_down_at.is_none_or(|time| now < time + LISTED_AFTER_DEATH)
    }
}

impl Ec2 {
    pub(crate) fn add(&mut self, machine: Machine) {
        self.by_node.insert(machine.node_name(), machine.instance.id.clone());
        self.booting.insert(machine.instance.id.clone());
        self.machines.insert(machine.instance.id.clone(), machine);
    }

    pub fn machine_of(&self, node: &str) -> Option<&Machine> {
        self.machines.get(self.by_node.get(node)?)
    }

    /// Gives a booting instance an address that a Node still has.
    pub fn readdress(&mut self, id: &str, address: &str) {
        let Some(machine) = self.machines.get_mut(id) else { return };
        self.by_node.remove(&machine.node_name());
        machine.instance.private_ip = Some(address.to_owned());
        self.by_node.insert(machine.node_name(), id.to_owned());
    }

    /// Tenon's instances that are being paid for.
    pub fn owned(&self) -> impl Iterator<Item = &Machine> {
        self.machines.values().filter(|machine| machine.shut_down_at.is_none() && machine.claim().is_some())
    }

    pub(crate) fn free_in(&self, reservation: &CapacityReservation) -> u32 {
        let inside = self.owned().filter(|machine| machine.instance.reservation_id.as_ref() == Some(&reservation.id));
        reservation.free.saturating_sub(u32::try_from(inside.count()).unwrap_or(u32::MAX))
    }

    fn obstacle_in_reservation(&self, config: &FleetConfig) -> Option<&'static str> {
        let reservation = self.reservations.iter().find(|it| Some(&it.id) == config.reservation_id.as_ref())?;
        if self.template_contents.get(&config.template)?.dedicated != reservation.dedicated {
            return Some("InvalidParameterCombination");
        }
        (self.free_in(reservation) == 0).then_some("ReservationCapacityExceeded")
    }

    pub(crate) fn obstacle(
        &self,
        request: &FleetRequest,
        config: &FleetConfig,
        choice: &FleetOverride,
    ) -> Option<&'static str> {
        let names = [&choice.instance_type, &choice.zone, request.capacity_type.as_str()];
        let exists = |profile: &String| self.profiles.contains_key(profile) || self.users_profiles.contains(profile);
        let has_profile = self.templates.get(&config.template).is_some_and(|(_, profile)| exists(profile));
        let in_use = |name: &str| {
            self.owned().filter(|it| it.instance.instance_type == name || it.instance.zone == name).count()
        };
        let is_sold_out = |name: &str| self.stock.get(name).is_some_and(|stock| in_use(name) >= *stock);
        let is_short = names.iter().any(|name| self.shortages.contains(*name) || is_sold_out(name));
        let cpus_after = || {
            let running = self.owned().map(|machine| &machine.instance.instance_type);
            running.chain([&choice.instance_type]).map(|name| size_of(name).0).sum::<u32>()
        };
        (self.fleet_error)
            .or(self.cpu_quota.is_some_and(|quota| cpus_after() > quota).then_some("VcpuLimitExceeded"))
            .or((!has_profile).then_some("InvalidParameterValue"))
            .or_else(|| self.obstacle_in_reservation(config))
            .or(is_short.then_some("InsufficientInstanceCapacity"))
    }
}
