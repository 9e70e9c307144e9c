//! One process: its clock, and how each of its calls travels.

use std::fmt::{self, Debug, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use tenon_engine::ports::clock::Clock;

use crate::calls::{Access, LONGEST_LATENCY};
use crate::clock::{millis, minutes, seconds};
use crate::faults::{Fault, Service};
use crate::functions::KillSwitch;
use crate::journal::Detail;
use crate::world::{Shared, World};

/// How long a caller waits for an answer that never comes.
pub(super) const TIMEOUT: SignedDuration = seconds(4);
/// How long after its timeout a late call may still take effect.
const LATEST_EFFECT: SignedDuration = seconds(20);
/// Longer than the lease, and than any other fault can hold a call up.
pub(super) const SHORTEST_FREEZE: SignedDuration = seconds(31);
/// Simulated time passes only while every task waits, so a loop that never waits reads one instant for ever.
const MOST_CLOCK_READS: u32 = 20_000;

pub(super) trait PortError: Send + 'static {
    const SERVICE: Service;
    fn timeout() -> Self;
    fn throttled() -> Self;
}

pub struct Process {
    pub id: u64,
    pub(super) shared: Shared,
    state: Mutex<State>,
    pub(crate) switch: Arc<KillSwitch>,
}

#[derive(Default)]
struct State {
    frozen_until: Timestamp,
    clock_reads: (Timestamp, u32),
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {:04x}", self.id >> 48)
    }
}

impl Process {
    pub fn new(shared: Shared, id: u64) -> Self {
        Self { id, shared, state: Mutex::default(), switch: Arc::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns when the time has come and the process is running, which may be never.
    async fn pause_until(&self, mut time: Timestamp) {
        loop {
            self.shared.time.sleep_until(time).await;
            if self.switch.is_dead() {
                std::future::pending::<()>().await;
            }
            time = self.state().frozen_until;
            if self.shared.time.now() >= time {
                return;
            }
        }
    }

    pub(super) async fn pause(&self, length: SignedDuration) {
        self.pause_until(self.shared.time.now() + length).await;
    }

    fn trace(&self, world: &mut World, name: &str, arguments: &dyn Debug) {
        if let Some(digest) = &mut world.digest {
            write!(digest, "{} {self} {name} {arguments:?}", world.now).expect("hashing cannot fail");
        }
        if world.journal.detail == Detail::Calls {
            world.note(format_args!("{self} calls {name} {arguments:?}"));
        }
    }

    /// The call's latency each way, and its fault.
    fn begin_call(&self, world: &mut World, name: &'static str, access: Access) -> (SignedDuration, Option<Fault>) {
        let fault = world.faults.draw(world.counters.calls.len(), name, access, &mut world.random.faults);
        world.counters.calls.push((name, access));
        if access == Access::Write {
            world.counters.last_write_at = world.now;
        }
        if let Some(fault) = fault {
            world.counters.faults += 1;
            world.note(format_args!("{fault:?} at {name} in {self}"));
        }
        match fault {
            Some(Fault::CrashBefore) => self.switch.kill(),
            Some(Fault::Freeze) => {
                self.state().frozen_until = world.now + SHORTEST_FREEZE + world.random.faults.up_to(minutes(4))
            }
            _ => {}
        }
        if fault.is_some() {
            // The fault may hold up a binding that was planned before it, or keep one of several from landing.
            let over_at = self
                .state()
                .frozen_until
                .max(world.now + if fault == Some(Fault::Late) { LATEST_EFFECT } else { TIMEOUT });
            world.evidence.last_fault_ends_at = world.evidence.last_fault_ends_at.max(over_at);
        }
        let jitter = if name == "create_fleet" { millis(900) } else { LONGEST_LATENCY - millis(1) };
        (millis(1) + world.random.latency.up_to(jitter), fault)
    }

    pub(super) async fn call<T: Send, E: PortError>(
        &self,
        name: &'static str,
        access: Access,
        arguments: impl Debug + Send,
        effect: impl FnOnce(&mut World) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.pause(SignedDuration::ZERO).await;
        let (latency, fault) = self.shared.with(|world| {
            self.trace(world, name, &arguments);
            self.begin_call(world, name, access)
        });
        let meets_webhook = E::SERVICE == Service::Kubernetes && access == Access::Write;
        let admission = if meets_webhook { self.shared.lock().faults.webhook_delay } else { SignedDuration::ZERO };
        self.pause(latency + admission).await;
        let answer = self.shared.with(|world| match fault {
            _ if world.faults.is_down(E::SERVICE, world.now) => None,
            Some(Fault::Throttled) => Some(Err(E::throttled())),
            Some(Fault::Late) => {
                let delay = world.random.faults.up_to(LATEST_EFFECT);
                world.after(delay, |world| drop(effect(world)));
                None
            }
            Some(Fault::AnswerLost) => {
                drop(effect(world));
                None
            }
            _ => Some(effect(world)),
        });
        if fault == Some(Fault::CrashAfter) {
            self.switch.kill();
        }
        self.pause(if answer.is_some() { latency } else { TIMEOUT }).await;
        answer.unwrap_or_else(|| Err(E::timeout()))
    }
}

#[async_trait]
impl Clock for Process {
    fn now(&self) -> Timestamp {
        let (now, mut state) = (self.shared.time.now(), self.state());
        let (instant, reads) = state.clock_reads;
        state.clock_reads = (now, if instant == now { reads + 1 } else { 1 });
        assert!(reads < MOST_CLOCK_READS || instant != now, "a hot loop: the engine never waits");
        now
    }

    async fn sleep_until(&self, time: Timestamp) {
        self.pause_until(time).await;
    }
}
