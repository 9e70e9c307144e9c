//! Nodes of a busy pool that are left to empty by themselves.

use tenon_api::k8s::DeletionCostSetter;
use tenon_api::labels::{POD_DELETION_COST, SCALE_IN_FIRST};

use super::*;

fn phased_out(world: &World) -> Vec<String> {
    let nodes = world.api.nodes().filter(|node| node.has_taint(&Taint::phase_out()));
    nodes.map(|node| node.metadata.name.clone()).collect()
}

fn marked(world: &World) -> Vec<String> {
    let pods = world.api.pods().filter(|pod| pod.deletion_cost_setter == DeletionCostSetter::Tenon && pod.is_live());
    pods.map(|pod| pod.key.name.clone()).collect()
}

/// Grows `web` by a node of four pods each minute, until some node is being phased out.
fn grow(sim: &Scenario, metadata: &Value) {
    allow_types(&mut sim.world(), &["c5.large"]);
    sim.world().set_spread(Some("off"));
    let spec = json!({"nodeSelector": {tenon_api::labels::ZONE: "us-east-1a"}});
    sim.world().deploy("web", 0, pod(450, &json!({"metadata": metadata, "spec": spec})));
    for nodes in 1..=5 {
        sim.world().scale("web", 4 * nodes);
        sim.run(minutes(1));
    }
    sim.until(SOON, |world| !phased_out(world).is_empty() && world.healthy_pods("web") == 20);
    sim.run(minutes(1));
}

fn has_no_trace(world: &World) -> bool {
    phased_out(world).is_empty() && marked(world).is_empty()
}

#[test]
fn a_scale_in_empties_the_phased_out_nodes_with_no_eviction() {
    in_every_style(|sim| {
        grow(sim, &json!({}));
        let nodes = phased_out(&sim.world());
        assert_eq!(marked(&sim.world()).len(), 4 * nodes.len());
        sim.world().scale("web", 20 - 4 * nodes.len());
        sim.until(minutes(10), |world| nodes.iter().all(|node| world.api.node(node).is_none()));
        assert_eq!(sim.world().counters.evictions, 0);
    });
}

#[test]
fn the_marks_come_off_when_the_pool_calms_down_though_every_process_has_died() {
    in_every_style(|sim| {
        grow(sim, &json!({}));
        assert!(!marked(&sim.world()).is_empty());
        sim.world().take_lambda_down(minutes(31));
        sim.until(minutes(35), has_no_trace);
    });
}

#[test]
fn the_marks_come_off_after_the_table_is_lost_and_during_a_pause() {
    in_every_style(|sim| {
        grow(sim, &json!({}));
        sim.world().take_lambda_down(minutes(1));
        sim.world().lose_table();
        sim.direct(Directive::PauseDisruption);
        sim.until(minutes(8), has_no_trace);
    });
}

#[test]
fn a_users_deletion_cost_is_never_changed() {
    in_style(Style::Watch, |sim| {
        grow(sim, &json!({"annotations": {POD_DELETION_COST: "0"}}));
        assert_eq!(sim.world().calls_of("mark_for_scale_in"), 0);
    });
    in_style(Style::Watch, |sim| {
        grow(sim, &json!({}));
        let name = marked(&sim.world()).remove(0);
        sim.world().api.edit(Kind::Pod, &name, &json!({"metadata": {"annotations": {POD_DELETION_COST: "7"}}}));
        sim.direct(Directive::PauseDisruption);
        sim.until(SOON, has_no_trace);
        let annotations = sim.world().api.read(Kind::Pod, &name, None).unwrap()["metadata"]["annotations"].clone();
        assert_eq!((&annotations[POD_DELETION_COST], &annotations[SCALE_IN_FIRST]), (&json!("7"), &Value::Null));
    });
}

#[test]
fn without_leave_to_patch_pods_it_asks_only_now_and_then() {
    in_style(Style::Watch, |sim| {
        sim.world().faults.pod_patches_refused = true;
        grow(sim, &json!({}));
        let before = sim.world().calls_of("mark_for_scale_in");
        // The refused calls are made again once in five minutes.
        sim.run(minutes(5));
        assert!(before > 0 && sim.world().calls_of("mark_for_scale_in") <= 2 * before);
    });
}

#[test]
fn the_pods_that_replace_evicted_ones_do_not_make_a_pool_busy() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.large"]);
        sim.world().set_spread(Some("off"));
        sim.world().set_budget("1");
        let spec = json!({"nodeSelector": {tenon_api::labels::ZONE: "us-east-1a"}});
        sim.world().deploy("web", 32, pod(450, &json!({"spec": spec})));
        sim.settles();
        sim.world().relabel_pool(Some("2"));
        sim.throughout(minutes(25), has_no_trace);
        assert!(sim.world().counters.evictions >= 32);
    });
}
