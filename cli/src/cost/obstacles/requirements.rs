//! What keeps pods on dearer nodes than they need. Each is priced by planning the pods of its nodes afresh, once with
//! it and once without.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tenon_api::WorkloadName;
use tenon_api::k8s::{Operator, Pod, PodSpec};
use tenon_api::labels;
use tenon_api::requirements::is_well_known;
use tenon_planner::{Plan, provision};

use super::sandbox::{Outcome, Sandbox, offering_of};
use crate::cluster::controllers::Controllers;
use crate::cost::data::{Finding, Obstacle, ObstacleKind};
use crate::cost::paper;
use crate::output::some_of;

/// A saving of up to this share of the nodes' price may be only a luckier packing.
const PACKING_NOISE: f64 = 0.02;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Pool(String),
    Workload(WorkloadName),
}

/// One label key, as a pool or a workload requires it. If a pool and the workloads on it require the same key, neither
/// may gain by dropping it alone, so they are also tried together.
#[derive(Default)]
struct Candidate {
    key: String,
    /// Each owner, with its requirement in words.
    owners: BTreeMap<Owner, String>,
    /// Where the pods that it binds are in the sandbox, and where they were before any move.
    nodes: Vec<String>,
    homes: BTreeSet<String>,
    /// What the pods that it binds cost, roughly. It only orders the trials.
    at_stake: f64,
}

/// A fresh plan for the pods of some nodes.
struct Repacking {
    plan: Plan,
    bill: f64,
}

pub fn price(sandbox: &Sandbox, controllers: &Controllers, most: usize) -> Vec<Finding> {
    let mut candidates = candidates(sandbox, controllers);
    // A pool's requirements all bind the same pods. Of those, spot and the architecture usually save most.
    let order = |it: &Candidate| (![labels::CAPACITY_TYPE, labels::ARCH].contains(&&*it.key), it.owners.len());
    candidates.sort_by(|a, b| b.at_stake.total_cmp(&a.at_stake).then_with(|| order(a).cmp(&order(b))));
    let mut controls = HashMap::<&[String], Repacking>::new();
    let mut outcomes: Vec<Outcome> = Vec::new();
    for candidate in candidates.iter().take(most) {
        let mut trial = without_nodes(sandbox, &candidate.nodes);
        let control = controls.entry(&candidate.nodes).or_insert_with(|| repack(&trial));
        lift(&mut trial, candidate, controllers);
        outcomes.push(compare(sandbox, &candidate.nodes, control, &repack(&trial)));
    }
    let is_needless = |index: usize| {
        let (joint, saving) = (&candidates[index], outcomes[index].saving);
        let is_part =
            |one: &Candidate| one.key == joint.key && one.owners.keys().all(|it| joint.owners.contains_key(it));
        let mut alone = candidates.iter().zip(&outcomes).filter(|(one, _)| one.owners.len() == 1 && is_part(one));
        joint.owners.len() > 1 && alone.any(|(_, outcome)| outcome.saving >= saving * (1.0 - PACKING_NOISE))
    };
    let needless: BTreeSet<usize> = (0..outcomes.len()).filter(|index| is_needless(*index)).collect();
    let outcomes = outcomes.into_iter().map(Some).chain(std::iter::repeat_with(|| None));
    let kept = candidates.iter().zip(outcomes).enumerate().filter(|(index, _)| !needless.contains(index));
    kept.map(|(_, (candidate, outcome))| sandbox.finding(candidate.obstacles(), &candidate.homes, outcome)).collect()
}

fn in_words(key: &str, operator: Operator, values: &[String]) -> String {
    let values = if values.is_empty() { String::new() } else { format!(" [{}]", some_of(values, 5)) };
    format!("{key} {operator:?}{values}")
}

/// Gathers conditions by their key. No program runs on another system, so that key is left out.
fn by_key<'a>(conditions: impl Iterator<Item = (&'a String, String)>) -> BTreeMap<String, String> {
    let mut all = BTreeMap::<String, BTreeSet<String>>::new();
    for (key, words) in conditions.filter(|(key, _)| !key.ends_with(labels::OS)) {
        all.entry(key.clone()).or_default().insert(words);
    }
    all.into_iter().map(|(key, words)| (key, Vec::from_iter(words).join(", "))).collect()
}

fn required_by(spec: &PodSpec) -> BTreeMap<String, String> {
    let selected = spec.node_selector.iter().map(|(key, value)| (key, format!("{key}={value}")));
    let terms = spec.affinity.node_affinity.required.iter().flat_map(|required| &required.node_selector_terms);
    let expressions = terms.flat_map(|term| &term.match_expressions);
    by_key(selected.chain(expressions.map(|it| (&it.key, in_words(&it.key, it.operator, &it.values)))))
}

