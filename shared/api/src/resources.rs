//! Lists of named quantities.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantity;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
/// The names of huge page resources start with this, as in `hugepages-2Mi`.
pub const HUGE_PAGES: &str = "hugepages-";
/// This resource appears only in a pool's limits and status.
pub const NODES: &str = "nodes";
/// Every node has these resources. Any other is an extended resource.
pub const BUILT_IN: [&str; 4] = [CPU, MEMORY, EPHEMERAL_STORAGE, PODS];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Resources(pub BTreeMap<String, Quantity>);

impl Resources {
    /// Returns zero for a resource that is not listed.
    pub fn get(&self, name: &str) -> Quantity {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, amount: Quantity) {
        match self.0.get_mut(name) {
            Some(slot) => *slot = amount,
            None => {
                self.0.insert(name.to_owned(), amount);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn add(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name) + amount);
        }
    }

    /// Raises each resource to at least the other list's amount.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).max(amount));
        }
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= room.get(name))
    }
}

impl<Name: Into<String>> FromIterator<(Name, Quantity)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, Quantity)>>(items: I) -> Self {
        Self(items.into_iter().map(|(name, amount)| (name.into(), amount)).collect())
    }
}
