//! Reads a timeline: what happens to the workloads, and when.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use jiff::{SignedDuration, Timestamp};
use tenon_api::spreadsheet::read_rows;
use tenon_api::{CapacityType, OfferingKey};
use tenon_machines::Catalog;
use tenon_simulator::story::{Action, Controller, Event, Workload};

use crate::limits;

#[derive(Default)]
pub struct Timeline {
    pub events: Vec<Event>,
    pub length: SignedDuration,
    pub starts_at: Option<Timestamp>,
    /// How many nodes of an offering the real cluster had, from each time on.
    pub recorded_nodes: Vec<(SignedDuration, OfferingKey, u32)>,
}

struct Reader<'a> {
    workloads: &'a [Workload],
    catalog: &'a Catalog,
    /// The places in `workloads` of those with each `NAMESPACE/NAME`.
    by_name: BTreeMap<String, Vec<usize>>,
    timeline: Timeline,
    has_ended: bool,
    rows: usize,
    replicas: Vec<usize>,
    total_replicas: usize,
    /// When each Job that is running would end, if it never waited.
    job_ends: BinaryHeap<Reverse<SignedDuration>>,
}

pub fn read(text: &str, workloads: &[Workload], catalog: &Catalog) -> Result<Timeline, String> {
    let replicas_of = |workload: &Workload| match workload.controller {
        Controller::Deployment { replicas, .. } | Controller::StatefulSet { replicas, .. } => replicas,
        Controller::JobTemplate => 0,
    };
    let replicas: Vec<usize> = workloads.iter().map(replicas_of).collect();
    let (by_name, timeline, has_ended, rows, job_ends) = Default::default();
    let total_replicas = replicas.iter().sum();
    let mut reader =
        Reader { workloads, catalog, by_name, timeline, has_ended, rows, replicas, total_replicas, job_ends };
    reader.check_pods().map_err(|problem| format!("at its start {problem}"))?;
    for (index, workload) in workloads.iter().enumerate() {
        reader.by_name.entry(workload.key.to_string()).or_default().push(index);
    }
    read_rows(text, limits::TIMELINE_COLUMNS, limits::TIMELINE_COLUMNS.len(), |row| reader.take(row))
        .map_err(|bad| format!("line {}: {}", bad.line, bad.problem))?;
    if !reader.has_ended {
        return Err("has no `end` row, such as `86400,end,,`; was the file cut short?".to_owned());
    }
    Ok(reader.timeline)
}

/// A spreadsheet may write `30` as `30.0`. Any other point or comma could also part thousands, so it is refused.
fn whole_number(column: &str, cell: &str) -> Result<u32, String> {
    let digits = [".0", ".00", ",0", ",00"].iter().find_map(|zeros| cell.strip_suffix(zeros)).unwrap_or(cell);
    digits.parse().map_err(|_| format!("{column} {cell:.60?} is not a whole number, 0 or more, of at most nine digits"))
}

