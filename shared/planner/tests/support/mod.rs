//! Small clusters, written as the manifests that users write.

pub mod devices;

use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_api::k8s::{DaemonSetManifest, Interner, ObjectKey, Pod, PodManifest};
use tenon_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, SPREAD, ZONE};
use tenon_api::{InstanceType, InstanceTypes, Offering};
use tenon_planner::{Lifecycle, Managed, Options, Plan, PlannedNode, Pool, Snapshot, SnapshotNode, check, provision};

pub const GPU: &str = "nvidia.com/gpu";
pub const GPU_NAME: &str = "karpenter.k8s.aws/instance-gpu-name";
pub const GENERATION: &str = "karpenter.k8s.aws/instance-generation";
pub const ZONES: [&str; 3] = ["a", "b", "c"];

pub fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the test's manifest is valid")
}

/// Objects are merged key by key and lists are joined; anything else is replaced.
pub fn merged(mut base: Value, extra: Value) -> Value {
    match (&mut base, extra) {
        (Value::Object(base), Value::Object(extra)) => extra.into_iter().for_each(|(key, value)| {
            let old = base.remove(&key).unwrap_or_default();
            base.insert(key, merged(old, value));
        }),
        (Value::Array(base), Value::Array(extra)) => base.extend(extra),
        (_, extra) => return extra,
    }
    base
}

pub fn machine(name: &str, cpus: u32, gibibytes: u32, price: f64, labels: Value) -> InstanceType {
    let capacity: tenon_api::Resources = parse(json!({"cpu": cpus, "memory": format!("{gibibytes}Gi"), "pods": 110}));
    let offering = |zone: &str| Offering { zone: zone.to_owned(), price, available: true, ..Offering::default() };
    InstanceType {
        name: name.to_owned(),
        labels: parse(merged(json!({INSTANCE_TYPE: name, ARCH: "amd64"}), labels)),
        allocatable: capacity.clone(),
        capacity,
        offerings: ZONES.map(offering).into(),
        ..InstanceType::default()
    }
}

/// `c.N`, `m.N` and the arm64 `a.N` have N CPUs, all allocatable. `g.4` has a GPU. Larger is a little cheaper.
pub fn machines() -> Vec<InstanceType> {
    let families = [("c", 2, 0.04, "5", "amd64"), ("m", 4, 0.05, "6", "amd64"), ("a", 4, 0.06, "4", "arm64")];
    let mut all = Vec::new();
    for (family, memory, rate, generation, arch) in families {
        for cpus in [1, 2, 4, 8, 16] {
            let (name, price) = (format!("{family}.{cpus}"), rate * f64::from(cpus) + 0.001);
            all.push(machine(&name, cpus, cpus * memory, price, json!({GENERATION: generation, ARCH: arch})));
        }
    }
    let mut gpu = machine("g.4", 4, 16, 0.5, json!({GPU_NAME: "t4", GENERATION: "x"}));
    gpu.capacity.set(GPU, parse(json!(1)));
    all.push(InstanceType { allocatable: gpu.capacity.clone(), exotic: true, ..gpu });
    all
}

pub fn pool_of(name: &str, spec: Value, types: Arc<InstanceTypes>) -> Pool {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let spec = merged(json!({"template": {"spec": {"nodeClassRef": class, "requirements": []}}}), spec);
    Pool { object: parse(json!({"metadata": {"name": name}, "spec": spec})), instance_types: types, not_ready: None }
}

/// It does not spread services, so that a test shows the effect of its own rule alone.
pub fn pool_selling(name: &str, spec: Value, types: Vec<InstanceType>) -> Pool {
    spreading(Some("off"), pool_of(name, spec, Arc::new(InstanceTypes { types, ..InstanceTypes::default() })))
}

/// The pool with this `tenon.sh/spread`, or with the default.
pub fn spreading(setting: Option<&str>, mut pool: Pool) -> Pool {
    pool.object.metadata.annotations = setting.map(|value| (SPREAD.to_owned(), value.to_owned())).into_iter().collect();
    pool
}

pub fn pool(name: &str, spec: Value) -> Pool {
    pool_selling(name, spec, machines())
}

pub fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

/// Part of a pool's spec.
pub fn requiring(requirements: &[Value]) -> Value {
    json!({"template": {"spec": {"requirements": requirements}}})
}

/// A pod's spec.
pub fn requesting(requests: Value, rest: Value) -> Value {
    merged(json!({"containers": [{"name": "main", "resources": {"requests": requests}}]}), rest)
}

pub fn cpu(amount: &str, rest: Value) -> Value {
    requesting(json!({"cpu": amount}), rest)
}

pub fn selector(app: &str) -> Value {
    json!({"matchLabels": {"app": app}})
}

