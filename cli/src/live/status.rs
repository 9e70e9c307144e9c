//! `tenon status`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tenon_api::resources::NODES;
use tenon_api::{Condition, Quantity, Resources};
use tenon_engine::admin::{Directive, Overview, read_catalog, read_overview};
use tenon_machines::Catalog;
use tenon_planner::{Options, Pool, Snapshot};

use super::age::{ago, has_recent_pass};
use super::api::{Api, ClusterArgs};
use super::source::read_cluster;
use super::table::{NamedTable, TableArgs};
use crate::cluster::{self, Objects};
use crate::output::{self, Format, counted, printable};
use crate::progress::Progress;
use crate::report::node::{Node, PodName, price_of};
use crate::report::text::{Printer, write_rows};
use crate::report::words::{self, Total};
use crate::report::{Builder, Report};

/// The interval is long because each refresh lists the whole cluster.
const REFRESH: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    table: TableArgs,
    /// Show it again every ten seconds
    #[arg(short, long)]
    watch: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status<'a> {
    #[serde(flatten)]
    overview: Overview,
    pools: Vec<PoolStatus>,
    nodes: Vec<&'a Node>,
    pending: Vec<Pending<'a>>,
    price_per_hour: f64,
    /// The nodes that `price_per_hour` leaves out.
    unpriced_nodes: &'a [String],
    prices_are_estimates: bool,
}

#[derive(Serialize)]
struct PoolStatus {
    name: String,
    ready: bool,
    resources: Resources,
    limits: Resources,
}

#[derive(Serialize)]
struct Pending<'a> {
    pod: &'a PodName,
    reason: String,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let api = args.cluster.connect().await?;
    let table = args.table.open_for(&api).await?;
    let catalog = match read_catalog(&table.store, &table.region).await? {
        Some(catalog) => catalog,
        None => Catalog::builtin(&table.region)?,
    };
    loop {
        match show(args, &table, &api, &catalog).await {
            Err(error) if error.downcast_ref::<io::Error>().is_some_and(output::is_closed_pipe) => return Ok(()),
            Err(error) if args.watch && !error.is::<io::Error>() => output::warn(format_args!("{error:#}")),
            outcome => outcome?,
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(REFRESH).await;
    }
}

async fn show(args: &Args, table: &NamedTable, api: &Api, catalog: &Catalog) -> anyhow::Result<()> {
    let mut objects = Objects::new("default");
    read_cluster(api, &mut objects, false).await?;
    let progress = Progress::spinner("Planning");
    let snapshot = cluster::snapshot(&objects, catalog, &Default::default(), Timestamp::now())?;
    let (now, mut planned) = (Builder::new(&snapshot, catalog.estimated).finish(), Builder::new(&snapshot, false));
    planned.add_plan(&tenon_planner::provision(&snapshot, &Options::at(Timestamp::now())), &[]);
    let planned = planned.finish();
    let mut overview = read_overview(&table.store).await?;
    // The Lease is up to ten seconds fresher than the table. A user who may not list Leases gets the table's answer.
    let karpenter = api.running_karpenter().await.ok().flatten().filter(|karpenter| !karpenter.is_presumed);
    overview.observing = overview.observing.or(karpenter.map(|karpenter| karpenter.to_string()));
    drop(progress);
    let status = Status {
        overview,
        pools: snapshot.pools().iter().map(|pool| pool_status(pool, &snapshot)).collect(),
        nodes: now.nodes_before().collect(),
        pending: pending(&planned),
        price_per_hour: price_of(now.nodes_before()),
        unpriced_nodes: &now.unpriced_nodes.before,
        prices_are_estimates: catalog.estimated,
    };
    let (mut text, clears) = (Vec::new(), args.watch && io::stdout().is_terminal());
    match args.output {
        Format::Table => {
            if clears {
                text.extend_from_slice(b"\x1b[2J\x1b[H");
            }
            status.write(&mut text, &now)
        }
        Format::Json => output::json(&mut text, &status),
        Format::Yaml => writeln!(text, "---").and(output::yaml(&mut text, &status)),
    }?;
    Ok(io::stdout().write_all(&text)?)
}

