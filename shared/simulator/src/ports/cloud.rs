//! The Cloud and CatalogSource ports.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::Debug;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::json;
use tenon_api::{EC2NodeClass, Labels, labels};
use tenon_engine::ports::cloud::{
    CatalogSource, Cloud, CloudError, CloudErrorKind, CloudResult, FleetOutcome, Impairment, Instance, InstanceFilter,
    InstanceState, NodeEvent, OwnedResource,
};
use tenon_machines::{
    CapacityReservation, ClusterInfo, FleetRequest, InstanceSpec, LaunchTemplate, OnDemandPrices, ResolvedClass,
    SecurityGroup, SpotPrices, TypeZones,
};

use super::process::{PortError, Process, SHORTEST_FREEZE, TIMEOUT};
use crate::calls::Access;
use crate::catalog::CLUSTER;
use crate::ec2::{Machine, SECURITY_GROUP, failure};
use crate::faults::{Safeguard, Service};
use crate::world::World;

impl PortError for CloudError {
    const SERVICE: Service = Service::Ec2;

    fn timeout() -> Self {
        failure(CloudErrorKind::Unknown, "Timeout")
    }

    fn throttled() -> Self {
        failure(CloudErrorKind::Throttled, "RequestLimitExceeded")
    }
}

fn resource(name: &str, created_at: Timestamp) -> OwnedResource {
    OwnedResource { name: name.to_owned(), created_at }
}

impl World {
    fn look_up(&mut self, class: &EC2NodeClass) -> ResolvedClass {
        let made = class.spec.role.as_ref().map(|role| format!("profile-{role}"));
        if let Some(name) = &made {
            self.ec2.profiles.entry(name.clone()).or_insert(self.now);
        }
        self.ec2.users_profiles.extend(class.spec.instance_profile.clone());
        let mut found = self.region.look_up(class, &self.ec2.image);
        for subnet in &mut found.subnets {
            if let Some(&size) = self.ec2.subnet_sizes.get(&subnet.zone) {
                (subnet.size, subnet.free_addresses) = (size, size.saturating_sub(self.addresses_in(&subnet.zone)));
            }
        }
        if !class.spec.capacity_reservation_selector_terms.is_empty() {
            let as_now = |it: &CapacityReservation| CapacityReservation { free: self.ec2.free_in(it), ..it.clone() };
            found.reservations.extend(self.ec2.reservations.iter().map(as_now));
        }
        ResolvedClass {
            security_groups: vec![SecurityGroup { id: SECURITY_GROUP.to_owned(), ..SecurityGroup::default() }],
            instance_profile: made.or(class.spec.instance_profile.clone()),
            ..found
        }
    }

    /// As the VPC CNI takes them from the small region's types: whole interfaces of ten, and one to spare.
    pub fn addresses_in(&self, zone: &str) -> u32 {
        let running = self.ec2.machines.values().filter(|it| it.is_running() && it.instance.zone == zone);
        let interfaces = |machine: &Machine| (self.api.pods_on(&machine.node_name()).count().div_ceil(9) + 1).min(3);
        u32::try_from(running.map(interfaces).sum::<usize>() * 10).unwrap_or(u32::MAX)
    }

    fn describe<'a>(&self, machine: &'a Machine) -> Cow<'a, Machine> {
        let mut seen = Cow::Borrowed(machine);
        if self.defeated == Some(Safeguard::Ownership) {
            let tags = &mut seen.to_mut().instance.tags;
            tags.insert(labels::CLUSTER_TAG.to_owned(), CLUSTER.to_owned());
            tags.entry(labels::CLAIM_TAG.to_owned()).or_insert_with(|| machine.instance.id.clone());
        }
        seen
    }

    fn listed(&mut self, id: &str) -> CloudResult<&mut Machine> {
        let machine = self.ec2.machines.get_mut(id).filter(|machine| machine.is_listed(self.now));
        machine.ok_or_else(|| failure(CloudErrorKind::NotFound, "InvalidInstanceID.NotFound"))
    }
}

impl Process {
    /// For a call that EC2 never refuses.
    async fn ask<T: Send>(
        &self,
        name: &'static str,
        access: Access,
        arguments: impl Debug + Send,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> CloudResult<T> {
        self.call(name, access, arguments, |world| Ok(effect(world))).await
    }
}

#[async_trait]
impl Cloud for Process {
    async fn resolve_class(&self, class: &EC2NodeClass, cluster: &ClusterInfo) -> CloudResult<ResolvedClass> {
        let asked = class.clone();
        let found = self
            .ask("resolve_class", Access::Read, json!([class.metadata.name, class.spec]), move |world| {
                world.look_up(&asked)
            })
            .await?;
        Ok(found.conclude(class, cluster, &[]))
    }

    async fn create_template(&self, template: &LaunchTemplate) -> CloudResult<()> {
        let (name, profile) = (template.name.clone(), template.instance_profile.clone());
        let contents = template.clone();
        let efas = template.interfaces.iter().filter(|it| it.kind != tenon_machines::InterfaceKind::Interface).count();
        let volumes = template.block_devices.clone();
        self.ask("create_template", Access::Write, &template.name, move |world| {
            world.ec2.template_efas.insert(name.clone(), efas);
            world.ec2.template_volumes.insert(name.clone(), volumes);
            world.ec2.template_contents.insert(name.clone(), contents);
            world.ec2.templates.entry(name).or_insert((world.now, profile));
        })
        .await
    }

