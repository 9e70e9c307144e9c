//! The functions' `TENON_*` variables.

use std::ffi::OsString;

use tenon_api::Variables;
use tenon_engine::export::{Detail, PushSettings};
use tenon_engine::{Mode, Settings, history};
use tenon_planner::PlanSettings;
use tenon_remote_write::Endpoint;
use tracing::Level;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    pub settings: Settings,
    pub table: String,
    pub kubeconfig_parameter: Option<String>,
    pub tick_function: Option<String>,
    pub event_bus: Option<String>,
    pub log: Level,
    pub remote_write: Option<Endpoint>,
    pub push: PushSettings,
    /// CloudWatch also gets metrics by pool and reason.
    pub cloudwatch_by_pool: bool,
}

/// Names every variable that is wrong, so that one deploy can fix them all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct ConfigError(Vec<String>);

fn settings(variables: &mut Variables) -> Settings {
    let mut s = Settings::new(&variables.required("TENON_CLUSTER"), &variables.required("AWS_REGION"));
    let modes = [("watch", Mode::Watch), ("economy", Mode::Economy), ("once", Mode::Once)];
    variables.choice("TENON_MODE", &modes, &mut s.mode);
    let PlanSettings { options, vm_memory_overhead, reserved_enis, scheduler, .. } = PlanSettings::read(variables);
    s = s.with_planner_options(&options);
    s.scheduler = scheduler;
    s.vm_memory_overhead = vm_memory_overhead.unwrap_or(s.vm_memory_overhead);
    s.reserved_enis = reserved_enis.unwrap_or(s.reserved_enis);
    variables.switch("TENON_NODE_REPAIR", &mut s.node_repair);
    variables.switch("TENON_ZONAL_SHIFT", &mut s.zonal_shift);
    variables.switch("TENON_DRY_RUN", &mut s.dry_run);
    variables.duration("TENON_LEASE_SECONDS", 6..=300, &mut s.lease);
    variables.duration("TENON_MAX_RUN_SECONDS", 5..=1800, &mut s.max_run);
    variables.duration("TENON_BATCH_IDLE_MS", 0..=60_000, &mut s.batch_idle);
    variables.duration("TENON_BATCH_MAX_MS", 0..=600_000, &mut s.batch_max);
    variables.duration("TENON_REGISTRATION_TIMEOUT_SECONDS", 1..=86_400, &mut s.registration_timeout);
    s.history_days = variables.number("TENON_HISTORY_DAYS", 0..=history::MOST_DAYS).unwrap_or(s.history_days);
    s
}

fn push_settings(variables: &mut Variables) -> PushSettings {
    let mut push = PushSettings::default();
    variables.duration("TENON_REMOTE_WRITE_INTERVAL_SECONDS", 5..=120, &mut push.interval);
    let detail = variables.parsed("TENON_REMOTE_WRITE_DETAIL", Detail::EXPECTED, |text| text.parse().ok());
    push.detail = detail.unwrap_or(push.detail);
    push
}

impl Config {
    pub fn from_variables(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self, ConfigError> {
        let mut variables = Variables::new(variables);
        let (settings, mut cloudwatch_by_pool) = (settings(&mut variables), false);
        variables.switch("TENON_CLOUDWATCH_BY_POOL", &mut cloudwatch_by_pool);
        let config = Self {
            remote_write: Endpoint::read(&mut variables, &settings.cluster),
            push: push_settings(&mut variables),
            cloudwatch_by_pool,
            settings,
            table: variables.required("TENON_TABLE"),
            kubeconfig_parameter: variables.optional("TENON_KUBECONFIG_PARAMETER"),
            tick_function: variables.optional("TENON_TICK_FUNCTION"),
            event_bus: variables.optional("TENON_EVENT_BUS"),
            log: (variables.parsed("TENON_LOG", "error, warn, info, debug or trace", |text| text.parse().ok()))
                .unwrap_or(Level::INFO),
        };
        variables.finish().map(|()| config).map_err(ConfigError)
    }
}

#[cfg(test)]
mod tests {
    use tenon_api::Duration;
    use tenon_planner::{MinValuesPolicy, Placement, PreferencePolicy};

    use super::*;

    fn read(extra: &[(&str, &str)]) -> Result<Config, ConfigError> {
        let base = [("TENON_CLUSTER", "lab"), ("TENON_TABLE", "tenon"), ("AWS_REGION", "us-east-1")];
        Config::from_variables(base.iter().chain(extra).map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn values_override_the_defaults_and_empty_ones_do_not() {
        let config =
            read(&[("TENON_MODE", "Economy"), ("TENON_BATCH_IDLE_MS", "1000"), ("TENON_LEASE_SECONDS", "")]).unwrap();
        assert_eq!(config.settings.mode, Mode::Economy);
        assert_eq!(config.settings.batch_idle, Duration::from_secs(1));
        assert_eq!(config.settings.lease, Duration::from_secs(30));
    }

    #[test]
    fn the_settings_that_change_a_plan_reach_the_engine() {
        let mut expected = Settings::new("lab", "us-east-1");
        assert_eq!(read(&[]).unwrap().settings, expected);
        (expected.placement, expected.preferences) = (Placement::Scheduler, PreferencePolicy::Ignore);
        (expected.min_values, expected.spot_to_spot) = (MinValuesPolicy::BestEffort, false);
        (expected.max_price, expected.vm_memory_overhead, expected.reserved_enis) = (Some(2.5), 0.1, 1);
        let config = read(&[
            ("TENON_PLACEMENT", "scheduler"),
            ("TENON_PREFERENCE_POLICY", "Ignore"),
            ("TENON_MIN_VALUES_POLICY", "BestEffort"),
            ("TENON_SPOT_TO_SPOT", "false"),
            ("TENON_MAX_PRICE_PER_HOUR", "2.50"),
            ("TENON_VM_MEMORY_OVERHEAD_PERCENT", "0.1"),
            ("TENON_RESERVED_ENIS", "1"),
        ]);
        assert_eq!(config.unwrap().settings, expected);
    }

    #[test]
    fn every_wrong_variable_is_named_with_what_it_should_be() {
        let error = read(&[("TENON_MODE", "fast"), ("TENON_VM_MEMORY_OVERHEAD_PERCENT", "7.5"), ("TENON_TABLE", "")])
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "TENON_MODE is \"fast\", but must be one of watch, economy, once; \
             TENON_VM_MEMORY_OVERHEAD_PERCENT is \"7.5\", but must be a number from 0 to 0.5; TENON_TABLE must be set"
        );
    }
}
