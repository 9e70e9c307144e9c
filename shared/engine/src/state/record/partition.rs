//! One partition in memory, with the changes that are still to be written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::document::{Document, decode};
use crate::ports::store::{Store, StoreResult, Write};

pub(crate) struct Partition<T> {
    rows: BTreeMap<String, Arc<T>>,
    /// Items that exist but cannot be read. They are never overwritten, and never taken for absent.
    unreadable: BTreeSet<String>,
    changed: BTreeSet<String>,
}

impl<T> Default for Partition<T> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), unreadable: BTreeSet::new(), changed: BTreeSet::new() }
    }
}

impl<T: Document> Partition<T> {
    pub async fn load(store: &dyn Store) -> StoreResult<Self> {
        let mut partition = Self::default();
        for item in store.list(T::PARTITION).await? {
            match decode(&item) {
                Ok(row) => drop(partition.rows.insert(item.key.name, Arc::new(row))),
                Err(error) => {
                    tracing::error!(%error, "unreadable item");
                    partition.unreadable.insert(item.key.name);
                }
            }
        }
        Ok(partition)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        self.rows.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Arc<T>)> {
        self.rows.iter()
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.rows.values()
    }

    /// Every row with its name, to change and put back.
    pub fn copies(&self) -> Vec<(String, T)> {
        self.rows.iter().map(|(name, row)| (name.clone(), T::clone(row))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn is_unreadable(&self, name: &str) -> bool {
        self.unreadable.contains(name)
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &String> {
        self.unreadable.iter()
    }

    pub fn is_whole(&self) -> bool {
        self.unreadable.is_empty()
    }

    /// Returns whether anything changed.
    pub fn put(&mut self, name: &str, row: T) -> bool {
        let changes = !self.is_unreadable(name) && self.rows.get(name).is_none_or(|old| **old != row);
        if changes {
            self.rows.insert(name.to_owned(), Arc::new(row));
            self.changed.insert(name.to_owned());
        }
        changes
    }

    pub fn remove(&mut self, name: &str) {
        if self.rows.remove(name).is_some() {
            self.changed.insert(name.to_owned());
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &T) -> bool) {
        let unwanted = self.rows.extract_if(.., |name, row| !keep(name, row));
        self.changed.extend(unwanted.map(|(name, _)| name));
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn take_writes(&mut self) -> impl Iterator<Item = Write> {
        std::mem::take(&mut self.changed).into_iter().map(|name| match self.rows.get(&name) {
            Some(row) => Write::Put(row.to_item(&name)),
            None => Write::Delete(T::key(&name)),
        })
    }
}

impl<T: Document + Default> Partition<T> {
    /// A copy to change and put back.
    pub fn copy_of(&self, name: &str) -> T {
        self.get(name).map(|row| T::clone(row)).unwrap_or_default()
    }
}
