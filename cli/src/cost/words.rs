//! The tables and sentences that the terminal output and the web page share.

use super::data::{CostReport, Finding, Fixed, Monthly, Obstacle, Row, RowKind, Savings};
use crate::output::{counted, some_of};
use crate::report::dollars;

pub const OBSTACLES_HEADING: &str = "In the way of savings";

fn money<const DECIMALS: u32>(report: &CostReport, amount: Fixed<DECIMALS>) -> String {
    dollars(amount.value(), DECIMALS as usize, report.prices_are_estimates)
}

pub fn headline(report: &CostReport) -> String {
    let total = &report.total;
    let (nodes, unpriced) = (counted(total.nodes, "node"), total.unpriced_nodes);
    let price =
        format!("{} an hour, {} a month", money(report, total.cost_per_hour), money(report, total.cost_per_month));
    match unpriced {
        0 => format!("Cost of {nodes}: {price}"),
        _ if total.cost_per_month.0 == 0 => format!("Cost of {nodes}: unknown, with no price for {unpriced}"),
        _ => format!("Cost of {nodes}: at least {price}, with no price for {unpriced}"),
    }
}

pub fn title(row: &Row) -> String {
    let kind = match row.kind {
        RowKind::Pods => "",
        RowKind::Unlabelled => "(no label)",
        RowKind::DaemonSets if row.name.as_ref().is_some_and(|name| name.starts_with("DaemonSet ")) => "",
        RowKind::DaemonSets => "(DaemonSets)",
        RowKind::Idle => "(idle)",
        RowKind::UnusedCommitment => "(unused commitment)",
    };
    let parts: Vec<&str> = row.name.as_deref().into_iter().chain([kind]).filter(|part| !part.is_empty()).collect();
    parts.join(" ")
}

fn amount(amount: Fixed<3>) -> String {
    amount.to_string().trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// What the pool of this row costs in all, if the row is its first.
fn pool_total(rows: &[Row], index: usize) -> Option<Monthly> {
    let is_of_pool = |row: &&Row| row.kind != RowKind::UnusedCommitment && row.name == rows[index].name;
    let is_first = is_of_pool(&&rows[index]) && rows[..index].last().filter(is_of_pool).is_none();
    is_first.then(|| Fixed(rows[index..].iter().take_while(is_of_pool).map(|row| row.cost_per_month.0).sum()))
}

/// The header, the rows and the total. Only the first column holds text.
pub fn table(report: &CostReport) -> Vec<Vec<String>> {
    let CostReport { rows, total, .. } = report;
    let mut lines: Vec<Vec<String>> = vec![Vec::new(); rows.len() + 2];
    let mut column = |header: &str, cell: &dyn Fn(usize, &Row) -> String, sum: String| {
        let cells = rows.iter().enumerate().map(|(index, row)| cell(index, row));
        let cells = [header.to_owned()].into_iter().chain(cells).chain([sum]);
        lines.iter_mut().zip(cells).for_each(|(line, cell)| line.push(cell));
    };
    let count = |of: fn(&Row) -> usize| rows.iter().map(of).sum::<usize>().to_string();
    let blank_if_none = |count: usize| if count == 0 { String::new() } else { count.to_string() };
    column(
        &report.by.strip_prefix("label:").unwrap_or(&report.by).to_uppercase(),
        &|_, row| title(row),
        "Total".to_owned(),
    );
    column("PODS", &|_, row| blank_if_none(row.pods), count(|row| row.pods));
    if rows.iter().any(|row| row.unpriced_pods > 0) {
        column("UNPRICED", &|_, row| blank_if_none(row.unpriced_pods), count(|row| row.unpriced_pods));
    }
    column("CPU", &|_, row| amount(row.cpu), String::new());
    column("MEMORY", &|_, row| format!("{:.1}Gi", row.memory_gib.value()), String::new());
    if rows.iter().any(|row| row.gpus.0 > 0) {
        column("GPUS", &|_, row| amount(row.gpus), String::new());
    }
    column("HOUR", &|_, row| money(report, row.cost_per_hour), money(report, total.cost_per_hour));
    column("MONTH", &|_, row| money(report, row.cost_per_month), money(report, total.cost_per_month));
    let whole = Fixed::<1>(rows.iter().map(|row| row.percent.0).sum());
    column("SHARE", &|_, row| format!("{}%", row.percent), format!("{whole}%"));
    if report.by == "pool" {
        let cell = |index, _: &Row| pool_total(rows, index).map(|sum| money(report, sum)).unwrap_or_default();
        column("WHOLE POOL", &cell, String::new());
    }
    lines
}

pub fn describe(Obstacle { object, detail, .. }: &Obstacle) -> String {
    format!("{object}: {detail}")
}

pub fn saves_something(finding: &&Finding) -> bool {
    finding.saving_per_month.is_some_and(|saving| saving.0 > 0)
}

/// What it saves, and lines that say what is in the way and where.
pub fn finding(report: &CostReport, finding: &Finding) -> (String, Vec<String>) {
    const SHOWN: usize = 4;
    let bound = if finding.saving_is_complete { "" } else { "at least " };
    let saving = format!("{bound}{} a month", money(report, finding.saving_per_month.unwrap_or_default()));
    let mut lines: Vec<String> = finding.obstacles.iter().take(SHOWN).map(describe).collect();
    if finding.obstacles.len() > SHOWN {
        lines.push(format!("{} more", finding.obstacles.len() - SHOWN));
    }
    lines[1..].iter_mut().for_each(|line| line.insert_str(0, "and "));
    let outcome = match &finding.replacements[..] {
        [] => "no new node is needed".to_owned(),
        types => format!("new nodes would be {}", some_of(types, 2)),
    };
    lines.push(match &finding.nodes[..] {
        [] => outcome,
        nodes => format!("on {}; {outcome}", some_of(nodes, 2)),
    });
    (saving, lines)
}

/// The sentences that follow the findings.
pub fn about_savings(report: &CostReport, savings: &Savings) -> Vec<String> {
    let count_fruitless = |is_complete: bool| {
        let fruitless = savings.findings.iter().filter(|it| it.saving_per_month == Some(Fixed(0)));
        fruitless.filter(|it| it.saving_is_complete == is_complete).count()
    };
    let (saving, harmless, unknown) =
        (savings.findings.iter().filter(saves_something).count(), count_fruitless(true), count_fruitless(false));
    let noun = if saving > 0 { "other obstacle" } else { "obstacle" };
    let lines = [
        (savings.findings.is_empty(), "No obstacle was found.".to_owned()),
        (saving > 1, "Each saving is for that change alone, so they do not add up.".to_owned()),
        (harmless > 0, format!("The planner tried {}, and found nothing to save.", counted(harmless, noun))),
        (unknown > 0, format!("The saving of {} is unknown, on nodes without a price.", counted(unknown, noun))),
    ];
    let mut lines: Vec<String> = lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect();
    if savings.unhindered_per_month.0 > 0 {
        let saving = money(report, savings.unhindered_per_month);
        lines.push(format!(
            "With no change, consolidation can save {saving} a month. The savings of obstacles come on top."
        ));
    }
    lines
}

pub fn footnotes(report: &CostReport) -> Vec<String> {
    let method = format!("A node's full price is shared by requests, with the weights {}.", report.weights);
    report.notes.iter().map(|note| note.message.clone()).chain([method]).collect()
}
