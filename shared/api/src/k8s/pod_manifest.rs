//! Pods as they are written, and their reduction to [`Pod`].

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::field_audit::{Audited, Findings};
use super::{
    Affinity, BindingTerms, DeletionCostSetter, DoNotDisrupt, HostPort, Interner, ObjectMeta, Pod, PodPhase,
    PodResourceClaim, PodSpec, Surge, Toleration, TolerationOperator, TopologySpread,
};
use crate::{Condition, ConditionStatus, Duration, Labels, Quantity, Resources, Spread, labels, resources};

/// A Pod, or a workload's pod template.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodManifest {
    pub metadata: ObjectMeta,
    pub spec: PodManifestSpec,
    pub status: PodManifestStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct PodManifestSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: ResourceRequirements,
    pub overhead: Resources,
    pub node_name: String,
    pub node_selector: Labels,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<TopologySpread>,
    pub volumes: Vec<Volume>,
    pub host_network: bool,
    pub priority: i32,
    pub priority_class_name: String,
    pub runtime_class_name: String,
    pub scheduler_name: String,
    pub scheduling_gates: Vec<IgnoredAny>,
    /// It has an item for each of `device_claims`.
    #[serde(skip)]
    pub resource_claims: Vec<IgnoredAny>,
    #[serde(rename = "resourceClaims")]
    pub device_claims: Vec<PodResourceClaim>,
    pub termination_grace_period_seconds: Option<i64>,
    /// The field audit fills this in while the other fields are decoded.
    #[serde(skip)]
    pub binding: BindingTerms,
}

