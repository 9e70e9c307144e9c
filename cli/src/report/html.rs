//! A plan as one web page.

use std::collections::BTreeMap;
use std::io::{self, Write};

use tenon_api::k8s::{ObjectKey, Pod};
use tenon_api::resources::{CPU, MEMORY};

use super::data::Report;
use super::loss;
use super::node::{Node, price_of};
use super::page::{self, Escaped};
use super::words::{self, Total, by_reason, percent};
use crate::cluster::skipped;
use crate::output::{counted, some_of};

/// This must match the number of colours in `page.css`.
const COLOURS: u32 = 10;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    page::begin(out, "Tenon plan")?;
    summary(out, report)?;
    unschedulable(out, report)?;
    drifted(out, report)?;
    losses(out, report)?;
    pools(out, report)?;
    let replacing = |node: &Node| match &node.replaces[..] {
        [] => String::new(),
        names => format!("replaces {}", some_of(names, 3)),
    };
    section(out, report, "Launch", report.nodes.iter().map(|node| (node, replacing(node))))?;
    let removed = report.remove.iter();
    let removed = removed.map(|it| (&it.node, format!("{} ({})", it.reason, words::saving(report, it))));
    section(out, report, "Remove", removed)?;
    section(out, report, "Keep", report.keep.iter().map(|kept| (&kept.node, kept.reason.to_string())))?;
    writeln!(out, "</html>")
}

fn summary(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "<div class=\"figures\">")?;
    let (before, after) = (report.nodes_before().collect::<Vec<_>>(), report.nodes_after().collect::<Vec<_>>());
    for (title, nodes) in [("Now", before), ("After", after)] {
        let total = Total::of(nodes.iter().copied());
        let hourly =
            if total.is_unknown() { String::new() } else { format!("{} an hour, ", report.hourly(total.per_hour)) };
        figure(out, report, title, &total, &format!("{hourly}{}", counted(nodes.len(), "node")))?;
    }
    // An unpriced node that stays is missing from both totals, so it does not affect their difference.
    let cluster = &report.cluster_price_per_hour;
    let saved = Total { per_hour: cluster.before - cluster.after, ..Total::saved(report) };
    let title = if saved.is_unknown() {
        "Change"
    } else if saved.per_hour > 0.0 {
        "Saves"
    } else {
        "Adds"
    };
    figure(
        out,
        report,
        title,
        &saved,
        &format!("{} to launch, {} to remove", report.nodes.len(), report.remove.len()),
    )?;
    writeln!(out, "</div>")?;
    // The page is shared without the warnings on standard error, so it repeats the important ones.
    let mut notes = report.caveats();
    if report.pool_is_assumed {
        notes.push("There is no NodePool, so the plan assumes one.".to_owned());
    }
    if !report.skipped.is_empty() {
        notes.push(format!("The plan has no pod of these objects: {}.", skipped::by_kind(&report.skipped)));
    }
    notes.iter().try_for_each(|note| writeln!(out, "<p class=\"note\">{}</p>", Escaped(note)))
}

fn figure(out: &mut dyn Write, report: &Report, title: &str, total: &Total, detail: &str) -> io::Result<()> {
    let monthly = format!("{} <small>a month</small>", report.monthly(total.per_hour.abs()));
    let left_out = format!("<br>no price for {}", counted(total.unpriced, "node"));
    match total.unpriced {
        0 => writeln!(out, "<p>{title}<b>{monthly}</b>{detail}</p>"),
        _ if total.is_unknown() => writeln!(out, "<p>{title}<b>unknown</b>{detail}{left_out}</p>"),
        _ => writeln!(out, "<p>{title}<b><small>at least</small> {monthly}</b>{detail}{left_out}</p>"),
    }
}

fn losses(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let lines = loss::in_words(&report.worst_loss, &report.stacked_services, 20);
    if !lines.is_empty() {
        writeln!(out, "<h2>Worst loss after the plan</h2>")?;
    }
    for (heading, detail) in lines {
        let detail = detail.map(|detail| format!("<br>{}", Escaped(&detail))).unwrap_or_default();
        writeln!(out, "<p class=\"loss\"><b>{}</b>{detail}</p>", Escaped(&heading))?;
    }
    Ok(())
}

fn unschedulable(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    if report.unschedulable.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Cannot place {}</h2>", counted(report.unschedulable.len(), "pod"))?;
    for (reason, pods) in by_reason(report.unschedulable.iter().map(|left| (&*left.reason, left.pod.0.key.to_string())))
    {
        writeln!(out, "<p class=\"left\"><b>{}</b><br>{}</p>", Escaped(&some_of(&pods, 8)), Escaped(reason))?;
    }
    Ok(())
}

fn drifted(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    if !report.drifted.is_empty() {
        writeln!(out, "<h2>{}</h2>", report.drift_heading())?;
    }
    for (cause, nodes) in by_reason(report.drift_causes()) {
        writeln!(out, "<p class=\"loss\"><b>{}</b><br>{}</p>", Escaped(&some_of(&nodes, 8)), Escaped(cause))?;
    }
    Ok(())
}

fn drawn_resources(node: &Node) -> impl Iterator<Item = &str> {
    [CPU, MEMORY].into_iter().chain(words::extended_resources(node))
}

