//! What is to be asked of EC2, and what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_machines::LaunchTemplate;
use tokio::sync::OnceCell;

use super::attempt::Attempt;
use super::metered::MeteredCloud;
use crate::Settings;
use crate::config::Config;
use crate::ports::Ports;
use crate::ports::cloud::{CloudResult, Impairment, Instance, OwnedResource};
use crate::state::record::Flushed;
use crate::state::record::rows::StoredDirective;
use crate::state::{Agenda, Notes, Tasks, View};
use crate::token_bucket::RateLimits;

/// Instance ids to look up, each with the NodeClaim that names it if it has no claim.
pub(crate) type Lookups = BTreeMap<String, Option<String>>;

pub(crate) struct Fleet {
    pub(super) ports: Ports,
    /// The cloud of those ports.
    pub cloud: Arc<MeteredCloud>,
    pub(super) limits: RateLimits,
    /// Claims whose launch is to be sent.
    pub(super) waiting: BTreeSet<String>,
    pub(super) in_flight: BTreeSet<String>,
    /// The templates of claims that this term has made and not yet sent.
    pub(super) unsent: BTreeMap<String, Vec<LaunchTemplate>>,
    /// Set once the template is known to exist. Launches that need the same one wait for a single call.
    pub(super) templates: BTreeMap<String, Arc<OnceCell<()>>>,
    pub(super) lookups: Lookups,
    /// Terminating claims whose instance is being polled.
    pub(super) polled: BTreeSet<String>,
    pub(super) requests: Vec<Request>,
    pub tasks: Tasks<FleetAnswer>,
}

/// A change in AWS that follows from an answer, and waits for the next write of the record.
pub(super) enum Request {
    Tag { claim: String, instance: Box<Instance>, not_before: Timestamp },
    DeleteUnused { templates: Vec<OwnedResource>, profiles: Vec<OwnedResource> },
}

/// The result of a call in the background.
pub(crate) enum FleetAnswer {
    Launch {
        claim: String,
        attempt: Attempt,
    },
    LookedUp {
        wanted: Lookups,
        found: CloudResult<Vec<Instance>>,
        asked_at: Timestamp,
    },
    Listed {
        found: CloudResult<Vec<Instance>>,
        asked_at: Timestamp,
    },
    Impairments(CloudResult<Vec<Impairment>>),
    /// One of Karpenter's instances has been given Tenon's tags.
    Tagged {
        claim: String,
        instance: Box<Instance>,
        result: CloudResult<()>,
    },
    /// The cluster's launch templates, and its instance profiles that no instance has.
    Resources(CloudResult<(Vec<OwnedResource>, Vec<OwnedResource>)>),
    UnusedDeleted,
    /// The directive was carried out if nothing was left to delete.
    Uninstall {
        directive: StoredDirective,
        is_nothing_left: CloudResult<bool>,
    },
}

/// What the fleet's chores read. Only a pass that has written the record can supply it.
pub(crate) struct FleetInputs<'a> {
    pub flushed: Flushed<'a>,
    pub now: Timestamp,
    pub settings: &'a Settings,
    pub config: &'a Config,
    pub view: &'a View,
    pub notes: &'a mut Notes,
}

impl Fleet {
    pub fn new(ports: Ports, limits: RateLimits) -> Self {
        let (waiting, in_flight, unsent, templates, lookups, polled, requests, tasks) = Default::default();
        let cloud = Arc::new(MeteredCloud::new(&ports));
        let ports = Ports { cloud: cloud.clone(), ..ports };
        Self { ports, cloud, limits, waiting, in_flight, unsent, templates, lookups, polled, requests, tasks }
    }

    /// For when every claim is about to be looked at afresh.
    pub fn forget_claims(&mut self) {
        (self.waiting, self.unsent, self.templates, self.polled) = Default::default();
    }

    /// Whatever the calls had done is found again from the record.
    pub fn abandon_tasks(&mut self, agenda: &mut Agenda) {
        (self.in_flight, self.requests) = Default::default();
        for subject in self.tasks.abandon() {
            agenda.wake(subject);
        }
    }
}
