//! Requests that meet shortages, lost nodes and crashes.

use tenon_simulator::ec2::Boot;
use tenon_simulator::evidence::Rule;
use tenon_simulator::faults::Fault;

use super::*;
use crate::sweep::{life_of_a_request, run_story};

#[test]
fn another_type_makes_up_for_one_that_runs_out() {
    in_every_style(|sim| {
        sim.world().ec2.stock.insert("c5.large".to_owned(), 1);
        let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": JOB}}}]);
        let mut template = pod_of_a_gang(JOB);
        template["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = apart;
        sim.world().request_room(JOB, 3, template, &json!({}));
        sim.until(SOON, |world| has(world, "Provisioned", "True"));
        assert_eq!(zones(&sim.world()).len(), 1);
        run_job(sim, 3);
        assert_eq!(sim.launches_and_terminations(), (3, 0));
    });
}

#[test]
fn a_zone_that_gives_only_some_nodes_gets_them_back_and_the_next_is_tried_within_the_limit_and_the_cap() {
    in_every_style(|sim| {
        sim.world().ec2.stock.insert(ZONES[0].to_owned(), 2);
        limit_cpus(&mut sim.world(), 6);
        sim.world().cap_pool(Some("0.3"));
        request(sim, 3, &json!({}));
        sim.until(minutes(8), |world| has(world, "Provisioned", "True"));
        assert_eq!(zones(&sim.world()), [ZONES[1].to_owned()].into());
        run_job(sim, 3);
        assert_eq!(sim.launches_and_terminations(), (5, 2));
    });
}

#[test]
fn a_request_that_no_zone_can_meet_keeps_no_node_is_tried_ever_more_rarely_and_fails_in_the_end() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        sim.world().ec2.stock.extend(ZONES.map(|zone| (zone.to_owned(), 2)));
        request(sim, 3, &json!({"parameters": {"ValidUntilSeconds": "3600"}}));
        sim.throughout(minutes(59), |world| !has(world, "Provisioned", "True") && !has(world, "Failed", "True"));
        sim.until(SOON, |world| has(world, "Failed", "True/Expired"));
        assert!(message(&sim.world(), JOB, "Failed").contains("InsufficientInstanceCapacity"));
        sim.settles();
        let (launches, terminations) = sim.launches_and_terminations();
        assert!(launches == terminations && (4..=22).contains(&launches), "{launches} {terminations}");
        let world = sim.world();
        let lives =
            world.ec2.machines.values().map(|it| it.shut_down_at.unwrap().duration_since(it.instance.launched_at));
        assert!(lives.max().unwrap() < minutes(3));
    });
}

#[test]
fn a_request_that_runs_out_of_time_gives_back_its_own_nodes_and_no_others() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        provision(sim, 2);
        sim.world().ec2.boot = Boot::Never;
        sim.world().request_room(
            "second",
            2,
            pod_of_a_gang("second"),
            &json!({"parameters": {"ValidUntilSeconds": "300"}}),
        );
        sim.until(minutes(7), |world| world.condition(Kind::ProvisioningRequest, "second", "Failed") == "True/Expired");
        sim.until(SOON, |world| world.ec2.owned().count() == 2);
        assert!(sim.world().is_running(FIRST));
    });
}

#[test]
fn a_booked_node_that_is_lost_is_replaced_or_else_the_capacity_is_revoked() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        provision(sim, 2);
        sim.world().api.ask_to_delete(Kind::Node, NODE);
        sim.until(SOON, |world| world.counters.launches == 3 && !world.is_running(FIRST));
        assert_eq!(zones(&sim.world()).len(), 1);
        // The other zone is of no use, since the job has been told of this one.
        let zone = zones(&sim.world());
        sim.world().ec2.shortages.extend(zone);
        sim.world().api.ask_to_delete(Kind::Node, "ip-10-0-0-2");
        sim.until(SOON, |world| has(world, "CapacityRevoked", "True/RoomLost"));
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (3, 3));
    });
}

