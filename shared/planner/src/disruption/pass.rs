//! The state of one pass: trials on the cluster as the moves so far leave it, and the taking of a move.

use rustc_hash::FxHashSet;
use tenon_api::node_pool::DisruptionReason;

use super::budgets::Budgets;
use super::candidates::Candidate;
use super::clock::Clock;
use super::keep_reason::KeepReason;
use crate::pack::Effort;
use crate::solve::Simulation;
use crate::{Lifecycle, Move, Options, Plan, Snapshot};

/// A candidate's position in the pass.
pub(super) type CandidateId = usize;

/// The fixed effort of a trial, counted as this many pods.
const TRIAL_OVERHEAD: usize = 20;

pub(super) struct Pass<'p, 'a> {
    pub snapshot: &'a Snapshot,
    pub options: &'a Options,
    pub candidates: &'p mut [Candidate<'a>],
    pub budgets: &'p mut Budgets,
    pub clock: &'p mut Clock,
    pub moves: Vec<Move>,
    /// The pods that trials have placed, which is the measure of effort.
    pub spent: usize,
    pub simulation: Simulation<'a>,
    /// Nodes whose room no move may count on.
    closed: FxHashSet<&'a str>,
    /// The slot classes of pending pods that have no place. Such pods would take a replacement's slots of the same
    /// class.
    unschedulable_classes: FxHashSet<String>,
}

