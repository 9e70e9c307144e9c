//! From pending pods to claims, and from the plan to bound pods.
//!
//! | Module | Holds |
//! |---|---|
//! | `batch` | How long to wait for more pods before a plan is made |
//! | `hold` | Binding pods to new nodes before the scheduler gets those |
//! | `refusals` | Pods that the scheduler will not put where the plan does |
//! | `requests` | Launches and bookings for ProvisioningRequests |
//! | `buffers` | Launches for CapacityBuffers |

mod batch;
mod buffers;
mod hold;
mod refusals;
mod requests;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use batch::Batch;
use requests::Attempts;
use tenon_api::k8s::ObjectKey;
use tenon_api::{Condition, Duration};
use tenon_planner::{Executor, Fault, Options, Plan, PlannedNode, Snapshot};

use crate::config::devices;
use crate::lifecycle::{Lifecycle, MOST_CLAIMS_AT_ONCE};
use crate::outbox::{Event, Severity};
use crate::ports::object::Kind;
use crate::series::karpenter;
use crate::state::counting::seconds_between;
use crate::state::{Chore, Next, Precondition, State};
use crate::time::{millis, seconds};

#[derive(Default)]
pub(crate) struct Provisioner {
    batch: Batch,
    attempts: Attempts,
    /// The `Provisioning` condition of each buffer, by the latest plan.
    buffer_progress: BTreeMap<ObjectKey, Condition>,
}

