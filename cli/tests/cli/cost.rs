//! The rows of `tenon cost`.
//!
//! With its disk of $1.60, an `m6i.large` costs $74.60 a month. Those made by `small` have 2 CPUs and 5 GiB, which
//! weigh 25: a CPU carries 40% of the price, and a GiB 4%.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::nodes::node;
use crate::{Run, edited, object, owned_by, plan_of, pod, tenon, with, workload};

const SOURCES: &str = "-f pool.yaml -f - --prices prices.csv";

pub fn cost(flags: &str, objects: &[Value]) -> Run {
    tenon(&format!("cost {SOURCES} {flags}"), json!(objects).to_string())
}

fn small(name: &str) -> Value {
    node(name, "m6i.large", &[("status.allocatable", "{cpu: 2, memory: 5Gi, pods: 20}")])
}

/// `key` is NAMESPACE/NAME.
fn on(node: &str, key: &str, requests: &str, changes: &[(&str, &str)]) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    let usual = [
        ("metadata.namespace", namespace),
        ("spec.nodeName", node),
        ("spec.containers.0.resources.requests", requests),
    ];
    with(pod(name, &usual), changes)
}

fn relabelled(mut node: Value, changes: &[(&str, Option<&str>)]) -> Value {
    let labels = node["metadata"]["labels"].as_object_mut().unwrap();
    for (key, value) in changes {
        match value {
            Some(value) => labels.insert((*key).to_owned(), json!(value)),
            None => labels.remove(*key),
        };
    }
    node
}

/// Each row as its kind, its name and its cost a month.
fn rows(report: &Value) -> Vec<String> {
    let describe = |row: &Value| {
        let name = row["name"].as_str().unwrap_or("-");
        format!("{} {name} {:.2}", row["kind"].as_str().unwrap(), row["costPerMonth"].as_f64().unwrap())
    };
    report["rows"].as_array().unwrap().iter().map(describe).collect()
}

fn report(flags: &str, objects: &[Value]) -> Value {
    cost(&format!("--obstacles 0 -o json {flags}"), objects).json()
}

pub fn noted(report: &Value, kind: &str) -> Value {
    let note = report["notes"].as_array().unwrap().iter().find(|note| note["kind"] == kind);
    note.map_or(Value::Null, |note| note["names"].clone())
}

/// Half of the node, a fifth and a twentieth.
fn one_node() -> Vec<Value> {
    vec![
        small("n1"),
        on("n1", "shop/web", "{cpu: 1, memory: 2.5Gi}", &[("metadata.labels.team", "front")]),
        on("n1", "data/etl", "{cpu: 500m}", &[]),
        on(
            "n1",
            "kube-system/logs-x",
            "{memory: 1.25Gi}",
            &[("metadata.ownerReferences", &owned_by("DaemonSet", "logs"))],
        ),
    ]
}

#[test]
fn a_nodes_full_price_is_shared_by_requests() {
    let expected = "\
Cost of 1 node: $0.1022 an hour, $74.60 a month
  NAMESPACE     PODS  CPU  MEMORY     HOUR   MONTH   SHARE
  shop             1    1   2.5Gi  $0.0511  $37.30   50.0%
  data             1  0.5   0.0Gi  $0.0204  $14.92   20.0%
  (DaemonSets)     1    0   1.2Gi  $0.0051   $3.73    5.0%
  (idle)              0.5   1.2Gi  $0.0256  $18.65   25.0%
  Total            3               $0.1022  $74.60  100.0%

A node's full price is shared by requests, with the weights cpu=10,memory=1,gpu=200.
";
    assert_eq!(cost("--obstacles 0", &one_node()).stdout, expected);
    assert_eq!(crate::yaml(&cost("--obstacles 0 -o yaml", &one_node()).stdout), report("--by namespace", &one_node()));
}

#[test]
fn the_weights_can_be_set() {
    let by_cpu = ["pods shop 37.30", "pods data 18.65", "daemonSets - 0.00", "idle - 18.65"];
    assert_eq!(rows(&report("--weights memory=0", &one_node())), by_cpu);
}

