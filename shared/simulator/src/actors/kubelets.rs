//! Instances becoming Nodes, pods starting and stopping, and what the control plane does when a kubelet falls silent.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tenon_api::k8s::{Node, Pod, PodPhase, Taint, TaintEffect};
use tenon_api::labels;
use tenon_engine::ports::cloud::Instance;
use tenon_engine::ports::object::Kind;

use crate::clock::{minutes, seconds, whole_second};
use crate::ec2::{Boot, Machine};
use crate::evidence::Rule;
use crate::kubernetes::api::{address, grace_of, time_at};
use crate::manifests::SLOW_EXIT;
use crate::region::KubeletReport;
use crate::world::World;

/// From joining until Ready.
const NETWORK_READY: SignedDuration = seconds(5);
/// From joining until the agent that removes the startup taint has done so.
const AGENT_READY: SignedDuration = seconds(15);
const SILENCE: SignedDuration = seconds(40);
/// The default toleration of an unreachable node.
const POD_PATIENCE: SignedDuration = minutes(5);

fn provider_id(instance: &Instance) -> String {
    format!("aws:///{}/{}", instance.zone, instance.id)
}

fn not_ready() -> Taint {
    Taint::new("node.kubernetes.io/not-ready", TaintEffect::NoSchedule)
}

fn unreachable() -> Taint {
    Taint::new("node.kubernetes.io/unreachable", TaintEffect::NoSchedule)
}

impl World {
    pub fn run_kubelets(&mut self) {
        for id in self.ec2.booting.clone() {
            let Some(machine) = self.ec2.machines.get(&id).filter(|it| it.is_running() && !it.has_joined) else {
                self.ec2.booting.remove(&id);
                continue;
            };
            if machine.boot != Boot::Never && self.has_come(self.joins_at(machine)) {
                self.join(&self.ec2.machines[&id].clone());
            }
        }
        let (api, ec2) = (&self.api, &mut self.ec2);
        let mut silent = std::mem::take(&mut ec2.fallen_silent);
        silent.retain(|node| {
            api.node(node).is_some() && ec2.machine_of(node).is_some_and(|machine| machine.silent_since.is_some())
        });
        let mut pods = api.index.in_transition.to_vec();
        for node in api.changed.nodes.iter().filter(|node| api.node(node).is_none()).chain(&silent) {
            pods.extend(api.pods_on(node).filter(|pod| pod.is_ready()).cloned());
        }
        let may_change = |node: &&Arc<Node>| {
            !node.is_ready()
                || node.spec.provider_id.is_empty()
                || self.startup_taints.iter().any(|taint| node.has_taint(taint))
                || silent.contains(&node.metadata.name)
        };
        for node in self.api.nodes().filter(may_change).cloned().collect::<Vec<_>>() {
            self.report_status(&node);
        }
        self.ec2.fallen_silent = silent;
        for pod in pods {
            self.run_pod(&pod);
        }
    }

    fn joins_at(&self, machine: &Machine) -> Timestamp {
        machine.instance.launched_at + (self.ec2.boot_time - NETWORK_READY).max(SignedDuration::ZERO)
    }

    fn join(&mut self, machine: &Machine) {
        let (instance, name) = (&machine.instance, machine.node_name());
        let KubeletReport { labels: mut own_labels, capacity, allocatable } =
            self.with_grown_disk(&instance.id, self.region.kubelet_report(instance));
        own_labels.insert(labels::HOSTNAME.to_owned(), name.clone());
        let mut node = json!({
            "metadata": {"name": name, "labels": own_labels},
            "spec": {"taints": [not_ready()]},
            "status": {
                "capacity": capacity,
                "allocatable": allocatable,
                "conditions": [self.readiness("False")],
                "addresses": [{"type": "InternalIP", "address": instance.private_ip}],
            },
        });
        if machine.boot == Boot::Eks {
            node["spec"] = json!({"providerID": provider_id(instance), "taints": [not_ready(), Taint::unregistered()]});
            if let Some(pool) = instance.tags.get(labels::NODE_POOL) {
                node["metadata"]["labels"][labels::NODE_POOL] = json!(pool);
            }
        }
        self.start_device_drivers(machine, &mut node);
        self.note(format_args!("{} joins as {name}", instance.id));
        self.api.apply(Kind::Node, &node);
        self.ec2.machines.entry(instance.id.clone()).and_modify(|machine| machine.has_joined = true);
    }

    fn readiness(&self, status: &str) -> Value {
        json!({"type": "Ready", "status": status, "lastTransitionTime": whole_second(self.now)})
    }

    fn set_readiness(&mut self, node: &Node, status: &str, taint: Option<Taint>) {
        let others = node.spec.taints.iter().filter(|taint| **taint != not_ready() && **taint != unreachable());
        let taints: Vec<_> = others.chain(&taint).collect();
        let patch = json!({"spec": {"taints": taints}, "status": {"conditions": [self.readiness(status)]}});
        self.api.edit(Kind::Node, &node.metadata.name, &patch);
    }

