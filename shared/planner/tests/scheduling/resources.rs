//! Requests, DaemonSets and host ports.

use serde_json::{Value, json};
use tenon_api::k8s::{ObjectKey, Pod};
use tenon_api::labels::{ARCH, INITIALIZED, ZONE};

use crate::support::*;
use crate::{assert_pending, cluster, node, on_existing, pods_of, types, zones};

fn cpus_for(manifest: Value) -> String {
    let mut cluster = cluster();
    cluster.add("web", manifest);
    cluster.plan().nodes[0].requests.get("cpu").to_string()
}

fn container(cpu: u32, restart_policy: &str) -> Value {
    json!({"name": "main", "resources": {"requests": {"cpu": cpu}}, "restartPolicy": restart_policy})
}

#[test]
fn an_init_container_adds_to_the_sidecars_before_it() {
    let with_init = |init: [Value; 2]| cpus_for(json!({"spec": cpu("1", json!({"initContainers": init}))}));
    assert_eq!(with_init([container(1, "Always"), container(3, "")]), "4");
    assert_eq!(with_init([container(3, ""), container(1, "Always")]), "3");
}

#[test]
fn pod_level_requests_replace_the_containers_and_overhead_is_added() {
    let spec = cpu("1", json!({"resources": {"requests": {"cpu": 2}}, "overhead": {"cpu": "250m"}}));
    assert_eq!(cpus_for(json!({"spec": spec})), "2250m");
}

#[test]
fn a_resize_counts_at_the_larger_size_until_it_is_applied() {
    assert_eq!(
        cpus_for(json!({"spec": cpu("2", json!({})), "status": {"containerStatuses": [container(4, "")]}})),
        "4"
    );
}

#[test]
fn a_daemon_set_without_pods_is_charged_its_limits() {
    let mut cluster = cluster();
    cluster.daemon_set("logs", json!({"containers": [{"resources": {"limits": {"cpu": 1}}}]}));
    cluster.deploy("web", 1, cpu("2", json!({})));
    assert_eq!(types(&cluster.plan()), ["c.4"]);
}

#[test]
fn a_daemon_set_is_modelled_by_its_newest_pod_without_that_pod_s_node() {
    let mut cluster = cluster();
    cluster.daemon_set("logs", cpu("0", json!({})));
    let own_node = json!({"nodeSelectorTerms": [{"matchFields": [requirement("metadata.name", "In", &["old"])]}]});
    let spec = cpu("1", merged(required("nodeAffinity", own_node), json!({"nodeName": "old"})));
    let owner = Some(parse(json!({"kind": "DaemonSet", "name": "logs", "controller": true})));
    let daemon = Pod { owner, ..cluster.template("logs", json!({"spec": spec})) };
    cluster.replicate(&daemon, "logs", 1);
    cluster.deploy("web", 1, cpu("2", json!({})));
    assert_eq!(types(&cluster.plan()), ["c.4"]);
    cluster.snapshot.remove_pod(&ObjectKey::new("default", "logs-0"));
    assert_eq!(types(&cluster.plan()), ["c.2"]);
}

#[test]
fn only_the_offerings_that_a_daemon_selects_pay_for_it() {
    let mut cluster = cluster();
    cluster.daemon_set("arm", cpu("1", json!({"nodeSelector": {ARCH: "arm64", INITIALIZED: "true"}})));
    cluster.daemon_set("zonal", cpu("1", json!({"nodeSelector": {ZONE: "a"}})));
    cluster.deploy("amd", 1, cpu("2", json!({"nodeSelector": {ARCH: "amd64"}})));
    cluster.deploy("arm", 1, cpu("2", json!({"nodeSelector": {ARCH: "arm64"}})));
    let plan = cluster.plan();
    assert_eq!((types(&plan), zones(&plan, "amd").as_str()), (vec!["a.4", "c.2"], "b"));
}

#[test]
fn a_daemon_that_the_pool_s_taints_keep_off_is_not_charged() {
    let taints = json!({"template": {"spec": {"taints": [{"key": "mine", "effect": "NoSchedule"}]}}});
    let mut cluster = Cluster::with(vec![pool("default", taints)]);
    cluster.daemon_set("logs", cpu("1", json!({})));
    cluster.deploy("web", 1, cpu("2", json!({"tolerations": [{"operator": "Exists"}]})));
    assert_eq!(types(&cluster.plan()), ["c.2"]);
}

