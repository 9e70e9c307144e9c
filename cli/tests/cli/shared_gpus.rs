//! Pools that share their GPUs, with the real instance types.

use serde_json::{Value, json};

use crate::nodes::node;
use crate::{Run, edited, tenon, with, workload};

const QUARTERS: &str = "{tenon.sh/gpu-replicas: '4'}";
const BALANCED: &str = "{tenon.sh/mig-layout: '1g.5gb=2,2g.10gb=1,3g.20gb=1', tenon.sh/mig-strategy: mixed}";

fn pool(annotations: &str) -> Value {
    edited("NodePool", &[("metadata.annotations", annotations)])
}

fn web(replicas: &str, resource: &str, selector: &str) -> Value {
    let containers = format!("[{{name: main, resources: {{limits: {{nvidia.com/{resource}: 1}}}}}}]");
    let spec = [("spec.template.spec.containers", &*containers), ("spec.template.spec.nodeSelector", selector)];
    let unspread = ("spec.template.metadata.annotations", "{tenon.sh/spread: 'off'}");
    with(workload("Deployment", &[("spec.replicas", replicas), unspread]), &spec)
}

fn run(command: &str, objects: &[Value]) -> Run {
    tenon(&format!("{command} -f pool.yaml -f - -o json"), json!(objects).to_string())
}

/// A node with one T4, which Tenon launched when its pool declared quarters.
fn launched(advertised: u32) -> Value {
    let mut node = node("old", "g4dn.xlarge", &[]);
    for (key, value) in [("manufacturer", "nvidia"), ("name", "t4"), ("count", "1")] {
        node["metadata"]["labels"][format!("karpenter.k8s.aws/instance-gpu-{key}")] = json!(value);
    }
    let hash = serde_json::from_value::<tenon_api::NodePool>(pool("{}")).unwrap().template_hash();
    node["metadata"]["annotations"] = json!({"tenon.sh/gpu-replicas": "4", "tenon.sh/nodepool-hash": hash});
    node["status"]["allocatable"] = json!({"cpu": 3, "memory": "12Gi", "pods": 29, "nvidia.com/gpu": advertised});
    node
}

#[test]
fn eight_quarters_are_planned_onto_two_gpus() {
    let plan = run("plan", &[pool(QUARTERS), web("8", "gpu", "{nvidia.com/gpu.product: Tesla-T4-SHARED}")]);
    assert_eq!((plan.each("nodes", "instanceType"), plan.placed().len()), (vec![json!("g4dn.xlarge"); 2], 8));
    run("plan", &[pool("{tenon.sh/gpu-replicas: many}")]).is_refused_with("gpu-replicas]: \"many\" is not a whole");
}

#[test]
fn every_built_in_type_with_mig_is_known_by_its_gpu() {
    for (profile, family) in [
        ("1g.5gb", "p4d"),
        ("1g.20gb", "p4de"),
        ("1g.20gb", "p5"),
        ("1g.18gb", "p5en"),
        ("1g.23gb", "p6-b200"),
        ("1g.34gb", "p6-b300"),
        ("1g.24gb", "g7e"),
    ] {
        let declared = format!("{{tenon.sh/mig-layout: {profile}, tenon.sh/mig-strategy: single}}");
        let selector = format!("{{karpenter.k8s.aws/instance-family: {family}}}");
        let any_zone = with(pool(&declared), &[("spec.template.spec.requirements", "[]")]);
        let plan = run("plan", &[any_zone, web("4", "gpu", &selector)]);
        assert_eq!((plan.each("nodes", "pods").len(), plan.placed().len()), (1, 4), "{family}: {}", plan.stdout);
    }
}

#[test]
fn explain_says_why_a_type_is_left_out() {
    let objects = [pool(BALANCED), web("1", "mig-1g.5gb", "{karpenter.k8s.aws/instance-family: g5}")];
    let explained = run("explain pod web-0", &objects).stdout;
    assert!(explained.contains("because its GPU, the a10g, has no MIG"), "{explained}");
}

#[test]
fn a_running_node_counts_whole_gpus_and_teaches_other_pools_nothing() {
    let pods = web("8", "gpu", "{node.kubernetes.io/instance-type: g4dn.xlarge}");
    let limited = with(pool(QUARTERS), &[("spec.limits", "{nvidia.com/gpu: 2}")]);
    assert_eq!(run("plan", &[limited, launched(4), pods.clone()]).placed().len(), 4);
    let whole = with(pool("{}"), &[("metadata.name", "whole"), ("spec.weight", "10")]);
    assert_eq!(run("plan", &[pool(QUARTERS), whole, launched(4), pods]).each("nodes", "nodePool"), ["whole"; 4]);
}

#[test]
fn a_node_that_advertises_too_little_is_pointed_out() {
    let warning = "Node old: the Node offers 1 nvidia.com/gpu, where its pool declares 4 nvidia.com/gpu";
    assert!(run("plan", &[pool(QUARTERS), launched(1)]).stderr.contains(warning));
    assert!(!run("plan", &[pool(QUARTERS), launched(4)]).stderr.contains("the Node offers"));
}

#[test]
fn a_changed_or_removed_declaration_drifts_a_node() {
    for (declared, is_drifted) in [(QUARTERS, false), ("{tenon.sh/gpu-replicas: '2'}", true), ("{}", true)] {
        let explained = run("explain node old", &[pool(declared), launched(4), crate::nodes::running("a", "old", &[])]);
        assert_eq!(explained.stdout.contains("GPUs are not shared as"), is_drifted, "{}", explained.stdout);
    }
}

#[test]
fn simulated_nodes_advertise_what_their_pool_declares() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("timeline.csv");
    std::fs::write(&path, "seconds,action,workload,value\n600,end,,").unwrap();
    for (declared, resource, selector, instances) in [
        (QUARTERS, "gpu", "{nvidia.com/gpu.replicas: '4'}", 2),
        (BALANCED, "mig-3g.20gb", "{nvidia.com/mig.strategy: mixed}", 1),
    ] {
        let command = format!("simulate --warm-up 0 --timeline {}", path.display());
        let story = run(&command, &[pool(declared), web("8", resource, selector)]);
        assert_eq!(story.json()["instances"].as_array().unwrap().len(), instances);
        assert_eq!(story.each("pods", "started").iter().filter(|time| time.is_number()).count(), 8);
    }
}
