//! Carries plans out in a snapshot alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_api::k8s::{ObjectKey, OwnerReference, Pod, PodSpec, TaintEffect};
use tenon_planner::{Managed, Plan, PlannedNode, Snapshot, SnapshotNode};

use crate::plan::decide::add_launches;
use crate::report::{Builder, Report};
use crate::sources::Loaded;

/// Launches the nodes that `tenon plan` would for pending pods, requests and buffers, under the same names, and removes
/// none.
pub fn launch_as_planned(Loaded { snapshot, options, catalog, .. }: &mut Loaded) -> anyhow::Result<Report> {
    let mut builder = Builder::new(snapshot, catalog.estimated);
    let mut decision = add_launches(snapshot, options, &mut builder)?;
    let report = builder.finish();
    let mut names = report.nodes.iter().map(|node| node.name.clone());
    carry_out(snapshot, &decision.pods, &mut names);
    // The room of requests and buffers is idle.
    for plan in decision.requests.iter_mut().chain([&mut decision.buffers]) {
        plan.existing.clear();
        plan.nodes.iter_mut().for_each(|node| node.pods.clear());
        carry_out(snapshot, plan, &mut names);
    }
    let daemons = daemon_pods(snapshot);
    for node in &report.nodes {
        start_daemons(snapshot, &node.name, &daemons);
    }
    Ok(report)
}

/// The new nodes are Ready at once, and take their names from `names`.
pub fn carry_out(snapshot: &mut Snapshot, plan: &Plan, names: &mut impl Iterator<Item = String>) {
    for (planned, name) in plan.nodes.iter().zip(names) {
        snapshot.set_node(started(snapshot, planned, name.clone()));
        bind(snapshot, &planned.pods, &name);
    }
    plan.existing.iter().for_each(|to| bind(snapshot, &to.pods, &to.node));
}

/// The pods that are still on it go too.
pub fn remove_node(snapshot: &mut Snapshot, name: &str) {
    let keys: Vec<ObjectKey> = snapshot.pods_on(name).map(|pod| pod.key.clone()).collect();
    keys.iter().for_each(|key| snapshot.remove_pod(key));
    snapshot.remove_node(name);
}

fn started(snapshot: &Snapshot, planned: &PlannedNode, name: String) -> SnapshotNode {
    let own_pool = snapshot.pools().iter().filter(|pool| pool.object.metadata.name == planned.pool);
    let mut types = own_pool.flat_map(|pool| &pool.instance_types.types);
    let chosen = types.find(|known| known.name == planned.choice.offering.instance_type);
    let mut capacity = chosen.map_or(&planned.max_capacity, |known| &known.capacity).clone();
    planned.disk.inspect(|disk| capacity.set(tenon_api::resources::EPHEMERAL_STORAGE, disk.capacity()));
    SnapshotNode {
        capacity,
        ready: true,
        slots: Vec::new(),
        managed: Some(Managed { pool: planned.pool.clone(), ..Managed::default() }),
        ..snapshot.launching(planned, name)
    }
}

fn bind(snapshot: &mut Snapshot, pods: &[Arc<Pod>], node: &str) {
    for pod in pods {
        snapshot.set_pod(Arc::new(Pod { node_name: Some(node.to_owned()), unschedulable: false, ..Pod::clone(pod) }));
    }
}

/// The next pod of each DaemonSet. Its newest real pod shows what admission adds to the template.
fn daemon_pods(snapshot: &Snapshot) -> Vec<Pod> {
    let mut running: Vec<_> = snapshot.pods().filter(|pod| pod.is_daemon()).collect();
    running.sort_by_key(|pod| (pod.created_at, &pod.key.name));
    let owner_of = |pod: &Pod| pod.owner.as_ref().map(|owner| ObjectKey::new(&pod.key.namespace, &owner.name));
    let newest: BTreeMap<_, _> = running.into_iter().filter_map(|pod| Some((owner_of(pod)?, &pod.spec))).collect();
    let pods = snapshot.daemon_sets().map(|set| {
        let owner = OwnerReference { kind: "DaemonSet".to_owned(), name: set.key.name.clone(), ..Default::default() };
        let spec = PodSpec::clone(newest.get(&set.key).copied().unwrap_or(&set.template.spec));
        // A real pod's affinity names its own node.
        let spec = Arc::new(PodSpec { affinity: set.template.spec.affinity.clone(), ..spec });
        Pod { spec, owner: Some(Arc::new(owner)), unschedulable: false, ..set.template.clone() }
    });
    pods.collect()
}

fn start_daemons(snapshot: &mut Snapshot, name: &str, daemons: &[Pod]) {
    let Some(node) = snapshot.node(name) else { return };
    let suited: Vec<&Pod> = daemons.iter().filter(|pod| suits(&pod.spec, node)).collect();
    for pod in suited {
        let key = ObjectKey::new(&pod.key.namespace, &format!("{} on {name}", pod.key.name));
        snapshot.set_pod(Arc::new(Pod { key, node_name: Some(name.to_owned()), ..pod.clone() }));
    }
}

fn suits(spec: &PodSpec, node: &SnapshotNode) -> bool {
    let terms = spec.affinity.node_affinity.required.as_ref().map_or(&[][..], |it| &it.node_selector_terms);
    let meets_a_term = terms.iter().any(|term| {
        term.match_expressions.iter().all(|expression| expression.matches(&node.labels))
            && term.match_fields.iter().all(|field| field.operator.admits(&field.values, Some(&node.name)))
    });
    (terms.is_empty() || meets_a_term)
        && spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && node.taints.iter().all(|taint| taint.effect == TaintEffect::PreferNoSchedule || spec.tolerates(taint))
}
