//! Nodes that have joined, but that Tenon has not yet seen or matched to their claims.

use tenon_api::k8s::ObjectKey;
use tenon_engine::ports::cluster::Change;

use super::*;
use tenon_simulator::ec2::Boot;
use tenon_simulator::faults::Fault;

const TALOS: Boot = Boot::Talos { provider_id_after: None };

/// Holds back every change of a kind from the running watches, which do not know that they are behind.
fn stall_watches(world: &mut World, kind: Kind, length: SignedDuration) {
    let until = world.now + length;
    world.watches.values_mut().for_each(|watches| watches.send(kind, Change::Synced(kind), until));
}

fn end_a_claim_whose_node_is_unseen(sim: &Scenario) {
    sim.world().ec2.boot = TALOS;
    sim.world().deploy("web", 1, plain_pod());
    sim.until(SOON, |world| first_claim_is(world, "Launched", "True"));
    stall_watches(&mut sim.world(), Kind::Node, minutes(1));
    sim.until(SOON, |world| world.healthy_pods("web") == 1);
    let claim = sim.world().claim_of(FIRST);
    sim.world().api.ask_to_delete(Kind::NodeClaim, &claim);
}

#[test]
fn a_node_that_the_watch_has_yet_to_show_is_drained_before_its_instance_ends() {
    in_style(Style::Watch, |sim| {
        end_a_claim_whose_node_is_unseen(sim);
        sim.until(SOON, |world| !world.is_running(FIRST));
        assert_eq!(sim.world().counters.evictions, 1);
    });
}

#[test]
fn a_node_that_comes_with_a_new_list_is_drained_before_its_instance_ends() {
    in_style(Style::Watch, |sim| {
        end_a_claim_whose_node_is_unseen(sim);
        sim.run(seconds(1));
        {
            let world = &mut *sim.world();
            world.watches.values_mut().for_each(|watches| watches.relist(Kind::Node, &world.api, seconds(5)));
        }
        sim.until(SOON, |world| !world.is_running(FIRST));
        assert_eq!(sim.world().counters.evictions, 1);
    });
}

#[test]
fn a_node_that_shows_late_is_drained_although_the_watch_has_yet_to_show_its_pods() {
    in_style(Style::Watch, |sim| {
        // After the launch, and before the instance joins.
        sim.world().after(seconds(15), |world| stall_watches(world, Kind::Pod, minutes(2)));
        end_a_claim_whose_node_is_unseen(sim);
        sim.until(SOON, |world| !world.is_running(FIRST));
        assert_eq!(sim.world().counters.evictions, 1);
    });
}

#[test]
fn a_node_that_was_matched_but_never_registered_is_drained_although_the_watch_lacks_it() {
    in_style(Style::Watch, |sim| {
        sim.world().protect("web", 0);
        end_a_claim_whose_node_is_unseen(sim);
        sim.until(SOON, |world| world.has_told("FailedDraining"));
        // This is the view of a process that takes over while its watch is behind.
        let (now, change) = (sim.world().now, Change::Removed(Kind::Node, ObjectKey::new("", NODE)));
        sim.world().watches.values_mut().for_each(|watches| watches.send(Kind::Node, change.clone(), now));
        sim.throughout(minutes(1), |world| world.is_running(FIRST));
        sim.world().protect("web", 1);
        sim.until(SOON, |world| !world.is_running(FIRST));
        assert_eq!(sim.world().counters.evictions, 1);
    });
}

#[test]
fn the_node_of_an_instance_that_was_stopped_before_it_was_matched_goes_with_it() {
    in_every_style(|sim| {
        sim.world().ec2.boot = TALOS;
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| first_claim_is(world, "Launched", "True"));
        sim.world().take_lambda_down(minutes(2));
        sim.until(minutes(1), |world| world.healthy_pods("web") == 1);
        sim.world().stop_instance(FIRST);
        sim.until(minutes(2) + SOON, |world| world.api.node(NODE).is_none());
        sim.settles();
    });
}

#[test]
fn an_instance_that_cannot_be_terminated_is_tried_once_a_minute() {
    in_style(Style::Watch, |sim| {
        sim.world().ec2.boot = Boot::Never;
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| first_claim_is(world, "Launched", "True"));
        sim.world().change_machine(FIRST, |machine, _| machine.is_protected = true);
        let claim = sim.world().claim_of(FIRST);
        sim.world().api.ask_to_delete(Kind::NodeClaim, &claim);
        sim.run(minutes(2));
        let before = sim.world().calls_of("nodes");
        sim.run(minutes(5));
        assert_eq!(sim.world().calls_of("nodes") - before, 5);
        sim.world().change_machine(FIRST, |machine, _| machine.is_protected = false);
        sim.until(seconds(65), |world| !world.is_running(FIRST));
    });
}

