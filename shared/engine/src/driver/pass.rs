//! One pass: take in what has changed, decide, write the record, act.

use tenon_api::Duration;

use super::engine::{Engine, Parts, unless_busy};
use super::inputs::follow_up;
use super::term::Term;
use crate::Error;
use crate::config::Config;
use crate::disrupt::{advance_moves, advance_relocation, note_launches_for_buffers, note_launches_for_pods};
use crate::fleet::{Fleet, FleetInputs};
use crate::lifecycle::Lifecycle;
use crate::observe::Observer;
use crate::ports::object::Kind;
use crate::provision::MoveHooks;
use crate::state::agenda::{run_due_objects, run_if_due};
use crate::state::record::Partition;
use crate::state::record::rows::StoredDirective;
use crate::state::{Chore, Next, Precondition, Subject};
use crate::status::write_statuses;
use crate::time::minutes;

const PRUNE_EVERY: Duration = minutes(10);

const MOVE_HOOKS: MoveHooks = MoveHooks {
    before_launches_for_pods: note_launches_for_pods,
    before_launches_for_buffers: note_launches_for_buffers,
};

type ConfigChore = fn(&mut Config) -> Next;

const CONFIG_CHORES: [(Chore, ConfigChore); 5] = [
    (Chore::Catalog, Config::read_catalog),
    (Chore::ClusterInfo, Config::read_cluster_info),
    (Chore::ZonalShift, Config::read_zonal_shifts),
    (Chore::BufferSources, Config::read_buffer_sources),
    (Chore::RequestTemplates, Config::read_request_templates),
];

