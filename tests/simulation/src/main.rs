//! Tests of the engine in `tenon-simulator`'s world.
//!
//! | Module | Holds |
//! |---|---|
//! | `scenarios` | Small stories, each named for a behaviour. `cargo test` runs them |
//! | `storm` | A random cluster with random faults, from a seed |
//! | `sweep` | Two stories, with each fault at each of their calls |
//! | `fuzz` | Mutated input for the parsers |
//! | `report` | The results of runs |

mod fuzz;
mod report;
#[cfg(test)]
mod scenarios;
mod storm;
mod sweep;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use tenon_simulator::faults::{Fault, Safeguard};
use tenon_simulator::journal::{Detail, Journal};
use tenon_simulator::simulation::Style;

use crate::report::summarize;
use crate::storm::Setup;

/// With the system's allocator, a third of a run's time goes to allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "Runs Tenon's engine in a simulated world with faults. Exits with 1 if a rule is broken.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Defeat a safeguard, to see the simulation fail.
    #[arg(long, global = true)]
    without: Option<Without>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Without {
    /// EC2 ignores client tokens.
    Token,
    /// The table ignores fences.
    Fence,
    /// EC2 describes every instance as if it had Tenon's tags.
    Ownership,
}

#[derive(Subcommand)]
enum Command {
    /// Run many seeds, each with a cluster and faults of its own.
    Seeds {
        count: u64,
        #[arg(long, default_value_t = 0)]
        first: u64,
        /// Print a digest of each seed's port calls, to compare two builds.
        #[arg(long)]
        digests: bool,
    },
    /// Run one seed and print everything that happened.
    Replay {
        seed: u64,
        /// Also print every port call with its arguments.
        #[arg(long)]
        calls: bool,
    },
    /// Run two fixed stories again and again, with each fault at each of their calls in turn.
    Sweep,
    /// Feed this many mutated inputs to each parser of outside data.
    Fuzz { inputs: u64 },
}

fn main() -> ExitCode {
    let Arguments { command, without } = Arguments::parse();
    let defeated = without.map(|without| match without {
        Without::Token => Safeguard::Token,
        Without::Fence => Safeguard::Fence,
        Without::Ownership => Safeguard::Ownership,
    });
    match command {
        Command::Seeds { count, first, digests } => {
            let setup = Setup { defeated, with_digest: digests, journal: None };
            summarize((first..first.saturating_add(count)).map(|seed| storm::run(seed, &setup)))
        }
        Command::Replay { seed, calls } => {
            let journal = Journal::new(if calls { Detail::Calls } else { Detail::Everything });
            let report = storm::run(seed, &Setup { defeated, with_digest: false, journal: Some(journal.clone()) });
            // A reader such as `head` may have seen enough.
            if std::io::stdout().write_all(journal.text().as_bytes()).is_err() {
                return ExitCode::FAILURE;
            }
            summarize([report].into_iter())
        }
        Command::Fuzz { inputs } => match fuzz::run(inputs) {
            Ok(counts) => {
                counts.iter().for_each(|(name, accepted)| println!("{name}: {accepted} of {inputs} accepted"));
                ExitCode::SUCCESS
            }
            Err(panic) => {
                println!("{panic}");
                ExitCode::FAILURE
            }
        },
        Command::Sweep => {
            summarize(Style::ALL.into_iter().flat_map(|style| sweep::run(style, defeated, &Fault::ALL, |_| true)))
        }
    }
}
