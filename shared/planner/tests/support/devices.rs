//! Clusters that sell EC2's real GPU types, and the objects of dynamic resource allocation.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tenon_api::labels::CAPACITY_TYPE;
use tenon_api::{EC2NodeClass, InstanceTypes};
use tenon_machines::{Catalog, Estimates, ResolvedClass, instance_types};

use super::{Cluster, merged, parse, pool_of, requirement, requiring, spreading};

/// The instance types of us-east-1.
pub static EC2: LazyLock<Arc<InstanceTypes>> = LazyLock::new(|| {
    let terms = json!([{"tags": {"Name": "any"}}]);
    let spec = json!({
        "role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms,
    });
    let class: EC2NodeClass = parse(json!({"metadata": {"name": "default"}, "spec": spec}));
    let catalog = Catalog::builtin("us-east-1").expect("the region is built in");
    Arc::new(instance_types(&class, &ResolvedClass::offline(&class, &catalog), &catalog, &Estimates::default()))
});

pub fn cel(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

/// The terms of a request for GPUs. `condition` is about `gpu`, the attributes of one.
pub fn gpus(count: u32, condition: &str) -> Value {
    let expression = format!("cel.bind(gpu, device.attributes['gpu.nvidia.com'], {condition})");
    json!({"deviceClassName": "gpu", "count": count, "selectors": cel(&expression)})
}

/// A claim's `devices`, with one request.
pub fn exactly(terms: Value) -> Value {
    json!({"requests": [{"name": "main", "exactly": terms}]})
}

/// Part of a pod's spec.
pub fn from_template(name: &str) -> Value {
    json!({"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}]})
}

impl Cluster {
    /// One on-demand pool that sells these families, or all, and the classes `gpu`, `efa` and `fpga`.
    pub fn with_devices(families: &[&str], spec: Value) -> Self {
        let mut requirements = vec![requirement(CAPACITY_TYPE, "In", &["on-demand"])];
        if !families.is_empty() {
            requirements.push(requirement("karpenter.k8s.aws/instance-family", "In", families));
        }
        let pool = pool_of("default", merged(requiring(&requirements), spec), Arc::clone(&EC2));
        let mut cluster = Self::with(vec![spreading(Some("off"), pool)]);
        for (name, driver) in [("gpu", "gpu.nvidia.com"), ("efa", "dra.net"), ("fpga", "fpga.example.com")] {
            let spec = json!({"selectors": cel(&format!("device.driver == '{driver}'"))});
            cluster.snapshot.set_device_class(parse(json!({"metadata": {"name": name}, "spec": spec})));
        }
        cluster
    }

    pub fn claim_template(&mut self, name: &str, devices: Value) {
        let template =
            json!({"metadata": {"name": name, "namespace": "default"}, "spec": {"spec": {"devices": devices}}});
        self.snapshot.set_resource_claim_template(parse(template));
    }

    pub fn claim(&mut self, name: &str, devices: Value, allocation: Value) {
        let metadata = json!({"name": name, "namespace": "default"});
        let claim = json!({"metadata": metadata, "spec": {"devices": devices}, "status": {"allocation": allocation}});
        self.snapshot.set_resource_claim(parse(claim));
    }
}
