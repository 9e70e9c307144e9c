//! Shared GPUs, Nitro Enclaves, and the tenancy of reservations.

use std::sync::Arc;

use serde_json::{Value, json};
use tenon_api::labels::{self, CAPACITY_TYPE, INSTANCE_TYPE, NITRO_SANDBOX, TENANCY};
use tenon_api::{CapacityType, InstanceType, InstanceTypes, Offering, Reservation};
use tenon_planner::{Plan, Pool};

use crate::checker::assert_fault;
use crate::support::*;
use crate::{assert_pending, types};

const SLOTS: &str = "eks.amazonaws.com/nip-slots";

fn with_gpus(name: &str, model: &str, count: u32, price: f64) -> InstanceType {
    let hardware = json!({labels::GPU_MANUFACTURER: "nvidia", GPU_NAME: model, labels::GPU_COUNT: count.to_string()});
    let mut found = machine(name, 16, 64, price, hardware);
    found.capacity.set(GPU, parse(json!(count)));
    InstanceType { allocatable: found.capacity.clone(), exotic: true, ..found }
}

/// The pool, with the types of its class as they are.
fn declaring(annotations: Value, spec: Value) -> Pool {
    let gpus = [with_gpus("t.1", "t4", 1, 0.5), with_gpus("t.4", "t4", 4, 3.0), with_gpus("h.1", "h100", 1, 7.0)];
    let mut pool = pool_selling("default", spec, gpus.into());
    pool.object.metadata.annotations.extend(parse::<labels::Labels>(annotations));
    pool
}

fn sharing(annotations: Value, spec: Value) -> Cluster {
    let mut pool = declaring(annotations, spec);
    let declared = pool.object.gpu_sharing().ok().flatten().expect("the declaration is valid");
    pool.instance_types = Arc::new(declared.applied_to(&pool.instance_types));
    Cluster::with(vec![pool])
}

fn quarters() -> Value {
    json!({labels::GPU_REPLICAS: "4"})
}

fn sevenths() -> Value {
    json!({labels::MIG_LAYOUT: "1g.10gb", labels::MIG_STRATEGY: "mixed"})
}

fn one(resource: &str, rest: Value) -> Value {
    requesting(json!({resource: 1}), rest)
}

#[test]
fn eight_pods_that_each_want_a_quarter_get_two_gpus() {
    let mut cluster = sharing(quarters(), json!({}));
    cluster.deploy("web", 8, one(GPU, json!({"nodeSelector": {"nvidia.com/gpu.product": "Tesla-T4-SHARED"}})));
    let plan = cluster.plan();
    assert_eq!((types(&plan), plan.unschedulable.len()), (vec!["t.1", "t.1"], 0));
    assert!(plan.nodes[0].labels.keys().all(|key| !key.starts_with("nvidia.com/")));
}

#[test]
fn the_limit_counts_whole_gpus_whatever_the_shares_are_called() {
    for (is_renamed, resource) in [("false", GPU), ("true", "nvidia.com/gpu.shared")] {
        let mut cluster =
            sharing(merged(quarters(), json!({labels::GPU_RENAME: is_renamed})), json!({"limits": {GPU: 2}}));
        cluster.deploy("web", 10, one(resource, json!({})));
        assert_pending(&cluster.plan(), 2, "is at its limit: 0 of 2 nvidia.com/gpu is left");
    }
    let mut cluster = sharing(sevenths(), json!({"limits": {"nvidia.com/mig-1g.10gb": 7}}));
    cluster.deploy("web", 8, one("nvidia.com/mig-1g.10gb", json!({})));
    assert_pending(&cluster.plan(), 1, "is at its limit");
}

#[test]
fn a_type_that_cannot_take_the_layout_is_not_offered_and_the_pod_hears_why() {
    let mut cluster = sharing(sevenths(), json!({}));
    cluster.deploy("web", 7, one("nvidia.com/mig-1g.10gb", json!({})));
    cluster.deploy("old", 1, one("nvidia.com/mig-1g.10gb", json!({"nodeSelector": {GPU_NAME: "t4"}})));
    let plan = cluster.plan();
    assert_eq!(types(&plan), ["h.1"]);
    assert_pending(&plan, 1, "leaves out t.1, because its GPU, the t4, has no MIG; it leaves out 1 more");
    cluster.deploy("old", 1, one(GPU, json!({})));
    assert_pending(&cluster.plan(), 1, "room for 1 nvidia.com/gpu (it offers its GPUs as nvidia.com/mig-1g.10gb)");
}

#[test]
fn the_checker_goes_by_the_declaration() {
    let mut cluster = sharing(quarters(), json!({}));
    cluster.deploy("web", 4, one(GPU, json!({})));
    let plan = cluster.plan();
    let mut labelled = plan.clone();
    labelled.nodes[0].labels.insert("nvidia.com/gpu.replicas".into(), "4".into());
    assert_fault(&cluster, &labelled, "which is GPU feature discovery's to set");
    let instance_types = cluster.snapshot.pools()[0].instance_types.clone();
    for (annotations, fault) in [(json!({labels::GPU_REPLICAS: "2"}), "will not advertise"), (sevenths(), "has no MIG")]
    {
        let pool = Pool { instance_types: instance_types.clone(), ..declaring(annotations, json!({})) };
        cluster.snapshot.set_pools(vec![pool]);
        assert_fault(&cluster, &plan, fault);
    }
}

