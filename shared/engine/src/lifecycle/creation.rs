//! New claims, each with its client token and its exact request to EC2.

use tenon_api::node_claim::ClaimResources;
use tenon_api::requirements::Requirements;
use tenon_api::{CapacityType, GrownDisk, Labels, NodeClaim, NodeClaimSpec, NodePool, gpu_sharing, labels};
use tenon_machines::{LaunchTemplate, ResolvedClass};
use tenon_planner::{LaunchOption, PlannedNode};

use super::awaited_labels::awaited_labels;
use super::context::Lifecycle;
use super::counting::count_creation;
use super::step::add_offering_labels;
use crate::conditions::validation;
use crate::config::Config;
use crate::config::health::{note_failed_preparation, note_prepared_launch};
use crate::fleet::build_launch;
use crate::names::{client_token, random_name};
use crate::outbox::{Event, Severity};
use crate::ports::object::Kind;
use crate::state::Chore;
use crate::state::record::claim::{Claim, Launch};

/// The table takes this many claims in about three seconds, and EC2 in a minute. The next plan makes the rest.
pub(crate) const MOST_CLAIMS_AT_ONCE: usize = 300;
/// A zone with enough addresses is worth this many times the price of one without.
const ZONE_MARKUP: f64 = 1.5;

/// A claim that is ready to launch, and is not in the record yet.
pub(crate) struct NewClaim {
    claim: Claim,
    templates: Vec<LaunchTemplate>,
}

fn highest_price(options: &[LaunchOption]) -> Option<f64> {
    options.iter().map(|option| option.price).reduce(f64::max)
}

/// A launch takes its tenancy from the labels, and a NodeClaim made by hand may have only a requirement.
fn with_required_tenancy(object: &NodeClaim) -> Labels {
    let mut given = object.metadata.labels.clone();
    let requirements = Requirements::from(&object.spec.requirements[..]);
    if requirements.get(labels::TENANCY).is_some_and(|allowed| !allowed.admits(Some("default"))) {
        given.entry(labels::TENANCY.to_owned()).or_insert_with(|| "dedicated".to_owned());
    }
    given
}

