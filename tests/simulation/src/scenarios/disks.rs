//! Disks that grow to fit the pods.

use tenon_api::labels::{GROWN_DISK, MAX_DISK_SIZE, NODE_POOL};
use tenon_simulator::faults::Fault;
use tenon_simulator::manifests::{class_reference, pod_with_storage};
use tenon_simulator::prometheus::Prometheus;

use super::*;

fn set_ceiling(world: &mut World, ceiling: Option<&str>) {
    world.api.edit(Kind::NodeClass, POOL, &json!({"metadata": {"annotations": {MAX_DISK_SIZE: ceiling}}}));
}

/// The grown disk of every instance that was ever launched, in GiB.
fn disks(world: &World) -> Vec<Option<u32>> {
    world.ec2.machines.keys().map(|id| world.ec2.grown_disks.get(id).copied()).collect()
}

fn deploy_large_pod(sim: &Scenario) {
    set_ceiling(&mut sim.world(), Some("1Ti"));
    sim.world().deploy("build", 1, pod_with_storage(1000, 400));
}

/// No node is left, so the next pod shows what Tenon has learned.
fn remove_large_pod(sim: &Scenario) {
    sim.world().scale("build", 0);
    sim.until(minutes(10), |world| world.api.nodes().count() == 0);
}

#[test]
fn a_large_pod_gets_one_cheap_node_with_a_large_disk_and_others_the_classes_own() {
    in_every_style(|sim| {
        consolidate(&mut sim.world());
        allow_types(&mut sim.world(), &["c5.large"]);
        sim.world().ec2.boot_time = minutes(4);
        deploy_large_pod(sim);
        sim.settles();
        sim.serve(plain_pod());
        sim.throughout(minutes(20), |world| disks(world) == [Some(448), None] && world.counters.evictions == 0);
        let world = sim.world();
        assert_eq!(world.api.node(NODE).unwrap().metadata.label(GROWN_DISK), Some("448"));
        let node_claim = world.api.get(Kind::NodeClaim, &world.claim_of(FIRST)).unwrap();
        assert_eq!(node_claim.json["status"]["capacity"]["ephemeral-storage"], "448Gi");
    });
}

#[test]
fn a_pod_above_the_ceiling_waits_until_that_is_raised() {
    in_every_style(|sim| {
        deploy_large_pod(sim);
        set_ceiling(&mut sim.world(), Some("300Gi"));
        sim.throughout(SOON, |world| world.counters.launches == 0);
        assert!(sim.has_told_pod(&[MAX_DISK_SIZE, "only to 300Gi"]));
        set_ceiling(&mut sim.world(), Some("450Gi"));
        sim.until(SOON, |world| world.healthy_pods("build") == 1);
    });
}

#[test]
fn a_bad_ceiling_shows_on_the_class() {
    in_style(Style::Watch, |sim| {
        set_ceiling(&mut sim.world(), Some("10Gi"));
        sim.run(minutes(2));
        let status = sim.world().api.get(Kind::NodeClass, POOL).unwrap().json["status"].to_string();
        assert!(status.contains(MAX_DISK_SIZE) && status.contains("less than the 20Gi"), "{status}");
    });
}

#[test]
fn a_launch_is_replayed_with_its_size_whatever_became_of_the_ceiling() {
    for (call, fault, ceiling) in [
        ("create_template", Fault::CrashBefore, None),
        ("create_fleet", Fault::CrashBefore, Some("100Gi")),
        ("create_fleet", Fault::CrashAfter, Some("446Gi")),
        ("create_fleet", Fault::AnswerLost, None),
    ] {
        in_every_style(|sim| {
            sim.world().ec2.lag = minutes(2);
            sim.world().faults.at_next.insert(call, fault);
            deploy_large_pod(sim);
            sim.until(SOON, |world| world.faults.at_next.is_empty());
            set_ceiling(&mut sim.world(), ceiling);
            sim.world().ec2.templates.clear();
            sim.settles();
            assert_eq!(disks(&sim.world()), [Some(448)]);
        });
    }
}

#[test]
fn the_disk_fits_whichever_offering_ec2_has() {
    for short in ["c5.large", "spot"] {
        in_every_style(|sim| {
            sim.world().edit_template(&json!({"requirements": capacity_types(&["spot", "on-demand"])}));
            sim.world().ec2.shortages.insert(short.to_owned());
            deploy_large_pod(sim);
            sim.until(minutes(10), |world| world.healthy_pods("build") == 1);
            assert_eq!(disks(&sim.world()), [Some(448)]);
        });
    }
}

#[test]
fn no_change_of_the_ceiling_replaces_a_node() {
    in_every_style(|sim| {
        sim.serve(plain_pod());
        deploy_large_pod(sim);
        sim.settles();
        for ceiling in [Some("2Ti"), Some("100Gi"), None] {
            set_ceiling(&mut sim.world(), ceiling);
            sim.throughout(SOON, |world| disks(world) == [None, Some(448)] && world.counters.evictions == 0);
        }
    });
}

