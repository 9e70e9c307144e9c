//! A run from a seed: a cluster of its own, ten minutes of faults and incidents, and then calm.

mod cluster;
mod disks;
mod incidents;
mod requests;

use jiff::SignedDuration;
use serde_json::json;
use tenon_engine::admin::Directive;
use tenon_engine::ports::object::Kind;
use tenon_simulator::calls::Digest;
use tenon_simulator::clock::minutes;
use tenon_simulator::ec2::Boot;
use tenon_simulator::faults::{Faults, Safeguard};
use tenon_simulator::journal::{Detail, Journal};
use tenon_simulator::simulation::{Simulation, Style};
use tenon_simulator::world::World;

use crate::report::Report;

/// Room for a node that never joins, the pool's back-off after that, and replacing every node one at a time.
const RECOVERY: SignedDuration = minutes(60);
/// Longer than every periodic chore and the lag that the engine allows EC2.
const QUIET: SignedDuration = minutes(11);

#[derive(Default)]
pub struct Setup {
    pub defeated: Option<Safeguard>,
    pub with_digest: bool,
    pub journal: Option<Journal>,
}

pub fn run(seed: u64, setup: &Setup) -> Report {
    let style = Style::ALL[(seed % 3) as usize];
    let journal = setup.journal.clone().unwrap_or_else(|| Journal::new(Detail::Errors));
    let simulation = Simulation::new(seed, style, journal);
    let mut world = simulation.world();
    world.note(format_args!("seed {seed}, {style:?}"));
    (world.defeated, world.digest) = (setup.defeated, setup.with_digest.then(Digest::default));
    cluster::draw(&mut world);
    if world.random.cluster.chance(0.2) {
        disks::add_growing_disks(&mut world);
    }
    incidents::draw(&mut world);
    requests::draw(&mut world);
    let usual_boot = world.ec2.boot;
    drop(world);
    simulation.run(incidents::STORM);
    let remaining = outage_remaining(&simulation.world());
    simulation.run(remaining);
    calm_down(&mut simulation.world(), usual_boot);
    simulation.settle(RECOVERY, QUIET);
    if lift_limits(&mut simulation.world()) {
        simulation.settle(RECOVERY, QUIET);
    }
    Report::of(format!("seed {seed}"), &simulation)
}

fn outage_remaining(world: &World) -> SignedDuration {
    let ends = world.faults.outages.values().copied().chain([world.faults.lambda_down_until]);
    ends.fold(world.now, Ord::max).duration_since(world.now)
}

/// Limits and caps stay. Expiry, sleep and pauses go, since a cluster never comes to rest with them.
fn calm_down(world: &mut World, usual_boot: Boot) {
    world.note("the faults stop");
    world.faults = Faults::default();
    (world.ec2.boot, world.ec2.fleet_error) = (usual_boot, None);
    world.ec2.shortages.clear();
    world.ec2.stock.clear();
    world.edit_template(&json!({"expireAfter": "Never"}));
    for pool in cluster::own_pools(world) {
        world.set_sleep(&pool, false);
    }
    incidents::give_directive(world, Directive::Run);
    world.evidence.launches_without_progress = 0;
    world.evidence.wants_no_empty_nodes = true;
    world.evidence.limits_may_keep_pods_waiting = true;
}

/// Lifts every limit and cap if the world was at rest only because they excused it. Says whether it did.
fn lift_limits(world: &mut World) -> bool {
    world.evidence.limits_may_keep_pods_waiting = false;
    if !world.evidence.violations.is_empty() || world.unrest().is_none() {
        return false;
    }
    world.note("the limits and caps are lifted");
    for pool in cluster::own_pools(world) {
        world.api.edit(Kind::NodePool, &pool, &json!({"spec": {"limits": null}}));
    }
    world.cap_pool(None);
    world.evidence.launches_without_progress = 0;
    true
}
