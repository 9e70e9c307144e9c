//! From a pending pod to a working node.

use super::*;
use tenon_simulator::calls::Access;
use tenon_simulator::ec2::Boot;
use tenon_simulator::faults::Fault;
use tenon_simulator::manifests::class_reference;

const REGISTRATION: &str = "NodeRegistrationHealthy";

#[test]
fn a_pending_pod_gets_one_node_and_a_ready_node_claim() {
    in_every_style(|sim| {
        sim.serve(plain_pod());
        let world = sim.world();
        assert_eq!((world.counters.launches, world.calls_of("bind")), (1, 1));
        assert!(first_claim_is(&world, "Ready", "True") && world.pool_is(REGISTRATION, "True"));
        assert_eq!(world.api.node(NODE).unwrap().metadata.finalizers, ["karpenter.sh/termination"]);
        assert!(world.has_told("Tenon Node Launched"));
    });
}

#[test]
fn a_settled_cluster_causes_no_writes_and_few_passes() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}}));
        sim.serve_on_nodes(2);
        sim.run(minutes(2));
        let before = sim.world().counters.clone();
        sim.run(minutes(30));
        let after = sim.world().counters.clone();
        assert_eq!(after.calls[before.calls.len()..].iter().find(|(_, access)| *access == Access::Write), None);
        assert!(after.passes - before.passes < 30 * 60, "{} passes", after.passes - before.passes);
    });
}

#[test]
fn a_pod_that_fits_nowhere_is_told_so_and_launches_nothing() {
    in_every_style(|sim| {
        sim.world().deploy("huge", 1, pod(64_000, &json!({})));
        sim.run(minutes(5));
        assert!(sim.world().has_told("FailedScheduling"));
        assert_eq!(sim.world().counters.launches, 0);
    });
}

#[test]
fn a_shortage_of_spot_falls_back_to_on_demand() {
    in_every_style(|sim| {
        sim.world().edit_template(&json!({"requirements": capacity_types(&["spot", "on-demand"])}));
        sim.world().ec2.shortages.insert("spot".to_owned());
        sim.serve(plain_pod());
        let world = sim.world();
        assert_eq!(world.ec2.machines[FIRST].instance.capacity_type, tenon_api::CapacityType::OnDemand);
        assert!(world.has_told("InsufficientCapacityError"));
    });
}

#[test]
fn offerings_that_ran_out_are_tried_again_after_three_minutes() {
    in_every_style(|sim| {
        sim.world().ec2.shortages.insert("on-demand".to_owned());
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| world.has_told("FailedScheduling"));
        sim.world().ec2.shortages.clear();
        sim.throughout(seconds(170), |world| world.counters.launches == 0);
        sim.until(seconds(90), |world| world.counters.launches == 1);
    });
}

#[test]
fn a_failing_launch_shows_its_error_and_is_given_up_after_five_minutes() {
    in_every_style(|sim| {
        sim.world().ec2.fleet_error = Some("InternalError");
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| world.api.list(Kind::NodeClaim).count() == 1);
        let claim = sim.world().table.claims.keys().next().unwrap().clone();
        sim.run(seconds(5));
        sim.throughout(seconds(280), |world| {
            world.condition(Kind::NodeClaim, &claim, "Launched") == "Unknown/LaunchFailed"
        });
        sim.until(minutes(1), |world| world.api.get(Kind::NodeClaim, &claim).is_none());
        assert!(sim.world().calls_of("create_fleet") < 16);
        sim.world().ec2.fleet_error = None;
        sim.settles();
    });
}

#[test]
fn a_launch_whose_answer_is_lost_is_replayed_and_not_repeated() {
    for fault in [Fault::AnswerLost, Fault::CrashAfter, Fault::Late, Fault::Freeze] {
        in_every_style(|sim| {
            sim.world().ec2.lag = minutes(4);
            sim.world().faults.at_next.insert("create_fleet", fault);
            sim.serve(plain_pod());
            sim.run(minutes(5));
            assert_eq!(sim.launches_and_terminations(), (1, 0));
        });
    }
}

