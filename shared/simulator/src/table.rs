//! The table: conditional puts, and transactions behind a fence.

use std::collections::BTreeMap;

use serde_json::Value;
use tenon_engine::ports::store::{Fence, Item, Key, MAX_TRANSACTION, StoreError, StoreResult, Write};

#[derive(Default)]
pub struct Table {
    pub items: BTreeMap<Key, Item>,
    /// The bodies of the claims, for the audit.
    pub claims: BTreeMap<String, Value>,
}

impl Table {
    pub fn list(&self, partition: &str) -> impl Iterator<Item = &Item> {
        let from = self.items.range(Key::new(partition, "")..).map(|(_, item)| item);
        from.take_while(move |item| item.key.partition == partition)
    }

    pub fn write(&mut self, write: Write) {
        let (Write::Put(Item { key, .. }) | Write::Delete(key)) = &write;
        if key.partition == "claim" {
            self.claims.remove(&key.name);
        }
        match write {
            Write::Put(item) => {
                if item.key.partition == "claim" {
                    self.claims.insert(item.key.name.clone(), serde_json::from_str(&item.body).unwrap_or_default());
                }
                self.items.insert(item.key.clone(), item);
            }
            Write::Delete(key) => drop(self.items.remove(&key)),
        }
    }

    pub fn transact(&mut self, writes: Vec<Write>, fence: Option<&Fence>) -> StoreResult<()> {
        if writes.len() > MAX_TRANSACTION {
            return Err(StoreError::Unavailable("too many writes in one transaction".to_owned()));
        }
        if fence
            .is_some_and(|fence| self.items.get(&fence.key).and_then(|item| item.term.as_ref()) != Some(&fence.term))
        {
            return Err(StoreError::ConditionFailed);
        }
        writes.into_iter().for_each(|write| self.write(write));
        Ok(())
    }
}

/// The instance that a claim had when it ended.
pub(crate) fn instance_of_tombstone(tombstone: &Item) -> Option<String> {
    Some(serde_json::from_str::<Value>(&tombstone.body).ok()?["instanceId"].as_str()?.to_owned())
}