#[test]
fn a_grown_disk_is_not_learned_as_that_of_its_type_even_after_the_table_is_lost() {
    for loses_table in [false, true] {
        in_every_style(|sim| {
            deploy_large_pod(sim);
            sim.until(SOON, |world| world.api.list(Kind::NodeClaim).count() == 1);
            if loses_table {
                sim.world().lose_table();
            }
            sim.settles();
            remove_large_pod(sim);
            sim.serve(pod_with_storage(1000, 100));
            assert_eq!(disks(&sim.world()), [Some(448), Some(128)]);
        });
    }
}

#[test]
fn a_size_that_proved_too_small_is_not_bought_again() {
    in_every_style(|sim| {
        sim.world().ec2.file_system_on = Some(|bytes| bytes / 100 * 96);
        deploy_large_pod(sim);
        sim.settles();
        remove_large_pod(sim);
        sim.world().scale("build", 1);
        sim.settles();
        assert_eq!(disks(&sim.world()), [Some(448), Some(512), Some(512)]);
    });
}

#[test]
fn an_image_that_does_not_grow_its_file_system_costs_one_launch() {
    in_every_style(|sim| {
        sim.world().ec2.file_system_on = Some(|_| 20 << 30);
        deploy_large_pod(sim);
        sim.throughout(minutes(20), |world| world.counters.launches <= 1);
        assert!(sim.has_told_pod(&["does not grow its file system", "20Gi"]));
    });
}

#[test]
fn consolidation_gives_up_a_disk_that_is_no_longer_needed_and_keeps_one_that_is() {
    in_every_style(|sim| {
        consolidate(&mut sim.world());
        deploy_large_pod(sim);
        sim.serve(pod_with_storage(500, 50));
        sim.throughout(minutes(10), |world| disks(world) == [Some(512)]);
        // Without the ceiling the node keeps its price, but nothing could hold the pod that is left.
        set_ceiling(&mut sim.world(), None);
        sim.world().scale("build", 0);
        sim.throughout(minutes(10), |world| disks(world) == [Some(512)] && world.counters.evictions == 0);
        set_ceiling(&mut sim.world(), Some("1Ti"));
        sim.until(minutes(10), |world| !world.is_running(FIRST));
        sim.settles();
        sim.throughout(minutes(20), |world| disks(world) == [Some(512), Some(64)] && world.counters.evictions == 1);
    });
}

#[test]
fn the_replacement_of_a_drifted_or_interrupted_node_has_its_disk() {
    in_every_style(|sim| {
        deploy_large_pod(sim);
        sim.settles();
        sim.world().relabel_pool(Some("2"));
        sim.until(minutes(10), |world| !world.is_running(FIRST));
        sim.settles();
        sim.world().reclaim_spot("i-0002");
        sim.run(minutes(3));
        sim.settles();
        assert_eq!(disks(&sim.world()), [Some(448); 3]);
    });
}

#[test]
fn a_node_claim_gets_the_disk_that_it_requests_and_not_one_that_it_is_labelled_with() {
    for (storage, disk) in [("100Gi", Some(128)), ("1Gi", None)] {
        in_every_style(|sim| {
            set_ceiling(&mut sim.world(), Some("1Ti"));
            let resources = json!({"requests": {"ephemeral-storage": storage}});
            let spec = json!({"nodeClassRef": class_reference(), "requirements": [], "resources": resources});
            let metadata = json!({"name": "mine", "labels": {NODE_POOL: POOL, GROWN_DISK: "9000"}});
            sim.world().api.apply(Kind::NodeClaim, &json!({"metadata": metadata, "spec": spec}));
            sim.until(SOON, |world| world.counters.launches == 1);
            assert_eq!(disks(&sim.world()), [disk]);
        });
    }
}

#[test]
fn the_disk_counts_in_the_metrics_and_against_the_cap() {
    in_every_style(|sim| {
        sim.world().prometheus = Some(Prometheus::default());
        // Two c5.large cost $0.17, and the disk adds $0.047.
        sim.world().cap_pool(Some("0.2"));
        deploy_large_pod(sim);
        sim.settles();
        sim.world().deploy("web", 1, plain_pod());
        sim.throughout(SOON, |world| world.counters.launches == 1);
        assert!(sim.has_told_pod(&["price cap"]));
        let price = sim.world().prometheus.as_ref().unwrap().sum("tenon_price_dollars_per_hour", &[]).unwrap();
        assert!((price - 0.085 - 428.0 * 0.08 / 730.0).abs() < 1e-9, "{price}");
    });
}

#[test]
fn a_daemon_that_runs_only_on_grown_disks_has_its_room_from_the_first_launch() {
    in_every_style(|sim| {
        let terms = json!([{"matchExpressions": [{"key": GROWN_DISK, "operator": "Exists"}]}]);
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        sim.world().deploy_daemon("cleaner", &pod(1000, &json!({"spec": {"affinity": {"nodeAffinity": required}}})));
        deploy_large_pod(sim);
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}
