//! Whether a node is still what its pool would launch.

use tenon_api::requirements::{Requirements, is_well_known};
use tenon_api::{InstanceType, Labels, labels};

use super::clock::Clock;
use crate::amounts::{BASIC_NAMES, BasicResources};
use crate::selection::any_matches;
use crate::snapshot::NodeEntry;
use crate::{Drift, Lifecycle, Managed, Pool, Snapshot, SnapshotNode};

/// Labels that an instance type either has or lacks.
const TYPE_LABEL_PREFIX: &str = "karpenter.k8s.aws/instance-";

/// Compares nodes with what their pool would launch now.
pub(super) struct DriftDetector<'a> {
    snapshot: &'a Snapshot,
    index: usize,
    pool: &'a Pool,
    hash: String,
    requirements: Requirements,
}

fn drift(reason: &str, message: String) -> Drift {
    Drift { reason: reason.to_owned(), message }
}

impl<'a> DriftDetector<'a> {
    pub fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        let of = |(index, pool): (usize, &'a Pool)| Self {
            snapshot,
            index,
            pool,
            hash: pool.object.template_hash(),
            requirements: Requirements::from(&pool.object.spec.template.spec.requirements[..]),
        };
        snapshot.pools().iter().enumerate().map(of).collect()
    }

    pub fn drift(&self, entry: &NodeEntry, node: &SnapshotNode, managed: &Managed) -> Option<Drift> {
        if managed.pool_hash.as_ref().is_some_and(|hash| *hash != self.hash) {
            return Some(drift("NodePoolDrifted", format!("the template of NodePool {} has changed", managed.pool)));
        }
        // Until the node is initialized, its labels and its room are only estimates.
        if managed.lifecycle != Lifecycle::Initialized {
            return managed.cloud_drift.clone();
        }
        let name = node.labels.get(labels::INSTANCE_TYPE);
        let instance_type = name.and_then(|name| self.snapshot.node_pools.instance_type(self.index, name));
        (self.unmet_requirement(node, instance_type))
            .or_else(|| self.type_gone(node, managed, instance_type))
            .or_else(|| managed.cloud_drift.clone())
            .or_else(|| self.crowded_out_daemon(entry, node))
    }

    /// Treats an expired node as drifted if its pool expires nodes within the budgets. In other pools the engine forces
    /// expiry.
    pub fn expiry(&self, managed: &Managed, clock: &mut Clock) -> Option<Drift> {
        let due = managed.expires_at?;
        if self.pool.object.expires_within_budgets() != Ok(true) {
            return None;
        }
        (!clock.waits_for(due)).then(|| drift("Expired", "it has reached its expireAfter".to_owned()))
    }

    /// A missing well-known label is no proof of drift, unless the node's instance type is known to lack it.
    fn unmet_requirement(&self, node: &SnapshotNode, instance_type: Option<&InstanceType>) -> Option<Drift> {
        let is_shown_absent = |key: &str| {
            let of_type = key.starts_with(TYPE_LABEL_PREFIX) && !self.pool.instance_types.choices.contains_key(key);
            !is_well_known(key) || of_type && instance_type.is_some()
        };
        self.requirements.iter().find_map(|(key, values)| {
            let value = node.labels.get(key).or_else(|| instance_type?.labels.get(key));
            let found = match value {
                _ if values.admits(value.map(String::as_str)) => return None,
                Some(value) => format!("its label {key}={value}"),
                None => is_shown_absent(key).then(|| format!("a node without the label {key}"))?,
            };
            Some(drift("RequirementsDrifted", format!("the requirements of its NodePool no longer allow {found}")))
        })
    }

    /// Checks only nodes that Tenon launched, since only their types are known to have been listed. Any offering in the
    /// zone will do, so that a gap in the spot prices replaces no node.
    fn type_gone(&self, node: &SnapshotNode, managed: &Managed, instance_type: Option<&InstanceType>) -> Option<Drift> {
        if managed.pool_hash.is_none() || self.pool.not_ready.is_some() || self.pool.instance_types.types.is_empty() {
            return None;
        }
        let (name, zone) = (node.labels.get(labels::INSTANCE_TYPE)?, node.labels.get(labels::ZONE)?);
        let is_offered =
            instance_type.is_some_and(|instance_type| instance_type.offerings.iter().any(|one| one.zone == *zone));
        (!is_offered).then(|| drift("InstanceTypeNotFound", format!("{name} is no longer offered in {zone}")))
    }

    fn crowded_out_daemon(&self, entry: &NodeEntry, node: &SnapshotNode) -> Option<Drift> {
        if entry.free().0.iter().all(|left| *left > 0) {
            return None;
        }
        let groups = &self.snapshot.pod_groups;
        let live = || entry.pods.iter().filter(|member| member.pod.is_live());
        let mut used = live().fold(BasicResources::default(), |sum, member| sum.plus(groups[member.group].requests));
        let foreseen = self.foreseen_labels(node);
        let certain = entry.daemons.iter().filter(|daemon| daemon.device_claims.is_empty());
        for daemon in certain.filter(|daemon| any_matches(&daemon.alternatives, "", &foreseen)) {
            let running = live().find(|member| daemon.owns(&member.pod));
            let growth = daemon.basics.minus(running.map(|member| groups[member.group].requests).unwrap_or_default());
            used = used.plus(growth);
            let is_short = |index: &usize| growth.0[*index] > 0 && used.0[*index] > entry.allocatable.0[*index];
            // A Node that reports none of a resource shows nothing about it.
            if let Some(index) = (0..BASIC_NAMES.len()).filter(is_short).find(|index| entry.allocatable.0[*index] > 0) {
                let message =
                    format!("it has no room ({}) for the pod of DaemonSet {}", BASIC_NAMES[index], daemon.key);
                return Some(drift("DaemonSetDrifted", message));
            }
        }
        None
    }

    /// Returns the labels that are known at launch. No room is planned for a DaemonSet that selects a label added
    /// later, so a replacement would be just as full and would be replaced in its turn.
    fn foreseen_labels(&self, node: &SnapshotNode) -> Labels {
        let template = &self.pool.object.spec.template.metadata.labels;
        let is_foreseen =
            |key: &str| is_well_known(key) || template.contains_key(key) || self.requirements.get(key).is_some();
        node.labels
            .iter()
            .filter(|(key, _)| is_foreseen(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }
}
