//! One invocation: warm up, take the lease, run passes, leave.

use jiff::Timestamp;
use tenon_api::Duration;

use super::engine::Engine;
use super::term::Term;
use crate::lease::{StoredTerm, Taken};
use crate::lifecycle::Lifecycle;
use crate::metrics::{Outcome, TickReport};
use crate::state::Chore;
use crate::state::record::rows::{Directive, Notice};
use crate::state::record::{NewHistory, Partition, Record};
use crate::time::{backoff, before, fraction, millis, seconds};
use crate::{Error, Mode};

/// Ticks can be two minutes apart, so one that arrives this near the holder's end may be the last in time.
const SUCCESSION_WINDOW: Duration = seconds(130);
/// Time kept back from Lambda's deadline, to finish calls and release the lease.
const LEAVING_TIME: Duration = seconds(10);
const HOLDER_POLL: Duration = millis(250);
const SUCCESSOR_POLL: Duration = millis(50);
/// A watch that cannot be opened in this long fails the invocation.
const WARM_UP_PATIENCE: Duration = seconds(5);

fn succession_opens(term: &StoredTerm) -> Timestamp {
    let run = Duration(term.ends_at.duration_since(term.started_at));
    before(term.ends_at, SUCCESSION_WINDOW.min(fraction(run, 2)))
}

impl Engine {
    /// Runs until the mode says to leave, and returns before the deadline.
    pub async fn tick(&mut self, deadline: Timestamp) -> Result<TickReport, Error> {
        let now = self.ports.clock.now();
        let deadline = deadline.min(self.settings.max_run.after(now));
        let end = before(deadline, LEAVING_TIME.min(fraction(Duration(deadline.duration_since(now)), 4)));
        self.meter.report = TickReport::default();
        let outcome = self.run_until(end).await;
        self.abandon_tasks();
        self.ports.cluster.stop_watching();
        if outcome != Ok(Outcome::Standby) {
            if outcome.is_err() {
                self.meter.count_failed_pass();
            }
            self.report_metrics();
        }
        let has_run_passes = matches!(outcome, Ok(Outcome::Finished | Outcome::HandedOver));
        self.finish_pushing(has_run_passes, before(deadline, millis(500))).await;
        Ok(TickReport { outcome: outcome?, ..self.meter.report.clone() })
    }

    async fn run_until(&mut self, end: Timestamp) -> Result<Outcome, Error> {
        let predecessor = self.lease.other_holder().await?;
        if let Some(term) = &predecessor
            && !self.should_wait_for(term, end).await?
        {
            return Ok(Outcome::Standby);
        }
        self.warm_up(end).await?;
        if let Some(term) = &predecessor {
            self.wait_for_lease(term, end).await?;
        }
        let mut outcome = Outcome::Standby;
        while self.take_lease(end).await? {
            let result = self.run_passes(end).await;
            if result == Err(Error::LeaseLost) {
                return Ok(Outcome::LeaseLost);
            }
            self.cut_off_slow_calls();
            if let Err(error) = self.lease.release().await {
                tracing::warn!(%error, "the lease is left to expire");
            }
            outcome = result?;
            // The tick that a last-moment notice woke may have found the lease held, and left.
            let may_stay = outcome == Outcome::Finished && self.observer.is_none() && self.ports.clock.now() < end;
            if !may_stay || Partition::<Notice>::load(&*self.ports.store).await?.is_empty() {
                break;
            }
        }
        Ok(outcome)
    }

    async fn should_wait_for(&mut self, term: &StoredTerm, end: Timestamp) -> Result<bool, Error> {
        if self.lease.looks_abandoned(term) {
            return Ok(term.until < end);
        }
        let is_near_end = self.ports.clock.now() >= succession_opens(term) && term.ends_at < end;
        Ok(self.settings.mode != Mode::Once && is_near_end && self.lease.apply_to_succeed(term).await?)
    }

