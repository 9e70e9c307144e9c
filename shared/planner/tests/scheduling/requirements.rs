//! Which pods count, and which labels and taints they accept.

use serde_json::{Value, json};
use tenon_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, NODE_POOL, ZONE};
use tenon_api::{CapacityType, k8s::Pod};
use tenon_planner::MinValuesPolicy;

use crate::support::*;
use crate::{assert_pending, cluster, node, on_existing, pods_of, types, zones};

fn terms(terms: &[&[Value]]) -> Value {
    let terms: Vec<_> = terms.iter().map(|expressions| json!({"matchExpressions": expressions})).collect();
    cpu("1", required("nodeAffinity", json!({"nodeSelectorTerms": terms})))
}

#[test]
fn a_pod_that_is_gated_untried_or_nominated_gets_no_node() {
    let mut cluster = cluster();
    cluster.add("gated", json!({"spec": cpu("1", json!({"schedulingGates": [{"name": "wait"}]}))}));
    cluster.add("nominated", json!({"spec": cpu("1", json!({})), "status": {"nominatedNodeName": "x"}}));
    let untried = Pod { unschedulable: false, ..cluster.template("untried", json!({})) };
    cluster.replicate(&untried, "untried", 1);
    let plan = cluster.plan();
    assert!(plan.nodes.is_empty() && plan.unschedulable.is_empty());
}

#[test]
fn a_label_that_the_pool_is_silent_on_is_absent() {
    let mut cluster = cluster();
    cluster.deploy("wants", 1, cpu("1", json!({"nodeSelector": {"team": "a"}})));
    cluster.deploy("avoids", 1, terms(&[&[requirement("team", "NotIn", &["a"])]]));
    let plan = cluster.plan();
    assert_pending(&plan, 1, "NodePool default cannot meet team In [a]: its nodes lack that label");
    assert_eq!(pods_of(&plan, "avoids").len(), 1);
}

#[test]
fn an_open_label_takes_the_value_that_each_node_s_pods_ask_for() {
    let mut cluster = Cluster::with(vec![pool("default", requiring(&[requirement("team", "Exists", &[])]))]);
    for team in ["a", "b", "c"] {
        cluster.deploy(team, 2, cpu("100m", json!({"nodeSelector": {"team": team}})));
    }
    let plan = cluster.plan();
    assert_eq!(plan.nodes.len(), 3);
    assert!(plan.nodes.iter().all(|node| node.pods.iter().all(|pod| pod.labels["app"] == node.labels["team"])));
}

#[test]
fn an_open_range_gets_a_value_within_it() {
    let mut cluster = Cluster::with(vec![pool("default", requiring(&[requirement("tier", "Gt", &["4"])]))]);
    cluster.deploy("web", 1, cpu("1", json!({})));
    assert_eq!(cluster.plan().nodes[0].labels["tier"], "5");
}

#[test]
fn not_in_accepts_types_that_lack_the_label() {
    let mut cluster = cluster();
    cluster.deploy("web", 1, terms(&[&[requirement(GPU_NAME, "NotIn", &["t4"])]]));
    assert_eq!(types(&cluster.plan()), ["c.1"]);
}

#[test]
fn bounds_intersect_and_reject_what_is_no_integer() {
    let bounds = [requirement(GENERATION, "Gt", &["4"]), requirement(GENERATION, "Lt", &["6"])];
    let mut cluster = Cluster::with(vec![pool("default", requiring(&bounds))]);
    cluster.deploy("web", 1, cpu("1", json!({})));
    cluster.deploy("gpu", 1, requesting(json!({GPU: 1}), json!({})));
    let plan = cluster.plan();
    assert!(plan.nodes[0].options.iter().all(|option| option.offering.instance_type.starts_with("c.")));
    assert_pending(&plan, 1, "no suitable instance type with room for 1 nvidia.com/gpu");
}

#[test]
fn one_offering_must_match_as_a_whole() {
    let mut only = machine("c.2", 2, 4, 0.1, json!({}));
    only.offerings[0].capacity_type = CapacityType::Spot;
    let mut cluster = Cluster::with(vec![pool_selling("default", json!({}), vec![only])]);
    cluster.deploy("web", 1, cpu("1", json!({"nodeSelector": {ZONE: "b", CAPACITY_TYPE: "spot"}})));
    assert_pending(&cluster.plan(), 1, "has no offering that is all of");
}

