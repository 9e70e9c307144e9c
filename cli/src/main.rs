//! `tenon`: plans and inspects nodes from a terminal. Each module imports only from the rows below its own.
//!
//! | Module | Job |
//! |---|---|
//! | `explain`, `simulate` | `tenon explain` and `tenon simulate` |
//! | `cost` | `tenon cost` |
//! | `plan` | `tenon plan`, and the run of the planner that `explain` shares |
//! | `sources` | Loads a snapshot and prices from files, a cluster or both |
//! | `live` | The commands that reach a cluster or the table |
//! | `report` | Describes and prints a plan |
//! | `cluster` | Turns Kubernetes objects into the planner's snapshot |
//! | `convert`, `crds` | `tenon convert` and `tenon crds` |
//! | `input` | Turns files into Kubernetes objects |
//! | `output`, `error`, `limits` | Printing, the error for bad input, and the limits on input |
//! | `progress` | Shows long work on a terminal |

mod cluster;
mod convert;
mod cost;
mod crds;
mod error;
mod explain;
mod input;
mod limits;
#[cfg(feature = "live")]
mod live;
mod output;
mod plan;
mod progress;
mod report;
mod simulate;
mod sources;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::error::BadInput;

const BAD_INPUT: u8 = 2;

/// With the system's allocator, a third of a simulation's time goes to allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(name = "tenon", version, about, after_help = "Example:\n  tenon plan -f pools.yaml -f app.yaml")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show which nodes Tenon would launch and remove, and their price. Needs no cluster or account
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::Args),
    /// Say why a pod is pending and what would help, or why a node stays or goes
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Args),
    /// Show what each namespace, workload, pool or team costs, and what stands in the way of savings
    #[command(after_help = cost::EXAMPLES)]
    Cost(cost::Args),
    /// Play hours or days of a cluster's life on virtual time, and show the bill. Needs no cluster or account
    #[command(after_help = simulate::EXAMPLES)]
    Simulate(simulate::Args),
    #[cfg(feature = "live")]
    #[command(flatten)]
    Live(live::Command),
    /// Turn Karpenter's v1alpha5 and v1beta1 objects into v1
    #[command(after_help = "Example:\n  tenon convert -f provisioner.yaml -f template.yaml > pools.yaml")]
    Convert(convert::Args),
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  tenon crds | kubectl apply --server-side -f -")]
    Crds(crds::Args),
    /// Print a script that completes tenon's commands in a shell
    #[command(after_help = "Example:\n  source <(tenon completion bash)", alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        output::to_stderr("error", format_args!("{error:#}"));
        if error.is::<BadInput>() { BAD_INPUT.into() } else { ExitCode::FAILURE }
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Plan(args) => return plan::run(&args),
        Command::Cost(args) => return cost::run(&args),
        Command::Simulate(args) => return simulate::run(&args),
        Command::Explain(args) => explain::run(&args)?,
        #[cfg(feature = "live")]
        Command::Live(command) => return live::run(&command),
        Command::Convert(args) => convert::run(&args)?,
        Command::Crds(args) => crds::run(&args)?,
        Command::Completion { shell } => {
            // The generator panics if its writer fails, which a vector cannot.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tenon", &mut script);
            output::to_stdout(|out| out.write_all(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
