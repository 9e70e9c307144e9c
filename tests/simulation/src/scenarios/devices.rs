//! Pods with resource claims, and the drivers that publish their devices late or never.

use tenon_engine::ports::store::Write;
use tenon_simulator::manifests::claiming;

use super::*;

fn gpu_pod() -> Value {
    pod(500, &claiming("gpu"))
}

/// Returns the patch by which a pod names it.
pub(super) fn add_shared_claim(world: &mut World) -> Value {
    let devices = json!({"requests": [{"name": "main", "exactly": {"deviceClassName": "gpu"}}]});
    let claim = json!({"metadata": {"name": "model", "namespace": "default"}, "spec": {"devices": devices}});
    world.api.apply(Kind::ResourceClaim, &claim);
    json!({"spec": {"resourceClaims": [{"name": "devices", "resourceClaimName": "model"}]}})
}

fn launched_types(world: &World) -> Vec<&str> {
    world.ec2.machines.values().map(|machine| &*machine.instance.instance_type).collect()
}

/// The driver `fpga.example.com` publishes one device on each c5.xlarge. Nothing has told Tenon so.
fn install_fpga_driver(world: &mut World) {
    let selectors = json!([{"cel": {"expression": "device.driver == 'fpga.example.com'"}}]);
    world.api.apply(Kind::DeviceClass, &json!({"metadata": {"name": "fpga"}, "spec": {"selectors": selectors}}));
    world.add_claim_template("fpga", &json!({"deviceClassName": "fpga"}));
    let pools = json!([{"driver": "fpga.example.com", "devices": [{"name": "one"}]}]);
    world.device_drivers.given =
        serde_json::from_value(json!([{"instanceType": "c5.xlarge", "pools": pools}])).unwrap();
}

#[test]
fn a_node_waits_for_its_slices_and_no_other_is_bought_meanwhile() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.world().device_drivers.delay = Some(minutes(8));
        sim.world().deploy("train", 2, gpu_pod());
        sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/DevicesNotPublished"));
        sim.settles();
        assert_eq!(launched_types(&sim.world()), ["g4dn.xlarge"; 2]);
        assert_eq!(sim.world().healthy_pods("train"), 2);
        assert_eq!(sim.world().calls_of("bind"), 0);
    });
}

#[test]
fn a_booting_node_that_is_adopted_still_waits_for_its_slices() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.world().device_drivers.delay = Some(minutes(8));
        sim.world().deploy("train", 1, gpu_pod());
        sim.until(SOON, |world| first_claim_is(world, "Initialized", "Unknown/DevicesNotPublished"));
        sim.world().lose_table();
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}

#[test]
fn a_driver_that_never_publishes_ends_the_node_with_the_cause_and_launches_become_rare() {
    in_style(Style::Watch, |sim| {
        sim.world().install_gpu_driver();
        sim.world().device_drivers.delay = None;
        sim.world().deploy("train", 1, gpu_pod());
        sim.throughout(minutes(29), |world| world.counters.launches <= 1);
        sim.until(SOON, |world| !world.is_running(FIRST));
        assert!(sim.world().journal.text().contains("the DRA driver gpu.nvidia.com has published no device"));
        sim.throughout(minutes(25), |world| world.counters.launches <= 2);
    });
}

#[test]
fn a_resource_that_a_class_backs_is_served_by_a_node_that_never_advertises_it() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        let limits = json!({"nvidia.com/gpu": 1});
        sim.serve(pod(500, &json!({"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}})));
        sim.world().deploy("train", 1, gpu_pod());
        sim.settles();
        assert_eq!(launched_types(&sim.world()), ["g4dn.xlarge"; 2]);
    });
}

#[test]
fn a_limit_on_gpus_counts_nodes_that_advertise_none() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.world().edit_pool(&json!({"limits": {"nvidia.com/gpu": "1"}}));
        sim.serve(gpu_pod());
        sim.world().scale("web", 2);
        sim.throughout(SOON, |world| world.counters.launches == 1);
        assert!(sim.has_told_pod(&["is at its limit", "nvidia.com/gpu"]));
    });
}

