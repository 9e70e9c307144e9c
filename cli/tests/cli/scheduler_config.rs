//! `--scheduler-config` and `TENON_SCHEDULER_CONFIG`, and the settings that only a newer Karpenter takes.

use serde_json::{Value, json};

use crate::{Run, command, edited, object, owned_by, plan_of, pod, run, tenon, workload};

const FLAGS: &str = "-f pool.yaml -f - --prices prices.csv --scheduler-config spread-by-default.yaml";
const TINY: (&str, &str) = ("spec.template.spec.containers.0.resources.requests.cpu", "10m");

fn plan_spread(objects: &[Value]) -> Run {
    tenon(&format!("plan {FLAGS} -o json"), json!(objects).to_string())
}

fn with_variable(args: &str, config: &str, objects: &[Value]) -> Run {
    run(command(args).env("TENON_SCHEDULER_CONFIG", config), json!(objects).to_string())
}

#[test]
fn a_default_spreads_replicas_and_the_pods_of_a_service() {
    let nodes = |objects: &[Value]| plan_spread(objects).each("nodes", "name").len();
    for kind in ["Deployment", "StatefulSet", "ReplicaSet"] {
        let replicas = [workload(kind, &[("spec.replicas", "4"), TINY])];
        assert_eq!(nodes(&replicas), 4, "{kind}");
        assert!(plan_of(&replicas).each("nodes", "name").len() < 4);
    }
    let job = workload("Job", &[("spec.parallelism", "4"), TINY]);
    assert_eq!(nodes(std::slice::from_ref(&job)), 1);
    assert_eq!(nodes(&[job, object("v1", "Service", "web", &[("spec.selector.app", "web")])]), 4);
}

#[test]
fn a_controller_that_is_not_in_the_input_is_named() {
    let run = plan_spread(&[pod("web-0", &[("metadata.ownerReferences", &owned_by("ReplicaSet", "web"))])]);
    assert!(run.stderr.contains("not in the input: ReplicaSet default/web"), "{}", run.stderr);
}

#[test]
fn explain_names_the_default_that_keeps_a_pod_pending() {
    let config = "  podTopologySpread:\n    defaultConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]";
    let run = with_variable("explain pod web-0 -f pool.yaml -f -", config, &[workload("Deployment", &[])]);
    assert!(run.stdout.contains("rack") && run.stdout.contains("scheduler's default"), "{}{}", run.stdout, run.stderr);
}

#[test]
fn a_simulation_keeps_the_default() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("timeline.csv");
    std::fs::write(&path, "seconds,action,workload,value\n900,end,,\n").unwrap();
    for kind in ["Deployment", "StatefulSet"] {
        let changes = [("spec.replicas", "4"), ("spec.podManagementPolicy", "Parallel"), TINY];
        let args = format!("simulate {FLAGS} --timeline {} -o json", path.display());
        let run = tenon(&args, json!([workload(kind, &changes)]).to_string());
        assert_eq!(run.each("instances", "ended"), vec![Value::Null; 4], "{kind}");
    }
}

#[test]
fn a_bad_configuration_is_refused_with_its_field() {
    let constraints = |list: &str| format!("podTopologySpread: {{defaultConstraints: [{list}]}}");
    let one = |rest: &str| format!("{{topologyKey: zone, whenUnsatisfiable: DoNotSchedule, {rest}}}");
    let strategy = |fields: &str| format!("nodeResourcesFit: {{scoringStrategy: {{{fields}}}}}");
    let fine = one("maxSkew: 1");
    for (config, words) in [
        ("{".to_owned(), "is not one YAML or JSON document"),
        ("[]".to_owned(), "must be a map"),
        ("kind: KubeSchedulerConfiguration".to_owned(), "only the args of two plugins"),
        ("podTopologySpreads: {}".to_owned(), "unknown field `podTopologySpreads`"),
        (format!("# {}", "x".repeat(70_000)), "longer than the limit"),
        (constraints(&one("maxSkew: 0")), "defaultConstraints[0].maxSkew: must be at least 1"),
        (constraints(&one("maxSkew: 1, labelSelector: {}")), "[0].labelSelector: is not allowed"),
        (constraints(&one("maxSkew: 1, matchLabelKeys: [app]")), "[0].matchLabelKeys: does nothing"),
        (constraints(&fine.replace("zone", "a b")), "[0].topologyKey"),
        (constraints(&fine.replace("DoNotSchedule", "Never")), "[0].whenUnsatisfiable: unknown variant"),
        (constraints(&format!("{fine}, {fine}")), "[1]: has the topologyKey and whenUnsatisfiable of an earlier one"),
        (constraints(&[&*fine; 17].join(", ")), "more than the limit of 16"),
        (
            format!("podTopologySpread: {{defaultingType: System, defaultConstraints: [{fine}]}}"),
            "needs defaultingType",
        ),
        (strategy("type: RequestedToCapacityRatio"), "type: unknown variant"),
        (strategy("type: MostAllocated, resources: [{name: cpu, weight: 101}]"), "[0].weight: must be from 1 to 100"),
        (strategy("type: MostAllocated, resources: [{name: cpu}, {name: cpu}]"), "[1].name: is listed twice"),
    ] {
        let run = with_variable("plan -f pool.yaml -f -", &config, &[workload("Deployment", &[])]);
        run.is_refused_with("TENON_SCHEDULER_CONFIG is not valid");
        run.is_refused_with(words);
    }
    tenon("plan -f pool.yaml --scheduler-config -", "defaultConstraints: []").is_refused_with("unknown field");
}

#[test]
fn a_kubelet_expression_is_refused_as_such() {
    for (field, value) in
        [("maxPods", "'vcpus * 8'"), ("kubeReserved", "{cpu: 'vcpus * 30'}"), ("systemReserved", "{memory: max_pods}")]
    {
        let run = plan_of(&[edited("EC2NodeClass", &[(&format!("spec.kubelet.{field}"), value)])]);
        run.is_refused_with(&format!("spec.kubelet.{field}"));
        run.is_refused_with("takes a plain value and no CEL");
    }
}

#[test]
fn what_the_aws_cli_prints_for_a_cluster_without_a_configuration_is_the_default() {
    let run = with_variable("plan -f pool.yaml -f -", "null\n", &[workload("Deployment", &[])]);
    assert_eq!(run.status, 0, "{}", run.stderr);
}
