//! Where a snapshot and its prices come from: files, a cluster, or both.

use std::cell::OnceCell;
use std::path::PathBuf;

use jiff::Timestamp;
use tenon_api::{Commitments, Pause, SchedulerConfig, Variables};
use tenon_machines::{Catalog, Estimates};
use tenon_planner::{Options, PlanSettings, Snapshot};

use crate::cluster::skipped::Skipped;
use crate::cluster::{self, Objects};
use crate::error::BadInput;
use crate::input::prices::{self, PriceFile};
use crate::input::{Files, Object, commitments, text};
#[cfg(feature = "live")]
use crate::live::Live;
use crate::progress::Progress;

const DEFAULT_REGION: &str = "us-east-1";

type Insert = fn(&mut Objects, Object) -> Result<(), BadInput>;

#[derive(clap::Args)]
pub struct Sources {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    live: Live,
    /// Prices to use in place of the built-in estimates: instance_type,usd_per_hour[,capacity_type][,zone]
    #[arg(long, value_name = "CSV")]
    prices: Option<PathBuf>,
    /// It may come from a pipe, which can be read only once.
    #[arg(skip)]
    price_file: OnceCell<Result<PriceFile, BadInput>>,
    /// The region whose zones and instance types are on offer [default: that of the Nodes, or else us-east-1]
    #[arg(long)]
    region: Option<String>,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub namespace: String,
    /// The time at which to judge schedules, expiry and consolidateAfter, like 2030-01-31T22:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<Timestamp>,
    /// The most that the nodes of all pools may cost together [default: $TENON_MAX_PRICE_PER_HOUR]
    #[arg(long, value_name = "DOLLARS", value_parser = tenon_api::parse_price)]
    max_price_per_hour: Option<f64>,
    /// The cluster's share of your Savings Plans and Reserved Instances [default: $TENON_COMMITMENTS]
    #[arg(long, value_name = "FILE")]
    commitments: Option<PathBuf>,
    #[arg(skip)]
    commitments_file: OnceCell<Result<Commitments, BadInput>>,
    /// kube-scheduler's default spread constraints and scoring [default: $TENON_SCHEDULER_CONFIG]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
}

pub struct Loaded {
    pub snapshot: Snapshot,
    pub options: Options,
    pub estimates: Estimates,
    pub catalog: Catalog,
    /// Whether the cluster has no pool, so that one was made up to match its nodes.
    pub pool_is_assumed: bool,
    /// The names of other controllers' Nodes.
    pub foreign_nodes: std::collections::BTreeSet<String>,
    pub skipped: Vec<Skipped>,
}

impl Sources {
    pub fn load(&self) -> anyhow::Result<Loaded> {
        self.load_from(&mut self.objects()?)
    }

    pub fn objects(&self) -> anyhow::Result<Objects> {
        self.check_stdin([])?;
        self.read(Objects::insert, false)
    }

