//! Prints the report for a terminal.

use std::io::{self, Write};

use super::data::CostReport;
use super::words;
use crate::report::text::write_rows;

pub fn write(out: &mut dyn Write, report: &CostReport, bold: bool) -> io::Result<()> {
    let (on, off) = if bold { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    writeln!(out, "{on}{}{off}", words::headline(report))?;
    let mut lines = words::table(report).into_iter();
    write_rows(out, lines.next().unwrap_or_default(), lines, 1)?;
    if let Some(savings) = report.savings.as_ref().filter(|savings| savings.nodes > 0) {
        writeln!(out, "\n{on}{}{off}", words::OBSTACLES_HEADING)?;
        for finding in savings.findings.iter().filter(words::saves_something) {
            let (saving, lines) = words::finding(report, finding);
            writeln!(out, "  {saving}\n    {}", lines.join("\n    "))?;
        }
        words::about_savings(report, savings).iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    writeln!(out, "\n{}", words::footnotes(report).join("\n"))
}
