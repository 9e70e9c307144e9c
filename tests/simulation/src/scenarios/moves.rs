//! Voluntary disruption: emptiness, drift and consolidation, as commands that can be called off.

use tenon_engine::ports::store::Write;

use super::*;
use tenon_simulator::catalog::ZONES;
use tenon_simulator::ec2::Boot;

/// Stops where the replacement is booting and the old node is tainted.
fn begin_replacing(sim: &Scenario) {
    sim.world().relabel_pool(Some("2"));
    sim.until(SOON, |world| world.is_closed(NODE) && world.counters.launches == 2);
}

#[test]
fn an_empty_node_goes_after_consolidate_after() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "5m"}}));
        sim.world().deploy_daemon("agent", &pod(100, &json!({})));
        sim.serve(plain_pod());
        sim.world().scale("web", 0);
        sim.throughout(seconds(299), |world| !world.is_closed(NODE));
        sim.until(SOON, |world| !world.is_running(FIRST));
    });
}

#[test]
fn an_empty_node_goes_though_warm_processes_take_turns_with_the_lease() {
    in_style(Style::Economy, |sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "5m"}}));
        sim.serve(plain_pod());
        sim.world().scale("web", 0);
        sim.run(minutes(2));
        // Each tick then finds that another process has written the lease since it let go.
        for turn in 0..10 {
            let mut lease = sim.world().table.list("control").find(|item| item.key.name == "lease").unwrap().clone();
            lease.revision = Some(format!("another-{turn}"));
            sim.world().table.write(Write::Put(lease));
            sim.run(seconds(30));
        }
        assert!(!sim.world().is_running(FIRST));
    });
}

#[test]
fn empty_nodes_go_within_the_budget() {
    in_every_style(|sim| {
        sim.world().set_budget("0");
        sim.serve_on_nodes(3);
        sim.world().scale("web", 0);
        sim.throughout(minutes(3), |world| world.closed_nodes() == 0);
        sim.world().set_budget("1");
        sim.until(minutes(6), |world| world.api.nodes().count() == 0);
    });
}

#[test]
fn a_pod_that_lands_on_a_tainted_empty_node_saves_it() {
    in_every_style(|sim| {
        sim.serve(plain_pod());
        sim.world().scale("web", 0);
        sim.until(SOON, |world| world.is_closed(NODE));
        sim.world().land_pod_on(NODE);
        sim.settles();
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((1, 0), 0));
    });
}

#[test]
fn a_change_of_pool_class_or_image_replaces_the_node_before_draining_it() {
    let changes: [fn(&mut World); 3] = [
        |world| world.relabel_pool(Some("2")),
        |world| world.api.edit(Kind::NodeClass, POOL, &json!({"spec": {"tags": {"team": "a"}}})),
        |world| world.ec2.image = "ami-2".to_owned(),
    ];
    for change in changes {
        in_every_style(|sim| {
            sim.serve(plain_pod());
            change(&mut sim.world());
            sim.until(SOON, |world| world.counters.evictions == 1);
            let replacement = sim.world().claim_of("i-0002");
            assert!(sim.world().condition(Kind::NodeClaim, &replacement, "Initialized").starts_with("True"));
            sim.settles();
            assert_eq!(sim.launches_and_terminations(), (2, 1));
        });
    }
}

#[test]
fn drifted_nodes_are_replaced_once_each_and_one_at_a_time() {
    in_every_style(|sim| {
        sim.serve_on_nodes(3);
        sim.world().relabel_pool(Some("2"));
        sim.throughout(minutes(10), |world| world.healthy_pods("web") >= 2);
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((6, 3), 3));
    });
}

#[test]
fn a_drifted_node_gets_no_replacement_that_a_pod_waiting_at_the_limit_would_take() {
    in_every_style(|sim| {
        limit_cpus(&mut sim.world(), 2);
        sim.serve(plain_pod());
        sim.world().scale("web", 2);
        sim.until(SOON, |world| world.has_told("FailedScheduling"));
        sim.world().relabel_pool(Some("2"));
        sim.until(SOON, |world| first_claim_is(world, "Drifted", "True"));
        sim.throughout(SOON, |world| world.counters.launches == 1 && !world.is_closed(NODE));
    });
}

#[test]
fn reverting_the_pool_clears_the_drift() {
    in_every_style(|sim| {
        sim.world().set_budget("0");
        sim.serve(plain_pod());
        sim.world().relabel_pool(Some("2"));
        sim.until(SOON, |world| first_claim_is(world, "Drifted", "True"));
        sim.world().relabel_pool(None);
        sim.until(SOON, |world| !first_claim_is(world, "Drifted", "True"));
    });
}

