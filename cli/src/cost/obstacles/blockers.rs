//! What keeps a node from being consolidated at all. Each is priced by lifting it, and consolidating again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::WorkloadName;
use tenon_api::k8s::{DoNotDisrupt, ObjectKey, Pod, PodSpec, Taint, Toleration, TolerationOperator};
use tenon_api::labels::DO_NOT_DISRUPT;
use tenon_api::node_pool::{Budget, ConsolidationPolicy, Disruption};
use tenon_api::{NodePool, Resources};
use tenon_planner::{IdealPrice, Snapshot, SnapshotNode, disrupt};

use super::sandbox::{Outcome, Sandbox, forbids_consolidation};
use crate::cluster::controllers::Controllers;
use crate::cost::data::{Finding, Obstacle, ObstacleKind};
use crate::output::some_of;

/// The most passes of consolidation after a blocker is lifted.
const PASSES: usize = 4;
/// A freed node may be merged with this many others. The rest stay, and only lend their room, which keeps a pass cheap.
const PARTNERS: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Blocker {
    SpentBudget(ObjectKey),
    /// The Eviction API refuses a pod that several budgets select.
    OverlappingBudgets(Vec<ObjectKey>),
    ProtectedPods(WorkloadName),
    ProtectedNode(String),
    /// The pool, and its settings that forbid consolidation.
    Pool(String, String),
}

/// The budgets that select a pod, for each pod that has any and that a drain would evict.
type BudgetsByPod = HashMap<ObjectKey, Arc<[ObjectKey]>>;

/// What the partners save among themselves is added to `unhindered`.
pub fn price(sandbox: &mut Sandbox, controllers: &Controllers, most: usize, unhindered: &mut Outcome) -> Vec<Finding> {
    let budgets = budgets_by_pod(&sandbox.snapshot);
    let spent = spent_budgets(sandbox, &budgets);
    let ideal = IdealPrice::of(&sandbox.snapshot);
    let mut groups = BTreeMap::<BTreeSet<Blocker>, Vec<(f64, String)>>::new();
    for (node, pool) in sandbox.nodes() {
        let blockers = blockers_of(node, pool, sandbox, controllers, &budgets, &spent);
        groups.entry(blockers).or_default().push((waste(node, sandbox, &ideal), node.name.clone()));
    }
    let mut free = groups.remove(&BTreeSet::new()).unwrap_or_default();
    if groups.is_empty() {
        return Vec::new();
    }
    free.sort_by(|a, b| b.0.total_cmp(&a.0));
    let partners: BTreeSet<String> = free.into_iter().take(PARTNERS).map(|(_, name)| name).collect();
    sandbox.edit_nodes(|name, managed| managed.pinned_until = (!partners.contains(name)).then_some(Timestamp::MAX));
    let among_partners = sandbox.consolidate(PASSES);
    unhindered.saving += among_partners.saving;
    unhindered.is_complete &= among_partners.is_complete;

    let mut groups = Vec::from_iter(groups);
    let wasted = |nodes: &[(f64, String)]| nodes.iter().map(|(waste, _)| waste).sum::<f64>();
    groups.sort_by(|a, b| wasted(&b.1).total_cmp(&wasted(&a.1)));
    let findings = groups.into_iter().enumerate().map(|(rank, (blockers, nodes))| {
        let nodes: Vec<String> = nodes.into_iter().map(|(_, name)| name).collect();
        let obstacles = blockers.iter().map(|blocker| blocker.describe(&nodes, sandbox, controllers)).collect();
        let outcome = (rank < most).then(|| lifted(sandbox, &blockers, &nodes).consolidate(PASSES));
        sandbox.finding(obstacles, &nodes, outcome)
    });
    findings.collect()
}

/// What the node costs beyond the least that its pods could. It only orders the trials.
fn waste(node: &SnapshotNode, sandbox: &Sandbox, ideal: &IdealPrice) -> f64 {
    let mut requests = Resources::default();
    let pods = sandbox.snapshot.pods_on(&node.name).filter(|pod| pod.is_reschedulable());
    pods.for_each(|pod| requests.add(&pod.spec.requests));
    (sandbox.price_of(node) - ideal.for_requests(&requests)).max(0.0)
}

