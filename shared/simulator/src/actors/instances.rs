//! EC2 at work: fleets with client tokens, and the states and events of instances.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tenon_api::{CapacityType, Labels, labels};
use tenon_engine::ports::cloud::{
    CloudErrorKind, CloudResult, FleetError, FleetInstance, FleetOutcome, Impairment, Instance, InstanceState,
};
use tenon_engine::ports::object::Kind;
use tenon_machines::{FleetConfig, FleetOverride, FleetRequest};

use crate::clock::{minutes, seconds};
use crate::ec2::{Machine, SECURITY_GROUP, failure};
use crate::functions::Message;
use crate::world::World;

const SHUTDOWN: SignedDuration = seconds(20);

impl World {
    pub(crate) fn create_fleet(&mut self, token: &str, request: FleetRequest) -> CloudResult<FleetOutcome> {
        if let Some((first, outcome)) = self.ec2.tokens.get(token) {
            let mismatch = || failure(CloudErrorKind::TokenMismatch, "IdempotentParameterMismatch");
            let outcome = if self.ec2.replays_are_empty { FleetOutcome::default() } else { outcome.clone() };
            return if *first == request { Ok(outcome) } else { Err(mismatch()) };
        }
        if request.configs.iter().any(|config| !self.ec2.templates.contains_key(&config.template)) {
            return Err(failure(CloudErrorKind::NotFound, "InvalidLaunchTemplateName.NotFoundException"));
        }
        let choices = request.configs.iter().flat_map(|config| config.overrides.iter().map(move |one| (config, one)));
        let mut choices: Vec<_> = choices.collect();
        choices.sort_by_key(|(_, choice)| choice.priority);
        let mut outcome = FleetOutcome::default();
        for (config, choice) in choices {
            let FleetOverride { instance_type, zone, subnet_id, .. } = choice.clone();
            let Some(code) = self.ec2.obstacle(&request, config, choice) else {
                let id = self.launch_for_fleet(&request, config, choice);
                let template = Some(config.template.clone());
                outcome.instance = Some(FleetInstance { id, instance_type, zone, subnet_id, template });
                break;
            };
            let (code, message) = (code.to_owned(), "simulated".to_owned());
            outcome.errors.push(FleetError { code, message, instance_type, zone, subnet_id });
        }
        if outcome.instance.is_none() && self.ec2.fleet_error.is_some() {
            outcome.errors.insert(0, FleetError { code: "UnfulfillableCapacity".to_owned(), ..FleetError::default() });
        }
        self.ec2.tokens.insert(token.to_owned(), (request, outcome.clone()));
        Ok(outcome)
    }

    fn launch_for_fleet(&mut self, request: &FleetRequest, config: &FleetConfig, choice: &FleetOverride) -> String {
        let id = self.run_instance(&choice.instance_type, &choice.zone, request.tags.clone());
        if let Some(Machine { instance, efas, .. }) = self.ec2.machines.get_mut(&id) {
            *efas = self.ec2.template_efas.get(&config.template).copied().unwrap_or(0);
            instance.capacity_type = request.capacity_type;
            instance.subnet_id.clone_from(&choice.subnet_id);
            instance.image_id.clone_from(&config.image_id);
            instance.reservation_id.clone_from(&config.reservation_id);
            instance.profile = self.ec2.templates.get(&config.template).map(|(_, profile)| profile.clone());
        }
        self.attach_volumes(&config.template, &id);
        if self.ec2.template_contents.get(&config.template).is_some_and(|template| template.enclaves) {
            self.plugins.with_enclaves.insert(id.clone());
        }
        if let Some(&code) = request.tags.get(labels::NODE_POOL).and_then(|pool| self.ec2.deaths_at_launch.get(pool)) {
            let id = id.clone();
            self.after(seconds(2), move |world| world.fail_at_launch(&id, code));
        }
        self.counters.launches += 1;
        self.counters.last_change_at = self.now;
        if self.is_audited {
            self.audit_launch(&id);
        }
        id
    }

    fn fail_at_launch(&mut self, id: &str, code: &str) {
        let reason = (code.to_owned(), format!("{code}: Client error on launch"));
        self.change_machine(id, |machine, _| machine.instance.state_reason = Some(reason));
        self.shut_down(id);
    }

