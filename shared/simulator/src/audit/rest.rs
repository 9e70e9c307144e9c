//! What must hold once faults have stopped.

use jiff::Timestamp;
use serde_json::Value;
use tenon_api::k8s::{DeletionCostSetter, Node, Pod, Taint};
use tenon_api::{Quantity, labels, resources};
use tenon_engine::ports::object::{Kind, Object};

use crate::catalog::{TYPES, added_disk_price};
use crate::ec2::Machine;
use crate::kubernetes::api::is_deleting;
use crate::kubernetes::workloads::is_healthy;
use crate::world::World;

fn is_draining(claim: &Value) -> bool {
    claim["ending"]["stage"] == "Draining"
}

fn is_marked(pod: &Pod) -> bool {
    pod.deletion_cost_setter == DeletionCostSetter::Tenon
}

impl World {
    /// Why the world is not as it should end up: every pod running, and instances, Nodes, NodeClaims and claims
    /// matching one to one, with nothing under way.
    pub fn unrest(&self) -> Option<String> {
        for (name, set) in &self.workloads.replica_sets {
            let pods = self.live_pods_of(name);
            let running = pods.iter().filter(|pod| is_healthy(pod)).count();
            if running + pods.iter().filter(|pod| self.is_kept_waiting(pod)).count() != set.replicas {
                return Some(format!("{name} runs {running} of {} pods", set.replicas));
            }
        }
        // A disruption budget never recovers while pods wait, so a drain may then last as long as they do.
        let drains_may_last = self.limits_keep_pods_waiting();
        (self.ec2.owned().find_map(|machine| self.fault_of(machine, drains_may_last)))
            .or_else(|| self.claim_without_instance().map(|claim| format!("{claim} has no instance")))
            .or_else(|| {
                self.api.nodes().find(|node| self.is_dead(node)).map(|it| format!("{} is dead", it.metadata.name))
            })
            .or_else(|| self.unfinished_request())
            .or_else(|| self.static_pool_of_wrong_size())
            .or_else(|| self.surplus_empty_node(drains_may_last))
            .or_else(|| self.move_under_way(drains_may_last))
    }

    /// When Tenon last did something that a world at rest gives no cause for.
    pub(crate) fn last_activity(&self) -> Timestamp {
        if self.limits_keep_pods_waiting() { self.counters.last_change_at } else { self.counters.last_write_at }
    }

    pub fn limits_keep_pods_waiting(&self) -> bool {
        self.api.pods().any(|pod| self.is_kept_waiting(pod))
    }

    fn is_kept_waiting(&self, pod: &Pod) -> bool {
        if !self.evidence.limits_may_keep_pods_waiting || pod.node_name.is_some() {
            return false;
        }
        let mut pools = self.api.list(Kind::NodePool).filter(|(name, stored)| match &stored.object {
            Object::NodePool(pool) => {
                let template = &pool.spec.template;
                let has_label = |(key, value)| key == labels::ZONE || template.metadata.labels.get(key) == Some(value);
                pool.spec.replicas.is_none()
                    && !self.evidence.broken_pools.contains(*name)
                    && template.spec.taints.iter().all(|taint| pod.spec.tolerates(taint))
                    && pod.spec.node_selector.iter().all(has_label)
            }
            _ => false,
        });
        pools.all(|(name, _)| !self.has_headroom_for(name, pod))
    }

    /// Whether the pool may have one more node that holds the pod and the DaemonSets.
    fn has_headroom_for(&self, pool: &str, pod: &Pod) -> bool {
        let daemons = self.api.list(Kind::DaemonSet).filter_map(|(_, stored)| match &stored.object {
            Object::DaemonSet(set) => Some(&set.template),
            _ => None,
        });
        let needed =
            daemons.chain([pod]).fold(Quantity::default(), |sum, it| sum + it.spec.requests.get(resources::CPU));
        let markup = self.evidence.highest_price_markup;
        let needs_gpu = pod.spec.resource_claims || !pod.spec.requests.get("nvidia.com/gpu").is_zero();
        // A disk is larger than the request by what the kubelet keeps, and by the step to the next size.
        let gib = (pod.spec.requests.get(resources::EPHEMERAL_STORAGE).units() >> 30) as f64 * 1.5;
        TYPES.iter().any(|(_, cpus, _, gpus, price)| {
            (*gpus > 0 || !needs_gpu)
                && needed < Quantity::from_units((*cpus).into())
                && self.cpu_limit(pool).is_none_or(|limit| self.staying_cpus_of(pool) + cpus <= limit)
                && self.price_cap(pool).is_none_or(|cap| {
                    (self.price_of(pool, self.now) + price + added_disk_price(gib)) * (1.0 + markup) <= cap
                })
        })
    }