#[test]
fn only_a_type_that_supports_enclaves_gets_them_and_only_for_pods_that_ask() {
    let supported = |name, price, it: &str| machine(name, 4, 8, price, json!({NITRO_SANDBOX: it}));
    let all = vec![supported("plain", 0.1, "false"), supported("nitro", 0.2, "true")];
    let mut cluster = Cluster::with(vec![pool_selling("default", json!({}), all)]);
    let overlay = json!({"metadata": {"name": "slots"}, "spec": {"requirements": [], "capacity": {SLOTS: 2}}});
    cluster.snapshot.set_overlays(vec![parse(overlay)]);
    cluster.deploy("web", 1, cpu("1", json!({"nodeSelector": {INSTANCE_TYPE: "nitro"}})));
    assert!(cluster.plan().nodes[0].allocatable.get(SLOTS).is_zero());
    cluster.deploy("web", 3, one(SLOTS, json!({})));
    let mut plan = cluster.plan();
    assert_eq!(types(&plan), ["nitro", "nitro"]);
    assert!(plan.nodes.iter().flat_map(|node| node.options.iter()).all(|it| it.offering.instance_type == "nitro"));
    plan.nodes[0].choice.offering.instance_type = "plain".into();
    plan.nodes[0].options = [plan.nodes[0].choice.clone()].into();
    assert_fault(&cluster, &plan, "need Nitro Enclaves");
}

/// Has one free instance in each of these reservations, which are named for their tenancy.
fn with_reservations(ids: &[&str], spec: Value) -> Cluster {
    let mut reserved = machine("m.4", 4, 16, 0.2, json!({}));
    reserved.offerings.extend(ids.iter().map(|id| Offering {
        zone: "a".to_owned(),
        capacity_type: CapacityType::Reserved,
        price: 2e-8,
        available: true,
        reservation: Some(Box::new(Reservation { id: (*id).to_owned(), free: 1, ..Reservation::default() })),
    }));
    let types = InstanceTypes {
        types: vec![reserved],
        choices: parse(json!({TENANCY: ["default", "dedicated"]})),
        dedicated_reservations: ["dedicated".to_owned()].into(),
        ..InstanceTypes::default()
    };
    Cluster::with(vec![spreading(Some("off"), pool_of("default", spec, Arc::new(types)))])
}

/// Each node's tenancy and reservation.
fn tenancies(plan: &Plan) -> Vec<(&str, Option<&str>)> {
    crate::sorted(
        plan.nodes.iter().map(|node| (&*node.labels[TENANCY], node.choice.offering.reservation_id.as_deref())),
    )
}

#[test]
fn a_reservation_takes_only_nodes_of_its_tenancy() {
    let (both, dedicated) = (["dedicated", "default"], json!({TENANCY: "dedicated"}));
    let required = requiring(&[requirement(TENANCY, "In", &["dedicated"])]);
    for (spec, selector, tenancy) in [
        (json!({}), json!({}), "default"),
        (json!({}), dedicated.clone(), "dedicated"),
        (required.clone(), json!({}), "dedicated"),
        (json!({"template": {"metadata": {"labels": dedicated}}}), json!({}), "dedicated"),
    ] {
        let mut cluster = with_reservations(&both, spec);
        cluster.deploy("web", 2, cpu("3", json!({"nodeSelector": selector})));
        assert_eq!(tenancies(&cluster.plan()), [(tenancy, None), (tenancy, Some(tenancy))]);
    }
    let fixed_size = with_reservations(&both, merged(required, json!({"replicas": 1})));
    assert_eq!(tenancies(&fixed_size.plan()), [("dedicated", Some("dedicated"))]);
}

#[test]
fn pods_that_differ_in_tenancy_never_share_a_node_in_the_wrong_reservation() {
    let mut cluster = with_reservations(&["dedicated", "default"], json!({}));
    cluster.deploy("any", 3, cpu("1", json!({})));
    cluster.deploy("own", 2, cpu("1", json!({"nodeSelector": {TENANCY: "dedicated"}})));
    let mut plan = cluster.plan();
    assert_eq!(tenancies(&plan), [("dedicated", Some("dedicated")), ("default", Some("default"))]);
    plan.nodes.iter_mut().for_each(|node| drop(node.labels.insert(TENANCY.into(), "dedicated".into())));
    assert_fault(&cluster, &plan, "it has dedicated tenancy, and the reservation default has default");
}

#[test]
fn a_pod_hears_when_the_only_reservation_has_another_tenancy() {
    let mut cluster = with_reservations(&["dedicated"], requiring(&[requirement(CAPACITY_TYPE, "In", &["reserved"])]));
    cluster.deploy("web", 1, cpu("1", json!({})));
    assert_pending(&cluster.plan(), 1, "instance-tenancy, which would be default");
}
