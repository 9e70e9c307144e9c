//! The record: what the table holds, cached by the holder of the lease.
//!
//! A pass changes the record in memory, writes it, and only then acts. If a write fails, the whole cache is
//! dropped and read again under a new term, which also fences out that write should it arrive late.

pub(crate) mod blocked;
pub(crate) mod booking;
pub(crate) mod claim;
mod counters;
pub(crate) mod counts;
pub(crate) mod document;
pub(crate) mod history;
mod job_rounds;
mod new_history;
mod partition;
pub(crate) mod refusals;
pub(crate) mod relocation;
pub(crate) mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use blocked::BlockedOfferings;
use booking::Booking;
use claim::Claim;
use counters::Counters;
use document::{ALL, Document};
use jiff::Timestamp;
pub(crate) use new_history::NewHistory;
pub(crate) use partition::Partition;
use refusals::Refusals;
use relocation::{Relocation, Relocations};
use rows::{Activity, Command, InstanceEntry, Learned, Notice, PoolHealth, StoredDirective, Tombstone};
use tenon_planner::LearnedDevices;

use crate::ports::store::{Fence, MAX_TRANSACTION, MAX_TRANSACTION_BYTES, Store, StoreResult, Write};

#[derive(Default)]
pub(crate) struct Record {
    claims: Partition<Claim>,
    pub tombstones: Partition<Tombstone>,
    pub bookings: Partition<Booking>,
    pub commands: Partition<Command>,
    pub relocations: Partition<Relocations>,
    pub blocked: Partition<BlockedOfferings>,
    pub activity: Partition<Activity>,
    pub learned: Partition<Learned>,
    pub devices: Partition<LearnedDevices>,
    pub health: Partition<PoolHealth>,
    pub refusals: Partition<Refusals>,
    pub history: NewHistory,
    pub counters: Counters,
    /// Others write these two, so they are read again and again.
    pub notices: Partition<Notice>,
    pub directives: Partition<StoredDirective>,
    by_instance: BTreeMap<String, String>,
    by_node: BTreeMap<String, String>,
    unsettled: BTreeSet<String>,
    entry_writes: BTreeMap<String, Option<InstanceEntry>>,
    /// It has been read from the table, and no write is in doubt.
    is_trusted: bool,
}

/// Proof that the table holds everything that has been decided. Whatever changes the cluster or EC2 asks for one.
///
/// Only [`Record::flush`] makes it, and it borrows the record, which therefore cannot change while the proof is in use.
#[derive(Clone, Copy)]
pub(crate) struct Flushed<'a> {
    record: &'a Record,
    safe_until: Timestamp,
}

impl<'a> Flushed<'a> {
    pub fn record(self) -> &'a Record {
        self.record
    }

    /// A call that starts after this could outlast the lease.
    pub fn safe_until(self) -> Timestamp {
        self.safe_until
    }
}

fn entry_of(claim: &Claim) -> Option<(&str, InstanceEntry)> {
    let ending = claim.ending.as_ref().map(|ending| ending.reason);
    let (node_name, node_uid) = (claim.node_name.clone(), claim.node_uid.clone());
    Some((claim.instance_id()?, InstanceEntry { claim: claim.name.clone(), node_name, node_uid, ending }))
}

impl Record {
    pub async fn load(store: &dyn Store) -> StoreResult<Self> {
        let (
            claims,
            tombstones,
            commands,
            relocations,
            blocked,
            activity,
            learned,
            devices,
            health,
            refusals,
            counts,
            bookings,
        ) = futures::try_join!(
            Partition::<Claim>::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
            Partition::load(store),
        )?;
        let mut record = Self {
            tombstones,
            bookings,
            commands,
            relocations,
            blocked,
            activity,
            learned,
            devices,
            health,
            refusals,
            ..Self::default()
        };
        record.counters.stored = counts;
        claims.values().for_each(|claim| record.index(claim));
        (record.claims, record.is_trusted) = (claims, true);
        Ok(record)
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted
    }

    pub fn distrust(&mut self) {
        self.is_trusted = false;
    }

    pub fn claims(&self) -> &Partition<Claim> {
        &self.claims
    }

    pub fn claim(&self, name: &str) -> Option<&Arc<Claim>> {
        self.claims.get(name)
    }

    pub fn claim_of_instance(&self, instance_id: &str) -> Option<&Arc<Claim>> {
        self.claim(self.by_instance.get(instance_id)?)
    }

    /// By its name in the snapshot.
    pub fn claim_of_node(&self, node: &str) -> Option<&Arc<Claim>> {
        self.claim(self.by_node.get(node)?)
    }

