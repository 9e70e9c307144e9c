//! The commands that reach a cluster, with the user's kubeconfig, or Tenon's table, with their AWS credentials.
//!
//! | Module | Job |
//! |---|---|
//! | `status`, `history`, `metrics`, `doctor`, `verify`, `record`, `release`, `commitments` | The commands of those names |
//! | `directive` | `pause`, `resume` and `uninstall` |
//! | `preflight` | `doctor --preflight` |
//! | `source` | Reads a cluster's objects for `--cluster` and for `status` |
//! | `stacked` | Finds the concentrated services that `doctor` warns of |
//! | `checks` | Prints the findings of `doctor` and `verify` |
//! | `table`, `discovery` | Open Tenon's table, and find the one that belongs to a cluster |
//! | `ec2_lists`, `signed`, `refusal` | EC2's lists, signed calls to AWS, and their errors |
//! | `api`, `credentials` | The client of the API server, and the user's AWS credentials |
//! | `age`, `terminal`, `runtime` | Ages of timestamps, prompts, and the async runtime |

mod age;
mod api;
mod checks;
mod commitments;
mod credentials;
mod directive;
mod discovery;
mod doctor;
mod ec2_lists;
mod history;
mod metrics;
mod preflight;
mod record;
mod refusal;
mod release;
mod runtime;
mod signed;
mod source;
mod stacked;
mod status;
mod table;
mod terminal;
mod verify;

use std::process::ExitCode;

use tenon_engine::admin::Directive;

use self::runtime::block_on;
pub use self::source::Live;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a cluster's workloads and their history as input for simulate, with no secret in them
    #[command(after_help = record::EXAMPLES)]
    Record(record::Args),
    /// Draft a declaration of your Savings Plans and Reserved Instances, from your AWS account
    #[command(after_help = "Example:\n  tenon commitments --region eu-west-1 > commitments.yaml")]
    Commitments(commitments::Args),
    /// Show pools, nodes, pending pods, moves under way and the last pass
    #[command(after_help = "Example:\n  tenon status --context prod --watch")]
    Status(status::Args),
    /// List the nodes that came and went: why, what they ran and cost, and which pods they evicted
    #[command(after_help = history::EXAMPLES)]
    History(history::Args),
    /// Print the Prometheus metrics, or serve them for a scrape
    #[command(after_help = metrics::EXAMPLES)]
    Metrics(metrics::Args),
    /// Check an installation, or with --preflight the account before one, and say how to mend what is wrong
    #[command(after_help = "Examples:\n  tenon doctor --context prod\n  tenon doctor --preflight prod -f pools.yaml")]
    Doctor(doctor::Args),
    /// Prove an installation with short-lived nodes, from inside tick. It says what that costs, and asks first
    #[command(after_help = "Example:\n  tenon verify --context prod --function tenon-prod-tick")]
    Verify(verify::Args),
    /// Stop launching and removing nodes, which leaves new pods pending. With --disruption, only stop removing them
    #[command(after_help = "Example:\n  tenon pause --disruption --context prod")]
    Pause(directive::PauseArgs),
    /// Undo pause, or call off an uninstall
    #[command(after_help = "Example:\n  tenon resume --context prod")]
    Resume(directive::Target),
    /// Lift Tenon's taints and finalizers while its functions are down. Instances keep running
    #[command(after_help = "Example:\n  tenon release --context prod")]
    Release(release::Args),
    /// Drain and terminate all of Tenon's nodes, then delete its launch templates and instance profiles
    #[command(after_help = "Example:\n  tenon uninstall --context prod")]
    Uninstall(directive::UninstallArgs),
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    block_on(async {
        match command {
            Command::Doctor(args) => return doctor::run(args).await,
            Command::Verify(args) => return verify::run(args).await,
            Command::Record(args) => record::run(args).await?,
            Command::Commitments(args) => commitments::run(args).await?,
            Command::Status(args) => status::run(args).await?,
            Command::History(args) => history::run(args).await?,
            Command::Metrics(args) => metrics::run(args).await?,
            Command::Pause(args) => directive::pause(args).await?,
            Command::Resume(args) => directive::set(args, Directive::Run).await?,
            Command::Release(args) => release::run(args).await?,
            Command::Uninstall(args) => directive::uninstall(args).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
