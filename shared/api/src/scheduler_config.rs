//! The parts of kube-scheduler's configuration that decide where a pod may go, and where it is likely to go.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::{InclusionPolicy, TopologySpread, WhenUnsatisfiable};
use crate::resources::{CPU, MEMORY};
use crate::{Invalid, label_syntax};

/// The longest text that is read.
pub const MOST_BYTES: usize = 64 * 1024;
/// Every pod that gets the constraints is planned with all of them.
const MOST_CONSTRAINTS: usize = 16;

/// It is parsed from YAML or JSON, in the form of Karpenter's `SCHEDULER_CONFIG` and of EKS's `kubeSchedulerConfig`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchedulerConfig {
    /// These have no selector, since each pod gets its own. `None` stands for the scheduler's built-in soft spread.
    pub default_constraints: Option<Vec<TopologySpread>>,
    pub scoring: Option<Scoring>,
}

/// How the plugin NodeResourcesFit ranks the nodes that have room for a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scoring {
    pub strategy: Strategy,
    /// The weight of each resource that counts.
    pub weights: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Strategy {
    #[default]
    LeastAllocated,
    MostAllocated,
}

impl Scoring {
    /// Without weights, CPU and memory count equally.
    pub fn new(strategy: Strategy, mut weights: BTreeMap<String, u32>) -> Self {
        if weights.is_empty() {
            weights = [CPU, MEMORY].map(|name| (name.to_owned(), 1)).into();
        }
        Self { strategy, weights }
    }

    pub fn weight_of(&self, resource: &str) -> u32 {
        self.weights.get(resource).copied().unwrap_or(0)
    }
}

impl Default for Scoring {
    fn default() -> Self {
        Self::new(Strategy::default(), BTreeMap::new())
    }
}

impl SchedulerConfig {
    /// The constraints that a pod without any of its own may get.
    pub fn constraints(&self) -> &[TopologySpread] {
        self.default_constraints.as_deref().unwrap_or_default()
    }
}

impl FromStr for SchedulerConfig {
    /// It names the field.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MOST_BYTES {
            return Err(format!("it is longer than the limit of {MOST_BYTES} bytes"));
        }
        let document: Value = serde_saphyr::from_str(text).map_err(|error| {
            format!("it is not one YAML or JSON document: {}", error.to_string().lines().next().unwrap_or_default())
        })?;
        // The AWS CLI prints this for a cluster that sets none.
        if text.trim() == "null" {
            return Ok(Self::default());
        }
        if !document.is_object() {
            return Err("it must be a map with podTopologySpread, nodeResourcesFit or both".to_owned());
        }
        if document["kind"] == "KubeSchedulerConfiguration" {
            let wanted = "give only the args of two plugins, as podTopologySpread and nodeResourcesFit";
            return Err(format!("it is a whole KubeSchedulerConfiguration; {wanted}"));
        }
        let written: Written = serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
        written.check().map_err(|invalid| invalid.to_string())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    pod_topology_spread: Option<SpreadArgs>,
    node_resources_fit: Option<FitArgs>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SpreadArgs {
    default_constraints: Option<Vec<WrittenConstraint>>,
    defaulting_type: Option<Defaulting>,
}

#[derive(Clone, Copy, Deserialize)]
enum Defaulting {
    System,
    List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WrittenConstraint {
    topology_key: String,
    max_skew: i32,
    when_unsatisfiable: WhenUnsatisfiable,
    min_domains: Option<u32>,
    node_affinity_policy: Option<InclusionPolicy>,
    node_taints_policy: Option<InclusionPolicy>,
    label_selector: Option<Value>,
    match_label_keys: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FitArgs {
    scoring_strategy: Option<WrittenStrategy>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStrategy {
    r#type: Strategy,
    resources: Option<Vec<WrittenWeight>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenWeight {
    name: String,
    weight: Option<u32>,
}

impl Written {
    fn check(self) -> Result<SchedulerConfig, Invalid> {
        let strategy = self.node_resources_fit.and_then(|fit| fit.scoring_strategy);
        Ok(SchedulerConfig {
            default_constraints: self.pod_topology_spread.map(SpreadArgs::check).transpose()?.flatten(),
            scoring: strategy.map(WrittenStrategy::check).transpose()?,
        })
    }
}

impl SpreadArgs {
    fn check(self) -> Result<Option<Vec<TopologySpread>>, Invalid> {
        const FIELD: &str = "podTopologySpread.defaultConstraints";
        let written = self.default_constraints.unwrap_or_default();
        match (self.defaulting_type, written.len()) {
            (Some(Defaulting::System) | None, 0) => return Ok(None),
            (Some(Defaulting::System), _) => return Err(Invalid::new(FIELD, "needs defaultingType: List")),
            (_, count) if count > MOST_CONSTRAINTS => {
                return Err(Invalid::new(FIELD, format!("has more than the limit of {MOST_CONSTRAINTS}")));
            }
            _ => {}
        }
        let mut all: Vec<TopologySpread> = Vec::new();
        for (index, constraint) in written.into_iter().enumerate() {
            let new =
                constraint.check().map_err(|it| Invalid::new(format!("{FIELD}[{index}].{}", it.field), it.message))?;
            if all
                .iter()
                .any(|old| old.topology_key == new.topology_key && old.when_unsatisfiable == new.when_unsatisfiable)
            {
                let message = "has the topologyKey and whenUnsatisfiable of an earlier one";
                return Err(Invalid::new(format!("{FIELD}[{index}]"), message));
            }
            all.push(new);
        }
        Ok(Some(all))
    }
}

impl WrittenConstraint {
    fn check(self) -> Result<TopologySpread, Invalid> {
        label_syntax::check_key(&self.topology_key).map_err(|message| Invalid::new("topologyKey", message))?;
        if self.max_skew < 1 {
            return Err(Invalid::new("maxSkew", "must be at least 1"));
        }
        if self.label_selector.is_some() {
            return Err(Invalid::new("labelSelector", "is not allowed, since the scheduler makes one for each pod"));
        }
        if self.match_label_keys.is_some_and(|keys| !keys.is_empty()) {
            return Err(Invalid::new("matchLabelKeys", "does nothing in a default constraint; remove it"));
        }
        Ok(TopologySpread {
            topology_key: self.topology_key,
            max_skew: self.max_skew.unsigned_abs(),
            when_unsatisfiable: self.when_unsatisfiable,
            label_selector: None,
            min_domains: self.min_domains,
            match_label_keys: Vec::new(),
            node_affinity_policy: self.node_affinity_policy,
            node_taints_policy: self.node_taints_policy,
        })
    }
}

impl WrittenStrategy {
    fn check(self) -> Result<Scoring, Invalid> {
        let mut weights = BTreeMap::new();
        for (index, WrittenWeight { name, weight }) in self.resources.into_iter().flatten().enumerate() {
            let field = |name: &str| format!("nodeResourcesFit.scoringStrategy.resources[{index}].{name}");
            label_syntax::check_key(&name).map_err(|message| Invalid::new(field("name"), message))?;
            let weight = weight.unwrap_or(1);
            if !(1..=100).contains(&weight) {
                return Err(Invalid::new(field("weight"), "must be from 1 to 100"));
            }
            if weights.insert(name, weight).is_some() {
                return Err(Invalid::new(field("name"), "is listed twice"));
            }
        }
        Ok(Scoring::new(self.r#type, weights))
    }
}
