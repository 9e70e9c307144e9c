//! What lasts as long as the process, and how it is lent to the parts.

use jiff::Timestamp;

use super::term::Term;
use crate::Settings;
use crate::config::Config;
use crate::disrupt::Disrupter;
use crate::export::Pusher;
use crate::lease::Lease;
use crate::lifecycle::Lifecycle;
use crate::metrics::Meter;
use crate::names::random_name;
use crate::observe::Observer;
use crate::ports::Ports;
use crate::provision::Provisioner;
use crate::state::agenda::{HasAgenda, run_if_due};
use crate::state::record::Record;
use crate::state::{Agenda, Chore, Next, PodActivity, Precondition, State, SurgePermissions, View};
use crate::token_bucket::RateLimits;

/// Lives as long as its process, so that a warm invocation resumes where the last one stopped.
pub struct Engine {
    pub(super) ports: Ports,
    pub(super) settings: Settings,
    random: fastrand::Rng,
    pub(super) limits: RateLimits,
    pub(super) lease: Lease,
    pub(super) meter: Meter,
    pub(super) pusher: Option<Pusher>,
    /// The time of the pass under way.
    pub(super) now: Timestamp,
    pub(super) view: View,
    pub(super) pod_activity: PodActivity,
    pub(super) surge_permissions: SurgePermissions,
    pub(super) config: Config,
    /// There is one while Tenon changes nothing.
    pub(super) observer: Option<Observer>,
    pub(super) term: Term,
}

/// The parts that decide, borrowed side by side.
pub(super) struct Parts<'a> {
    pub lifecycle: Lifecycle<'a>,
    pub provisioner: &'a mut Provisioner,
    pub disrupter: &'a mut Disrupter,
    pub observer: Option<&'a mut Observer>,
}

impl HasAgenda for Parts<'_> {
    fn agenda(&mut self) -> &mut Agenda {
        self.lifecycle.state.agenda
    }
}

impl HasAgenda for Engine {
    fn agenda(&mut self) -> &mut Agenda {
        &mut self.term.agenda
    }
}

impl Parts<'_> {
    pub fn run(&mut self, chore: Chore, work: impl FnOnce(&mut Self) -> Next) {
        let now = self.lifecycle.state.now;
        run_if_due(self, chore, now, work);
    }
}

/// A chore that falls due while its last call is still out runs when that is answered.
pub(super) fn unless_busy(chore: Chore, is_busy: bool, work: impl FnOnce() -> Next) -> Next {
    if is_busy { Next::blocked(Precondition::Answered(chore)) } else { work() }
}

impl Engine {
    /// The seed must differ between processes: it names claims and the holder of the lease.
    pub fn new(ports: Ports, settings: Settings, seed: u64) -> Self {
        let (mut random, limits) = (fastrand::Rng::with_seed(seed), RateLimits::default());
        let process = random_name(&mut random, 12);
        Self {
            lease: Lease::new(ports.store.clone(), ports.clock.clone(), settings.lease, process),
            now: ports.clock.now(),
            config: Config::new(ports.clone(), &settings),
            term: Term::new(Record::default(), &ports, &limits),
            ports,
            settings,
            random,
            limits,
            meter: Meter::default(),
            pusher: None,
            view: View::default(),
            pod_activity: PodActivity::default(),
            surge_permissions: SurgePermissions::default(),
            observer: None,
        }
    }

    pub(super) fn parts(&mut self) -> Parts<'_> {
        let Term { record, agenda, notes, inventory, fleet, outbox, provisioner, disrupter } = &mut self.term;
        let state = State {
            now: self.now,
            clock: &*self.ports.clock,
            settings: &self.settings,
            recovering_since: self.lease.recovering_since,
            record,
            view: &mut self.view,
            agenda,
            notes,
            pod_activity: &mut self.pod_activity,
            surge_permissions: &mut self.surge_permissions,
            meter: &mut self.meter,
            random: &mut self.random,
        };
        let lifecycle = Lifecycle::new(state, &mut self.config, outbox, fleet, inventory);
        Parts { lifecycle, provisioner, disrupter, observer: self.observer.as_mut() }
    }
}
