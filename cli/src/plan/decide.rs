//! The planner's decision, as a report.

use std::sync::Arc;

use tenon_api::k8s::Pod;
use tenon_planner::{Decision, Options, Snapshot, SnapshotNode};

use crate::progress::Progress;
use crate::report::{Builder, Report};
use crate::sources::Loaded;

pub fn decide(Loaded { mut snapshot, options, catalog, .. }: Loaded) -> anyhow::Result<Report> {
    let _progress = Progress::spinner("Planning");
    let mut builder = Builder::new(&snapshot, catalog.estimated).with_commitments(&snapshot, &options);
    let decision = add_launches(&mut snapshot, &options, &mut builder)?;
    for (node, notice) in &decision.asleep {
        builder.add_forced_removal(node, &format!("its NodePool has no nodes while {notice}"));
    }
    builder.add_disruption(&decision.disruption);
    Ok(builder.finish())
}

/// Replaces every node that a pool's could stand in for.
pub fn repack(Loaded { mut snapshot, options, catalog, foreign_nodes, .. }: Loaded) -> anyhow::Result<Report> {
    let _progress = Progress::spinner("Planning");
    let mut builder = Builder::new(&snapshot, catalog.estimated).with_commitments(&snapshot, &options);
    let is_worker = |node: &&SnapshotNode| {
        !foreign_nodes.contains(&node.name)
            && !node.labels.contains_key("node-role.kubernetes.io/control-plane")
            && node.labels.get("eks.amazonaws.com/compute-type").is_none_or(|kind| kind != "fargate")
    };
    let remove: Vec<String> = snapshot.nodes().filter(is_worker).map(|node| node.name.clone()).collect();
    for name in &remove {
        for pod in snapshot.pods_on(name).filter(|pod| pod.is_reschedulable()).cloned().collect::<Vec<_>>() {
            let unbound = Pod { node_name: None, unschedulable: true, deletion_timestamp: None, ..Pod::clone(&pod) };
            snapshot.set_pod(Arc::new(unbound));
        }
        snapshot.remove_node(name);
    }
    add_launches(&mut snapshot, &options, &mut builder)?;
    builder.remove_repacked(&remove);
    Ok(builder.finish())
}

pub fn add_launches(snapshot: &mut Snapshot, options: &Options, builder: &mut Builder) -> anyhow::Result<Decision> {
    let decision = tenon_planner::decide(snapshot, options, |plan| builder.add_plan(plan, &[]));
    if let Some(fault) = decision.faults.first() {
        anyhow::bail!("the plan fails its audit, which is a bug in Tenon: {}: {}", fault.node, fault.message);
    }
    Ok(decision)
}
