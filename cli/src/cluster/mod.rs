//! Turns Kubernetes objects into the planner's snapshot, whether they came from files or from a cluster.
//!
//! | Module | Job |
//! |---|---|
//! | `objects`, `kinds`, `skipped` | Collect the objects by kind, and note those that planning does not read |
//! | `pools`, `classes`, `reports` | Load NodePools with the instance types that their classes offer |
//! | `class_edits` | The drift that a later version of a class would cause |
//! | `nodes`, `ownership` | Load Nodes and NodeClaims, and set other controllers' apart |
//! | `shared_gpus` | Allows for the nodes whose GPUs are shared |
//! | `pods`, `workload`, `autoscalers`, `admission` | Load Pods, and create those that workloads would |
//! | `controllers` | Names the workload that a pod belongs to |
//! | `storage`, `volumes` | Load volumes, and bind new claims to them |
//! | `devices` | Loads DeviceClasses, ResourceClaims, their templates and ResourceSlices |
//! | `selectors` | Loads what the scheduler's default spread constraints are made from |
//! | `buffers`, `requests` | Load CapacityBuffers and ProvisioningRequests |
//! | `story`, `pod_template` | Give the simulator its objects and workloads |
//! | `assumed` | Infers a region, and a pool for a cluster that has none |
//! | `warnings`, `misspellings` | Point out valid input that is probably a mistake |

mod admission;
pub mod assumed;
mod autoscalers;
mod buffers;
mod class_edits;
mod classes;
pub mod controllers;
pub mod devices;
mod kinds;
mod misspellings;
mod nodes;
mod objects;
pub mod ownership;
pub mod pod_template;
mod pods;
mod pools;
mod reports;
mod requests;
mod selectors;
mod shared_gpus;
pub mod skipped;
mod storage;
pub mod story;
mod volumes;
pub mod warnings;
mod workload;

use std::collections::BTreeSet;

use jiff::Timestamp;
use tenon_api::NodeOverlay;
use tenon_api::k8s::{Namespace, PodDisruptionBudget};
use tenon_machines::{Catalog, Estimates};
use tenon_planner::Snapshot;

use self::autoscalers::Autoscalers;
pub use self::objects::Objects;
use self::objects::manifests;
use self::storage::Storage;
use crate::error::BadInput;
use crate::output;

manifests!(NodeOverlay, PodDisruptionBudget, Namespace);

pub fn snapshot(
    objects: &Objects,
    catalog: &Catalog,
    estimates: &Estimates,
    now: Timestamp,
) -> Result<Snapshot, BadInput> {
    let mut snapshot = Snapshot::default();
    let classes = pools::load(objects, catalog, estimates, now, &mut snapshot)?;
    snapshot.set_overlays(objects.valid("NodeOverlay", NodeOverlay::validate)?);
    for (overlay, clash) in snapshot.overlay_conflicts() {
        output::warn(format_args!("NodeOverlay {overlay} is ignored: {clash}"));
    }
    ownership::warn_of_foreign_pools(objects);
    load_namespaces(objects, &mut snapshot)?;
    for budget in objects.all("PodDisruptionBudget")? {
        snapshot.set_pdb(budget);
    }
    nodes::load(objects, &classes, &mut snapshot)?;
    devices::load(objects, now, &mut snapshot)?;
    let mut storage = Storage::load(objects, &mut snapshot)?;
    let autoscalers = Autoscalers::load(objects)?;
    pods::load(objects, &autoscalers, &mut storage, &mut snapshot)?;
    selectors::load(objects, &mut snapshot)?;
    warnings::of_snapshot(objects, &snapshot);
    buffers::load(objects, &autoscalers, &mut snapshot)?;
    requests::load(objects, &mut snapshot)?;
    Ok(snapshot)
}

/// Every namespace in use exists, and has the label that names it, which namespace selectors rely on.
fn load_namespaces(objects: &Objects, snapshot: &mut Snapshot) -> Result<(), BadInput> {
    let implied = objects.namespaces().collect::<BTreeSet<_>>().into_iter().map(|name| {
        let mut namespace = Namespace::default();
        namespace.metadata.name = name.to_owned();
        namespace
    });
    for mut namespace in implied.chain(objects.all("Namespace")?) {
        namespace.metadata.labels.insert("kubernetes.io/metadata.name".to_owned(), namespace.metadata.name.clone());
        snapshot.set_namespace(namespace);
    }
    Ok(())
}
