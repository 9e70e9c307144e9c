//! What the engine knows: data, and queries over it.
//!
//! | Module | Holds |
//! |---|---|
//! | [`record`] | The table's contents, and the proof that they are written |
//! | `view` | The cluster's objects, and the planner's snapshot |
//! | `agenda`, `next`, `subject` | What needs a look, and when |
//! | `tasks` | Calls that run beside the loop |
//! | `notes`, `pod_activity`, `surge_permissions` | What is known and is not worth a write |
//! | `counting`, `transitions` | What metrics count of the engine's doings, and of the cluster's changes |
//! | [`matching`] | Which Node is a claim's |

pub(crate) mod agenda;
pub(crate) mod counting;
pub(crate) mod matching;
mod next;
mod notes;
mod pod_activity;
pub(crate) mod record;
mod subject;
mod surge_permissions;
mod tasks;
pub(crate) mod transitions;
mod view;

pub(crate) use agenda::Agenda;
use counting::MetricsRecorder;
use jiff::Timestamp;
use matching::Matcher;
pub(crate) use next::{Next, Precondition};
pub(crate) use notes::{ClaimNotes, Notes};
pub(crate) use pod_activity::PodActivity;
use record::Record;
use record::claim::Claim;
pub(crate) use subject::{Chore, Subject};
pub(crate) use surge_permissions::SurgePermissions;
pub(crate) use tasks::Tasks;
use tenon_api::Duration;
use tenon_planner::Options;
pub(crate) use view::View;

use crate::Settings;
use crate::metrics::Meter;
use crate::ports::clock::Clock;

/// The state as the driver lends it out for one decision.
pub(crate) struct State<'a> {
    /// The time of the pass under way.
    pub now: Timestamp,
    pub clock: &'a dyn Clock,
    pub settings: &'a Settings,
    /// When the table was found empty, until it holds everything that runs.
    pub recovering_since: Option<Timestamp>,
    pub record: &'a mut Record,
    pub view: &'a mut View,
    pub agenda: &'a mut Agenda,
    pub notes: &'a mut Notes,
    pub pod_activity: &'a mut PodActivity,
    pub surge_permissions: &'a mut SurgePermissions,
    pub meter: &'a mut Meter,
    pub random: &'a mut fastrand::Rng,
}

impl State<'_> {
    pub fn matcher(&self) -> Matcher<'_> {
        Matcher { view: self.view, record: self.record, addresses: &self.notes.addresses }
    }

    pub fn metrics(&mut self) -> MetricsRecorder<'_> {
        MetricsRecorder { record: self.record, meter: self.meter, now: self.now }
    }

    pub fn planner_options(&self) -> Options {
        let busy = self.record.health.iter().filter(|(_, health)| health.job_rounds.are_frequent(self.now));
        let mut options = self.settings.planner_options(self.now);
        options.busy_pools = busy.map(|(pool, _)| pool.clone()).collect();
        options.recent_evictions = self.record.health.values().map(|health| &health.evictions).collect();
        options
    }

    /// The end of a rest that is `multiple` times as long as the pass has taken so far.
    pub fn rest_until(&self, multiple: i32, least: Duration) -> Timestamp {
        crate::time::in_proportion(self.now, self.clock.now(), multiple, least)
    }

    pub fn wake_claims(&mut self, is_affected: impl Fn(&Claim) -> bool) {
        for claim in self.record.claims().values().filter(|claim| is_affected(claim)) {
            self.agenda.wake(Subject::claim(&claim.name));
        }
    }
}
