//! Prints a report for a terminal.

use std::collections::BTreeSet;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use tenon_api::resources::{CPU, MEMORY};

use super::data::Report;
use super::loss;
use super::node::Node;
use super::words::{self, Total, by_reason};
use crate::output::{counted, printable, some_of};

pub fn write(out: &mut dyn Write, report: &Report, bold: bool) -> io::Result<()> {
    let mut printer = Printer { out, report, bold };
    printer.launches()?;
    printer.removals()?;
    printer.relocations()?;
    printer.kept()?;
    printer.drifted()?;
    printer.unschedulable()?;
    printer.losses()?;
    printer.totals()
}

pub struct Printer<'a> {
    pub out: &'a mut dyn Write,
    pub report: &'a Report,
    pub bold: bool,
}

impl Printer<'_> {
    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        if self.bold { writeln!(self.out, "\x1b[1m{text}\x1b[0m") } else { writeln!(self.out, "{text}") }
    }

    fn launches(&mut self) -> io::Result<()> {
        let nodes = &self.report.nodes;
        if nodes.is_empty() {
            return Ok(());
        }
        let pods = nodes.iter().map(|node| node.pods.len()).sum();
        self.heading(&format!("Launch {} for {}", counted(nodes.len(), "node"), counted(pods, "pod")))?;
        self.nodes(&nodes.iter().collect::<Vec<_>>())?;
        writeln!(self.out)
    }

    fn removals(&mut self) -> io::Result<()> {
        let report = self.report;
        if report.remove.is_empty() {
            return Ok(());
        }
        let saving = Total::saved(report).as_saving(report);
        self.heading(&format!("Remove {}, {saving}", counted(report.remove.len(), "node")))?;
        self.nodes(&report.remove.iter().map(|removal| &removal.node).collect::<Vec<_>>())?;
        self.reasons(report.remove.iter().map(|removal| (&*removal.reason, removal.node.name.clone())))
    }

    fn relocations(&mut self) -> io::Result<()> {
        let moved = &self.report.relocate;
        let Some(first) = moved.first() else { return Ok(()) };
        self.heading(&format!("Move {} off {}", counted(moved.len(), "replica"), printable(&first.from)))?;
        self.reasons(moved.iter().map(|one| (&*one.reason, one.pod.0.key.to_string())))
    }

    fn kept(&mut self) -> io::Result<()> {
        let keep = &self.report.keep;
        if keep.is_empty() {
            return Ok(());
        }
        let arrivals = match keep.iter().map(|kept| kept.new_pods.len()).sum() {
            0 => String::new(),
            pods => format!(", with room for {}", counted(pods, "more pod")),
        };
        self.heading(&format!("Keep {}{arrivals}", counted(keep.len(), "node")))?;
        self.nodes(&keep.iter().map(|kept| &kept.node).collect::<Vec<_>>())?;
        self.reasons(keep.iter().map(|kept| (&*kept.reason, kept.node.name.clone())))
    }

    fn drifted(&mut self) -> io::Result<()> {
        if self.report.drifted.is_empty() {
            return Ok(());
        }
        self.heading(&self.report.drift_heading())?;
        self.reasons(self.report.drift_causes())
    }

    fn unschedulable(&mut self) -> io::Result<()> {
        let left = &self.report.unschedulable;
        if left.is_empty() {
            return Ok(());
        }
        self.heading(&format!("Cannot place {}", counted(left.len(), "pod")))?;
        self.reasons(left.iter().map(|left| (&*left.reason, left.pod.0.key.to_string())))
    }

    fn losses(&mut self) -> io::Result<()> {
        let lines = loss::in_words(&self.report.worst_loss, &self.report.stacked_services, 5);
        if lines.is_empty() {
            return Ok(());
        }
        self.heading("Worst loss after the plan")?;
        for (heading, detail) in lines {
            writeln!(self.out, "  {}", printable(&heading))?;
            if let Some(detail) = detail {
                writeln!(self.out, "    {}", printable(&detail))?;
            }
        }
        writeln!(self.out)
    }

    fn totals(&mut self) -> io::Result<()> {
        let report = self.report;
        let after = Total::of(report.nodes_after()).as_price(report);
        match (report.nodes_before().next(), report.nodes.is_empty()) {
            (None, true) if report.unschedulable.is_empty() => self.heading("No pod needs a node.")?,
            (None, true) => self.heading("Nothing to launch.")?,
            (None, false) => self.heading(&format!("Total: {after}"))?,
            (Some(_), _) => {
                writeln!(self.out, "Now:   {}", Total::of(report.nodes_before()).as_price(report))?;
                self.heading(&format!("After: {after}"))?;
            }
        }
        report.caveats().iter().try_for_each(|caveat| writeln!(self.out, "{}", printable(caveat)))
    }

    pub fn reasons<'a>(&mut self, entries: impl Iterator<Item = (&'a str, String)>) -> io::Result<()> {
        for (reason, names) in by_reason(entries) {
            writeln!(self.out, "  {}\n    {}", printable(&some_of(&names, 3)), printable(reason))?;
        }
        writeln!(self.out)
    }

    pub fn nodes(&mut self, nodes: &[&Node]) -> io::Result<()> {
        const TEXT: [&str; 5] = ["NAME", "POOL", "TYPE", "ZONE", "CAPACITY"];
        let extended: BTreeSet<&str> = nodes.iter().flat_map(|node| words::extended_resources(node)).collect();
        let resources: Vec<&str> = [CPU, MEMORY].into_iter().chain(extended).collect();
        let shows_disks = nodes.iter().any(|node| node.disk_gib.is_some());
        let header = TEXT.iter().chain(&["PODS"]).chain(&resources);
        let header = header.chain(shows_disks.then_some(&"DISK")).chain(&["HOUR", "MONTH"]);
        let rows: Vec<_> = nodes.iter().map(|node| self.row(node, &resources, shows_disks)).collect();
        write_rows(self.out, header.map(|title| printable(&title.to_uppercase())), rows.into_iter(), TEXT.len())
    }

    fn row(&self, node: &Node, resources: &[&str], shows_disks: bool) -> Vec<String> {
        let given = [&node.node_pool, &node.instance_type, &node.zone, &node.capacity_type];
        let mut row = vec![printable(&node.name)];
        row.extend(given.map(|text| printable(text.as_deref().unwrap_or("-"))));
        row.push(node.pods.len().to_string());
        row.extend(
            resources
                .iter()
                .map(|name| format!("{} {:>4}", words::usage(node, name), words::percent(node.use_of(name)))),
        );
        if shows_disks {
            row.push(node.disk_gib.map_or_else(|| "-".to_owned(), |gib| format!("{gib}Gi")));
        }
        row.extend(
            [Report::hourly, Report::monthly]
                .map(|format| node.price_per_hour.map_or_else(|| "-".to_owned(), |price| format(self.report, price))),
        );
        row
    }
}

/// Columns after the first `text_columns` hold numbers. Without rows there is no header either.
pub fn write_rows(
    out: &mut dyn Write,
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl Iterator<Item = Vec<String>>,
    text_columns: usize,
) -> io::Result<()> {
    let mut grid = Table::new();
    grid.load_style(presets::NOTHING).set_header(header.into_iter().map(|title| title.to_string())).add_rows(rows);
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    if grid.is_empty() {
        return Ok(());
    }
    grid.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}
