//! One node's whole life, told once for each call that it takes, with a fault at that call.

use serde_json::json;

use crate::report::Report;
use tenon_simulator::calls::Access;
use tenon_simulator::clock::{minutes, seconds};
use tenon_simulator::faults::{Fault, Safeguard};
use tenon_simulator::journal::{Detail, Journal};
use tenon_simulator::manifests::{pod, pod_with_storage};
use tenon_simulator::simulation::{Simulation, Style};

/// A launch, a spot interruption, a replacement for drift, a launch with a grown disk, and the removal of the empty
/// nodes.
fn tell(style: Style, defeated: Option<Safeguard>, fault: Option<(usize, Fault)>) -> Report {
    let simulation = Simulation::new(0, style, Journal::new(Detail::Errors));
    let settle = || simulation.settle(minutes(15), seconds(10));
    let mut world = simulation.world();
    (world.defeated, world.ec2.lag) = (defeated, minutes(1));
    world.faults.at_number.extend(fault);
    world.edit_pool(&json!({"limits": {"cpu": "2"}, "disruption": {"consolidateAfter": "0s"}}));
    world.deploy("web", 2, pod(500, &json!({})));
    world.protect("web", 1);
    drop(world);
    settle();
    simulation.world().reclaim_spot("i-0001");
    settle();
    simulation.world().edit_pool(&json!({"limits": {"cpu": "4"}, "template": {"metadata": {"labels": {"a": "b"}}}}));
    settle();
    simulation.world().annotate_class(tenon_api::labels::MAX_DISK_SIZE, "1Ti");
    simulation.world().deploy("build", 1, pod_with_storage(500, 400));
    settle();
    simulation.world().scale("build", 0);
    simulation.world().scale("web", 0);
    simulation.world().evidence.wants_no_empty_nodes = true;
    settle();
    Report::of(format!("{style:?} with {fault:?}"), &simulation)
}

pub fn run(
    style: Style,
    defeated: Option<Safeguard>,
    faults: &[Fault],
    is_chosen: impl Fn(&(&'static str, Access)) -> bool,
) -> impl Iterator<Item = Report> {
    let clean = tell(style, defeated, None);
    let chosen = clean.counters.calls.iter().enumerate().filter(|(_, call)| is_chosen(call));
    let cases: Vec<_> = chosen.flat_map(|(number, _)| faults.iter().map(move |fault| (number, *fault))).collect();
    [clean].into_iter().chain(cases.into_iter().map(move |case| tell(style, defeated, Some(case))))
}
