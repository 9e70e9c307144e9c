//! The catalogue and the cluster's coordinates, which every class is resolved against.

use std::sync::Arc;

use tenon_api::{Duration, Scoring};
use tenon_machines::{Catalog, ClusterInfo};

use crate::catalog::{Stamp, has_gaps, read_catalog, read_stamp, refresh_catalog, with_estimated_prices};
use crate::ports::Ports;
use crate::state::State;
use crate::time::minutes;
use crate::{Error, Settings};

pub(super) const REFRESH: Duration = minutes(5);

#[derive(Default)]
pub(crate) struct Environment {
    pub catalog: Arc<Catalog>,
    pub(super) stamp: Option<Stamp>,
    pub cluster: Arc<ClusterInfo>,
}

impl Environment {
    pub fn is_loaded(&self) -> bool {
        self.stamp.is_some()
    }

    pub(super) fn set_catalog(&mut self, stamp: Stamp, catalog: Catalog) {
        (self.stamp, self.catalog) = (Some(stamp), Arc::new(catalog));
    }

    /// How long until the table is asked for a newer catalogue.
    pub(super) fn catalog_lifetime(&self) -> Duration {
        match &self.catalog {
            catalog if has_gaps(catalog) => minutes(1),
            catalog if catalog.estimated => minutes(60),
            _ => REFRESH,
        }
    }

    /// Returns whether anything changed.
    pub(super) fn set_cluster(&mut self, info: ClusterInfo, settings: &Settings) -> bool {
        let info = ClusterInfo { name: settings.cluster.clone(), ..info };
        let has_changed = info != *self.cluster;
        if has_changed {
            self.cluster = Arc::new(info);
        }
        has_changed
    }
}

/// A scoring in the settings wins over the one that the cluster has shown.
pub(super) fn set_scheduler_config(shown: Option<Scoring>, state: &mut State<'_>) {
    let mut config = state.settings.scheduler.clone();
    config.scoring = config.scoring.or(shown);
    if config != *state.view.snapshot.scheduler_config() {
        let scoring = config.scoring.as_ref().map(|scoring| tracing::field::debug(scoring.strategy));
        tracing::info!(scoring, default_constraints = config.constraints().len(), "scheduler configuration read");
        state.view.snapshot.set_scheduler_config(config);
        state.agenda.snapshot_changed();
    }
}

/// Returns nothing if the catalogue is still the one with the known stamp. An empty or partial one is filled first.
pub(super) async fn fetch_catalog(
    ports: &Ports,
    region: &str,
    known: Option<Stamp>,
) -> Result<Option<(Stamp, Catalog)>, Error> {
    let store = &*ports.store;
    if let Some(stamp) = read_stamp(store).await? {
        if Some(stamp) == known {
            return Ok(None);
        }
        let catalog = read_catalog(store, region).await?;
        if !has_gaps(&catalog) {
            return Ok(Some((stamp, catalog)));
        }
    }
    tracing::info!("filling the catalogue");
    let refreshed = refresh_catalog(&*ports.catalog, store, ports.clock.now()).await;
    let catalog = read_catalog(store, region).await?;
    let stamp = read_stamp(store).await?;
    if let Err(error) = &refreshed {
        tracing::error!(%error, "the catalogue has gaps");
    }
    match (stamp, refreshed) {
        (Some(stamp), Ok(_)) => Ok(Some((stamp, catalog))),
        // The Pricing API has no VPC endpoint, and estimates beat launching nothing.
        // What did arrive is of use, and a stamp that matches nothing makes the next look try again.
        _ => Ok(Some((Stamp::default(), with_estimated_prices(catalog)))),
    }
}