pub fn spread(key: &str, app: &str, rest: Value) -> Value {
    let base =
        json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector(app)});
    json!({"topologySpreadConstraints": [merged(base, rest)]})
}

pub fn required(affinity_type: &str, terms: Value) -> Value {
    json!({"affinity": {affinity_type: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
}

pub fn near(key: &str, app: &str) -> Value {
    required("podAffinity", json!([{"topologyKey": key, "labelSelector": selector(app)}]))
}

pub fn apart(key: &str, app: &str) -> Value {
    required("podAntiAffinity", json!([{"topologyKey": key, "labelSelector": selector(app)}]))
}

#[derive(Debug)]
pub struct Cluster {
    pub snapshot: Snapshot,
    pub options: Options,
    pub interner: Interner,
}

impl Cluster {
    pub fn with(pools: Vec<Pool>) -> Self {
        let now = Timestamp::from_second(1_800_000_000).expect("the time is in range");
        let mut cluster =
            Self { snapshot: Snapshot::default(), options: Options::at(now), interner: Interner::default() };
        cluster.snapshot.set_pools(pools);
        cluster
    }

    /// A pod of a ReplicaSet, labelled `app`, that the scheduler has found no node for.
    pub fn template(&mut self, app: &str, manifest: Value) -> Pod {
        let base = json!({
            "metadata": {
                "name": app, "namespace": "default", "labels": {"app": app},
                "ownerReferences": [{"kind": "ReplicaSet", "name": app, "controller": true}],
            },
            "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
        });
        parse::<PodManifest>(merged(base, manifest)).into_pod(&mut self.interner)
    }

    pub fn replicate(&mut self, template: &Pod, name: &str, replicas: usize) {
        for index in 0..replicas {
            let key = ObjectKey::new(&template.key.namespace, &format!("{name}-{index}"));
            self.snapshot.set_pod(Arc::new(Pod { key, ..template.clone() }));
        }
    }

    pub fn deploy(&mut self, app: &str, replicas: usize, spec: Value) {
        let template = self.template(app, json!({"spec": spec}));
        self.replicate(&template, app, replicas);
    }

    pub fn daemon_set(&mut self, name: &str, spec: Value) {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec});
        let manifest = json!({"metadata": {"name": name, "namespace": "default"}, "spec": {"template": template}});
        self.snapshot.set_daemon_set(parse::<DaemonSetManifest>(manifest).into_daemon_set(&mut self.interner));
    }

    /// The plan, which the checker must accept.
    #[track_caller]
    pub fn plan(&self) -> Plan {
        let plan = provision(&self.snapshot, &self.options);
        assert_eq!(check(&self.snapshot, &plan, &self.options), []);
        plan
    }

    /// Adds a planned node as it is once EC2 has accepted its choice.
    pub fn launch(&mut self, planned: &PlannedNode) -> SnapshotNode {
        let bought = &planned.choice.offering;
        let pool = self
            .snapshot
            .pools()
            .iter()
            .find(|pool| pool.object.metadata.name == planned.pool)
            .expect("the pool exists");
        let machine =
            pool.instance_types.types.iter().find(|one| one.name == bought.instance_type).expect("the type exists");
        let own =
            [(ZONE, bought.zone.as_str()), (CAPACITY_TYPE, bought.capacity_type.as_str()), (HOSTNAME, &planned.name)];
        let own = own.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let node = SnapshotNode {
            name: planned.name.clone(),
            labels: machine.labels.clone().into_iter().chain(planned.labels.clone()).chain(own).collect(),
            taints: pool.object.spec.template.spec.taints.clone(),
            capacity: planned.max_capacity.clone(),
            allocatable: planned.allocatable.clone(),
            held: planned.hold,
            slots: planned.slots.clone(),
            managed: Some(Managed { pool: planned.pool.clone(), lifecycle: Lifecycle::Starting, ..Managed::default() }),
            ..SnapshotNode::default()
        };
        self.snapshot.set_node(node.clone());
        node
    }

    /// Makes a launched node Ready, and puts these pods on it.
    pub fn settle(&mut self, mut node: SnapshotNode, pods: &[Arc<Pod>]) {
        for pod in pods {
            self.snapshot.set_pod(Arc::new(Pod { node_name: Some(node.name.clone()), ..Pod::clone(pod) }));
        }
        (node.ready, node.held) = (true, false);
        if let Some(managed) = &mut node.managed {
            managed.lifecycle = Lifecycle::Initialized;
        }
        self.snapshot.set_node(node);
    }
}

pub fn price(plan: &Plan) -> f64 {
    plan.nodes.iter().map(|node| node.choice.price).sum()
}
