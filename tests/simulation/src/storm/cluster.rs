//! The pools, classes and workloads that a seed starts with. Each feature is in a minority of runs, and they mix freely.

use serde_json::{Value, json};
use tenon_api::labels;
use tenon_engine::ports::object::Kind;
use tenon_simulator::catalog::{TYPES, ZONES};
use tenon_simulator::clock::{minutes, seconds};
use tenon_simulator::ec2::Boot;
use tenon_simulator::kubernetes::api::merge;
use tenon_simulator::manifests::{PLUGIN_CONFIG, POOL, SLOW_EXIT, capacity_types, claiming, pod, startup_taint};
use tenon_simulator::world::World;

/// It outweighs the default pool, and has a class of its own.
pub const HEAVY_POOL: &str = "heavy";
pub const STATIC_POOL: &str = "static";
/// Only the workload of its name tolerates its taint.
const BATCH_POOL: &str = "batch";
/// Every object of the other controller has this name.
const FOREIGN: &str = "auto-mode";

type Feature = fn(&mut World);

pub fn own_pools(world: &World) -> Vec<String> {
    world.api.list(Kind::NodePool).map(|(name, _)| name.clone()).filter(|name| name != FOREIGN).collect()
}

pub fn draw(world: &mut World) {
    draw_default_pool(world);
    let count = world.random.cluster.pick([1, 2, 3]);
    for name in &["web", "api", "jobs"][..count] {
        draw_workload(world, name, json!({}));
    }
    let features: [(f64, Feature); 9] = [
        (0.35, add_heavy_pool),
        (0.2, add_batch_pool),
        (0.15, add_static_pool),
        (0.3, |world| world.add_class("unused", &json!({}))),
        (0.3, add_daemon_set),
        (0.15, add_buffer),
        (0.2, add_overlay),
        (0.2, add_foreign_objects),
        (0.3, |world| drop(world.add_stranger())),
    ];
    for (share, add) in features {
        if world.random.cluster.chance(share) {
            add(world);
        }
    }
    let random = &mut world.random.cluster;
    let talos = Boot::Talos { provider_id_after: random.pick([None, Some(seconds(45))]) };
    world.ec2.boot = random.pick([Boot::Eks, Boot::Eks, Boot::Eks, talos]);
    world.ec2.lag = random.pick([seconds(1), seconds(20), minutes(2)]);
    if world.random.cluster.chance(0.15) {
        add_commitments(world);
    }
    if world.random.cluster.chance(0.15) {
        add_device_workload(world);
    }
    if world.random.cluster.chance(0.15) {
        configure_scheduler(world);
    }
    if world.random.cluster.chance(0.15) {
        add_shared_gpu_pool(world);
    }
}

/// Its pods get a GPU each, by a claim or by the extended resource that the class backs.
fn add_device_workload(world: &mut World) {
    world.install_gpu_driver();
    world.device_drivers.delay = Some(seconds(world.random.cluster.pick([0, 20, 200])));
    let limits = json!({"spec": {"overhead": {"nvidia.com/gpu": 1}}});
    let patch = if world.random.cluster.chance(0.7) { claiming("gpu") } else { limits };
    draw_workload(world, "render", patch);
}

fn configure_scheduler(world: &mut World) {
    // Replicas that must share a zone could not also be spread over zones.
    let mut templates = world.workloads.replica_sets.values().map(|set| &set.template);
    let shares_a_zone = templates.any(|template| template["spec"]["affinity"]["podAffinity"].is_object());
    let key = if shares_a_zone { labels::HOSTNAME } else { labels::ZONE };
    let random = &mut world.random.cluster;
    let constraint = json!({
        "topologyKey": random.pick([key, labels::HOSTNAME]), "maxSkew": 1,
        "whenUnsatisfiable": random.pick(["DoNotSchedule", "DoNotSchedule", "ScheduleAnyway"]),
    });
    let config = json!({
        "podTopologySpread": random.chance(0.7).then(|| json!({"defaultConstraints": [constraint]})),
        "nodeResourcesFit": {"scoringStrategy": {"type": random.pick(["MostAllocated", "LeastAllocated"])}},
    });
    world.configure_scheduler(config.to_string().parse().expect("the configuration is valid"));
}

