//! Invocations of the functions, in processes that start cold, stay warm, time out and die.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use jiff::SignedDuration;
use tenon_engine::{Announcement, Engine, Settings, handle_interruption};

use crate::clock::{minutes, seconds};
use crate::evidence::Rule;
use crate::functions::{Message, Trigger};
use crate::ports::Process;
use crate::world::Shared;

const TICK_TIMEOUT: SignedDuration = minutes(15);
const INTERRUPTION_TIMEOUT: SignedDuration = seconds(10);
const VISIBILITY_TIMEOUT: SignedDuration = seconds(15);
const MOST_RECEIVES: u32 = 5;

type Sandbox = (Arc<Process>, Box<Engine>);

#[derive(Clone)]
pub(crate) struct Lambda {
    shared: Shared,
    warm: Arc<Mutex<Vec<Sandbox>>>,
}

impl Lambda {
    pub fn new(shared: Shared) -> Self {
        Self { shared, warm: Arc::default() }
    }

    pub fn start_invocations(&self) {
        for trigger in std::mem::take(&mut self.shared.lock().functions.due) {
            match trigger {
                Trigger::Tick => tokio::spawn(self.clone().tick()),
                Trigger::Message(message, receives) => tokio::spawn(self.clone().receive(message, receives)),
            };
        }
    }

    fn warm(&self) -> MutexGuard<'_, Vec<Sandbox>> {
        self.warm.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start_process(&self) -> (Arc<Process>, Settings) {
        self.shared.with(|world| {
            let process = Arc::new(Process::new(self.shared.clone(), world.random.processes.0.u64(..)));
            world.functions.living.push(process.switch.clone());
            (process, world.functions.settings.clone())
        })
    }

    fn end_process(&self, process: &Process) {
        process.switch.kill();
        let mut world = self.shared.lock();
        world.watches.remove(&process.id);
        world.functions.living.retain(|other| !other.is_dead());
    }

    fn start_engine(&self) -> Sandbox {
        let (process, settings) = self.start_process();
        let mut engine = Box::new(Engine::new(process.ports(), settings, process.id));
        let shared = self.shared.clone();
        engine.on_metrics(move |metrics| {
            let counters = &mut shared.lock().counters;
            counters.passes += metrics.pass_succeeded;
            counters.is_observing = metrics.observing == 1;
            counters.failing_pools = metrics.failing_pools;
            counters.oldest_pending_seconds = metrics.oldest_pending_seconds;
        });
        let shared = self.shared.clone();
        engine.on_faulty_plan(move |fault| {
            shared.lock().violate(Rule::PlansPassTheChecker, format!("{}: {}", fault.node, fault.message));
        });
        if let Some(settings) = self.shared.lock().prometheus.as_ref().map(|prometheus| prometheus.settings.clone()) {
            engine.push_metrics_to(process.clone(), settings);
        }
        (process, engine)
    }

    fn take_warm_sandbox(&self) -> Option<Sandbox> {
        let mut warm = self.warm();
        for (process, _) in warm.extract_if(.., |(process, _)| process.switch.is_dead()) {
            self.end_process(&process);
        }
        let index = self.shared.lock().random.processes.any_of(0..warm.len())?;
        Some(warm.swap_remove(index))
    }

    /// Gives nothing if the process died on the way.
    async fn invoke<T>(&self, process: &Process, timeout: SignedDuration, work: impl Future<Output = T>) -> Option<T> {
        let time = &self.shared.time;
        let outcome = tokio::select! {
            biased;
            () = process.switch.killed() => return None,
            () = time.sleep_until(time.now() + timeout) => return None,
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome,
        };
        let words = |panic: Box<dyn std::any::Any + Send>| match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => panic.downcast::<&str>().map_or_else(|_| String::new(), |text| (*text).to_owned()),
        };
        outcome.map_err(|panic| self.shared.with(|world| world.violate(Rule::NoPanic, words(panic)))).ok()
    }

    async fn tick(self) {
        let (process, mut engine) = self.take_warm_sandbox().unwrap_or_else(|| self.start_engine());
        let result = self.invoke(&process, TICK_TIMEOUT, engine.tick(self.shared.time.now() + TICK_TIMEOUT)).await;
        if let Some(Err(error)) = &result {
            self.shared.with(|world| world.note(format_args!("a tick of {process} failed: {error}")));
        }
        if result.is_some() && !self.shared.lock().functions.always_cold {
            self.warm().push((process, engine));
        } else {
            self.end_process(&process);
        }
    }

    async fn receive(self, message: Message, receives: u32) {
        let Ok(announcement) = Announcement::from_event(message.source, message.detail_type, &message.detail) else {
            return;
        };
        let (process, settings) = self.start_process();
        let ports = process.ports();
        let result = self.invoke(&process, INTERRUPTION_TIMEOUT, handle_interruption(&ports, &settings, &announcement));
        let is_acknowledged = matches!(result.await, Some(Ok(_)));
        self.end_process(&process);
        if !is_acknowledged && receives + 1 < MOST_RECEIVES {
            let again = Trigger::Message(message, receives + 1);
            self.shared.with(|world| world.after(VISIBILITY_TIMEOUT, move |world| world.deliver(again)));
        }
    }
}
