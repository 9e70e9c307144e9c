//! Dynamic resource allocation in `tenon plan`, `tenon explain` and `tenon simulate`.

use serde_json::{Value, json};

use crate::{Run, object, tenon, with, workload};

const API: &str = "resource.k8s.io/v1";

fn run(command: &str, objects: &[Value]) -> Run {
    tenon(&format!("{command} -f pool.yaml -f -"), json!(objects).to_string())
}

fn template(terms: &str) -> Value {
    let requests = format!("[{{name: gpu, exactly: {terms}}}]");
    object(API, "ResourceClaimTemplate", "gpu", &[("spec.spec.devices.requests", &requests)])
}

fn web(replicas: &str) -> Value {
    let claims = "[{name: gpu, resourceClaimTemplateName: gpu}]";
    workload("Deployment", &[("spec.replicas", replicas), ("spec.template.spec.resourceClaims", claims)])
}

fn l4() -> Value {
    template(
        r#"{deviceClassName: gpu.nvidia.com, selectors: [{cel: {expression: "device.attributes['gpu.nvidia.com'].productName == 'NVIDIA L4'"}}]}"#,
    )
}

/// A node outside every pool, on which an FPGA driver has published two devices.
fn fpga_cluster() -> Vec<Value> {
    let labels = "{node.kubernetes.io/instance-type: m5.2xlarge}";
    let node = object("v1", "Node", "old", &[("metadata.labels", labels), ("spec.unschedulable", "true")]);
    let slice = "{driver: fpga.example.com, nodeName: old, pool: {name: old, resourceSliceCount: 1}, devices: [{name: a}, {name: b}]}";
    let class = object(
        API,
        "DeviceClass",
        "fpga",
        &[("spec.selectors", r#"[{cel: {expression: "device.driver == 'fpga.example.com'"}}]"#)],
    );
    vec![
        node,
        object(API, "ResourceSlice", "old", &[("spec", slice)]),
        class,
        template("{deviceClassName: fpga}"),
        web("3"),
    ]
}

#[test]
fn an_application_s_manifests_are_planned_with_the_drivers_usual_classes() {
    let plan = run("plan -o json", &[l4(), web("2")]);
    assert_eq!(plan.each("nodes", "instanceType"), ["g6.xlarge"; 2]);
    assert!(plan.stderr.contains("the input has no DeviceClass"), "{}", plan.stderr);
    assert!(run("explain pod web-0", &[l4(), web("1")]).stdout.contains("goes to a new node (g6.xlarge"));
}

#[test]
fn another_driver_s_devices_are_taken_from_the_input_s_nodes() {
    assert_eq!(run("plan -o json", &fpga_cluster()).each("nodes", "instanceType"), ["m5.2xlarge"; 2]);
}

#[test]
fn a_claim_that_cannot_be_met_is_explained() {
    let objects = [template("{deviceClassName: gpu.nvidia.com, count: 9}"), web("1")];
    assert_eq!(run("plan", &objects).status, 3);
    let explanation = run("explain pod web-0", &objects).stdout;
    assert!(explanation.contains("needs 9 of DeviceClass gpu.nvidia.com, and at most 8 match"), "{explanation}");
    assert!(run("explain pod web-0", &[web("1")]).stdout.contains("its ResourceClaimTemplate gpu does not exist"));
}

#[test]
fn an_older_api_or_a_value_of_the_wrong_type_is_refused() {
    run("plan", &[with(l4(), &[("apiVersion", "resource.k8s.io/v1beta1")])])
        .is_refused_with("expected resource.k8s.io/v1");
    run("plan", &[template("{deviceClassName: gpu.nvidia.com, count: two}")]).is_refused_with("count");
}

#[test]
fn a_story_s_pods_get_predicted_devices_and_those_of_the_input_s_nodes() {
    let directory = tempfile::tempdir().unwrap();
    let timeline = directory.path().join("timeline.csv");
    std::fs::write(&timeline, "seconds,action,workload,value\n300,scale,default/web,4\n900,end,,\n").unwrap();
    let efa = template("{deviceClassName: efa.networking.k8s.aws}");
    for (objects, launches) in [(vec![l4(), web("2")], 4), (vec![efa, web("2")], 4), (fpga_cluster(), 2)] {
        let story = run(&format!("simulate -o json --warm-up 0 --timeline {}", timeline.display()), &objects);
        assert_eq!((story.status, &story.json()["summary"]["launches"]), (0, &json!(launches)), "{}", story.stderr);
        assert_eq!(story.each("pods", "started").iter().filter(|time| time.is_number()).count(), 4);
    }
}

#[test]
fn under_the_assumed_class_a_claim_and_a_request_do_not_get_the_same_gpu() {
    let plain = crate::pod("plain", &[("spec.containers.0.resources.limits", "{nvidia.com/gpu: 1}")]);
    let plan = run("plan -o json", &[template("{deviceClassName: gpu.nvidia.com}"), web("1"), plain]);
    assert_eq!(plan.each("nodes", "name").len(), 2);
}

#[test]
fn a_running_node_with_a_missing_gpu_rules_out_its_type_for_a_day() {
    let requirements = "[{key: node.kubernetes.io/instance-type, operator: In, values: [g4dn.12xlarge]}]";
    let slice = "{driver: gpu.nvidia.com, nodeName: old, pool: {name: old, resourceSliceCount: 1}, \
        devices: [{name: one, attributes: {type: {string: gpu}}}]}";
    let objects = [
        crate::edited("EC2NodeClass", &[]),
        crate::edited("NodePool", &[("spec.template.spec.requirements", requirements)]),
        crate::nodes::node("old", "g4dn.12xlarge", &[]),
        object(API, "ResourceSlice", "old", &[("spec", slice), ("metadata.creationTimestamp", "2030-01-01T00:00:00Z")]),
        template("{deviceClassName: gpu.nvidia.com, count: 4}"),
        web("1"),
    ];
    let status_at = |time| tenon(&format!("plan -f - --at {time}"), json!(objects).to_string()).status;
    assert_eq!(["2030-01-01T23:00:00Z", "2030-01-02T01:00:00Z"].map(status_at), [3, 0]);
}
