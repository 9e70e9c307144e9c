//! Disks that grow to fit the pods, on the built-in catalogue.

use std::collections::BTreeMap;

use tenon_api::labels::{CAPACITY_TYPE, GROWN_DISK, INSTANCE_TYPE, MAX_DISK_SIZE, MAX_PRICE};
use tenon_api::resources::EPHEMERAL_STORAGE;
use tenon_api::{EC2NodeClass, GrownDisk, Quantity};
use tenon_machines::{Catalog, Estimates, ResolvedClass, disk_sizes, instance_types};
use tenon_planner::check;

use super::*;
use crate::support::{pool_of, requesting, required, requirement, requiring, spreading};

const TYPES: [&str; 6] = ["c5.large", "m5.large", "m5.xlarge", "m5.4xlarge", "m5d.large", "i3en.large"];

fn growing(ceiling: &str, class_spec: Value, pool_spec: Value) -> Cluster {
    growing_among(|name| TYPES.contains(&name), ceiling, class_spec, pool_spec)
}

fn growing_among(is_sold: fn(&str) -> bool, ceiling: &str, class_spec: Value, pool_spec: Value) -> Cluster {
    let spec = json!({
        "role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": [{"id": "subnet-1"}], "securityGroupSelectorTerms": [{"id": "sg-1"}],
    });
    let metadata = json!({"name": "default", "annotations": {MAX_DISK_SIZE: ceiling}});
    let class: EC2NodeClass = parse(json!({"metadata": metadata, "spec": merged(spec, class_spec)}));
    let mut catalog = Catalog::builtin("us-east-1").expect("the region is built in");
    catalog.specs.retain(|spec| is_sold(&spec.name));
    let types = instance_types(&class, &ResolvedClass::offline(&class, &catalog), &catalog, &Estimates::default());
    let spec = merged(requiring(&[requirement(CAPACITY_TYPE, "In", &["on-demand"])]), pool_spec);
    let mut cluster = Cluster::with(vec![spreading(Some("off"), pool_of("default", spec, Arc::new(types)))]);
    let sizes = Arc::new(disk_sizes(&class, &catalog, &BTreeMap::new()));
    cluster.snapshot.set_disk_sizes([("default".to_owned(), sizes)].into());
    cluster
}

fn up_to_a_tebibyte() -> Cluster {
    growing("1Ti", json!({}), json!({}))
}

fn storing(gib: u32) -> Value {
    requesting(json!({"cpu": "500m", EPHEMERAL_STORAGE: format!("{gib}Gi")}), json!({}))
}

/// Each node's type and the size of its grown disk.
fn launches(plan: &Plan) -> Vec<(&str, Option<u32>)> {
    plan.nodes.iter().map(|node| (&*node.choice.offering.instance_type, node.disk.map(|disk| disk.gib))).collect()
}

#[test]
fn a_pod_gets_the_cheapest_type_with_the_smallest_disk_that_holds_it() {
    for (gib, disk) in [(0, None), (17, None), (18, Some(24)), (400, Some(448)), (401, Some(512)), (915, Some(1024))] {
        let mut cluster = up_to_a_tebibyte();
        cluster.deploy("build", 1, storing(gib));
        let plan = cluster.plan();
        assert_eq!(launches(&plan), [("c5.large", disk)], "{gib}");
        let node = &plan.nodes[0];
        assert!(node.requests.fits_in(&node.allocatable) && node.options.len() > 3);
        assert!(node.options.iter().enumerate().all(|(index, option)| !node.options[..index].contains(option)));
    }
}

