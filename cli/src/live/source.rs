//! Reads a running cluster as the planner's input, and changes nothing in it.

use std::io::{self, IsTerminal, Write};

use tenon_api::Pause;
use tenon_engine::admin::{read_catalog, read_overview};
use tenon_engine::ports::object::Kind;
use tenon_kubernetes::paths;
use tenon_machines::Catalog;

use super::api::{Api, ClusterArgs};
use super::runtime::block_on;
use super::table::Table;
use crate::cluster::Objects;
use crate::error::BadInput;
use crate::input;

/// These kinds are always read. Workloads are not among them, because their pods are.
const KINDS: [Kind; 14] = [
    Kind::NodePool,
    Kind::NodeClass,
    Kind::NodeOverlay,
    Kind::CapacityBuffer,
    Kind::NodeClaim,
    Kind::Node,
    Kind::Pod,
    Kind::Namespace,
    Kind::PersistentVolume,
    Kind::PersistentVolumeClaim,
    Kind::DaemonSet,
    Kind::PodDisruptionBudget,
    Kind::StorageClass,
    Kind::CsiNode,
];

/// These are read only for pods from files, which the API server has not admitted. The engine never needs them.
const ADMISSION_PATHS: [&str; 3] =
    ["/api/v1/limitranges", "/apis/node.k8s.io/v1/runtimeclasses", "/apis/scheduling.k8s.io/v1/priorityclasses"];

#[derive(clap::Args)]
pub struct Live {
    /// Read the cluster of your kubeconfig, and change nothing in it. Objects in files replace its own
    #[arg(long)]
    cluster: bool,
    #[command(flatten)]
    access: ClusterArgs,
    /// With --cluster: take real prices from Tenon's DynamoDB table
    #[arg(long, env = "TENON_TABLE", value_name = "NAME")]
    table: Option<String>,
}

impl Live {
    pub fn is_wanted(&self) -> bool {
        self.cluster
    }

    pub fn read(&self, objects: &mut Objects, with_files: bool) -> anyhow::Result<()> {
        if self.cluster {
            block_on(async { read_cluster(&self.access.connect().await?, objects, with_files).await })
        } else if self.access.are_given() {
            Err(BadInput("--context and --kubeconfig need --cluster".to_owned()).into())
        } else {
            Ok(())
        }
    }

    /// Returns the pause that the table records. The outer `None` means that no table could be read.
    pub fn pause(&self, region: Option<&str>) -> Option<Option<Pause>> {
        let name = self.table.as_ref().filter(|name| self.cluster && !name.is_empty())?;
        block_on(async { Ok(read_overview(&Table::open(name, region).await?.store).await?.directive.pause()) }).ok()
    }

    /// What the table's history says of a node that the cluster does not have.
    pub fn past_node(&self, name: &str, region: Option<&str>) -> anyhow::Result<Option<Vec<String>>> {
        let Some(table) = self.table.as_ref().filter(|name| self.cluster && !name.is_empty()) else { return Ok(None) };
        block_on(async { super::history::explain_node(&Table::open(table, region).await?, name).await })
    }

    pub fn catalog(&self, region: Option<&str>) -> anyhow::Result<Option<Catalog>> {
        let Some(name) = self.table.as_ref().filter(|name| self.cluster && !name.is_empty()) else { return Ok(None) };
        block_on(async {
            let table = Table::open(name, region).await?;
            Ok(read_catalog(&table.store, &table.region).await?)
        })
    }
}

pub async fn read_cluster(api: &Api, objects: &mut Objects, with_files: bool) -> anyhow::Result<()> {
    let mut loader = Loader { api, objects, count: 0 };
    let outcome = loader.read_all(with_files).await;
    progress("");
    outcome
}

pub async fn read_pools_and_classes(api: &Api, objects: &mut Objects) -> anyhow::Result<()> {
    let outcome = Loader { api, objects, count: 0 }.read_kinds(&[Kind::NodePool, Kind::NodeClass]).await;
    progress("");
    outcome
}

struct Loader<'a> {
    api: &'a Api,
    objects: &'a mut Objects,
    /// The number of objects read so far, for the progress line.
    count: usize,
}

impl Loader<'_> {
    async fn read_all(&mut self, with_files: bool) -> anyhow::Result<()> {
        self.read_kinds(&KINDS).await?;
        if with_files {
            for path in ADMISSION_PATHS {
                self.read(path, "").await?;
            }
        }
        // Only a CapacityBuffer needs the workload or template that it names, and a file may hold one.
        if with_files || self.objects.has_any("CapacityBuffer") {
            self.read_kinds(Kind::BLUEPRINTS).await?;
        }
        Ok(())
    }

    async fn read_kinds(&mut self, kinds: &[Kind]) -> anyhow::Result<()> {
        for &kind in kinds {
            self.read(&paths::collection(kind), &paths::field_selector(kind)).await?;
        }
        Ok(())
    }

    async fn read(&mut self, path: &str, field_selector: &str) -> anyhow::Result<()> {
        let source = std::sync::Arc::<str>::from(&*self.api.name);
        let listed = self.api.pages(path, field_selector, |json| {
            input::split(json, source.clone(), &mut |found| {
                self.count += 1;
                let mut object = found?;
                object.is_live = true;
                self.objects.insert(object)
            })?;
            progress(format_args!("Reading the cluster: {} objects", self.count));
            Ok(())
        });
        listed.await?;
        Ok(())
    }
}

/// Overwrites one line of a terminal.
fn progress(text: impl std::fmt::Display) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r{:<50}\r", text.to_string());
    }
}
