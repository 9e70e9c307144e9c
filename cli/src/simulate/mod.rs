//! `tenon simulate`: plays a timeline on a cluster with the real engine, on virtual time.
//!
//! | Module | Job |
//! |---|---|
//! | `text`, `html` | Print the report for a terminal, or as a web page |
//! | `chart`, `words` | Lines over time, and the table and sentences that both print |
//! | `figures` | Works out a run's figures from its history |
//! | `commitments` | The bill under Savings Plans and Reserved Instances |
//! | `spans` | Sums and means over time |
//! | `data` | The report, which is also the JSON and YAML output |
//! | `timeline` | Reads a timeline |

mod chart;
mod commitments;
mod data;
mod figures;
mod html;
mod spans;
mod text;
mod timeline;
mod words;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use tenon_engine::Settings;
use tenon_planner::Snapshot;
use tenon_simulator::clock::START;
use tenon_simulator::journal::{Detail, Journal};
use tenon_simulator::story::{Controller, Outcome, Story, play};

use self::data::Report;
use self::spans::Window;
use self::timeline::Timeline;
use crate::cluster::{self, Objects, warnings};
use crate::error::BadInput;
use crate::input::{Files, text as file};
use crate::output::{self, PageFormat};
use crate::progress::Progress;
use crate::sources::{Loaded, Sources};
use crate::{limits, plan};

pub const EXAMPLES: &str = "\
Examples:
  tenon simulate -f cluster.json --timeline timeline.csv
  tenon simulate -f cluster.json --timeline timeline.csv --compare spot.yaml -o html > day.html

A timeline:
  seconds,action,workload,value
  600,scale,shop/web,30
  900,restart,shop/web,
  950,run,shop/report,240
  3600,end,,

Exit status:
  0  the story was played                 2  bad input or usage
  3  some pods could get no node at all   1  anything else";

#[derive(clap::Args)]
#[command(mut_arg("at", |at| at.help("When the story starts [default: the timeline's start row, or 2026-01-05]")))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// What happens to the workloads: seconds,action,workload,value
    #[arg(long, value_name = "CSV")]
    timeline: PathBuf,
    /// Play the story again with this file applied. Its NodePools replace all others. May be repeated
    #[arg(long, value_name = "FILE", num_args = 1..)]
    compare: Vec<PathBuf>,
    /// The time from a launch to a Ready node
    #[arg(long, value_name = "SECONDS", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=840))]
    boot: u32,
    /// How long the empty cluster gets to start before anything counts [default: 600, or a quarter of a short story]
    #[arg(long, value_name = "SECONDS")]
    warm_up: Option<u32>,
    /// Decides the scheduler's ties and the timing of calls. The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Write Tenon's log, with the reason for each decision, to this file
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: PageFormat,
}

/// The story with one set of pools.
struct Variant {
    name: String,
    story: Story,
    timeline: Timeline,
    /// For its pools and their prices.
    snapshot: Snapshot,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let variants = args.variants()?;
    let first = &variants[0];
    let window = args.window(first.story.length)?;
    warnings::of_commitments(&first.story.settings.commitments, &first.story.catalog, Timestamp::now());
    let log = args.log.as_ref().map(|path| {
        std::fs::File::create(path)
            .map_err(|error| BadInput::at(path.display(), format_args!("cannot be written: {error}")))
    });
    let log = log.transpose()?;
    let journal = Journal::new(if log.is_some() { Detail::Decisions } else { Detail::Errors });
    let outcomes = play_all(&variants, &journal);
    if let Some(mut log) = log {
        log.write_all(journal.text().as_bytes()).context("--log")?;
    }
    let runs = variants.iter().zip(outcomes?);
    let mut runs =
        runs.map(|(it, outcome)| figures::of_run(it.name.clone(), &it.story, &outcome, &it.snapshot, window));
    let (run, history) = runs.next().context("no story was played")?;
    let mut report = Report {
        seconds: window.end,
        warm_up_seconds: window.warm_up,
        boot_seconds: args.boot.into(),
        seed: args.seed,
        prices_are_estimates: first.story.catalog.estimated,
        assumptions: Vec::new(),
        recorded: figures::of_record(&first.story, &first.timeline, window),
        run,
        history,
        comparisons: runs.map(|(run, _)| run).collect(),
    };
    report.assumptions = words::assumptions(&report);
    output::to_stdout(|out| match args.output {
        PageFormat::Table => text::write(out, &report),
        PageFormat::Json => output::json(out, &report),
        PageFormat::Yaml => output::yaml(out, &report),
        PageFormat::Html => html::write(out, &report),
    })?;
    let placed_all = report.runs().all(|run| run.unschedulable.is_empty());
    Ok(if placed_all { ExitCode::SUCCESS } else { plan::SOME_PODS_UNSCHEDULABLE.into() })
}

