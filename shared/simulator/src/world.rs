//! All state outside Tenon, and the times at which something in it is due.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use jiff::{SignedDuration, Timestamp};
use tenon_api::k8s::Taint;
use tenon_engine::ports::object::Kind;
use tenon_planner::LearnedDevices;
use tokio::sync::Notify;

use crate::calls::{Counters, Digest};
use crate::catalog::SmallRegion;
use crate::clock::{START, Time, millis, seconds};
use crate::ec2::Ec2;
use crate::evidence::{Evidence, Rule, Violation};
use crate::faults::{Faults, Safeguard, Service};
use crate::functions::Functions;
use crate::history::History;
use crate::journal::Journal;
use crate::kubernetes::api::Api;
use crate::kubernetes::watch::Watches;
use crate::kubernetes::workloads::Workloads;
use crate::plugins::Plugins;
use crate::prometheus::Prometheus;
use crate::random::Streams;
use crate::region::Region;
use crate::table::{Table, instance_of_tombstone};

/// How long controllers take to react.
const REACTION: SignedDuration = millis(40);

type Happening = Box<dyn FnOnce(&mut World) + Send>;

/// The DRA drivers, which run on new nodes if the cluster has a DeviceClass.
pub struct DeviceDrivers {
    /// From a node's joining until its slices are there. With none, they never are.
    pub delay: Option<SignedDuration>,
    /// What they publish beside the GPUs and EFAs that can be predicted, or instead of them.
    pub given: Vec<LearnedDevices>,
}

pub struct World {
    pub now: Timestamp,
    pub random: Streams,
    pub api: Api,
    /// By process.
    pub watches: BTreeMap<u64, Watches>,
    pub workloads: Workloads,
    pub pods_made: u64,
    /// An agent removes these from each node soon after the node has joined.
    pub startup_taints: Vec<Taint>,
    /// From the request to delete a pod until it is gone, unless its grace period is shorter.
    pub pod_exit_time: SignedDuration,
    pub(crate) has_volumes_detaching: bool,
    pub device_drivers: DeviceDrivers,
    pub region: Arc<dyn Region>,
    pub ec2: Ec2,
    pub plugins: Plugins,
    pub table: Table,
    /// A process that starts while there is one pushes to it.
    pub prometheus: Option<Prometheus>,
    pub functions: Functions,
    pub faults: Faults,
    pub defeated: Option<Safeguard>,
    /// The audit knows only the small region, and is too slow for a large cluster.
    pub is_audited: bool,
    pub evidence: Evidence,
    /// Kept only if it is set.
    pub history: Option<History>,
    pub counters: Counters,
    /// Kept only if it is set, because it is slow.
    pub digest: Option<Digest>,
    pub journal: Journal,
    happenings: BTreeMap<(Timestamp, u64), Happening>,
    happenings_planned: u64,
    controllers_due: Timestamp,
    pub(crate) stirred: Arc<Notify>,
}

impl World {
    pub fn new(seed: u64, functions: Functions, journal: Journal) -> Self {
        let mut world = Self {
            now: START,
            random: Streams::new(seed),
            api: Api::default(),
            watches: BTreeMap::new(),
            workloads: Workloads::default(),
            pods_made: 0,
            startup_taints: Vec::new(),
            pod_exit_time: seconds(3),
            has_volumes_detaching: false,
            device_drivers: DeviceDrivers { delay: Some(seconds(15)), given: Vec::new() },
            region: Arc::new(SmallRegion::default()),
            ec2: Ec2::default(),
            plugins: Plugins::default(),
            table: Table::default(),
            prometheus: None,
            functions,
            faults: Faults::default(),
            defeated: None,
            is_audited: true,
            evidence: Evidence::default(),
            history: None,
            counters: Counters::default(),
            digest: None,
            journal,
            happenings: BTreeMap::new(),
            happenings_planned: 0,
            controllers_due: START,
            stirred: Arc::default(),
        };
        (world.api.now, world.ec2.image, world.ec2.lag) = (START, "ami-1".to_owned(), millis(1000));
        world.ec2.boot_time = seconds(30);
        world
    }

    /// For a world in which nothing has happened yet.
    pub(crate) fn start_at(&mut self, time: Timestamp) {
        (self.now, self.api.now, self.controllers_due) = (time, time, time);
    }

    pub fn note(&self, what: impl Display) {
        self.journal.note(self.now, what);
    }

