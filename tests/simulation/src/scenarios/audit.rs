//! The audit itself: its rules can fail, and its exemptions end where `docs/reliability.md` says.
//!
//! The stories keep Tenon out of the way, and make their own calls through the ports.

use std::sync::Arc;

use tenon_api::k8s::{ObjectKey, Pod};
use tenon_api::{Labels, labels};
use tenon_engine::ports::cloud::Cloud;
use tenon_engine::ports::cluster::Cluster;
use tenon_engine::ports::store::{Item, Key, Store, Write};
use tenon_machines::{FleetConfig, FleetOverride, FleetRequest};

use super::*;
use tenon_simulator::catalog::{CLUSTER, ZONES};
use tenon_simulator::clock::millis;
use tenon_simulator::ec2::Boot;
use tenon_simulator::evidence::Rule;
use tenon_simulator::faults::Fault;
use tenon_simulator::manifests::class_reference;

const SECOND_NODE: &str = "ip-10-0-0-2";

fn without_tenon(story: impl Fn(&Scenario)) {
    in_style(Style::Watch, |sim| {
        sim.world().take_lambda_down(minutes(60));
        story(sim);
    });
}

/// The rules that were broken since the last call.
fn take_broken_rules(sim: &Scenario) -> Vec<Rule> {
    sim.world().evidence.violations.drain(..).map(|violation| violation.rule).collect()
}

/// Launches an instance of two CPUs in the pool.
fn launch(sim: &Scenario, claim: &str) {
    let now = sim.world().now;
    sim.world().ec2.profiles.insert("profile".to_owned(), now);
    sim.world().ec2.templates.insert("template".to_owned(), (now, "profile".to_owned()));
    let choice =
        FleetOverride { instance_type: "c5.large".to_owned(), zone: ZONES[0].to_owned(), ..Default::default() };
    let tags = [(labels::CLUSTER_TAG, CLUSTER), (labels::CLAIM_TAG, claim), (labels::NODE_POOL, POOL)];
    let request = FleetRequest {
        capacity_type: tenon_api::CapacityType::OnDemand,
        configs: vec![FleetConfig { template: "template".to_owned(), overrides: vec![choice], ..Default::default() }],
        tags: Labels::from(tags.map(|(key, value)| (key.to_owned(), value.to_owned()))),
        ..Default::default()
    };
    assert!(sim.runtime.block_on(sim.store().create_fleet(claim, &request)).unwrap().instance.is_some());
}

fn write(sim: &Scenario, write: Write) {
    sim.runtime.block_on(sim.store().transact(&[write], None)).unwrap();
}

fn store_claim(sim: &Scenario, name: &str, body: &Value) {
    write(sim, Write::Put(Item { key: Key::new("claim", name), body: body.to_string(), ..Item::default() }));
}

fn create_node_claim(sim: &Scenario, name: &str) {
    let spec = json!({"nodeClassRef": class_reference(), "requirements": []});
    sim.world().api.apply(Kind::NodeClaim, &json!({"metadata": {"name": name}, "spec": spec}));
}

/// A node in each zone, and on the first a pod with this spec, which the scheduler has placed.
fn place_a_first_pod(sim: &Scenario, spec: &Value) {
    sim.world().ec2.boot = Boot::Talos { provider_id_after: None };
    sim.world().add_volume_claim("data");
    for zone in ZONES {
        sim.world().run_instance("c5.large", zone, Labels::new());
    }
    sim.until(SOON, |world| world.api.nodes().filter(|node| node.is_ready()).count() == 2);
    for (node, zone) in [NODE, SECOND_NODE].into_iter().zip(ZONES) {
        sim.world().api.edit(Kind::Node, node, &json!({"metadata": {"labels": {labels::ZONE: zone}}}));
    }
    let mut first = pod(100, &json!({"spec": spec}));
    first["spec"]["nodeSelector"] = json!({labels::HOSTNAME: NODE});
    sim.world().deploy("web", 1, first);
    sim.until(SOON, |world| world.healthy_pods("web") == 1);
    // The audit does not judge a binding that closely follows one of the scheduler's.
    sim.run(seconds(10));
}

fn add_pending_pod(sim: &Scenario, name: &str, spec: &Value) -> Arc<Pod> {
    let metadata = json!({"name": name, "namespace": "default", "labels": {"app": "web"}});
    sim.world().api.apply(Kind::Pod, &pod(100, &json!({"metadata": metadata, "spec": spec})));
    sim.world().api.pods().find(|pod| pod.key.name == name).cloned().unwrap()
}