fn add_commitments(world: &mut World) {
    let (random, now) = (&mut world.random.cluster, world.api.now);
    let reservation = json!({
        "name": "reservation", "kind": "ReservedInstances", "instanceType": "c5.large", "pricePerHour": 0.1,
        "count": random.pick([1, 3]), "zone": random.pick([None, Some(ZONES[1])]),
        "expires": now + minutes(random.pick([5, 100_000])),
    });
    let plan = json!({
        "name": "plan", "kind": "ComputeSavingsPlan", "discountPercent": 30,
        "pricePerHour": random.pick([0.01, 0.1]), "expires": now + minutes(100_000),
    });
    let declared = json!([reservation, plan]);
    world.note(format_args!("the commitments are {declared}"));
    world.functions.settings.commitments = serde_json::from_value(declared).expect("the commitments are valid");
}

fn draw_disruption(world: &mut World) -> Value {
    let random = &mut world.random.cluster;
    json!({
        "consolidationPolicy": random.pick(["WhenEmpty", "WhenEmptyOrUnderutilized", "WhenEmptyOrUnderutilized"]),
        "consolidateAfter": random.pick(["0s", "30s", "2m"]),
        "budgets": [{"nodes": random.pick(["1", "1", "2"])}],
    })
}

fn draw_default_pool(world: &mut World) {
    let disruption = draw_disruption(world);
    let random = &mut world.random.cluster;
    let template = json!({
        "requirements": capacity_types(random.pick([&["on-demand"], &["spot", "on-demand"]])),
        "terminationGracePeriod": random.pick([None, None, Some("2m")]),
        "expireAfter": random.pick(["Never", "Never", "Never", "6m"]),
        "startupTaints": random.chance(0.25).then(|| [startup_taint()]),
    });
    let limits = random.pick([None, Some("4"), Some("8"), Some("12")]).map(|cpus| json!({"cpu": cpus}));
    let (cap, spread) = (random.chance(0.2).then_some("0.3"), random.pick([None, None, Some("nodes"), Some("off")]));
    world.note(format_args!("the pool's cap is {cap:?}, and its spread {spread:?}"));
    world.edit_pool(&json!({"disruption": disruption, "limits": limits, "template": {"spec": template}}));
    world.cap_pool(cap);
    world.set_spread(spread);
}

fn draw_workload(world: &mut World, name: &str, mut patch: Value) {
    let random = &mut world.random.cluster;
    let (replicas, millicpus) = (random.pick([1, 2, 3]), random.pick([400, 900, 1500, 3000]));
    let (is_slow, has_budget) = (random.chance(0.33), random.chance(0.5));
    let own_pods = json!({"matchLabels": {"app": name}});
    let spread = |key: &str| {
        let constraint =
            json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own_pods});
        json!({"spec": {"topologySpreadConstraints": [constraint]}})
    };
    let affinity = |field: &str, key: &str| {
        let terms = json!([{"topologyKey": key, "labelSelector": own_pods}]);
        json!({"spec": {"affinity": {field: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}})
    };
    let rule = match random.0.u8(..14) {
        0 | 1 => spread(labels::ZONE),
        2 => spread(labels::HOSTNAME),
        3 => affinity("podAntiAffinity", labels::HOSTNAME),
        4 => affinity("podAffinity", labels::ZONE),
        5 => json!({"spec": {"nodeSelector": {labels::ZONE: random.pick(ZONES)}}}),
        6 => json!({"metadata": {"labels": {labels::POD_TEMPLATE_HASH: "abc"}, "annotations": {labels::SURGE: "2m"}}}),
        7 => {
            world.add_volume_claim(name);
            json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}})
        }
        _ => json!({}),
    };
    merge(&mut patch, &rule);
    if is_slow {
        merge(&mut patch, &json!({"metadata": {"labels": {SLOW_EXIT: "true"}}}));
    }
    world.deploy(name, replicas.min(most_replicas(world, name)), pod(millicpus, &patch));
    if has_budget {
        world.protect(name, 1);
    }
}

/// A workload that has a volume has it alone.
pub fn most_replicas(world: &World, workload: &str) -> usize {
    if world.api.get(Kind::PersistentVolumeClaim, workload).is_some() { 1 } else { 5 }
}

fn add_heavy_pool(world: &mut World) {
    let limits = world.random.cluster.pick([None, Some("2"), Some("4")]).map(|cpus| json!({"cpu": cpus}));
    let disruption = draw_disruption(world);
    world.add_bulky_class(HEAVY_POOL);
    world.add_pool(HEAVY_POOL, HEAVY_POOL, &json!({"weight": 50, "limits": limits, "disruption": disruption}));
}

