//! `tenon cost`. Each module imports only from the rows below its own.
//!
//! | Module | Job |
//! |---|---|
//! | `text`, `html`, `spreadsheet` | Print the report for a terminal, as a web page, or as CSV |
//! | `words` | The tables and sentences that those share |
//! | `obstacles` | Finds what stands in the way of savings, and has the planner price it |
//! | `ledger`, `notes` | Share every node's price among the rows, and say what the rows leave out |
//! | `prices`, `grouping` | What a node costs, and whose a pod is |
//! | `paper` | Carries plans out in a snapshot alone |
//! | `data`, `rounding` | The report, which is also the JSON and YAML output, and rounding that keeps its sums |

mod data;
mod grouping;
mod html;
mod ledger;
mod notes;
mod obstacles;
mod paper;
mod prices;
mod rounding;
mod spreadsheet;
mod text;
mod words;

use std::process::ExitCode;

use tenon_planner::weights::Weights;

use self::data::CostReport;
use self::grouping::{By, Grouping};
use crate::cluster::controllers::Controllers;
use crate::cluster::warnings;
use crate::output;
use crate::plan::SOME_PODS_UNSCHEDULABLE;
use crate::progress::Progress;
use crate::sources::Sources;

pub const EXAMPLES: &str = "\
Examples:
  tenon cost --cluster
  tenon cost --cluster --by label:team -o csv > teams.csv
  tenon cost -f pools.yaml -f app.yaml --by workload
  tenon cost --cluster -f new-app.yaml --with-pending";

#[derive(clap::Args)]
pub struct Args {
    /// What each row stands for: namespace, workload, pool or label:KEY
    #[arg(long, value_name = "GROUP", default_value = "namespace")]
    by: By,
    #[command(flatten)]
    sources: Sources,
    /// Also cost the pods that have no node, on the nodes that `tenon plan` gives them [default: if there is no Node]
    #[arg(long)]
    with_pending: bool,
    /// What one CPU, one GiB of memory and one GPU weigh in a node's price
    #[arg(long, value_name = "WEIGHTS", default_value_t)]
    weights: Weights,
    /// How many blockers, and how many requirements, the planner prices. 0 leaves out the search for savings
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    obstacles: usize,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
    Csv,
    Html,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut objects = args.sources.objects()?;
    let mut loaded = args.sources.load_from(&mut objects)?;
    warnings::of_commitments(&loaded.options.commitments, &loaded.catalog, loaded.options.now);
    let controllers = Controllers::load(&objects)?;
    let grouping = Grouping::new(&args.by, &controllers, objects.all("Namespace")?);
    drop(objects);

    let progress = Progress::spinner("Sharing the cost and looking for savings");
    let is_planned = args.with_pending || loaded.snapshot.nodes().next().is_none();
    let plan = is_planned.then(|| paper::launch_as_planned(&mut loaded)).transpose()?;
    let prices = prices::of(&loaded);
    let (rows, total) = ledger::share(&loaded, &prices, &grouping, args.weights);
    let mut notes = notes::of(&loaded, &prices, &rows, &args.by, plan.as_ref());
    if loaded.pool_is_assumed {
        // The user did not write the assumed pool, so its requirements are not reported as obstacles.
        loaded.snapshot.set_pools(Vec::new());
    }
    let savings =
        (args.obstacles > 0).then(|| obstacles::find(loaded.snapshot, loaded.options, &controllers, args.obstacles));
    if let Some(savings) = &savings
        && !prices.nodes.is_empty()
    {
        notes.extend(notes::of_savings(savings));
    }
    drop(progress);
    let report = CostReport {
        by: args.by.to_string(),
        rows,
        total,
        savings,
        notes,
        weights: args.weights,
        is_planned,
        prices_are_estimates: loaded.catalog.estimated,
    };

    output::to_stdout(|out| match args.output {
        Format::Table => text::write(out, &report, output::may_style()),
        Format::Json => output::json(out, &report),
        Format::Yaml => output::yaml(out, &report),
        Format::Csv => spreadsheet::write(out, &report),
        Format::Html => html::write(out, &report),
    })?;
    if let Format::Csv = args.output {
        report.notes.iter().for_each(|note| output::to_stderr("note", &note.message));
    }
    let places_all = plan.is_none_or(|plan| plan.unschedulable.is_empty());
    Ok(if places_all { ExitCode::SUCCESS } else { SOME_PODS_UNSCHEDULABLE.into() })
}