/// Each on a thread of its own. Only the first is written to the journal.
fn play_all(variants: &[Variant], journal: &Journal) -> anyhow::Result<Vec<Outcome>> {
    let seconds = variants.iter().map(|variant| variant.story.length.as_secs().unsigned_abs()).sum();
    let bar = &Progress::bar("Simulating", seconds);
    let outcomes = std::thread::scope(|scope| {
        let journals = [journal.clone()].into_iter().chain(std::iter::repeat_with(|| Journal::new(Detail::Errors)));
        let threads: Vec<_> = variants
            .iter()
            .zip(journals)
            .map(|(variant, journal)| {
                scope.spawn(move || play(&variant.story, journal, |step| bar.advance(step.as_secs().unsigned_abs())))
            })
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Result<_, _>>()
    });
    outcomes.context("the simulation found a bug in Tenon")
}

impl Args {
    /// There is always at least one.
    fn variants(&self) -> anyhow::Result<Vec<Variant>> {
        if self.compare.len() > limits::COMPARISONS {
            return Err(BadInput::at("--compare", format_args!("takes at most {} files", limits::COMPARISONS)).into());
        }
        self.sources.check_stdin(self.compare.iter().chain([&self.timeline]))?;
        let base = self.sources.read_with_workloads(cluster::story::insert_with_cron_jobs)?;
        let timeline = file::read(&self.timeline, limits::INPUT_BYTES)?;
        let mut variants = Vec::new();
        if base.has_any("NodePool") || self.compare.is_empty() {
            variants.push(self.variant("as given".to_owned(), base.clone(), &timeline)?);
        }
        for path in &self.compare {
            variants.push(self.variant(file::name_of(path), with_file_applied(&base, path)?, &timeline)?);
        }
        Ok(variants)
    }

    fn variant(&self, name: String, mut objects: Objects, timeline: &str) -> anyhow::Result<Variant> {
        let Loaded { snapshot, options, estimates, catalog, .. } = self.sources.load_from(&mut objects)?;
        if snapshot.pools().is_empty() {
            return Err(BadInput("the input has no NodePool; give one with -f or --compare".to_owned()).into());
        }
        let cast = cluster::story::load(&objects)?;
        let mut timeline = timeline::read(timeline, &cast.workloads, &catalog)
            .map_err(|problem| BadInput::at(file::name_of(&self.timeline), problem))?;
        let mut settings = Settings::new("", &catalog.region).with_planner_options(&options);
        (settings.vm_memory_overhead, settings.reserved_enis) = (estimates.vm_memory_overhead, estimates.reserved_enis);
        settings.scheduler = snapshot.scheduler_config().clone();
        let story = Story {
            catalog,
            settings,
            objects: cast.objects,
            workloads: cast.workloads,
            devices: cluster::devices::learned(&objects, &snapshot, options.now),
            events: std::mem::take(&mut timeline.events),
            starts_at: self.sources.at.or(timeline.starts_at).unwrap_or(START),
            length: timeline.length,
            boot_time: SignedDuration::from_secs(self.boot.into()),
            seed: self.seed,
        };
        if !limits::START_TIMES.contains(&story.starts_at) {
            return Err(BadInput(format!("a story cannot start at {}", story.starts_at)).into());
        }
        warn_of_idle_jobs(&story);
        Ok(Variant { name, story, timeline, snapshot })
    }

    fn window(&self, length: SignedDuration) -> Result<Window, BadInput> {
        let end = length.as_secs_f64();
        let warm_up = self.warm_up.map_or((end / 4.0).floor().min(600.0), f64::from);
        if warm_up >= end {
            return Err(BadInput::at("--warm-up", format_args!("leaves nothing of the story's {end} seconds")));
        }
        Ok(Window { warm_up, end })
    }
}

fn with_file_applied(base: &Objects, path: &Path) -> Result<Objects, BadInput> {
    let (mut objects, mut added) = (base.clone(), Vec::new());
    Files::of(path).read_rendered(|object| {
        added.push(object);
        Ok(())
    })?;
    if added.iter().any(|object| object.kind == "NodePool") {
        objects.remove_all("NodePool");
    }
    objects.allow_replacements();
    added.into_iter().try_for_each(|object| cluster::story::insert_with_cron_jobs(&mut objects, object))?;
    Ok(objects)
}

fn warn_of_idle_jobs(story: &Story) {
    let mut is_idle: Vec<bool> =
        story.workloads.iter().map(|it| matches!(it.controller, Controller::JobTemplate)).collect();
    story.events.iter().for_each(|event| is_idle[event.workload] = false);
    let idle = story.workloads.iter().zip(is_idle).filter(|(_, is_idle)| *is_idle);
    let idle: Vec<String> = idle.map(|(workload, _)| workload.key.to_string()).collect();
    if !idle.is_empty() {
        output::warn(format_args!(
            "only a `run` row starts a Job, and there is none for {}",
            output::some_of(&idle, 5)
        ));
    }
}