#[test]
fn no_node_of_a_mixed_burst_has_a_larger_disk_than_its_pods_need() {
    let mut cluster = up_to_a_tebibyte();
    for (index, gib) in [0, 1, 7, 30, 95, 260, 400, 800].into_iter().enumerate() {
        cluster.deploy(&format!("app{index}"), 40 / (index + 1), storing(gib));
    }
    let (plan, sizes) = (cluster.plan(), cluster.snapshot.disk_sizes_in("default").unwrap());
    assert!(plan.unschedulable.is_empty() && plan.nodes.iter().any(|node| node.disk.is_some()));
    for node in plan.nodes.iter().filter(|node| node.disk.is_some()) {
        let needed = node.requests.get(EPHEMERAL_STORAGE);
        assert_eq!(node.disk, sizes.grown.iter().copied().find(|disk| needed <= disk.allocatable));
    }
}

#[test]
fn a_ceiling_does_not_make_small_requests_dearer() {
    let price_under = |ceiling| {
        let mut cluster = growing_among(|name| name.starts_with(['c', 'm', 'r']), ceiling, json!({}), json!({}));
        for index in 0..27 {
            let (cpu, memory) = (["250m", "1", "2"][index % 3], ["512Mi", "2Gi", "6Gi"][index / 3 % 3]);
            let requests = json!({"cpu": cpu, "memory": memory, EPHEMERAL_STORAGE: format!("{}Gi", index / 9)});
            cluster.deploy(&format!("app{index}"), 40, requesting(requests, json!({})));
        }
        let extras = cluster.snapshot.pools()[0].extras().total();
        cluster.plan().nodes.iter().map(|node| node.choice.price + extras + node.added_disk_price()).sum::<f64>()
    };
    let (with, without) = (price_under("1Ti"), price_under("20Gi"));
    assert!(with <= without * 1.001, "{with} against {without}");
}

#[test]
fn daemon_sets_count_even_if_the_classes_own_disk_cannot_hold_them() {
    for (gib, disk) in [(0, 64), (400, 512)] {
        let mut cluster = up_to_a_tebibyte();
        cluster.daemon_set("logs", storing(50));
        cluster.deploy("build", 1, storing(gib));
        assert_eq!(launches(&cluster.plan()), [("c5.large", Some(disk))]);
    }
}

#[test]
fn a_pod_above_the_ceiling_is_told_of_it_and_holds_up_no_other() {
    let mut cluster = up_to_a_tebibyte();
    cluster.deploy("huge", 1, storing(1000));
    cluster.deploy("web", 1, storing(0));
    let plan = cluster.plan();
    assert_eq!(launches(&plan), [("c5.large", None)]);
    let reason = &plan.unschedulable[0].reason;
    assert!(reason.contains("1000Gi ephemeral-storage") && reason.contains(MAX_DISK_SIZE), "{reason}");
    assert!(reason.ends_with("only to 1024Gi"), "{reason}");
}

#[test]
fn an_instance_store_wins_where_it_is_cheaper_than_the_disk() {
    // Against c5.large, m5d.large adds about $0.03 an hour for 75 GB, and i3en.large $0.14 for 1,250 GB.
    let io2 = json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "20Gi", "volumeType": "io2", "iops": 100}}]);
    for (gib, launch) in [(50, ("c5.large", Some(64))), (400, ("c5.large", Some(448))), (1000, ("i3en.large", None))] {
        let class = json!({"instanceStorePolicy": "RAID0", "blockDeviceMappings": io2});
        let mut cluster = growing("2Ti", class, json!({}));
        cluster.deploy("build", 1, storing(gib));
        assert_eq!(launches(&cluster.plan()), [launch], "{gib}");
    }
}

#[test]
fn min_values_are_met_by_types_with_one_size_of_disk() {
    let diverse = requiring(&[json!({"key": INSTANCE_TYPE, "operator": "Exists", "minValues": 3})]);
    let mut cluster = growing("2Ti", json!({"instanceStorePolicy": "RAID0"}), diverse);
    cluster.deploy("build", 1, storing(1000));
    assert_eq!(launches(&cluster.plan()), [("c5.large", Some(1280))]);
}