fn budgets_by_pod(snapshot: &Snapshot) -> BudgetsByPod {
    // Replicas have the same labels, so the selectors are matched once for them all.
    let mut by_labels = HashMap::<_, Arc<[ObjectKey]>>::new();
    let disrupted = Taint::disrupted();
    let evictable = snapshot.pods().filter(|pod| pod.is_live() && !pod.is_mirror() && !pod.spec.tolerates(&disrupted));
    let selected = evictable.filter_map(|pod| {
        let select = || snapshot.pdbs_for(pod).map(|budget| budget.metadata.key()).collect();
        let budgets = by_labels.entry((&pod.key.namespace, Arc::as_ptr(&pod.labels))).or_insert_with(select);
        (!budgets.is_empty()).then(|| (pod.key.clone(), Arc::clone(budgets)))
    });
    selected.collect()
}

/// Asks the planner which budgets allow no eviction, since it knows the rules: a budget without a status, surge, pods
/// that are not Ready. It gives one reason for a node, so each that it names is lifted, and it is asked again.
fn spent_budgets(sandbox: &Sandbox, budgets: &BudgetsByPod) -> BTreeSet<ObjectKey> {
    let mut spent = BTreeSet::new();
    if budgets.is_empty() {
        return spent;
    }
    let mut probe = sandbox.clone();
    // With no node allowed to go, the planner gives its reasons and tries no move.
    probe.edit_pools(|pool| pool.spec.disruption.budgets = vec![Budget { nodes: "0".to_owned(), ..Budget::default() }]);
    probe.edit_nodes(|_, managed| managed.do_not_disrupt = false);
    for pod in sandbox.snapshot.pods() {
        let has_several = budgets.get(&pod.key).is_some_and(|all| all.len() > 1);
        if has_several || pod.do_not_disrupt != DoNotDisrupt::No {
            let spec = if has_several { Arc::new(never_evicted(&pod.spec)) } else { Arc::clone(&pod.spec) };
            probe.snapshot.set_pod(Arc::new(Pod { spec, do_not_disrupt: DoNotDisrupt::No, ..Pod::clone(pod) }));
        }
    }
    loop {
        let kept = disrupt(&probe.snapshot, &probe.options).kept;
        let mut named: BTreeSet<_> = kept.into_iter().filter_map(|node| node.spent_pdb).collect();
        if named.is_empty() {
            return spent;
        }
        named.iter().for_each(|key| probe.snapshot.remove_pdb(key));
        spent.append(&mut named);
    }
}

/// A drain leaves alone a pod that tolerates its taint, so no budget of that pod holds it up.
fn never_evicted(spec: &PodSpec) -> PodSpec {
    let mut spec = spec.clone();
    let key = Taint::disrupted().key;
    spec.tolerations.push(Toleration { key, operator: TolerationOperator::Exists, ..Toleration::default() });
    spec
}

fn blockers_of(
    node: &SnapshotNode,
    pool: &NodePool,
    sandbox: &Sandbox,
    controllers: &Controllers,
    budgets: &BudgetsByPod,
    spent: &BTreeSet<ObjectKey>,
) -> BTreeSet<Blocker> {
    let mut blockers = BTreeSet::new();
    if node.managed.as_ref().is_some_and(|managed| managed.do_not_disrupt) {
        blockers.insert(Blocker::ProtectedNode(node.name.clone()));
    }
    blockers.extend(forbidding_settings(pool).map(|settings| Blocker::Pool(pool.metadata.name.clone(), settings)));
    for pod in sandbox.snapshot.pods_on(&node.name) {
        if pod.is_protected(sandbox.options.now) {
            blockers.insert(Blocker::ProtectedPods(controllers.workload_of(pod)));
        }
        blockers.extend(match budgets.get(&pod.key).map(|all| &all[..]) {
            Some([only]) => spent.contains(only).then(|| Blocker::SpentBudget(only.clone())),
            several => several.map(|all| Blocker::OverlappingBudgets(all.to_vec())),
        });
    }
    blockers
}

