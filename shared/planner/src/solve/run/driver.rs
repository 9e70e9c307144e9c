//! Runs the solver's stages in order, and tries again with other settings if that may place more pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenon_api::Spread;
use tenon_api::k8s::{InclusionPolicy, Pod};
use tenon_api::labels::HOSTNAME;

use super::state::{DomainChoices, Quota, Run, RunOptions};
use crate::Plan;
use crate::ids::HostId;
use crate::snapshot::GroupMember;
use crate::solve::cluster::{ClusterState, FreeRoomTree};
use crate::solve::constraints::{ClassId, Classifier, OpenSlots, Services, Topology};

/// Why pods may have been left out.
#[derive(Clone, Copy)]
struct Outcome {
    /// Some pods were left out while a pool was close to a limit.
    is_limited: bool,
    may_suffer_from_spread: bool,
}

/// Returns the priorities of the pods without a place, highest first.
fn left_out(plan: &Plan) -> Vec<i32> {
    let mut priorities: Vec<_> = plan.unschedulable.iter().map(|left| left.pod.spec.priority).collect();
    priorities.sort_unstable_by(|a, b| b.cmp(a));
    priorities
}

impl<'s, 'a> Run<'s, 'a> {
    /// Plans for the pods, and leaves the cluster state as it found it.
    pub fn solve(cluster: &mut ClusterState<'a>, pods: &[&'a GroupMember], run_options: RunOptions) -> Plan {
        let (mut best, mut outcome) = Run::by_priority_if_limited(cluster, pods, run_options, Spread::Zones);
        // Services give up their spread over zones, and then over nodes, if that lets more pods run.
        for ceiling in [Spread::Nodes, Spread::Off] {
            if !run_options.relocating && outcome.may_suffer_from_spread {
                let plan;
                (plan, outcome) = Run::by_priority_if_limited(cluster, pods, run_options, ceiling);
                if left_out(&plan) < left_out(&best) {
                    best = plan;
                }
            }
        }
        best
    }

    fn by_priority_if_limited(
        cluster: &mut ClusterState<'a>,
        pods: &[&'a GroupMember],
        run_options: RunOptions,
        ceiling: Spread,
    ) -> (Plan, Outcome) {
        let (plan, outcome) = Run::attempt(cluster, pods, run_options, ceiling, false);
        let lowest_served = plan.nodes.iter().flat_map(|node| &node.pods).map(|pod| pod.spec.priority);
        if !outcome.is_limited || lowest_served.min().is_none_or(|lowest| left_out(&plan).first() <= Some(&lowest)) {
            return (plan, outcome);
        }
        // The waves that pack best may have spent a limit on pods of low priority.
        let (ranked, _) = Run::attempt(cluster, pods, run_options, ceiling, true);
        (if left_out(&ranked) < left_out(&plan) { ranked } else { plan }, outcome)
    }

    fn attempt(
        cluster: &'s mut ClusterState<'a>,
        pods: &[&'a GroupMember],
        run_options: RunOptions,
        ceiling: Spread,
        by_priority: bool,
    ) -> (Plan, Outcome) {
        let limits = cluster.launchable.limits.clone();
        cluster.launchable.refresh();
        let mut topology = Topology::default();
        let slots = if run_options.evicting { OpenSlots::default() } else { OpenSlots::for_pods(cluster, pods) };
        let services = Services::new(cluster, pods, ceiling);
        let (classes, refused) =
            Classifier::new(cluster, &mut topology, &slots, run_options.spot).sort(pods, &services);
        let mut run = Self {
            first_new_host: cluster.snapshot.nodes.entries.len() as HostId,
            cluster,
            run_options,
            topology,
            classes,
            services,
            skipped_for_spread: Vec::new(),
            pinned_cpu: FxHashMap::default(),
            spread_refusals: 0,
            steps: Vec::new(),
            destinations: Vec::new(),
            new_nodes: Vec::new(),
            new_node_rooms: FreeRoomTree::default(),
            growth_attempts: 2_000,
            domain_choices: DomainChoices::default(),
            placing_restricted: false,
        };
        run.count_domain_choices();
        let stacking = if run_options.evicting { run.stacking_hosts() } else { Vec::new() };
        run.take_slots(slots);
        run.use_existing_room();
        if run_options.may_launch {
            run.launch(by_priority);
            if !run_options.evicting {
                run.buy_spare_room();
            }
            run.keep_shares();
            run.balance_zones();
            run.use_commitments();
        }
        let left = &run.cluster.launchable.limits;
        let is_tight = |pool: usize| !left.left[pool].is_empty() && left.affordable(pool).is_some();
        let is_limited = !run.unplaced().is_empty() && (0..left.left.len()).any(is_tight);
        let has_rules = |id: ClassId| run.classes[id].constraints().next().is_some();
        let may_suffer_from_spread =
            !run.services.counts.is_empty() && (is_limited || run.unplaced().into_iter().any(has_rules));
        let (avoid, stacked) = if run_options.evicting {
            (run.nodes_to_avoid(stacking), run.stacked_replica())
        } else {
            Default::default()
        };
        let stacked = if stacked.is_none() && run_options.relocating { run.replica_losing_affinity() } else { stacked };
        let plan = Plan { avoid, stacked, ..run.finish(refused) };
        run.undo_to(0);
        run.cluster.launchable.limits = limits;
        (plan, Outcome { is_limited, may_suffer_from_spread })
    }

    fn use_existing_room(&mut self) {
        let mut order = self.unplaced();
        if let Some(seed) = self.run_options.seed {
            fastrand::Rng::with_seed(seed).shuffle(&mut order);
        } else if self.run_options.evicting {
            // The scheduler takes pods as they come. Its worst case is small pods first, each on the emptiest node.
            order.reverse();
        }
        self.assign(order, None, !self.run_options.may_launch);
    }

    /// Pods that need particular nodes go in the early waves, so that the others can use the room those leave.
    fn launch(&mut self, by_priority: bool) {
        let mut waves: BTreeMap<_, Vec<ClassId>> = BTreeMap::new();
        for id in self.unplaced() {
            let rank = by_priority.then_some(Reverse(self.classes[id].traits.priority));
            waves.entry((rank, self.wave(id))).or_default().push(id);
        }
        let mut waiting = Vec::new();
        while let Some(((rank, _), wave)) = waves.pop_first() {
            let is_last = waves.first_key_value().is_none_or(|((next, _), _)| *next != rank);
            waiting.extend(wave);
            waiting.sort_unstable();
            while self.round(&waiting, is_last) {}
            waiting.retain(|id| self.classes[*id].left > 0);
            if is_last {
                waiting.iter().for_each(|id| self.grow_for(*id));
            }
        }
    }

    fn wave(&mut self, id: ClassId) -> (u8, Reverse<usize>, bool) {
        if self.is_affinity_target(id) || self.has_host_affinity(id) {
            return (u8::from(!self.is_affinity_target(id)), Reverse(0), false);
        }
        let (pod_constraints, size, strict) =
            (Rc::clone(&self.classes[id].pod_constraints), self.classes[id].size, self.strict());
        let ClusterState { launchable, filter_lists, .. } = &mut *self.cluster;
        let mut filters = pod_constraints.levels.iter().flat_map(|level| filter_lists[level.filter_list].iter());
        let tiers = 0..launchable.tiers.len();
        let first = filters.find_map(|filter| {
            tiers.clone().find_map(|tier| Some((tier, launchable.offers_holding(*filter, tier, &size, strict)?.1)))
        });
        let (tier, exotic) = first.unwrap_or_default();
        (2 + u8::from(self.avoids_daemons_domains(id)), Reverse(tier), !exotic)
    }

    /// Assigns these classes and packs new nodes for them, holding back the pods that the limits cannot take. Returns
    /// true if it placed any.
    fn round(&mut self, classes: &[ClassId], last_wave: bool) -> bool {
        let mut order: Vec<ClassId> = classes.iter().copied().filter(|id| self.classes[*id].left > 0).collect();
        let left = |run: &Self| classes.iter().map(|id| u64::from(run.classes[*id].left)).sum::<u64>();
        let left_before = left(self);
        for id in order.iter().filter(|id| self.has_host_affinity(**id)).collect::<Vec<_>>() {
            self.grow_for(*id);
        }
        let (checkpoint, levels) =
            (self.steps.len(), order.iter().map(|id| (*id, self.classes[*id].level)).collect::<Vec<_>>());
        let (mut quotas, mut smallest_first): (Vec<Quota>, _) = (Vec::new(), false);
        loop {
            self.cluster.launchable.refresh();
            self.assign(order.clone(), Some(quotas.clone()), last_wave);
            match self.purchase(checkpoint, smallest_first) {
                Ok(new_nodes) => {
                    self.commit(checkpoint, new_nodes);
                    return left(self) < left_before;
                }
                Err(found) => quotas.extend(found),
            }
            self.undo_to(checkpoint);
            levels.iter().for_each(|(id, level)| self.classes[*id].level = *level);
            // Within a priority, taking small pods first makes the most of a limit.
            smallest_first = true;
            order.sort_by_key(|id| {
                let traits = &self.classes[*id].traits;
                (Reverse((traits.pending, traits.priority)), traits.needs.basics)
            });
        }
    }

    /// Works like `solve`, but allows for running pods being evicted only after the plan's new nodes have joined. Those
    /// empty nodes take the minimum of a hostname spread to zero.
    pub fn solve_for_moves(cluster: &mut ClusterState<'a>, pods: &[&'a GroupMember], run_options: RunOptions) -> Plan {
        let plan = Run::solve(cluster, pods, run_options);
        let mut to_existing = plan.existing.iter().flat_map(|to| &to.pods);
        if plan.nodes.is_empty()
            || !to_existing.any(|pod| pod.node_name.is_some() && leaves_out_drained_hosts(cluster.snapshot, pod))
        {
            return plan;
        }
        cluster.expects_new_nodes = true;
        let plan = Run::solve(cluster, pods, run_options);
        cluster.expects_new_nodes = false;
        plan
    }
}

/// Returns true if the pod's hostname spread ignores the node being drained. For any other pod, that node keeps the
/// minimum at zero.
fn leaves_out_drained_hosts(snapshot: &crate::Snapshot, pod: &Pod) -> bool {
    let mut spreads = snapshot.spreads_of(pod);
    spreads.any(|spread| spread.topology_key == HOSTNAME && spread.node_taints_policy == Some(InclusionPolicy::Honor))
}
