//! How long `provision` and `check` take. Each snapshot has been planned once before, so its pools are compiled.

mod scenarios;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use std::sync::Arc;

use divan::Bencher;
use support::Cluster;
use tenon_planner::{Snapshot, check, provision};

fn main() {
    divan::main();
}

fn solve(bencher: Bencher, cluster: &Cluster) {
    assert!(cluster.plan().unschedulable.is_empty());
    bencher.bench_local(|| provision(&cluster.snapshot, &cluster.options));
}

#[divan::bench(args = [2_000, 20_000], sample_count = 10)]
fn constrained(bencher: Bencher, pods: usize) {
    solve(bencher, &scenarios::constrained(pods));
}

#[divan::bench(args = [2_000, 20_000], sample_count = 10)]
fn karpenter_shape(bencher: Bencher, pods: usize) {
    solve(bencher, &scenarios::karpenter_shape(pods));
}

#[divan::bench(args = [1_000, 10_000, 100_000], sample_count = 5)]
fn no_two_alike(bencher: Bencher, pods: usize) {
    solve(bencher, &scenarios::no_two_alike(pods));
}

#[divan::bench(args = [2_000, 20_000], sample_count = 10)]
fn twenty_pools_and_5000_nodes(bencher: Bencher, pods: usize) {
    solve(bencher, &scenarios::large_cluster(pods));
}

#[divan::bench(sample_count = 100)]
fn one_pod_and_5000_nodes(bencher: Bencher) {
    solve(bencher, &scenarios::large_cluster(1));
}

/// The plan and its check, for 2,000 pods that ask for their GPUs in each way.
#[divan::bench(args = ["nvidia.com/gpu", "claims"], sample_count = 20)]
fn gpus(bencher: Bencher, way: &str) {
    let cluster = scenarios::gpu_pods(2_000, way == "claims");
    assert!(cluster.plan().unschedulable.is_empty());
    bencher.bench_local(|| cluster.plan());
}

/// The same on a new snapshot, which has yet to work out its offerings and to evaluate the selectors.
#[divan::bench(args = ["nvidia.com/gpu", "claims"], sample_count = 10)]
fn gpus_first_plan(bencher: Bencher, way: &str) {
    bencher.with_inputs(|| scenarios::gpu_pods(2_000, way == "claims")).bench_local_refs(|cluster| cluster.plan());
}

/// From objects that are already parsed.
#[divan::bench(sample_count = 3)]
fn building_a_snapshot_of_5000_nodes(bencher: Bencher) {
    let built = scenarios::large_cluster(1).snapshot;
    bencher.bench_local(|| {
        let mut snapshot = Snapshot::default();
        built.nodes().for_each(|node| snapshot.set_node(node.clone()));
        built.nodes().flat_map(|node| built.pods_on(&node.name)).for_each(|pod| snapshot.set_pod(Arc::clone(pod)));
        snapshot
    });
}

#[divan::bench(sample_count = 10)]
fn checking_20000_constrained_pods(bencher: Bencher) {
    let cluster = scenarios::constrained(20_000);
    let plan = cluster.plan();
    bencher.bench_local(|| check(&cluster.snapshot, &plan, &cluster.options));
}
