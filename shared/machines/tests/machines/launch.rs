use std::collections::BTreeSet;

use tenon_api::CapacityType::{OnDemand, Reserved, Spot};
use tenon_api::{OfferingKey, Quantity, labels};
use tenon_machines::{InterfaceKind, Launch, LaunchError, ReservationMarket, Subnet};

use crate::fixture::{CATALOG, Fixture, ZONE, key, reservation};

fn overrides(launch: &Launch) -> Vec<(&str, u32)> {
    let all = launch.request.configs.iter().flat_map(|config| &config.overrides);
    all.map(|entry| (entry.instance_type.as_str(), entry.priority)).collect()
}

fn reserved(id: &str) -> (OfferingKey, f64) {
    (OfferingKey { reservation_id: Some(id.into()), ..key("m5.large", Reserved) }, 1e-7)
}

#[test]
fn types_share_a_template_unless_image_or_max_pods_differ() {
    let prices = [("m5.large", 3.0), ("c5.large", 1.0), ("m5.xlarge", 4.0), ("m6g.large", 3.0)];
    let mut options = prices.map(|(name, price)| (key(name, OnDemand), price));
    let launch = Fixture::al2023("").prepare(&options).unwrap();
    assert_eq!(overrides(&launch), [("c5.large", 0), ("m5.large", 1), ("m6g.large", 1), ("m5.xlarge", 3)]);
    let names: Vec<_> = launch.templates.iter().map(|template| &template.name).collect();
    assert_eq!(names, launch.request.configs.iter().map(|config| &config.template).collect::<Vec<_>>());
    assert_eq!(BTreeSet::from_iter(names).len(), 3);
    options.reverse();
    assert_eq!(Fixture::al2023("").prepare(&options).unwrap(), launch);
}

#[test]
fn claims_share_templates_and_carry_their_own_tags() {
    let mut fixture = Fixture::al2023("tags: {team: web}");
    let first = fixture.template("m5.large");
    fixture.claim = "web-other";
    let per_node = [labels::NODE_CLAIM, labels::ZONE, labels::ZONE_ID, "karpenter.k8s.aws/instance-cpu"];
    fixture.labels.extend(per_node.map(|key| (key.into(), "x".into())));
    let launch = fixture.prepare(&[(key("m5.large", OnDemand), 1.0)]).unwrap();
    assert!(first.name.starts_with("tenon.sh/") && launch.templates == [first]);
    let tags: Vec<_> = launch.request.tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let expected = "Name=web-other eks:eks-cluster-name=prod karpenter.k8s.aws/ec2nodeclass=default \
        karpenter.sh/nodeclaim=web-other karpenter.sh/nodepool=web kubernetes.io/cluster/prod=owned team=web \
        tenon.sh/claim=web-other tenon.sh/cluster=prod";
    assert_eq!(tags.join(" "), expected);
}

#[test]
fn the_class_s_own_name_tag_stays() {
    let launch = Fixture::al2023("tags: {Name: mine}").prepare(&[(key("m5.large", Spot), 1.0)]).unwrap();
    assert_eq!(launch.request.tags["Name"], "mine");
}

#[test]
fn one_request_has_one_capacity_type_and_its_strategy() {
    let mut fixture = Fixture::al2023("");
    let options = [(key("m5.large", OnDemand), 1.0), (key("c5.large", Spot), 2.0)];
    for (prioritized, spot, on_demand) in
        [(false, "price-capacity-optimized", "lowest-price"), (true, "capacity-optimized-prioritized", "prioritized")]
    {
        fixture.prioritized = prioritized;
        let launch = fixture.prepare(&options).unwrap();
        assert_eq!((launch.request.strategy.as_str(), overrides(&launch)), (spot, vec![("c5.large", 0)]));
        assert_eq!(fixture.prepare(&options[..1]).unwrap().request.strategy, on_demand);
    }
}