    /// Everything slow happens here, before the lease is needed.
    async fn warm_up(&mut self, end: Timestamp) -> Result<(), Error> {
        let (cluster, clock) = (self.ports.cluster.clone(), self.ports.clock.clone());
        self.take_changes();
        self.view.distrust();
        cluster.start_watching().await?;
        self.view.follows_selectors = !self.settings.scheduler.constraints().is_empty();
        if self.view.follows_selectors {
            cluster.watch_selectors().await?;
        }
        if !self.config.environment.is_loaded() {
            let answers = self.config.read_environment().await?;
            self.now = clock.now();
            let Lifecycle { config, mut state, .. } = self.parts().lifecycle;
            for (chore, answer) in answers {
                let next = config.take_answer(answer, &mut state);
                state.agenda.schedule(chore, next);
            }
        }
        self.config.catch_up_with_zonal_shifts(&mut self.term.agenda).await;
        let patience = WARM_UP_PATIENCE.after(clock.now());
        while !self.view.is_current() {
            tokio::select! {
                biased;
                () = clock.sleep_until(end) => return Err(self.view.last_error.take().map_or(Error::OutOfTime, Error::from)),
                changes = cluster.changes() => self.view.apply_all(changes),
            }
            if let Some(error) = self.view.last_error.take()
                && clock.now() > patience
            {
                return Err(error.into());
            }
        }
        // Pods that were waiting already need no batch window.
        self.view.touched.pod_arrived = false;
        Ok(())
    }

    /// Returns when the term is over, or has turned out to go on.
    async fn wait_for_lease(&mut self, term: &StoredTerm, end: Timestamp) -> Result<(), Error> {
        let clock = self.ports.clock.clone();
        let is_successor = clock.now() >= succession_opens(term);
        if is_successor {
            self.resolve_classes().await?;
        }
        let mut announce_at = Timestamp::MIN;
        while let Some(held) = self.lease.other_holder().await? {
            let now = clock.now();
            if held.epoch != term.epoch || now >= end || !is_successor && held.renewed_at != term.renewed_at {
                break;
            }
            if is_successor && now >= announce_at {
                self.lease.announce_ready(term).await?;
                announce_at = seconds(1).after(now);
            }
            clock.sleep_until(if is_successor { SUCCESSOR_POLL } else { HOLDER_POLL }.after(now)).await;
            self.take_changes();
        }
        Ok(())
    }

    /// A successor does this ahead, so that it can launch the moment that it has the lease.
    async fn resolve_classes(&mut self) -> Result<(), Error> {
        let directives = Partition::load(&*self.ports.store).await?;
        self.take_directives(directives);
        self.now = self.ports.clock.now();
        self.check_karpenters_leases().await;
        self.refresh_configuration();
        while self.config.classes.are_resolving() {
            self.wait_for_task().await;
            self.take_answers();
        }
        Ok(())
    }

    /// Returns whether this process now holds the lease, with a record in memory that is the table's.
    async fn take_lease(&mut self, end: Timestamp) -> Result<bool, Error> {
        let taken = self.lease.take(end).await?;
        if taken == Taken::No {
            return Ok(false);
        }
        let must_read_record = taken != Taken::Back || !self.term.record.is_trusted();
        if must_read_record {
            self.term.record.distrust();
            self.abandon_tasks();
            let mut record = Record::load(&*self.ports.store).await?;
            record.history =
                NewHistory::after(std::mem::take(&mut self.term.record.history), self.settings.history_days);
            self.term = Term::new(record, &self.ports, &self.limits);
            self.view.backdate_pod_events();
            self.wake_everything();
        }
        self.note_lease_taken(must_read_record);
        self.term.agenda.wake(Chore::Notices);
        Ok(true)
    }

