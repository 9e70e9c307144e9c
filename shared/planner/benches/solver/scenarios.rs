//! Seeded clusters of any size.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use tenon_api::k8s::Pod;
use tenon_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, NODE_POOL, ZONE};
use tenon_api::{CapacityType, InstanceTypes, Offering, Quantity};
use tenon_planner::{Managed, Pool, SnapshotNode};

use crate::support::devices::{EC2, exactly, from_template, gpus};
use crate::support::{
    Cluster, GPU, apart, machine, merged, near, parse, pool_of, pool_selling, requesting, requirement, requiring,
    spread, spreading,
};

const REGION_ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

fn general_pool(name: &str, rest: Value, types: &Arc<InstanceTypes>) -> Pool {
    let requirements = [
        requirement(ARCH, "In", &["amd64"]),
        requirement(CAPACITY_TYPE, "In", &["on-demand"]),
        requirement(ZONE, "In", &REGION_ZONES),
        requirement("karpenter.k8s.aws/instance-category", "In", &["c", "m", "r"]),
        requirement("karpenter.k8s.aws/instance-generation", "Gt", &["2"]),
    ];
    pool_of(name, merged(requiring(&requirements), rest), Arc::clone(types))
}

fn with_daemons(pools: Vec<Pool>) -> Cluster {
    let mut cluster = Cluster::with(pools);
    for (name, millicpus, mebibytes) in [("cni", 50, 64), ("proxy", 100, 64), ("logs", 100, 256)] {
        cluster.daemon_set(name, sized(millicpus, mebibytes, json!({})));
    }
    cluster
}

fn sized(millicpus: u32, mebibytes: u32, rest: Value) -> Value {
    requesting(json!({"cpu": format!("{millicpus}m"), "memory": format!("{mebibytes}Mi")}), rest)
}

fn any_size(rng: &mut Rng, rest: Value) -> Value {
    sized([100, 250, 500, 1000, 1500][rng.usize(..5)], [100, 256, 512, 1024, 2048, 4096][rng.usize(..6)], rest)
}

/// A fifth each: no rule, zone spread, host spread, zone affinity and host anti-affinity.
fn rule(index: usize, app: &str) -> Value {
    match index % 5 {
        0 => json!({}),
        1 => spread(ZONE, app, json!({})),
        2 => spread(HOSTNAME, app, json!({})),
        3 => near(ZONE, app),
        _ => apart(HOSTNAME, app),
    }
}

/// Deployments of 20 replicas, in seven groups for each rule.
pub fn constrained(pods: usize) -> Cluster {
    let (mut cluster, mut rng) = (with_daemons(vec![general_pool("default", json!({}), &EC2)]), Rng::with_seed(1));
    for index in 0..pods / 20 {
        let (name, group) = (format!("mixed{index}"), format!("g{}-{}", index % 5, rng.u8(..7)));
        let manifest = json!({"metadata": {"labels": {"name": name}}, "spec": any_size(&mut rng, rule(index, &group))});
        let template = cluster.template(&group, manifest);
        cluster.replicate(&template, &name, 20);
    }
    cluster
}

/// The input of Karpenter's solver benchmark: 400 made-up types, and pods drawn one by one. A spread selects one of
/// seven labels whatever the pod's own, and all the anti-affine pods shun each other, so each needs a node.
pub fn karpenter_shape(pods: usize) -> Cluster {
    let made_up = |cpus: u32| {
        let mut one = machine(&format!("type{cpus}"), cpus, 2 * cpus, f64::from(cpus) * (0.1 + 0.1 * 2.147), json!({}));
        one.capacity.set("pods", Quantity::from_units(10 * i64::from(cpus)));
        let reserved =
            [("cpu", Quantity::from_milli(100)), ("memory", Quantity::from_mebibytes(10)), ("pods", Quantity::ZERO)];
        one.allocatable = reserved.into_iter().map(|(name, amount)| (name, one.capacity.get(name) - amount)).collect();
        let spot: Vec<_> = one.offerings[..2]
            .iter()
            .map(|on_demand| Offering { capacity_type: CapacityType::Spot, ..on_demand.clone() })
            .collect();
        one.offerings.extend(spot);
        one
    };
    let limits = json!({"limits": {"cpu": "10M", "memory": "5Pi"}});
    let (mut cluster, mut rng) = (
        Cluster::with(vec![spreading(None, pool_selling("default", limits, (1..=400).map(made_up).collect()))]),
        Rng::with_seed(1),
    );
    for index in 0..pods {
        let mut label = |family: &str| format!("{family}{}", rng.u8(..7));
        let (own, selected) = match index % 5 {
            0..3 => (label("plain"), Some(label("plain"))),
            3 => (label("close"), None),
            _ => ("shy".to_owned(), None),
        };
        let template =
            cluster.template(&own, json!({"spec": any_size(&mut rng, rule(index, selected.as_ref().unwrap_or(&own)))}));
        cluster.replicate(&template, &format!("pod{index}"), 1);
    }
    cluster
}

