//! What each EC2NodeClass selects in AWS, and the instance types that it can launch.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::disk::grown_gib;
use tenon_api::k8s::Node;
use tenon_api::{Condition, ConditionStatus, DiskSizes, Duration, EC2NodeClass, GrownDisk, InstanceTypes};
use tenon_machines::{
    Catalog, ClusterInfo, Estimates, Reported, ResolvedClass, Subnet, apply_reports, class_hash, disk_sizes,
    estimated_storage, instance_types,
};

use super::environment::Environment;
use super::{addresses, learning};
use crate::Settings;
use crate::ports::cloud::{Cloud, CloudResult};
use crate::ports::object::{Kind, Object};
use crate::state::record::claim::Claim;
use crate::state::record::rows::Learned;
use crate::state::{Chore, Next, State, View};
use crate::time::{minutes, seconds};

const REFRESH: Duration = minutes(1);
const RETRY: Duration = seconds(10);
const CLASS_READY: &str = "NodeClassReady";

/// The valid classes, by name.
#[derive(Default)]
pub(crate) struct Classes(BTreeMap<String, Class>);

#[derive(Default)]
pub(crate) struct Class {
    pub object: Arc<EC2NodeClass>,
    pub hash: String,
    /// The last result for this version of the spec.
    pub resolved: Option<ResolvedClass>,
    /// Why the last lookup failed.
    pub error: Option<String>,
    pub types: Arc<InstanceTypes>,
    disk_sizes: Arc<DiskSizes>,
    types_are_current: bool,
    refresh_at: Timestamp,
    is_resolving: bool,
}

/// A class to look up in AWS.
pub(super) struct Lookup {
    object: Arc<EC2NodeClass>,
    cluster: Arc<ClusterInfo>,
    /// Whether an instance profile may be created for the class's role.
    may_create: bool,
}

pub(crate) struct Resolution {
    asked: Lookup,
    result: CloudResult<ResolvedClass>,
}

/// A node has reported something new about its instance type.
pub(super) struct Lesson {
    pub is_smaller_than_expected: bool,
}

impl Class {
    /// The grown disk that the claim's label names. The class may no longer offer that size.
    pub fn disk_of(&self, claim: &Claim) -> Option<GrownDisk> {
        let (gib, sizes) = (grown_gib(&claim.labels)?, &self.disk_sizes);
        let estimate = || GrownDisk::new(gib, estimated_storage(&self.object.spec, gib), sizes.added_price(gib));
        Some(sizes.grown.iter().copied().find(|disk| disk.gib == gib).unwrap_or_else(estimate))
    }
}

impl Lookup {
    pub async fn run(self, cloud: &dyn Cloud) -> Resolution {
        let mut class = EC2NodeClass::clone(&self.object);
        if !self.may_create {
            class.spec.instance_profile = class.spec.instance_profile.or(class.spec.role.take());
        }
        Resolution { result: cloud.resolve_class(&class, &self.cluster).await, asked: self }
    }
}

impl Resolution {
    pub(super) fn was_asked_with(&self, cluster: &ClusterInfo, may_create: bool) -> bool {
        *self.asked.cluster == *cluster && self.asked.may_create == may_create
    }
}

impl Classes {
    pub fn get(&self, name: &str) -> Option<&Class> {
        self.0.get(name)
    }

    pub fn resolved(&self, name: &str) -> Option<&ResolvedClass> {
        self.get(name)?.resolved.as_ref()
    }

    pub(super) fn instance_types(&self) -> impl Iterator<Item = &InstanceTypes> {
        self.0.values().map(|class| &*class.types)
    }

    /// An invalid class has an entry too, since the disks of its nodes still count against price caps.
    pub(super) fn disk_sizes(&self, view: &View) -> BTreeMap<String, Arc<DiskSizes>> {
        let sizes = |object: &Object| {
            let Object::NodeClass(class) = object else { return None };
            let of_invalid = || Arc::new(disk_sizes(class, &Catalog::default(), &BTreeMap::new()));
            let name = &class.metadata.name;
            Some((name.clone(), self.get(name).map_or_else(of_invalid, |it| it.disk_sizes.clone())))
        };
        view.objects(Kind::NodeClass).filter_map(sizes).collect()
    }

    /// Until every class has had an answer, a plan might pass over the pool that should win.
    pub fn are_known(&self) -> bool {
        self.0.values().all(|class| class.resolved.is_some() || class.error.is_some())
    }

    pub fn are_resolving(&self) -> bool {
        self.0.values().any(|class| class.is_resolving)
    }