#[test]
fn a_failing_look_up_neither_drifts_a_node_nor_clears_its_drift() {
    in_every_style(|sim| {
        sim.world().set_budget("0");
        sim.serve(plain_pod());
        sim.world().faults.at_next.insert("resolve_class", tenon_simulator::faults::Fault::Throttled);
        sim.throughout(minutes(2), |world| !first_claim_is(world, "Drifted", "True"));
        sim.world().ec2.image = "ami-2".to_owned();
        sim.until(SOON, |world| first_claim_is(world, "Drifted", "True/AMIDrift"));
        sim.world().faults.at_next.insert("resolve_class", tenon_simulator::faults::Fault::Throttled);
        sim.throughout(minutes(2), |world| first_claim_is(world, "Drifted", "True"));
    });
}

#[test]
fn a_protected_pod_stops_drift_unless_the_node_has_a_deadline() {
    for (grace, launches) in [(None, 1), (Some("2m"), 2)] {
        in_every_style(|sim| {
            sim.world().edit_template(&json!({"terminationGracePeriod": grace}));
            sim.serve(protected_pod("true"));
            sim.world().relabel_pool(Some("2"));
            sim.run(minutes(7));
            assert_eq!(sim.launches_and_terminations(), (launches, launches - 1));
        });
    }
}

#[test]
fn a_move_is_called_off_when_its_node_or_pod_is_marked_do_not_disrupt() {
    for kind in [Kind::Node, Kind::Pod] {
        in_every_style(|sim| {
            sim.serve(plain_pod());
            begin_replacing(sim);
            sim.world().mark_do_not_disrupt(kind, if kind == Kind::Node { NODE } else { "web-1" });
            sim.until(minutes(1), |world| !world.is_closed(NODE));
            sim.until(minutes(6), |world| !world.is_running("i-0002"));
            assert!(sim.world().is_running(FIRST) && sim.world().counters.evictions == 0);
        });
    }
}

#[test]
fn a_replacement_that_was_cancelled_during_its_launch_gets_a_node_claim_if_it_has_pods_to_drain() {
    in_style(Style::Watch, |sim| {
        sim.serve(plain_pod());
        sim.world().ec2.boot = Boot::Talos { provider_id_after: None };
        sim.world().relabel_pool(Some("2"));
        let moment = SignedDuration::from_millis(5);
        sim.in_steps_until(moment, seconds(50), |world| world.table.claims.len() >= 2);
        sim.world().mark_do_not_disrupt(Kind::Node, NODE);
        sim.in_steps_until(moment, seconds(50), |world| world.counters.launches >= 2);
        sim.world().change_machine("i-0002", |machine, _| machine.is_protected = true);
        sim.until(SOON, |world| world.api.node("ip-10-0-0-2").is_some());
        let claim = sim.world().claim_of("i-0002");
        assert!(sim.world().api.get(Kind::NodeClaim, &claim).is_none());
        sim.world().land_pod_on("ip-10-0-0-2");
        sim.world().mark_do_not_disrupt(Kind::Pod, "late");
        sim.until(SOON, |world| world.condition(Kind::NodeClaim, &claim, "Drained").starts_with("Unknown/Draining"));
    });
}

#[test]
fn a_move_whose_replacement_never_joins_is_called_off_after_ten_minutes() {
    in_every_style(|sim| {
        sim.serve(plain_pod());
        sim.world().ec2.boot = Boot::Never;
        begin_replacing(sim);
        assert!(sim.until(minutes(11), |world| !world.is_closed(NODE)) > seconds(590));
        assert_eq!(sim.world().counters.evictions, 0);
        sim.world().ec2.boot = Boot::Eks;
        sim.settles();
    });
}

#[test]
fn a_failed_move_to_spot_leaves_the_node_and_buys_nothing_on_demand() {
    in_every_style(|sim| {
        sim.serve(plain_pod());
        sim.world().ec2.shortages.insert("spot".to_owned());
        sim.world().edit_template(&json!({"requirements": capacity_types(&["spot", "on-demand"])}));
        consolidate(&mut sim.world());
        sim.run(minutes(15));
        let world = sim.world();
        assert_eq!((world.counters.launches, world.counters.evictions), (1, 0));
        assert!((2..12).contains(&world.calls_of("create_fleet")), "{} fleets", world.calls_of("create_fleet"));
    });
}

