//! Pools whose GPUs NVIDIA's software shares, whether or not it is set up as they declare.

use tenon_api::labels::{GPU_RENAME, GPU_REPLICAS};
use tenon_simulator::faults::Fault;
use tenon_simulator::manifests::PLUGIN_CONFIG;

use super::*;

const GPU: &str = "nvidia.com/gpu";
const SHARE: &str = "nvidia.com/gpu.shared";
const CONFIG: &str = "shared";

fn replicas(count: &str) -> Value {
    json!({GPU_REPLICAS: count})
}

fn renamed() -> Value {
    json!({GPU_REPLICAS: "4", GPU_RENAME: "true"})
}

fn select_config(world: &mut World, pool: &str, name: &str) {
    let template = json!({"metadata": {"labels": {PLUGIN_CONFIG: name}}});
    world.api.edit(Kind::NodePool, pool, &json!({"spec": {"template": template}}));
}

fn declare(world: &mut World, declared: &Value, configured: &Value) {
    world.api.edit(Kind::NodePool, POOL, &json!({"metadata": {"annotations": declared}}));
    world.set_spread(Some("off"));
    select_config(world, POOL, CONFIG);
    world.configure_gpus(CONFIG, configured);
}

fn wanting(resource: &str, selector: Value) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {resource: "1"}}});
    json!({"spec": {"containers": [container], "nodeSelector": selector}})
}

/// Pods that each want a quarter of a GPU.
fn serve_quarters(sim: &Scenario, pods: usize) {
    declare(&mut sim.world(), &replicas("4"), &replicas("4"));
    sim.world().deploy("web", pods, wanting(GPU, json!({})));
    sim.settles();
}

#[test]
fn eight_quarters_get_two_gpus_though_the_nodes_first_advertise_whole_ones() {
    for (sharing, resource, product) in [(replicas("4"), GPU, "Tesla-T4-SHARED"), (renamed(), SHARE, "Tesla-T4")] {
        in_every_style(|sim| {
            declare(&mut sim.world(), &sharing, &sharing);
            sim.world().plugins.gpu_setups[0].delay = minutes(3);
            sim.world().deploy("web", 8, wanting(resource, json!({"nvidia.com/gpu.product": product})));
            sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/AwaitingSharedGPUs"));
            sim.settles();
            assert_eq!(sim.launches_and_terminations(), (2, 0));
            assert!(sim.world().table.claims.values().all(|claim| !claim["labels"].to_string().contains("com/gpu.")));
        });
    }
}

#[test]
fn a_crash_around_any_write_still_buys_two_gpus() {
    let story = |fault: Option<(usize, Fault)>| {
        let witness = Witness(Style::Economy, Journal::new(Detail::Everything));
        let sim = Scenario::new(witness.0, witness.1.clone());
        sim.world().faults.at_number.extend(fault);
        serve_quarters(&sim, 8);
        assert_eq!(sim.launches_and_terminations(), (2, 0), "{fault:?}");
        sim.world().counters.calls.clone()
    };
    let calls = story(None);
    let writes = calls.iter().enumerate().filter(|(_, (_, access))| *access == tenon_simulator::calls::Access::Write);
    for (number, _) in writes {
        story(Some((number, Fault::CrashBefore)));
        story(Some((number, Fault::CrashAfter)));
    }
}

#[test]
fn running_nodes_count_as_whole_gpus_against_the_limit_even_after_the_table_is_lost() {
    in_every_style(|sim| {
        declare(&mut sim.world(), &renamed(), &renamed());
        sim.world().edit_pool(&json!({"limits": {GPU: "2"}}));
        sim.world().deploy("web", 4, wanting(SHARE, json!({})));
        sim.settles();
        sim.world().lose_table();
        sim.run(minutes(5));
        sim.world().scale("web", 12);
        sim.run(minutes(10));
        assert_eq!(sim.world().healthy_pods("web"), 8);
        assert_eq!(sim.launches_and_terminations(), (2, 0));
    });
}

#[test]
fn shares_are_consolidated_onto_fewer_gpus() {
    in_every_style(|sim| {
        serve_quarters(sim, 8);
        for node in [NODE, "ip-10-0-0-2"] {
            let doomed: Vec<_> = sim.world().api.pods_on(node).take(2).map(|pod| pod.key.to_string()).collect();
            doomed.iter().for_each(|pod| sim.world().api.remove(Kind::Pod, pod));
        }
        sim.world().scale("web", 4);
        consolidate(&mut sim.world());
        sim.until(minutes(30), |world| world.counters.terminations == 1);
        sim.settles();
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((2, 1), 2));
    });
}

#[test]
fn a_shared_pool_and_a_whole_one_learn_nothing_wrong_from_each_other() {
    in_every_style(|sim| {
        serve_quarters(sim, 4);
        sim.world().add_pool("whole", POOL, &json!({}));
        select_config(&mut sim.world(), "whole", "whole");
        sim.world().configure_gpus("whole", &json!({}));
        sim.world().deploy("training", 2, wanting(GPU, json!({PLUGIN_CONFIG: "whole"})));
        sim.until(SOON, |world| world.counters.launches > 1);
        sim.run(seconds(5));
        assert_eq!(sim.world().counters.launches, 3, "each pod has a node from the first plan");
        sim.settles();
        sim.world().deploy("more", 4, wanting(GPU, json!({PLUGIN_CONFIG: CONFIG})));
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (4, 0));
    });
}

