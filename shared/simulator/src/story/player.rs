//! Plays a story, and gives what came of it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tenon_api::k8s::ObjectKey;
use tenon_api::{EC2NodeClass, OfferingKey, Resources, labels};
use tenon_engine::ports::object::{Kind, Object};
use tenon_engine::ports::store::{Item, Key, Write};

use super::region::CatalogRegion;
use super::script::{Action, Controller, Story, Workload};
use crate::catalog::CLUSTER;
use crate::clock::seconds;
use crate::ec2::Machine;
use crate::functions::Functions;
use crate::history::History;
use crate::journal::Journal;
use crate::kubernetes::workloads::{Deployment, Job, StatefulSet, uid_of};
use crate::plugins::GpuSetup;
use crate::simulation::Simulation;
use crate::world::World;

/// A long story is sampled this often, and a short one every ten seconds.
const SAMPLES: i64 = 2000;
const POD_EXIT_TIME: SignedDuration = seconds(1);

pub struct Outcome {
    pub history: History,
    pub instances: Vec<InstanceLife>,
    /// At even steps from the start.
    pub demand: Vec<Demand>,
}

pub struct InstanceLife {
    pub id: String,
    pub pool: String,
    pub offering: OfferingKey,
    pub launched_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

/// What the live pods request together, without DaemonSets' pods.
pub struct Demand {
    pub at: Timestamp,
    pub requests: Resources,
}

/// The engine panicked, or the checker refused one of its plans.
#[derive(Debug, thiserror::Error)]
#[error("after {after:#}: {detail}")]
pub struct EngineFault {
    after: SignedDuration,
    detail: String,
}

/// `on_progress` is told of each stretch of the story that has been played.
pub fn play(story: &Story, journal: Journal, on_progress: impl Fn(SignedDuration)) -> Result<Outcome, EngineFault> {
    let simulation = Simulation::of(set_up(story, journal));
    let (step, mut events) = (seconds((story.length.as_secs() / SAMPLES).max(10)), story.events.iter().peekable());
    let (mut played, mut demand) = (SignedDuration::ZERO, Vec::new());
    while played < story.length {
        let length = step.min(story.length - played);
        let mut world = simulation.world();
        demand.push(Demand { at: world.now, requests: world.demand() });
        while let Some(event) = events.next_if(|event| event.after < played + length) {
            let (Some(workload), action) = (story.workloads.get(event.workload).cloned(), event.action) else {
                continue;
            };
            world.after(event.after - played, move |world| world.act(&workload, action));
        }
        drop(world);
        simulation.run(length);
        if let Some(violation) = simulation.world().evidence.violations.pop() {
            return Err(EngineFault { after: violation.at.duration_since(story.starts_at), detail: violation.detail });
        }
        played += length;
        on_progress(length);
    }
    let mut world = simulation.world();
    let mut instances: Vec<_> = world.ec2.machines.values().map(life_of).collect();
    instances.sort_by_key(|instance| instance.launched_at);
    Ok(Outcome { history: world.history.take().unwrap_or_default(), instances, demand })
}

fn set_up(story: &Story, journal: Journal) -> World {
    let mut functions = Functions::new(story.settings.clone());
    (functions.settings.cluster, functions.settings.region) = (CLUSTER.to_owned(), story.catalog.region.clone());
    let mut world = World::new(story.seed, functions, journal);
    world.start_at(story.starts_at);
    (world.is_audited, world.history, world.ec2.boot_time) = (false, Some(History::default()), story.boot_time);
    world.pod_exit_time = POD_EXIT_TIME;
    world.api.scheduler = story.settings.scheduler.clone();
    for (kind, object) in &story.objects {
        world.api.apply(*kind, object);
    }
    world.device_drivers.given.clone_from(&story.devices);
    for learned in &story.devices {
        let (key, body) = (Key::new("devices", &learned.name()), serde_json::json!(learned).to_string());
        world.table.write(Write::Put(Item { key, format: tenon_engine::FORMAT, body, ..Item::default() }));
    }
    let mut classes: Vec<EC2NodeClass> = Vec::new();
    for (_, stored) in world.api.list(Kind::NodeClass).chain(world.api.list(Kind::NodePool)) {
        match &stored.object {
            Object::NodeClass(class) => classes.push(EC2NodeClass::clone(class)),
            Object::NodePool(pool) => {
                world.startup_taints.extend_from_slice(&pool.spec.template.spec.startup_taints);
                world.plugins.gpu_setups.extend(pool.gpu_sharing().into_iter().flatten().map(|sharing| GpuSetup {
                    label: (labels::NODE_POOL.to_owned(), pool.metadata.name.clone()),
                    sharing,
                    delay: SignedDuration::ZERO,
                    has_feature_discovery: true,
                }));
            }
            _ => {}
        }
    }
    world.region = Arc::new(CatalogRegion::new(story.catalog.clone(), &classes, &story.settings));
    story.workloads.iter().for_each(|workload| world.add_workload(workload));
    world
}

fn life_of(machine: &Machine) -> InstanceLife {
    let instance = machine.instance.clone();
    let (instance_type, zone, capacity_type) = (instance.instance_type, instance.zone, instance.capacity_type);
    InstanceLife {
        id: instance.id,
        pool: machine.pool().to_owned(),
        offering: OfferingKey { instance_type, zone, capacity_type, reservation_id: None },
        launched_at: instance.launched_at,
        ended_at: machine.shut_down_at,
    }
}

impl World {
    fn demand(&self) -> Resources {
        let mut total = Resources::default();
        self.api.pods().filter(|pod| pod.is_live() && !pod.is_daemon()).for_each(|pod| total.add(&pod.spec.requests));
        total
    }

