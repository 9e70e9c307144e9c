//! `tenon explain` for a ProvisioningRequest and its pods.

use std::collections::BTreeMap;

use tenon_api::k8s::{ObjectKey, Pod, REQUEST_PREFIX};
use tenon_planner::{Request, RequestState, Snapshot};

use crate::output::counted;
use crate::report::Report;
use crate::report::node::PodName;

/// The request that a placeholder of this key belongs to, or that a pending pod of this key waits for.
pub fn request_of_pod<'a>(key: &ObjectKey, snapshot: &'a Snapshot) -> Option<&'a Request> {
    let consumed = snapshot.pod(key).filter(|pod| pod.is_provisionable()).and_then(|pod| pod.consumed_request());
    snapshot.requests().iter().find(|request| request.set_of(key).is_some() || consumed.as_ref() == Some(&request.key))
}

pub fn describe_consumer(pod: &ObjectKey, request: &Request) -> Option<String> {
    let is_real = !pod.namespace.starts_with(REQUEST_PREFIX);
    is_real.then(|| format!("{pod} gets no node of its own, since it consumes ProvisioningRequest {}", request.key))
}

/// Says where the report has room for the request's pods, or why it has none.
pub fn describe(request: &Request, report: &Report) -> Vec<String> {
    let key = &request.key;
    if let RequestState::Blocked(why) = &request.state {
        return vec![format!("ProvisioningRequest {key} cannot be met: {why}")];
    }
    let is_its_own = |pod: &Pod| request.set_of(&pod.key).is_some();
    if let Some(left) = report.unschedulable.iter().find(|left| is_its_own(&left.pod.0)) {
        return vec![left.reason.to_string()];
    }
    let count = |pods: &[PodName]| pods.iter().filter(|pod| is_its_own(&pod.0)).count();
    let mut offerings: BTreeMap<String, (usize, usize)> = BTreeMap::new();
    let mut price = 0.0;
    for node in report.nodes.iter().filter(|node| count(&node.pods) > 0) {
        let facts = [&node.instance_type, &node.capacity_type, &node.zone].into_iter().flatten().cloned();
        let (nodes, pods) = offerings.entry(facts.collect::<Vec<_>>().join(", ")).or_default();
        (*nodes, *pods) = (*nodes + 1, *pods + count(&node.pods));
        price += node.price_per_hour.unwrap_or(0.0);
    }
    let cost = if offerings.is_empty() { "with no launch".to_owned() } else { format!("for ${price:.4} an hour") };
    let mut lines = vec![format!("ProvisioningRequest {key} gets room for all of its pods, {cost}:")];
    for (offering, (nodes, pods)) in offerings {
        lines.push(format!("  {} on {} ({offering})", counted(pods, "pod"), counted(nodes, "new node")));
    }
    let existing = report.keep.iter().filter(|kept| count(&kept.new_pods) > 0);
    lines.extend(existing.map(|it| format!("  {} on the node {}", counted(count(&it.new_pods), "pod"), it.node.name)));
    lines
}
