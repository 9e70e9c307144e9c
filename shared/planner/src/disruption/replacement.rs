//! Moves that are made whatever the price, one node each: for drift, for a pool's share of on-demand, and for a
//! static pool's replicas.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::Resources;
use tenon_api::k8s::Pod;
use tenon_api::labels::{MIN_ON_DEMAND, ZONE};
use tenon_api::node_pool::DisruptionReason::{Drifted, Empty, Underutilized};

use super::keep_reason::KeepReason;
use super::pass::{CandidateId, Pass};
use super::rollout::Rollouts;
use crate::caps::Caps;
use crate::pack::Effort;
use crate::{Plan, PlannedNode, Pool, static_pools};

/// Later replacements of a pass are packed quickly, and left to consolidation to improve.
const THOROUGH_PODS: usize = 2_000;

impl<'a> Pass<'_, 'a> {
    pub fn replace_drifted(&mut self, rollouts: &mut Rollouts<'a>) {
        let mut drifted = self.all_that_may_go(Drifted);
        drifted.retain(|index| self.candidates[*index].drift.is_some());
        drifted.sort_by_cached_key(|index| {
            let candidate = &self.candidates[*index];
            let since = candidate.managed.drifted_since.unwrap_or(Timestamp::MAX);
            // A pod that is broken already would make a canary fail for nothing.
            let is_broken = |pod: &Arc<Pod>| pod.is_live() && pod.unready;
            (candidate.pods.count > 0, self.snapshot.pods_on(candidate.name()).any(is_broken), since)
        });
        // Pods must not be sent to a node that is itself about to be replaced.
        let closed = self.close(self.names(&drifted));
        for index in drifted {
            if !self.may_go(index, Drifted) {
                continue;
            }
            match rollouts.admit(&self.candidates[index]).and_then(|()| self.replace(index)) {
                Ok(()) => rollouts.note_move(self.candidates, index),
                Err(keep_reason) => self.candidates[index].keep(Drifted, keep_reason),
            }
        }
        self.reopen(&closed);
    }

    fn replace(&mut self, index: CandidateId) -> Result<(), KeepReason<'a>> {
        let candidate = &self.candidates[index];
        let explanation = candidate.drift.iter().map(|drift| format!("{}: {}", drift.reason, drift.message)).collect();
        let pool = &self.snapshot.pools()[candidate.pool];
        if pool.object.spec.replicas.is_some() {
            let plan = Plan { nodes: vec![self.static_replacement(index, pool)?], ..Plan::default() };
            self.record(&[index], Drifted, explanation, plan.clone());
            self.simulation.accept(&[], &plan);
            return Ok(());
        }
        let plan =
            self.try_without(&[index], if self.spent < THOROUGH_PODS { Effort::Thorough } else { Effort::Quick })?;
        self.take(&[index], Drifted, explanation, plan)
    }

    /// Replaces spot nodes, those with least to move first, while their pool is short of on-demand CPUs.
    pub fn restore_shares(&mut self) {
        let is_for_share = |index: &CandidateId| {
            self.candidates[*index].for_drift.is_some() && self.candidates[*index].drift.is_none()
        };
        let mut spot: Vec<CandidateId> = (0..self.candidates.len()).filter(is_for_share).collect();
        spot.sort_by(|a, b| self.candidates[*a].cost().total_cmp(&self.candidates[*b].cost()));
        for &index in &spot {
            if self.shortfall(index) > 0
                && self.may_go(index, Drifted)
                && let Err(keep_reason) = self.replace_with_on_demand(index)
            {
                self.candidates[index].keep(Drifted, keep_reason);
            }
        }
        for index in spot {
            if self.shortfall(index) <= 0 {
                self.candidates[index].for_drift = None;
            }
        }
    }

    fn replace_with_on_demand(&mut self, index: CandidateId) -> Result<(), KeepReason<'a>> {
        let plan = self.try_without(&[index], Effort::Quick)?;
        let after = self.simulation.shares_after(&self.names(&[index]), &plan);
        if after.shortfall(self.candidates[index].pool) >= self.shortfall(index) || self.harms_shares(&[index], &plan) {
            return Err(KeepReason::OnlySpot);
        }
        let explanation = format!("its NodePool has fewer on-demand CPUs than {MIN_ON_DEMAND} asks for");
        self.take(&[index], Drifted, explanation, plan)
    }

    fn shortfall(&self, index: CandidateId) -> i64 {
        self.simulation.shares().shortfall(self.candidates[index].pool)
    }

    fn static_replacement(&self, index: CandidateId, pool: &Pool) -> Result<PlannedNode, KeepReason<'a>> {
        let name = &pool.object.metadata.name;
        let planned = self.moves.iter().flat_map(|planned| &planned.plan.nodes).filter(|node| node.pool == *name);
        if static_pools::surplus(self.snapshot, pool) > 0 {
            return Err(KeepReason::ScalingDown);
        }
        if static_pools::headroom(self.snapshot, pool) <= planned.count() as i64 {
            return Err(KeepReason::NoReplacement("it is at its limit of nodes".to_owned()));
        }
        let (candidate, mut requests) = (&self.candidates[index], Resources::default());
        let pods = self.snapshot.pods_on(candidate.name()).filter(|pod| pod.is_reschedulable());
        pods.for_each(|pod| requests.add(&pod.spec.requests));
        // Volumes, selectors and topology rules may tie the pods to the zone that they are in.
        let zone = if candidate.pods.count > 0 { candidate.node.labels.get(ZONE) } else { None };
        let node_in = |zone| static_pools::node_holding(self.snapshot, candidate.pool, requests.clone(), zone);
        let mut node = node_in(zone).or_else(|_| node_in(None)).map_err(KeepReason::NoReplacement)?;
        let caps = Caps::new(self.snapshot, self.options)
            .after(self.moves.iter().flat_map(|planned_move| &planned_move.plan.nodes));
        match caps.admit(candidate.pool, &mut node, 1) {
            0 => Err(KeepReason::NoReplacement("a price cap leaves too little for one".to_owned())),
            _ => Ok(node),
        }
    }

    /// Takes static pools down to their replicas, outside the budgets, the nodes with least to move first.
    pub fn scale_down(&mut self) {
        for (pool, object) in self.snapshot.pools().iter().enumerate() {
            let members = || (0..self.candidates.len()).filter(|index| self.candidates[*index].pool == pool);
            let Ok(surplus @ 1..) = usize::try_from(static_pools::surplus(self.snapshot, object)) else { continue };
            // A node that is starting will be empty, and so the first to go.
            let starting = members()
                .filter(|index| matches!(self.candidates[*index].for_consolidation, Err(KeepReason::Starting)));
            let mut surplus = surplus.saturating_sub(starting.count());
            let mut order: Vec<CandidateId> = members().filter(|index| self.is_removable_static_node(*index)).collect();
            order.sort_by(|a, b| self.candidates[*a].cost().total_cmp(&self.candidates[*b].cost()));
            let closed = self.close(self.names(&order[..surplus.min(order.len())]));
            for index in order {
                if surplus > 0 && self.is_removable_static_node(index) {
                    surplus -= usize::from(self.remove_static_node(index));
                }
            }
            self.reopen(&closed);
        }
    }

    fn is_removable_static_node(&self, index: CandidateId) -> bool {
        matches!(self.candidates[index].for_consolidation, Err(KeepReason::Static))
    }

    fn remove_static_node(&mut self, index: CandidateId) -> bool {
        let reason = if self.pods(&[index]) == 0 { Empty } else { Underutilized };
        let explanation = "its NodePool has more nodes than its replicas".to_owned();
        let outcome =
            self.try_without(&[index], Effort::Quick).and_then(|plan| self.take(&[index], reason, explanation, plan));
        match outcome {
            Ok(()) => true,
            Err(keep_reason) => {
                self.candidates[index].keep(reason, keep_reason);
                false
            }
        }
    }
}
