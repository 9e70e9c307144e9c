//! ProvisioningRequests: all of a job's nodes or none, kept until its pods come.

mod failures;

use std::collections::BTreeSet;

use tenon_api::labels::{CONSUME_REQUEST, ZONE};
use tenon_api::provisioning_request::CHECK_CAPACITY;
use tenon_planner::Placement;
use tenon_simulator::catalog::ZONES;
use tenon_simulator::manifests::{claiming, startup_taint};

use super::*;
use crate::sweep::pod_of_a_gang;

const JOB: &str = "train";

/// Each pod needs a node of its own.
fn request(sim: &Scenario, count: usize, patch: &Value) {
    allow_types(&mut sim.world(), &["c5.large"]);
    sim.world().request_room(JOB, count, pod_of_a_gang(JOB), patch);
}

fn has(world: &World, condition: &str, state: &str) -> bool {
    world.condition(Kind::ProvisioningRequest, JOB, condition).starts_with(state)
}

fn message(world: &World, name: &str, condition: &str) -> String {
    let conditions = &world.api.request(name).unwrap().status.conditions;
    tenon_api::Condition::find(conditions, condition).unwrap().message.clone()
}

fn provision(sim: &Scenario, count: usize) {
    request(sim, count, &json!({}));
    sim.until(SOON, |world| has(world, "Provisioned", "True/CapacityIsProvisioned"));
}

fn zones(world: &World) -> BTreeSet<String> {
    world.ec2.owned().map(|machine| machine.instance.zone.clone()).collect()
}

fn run_job(sim: &Scenario, pods: usize) {
    sim.world().consume_room(JOB);
    sim.until(minutes(2), |world| world.healthy_pods(JOB) == pods);
    sim.until(SOON, |world| has(world, "BookingExpired", "True/CapacityBookingConsumed"));
    sim.settles();
}

#[test]
fn a_request_is_provisioned_once_all_of_its_nodes_are_ready_and_its_pods_need_no_other() {
    in_every_style(|sim| {
        request(sim, 3, &json!({}));
        sim.until(SOON, |world| has(world, "Provisioned", "False/NodesAreStarting"));
        assert!(has(&sim.world(), "Accepted", "True"));
        sim.until(SOON, |world| has(world, "Provisioned", "True"));
        assert_eq!(sim.world().api.nodes().filter(|node| node.is_ready()).count(), 3);
        let told = sim.world().api.request(JOB).unwrap().status.provisioning_class_details["zone"].clone();
        assert_eq!(zones(&sim.world()), [told].into());
        run_job(sim, 3);
        assert_eq!((sim.launches_and_terminations(), sim.world().table.list("booking").count()), ((3, 0), 0));
    });
}

#[test]
fn booked_nodes_are_kept_from_other_pods_and_from_consolidation_until_the_booking_expires() {
    for has_startup_taint in [false, true] {
        in_every_style(|sim| {
            sim.world().edit_template(&json!({"startupTaints": has_startup_taint.then(|| [startup_taint()])}));
            sim.world().deploy_daemon("agent", &pod(100, &json!({})));
            provision(sim, 2);
            sim.world().deploy("web", 1, pod(100, &json!({})));
            sim.throughout(minutes(9), |world| {
                world.counters.terminations == 0 && !has(world, "BookingExpired", "True")
            });
            assert_eq!(sim.world().live_pods_of("web")[0].node_name.as_deref(), Some("ip-10-0-0-3"));
            sim.until(SOON, |world| has(world, "BookingExpired", "True/CapacityReservationTimeExpired"));
            sim.until(minutes(10), |world| world.ec2.owned().count() == 1);
        });
    }
}

#[test]
fn pods_that_come_with_their_request_wait_for_all_of_its_nodes_under_either_annotation() {
    for annotation in CONSUME_REQUEST {
        in_every_style(|sim| {
            limit_cpus(&mut sim.world(), 4);
            request(sim, 3, &json!({}));
            let mut template = pod_of_a_gang(JOB);
            template["metadata"]["annotations"][annotation] = json!(JOB);
            sim.world().deploy(JOB, 3, template);
            sim.throughout(minutes(3), |world| world.counters.launches == 0);
            assert!(has(&sim.world(), "Provisioned", "False/CapacityIsNotFound"));
            assert!(message(&sim.world(), JOB, "Provisioned").contains("limit"));
            assert!(sim.has_told_pod(&["ProvisioningRequest default/train"]));
            limit_cpus(&mut sim.world(), 6);
            sim.settles();
            assert_eq!(sim.launches_and_terminations(), (3, 0));
        });
    }
}

