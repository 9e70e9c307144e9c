//! Loads NodePools, each with the instance types that its class can launch.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::{EC2NodeClass, NodePool};
use tenon_machines::{Catalog, Estimates, ResolvedClass, apply_reports, disk_sizes, instance_types};
use tenon_planner::{Pool, Snapshot};

use super::classes::Classes;
use super::objects::{Objects, manifests};
use super::reports::{self, Reports};
use crate::error::BadInput;
use crate::output;

manifests!(NodePool);

pub fn load(
    objects: &Objects,
    catalog: &Catalog,
    estimates: &Estimates,
    now: Timestamp,
    snapshot: &mut Snapshot,
) -> Result<Classes, BadInput> {
    let pools = objects.valid("NodePool", NodePool::validate)?;
    let classes = Classes::load(objects)?;
    let reports = reports::load(objects, &pools, &classes)?;
    let mut by_class = BTreeMap::new();
    let pools = pools.into_iter().map(|object| {
        let reference = &object.spec.template.spec.node_class_ref;
        let class = format!("{} {}", reference.kind, reference.name);
        let from_class = match classes.get(&reference.name) {
            Some(found) if reference.kind == "EC2NodeClass" => {
                by_class.entry(class).or_insert_with(|| pool_from_class(found, catalog, estimates, &reports)).clone()
            }
            _ => Pool { not_ready: Some(format!("{class} is not in the input")), ..Pool::default() },
        };
        if let Some(cause) = &from_class.not_ready {
            output::warn(format_args!("NodePool {} can launch nothing: {cause}", object.metadata.name));
        }
        let asleep = object.sleep().ok().and_then(|sleep| sleep.notice(now));
        let instance_types = match object.gpu_sharing() {
            Ok(Some(sharing)) => Arc::new(sharing.applied_to(&from_class.instance_types)),
            _ => from_class.instance_types,
        };
        Pool { object, instance_types, not_ready: asleep.or(from_class.not_ready) }
    });
    snapshot.set_pools(pools.collect());
    snapshot.set_classes_with_max_pods(classes.names_with_max_pods().collect());
    let sizes = classes.iter().map(|(name, class)| {
        let reported = reports.get(name).map(|reports| reports.grown_disks.clone()).unwrap_or_default();
        (name.clone(), Arc::new(disk_sizes(class, catalog, &reported)))
    });
    snapshot.set_disk_sizes(sizes.collect());
    Ok(classes)
}

/// The part of a pool that comes from its class.
fn pool_from_class(class: &EC2NodeClass, catalog: &Catalog, estimates: &Estimates, reports: &Reports) -> Pool {
    let resolved = ResolvedClass::offline(class, catalog);
    let mut types = instance_types(class, &resolved, catalog, estimates);
    if let Some(reports) = reports.get(&class.metadata.name) {
        apply_reports(&mut types, &reports.by_type);
    }
    let zones: Vec<&str> = class.status.subnets.iter().map(|subnet| &*subnet.zone).collect();
    let wrong_region = (types.types.is_empty() && !zones.is_empty())
        .then(|| format!("nothing has a price in {}; is --region {} right?", zones.join(", "), catalog.region));
    Pool { instance_types: Arc::new(types), not_ready: resolved.not_ready().or(wrong_region), ..Pool::default() }
}
