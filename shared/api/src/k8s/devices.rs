//! The objects of dynamic resource allocation, `resource.k8s.io/v1`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{NodeSelector, ObjectMeta, Operator, Toleration};
use crate::Quantity;

/// Declares a struct whose fields all default and are spelled in camel case.
macro_rules! partial {
    ($(#[$about:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$attribute])* pub $field: $type),* }
    };
}

/// Quantities by the name of a capacity or a counter.
pub type Amounts = BTreeMap<String, Quantity>;

/// The fields of an object that Tenon does not know, with their values.
pub type UnknownFields = BTreeMap<String, serde_json::Value>;

partial!(
    /// An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`.
    #[derive(Eq, Hash)]
    PodResourceClaim {
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        resource_claim_name: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        resource_claim_template_name: Option<String>,
    }
);

partial!(DeviceClass { metadata: ObjectMeta, spec: DeviceClassSpec });
partial!(DeviceClassSpec { selectors: Vec<DeviceSelector>, extended_resource_name: Option<String> });
partial!(
    #[derive(Eq, Hash)]
    DeviceSelector { cel: CelSelector }
);
partial!(
    #[derive(Eq, Hash)]
    CelSelector { expression: String }
);

partial!(ResourceClaim { metadata: ObjectMeta, spec: ResourceClaimSpec, status: ResourceClaimStatus });
partial!(ResourceClaimTemplate { metadata: ObjectMeta, spec: ResourceClaimTemplateSpec });
partial!(ResourceClaimTemplateSpec { spec: ResourceClaimSpec });
partial!(ResourceClaimSpec { devices: DeviceClaim });
partial!(
    #[derive(Eq, Hash)]
    DeviceClaim {
        /// The API server writes null for an empty list.
        requests: Option<Vec<DeviceRequest>>,
        constraints: Vec<DeviceConstraint>,
    }
);
partial!(
    #[derive(Eq, Hash)]
    DeviceRequest {
        name: String,
        exactly: Option<DeviceRequestTerms>,
        first_available: Vec<DeviceRequestTerms>,
        #[serde(flatten)]
        unknown: UnknownFields,
    }
);
partial!(
    /// The value of `exactly`, or one entry of `firstAvailable`. Only the latter has a name.
    #[derive(Eq, Hash)]
    DeviceRequestTerms {
        name: String,
        device_class_name: String,
        selectors: Vec<DeviceSelector>,
        allocation_mode: String,
        count: i64,
        admin_access: bool,
        tolerations: Vec<Toleration>,
        capacity: CapacityRequirements,
        #[serde(flatten)]
        unknown: UnknownFields,
    }
);
partial!(
    #[derive(Eq, Hash)]
    CapacityRequirements { requests: Amounts }
);
partial!(
    #[derive(Eq, Hash)]
    DeviceConstraint {
        /// An empty list stands for every request of the claim.
        requests: Vec<String>,
        match_attribute: Option<String>,
        distinct_attribute: Option<String>,
        #[serde(flatten)]
        unknown: UnknownFields,
    }
);

partial!(ResourceClaimStatus { allocation: Option<AllocationResult> });
partial!(AllocationResult { devices: DeviceAllocationResult, node_selector: Option<NodeSelector> });
partial!(DeviceAllocationResult { results: Vec<AllocatedDevice> });
partial!(AllocatedDevice {
    request: String,
    driver: String,
    pool: String,
    device: String,
    admin_access: bool,
    /// This is present if the device allows multiple allocations.
    #[serde(skip_serializing_if = "Option::is_none")]
    consumed_capacity: Option<Amounts>,
});

partial!(ResourceSlice { metadata: ObjectMeta, spec: ResourceSliceSpec });
partial!(ResourceSliceSpec {
    driver: String,
    pool: ResourcePool,
    /// A slice without it has devices that are attached over the network.
    node_name: Option<String>,
    devices: Vec<Device>,
    shared_counters: Vec<CounterSet>,
});
partial!(ResourcePool { name: String, generation: i64, resource_slice_count: i64 });
partial!(Device {
    name: String,
    attributes: BTreeMap<String, DeviceAttribute>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    capacity: BTreeMap<String, DeviceCapacity>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consumes_counters: Vec<CounterSet>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    taints: Vec<DeviceTaint>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    allow_multiple_allocations: bool,
    /// A claim for such a device also takes CPU or memory from its node.
    #[serde(alias = "nodeAllocatableResourceMappings", skip_serializing_if = "BTreeMap::is_empty")]
    node_allocatable_resources: BTreeMap<String, Unread>,
});
partial!(
    /// The counters that a pool has, or what one device takes of them.
    CounterSet {
        #[serde(alias = "counterSet")]
        name: String,
        counters: BTreeMap<String, Counter>,
    }
);
partial!(Counter { value: Quantity });
partial!(DeviceCapacity {
    value: Quantity,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_policy: Option<CapacityRequestPolicy>,
});
partial!(CapacityRequestPolicy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Option<CapacityRange>,
});
partial!(CapacityRange { min: Quantity, max: Option<Quantity>, step: Option<Quantity> });
partial!(DeviceTaint { key: String, value: String, effect: String });
partial!(
    /// Any map.
    Unread {}
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum DeviceAttribute {
    Int(i64),
    Bool(bool),
    String(String),
    Version(String),
    /// Tenon's own, for a node that is not running yet. The value is not known, but is the same for equal numbers.
    Unknown(Option<usize>),
    /// A list, or a type from a newer Kubernetes.
    #[serde(untagged)]
    Other(Unread),
}

impl DeviceClaim {
    pub fn requests(&self) -> &[DeviceRequest] {
        self.requests.as_deref().unwrap_or_default()
    }

    /// Asks for any `count` devices of a class, as a request for an extended resource does.
    pub fn for_class(request: &str, class: &str, count: i64) -> Self {
        let terms = DeviceRequestTerms { device_class_name: class.to_owned(), count, ..Default::default() };
        let request = DeviceRequest { name: request.to_owned(), exactly: Some(terms), ..Default::default() };
        Self { requests: Some(vec![request]), constraints: Vec::new() }
    }
}

impl DeviceRequest {
    /// Returns the ways to meet the request, the most wanted first.
    pub fn alternatives(&self) -> impl Iterator<Item = &DeviceRequestTerms> {
        self.exactly.iter().chain(&self.first_available)
    }
}

impl AllocationResult {
    /// Returns the node to which the allocation is tied, if it is tied to one.
    pub fn node(&self) -> Option<&str> {
        let [term] = &self.node_selector.as_ref()?.node_selector_terms[..] else { return None };
        let names = term.match_fields.iter().find(|field| field.operator == Operator::In)?;
        if let [name] = &names.values[..] { Some(name) } else { None }
    }
}