#[test]
fn a_node_that_has_become_too_large_is_swapped_for_a_smaller_one() {
    in_every_style(|sim| {
        consolidate(&mut sim.world());
        sim.world().deploy("large", 1, pod(3000, &json!({})));
        sim.serve(pod(500, &json!({})));
        sim.world().scale("large", 0);
        sim.until(SOON, |world| world.is_closed(NODE));
        sim.settles();
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((2, 1), 1));
        assert_eq!(sim.world().ec2.machines["i-0002"].instance.instance_type, "c5.large");
    });
}

fn back_off_of_moves(world: &World) -> Value {
    let health = world.table.list("pool").next().and_then(|item| item.body.parse::<Value>().ok());
    health.unwrap_or_default()["moves"].take()
}

/// Lets a new pod take the replacement of the first node, and returns the pool's back-off.
fn overtake_a_move(sim: &Scenario, prepare: impl Fn(&mut World)) -> Value {
    sim.world().deploy("large", 1, pod(2000, &json!({})));
    sim.serve(plain_pod());
    consolidate(&mut sim.world());
    prepare(&mut sim.world());
    sim.world().scale("large", 0);
    sim.until(SOON, |world| world.is_closed(NODE) && world.counters.launches == 2);
    // The replacement's room is kept for pods of this kind.
    sim.world().scale("web", 2);
    sim.until(minutes(1), |world| !world.is_closed(NODE));
    let moves = back_off_of_moves(&sim.world());
    assert_eq!(moves["message"], "new pods have taken its replacement");
    moves
}

#[test]
fn a_move_whose_replacement_is_taken_by_a_new_pod_is_no_failure() {
    in_style(Style::Watch, |sim| assert_eq!(overtake_a_move(sim, |_| {})["failures"], 0));
}

#[test]
fn failed_moves_are_forgotten_an_hour_after_their_pause_whatever_pauses_came_since() {
    for (failed_ago, remembered) in [(minutes(50), 3), (minutes(70), 0)] {
        in_style(Style::Watch, |sim| {
            let moves = overtake_a_move(sim, |world| {
                world.functions.kill_all();
                let mut item = world.table.list("pool").next().unwrap().clone();
                let mut health: Value = item.body.parse().unwrap();
                health["moves"] = json!({"failures": 3, "lastFailure": world.now - failed_ago, "until": world.now});
                health["generations"][0] = json!(2);
                item.body = health.to_string();
                world.table.write(Write::Put(item));
            });
            assert_eq!(moves["failures"], remembered);
        });
    }
}

/// Each pod of `web` comes back too large for the room that a move found, and shrinks in place once it runs.
fn shrink(world: &mut World) {
    for running in world.live_pods_of("web").iter().filter(|pod| is_healthy(pod)) {
        world.api.edit(Kind::Pod, &running.key.name, &pod(500, &json!({})));
    }
}

#[test]
fn a_good_move_in_between_does_not_excuse_one_that_backfires_again() {
    in_style(Style::Watch, |sim| {
        let in_zone = |zone| json!({"spec": {"nodeSelector": {tenon_api::labels::ZONE: zone}}});
        sim.world().deploy("large", 1, pod(3000, &in_zone(ZONES[1])));
        sim.world().deploy("small", 1, pod(500, &in_zone(ZONES[1])));
        sim.serve(pod(3000, &in_zone(ZONES[0])));
        consolidate(&mut sim.world());
        shrink(&mut sim.world());
        sim.run(minutes(8));
        sim.world().scale("large", 0);
        sim.run(minutes(8));
        assert_eq!(sim.world().counters.evictions, 2);
        assert_eq!(back_off_of_moves(&sim.world())["failures"], 0);
        for _ in 0..30 {
            shrink(&mut sim.world());
            sim.run(minutes(1));
        }
        assert_eq!(sim.world().counters.evictions, 3);
    });
}

#[test]
fn a_move_that_has_backfired_twice_is_not_made_again_for_an_hour() {
    in_every_style(|sim| {
        sim.serve(pod(3000, &json!({})));
        consolidate(&mut sim.world());
        for _ in 0..60 {
            shrink(&mut sim.world());
            sim.run(minutes(1));
        }
        assert_eq!(sim.world().counters.evictions, 2);
        sim.until(minutes(20), |world| world.counters.evictions == 3);
    });
}