#[test]
fn pods_that_tenon_does_not_bind_get_the_booked_nodes_from_the_scheduler() {
    for placement in [Placement::Bind, Placement::Scheduler] {
        in_every_style(|sim| {
            sim.world().functions.settings.placement = placement;
            provision(sim, 2);
            for name in ["first", "second"] {
                let metadata = json!({"name": name, "namespace": "default", "annotations": {CONSUME_REQUEST[0]: JOB}});
                sim.world().api.apply(Kind::Pod, &pod(1500, &json!({"metadata": metadata})));
            }
            sim.until(seconds(70), |world| world.api.pods().all(|pod| pod.node_name.is_some()));
            sim.settles();
            assert_eq!(sim.launches_and_terminations(), (2, 0));
        });
    }
}

#[test]
fn pods_of_several_sets_take_the_room_of_their_own_set_in_whatever_order_they_come() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.large"]);
        let sets = [("small", 400), ("large", 1500)];
        for (name, millicpus) in sets {
            let template = pod(millicpus, &json!({"metadata": {"labels": {"app": name}}}));
            let metadata = json!({"name": name, "namespace": "default"});
            sim.world().api.apply(Kind::PodTemplate, &json!({"metadata": metadata, "template": template}));
        }
        let pod_sets = sets.map(|(name, _)| json!({"podTemplateRef": {"name": name}, "count": 3}));
        request(sim, 0, &json!({"podSets": pod_sets}));
        sim.until(SOON, |world| has(world, "Provisioned", "True"));
        for (name, millicpus) in sets {
            let consumer = pod(millicpus, &json!({"metadata": {"annotations": {CONSUME_REQUEST[0]: JOB}}}));
            sim.world().deploy(name, 3, consumer);
            sim.until(seconds(50), |world| world.healthy_pods(name) == 3);
        }
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (3, 0));
    });
}

#[test]
fn the_room_follows_a_job_whose_first_pod_the_scheduler_puts_in_another_zone_unless_the_job_selects_its_zone() {
    for selects_zone in [true, false] {
        in_every_style(|sim| {
            sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
            provision(sim, 3);
            sim.world().deploy("web", 1, pod(100, &json!({"spec": {"nodeSelector": {ZONE: ZONES[1]}}})));
            sim.until(SOON, |world| world.healthy_pods("web") == 1 && world.api.nodes().any(|node| !node.is_held()));
            if selects_zone {
                run_job(sim, 3);
                return assert_eq!(sim.launches_and_terminations(), (4, 0));
            }
            let mut template = pod_of_a_gang(JOB);
            template["metadata"]["annotations"][CONSUME_REQUEST[0]] = json!(JOB);
            sim.world().deploy(JOB, 3, template);
            sim.until(minutes(3), |world| world.healthy_pods(JOB) == 3);
            sim.settles();
            assert_eq!((sim.launches_and_terminations(), zones(&sim.world())), ((6, 3), [ZONES[1].to_owned()].into()));
        });
    }
}

#[test]
fn a_pod_that_does_not_fit_the_booked_room_is_told_so_and_gets_no_node_until_the_booking_ends() {
    in_every_style(|sim| {
        provision(sim, 1);
        allow_types(&mut sim.world(), &[]);
        sim.world().deploy(JOB, 1, pod(3000, &json!({"metadata": {"annotations": {CONSUME_REQUEST[0]: JOB}}})));
        sim.throughout(minutes(9), |world| world.counters.launches == 1);
        assert!(sim.has_told_pod(&["does not fit in the room", "default/train"]));
        sim.until(SOON, |world| world.healthy_pods(JOB) == 1);
    });
}