    async fn create_fleet(&self, token: &str, request: &FleetRequest) -> CloudResult<FleetOutcome> {
        let (mut sent_token, sent) = (token.to_owned(), request.clone());
        self.call("create_fleet", Access::Write, (token, request), move |world| {
            if world.defeated == Some(Safeguard::Token) {
                sent_token = world.random.faults.0.u64(..).to_string();
            }
            world.create_fleet(&sent_token, sent)
        })
        .await
    }

    async fn instances(&self, filter: InstanceFilter<'_>) -> CloudResult<Vec<Instance>> {
        let (claims, ids) = match filter {
            InstanceFilter::All => (None, None),
            InstanceFilter::Claims(claims) => (Some(claims.to_vec()), None),
            InstanceFilter::Ids(ids) => (None, Some(ids.to_vec())),
        };
        self.ask("describe_instances", Access::Read, filter, move |world| {
            let has_claim = |claim: &str| claims.as_ref().is_none_or(|claims| claims.iter().any(|it| it == claim));
            let matches = |machine: &Cow<'_, Machine>| match &ids {
                Some(ids) => ids.contains(&machine.instance.id),
                None => machine.claim().is_some_and(has_claim),
            };
            let listed = world.ec2.machines.values().filter(|machine| machine.is_listed(world.now));
            listed.map(|machine| world.describe(machine)).filter(matches).map(|it| it.instance.clone()).collect()
        })
        .await
    }

    async fn impairments(&self) -> CloudResult<Vec<Impairment>> {
        self.ask("describe_status", Access::Read, (), |world| {
            let running = world.ec2.machines.values().filter(|machine| machine.is_running());
            running.filter_map(|machine| machine.impairment.clone()).collect()
        })
        .await
    }

    /// No IAM policy stands behind the engine here: whatever it asks for is terminated.
    async fn terminate(&self, instance_id: &str) -> CloudResult<InstanceState> {
        let id = instance_id.to_owned();
        let (pods, sent_at) = (self.shared.lock().pods_of_instance(&id), self.shared.time.now());
        self.call("terminate", Access::Write, instance_id, move |world| {
            if world.listed(&id)?.is_protected {
                return Err(failure(CloudErrorKind::Refused, "OperationNotPermitted"));
            }
            if world.listed(&id)?.shut_down_at.is_none() {
                world.counters.terminations += 1;
                world.counters.last_change_at = world.now;
                if world.is_audited {
                    world.audit_termination(&id, (world.now >= sent_at + SHORTEST_FREEZE).then_some(&pods));
                }
                world.shut_down(&id);
            }
            Ok(world.listed(&id)?.instance.state)
        })
        .await
    }

    async fn tag_instance(&self, instance_id: &str, tags: &Labels) -> CloudResult<()> {
        let (id, added) = (instance_id.to_owned(), tags.clone());
        self.call("tag", Access::Write, (instance_id, tags), move |world| {
            world.listed(&id).map(|found| found.instance.tags.extend(added))
        })
        .await
    }

    async fn templates(&self) -> CloudResult<Vec<OwnedResource>> {
        let list =
            |world: &mut World| world.ec2.templates.iter().map(|(name, (made, _))| resource(name, *made)).collect();
        self.ask("describe_templates", Access::Read, (), list).await
    }

    async fn delete_template(&self, name: &str) -> CloudResult<()> {
        let doomed = name.to_owned();
        self.ask("delete_template", Access::Upkeep, name, move |world| drop(world.ec2.templates.remove(&doomed))).await
    }

    async fn profiles(&self) -> CloudResult<Vec<OwnedResource>> {
        if self.shared.with(|world| world.faults.iam_is_unreachable) {
            self.pause(TIMEOUT).await;
            return Err(CloudError::timeout());
        }
        let list = |world: &mut World| world.ec2.profiles.iter().map(|(name, made)| resource(name, *made)).collect();
        self.ask("list_profiles", Access::Read, (), list).await
    }

    async fn delete_profile(&self, name: &str) -> CloudResult<()> {
        let doomed = name.to_owned();
        self.ask("delete_profile", Access::Upkeep, name, move |world| {
            world.ec2.profiles.retain(|found, _| *found != doomed)
        })
        .await
    }

    async fn publish(&self, events: &[NodeEvent]) -> CloudResult<()> {
        let detail_types: Vec<_> = events.iter().map(|event| event.detail_type.to_owned()).collect();
        self.ask("publish", Access::Write, events, |world| world.counters.events.extend(detail_types)).await
    }

    async fn wake(&self) -> CloudResult<()> {
        self.ask("wake", Access::Write, (), World::wake).await
    }

    async fn shifted_zone_ids(&self) -> CloudResult<BTreeSet<String>> {
        self.ask("get_managed_resource", Access::Read, (), |world| world.ec2.shifted_zone_ids.clone()).await
    }
}

#[async_trait]
impl CatalogSource for Process {
    async fn instance_specs(&self) -> CloudResult<Vec<InstanceSpec>> {
        self.ask("instance_specs", Access::Read, (), |world| world.region.catalog().specs.clone()).await
    }

    async fn type_zones(&self) -> CloudResult<TypeZones> {
        self.ask("type_zones", Access::Read, (), |world| world.region.catalog().zones.clone()).await
    }

    async fn on_demand_prices(&self) -> CloudResult<OnDemandPrices> {
        self.ask("on_demand_prices", Access::Read, (), |world| world.region.catalog().on_demand.clone()).await
    }

    async fn spot_prices(&self) -> CloudResult<SpotPrices> {
        self.ask("spot_prices", Access::Read, (), |world| world.region.catalog().spot.clone()).await
    }
}
