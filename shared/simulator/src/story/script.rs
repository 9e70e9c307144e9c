//! What is played.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tenon_api::k8s::ObjectKey;
use tenon_engine::Settings;
use tenon_engine::ports::object::Kind;
use tenon_machines::Catalog;

use crate::kubernetes::workloads::Strategy;

pub struct Story {
    pub catalog: Catalog,
    pub settings: Settings,
    /// What is there from the start, other than workloads: pools, classes, DaemonSets, budgets and the like.
    pub objects: Vec<(Kind, Value)>,
    pub workloads: Vec<Workload>,
    /// What DRA drivers publish on some types. Tenon starts out knowing it.
    pub devices: Vec<tenon_planner::LearnedDevices>,
    /// In order of time.
    pub events: Vec<Event>,
    pub starts_at: Timestamp,
    pub length: SignedDuration,
    /// From a launch to a Ready node.
    pub boot_time: SignedDuration,
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub key: ObjectKey,
    pub template: Value,
    pub controller: Controller,
}

#[derive(Clone, Debug)]
pub enum Controller {
    Deployment {
        replicas: usize,
        strategy: Strategy,
    },
    StatefulSet {
        replicas: usize,
        claim_templates: Vec<Value>,
        is_parallel: bool,
    },
    /// It runs nothing until an event starts a Job from it.
    JobTemplate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    /// From the story's start.
    pub after: SignedDuration,
    /// Its place in [`Story::workloads`].
    pub workload: usize,
    pub action: Action,
}

/// An action that the workload's controller does not have does nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Scale(usize),
    Restart,
    /// Starts a Job whose pod needs this long.
    Run(SignedDuration),
}
