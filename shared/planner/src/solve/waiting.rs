//! Plans for the pods that are pending or on leaving nodes.

use tenon_api::k8s::{Pod, PodDisruptionBudget, TopologySpread, WhenUnsatisfiable};

use super::exclusions::excluded;
use crate::pack::Effort;
use crate::snapshot::GroupMember;
use crate::solve::cluster::ClusterState;
use crate::solve::run::{Run, RunOptions};
use crate::{Plan, Snapshot};

pub(crate) fn place_waiting(cluster: &mut ClusterState<'_>, effort: Effort) -> Plan {
    let groups = &cluster.snapshot.pod_groups;
    let mut pending: Vec<_> = cluster.snapshot.pending_groups.iter().map(|id| &groups[*id]).collect();
    pending.retain(|group| group.pending.first().is_some_and(|member| !member.pod.is_placeholder()));
    pending.sort_by(|a, b| a.slot_class.cmp(&b.slot_class).then_with(|| a.pending.first().cmp(&b.pending.first())));
    let mut pods: Vec<_> = pending.into_iter().flat_map(|group| &group.pending).collect();
    let left_out = excluded(cluster.snapshot);
    pods.retain(|member| left_out.binary_search_by(|left| left.pod.key.cmp(&member.pod.key)).is_err());
    let plan = place_with_displaced(cluster, &pods, effort);
    // Without room for all, the pod that a drain waits for may have been given the domain that its sibling has yet to
    // leave. The scheduler would refuse it there, and neither would ever move.
    let stranded = || plan.unschedulable.iter().filter(|left| left.pod.node_name.is_some());
    if stranded().next().is_none() {
        return plan;
    }
    let mut budgets = budgets_awaiting(cluster.snapshot, &pods);
    budgets.retain(|budget| stranded().any(|left| budget.selects(&left.pod)));
    if cluster.keep_in_place(|pod| budgets.iter().any(|budget| budget.selects(pod))) {
        place_with_displaced(cluster, &pods, effort)
    } else {
        plan
    }
}

fn place_with_displaced<'a>(cluster: &mut ClusterState<'a>, pending: &[&'a GroupMember], effort: Effort) -> Plan {
    let pods = [pending, &cluster.in_order(cluster.displaced.clone())].concat();
    Run::solve_for_moves(cluster, &pods, RunOptions::new(effort))
}

/// Returns the spent budgets that wait for a pending pod whose place depends on where other pods are.
fn budgets_awaiting<'a>(snapshot: &'a Snapshot, pending: &[&GroupMember]) -> Vec<&'a PodDisruptionBudget> {
    let is_hard = |spread: &TopologySpread| spread.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule;
    let has_rules =
        |pod: &&Pod| snapshot.spreads_of(pod).any(is_hard) || !pod.spec.affinity.pod_anti_affinity.required.is_empty();
    let groups = pending.chunk_by(|a, b| a.group == b.group);
    let samples: Vec<&Pod> = groups.map(|group| &*group[0].pod).filter(has_rules).collect();
    let spent = snapshot.all_pdbs().filter(|it| it.status.as_ref().is_some_and(|it| it.disruptions_allowed <= 0));
    spent.filter(|budget| samples.iter().any(|pod| budget.selects(pod))).collect()
}
