//! `tenon history`, and what `tenon explain node` says of a node that is gone.

mod since;
mod text;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tenon_engine::history::{History, PastNode, read_node, read_since};

use self::since::Since;
use super::api::ClusterArgs;
use super::table::{NamedTable, TableArgs};
use crate::error::BadInput;
use crate::output::{self, Format, printable};
use crate::progress::Progress;

pub const EXAMPLES: &str = "\
Examples:
  tenon history --workload checkout
  tenon history --since 7d --pool spot -o json";

#[derive(clap::Args)]
pub struct Args {
    /// How far back to look: a length of time like 90m or 7d, or a time like 2030-01-31 or \"2030-01-31 03:00\"
    #[arg(long, value_name = "WHEN", default_value = "24h")]
    since: Since,
    /// Only the nodes of this NodePool
    #[arg(long, value_name = "NAME")]
    pool: Option<String>,
    /// Only the nodes that ran this workload, and only its evictions
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    workload: Option<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    table: TableArgs,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let (now, zone) = (Timestamp::now(), TimeZone::system());
    let since = args.since.resolve(now, &zone).map_err(|problem| BadInput::at("--since", problem))?;
    let table = args.table.open_chosen_by(&args.cluster).await?;
    let progress = Progress::spinner("Reading the history");
    let mut history = read_since(&table.store, since, now).await?;
    drop(progress);
    warn_of_gaps(&history);
    let count = history.nodes.len();
    history.nodes.retain_mut(|node| args.narrow(node));
    if args.output != Format::Table {
        return Ok(args.output.print_data(&history)?);
    }
    let mut lines = Vec::new();
    for node in &history.nodes {
        lines.extend(text::describe(node, &zone));
        lines.push(String::new());
    }
    lines.push(text::summary(&history.nodes, count, since, &zone));
    Ok(output::to_stdout(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))))?)
}

/// Nothing if the history has no such node.
pub async fn explain_node(table: &NamedTable, name: &str) -> anyhow::Result<Option<Vec<String>>> {
    let _progress = Progress::spinner("Reading the history");
    let history = read_node(&table.store, name, Timestamp::now()).await?;
    warn_of_gaps(&history);
    Ok(history.nodes.first().map(|node| text::describe(node, &TimeZone::system())))
}

fn warn_of_gaps(history: &History) {
    history.unreadable_items.iter().for_each(|why| output::warn(format_args!("left out of the history: {why}")));
}

impl Args {
    /// Returns whether the node is wanted, and takes other workloads' evictions out of it.
    fn narrow(&self, node: &mut PastNode) -> bool {
        let pool = node.life.as_ref().and_then(|life| life.node_pool.as_ref());
        let is_in_pool = self.pool.is_none() || pool == self.pool.as_ref();
        let Some(wanted) = &self.workload else { return is_in_pool };
        node.evictions.retain(|eviction| is_named(&eviction.workload, wanted));
        is_in_pool && node.workloads.iter().any(|workload| is_named(workload, wanted))
    }
}

/// The workload is written `KIND NAMESPACE/NAME`. As with kubectl, its kind may be given in place of its namespace.
fn is_named(workload: &str, wanted: &str) -> bool {
    let Some((kind, (namespace, name))) =
        workload.split_once(' ').and_then(|(kind, key)| Some((kind, key.split_once('/')?)))
    else {
        return false;
    };
    match wanted.split_once('/') {
        Some((first, last)) => last == name && (first == namespace || first.eq_ignore_ascii_case(kind)),
        None => wanted == name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_found_by_its_whole_name() {
        let matching = ["checkout", "shop/checkout", "deployment/checkout", "check", "shop", "other/checkout", ""]
            .map(|wanted| is_named("Deployment shop/checkout", wanted));
        assert_eq!(matching, [true, true, true, false, false, false, false]);
    }
}