    pub fn readiness(&self, name: &str, view: &View) -> Condition {
        let failed =
            |reason, problem: &str| Condition::failed(CLASS_READY, reason, format!("EC2NodeClass {name} {problem}"));
        let Some(meta) = view.metadata(Kind::NodeClass, name) else {
            return failed("NodeClassNotFound", "does not exist");
        };
        let Some(class) = self.get(name) else {
            return failed("ValidationFailed", "is invalid; its status says why");
        };
        if meta.is_deleting() {
            return failed("NodeClassTerminating", "is being deleted");
        }
        let Some(resolved) = &class.resolved else {
            let problem = format!("is not resolved: {}", class.error.as_deref().unwrap_or("not yet"));
            return Condition { status: ConditionStatus::Unknown, ..failed("NodeClassReadinessUnknown", &problem) };
        };
        match resolved.not_ready() {
            Some(problem) => failed("NodeClassNotReady", &format!("is not ready: {problem}")),
            None if class.types.types.is_empty() => {
                failed("NoInstanceTypes", "has no instance type with a price in its zones; is the catalogue filled?")
            }
            None => Condition::met(CLASS_READY),
        }
    }

    /// Every class is looked up afresh at the next refresh.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn abandon_lookups(&mut self) {
        for class in self.0.values_mut() {
            class.is_resolving = false;
        }
    }

    /// Keeps what is known of each class whose spec is unchanged.
    pub(super) fn follow_view(&mut self, view: &View, cluster: &ClusterInfo) {
        let mut old = std::mem::take(&mut self.0);
        for object in view.objects(Kind::NodeClass) {
            let Object::NodeClass(object) = object else { continue };
            if !object.validate().is_empty() {
                continue;
            }
            let is_same =
                |class: &Class| class.object.spec == object.spec && class.object.metadata.uid == object.metadata.uid;
            let fresh = || Class { hash: class_hash(object, cluster), ..Class::default() };
            let mut class = old.remove(&object.metadata.name).filter(is_same).unwrap_or_else(fresh);
            class.types_are_current &= class.object.max_disk_gib() == object.max_disk_gib();
            self.0.insert(object.metadata.name.clone(), Class { object: object.clone(), ..class });
        }
    }

    pub(super) fn start_due_lookups(
        &mut self,
        cluster: &Arc<ClusterInfo>,
        may_create: bool,
        now: Timestamp,
    ) -> (Vec<Lookup>, Next) {
        let (mut lookups, mut next) = (Vec::new(), Next::Done);
        for class in self.0.values_mut().filter(|class| !class.is_resolving) {
            if now < class.refresh_at {
                next = next.or(Next::At(class.refresh_at));
            } else {
                class.is_resolving = true;
                lookups.push(Lookup { object: class.object.clone(), cluster: cluster.clone(), may_create });
            }
        }
        (lookups, next)
    }

    pub(super) fn take_resolution(
        &mut self,
        Resolution { asked, result }: Resolution,
        environment: &Environment,
        state: &mut State<'_>,
    ) -> Next {
        let name = &asked.object.metadata.name;
        let Some(class) = self.0.get_mut(name).filter(|class| class.object.spec == asked.object.spec) else {
            return Next::Done;
        };
        class.is_resolving = false;
        let is_ready = result.as_ref().is_ok_and(|resolved| resolved.not_ready().is_none());
        class.refresh_at = if is_ready { REFRESH } else { RETRY }.after(state.now);
        match result {
            Ok(mut resolved) => {
                let is_starting = |claim: &&Arc<Claim>| claim.initialized_at.is_none() && claim.ending.is_none();
                for claim in state.record.unsettled_claims().filter(is_starting) {
                    addresses::charge(&mut resolved, claim, environment, state.settings);
                }
                if class.resolved.as_ref().is_none_or(|old| old.status() != resolved.status()) {
                    state.wake_claims(|claim| claim.class() == name);
                }
                class.types_are_current &= class.resolved.as_ref().is_some_and(|old| old.offers_the_same_as(&resolved));
                (class.resolved, class.error) = (Some(resolved), None);
            }
            Err(error) => {
                tracing::warn!(class = name, %error, "class not resolved");
                class.error = Some(error.to_string());
            }
        }
        Next::NOW
    }

    pub(super) fn invalidate_instance_types(&mut self) {
        for class in self.0.values_mut() {
            class.types_are_current = false;
        }
    }

    pub(super) fn derive_instance_types(&mut self, catalog: &Catalog, state: &State<'_>) {
        for (name, class) in self.0.iter_mut().filter(|(_, class)| !class.types_are_current) {
            let Some(resolved) = &class.resolved else { continue };
            let learned = learning::still_valid(state.record.learned.copy_of(name), &class.hash, resolved, state.now);
            let Settings { vm_memory_overhead, reserved_enis, .. } = *state.settings;
            let estimates = Estimates { vm_memory_overhead, reserved_enis, learned_memory: learned.memory };
            let mut types = instance_types(&class.object, resolved, catalog, &estimates);
            apply_reports(&mut types, &learned.reports);
            // An unchanged pointer lets the planner keep what it has compiled.
            if *class.types != types {
                class.types = Arc::new(types);
            }
            class.disk_sizes = Arc::new(disk_sizes(&class.object, catalog, &learned.grown_disks));
            class.types_are_current = true;
        }
    }

    /// Records what the Node reports, if it was launched from the class as that now stands.
    pub(super) fn learn_from(&mut self, claim: &Claim, node: &Node, state: &mut State<'_>) -> Option<Lesson> {
        let launched = &claim.instance.as_ref()?.launched_with;
        let class = self.0.get_mut(claim.class()).filter(|class| launched.class_hash.as_ref() == Some(&class.hash))?;
        let (mut report, instance_type) = (Reported::by(node), &claim.offering.instance_type);
        let disk = grown_gib(&claim.labels).map(|gib| (gib, report.take_storage())).filter(|(_, it)| !it.is_empty());
        if claim.gpu_sharing().is_some() || state.view.pool_of(claim).is_some_and(|it| it.shares_gpus()) {
            report.forget_gpus();
        }
        let known = state.record.learned.get(claim.class());
        let is_known = |known: &Learned| {
            learning::covers(known, launched, instance_type, &report)
                && disk.iter().all(|it| learning::covers_disk(known, it))
        };
        if report.is_empty() || known.is_some_and(|known| is_known(known)) {
            return None;
        }
        let stored = state.record.learned.copy_of(claim.class());
        let mut learned = learning::still_valid(stored, &class.hash, class.resolved.as_ref()?, state.now);
        if !learned.images.contains(&launched.image_id) {
            return None;
        }
        learning::add_report(&mut learned, instance_type, &report, state.now);
        disk.iter().for_each(|disk| learning::add_disk_report(&mut learned, disk));
        if !state.record.learned.put(claim.class(), learned) {
            return None;
        }
        class.types_are_current = false;
        let expected = class.types.types.iter().find(|expected| expected.name == *instance_type);
        let is_smaller_than_expected = expected.is_some_and(|it| learning::falls_short(&report, &it.allocatable))
            || disk.is_some_and(|(_, storage)| learning::falls_short(&storage, &claim.allocatable));
        Some(Lesson { is_smaller_than_expected })
    }

    /// Counts a new claim's addresses as taken, in every class that has its subnet.
    pub fn charge_subnet(&mut self, claim: &Claim, environment: &Environment, state: &mut State<'_>) {
        let open_subnets = |class: &ResolvedClass| class.subnets.iter().filter(|it| it.spare_addresses() > 0).count();
        for class in self.0.values_mut() {
            let Some(resolved) = &mut class.resolved else { continue };
            let open_before = open_subnets(resolved);
            addresses::charge(resolved, claim, environment, state.settings);
            if open_subnets(resolved) < open_before {
                class.types_are_current = false;
                state.agenda.wake(Chore::Configuration);
            }
        }
    }

    /// The zones in which a subnet can take the claim's node with all of its pods.
    pub fn zones_with_addresses_for(&self, claim: &Claim, environment: &Environment, settings: &Settings) -> Vec<&str> {
        let Some(resolved) = self.resolved(claim.class()) else { return Vec::new() };
        let needed = addresses::needed_by(claim, resolved, environment, settings);
        let has_room = |subnet: &&Subnet| subnet.spare_addresses() >= if subnet.kept_free == 0 { 1 } else { needed };
        resolved.subnets.iter().filter(has_room).map(|subnet| &*subnet.zone).collect()
    }

    pub fn exhaust_subnet(&mut self, class: &str, subnet: &str, state: &mut State<'_>) {
        let Some(class) = self.0.get_mut(class) else { return };
        if let Some(resolved) = &mut class.resolved {
            resolved.exhaust_subnet(subnet);
        }
        class.types_are_current = false;
        state.agenda.wake(Chore::Configuration);
    }

    /// For when a launch has changed what is free in a capacity reservation.
    pub fn refresh_soon(&mut self, class: &str, state: &mut State<'_>) {
        if let Some(class) = self.0.get_mut(class) {
            class.refresh_at = class.refresh_at.min(seconds(2).after(state.now));
            state.agenda.wake_at(Chore::Configuration, class.refresh_at);
        }
    }
}