/// As under a vertical autoscaler, on nodes of up to 32 CPUs.
pub fn no_two_alike(pods: usize) -> Cluster {
    let small = requiring(&[requirement("karpenter.k8s.aws/instance-cpu", "Lt", &["33"])]);
    let (mut cluster, mut rng) = (with_daemons(vec![general_pool("default", small, &EC2)]), Rng::with_seed(1));
    for index in 0..pods {
        cluster.deploy(&format!("unique{index}"), 1, sized(rng.u32(50..4000), rng.u32(64..12_000), json!({})));
    }
    cluster
}

/// Twenty teams have a pool each and 5,000 nodes between them, with 150,000 pods that leave a little room.
/// The pending pods are Deployments of 20 replicas, each with a rule of its own.
pub fn large_cluster(pending: usize) -> Cluster {
    let (types, team) = (Arc::clone(&EC2), |index: usize| format!("team{}", index % 20));
    let pools = (0..20).map(|index| general_pool(&team(index), json!({"weight": 1 + index % 4}), &types));
    let (mut cluster, mut rng) = (with_daemons(pools.collect()), Rng::with_seed(1));
    let running: Vec<Pod> = (0..1_500)
        .map(|index| cluster.template(&format!("old{index}"), json!({"spec": sized(480, 1_900, json!({}))})))
        .collect();
    for index in 0..5_000 {
        let (name, capacity) = (format!("node{index}"), json!({"cpu": rng.u32(15..17), "memory": "64Gi", "pods": 110}));
        for template in (0..30).map(|slot| &running[(index * 30 + slot) % running.len()]) {
            cluster.replicate(
                &Pod { node_name: Some(name.clone()), ..template.clone() },
                &format!("{}-{name}", template.key.name),
                1,
            );
        }
        cluster.snapshot.set_node(SnapshotNode {
            labels: parse(json!({HOSTNAME: name, NODE_POOL: team(index), ZONE: REGION_ZONES[index % 3]})),
            capacity: parse(capacity.clone()),
            allocatable: parse(capacity),
            managed: Some(Managed { pool: team(index), ..Managed::default() }),
            ready: true,
            name,
            ..SnapshotNode::default()
        });
    }
    for index in 0..pending.div_ceil(20) {
        let app = format!("new{index}");
        let rest = merged(rule(index + 1, &app), json!({"nodeSelector": {NODE_POOL: team(index / 5)}}));
        cluster.deploy(&app, pending.min(20), any_size(&mut rng, rest));
    }
    cluster
}

/// Deployments of 20 replicas that want one, two or four GPUs each, from a pool that sells every type. With claims,
/// each pod has one of its own, as it has in a cluster, and no two Deployments have the same selector.
pub fn gpu_pods(pods: usize, by_claims: bool) -> Cluster {
    const MEMORY: &str = "device.capacity['gpu.nvidia.com'].memory";
    let (mut cluster, mut rng) = (Cluster::with_devices(&[], json!({})), Rng::with_seed(1));
    for index in 0..pods / 20 {
        let (app, count) = (format!("train{index}"), [1, 1, 2, 4][index % 4]);
        if !by_claims {
            cluster.deploy(&app, 20, any_size(&mut rng, json!({"overhead": {GPU: count}})));
            continue;
        }
        let devices = exactly(gpus(count, &format!("{MEMORY}.compareTo(quantity('{}Mi')) >= 0", 1000 + index)));
        cluster.claim_template(&app, devices.clone());
        let spec = any_size(&mut rng, from_template(&app));
        for name in (0..20).map(|replica| format!("{app}-{replica}")) {
            cluster.claim(&name, devices.clone(), Value::Null);
            let status = json!({"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": name}]});
            let pod = cluster.template(&app, json!({"metadata": {"name": name}, "spec": spec, "status": status}));
            cluster.snapshot.set_pod(Arc::new(pod));
        }
    }
    cluster
}