/// The part of a node's price that its fullest resource leaves unused.
fn waste(node: &Node) -> f64 {
    let fullest = drawn_resources(node).map(|resource| node.use_of(resource)).fold(0.0, f64::max);
    price_of([node]) * (1.0 - fullest).max(0.0)
}

fn pools(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut pools = BTreeMap::<_, Vec<&Node>>::new();
    for node in report.nodes_after() {
        pools.entry(node.node_pool.as_deref()).or_default().push(node);
    }
    if pools.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Pools after the plan</h2>\n<table><tr><th>Pool<th>Nodes<th>Price a month")?;
    writeln!(out, "<th>CPU unused<th>Memory unused<th>Waste a month")?;
    for (pool, nodes) in pools {
        let mut whole = Node::default();
        for node in &nodes {
            whole.requests.add(&node.requests);
            whole.allocatable.add(&node.allocatable);
        }
        let [cpu, memory] = [CPU, MEMORY].map(|resource| percent((1.0 - whole.use_of(resource)).max(0.0)));
        let price = Total::of(nodes.iter().copied());
        let waste = Total { per_hour: nodes.iter().copied().map(waste).sum(), ..price };
        let [price, waste] = [price, waste].map(|total| total.format(|hourly| report.monthly(hourly)));
        let (pool, count) = (Escaped(pool.unwrap_or("(none)")), nodes.len());
        writeln!(out, "<tr><td>{pool}<td>{count}<td>{price}<td>{cpu}<td>{memory}<td>{waste}")?;
    }
    writeln!(
        out,
        "</table>\n<p class=\"note\">Waste is the share of each node's price that its fullest resource leaves"
    )?;
    writeln!(
        out,
        "unused. Below, a coloured block is one workload's pods and a grey one the DaemonSets; point at it for its name.</p>"
    )
}

fn section<'a>(
    out: &mut dyn Write,
    report: &Report,
    verb: &str,
    nodes: impl ExactSizeIterator<Item = (&'a Node, String)>,
) -> io::Result<()> {
    if nodes.len() == 0 {
        return Ok(());
    }
    writeln!(out, "<h2>{verb} {}</h2>\n<div class=\"nodes {}\">", counted(nodes.len(), "node"), verb.to_lowercase())?;
    nodes.into_iter().try_for_each(|(node, note)| card(out, report, node, &note))?;
    writeln!(out, "</div>")
}

fn card(out: &mut dyn Write, report: &Report, node: &Node, note: &str) -> io::Result<()> {
    let price =
        node.price_per_hour.map_or_else(|| "price unknown".to_owned(), |price| format!("{}/h", report.hourly(price)));
    let pods = Some(counted(node.pods.len(), "pod"));
    let disk = node.disk_gib.map(|gib| format!("disk {gib}Gi"));
    let facts = [&node.instance_type, &node.zone, &node.capacity_type, &disk, &pods].into_iter().flatten();
    let facts = facts.map(String::as_str).collect::<Vec<_>>().join(" · ");
    write!(out, "<article><h3>{}<span>{price}</span></h3><p>{}</p>", Escaped(&node.name), Escaped(&facts))?;
    let mut workloads = BTreeMap::<_, Vec<&Pod>>::new();
    for pod in &node.pods {
        workloads.entry(workload_of(&pod.0)).or_default().push(&pod.0);
    }
    drawn_resources(node).try_for_each(|resource| bar(out, node, resource, &workloads))?;
    if !note.is_empty() {
        write!(out, "<p>{}</p>", Escaped(note))?;
    }
    writeln!(out, "</article>")
}

fn workload_of(pod: &Pod) -> String {
    let owner = || ObjectKey::new(&pod.key.namespace, pod.owner.as_ref().map_or(&pod.key.name, |owner| &owner.name));
    pod.service().map_or_else(owner, |service| service.key).to_string()
}

fn bar(out: &mut dyn Write, node: &Node, resource: &str, workloads: &BTreeMap<String, Vec<&Pod>>) -> io::Result<()> {
    let mut daemon_requests = node.requests.get(resource).milli() as f64;
    let room = (node.allocatable.get(resource).milli() as f64).max(daemon_requests).max(1.0);
    let mut blocks = Vec::new();
    for (name, pods) in workloads {
        let amount: f64 = pods.iter().map(|pod| pod.spec.requests.get(resource).milli() as f64).sum();
        let colour = name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())) % COLOURS;
        blocks.push((amount, format!("c{colour}"), format!("{name}: {}", counted(pods.len(), "pod"))));
        daemon_requests -= amount;
    }
    blocks.insert(0, (daemon_requests, "daemons".to_owned(), "DaemonSets".to_owned()));
    let short_name = Escaped(resource.rsplit('/').next().unwrap_or(resource));
    write!(out, "<div class=\"use\"><span>{short_name}</span><div>")?;
    for (amount, class, title) in blocks.iter().filter(|(amount, ..)| *amount > 0.0) {
        write!(
            out,
            "<i class=\"{class}\" style=\"width:{:.2}%\" title=\"{}\"></i>",
            amount / room * 100.0,
            Escaped(title)
        )?;
    }
    write!(
        out,
        "</div><span title=\"{}\">{}</span></div>",
        words::usage(node, resource),
        percent(node.use_of(resource))
    )
}