#[test]
fn a_label_is_the_pods_own_or_else_its_namespaces() {
    let mut objects = one_node();
    let without = report("--by label:team", &objects);
    assert_eq!(rows(&without), ["pods front 37.30", "unlabelled - 14.92", "daemonSets - 3.73", "idle - 18.65"]);
    assert_eq!(noted(&without, "unlabelled"), json!([]));
    objects.extend(["shop", "data"].map(|name| object("v1", "Namespace", name, &[("metadata.labels.team", "back")])));
    assert_eq!(rows(&report("--by label:team", &objects))[..2], ["pods front 37.30", "pods back 14.92"]);
}

#[test]
fn workloads_have_the_names_that_users_know() {
    let owned = |name: &str, kind: &str, owner: &str, changes: &[(&str, &str)]| {
        with(
            on("n1", &format!("a/{name}"), "{cpu: 100m}", &[("metadata.ownerReferences", &owned_by(kind, owner))]),
            changes,
        )
    };
    let child = |kind: &str, name: &str, owners: &str| {
        workload(kind, &[("metadata.name", name), ("metadata.namespace", "a"), ("metadata.ownerReferences", owners)])
    };
    let objects = [
        small("n1"),
        owned("1", "ReplicaSet", "web-abc", &[("metadata.labels.pod-template-hash", "abc")]),
        owned("2", "ReplicaSet", "web-def", &[("metadata.labels.pod-template-hash", "def")]),
        owned("3", "ReplicaSet", "api-1", &[]),
        child("ReplicaSet", "api-1", &owned_by("Deployment", "api")),
        owned("4", "Job", "backup-29979000", &[]),
        owned("5", "Job", "by-hand", &[]),
        child("Job", "by-hand", &owned_by("CronJob", "backup")),
        owned("6", "Job", "migrate-20301231", &[]),
        owned("7", "Job", "own-29979000", &[]),
        child("Job", "own-29979000", "[]"),
        owned("8", "DaemonSet", "logs", &[]),
        owned("static", "Node", "n1", &[]),
    ];
    let run = cost("--by workload --obstacles 0 -o json", &objects);
    let names = json!([
        "CronJob a/backup",
        "Deployment a/web",
        "Deployment a/api",
        "Job a/migrate-20301231",
        "Job a/own-29979000",
        "Pod a/static",
        "DaemonSet a/logs",
        null
    ]);
    assert_eq!(
        (json!(run.each("rows", "name")), json!(run.each("rows", "pods"))),
        (names, json!([2, 2, 1, 1, 1, 1, 1, 0]))
    );
}

#[test]
fn each_pool_has_its_own_idle_room_and_a_node_group_has_no_extras() {
    let of_group = [("karpenter.sh/nodepool", None), ("eks.amazonaws.com/nodegroup", Some("system"))];
    let mut objects = one_node();
    objects.extend([relabelled(small("g"), &of_group), on("g", "kube-system/dns", "{cpu: 1}", &[])]);
    let report = report("--by pool", &objects);
    let of_main = ["pods main 52.22", "daemonSets main 3.73", "idle main 18.65"];
    assert_eq!(
        rows(&report),
        [&of_main[..], &["pods node group system 29.20", "idle node group system 43.80"]].concat()
    );
    assert_eq!(noted(&report, "otherNodes"), json!(["g"]));
    let table = cost("--by pool --obstacles 0", &objects).stdout;
    let wholes: Vec<_> = table.lines().filter_map(|line| Some(line.split_once("% ")?.1.trim())).collect();
    assert_eq!(wholes, ["$74.60", "$73.00"], "{table}");
}