#[test]
fn a_zone_uses_its_emptiest_subnet_until_all_are_full() {
    let mut fixture = Fixture::al2023("");
    let subnet = |(id, free_addresses): (&str, u32)| Subnet {
        id: id.into(),
        zone: ZONE.into(),
        free_addresses,
        ..<_>::default()
    };
    fixture.resolved.subnets = [("a", 100), ("b", 120)].map(subnet).into();
    let chosen = |fixture: &Fixture| {
        let launch = fixture.prepare(&[(key("m5.large", OnDemand), 1.0)])?;
        Ok(launch.request.configs[0].overrides[0].subnet_id.clone())
    };
    assert_eq!(chosen(&fixture), Ok("b".into()));
    fixture.resolved.charge_subnet("b", 29);
    assert_eq!(chosen(&fixture), Ok("a".into()));
    fixture.resolved.exhaust_subnet("a");
    assert_eq!(chosen(&fixture), Ok("b".into()));
    fixture.resolved.exhaust_subnet("b");
    assert_eq!(chosen(&fixture), Err(LaunchError::NoOfferings));
}

#[test]
fn a_request_keeps_the_sixty_cheapest_types_in_at_most_fifty_configs() {
    let all = CATALOG.specs.iter().filter(|spec| spec.name.starts_with(['c', 'm']));
    let options: Vec<_> = all.map(|spec| (key(&spec.name, OnDemand), f64::from(spec.memory_mib))).collect();
    let launch = Fixture::al2023("").prepare(&options).unwrap();
    assert_eq!(overrides(&launch).len(), 60);
    assert!(overrides(&launch).iter().all(|(name, _)| !name.contains("xlarge")));

    let mut fixture = Fixture::al2023("");
    let names = CATALOG.specs.iter().map(|spec| &spec.name).filter(|name| name.starts_with('m')).take(55);
    let mut options = Vec::new();
    for name in names {
        let capacity = reservation(&format!("cr-{name}"), 1, ReservationMarket::OnDemand);
        options.push((OfferingKey { instance_type: name.clone(), ..reserved(&capacity.id).0 }, 1.0));
        fixture
            .resolved
            .reservations
            .push(tenon_machines::CapacityReservation { instance_type: name.clone(), ..capacity });
    }
    assert_eq!(fixture.prepare(&options).unwrap().request.configs.len(), 50);
}

#[test]
fn the_emptiest_reservation_of_a_type_and_zone_goes_first_and_a_full_one_falls_back() {
    let mut fixture = Fixture::al2023("");
    let capacity = [("cr-1", 1), ("cr-2", 5), ("cr-3", 0)];
    fixture.resolved.reservations =
        capacity.map(|(id, free)| reservation(id, free, ReservationMarket::OnDemand)).into();
    let spot = (key("m5.large", Spot), 0.4);
    let launch = fixture.prepare(&[spot.clone(), reserved("cr-1"), reserved("cr-2")]).unwrap();
    let targets: Vec<_> = launch.templates.iter().map(|template| template.reservation.clone()).collect();
    assert_eq!(targets, [Some(("cr-2".into(), ReservationMarket::OnDemand))]);
    assert_eq!(fixture.prepare(&[spot, reserved("cr-3")]).unwrap().request.capacity_type, Spot);
}

#[test]
fn blocks_and_interruptible_reservations_have_requests_of_their_own() {
    for (market, flags) in
        [(ReservationMarket::CapacityBlock, (true, false)), (ReservationMarket::Interruptible, (false, true))]
    {
        let mut fixture = Fixture::al2023("");
        fixture.resolved.reservations.push(reservation("cr-1", 1, market));
        let request = fixture.prepare(&[reserved("cr-1")]).unwrap().request;
        assert_eq!((request.capacity_block, request.interruptible), flags);
    }
}

#[test]
fn pods_that_ask_for_efa_get_one_on_each_card() {
    let mut fixture = Fixture::al2023("");
    let interfaces_of = |fixture: &Fixture, name| {
        let interfaces = fixture.template(name).interfaces;
        interfaces.iter().map(|each| (each.card, each.device, each.kind == InterfaceKind::Efa)).collect::<Vec<_>>()
    };
    assert_eq!(interfaces_of(&fixture, "p4d.24xlarge"), [(0, 0, false)]);
    fixture.requests.set("vpc.amazonaws.com/efa", Quantity::from_units(1));
    assert_eq!(interfaces_of(&fixture, "p4d.24xlarge"), [(0, 0, true), (1, 1, true), (2, 1, true), (3, 1, true)]);
    assert_eq!(interfaces_of(&fixture, "p6-b300.48xlarge")[..2], [(0, 0, false), (1, 1, true)]);
}