    async fn run_passes(&mut self, end: Timestamp) -> Result<Outcome, Error> {
        let (clock, is_once) = (self.ports.clock.clone(), self.settings.mode == Mode::Once);
        let mut look_for_successor_at =
            if is_once { Timestamp::MAX } else { self.lease.term().map_or(end, succession_opens) };
        let mut failures = 0;
        let outcome = loop {
            match self.renew_and_pass(end).await {
                Ok(()) => failures = 0,
                Err(error) if error == Error::LeaseLost || is_once || clock.now() >= end => return Err(error),
                Err(error) => {
                    tracing::error!(%error, "pass failed");
                    if !self.term.record.is_trusted() {
                        self.cut_off_slow_calls();
                    }
                    failures += 1;
                    self.meter.count_failed_pass();
                    clock.sleep_until(backoff(millis(100), seconds(5), failures).after(clock.now()).min(end)).await;
                }
            }
            self.report_metrics_when_due();
            let now = clock.now();
            if now >= end || failures == 0 && self.may_leave(now) {
                break Outcome::Finished;
            }
            if now >= look_for_successor_at {
                look_for_successor_at = HOLDER_POLL.after(now);
                let is_between_calls = !self.term.fleet.has_launches_in_flight() && !self.term.outbox.has_slow_calls();
                if is_between_calls && self.lease.successor_is_ready().await.unwrap_or(false) {
                    break Outcome::HandedOver;
                }
            }
            self.push_metrics_when_due();
            if failures == 0 {
                self.idle_until(end.min(look_for_successor_at).min(self.lease.renew_at())).await;
            }
        };
        if self.term.record.is_trusted() && self.observer.is_none() {
            self.finish_launches(fraction(LEAVING_TIME, 2).after(clock.now())).await;
            self.pod_activity.store(&mut self.term.record, &self.view);
            self.update_counters(true);
            self.term.record.history.hurry();
            self.write_record().await?;
        }
        Ok(outcome)
    }

    async fn renew_and_pass(&mut self, end: Timestamp) -> Result<(), Error> {
        if !self.term.record.is_trusted() && !self.take_lease(end).await? {
            return Err(Error::LeaseLost);
        }
        if let Err(error) = self.lease.keep().await {
            // A renewal whose answer was lost leaves the revision unknown, which only a new term mends.
            self.term.record.distrust();
            return Err(error);
        }
        self.pass().await
    }

    /// This is done before the lease is let go, and as soon as it is in doubt.
    fn cut_off_slow_calls(&mut self) {
        if self.term.outbox.has_slow_calls() {
            self.abandon_tasks();
        }
    }

    /// Leaving with an answer outstanding is safe, but costs the next holder a replay.
    async fn finish_launches(&mut self, latest: Timestamp) {
        let clock = self.ports.clock.clone();
        while self.term.fleet.has_launches_in_flight() {
            tokio::select! {
                biased;
                () = self.wait_for_task() => {}
                () = clock.sleep_until(latest) => return,
            }
            self.now = clock.now();
            self.take_answers();
        }
    }

    fn may_leave(&self, now: Timestamp) -> bool {
        let Term { agenda, provisioner, outbox, .. } = &self.term;
        let is_only_waiting = self.view.is_current() && !self.has_tasks() && agenda.next_due_at() > now;
        match self.settings.mode {
            Mode::Watch => false,
            Mode::Once => is_only_waiting && !provisioner.is_batching() && outbox.events.is_empty(),
            Mode::Economy => is_only_waiting && (self.observer.is_some() || !self.has_work_in_flight(now)),
        }
    }

    fn has_work_in_flight(&self, now: Timestamp) -> bool {
        let Term { record, agenda, provisioner, disrupter, outbox, .. } = &self.term;
        record.unsettled_claims().next().is_some()
            || !record.commands.is_empty()
            || record.relocation().is_some()
            || self.config.directive == Directive::Uninstall && !record.directives.is_carried_out()
            || provisioner.is_batching()
            || !outbox.events.is_empty()
            || agenda.is_scheduled(Chore::Status)
            || disrupter.next_decision_at().is_some_and(|time| time < seconds(10).after(now))
    }

    /// Waits until something changes, a call is answered or something falls due.
    async fn idle_until(&mut self, latest: Timestamp) {
        let (cluster, clock) = (self.ports.cluster.clone(), self.ports.clock.clone());
        let wake_at = if self.view.is_current() { latest.min(self.term.agenda.next_due_at()) } else { latest };
        // A pass that awaits nothing must still let the watches and the tasks run.
        tokio::task::yield_now().await;
        if wake_at <= clock.now() {
            return;
        }
        tokio::select! {
            biased;
            changes = cluster.changes() => self.view.apply_all(changes),
            () = self.wait_for_task() => {}
            () = clock.sleep_until(wake_at) => {}
        }
    }
}