fn add_batch_pool(world: &mut World) {
    let spec = json!({"taints": [{"key": "team", "value": BATCH_POOL, "effect": "NoSchedule"}]});
    let template = json!({"metadata": {"labels": {"team": BATCH_POOL}}, "spec": spec});
    let disruption = draw_disruption(world);
    world.add_pool(BATCH_POOL, POOL, &json!({"template": template, "disruption": disruption}));
    let spec = json!({"nodeSelector": {"team": BATCH_POOL}, "tolerations": [{"key": "team", "operator": "Exists"}]});
    draw_workload(world, BATCH_POOL, json!({"spec": spec}));
}

/// Only the workload of its name comes here, and each of its pods wants a share of a GPU.
fn add_shared_gpu_pool(world: &mut World) {
    const NAME: &str = "shared-gpus";
    let (replicas, is_renamed) = (world.random.cluster.pick(["2", "4"]), world.random.cluster.chance(0.5));
    let sharing = json!({labels::GPU_REPLICAS: replicas, labels::GPU_RENAME: is_renamed.to_string()});
    let spec = json!({"taints": [{"key": NAME, "effect": "NoSchedule"}]});
    let template = json!({"metadata": {"labels": {PLUGIN_CONFIG: NAME}}, "spec": spec});
    let disruption = draw_disruption(world);
    world.add_pool(NAME, POOL, &json!({"template": template, "disruption": disruption}));
    world.api.edit(Kind::NodePool, NAME, &json!({"metadata": {"annotations": sharing}}));
    world.configure_gpus(NAME, &sharing);
    let resource = if is_renamed { "nvidia.com/gpu.shared" } else { "nvidia.com/gpu" };
    let spec = json!({
        "containers": [{"name": "main", "resources": {"requests": {"cpu": "400m", resource: "1"}}}],
        "nodeSelector": {PLUGIN_CONFIG: NAME},
        "tolerations": [{"key": NAME, "operator": "Exists"}],
    });
    draw_workload(world, NAME, json!({"spec": spec}));
}

fn add_static_pool(world: &mut World) {
    let replicas = world.random.cluster.pick([1, 2]);
    world.add_pool(STATIC_POOL, POOL, &json!({"replicas": replicas}));
}

fn add_daemon_set(world: &mut World) {
    let tolerations = world.random.cluster.chance(0.5).then(|| json!([{"operator": "Exists"}]));
    world.note(format_args!("a DaemonSet tolerates {tolerations:?}"));
    world.deploy_daemon("agent", &pod(100, &json!({"spec": {"tolerations": tolerations}})));
}

fn add_buffer(world: &mut World) {
    let source = json!({"apiGroup": "apps", "kind": "ReplicaSet", "name": "web"});
    let spec = json!({"scalableRef": source, "replicas": world.random.cluster.pick([1, 2])});
    world.note(format_args!("a buffer is made with {spec}"));
    world
        .api
        .apply(Kind::CapacityBuffer, &json!({"metadata": {"name": "spare", "namespace": "default"}, "spec": spec}));
}

fn add_overlay(world: &mut World) {
    let instance_type = world.random.cluster.pick([TYPES[0].0, TYPES[1].0]);
    let requirements = json!([{"key": labels::INSTANCE_TYPE, "operator": "In", "values": [instance_type]}]);
    let spec = json!({"requirements": requirements, "priceAdjustment": "+30%"});
    world.note(format_args!("an overlay is made with {spec}"));
    world.api.apply(Kind::NodeOverlay, &json!({"metadata": {"name": "markup"}, "spec": spec}));
    world.evidence.highest_price_markup = 0.3;
}

/// EKS Auto Mode's pool, with a claim and a silent Node whose instance EC2 does not show to Tenon.
fn add_foreign_objects(world: &mut World) {
    world.note("another controller has a pool, a claim and a Node");
    let provider_id = format!("aws:///{}/i-hidden", ZONES[0]);
    let class = json!({"group": "eks.amazonaws.com", "kind": "NodeClass", "name": POOL});
    let spec = json!({"nodeClassRef": class, "requirements": []});
    let metadata =
        json!({"name": FOREIGN, "labels": {labels::NODE_POOL: FOREIGN}, "finalizers": [labels::TERMINATION_FINALIZER]});
    let silent = json!({"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": world.now}]});
    let objects = [
        (Kind::NodePool, json!({"metadata": {"name": FOREIGN}, "spec": {"weight": 100, "template": {"spec": spec}}})),
        (Kind::NodeClaim, json!({"metadata": metadata, "spec": spec, "status": {"providerID": provider_id}})),
        (Kind::Node, json!({"metadata": metadata, "spec": {"providerID": provider_id}, "status": silent})),
    ];
    for (kind, object) in objects {
        world.api.apply(kind, &object);
        world.evidence.foreign_objects.push((kind, FOREIGN.to_owned()));
    }
}
