//! `tenon verify`: proves an installation with canaries. Every call to EC2 is made by `tick`, and only the canaries'
//! NodeClaims and pods are made with the user's own rights.
//!
//! | Module | Job |
//! |---|---|
//! | `trial` | The stages, from the first read to the clean-up |
//! | `pod` | The pod that resolves a name |
//! | `tick` | Has the function run a step |
//! | `report` | Prints findings without what identifies the account |

mod pod;
mod report;
mod tick;
mod trial;

use std::process::ExitCode;

use jiff::Timestamp;
use tenon_api::Duration;
use tenon_engine::verify::{Canary, Finding};

use self::pod::PodArgs;
use self::report::Report;
use self::tick::Tick;
use self::trial::Trial;
use super::api::ClusterArgs;
use super::signed::Account;
use super::terminal::Consent;
use crate::output::{self, Format, counted};
use crate::progress::Progress;

/// A canary's launch templates are deleted once they are an hour old.
const LONGEST_WAIT: Duration = Duration::from_secs(30 * 60);
/// For the termination's event, and for the clean-up.
const CLOSING_SECONDS: i64 = 10 * 60;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The tick function, such as tenon-prod-tick
    #[arg(long, env = "TENON_TICK_FUNCTION", value_name = "NAME")]
    function: String,
    /// The function's region [default: that of your AWS settings]
    #[arg(long)]
    region: Option<String>,
    /// Try only this EC2NodeClass. It may be repeated [default: every class]
    #[arg(long, value_name = "NAME")]
    class: Vec<String>,
    /// Launch no spot instance
    #[arg(long)]
    no_spot: bool,
    /// How long the canaries have to join and run their pods
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = wait)]
    timeout: Duration,
    /// Replay the client token only when it is this old. Tenon counts on 30m
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = wait)]
    replay_after: Duration,
    #[command(flatten)]
    pod: PodArgs,
    #[command(flatten)]
    consent: Consent,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

fn wait(text: &str) -> Result<Duration, String> {
    let wait: Duration = text.parse().map_err(|error| format!("{error}"))?;
    if wait > LONGEST_WAIT { Err(format!("give at most {LONGEST_WAIT}")) } else { Ok(wait) }
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let tick = Tick::new(Account::open(args.region.as_deref()).await?, &args.function);
    let mut api = args.cluster.connect().await?;
    let classes = trial::classes(&api, &args.class).await?;
    // Errors go into the report from here on, and a context's name often holds an account or a person.
    "the cluster".clone_into(&mut api.name);
    let mut trial = Trial::new(api, tick, Report::new(args.output), &args.pod);
    let progress = Progress::spinner("Checking what tick can reach");
    let prepared = trial.prepare(&classes, !args.no_spot).await;
    drop(progress);
    if trial.report.take_outcome(prepared)? == Some(true) {
        let lifetime = Duration::from_secs(args.timeout.0.as_secs() + args.replay_after.0.as_secs() + CLOSING_SECONDS);
        output::to_stderr("verify", describe_cost(trial.canaries(), lifetime));
        args.consent.ask()?;
        let _progress = Progress::spinner("Verifying");
        let outcome = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
            outcome = trial.carry_out(Timestamp::now(), lifetime, args.timeout, args.replay_after) => outcome,
        };
        trial.report.take_outcome(outcome)?;
        let outcome = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted; tick ends the canaries by itself")),
            outcome = trial.clean_up() => outcome,
        };
        trial.report.take_outcome(outcome)?;
        let remedy = "A test would use them up. Compare EC2's API quotas in Service Quotas with docs/platform.md.";
        trial.report.add(Finding::warning("EC2's request quotas were not tested", remedy))?;
    }
    trial.report.finish()
}

fn describe_cost(canaries: &[Canary], lifetime: Duration) -> String {
    let price: f64 = canaries.iter().map(|canary| canary.price).sum();
    let most = (price * lifetime.0.as_secs_f64() / 36.0).ceil() / 100.0;
    let mut text =
        format!("This launches {}, outside your pools and their caps:\n", counted(canaries.len(), "instance"));
    for Canary { class, capacity_type, instance_types, price, .. } in canaries {
        text +=
            &format!("  {class}, {capacity_type}: one of {}, up to ${price:.3} an hour\n", instance_types.join(", "));
    }
    text + &format!("They end within {lifetime}, even if this command is killed. That costs up to ${most:.2}.")
}