    fn report_status(&mut self, node: &Node) {
        let Some(machine) = self.ec2.machine_of(&node.metadata.name) else { return };
        let (joined_at, provider_id) = (self.joins_at(machine), provider_id(&machine.instance));
        if let Some(since) = machine.silent_since {
            if !node.has_taint(&unreachable()) && self.has_come(since + SILENCE) {
                self.set_readiness(node, "Unknown", Some(unreachable()));
            }
        } else if !node.is_ready() {
            if self.has_come(machine.instance.launched_at + self.ec2.boot_time) {
                self.set_readiness(node, "True", None);
            }
        } else if self.startup_taints.iter().any(|taint| node.has_taint(taint)) {
            if self.has_come(joined_at + AGENT_READY) {
                let stays = |taint: &&Taint| !self.startup_taints.iter().any(|startup| startup.same_as(taint));
                let taints: Vec<_> = node.spec.taints.iter().filter(stays).collect();
                self.api.edit(Kind::Node, &node.metadata.name, &json!({"spec": {"taints": taints}}));
            }
        } else if let Boot::Talos { provider_id_after: Some(delay) } = machine.boot
            && node.spec.provider_id.is_empty()
            && self.has_come(joined_at + delay)
        {
            self.api.edit(Kind::Node, &node.metadata.name, &json!({"spec": {"providerID": provider_id}}));
        }
    }

    fn run_pod(&mut self, pod: &Pod) {
        let (name, Some(node_name)) = (&address(&pod.key), &pod.node_name) else { return };
        if self.api.node(node_name).is_none() {
            return self.api.remove(Kind::Pod, name);
        }
        let Some(machine) = self.ec2.machine_of(node_name) else { return };
        if let Some(since) = machine.silent_since {
            return self.abandon_pod(pod, since + SILENCE);
        }
        if let Some(stored) = self.api.get(Kind::Pod, name)
            && pod.is_terminating()
        {
            let due = time_at(&stored.json["metadata"]["deletionTimestamp"]).unwrap_or_default();
            let asked_at = due - seconds(grace_of(&stored.json));
            let is_held = stored.json["metadata"]["finalizers"].is_array();
            if !is_held
                && self.has_come(if pod.labels.contains_key(SLOW_EXIT) {
                    due
                } else {
                    due.min(asked_at + self.pod_exit_time)
                })
            {
                self.api.remove(Kind::Pod, name);
            }
        } else if self.ec2.broken_image.as_ref() == Some(&machine.instance.image_id) {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]});
            self.api.edit(Kind::Pod, name, &json!({"status": status}));
        } else if pod.phase == PodPhase::Pending || pod.unready {
            if pod.phase == PodPhase::Pending {
                if let Some(reason) = self.api.refusal_of(pod, node_name) {
                    return self.refuse_pod(pod, node_name, reason);
                }
                while let Some(victim) = self.api.victim_for(pod, node_name) {
                    self.note(format_args!("{node_name} preempts {victim} for {name}"));
                    self.api.remove(Kind::Pod, &victim);
                }
                self.begin_work(pod);
            }
            if !pod.is_daemon() {
                self.evidence.launches_without_progress = 0;
            }
            let started_at = pod.started_at.unwrap_or(whole_second(self.now));
            let status = json!({"phase": "Running", "startTime": started_at, "conditions": []});
            self.api.edit(Kind::Pod, name, &json!({"status": status}));
        }
    }

    /// The pod fails, and is collected at once.
    fn refuse_pod(&mut self, pod: &Pod, node: &str, reason: String) {
        let name = &address(&pod.key);
        self.note(format_args!("{node} refuses {name}: {reason}"));
        // The scheduler may take the room while a binding is on its way, which Tenon cannot prevent.
        if self.evidence.bound.contains(&pod.uid) && !reason.starts_with("OutOf") {
            self.violate(Rule::BoundPodsAreAdmitted, format!("{name} was bound to {node}, which answers {reason}"));
        }
        self.api.edit(Kind::Pod, name, &json!({"status": {"phase": "Failed", "reason": reason}}));
        self.api.remove(Kind::Pod, name);
        self.counters.refusals.push(reason);
    }

    fn abandon_pod(&mut self, pod: &Pod, unreachable_at: Timestamp) {
        if !pod.unready && self.has_come(unreachable_at) {
            let status = json!({"conditions": [{"type": "Ready", "status": "False"}]});
            self.api.edit(Kind::Pod, &address(&pod.key), &json!({"status": status}));
        }
        if pod.is_live() && !pod.is_daemon() && self.has_come(unreachable_at + POD_PATIENCE) {
            self.api.ask_to_delete(Kind::Pod, &address(&pod.key));
        }
    }
}