    pub fn unsettled_claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.unsettled.iter().filter_map(|name| self.claim(name))
    }

    /// The claims that were launched for the ProvisioningRequest with this UID, and that it has not released.
    pub fn claims_of_request<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = &'a Arc<Claim>> {
        self.unsettled_claims().filter(move |claim| claim.request.as_deref() == Some(uid))
    }

    /// Whether the name is spoken for by a claim, living, ended or unreadable.
    pub fn knows(&self, name: &str) -> bool {
        self.claim(name).is_some() || self.tombstones.get(name).is_some() || self.is_unreadable(name)
    }

    pub fn is_unreadable(&self, name: &str) -> bool {
        self.claims.is_unreadable(name) || self.tombstones.is_unreadable(name)
    }

    /// The names of the claims that these nodes have.
    pub fn claims_of_nodes<'a>(&self, nodes: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        nodes.into_iter().filter_map(|node| self.claim_of_node(node)).map(|claim| claim.name.clone()).collect()
    }

    /// The move that is to remove the claim.
    pub fn command_of(&self, claim: &Claim) -> Option<&Arc<Command>> {
        self.commands.get(claim.command.as_ref()?)
    }

    pub fn relocation(&self) -> Option<&Relocation> {
        self.relocations.get(ALL)?.underway.as_ref()
    }

    /// The claims whose Nodes are to have the taint `tenon.sh/avoid`.
    pub fn avoided_claims(&self) -> impl Iterator<Item = &String> {
        let relocation = self.relocation().filter(|relocation| relocation.ready_at.is_some());
        let of_moves = self.commands.values().flat_map(|command| &command.avoid);
        of_moves.chain(relocation.into_iter().flat_map(|relocation| &relocation.avoid))
    }

    /// The claims that no move may remove, because a relocation counts on them.
    pub fn claims_relied_on(&self) -> impl Iterator<Item = &String> {
        let relocation = self.relocation().into_iter();
        relocation.flat_map(|it| it.destinations.iter().chain(&it.keep).chain([&it.from]))
    }

    /// Returns whether anything changed.
    pub fn put_claim(&mut self, claim: Claim) -> bool {
        let name = claim.name.clone();
        let old = self.claim(&name).cloned();
        if !self.claims.put(&name, claim) {
            return false;
        }
        if let Some(old) = &old {
            self.unindex(old);
        }
        if let Some(new) = self.claim(&name).cloned() {
            self.index(&new);
            if old.as_deref().and_then(entry_of) != entry_of(&new)
                && let Some((id, entry)) = entry_of(&new)
            {
                self.entry_writes.insert(id.to_owned(), Some(entry));
            }
        }
        true
    }

    pub fn replace_with_tombstone(&mut self, claim: &Claim, tombstone: Tombstone) {
        self.unindex(claim);
        self.claims.remove(&claim.name);
        self.tombstones.put(&claim.name, tombstone);
        self.entry_writes.extend(claim.instance_id().map(|id| (id.to_owned(), None)));
    }

    fn index(&mut self, claim: &Claim) {
        self.by_instance.extend(claim.instance_id().map(|id| (id.to_owned(), claim.name.clone())));
        self.by_node.insert(claim.node_or_name().to_owned(), claim.name.clone());
        if !claim.is_settled() {
            self.unsettled.insert(claim.name.clone());
        }
    }

    fn unindex(&mut self, claim: &Claim) {
        if let Some(id) = claim.instance_id() {
            self.by_instance.remove(id);
        }
        self.by_node.remove(claim.node_or_name());
        self.unsettled.remove(&claim.name);
    }

    /// Many changes take several transactions, ordered so that a crash between two loses nothing: whatever
    /// stands in for an item, or is named by one, is written before it.
    pub async fn flush(&mut self, store: &dyn Store, fence: &Fence, safe_until: Timestamp) -> StoreResult<Flushed<'_>> {
        // The write is in doubt if it fails, and also if this future is dropped.
        self.is_trusted = false;
        let entries = std::mem::take(&mut self.entry_writes).into_iter().map(|(id, entry)| match entry {
            Some(entry) => Write::Put(entry.to_item(&id)),
            None => Write::Delete(InstanceEntry::key(&id)),
        });
        let history = self.history.writes(self.activity.has_changes() || self.claims.has_changes());
        let has_history = !history.is_empty();
        // The history comes first, so that a node which has ended is never missing from it.
        let writes: Vec<Write> = (history.into_iter())
            .chain(self.blocked.take_writes())
            .chain(self.tombstones.take_writes())
            .chain(entries)
            // A booking that names a missing claim launches another. A claim that no booking names may be given back.
            .chain(self.bookings.take_writes())
            .chain(self.claims.take_writes())
            .chain(self.commands.take_writes())
            .chain(self.relocations.take_writes())
            .chain(self.health.take_writes())
            .chain(self.refusals.take_writes())
            .chain(self.learned.take_writes())
            .chain(self.devices.take_writes())
            .chain(self.activity.take_writes())
            .chain(self.notices.take_writes())
            .chain(self.directives.take_writes())
            // A crash between two transactions may lose a count, but never repeats one.
            .chain(self.counters.stored.take_writes())
            .collect();
        for transaction in transactions(&writes) {
            store.transact(transaction, Some(fence)).await?;
        }
        if has_history {
            self.history.forget_written();
        }
        self.is_trusted = true;
        Ok(Flushed { record: self, safe_until })
    }
}

/// In order, and each within DynamoDB's limits on the number and the size of its writes.
fn transactions(mut writes: &[Write]) -> impl Iterator<Item = &[Write]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = writes.iter().take(MAX_TRANSACTION).take_while(|write| {
            bytes += if let Write::Put(item) = write { item.body.len() } else { 0 };
            bytes <= MAX_TRANSACTION_BYTES
        });
        let count = fitting.count().max(1);
        writes.split_off(..count)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ports::store::Item;

    #[test]
    fn a_transaction_is_cut_by_its_count_or_by_its_size() {
        let sizes = |count, bytes| {
            let writes = vec![Write::Put(Item { body: "x".repeat(bytes), ..Item::default() }); count];
            transactions(&writes).map(<[Write]>::len).collect::<Vec<_>>()
        };
        assert_eq!((sizes(0, 1), sizes(100, 1), sizes(99, 50_000)), (vec![], vec![99, 1], vec![70, 29]));
    }
}