/// How the moves under way hear of launches that they did not plan.
pub(crate) struct MoveHooks {
    /// Returns whether a move was called off, which voids the plan.
    pub before_launches_for_pods: fn(&mut Lifecycle<'_>, &Plan) -> bool,
    pub before_launches_for_buffers: fn(&mut Lifecycle<'_>),
}

impl Provisioner {
    pub fn note_pending_pod(&mut self, state: &mut State<'_>) {
        self.batch.extend(state.settings, state.now);
        state.agenda.wake(Chore::Provision);
    }

    pub fn is_batching(&self) -> bool {
        self.batch.is_open()
    }

    pub fn close_batch(&mut self) {
        self.batch.close();
    }

    pub fn buffer_progress(&self) -> &BTreeMap<ObjectKey, Condition> {
        &self.buffer_progress
    }

    pub fn run(&mut self, lifecycle: &mut Lifecycle<'_>, moves: &MoveHooks) -> Next {
        let next = requests::review(lifecycle).or(self.plan(lifecycle, moves));
        requests::write_statuses(lifecycle);
        next
    }

    /// Plans for the pending pods, the requests and the buffers. While nothing may be launched, it still fills the held
    /// nodes.
    fn plan(&mut self, lifecycle: &mut Lifecycle<'_>, moves: &MoveHooks) -> Next {
        let now = lifecycle.state.now;
        let mut next =
            refusals::tell_planner(&mut lifecycle.state).or(self.batch.close_if_due(lifecycle.state.settings, now));
        next = next.or(devices::learn(&mut lifecycle.state));
        let may_launch = !self.batch.is_open() && lifecycle.may_launch();
        if !may_launch && !self.batch.is_open() {
            next = next.or(Next::blocked(Precondition::LaunchesAllowed));
        }
        // A NodeClaim ceases to count as a lost launch with age, which no event announces.
        if !may_launch && lifecycle.awaits_lost_launch() {
            next = next.or(Next::At(seconds(10).after(now)));
        }
        if !may_launch && hold::fillable_claims(lifecycle.state.record).is_empty() {
            return next;
        }
        let options = lifecycle.state.planner_options();
        let (buffer_progress, attempts) = (&mut self.buffer_progress, &mut self.attempts);
        let mut round = Round { lifecycle, moves, buffer_progress, attempts, may_launch, least_rest: IDLE_REST, next };
        let state = &round.lifecycle.state;
        let (began, has_pods) = (state.clock.now(), state.view.snapshot.pending_pods().next().is_some());
        tenon_planner::find_room(&mut round, &options);
        if has_pods {
            let took = seconds_between(began, round.lifecycle.state.clock.now());
            round.lifecycle.state.metrics().observe(&karpenter::SCHEDULING, &[karpenter::PROVISIONER], took);
        }
        round.next
    }
}

/// After a plan that had pods to place, and after one that had none.
const BUSY_REST: Duration = millis(50);
const IDLE_REST: Duration = millis(500);

/// Carries out the plans of one run.
struct Round<'a, 'b> {
    lifecycle: &'a mut Lifecycle<'b>,
    moves: &'a MoveHooks,
    buffer_progress: &'a mut BTreeMap<ObjectKey, Condition>,
    attempts: &'a mut Attempts,
    may_launch: bool,
    least_rest: Duration,
    next: Next,
}

impl Round<'_, '_> {
    fn rest(&mut self) {
        let state = &mut self.lifecycle.state;
        state.agenda.rest(Chore::Provision, state.rest_until(2, self.least_rest));
    }
}

impl Executor for Round<'_, '_> {
    fn snapshot(&mut self) -> &mut Snapshot {
        &mut self.lifecycle.state.view.snapshot
    }

    fn binds_pods(&self) -> bool {
        !hold::fillable_claims(self.lifecycle.state.record).is_empty()
    }

    fn refuse(&mut self, fault: Fault) {
        self.lifecycle.state.meter.report_fault(&fault);
    }

    fn place_pods(&mut self, plan: Plan) -> ControlFlow<()> {
        if !plan.nodes.is_empty() || !plan.existing.is_empty() {
            self.least_rest = BUSY_REST;
        }
        self.rest();
        let lifecycle = &mut *self.lifecycle;
        // A bind that is still on its way follows an earlier plan, which this one may contradict.
        if !lifecycle.outbox.has_slow_binds() {
            self.next = self.next.or(hold::fill_held_nodes(lifecycle, &plan));
        }
        lifecycle.nominate(&plan);
        self.next = self.next.or(refusals::update(&mut lifecycle.state, &plan));
        if !self.may_launch || (self.moves.before_launches_for_pods)(lifecycle, &plan) {
            return ControlFlow::Break(());
        }
        for node in plan.nodes.iter().take(MOST_CLAIMS_AT_ONCE) {
            lifecycle.create_claim(node, describe_need(node));
        }
        warn_of_unusable_pools(lifecycle, &plan);
        self.next = self.next.or(explain_unschedulable(lifecycle, &plan));
        if plan.nodes.len() > MOST_CLAIMS_AT_ONCE {
            self.next = Next::NOW;
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }

    fn serve_requests(&mut self, options: &Options) {
        if !self.snapshot().requests().is_empty() {
            self.next = self.next.or(self.attempts.serve(self.lifecycle, options));
            self.rest();
        }
    }

    fn fill_buffers(&mut self, plan: Plan) {
        let progress = buffers::progress(&self.lifecycle.state.view.snapshot, &plan);
        if progress != *self.buffer_progress {
            *self.buffer_progress = progress;
            self.lifecycle.state.agenda.wake(Chore::Status);
        }
        if !plan.nodes.is_empty() {
            (self.moves.before_launches_for_buffers)(self.lifecycle);
        }
        if plan.nodes.len() > MOST_CLAIMS_AT_ONCE {
            self.next = Next::NOW;
        }
        for node in plan.nodes.iter().take(MOST_CLAIMS_AT_ONCE) {
            let reason = buffers::describe_need(&self.lifecycle.state.view.snapshot, node);
            self.lifecycle.create_claim(node, reason);
        }
        self.rest();
    }
}

/// Only while some pod needs a node, so that such a pool brings no writes to a settled cluster.
fn warn_of_unusable_pools(Lifecycle { state, outbox, .. }: &mut Lifecycle<'_>, plan: &Plan) {
    if plan.nodes.is_empty() && plan.unschedulable.iter().all(|left| left.reason.is_empty()) {
        return;
    }
    let unusable = tenon_planner::pools_without_instance_types(&state.view.snapshot, &state.planner_options());
    let warning = |(pool, why)| {
        let meta = state.view.metadata(Kind::NodePool, pool)?;
        Some(Event::on_object(Kind::NodePool, meta, Severity::Warning, "NoCompatibleInstanceTypes", why))
    };
    for event in unusable.into_iter().filter_map(warning).collect::<Vec<_>>() {
        outbox.events.tell(event, state);
    }
}

fn explain_unschedulable(Lifecycle { state, outbox, .. }: &mut Lifecycle<'_>, plan: &Plan) -> Next {
    state.meter.note_unschedulable(&plan.unschedulable);
    for left in plan.unschedulable.iter().filter(|left| !left.reason.is_empty()) {
        if !outbox.events.has_room_for_pods() {
            return Next::At(seconds(10).after(state.now));
        }
        if outbox.events.tell(Event::on_pod(&left.pod, Severity::Warning, "FailedScheduling", &*left.reason), state) {
            tracing::info!(pod = %left.pod.key, reason = &*left.reason, "no node for pod");
        }
    }
    Next::Done
}

fn describe_need(node: &PlannedNode) -> String {
    let Some(first) = node.pods.first() else { return format!("for NodePool {}", node.pool) };
    let origin = first.node_name.as_ref().map_or("pending".to_owned(), |from| format!("leaving {from}"));
    let spare = if node.has_spare_room { ", with room for the pods that keep coming" } else { "" };
    let spot = match node.avoids_cheapest_spot {
        true => "; the cheapest spot offering holds enough of the pool, or was lately interrupted",
        false => "",
    };
    match node.pods.len() - 1 {
        0 => format!("for pod {} ({origin}){spare}{spot}", first.key),
        others => format!("for pod {} ({origin}) and {others} more{spare}{spot}", first.key),
    }
}
