use tenon_api::CapacityType;
use tenon_api::node_class::SubnetStatus;
use tenon_machines::{PlacementGroup, PlacementStrategy, ReservationMarket, ResolvedClass, instance_types};

use crate::fixture::{CATALOG, Fixture, ZONE, reservation};

fn label(instance_type: &str, name: &str) -> Option<String> {
    Fixture::al2023("").instance_type(instance_type).labels.remove(&format!("karpenter.k8s.aws/instance-{name}"))
}

fn available_zones(fixture: &Fixture) -> Vec<String> {
    let offerings = fixture.instance_type("m5.large").offerings.into_iter();
    offerings.filter(|each| each.available && each.capacity_type == CapacityType::OnDemand).map(|o| o.zone).collect()
}

#[test]
fn labels_follow_from_the_name_and_the_hardware() {
    for (instance_type, name, expected) in [
        ("u-6tb1.56xlarge", "category", Some("u")),
        ("u-6tb1.56xlarge", "generation", Some("1")),
        ("u7i-12tb.224xlarge", "generation", Some("7")),
        ("m7i-flex.large", "capability-flex", Some("true")),
        ("m5.metal", "hypervisor", Some("")),
        ("m5.large", "local-nvme", None),
        ("m5d.large", "local-nvme", Some("75")),
        ("inf2.xlarge", "accelerator-manufacturer", Some("aws")),
        ("g4ad.xlarge", "gpu-name", Some("radeon-pro-v520")),
    ] {
        assert_eq!(label(instance_type, name).as_deref(), expected, "{instance_type} {name}");
    }
}

#[test]
fn a_fraction_of_a_gpu_is_labelled_but_cannot_be_requested() {
    assert_eq!(label("g6f.large", "gpu-count").as_deref(), Some("0"));
    assert!(!Fixture::al2023("").instance_type("g6f.large").capacity.0.contains_key("nvidia.com/gpu"));
}

#[test]
fn metal_and_accelerated_types_are_exotic() {
    let exotic = |name| Fixture::al2023("").instance_type(name).exotic;
    assert_eq!(["m5.large", "m5.metal", "g5.xlarge", "inf2.xlarge"].map(exotic), [false, true, true, true]);
}

#[test]
fn a_type_that_the_class_cannot_run_keeps_its_price_and_is_unavailable() {
    for (alias, fields, runs, does_not) in [
        ("al2023", "", "m6g.large", "a1.large"),
        ("al2", "", "a1.large", "g5g.xlarge"),
        ("windows2022", "", "m5.large", "m6g.large"),
        ("al2023", "connectionTracking: {udpTimeout: 30}", "m5.metal", "m4.large"),
        ("al2023", "cpuOptions: {nestedVirtualization: enabled}", "m8i.large", "m5.large"),
        ("al2023", "enclaveOptions: {enabled: true}", "m5.xlarge", "m5.large"),
    ] {
        let fixture = Fixture::new(alias, fields);
        assert!(fixture.can_launch(runs) && !fixture.can_launch(does_not), "{alias} {fields}");
    }
}

#[test]
fn a_type_without_a_price_is_not_offered() {
    let Fixture { class, resolved, estimates, .. } = Fixture::al2023("");
    let catalog = CATALOG.clone().with_price_csv("instance_type,usd_per_hour\nm5.large,0.096").unwrap();
    let types = instance_types(&class, &resolved, &catalog, &estimates).types;
    assert_eq!(types.iter().map(|each| each.name.as_str()).collect::<Vec<_>>(), ["m5.large"]);
    assert!(types[0].offerings.iter().all(|each| (each.capacity_type, each.price) == (CapacityType::OnDemand, 0.096)));
}

#[test]
fn offline_zones_are_those_of_the_status_where_it_lists_subnets() {
    let mut fixture = Fixture::al2023("");
    assert_eq!(fixture.types().zone_ids.len(), 6);
    fixture.class.status.subnets.push(SubnetStatus { zone: "us-east-1b".into(), ..Default::default() });
    fixture.resolved = ResolvedClass::offline(&fixture.class, &CATALOG);
    assert_eq!(available_zones(&fixture), ["us-east-1b"]);
}

#[test]
fn a_zone_becomes_unavailable_only_when_ec2_reports_its_subnet_full() {
    let mut fixture = Fixture::al2023("");
    fixture.resolved.charge_subnet("subnet-us-east-1a", u32::MAX);
    assert_eq!(available_zones(&fixture), [ZONE, "us-east-1b"]);
    fixture.resolved.exhaust_subnet("subnet-us-east-1a");
    fixture.resolved.charge_subnet("subnet-us-east-1a", 1);
    assert_eq!(available_zones(&fixture), ["us-east-1b"]);
}

#[test]
fn a_reservation_is_nearly_free_and_lasts_as_long_as_it_has_room() {
    let mut fixture = Fixture::al2023("");
    fixture.resolved.reservations =
        [("cr-1", 2), ("cr-2", 0)].map(|(id, free)| reservation(id, free, <_>::default())).into();
    let offerings = fixture.instance_type("m5.large").offerings;
    let reserved =
        offerings.iter().filter_map(|each| Some((each.reservation.as_ref()?.free, each.price, each.available)));
    assert_eq!(reserved.collect::<Vec<_>>(), [(2, 1e-7, true), (0, 1e-7, false)]);
}

#[test]
fn only_a_capacity_block_expires_forty_minutes_early() {
    let mut block = reservation("cr-1", 1, ReservationMarket::CapacityBlock);
    block.ends_at = "2030-01-01T12:00:00Z".parse().ok();
    let at = |time: &str| format!("2030-01-01T{time}:00Z").parse().unwrap();
    assert!(!block.is_expiring_at(at("11:19")) && block.is_expiring_at(at("11:20")));
    block.market = ReservationMarket::OnDemand;
    assert!(!block.is_expiring_at(at("11:59")));
}

#[test]
fn a_placement_group_limits_the_zones() {
    for (strategy, members, expected) in [
        (PlacementStrategy::Cluster, 1, &[ZONE][..]),
        (PlacementStrategy::Spread, 6, &[ZONE, "us-east-1b"]),
        (PlacementStrategy::Spread, 7, &["us-east-1b"]),
    ] {
        let mut fixture = Fixture::al2023("placementGroupSelector: {id: pg-1}");
        let members = [(ZONE.to_owned(), members)].into();
        fixture.resolved.placement_group = Some(PlacementGroup { strategy, members, ..Default::default() });
        assert_eq!(available_zones(&fixture), expected);
    }
}