/// A second pod with the spec may be bound to one node. Binding it to the other breaks the rule that is named.
fn only_one_binding_is_allowed(spec: &Value, allowed: &str, rule: &str) {
    for node in [NODE, SECOND_NODE] {
        without_tenon(|sim| {
            place_a_first_pod(sim, spec);
            let second = add_pending_pod(sim, "second", spec);
            sim.runtime.block_on(sim.store().bind(&second, node)).unwrap();
            sim.run(seconds(5));
            if node != allowed {
                assert!(sim.world().evidence.violations.iter().all(|violation| violation.detail.ends_with(rule)));
                assert_eq!(take_broken_rules(sim), [Rule::BindingsKeepHardRules]);
            }
        });
    }
}

fn hard_zone_spread() -> Value {
    let spread = json!({
        "maxSkew": 1,
        "topologyKey": labels::ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    });
    json!({"topologySpreadConstraints": [spread]})
}

#[test]
fn the_audit_notices_a_binding_against_a_hard_zone_spread() {
    only_one_binding_is_allowed(&hard_zone_spread(), SECOND_NODE, "a topology spread constraint");
}

#[test]
fn a_binding_is_not_judged_while_a_later_plan_has_landed_only_in_part() {
    // In one of these runs the first binding falls due while the one that evens the zones out is still on its way.
    for (delay, evening_out) in (965..1000).flat_map(|delay| [0, 1, 2].map(|index| (delay, index))) {
        without_tenon(|sim| {
            let bind = |name: &str, node: &'static str| {
                let (pod, cluster) = (add_pending_pod(sim, name, &hard_zone_spread()), sim.store());
                async move { cluster.bind(&pod, node).await.unwrap() }
            };
            place_a_first_pod(sim, &hard_zone_spread());
            sim.runtime.block_on(bind("early", SECOND_NODE));
            sim.run(millis(delay));
            for index in 0..3 {
                sim.runtime
                    .spawn(bind(&format!("late-{index}"), if index == evening_out { NODE } else { SECOND_NODE }));
            }
            sim.run(seconds(5));
            assert_eq!(sim.world().api.pods_on(SECOND_NODE).count(), 3);
            assert_eq!(take_broken_rules(sim), []);
        });
    }
}

#[test]
fn the_audit_notices_a_binding_against_an_anti_affinity() {
    let term = json!({"topologyKey": labels::HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}});
    let spec = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    only_one_binding_is_allowed(&spec, SECOND_NODE, "a pod anti-affinity");
}

#[test]
fn the_audit_notices_a_binding_outside_the_zone_of_a_volume() {
    let spec = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    only_one_binding_is_allowed(&spec, NODE, "the zone of its volume");
}

/// Makes as many launches as one pod excuses. None of them joins.
fn launch_five_times_in_vain(sim: &Scenario) {
    sim.world().ec2.boot = Boot::Never;
    sim.world().deploy("web", 1, plain_pod());
    sim.run(seconds(1));
    (1..=5).for_each(|number| launch(sim, &format!("claim-{number}")));
    assert_eq!(take_broken_rules(sim), []);
}

#[test]
fn the_audit_notices_launches_that_start_no_pod() {
    without_tenon(|sim| {
        launch_five_times_in_vain(sim);
        launch(sim, "sixth");
        assert_eq!(take_broken_rules(sim), [Rule::LaunchesMakeProgress]);
    });
}

#[test]
fn a_pod_that_starts_is_progress_and_a_daemon_is_not() {
    for (instance_type, broken) in [("c5.large", &[Rule::LaunchesMakeProgress][..]), ("c5.xlarge", &[])] {
        without_tenon(|sim| {
            launch_five_times_in_vain(sim);
            // Only the larger type has room for both pods, and the daemon is placed first.
            sim.world().deploy_daemon("agent", &pod(1000, &json!({})));
            sim.world().ec2.boot = Boot::Talos { provider_id_after: None };
            sim.world().run_instance(instance_type, ZONES[0], Labels::new());
            sim.run(minutes(1));
            assert_eq!(sim.world().healthy_pods("agent"), 1);
            launch(sim, "sixth");
            assert_eq!(take_broken_rules(sim), broken);
        });
    }
}

