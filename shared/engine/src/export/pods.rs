//! The series of pods: their state, their wait for a node, and the spread of their services.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_api::k8s::{Node, Pod, PodPhase};
use tenon_api::labels;
use tenon_api::replicas::{Replicas, topologies};

use super::sources::Sources;
use crate::ports::object::{Kind, Object};
use crate::series::{Family, Scrape, SharedLabels, karpenter, tenon};
use crate::state::counting::seconds_between;
use crate::state::record::counts::Counts;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>, each_pod: bool) {
    add_states(scrape, sources, each_pod);
    add_waits(scrape, sources);
    add_spread(scrape, sources);
}

/// Without the labels that name a pod or its node, a series counts all the pods that are alike in the rest.
fn add_states(scrape: &mut Scrape, sources: &Sources<'_>, each_pod: bool) {
    let of_nodes: BTreeMap<&str, _> = sources.nodes().map(|node| (&*node.metadata.name, labels_from(node))).collect();
    let of_no_node = labels_from(&Node::default());
    let mut counts = BTreeMap::<_, f64>::new();
    for pod in sources.view.snapshot.pods().filter(|pod| !pod.is_terminal()) {
        let (node, word) = (pod.node_name.as_deref().unwrap_or_default(), |holds| if holds { "true" } else { "false" });
        let phase = match pod.phase {
            PodPhase::Pending => "Pending",
            PodPhase::Running => "Running",
            _ => "Unknown",
        };
        let (ready, scheduled) = (word(pod.ready_since.is_some()), word(pod.node_name.is_some()));
        if each_pod {
            let values = [&pod.key.name, &pod.key.namespace, &owner_of(pod), node, phase, ready, scheduled];
            scrape.add_with(&karpenter::POD_STATE, &values, of_nodes.get(node).unwrap_or(&of_no_node), 1.0);
        } else {
            *counts.entry((node, phase, ready, scheduled)).or_default() += 1.0;
        }
    }
    for ((node, phase, ready, scheduled), count) in counts {
        let values = ["", "", "", "", phase, ready, scheduled];
        scrape.add_with(&karpenter::POD_STATE, &values, of_nodes.get(node).unwrap_or(&of_no_node), count);
    }
}

fn labels_from(node: &Node) -> SharedLabels {
    let copied = [
        ("instance_type", labels::INSTANCE_TYPE),
        ("zone", labels::ZONE),
        ("nodepool", labels::NODE_POOL),
        ("capacity_type", labels::CAPACITY_TYPE),
        ("arch", labels::ARCH),
    ];
    let copied = copied.map(|(name, key)| (name.to_owned(), node.metadata.label(key).unwrap_or_default().to_owned()));
    let managed = ("managed".to_owned(), node.metadata.label(labels::NODE_POOL).is_some().to_string());
    copied.into_iter().chain([managed]).collect()
}

fn owner_of(pod: &Pod) -> String {
    let Some(owner) = &pod.owner else { return String::new() };
    let (namespace, kind) = (&pod.key.namespace, owner.kind.to_lowercase());
    format!("/apis/{}/namespaces/{namespace}/{kind}s/{}", owner.api_version, owner.name)
}

fn add_waits(scrape: &mut Scrape, sources: &Sources<'_>) {
    let level = |family: &Family| sources.record.counters.stored(family).map_or(0, Counts::level);
    let pending = || sources.view.snapshot.pending_pods();
    let count = pending().count() as f64;
    // The stored figure can be some 40 s old.
    let unschedulable = count.min(level(&tenon::LEFT_OUT_OF_PLAN) as f64);
    scrape.add(&tenon::PENDING_PODS, &[], count);
    scrape.add(&tenon::UNSCHEDULABLE_PODS, &[], unschedulable);
    scrape.add(&karpenter::QUEUE_DEPTH, &[karpenter::PROVISIONER], count);
    scrape.add(&karpenter::UNSCHEDULABLE, &[karpenter::PROVISIONER], unschedulable);
    let floor = i64::try_from(level(&tenon::WAITS_BEGIN)).ok().and_then(|second| Timestamp::from_second(second).ok());
    let began = pending().filter_map(|pod| pod.created_at).min().map(|it| it.max(floor.unwrap_or(Timestamp::MAX)));
    scrape.add(&tenon::OLDEST_PENDING, &[], began.map_or(0.0, |began| seconds_between(began, sources.now).floor()));
}

fn add_spread(scrape: &mut Scrape, sources: &Sources<'_>) {
    let classes = sources.view.objects(Kind::NodeClass).filter_map(|object| match object {
        Object::NodeClass(class) => Some(&**class),
        _ => None,
    });
    let pools = sources.view.pools().map(|pool| &**pool);
    let mut replicas = Replicas::default();
    for (node, topology) in topologies(sources.nodes(), pools, classes) {
        sources.view.snapshot.pods_on(node).filter(|pod| pod.is_live()).for_each(|pod| replicas.add(pod, topology));
    }
    for domain in ["node", "zone"] {
        scrape.add(&tenon::STACKED_SERVICES, &[domain], 0.0);
    }
    for stacked in replicas.stacked() {
        scrape.add(&tenon::STACKED_SERVICES, &[&stacked.domain.to_string()], 1.0);
    }
}
