//! From a pod to the claims that it needs, and the nodes that those tie it to.

use std::sync::Arc;

use tenon_api::k8s::{AllocationResult, DeviceClaim, NodeSelector, ObjectKey, Pod, PodResourceClaim};
use tenon_devices::{Allocator, validate};

use super::cluster::Snapshot;
use super::devices::{StoredClaim, key_in};
use crate::device_demand::{ClaimSource, ClaimSpec, DeviceDemand};

/// Kubernetes sets no limit, and the search for devices recurses.
const MAX_CLAIMS: usize = 32;

/// What a pod that needs a node asks of it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct PodDevices<'a> {
    pub demand: DeviceDemand,
    /// The node must match each of these, which come from the claims that are allocated already.
    pub ties: Vec<&'a NodeSelector>,
}

/// Names what an entry refers to.
fn title(entry: &PodResourceClaim) -> String {
    match (&entry.resource_claim_name, &entry.resource_claim_template_name) {
        (Some(name), _) => format!("ResourceClaim {name}"),
        (None, name) => format!("ResourceClaimTemplate {}", name.as_deref().unwrap_or_default()),
    }
}

impl Snapshot {
    /// Returns whether the pod may get devices through dynamic resource allocation.
    pub(crate) fn may_use_devices(&self, pod: &Pod) -> bool {
        let classes = &self.devices.classes;
        pod.spec.resource_claims
            || !classes.is_empty() && pod.spec.requests.iter().any(|(name, _)| classes.backing(name).is_some())
    }