    /// `others` are the files that the command reads beside these.
    pub fn check_stdin<'a>(&'a self, others: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), BadInput> {
        let own = [&self.prices, &self.commitments, &self.scheduler_config].into_iter().flatten();
        let readers = others.into_iter().chain(own).filter(|path| *path == text::STDIN).count();
        match (readers, self.files.reads_stdin()) {
            (1.., true) => Err(BadInput("standard input is already taken by -f".to_owned())),
            (2.., _) => Err(BadInput("only one file can be read from standard input".to_owned())),
            _ => Ok(()),
        }
    }

    /// `insert` adds each object of the files. A cluster's workloads are read too, and not only their pods.
    pub fn read_with_workloads(&self, insert: Insert) -> anyhow::Result<Objects> {
        self.read(insert, true)
    }

    fn read(&self, insert: Insert, with_workloads: bool) -> anyhow::Result<Objects> {
        let (_, _, from_variable) = self.settings()?;
        let mut objects = Objects::new(&self.namespace);
        objects.scheduler = self.scheduler_config.as_deref().map_or(Ok(from_variable), read_scheduler_config)?;
        self.live.read(&mut objects, with_workloads || !self.files.is_empty(), self.region.as_deref())?;
        if !(self.live.is_wanted() && self.files.is_empty()) {
            self.files.read_rendered(|object| insert(&mut objects, object))?;
        }
        Ok(objects)
    }

    /// Adds a pool to the objects, if they are a cluster that has none.
    pub fn load_from(&self, objects: &mut Objects) -> anyhow::Result<Loaded> {
        let (options, estimates, _) = self.settings()?;
        let skipped = cluster::warnings::of_skipped(objects)?;
        if objects.is_empty() {
            return Err(BadInput("the input has no pool, node, pod or workload".to_owned()).into());
        }
        let is_a_cluster = self.live.is_wanted() || objects.has_any("Node");
        let pool_is_assumed = is_a_cluster && cluster::assumed::add_pool(objects)?;
        let catalog = self.catalog(self.region(objects)?.as_deref())?;
        let _progress = Progress::spinner("Working out pods and nodes");
        Ok(Loaded {
            snapshot: cluster::snapshot(objects, &catalog, &estimates, options.now)?,
            options,
            estimates,
            catalog,
            pool_is_assumed,
            foreign_nodes: cluster::ownership::foreign_nodes(objects)?,
            skipped,
        })
    }

    fn settings(&self) -> Result<(Options, Estimates, SchedulerConfig), BadInput> {
        let is_overridden = |name: &std::ffi::OsStr| {
            self.max_price_per_hour.is_some() && name == "TENON_MAX_PRICE_PER_HOUR"
                || self.commitments.is_some() && name == "TENON_COMMITMENTS"
                || self.scheduler_config.is_some() && name == "TENON_SCHEDULER_CONFIG"
        };
        let mut variables = Variables::new(std::env::vars_os().filter(|(name, _)| !is_overridden(name)));
        let PlanSettings { mut options, vm_memory_overhead, reserved_enis, scheduler, .. } =
            PlanSettings::read(&mut variables);
        variables.finish().map_err(|problems| BadInput(problems.join("\n")))?;
        options.now = self.at.unwrap_or_else(Timestamp::now);
        options.max_price = self.max_price_per_hour.or(options.max_price);
        if let Some(path) = &self.commitments {
            options.commitments = self.commitments_file.get_or_init(|| commitments::read(path)).clone()?;
        }
        let mut estimates = Estimates::default();
        estimates.vm_memory_overhead = vm_memory_overhead.unwrap_or(estimates.vm_memory_overhead);
        estimates.reserved_enis = reserved_enis.unwrap_or(estimates.reserved_enis);
        Ok((options, estimates, scheduler))
    }

    fn region(&self, objects: &Objects) -> Result<Option<String>, BadInput> {
        if self.region.is_some() {
            return Ok(self.region.clone());
        }
        let is_known = |region: &str| region == DEFAULT_REGION || Catalog::builtin(region).is_ok();
        Ok(match cluster::assumed::region(objects)? {
            Some(region) if !self.live.is_wanted() && !is_known(&region) => {
                crate::output::warn(format_args!("the Nodes' region {region} is unknown, so {DEFAULT_REGION} is used"));
                None
            }
            region => region,
        })
    }

    /// Asks the table first, because the pools' conditions lag behind it by one pass.
    pub fn pause(&self, snapshot: &Snapshot) -> Option<Pause> {
        let shown = || snapshot.pools().iter().find_map(|pool| Pause::shown_on(&pool.object));
        self.live.pause(self.region.as_deref()).unwrap_or_else(shown)
    }

    pub fn past_node(&self, name: &str) -> anyhow::Result<Option<Vec<String>>> {
        self.live.past_node(name, self.region.as_deref())
    }

    fn catalog(&self, region: Option<&str>) -> anyhow::Result<Catalog> {
        if self.prices.is_none()
            && let Some(stored) = self.live.catalog(region)?
        {
            return Ok(stored);
        }
        let file = self.prices.as_ref().map(|path| self.price_file.get_or_init(|| PriceFile::read(path)).as_ref());
        Ok(prices::catalog(region.unwrap_or(DEFAULT_REGION), file.transpose().map_err(Clone::clone)?)?)
    }
}

fn read_scheduler_config(path: &std::path::Path) -> Result<SchedulerConfig, BadInput> {
    let written = text::read(path, tenon_api::scheduler_config::MOST_BYTES)?;
    written.parse().map_err(|problem: String| BadInput::at(text::name_of(path), problem))
}

/// A build without the live commands has no flags for a cluster.
#[cfg(not(feature = "live"))]
#[derive(clap::Args)]
struct Live {}

#[cfg(not(feature = "live"))]
impl Live {
    fn is_wanted(&self) -> bool {
        false
    }

    fn read(&self, _: &mut Objects, _: bool, _: Option<&str>) -> anyhow::Result<()> {
        Ok(())
    }

    fn pause(&self, _: Option<&str>) -> Option<Option<Pause>> {
        None
    }

    fn past_node(&self, _: &str, _: Option<&str>) -> anyhow::Result<Option<Vec<String>>> {
        Ok(None)
    }

    fn catalog(&self, _: Option<&str>) -> anyhow::Result<Option<Catalog>> {
        Ok(None)
    }
}
