//! A world with Tenon running in it, on one thread.

use std::sync::MutexGuard;

use jiff::SignedDuration;
use tenon_engine::{Mode, Settings};
use tokio::runtime::Runtime;
use tracing::subscriber::DefaultGuard;

use crate::calls::Access;
use crate::catalog::{CLUSTER, REGION};
use crate::clock::{Time, seconds};
use crate::evidence::Rule;
use crate::functions::Functions;
use crate::journal::Journal;
use crate::lambda::Lambda;
use crate::world::{Shared, World};

/// How the tick function is run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Watch,
    Economy,
    /// `once` mode, with a new process for every tick, so that all progress must come from the table.
    Cold,
}

impl Style {
    pub const ALL: [Self; 3] = [Self::Watch, Self::Economy, Self::Cold];
}

pub struct Simulation {
    pub runtime: Runtime,
    pub shared: Shared,
    _listening: DefaultGuard,
}

impl Simulation {
    /// In the small region, with one class and one pool.
    pub fn new(seed: u64, style: Style, journal: Journal) -> Self {
        let mut functions = Functions::new(Settings::new(CLUSTER, REGION));
        match style {
            Style::Watch => {}
            Style::Economy => functions.settings.mode = Mode::Economy,
            Style::Cold => {
                (functions.settings.mode, functions.always_cold, functions.period) = (Mode::Once, true, seconds(30));
            }
        }
        let mut world = World::new(seed, functions, journal);
        world.install();
        Self::of(world)
    }

    pub fn of(mut world: World) -> Self {
        let (time, runtime) = Time::start(world.now);
        let listening = world.journal.listen(time.clone());
        world.run_schedule();
        let shared = Shared::new(world, time);
        runtime.spawn(run_world(shared.clone()));
        Self { runtime, shared, _listening: listening }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.lock()
    }

    pub fn run(&self, length: SignedDuration) {
        self.runtime.block_on(async {
            self.shared.with(|_| ());
            self.shared.time.sleep_until(self.shared.time.now() + length).await;
            self.shared.with(|_| ());
        });
    }

    /// Runs until the world has been in order, with no write from Tenon, for `quiet`. That must begin within `limit`.
    pub fn settle(&self, limit: SignedDuration, quiet: SignedDuration) {
        let began = self.world().now;
        let mut last_unrest = (began, "Tenon still writes".to_owned());
        while self.world().evidence.violations.is_empty() {
            self.run(seconds(10));
            let mut world = self.world();
            if let Some(unrest) = world.unrest() {
                last_unrest = (world.now, unrest);
            } else if world.last_activity() > last_unrest.0 {
                let write =
                    world.counters.calls.iter().rfind(|(_, access)| *access == Access::Write).map(|(name, _)| name);
                last_unrest = (world.last_activity(), format!("Tenon still writes: {write:?}"));
            }
            if last_unrest.0 > began + limit {
                world.violate(Rule::Settles, last_unrest.1.clone());
            } else if world.now >= last_unrest.0 + quiet {
                break;
            }
        }
    }
}

async fn run_world(shared: Shared) {
    let (lambda, stirred) = (Lambda::new(shared.clone()), shared.lock().stirred.clone());
    loop {
        let next = shared.with(|world| {
            world.run_due_happenings();
            if world.controllers_are_due() {
                world.run_kubelets();
                world.run_device_plugins();
                world.run_controllers();
            }
            world.send_changes();
            world.next_due()
        });
        lambda.start_invocations();
        tokio::select! {
            biased;
            () = stirred.notified() => {}
            () = shared.time.sleep_until(next) => {}
        }
    }
}