#[test]
fn nodes_with_gpus_are_held_once_their_gpus_are_there() {
    in_every_style(|sim| {
        let mut template = pod_of_a_gang(JOB);
        template["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = json!("1");
        sim.world().request_room(JOB, 2, template.clone(), &json!({}));
        let start_device_plugins = |count: usize| {
            sim.until(SOON, |world| world.api.nodes().filter(|node| node.is_ready()).count() == count);
            sim.run(minutes(1));
            let (node, gpus) = (format!("ip-10-0-0-{count}"), json!({"nvidia.com/gpu": "1"}));
            assert!(!sim.world().api.node(&node).unwrap().is_held());
            assert_eq!(has(&sim.world(), "Provisioned", "True"), count == 3);
            for node in [NODE, &node] {
                sim.world().api.edit(Kind::Node, node, &json!({"status": {"capacity": gpus, "allocatable": gpus}}));
            }
        };
        start_device_plugins(2);
        sim.until(SOON, |world| has(world, "Provisioned", "True"));
        template["spec"]["affinity"] = json!({});
        sim.world().deploy("rival", 1, template);
        start_device_plugins(3);
        sim.until(SOON, |world| world.healthy_pods("rival") == 1);
        assert_eq!(sim.world().live_pods_of("rival")[0].node_name.as_deref(), Some("ip-10-0-0-3"));
        run_job(sim, 2);
        assert_eq!(sim.launches_and_terminations(), (3, 0));
    });
}

#[test]
fn a_check_of_capacity_launches_nothing_and_books_the_room_that_is_there() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.large"]);
        sim.serve(pod(100, &json!({})));
        let check = |name: &str, parameters: Value| {
            let patch = json!({"provisioningClassName": CHECK_CAPACITY, "parameters": parameters});
            sim.world().request_room(name, 1, plain_pod(), &patch);
            sim.run(minutes(2));
        };
        let state = |name, condition| sim.world().condition(Kind::ProvisioningRequest, name, condition);
        check(JOB, json!({}));
        assert_eq!(state(JOB, "Provisioned"), "True/CapacityIsFound");
        // The node would be empty, and the room is not booked twice.
        sim.world().scale("web", 0);
        check("patient", json!({}));
        check("hasty", json!({"noRetry": "true"}));
        assert_eq!([state("patient", "Provisioned"), state("patient", "Failed")], ["False/CapacityIsNotFound", ""]);
        assert_eq!(state("hasty", "Failed"), "True/CapacityIsNotFound");
        sim.world().api.ask_to_delete(Kind::ProvisioningRequest, "patient");
        run_job(sim, 1);
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn an_invalid_request_names_its_fault_and_holds_up_nothing() {
    let with_count = |count: i32| json!({"podSets": [{"podTemplateRef": {"name": JOB}, "count": count}]});
    let cases = [
        (with_count(0), "ValidationFailed", "spec.podSets[0].count: is 0"),
        (with_count(10_001), "ValidationFailed", "10001 pods"),
        (json!({"parameters": {"ValidUntilSeconds": "1h"}}), "ValidationFailed", "ValidUntilSeconds"),
        (json!({"podSets": [{"podTemplateRef": {"name": "typo"}, "count": 1}]}), "PodTemplateNotFound", "default/typo"),
    ];
    for (patch, reason, words) in cases {
        in_every_style(|sim| {
            request(sim, 1, &patch);
            sim.world().deploy("web", 1, plain_pod());
            sim.until(seconds(100), |world| world.healthy_pods("web") == 1);
            assert!(has(&sim.world(), "Accepted", &format!("False/{reason}")));
            sim.settles();
            assert!(has(&sim.world(), "Failed", &format!("True/{reason}")));
            assert!(message(&sim.world(), JOB, "Failed").contains(words));
            assert_eq!(sim.launches_and_terminations(), (1, 0));
        });
    }
}

#[test]
fn a_template_may_come_after_its_request() {
    in_every_style(|sim| {
        request(sim, 1, &json!({}));
        sim.world().api.ask_to_delete(Kind::PodTemplate, JOB);
        sim.until(SOON, |world| has(world, "Accepted", "False/PodTemplateNotFound"));
        provision(sim, 1);
        assert!(has(&sim.world(), "Accepted", "True"));
    });
}

#[test]
fn another_controllers_request_is_left_alone() {
    let addressed = json!({"provisioningClassName": CHECK_CAPACITY, "parameters": {"processorInstance": "other"}});
    for patch in [json!({"provisioningClassName": "queued-provisioning.gke.io"}), addressed] {
        in_every_style(|sim| {
            request(sim, 1, &patch);
            sim.world().evidence.foreign_objects.push((Kind::ProvisioningRequest, JOB.to_owned()));
            sim.throughout(SOON, |world| world.counters.launches == 0 && world.table.list("booking").count() == 0);
        });
    }
}

#[test]
fn a_request_for_more_nodes_than_one_pass_claims_gets_each_of_them_once() {
    in_style(Style::Watch, |sim| {
        request(sim, 310, &json!({}));
        sim.until(seconds(20), |world| has(world, "Provisioned", "False/NodesAreStarting"));
        sim.throughout(seconds(3), |world| world.table.claims.len() == 310);
    });
}

#[test]
fn pods_with_resource_claims_get_nodes_whose_devices_are_kept_for_them() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.world().request_room(JOB, 2, pod(500, &claiming("gpu")), &json!({}));
        sim.until(minutes(6), |world| has(world, "Provisioned", "True"));
        sim.world().deploy("rival", 1, pod(500, &claiming("gpu")));
        sim.until(minutes(6), |world| world.healthy_pods("rival") == 1);
        assert_eq!(sim.world().live_pods_of("rival")[0].node_name.as_deref(), Some("ip-10-0-0-3"));
        run_job(sim, 2);
        assert_eq!(sim.launches_and_terminations(), (3, 0));
    });
}

