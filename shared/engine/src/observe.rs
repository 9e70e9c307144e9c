//! Beside a live Karpenter, and in a dry run, Tenon only says what it would do.

use jiff::Timestamp;
use serde_json::json;
use tenon_api::{Condition, ConditionStatus, Duration};

use crate::conditions::stamp_conditions;
use crate::config::Config;
use crate::outbox::{Effect, Outbox};
use crate::ports::object::Kind;
use crate::state::{Chore, Next, Precondition, State};
use crate::time::seconds;

const OBSERVING: &str = "Observing";
const REPORT_EVERY: Duration = seconds(10);

pub(crate) struct Observer {
    /// Why nothing is being changed.
    pub cause: String,
    report_at: Timestamp,
    last_report: String,
}

impl Observer {
    pub fn new(cause: String, now: Timestamp) -> Self {
        Self { cause, report_at: now, last_report: String::new() }
    }

    /// The one thing that is written beside Karpenter. The rest of the status is Karpenter's, and stays as it is.
    pub fn mark_pools(&self, state: &mut State<'_>, outbox: &mut Outbox) -> Next {
        if state.settings.dry_run {
            return Next::Done;
        }
        let message = format!("Tenon launches and removes nothing: {}", self.cause);
        for pool in state.view.pools().cloned().collect::<Vec<_>>() {
            if Condition::find(&pool.status.conditions, OBSERVING).is_some_and(|mark| mark.message == message) {
                continue;
            }
            let mut mark = [Condition::new(OBSERVING, ConditionStatus::True, "KarpenterRunning", &*message)];
            stamp_conditions(&mut mark, &pool.status.conditions, &pool.metadata, state.now);
            let others = pool.status.conditions.iter().filter(|condition| condition.kind != OBSERVING);
            // The list is replaced whole, so the patch holds only for the version that was read.
            let patch = json!({
                "metadata": {"resourceVersion": pool.metadata.resource_version},
                "status": {"conditions": others.chain(&mark).collect::<Vec<_>>()},
            });
            outbox.queue(Chore::Status, Effect::PatchStatus(Kind::NodePool, pool.metadata.key(), patch), state);
        }
        Next::Done
    }

    /// Logs the launches and the moves that Tenon would make, whenever they differ from the last.
    pub fn report(&mut self, state: &mut State<'_>, config: &Config) -> Next {
        if !config.classes.are_known() {
            return Next::blocked(Precondition::ClassesResolved);
        }
        if state.now < self.report_at {
            return Next::At(self.report_at);
        }
        self.report_at = REPORT_EVERY.after(state.now);
        config.requests.project(state);
        let (options, mut count) = (state.planner_options(), 0);
        let decision = tenon_planner::decide(&mut state.view.snapshot, &options, |plan| {
            count += 1;
            plan.nodes.iter().map(|node| format!("planned-{count}-{}", node.name)).collect()
        });
        let plans = [&decision.pods].into_iter().chain(&decision.requests).chain([&decision.buffers]);
        let (launches, moves) = (plans.flat_map(|plan| &plan.nodes), &decision.disruption.moves);
        let would_launch =
            launches.clone().map(|node| &*node.choice.offering.instance_type).collect::<Vec<_>>().join(",");
        let would_remove =
            moves.iter().flat_map(|planned| &planned.remove).map(String::as_str).collect::<Vec<_>>().join(",");
        let report = format!("{would_launch} {would_remove}");
        if self.last_report != report {
            self.last_report = report;
            tracing::info!(
                cause = self.cause,
                would_launch,
                added_price_per_hour = launches.fold(0.0, |sum, node| sum + node.choice.price),
                would_remove,
                saving_per_hour = moves.iter().fold(0.0, |sum, planned| sum + planned.saving),
                "would act",
            );
        }
        Next::Done
    }
}