#[test]
fn a_grown_disk_counts_against_limits_and_caps() {
    let mut limited = growing("1Ti", json!({}), json!({"limits": {EPHEMERAL_STORAGE: "1000Gi"}}));
    limited.deploy("build", 3, storing(400));
    let plan = limited.plan();
    assert_eq!((plan.placed().count(), plan.unschedulable.len()), (2, 1));

    for (gib, nodes) in [(0, 1), (400, 0)] {
        let mut capped = up_to_a_tebibyte();
        let mut pools = capped.snapshot.pools().to_vec();
        pools[0].object.metadata.annotations.insert(MAX_PRICE.to_owned(), "0.11".to_owned());
        capped.snapshot.set_pools(pools);
        capped.deploy("build", 1, storing(gib));
        assert_eq!(capped.plan().nodes.len(), nodes);
    }
}

#[test]
fn a_launching_node_has_the_room_and_the_price_of_its_grown_disk() {
    let mut cluster = up_to_a_tebibyte();
    cluster.deploy("build", 1, storing(400));
    let node = cluster.snapshot.launching(&cluster.plan().nodes[0], "new".to_owned());
    assert!((cluster.snapshot.added_disk_price(&node.labels) * 730.0 - 428.0 * 0.08).abs() < 1e-9);
    cluster.snapshot.set_node(node);
    let plan = cluster.plan();
    assert_eq!((plan.nodes.len(), plan.existing.len()), (0, 1));
}

#[test]
fn a_static_pool_grows_its_disks_for_its_daemon_sets() {
    let mut cluster = growing("1Ti", json!({}), json!({"replicas": 1}));
    cluster.daemon_set("logs", storing(50));
    assert_eq!(launches(&cluster.plan()), [("c5.large", Some(64))]);
}

#[test]
fn a_pod_can_keep_away_from_grown_disks() {
    let mut cluster = up_to_a_tebibyte();
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [requirement(GROWN_DISK, "DoesNotExist", &[])]}]});
    cluster.deploy("build", 1, storing(400));
    cluster.deploy("web", 1, merged(storing(0), required("nodeAffinity", terms)));
    let plan = cluster.plan();
    let mut launched = launches(&plan);
    launched.sort_unstable();
    assert_eq!(launched, [("c5.large", None), ("c5.large", Some(448))]);
}

#[test]
fn the_checker_refuses_a_disk_that_is_too_small_too_large_or_misdescribed() {
    let mut cluster = growing("1Ti", json!({"instanceStorePolicy": "RAID0"}), json!({}));
    cluster.deploy("build", 1, storing(400));
    let (plan, sizes) = (cluster.plan(), cluster.snapshot.disk_sizes_in("default").unwrap());
    let fault_after = |change: &dyn Fn(&mut PlannedNode)| {
        let mut changed = plan.clone();
        change(&mut changed.nodes[0]);
        check(&cluster.snapshot, &changed, &cluster.options).remove(0).message
    };
    let (right, plenty) = (plan.nodes[0].disk.unwrap(), Quantity::from_units(1 << 41));
    for (disk, words) in [
        (None, "its pods request 400Gi ephemeral-storage"),
        (Some(sizes.grown[0]), "its pods request 400Gi ephemeral-storage"),
        (Some(GrownDisk::new(2048, plenty, 0.0)), MAX_DISK_SIZE),
        (Some(GrownDisk::new(right.gib, plenty, right.added_price)), "with that room and price"),
        (Some(GrownDisk::new(right.gib, right.allocatable, 0.0)), "with that room and price"),
        (sizes.grown.last().copied(), "larger than what the limits were charged"),
    ] {
        let fault = fault_after(&|node| node.disk = disk);
        assert!(fault.contains(words), "{fault}");
    }
    let on_instance_store = fault_after(&|node| {
        node.choice.offering.instance_type = "i3en.large".to_owned();
        node.options = [node.choice.clone()].into();
    });
    assert!(on_instance_store.contains("instance store"), "{on_instance_store}");
}