impl Reader<'_> {
    fn take(&mut self, [seconds, action, name, value]: [&str; 4]) -> Result<(), String> {
        self.rows += 1;
        let after = SignedDuration::from_secs(whole_number("seconds", seconds)?.into());
        self.check_time(after)?;
        self.timeline.length = after;
        let action = match &*action.to_lowercase() {
            "scale" => Action::Scale(whole_number("value", value)? as usize),
            "run" => Action::Run(SignedDuration::from_secs(whole_number("value", value)?.into())),
            "restart" if value.is_empty() => Action::Restart,
            "end" if after.is_zero() => return Err("the story ends as it starts".to_owned()),
            "end" if name.is_empty() && value.is_empty() => {
                self.has_ended = true;
                return Ok(());
            }
            "restart" => return Err(format!("`restart` takes no value, but has {value:.60?}")),
            "end" => return Err("`end` takes no workload and no value".to_owned()),
            "start" => return self.take_start(value),
            "nodes" => return self.take_nodes(name, whole_number("value", value)?),
            _ => return Err(format!("action {action:.60?} is not one of scale, restart, run, end, start and nodes")),
        };
        let workload = self.find(name, action)?;
        self.count_pods(workload, action, after)?;
        self.timeline.events.push(Event { after, workload, action });
        Ok(())
    }

    fn check_time(&self, after: SignedDuration) -> Result<(), String> {
        let (seconds, before) = (after.as_secs(), self.timeline.length.as_secs());
        if self.has_ended {
            Err("the story has ended on an earlier line".to_owned())
        } else if self.rows > limits::TIMELINE_ROWS {
            Err(format!("the timeline has more than the limit of {} rows", limits::TIMELINE_ROWS))
        } else if seconds > limits::TIMELINE_DAYS * 86_400 {
            Err(format!("second {seconds} is past the limit of {} days from the start", limits::TIMELINE_DAYS))
        } else if seconds < before {
            Err(format!("second {seconds} comes after second {before}; the rows must be in order of time"))
        } else {
            Ok(())
        }
    }

    fn take_start(&mut self, value: &str) -> Result<(), String> {
        if self.rows > 1 || !self.timeline.length.is_zero() {
            return Err("`start` must be the first row, at second 0".to_owned());
        }
        let not_a_time = |_| format!("value {value:.60?} is not a time like 2030-01-31T22:00:00Z");
        self.timeline.starts_at = Some(value.parse().map_err(not_a_time)?);
        Ok(())
    }

    fn take_nodes(&mut self, name: &str, count: u32) -> Result<(), String> {
        let not_an_offering = || format!("{name:.100?} is not TYPE/CAPACITY-TYPE/ZONE, like m5.large/spot/us-east-1a");
        let [instance_type, capacity_type, zone] = name.split('/').collect::<Vec<_>>()[..] else {
            return Err(not_an_offering());
        };
        let capacity_type = CapacityType::parse(capacity_type).ok_or_else(not_an_offering)?;
        let (instance_type, zone) = (instance_type.to_owned(), zone.to_owned());
        let offering = OfferingKey { instance_type, zone, capacity_type, reservation_id: None };
        if self.catalog.list_price(&offering).is_none() {
            return Err(format!("{name:.100} has no price in {}; give --region or --prices", self.catalog.region));
        }
        self.timeline.recorded_nodes.push((self.timeline.length, offering, count));
        Ok(())
    }

    fn find(&self, name: &str, action: Action) -> Result<usize, String> {
        let Some(named) = self.by_name.get(name) else {
            let is_close = |known: &&String| {
                known.split_once('/').is_some_and(|(_, own)| own == name) || strsim::osa_distance(known, name) <= 1
            };
            let close = if name.len() <= 2 * limits::NAME_BYTES { self.by_name.keys().find(is_close) } else { None };
            let hint =
                close.map_or_else(|| "write it as NAMESPACE/NAME".to_owned(), |known| format!("is {known} meant?"));
            return Err(format!("workload {name:.300?} is not in the cluster's files; {hint}"));
        };
        let wants_a_job = matches!(action, Action::Run(_));
        let is_a_job = |index: &usize| matches!(self.workloads[*index].controller, Controller::JobTemplate);
        match named.iter().filter(|index| is_a_job(index) == wants_a_job).collect::<Vec<_>>()[..] {
            [index] => Ok(*index),
            [] if wants_a_job => Err(format!("`run` needs a Job or a CronJob, and {name} is neither")),
            [] => Err(format!("{name} is a Job or a CronJob, which only `run` can start")),
            _ => Err(format!("several workloads are called {name}; rename one")),
        }
    }

    fn count_pods(&mut self, workload: usize, action: Action, after: SignedDuration) -> Result<(), String> {
        while self.job_ends.peek().is_some_and(|Reverse(end)| *end <= after) {
            self.job_ends.pop();
        }
        match action {
            Action::Scale(count) => {
                self.total_replicas =
                    self.total_replicas + count - std::mem::replace(&mut self.replicas[workload], count);
            }
            Action::Run(length) => self.job_ends.push(Reverse(after + length)),
            Action::Restart => {}
        }
        self.check_pods()
    }

    fn check_pods(&self) -> Result<(), String> {
        match self.total_replicas + self.job_ends.len() {
            0..=limits::SIMULATED_PODS => Ok(()),
            pods => Err(format!("the story has {pods} pods at once, and the limit is {}", limits::SIMULATED_PODS)),
        }
    }
}
