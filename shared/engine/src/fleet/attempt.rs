//! One attempt at a stored launch.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_machines::LaunchTemplate;
use tokio::sync::OnceCell;

use crate::ports::Ports;
use crate::ports::cloud::{CloudError, CloudResult, FleetOutcome, Instance, InstanceFilter, InstanceState};
use crate::state::record::claim::{Claim, Launch};
use crate::token_bucket::TokenBucket;

pub(crate) enum Attempt {
    /// An earlier attempt had launched it.
    Found(Box<Instance>),
    Answered(FleetOutcome),
    Failed(CloudError),
    /// The calls before it took so long that the lease may be gone.
    NotSent,
}

pub(super) struct LaunchCall {
    pub ports: Ports,
    pub claim: Arc<Claim>,
    /// It may have been sent before.
    pub is_replay: bool,
    /// Each with the cell that is set once it exists.
    pub templates: Vec<(LaunchTemplate, Arc<OnceCell<()>>)>,
    pub template_limit: TokenBucket,
    /// After this, CreateFleet could outlast the lease.
    pub safe_until: Timestamp,
}

impl LaunchCall {
    pub async fn run(&self, launch: &Launch) -> Attempt {
        // Finding nothing proves nothing, but finding the instance saves relying on the token.
        if self.is_replay
            && let Some(instance) = self.find_instance().await
        {
            return Attempt::Found(Box::new(instance));
        }
        let creations = self.templates.iter().map(|(template, made)| made.get_or_try_init(|| self.create(template)));
        if let Err(error) = futures::future::try_join_all(creations.collect::<Vec<_>>()).await {
            return Attempt::Failed(error);
        }
        // EC2 has no fence, and the process may have been frozen in one of those calls.
        if self.ports.clock.now() >= self.safe_until {
            return Attempt::NotSent;
        }
        let outcome = self.ports.cloud.create_fleet(&launch.token, &launch.request).await;
        outcome.map_or_else(Attempt::Failed, Attempt::Answered)
    }

    async fn find_instance(&self) -> Option<Instance> {
        let found =
            self.ports.cloud.instances(InstanceFilter::Claims(std::slice::from_ref(&self.claim.name))).await.ok()?;
        // A NodeClaim made by hand may have had its name before, and that instance stays listed for an hour.
        let is_its_own =
            |found: &Instance| found.state != InstanceState::Terminated || found.launched_at >= self.claim.created_at;
        found.into_iter().filter(is_its_own).min_by_key(|instance| (instance.state as u8, instance.launched_at))
    }

    async fn create(&self, template: &LaunchTemplate) -> CloudResult<()> {
        let now = self.ports.clock.now();
        let turn = self.template_limit.reserve(now);
        if turn > now {
            self.ports.clock.sleep_until(turn).await;
        }
        self.ports.cloud.create_template(template).await
    }
}
