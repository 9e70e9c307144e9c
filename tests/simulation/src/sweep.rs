//! Stories that are told once for each call that they take, with a fault at that call.

use serde_json::{Value, json};
use tenon_api::labels;
use tenon_engine::ports::object::Kind;

use crate::report::Report;
use tenon_simulator::calls::Access;
use tenon_simulator::catalog::{TYPES, ZONES};
use tenon_simulator::clock::{minutes, seconds};
use tenon_simulator::evidence::Rule;
use tenon_simulator::faults::{Fault, Safeguard};
use tenon_simulator::journal::{Detail, Journal};
use tenon_simulator::manifests::{capacity_types, pod, pod_with_storage};
use tenon_simulator::simulation::{Simulation, Style};

type Story = fn(Style, Option<Safeguard>, Option<(usize, Fault)>) -> Report;

/// A launch, a spot interruption, a replacement for drift, a launch with a grown disk, and the removal of the empty
/// nodes.
fn life_of_a_node(style: Style, defeated: Option<Safeguard>, fault: Option<(usize, Fault)>) -> Report {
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
    simulation.world().edit_pool(&json!({"limits": {"cpu": "6"}}));
    simulation.world().annotate_class(tenon_api::labels::MAX_DISK_SIZE, "1Ti");
    simulation.world().deploy("build", 1, pod_with_storage(500, 400));
    settle();
    simulation.world().scale("build", 0);
    simulation.world().scale("web", 0);
    simulation.world().evidence.wants_no_empty_nodes = true;
    settle();
    Report::of(format!("{style:?} with {fault:?}"), &simulation)
}

/// It fills most of the smallest type, and shares a zone with the other pods of its app.
pub fn pod_of_a_gang(app: &str) -> Value {
    let terms = json!([{"topologyKey": labels::ZONE, "labelSelector": {"matchLabels": {"app": app}}}]);
    pod(
        1500,
        &json!({"spec": {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}}),
    )
}

/// A request gets two of its three nodes in one zone, gives them back, gets all in the other, and is consumed. The pool
/// removes no empty node, so nothing hides one that the request has left behind.
pub fn life_of_a_request(style: Style, defeated: Option<Safeguard>, fault: Option<(usize, Fault)>) -> Report {
    let simulation = Simulation::new(0, style, Journal::new(Detail::Errors));
    let mut world = simulation.world();
    (world.defeated, world.ec2.lag, world.evidence.wants_no_empty_nodes) = (defeated, minutes(1), true);
    world.faults.at_number.extend(fault);
    world.ec2.stock.insert(ZONES[0].to_owned(), 2);
    let one_type = json!({"key": labels::INSTANCE_TYPE, "operator": "In", "values": [TYPES[0].0]});
    world.edit_template(&json!({"requirements": [capacity_types(&["on-demand"])[0], one_type]}));
    world.edit_pool(&json!({"limits": {"cpu": "6"}, "disruption": {"consolidateAfter": "Never"}}));
    world.cap_pool(Some("0.3"));
    world.request_room("train", 3, pod_of_a_gang("train"), &json!({}));
    world.admit_when_provisioned("train");
    drop(world);
    simulation.settle(minutes(30), seconds(10));
    let mut world = simulation.world();
    let (outcome, launches) =
        (world.condition(Kind::ProvisioningRequest, "train", "BookingExpired"), world.counters.launches);
    if world.healthy_pods("train") != 3 || launches > 5 {
        world.violate(Rule::Settles, format!("the job's booking ended as {outcome:?} after {launches} launches"));
    }
    drop(world);
    Report::of(format!("a request in {style:?} with {fault:?}"), &simulation)
}

pub fn run(
    style: Style,
    defeated: Option<Safeguard>,
    faults: &[Fault],
    is_chosen: impl Fn(&(&'static str, Access)) -> bool,
) -> impl Iterator<Item = Report> {
    let stories: [Story; 2] = [life_of_a_node, life_of_a_request];
    stories.into_iter().flat_map(move |tell| run_story(tell, style, defeated, faults, &is_chosen))
}

pub fn run_story(
    tell: Story,
    style: Style,
    defeated: Option<Safeguard>,
    faults: &[Fault],
    is_chosen: &dyn Fn(&(&'static str, Access)) -> bool,
) -> impl Iterator<Item = Report> + use<> {
    let clean = tell(style, defeated, None);
    let chosen = clean.counters.calls.iter().enumerate().filter(|(_, call)| is_chosen(call));
    let cases: Vec<_> = chosen.flat_map(|(number, _)| faults.iter().map(move |fault| (number, *fault))).collect();
    [clean].into_iter().chain(cases.into_iter().map(move |case| tell(style, defeated, Some(case))))
}