    /// It gets the lowest free address, so Node names come round again.
    pub fn run_instance(&mut self, instance_type: &str, zone: &str, tags: Labels) -> String {
        let is_free = |host: &u32| {
            let node = format!("ip-10-0-0-{host}");
            let is_gone = |machine: &Machine| machine.instance.state == InstanceState::Terminated;
            self.api.get(Kind::Node, &node).is_none() && self.ec2.machine_of(&node).is_none_or(is_gone)
        };
        let id = format!("i-{:04}", self.ec2.machines.len() + 1);
        let instance = Instance {
            id: id.clone(),
            instance_type: instance_type.to_owned(),
            capacity_type: CapacityType::OnDemand,
            zone: zone.to_owned(),
            subnet_id: format!("subnet-{zone}"),
            image_id: self.ec2.image.clone(),
            security_group_ids: vec![SECURITY_GROUP.to_owned()],
            private_ip: (1..u32::MAX).find(is_free).map(|host| format!("10.0.0.{host}")),
            launched_at: self.now,
            tags,
            ..Instance::default()
        };
        let machine =
            Machine { instance, boot: self.ec2.boot, visible_at: self.now + self.ec2.lag, ..Machine::default() };
        self.note(format_args!("{id} starts: {instance_type}, {:?}, for {:?}", machine.boot, machine.claim()));
        self.ec2.add(machine);
        self.stir();
        id
    }

    pub fn change_machine(&mut self, id: &str, change: impl FnOnce(&mut Machine, Timestamp)) {
        if let Some(machine) = self.ec2.machines.get_mut(id) {
            change(machine, self.now);
            if machine.silent_since.is_some() {
                self.ec2.fallen_silent.insert(machine.node_name());
            }
            self.stir();
        }
    }

    fn enter_state(&mut self, id: &str, state: InstanceState, word: &str) {
        self.note(format_args!("{id} is {word}"));
        self.change_machine(id, |machine, now| {
            machine.instance.state = state;
            machine.silent_since.get_or_insert(now);
            machine.shut_down_at = machine.shut_down_at.or((state != InstanceState::Stopped).then_some(now));
        });
        let detail = json!({"instance-id": id, "state": word});
        self.announce(Message { source: "aws.ec2", detail_type: "EC2 Instance State-change Notification", detail });
    }

    pub fn stop_instance(&mut self, id: &str) {
        if self.ec2.machines.get(id).is_some_and(Machine::is_running) {
            self.enter_state(id, InstanceState::Stopped, "stopping");
        }
    }

    pub fn shut_down(&mut self, id: &str) {
        if self.ec2.machines.get(id).is_some_and(|machine| machine.shut_down_at.is_none()) {
            self.enter_state(id, InstanceState::ShuttingDown, "shutting-down");
            let id = id.to_owned();
            self.after(SHUTDOWN, move |world| world.enter_state(&id, InstanceState::Terminated, "terminated"));
        }
    }

    pub fn announce_of(&mut self, id: &str, detail_type: &'static str) {
        self.announce(Message { source: "aws.ec2", detail_type, detail: json!({"instance-id": id}) });
    }

    pub fn reclaim_spot(&mut self, id: &str) {
        self.note(format_args!("{id} gets its two minutes"));
        self.announce_of(id, "EC2 Spot Instance Interruption Warning");
        let id = id.to_owned();
        self.after(minutes(2), move |world| world.shut_down(&id));
    }

    pub fn schedule_maintenance(&mut self, ids: &[String]) {
        let entities: Vec<_> = ids.iter().map(|id| json!({"entityValue": id})).collect();
        let detail = json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities});
        self.announce(Message { source: "aws.health", detail_type: "AWS Health Event", detail });
    }

    /// The instance hangs: it fails its status checks, and its kubelet falls silent.
    pub fn impair(&mut self, id: &str) {
        self.note(format_args!("{id} hangs"));
        self.change_machine(id, |machine, now| {
            let instance_id = machine.instance.id.clone();
            machine.impairment.get_or_insert(Impairment {
                instance_id,
                failing_since: Some(now),
                scheduled_event: None,
            });
            machine.silent_since.get_or_insert(now);
        });
    }
}
