//! How the engine behaves.

use tenon_api::Duration;
use tenon_planner::{MinValuesPolicy, Options, Placement, PreferencePolicy};

use crate::time::{millis, minutes, seconds};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    pub cluster: String,
    pub region: String,
    pub mode: Mode,
    pub placement: Placement,
    pub preferences: PreferencePolicy,
    pub min_values: MinValuesPolicy,
    pub spot_to_spot: bool,
    /// The most that the nodes of all pools may cost together, in dollars an hour.
    pub max_price: Option<f64>,
    pub commitments: tenon_api::Commitments,
    pub scheduler: tenon_api::SchedulerConfig,
    pub node_repair: bool,
    /// Ask AWS for zonal shifts, and heed them.
    pub zonal_shift: bool,
    /// Decide and log, but change nothing in the cluster or in EC2.
    pub dry_run: bool,
    pub vm_memory_overhead: f64,
    pub reserved_enis: u32,
    pub lease: Duration,
    pub max_run: Duration,
    /// A batch of pending pods closes when none has arrived for this long.
    pub batch_idle: Duration,
    pub batch_max: Duration,
    pub registration_timeout: Duration,
    /// How long the history of nodes is kept. With 0, none is written.
    pub history_days: u16,
}

/// When an invocation leaves the loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// When a successor is ready, or its time is up.
    #[default]
    Watch,
    /// When no work is in flight.
    Economy,
    /// When there is nothing to do but wait.
    Once,
}

impl Settings {
    pub fn new(cluster: &str, region: &str) -> Self {
        Self {
            cluster: cluster.to_owned(),
            region: region.to_owned(),
            mode: Mode::default(),
            placement: Placement::default(),
            preferences: PreferencePolicy::default(),
            min_values: MinValuesPolicy::default(),
            spot_to_spot: true,
            max_price: None,
            commitments: tenon_api::Commitments::default(),
            scheduler: tenon_api::SchedulerConfig::default(),
            node_repair: false,
            zonal_shift: false,
            dry_run: false,
            vm_memory_overhead: 0.075,
            reserved_enis: 0,
            lease: seconds(30),
            max_run: minutes(15),
            batch_idle: millis(250),
            batch_max: seconds(2),
            registration_timeout: minutes(15),
            history_days: 30,
        }
    }

    /// Takes the settings that change a plan.
    pub fn with_planner_options(self, options: &Options) -> Self {
        let Options { placement, preferences, min_values, spot_to_spot, max_price, .. } = *options;
        let commitments = options.commitments.clone();
        Self { placement, preferences, min_values, spot_to_spot, max_price, commitments, ..self }
    }

    pub(crate) fn planner_options(&self, now: jiff::Timestamp) -> Options {
        let mut options = Options::at(now);
        options.placement = self.placement;
        options.preferences = self.preferences;
        options.min_values = self.min_values;
        options.spot_to_spot = self.spot_to_spot;
        options.max_price = self.max_price;
        options.commitments = self.commitments.clone();
        options
    }
}
