//! The objects that a user applies.

use serde_json::{Value, json};
use tenon_api::gpu_sharing::GpuSharing;
use tenon_api::k8s::{ObjectKey, Taint, TaintEffect};
use tenon_api::{Labels, labels};
use tenon_engine::ports::object::Kind;

use crate::catalog::{CLUSTER, TYPES, ZONES};
use crate::clock::seconds;
use crate::kubernetes::api::merge;
use crate::kubernetes::workloads::ReplicaSet;
use crate::plugins::GpuSetup;
use crate::world::World;

/// The name of the pool and of its class.
pub const POOL: &str = "default";

/// A pod with this label takes all of its grace period to exit.
pub const SLOW_EXIT: &str = "simulator.tenon.sh/slow-exit";

pub const PLUGIN_CONFIG: &str = "nvidia.com/device-plugin.config";

pub const CSI_DRIVER: &str = "ebs.csi.aws.com";

/// An agent removes it from each node soon after the node has joined.
pub fn startup_taint() -> Taint {
    Taint::new("example.com/agent-not-ready", TaintEffect::NoSchedule)
}

pub fn class_reference() -> Value {
    json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": POOL})
}

pub fn capacity_types(values: &[&str]) -> Value {
    json!([{"key": labels::CAPACITY_TYPE, "operator": "In", "values": values}])
}

/// A pod template, with a merge patch applied.
pub fn pod(millicpus: u32, patch: &Value) -> Value {
    let requests = json!({"cpu": format!("{millicpus}m"), "memory": "256Mi"});
    let mut pod =
        json!({"metadata": {}, "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}});
    merge(&mut pod, patch);
    pod
}

/// A patch for [`pod`] that gives it a claim of its own from this template.
pub fn claiming(template: &str) -> Value {
    json!({"spec": {"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": template}]}})
}

/// A pod template that also requests ephemeral storage.
pub fn pod_with_storage(millicpus: u32, gib: u32) -> Value {
    let mut pod = pod(millicpus, &json!({}));
    pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = json!(format!("{gib}Gi"));
    pod
}

impl World {
    /// One class, and one on-demand pool that removes only empty nodes.
    pub fn install(&mut self) {
        self.startup_taints = vec![startup_taint()];
        self.api.apply(Kind::Namespace, &json!({"metadata": {"name": "default"}}));
        self.add_class(POOL, &json!({}));
        self.add_pool(POOL, POOL, &json!({}));
    }

