//! What `tenon cost` finds in the way of savings.
//!
//! A pod of one CPU on an `m6i.2xlarge` would fit an `m6i.large`, which costs $0.40 an hour or $292 a month less.

use serde_json::{Value, json};

use crate::cost::{committed, cost, noted, reserved};
use crate::nodes::{claim, node, running};
use crate::{edited, object, owned_by, with, workload};

const ONLY_LARGE: &str = "{key: node.kubernetes.io/instance-type, operator: In, values: [m6i.2xlarge]}";

fn large(name: &str) -> Value {
    node(name, "m6i.2xlarge", &[])
}

fn protected(mut object: Value) -> Value {
    object["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    object
}

fn budget(name: &str, app: &str, changes: &[(&str, &str)]) -> Value {
    let usual = [("spec.selector.matchLabels.app", app), ("spec.maxUnavailable", "0")];
    with(object("policy/v1", "PodDisruptionBudget", name, &usual), changes)
}

fn pool_of_large_nodes() -> Value {
    edited("NodePool", &[("spec.template.spec.requirements.1", ONLY_LARGE)])
}

/// Each finding that saves something, as its saving a month and its objects.
fn found_in(report: &Value) -> Vec<String> {
    let findings = report["savings"]["findings"].as_array().unwrap().iter();
    let describe = |finding: &Value| {
        let objects: Vec<_> =
            finding["obstacles"].as_array().unwrap().iter().map(|it| it["object"].as_str().unwrap()).collect();
        let saving = finding["savingPerMonth"].as_f64().filter(|saving| *saving > 0.0)?;
        Some(format!("{saving:.2} {}", objects.join(" + ")))
    };
    findings.filter_map(describe).collect()
}

fn found(objects: &[Value]) -> Vec<String> {
    found_in(&cost("-o json", objects).json())
}

#[test]
fn what_tenon_would_save_anyway_is_no_obstacles_doing() {
    let slow = edited("NodePool", &[("spec.disruption", "{consolidateAfter: 1h, budgets: [{nodes: '1'}]}")]);
    let young = claim(&[("status.nodeName", "n1"), ("status.lastPodEventTime", "'2030-01-01T00:00:00Z'")]);
    let lenient = budget("web", "web", &[("spec.maxUnavailable", "1")]);
    let report =
        cost("-o json --at 2030-01-01T00:01:00Z", &[slow, young, lenient, large("n1"), running("a", "n1", &[])]).json();
    assert_eq!((found_in(&report), &report["savings"]["unhinderedPerMonth"]), (vec![], &json!(292.0)));

    // The free node's pod joins the protected one, which then needs its large node.
    let neighbour = running("b", "m", &[("spec.containers.0.resources.requests.cpu", "6")]);
    let apart = [("metadata.ownerReferences", "[]")];
    let report = cost("-o json", &[large("n1"), large("m"), protected(running("a", "n1", &apart)), neighbour]).json();
    assert_eq!((found_in(&report), &report["savings"]["unhinderedPerMonth"]), (vec![], &json!(366.6)));
}

#[test]
fn each_blocker_is_named_and_priced() {
    let pod = || running("a", "n1", &[]);
    let pool = |disruption| edited("NodePool", &[("spec.disruption", disruption)]);
    let spent = [("spec.maxUnavailable", "5"), ("status.disruptionsAllowed", "0")];
    let lenient = |name| budget(name, "web", &[("spec.maxUnavailable", "1")]);
    for (changes, object, detail) in [
        (vec![budget("web", "web", &[])], "PodDisruptionBudget default/web", "allows no eviction"),
        (vec![budget("web", "web", &spent)], "PodDisruptionBudget default/web", "allows no eviction"),
        (
            vec![lenient("one"), lenient("two")],
            "PodDisruptionBudget default/one",
            "selects the same pods as default/two",
        ),
        (vec![protected(pod())], "ReplicaSet default/web-1", "has karpenter.sh/do-not-disrupt on a"),
        (vec![protected(large("n1"))], "Node n1", "is marked karpenter.sh/do-not-disrupt"),
        (
            vec![pool("{consolidationPolicy: WhenEmpty, consolidateAfter: 0s}")],
            "NodePool main",
            "has consolidationPolicy: WhenEmpty",
        ),
        (vec![pool("{consolidateAfter: Never}")], "NodePool main", "has consolidateAfter: Never"),
        (
            vec![pool("{consolidateAfter: 0s, budgets: [{nodes: '0'}]}")],
            "NodePool main",
            "has a disruption budget of 0 nodes",
        ),
    ] {
        let objects = [vec![large("n1"), pod()], changes].concat();
        assert_eq!(found(&objects), [format!("292.00 {object}")]);
        let table = cost("-o table", &objects).stdout;
        assert!(table.contains(&format!("  $292.00 a month\n    {object}: {detail}")), "{table}");
        assert!(table.contains("\n    on n1; new nodes would be m6i.large\n"), "{table}");
    }
}

#[test]
fn blockers_that_hold_the_same_node_are_priced_together() {
    let tiny = [
        ("metadata.labels.app", "db"),
        ("spec.containers.0.resources.requests.cpu", "100m"),
        ("metadata.ownerReferences", "[]"),
    ];
    let objects = [
        large("n1"),
        running("a", "n1", &[]),
        protected(running("b", "n1", &tiny)),
        budget("web", "web", &[]),
        budget("db", "db", &[]),
    ];
    assert_eq!(
        found(&objects),
        ["292.00 PodDisruptionBudget default/db + PodDisruptionBudget default/web + Pod default/b"]
    );
}

#[test]
fn a_freed_node_may_empty_into_another() {
    let other =
        [("spec.containers.0.resources.requests.cpu", "6"), ("metadata.ownerReferences", &owned_by("Job", "etl"))];
    let objects = [
        protected(large("n1")),
        protected(node("m", "m6i.large", &[])),
        running("a", "m", &[]),
        running("b", "n1", &other),
    ];
    assert_eq!(found(&objects), ["74.60 Node m"]);
}

#[test]
fn a_node_that_a_commitment_pays_for_saves_nothing() {
    let objects = [large("n1"), protected(running("a", "n1", &[]))];
    let report = committed("-o json", &[reserved("m6i.2xlarge", 1, 0.3)], &objects).json();
    assert_eq!(found_in(&report), [""; 0]);
    assert!(report["savings"]["findings"].to_string().contains("doNotDisruptPod"));
}

#[test]
fn a_narrow_requirement_is_named_and_priced() {
    let mut selecting = running("a", "n1", &[]);
    selecting["spec"]["nodeSelector"] = json!({"node.kubernetes.io/instance-type": "m6i.2xlarge"});
    let terms = format!("[{{matchExpressions: [{ONLY_LARGE}]}}]");
    let field = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
    for (objects, expected) in [
        (vec![pool_of_large_nodes(), running("a", "n1", &[])], "292.00 NodePool main"),
        (vec![selecting.clone()], "292.00 ReplicaSet default/web-1"),
        (vec![running("a", "n1", &[(field, &terms)])], "292.00 ReplicaSet default/web-1"),
        (vec![pool_of_large_nodes(), selecting], "292.00 NodePool main + ReplicaSet default/web-1"),
    ] {
        assert_eq!(found(&[vec![large("n1")], objects].concat()), [expected]);
    }
}

#[test]
fn a_requirement_is_not_blamed_for_what_a_blocker_costs() {
    let mut pod = protected(running("a", "n1", &[]));
    pod["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "us-east-1a"});
    let report = cost("-o json", &[large("n1"), pod]).json();
    assert_eq!(found_in(&report).len(), 1);
    assert_eq!(report["savings"]["findings"][0]["obstacles"][0]["kind"], "doNotDisruptPod");
}

#[test]
fn manifests_alone_show_a_narrow_requirement_in_every_format() {
    let objects = [pool_of_large_nodes(), workload("Deployment", &[])];
    let words = "NodePool main: requires node.kubernetes.io/instance-type In [m6i.2xlarge]";
    for (format, expected) in
        [("csv", format!("obstacle,{words},,,,,,,,,292.00\n")), ("html", format!("$292.00 a month</b><br>{words}"))]
    {
        let printed = cost(&format!("-o {format}"), &objects).stdout;
        assert!(printed.contains(&expected), "{printed}");
    }
}

#[test]
fn a_finding_names_the_nodes_of_today() {
    // Consolidation first moves the pod to a small node, which the report's reader has never seen.
    let report = cost("-o json", &[large("n1"), running("a", "n1", &[])]).json();
    assert_eq!(report["savings"]["findings"][0]["nodes"], json!(["n1"]));
}

#[test]
fn the_most_promising_are_priced_and_the_rest_are_counted() {
    let objects = [protected(node("a", "m6i.large", &[])), protected(large("b"))];
    let report = cost("-o json --obstacles 1", &objects).json();
    assert_eq!(found_in(&report), ["366.60 Node b"]);
    let rest = &report["savings"]["findings"][1];
    assert_eq!((&rest["nodes"], &rest["savingPerMonth"]), (&json!(["a"]), &Value::Null));
    assert_eq!(noted(&report, "untriedObstacles"), json!([]));
    assert_eq!(found(&objects), ["366.60 Node b", "74.60 Node a"]);
}

#[test]
fn a_saving_that_cannot_be_known_is_not_called_nothing() {
    let mut spot = protected(large("n1"));
    spot["metadata"]["labels"]["karpenter.sh/capacity-type"] = json!("spot");
    let table = cost("-o table", &[spot]).stdout;
    assert!(table.contains("The saving of 1 obstacle is unknown") && !table.contains("nothing to save"), "{table}");
}

#[test]
fn a_pool_that_was_assumed_is_no_obstacle() {
    let sized = with(large("n1"), &[("status.allocatable", "{cpu: 8, memory: 30Gi, pods: 50}")]);
    let objects = json!([sized, running("a", "n1", &[]), workload("Job", &[("spec.parallelism", "20")])]);
    let report = crate::tenon("cost -f - --with-pending -o json", objects.to_string()).json();
    assert_eq!(report["savings"]["findings"], json!([]));
    assert_eq!([noted(&report, "assumedPool"), noted(&report, "nothingToConsolidate")], [json!([]), json!([])]);
}

#[test]
fn a_node_whose_pool_is_not_in_the_input_is_sized_by_another_pool() {
    let report = crate::tenon("cost -f - -o json", json!([large("n1"), running("a", "n1", &[])]).to_string()).json();
    let has_room = |row: &Value| row["kind"] == "idle" && row["cpu"].as_f64() > Some(6.0);
    assert!(report["rows"].as_array().unwrap().iter().any(has_room), "{report}");
}

#[test]
fn with_no_node_at_all_there_is_no_advice_about_consolidation() {
    let too_large = crate::pod("a", &[("spec.containers.0.resources.requests.cpu", "5000")]);
    let report = crate::tenon("cost -f - -o json", too_large.to_string()).json();
    let kinds: Vec<_> = report["notes"].as_array().unwrap().iter().map(|note| &note["kind"]).collect();
    assert!(kinds.contains(&&json!("pendingPods")) && !kinds.contains(&&json!("nothingToConsolidate")), "{kinds:?}");
}
