//! The scheduling rules, each seen through a plan that the independent checker has accepted.

mod binding;
mod checker;
mod daemon_affinity;
mod devices;
mod disks;
mod hardware;
mod host_spread;
mod launches;
mod pools;
mod preferences;
mod properties;
mod reasons;
mod replanning;
mod requirements;
mod resources;
mod scheduler_config;
mod services;
mod sleep;
#[path = "../support/mod.rs"]
mod support;
mod ties;
mod topology;
mod volumes;

use std::sync::Arc;

use serde_json::{Value, json};
use support::{Cluster, merged, parse, pool};
use tenon_api::labels::{HOSTNAME, ZONE};
use tenon_planner::{Managed, Plan, PlannedNode, SnapshotNode};

/// One pool, which may buy anything.
fn cluster() -> Cluster {
    Cluster::with(vec![pool("default", json!({}))])
}

/// A Ready node of the default pool.
fn node(name: &str, zone: &str, cpus: u32) -> SnapshotNode {
    let capacity = json!({"cpu": cpus, "memory": "64Gi", "pods": 110});
    SnapshotNode {
        name: name.to_owned(),
        labels: parse(json!({HOSTNAME: name, ZONE: zone})),
        capacity: parse(capacity.clone()),
        allocatable: parse(capacity),
        ready: true,
        managed: Some(Managed { pool: "default".to_owned(), ..Managed::default() }),
        ..SnapshotNode::default()
    }
}

impl Cluster {
    fn add(&mut self, app: &str, manifest: Value) {
        let pod = self.template(app, manifest);
        self.snapshot.set_pod(Arc::new(pod));
    }

    fn run_on(&mut self, node: &str, app: &str, replicas: usize, spec: Value) {
        let template = self.template(app, json!({"spec": merged(spec, json!({"nodeName": node}))}));
        self.replicate(&template, &format!("{app}-on-{node}"), replicas);
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut all: Vec<T> = items.collect();
    all.sort();
    all
}

fn types(plan: &Plan) -> Vec<&str> {
    sorted(plan.nodes.iter().map(|node| node.choice.offering.instance_type.as_str()))
}

fn pools(plan: &Plan) -> Vec<&str> {
    sorted(plan.nodes.iter().map(|node| node.pool.as_str()))
}

fn pods_of<'p>(plan: &'p Plan, app: &str) -> Vec<&'p PlannedNode> {
    let hosts = |node: &'p PlannedNode| node.pods.iter().filter(|pod| pod.labels["app"] == app).map(move |_| node);
    plan.nodes.iter().flat_map(hosts).collect()
}

/// The zone of each of an app's pods on new nodes.
fn zones(plan: &Plan, app: &str) -> String {
    sorted(pods_of(plan, app).into_iter().map(|node| node.choice.offering.zone.as_str())).concat()
}

fn on_existing(plan: &Plan) -> Vec<(&str, usize)> {
    plan.existing.iter().map(|to| (to.node.as_str(), to.pods.len())).collect()
}

#[track_caller]
fn assert_pending(plan: &Plan, pods: usize, because: &str) {
    assert_eq!(plan.unschedulable.len(), pods, "{:?}", plan.unschedulable.first().map(|left| &left.reason));
    plan.unschedulable.iter().for_each(|left| assert!(left.reason.contains(because), "{}", left.reason));
}
