//! Keeps the nodes of the planner's snapshot in step with the claims and the Nodes.

use jiff::Timestamp;
use tenon_api::k8s::Node;
use tenon_api::labels;
use tenon_planner::{ClaimedNode, DeclaredGpus, Drift, Managed, SnapshotNode};

use super::context::Lifecycle;
use crate::state::Next;
use crate::state::record::claim::{Claim, Stage};
use crate::time::seconds;

fn is_protected(node: &Node) -> bool {
    node.metadata.annotation(labels::DO_NOT_DISRUPT) == Some("true")
}

fn rebalance_drift(claim: &Claim) -> Option<Drift> {
    claim.rebalance_recommended.then(|| Drift {
        reason: "RebalanceRecommended".to_owned(),
        message: "EC2 sees a raised risk that this spot instance will be interrupted".to_owned(),
    })
}

fn planner_stage(is_initialized: bool) -> tenon_planner::Lifecycle {
    if is_initialized { tenon_planner::Lifecycle::Initialized } else { tenon_planner::Lifecycle::Starting }
}

impl Lifecycle<'_> {
    pub(super) fn project_claim(&mut self, claim: &Claim) {
        let node = self.state.view.node_of(claim).map(|node| &**node);
        let promised = ClaimedNode {
            labels: &claim.labels,
            spec: &claim.spec,
            capacity: &claim.capacity,
            allocatable: &claim.allocatable,
            is_registered: claim.registered_at.is_some(),
            is_initialized: claim.initialized_at.is_some(),
        };
        let mut seen = SnapshotNode::of_claim(claim.node_or_name(), promised, node);
        seen.leaving |= claim.ending.is_some() || self.state.record.command_of(claim).is_some();
        // EKS cordons the zone's nodes, but may be late with one that has only just started.
        seen.cordoned |= self.config.zonal_shift.zones.contains(&claim.offering.zone);
        seen.held = claim.held;
        seen.open_since = claim.opened_at.and(seen.open_since.max(claim.opened_at));
        seen.slots.clone_from(&claim.slots);
        seen.managed = claim.pool().map(|pool| self.managed(claim, pool, node));
        let (pool, sharing) = (self.state.view.pool_of(claim).map(|pool| &**pool), claim.gpu_sharing());
        seen.share_gpus(DeclaredGpus { pool, at_launch: sharing.as_ref(), are_overdue: claim.gpus_are_overdue }, node);
        self.set_snapshot_node(seen);
    }

    fn managed(&self, claim: &Claim, pool: &str, node: Option<&Node>) -> Managed {
        let is_relied_on = self.state.record.claims_relied_on().any(|name| *name == claim.name);
        let awaits_pods = claim.held || !claim.slots.is_empty() || is_relied_on;
        let nominated_until = self.state.notes.of(&claim.name).and_then(|notes| notes.nominated_until);
        Managed {
            pool: pool.to_owned(),
            lifecycle: match claim.stage() {
                Stage::Terminating => tenon_planner::Lifecycle::Terminating,
                _ => planner_stage(claim.initialized_at.is_some()),
            },
            last_pod_event: self.state.pod_activity.last_event(&claim.name).max(claim.initialized_at),
            pinned_until: if awaits_pods { Some(Timestamp::MAX) } else { claim.pinned_until.max(nominated_until) },
            do_not_disrupt: node.is_none_or(is_protected),
            has_termination_grace_period: claim.spec.termination_grace_period.is_some(),
            pool_hash: claim.annotations.get(labels::POOL_HASH).cloned(),
            cloud_drift: self.cloud_drift(claim).or_else(|| rebalance_drift(claim)),
            drifted_since: claim.drifted.as_ref().map(|drifted| drifted.since),
            expires_at: claim.spec.expire_after.0.map(|lifetime| lifetime.after(claim.created_at)),
            launch_price: claim.max_price,
            unresolved: claim.instance.is_none(),
            device_drivers: claim.device_drivers().map(str::to_owned).collect(),
        }
    }

    fn cloud_drift(&self, claim: &Claim) -> Option<Drift> {
        let class = self.config.classes.get(claim.class())?;
        let launched = &claim.instance.as_ref()?.launched_with;
        let (reason, message) = tenon_machines::drift_with_hash(
            &class.object,
            &class.hash,
            class.resolved.as_ref()?,
            &class.types,
            launched,
        )?;
        Some(Drift { reason: reason.to_owned(), message })
    }

    /// A node of a pool counts against its limits whoever launched it, but only an observer may think of moving it.
    pub fn project_unclaimed_node(&mut self, name: &str) -> Next {
        let Some(node) = self.state.view.node(name) else {
            if self.state.view.snapshot.node(name).is_some() {
                self.state.view.snapshot.remove_node(name);
                self.state.agenda.snapshot_changed();
            }
            return Next::Done;
        };
        let mut seen = SnapshotNode::of_node(node);
        // If it turns out to be a claim's, its room is counted already.
        let awaits_match = self.state.matcher().awaits_match(node);
        seen.cordoned |= awaits_match;
        if !self.state.view.is_foreign_node(node) {
            // The Node of a claim that has just ended outlasts it by a moment, and must not count as staying.
            seen.leaving |= node.is_closed() && node.metadata.label(labels::NODE_POOL).is_some();
            seen.managed = node.metadata.label(labels::NODE_POOL).map(|pool| Managed {
                pool: pool.to_owned(),
                lifecycle: planner_stage(node.metadata.label(labels::INITIALIZED) == Some("true")),
                do_not_disrupt: is_protected(node),
                device_drivers: labels::dra_drivers(&node.metadata.annotations).map(str::to_owned).collect(),
                pinned_until: if self.config.is_observing() { None } else { Some(Timestamp::MAX) },
                ..Managed::default()
            });
            let pool = seen.managed.as_ref().and_then(|managed| self.state.view.pool(&managed.pool));
            let declared = DeclaredGpus { pool: pool.map(|pool| &**pool), at_launch: None, are_overdue: false };
            seen.share_gpus(declared, Some(node));
        }
        self.set_snapshot_node(seen);
        if awaits_match { Next::At(seconds(2).after(self.state.now)) } else { Next::Done }
    }

    fn set_snapshot_node(&mut self, node: SnapshotNode) {
        if self.state.view.snapshot.node(&node.name) != Some(&node) {
            self.state.view.snapshot.set_node(node);
            self.state.agenda.snapshot_changed();
        }
    }
}
