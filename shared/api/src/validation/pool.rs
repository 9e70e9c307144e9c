//! Validates a NodePool.

use super::findings::Findings;
use super::requirements::{WrittenIn, check_node_label};
use crate::node_pool::{Budget, MAX_BUDGETS, MAX_LABELS, TemplateMeta};
use crate::{Invalid, NodePool, gpu_sharing, label_syntax, labels, resources};

/// Any other `tenon.sh/` annotation on a pool is refused, so that a misspelt setting is not silently ignored.
const POOL_ANNOTATIONS: &[&str] = &[
    labels::ANTICIPATE,
    labels::CANARY_WAIT,
    labels::ROLLOUT_BY_ZONE,
    labels::REPLACE_ON_REBALANCE,
    labels::GPU_REPLICAS,
    labels::GPU_RENAME,
    labels::MIG_LAYOUT,
    labels::MIG_STRATEGY,
    labels::NODE_FEE,
    labels::MIN_SAVING,
    labels::MAX_PRICE,
    labels::MIN_ON_DEMAND,
    labels::MAX_SPOT_SHARE,
    labels::SLEEP,
    labels::SPREAD,
    labels::EXPIRE_WITHIN_BUDGETS,
    labels::POOL_HASH,
];

impl NodePool {
    /// Returns every rule that the pool breaks.
    pub fn validate(&self) -> Vec<Invalid> {
        let mut found = Findings::default();
        let (spec, node) = (&self.spec, &self.spec.template.spec);
        // The name becomes the value of a label on every node.
        found.check("metadata.name", label_syntax::check_value(&self.metadata.name));
        found.pool_annotations(self);
        found.gpu_sharing(self);
        found.template_metadata(&spec.template.metadata);
        found.class_ref("spec.template.spec", &node.node_class_ref);
        found.requirements("spec.template.spec", &node.requirements, WrittenIn::Pool);
        found.taints("spec.template.spec", &node.taints, &node.startup_taints);
        found.budgets(&spec.disruption.budgets);
        found.not_negative("spec.limits", &spec.limits);
        found.within("spec.weight", spec.weight, 1..=100);
        if let Some(replicas) = spec.replicas {
            found.require(replicas >= 0, "spec.replicas", "must not be negative");
            found.require(spec.weight.is_none(), "spec.weight", "has no meaning in a pool with replicas");
            for (name, _) in spec.limits.iter().filter(|(name, _)| *name != resources::NODES) {
                found.add(format_args!("spec.limits[{name}]"), "a pool with replicas can limit only nodes");
            }
        }
        found.0
    }
}

impl Findings {
    fn pool_annotations(&mut self, pool: &NodePool) {
        let faults = [
            pool.min_saving().err(),
            pool.anticipates().err(),
            pool.canary_wait().err(),
            pool.rolls_out_by_zone().err(),
            pool.replaces_on_rebalance().err(),
            pool.node_fee().err(),
            pool.max_price().err(),
            pool.min_on_demand().err(),
            pool.max_spot_share().err(),
            pool.spread().err(),
            pool.sleep().err(),
            pool.expires_within_budgets().err(),
        ];
        self.0.extend(faults.into_iter().flatten());
        for key in pool.metadata.annotations.keys().filter(|key| key.starts_with("tenon.sh/")) {
            let field = format_args!("metadata.annotations[{key}]");
            self.require(POOL_ANNOTATIONS.contains(&key.as_str()), field, "is not a setting that Tenon knows");
        }
    }

    fn gpu_sharing(&mut self, pool: &NodePool) {
        let template = &pool.spec.template;
        self.0.extend(pool.gpu_sharing().err());
        for key in gpu_sharing::annotations_among(&template.metadata.annotations).keys() {
            self.add(format_args!("spec.template.metadata.annotations[{key}]"), "belongs in the pool's own metadata");
        }
        if !pool.shares_gpus() {
            return;
        }
        // Tenon would write either kind on the Node.
        let given = template.metadata.labels.keys().map(|key| (format!("metadata.labels[{key}]"), key));
        let required = template.spec.requirements.iter().enumerate();
        let required = required.map(|(index, it)| (format!("spec.requirements[{index}].key"), &it.key));
        for (field, key) in given.chain(required).filter(|(_, key)| gpu_sharing::is_discovered_label(key)) {
            let remedy = format!("pods may select it without this, and {} chooses a GPU", labels::GPU_NAME);
            self.add(format_args!("spec.template.{field}"), format_args!("GPU feature discovery sets {key}; {remedy}"));
        }
    }

    fn template_metadata(&mut self, metadata: &TemplateMeta) {
        self.at_most("spec.template.metadata.labels", metadata.labels.len(), MAX_LABELS);
        for (key, value) in &metadata.labels {
            let outcome = check_node_label(key, WrittenIn::Pool).and_then(|()| label_syntax::check_value(value));
            self.check(format_args!("spec.template.metadata.labels[{key}]"), outcome);
        }
        for key in metadata.annotations.keys() {
            // Kubernetes lets an annotation's domain have capitals.
            self.check(
                format_args!("spec.template.metadata.annotations[{key}]"),
                label_syntax::check_key(&key.to_lowercase()),
            );
        }
    }

    fn budgets(&mut self, budgets: &[Budget]) {
        self.at_most("spec.disruption.budgets", budgets.len(), MAX_BUDGETS);
        for (index, budget) in budgets.iter().enumerate() {
            let has_seconds = budget.duration.is_some_and(|duration| duration.0.as_secs() % 60 != 0);
            let seconds = has_seconds.then(|| Invalid::new("duration", "must be whole hours and minutes"));
            for invalid in [budget.allowed(0).err(), budget.window().err(), seconds].into_iter().flatten() {
                self.add(format_args!("spec.disruption.budgets[{index}].{}", invalid.field), invalid.message);
            }
        }
    }
}
