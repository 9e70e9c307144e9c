//! Reads a running cluster as the planner's input, and changes nothing in it.

use std::cell::OnceCell;

use serde_json::Value;
use tenon_api::Pause;
use tenon_engine::admin::{read_catalog, read_learned_devices, read_overview};
use tenon_engine::ports::object::Kind;
use tenon_kubernetes::paths;
use tenon_machines::Catalog;
use tenon_planner::LearnedDevices;

use super::api::{Api, ClusterArgs, status_of};
use super::runtime::block_on;
use super::table::NamedTable;
use crate::cluster::Objects;
use crate::error::BadInput;
use crate::progress::Progress;
use crate::{input, output};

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
    /// With --cluster: take real prices from this DynamoDB table of Tenon's [default: the cluster's, if it has one]
    #[arg(long, env = "TENON_TABLE", value_name = "NAME")]
    table: Option<String>,
    /// The name and the region of the table that was found for the cluster.
    #[arg(skip)]
    found_table: OnceCell<(String, String)>,
}

impl Live {
    pub fn is_wanted(&self) -> bool {
        self.cluster
    }

    /// `region` is the one that the user has given.
    pub fn read(&self, objects: &mut Objects, with_files: bool, region: Option<&str>) -> anyhow::Result<()> {
        if self.cluster {
            block_on(async {
                let api = self.access.connect().await?;
                read_cluster(&api, objects, with_files).await?;
                self.find_table(&api, region).await?;
                if objects.has_any("DeviceClass") {
                    match self.read_stored_devices(region).await {
                        Ok(stored) => objects.stored_devices = stored,
                        Err(error) => {
                            output::warn(format_args!("going on without the devices in Tenon's table: {error:#}"))
                        }
                    }
                }
                Ok(())
            })
        } else if self.access.are_given() {
            Err(BadInput("--context and --kubeconfig need --cluster".to_owned()).into())
        } else {
            Ok(())
        }
    }

    /// A cluster that Tenon has never served is read without any call to AWS.
    async fn find_table(&self, api: &Api, region: Option<&str>) -> anyhow::Result<()> {
        if self.table_name().is_none() && has_tenon(api).await? {
            match NamedTable::find(api, region).await {
                Ok(table) => drop(self.found_table.set((table.name, table.region))),
                Err(error) => output::warn(format_args!("going on without Tenon's table and its prices: {error:#}")),
            }
        }
        Ok(())
    }

    fn table_name(&self) -> Option<&str> {
        let named = self.table.as_deref().filter(|name| self.cluster && !name.is_empty());
        named.or(self.found_table.get().map(|(name, _)| &**name))
    }

    /// The table that is named or was found by [`Self::read`], if there is one.
    async fn open_table(&self, region: Option<&str>) -> anyhow::Result<Option<NamedTable>> {
        let Some(name) = self.table_name() else { return Ok(None) };
        NamedTable::open(name, self.found_table.get().map(|(_, region)| &**region).or(region)).await.map(Some)
    }

    async fn read_stored_devices(&self, region: Option<&str>) -> anyhow::Result<Vec<LearnedDevices>> {
        let Some(table) = self.open_table(region).await? else { return Ok(Vec::new()) };
        Ok(read_learned_devices(&table.store).await?)
    }

    /// Returns the pause that the table records. The outer `None` means that no table could be read.
    pub fn pause(&self, region: Option<&str>) -> Option<Option<Pause>> {
        let read = block_on(async {
            let Some(table) = self.open_table(region).await? else { return Ok(None) };
            Ok(Some(read_overview(&table.store).await?.directive.pause()))
        });
        read.ok().flatten()
    }

    /// What the table's history says of a node that the cluster does not have.
    pub fn past_node(&self, name: &str, region: Option<&str>) -> anyhow::Result<Option<Vec<String>>> {
        block_on(async {
            let Some(table) = self.open_table(region).await? else { return Ok(None) };
            super::history::explain_node(&table, name).await
        })
    }

    pub fn catalog(&self, region: Option<&str>) -> anyhow::Result<Option<Catalog>> {
        let read = block_on(async {
            let Some(table) = self.open_table(region).await? else { return Ok(None) };
            Ok(read_catalog(&table.store, &table.region).await?)
        });
        match read {
            // A user who has not asked for the table may have no right to read it.
            Err(error) if self.found_table.get().is_some() => {
                output::warn(format_args!("going on without the prices in Tenon's table: {error:#}"));
                Ok(None)
            }
            read => read,
        }
    }
}

/// The API server notes who has written each object, and Tenon writes the status of every pool.
async fn has_tenon(api: &Api) -> anyhow::Result<bool> {
    let pools = api.list::<Value>(Kind::NodePool).await?.unwrap_or_default();
    let mut writes = pools.iter().filter_map(|pool| pool["metadata"]["managedFields"].as_array()).flatten();
    Ok(writes.any(|write| write["manager"] == "tenon"))
}

pub async fn read_cluster(api: &Api, objects: &mut Objects, with_files: bool) -> anyhow::Result<()> {
    Loader::new(api, objects).read_all(with_files).await
}

pub async fn read_pools_and_classes(api: &Api, objects: &mut Objects) -> anyhow::Result<()> {
    Loader::new(api, objects).read_kinds(&[Kind::NodePool, Kind::NodeClass]).await
}

struct Loader<'a> {
    api: &'a Api,
    objects: &'a mut Objects,
    progress: Progress,
}

impl<'a> Loader<'a> {
    fn new(api: &'a Api, objects: &'a mut Objects) -> Self {
        Self { api, objects, progress: Progress::objects("Reading the cluster") }
    }

    async fn read_all(&mut self, with_files: bool) -> anyhow::Result<()> {
        self.read_kinds(&KINDS).await?;
        self.read_if_allowed(Kind::DEVICES, "resource claims and devices").await?;
        self.read_if_allowed(&[Kind::ProvisioningRequest], "ProvisioningRequests").await?;
        if with_files {
            for path in ADMISSION_PATHS {
                self.read(path, "").await?;
            }
        }
        // A CapacityBuffer needs the workload or template that it names, and a file may hold one. Default spread
        // constraints need the workloads' selectors.
        if with_files || self.objects.has_any("CapacityBuffer") || self.objects.keeps_selectors() {
            self.read_kinds(Kind::BLUEPRINTS).await?;
        } else if self.objects.has_any("ProvisioningRequest") {
            self.read_kinds(&[Kind::PodTemplate]).await?;
        }
        if self.objects.keeps_selectors() {
            self.read_kinds(&[Kind::Service, Kind::ReplicationController]).await?;
        }
        Ok(())
    }

    /// A role that was written for an earlier release does not cover the newer kinds.
    async fn read_if_allowed(&mut self, kinds: &[Kind], what: &str) -> anyhow::Result<()> {
        match self.read_kinds(kinds).await {
            Err(error) if status_of(&error) == Some(403) => {
                output::warn(format_args!("going on without {what}: {error:#}"));
                Ok(())
            }
            read => read,
        }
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
                self.progress.advance(1);
                let mut object = found?;
                object.is_live = true;
                self.objects.insert(object)
            })?;
            Ok(())
        });
        listed.await?;
        Ok(())
    }
}
