//! kube-scheduler's part in dynamic resource allocation. It shares the search for devices with the planner, and the
//! lab holds that search against the real scheduler.

use serde_json::{Value, json};
use tenon_api::k8s::{DeviceClaim, Node, ObjectKey, Pod, ResourceClaim};
use tenon_devices::{Allocator, Classes, DevicePool, validate};
use tenon_engine::ports::object::{Kind, Object};

use super::api::{Api, address};

/// The claims of one pod, and the devices that are there for them. It is worked out once for all nodes.
pub(crate) struct DeviceFilter<'a> {
    api: &'a Api,
    pod: &'a Pod,
    classes: Classes,
    claims: Vec<&'a ResourceClaim>,
}

/// What binding a pod does to a claim: its address, its spec if it has yet to be made, and its allocation.
pub(crate) type Reservation = (ObjectKey, Option<DeviceClaim>, Value);

impl Api {
    pub(crate) fn device_classes(&self) -> Classes {
        let class = |object: &Object| if let Object::DeviceClass(it) = object { Some((**it).clone()) } else { None };
        self.list(Kind::DeviceClass).filter_map(|(_, stored)| class(&stored.object)).collect()
    }

    pub(crate) fn resource_claims(&self) -> impl Iterator<Item = &ResourceClaim> {
        let stored = self.list(Kind::ResourceClaim).map(|(_, stored)| &stored.object);
        stored.filter_map(|object| if let Object::ResourceClaim(claim) = object { Some(&**claim) } else { None })
    }

    /// Returns `None` if one of them does not exist yet, which keeps the pod out of the scheduler's queue.
    pub(crate) fn claims_of(&self, pod: &Pod) -> Option<Vec<&ResourceClaim>> {
        let claims = pod.spec.device_claims.iter().map(|entry| {
            let generated =
                || pod.generated_claims.iter().find(|it| it.name == entry.name)?.resource_claim_name.as_ref();
            let key = ObjectKey::new(&pod.key.namespace, entry.resource_claim_name.as_ref().or_else(generated)?);
            match &self.get(Kind::ResourceClaim, &address(&key))?.object {
                Object::ResourceClaim(claim) => Some(&**claim),
                _ => None,
            }
        });
        claims.collect()
    }

    /// Whether the node would have the resource from a DeviceClass, and not from a device plugin.
    pub(crate) fn is_backed_on(&self, node: &Node, resource: &str) -> bool {
        node.status.allocatable.get(resource).is_zero() && self.device_classes().backing(resource).is_some()
    }

    pub(crate) fn device_filter<'a>(&'a self, pod: &'a Pod) -> Option<DeviceFilter<'a>> {
        Some(DeviceFilter { api: self, pod, classes: self.device_classes(), claims: self.claims_of(pod)? })
    }

    /// Whether the kubelet can prepare the pod's devices.
    pub(crate) fn has_its_devices(&self, pod: &Pod, node: &str) -> bool {
        let reservations = self.node(node).and_then(|node| self.device_filter(pod)?.reservations_on(node));
        reservations.is_some_and(|left| left.is_empty())
    }

    pub(crate) fn reserve(&mut self, pod: &Pod, reservations: Vec<Reservation>) {
        for (key, spec, allocation) in reservations {
            let mut claim = json!({"metadata": {"name": key.name, "namespace": key.namespace}});
            if let Some(devices) = spec {
                claim["metadata"]["ownerReferences"] = owned_by(pod);
                claim["spec"] = json!({"devices": devices});
                let status = json!({"extendedResourceClaimStatus": {"resourceClaimName": key.name}});
                self.edit(Kind::Pod, &address(&pod.key), &json!({"status": status}));
            }
            claim["status"] = json!({"allocation": allocation});
            self.apply(Kind::ResourceClaim, &claim);
        }
    }
}

pub(crate) fn owned_by(pod: &Pod) -> Value {
    json!([{"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid, "controller": true}])
}

impl DeviceFilter<'_> {
    /// Returns what is left to allocate if the pod goes to the node, or `None` if it cannot.
    pub fn reservations_on(&self, node: &Node) -> Option<Vec<Reservation>> {
        let (name, mut wanted) = (&*node.metadata.name, Vec::new());
        for claim in &self.claims {
            match &claim.status.allocation {
                Some(allocation) if allocation.node().is_some_and(|tied| tied != name) => return None,
                Some(_) => {}
                None => wanted.push((claim.metadata.key(), claim.spec.devices.clone(), false)),
            }
        }
        let unadvertised = self.pod.spec.requests.iter().filter(|(it, _)| node.status.allocatable.get(it).is_zero());
        let backed = unadvertised.filter_map(|(it, amount)| Some((it, self.classes.backing(it)?, amount.units())));
        let requests =
            backed.flat_map(|(it, class, count)| DeviceClaim::for_class(it, class, count).requests).flatten();
        let for_resources = DeviceClaim { requests: Some(requests.collect()), constraints: Vec::new() };
        if !for_resources.requests().is_empty() && self.pod.generated_claims.iter().all(|it| !it.name.is_empty()) {
            let key =
                ObjectKey::new(&self.pod.key.namespace, &format!("{}-extended-{}", self.pod.key.name, self.pod.uid));
            wanted.push((key, for_resources, true));
        }
        if wanted.is_empty() {
            return Some(Vec::new());
        }
        wanted.iter().try_for_each(|(_, claim, _)| validate(claim, &self.classes)).ok()?;
        let slices = self.api.list(Kind::ResourceSlice).filter_map(|(_, stored)| match &stored.object {
            Object::ResourceSlice(slice) if slice.spec.node_name.as_deref() == Some(name) => Some(&**slice),
            _ => None,
        });
        let pools = DevicePool::from_slices(slices);
        let mut allocator = Allocator::new(&self.classes, pools.iter().collect());
        let allocations = self.api.resource_claims().filter_map(|claim| claim.status.allocation.as_ref());
        allocations.flat_map(|it| &it.devices.results).for_each(|result| allocator.occupy(result));
        let picks = allocator.allocate(&wanted.iter().map(|(_, claim, _)| claim).collect::<Vec<_>>()).ok()?.picks;
        let tie = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]});
        let reservation = |(index, (key, claim, is_new)): (usize, (ObjectKey, DeviceClaim, bool))| {
            let results: Vec<_> = picks.iter().filter(|pick| pick.claim == index).map(|it| it.to_result()).collect();
            (key, is_new.then_some(claim), json!({"devices": {"results": results}, "nodeSelector": tie}))
        };
        Some(wanted.into_iter().enumerate().map(reservation).collect())
    }
}
