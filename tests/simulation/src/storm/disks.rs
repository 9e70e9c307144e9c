//! A workload whose pods need grown disks, under a ceiling that moves.

use serde_json::json;
use tenon_api::labels::MAX_DISK_SIZE;
use tenon_engine::ports::object::Kind;
use tenon_simulator::manifests::pod_with_storage;
use tenon_simulator::world::World;

use super::incidents::STORM;

pub fn add_growing_disks(world: &mut World) {
    let random = &mut world.random.cluster;
    let template = pod_with_storage(random.pick([400, 1500]), random.pick([10, 60, 400]));
    let (replicas, lowered_to) = (random.pick([1, 2, 3]), random.pick([None, Some("100Gi")]));
    let (lowered_at, raised_at) = (random.up_to(STORM / 2), STORM / 2 + random.up_to(STORM / 3));
    set_ceilings(world, Some("1Ti"));
    world.deploy("scratch", replicas, template);
    world.after(lowered_at, move |world| set_ceilings(world, lowered_to));
    world.after(raised_at, |world| set_ceilings(world, Some("600Gi")));
}

fn set_ceilings(world: &mut World, ceiling: Option<&str>) {
    world.note(format_args!("disks may grow to {ceiling:?}"));
    let classes: Vec<String> = world.api.list(Kind::NodeClass).map(|(name, _)| name.clone()).collect();
    for class in classes {
        world.api.edit(Kind::NodeClass, &class, &json!({"metadata": {"annotations": {MAX_DISK_SIZE: ceiling}}}));
    }
}