#[test]
fn a_gpu_weighs_as_much_as_twenty_cpus_however_it_is_sliced() {
    // 4 CPUs, 10 GiB and a GPU weigh 250, and the node costs $366.60.
    let with_gpus = |offered: &str, labels: &[(&str, Option<&str>)], asked: &str| {
        let room = format!("{{cpu: 4, memory: 10Gi, pods: 9, {offered}}}");
        let node = relabelled(node("n1", "m6i.2xlarge", &[("status.allocatable", &room)]), labels);
        rows(&report("--by namespace", &[node, on("n1", "ml/train", &format!("{{{asked}}}"), &[])]))
    };
    assert_eq!(with_gpus("nvidia.com/gpu: 1", &[], "nvidia.com/gpu: 1"), ["pods ml 293.28", "idle - 73.32"]);
    let half = ["pods ml 146.64", "idle - 219.96"];
    let one = [("karpenter.k8s.aws/instance-gpu-count", Some("1"))];
    assert_eq!(with_gpus("nvidia.com/gpu: 4", &one, "nvidia.com/gpu: 2"), half);
    let neuron = "aws.amazon.com/neuron: 1, aws.amazon.com/neuroncore: 2";
    assert_eq!(with_gpus(neuron, &[], "aws.amazon.com/neuroncore: 1"), half);
}

#[test]
fn an_overcommitted_node_costs_no_more_than_its_price() {
    let report =
        report("--by namespace", &[small("n1"), on("n1", "a/x", "{cpu: 3}", &[]), on("n1", "b/x", "{cpu: 1}", &[])]);
    assert_eq!(rows(&report), ["pods a 44.76", "pods b 14.92", "idle - 14.92"]);
    assert_eq!(noted(&report, "overcommittedNodes"), json!(["n1"]));
}

#[test]
fn whatever_is_not_charged_is_named() {
    let objects = [
        small("n1"),
        relabelled(small("spot"), &[("karpenter.sh/capacity-type", Some("spot"))]),
        on("spot", "a/unpriced", "{cpu: 1}", &[]),
        on("n1", "a/ending", "{cpu: 1}", &[("metadata.deletionTimestamp", "'2030-01-01T00:00:00Z'")]),
        on("n1", "a/modest", "{}", &[]),
        on("n1", "a/done", "{cpu: 1}", &[("status.phase", "Succeeded")]),
        on("gone", "a/lost", "{cpu: 1}", &[]),
        pod("waits", &[]),
    ];
    let report = report("--by namespace", &objects);
    assert_eq!(rows(&report), ["pods a 29.84", "idle - 44.76"]);
    assert_eq!([&report["rows"][0]["pods"], &report["rows"][0]["unpricedPods"]], [3, 1]);
    let table = cost("--obstacles 0", &objects).stdout;
    assert!(
        table.starts_with("Cost of 2 nodes: at least $0.1022 an hour, $74.60 a month, with no price for 1\n"),
        "{table}"
    );
    for (kind, name) in [
        ("unpricedNodes", "spot"),
        ("noRequests", "a/modest"),
        ("finishedPods", "a/done"),
        ("unknownNodes", "a/lost"),
        ("pendingPods", "default/waits"),
    ] {
        assert_eq!(noted(&report, kind), json!([name]));
        assert!(table.contains(&format!(": {name}.\n")), "{table}");
    }
    assert!(cost("--obstacles 0", &objects[1..3]).stdout.starts_with("Cost of 1 node: unknown"));
}

#[test]
fn manifests_alone_cost_what_their_plan_does() {
    let daemon = |name: &str, selector: &str| {
        let requests = ("spec.template.spec.containers.0.resources.requests", "{cpu: 100m}");
        workload("DaemonSet", &[("metadata.name", name), requests, ("spec.template.spec.nodeSelector", selector)])
    };
    let objects = [
        workload("Deployment", &[("spec.replicas", "2")]),
        daemon("logs", "{kubernetes.io/os: linux}"),
        daemon("drivers", "{gpu: any}"),
    ];
    let run = cost("--by workload --obstacles 0 -o json", &objects);
    assert_eq!(json!(run.each("rows", "name")), json!(["Deployment default/web", "DaemonSet default/logs", null]));
    assert_eq!(run.each("rows", "cpu")[..2], [2.0, 0.2]);
    assert_eq!(run.json()["total"]["costPerMonth"], 149.2);
    assert_eq!(noted(&run.json(), "planned"), json!(plan_of(&objects).each("nodes", "name")));

    let too_large = cost("-o json", &[pod("huge", &[("spec.containers.0.resources.requests.cpu", "99")])]);
    assert_eq!((too_large.status, noted(&too_large.json(), "pendingPods")), (3, json!(["default/huge"])));
}

