//! The table as an operator's tools use it. Nothing here needs the lease.

use jiff::Timestamp;
use serde::Serialize;
use tenon_api::node_pool::DisruptionReason;
use tenon_machines::Catalog;
use tenon_planner::LearnedDevices;

use crate::Error;
use crate::ports::store::{Expect, Store};
use crate::state::record::Partition;
use crate::state::record::claim::Claim;
use crate::state::record::document::Document;
pub use crate::state::record::rows::Directive;
use crate::state::record::rows::{Command, StoredDirective};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Overview {
    pub directive: Directive,
    /// Every instance, launch template and instance profile is gone, as the directive asked.
    pub uninstalled: bool,
    /// As of the lease's last renewal, so up to ten seconds behind.
    pub last_pass_at: Option<Timestamp>,
    /// Why that pass only observed, if it did.
    pub observing: Option<String>,
    pub catalog_refreshed_at: Option<Timestamp>,
    pub claims: Vec<ClaimSummary>,
    pub moves: Vec<MoveSummary>,
    /// Names of the claims that this release cannot read.
    pub unreadable_claims: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClaimSummary {
    pub name: String,
    pub node_pool: Option<String>,
    pub instance_id: Option<String>,
    pub node_name: Option<String>,
    pub offering: tenon_api::OfferingKey,
    /// `Launching`, `Launched`, `Registered`, `Initialized`, `Draining`, `DetachingVolumes` or `Terminating`.
    pub state: String,
    /// Why it is ending, or else why it was launched.
    pub reason: String,
    /// Its NodePool was deleted, and only a pause keeps it.
    pub outlives_pool: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MoveSummary {
    pub reason: DisruptionReason,
    pub explanation: String,
    pub started_at: Timestamp,
    /// Claims.
    pub remove: Vec<String>,
    pub replacements: Vec<String>,
}

/// The holder of the lease sees it within ten seconds, and any other tick as it starts.
pub async fn set_directive(store: &dyn Store, directive: Directive, now: Timestamp) -> Result<(), Error> {
    Ok(store.put(&StoredDirective::new(directive, now).to_item(StoredDirective::GIVEN), Expect::Anything).await?)
}

pub async fn read_overview(store: &dyn Store) -> Result<Overview, Error> {
    let partitions = futures::try_join!(
        Partition::<Claim>::load(store),
        Partition::<Command>::load(store),
        Partition::<StoredDirective>::load(store)
    );
    let (claims, commands, directives) = partitions?;
    let (term, stamp) = futures::try_join!(crate::lease::read_term(store), crate::catalog::read_stamp(store))?;
    let moves = commands.values().map(|command| MoveSummary {
        reason: command.reason,
        explanation: command.explanation.clone(),
        started_at: command.created_at,
        remove: command.remove.keys().cloned().collect(),
        replacements: command.replacements.clone(),
    });
    Ok(Overview {
        directive: directives.directive(),
        uninstalled: directives.directive() == Directive::Uninstall && directives.is_carried_out(),
        last_pass_at: term.as_ref().and_then(|term| term.last_pass_at),
        observing: term.and_then(|term| term.observing),
        catalog_refreshed_at: stamp.map(|stamp| stamp.refreshed_at),
        claims: claims.values().map(|claim| summarize(claim)).collect(),
        moves: moves.collect(),
        unreadable_claims: claims.unreadable().cloned().collect(),
    })
}

/// What DRA drivers have published on nodes, which may be gone by now.
pub async fn read_learned_devices(store: &dyn Store) -> Result<Vec<LearnedDevices>, Error> {
    Ok(Partition::load(store).await?.copies().into_iter().map(|(_, learned)| learned).collect())
}

/// Nothing until a function has filled it.
pub async fn read_catalog(store: &dyn Store, region: &str) -> Result<Option<Catalog>, Error> {
    Ok(Some(crate::catalog::read_catalog(store, region).await?).filter(|catalog| !catalog.specs.is_empty()))
}

fn summarize(claim: &Claim) -> ClaimSummary {
    ClaimSummary {
        name: claim.name.clone(),
        node_pool: claim.pool().map(str::to_owned),
        instance_id: claim.instance_id().map(str::to_owned),
        node_name: claim.node_name.clone(),
        offering: claim.offering.clone(),
        state: format!("{:?}", claim.stage()),
        reason: claim.ending.as_ref().map_or(&claim.reason, |ending| &ending.message).clone(),
        outlives_pool: claim.outlives_pool && claim.ending.is_none(),
    }
}