#[test]
fn a_pause_holds_a_request_back() {
    in_every_style(|sim| {
        sim.direct(Directive::Pause);
        request(sim, 2, &json!({}));
        sim.throughout(SOON, |world| world.counters.launches == 0);
        sim.direct(Directive::Run);
        provision(sim, 2);
    });
}

#[test]
fn pods_that_share_a_resource_claim_are_provisioned_on_one_gpu() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        let sharing = super::devices::add_shared_claim(&mut sim.world());
        sim.world().request_room(JOB, 3, pod(500, &sharing), &json!({}));
        sim.until(minutes(6), |world| has(world, "Provisioned", "True"));
        run_job(sim, 3);
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn a_request_that_fails_gives_back_a_node_on_which_its_own_pod_has_landed() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.world().device_drivers.delay = None;
        let patch = json!({"parameters": {"ValidUntilSeconds": "400"}});
        sim.world().request_room(JOB, 2, pod(500, &claiming("gpu")), &patch);
        sim.until(SOON, |world| world.api.nodes().filter(|node| node.is_ready()).count() == 2);
        let metadata = json!({"name": "early", "namespace": "default", "annotations": {CONSUME_REQUEST[0]: JOB}});
        sim.world().api.apply(Kind::Pod, &pod(500, &json!({"metadata": metadata, "spec": {"nodeName": NODE}})));
        sim.until(minutes(8), |world| has(world, "Failed", "True/Expired"));
        sim.until(SOON, |world| world.counters.terminations == 2);
    });
}

#[test]
fn the_hold_is_lifted_for_a_kueue_that_admits_no_job_while_its_nodes_are_closed() {
    in_every_style(|sim| {
        request(sim, 2, &json!({}));
        let label = json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}});
        sim.world().api.edit(Kind::ProvisioningRequest, JOB, &label);
        sim.until(SOON, |world| has(world, "Provisioned", "True"));
        assert!(sim.world().api.nodes().all(|node| node.is_held()));
        sim.until(minutes(2), |world| world.api.nodes().all(|node| !node.is_held()));
        run_job(sim, 2);
    });
}

#[test]
fn a_pod_is_not_bound_to_the_booked_room_against_a_spread_that_its_template_lacked() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.large"]);
        sim.serve(plain_pod());
        sim.world().request_room(JOB, 2, pod(700, &json!({})), &json!({}));
        sim.until(SOON, |world| has(world, "Provisioned", "True"));
        let spread = json!({
            "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": JOB}},
        });
        let annotations = json!({CONSUME_REQUEST[0]: JOB});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"topologySpreadConstraints": [spread]}});
        sim.world().deploy(JOB, 2, pod(700, &patch));
        sim.until(SOON, |world| world.healthy_pods(JOB) > 0);
        sim.throughout(minutes(2), |world| world.healthy_pods(JOB) == 1);
    });
}
