//! The ProvisioningRequests of a seed.

use serde_json::json;
use tenon_api::labels;
use tenon_api::provisioning_request::{ATOMIC_SCALE_UP, CHECK_CAPACITY};
use tenon_engine::ports::object::Kind;
use tenon_simulator::catalog::ZONES;
use tenon_simulator::clock::minutes;
use tenon_simulator::manifests::pod;
use tenon_simulator::world::World;

use crate::sweep::pod_of_a_gang;

pub fn draw(world: &mut World) {
    if !world.random.cluster.chance(0.25) {
        return;
    }
    let count = world.random.cluster.pick([1, 2]);
    for name in &["train", "tune"][..count] {
        let delay = world.random.cluster.up_to(minutes(8));
        world.after(delay, |world| submit(world, name));
    }
    if world.random.cluster.chance(0.4) {
        let stock = world.random.cluster.pick([1, 2]);
        world.note(format_args!("{} has {stock} instances", ZONES[0]));
        world.ec2.stock.insert(ZONES[0].to_owned(), stock);
    }
}

/// Most jobs start when they have their room. Others start at once, are withdrawn, or never come.
fn submit(world: &mut World, name: &'static str) {
    // Pods that must share a zone could not also be spread over zones.
    let spreads_over_zones = world.api.scheduler.constraints().iter().any(|it| it.topology_key == labels::ZONE);
    let random = &mut world.random.cluster;
    let template = if random.chance(0.6) && !spreads_over_zones {
        pod_of_a_gang(name)
    } else {
        pod(random.pick([400, 3000]), &json!({}))
    };
    let class = random.pick([ATOMIC_SCALE_UP, ATOMIC_SCALE_UP, ATOMIC_SCALE_UP, CHECK_CAPACITY]);
    let patch =
        json!({"provisioningClassName": class, "parameters": {"ValidUntilSeconds": random.pick(["120", "900"])}});
    let (count, fate, delay) = (random.pick([1, 2, 3]), random.0.u8(..6), random.up_to(minutes(2)));
    world.evidence.launches_without_progress = 0;
    world.request_room(name, count, template, &patch);
    match fate {
        0 => {}
        1 => world.after(delay, |world| {
            world.evidence.launches_without_progress = 0;
            world.api.ask_to_delete(Kind::ProvisioningRequest, name);
        }),
        2 => {
            world.consume_room(name);
            world.admit_when_provisioned(name);
        }
        _ => world.admit_when_provisioned(name),
    }
}