/// Two nodes that could be one, and a third that has just been launched for a pod that waits.
fn launch_an_open_node_beside_two_half_empty_ones(sim: &Scenario) {
    allow_types(&mut sim.world(), &["c5.xlarge"]);
    for name in ["api", "shop"] {
        sim.world().deploy(name, 1, pod(1500, &json!({"metadata": {"labels": {SLOW_EXIT: "true"}}})));
        sim.world().deploy(&format!("beside-{name}"), 1, pod(2000, &json!({})));
        sim.settles();
    }
    // Such a node is open to the scheduler, which prefers it for being empty, before Tenon can tell whose it is.
    sim.world().ec2.boot = Boot::Talos { provider_id_after: Some(seconds(45)) };
    sim.world().ec2.lag = minutes(2);
    ["beside-api", "beside-shop"].into_iter().for_each(|name| sim.world().scale(name, 0));
    sim.settles();
    // It needs a label that the Node has only once it is registered.
    let selector = json!({"spec": {"nodeSelector": {tenon_api::labels::NODE_POOL: POOL}}});
    sim.world().deploy("web", 1, pod(3000, &selector));
    sim.until(SOON, |world| world.counters.launches == 3);
}

#[test]
fn a_move_evicts_no_pod_while_a_node_is_open_that_may_be_meant_for_others() {
    in_style(Style::Watch, |sim| {
        launch_an_open_node_beside_two_half_empty_ones(sim);
        sim.until(SOON, |world| world.api.nodes().count() == 3);
        consolidate(&mut sim.world());
        sim.settles();
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((3, 1), 1));
    });
}

#[test]
fn a_move_whose_pod_takes_the_node_of_a_waiting_pod_pauses_its_pool() {
    in_style(Style::Watch, |sim| {
        launch_an_open_node_beside_two_half_empty_ones(sim);
        sim.run(seconds(2));
        consolidate(&mut sim.world());
        sim.until(seconds(10), |world| world.closed_nodes() == 1);
        // The drain begins before the new node joins, and is held up until it has.
        ["api", "shop"].into_iter().for_each(|name| sim.world().protect(name, 0));
        sim.until(SOON, |world| world.api.nodes().count() == 3);
        ["api", "shop"].into_iter().for_each(|name| sim.world().protect(name, 1));
        sim.until(SOON, |world| world.counters.launches == 4);
        assert_eq!(back_off_of_moves(&sim.world())["message"], "the pods of a move needed another launch");
    });
}

#[test]
fn a_move_launches_none_of_its_replacements_if_one_cannot_be_prepared() {
    const TEAMS: [&str; 2] = ["red", "blue"];
    let labelled = |labels: Value| json!({"template": {"metadata": {"labels": labels}}});
    for broken in TEAMS {
        in_every_style(|sim| {
            sim.world().edit_pool(&labelled(json!({"red": "yes", "blue": "yes"})));
            for team in TEAMS {
                sim.world().deploy(team, 1, pod(500, &json!({"spec": {"nodeSelector": {team: "yes"}}})));
            }
            sim.settles();
            // The node drifts, and each of its pods now needs a pool of its own.
            sim.world().edit_pool(&labelled(json!({"red": null, "blue": null})));
            sim.world().add_bulky_class("bulky");
            for team in TEAMS {
                sim.world().add_pool(team, "bulky", &labelled(json!({team: "yes"})));
            }
            sim.world().bloat_labels(broken, true);
            sim.throughout(minutes(5), |world| world.counters.launches == 1);
            assert!(sim.world().has_told("LaunchFailed"));
        });
    }
}

#[test]
fn a_drift_replacement_that_keeps_being_called_off_becomes_rarer() {
    in_every_style(|sim| {
        // A static pool replaces a node without a plan for its pods, and this pod cannot follow.
        sim.world().relabel_pool(Some("1"));
        sim.world().edit_pool(&json!({"replicas": 1}));
        sim.serve(pod(500, &json!({"spec": {"nodeSelector": {"edition": "1"}}})));
        sim.world().relabel_pool(Some("2"));
        sim.throughout(minutes(30), |world| world.counters.launches <= 6);
        assert_eq!(sim.world().counters.evictions, 0);
    });
}