#[test]
fn daemons_take_pod_slots() {
    let mut small = machine("c.8", 8, 16, 0.1, json!({}));
    small.allocatable.set("pods", parse(json!(11)));
    let mut cluster = Cluster::with(vec![pool_selling("default", json!({}), vec![small])]);
    (0..10).for_each(|index| cluster.daemon_set(&format!("d{index}"), json!({})));
    cluster.deploy("web", 3, cpu("10m", json!({})));
    assert_eq!(cluster.plan().nodes.len(), 3);
}

#[test]
fn an_existing_node_keeps_room_for_daemons_that_have_not_come() {
    let mut cluster = cluster();
    cluster.snapshot.set_node(node("old", "a", 4));
    cluster.daemon_set("logs", cpu("1", json!({})));
    cluster.deploy("web", 4, cpu("1", json!({})));
    assert_eq!(on_existing(&cluster.plan()), [("old", 3)]);
}

#[test]
fn a_terminating_pod_holds_its_room_and_a_finished_one_does_not() {
    let mut cluster = cluster();
    cluster.snapshot.set_node(node("old", "a", 4));
    let on_old = cpu("2", json!({"nodeName": "old"}));
    cluster.add("ending", json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}, "spec": on_old}));
    cluster.add("done", json!({"spec": on_old, "status": {"phase": "Succeeded"}}));
    cluster.deploy("web", 4, cpu("1", json!({})));
    assert_eq!(on_existing(&cluster.plan()), [("old", 2)]);
}

#[test]
fn ordinary_pods_use_a_gpu_node_s_spare_room_but_never_cause_one() {
    let mut types_for_sale = machines();
    types_for_sale
        .iter_mut()
        .filter(|one| one.exotic)
        .flat_map(|one| &mut one.offerings)
        .for_each(|one| one.price = 0.01);
    let mut cluster = Cluster::with(vec![pool_selling("default", json!({}), types_for_sale)]);
    cluster.deploy("train", 1, requesting(json!({"cpu": 1, GPU: 1}), json!({})));
    cluster.deploy("web", 7, cpu("1", json!({})));
    let plan = cluster.plan();
    assert_eq!(types(&plan), ["c.4", "g.4"]);
    assert!(!pods_of(&plan, "train")[0].hold, "its device plugin must be able to start");
}

#[test]
fn any_number_of_extended_resources_is_respected() {
    let names: Vec<String> = (0..9).map(|index| format!("example.com/r{index}")).collect();
    let mut rich = machine("c.8", 8, 16, 0.1, json!({}));
    names.iter().for_each(|name| rich.allocatable.set(name, parse(json!(1))));
    let mut cluster = Cluster::with(vec![pool_selling("default", json!({}), vec![rich])]);
    names
        .iter()
        .enumerate()
        .for_each(|(index, name)| cluster.deploy(&format!("r{index}"), 2, requesting(json!({name: 1}), json!({}))));
    let plan = cluster.plan();
    assert_eq!((plan.nodes.len(), plan.unschedulable.len()), (2, 0));
}

fn port(ip: &str, protocol: &str) -> Value {
    json!({"containers": [{"ports": [{"hostPort": 80, "hostIP": ip, "protocol": protocol}]}]})
}

#[test]
fn host_ports_clash_on_a_shared_address_and_protocol() {
    let cases = [("0.0.0.0", "TCP", 2), ("10.0.0.1", "TCP", 2), ("10.0.0.2", "TCP", 1), ("0.0.0.0", "UDP", 1)];
    for (ip, protocol, nodes) in cases {
        let mut cluster = cluster();
        cluster.deploy("first", 1, port("10.0.0.1", "TCP"));
        cluster.deploy("second", 1, port(ip, protocol));
        assert_eq!(cluster.plan().nodes.len(), nodes, "{ip} {protocol}");
    }
}

#[test]
fn a_sidecar_s_port_counts_on_an_existing_node() {
    let mut cluster = cluster();
    cluster.snapshot.set_node(node("old", "a", 4));
    cluster.deploy("web", 2, json!({"initContainers": [{"restartPolicy": "Always", "ports": [{"hostPort": 80}]}]}));
    let plan = cluster.plan();
    assert_eq!((on_existing(&plan), plan.nodes.len()), (vec![("old", 1)], 1));
}

#[test]
fn a_daemon_s_port_is_taken_even_before_its_pod_comes() {
    let mut cluster = cluster();
    cluster.snapshot.set_node(node("booting", "a", 4));
    cluster.daemon_set("ingress", port("", ""));
    cluster.deploy("web", 1, port("", ""));
    assert_pending(&cluster.plan(), 1, "runs a DaemonSet that takes the pod's host port 80/TCP");
}