#[test]
fn a_frozen_termination_is_excused_only_for_a_pod_that_came_during_the_freeze() {
    for (lands_first, broken) in [(true, &[Rule::NoPodCutOff][..]), (false, &[])] {
        without_tenon(|sim| {
            sim.world().ec2.boot = Boot::Talos { provider_id_after: None };
            launch(sim, "claim");
            sim.until(SOON, |world| world.api.node(NODE).is_some_and(|node| node.is_ready()));
            if lands_first {
                sim.world().land_pod_on(NODE);
            } else {
                sim.world().after(seconds(5), |world| world.land_pod_on(NODE));
            }
            sim.world().faults.at_next.insert("terminate", Fault::Freeze);
            let cloud = sim.store();
            sim.runtime.spawn(async move { cloud.terminate(FIRST).await });
            sim.run(seconds(25));
            assert!(sim.world().api.pods_on(NODE).any(|pod| pod.started_at.is_some()));
            sim.until(minutes(5), |world| !world.is_running(FIRST));
            assert_eq!(take_broken_rules(sim), broken);
        });
    }
}

#[test]
fn the_audit_notices_each_kind_of_write_to_another_controllers_object() {
    without_tenon(|sim| {
        sim.world().evidence.foreign_objects.push((Kind::NodeClaim, "theirs".to_owned()));
        for (name, broken) in [("ours", &[][..]), ("theirs", &[Rule::NothingForeignWritten])] {
            create_node_claim(sim, name);
            let (cluster, key) = (sim.store(), ObjectKey::new("", name));
            let patch = json!({"metadata": {"labels": {"a": "b"}}, "status": {"nodeName": NODE}});
            sim.runtime.block_on(cluster.patch(Kind::NodeClaim, &key, &patch)).unwrap();
            assert_eq!(take_broken_rules(sim), broken);
            sim.runtime.block_on(cluster.patch_status(Kind::NodeClaim, &key, &patch)).unwrap();
            assert_eq!(take_broken_rules(sim), broken);
            let stored = sim.world().api.read(Kind::NodeClaim, name, None).unwrap();
            let uid = stored["metadata"]["uid"].as_str().unwrap();
            sim.runtime.block_on(cluster.delete(Kind::NodeClaim, &key, uid, None)).unwrap();
            assert_eq!(take_broken_rules(sim), broken);
        }
    });
}

fn cap_instead(world: &mut World, dollars: &str) {
    world.edit_pool(&json!({"limits": null}));
    world.cap_pool(Some(dollars));
}

#[test]
fn a_pending_pod_is_excused_only_while_no_pool_has_headroom_for_it() {
    type Change = fn(&mut World);
    let cases: [(&str, Change, bool); 7] = [
        ("at the limit", |_| {}, true),
        ("less than a node below the limit", |world| limit_cpus(world, 3), true),
        ("a node below the limit", |world| limit_cpus(world, 4), false),
        ("less than a node below the cap", |world| cap_instead(world, "0.16"), true),
        ("a node below the cap", |world| cap_instead(world, "0.18"), false),
        ("beside a pool with no limit", |world| world.add_pool("other", POOL, &json!({})), false),
        ("when limits are no excuse", |world| world.evidence.limits_may_keep_pods_waiting = false, false),
    ];
    for (case, change, is_excused) in cases {
        in_style(Style::Watch, |sim| {
            limit_cpus(&mut sim.world(), 2);
            sim.serve(plain_pod());
            sim.world().take_lambda_down(minutes(60));
            sim.world().scale("web", 2);
            sim.run(seconds(1));
            let mut world = sim.world();
            world.evidence.limits_may_keep_pods_waiting = true;
            change(&mut world);
            assert_eq!(world.unrest().as_deref(), (!is_excused).then_some("web runs 1 of 2 pods"), "{case}");
        });
    }
}

/// Fills the pool with one instance, which EC2 lists only after a minute. `events` then come before a second launch.
fn a_second_launch_breaks(events: impl Fn(&Scenario), broken: &[Rule]) {
    without_tenon(|sim| {
        limit_cpus(&mut sim.world(), 2);
        sim.world().cap_pool(Some("0.1"));
        sim.world().ec2.lag = minutes(1);
        store_claim(sim, "first", &json!({}));
        launch(sim, "first");
        events(sim);
        launch(sim, "second");
        assert_eq!(take_broken_rules(sim), broken);
    });
}

const LIMIT_AND_CAP: [Rule; 2] = [Rule::WithinLimits, Rule::WithinCap];

#[test]
fn a_launch_that_was_lost_with_the_table_while_nothing_showed_it_does_not_count() {
    a_second_launch_breaks(|sim| sim.world().lose_table(), &[]);
}

#[test]
fn the_instance_of_a_claim_that_has_ended_counts_unless_it_came_afterwards() {
    for (tombstone, broken) in [(json!({}), &[][..]), (json!({"instanceId": FIRST}), &LIMIT_AND_CAP)] {
        for is_table_lost in [false, true] {
            let events = |sim: &Scenario| {
                write(sim, Write::Delete(Key::new("claim", "first")));
                let key = Key::new("tombstone", "first");
                write(sim, Write::Put(Item { key, body: tombstone.to_string(), ..Item::default() }));
                if is_table_lost {
                    sim.world().lose_table();
                }
            };
            a_second_launch_breaks(events, broken);
        }
    }
}