    /// A class like the first, with a merge patch applied to its spec.
    pub fn add_class(&mut self, name: &str, patch: &Value) {
        let mut spec = json!({
            "role": "node",
            "amiFamily": "AL2023",
            "amiSelectorTerms": [{"name": "node-*"}],
            "subnetSelectorTerms": [{"tags": {"cluster": CLUSTER}}],
            "securityGroupSelectorTerms": [{"tags": {"cluster": CLUSTER}}],
        });
        merge(&mut spec, patch);
        self.api.apply(Kind::NodeClass, &json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// A pool like the first, with a merge patch applied to its spec.
    pub fn add_pool(&mut self, name: &str, class: &str, patch: &Value) {
        self.note(format_args!("the pool {name} is made with {patch}"));
        let mut spec = json!({
            "template": {"spec": {"nodeClassRef": class_reference(), "requirements": capacity_types(&["on-demand"])}},
            "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "30s", "budgets": [{"nodes": "1"}]},
        });
        spec["template"]["spec"]["nodeClassRef"]["name"] = json!(class);
        merge(&mut spec, patch);
        self.api.apply(Kind::NodePool, &json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// A class whose user data is within EC2's 16 KiB until [`Self::bloat_labels`] adds to it.
    pub fn add_bulky_class(&mut self, name: &str) {
        self.add_class(name, &json!({"userData": format!("#!/bin/bash\n#{}", "x".repeat(9000))}));
    }

    /// Gives the pool so many labels that no launch with a bulky class can be prepared, or takes them off again.
    pub fn bloat_labels(&mut self, pool: &str, is_bloated: bool) {
        self.note(format_args!("the labels of {pool} are bloated: {is_bloated}"));
        let label = |number| (format!("{number:k>55}"), json!(is_bloated.then(|| "v".repeat(60))));
        let labels: Value = (0..70).map(label).collect();
        self.api.edit(Kind::NodePool, pool, &json!({"spec": {"template": {"metadata": {"labels": labels}}}}));
        if is_bloated {
            self.evidence.broken_pools.insert(pool.to_owned());
        } else {
            self.evidence.broken_pools.remove(pool);
        }
    }

    pub fn set_sleep(&mut self, pool: &str, is_asleep: bool) {
        self.note(format_args!("{pool} is asleep: {is_asleep}"));
        let sleep = is_asleep.then(|| json!({"schedule": "* * * * *", "duration": "1h"}).to_string());
        self.api.edit(Kind::NodePool, pool, &json!({"metadata": {"annotations": {labels::SLEEP: sleep}}}));
    }

    /// A claim whose volume is made in the zone of its first pod.
    pub fn add_volume_claim(&mut self, name: &str) {
        let class = json!({"metadata": {"name": "gp3"}, "provisioner": CSI_DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
        self.api.apply(Kind::StorageClass, &class);
        let spec = json!({"storageClassName": "gp3", "accessModes": ["ReadWriteOnce"]});
        self.api.apply(
            Kind::PersistentVolumeClaim,
            &json!({"metadata": {"name": name, "namespace": "default"}, "spec": spec}),
        );
    }

    /// The class `gpu` of NVIDIA's DRA driver, which backs `nvidia.com/gpu`, and a template `gpu` for one of them.
    pub fn install_gpu_driver(&mut self) {
        let selectors = json!([{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]);
        let spec = json!({"selectors": selectors, "extendedResourceName": "nvidia.com/gpu"});
        self.api.apply(Kind::DeviceClass, &json!({"metadata": {"name": "gpu"}, "spec": spec}));
        self.add_claim_template("gpu", &json!({"deviceClassName": "gpu"}));
    }

    /// A template with one request, which has these terms.
    pub fn add_claim_template(&mut self, name: &str, exactly: &Value) {
        let spec = json!({"spec": {"devices": {"requests": [{"name": "main", "exactly": exactly}]}}});
        let template = json!({"metadata": {"name": name, "namespace": "default"}, "spec": spec});
        self.api.apply(Kind::ResourceClaimTemplate, &template);
    }

    /// Another cluster's instance, which has joined this one and has a NodeClaim in it.
    pub fn add_stranger(&mut self) -> String {
        let tags = [(labels::CLUSTER_TAG, "other"), (labels::CLAIM_TAG, "stranger"), (labels::NODE_POOL, "other")];
        let tags = Labels::from(tags.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let id = self.run_instance(TYPES[0].0, ZONES[0], tags);
        let claim = json!({
            "metadata": {"name": "stranger"},
            "spec": {"nodeClassRef": class_reference(), "requirements": []},
            "status": {"providerID": format!("aws:///{}/{id}", ZONES[0])},
        });
        self.api.apply(Kind::NodeClaim, &claim);
        id
    }

    pub fn edit_pool(&mut self, spec: &Value) {
        self.note(format_args!("the pool gets {spec}"));
        self.api.edit(Kind::NodePool, POOL, &json!({"spec": spec}));
    }

    pub fn annotate_pool(&mut self, key: &str, value: Option<&str>) {
        self.api.edit(Kind::NodePool, POOL, &json!({"metadata": {"annotations": {key: value}}}));
    }

    /// A configuration of NVIDIA's software, for the nodes whose [`PLUGIN_CONFIG`] has this name. It is given as the
    /// annotations that would declare it.
    pub fn configure_gpus(&mut self, name: &str, annotations: &Value) {
        self.note(format_args!("the GPU configuration {name} is {annotations}"));
        let annotations = serde_json::from_value(annotations.clone()).unwrap_or_default();
        let sharing = GpuSharing::declared_in(&annotations).ok().flatten().unwrap_or_default();
        let label = (PLUGIN_CONFIG.to_owned(), name.to_owned());
        self.plugins.gpu_setups.retain(|setup| setup.label != label);
        self.plugins.gpu_setups.push(GpuSetup { label, sharing, delay: seconds(45), has_feature_discovery: true });
        self.stir();
    }

    pub fn annotate_class(&mut self, key: &str, value: &str) {
        self.api.edit(Kind::NodeClass, POOL, &json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn cap_pool(&mut self, dollars: Option<&str>) {
        self.annotate_pool(labels::MAX_PRICE, dollars);
    }

    pub fn set_spread(&mut self, value: Option<&str>) {
        self.annotate_pool(labels::SPREAD, value);
    }

    /// Patches the spec of the pool's template.
    pub fn edit_template(&mut self, spec: &Value) {
        self.edit_pool(&json!({"template": {"spec": spec}}));
    }

    pub fn deploy(&mut self, name: &str, replicas: usize, mut template: Value) {
        self.note(format_args!("{name} is deployed as {template}"));
        template["metadata"]["labels"]["app"] = json!(name);
        let set = ReplicaSet { key: ObjectKey::new("default", name), replicas, template, deployment: None };
        self.workloads.replica_sets.insert(name.to_owned(), set);
        self.scale(name, replicas);
    }

    pub fn scale(&mut self, name: &str, replicas: usize) {
        self.note(format_args!("{name} wants {replicas} pods"));
        self.workloads.replica_sets.entry(name.to_owned()).and_modify(|set| set.replicas = replicas);
        self.stir_workload(name);
    }

    /// Configures kube-scheduler before any pod exists. Tenon is given the constraints, and reads the scoring from EKS.
    pub fn configure_scheduler(&mut self, config: tenon_api::SchedulerConfig) {
        self.note(format_args!("the scheduler has {config:?}"));
        self.functions.settings.scheduler.default_constraints.clone_from(&config.default_constraints);
        self.api.scheduler = config;
    }

    pub fn add_service(&mut self, name: &str, selector: &Value) {
        let service = json!({"metadata": {"name": name, "namespace": "default"}, "spec": {"selector": selector}});
        self.api.apply(Kind::Service, &service);
    }

    pub fn protect(&mut self, name: &str, most_unavailable: u32) {
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "maxUnavailable": most_unavailable});
        let budget = json!({"metadata": {"name": name, "namespace": "default"}, "spec": spec});
        self.api.apply(Kind::PodDisruptionBudget, &budget);
    }

    pub fn deploy_daemon(&mut self, name: &str, template: &Value) {
        let mut set = json!({"metadata": {"name": name, "namespace": "default"}, "spec": {"template": template}});
        set["spec"]["template"]["metadata"]["labels"]["app"] = json!(name);
        self.api.apply(Kind::DaemonSet, &set);
    }

    pub fn set_budget(&mut self, nodes: &str) {
        self.edit_pool(&json!({"disruption": {"budgets": [{"nodes": nodes}]}}));
    }

    pub fn relabel_pool(&mut self, edition: Option<&str>) {
        self.edit_pool(&json!({"template": {"metadata": {"labels": {"edition": edition}}}}));
    }

    pub fn mark_do_not_disrupt(&mut self, kind: Kind, name: &str) {
        self.api.edit(kind, name, &json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}));
    }

    /// As a bind that the scheduler had begun.
    pub fn land_pod_on(&mut self, node: &str) {
        let late = json!({"metadata": {"name": "late", "namespace": "default"}, "spec": {"nodeName": node}});
        self.api.apply(Kind::Pod, &pod(100, &late));
    }
}