#[test]
fn a_node_whose_move_was_called_off_counts_against_the_limit_again() {
    in_every_style(|sim| {
        limit_cpus(&mut sim.world(), 2);
        sim.serve(plain_pod());
        begin_replacing(sim);
        sim.world().mark_do_not_disrupt(Kind::Node, NODE);
        sim.until(minutes(6), |world| !world.is_running("i-0002"));
        sim.world().scale("web", 2);
        sim.world().evidence.limits_may_keep_pods_waiting = true;
        sim.settles();
        assert_eq!(sim.world().healthy_pods("web"), 1);
    });
}

#[test]
fn a_drifted_static_node_is_replaced_in_the_zone_of_its_pods() {
    in_every_style(|sim| {
        sim.serve(pod(500, &json!({"spec": {"nodeSelector": {tenon_api::labels::ZONE: ZONES[1]}}})));
        sim.world().edit_pool(&json!({"replicas": 1}));
        sim.world().relabel_pool(Some("2"));
        sim.until(SOON, |world| !world.is_running(FIRST));
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (2, 1));
    });
}

#[test]
fn a_drift_replacement_that_waiting_pods_keep_taking_becomes_rarer() {
    in_every_style(|sim| {
        sim.world().edit_pool(&json!({"replicas": 1}));
        sim.serve(plain_pod());
        sim.world().deploy("waiting", 1, pod(1400, &json!({"spec": {"priority": 10}})));
        sim.world().relabel_pool(Some("2"));
        sim.throughout(minutes(30), |world| world.counters.launches <= 6);
        assert!(sim.world().journal.text().contains("new pods have taken its replacement"));
    });
}

#[test]
fn the_pods_of_a_move_go_to_its_replacement_and_not_into_a_buffers_room() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.xlarge"]);
        sim.serve(plain_pod());
        sim.world().deploy("large", 0, pod(3000, &json!({})));
        let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "ReplicaSet", "name": "large"}, "replicas": 1});
        let buffer = json!({"metadata": {"name": "spare", "namespace": "default"}, "spec": spec});
        sim.world().api.apply(Kind::CapacityBuffer, &buffer);
        sim.until(SOON, |world| world.counters.launches == 2);
        sim.settles();
        allow_types(&mut sim.world(), &[]);
        consolidate(&mut sim.world());
        sim.until(minutes(10), |world| !world.is_running(FIRST));
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (3, 1));
    });
}

/// Asks for room that takes a node of four CPUs.
fn add_large_buffer(world: &mut World) {
    world.deploy("spare", 0, pod(3000, &json!({})));
    let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "ReplicaSet", "name": "spare"}, "replicas": 1});
    let buffer = json!({"metadata": {"name": "spare", "namespace": "default"}, "spec": spec});
    world.api.apply(Kind::CapacityBuffer, &buffer);
}

#[test]
fn a_buffer_gets_the_limit_that_a_move_frees_only_once_the_pods_have_left() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.xlarge"]);
        limit_cpus(&mut sim.world(), 6);
        sim.serve(plain_pod());
        add_large_buffer(&mut sim.world());
        sim.run(minutes(1));
        allow_types(&mut sim.world(), &[]);
        consolidate(&mut sim.world());
        // The scheduler would give the evicted pod to a node that the buffer had got meanwhile.
        sim.until(minutes(10), |world| !world.is_running(FIRST));
        sim.settles();
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((3, 1), 1));
    });
}

#[test]
fn a_move_that_made_a_buffer_launch_does_not_pass_for_a_good_one_by_outlasting_the_pause() {
    in_every_style(|sim| {
        allow_types(&mut sim.world(), &["c5.xlarge"]);
        sim.serve(plain_pod());
        sim.world().ec2.boot = Boot::Talos { provider_id_after: None };
        sim.world().ec2.lag = minutes(2);
        allow_types(&mut sim.world(), &[]);
        consolidate(&mut sim.world());
        sim.until(SOON, |world| world.is_closed(NODE));
        sim.world().edit_pool(&json!({"disruption": {"consolidateAfter": "Never"}}));
        // An edit resets the pool's back-offs, so Tenon must see it before the buffer.
        sim.run(seconds(1));
        add_large_buffer(&mut sim.world());
        sim.until(SOON, |world| world.counters.launches == 3);
        sim.world().api.ask_to_delete(Kind::CapacityBuffer, "spare");
        sim.until(minutes(10), |world| world.table.list("command").next().is_none());
        let health = sim.world().table.list("pool").next().and_then(|item| item.body.parse::<Value>().ok());
        let health = health.unwrap_or_default();
        assert_eq!(health["moves"]["failures"], 1);
        assert!(health["backfiredMove"].is_string(), "a repeat of the move would not be known for one");
    });
}