#[test]
fn pending_pods_beside_nodes_are_costed_when_asked() {
    let objects = [small("n1"), on("n1", "a/x", "{cpu: 2}", &[]), pod("new", &[])];
    assert_eq!(rows(&report("--by namespace", &objects)), ["pods a 59.68", "idle - 14.92"]);
    // The new node is of the size that the first one shows.
    assert_eq!(rows(&report("--with-pending", &objects)), ["pods a 59.68", "pods default 29.84", "idle - 59.68"]);
}

#[test]
fn a_pools_fee_is_part_of_the_price() {
    let mut pool = edited("NodePool", &[]);
    pool["metadata"]["annotations"] = json!({"tenon.sh/node-fee-per-hour": "0.01"});
    assert_eq!(rows(&report("--by namespace", &[pool, small("n1")])), ["idle - 81.90"]);
}

pub fn committed(flags: &str, declared: &[Value], objects: &[Value]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    let dated = declared.iter().map(|one| with(one.clone(), &[("expires", "'2100-01-01'")]));
    std::fs::write(&file, Value::from_iter(dated).to_string()).unwrap();
    cost(&format!("{flags} --commitments {}", file.path().display()), objects)
}

pub fn reserved(instance_type: &str, count: u32, price: f64) -> Value {
    json!({"name": "ri", "kind": "ReservedInstances", "instanceType": instance_type, "count": count, "pricePerHour": price})
}

#[test]
fn a_commitment_is_spread_over_the_nodes_that_could_use_it() {
    let full = |node: &str| on(node, &format!("{node}/x"), "{cpu: 2, memory: 5Gi}", &[]);
    let in_b = relabelled(small("b"), &[("topology.kubernetes.io/zone", Some("us-east-1b"))]);
    let objects = [small("a"), in_b, full("a"), full("b")];
    let costs = |declared: &[Value]| rows(&committed("--obstacles 0 -o json", declared, &objects).json());
    // Each node is half covered: $0.03 and $0.05 an hour.
    assert_eq!(costs(&[reserved("m6i.large", 1, 0.06)]), ["pods a 60.00", "pods b 60.00", "idle - 0.00"]);
    // The node in its zone uses half of it, at $0.06. The plan covers half of the other node, at $0.04.
    let zonal = with(reserved("m6i.large", 2, 0.12), &[("zone", "us-east-1a")]);
    let plan = json!({"name": "sp", "kind": "ComputeSavingsPlan", "pricePerHour": 0.04, "discountPercent": 20});
    assert_eq!(costs(&[plan, zonal]), ["pods b 67.30", "pods a 45.40", "idle - 0.00", "unusedCommitment ri 43.80"]);
}

fn cells(csv: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect()
}

