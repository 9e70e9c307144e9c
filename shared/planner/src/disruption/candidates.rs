//! Each managed node, and the ways in which it may go.

use std::collections::BTreeSet;

use tenon_api::k8s::ObjectKey;
use tenon_api::labels::ZONE;
use tenon_api::node_pool::{ConsolidationPolicy, DisruptionReason};

use super::clock::Clock;
use super::drift::DriftDetector;
use super::evictions::{EvictionChecker, NodePods};
use super::keep_reason::KeepReason;
use crate::amounts::BasicResources;
use crate::ids::NodeId;
use crate::solve::OnDemandShares;
use crate::{Drift, Lifecycle, Managed, Pool, Snapshot, SnapshotNode};

/// Replicas that fill this share of a node's CPU or memory will keep it from emptying soon.
const HELD_SHARE: f64 = 0.3;

/// The reason for which a node may go, or why it may not.
pub(super) type Eligibility<'a> = Result<DisruptionReason, KeepReason<'a>>;

#[derive(Debug)]
pub(super) struct Candidate<'a> {
    pub node: &'a SnapshotNode,
    pub managed: &'a Managed,
    /// The index of its pool in the snapshot, or `usize::MAX` if the pool is missing.
    pub pool: usize,
    /// The price of its instance and its extras. It is zero if that of the instance is unknown.
    pub price: f64,
    /// The part of that price which a commitment would go on paying without the node.
    pub prepaid: f64,
    pub pods: NodePods<'a>,
    pub drift: Option<Drift>,
    /// A ProvisioningRequest that has room on it.
    booked_by: Option<&'a ObjectKey>,
    /// Its `consolidateAfter` has passed.
    pub consolidatable: bool,
    /// Its `consolidateAfter` is still running.
    pub within_consolidate_after: bool,
    /// Whether it may go as drifted. This is set if it has drifted, or is a spot node in a pool with too much spot.
    pub for_drift: Option<Eligibility<'a>>,
    /// Whether it may go as empty or underutilized.
    pub for_consolidation: Eligibility<'a>,
    pub is_in_a_move: bool,
}

/// Returns the managed nodes that are not on their way out, in the order of their names.
pub(super) fn find_candidates<'a>(snapshot: &'a Snapshot, clock: &mut Clock) -> Vec<Candidate<'a>> {
    let (detectors, shares) = (DriftDetector::all(snapshot), OnDemandShares::new(snapshot));
    let mut eviction_checker = EvictionChecker::new(snapshot);
    let examine = |&id: &NodeId| {
        let entry = &snapshot.nodes[id];
        let node = entry.node.as_ref().filter(|node| !node.leaving)?;
        let managed = node.managed.as_ref().filter(|managed| managed.lifecycle != Lifecycle::Terminating)?;
        let (pool, price) = (snapshot.node_pools.pool_index(&managed.pool), snapshot.node_pools.price_of(node));
        let mut candidate = Candidate {
            node,
            managed,
            pool: pool.unwrap_or(usize::MAX),
            price: price.map_or(0.0, |price| {
                price + snapshot.node_pools.extras_in(&managed.pool) + snapshot.added_disk_price(&node.labels)
            }),
            prepaid: 0.0,
            pods: eviction_checker.pods(entry, clock),
            drift: pool.and_then(|pool| {
                detectors[pool].drift(entry, node, managed).or_else(|| detectors[pool].expiry(managed, clock))
            }),
            booked_by: snapshot.requests.booker_of(&node.name),
            consolidatable: false,
            within_consolidate_after: false,
            for_drift: None,
            for_consolidation: Err(KeepReason::NoPool(&managed.pool)),
            is_in_a_move: false,
        };
        if let Some(pool) = snapshot.pools().get(candidate.pool) {
            let is_excess_spot = shares.shortfall(candidate.pool) > 0 && node.is_spot();
            candidate.find_eligibility(pool, price.is_some(), is_excess_spot, clock);
        }
        Some(candidate)
    };
    snapshot.nodes.by_name.values().filter_map(examine).collect()
}