#[test]
fn a_node_counts_against_the_limit_again_once_its_move_is_called_off() {
    for (later, broken) in [(json!({"command": "move"}), &[Rule::WithinCap][..]), (json!({}), &LIMIT_AND_CAP)] {
        let events = |sim: &Scenario| {
            store_claim(sim, "first", &json!({"command": "move"}));
            store_claim(sim, "first", &later);
        };
        a_second_launch_breaks(events, broken);
    }
}

#[test]
fn a_lost_launch_counts_if_it_had_a_node_claim() {
    let events = |sim: &Scenario| {
        create_node_claim(sim, "first");
        sim.world().lose_table();
    };
    a_second_launch_breaks(events, &LIMIT_AND_CAP);
}

#[test]
fn a_lost_launch_counts_if_ec2_listed_it() {
    let events = |sim: &Scenario| {
        sim.run(minutes(1));
        sim.world().lose_table();
    };
    a_second_launch_breaks(events, &LIMIT_AND_CAP);
}

#[test]
fn a_lost_launch_counts_once_it_is_adopted() {
    let events = |sim: &Scenario| {
        sim.world().lose_table();
        store_claim(sim, "first", &json!({}));
    };
    a_second_launch_breaks(events, &LIMIT_AND_CAP);
}

#[test]
fn a_lost_launch_counts_only_against_launches_that_were_planned_after_its_adoption() {
    for (order, broken) in [(["first", "second"], &LIMIT_AND_CAP[..]), (["second", "first"], &[])] {
        let events = |sim: &Scenario| {
            sim.world().lose_table();
            for claim in order {
                sim.run(seconds(1));
                let body = json!({"createdAt": sim.world().now});
                store_claim(sim, claim, &body);
            }
        };
        a_second_launch_breaks(events, broken);
    }
}

#[test]
fn a_launch_that_was_once_lost_unseen_counts_when_it_is_lost_again_in_plain_sight() {
    let events = |sim: &Scenario| {
        sim.world().lose_table();
        sim.run(minutes(2));
        store_claim(sim, "first", &json!({}));
        create_node_claim(sim, "first");
        sim.world().lose_table();
    };
    a_second_launch_breaks(events, &LIMIT_AND_CAP);
}

#[test]
fn a_lost_launch_excuses_only_one_more() {
    let events = |sim: &Scenario| {
        sim.world().lose_table();
        launch(sim, "spare");
        assert_eq!(take_broken_rules(sim), []);
    };
    a_second_launch_breaks(events, &LIMIT_AND_CAP);
}

/// A Node with no provider id and no marks meets the events, and then its instance dies.
fn a_dead_node_is_noticed(events: impl Fn(&Scenario), is_noticed: bool) {
    without_tenon(|sim| {
        sim.world().ec2.boot = Boot::Talos { provider_id_after: None };
        launch(sim, "first");
        sim.until(SOON, |world| world.api.node(NODE).is_some());
        events(sim);
        sim.world().shut_down(FIRST);
        sim.run(minutes(1));
        assert_eq!(sim.world().unrest(), is_noticed.then(|| format!("{NODE} is dead")));
    });
}

#[test]
fn a_dead_node_may_stay_if_it_names_no_instance_and_was_never_matched() {
    a_dead_node_is_noticed(|_| {}, false);
}

#[test]
fn a_dead_node_may_not_stay_if_it_has_a_provider_id_or_a_mark() {
    let patches = [
        json!({"spec": {"providerID": format!("aws:///{}/{FIRST}", ZONES[0])}}),
        json!({"metadata": {"finalizers": [labels::TERMINATION_FINALIZER]}}),
        json!({"metadata": {"annotations": {labels::CLASS_HASH: "1"}}}),
    ];
    for patch in patches {
        a_dead_node_is_noticed(|sim| sim.world().api.edit(Kind::Node, NODE, &patch), true);
    }
}

#[test]
fn a_dead_node_may_not_stay_if_a_claim_was_once_matched_to_it() {
    let events = |sim: &Scenario| {
        let uid = sim.world().api.node(NODE).unwrap().metadata.uid.clone();
        store_claim(sim, "first", &json!({"nodeUid": uid}));
        write(sim, Write::Delete(Key::new("claim", "first")));
    };
    a_dead_node_is_noticed(events, true);
}