type FleetChore = fn(&mut Fleet, &mut FleetInputs<'_>) -> Next;

const FLEET_CHORES: [(Chore, FleetChore); 5] = [
    (Chore::Launch, Fleet::start_launches),
    (Chore::Instances, Fleet::look_up_instances),
    (Chore::Inventory, Fleet::list_instances),
    (Chore::Impairments, Fleet::read_impairments),
    (Chore::Housekeeping, Fleet::keep_house),
];

/// All others are suspended while Tenon only observes.
const CHORES_OF_AN_OBSERVER: [Chore; 8] = [
    Chore::Configuration,
    Chore::Catalog,
    Chore::ClusterInfo,
    Chore::ZonalShift,
    Chore::BufferSources,
    Chore::RequestTemplates,
    Chore::Provision,
    Chore::Status,
];

impl Engine {
    pub(super) async fn pass(&mut self) -> Result<(), Error> {
        self.take_changes();
        self.now = self.ports.clock.now();
        self.take_answers();
        if !self.view.is_current() {
            self.update_counters(false);
            self.write_record().await?;
            return self.view.last_error.take().map_or(Ok(()), |error| Err(error.into()));
        }
        self.wake_for_changes();
        self.check_karpenters_leases().await;
        if self.term.agenda.is_due(Chore::Configuration, self.now) {
            let next = self.decide_whether_to_observe();
            self.term.agenda.schedule(Chore::Configuration, next);
        }
        // The directive comes before the classes, so that a cold process makes no profile that an uninstall has removed.
        if self.observer.is_none() && self.term.agenda.is_due(Chore::Notices, self.now) {
            self.read_directive_and_notices().await?;
        }
        self.refresh_configuration();
        if self.observer.is_some() {
            observe(self.parts());
        } else {
            decide(self.parts());
            run_if_due(self, Chore::Prune, self.now, Self::prune);
        }
        self.update_counters(false);
        self.write_record_and_act().await?;
        self.lease.last_pass_at = Some(self.now);
        self.lease.observing = self.observer.as_ref().map(|observer| observer.cause.clone());
        self.meter.count_pass();
        Ok(())
    }

    pub(super) async fn write_record(&mut self) -> Result<(), Error> {
        self.term.record.flush(&*self.ports.store, &self.lease.fence()?, self.lease.safe_until()).await?;
        Ok(())
    }

    async fn write_record_and_act(&mut self) -> Result<(), Error> {
        let has_recovered = self.lease.recovering_since.is_some() && self.parts().lifecycle.is_record_complete();
        let (now, is_observing) = (self.now, self.observer.is_some());
        let Term { record, agenda, notes, fleet, outbox, .. } = &mut self.term;
        let flushed = record.flush(&*self.ports.store, &self.lease.fence()?, self.lease.safe_until()).await?;
        if !is_observing {
            if has_recovered {
                self.lease.recovering_since = None;
            }
            let inputs = &mut FleetInputs {
                flushed,
                now,
                settings: &self.settings,
                config: &self.config,
                view: &self.view,
                notes,
            };
            fleet.start_requests(inputs);
            for (chore, work) in FLEET_CHORES {
                run_if_due(agenda, chore, now, |_| {
                    unless_busy(chore, fleet.tasks.is_busy(chore), || work(fleet, inputs))
                });
            }
            let is_busy = outbox.tasks.is_busy(Chore::Events);
            run_if_due(agenda, Chore::Events, now, |_| {
                unless_busy(Chore::Events, is_busy, || outbox.send_events(flushed, now))
            });
        }
        let replies = outbox.send(flushed, now, agenda).await;

        self.now = self.ports.clock.now();
        let mut lifecycle = self.parts().lifecycle;
        for reply in replies {
            let owner = reply.owner().clone();
            let outcome = lifecycle.outbox.take_reply(reply, &mut lifecycle.state);
            follow_up(&mut lifecycle, owner, outcome);
        }
        if !is_observing {
            self.wake_for_changes();
        }
        Ok(())
    }

    async fn read_directive_and_notices(&mut self) -> Result<(), Error> {
        let store = &*self.ports.store;
        let (notices, directives) = futures::try_join!(Partition::load(store), Partition::load(store))?;
        self.take_directives(directives);
        self.parts().run(Chore::Notices, |Parts { lifecycle, provisioner, .. }| {
            let next = lifecycle.take_notices(notices);
            if lifecycle.must_plan_at_once() {
                provisioner.close_batch();
            }
            next
        });
        Ok(())
    }

    pub(super) fn take_directives(&mut self, directives: Partition<StoredDirective>) {
        if self.config.take_directives(directives, &mut self.term.record) {
            self.wake_everything();
        }
    }

    pub(super) async fn check_karpenters_leases(&mut self) {
        if self.config.karpenter_leases.check_rbac(&self.ports, &self.view, self.now).await {
            self.now = self.ports.clock.now();
            self.term.agenda.wake(Chore::Configuration);
        }
    }

    /// Returns when the answer may change with no change in the cluster.
    fn decide_whether_to_observe(&mut self) -> Next {
        let karpenter = self.config.karpenter_leases.running_karpenter(&self.view, self.now);
        let cause = if self.settings.dry_run {
            Some("this is a dry run".to_owned())
        } else {
            karpenter.as_ref().map(ToString::to_string)
        };
        if cause.as_ref() != self.observer.as_ref().map(|observer| &observer.cause) {
            match &cause {
                Some(cause) => tracing::warn!(cause, "only observing"),
                None => tracing::info!("Karpenter has stopped; taking over"),
            }
            self.observer = cause.map(|cause| Observer::new(cause, self.now));
            self.abandon_tasks();
            self.config.set_observing(self.observer.is_some());
            self.wake_everything();
        }
        karpenter.map(|karpenter| karpenter.until).into()
    }

    pub(super) fn refresh_configuration(&mut self) {
        run_if_due(self, Chore::Configuration, self.now, |engine| {
            let next = engine.decide_whether_to_observe();
            let Lifecycle { config, mut state, .. } = engine.parts().lifecycle;
            next.or(config.refresh(&mut state))
        });
        let (config, agenda, now) = (&mut self.config, &mut self.term.agenda, self.now);
        for (chore, work) in CONFIG_CHORES {
            run_if_due(agenda, chore, now, |_| unless_busy(chore, config.tasks.is_busy(chore), || work(config)));
        }
    }

    /// Forgets what has lapsed, so that neither memory nor the table grows for ever.
    fn prune(&mut self) -> Next {
        let (term, view) = (&mut self.term, &mut self.view);
        term.outbox.prune(self.now);
        term.inventory.prune(self.now);
        term.record.health.retain(|pool, _| view.object(Kind::NodePool, pool).is_some());
        term.record.learned.retain(|class, _| view.object(Kind::NodeClass, class).is_some());
        self.surge_permissions.forget(view);
        Next::At(PRUNE_EVERY.after(self.now))
    }
}

/// Changes the record in memory, and queues what follows from that.
fn decide(mut parts: Parts<'_>) {
    // A new term must know what moves have listed before this pass can take it off their lists.
    parts.disrupter.wake_steered_claims(&mut parts.lifecycle.state);
    unblock(&mut parts.lifecycle);
    let now = parts.lifecycle.state.now;
    run_due_objects(&mut parts, now, |parts, subject| match subject {
        Subject::Claim(name) => parts.lifecycle.review_name(name),
        Subject::Node(name) => parts.lifecycle.review_node(name),
        Subject::Chore(_) => Next::Done,
    });
    parts.run(Chore::Provision, |parts| parts.provisioner.run(&mut parts.lifecycle, &MOVE_HOOKS));
    parts.run(Chore::Moves, |parts| advance_moves(&mut parts.lifecycle));
    parts.run(Chore::Relocation, |parts| advance_relocation(&mut parts.lifecycle));
    parts.run(Chore::Disrupt, |parts| parts.disrupter.run(&mut parts.lifecycle, parts.provisioner.is_batching()));
    parts.disrupter.wake_steered_claims(&mut parts.lifecycle.state);
    parts.run(Chore::Status, |Parts { lifecycle: Lifecycle { state, config, outbox, .. }, provisioner, .. }| {
        write_statuses(state, config, outbox, provisioner.buffer_progress())
    });
    parts.run(Chore::Activity, |Parts { lifecycle: Lifecycle { state, .. }, .. }| {
        state.pod_activity.store(state.record, state.view);
        Next::Done
    });
}

fn observe(mut parts: Parts<'_>) {
    let Some(observer) = parts.observer.take() else { return };
    unblock(&mut parts.lifecycle);
    let now = parts.lifecycle.state.now;
    run_due_objects(&mut parts, now, |parts, subject| match subject {
        Subject::Node(name) => parts.lifecycle.project_unclaimed_node(name),
        _ => Next::Done,
    });
    parts.run(Chore::Status, |parts| observer.mark_pools(&mut parts.lifecycle.state, parts.lifecycle.outbox));
    parts.run(Chore::Provision, |parts| observer.report(&mut parts.lifecycle.state, parts.lifecycle.config));
    parts.lifecycle.state.agenda.suspend_all_but(&CHORES_OF_AN_OBSERVER);
    parts.lifecycle.outbox.events.clear();
    parts.provisioner.close_batch();
}

/// Wakes whatever waits for a precondition that now holds.
fn unblock(lifecycle: &mut Lifecycle<'_>) {
    for precondition in lifecycle.state.agenda.awaited() {
        let holds = match precondition {
            Precondition::ClassesResolved => lifecycle.config.classes.are_known(),
            Precondition::LaunchesAllowed => lifecycle.may_launch(),
            Precondition::MovesAllowed => lifecycle.may_plan_moves(),
            // These are unblocked as the answers are taken in.
            Precondition::Answered(_) => false,
        };
        if holds {
            lifecycle.state.agenda.unblock(precondition);
        }
    }
}