fn pool_status(Pool { object, .. }: &Pool, snapshot: &Snapshot) -> PoolStatus {
    let name = object.metadata.name.clone();
    let mut resources = Resources::default();
    for node in snapshot.nodes().filter(|node| !node.leaving && node.managed.as_ref().is_some_and(|it| it.pool == name))
    {
        resources.add(&node.capacity);
        resources.set(NODES, resources.get(NODES) + Quantity::from_units(1));
    }
    let ready = Condition::find(&object.status.conditions, "Ready").is_some_and(Condition::is_true);
    PoolStatus { name, ready, resources, limits: object.spec.limits.clone() }
}

fn pending(planned: &Report) -> Vec<Pending<'_>> {
    let new = planned.nodes.iter().flat_map(|node| {
        let pool = node.node_pool.as_deref().unwrap_or_default();
        node.pods.iter().map(move |pod| Pending { pod, reason: format!("needs a new node of the pool {pool}") })
    });
    let existing = planned.keep.iter().flat_map(|kept| &kept.new_pods);
    let existing = existing.map(|pod| Pending { pod, reason: "fits on a node that exists or is starting".to_owned() });
    let left = planned.unschedulable.iter().map(|left| Pending { pod: &left.pod, reason: left.reason.to_string() });
    new.chain(existing).chain(left).collect()
}

impl Status<'_> {
    fn write(&self, out: &mut dyn Write, report: &Report) -> io::Result<()> {
        let overview = &self.overview;
        let state = match overview.directive {
            Directive::Pause => "Paused",
            Directive::PauseDisruption if has_recent_pass(overview) => "Disruption paused",
            Directive::PauseDisruption => "Disruption paused, and not running; see `tenon doctor`",
            Directive::Uninstall if overview.uninstalled => "Uninstalled",
            Directive::Uninstall => "Uninstalling",
            _ if has_recent_pass(overview) && overview.observing.is_some() => "Observing",
            _ if has_recent_pass(overview) => "Running",
            _ => "Not running; see `tenon doctor`",
        };
        let mut printer = Printer { out, report, bold: output::may_style() };
        printer.heading(&format!("{state}. Last pass: {}", ago(overview.last_pass_at)))?;
        if let Some(cause) = &overview.observing {
            writeln!(printer.out, "Tenon only observes, so nothing is launched or removed: {}.", printable(cause))?;
        }
        if let Some(pause) = overview.directive.pause() {
            writeln!(printer.out, "{}.", pause.consequence())?;
        }
        printer.heading(&format!("\n{}", counted(self.pools.len(), "pool")))?;
        write_rows(
            printer.out,
            ["NAME", "READY", "NODES", "CPU", "MEMORY"],
            self.pools.iter().map(PoolStatus::row),
            2,
        )?;
        let price = Total::of(report.nodes_before()).as_price(report);
        printer.heading(&format!("\n{}, {price}", counted(self.nodes.len(), "node")))?;
        printer.nodes(&self.nodes)?;
        printer.heading(&format!("\n{}", counted(self.pending.len(), "pending pod")))?;
        printer.reasons(self.pending.iter().map(|pending| (&*pending.reason, pending.pod.0.key.to_string())))?;
        printer.heading(&format!("{} under way", counted(overview.moves.len(), "move")))?;
        for step in &overview.moves {
            let line =
                format!("{}, since {}: {}", step.remove.join(", "), ago(Some(step.started_at)), step.explanation);
            writeln!(printer.out, "  {}", printable(&line))?;
        }
        for claim in overview.claims.iter().filter(|claim| claim.state != "Initialized") {
            writeln!(printer.out, "  {}", printable(&format!("{} is {}: {}", claim.name, claim.state, claim.reason)))?;
        }
        for claim in overview.claims.iter().filter(|claim| claim.outlives_pool) {
            let line = format!("{} goes on `tenon resume`, unless its deleted pool is applied again", claim.name);
            writeln!(printer.out, "  {}", printable(&line))?;
        }
        report.caveats().iter().try_for_each(|caveat| writeln!(printer.out, "{}", printable(caveat)))
    }
}

impl PoolStatus {
    fn row(&self) -> Vec<String> {
        let against_limit = [NODES, "cpu", "memory"].map(|name| {
            let format = |amount| words::amount(name, amount);
            let limit = self.limits.0.get(name).map(|limit| format!(" of {}", format(*limit)));
            format!("{}{}", format(self.resources.get(name)), limit.unwrap_or_default())
        });
        [printable(&self.name), if self.ready { "yes" } else { "no" }.to_owned()]
            .into_iter()
            .chain(against_limit)
            .collect()
    }
}