#[test]
fn a_replay_that_names_no_instance_keeps_its_token_until_the_instance_is_listed() {
    in_every_style(|sim| {
        (sim.world().ec2.lag, sim.world().ec2.replays_are_empty) = (minutes(2), true);
        sim.world().faults.at_next.insert("create_fleet", Fault::AnswerLost);
        sim.world().deploy("web", 1, plain_pod());
        sim.settles();
        assert!(sim.world().calls_of("create_fleet") > 1);
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn a_throttled_launch_is_not_held_against_its_offering() {
    in_every_style(|sim| {
        sim.world().ec2.fleet_error = Some("RequestLimitExceeded");
        sim.world().deploy("web", 1, plain_pod());
        sim.throughout(minutes(12), |world| world.table.list("blocked").count() == 0);
        sim.world().ec2.fleet_error = None;
        sim.until(SOON, |world| world.healthy_pods("web") == 1);
    });
}

#[test]
fn a_template_that_was_deleted_from_outside_is_made_again() {
    in_every_style(|sim| {
        sim.serve_on_nodes(1);
        sim.world().ec2.templates.clear();
        sim.world().scale("web", 2);
        sim.until(SOON, |world| world.healthy_pods("web") == 2);
    });
}

#[test]
fn an_instance_that_never_joins_is_replaced_after_fifteen_minutes() {
    in_every_style(|sim| {
        sim.world().ec2.boot = Boot::Never;
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| world.is_running(FIRST));
        sim.world().ec2.boot = Boot::Eks;
        sim.throughout(seconds(895), |world| world.is_running(FIRST) && world.counters.launches == 1);
        sim.until(minutes(1), |world| !world.is_running(FIRST));
        sim.settles();
    });
}

#[test]
fn a_pool_whose_nodes_keep_failing_to_join_backs_off_until_it_is_edited() {
    in_every_style(|sim| {
        sim.world().functions.settings.registration_timeout = tenon_api::Duration(minutes(1));
        sim.world().ec2.boot = Boot::Never;
        sim.world().deploy("web", 1, plain_pod());
        sim.until(minutes(20), |world| world.counters.terminations == 5);
        assert!(sim.world().pool_is(REGISTRATION, "False"));
        sim.throughout(minutes(6), |world| world.counters.launches == 5);
        sim.world().ec2.boot = Boot::Eks;
        sim.world().relabel_pool(Some("mended"));
        // The edit comes from outside, so the launch that follows it is no part of a loop.
        sim.world().evidence.launches_without_progress = 0;
        sim.until(seconds(70), |world| world.counters.launches == 6);
        sim.settles();
        assert!(sim.world().pool_is(REGISTRATION, "True"));
    });
}

#[test]
fn a_startup_taint_is_awaited_without_a_timeout_and_never_put_back() {
    in_every_style(|sim| {
        sim.world().edit_template(&json!({"startupTaints": [{"key": "cni", "effect": "NoSchedule"}]}));
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/StartupTaintsExist"));
        sim.throughout(minutes(17), |world| world.counters.launches == 1 && world.is_running(FIRST));
        sim.world().api.edit(Kind::Node, NODE, &json!({"spec": {"taints": []}}));
        sim.settles();
        assert_eq!(sim.world().api.node(NODE).unwrap().spec.taints, []);
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn a_node_for_a_gpu_pod_waits_for_the_device_plugin() {
    in_every_style(|sim| {
        let container = json!({"resources": {"limits": {"nvidia.com/gpu": "1"}}});
        sim.world().deploy("web", 1, json!({"spec": {"containers": [container]}}));
        sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/ResourceNotRegistered"));
        sim.run(minutes(3));
        let gpus = json!({"nvidia.com/gpu": "1"});
        sim.world().api.edit(Kind::Node, NODE, &json!({"status": {"capacity": gpus, "allocatable": gpus}}));
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn a_gpu_node_needs_no_device_plugin_for_other_pods() {
    in_every_style(|sim| {
        sim.serve(pod(500, &json!({"spec": {"nodeSelector": {"node.kubernetes.io/instance-type": "g4dn.xlarge"}}})));
        assert!(first_claim_is(&sim.world(), "Initialized", "True"));
    });
}

#[test]
fn two_nodes_with_one_provider_id_are_not_registered() {
    in_every_style(|sim| {
        sim.world().ec2.boot = Boot::Never;
        // They come before the launch, so that Tenon never sees one alone.
        for name in ["one", "other"] {
            let node = json!({"metadata": {"name": name}, "spec": {"providerID": format!("aws:///zone/{FIRST}")}});
            sim.world().api.apply(Kind::Node, &node);
        }
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| world.is_running(FIRST));
        sim.until(SOON, |world| first_claim_is(world, "Registered", "False/MultipleNodesFound"));
    });
}

#[test]
fn a_talos_node_is_found_by_its_address_whether_its_provider_id_comes_late_or_never() {
    for provider_id_after in [Some(minutes(3)), None] {
        in_every_style(|sim| {
            sim.world().ec2.boot = Boot::Talos { provider_id_after };
            sim.world().deploy("web", 1, plain_pod());
            sim.until(minutes(2), |world| first_claim_is(world, "Ready", "True"));
            sim.run(minutes(16));
            assert_eq!(sim.launches_and_terminations(), (1, 0));
            sim.world().scale("web", 0);
            sim.until(SOON, |world| world.api.nodes().count() == 0 && !world.is_running(FIRST));
        });
    }
}

fn ask_by_hand(sim: &Scenario, instance_type: &str) {
    let requirement = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [instance_type]});
    let spec = json!({"nodeClassRef": class_reference(), "requirements": [requirement]});
    sim.world().api.apply(Kind::NodeClaim, &json!({"metadata": {"name": "mine"}, "spec": spec}));
}

#[test]
fn a_node_claim_made_by_hand_gets_a_node_that_stays_until_it_is_deleted() {
    in_every_style(|sim| {
        ask_by_hand(sim, "c5.xlarge");
        sim.until(SOON, |world| first_claim_is(world, "Ready", "True"));
        assert_eq!(sim.world().ec2.machines[FIRST].instance.instance_type, "c5.xlarge");
        sim.throughout(minutes(5), |world| world.is_running(FIRST));
        sim.world().api.ask_to_delete(Kind::NodeClaim, "mine");
        sim.until(SOON, |world| world.api.get(Kind::NodeClaim, "mine").is_none() && !world.is_running(FIRST));
    });
}

#[test]
fn a_name_can_be_used_again_by_hand_while_the_old_instance_is_still_listed() {
    in_every_style(|sim| {
        ask_by_hand(sim, "c5.xlarge");
        sim.settles();
        sim.world().api.ask_to_delete(Kind::NodeClaim, "mine");
        sim.settles();
        sim.world().faults.at_next.insert("create_fleet", Fault::Throttled);
        ask_by_hand(sim, "c5.large");
        sim.until(SOON, |world| world.is_running("i-0002") && world.unrest().is_none());
    });
}

#[test]
fn a_node_claim_that_no_type_meets_says_so() {
    in_every_style(|sim| {
        ask_by_hand(sim, "x9.mythical");
        sim.until(SOON, |world| world.condition(Kind::NodeClaim, "mine", "Launched") == "Unknown/LaunchFailed");
        assert_eq!(sim.world().calls_of("create_fleet"), 0);
    });
}

#[test]
fn an_unfulfillable_fleet_is_a_shortage_only_if_the_request_has_no_fault() {
    for (code, blocked) in [("InvalidParameterValue", 0), ("InvalidFleetConfiguration", 1)] {
        in_style(Style::Watch, |sim| {
            sim.world().ec2.fleet_error = Some(code);
            sim.world().deploy("web", 1, plain_pod());
            sim.run(minutes(1));
            assert_eq!(sim.world().table.list("blocked").count(), blocked, "{code}");
        });
    }
}

#[test]
fn the_first_pod_of_a_stream_is_planned_at_once_and_the_next_ones_together() {
    in_style(Style::Watch, |sim| {
        sim.run(seconds(5));
        let mut claims = Vec::new();
        for pods in 1..=4 {
            sim.world().deploy("web", pods, plain_pod());
            sim.run(SignedDuration::from_millis(600));
            claims.push(sim.world().table.claims.len());
        }
        assert_eq!(claims, [1; 4]);
        sim.until(SOON, |world| world.healthy_pods("web") == 4);
    });
}

#[test]
fn a_spot_price_above_the_limit_is_a_shortage() {
    in_every_style(|sim| {
        sim.world().ec2.fleet_error = Some("SpotMaxPriceTooLow");
        sim.world().deploy("web", 1, plain_pod());
        sim.until(minutes(1), |world| world.table.list("blocked").count() == 1);
    });
}

#[test]
fn a_node_claim_made_by_hand_obeys_its_pools_cap() {
    in_every_style(|sim| {
        sim.world().cap_pool(Some("0.01"));
        ask_by_hand(sim, "c5.xlarge");
        sim.world().api.edit(
            Kind::NodeClaim,
            "mine",
            &json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}}),
        );
        sim.throughout(minutes(2), |world| world.counters.launches == 0);
        sim.world().cap_pool(Some("1"));
        sim.until(SOON, |world| world.counters.launches == 1);
    });
}

#[test]
fn a_buffer_follows_the_pods_that_attract_it_before_they_are_bound() {
    in_every_style(|sim| {
        let term = json!({"topologyKey": tenon_api::labels::ZONE, "labelSelector": {"matchLabels": {"app": "web"}}});
        let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "ReplicaSet", "name": "web"}, "replicas": 1});
        let buffer = json!({"metadata": {"name": "spare", "namespace": "default"}, "spec": spec});
        sim.world().api.apply(Kind::CapacityBuffer, &buffer);
        sim.serve(pod(1500, &json!({"spec": {"affinity": affinity}})));
        assert_eq!(sim.launches_and_terminations(), (2, 0));
    });
}

#[test]
fn a_very_large_plan_is_stored_in_parts_and_still_gets_exactly_its_nodes() {
    in_style(Style::Watch, |sim| {
        let selector = json!({"spec": {"nodeSelector": {"node.kubernetes.io/instance-type": "c5.large"}}});
        sim.world().is_audited = false;
        sim.world().deploy("web", 320, pod(1500, &selector));
        sim.until(SOON, |world| world.healthy_pods("web") == 320);
        let world = sim.world();
        let times: Vec<_> = world.table.claims.values().map(|claim| claim["createdAt"].as_str()).collect();
        let first = times.iter().min().unwrap();
        assert_eq!((times.iter().filter(|time| *time == first).count(), world.counters.launches), (300, 320));
    });
}

#[test]
fn a_node_gets_its_type_s_labels_though_a_new_process_finds_its_instance_first() {
    in_every_style(|sim| {
        sim.world().faults.at_next.insert("create_fleet", tenon_simulator::faults::Fault::CrashAfter);
        sim.serve(plain_pod());
        assert_eq!(sim.world().api.node(NODE).unwrap().metadata.label("karpenter.k8s.aws/instance-cpu"), Some("2"));
    });
}
