//! What the functions share. [`start`] wires the adapters to the engine's ports.
//!
//! | Module | Job |
//! |---|---|
//! | `config` | Reads the `TENON_*` variables |
//! | `access` | Tells the Kubernetes adapter where the cluster is and how to sign in |
//! | `secrets` | Gives remote write its credentials |
//! | `telemetry` | Writes logs and CloudWatch metrics |

mod access;
mod config;
mod secrets;
mod telemetry;

use std::sync::Arc;

pub use config::{Config, ConfigError};
use jiff::Timestamp;
pub use telemetry::{print_metrics, print_pool_metrics};
use tenon_aws::{Aws, AwsSettings};
use tenon_engine::ports::Ports;
use tenon_engine::ports::clock::SystemClock;
use tenon_engine::ports::remote_write::RemoteWrite;
use tenon_kubernetes::Kubernetes;

/// Checks the variables, starts logging and builds the clients. Nothing is called yet.
pub async fn start() -> Result<(Config, Ports), lambda_runtime::Error> {
    let (config, ports, _) = wire().await?;
    Ok((config, ports))
}

/// As [`start`], and with the client for remote write if the variables name an endpoint.
pub async fn start_with_remote_write() -> Result<(Config, Ports, Option<Arc<dyn RemoteWrite>>), lambda_runtime::Error> {
    let (config, ports, aws) = wire().await?;
    let secrets = Arc::new(secrets::AwsSecrets(aws));
    let client =
        config.remote_write.clone().map(|endpoint| Arc::new(tenon_remote_write::Client::new(endpoint, secrets)) as _);
    Ok((config, ports, client))
}

async fn wire() -> Result<(Config, Ports, Arc<Aws>), lambda_runtime::Error> {
    // The error becomes a string, because `main` prints an error's debug form.
    let config = Config::from_variables(std::env::vars_os()).map_err(|error| error.to_string())?;
    telemetry::start_logging(config.log);
    let sdk = tenon_aws::load_config().await;
    let settings = AwsSettings {
        cluster: config.settings.cluster.clone(),
        tick_function: config.tick_function.clone(),
        event_bus: config.event_bus.clone(),
    };
    let aws = Arc::new(Aws::new(&sdk, settings));
    let access = access::AwsAccess {
        aws: aws.clone(),
        kubeconfig_parameter: config.kubeconfig_parameter.clone(),
        scoring: Default::default(),
    };
    let ports = Ports {
        cluster: Arc::new(Kubernetes::new(Arc::new(access))),
        cloud: aws.clone(),
        catalog: aws.clone(),
        store: Arc::new(tenon_dynamodb::Table::new(aws_sdk_dynamodb::Client::new(&sdk), &config.table)),
        clock: Arc::new(SystemClock),
    };
    Ok((config, ports, aws))
}

/// Returns the invocation's deadline. `cargo lambda watch` sends a duration instead of a time and does not enforce it,
/// so there is no deadline under it.
pub fn deadline(context: &lambda_runtime::Context) -> Timestamp {
    const YEAR_2001: i64 = 1_000_000_000_000;
    let millisecond = i64::try_from(context.deadline).ok().filter(|millisecond| *millisecond > YEAR_2001);
    millisecond.and_then(|millisecond| Timestamp::from_millisecond(millisecond).ok()).unwrap_or(Timestamp::MAX)
}

/// Returns a seed that differs between processes, even those restored from one snapshot of memory.
pub fn random_seed() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(Timestamp::now())
}