impl<'a> Candidate<'a> {
    pub fn name(&self) -> &'a str {
        &self.node.name
    }

    pub fn is_spot(&self) -> bool {
        self.node.is_spot()
    }

    pub fn is_held_by_replicas(&self) -> bool {
        let (used, room) = (self.pods.of_replicas.0, BasicResources::of(&self.node.allocatable).0);
        (0..2).any(|index| used[index] as f64 >= HELD_SHARE * room[index] as f64)
    }

    /// Returns how disruptive its removal is, measured in ordinary pods. The node itself counts as one.
    pub fn cost(&self) -> f64 {
        1.0 + self.pods.cost
    }

    pub fn is_open(&self, reason: DisruptionReason) -> bool {
        !self.is_in_a_move
            && self
                .for_drift
                .iter()
                .chain([&self.for_consolidation])
                .any(|eligibility| eligibility.as_ref().is_ok_and(|open| *open == reason))
    }

    pub fn keep(&mut self, reason: DisruptionReason, keep_reason: KeepReason<'a>) {
        match reason {
            DisruptionReason::Drifted => self.for_drift = Some(Err(keep_reason)),
            _ => self.for_consolidation = Err(keep_reason),
        }
    }

    /// Pods in a shifted zone get no traffic, yet a PodDisruptionBudget counts them as healthy. So no pod is evicted
    /// anywhere, and the zone keeps its nodes for when it returns.
    pub fn heed_zonal_shift(&mut self, zones: &BTreeSet<String>) {
        let is_shifted = self.node.labels.get(ZONE).is_some_and(|zone| zones.contains(zone));
        if is_shifted || !zones.is_empty() && self.pods.count > 0 {
            self.for_drift = self.for_drift.take().map(|_| Err(KeepReason::ZonalShift));
            self.for_consolidation = Err(KeepReason::ZonalShift);
        }
    }

    fn find_eligibility(&mut self, pool: &Pool, is_priced: bool, is_excess_spot: bool, clock: &mut Clock) {
        let past_consolidate_after = self.past_consolidate_after(pool, clock);
        (self.consolidatable, self.within_consolidate_after) =
            (past_consolidate_after.is_ok(), matches!(past_consolidate_after, Err(KeepReason::WithinConsolidateAfter)));
        if self.drift.is_some() || is_excess_spot {
            let overrides_pods = self.drift.is_some() && self.managed.has_termination_grace_period;
            let check_blockers = self.check_blockers(pool, overrides_pods, clock);
            self.for_drift = Some(check_blockers.map(|()| DisruptionReason::Drifted));
        }
        let only_empty = pool.object.spec.disruption.consolidation_policy == ConsolidationPolicy::WhenEmpty;
        self.for_consolidation =
            self.check_blockers(pool, false, clock).and(past_consolidate_after).and(match self.pods.cost {
                ..=0.0 => Ok(DisruptionReason::Empty),
                _ if only_empty => Err(KeepReason::NotEmpty),
                _ if !is_priced => Err(KeepReason::Unpriced),
                _ => Ok(DisruptionReason::Underutilized),
            });
    }

    fn past_consolidate_after(&self, pool: &Pool, clock: &mut Clock) -> Result<(), KeepReason<'a>> {
        let spec = &pool.object.spec;
        match (spec.disruption.consolidate_after.0, self.managed.last_pod_event) {
            _ if self.managed.lifecycle != Lifecycle::Initialized => Err(KeepReason::Starting),
            _ if spec.replicas.is_some() => Err(KeepReason::Static),
            (None, _) => Err(KeepReason::Never),
            (Some(wait), Some(event)) if clock.waits_for(wait.after(event)) => Err(KeepReason::WithinConsolidateAfter),
            _ => Ok(()),
        }
    }

    /// Checks what would stop a move for any reason.
    fn check_blockers(&self, pool: &Pool, overrides_pods: bool, clock: &mut Clock) -> Result<(), KeepReason<'a>> {
        if let Some(request) = self.booked_by {
            return Err(KeepReason::Booked(request));
        }
        match &self.pods.obstacle {
            _ if self.managed.lifecycle != Lifecycle::Initialized => Err(KeepReason::Starting),
            _ if pool.instance_types.types.is_empty() => Err(KeepReason::NoInstanceTypes),
            _ if self.managed.do_not_disrupt => Err(KeepReason::Annotated),
            Some(obstacle) if !overrides_pods => Err(obstacle.clone()),
            _ if self.managed.pinned_until.is_some_and(|time| clock.waits_for(time)) => Err(KeepReason::Pinned),
            _ if self.node.held => Err(KeepReason::AwaitsPods),
            _ => Ok(()),
        }
    }
}