#[test]
fn each_family_has_its_default_disks() {
    for (alias, fields, expected) in [
        ("al2023", "", "/dev/xvda=20"),
        ("bottlerocket", "", "/dev/xvda=4 /dev/xvdb=20"),
        ("windows2019", "", "/dev/sda1=50"),
        ("al2023", "amiFamily: Custom", ""),
    ] {
        let disks = Fixture::new(alias, fields).template("m5.large").block_devices.into_iter().map(|disk| {
            let ebs = disk.ebs.unwrap();
            assert_eq!(ebs.encrypted, Some(true));
            format!("{}={}", disk.device_name.unwrap(), ebs.gibibytes().unwrap())
        });
        assert_eq!(disks.collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn the_claim_s_labels_choose_tenancy_and_partition() {
    let mut fixture = Fixture::al2023("placementGroupSelector: {id: pg-1}");
    fixture.labels.insert(labels::TENANCY.into(), "dedicated".into());
    fixture.labels.insert("karpenter.k8s.aws/placement-group-partition".into(), "2".into());
    let template = fixture.template("m5.large");
    assert_eq!(
        (template.dedicated, template.placement_group_id, template.partition),
        (true, Some("pg-1".into()), Some(2))
    );
}

#[test]
fn a_dedicated_node_goes_into_a_dedicated_reservation_only() {
    let mut fixture = Fixture::al2023("");
    fixture.labels.insert(labels::TENANCY.into(), "dedicated".into());
    for (id, dedicated) in [("cr-1", false), ("cr-2", true)] {
        let capacity = reservation(id, 1, ReservationMarket::OnDemand);
        fixture.resolved.reservations.push(tenon_machines::CapacityReservation { dedicated, ..capacity });
    }
    let template = fixture.prepare(&[reserved("cr-1"), reserved("cr-2")]).unwrap().templates.remove(0);
    assert_eq!((template.dedicated, template.reservation.unwrap().0), (true, "cr-2".to_owned()));
}

#[test]
fn a_request_for_an_enclave_turns_them_on_and_leaves_out_types_without_them() {
    let plain = Fixture::al2023("").template("m5.xlarge");
    assert!(!serde_json::to_string(&plain).unwrap().contains("enclaves"), "stored launches would get other names");
    for name in ["eks.amazonaws.com/nip-slots", "eks.amazonaws.com/nitro-sandbox", "aws.ec2.nitro/nitro_enclaves"] {
        let mut fixture = Fixture::al2023("");
        fixture.requests.set(name, tenon_api::Quantity::from_units(1));
        let launch = fixture.prepare(&[(key("m5.large", Spot), 0.1), (key("m5.xlarge", Spot), 0.2)]).unwrap();
        let overrides = launch.request.configs.iter().flat_map(|config| &config.overrides);
        assert_eq!(overrides.map(|it| &*it.instance_type).collect::<Vec<_>>(), ["m5.xlarge"]);
        assert!(launch.templates[0].enclaves);
    }
}

#[test]
fn a_reservation_for_another_platform_or_tenancy_is_not_used() {
    for (platform, dedicated, expected) in
        [("Linux/UNIX", false, false), ("Windows", false, true), ("Linux/UNIX", true, true)]
    {
        let (mut fixture, capacity) = (Fixture::al2023(""), reservation("cr-1", 1, ReservationMarket::OnDemand));
        fixture.resolved.reservations.push(tenon_machines::CapacityReservation {
            platform: Some(platform.into()),
            dedicated,
            ..capacity
        });
        let launch = fixture.prepare(&[(key("m5.large", Spot), 0.4), reserved("cr-1")]).unwrap();
        assert_eq!(launch.request.capacity_type == Spot, expected, "{platform} {dedicated}");
    }
}