    fn fault_of(&self, machine: &Machine, drains_may_last: bool) -> Option<String> {
        let claim = machine.claim()?;
        let node = if machine.has_joined { self.api.node(&machine.node_name()) } else { None };
        let is_closed = |taint: &Taint| {
            // A move steers pods for as long as its drain lasts.
            let may_steer = drains_may_last && self.table.claims.values().any(is_draining);
            [Taint::hold(), Taint::disrupted(), Taint::draining(), Taint::phase_out()].contains(taint)
                || *taint == Taint::avoid() && !may_steer
        };
        let stray = self.table.claims.get(&format!("stray-{}", machine.instance.id));
        if drains_may_last && stray.is_some_and(is_draining) {
            return None;
        }
        let fault = match (node, self.api.get(Kind::NodeClaim, claim), self.table.claims.get(claim)) {
            (None, ..) => "has no Node",
            (_, None, _) => "has no NodeClaim",
            (.., None) => "has no claim",
            (Some(node), ..) if !node.is_ready() || machine.silent_since.is_some() => "is not Ready",
            (.., Some(claim)) if drains_may_last && is_draining(claim) => return None,
            (Some(node), ..) if node.metadata.label(labels::INITIALIZED).is_none() => "is not initialized",
            (Some(node), ..) if node.spec.taints.iter().any(is_closed) || node.spec.unschedulable => "is tainted",
            (Some(node), ..) if self.api.pods_on(&node.metadata.name).any(|pod| is_marked(pod)) => "has a marked pod",
            (_, Some(mirror), Some(claim)) if is_deleting(&mirror.json) || !claim["ending"].is_null() => "is ending",
            _ => return None,
        };
        Some(format!("{} of {claim} {fault}", machine.instance.id))
    }

    fn claim_without_instance(&self) -> Option<&String> {
        let mirrors = self.api.list(Kind::NodeClaim).filter(|(name, claim)| {
            claim.json["metadata"]["finalizers"].is_array() && !self.evidence.is_foreign(Kind::NodeClaim, name)
        });
        let mut claims = self.table.claims.keys().chain(mirrors.map(|(name, _)| name));
        let belongs_to = |machine: &Machine, claim: &str| {
            machine.claim() == Some(claim) || claim.strip_prefix("stray-") == Some(&machine.instance.id)
        };
        claims.find(|claim| !self.ec2.owned().any(|machine| belongs_to(machine, claim)))
    }

    fn is_dead(&self, node: &Node) -> bool {
        // A documented edge: nothing shows whose Node it was if it names no instance and Tenon never matched it.
        let is_traceable = !node.spec.provider_id.is_empty()
            || !node.metadata.finalizers.is_empty()
            || !node.metadata.annotations.is_empty()
            || self.evidence.matched_nodes.contains(&node.metadata.uid);
        is_traceable && self.ec2.machine_of(&node.metadata.name).is_some_and(|machine| !machine.is_running())
    }

    pub(super) fn static_size(&self, pool: &str) -> Option<usize> {
        Some(self.api.get(Kind::NodePool, pool)?.json["spec"]["replicas"].as_u64()? as usize)
    }

    fn static_pool_of_wrong_size(&self) -> Option<String> {
        self.api.list(Kind::NodePool).find_map(|(pool, _)| {
            let (wanted, size) = (self.static_size(pool)?, self.ec2.owned().filter(|it| it.pool() == pool).count());
            // A surplus node stays while its pods could go nowhere else.
            let is_wrong = size < wanted || size > wanted && !self.evidence.limits_may_keep_pods_waiting;
            is_wrong.then(|| format!("{pool} has {size} of {wanted} nodes"))
        })
    }

    fn surplus_empty_node(&self, drains_may_last: bool) -> Option<String> {
        if !self.evidence.wants_no_empty_nodes {
            return None;
        }
        let is_empty = |machine: &&Machine| self.api.pods_on(&machine.node_name()).all(|pod| pod.is_daemon());
        let must_stay = |pool: &str| self.static_size(pool).is_some() || drains_may_last && self.is_budget_spent(pool);
        let mut empty = self.ec2.owned().filter(|machine| !must_stay(machine.pool())).filter(is_empty);
        empty.nth(self.replicas_of_all(Kind::CapacityBuffer)).map(|machine| format!("{} is empty", machine.instance.id))
    }

    fn is_budget_spent(&self, pool: &str) -> bool {
        let draining =
            self.table.claims.values().filter(|it| is_draining(it) && it["labels"][labels::NODE_POOL] == pool);
        self.budget_of(pool).is_some_and(|budget| draining.count() >= budget)
    }

    fn move_under_way(&self, drains_may_last: bool) -> Option<String> {
        let is_committed = |body: &str| serde_json::from_str::<Value>(body).is_ok_and(|it| it["committed"] == true);
        match self.table.list("command").find(|item| !(drains_may_last && is_committed(&item.body))) {
            Some(item) => Some(format!("move {} is under way", item.key.name)),
            None => self.is_relocating().then(|| "a relocation is under way".to_owned()),
        }
    }
}
