//! Nitro Enclaves, and reservations with dedicated tenancy.

use tenon_api::labels::TENANCY;
use tenon_machines::CapacityReservation;
use tenon_simulator::catalog::ZONES;
use tenon_simulator::faults::Fault;
use tenon_simulator::manifests::class_reference;

use super::*;

#[test]
fn a_pod_that_asks_for_an_enclave_gets_one_node_with_them_even_from_a_replayed_launch() {
    for fault in [None, Some(Fault::CrashBefore), Some(Fault::CrashAfter)] {
        in_every_style(|sim| {
            sim.serve(plain_pod());
            let slots = |count| json!({"eks.amazonaws.com/nip-slots": count});
            let overlay = json!({"metadata": {"name": "slots"}, "spec": {"requirements": [], "capacity": slots("4")}});
            sim.world().api.apply(Kind::NodeOverlay, &overlay);
            sim.world().faults.at_next.extend(fault.map(|fault| ("create_template", fault)));
            let container = json!({"name": "main", "resources": {"limits": slots("1")}});
            sim.world().deploy("vault", 1, json!({"spec": {"containers": [container]}}));
            sim.settles();
            let world = sim.world();
            assert_eq!(Vec::from_iter(&world.plugins.with_enclaves), ["i-0002"]);
            assert_eq!(
                (world.counters.launches, &*world.ec2.machines["i-0002"].instance.instance_type),
                (2, "c5.xlarge")
            );
        });
    }
}

/// One instance of each tenancy, in reservations that are named for it.
fn reserve(world: &mut World) {
    world.ec2.reservations.extend(["default", "dedicated"].map(|tenancy| CapacityReservation {
        id: format!("cr-{tenancy}"),
        instance_type: "c5.large".to_owned(),
        zone: ZONES[0].to_owned(),
        dedicated: tenancy == "dedicated",
        free: 1,
        ..CapacityReservation::default()
    }));
    let terms = json!([{"tags": {"team": "web"}}]);
    world.api.edit(Kind::NodeClass, POOL, &json!({"spec": {"capacityReservationSelectorTerms": terms}}));
    world.edit_template(&json!({"requirements": capacity_types(&["reserved", "on-demand"])}));
}

fn reservation_of(world: &World, id: &str) -> String {
    world.ec2.machines[id].instance.reservation_id.clone().unwrap_or_default()
}

#[test]
fn each_reservation_is_filled_by_a_node_of_its_tenancy() {
    in_every_style(|sim| {
        reserve(&mut sim.world());
        sim.world().faults.at_next.insert("create_template", Fault::CrashBefore);
        let dedicated = pod(1500, &json!({"spec": {"nodeSelector": {TENANCY: "dedicated"}}}));
        sim.serve(dedicated);
        sim.world().scale("web", 2);
        sim.settles();
        sim.world().deploy("other", 1, plain_pod());
        sim.settles();
        let filled = [FIRST, "i-0002", "i-0003"].map(|id| reservation_of(&sim.world(), id));
        assert_eq!(filled, ["cr-dedicated", "", "cr-default"]);
        assert_eq!(sim.launches_and_terminations(), (3, 0));
    });
}

#[test]
fn a_node_claim_made_by_hand_gets_the_tenancy_that_it_requires() {
    in_every_style(|sim| {
        reserve(&mut sim.world());
        let requirements = json!([{"key": TENANCY, "operator": "In", "values": ["dedicated"]}]);
        let spec = json!({"nodeClassRef": class_reference(), "requirements": requirements});
        sim.world().api.apply(Kind::NodeClaim, &json!({"metadata": {"name": "mine"}, "spec": spec}));
        sim.until(SOON, |world| world.is_running(FIRST));
        assert_eq!(reservation_of(&sim.world(), FIRST), "cr-dedicated");
    });
}

fn declare_enclaves(world: &mut World) -> Value {
    let enclaves = |count| json!({"aws.ec2.nitro/nitro_enclaves": count});
    let overlay = json!({"metadata": {"name": "enclaves"}, "spec": {"requirements": [], "capacity": enclaves("4")}});
    world.api.apply(Kind::NodeOverlay, &overlay);
    world.set_spread(Some("off"));
    json!({"spec": {"containers": [{"name": "main", "resources": {"limits": enclaves("1")}}]}})
}

#[test]
fn a_class_can_turn_enclaves_on_for_a_node_whose_first_pods_ask_for_none() {
    in_every_style(|sim| {
        sim.world().api.edit(Kind::NodeClass, POOL, &json!({"spec": {"enclaveOptions": {"enabled": true}}}));
        let vault = declare_enclaves(&mut sim.world());
        sim.serve(plain_pod());
        sim.world().deploy("vault", 1, vault);
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (1, 0));
        sim.world().api.edit(Kind::NodeClass, POOL, &json!({"spec": {"enclaveOptions": {"enabled": false}}}));
        sim.until(SOON, |world| first_claim_is(world, "Drifted", "True"));
    });
}

#[test]
fn a_booting_node_keeps_the_spare_resources_that_an_overlay_gives_it() {
    in_every_style(|sim| {
        let vault = declare_enclaves(&mut sim.world());
        sim.world().ec2.boot_time = minutes(4);
        sim.world().deploy("vault", 1, vault);
        sim.until(SOON, |world| first_claim_is(world, "Launched", "True"));
        sim.world().scale("vault", 4);
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (1, 0));
    });
}
