//! Learns the real capacity of instance types from the input's Nodes, as the functions do from theirs.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};

use tenon_api::disk::grown_gib;
use tenon_api::k8s::Node;
use tenon_api::{Condition, NodeClaim, NodePool, labels};
use tenon_machines::Reported;

use super::classes::Classes;
use super::objects::Objects;
use super::shared_gpus;
use crate::error::BadInput;

/// What Nodes report, by class.
pub type Reports = BTreeMap<String, ClassReports>;

#[derive(Default)]
pub struct ClassReports {
    pub by_type: BTreeMap<String, Reported>,
    /// By their size in GiB.
    pub grown_disks: BTreeMap<u32, Reported>,
}

fn keep_least<K: Ord>(known: Entry<'_, K, Reported>, report: Reported) {
    known.and_modify(|known| *known = known.least(&report)).or_insert(report);
}

/// Leaves out drifted nodes, because an older image or class says nothing about the next node.
pub fn load(objects: &Objects, pools: &[NodePool], classes: &Classes) -> Result<Reports, BadInput> {
    let is_outdated = |claim: &NodeClaim| {
        Condition::find(&claim.status.conditions, "Drifted").is_some_and(Condition::is_true)
            || classes.drift(claim).is_some()
    };
    // A claim that cannot be read is reported when the nodes are loaded.
    let claims = objects.each::<NodeClaim>("NodeClaim").flatten().map(|(_, claim)| claim);
    let outdated: HashSet<String> = claims
        .filter(is_outdated)
        .flat_map(|claim| [claim.status.node_name, claim.status.provider_id])
        .flatten()
        .collect();
    let mut reports = Reports::new();
    for found in objects.each::<Node>("Node") {
        let (_, node) = found?;
        let (label, mut report) = (|key| node.metadata.label(key), Reported::by(&node));
        let pool = pools.iter().find(|pool| Some(&*pool.metadata.name) == label(labels::NODE_POOL));
        let Some((pool, instance_type)) = pool.zip(label(labels::INSTANCE_TYPE)) else { continue };
        if pool.shares_gpus() || shared_gpus::at_launch(&node, None, Some(pool)).is_some() {
            report.forget_gpus();
        }
        let class = &pool.spec.template.spec.node_class_ref.name;
        let is_current = label(labels::NODE_CLASS).is_none_or(|own| own == class)
            && !outdated.contains(&node.metadata.name)
            && !outdated.contains(&node.spec.provider_id);
        if is_current && !report.is_empty() {
            let known = reports.entry(class.clone()).or_default();
            if let Some(gib) = grown_gib(&node.metadata.labels) {
                keep_least(known.grown_disks.entry(gib), report.take_storage());
            }
            keep_least(known.by_type.entry(instance_type.to_owned()), report);
        }
    }
    Ok(reports)
}
