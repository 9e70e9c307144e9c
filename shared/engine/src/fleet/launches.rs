//! Sending stored launches to EC2, within its rate limits.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_machines::LaunchTemplate;

use super::attempt::LaunchCall;
use super::calls::{Fleet, FleetAnswer, FleetInputs};
use super::request::rebuild_templates;
use crate::state::record::claim::Claim;
use crate::state::{Agenda, Chore, Next, Subject};
use crate::time::millis;

impl Fleet {
    pub fn is_launching(&self, claim: &str) -> bool {
        self.in_flight.contains(claim)
    }

    pub fn has_launches_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// For a claim that has just been made, whose launch therefore cannot have been sent before.
    pub fn queue_first_launch(&mut self, claim: &str, templates: Vec<LaunchTemplate>, agenda: &mut Agenda) {
        self.unsent.insert(claim.to_owned(), templates);
        self.queue_launch(claim, agenda);
    }

    pub fn queue_launch(&mut self, claim: &str, agenda: &mut Agenda) {
        if !self.is_launching(claim) {
            self.waiting.insert(claim.to_owned());
            agenda.wake(Chore::Launch);
        }
    }

    pub fn note_launch_answered(&mut self, claim: &str) {
        self.in_flight.remove(claim);
    }

    pub fn note_throttled(&mut self, now: Timestamp) {
        self.limits.fleets.drain(now);
    }

    /// The next launch that needs it creates it again.
    pub fn forget_template(&mut self, name: &str) {
        self.templates.remove(name);
    }

    pub fn start_launches(&mut self, inputs: &mut FleetInputs<'_>) -> Next {
        // A process that was frozen during its pass may wake here with its lease gone.
        let now = self.ports.clock.now();
        if now >= inputs.flushed.safe_until() || !inputs.config.classes.are_known() {
            return Next::At(millis(100).after(now));
        }
        while self.limits.next_launch_at() <= now
            && let Some(name) = self.waiting.pop_first()
        {
            let unsent = self.unsent.remove(&name);
            if let Some(claim) = inputs.flushed.record().claim(&name).filter(|claim| claim.ending.is_none()) {
                self.start_launch(claim.clone(), unsent, inputs, now);
            }
        }
        if self.waiting.is_empty() { Next::Done } else { Next::At(self.limits.next_launch_at()) }
    }

    fn start_launch(
        &mut self,
        claim: Arc<Claim>,
        unsent: Option<Vec<LaunchTemplate>>,
        inputs: &FleetInputs<'_>,
        now: Timestamp,
    ) {
        let Some(launch) = claim.launch.clone() else { return };
        self.limits.reserve_launch(now);
        self.in_flight.insert(claim.name.clone());
        let is_replay = unsent.is_none();
        let mut templates = Vec::new();
        for template in unsent.unwrap_or_else(|| rebuild_templates(&claim, &launch, inputs.config, inputs.view)) {
            let made = self.templates.entry(template.name.clone()).or_default().clone();
            templates.push((template, made));
        }
        let (template_limit, safe_until) = (self.limits.templates.clone(), inputs.flushed.safe_until());
        let call = LaunchCall { ports: self.ports.clone(), claim, is_replay, templates, template_limit, safe_until };
        self.tasks.spawn(Subject::claim(&call.claim.name), async move {
            FleetAnswer::Launch { attempt: call.run(&launch).await, claim: call.claim.name.clone() }
        });
    }
}
