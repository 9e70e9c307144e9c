//! The report as CSV. It has no row for the total, so that a column's sum is the total.

use std::io::{self, Write};

use super::data::CostReport;
use super::words;

const HEADER: [&str; 11] = [
    "kind",
    "name",
    "pods",
    "unpriced_pods",
    "cpu",
    "memory_gib",
    "gpus",
    "usd_per_hour",
    "usd_per_month",
    "percent",
    "saving_usd_per_month",
];

/// Spreadsheets in East Asian locales take the full-width forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn write(out: &mut dyn Write, report: &CostReport) -> io::Result<()> {
    // The writer's own error would hide that a pipe was closed.
    let mut file = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    file.write_record(HEADER)?;
    for row in &report.rows {
        let requests = [row.cpu, row.memory_gib, row.gpus].map(|amount| amount.to_string());
        let costs = [row.cost_per_hour.to_string(), row.cost_per_month.to_string(), row.percent.to_string()];
        let (name, saving) = (as_text(&words::title(row)), None::<f64>);
        file.serialize((row.kind, name, row.pods, row.unpriced_pods, requests, costs, saving))?;
    }
    for finding in report.savings.iter().flat_map(|savings| &savings.findings).filter(words::saves_something) {
        let name = as_text(&finding.obstacles.iter().map(words::describe).collect::<Vec<_>>().join(" and "));
        file.serialize(("obstacle", name, [""; 8], finding.saving_per_month.map(|saving| saving.to_string())))?;
    }
    out.write_all(&file.into_inner().map_err(|error| error.into_error())?)
}

/// Puts an apostrophe before whatever could start a formula. A spreadsheet that is set to semicolons starts a cell
/// after each of them, whatever the quotes say.
fn as_text(text: &str) -> String {
    let guarded = text.split(';').map(|part| {
        let start = part.trim_start_matches(|character: char| character.is_whitespace() || character == '"');
        if start.starts_with(FORMULA_STARTS) { format!("'{part}") } else { part.to_owned() }
    });
    guarded.collect::<Vec<_>>().join(";")
}