    fn add_workload(&mut self, workload: &Workload) {
        let (key, template) = (workload.key.clone(), workload.template.clone());
        match workload.controller.clone() {
            Controller::Deployment { replicas, strategy } => {
                let uid = uid_of("Deployment", &key);
                let deployment =
                    Deployment { key, replicas, template, strategy, revision: 0, replica_sets: Vec::new() };
                self.workloads.deployments.insert(uid.clone(), deployment);
                self.revise_deployment(&uid);
                self.act(workload, Action::Scale(replicas));
            }
            Controller::StatefulSet { replicas, claim_templates, is_parallel } => {
                let set = StatefulSet { key, replicas, template, claim_templates, is_parallel, revision: 1 };
                self.workloads.stateful_sets.insert(uid_of("StatefulSet", &set.key), set);
                self.act(workload, Action::Scale(replicas));
            }
            Controller::JobTemplate => {}
        }
    }

    fn act(&mut self, Workload { key, template, controller }: &Workload, action: Action) {
        self.note(format_args!("{key}: {action:?}"));
        let kind = match (controller, action) {
            (Controller::JobTemplate, Action::Run(length)) => {
                self.workloads.jobs_started += 1;
                let key = ObjectKey::new(&key.namespace, &format!("{}-{}", key.name, self.workloads.jobs_started));
                self.stir_workload(&uid_of("Job", &key));
                self.workloads.jobs.insert(uid_of("Job", &key), Job { key, template: template.clone(), length });
                return;
            }
            (Controller::JobTemplate, _) | (_, Action::Run(_)) => return,
            (Controller::Deployment { .. }, _) => Kind::Deployment,
            (Controller::StatefulSet { .. }, _) => Kind::StatefulSet,
        };
        let uid = uid_of(kind.names().1, key);
        self.stir_workload(&uid);
        let Action::Scale(replicas) = action else {
            self.workloads.stateful_sets.entry(uid.clone()).and_modify(|set| set.revision += 1);
            return self.revise_deployment(&uid);
        };
        self.workloads.deployments.entry(uid.clone()).and_modify(|deployment| deployment.replicas = replicas);
        self.workloads.stateful_sets.entry(uid).and_modify(|set| set.replicas = replicas);
        // Only a CapacityBuffer reads the object.
        if self.api.list(Kind::CapacityBuffer).next().is_some() {
            let metadata = json!({"name": key.name, "namespace": key.namespace});
            self.api.apply(kind, &json!({"metadata": metadata, "spec": {"replicas": replicas, "template": template}}));
        }
    }
}
