//! Shares equal values between pods.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use super::{OwnerReference, PodSpec};
use crate::{Labels, Resources};

#[derive(Debug, Default)]
pub struct Interner {
    pub(super) labels: InternedSet<Labels>,
    pub(super) specs: InternedSet<PodSpec>,
    pub(super) limits: InternedSet<Resources>,
    pub(super) owners: InternedSet<OwnerReference>,
}

#[derive(Debug, Default)]
pub(super) struct InternedSet<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: Eq + Hash> InternedSet<T> {
    pub(super) fn intern(&mut self, value: T) -> Arc<T> {
        if let Some(known) = self.values.get(&value) {
            return Arc::clone(known);
        }
        // Unused values are dropped whenever the set has doubled, which keeps its size in proportion to the pods that
        // exist.
        if self.values.len() >= self.sweep_at {
            self.values.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = (self.values.len() * 2).max(1024);
        }
        let value = Arc::new(value);
        self.values.insert(Arc::clone(&value));
        value
    }
}