#[test]
fn deprecated_keys_stand_for_the_stable_ones() {
    let mut cluster = cluster();
    let old_keys = json!({"beta.kubernetes.io/arch": "arm64", "failure-domain.beta.kubernetes.io/zone": "c"});
    cluster.deploy("web", 1, cpu("1", json!({"nodeSelector": old_keys})));
    let plan = cluster.plan();
    assert_eq!((types(&plan), zones(&plan, "web").as_str()), (vec!["a.1"], "c"));
}

#[test]
fn a_selector_that_any_new_node_would_meet_is_met_by_one_launch() {
    let not_named = json!({"nodeSelectorTerms": [{"matchFields": [requirement("metadata.name", "NotIn", &["bad"])]}]});
    let cases = [
        terms(&[&[requirement(HOSTNAME, "NotIn", &["bad", ""])]]),
        terms(&[&[requirement(HOSTNAME, "Exists", &[]), requirement(HOSTNAME, "NotIn", &["bad"])]]),
        terms(&[&[requirement(HOSTNAME, "In", &["gone"])], &[requirement(ZONE, "In", &["b"])]]),
        terms(&[&[requirement("karpenter.sh/unheard-of", "DoesNotExist", &[]), requirement(ZONE, "In", &["b"])]]),
        cpu("1", required("nodeAffinity", not_named)),
        cpu(
            "1",
            json!({"nodeSelector": {"karpenter.sh/initialized": "true", "karpenter.sh/registered": "true", ZONE: "b"}}),
        ),
    ];
    for spec in cases {
        let mut cluster = cluster();
        cluster.snapshot.set_node(crate::node("bad", "a", 8));
        cluster.deploy("web", 1, spec);
        let plan = cluster.plan();
        assert_eq!((plan.nodes.len(), plan.existing.len()), (1, 0), "{:?}", plan.unschedulable);
        let launched = cluster.launch(&plan.nodes[0]);
        assert_eq!(crate::on_existing(&cluster.plan()), [(&*launched.name, 1)]);
    }
}

#[test]
fn a_pod_that_names_a_node_with_room_goes_there() {
    let mut cluster = cluster();
    cluster.snapshot.set_node(crate::node("named", "a", 1));
    cluster.deploy("web", 2, cpu("1", json!({"nodeSelector": {HOSTNAME: "named"}})));
    let plan = cluster.plan();
    assert_eq!((crate::on_existing(&plan), plan.nodes.len()), (vec![("named", 1)], 0));
    assert_pending(&plan, 1, "it asks for node named");
}

#[test]
fn pods_that_no_new_node_can_serve_are_told_why() {
    let by_name = json!({"nodeSelectorTerms": [{"matchFields": [requirement("metadata.name", "In", &["x"])]}]});
    let cases = [
        (cpu("1", json!({"nodeSelector": {HOSTNAME: "x"}})), "restricted label kubernetes.io/hostname"),
        (cpu("1", required("nodeAffinity", by_name)), "matchFields"),
        (terms(&[&[requirement(GENERATION, "Gt", &["many"])]]), "needs one whole number"),
        (terms(&[&[requirement(HOSTNAME, "In", &[""])]]), "no new node can meet"),
        (terms(&[&[requirement("karpenter.sh/initialized", "DoesNotExist", &[])]]), "it offers true"),
        (cpu("1", json!({"nodeSelector": {"karpenter.sh/unheard-of": "x"}})), "its nodes lack that label"),
        (terms(&[&[]]), "only empty terms"),
        (terms(&[&[requirement(ZONE, "In", &["a"]), requirement(ZONE, "In", &["b"])]]), "contradict each other"),
        (cpu("1", json!({"nodeSelector": {ZONE: "z"}})), "it offers a, b, c"),
        (
            cpu("1", json!({"resourceClaims": [{"name": "gpu"}]})),
            "must have either resourceClaimName or resourceClaimTemplateName",
        ),
        (cpu("17", json!({})), "the pod requests 17 cpu, and the most left after DaemonSets is 16"),
        (cpu("9E", json!({})), "large enough"),
    ];
    for (spec, because) in cases {
        let mut cluster = cluster();
        cluster.deploy("odd", 2, spec);
        cluster.deploy("web", 1, cpu("1", json!({})));
        let plan = cluster.plan();
        assert_pending(&plan, 2, because);
        assert_eq!(types(&plan), ["c.1"]);
    }
}