#[test]
fn a_driver_that_one_node_has_shown_is_remembered_after_that_node_has_gone() {
    in_every_style(|sim| {
        install_fpga_driver(&mut sim.world());
        sim.world().deploy("encode", 1, pod(500, &claiming("fpga")));
        sim.throughout(minutes(2), |world| world.counters.launches == 0);
        assert!(sim.has_told_pod(&["no device of DeviceClass fpga is known"]));
        sim.world().scale("encode", 0);
        sim.serve(pod(3000, &json!({})));
        sim.world().scale("web", 0);
        sim.until(minutes(10), |world| world.api.nodes().count() == 0);
        sim.world().functions.kill_all();
        sim.world().scale("encode", 2);
        sim.settles();
        assert_eq!(launched_types(&sim.world()), ["c5.xlarge"; 3]);
    });
}

#[test]
fn a_type_whose_gpu_was_not_as_predicted_is_bought_only_once() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        let pools = json!([{"driver": "gpu.nvidia.com", "devices": [{"name": "one", "attributes": {"type": {"string": "mig"}}}]}]);
        sim.world().device_drivers.given =
            serde_json::from_value(json!([{"instanceType": "g4dn.xlarge", "pools": pools}])).unwrap();
        let whole = json!([{"cel": {"expression": "device.attributes['gpu.nvidia.com'].type == 'gpu'"}}]);
        sim.world().add_claim_template("gpu", &json!({"deviceClassName": "gpu", "selectors": whole}));
        sim.world().deploy("train", 1, gpu_pod());
        sim.throughout(minutes(15), |world| world.counters.launches <= 1);
        assert!(!sim.world().is_running(FIRST) && sim.has_told_pod(&["no device of DeviceClass gpu is known"]));
    });
}

#[test]
fn a_node_with_too_few_devices_is_believed_for_a_day() {
    in_style(Style::Cold, |sim| {
        sim.world().install_gpu_driver();
        sim.world().deploy("train", 1, gpu_pod());
        let learned = |published_at: Timestamp| {
            let body = json!({"nodePool": POOL, "instanceType": "g4dn.xlarge", "driver": "gpu.nvidia.com",
                "publishedAt": published_at, "pools": [{"driver": "gpu.nvidia.com", "devices": []}]});
            let key = tenon_engine::ports::store::Key::new("devices", "default/g4dn.xlarge/gpu.nvidia.com");
            Write::Put(tenon_engine::ports::store::Item {
                key,
                format: 1,
                body: body.to_string(),
                ..Default::default()
            })
        };
        let item = learned(sim.world().now - minutes(24 * 60 - 5));
        sim.world().table.write(item);
        sim.throughout(SOON, |world| world.counters.launches == 0);
        sim.settles();
        assert_eq!(sim.world().healthy_pods("train"), 1);
    });
}

#[test]
fn pods_that_share_a_claim_follow_it_to_one_new_node_after_an_interruption() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        let sharing = add_shared_claim(&mut sim.world());
        sim.world().deploy("serve", 3, pod(500, &sharing));
        sim.settles();
        sim.world().reclaim_spot(FIRST);
        sim.settles();
        assert_eq!(sim.world().counters.launches, 2);
    });
}

#[test]
fn a_drifted_node_is_drained_only_once_its_replacement_has_devices() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.serve(gpu_pod());
        sim.world().device_drivers.delay = Some(minutes(5));
        sim.world().relabel_pool(Some("2"));
        sim.until(minutes(10), |world| world.counters.evictions == 1);
        assert_eq!(sim.world().api.list(Kind::ResourceSlice).count(), 2);
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (2, 1));
    });
}

#[test]
fn a_bad_claim_gets_an_event_and_holds_up_no_other_pod() {
    in_every_style(|sim| {
        sim.world().install_gpu_driver();
        sim.world().deploy("orphan", 1, pod(500, &claiming("missing")));
        sim.until(SOON, |world| world.has_told("FailedScheduling"));
        assert!(sim.has_told_pod(&["its ResourceClaimTemplate missing does not exist"]));
        sim.world().add_claim_template(
            "bad",
            &json!({"deviceClassName": "gpu", "selectors": [{"cel": {"expression": "1 +"}}]}),
        );
        sim.world().deploy("bad", 1, pod(500, &claiming("bad")));
        sim.world().deploy("train", 1, gpu_pod());
        sim.until(SOON, |world| world.healthy_pods("train") == 1);
        assert!(sim.world().journal.text().contains("has a selector that is not valid CEL"));
        assert_eq!(sim.world().counters.launches, 1);
    });
}