#[test]
fn room_that_is_lost_for_good_after_the_job_has_begun_ends_the_booking_and_revokes_nothing() {
    in_every_style(|sim| {
        provision(sim, 2);
        sim.world().consume_room(JOB);
        sim.world().scale(JOB, 1);
        sim.until(SOON, |world| world.healthy_pods(JOB) == 1);
        let taken = sim.world().live_pods_of(JOB)[0].node_name.clone();
        sim.world().ec2.shortages.insert("c5.large".to_owned());
        let free = if taken.as_deref() == Some(NODE) { "ip-10-0-0-2" } else { NODE };
        sim.world().api.ask_to_delete(Kind::Node, free);
        sim.until(SOON, |world| has(world, "BookingExpired", "True/RoomLost"));
        sim.world().ec2.shortages.clear();
        sim.world().scale(JOB, 2);
        sim.settles();
        assert!(!has(&sim.world(), "CapacityRevoked", "True") && sim.world().counters.evictions == 0);
    });
}

#[test]
fn a_node_that_never_joins_does_not_keep_the_others_running() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        request(sim, 2, &json!({}));
        sim.until(SOON, |world| world.counters.launches == 2);
        sim.world().ec2.boot = Boot::Never;
        sim.world().ec2.machines.get_mut("i-0002").unwrap().boot = Boot::Never;
        sim.until(minutes(33), |world| !world.is_running(FIRST));
        assert!(has(&sim.world(), "Provisioned", "False"));
    });
}

#[test]
fn a_crash_after_any_write_of_the_record_or_of_a_status_leaves_the_request_whole() {
    let decides = |(name, _): &(&str, _)| matches!(*name, "transact" | "patch_status");
    let reports: Vec<_> = run_story(life_of_a_request, Style::Economy, None, &[Fault::CrashAfter], &decides).collect();
    assert!(reports.len() > 20);
    for report in reports {
        assert_eq!(report.violation, None, "{}", report.name);
    }
}

#[test]
fn a_request_that_is_deleted_before_it_is_provisioned_gives_its_nodes_back() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        sim.world().ec2.boot_time = minutes(3);
        request(sim, 2, &json!({}));
        sim.until(SOON, |world| world.counters.launches == 2);
        sim.world().api.ask_to_delete(Kind::ProvisioningRequest, JOB);
        sim.until(minutes(2), |world| world.ec2.owned().count() == 0);
        sim.settles();
        assert_eq!(sim.world().table.list("booking").count(), 0);
    });
}

#[test]
fn the_loss_of_the_table_neither_doubles_a_request_nor_frees_its_nodes() {
    for is_provisioned in ["False/NodesAreStarting", "True"] {
        in_every_style(|sim| {
            request(sim, 3, &json!({}));
            sim.until(SOON, |world| has(world, "Provisioned", is_provisioned) && world.counters.launches == 3);
            sim.run(seconds(5));
            sim.world().lose_table();
            sim.run(minutes(5));
            assert!(has(&sim.world(), "Provisioned", "True"));
            assert!(sim.world().api.nodes().all(|node| node.is_held()));
            run_job(sim, 3);
            assert_eq!(sim.launches_and_terminations(), (3, 0));
        });
    }
}

#[test]
fn the_audit_finds_a_node_too_many_and_a_node_that_a_failed_request_has_left() {
    let with_two_nodes = |change: fn(&Scenario)| {
        let sim = Scenario::new(Style::Watch, Journal::new(Detail::Errors));
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        provision(&sim, 2);
        change(&sim);
        sim.world().evidence.violations.pop().map(|violation| (violation.rule, violation.detail)).unwrap()
    };
    let (rule, detail) = with_two_nodes(|sim| {
        // Tenon still sees a request for two, while the audit sees one for one.
        sim.world().api.ask_to_delete(Kind::Node, NODE);
        sim.world().faults.at_next.insert("create_fleet", Fault::Throttled);
        sim.in_steps_until(SignedDuration::from_millis(50), SOON, |world| world.faults.at_next.is_empty());
        let mut world = sim.world();
        let one = json!({"spec": {"podSets": [{"podTemplateRef": {"name": JOB}, "count": 1}]}});
        world.api.edit(Kind::ProvisioningRequest, JOB, &one);
        world.api.unsent.clear();
        drop(world);
        sim.run(minutes(1));
    });
    assert!(rule == Rule::LaunchesMakeProgress && detail.contains("one node too many"), "{detail}");
    let (rule, detail) = with_two_nodes(|sim| {
        sim.until(minutes(11), |world| has(world, "BookingExpired", "True"));
        let failed = json!({"status": {"conditions": [{"type": "Failed", "status": "True"}]}});
        sim.world().api.edit(Kind::ProvisioningRequest, JOB, &failed);
        sim.settle(minutes(2), seconds(70));
    });
    assert!(rule == Rule::Settles && detail.contains("never got all of its nodes"), "{detail}");
}