    pub fn violate(&mut self, rule: Rule, detail: String) {
        self.note(format_args!("VIOLATION of {rule:?}: {detail}"));
        self.evidence.violations.push(Violation { rule, at: self.now, detail });
    }

    pub fn after(&mut self, delay: SignedDuration, happening: impl FnOnce(&mut Self) + Send + 'static) {
        self.happenings_planned += 1;
        self.happenings.insert((self.now + delay, self.happenings_planned), Box::new(happening));
        self.stirred.notify_one();
    }

    /// Something has changed that the controllers must look at.
    pub fn stir(&mut self) {
        if self.now + REACTION < self.controllers_due {
            self.controllers_due = self.now + REACTION;
            self.stirred.notify_one();
        }
    }

    /// A user has changed the workload with this UID.
    pub(crate) fn stir_workload(&mut self, uid: &str) {
        self.api.changed.workloads.insert(uid.to_owned());
        self.stir();
    }

    /// Whether the time has come. If not, the controllers run again when it does.
    pub fn has_come(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.controllers_due = self.controllers_due.min(time);
        }
        self.now >= time
    }

    pub fn begin_outage(&mut self, service: Service, length: SignedDuration) {
        self.note(format_args!("{service:?} is down for {length:#}"));
        let until = self.faults.outages.entry(service).or_default();
        *until = (*until).max(self.now + length);
        if service == Service::Kubernetes {
            for watches in self.watches.values_mut() {
                Kind::ALL.iter().chain(Kind::SELECTORS).for_each(|kind| watches.sever(*kind, self.now, *until));
            }
        }
    }

    pub fn lose_table(&mut self) {
        self.note("the table is lost");
        let lost = std::mem::take(&mut self.table);
        // The launch of a claim that ended with no instance may still be on its way.
        let ended =
            lost.list("tombstone").filter(|item| instance_of_tombstone(item).is_none()).map(|item| &item.key.name);
        let launches: Vec<String> = lost.claims.keys().chain(ended).cloned().collect();
        self.evidence.lost_without_node_claim.retain(|claim, _| !launches.contains(claim));
        let unmirrored = launches.into_iter().filter(|claim| self.api.get(Kind::NodeClaim, claim).is_none());
        self.evidence.lost_without_node_claim.extend(unmirrored.map(|claim| (claim, self.now)));
        self.evidence.adopted_at.clear();
        self.evidence.matched_nodes.clear();
    }

    pub(crate) fn send_changes(&mut self) {
        for (kind, change) in std::mem::take(&mut self.api.unsent) {
            if let Some(history) = &mut self.history {
                history.note_change(&change, &self.ec2, self.now);
            }
            let is_behind = self.random.watches.chance(0.1);
            let arrives_at =
                self.now + self.random.watches.up_to(if is_behind { self.faults.watch_lag } else { millis(10) });
            if is_behind && self.is_audited && matches!(kind, Kind::Pod | Kind::Node) {
                self.evidence.late_changes.push((self.now, arrives_at));
            }
            self.watches.values_mut().for_each(|watches| watches.send(kind, change.clone(), arrives_at));
            self.stir();
        }
    }

    pub(crate) fn run_due_happenings(&mut self) {
        while let Some(due) = self.happenings.first_entry().filter(|first| first.key().0 <= self.now) {
            due.remove()(self);
        }
    }

    /// If so, they are not due again until something stirs them.
    pub(crate) fn controllers_are_due(&mut self) -> bool {
        let are_due = self.controllers_due <= self.now;
        if are_due {
            self.controllers_due = Timestamp::MAX;
        }
        are_due
    }

    pub(crate) fn next_due(&self) -> Timestamp {
        self.happenings.first_key_value().map_or(Timestamp::MAX, |((time, _), _)| *time).min(self.controllers_due)
    }
}

#[derive(Clone)]
pub struct Shared {
    world: Arc<Mutex<World>>,
    pub time: Time,
}

impl Shared {
    pub fn new(world: World, time: Time) -> Self {
        Self { world: Arc::new(Mutex::new(world)), time }
    }

    /// For use while time stands still.
    pub fn lock(&self) -> MutexGuard<'_, World> {
        match self.world.try_lock() {
            Ok(world) => world,
            Err(TryLockError::Poisoned(world)) => world.into_inner(),
            Err(TryLockError::WouldBlock) => panic!("the only thread holds the world already"),
        }
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.lock();
        world.now = self.time.now();
        world.api.now = world.now;
        let result = action(&mut world);
        world.send_changes();
        result
    }
}
