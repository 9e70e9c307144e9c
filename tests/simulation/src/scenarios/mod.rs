//! Small stories, each named for a behaviour. The audit runs in all of them.

mod addresses;
mod admission;
mod audit;
mod auto_mode;
mod collection;
mod commitments;
mod contract;
mod devices;
mod disks;
mod events;
mod faults;
mod forced;
mod history;
mod hold;
mod iam_out_of_reach;
mod interruptions;
mod karpenters_lease;
mod launch_failures;
mod launch_options;
mod learning;
mod matching;
mod moves;
mod pauses;
mod phase_out;
mod pools;
mod prometheus;
mod record;
mod requests;
mod rollouts;
mod scheduler_config;
mod shared_gpus;
mod slow_webhook;
mod spread;
mod startup;
mod subnets;
mod surge;
mod takeover;
mod termination;
mod verify;
mod zonal_shift;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tenon_api::k8s::Taint;
use tenon_engine::admin::{Directive, Overview, read_overview, set_directive};
use tenon_engine::ports::object::Kind;

use tenon_simulator::clock::{minutes, seconds};
use tenon_simulator::journal::{Detail, Journal};
use tenon_simulator::kubernetes::workloads::is_healthy;
use tenon_simulator::manifests::{POOL, SLOW_EXIT, capacity_types, pod};
use tenon_simulator::ports::Process;
use tenon_simulator::simulation::{Simulation, Style};
use tenon_simulator::world::World;

/// The first instance, and its Node.
const FIRST: &str = "i-0001";
const NODE: &str = "ip-10-0-0-1";
/// Long enough for several steps that each wait for a tick.
const SOON: SignedDuration = minutes(4);

/// Prints the journal if the test fails.
struct Witness(Style, Journal);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}in style {:?}", self.1.text(), self.0);
        }
    }
}

fn in_style(style: Style, story: impl Fn(&Scenario)) {
    let witness = Witness(style, Journal::new(Detail::Everything));
    let simulation = Scenario::new(style, witness.1.clone());
    story(&simulation);
    assert_eq!(simulation.world().evidence.violations, []);
}

fn in_every_style(story: impl Fn(&Scenario)) {
    Style::ALL.into_iter().for_each(|style| in_style(style, &story));
}

/// Fills most of the smallest type.
fn plain_pod() -> Value {
    pod(1500, &json!({}))
}

fn protected_pod(annotation: &str) -> Value {
    pod(1500, &json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": annotation}}}))
}

/// A simulation, with the steps and assertions that stories are made of.
struct Scenario(Simulation);

impl std::ops::Deref for Scenario {
    type Target = Simulation;

    fn deref(&self) -> &Simulation {
        &self.0
    }
}

impl Scenario {
    fn new(style: Style, journal: Journal) -> Self {
        Self(Simulation::new(1, style, journal))
    }

    /// Returns how long it took.
    #[track_caller]
    fn until(&self, limit: SignedDuration, is_reached: impl Fn(&World) -> bool) -> SignedDuration {
        self.in_steps_until(seconds(1), limit, is_reached)
    }

    /// With short steps, a story can act between two of the engine's calls.
    #[track_caller]
    fn in_steps_until(
        &self,
        step: SignedDuration,
        limit: SignedDuration,
        is_reached: impl Fn(&World) -> bool,
    ) -> SignedDuration {
        let mut waited = SignedDuration::ZERO;
        while !is_reached(&self.world()) {
            assert!(waited < limit, "it did not happen within {limit:#}");
            self.run(step);
            waited += step;
        }
        waited
    }

    #[track_caller]
    fn throughout(&self, length: SignedDuration, holds: impl Fn(&World) -> bool) {
        for second in 0..length.as_secs() {
            self.run(seconds(1));
            assert!(holds(&self.world()), "it stopped holding after {second} s");
        }
    }

    #[track_caller]
    fn settles(&self) {
        self.settle(minutes(20), seconds(70));
        assert_eq!(self.world().evidence.violations, []);
    }

    /// One pod of `web` on the first node.
    #[track_caller]
    fn serve(&self, template: Value) {
        self.world().deploy("web", 1, template);
        self.settles();
    }

    /// One pod of `web` on each of this many nodes, of the smallest type.
    #[track_caller]
    fn serve_on_nodes(&self, count: usize) {
        let selector = json!({"spec": {"nodeSelector": {"node.kubernetes.io/instance-type": "c5.large"}}});
        self.world().deploy("web", count, pod(1500, &selector));
        self.settles();
        assert_eq!(self.world().counters.launches, count);
    }

    /// The table, as an operator's tool reaches it.
    fn store(&self) -> Process {
        Process::new(self.shared.clone(), 0)
    }

    fn direct(&self, directive: Directive) {
        let now = self.world().now;
        self.runtime.block_on(set_directive(&self.store(), directive, now)).unwrap();
    }

    fn overview(&self) -> Overview {
        self.runtime.block_on(read_overview(&self.store())).unwrap()
    }

    /// Whether the last word to a pod that gets no node has all of these parts.
    fn has_told_pod(&self, parts: &[&str]) -> bool {
        let journal = self.world().journal.clone();
        let text = journal.text();
        let line = text.lines().rfind(|line| line.contains("no node for pod")).unwrap_or_default();
        parts.iter().all(|part| line.contains(part))
    }

    fn launches_and_terminations(&self) -> (usize, usize) {
        let world = self.world();
        (world.counters.launches, world.counters.terminations)
    }
}

fn limit_cpus(world: &mut World, cpus: u32) {
    world.edit_pool(&json!({"limits": {"cpu": cpus.to_string()}}));
}

/// Lets the pool launch only these types, or with none any. Widening the choice drifts no node.
fn allow_types(world: &mut World, types: &[&str]) {
    let mut requirements = capacity_types(&["on-demand"]);
    if let (Some(list), false) = (requirements.as_array_mut(), types.is_empty()) {
        list.push(json!({"key": tenon_api::labels::INSTANCE_TYPE, "operator": "In", "values": types}));
    }
    world.edit_template(&json!({"requirements": requirements}));
}

fn consolidate(world: &mut World) {
    world.edit_pool(&json!({"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}}));
}

fn first_claim_is(world: &World, condition: &str, state: &str) -> bool {
    world.condition(Kind::NodeClaim, &world.claim_of(FIRST), condition).starts_with(state)
}
