//! The `TENON_*` variables that change a plan.

use jiff::Timestamp;
use tenon_api::{SchedulerConfig, Variables};

use crate::{MinValuesPolicy, Options, Placement, PreferencePolicy};

/// The functions and `tenon plan` both read their settings through this type, so that the two cannot disagree.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PlanSettings {
    /// The caller must set `options.now`.
    pub options: Options,
    /// This and `reserved_enis` size the instance types before the planner sees them. Each is `None` if unset.
    pub vm_memory_overhead: Option<f64>,
    pub reserved_enis: Option<u32>,
    /// The caller must give this to the snapshot.
    pub scheduler: SchedulerConfig,
}

impl PlanSettings {
    pub fn read(variables: &mut Variables) -> Self {
        let mut options = Options::at(Timestamp::UNIX_EPOCH);
        let placements = [("bind", Placement::Bind), ("scheduler", Placement::Scheduler)];
        variables.choice("TENON_PLACEMENT", &placements, &mut options.placement);
        let preferences = [("Respect", PreferencePolicy::Respect), ("Ignore", PreferencePolicy::Ignore)];
        variables.choice("TENON_PREFERENCE_POLICY", &preferences, &mut options.preferences);
        let min_values = [("Strict", MinValuesPolicy::Strict), ("BestEffort", MinValuesPolicy::BestEffort)];
        variables.choice("TENON_MIN_VALUES_POLICY", &min_values, &mut options.min_values);
        variables.switch("TENON_SPOT_TO_SPOT", &mut options.spot_to_spot);
        let price = |text: &str| tenon_api::parse_price(text).ok();
        options.max_price = variables.parsed("TENON_MAX_PRICE_PER_HOUR", "dollars an hour, like 12.50", price);
        options.commitments = variables.json("TENON_COMMITMENTS").unwrap_or_default();
        Self {
            options,
            vm_memory_overhead: variables.number("TENON_VM_MEMORY_OVERHEAD_PERCENT", 0.0..=0.5),
            reserved_enis: variables.number("TENON_RESERVED_ENIS", 0..=64),
            scheduler: variables.document("TENON_SCHEDULER_CONFIG").unwrap_or_default(),
        }
    }
}