impl Lifecycle<'_> {
    /// Makes no claim if the launch cannot be prepared.
    pub fn create_claim(&mut self, planned: &PlannedNode, reason: String) {
        if let Some(new) = self.prepare_claim(planned, reason) {
            self.start_claim(new, planned);
            count_creation(self.state.metrics(), planned, "provisioned");
        }
    }

    /// Returns the new claims' names. If the launch of one cannot be prepared, none is made.
    pub fn create_all_claims(&mut self, planned: &[PlannedNode], reason: &str) -> Option<Vec<String>> {
        let prepared: Vec<NewClaim> =
            planned.iter().map(|node| self.prepare_claim(node, reason.to_owned())).collect::<Option<_>>()?;
        Some(prepared.into_iter().zip(planned).map(|(new, node)| self.start_claim(new, node)).collect())
    }

    fn prepare_claim(&mut self, planned: &PlannedNode, reason: String) -> Option<NewClaim> {
        let pool = self.state.view.pool(&planned.pool)?.clone();
        let claim = Claim {
            name: self.new_claim_name(&planned.pool),
            created_at: self.state.now,
            reason,
            ..from_plan(planned, &pool)
        };
        // An earlier node of the plan may have taken the last addresses. That is no failure, and the next plan knows.
        let is_full =
            |class: &ResolvedClass| planned.options.iter().all(|it| class.subnet_in(&it.offering.zone).is_none());
        if self.config.classes.resolved(claim.class()).is_some_and(is_full) {
            self.state.agenda.wake(Chore::Provision);
            return None;
        }
        match self.prepare_launch(claim, &planned.options, planned.disk) {
            Ok(new) => Some(new),
            Err(problem) => {
                tracing::error!(pool = planned.pool, problem, "launch cannot be prepared");
                let event =
                    Event::on_object(Kind::NodePool, &pool.metadata, Severity::Warning, "LaunchFailed", &problem);
                self.outbox.events.tell(event, &mut self.state);
                note_failed_preparation(&pool, &problem, &mut self.state);
                None
            }
        }
    }

    /// Returns the claim's name.
    fn start_claim(&mut self, new: NewClaim, planned: &PlannedNode) -> String {
        note_prepared_launch(&planned.pool, &mut self.state);
        let (name, offering) = (new.claim.name.clone(), &new.claim.offering);
        tracing::info!(
            claim = name,
            instance_type = offering.instance_type,
            zone = offering.zone,
            capacity_type = offering.capacity_type.as_str(),
            price_per_hour = planned.choice.price,
            grown_disk_gib = planned.disk.map(|disk| disk.gib),
            fallbacks = planned.options.len().saturating_sub(1),
            reason = new.claim.reason,
            "claim created",
        );
        for pod in planned.pods.iter().filter(|pod| pod.node_name.is_none() && !pod.is_placeholder()) {
            if let Some(Err(fault)) = &pod.spec.spread {
                let message = format!("{} is ignored: {fault}", labels::SPREAD);
                self.outbox
                    .events
                    .tell(Event::on_pod(pod, Severity::Warning, "InvalidSpread", message), &mut self.state);
            }
            let mut message = format!("NodeClaim {name} is launching with room for this pod");
            if let Some(field) = &pod.spec.binding.unchecked_field {
                message += &format!(". It is left to the scheduler, because Tenon does not check its spec.{field}");
            }
            self.outbox.events.tell(Event::on_pod(pod, Severity::Normal, "Nominated", message), &mut self.state);
        }
        if let Some(warning) =
            tenon_machines::over_baseline(&offering.instance_type, planned.requests.get(tenon_api::resources::CPU))
            && let Some(pool) = self.state.view.pool(&planned.pool)
        {
            let event = Event::on_object(Kind::NodePool, &pool.metadata, Severity::Warning, "OverBaseline", &warning);
            self.outbox.events.tell(event, &mut self.state);
        }
        self.store_new_claim(new);
        name
    }

    /// For a NodeClaim that someone has made by hand. The error says why it cannot launch.
    pub(super) fn create_requested_claim(&mut self, object: &NodeClaim) -> Result<(), String> {
        let (class, snapshot) = (&object.spec.node_class_ref.name, &self.state.view.snapshot);
        let conditions = [validation(&object.validate()), self.config.classes.readiness(class, self.state.view)];
        if let Some(unmet) = conditions.into_iter().find(|condition| !condition.is_true()) {
            return Err(unmet.message);
        }
        let types = self.config.classes.get(class).map(|class| class.types.clone()).unwrap_or_default();
        let given = with_required_tenancy(object);
        let (mut options, disk) = tenon_planner::launch_options_with_disk(snapshot, &object.spec, &given, &types)?;
        if let Some(pool) = object.metadata.label(labels::NODE_POOL) {
            if let Some(notice) = self.config.pools.sleep_notice(pool) {
                return Err(format!("NodePool {pool} has no nodes while {notice}"));
            }
            options =
                tenon_planner::within_caps_with_disk(snapshot, &self.state.planner_options(), pool, options, disk)?;
        }
        let mut claim = Claim {
            name: object.metadata.name.clone(),
            created_at: self.state.now,
            reason: "a NodeClaim asked for it".to_owned(),
            labels: given,
            spec: object.spec.clone(),
            offering: options.first().ok_or("no instance type meets its requirements")?.offering.clone(),
            max_price: highest_price(&options),
            ..Claim::default()
        };
        if let Some(end) = object.metadata.annotation(labels::VERIFY_UNTIL) {
            claim.annotations.insert(labels::VERIFY_UNTIL.to_owned(), end.to_owned());
        }
        for instance_type in &types.types {
            if options.iter().any(|option| option.offering.instance_type == instance_type.name) {
                claim.capacity.raise_to(&instance_type.capacity);
            }
            if instance_type.name == claim.offering.instance_type {
                claim.allocatable = instance_type.allocatable.clone();
            }
        }
        if let Some(disk) = disk {
            disk.resize(&mut claim.capacity, &mut claim.allocatable);
        }
        let new = self.prepare_launch(claim, &options, disk)?;
        tracing::info!(claim = new.claim.name, reason = new.claim.reason, "claim created");
        self.store_new_claim(new);
        Ok(())
    }

    fn prepare_launch(
        &mut self,
        mut claim: Claim,
        options: &[LaunchOption],
        disk: Option<GrownDisk>,
    ) -> Result<NewClaim, String> {
        tenon_api::disk::set_label(&mut claim.labels, disk);
        claim.labels.insert(labels::NODE_CLASS.to_owned(), claim.class().to_owned());
        // Among equal prices, the plan's zone ranks first: it is the one that keeps the zones even.
        let rank = |LaunchOption { offering, price }: &LaunchOption| {
            let is_planned = offering.capacity_type == CapacityType::OnDemand && offering.zone == claim.offering.zone;
            (offering.clone(), if is_planned { price.next_down() } else { *price })
        };
        let options: Vec<_> = self.preferring_free_addresses(&claim, options).into_iter().map(rank).collect();
        let built = build_launch(&claim, &claim.labels, &options, self.config, self.state.view)?;
        let class_hash = self.config.classes.get(claim.class()).map(|class| class.hash.clone()).unwrap_or_default();
        claim.annotations.insert(labels::CLASS_HASH.to_owned(), class_hash);
        let token = client_token(self.state.random);
        claim.launch = Some(Launch { token, request: built.request, labels: claim.labels.clone(), failure: None });
        add_offering_labels(&mut claim, &self.config.classes);
        Ok(NewClaim { claim, templates: built.templates })
    }

    /// Leaves out the zones that lack addresses for the whole node, unless that costs much more or breaks `minValues`.
    fn preferring_free_addresses<'o>(&self, claim: &Claim, options: &'o [LaunchOption]) -> Vec<&'o LaunchOption> {
        let Config { classes, environment, .. } = &*self.config;
        let zones = classes.zones_with_addresses_for(claim, environment, self.state.settings);
        let has_addresses = |it: &&LaunchOption| zones.contains(&&*it.offering.zone);
        let (all, roomy): (Vec<_>, Vec<_>) = (options.iter().collect(), options.iter().filter(has_addresses).collect());
        let least_price = |options: &[&LaunchOption]| options.iter().map(|it| it.price).fold(f64::INFINITY, f64::min);
        let has_type_of =
            |option: &LaunchOption| roomy.iter().any(|it| it.offering.instance_type == option.offering.instance_type);
        let has_min_values = claim.spec.requirements.iter().any(|it| it.min_values.is_some_and(|least| least > 1));
        let is_as_good = least_price(&roomy) <= least_price(&all) * ZONE_MARKUP
            && (!has_min_values || options.iter().all(has_type_of));
        if is_as_good { roomy } else { all }
    }

    fn store_new_claim(&mut self, NewClaim { claim, templates }: NewClaim) {
        self.config.classes.charge_subnet(&claim, &self.config.environment, &mut self.state);
        self.fleet.queue_first_launch(&claim.name, templates, self.state.agenda);
        self.store_and_wake(claim);
    }

    fn new_claim_name(&mut self, pool: &str) -> String {
        // A claim's name stands in for a hostname label, which holds 63 characters.
        let stem: String = pool.chars().take(54).collect();
        loop {
            let name = format!("{}-{}", stem.trim_end_matches(['.', '-']), random_name(self.state.random, 7));
            if !self.state.record.knows(&name) && self.state.view.node_claim(&name).is_none() {
                return name;
            }
        }
    }
}

