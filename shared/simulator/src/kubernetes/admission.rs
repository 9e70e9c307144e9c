//! Why a kubelet refuses a pod that was bound to its node.
//!
//! It reads the objects' JSON and not Tenon's types, so that it also sees the fields which Tenon overlooks.

use serde_json::{Value, json};
use tenon_api::k8s::{Pod, PodPhase};
use tenon_api::{Quantity, labels};
use tenon_engine::ports::object::Kind;

use super::api::{Api, address};

const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const NAMED_FIRST: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

impl Api {
    /// The reason that the node's kubelet would put in the pod's status: that of the first check to fail.
    pub fn refusal_of(&self, pod: &Pod, node_name: &str) -> Option<String> {
        let (json, node) = (&self.get(Kind::Pod, &address(&pod.key))?.json, &self.get(Kind::Node, node_name)?.json);
        let admitted = self.admitted_to(node_name);
        let mut ports_in_use = Vec::new();
        if host_ports(&json["spec"]).next().is_some() {
            let neighbours = admitted.iter().filter_map(|other| self.get(Kind::Pod, &address(&other.key)));
            ports_in_use.extend(neighbours.flat_map(|other| host_ports(&other.json["spec"])));
        }
        let staying: Vec<_> = admitted.into_iter().filter(|other| !may_evict(pod, other)).collect();
        let shortage = self.shortage(pod, node_name, &staying).map(|resource| format!("OutOf{resource}"));

        let (spec, status) = (&json["spec"], &node["status"]);
        let security = &spec["securityContext"];
        let system = node["metadata"]["labels"][labels::OS].as_str().unwrap_or("linux");
        let is_foreign = |wanted: &Value| wanted.as_str().is_some_and(|wanted| wanted != system);
        let is_safe = |sysctl: &Value| SAFE_SYSCTLS.contains(&text(&sysctl["name"]).replace('/', ".").as_str());
        let lacks_strict_groups = status["features"]["supplementalGroupsPolicy"] != true;
        let is_taken = |port: &Value| ports_in_use.iter().any(|other| clash(port, other));
        let keeps_out = |taint: &Value| taint["effect"] == "NoExecute" && !tolerates(spec, taint);
        let is_declared = |feature| items(&status["declaredFeatures"]).any(|found| found == feature);
        let checks = [
            (!is_critical(pod) && is_kept_out_by_pressure(pod, spec, status), "Evicted"),
            (!items(&security["sysctls"]).all(is_safe), "SysctlForbidden"),
            (is_foreign(&json["metadata"]["labels"][labels::OS]), "PodOSSelectorNodeLabelDoesNotMatch"),
            (is_foreign(&spec["os"]["name"]), "PodOSNotSupported"),
            (
                security["supplementalGroupsPolicy"] == "Strict" && lacks_strict_groups,
                "SupplementalGroupsPolicyNotSupported",
            ),
            (shortage.is_some() && !is_critical(pod), shortage.as_deref().unwrap_or_default()),
            (!selects(spec, node), "NodeAffinity"),
            (host_ports(spec).any(is_taken), "NodePorts"),
            (items(&node["spec"]["taints"]).any(keeps_out), "TaintToleration"),
            (shortage.is_some(), "UnexpectedAdmissionError"),
            (system == "linux" && needs_apparmor(spec), "AppArmor"),
            (system == "windows" && spec["resources"].is_object(), "PodLevelResourcesNotSupported"),
            (!needed_features(spec).all(is_declared), "PodFeatureUnsupported"),
            // A real kubelet admits such a pod, and then never starts it.
            (!self.has_its_devices(pod, node_name), "FailedPrepareDynamicResources"),
        ];
        checks.into_iter().find(|(fails, _)| *fails).map(|(_, reason)| reason.to_owned())
    }

    /// The next pod that must go so that this one fits. A real kubelet picks by quality of service, and this by name.
    pub fn victim_for(&self, pod: &Pod, node_name: &str) -> Option<String> {
        let admitted = if is_critical(pod) { self.admitted_to(node_name) } else { return None };
        let short = self.shortage(pod, node_name, &admitted)?;
        let holds_some = |other: &Pod| other.spec.requests.get(&short) > Quantity::default();
        let victim = admitted.iter().find(|other| may_evict(pod, other) && holds_some(other))?;
        Some(address(&victim.key).into_owned())
    }

    pub fn is_selected(&self, node_name: &str, spec: &Value) -> bool {
        self.get(Kind::Node, node_name).is_some_and(|node| selects(spec, &node.json))
    }

    fn admitted_to(&self, node_name: &str) -> Vec<&Pod> {
        self.pods_on(node_name).map(AsRef::as_ref).filter(|pod| pod.phase == PodPhase::Running).collect()
    }