    /// For a pod that has a node, the answer is about its successor. The error says why no node would help.
    pub(crate) fn pod_devices(&self, pod: &Pod) -> Result<PodDevices<'_>, String> {
        let mut wanted = PodDevices::default();
        if !self.may_use_devices(pod) {
            return Ok(wanted);
        }
        if pod.spec.resource_claims && !(1..=MAX_CLAIMS).contains(&pod.spec.device_claims.len()) {
            return Err(format!("its resourceClaims must have from 1 to {MAX_CLAIMS} entries"));
        }
        for entry in &pod.spec.device_claims {
            let (source, spec, allocation) = self.resolve(pod, entry)?;
            match allocation {
                Some(allocation) => wanted.ties.extend(&allocation.node_selector),
                None => wanted.demand.0.push((source, Arc::clone(spec))),
            }
        }
        wanted.demand.0.extend(self.claims_for_resources(pod));
        Ok(wanted)
    }

    /// The allocation is given only if it will still hold when the pod is scheduled.
    fn resolve(
        &self,
        pod: &Pod,
        entry: &PodResourceClaim,
    ) -> Result<(ClaimSource, &Arc<ClaimSpec>, Option<&AllocationResult>), String> {
        let missing = || format!("its {} does not exist, or Tenon may not read it", title(entry));
        let (claim, source) = match (&entry.resource_claim_name, &entry.resource_claim_template_name) {
            (Some(name), None) => {
                let key = key_in(&pod.key.namespace, name);
                (self.devices.claims.get(&key).ok_or_else(missing)?, self.source_of(pod, key))
            }
            (None, Some(template)) => match self.generated_claim(pod, &entry.name) {
                Some(claim) if pod.node_name.is_none() => (claim, ClaimSource::Own),
                _ => {
                    let spec = self.devices.templates.get(&key_in(&pod.key.namespace, template));
                    return Ok((ClaimSource::Own, spec.ok_or_else(missing)?, None));
                }
            },
            _ => {
                let fields = "either resourceClaimName or resourceClaimTemplateName";
                return Err(format!("the entry {:.63} of its resourceClaims must have {fields}", entry.name));
            }
        };
        if claim.is_deleting {
            return Err(format!("the claim for its {} is being deleted", title(entry)));
        }
        // Kubernetes releases a claim when its last pod has gone.
        let lasts = |allocation: &&AllocationResult| {
            allocation.node().is_none_or(|node| {
                let goes_with_the_pod = source == ClaimSource::Own && pod.node_name.as_deref() == Some(node);
                !goes_with_the_pod && self.node(node).is_some_and(|node| !node.leaving)
            })
        };
        let allocation = claim.allocation.as_ref().filter(lasts);
        Ok((source, &claim.spec, allocation))
    }

    /// A request's placeholders are not always in the snapshot, where they would be counted.
    fn source_of(&self, pod: &Pod, named: ObjectKey) -> ClaimSource {
        let is_shared = pod.is_request_placeholder() || self.devices.is_shared(&named);
        if is_shared { ClaimSource::Shared(named) } else { ClaimSource::Own }
    }

    /// Returns the pod's node, or the one that it is about to be bound to. The scheduler allocates its claims first.
    pub(crate) fn node_or_allocated_node<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        let allocated = |entry: &str| self.generated_claim(pod, entry)?.allocation.as_ref()?.node();
        pod.node_name.as_deref().or_else(|| pod.generated_claims.iter().find_map(|made| allocated(&made.name)))
    }

    fn generated_claim(&self, pod: &Pod, entry: &str) -> Option<&StoredClaim> {
        let name = pod.generated_claims.iter().find(|made| made.name == entry)?.resource_claim_name.as_ref()?;
        self.devices.claims.get(&key_in(&pod.key.namespace, name))
    }

    fn claims_for_resources(&self, pod: &Pod) -> impl Iterator<Item = (ClaimSource, Arc<ClaimSpec>)> {
        pod.spec.requests.iter().filter_map(|(name, amount)| {
            let claim = DeviceClaim::for_class(name, self.devices.classes.backing(name)?, amount.units());
            Some((ClaimSource::Resource(name.to_owned()), ClaimSpec::new(claim)))
        })
    }

    /// Returns why Tenon seeks no node for a pod that [`Self::pod_devices`] accepts: a claim is invalid, or is for
    /// devices that Tenon does not plan for.
    pub(crate) fn fault_in_claims(&self, pod: &Pod) -> Option<String> {
        pod.spec.device_claims.iter().find_map(|entry| {
            let (_, spec, None) = self.resolve(pod, entry).ok()? else { return None };
            let problem = validate(&spec.devices, &self.devices.classes).err();
            problem.map(|problem| format!("its {} cannot be met: {problem}", title(entry)))
        })
    }

    /// Returns the name of a slice that belongs to no one node, and has a device for one of these claims.
    pub(crate) fn off_node_slice_for(&self, demand: &DeviceDemand) -> Option<&str> {
        let mut slices = self.devices.off_node.iter();
        let found = slices.find(|(_, pool)| {
            let allocator = Allocator::new(&self.devices.classes, vec![pool]);
            demand.0.iter().any(|(_, spec)| allocator.has_device_for(&spec.devices))
        });
        found.map(|(name, _)| &**name)
    }

    /// Returns the claims of a pod that is on a node, or belongs there, and that have no devices of that node yet.
    pub(crate) fn unallocated_claims(&self, pod: &Pod, node: &str) -> DeviceDemand {
        let is_met = |claim: &StoredClaim| {
            claim.allocation.as_ref().is_some_and(|allocation| allocation.node().is_none_or(|tied| tied == node))
        };
        let unmet = |entry: &PodResourceClaim| {
            let named = entry.resource_claim_name.as_ref().map(|name| key_in(&pod.key.namespace, name));
            let claim = named
                .as_ref()
                .map_or_else(|| self.generated_claim(pod, &entry.name), |key| self.devices.claims.get(key));
            let spec = match claim {
                Some(claim) if is_met(claim) => return None,
                Some(claim) => &claim.spec,
                None => self.template_of(&pod.key.namespace, entry)?,
            };
            Some((named.map_or(ClaimSource::Own, |key| self.source_of(pod, key)), Arc::clone(spec)))
        };
        let mut demand = DeviceDemand(pod.spec.device_claims.iter().filter_map(unmet).collect());
        if !self.generated_claim(pod, "").is_some_and(is_met) {
            demand.0.extend(self.claims_for_resources(pod));
        }
        demand
    }

    pub(super) fn template_of(&self, namespace: &str, entry: &PodResourceClaim) -> Option<&Arc<ClaimSpec>> {
        self.devices.templates.get(&key_in(namespace, entry.resource_claim_template_name.as_ref()?))
    }
}