impl<'de> Deserialize<'de> for PodManifestSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut findings = Findings::default();
        let mut spec = Self::deserialize(Audited::pod_spec(deserializer, &mut findings))?;
        spec.resource_claims = vec![IgnoredAny; spec.device_claims.len()];
        // A pod with both `hostUsers: false` and `hostNetwork` needs a node that declares the feature.
        let with_host_network = (findings.own_user_namespace && spec.host_network).then(|| "hostUsers".to_owned());
        (spec.binding.unchecked_field, spec.binding.os) = (findings.unknown.or(with_host_network), findings.os);
        if spec.binding.unchecked_field.is_some() {
            // A toleration may name its taints in an unknown field. Its empty key would then seem to match every taint
            // that has no value, so it is dropped.
            spec.tolerations
                .retain(|toleration| !toleration.key.is_empty() || toleration.operator == TolerationOperator::Exists);
        }
        Ok(spec)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub resources: ResourceRequirements,
    pub ports: Vec<ContainerPort>,
    pub restart_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceRequirements {
    pub requests: Resources,
    pub limits: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub container_port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub persistent_volume_claim: Option<ClaimSource>,
    pub ephemeral: Option<EphemeralSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EphemeralSource {
    pub volume_claim_template: super::PersistentVolumeClaim,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodManifestStatus {
    pub phase: PodPhase,
    pub conditions: Vec<Condition>,
    pub nominated_node_name: String,
    pub start_time: Option<Timestamp>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<PodResourceClaim>,
    pub extended_resource_claim_status: Option<PodResourceClaim>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub resources: Option<ResourceRequirements>,
    pub allocated_resources: Resources,
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl ResourceRequirements {
    /// A limit stands in for a missing request, as it does once the API server has seen the pod.
    fn effective(&self) -> Resources {
        self.limits.iter().chain(self.requests.iter()).collect()
    }
}

fn deletion_cost_of(pod: &ObjectMeta) -> (i32, DeletionCostSetter) {
    let written = pod.annotation(labels::POD_DELETION_COST);
    let cost = written.and_then(|cost| cost.parse().ok()).unwrap_or(0);
    match (written, pod.annotation(labels::SCALE_IN_FIRST)) {
        (_, Some(_)) => (if cost == labels::OWN_DELETION_COST { 0 } else { cost }, DeletionCostSetter::Tenon),
        (Some(_), None) => (cost, DeletionCostSetter::User),
        (None, None) => (0, DeletionCostSetter::Nobody),
    }
}

impl PodManifest {
    pub fn into_pod(self, interner: &mut Interner) -> Pod {
        let (requests, limits, host_ports) = (self.requests(), self.limits(), self.host_ports());
        let Self { metadata, spec, status } = self;
        let false_condition = |condition_type| {
            Condition::find(&status.conditions, condition_type).filter(|c| c.status == ConditionStatus::False)
        };
        let owner = metadata.owner_references.iter().find(|owner| owner.controller || owner.kind == "Node");
        let claim_of = |volume: &Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(source), _) => Some(source.claim_name.clone()),
            (None, Some(_)) => Some(format!("{}-{}", metadata.name, volume.name)),
            (None, None) => None,
        };
        let nominated_node = Some(&status.nominated_node_name).filter(|name| !name.is_empty());
        let binding = BindingTerms {
            nominated_node: if spec.node_name.is_empty() { nominated_node.cloned() } else { None },
            ..spec.binding
        };
        let (deletion_cost, deletion_cost_setter) = deletion_cost_of(&metadata);
        Pod {
            key: metadata.key(),
            owner: owner.map(|owner| interner.owners.intern(owner.clone())),
            node_name: Some(spec.node_name).filter(|name| !name.is_empty()),
            // Collecting from `into_iter` would keep the volumes' buffer, which is larger than all the rest of a pod.
            volume_claims: spec.volumes.iter().filter_map(claim_of).collect(),
            generated_claims: status
                .resource_claim_statuses
                .into_iter()
                .chain(status.extended_resource_claim_status)
                .collect(),
            phase: status.phase,
            unschedulable: false_condition("PodScheduled").is_some_and(|condition| condition.reason == "Unschedulable"),
            nominated: nominated_node.is_some(),
            unready: false_condition("Ready").is_some(),
            ready_since: Condition::find(&status.conditions, "Ready")
                .filter(|ready| ready.is_true())
                .and_then(|ready| ready.last_transition_time),
            do_not_disrupt: match metadata.annotation(labels::DO_NOT_DISRUPT) {
                Some("true") => DoNotDisrupt::Always,
                text => text.and_then(Duration::parse_loose).map_or(DoNotDisrupt::No, DoNotDisrupt::For),
            },
            has_invalid_do_not_disrupt: (metadata.annotation(labels::DO_NOT_DISRUPT))
                .is_some_and(|text| !matches!(text, "true" | "false") && Duration::parse_loose(text).is_none()),
            surge: Surge::of(&metadata).map(Box::new),
            provisioning_request: labels::CONSUME_REQUEST
                .iter()
                .find_map(|key| metadata.annotation(key))
                .map(Box::from),
            deletion_cost,
            deletion_cost_setter,
            created_at: metadata.creation_timestamp,
            started_at: status.start_time,
            deletion_timestamp: metadata.deletion_timestamp,
            spec: interner.specs.intern(PodSpec {
                requests,
                node_selector: spec.node_selector,
                affinity: spec.affinity,
                tolerations: spec.tolerations,
                topology_spread: spec.topology_spread_constraints,
                host_ports,
                priority: spec.priority,
                spread: metadata.annotation(labels::SPREAD).map(Spread::parse),
                critical: matches!(&*spec.priority_class_name, "system-cluster-critical" | "system-node-critical"),
                other_scheduler: !matches!(&*spec.scheduler_name, "" | "default-scheduler"),
                gated: !spec.scheduling_gates.is_empty(),
                resource_claims: !spec.resource_claims.is_empty() || !spec.device_claims.is_empty(),
                device_claims: spec.device_claims,
                termination_grace_seconds: spec.termination_grace_period_seconds.unwrap_or(30),
                binding,
            }),
            limits: interner.limits.intern(limits),
            labels: interner.labels.intern(metadata.labels),
            uid: metadata.uid,
        }
    }

    fn requests(&self) -> Resources {
        let of_running =
            |container: &Container, statuses: &[ContainerStatus]| self.container_requests(container, statuses);
        let mut running = self.peak(of_running, ResourceRequirements::effective);
        let pod_level = |(name, _): &(&str, Quantity)| {
            matches!(*name, resources::CPU | resources::MEMORY) || name.starts_with("hugepages-")
        };
        for (name, limit) in self.spec.resources.limits.iter().filter(pod_level) {
            running.0.entry(name.to_owned()).or_insert(limit);
        }
        for (name, request) in self.spec.resources.requests.iter().filter(pod_level) {
            running.set(name, request);
        }
        running.add(&self.spec.overhead);
        running.0.retain(|_, amount| *amount > Quantity::ZERO);
        running.set(resources::PODS, Quantity::from_units(1));
        running
    }

    /// The overhead is added only to a limit that is set, as Kubernetes does.
    fn limits(&self) -> Resources {
        let mut limits = self.peak(|container, _| container.resources.limits.clone(), |of_init| of_init.limits.clone());
        self.spec.resources.limits.iter().for_each(|(name, limit)| limits.set(name, limit));
        for (name, limit) in &mut limits.0 {
            *limit += self.spec.overhead.get(name);
        }
        limits.set(resources::PODS, Quantity::from_units(1));
        limits
    }

    /// The most that the containers take at once: all that keep running, or an init container and the sidecars before it.
    fn peak(
        &self,
        of_running: impl Fn(&Container, &[ContainerStatus]) -> Resources,
        of_init: impl Fn(&ResourceRequirements) -> Resources,
    ) -> Resources {
        let mut running = Resources::default();
        let mut peak = Resources::default();
        for container in &self.spec.init_containers {
            if container.is_sidecar() {
                running.add(&of_running(container, &self.status.init_container_statuses));
            } else {
                let mut starting = of_init(&container.resources);
                starting.add(&running);
                peak.raise_to(&starting);
            }
        }
        for container in &self.spec.containers {
            running.add(&of_running(container, &self.status.container_statuses));
        }
        running.raise_to(&peak);
        running
    }

    /// During a resize a container holds the larger of what it has and what it asks for.
    fn container_requests(&self, container: &Container, statuses: &[ContainerStatus]) -> Resources {
        let status = statuses.iter().find(|status| status.name == container.name);
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
            return container.resources.effective();
        };
        let is_infeasible = Condition::find(&self.status.conditions, "PodResizePending")
            .is_some_and(|condition| condition.reason == "Infeasible");
        let mut requests = if is_infeasible { Resources::default() } else { container.resources.effective() };
        requests.raise_to(&actual.requests);
        requests.raise_to(&status.allocated_resources);
        requests
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let sidecars = self.spec.init_containers.iter().filter(|container| container.is_sidecar());
        sidecars
            .chain(&self.spec.containers)
            .flat_map(|container| &container.ports)
            .map(|port| HostPort {
                ip: if matches!(&*port.host_ip, "0.0.0.0" | "::") { String::new() } else { port.host_ip.clone() },
                port: if port.host_port == 0 && self.spec.host_network { port.container_port } else { port.host_port },
                protocol: if port.protocol.is_empty() { "TCP".to_owned() } else { port.protocol.clone() },
            })
            .filter(|port| port.port != 0)
            .collect()
    }
}
