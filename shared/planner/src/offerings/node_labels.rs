//! The labels of a node that is not yet launched.

use std::collections::BTreeMap;

use tenon_api::requirements::{Requirements, ValueSet, canonical_key, is_well_known};
use tenon_api::{InstanceType, InstanceTypes, Labels, Offering, OfferingKey, labels};

use crate::Pool;
use crate::selection::{NAME_FIELD, UNNAMED, is_set_at_startup};

/// Keys whose value differs between the offerings of one type.
pub(crate) const OFFERING_KEYS: [&str; 6] = [
    labels::ZONE,
    labels::ZONE_ID,
    labels::CAPACITY_TYPE,
    labels::RESERVATION_ID,
    labels::RESERVATION_TYPE,
    labels::RESERVATION_INTERRUPTIBLE,
];

/// If this label is left unset, EC2 spreads nodes over the partitions by itself.
const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";

/// One offering of one type.
#[derive(Clone, Copy)]
pub(crate) struct TypeOffering<'a> {
    pub catalog: &'a InstanceTypes,
    pub instance_type: &'a InstanceType,
    pub offering: &'a Offering,
}

impl<'a> TypeOffering<'a> {
    pub fn all(catalog: &'a InstanceTypes) -> impl Iterator<Item = Self> {
        let of = move |instance_type: &'a InstanceType| {
            instance_type.offerings.iter().map(move |offering| Self { catalog, instance_type, offering })
        };
        catalog.types.iter().flat_map(of)
    }

    pub fn label(&self, key: &str) -> Option<&'a str> {
        let reservation = self.offering.reservation.as_deref();
        match key {
            labels::ZONE => Some(&self.offering.zone),
            labels::ZONE_ID => self.catalog.zone_ids.get(&self.offering.zone).map(String::as_str),
            labels::CAPACITY_TYPE => Some(self.offering.capacity_type.as_str()),
            labels::RESERVATION_ID => reservation.map(|reservation| reservation.id.as_str()),
            labels::RESERVATION_TYPE => reservation.map(|reservation| reservation.kind.as_str()),
            labels::RESERVATION_INTERRUPTIBLE => {
                reservation.map(|one| if one.interruptible { "true" } else { "false" })
            }
            _ => type_label(self.instance_type, key),
        }
    }

    pub fn key(&self) -> OfferingKey {
        OfferingKey {
            instance_type: self.instance_type.name.clone(),
            zone: self.offering.zone.clone(),
            capacity_type: self.offering.capacity_type,
            reservation_id: self.offering.reservation.as_ref().map(|reservation| reservation.id.clone()),
        }
    }
}

pub(super) fn type_label<'a>(instance_type: &'a InstanceType, key: &str) -> Option<&'a str> {
    match key {
        labels::INSTANCE_TYPE => Some(&instance_type.name),
        labels::HOSTNAME | NAME_FIELD => Some(UNNAMED),
        _ if is_set_at_startup(key) => Some("true"),
        _ => instance_type.labels.get(key).map(String::as_str),
    }
}

/// What a pool's template says about labels, sorted by who decides each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Template {
    /// Every node of the pool gets these labels.
    pub fixed: Labels,
    /// The open keys, whose value the planner picks for each node from the given set.
    pub open: BTreeMap<String, ValueSet>,
    /// Conditions on the type and the offering.
    pub catalog_requirements: Requirements,
    /// The catalogue's first choice for the open keys that it defines.
    preferred: Labels,
    names_partitions: bool,
}

impl Template {
    pub fn of(pool: &Pool) -> Self {
        let template = &pool.object.spec.template;
        let mut fixed = template.metadata.labels.clone();
        fixed.insert(labels::NODE_POOL.to_owned(), pool.object.metadata.name.clone());
        fixed.insert(labels::NODE_CLASS.to_owned(), template.spec.node_class_ref.name.clone());
        Self::new(fixed, Requirements::from(&template.spec.requirements[..]), &pool.instance_types)
    }

    pub fn new(labels: Labels, written: Requirements, catalog: &InstanceTypes) -> Self {
        let mut all = written.and(&Requirements::from(&labels));
        let mut template = Self { names_partitions: all.get(PARTITION).is_some(), ..Self::default() };
        for (key, values) in &catalog.choices {
            all.require(key, ValueSet::new(tenon_api::k8s::Operator::In, values));
            if let Some(value) = values.first() {
                template.preferred.insert(key.clone(), value.clone());
            }
        }
        let from_catalog = |key: &str| {
            OFFERING_KEYS.contains(&key)
                || key == labels::INSTANCE_TYPE
                || is_well_known(key)
                    && catalog.types.iter().any(|instance_type| instance_type.labels.contains_key(key))
        };
        for (key, values) in all.iter() {
            let given = catalog.choices.contains_key(key) || labels.keys().any(|label| canonical_key(label) == key);
            if from_catalog(key) || is_well_known(key) && !given || values.is_contradiction() {
                template.catalog_requirements.require(key, values.clone());
            } else if !labels.contains_key(key) {
                template.open.insert(key.to_owned(), values.clone());
            }
        }
        template.fixed = labels;
        template
    }

    /// Picks the value of an open key from the given set. `None` leaves the label off.
    pub fn choose(&self, key: &str, within: &ValueSet) -> Option<String> {
        self.preferred.get(key).filter(|value| within.admits(Some(value))).cloned().or_else(|| within.pick())
    }

    /// Returns the value that an open key gets when no pod asks for one.
    pub fn choose_freely(&self, key: &str) -> Option<String> {
        if key == PARTITION && !self.names_partitions {
            return None;
        }
        self.choose(key, self.open.get(key)?)
    }

    /// Returns the tenancy of a new node for a pod with these requirements.
    pub fn tenancy_for(&self, wanted: &Requirements) -> Option<String> {
        let key = labels::TENANCY;
        let Some(open) = self.open.get(key) else { return self.fixed.get(key).cloned() };
        self.choose(key, &wanted.get(key).map_or_else(|| open.clone(), |wanted| open.intersection(wanted)))
    }

    /// Returns true if a node of this offering can meet the condition, given suitable values for the open keys.
    pub fn may_meet(&self, type_offering: &TypeOffering<'_>, key: &str, values: &ValueSet) -> bool {
        self.decides(key, values).unwrap_or_else(|| values.admits(type_offering.label(key)))
    }

    /// Returns whether the condition can be met, or `None` if that depends on the offering.
    pub fn decides(&self, key: &str, values: &ValueSet) -> Option<bool> {
        match (self.fixed.get(key), self.open.get(key)) {
            (Some(value), _) => Some(values.admits(Some(value))),
            (None, Some(open)) => Some(!open.intersection(values).is_contradiction()),
            (None, None) => None,
        }
    }
}