#[test]
fn a_plugin_that_does_not_share_shows_as_the_cause_and_its_mending_ends_the_pause() {
    in_every_style(|sim| {
        declare(&mut sim.world(), &replicas("4"), &json!({}));
        sim.world().deploy("web", 8, wanting(GPU, json!({})));
        sim.run(minutes(55));
        let cause = "the Node offers 1 nvidia.com/gpu, where its pool declares 4 nvidia.com/gpu";
        assert_eq!(sim.launches_and_terminations(), (2, 0));
        assert!(first_claim_is(&sim.world(), "Initialized", "Unknown/SharedGPUsMissing"));
        assert!(sim.world().message_of_pool(POOL, "NodeRegistrationHealthy").contains(cause));
        assert!(sim.has_told_pod(&[cause]) && sim.world().has_told("SharedGPUsMissing"));
        sim.world().configure_gpus(CONFIG, &replicas("4"));
        sim.settles();
        assert!(sim.world().pool_is("NodeRegistrationHealthy", "True"));
        assert_eq!(sim.launches_and_terminations(), (2, 0));
    });
}

#[test]
fn nodes_that_never_offer_the_resource_become_rare_until_the_declaration_is_mended() {
    in_style(Style::Economy, |sim| {
        declare(&mut sim.world(), &renamed(), &replicas("4"));
        sim.world().deploy("web", 4, wanting(SHARE, json!({})));
        sim.run(minutes(6 * 60));
        assert_eq!(sim.launches_and_terminations(), (4, 4));
        sim.world().scale("web", 0);
        sim.world().annotate_pool(GPU_RENAME, None);
        sim.world().deploy("mended", 4, wanting(GPU, json!({})));
        sim.until(SOON, |world| world.healthy_pods("mended") == 4);
    });
}

#[test]
fn a_pool_that_selected_the_wrong_configuration_gets_new_nodes_once_it_is_mended() {
    in_every_style(|sim| {
        declare(&mut sim.world(), &replicas("4"), &json!({}));
        sim.world().deploy("web", 4, wanting(GPU, json!({})));
        sim.run(minutes(10));
        assert_eq!(sim.world().healthy_pods("web"), 1);
        sim.world().configure_gpus("right", &replicas("4"));
        select_config(&mut sim.world(), POOL, "right");
        sim.until(SOON, |world| world.healthy_pods("web") == 4);
        sim.settles();
        assert!(!sim.world().is_running(FIRST) && sim.world().counters.launches <= 3);
    });
}

#[test]
fn a_node_waits_for_feature_discovery_only_if_its_pods_select_a_label() {
    for (selector, state) in [(json!({}), "True"), (json!({"nvidia.com/gpu.replicas": "4"}), "Unknown/AwaitingShared")]
    {
        in_every_style(|sim| {
            declare(&mut sim.world(), &replicas("4"), &replicas("4"));
            sim.world().plugins.gpu_setups[0].has_feature_discovery = false;
            sim.world().deploy("web", 4, wanting(GPU, selector.clone()));
            sim.run(minutes(20));
            assert!(first_claim_is(&sim.world(), "Initialized", state));
            assert_eq!(sim.launches_and_terminations(), (1, 0));
        });
    }
}

#[test]
fn a_changed_declaration_replaces_only_the_nodes_that_do_not_follow_it() {
    in_every_style(|sim| {
        serve_quarters(sim, 4);
        sim.world().configure_gpus(CONFIG, &replicas("8"));
        sim.run(seconds(10));
        sim.world().annotate_pool(GPU_REPLICAS, Some("8"));
        sim.throughout(minutes(10), |world| world.counters.launches == 1);
        // Like a setting in the user data, this reaches only new nodes.
        sim.world().api.edit(Kind::Node, NODE, &json!({"metadata": {"labels": {PLUGIN_CONFIG: null}}}));
        sim.world().configure_gpus(CONFIG, &replicas("6"));
        sim.world().annotate_pool(GPU_REPLICAS, Some("6"));
        sim.until(SOON, |world| first_claim_is(world, "Drifted", "True/GPUSharingDrifted"));
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (2, 1));
    });
}

#[test]
fn a_declaration_that_the_plugin_does_not_follow_evicts_nothing_and_buys_few_replacements() {
    in_style(Style::Economy, |sim| {
        serve_quarters(sim, 4);
        sim.world().annotate_pool(GPU_REPLICAS, Some("8"));
        sim.run(minutes(6 * 60));
        let world = sim.world();
        assert!(world.is_running(FIRST) && world.counters.evictions == 0);
        assert!((2..=6).contains(&world.counters.launches), "{}", world.counters.launches);
    });
}

#[test]
fn an_edit_of_the_pool_does_not_initialize_a_node_that_offers_no_gpu() {
    in_every_style(|sim| {
        declare(&mut sim.world(), &renamed(), &renamed());
        sim.world().plugins.gpu_setups.clear();
        sim.world().deploy("web", 4, wanting(SHARE, json!({})));
        sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/AwaitingSharedGPUs"));
        let none = json!({GPU: "0"});
        sim.world().api.edit(Kind::Node, NODE, &json!({"status": {"capacity": none, "allocatable": none}}));
        sim.world().relabel_pool(Some("2"));
        sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/ResourceNotRegistered"));
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn a_node_that_falls_short_is_replaced_once_its_class_is_mended() {
    in_every_style(|sim| {
        declare(&mut sim.world(), &replicas("4"), &json!({}));
        sim.world().deploy("web", 4, wanting(GPU, json!({})));
        sim.run(minutes(10));
        sim.world().api.edit(Kind::NodeClass, POOL, &json!({"spec": {"detailedMonitoring": true}}));
        sim.until(SOON, |world| {
            first_claim_is(world, "Initialized", "True") && first_claim_is(world, "Drifted", "True")
        });
    });
}