#[test]
fn a_pod_that_excludes_all_pools_is_not_reported() {
    let mut cluster = cluster();
    cluster.deploy("web", 1, terms(&[&[requirement(NODE_POOL, "DoesNotExist", &[])]]));
    let plan = cluster.plan();
    assert!(plan.nodes.is_empty() && plan.unschedulable.is_empty());
}

#[test]
fn required_terms_are_tried_in_order() {
    let mut cluster = cluster();
    let [nowhere, arm, amd] =
        [(ZONE, "z"), (ARCH, "arm64"), (ARCH, "amd64")].map(|(key, value)| [requirement(key, "In", &[value])]);
    cluster.deploy("web", 1, terms(&[&nowhere, &arm, &amd]));
    assert_eq!(types(&cluster.plan()), ["a.1"]);
}

#[test]
fn a_real_node_gets_no_benefit_of_the_doubt_for_a_well_known_label() {
    let mut cluster = cluster();
    cluster.snapshot.set_node(node("old", "a", 8));
    cluster.deploy("web", 1, cpu("1", json!({"nodeSelector": {ARCH: "amd64"}})));
    assert_eq!(types(&cluster.plan()), ["c.1"]);
}

fn with_min_values(wanted: u32) -> Cluster {
    let diverse = json!({"key": INSTANCE_TYPE, "operator": "Exists", "minValues": wanted});
    Cluster::with(vec![pool("default", requiring(&[diverse]))])
}

#[test]
fn a_pod_that_would_leave_too_few_types_opens_another_node() {
    for policy in [MinValuesPolicy::Strict, MinValuesPolicy::BestEffort] {
        let mut cluster = with_min_values(5);
        cluster.options.min_values = policy;
        cluster.deploy("web", 2, cpu("8", json!({})));
        let plan = cluster.plan();
        assert_eq!(types(&plan), ["c.8", "c.8"]);
        assert!(!plan.nodes[0].min_values_relaxed);
        assert!(plan.nodes[0].requirements.iter().any(|one| one.min_values == Some(5) && one.values.len() >= 5));
    }
}

#[test]
fn only_best_effort_lowers_min_values() {
    let mut cluster = with_min_values(5);
    cluster.deploy("big", 1, cpu("16", json!({})));
    assert_pending(&cluster.plan(), 1, "minValues (5 of node.kubernetes.io/instance-type)");
    cluster.options.min_values = MinValuesPolicy::BestEffort;
    assert!(cluster.plan().nodes[0].min_values_relaxed);
}

#[test]
fn taints_must_be_tolerated_and_comparisons_count() {
    let taints = json!({"template": {"spec": {"taints": [{"key": "sla", "value": "900", "effect": "NoSchedule"}]}}});
    let mut cluster = Cluster::with(vec![pool("default", taints)]);
    cluster.deploy("fussy", 1, cpu("1", json!({"tolerations": [{"key": "sla", "operator": "Gt", "value": "950"}]})));
    cluster.deploy("easy", 1, cpu("1", json!({"tolerations": [{"key": "sla", "operator": "Gt", "value": "800"}]})));
    let plan = cluster.plan();
    assert_pending(&plan, 1, "has the taint sla=900:NoSchedule");
    assert_eq!(pods_of(&plan, "easy").len(), 1);
}

#[test]
fn a_tainted_cordoned_or_leaving_node_offers_no_room() {
    let mut cluster = cluster();
    let [mut tainted, mut cordoned, mut leaving] = ["tainted", "cordoned", "leaving"].map(|name| node(name, "a", 8));
    tainted.taints = parse(json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]));
    (cordoned.cordoned, leaving.leaving) = (true, true);
    let unmanaged = tenon_planner::SnapshotNode { managed: None, ..node("unmanaged", "a", 1) };
    [tainted, cordoned, leaving, unmanaged].into_iter().for_each(|node| cluster.snapshot.set_node(node));
    cluster.deploy("web", 2, cpu("1", json!({})));
    let plan = cluster.plan();
    assert_eq!((on_existing(&plan), types(&plan)), (vec![("unmanaged", 1)], vec!["c.1"]));
}