#[test]
fn text_never_becomes_a_formula_markup_or_a_terminal_command() {
    let texts = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "a;=1", "a,\"=b\"", "\t=1", "<script>\u{1b}[2J\u{9b}\n"];
    let mut objects = vec![small("n1")];
    for (index, text) in texts.iter().enumerate() {
        let mut pod = on("n1", "a/x", &format!("{{cpu: {}m}}", 100 - index), &[]);
        pod["metadata"]["name"] = json!(text);
        pod["metadata"]["labels"]["team"] = json!(text);
        objects.push(pod);
    }
    let names: Vec<String> =
        cells(&cost("--by label:team -o csv", &objects).stdout).iter().map(|row| row[1].to_owned()).collect();
    let guarded = [
        "'=1+1",
        "'+1",
        "'-1",
        "'@SUM(A1)",
        "' =1",
        "a;'=1",
        "a,\"=b\"",
        r"\t=1",
        r"<script>\u{1b}[2J\u{9b}\n",
        "(idle)",
    ];
    assert_eq!(names, guarded);

    // The last text also names a node that is an obstacle and has a note, and a pod that has a note.
    let mut marked = node(texts[8], "m6i.2xlarge", &[]);
    marked["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    objects.extend([marked, pod(texts[8], &[])]);
    for format in ["table", "json", "yaml", "csv", "html"] {
        let Run { stdout, stderr, .. } = cost(&format!("--by workload -o {format}"), &objects);
        assert!(stdout.contains("[2J") && stdout.contains("do-not-disrupt"), "{stdout}");
        assert!(!(stdout.clone() + &stderr).contains(|it: char| it.is_control() && it != '\n'), "{stdout}");
        assert_eq!(stdout.contains("<script"), format != "html", "{stdout}");
    }
}

#[test]
fn a_wrong_flag_is_refused_by_name() {
    for (flag, fault) in [
        ("--by team", "namespace, workload, pool or label:KEY"),
        ("--by label:", "like label:team"),
        ("--by label:team=shop", "no value"),
        ("--weights disk=1", "not cpu, memory or gpu"),
        ("--weights cpu=NaN", "cpu must be a number"),
        ("--weights cpu=1,cpu=2", "twice"),
        ("--weights cpu=0,memory=0", "above 0"),
        ("--weights 10", "like cpu=10"),
    ] {
        cost(flag, &one_node()).is_refused_with(fault);
    }
}

/// Reads a printed figure as a whole number of its last decimal.
fn units(figure: &str) -> u64 {
    figure.replace(['$', ',', '.', '%'], "").parse().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_printed_rows_add_up_to_the_price_of_the_nodes(
        are_large in prop::collection::vec(any::<bool>(), 1..6),
        pods in prop::collection::vec((0..6_usize, 0..9_u8, 0..1500_u32, 0..5000_u32, prop::bool::weighted(0.2)), 0..40),
        by in prop::sample::select(&["namespace", "workload", "pool", "label:team"][..]),
    ) {
        let types = are_large.iter().map(|is_large| if *is_large { "m6i.2xlarge" } else { "m6i.large" });
        let mut objects: Vec<Value> = types.enumerate().map(|(index, kind)| node(&format!("n{index}"), kind, &[])).collect();
        for (index, (node, team, cpu, memory, is_daemon)) in pods.into_iter().enumerate() {
            let owner = owned_by(if is_daemon { "DaemonSet" } else { "Job" }, &format!("w{}", index % 7));
            let changes = [("metadata.ownerReferences", &*owner), ("metadata.labels.team", &format!("t{}", team % 4))];
            let requests = format!("{{cpu: {cpu}m, memory: {memory}Mi}}");
            objects.push(on(&format!("n{node}"), &format!("s{team}/p{index}"), &requests, &changes));
        }
        let cents: u64 = are_large.iter().map(|is_large| if *is_large { 36_660 } else { 7_460 }).sum();
        let total = [(cents as f64 * 100.0 / 730.0).round() as u64, cents, 1000];

        let csv = cells(&cost(&format!("--by {by} --obstacles 0 -o csv"), &objects).stdout);
        prop_assert_eq!([7, 8, 9].map(|column| csv.iter().map(|row| units(&row[column])).sum::<u64>()), total);
        let table = cost(&format!("--by {by} --obstacles 0"), &objects).stdout;
        let figures = |line: &str| line.split(' ').filter(|word| word.contains(['$', '%'])).take(3).map(units).collect();
        let mut lines: Vec<Vec<u64>> = table.lines().filter(|line| line.contains('%')).map(figures).collect();
        prop_assert_eq!(lines.pop(), Some(total.to_vec()));
        prop_assert_eq!([0, 1, 2].map(|column| lines.iter().map(|line| line[column]).sum::<u64>()), total);
    }
}
