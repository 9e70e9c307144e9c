//! Disks that grow to fit the pods.

use serde_json::{Value, json};

use crate::nodes::{node, running};
use crate::{Run, edited, plan_of, pod, tenon, workload};

fn class(ceiling: &str) -> Value {
    edited("EC2NodeClass", &[("metadata.annotations", &format!("{{tenon.sh/max-disk-size: {ceiling}}}"))])
}

const STORAGE: &str = "spec.containers.0.resources.requests.ephemeral-storage";

fn with_pool(command: &str, objects: &[Value]) -> Run {
    tenon(&format!("{command} -f pool.yaml -f - --prices prices.csv"), json!(objects).to_string())
}

fn cents_a_month(hourly: &Value) -> f64 {
    (hourly.as_f64().unwrap() * 730.0 * 100.0).round()
}

fn grown_node() -> Value {
    let resources = |storage| format!("{{cpu: 2, memory: 7Gi, pods: 29, ephemeral-storage: {storage}}}");
    let mut node = node(
        "old",
        "m6i.large",
        &[("status.capacity", &resources("447Gi")), ("status.allocatable", &resources("401Gi"))],
    );
    node["metadata"]["labels"]["tenon.sh/grown-disk-gib"] = json!("448");
    node
}

#[test]
fn a_plan_shows_each_disk_and_its_price() {
    let objects = [class("1Ti"), pod("a", &[(STORAGE, "400Gi")]), pod("b", &[])];
    let nodes = plan_of(&objects).json()["nodes"].clone();
    let disks = nodes.as_array().unwrap().iter();
    let mut disks: Vec<_> =
        disks.map(|node| (node["diskGib"].as_u64(), cents_a_month(&node["extrasPerHour"]["disks"]))).collect();
    disks.sort_by_key(|(gib, _)| *gib);
    assert_eq!(disks, [(Some(20), 160.0), (Some(448), 3584.0)]);
    let table = with_pool("plan", &objects).stdout;
    assert!(table.contains(" DISK ") && table.contains(" 448Gi ") && table.contains("$37.44 a month"), "{table}");
    assert!(with_pool("explain pod a", &objects).stdout.contains("disk 448Gi"));
}

#[test]
fn without_a_ceiling_a_plan_says_nothing_of_disks() {
    assert_eq!(plan_of(&[pod("a", &[])]).json()["nodes"][0].get("diskGib"), None);
    assert!(!with_pool("plan", &[pod("a", &[])]).stdout.contains("DISK"));
}

#[test]
fn a_bad_ceiling_is_refused_and_a_low_one_is_named() {
    plan_of(&[class("huge")]).is_refused_with("tenon.sh/max-disk-size]: \"huge\" is not a size");
    let text = with_pool("explain pod a", &[class("300Gi"), pod("a", &[(STORAGE, "400Gi")])]).stdout;
    assert!(text.contains("tenon.sh/max-disk-size of the EC2NodeClass lets the disk grow only to 300Gi"), "{text}");
}

#[test]
fn a_grown_node_teaches_nothing_about_the_disk_of_its_type() {
    let large = [(STORAGE, "400Gi")];
    let plan = plan_of(&[class("1Ti"), grown_node(), running("a", "old", &large), pod("b", &[(STORAGE, "100Gi")])]);
    assert_eq!([plan.each("nodes", "diskGib"), plan.each("keep", "diskGib")], [[128], [448]]);
}

#[test]
fn a_node_whose_disk_is_no_longer_needed_is_replaced_though_the_ceiling_has_gone() {
    let plan = plan_of(&[grown_node(), running("a", "old", &[])]);
    assert_eq!(plan.each("nodes", "instanceType"), ["m6i.large"]);
    let extras = &plan.json()["clusterExtrasPerHour"];
    assert_eq!([&extras["before"], &extras["after"]].map(cents_a_month), [3584.0, 160.0]);
}

#[test]
fn the_cost_of_a_node_includes_its_grown_disk() {
    let objects = [class("1Ti"), grown_node(), running("a", "old", &[(STORAGE, "400Gi")])];
    let text = with_pool("cost", &objects).stdout;
    assert!(text.contains("$108.84"), "{text}");
}

#[test]
fn a_simulation_launches_and_bills_the_grown_disk() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("timeline.csv");
    std::fs::write(&path, "seconds,action,workload,value\n3600,end,,").unwrap();
    let web = workload("Deployment", &[(&format!("spec.template.{STORAGE}"), "400Gi")]);
    let run = with_pool(&format!("simulate --warm-up 0 -o json --timeline {}", path.display()), &[class("1Ti"), web]);
    assert_eq!(run.each("instances", "grownDiskGib"), [448]);
    assert_eq!(run.each("pods", "node"), run.each("instances", "name"));
    assert_eq!(run.json()["summary"]["extrasDollars"], 0.0491);
}

#[test]
fn neither_a_pool_nor_an_overlay_may_select_on_the_size_of_a_grown_disk() {
    let requirements = "[{key: tenon.sh/grown-disk-gib, operator: Exists}]";
    let overlay = [("spec.requirements", requirements), ("spec.priceAdjustment", "'+50%'")];
    for object in [
        edited("NodePool", &[("spec.template.spec.requirements", requirements)]),
        crate::object("karpenter.sh/v1alpha1", "NodeOverlay", "dear", &overlay),
    ] {
        let run = plan_of(&[class("1Ti"), object]);
        assert!(run.status == 2 && run.stderr.contains("grown-disk-gib is set by Tenon"), "{}", run.stderr);
    }
}

#[test]
fn a_spot_node_gives_up_an_unused_disk_however_few_types_its_pool_has() {
    let spot = "[{key: karpenter.sh/capacity-type, operator: In, values: [spot]}, \
        {key: node.kubernetes.io/instance-type, operator: In, values: [m6i.large]}]";
    let mut node = grown_node();
    node["metadata"]["labels"]["karpenter.sh/capacity-type"] = json!("spot");
    let pool = edited("NodePool", &[("spec.template.spec.requirements", spot)]);
    let objects = json!([class("1Ti"), pool, node, running("a", "old", &[])]);
    let plan = tenon("plan -f - -o json", objects.to_string()).json();
    assert_eq!(plan["nodes"][0]["diskGib"], 20, "{plan}");
}
