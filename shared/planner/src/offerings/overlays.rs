//! NodeOverlays: prices and extended resources that the catalogue does not know.

use std::cmp::Reverse;

use tenon_api::requirements::{Requirements, ValueSet};
use tenon_api::resources::{CPU, EPHEMERAL_STORAGE, MEMORY, PODS};
use tenon_api::{NodeOverlay, Resources, enclaves, labels};

use super::node_labels::{Template, TypeOffering};
use crate::Pool;

#[derive(Clone, Copy, Debug)]
enum Repricing {
    Set(f64),
    Add(f64),
    Scale(f64),
}

impl Repricing {
    fn of(overlay: &NodeOverlay) -> Option<Self> {
        let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
        if let Some(price) = &overlay.spec.price {
            return number(price).map(Self::Set);
        }
        let adjustment = overlay.spec.price_adjustment.as_ref()?;
        match adjustment.strip_suffix('%') {
            Some(percent) => number(percent).map(|percent| Self::Scale(1.0 + percent / 100.0)),
            None => number(adjustment).map(Self::Add),
        }
    }

    fn apply(self, price: f64) -> f64 {
        match self {
            Self::Set(new) => new,
            Self::Add(amount) => price + amount,
            Self::Scale(factor) => price * factor,
        }
        .max(0.0)
    }
}

#[derive(Clone, Debug)]
struct Overlay {
    name: String,
    weight: i32,
    selects: Requirements,
    repricing: Option<Repricing>,
    capacity: Resources,
}

impl Overlay {
    fn new(object: &NodeOverlay) -> Self {
        let extended =
            object.spec.capacity.iter().filter(|(name, _)| ![CPU, MEMORY, EPHEMERAL_STORAGE, PODS].contains(name));
        Self {
            name: object.metadata.name.clone(),
            weight: object.spec.weight.unwrap_or(0),
            selects: Requirements::from(&object.spec.requirements[..]),
            repricing: Repricing::of(object),
            capacity: extended.collect(),
        }
    }

    fn applies(&self, holds: &impl Fn(&str, &ValueSet) -> bool) -> bool {
        self.selects.iter().all(|(key, values)| holds(key, values))
    }

    /// Says how the two disagree about some offering, if they do.
    fn clash(&self, other: &Self, pools: &[Pool]) -> Option<String> {
        if self.weight != other.weight {
            return None;
        }
        let shared = self.capacity.iter().map(|(name, _)| name).find(|name| other.capacity.0.contains_key(*name));
        let what = if self.repricing.is_some() && other.repricing.is_some() { "price" } else { shared? };
        let instance_type = pools.iter().find_map(|pool| {
            let template = Template::of(pool);
            TypeOffering::all(&pool.instance_types).find(|type_offering| {
                let holds = |key: &str, values: &ValueSet| template.may_meet(type_offering, key, values);
                self.applies(&holds) && other.applies(&holds)
            })
        })?;
        let (rival, instance_type) = (&other.name, &instance_type.instance_type.name);
        Some(format!(
            "NodeOverlay {rival} has the same weight and also sets the {what} of {instance_type}; change a weight"
        ))
    }
}

/// The overlays in force, heaviest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overlays {
    in_force: Vec<Overlay>,
    pub conflicts: Vec<(String, String)>,
}

impl Overlays {
    pub(super) fn new(objects: &[NodeOverlay], pools: &[Pool]) -> Self {
        let mut candidates: Vec<Overlay> = objects.iter().map(Overlay::new).collect();
        candidates.sort_by_key(|overlay| Reverse((overlay.weight, overlay.name.clone())));
        let mut overlays = Self::default();
        for candidate in candidates {
            match overlays.in_force.iter().find_map(|other| candidate.clash(other, pools)) {
                Some(message) => overlays.conflicts.push((candidate.name, message)),
                None => overlays.in_force.push(candidate),
            }
        }
        overlays
    }

    pub fn price(&self, list_price: f64, holds: &impl Fn(&str, &ValueSet) -> bool) -> f64 {
        for overlay in &self.in_force {
            if let Some(repricing) = overlay.repricing
                && overlay.applies(holds)
            {
                return repricing.apply(list_price);
            }
        }
        list_price
    }

    /// An overlay cannot give enclaves to a type that does not support them.
    pub fn capacity(&self, holds: &impl Fn(&str, &ValueSet) -> bool) -> Resources {
        let lightest_first = self.in_force.iter().rev().filter(|one| !one.capacity.is_empty() && one.applies(holds));
        let is_possible =
            |name: &str| !enclaves::is_resource(name) || holds(labels::NITRO_SANDBOX, &ValueSet::only("true"));
        lightest_first.flat_map(|overlay| overlay.capacity.iter()).filter(|(name, _)| is_possible(name)).collect()
    }
}