#[test]
fn an_instance_is_not_taken_to_have_no_node_because_the_nodes_could_not_be_listed() {
    in_style(Style::Watch, |sim| {
        sim.world().faults.at_next.insert("nodes", Fault::Throttled);
        end_a_claim_whose_node_is_unseen(sim);
        sim.until(SOON, |world| !world.is_running(FIRST));
        let counters = &sim.world().counters;
        assert_eq!((counters.faults, counters.evictions), (1, 1));
    });
}

#[test]
fn of_two_nodes_for_one_instance_the_ready_one_is_drained() {
    in_every_style(|sim| {
        sim.world().ec2.boot = Boot::Talos { provider_id_after: Some(SignedDuration::ZERO) };
        let spec = json!({"providerID": format!("aws:///zone/{FIRST}")});
        // They come before the launch, so that Tenon never sees one alone.
        for name in ["first-name", "second-name"] {
            sim.world().api.apply(Kind::Node, &json!({"metadata": {"name": name}, "spec": spec}));
        }
        sim.world().deploy("web", 1, plain_pod());
        sim.until(SOON, |world| world.healthy_pods("web") == 1);
        sim.until(minutes(20), |world| !world.is_running(FIRST));
        assert_eq!(sim.world().counters.evictions, 1);
    });
}

fn only(instance_type: &str) -> Value {
    json!({"requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [instance_type]}]})
}

#[test]
fn a_node_whose_address_ec2_has_yet_to_give_is_not_counted_beside_its_claim() {
    replace_with_a_node_that_is_slow_to_be_matched(|_| {});
}

#[test]
fn a_node_whose_instance_ec2_has_yet_to_name_is_not_counted_beside_its_claim() {
    replace_with_a_node_that_is_slow_to_be_matched(|world| {
        world.faults.at_next.insert("create_fleet", Fault::AnswerLost);
        world.ec2.replays_are_empty = true;
    });
}

fn replace_with_a_node_that_is_slow_to_be_matched(hinder: fn(&mut World)) {
    in_style(Style::Watch, |sim| {
        sim.world().set_budget("0");
        sim.world().set_spread(Some("off"));
        sim.world().edit_template(&only("c5.xlarge"));
        sim.world().deploy("web", 2, plain_pod());
        sim.settles();
        sim.world().edit_template(&only("c5.large"));
        sim.world().deploy("filler", 1, plain_pod());
        sim.settles();
        // The drifted node's pods now need the filler's node and a new one, which is slow to be matched.
        sim.world().ec2.boot = TALOS;
        sim.world().ec2.lag = minutes(2);
        hinder(&mut sim.world());
        sim.world().scale("filler", 0);
        sim.run(minutes(1));
        sim.world().edit_pool(&json!({"disruption": {"budgets": [{"nodes": "0", "reasons": ["Empty"]}]}}));
        sim.until(SOON, |world| world.counters.launches == 3);
        sim.world().set_budget("2");
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (3, 1));
    });
}

#[test]
fn two_moves_do_not_feed_each_other_through_nodes_that_join_without_their_taints() {
    in_every_style(|sim| {
        sim.serve(pod(200, &json!({})));
        let spec = json!({"taints": [{"key": "team", "effect": "NoSchedule"}]});
        let template = json!({"metadata": {"labels": {"team": "batch"}}, "spec": spec});
        let disruption = json!({"consolidateAfter": "2m", "budgets": [{"nodes": "2"}]});
        sim.world().add_pool("batch", POOL, &json!({"template": template, "disruption": disruption}));
        let spec = json!({"nodeSelector": {"team": "batch"}, "tolerations": [{"key": "team", "operator": "Exists"}]});
        sim.world().deploy("batch", 1, pod(900, &json!({"spec": spec})));
        sim.world().deploy("large", 1, pod(2000, &json!({"spec": spec})));
        sim.settles();
        // Each replacement is open to any pod until EC2 lists it, and is the emptiest node for one that is evicted.
        sim.world().ec2.boot = TALOS;
        sim.world().ec2.lag = minutes(2);
        sim.world().scale("large", 0);
        let policy = json!({"spec": {"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}}});
        sim.world().api.edit(Kind::NodePool, "batch", &policy);
        sim.until(minutes(6), |world| world.api.nodes().filter(|node| node.is_ready()).count() == 3);
        sim.world().deploy("api", 1, plain_pod());
        sim.until(minutes(25), |world| !world.is_running("i-0002"));
        sim.settles();
    });
}