impl<'p, 'a> Pass<'p, 'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        options: &'a Options,
        candidates: &'p mut [Candidate<'a>],
        budgets: &'p mut Budgets,
        clock: &'p mut Clock,
    ) -> Self {
        let ((simulation, baseline), closed) = (Simulation::new(snapshot, options), FxHashSet::default());
        let left_out = baseline.unschedulable.iter().filter(|left| left.pod.node_name.is_none());
        let classes: FxHashSet<_> = left_out
            .filter_map(|left| snapshot.members.get(&left.pod.key))
            .map(|member| snapshot.slot_class(member))
            .collect();
        let unschedulable_classes = classes.iter().map(ToString::to_string).collect();
        let mut pass = Self {
            snapshot,
            options,
            candidates,
            budgets,
            clock,
            moves: Vec::new(),
            spent: 0,
            simulation,
            closed,
            unschedulable_classes,
        };
        let unreliable =
            snapshot.nodes().filter(|node| !node.ready || node.held || node.lifecycle() != Lifecycle::Initialized);
        pass.close(unreliable.map(|node| &*node.name).collect());
        pass.close(options.closed_nodes.iter().map(String::as_str).collect());
        pass.keep_destinations(&baseline);
        for candidate in pass.candidates.iter_mut() {
            candidate.prepaid = pass.simulation.prepaid().lost_by([candidate.node].into_iter(), &Plan::default());
        }
        pass
    }

    /// Stops moves from using the room on these nodes. Returns those that were open, for `reopen`.
    pub fn close(&mut self, mut names: Vec<&'a str>) -> Vec<&'a str> {
        names.retain(|name| self.closed.insert(name));
        names.iter().for_each(|name| self.simulation.set_open(name, false));
        names
    }

    fn close_avoided(&mut self, plan: &Plan) -> Vec<&'a str> {
        let snapshot = self.snapshot;
        self.close(plan.avoid.iter().filter_map(|name| Some(&*snapshot.node(name)?.name)).collect())
    }

    pub fn reopen(&mut self, names: &[&'a str]) {
        for name in names {
            if self.closed.remove(*name) {
                self.simulation.set_open(name, true);
            }
        }
    }

    pub fn names(&self, set: &[CandidateId]) -> Vec<&'a str> {
        set.iter().map(|index| self.candidates[*index].name()).collect()
    }

    pub fn price(&self, set: &[CandidateId]) -> f64 {
        set.iter().map(|index| self.candidates[*index].price).sum()
    }

    /// What the bill falls by. Removing a node that a commitment pays for saves only its extras.
    pub fn saving(&self, set: &[CandidateId], plan: &Plan) -> f64 {
        let removed = set.iter().map(|index| self.candidates[*index].node);
        self.price(set) - self.price_of_launches(plan) - self.simulation.prepaid().lost_by(removed, plan)
    }

    /// With the nodes' extras.
    pub fn price_of_launches(&self, plan: &Plan) -> f64 {
        let pools = &self.snapshot.node_pools;
        plan.nodes.iter().map(|node| node.choice.price + pools.extras_in(&node.pool) + node.added_disk_price()).sum()
    }

    pub fn pods(&self, set: &[CandidateId]) -> usize {
        set.iter().map(|index| self.candidates[*index].pods.count).sum()
    }

    pub fn may_go(&self, index: CandidateId, reason: DisruptionReason) -> bool {
        let candidate = &self.candidates[index];
        candidate.is_open(reason) && self.budgets.left(candidate.pool, reason) > 0
    }

    pub fn all_that_may_go(&self, reason: DisruptionReason) -> Vec<CandidateId> {
        (0..self.candidates.len()).filter(|index| self.may_go(*index, reason)).collect()
    }

    /// Returns where the pods of these nodes would go, or why one of them has no place.
    pub fn try_without(&mut self, set: &[CandidateId], effort: Effort) -> Result<Plan, KeepReason<'a>> {
        if self.pods(set) == 0 {
            return Ok(Plan::default());
        }
        let mut plan = self.trial(set, effort);
        // The scheduler will be steered away from those nodes for every pod, so none may be counted on to go there.
        if plan.existing.iter().any(|to| plan.avoid.contains(&to.node)) {
            let closed = self.close_avoided(&plan);
            let again = self.trial(set, effort);
            self.reopen(&closed);
            if again.unschedulable.is_empty() {
                plan = Plan { avoid: [&plan.avoid[..], &again.avoid].concat(), ..again };
            }
        }
        plan.nodes.iter_mut().for_each(|node| node.hold &= plan.avoid.is_empty());
        match plan.unschedulable.first() {
            Some(left) => Err(KeepReason::NoPlace(left.reason.clone())),
            None => Ok(plan),
        }
    }

    /// Adds closed nodes to `plan.avoid` where needed. The plan does not use their room, but the scheduler could put a
    /// replica there beside its siblings.
    pub fn avoid_closed_nodes(&mut self, set: &[CandidateId], plan: &mut Plan) {
        if !plan.placed().any(|pod| pod.is_replica()) {
            return;
        }
        let is_in_use = |name: &&str| self.snapshot.node(name).is_some_and(|node| !node.is_untouched());
        let closed: Vec<&'a str> = self.closed.iter().copied().filter(is_in_use).collect();
        if closed.is_empty() {
            return;
        }
        self.reopen(&closed);
        let mut avoid = self.trial(set, Effort::Quick).avoid;
        self.close(closed);
        avoid.retain(|name| self.closed.contains(&**name) && !plan.avoid.contains(name));
        avoid.retain(|name| !self.options.closed_nodes.contains(name));
        plan.avoid.extend(avoid);
        plan.nodes.iter_mut().for_each(|node| node.hold &= plan.avoid.is_empty());
    }

    fn trial(&mut self, set: &[CandidateId], effort: Effort) -> Plan {
        self.spent += self.pods(set) + TRIAL_OVERHEAD;
        let remove = self.names(set);
        let plan = self.simulation.try_without(&remove, effort);
        remove
            .iter()
            .filter(|name| self.closed.contains(**name))
            .for_each(|name| self.simulation.set_open(name, false));
        plan
    }

    pub fn harms_shares(&self, set: &[CandidateId], plan: &Plan) -> bool {
        self.simulation.shares_after(&self.names(set), plan).are_worse_than(self.simulation.shares())
    }

    /// Makes the move, unless the engine would call it off.
    pub fn take(
        &mut self,
        set: &[CandidateId],
        reason: DisruptionReason,
        explanation: String,
        plan: Plan,
    ) -> Result<(), KeepReason<'a>> {
        if reason != DisruptionReason::Drifted && self.harms_shares(set, &plan) {
            return Err(KeepReason::OnDemandShare);
        }
        if plan.nodes.iter().flat_map(|node| &node.slots).any(|slot| self.unschedulable_classes.contains(&slot.class)) {
            return Err(KeepReason::NoReplacement("pods that are waiting would take the new node".to_owned()));
        }
        let remove = self.names(set);
        if !self.simulation.holds(&remove, &plan) {
            return Err(KeepReason::DependsOnOrder);
        }
        self.record(set, reason, explanation, plan.clone());
        self.simulation.accept(&remove, &plan);
        Ok(())
    }

    /// Call it before the simulation accepts the move, which would hide its saving.
    pub fn record(&mut self, set: &[CandidateId], reason: DisruptionReason, explanation: String, mut plan: Plan) {
        self.keep_destinations(&plan);
        self.close_avoided(&plan);
        for index in set {
            let candidate = &mut self.candidates[*index];
            candidate.is_in_a_move = true;
            self.budgets.spend(candidate.pool);
            self.closed.remove(candidate.name());
        }
        plan.nodes
            .iter_mut()
            .for_each(|node| node.name = format!("{}-for-{}", node.name, self.candidates[set[0]].name()));
        let mut remove: Vec<String> = self.names(set).into_iter().map(str::to_owned).collect();
        remove.sort();
        let instances = set.iter().filter_map(|index| self.snapshot.node_pools.price_of(self.candidates[*index].node));
        let saving = instances.sum::<f64>() - plan.nodes.iter().map(|node| node.choice.price).sum::<f64>();
        self.moves.push(Move { reason, explanation, remove, saving, full_saving: self.saving(set, &plan), plan });
    }

    pub fn keep_destinations(&mut self, plan: &Plan) {
        for assignment in &plan.existing {
            if let Ok(index) = self.candidates.binary_search_by(|candidate| candidate.name().cmp(&assignment.node)) {
                let Candidate { for_drift, for_consolidation, .. } = &mut self.candidates[index];
                for_drift
                    .iter_mut()
                    .chain([for_consolidation])
                    .filter(|eligibility| matches!(eligibility, Ok(_) | Err(KeepReason::Static)))
                    .for_each(|eligibility| *eligibility = Err(KeepReason::AwaitsPods));
            }
        }
    }

    /// Removes empty nodes, those without any pods first. Pods that cost nothing to evict still need room, or a node
    /// would be launched again at once.
    pub fn remove_empty(&mut self) {
        let reason = DisruptionReason::Empty;
        let mut empty = self.all_that_may_go(reason);
        let key = |index: &CandidateId| {
            let node = &self.candidates[*index];
            let holds_up_a_share = !node.is_spot() && self.simulation.shares().is_set(node.pool);
            ((node.pods.count > 0, holds_up_a_share), -node.price)
        };
        empty.sort_by(|a, b| key(a).0.cmp(&key(b).0).then(key(a).1.total_cmp(&key(b).1)));
        for index in empty {
            if !self.may_go(index, reason) {
                continue;
            }
            let plan = self.try_without(&[index], Effort::Quick);
            let plan = plan.and_then(|plan| match (plan.nodes.is_empty(), &plan.stacked) {
                (true, None) => Ok(plan),
                (true, Some(_)) => Err(KeepReason::Spread),
                (false, _) => Err(KeepReason::NoSaving),
            });
            if let Err(keep_reason) =
                plan.and_then(|plan| self.take(&[index], reason, "the node is empty".to_owned(), plan))
            {
                self.candidates[index].keep(reason, keep_reason);
            }
        }
    }
}