fn candidates(sandbox: &Sandbox, controllers: &Controllers) -> Vec<Candidate> {
    // The flag marks a pool's candidate that takes in its workloads.
    let mut found = BTreeMap::<(Owner, String, bool), Candidate>::new();
    for (node, pool) in sandbox.nodes() {
        let pods: Vec<_> = sandbox.snapshot.pods_on(&node.name).filter(|pod| pod.is_reschedulable()).collect();
        let (price, of_pool) = (sandbox.price_of(node), Owner::Pool(pool.metadata.name.clone()));
        let mut add = |id: (Owner, String, bool), owner: &Owner, words: &String, bound: &[&Arc<Pod>]| {
            let key = id.1.clone();
            let candidate = found.entry(id).or_insert_with(|| Candidate { key, ..Candidate::default() });
            candidate.owners.entry(owner.clone()).or_insert_with(|| words.clone());
            candidate.at_stake += price * bound.len() as f64 / pods.len() as f64;
            candidate.homes.extend(bound.iter().filter_map(|pod| sandbox.home_of(pod)).cloned());
            if candidate.nodes.last() != Some(&node.name) {
                candidate.nodes.push(node.name.clone());
            }
        };
        // A requirement on a key of the user's own labels the node, and rules out no machine.
        let requirements = pool.spec.template.spec.requirements.iter().filter(|it| is_well_known(&it.key));
        let pool_requires = by_key(requirements.map(|it| (&it.key, in_words(&it.key, it.operator, &it.values))));
        if !pods.is_empty() {
            for (key, words) in &pool_requires {
                for is_joint in [false, true] {
                    add((of_pool.clone(), key.clone(), is_joint), &of_pool, words, &pods);
                }
            }
        }
        for pod in &pods {
            for (key, words) in required_by(&pod.spec) {
                let owner = Owner::Workload(controllers.workload_of(pod));
                if pool_requires.contains_key(&key) {
                    add((of_pool.clone(), key.clone(), true), &owner, &words, &[]);
                }
                add((owner.clone(), key, false), &owner, &words, &[pod]);
            }
        }
    }
    found.into_iter().filter(|((.., is_joint), it)| !is_joint || it.owners.len() > 1).map(|(_, it)| it).collect()
}

/// A copy in which these nodes are gone, and their pods pending.
fn without_nodes(sandbox: &Sandbox, nodes: &[String]) -> Sandbox {
    let mut trial = sandbox.clone();
    for name in nodes {
        for pod in sandbox.snapshot.pods_on(name).filter(|pod| pod.is_reschedulable()) {
            let pending = Pod { node_name: None, unschedulable: true, deletion_timestamp: None, ..Pod::clone(pod) };
            trial.snapshot.set_pod(Arc::new(pending));
        }
        paper::remove_node(&mut trial.snapshot, name);
    }
    trial
}

fn repack(trial: &Sandbox) -> Repacking {
    let plan = provision(&trial.snapshot, &trial.options);
    Repacking { bill: trial.bill_with(&plan.nodes), plan }
}

fn lift(trial: &mut Sandbox, Candidate { key, owners, .. }: &Candidate, controllers: &Controllers) {
    trial.edit_pools(|pool| {
        if owners.contains_key(&Owner::Pool(pool.metadata.name.clone())) {
            pool.spec.template.spec.requirements.retain(|requirement| requirement.key != *key);
        }
    });
    let is_bound = |pod: &&Arc<Pod>| {
        required_by(&pod.spec).contains_key(key) && owners.contains_key(&Owner::Workload(controllers.workload_of(pod)))
    };
    let pods: Vec<Arc<Pod>> = trial.snapshot.pending_pods().filter(is_bound).cloned().collect();
    // Replicas share one spec, which is how the planner knows them to be alike.
    let mut relaxed = HashMap::new();
    for pod in &pods {
        let spec = relaxed.entry(Arc::as_ptr(&pod.spec)).or_insert_with(|| Arc::new(without_key(&pod.spec, key)));
        trial.snapshot.set_pod(Arc::new(Pod { spec: Arc::clone(spec), ..Pod::clone(pod) }));
    }
}

fn without_key(spec: &PodSpec, key: &str) -> PodSpec {
    let mut spec = spec.clone();
    spec.node_selector.remove(key);
    spec.affinity.node_affinity.required.take_if(|required| {
        // A term that had no other condition now admits every node.
        required.node_selector_terms.iter_mut().any(|term| {
            let before = term.match_expressions.len();
            term.match_expressions.retain(|expression| expression.key != key);
            before > 0 && term.match_expressions.is_empty() && term.match_fields.is_empty()
        })
    });
    spec
}

/// The plan without the requirement must beat both the nodes as they are and the plan with it. A plan that leaves pods
/// out is cheap for that reason, so it is compared only with one that leaves out as many.
fn compare(sandbox: &Sandbox, nodes: &[String], control: &Repacking, lifted: &Repacking) -> Outcome {
    let (now, left_out) = (sandbox.bill_with(&[]), lifted.plan.unschedulable.len());
    let saving = match control.plan.unschedulable.len() {
        same if same == left_out => control.bill.min(now) - lifted.bill,
        _ if left_out == 0 => now - lifted.bill,
        _ => 0.0,
    };
    let price: f64 = nodes.iter().filter_map(|name| sandbox.snapshot.node(name)).map(|it| sandbox.price_of(it)).sum();
    if saving <= price * PACKING_NOISE {
        return Outcome { is_complete: true, ..Outcome::default() };
    }
    Outcome { saving, is_complete: true, launched: lifted.plan.nodes.iter().map(offering_of).collect() }
}

impl Candidate {
    fn obstacles(&self) -> Vec<Obstacle> {
        let describe = |(owner, words): (&Owner, &String)| {
            let (kind, object) = match owner {
                Owner::Pool(name) => (ObstacleKind::PoolRequirement, format!("NodePool {name}")),
                Owner::Workload(workload) => (ObstacleKind::PodRequirement, workload.to_string()),
            };
            Obstacle { kind, object, detail: format!("requires {words}") }
        };
        self.owners.iter().map(describe).collect()
    }
}
