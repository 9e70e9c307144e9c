//! kube-scheduler's default spread constraints, and its scoring.

use serde_json::{Value, json};
use tenon_api::k8s::{ObjectKey, SelectorSource, SourceKind};
use tenon_api::labels::{HOSTNAME, ZONE};
use tenon_planner::check;

use crate::support::{Cluster, GPU, cpu, parse, requesting, selector, spread};
use crate::{cluster, node, on_existing, zones};

impl Cluster {
    fn configure(&mut self, config: Value) {
        self.snapshot.set_scheduler_config(config.to_string().parse().expect("the configuration is valid"));
    }

    fn spread_by_default(&mut self, key: &str, when: &str) {
        let constraint = json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": when});
        self.configure(json!({"podTopologySpread": {"defaultConstraints": [constraint]}}));
    }

    fn select(&mut self, kind: SourceKind, namespace: &str, name: &str, selector: Value) {
        self.snapshot.set_selector_source(SelectorSource::new(kind, ObjectKey::new(namespace, name), parse(selector)));
    }
}

fn spreading_over_zones() -> Cluster {
    let mut cluster = cluster();
    cluster.spread_by_default(ZONE, "DoNotSchedule");
    cluster
}

#[test]
fn a_default_reaches_the_pods_that_the_scheduler_gives_it_to() {
    let owner =
        |version: &str, kind: &str| json!([{"apiVersion": version, "kind": kind, "name": "web", "controller": true}]);
    let of_replica_set = || owner("apps/v1", "ReplicaSet");
    let own = spread(HOSTNAME, "other", json!({"whenUnsatisfiable": "ScheduleAnyway"}));
    for (owners, spec, source, namespace, is_spread) in [
        (of_replica_set(), json!({}), SourceKind::ReplicaSet, "default", true),
        (owner("apps/v1", "StatefulSet"), json!({}), SourceKind::StatefulSet, "default", true),
        (owner("v1", "ReplicationController"), json!({}), SourceKind::ReplicationController, "default", true),
        (owner("batch/v1", "Job"), json!({}), SourceKind::Service, "default", true),
        (json!([]), json!({}), SourceKind::Service, "default", true),
        (json!([]), json!({}), SourceKind::Service, "elsewhere", false),
        (owner("batch/v1", "Job"), json!({}), SourceKind::ReplicaSet, "default", false),
        (owner("apps.kruise.io/v1beta1", "StatefulSet"), json!({}), SourceKind::StatefulSet, "default", false),
        (of_replica_set(), own, SourceKind::ReplicaSet, "default", false),
        (of_replica_set(), json!({"schedulerName": "volcano"}), SourceKind::ReplicaSet, "default", false),
    ] {
        let mut cluster = spreading_over_zones();
        let mut pod = cluster.template("web", json!({"spec": cpu("100m", spec.clone())}));
        pod.owner = parse::<Vec<_>>(owners.clone()).pop().map(std::sync::Arc::new);
        cluster.replicate(&pod, "web", 3);
        cluster.select(source, namespace, "web", selector("web"));
        assert_eq!(zones(&cluster.plan(), "web") == "abc", is_spread, "{owners} {spec} {source:?} {namespace}");
    }
}

#[test]
fn the_order_of_pods_selectors_and_configuration_makes_no_difference() {
    let steps: [fn(&mut Cluster); 3] = [
        |cluster| cluster.deploy("web", 3, cpu("100m", json!({}))),
        |cluster| cluster.select(SourceKind::Service, "default", "web", selector("web")),
        |cluster| cluster.spread_by_default(ZONE, "DoNotSchedule"),
    ];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut cluster = cluster();
        order.into_iter().for_each(|step| steps[step](&mut cluster));
        assert_eq!(zones(&cluster.plan(), "web"), "abc");
        cluster.snapshot.remove_selector_source(SourceKind::Service, &ObjectKey::new("default", "web"));
        assert_eq!(cluster.plan().nodes.len(), 1);
    }
}

#[test]
fn a_default_counts_only_the_pods_that_the_service_and_the_controller_both_select() {
    let mut cluster = spreading_over_zones();
    cluster.snapshot.set_node(node("old", "a", 1));
    cluster.run_on("old", "web", 2, cpu("500m", json!({})));
    let new =
        cluster.template("web", json!({"metadata": {"labels": {"revision": "2"}}, "spec": cpu("100m", json!({}))}));
    cluster.replicate(&new, "new", 3);
    cluster.select(SourceKind::Service, "default", "web", selector("web"));
    assert!(!zones(&cluster.plan(), "web").contains('a'));
    let revision = json!({"matchExpressions": [{"key": "revision", "operator": "In", "values": ["2"]}]});
    cluster.select(SourceKind::ReplicaSet, "default", "web", revision);
    assert_eq!(zones(&cluster.plan(), "web"), "abc");
}

#[test]
fn the_checker_refuses_a_plan_that_breaks_a_hard_default_and_not_a_soft_one() {
    let mut cluster = cluster();
    for zone in ["a", "b", "c"] {
        let mut full = node(zone, zone, 0);
        full.allocatable = Default::default();
        cluster.snapshot.set_node(full);
    }
    cluster.deploy("web", 3, cpu("100m", json!({})));
    cluster.select(SourceKind::ReplicaSet, "default", "web", selector("web"));
    let packed = cluster.plan();
    assert_eq!(packed.nodes.len(), 1);
    cluster.spread_by_default(HOSTNAME, "ScheduleAnyway");
    assert_eq!(check(&cluster.snapshot, &packed, &cluster.options), []);
    assert_eq!(cluster.plan().nodes.len(), 3);
    cluster.spread_by_default(HOSTNAME, "DoNotSchedule");
    assert_ne!(check(&cluster.snapshot, &packed, &cluster.options), []);
}

#[test]
fn a_pod_is_expected_on_the_node_that_the_scoring_prefers() {
    let weight = |name: &str, weight: u32| json!({"name": name, "weight": weight});
    for (strategy, resources, gpus, expected) in [
        ("LeastAllocated", json!([]), 0, "empty"),
        ("MostAllocated", json!([weight("cpu", 9), weight("memory", 1)]), 0, "cpus"),
        ("MostAllocated", json!([weight("cpu", 1), weight("memory", 9)]), 0, "memory"),
        ("MostAllocated", json!([weight("cpu", 1), weight(GPU, 9)]), 0, "cpus"),
        ("MostAllocated", json!([weight("cpu", 1), weight(GPU, 9)]), 1, "gpus"),
    ] {
        let mut cluster = cluster();
        cluster.configure(json!({"nodeResourcesFit": {"scoringStrategy": {"type": strategy, "resources": resources}}}));
        let loads = [
            ("cpus", json!({"cpu": 6})),
            ("empty", json!({"cpu": "100m"})),
            ("gpus", json!({"cpu": 2, GPU: 2})),
            ("memory", json!({"memory": "48Gi"})),
        ];
        for (name, load) in loads {
            let mut node = node(name, "a", 8);
            node.allocatable.set(GPU, parse(json!(4)));
            cluster.snapshot.set_node(node);
            cluster.run_on(name, "load", 1, requesting(load, json!({})));
        }
        cluster.deploy("web", 2, requesting(json!({"cpu": "100m", GPU: gpus}), json!({})));
        assert_eq!(on_existing(&cluster.plan()), [(expected, 2)], "{strategy} {resources}");
    }
}