    fn shortage(&self, pod: &Pod, node_name: &str, admitted: &[&Pod]) -> Option<String> {
        let listed = &self.get(Kind::Node, node_name)?.json["status"]["allocatable"];
        let (allocatable, wanted) = (&self.node(node_name)?.status.allocatable, &pod.spec.requests);
        // An extended resource that the node does not list may be the whole cluster's, so it is let pass.
        let is_extended =
            |name: &str| name.contains('/') && (!name.contains("kubernetes.io/") || name.starts_with("deviceclass."));
        let is_ignored = |name: &str| is_extended(name) && listed[name].is_null();
        let left = |name: &str| admitted.iter().fold(allocatable.get(name), |left, p| left - p.spec.requests.get(name));
        let short = wanted.iter().filter(|(name, amount)| !is_ignored(name) && *amount > left(name));
        let rank = |name: &str| NAMED_FIRST.iter().position(|first| *first == name).unwrap_or(NAMED_FIRST.len());
        short.map(|(name, _)| name.to_owned()).min_by_key(|name| rank(name))
    }
}

fn is_critical(pod: &Pod) -> bool {
    pod.spec.priority >= CRITICAL_PRIORITY
}

fn may_evict(pod: &Pod, other: &Pod) -> bool {
    is_critical(pod) && !is_critical(other)
}

fn is_kept_out_by_pressure(pod: &Pod, spec: &Value, status: &Value) -> bool {
    let has = |kind: &str| items(&status["conditions"]).any(|found| found["type"] == kind && found["status"] == "True");
    let is_best_effort = ["cpu", "memory"].iter().all(|name| pod.spec.requests.get(name) == Quantity::default());
    let taint = || json!({"key": "node.kubernetes.io/memory-pressure", "effect": "NoSchedule"});
    has("DiskPressure") || has("PIDPressure") || has("MemoryPressure") && is_best_effort && !tolerates(spec, &taint())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    items(&spec["initContainers"]).chain(items(&spec["containers"]))
}

/// Whether the Node meets the selector and the required affinity of a pod's spec.
pub(crate) fn selects(spec: &Value, node: &Value) -> bool {
    let (name, labels) = (&node["metadata"]["name"], &node["metadata"]["labels"]);
    let holds = |term: &Value| {
        let by_label = items(&term["matchExpressions"]).map(|wanted| meets(&labels[text(&wanted["key"])], wanted));
        let by_name = items(&term["matchFields"]).map(|wanted| meets(name, wanted));
        by_label.chain(by_name).reduce(|all, next| all && next).unwrap_or(false)
    };
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    spec["nodeSelector"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && (required.is_null() || items(&required["nodeSelectorTerms"]).any(holds))
}

fn meets(value: &Value, requirement: &Value) -> bool {
    let is_listed = items(&requirement["values"]).any(|listed| listed == value);
    let numbers = text(value).parse::<i64>().ok().zip(text(&requirement["values"][0]).parse::<i64>().ok());
    match text(&requirement["operator"]) {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        "Gt" => numbers.is_some_and(|(number, bound)| number > bound),
        "Lt" => numbers.is_some_and(|(number, bound)| number < bound),
        _ => false,
    }
}

fn host_ports(spec: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = items(&spec["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
    let ports = sidecars.chain(items(&spec["containers"])).flat_map(|container| items(&container["ports"]));
    ports.filter(|port| port["hostPort"].as_u64().is_some_and(|number| number > 0))
}

fn clash(one: &Value, other: &Value) -> bool {
    let protocols = [one, other].map(|port| port["protocol"].as_str().unwrap_or("TCP"));
    let addresses = [one, other].map(|port| text(&port["hostIP"]));
    one["hostPort"] == other["hostPort"]
        && protocols[0] == protocols[1]
        && (addresses[0] == addresses[1] || addresses.iter().any(|address| matches!(*address, "" | "0.0.0.0")))
}

fn tolerates(spec: &Value, taint: &Value) -> bool {
    items(&spec["tolerations"]).any(|found| {
        ["key", "effect"].iter().all(|part| text(&found[part]).is_empty() || found[part] == taint[part])
            && (found["operator"] == "Exists" || text(&found["value"]) == text(&taint["value"]))
    })
}

/// No simulated image has AppArmor.
fn needs_apparmor(spec: &Value) -> bool {
    containers(spec).any(|container| {
        let profiles = [container, spec].map(|holder| holder["securityContext"]["appArmorProfile"]["type"].as_str());
        profiles[0].or(profiles[1]).is_some_and(|profile| profile != "Unconfined")
    })
}

fn needed_features(spec: &Value) -> impl Iterator<Item = &'static str> {
    let mut rules = containers(spec).flat_map(|container| items(&container["restartPolicyRules"]));
    let needs = [
        (rules.any(|rule| rule["action"] == "RestartAllContainers"), "RestartAllContainersOnContainerExits"),
        (spec["hostNetwork"] == true && spec["hostUsers"] == false, "UserNamespacesHostNetworkSupport"),
    ];
    needs.into_iter().filter_map(|(is_needed, feature)| is_needed.then_some(feature))
}
