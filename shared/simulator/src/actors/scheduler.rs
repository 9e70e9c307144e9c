//! kube-scheduler, without preemption.

use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::json;
use tenon_api::k8s::{Node, Pod, Taint};
use tenon_api::labels;
use tenon_engine::ports::object::{Kind, Object};

use crate::kubernetes::admission::selects;
use crate::kubernetes::api::{Changed, address};
use crate::kubernetes::placement::tolerates_taints;
use crate::world::World;

/// Whether the filters cannot tell the two apart.
fn are_alike(one: &Pod, other: &Pod) -> bool {
    Arc::ptr_eq(&one.spec, &other.spec)
        && Arc::ptr_eq(&one.labels, &other.labels)
        && one.key.namespace == other.key.namespace
        && one.volume_claims == other.volume_claims
        && !one.spec.resource_claims
}

impl World {
    pub(crate) fn schedule(&mut self, changed: &Changed) {
        let may_have_room = changed.kinds.iter().any(|kind| !matches!(kind, Kind::NodeClaim | Kind::NodePool));
        let mut queue = self.api.index.unbound.to_vec();
        queue.retain(|pod| !pod.spec.gated && (may_have_room || !pod.unschedulable));
        queue.sort_by_key(|pod| (Reverse(pod.spec.priority), pod.created_at));
        let mut refused: Option<Arc<Pod>> = None;
        for pod in queue {
            if self.api.claims_of(&pod).is_none() {
                continue;
            }
            let is_hopeless = refused.as_ref().is_some_and(|refused| are_alike(refused, &pod));
            if let Some(node) = if is_hopeless { None } else { self.choose_node(&pod) } {
                self.provision_volumes(&pod, &node);
                let reservations = self.api.device_filter(&pod).and_then(|filter| filter.reservations_on(&node));
                self.api.reserve(&pod, reservations.unwrap_or_default());
                self.api.topology_changed_at = self.now;
                self.api.bind(&pod, &node.metadata.name).ok();
                continue;
            }
            if !pod.unschedulable {
                let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
                self.api.edit(Kind::Pod, &address(&pod.key), &json!({"status": {"conditions": [condition]}}));
            }
            refused = Some(pod);
        }
    }

    fn choose_node(&mut self, pod: &Pod) -> Option<Arc<Node>> {
        let spec = &self.api.get(Kind::Pod, &address(&pod.key))?.json["spec"];
        let mut nodes: Vec<&Node> = Vec::new();
        for (_, stored) in self.api.list(Kind::Node) {
            if let Object::Node(node) = &stored.object
                && tolerates_taints(pod, node)
                && (!node.spec.unschedulable || pod.spec.tolerates(&Taint::hold_cordon()))
                && self.api.has_room_for(pod, node)
                && selects(spec, &stored.json)
                && (pod.volume_claims.is_empty() || node.metadata.label(labels::ZONE).is_some())
            {
                nodes.push(node);
            }
        }
        let devices = self.api.device_filter(pod)?;
        nodes.retain(|node| devices.reservations_on(node).is_some());
        if nodes.is_empty() {
            return None;
        }
        let rules = self.api.hard_rules(pod);
        nodes.retain(|node| rules.broken_on(node).is_none());
        let scores = self.api.scores(pod, &nodes);
        let highest = *scores.iter().max()?;
        let best = nodes.into_iter().zip(scores).filter(|(_, score)| *score == highest);
        self.api.node(&self.random.scheduler.any_of(best)?.0.metadata.name).cloned()
    }
}