/// The part of a claim that the plan and the pool's template give.
fn from_plan(planned: &PlannedNode, pool: &NodePool) -> Claim {
    let template = &pool.spec.template;
    let mut annotations = template.metadata.annotations.clone();
    annotations.insert(labels::POOL_HASH.to_owned(), pool.template_hash());
    annotations.extend(gpu_sharing::annotations_among(&pool.metadata.annotations));
    annotations.insert(labels::MIN_VALUES_RELAXED.to_owned(), planned.min_values_relaxed.to_string());
    if !planned.device_drivers.is_empty() {
        annotations.insert(labels::REQUESTED_DRA_DRIVERS.to_owned(), planned.device_drivers.join(","));
    }
    Claim {
        labels: template.metadata.labels.clone().into_iter().chain(planned.labels.clone()).collect(),
        annotations,
        spec: NodeClaimSpec {
            node_class_ref: template.spec.node_class_ref.clone(),
            requirements: planned.requirements.to_vec(),
            resources: ClaimResources { requests: planned.requests.clone() },
            taints: template.spec.taints.clone(),
            startup_taints: template.spec.startup_taints.clone(),
            expire_after: template.spec.expire_after,
            termination_grace_period: template.spec.termination_grace_period,
        },
        offering: planned.choice.offering.clone(),
        capacity: planned.max_capacity.clone(),
        allocatable: planned.allocatable.clone(),
        max_price: highest_price(&planned.options),
        slots: planned.slots.clone(),
        awaited_labels: if pool.shares_gpus() { awaited_labels(planned) } else { Default::default() },
        held: planned.hold,
        ..Claim::default()
    }
}
