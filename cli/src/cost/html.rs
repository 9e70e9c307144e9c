//! The report as one web page.

use std::io::{self, Write};

use super::data::{CostReport, RowKind};
use super::words;
use crate::report::page::{self, Escaped};

pub fn write(out: &mut dyn Write, report: &CostReport) -> io::Result<()> {
    page::begin(out, "Tenon cost")?;
    writeln!(out, "<p><b>{}</b></p>", Escaped(&words::headline(report)))?;
    table(out, report)?;
    let mut notes = words::footnotes(report);
    if let Some(savings) = report.savings.as_ref().filter(|savings| savings.nodes > 0) {
        writeln!(out, "<h2>{}</h2>", words::OBSTACLES_HEADING)?;
        for finding in savings.findings.iter().filter(words::saves_something) {
            let (saving, lines) = words::finding(report, finding);
            let lines: String = lines.iter().map(|line| format!("<br>{}", Escaped(line))).collect();
            writeln!(out, "<p class=\"loss\"><b>{}</b>{lines}</p>", Escaped(&saving))?;
        }
        notes.splice(..0, words::about_savings(report, savings));
    }
    notes.iter().try_for_each(|note| writeln!(out, "<p class=\"note\">{}</p>", Escaped(note)))?;
    writeln!(out, "</html>")
}

fn table(out: &mut dyn Write, report: &CostReport) -> io::Result<()> {
    const LONGEST_BAR: f64 = 240.0;
    let largest = report.rows.iter().map(|row| row.percent.value()).fold(1.0, f64::max);
    writeln!(out, "<table>")?;
    for (index, line) in words::table(report).iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        write!(out, "<tr>{}", line.iter().map(|cell| format!("<{tag}>{}", Escaped(cell))).collect::<String>())?;
        if let Some(row) = index.checked_sub(1).and_then(|index| report.rows.get(index)) {
            let colour = match row.kind {
                RowKind::Pods | RowKind::Unlabelled => "c0",
                RowKind::DaemonSets => "daemons",
                RowKind::Idle | RowKind::UnusedCommitment => "c1",
            };
            let width = row.percent.value() / largest * LONGEST_BAR;
            write!(out, "<td><div class=\"{colour}\" style=\"height:12px;width:{width:.0}px\"></div>")?;
        }
        writeln!(out)?;
    }
    writeln!(out, "</table>")
}