fn forbidding_settings(pool: &NodePool) -> Option<String> {
    let Disruption { consolidation_policy, consolidate_after, budgets } = &pool.spec.disruption;
    let settings = [
        (*consolidation_policy == ConsolidationPolicy::WhenEmpty, "consolidationPolicy: WhenEmpty"),
        (consolidate_after.0.is_none(), "consolidateAfter: Never"),
        (budgets.iter().any(forbids_consolidation), "a disruption budget of 0 nodes"),
    ];
    let set: Vec<&str> = settings.into_iter().filter_map(|(is_set, setting)| is_set.then_some(setting)).collect();
    (!set.is_empty()).then(|| set.join(" and "))
}

/// A copy in which the blockers are gone from these nodes, which may move again.
fn lifted(sandbox: &Sandbox, blockers: &BTreeSet<Blocker>, nodes: &[String]) -> Sandbox {
    let mut trial = sandbox.clone();
    let freed: BTreeSet<&str> = nodes.iter().map(String::as_str).collect();
    trial.edit_nodes(|name, managed| {
        if freed.contains(name) {
            (managed.pinned_until, managed.do_not_disrupt) = (None, false);
        }
    });
    let pods = nodes.iter().flat_map(|name| sandbox.snapshot.pods_on(name));
    for pod in pods.filter(|pod| pod.do_not_disrupt != DoNotDisrupt::No) {
        trial.snapshot.set_pod(Arc::new(Pod { do_not_disrupt: DoNotDisrupt::No, ..Pod::clone(pod) }));
    }
    for blocker in blockers {
        match blocker {
            Blocker::SpentBudget(key) => trial.snapshot.remove_pdb(key),
            Blocker::OverlappingBudgets(keys) => keys.iter().for_each(|key| trial.snapshot.remove_pdb(key)),
            Blocker::Pool(name, _) => trial.edit_pools(|pool| {
                if pool.metadata.name == *name {
                    pool.spec.disruption = Disruption { budgets: Vec::new(), ..Disruption::default() };
                }
            }),
            Blocker::ProtectedPods(_) | Blocker::ProtectedNode(_) => {}
        }
    }
    trial
}

impl Blocker {
    fn describe(&self, nodes: &[String], sandbox: &Sandbox, controllers: &Controllers) -> Obstacle {
        let marked = format!("is marked {DO_NOT_DISRUPT}");
        let (kind, object, detail) = match self {
            Self::SpentBudget(key) => (
                ObstacleKind::PodDisruptionBudget,
                format!("PodDisruptionBudget {key}"),
                "allows no eviction".to_owned(),
            ),
            Self::OverlappingBudgets(keys) => {
                let others: Vec<String> = keys[1..].iter().map(ToString::to_string).collect();
                let detail = format!("selects the same pods as {}, so they cannot be evicted", some_of(&others, 3));
                (ObstacleKind::PodDisruptionBudget, format!("PodDisruptionBudget {}", keys[0]), detail)
            }
            Self::ProtectedPods(workload) if workload.kind == "Pod" => {
                (ObstacleKind::DoNotDisruptPod, workload.to_string(), marked)
            }
            Self::ProtectedPods(workload) => {
                let pods = nodes.iter().flat_map(|name| sandbox.snapshot.pods_on(name));
                let own = pods
                    .filter(|pod| pod.is_protected(sandbox.options.now) && controllers.workload_of(pod) == *workload);
                let names: Vec<String> = own.map(|pod| pod.key.name.clone()).collect();
                (
                    ObstacleKind::DoNotDisruptPod,
                    workload.to_string(),
                    format!("has {DO_NOT_DISRUPT} on {}", some_of(&names, 3)),
                )
            }
            Self::ProtectedNode(name) => (ObstacleKind::DoNotDisruptNode, format!("Node {name}"), marked),
            Self::Pool(name, settings) => {
                (ObstacleKind::PoolDisruption, format!("NodePool {name}"), format!("has {settings}"))
            }
        };
        Obstacle { kind, object, detail }
    }
}
