//! This client's leases and their entries. The servers know only keys.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::layout::Label;
use crate::id::Id;
use crate::store::{EntryKey, NewEntry, Owner};

/// The round of a detached grant: the highest that Lua counts exactly, so it outranks all tries.
pub(super) const DETACHED: u64 = (1 << 53) - 1;

#[derive(Default)]
pub(super) struct LocalState {
    pub(super) leases: HashMap<Id, Lease>,
    /// From their first try until they are refused or removed.
    pub(super) entries: HashMap<Id, Entry>,
    rounds: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) ttl: Duration,
    pub(super) renewals_begun: u64,
    /// When it was opened, or its last renewal that succeeded was sent.
    pub(super) renewed: Instant,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: EntryKey,
    pub(super) lease: Id,
    pub(super) round: u64,
    /// Each node's count of ended connections before the key was first sent.
    pub(super) disconnects: Vec<u64>,
    /// The majority of nodes that last confirmed the key. `None` until it is held.
    pub(super) confirmed: Option<Vec<bool>>,
    /// Renewals in a row that could not tell whether it is held.
    pub(super) undecided_renewals: u8,
    owner: Owner,
    value: Option<Arc<str>>,
    since: Instant,
}

impl LocalState {
    /// Starts a round of trying for the key. `None` if the lease has been closed.
    pub(super) fn begin(
        &mut self,
        new: &NewEntry,
        disconnects: Vec<u64>,
    ) -> Option<(Entry, Lease)> {
        let lease = *self.leases.get(&new.lease)?;
        self.rounds += 1;
        let earlier = self.entries.remove(&new.key.id);
        let entry = Entry {
            key: new.key.clone(),
            lease: new.lease,
            round: self.rounds,
            disconnects: earlier.map_or(disconnects, |entry| entry.disconnects),
            confirmed: None,
            undecided_renewals: 0,
            owner: new.owner.clone(),
            value: new.value.clone(),
            since: Instant::now(),
        };
        self.entries.insert(new.key.id, entry.clone());
        Some((entry, lease))
    }

    /// Puts a held entry on `lease`, in a round that the old lease's requests cannot affect.
    pub(super) fn detach(&mut self, id: Id, lease: Id) -> Option<Entry> {
        let entry = self.entries.get_mut(&id)?;
        entry.confirmed.as_ref()?;
        (entry.lease, entry.round) = (lease, DETACHED);
        Some(entry.clone())
    }

    /// The entry that `copy` was made of, unless it has been removed or tried again since.
    pub(super) fn current(&mut self, copy: &Entry) -> Option<&mut Entry> {
        self.entries
            .get_mut(&copy.key.id)
            .filter(|entry| entry.round == copy.round)
    }

    /// Those of `known` that are on the lease. It does not search all entries, as there may be many.
    pub(super) fn on<'a>(
        &'a self,
        lease: Id,
        known: &'a [EntryKey],
    ) -> impl Iterator<Item = &'a Entry> {
        let entries = known.iter().filter_map(|key| self.entries.get(&key.id));
        entries.filter(move |entry| entry.lease == lease)
    }

    pub(super) fn close(&mut self, lease: Id) -> Vec<Entry> {
        self.leases.remove(&lease);
        let closed = self.entries.extract_if(|_, entry| entry.lease == lease);
        closed.map(|(_, entry)| entry).collect()
    }
}

impl Entry {
    pub(super) fn label(&self, ttl: Duration) -> Label {
        Label {
            id: self.key.id,
            round: self.round,
            age_at_expiry: self.since.elapsed() + ttl,
            owner: self.owner.clone(),
        }
    }

    /// Empty if it has none.
    pub(super) fn value(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    pub(super) fn is_confirmed_by(&self, node: usize) -> bool {
        self.confirmed.as_ref().is_some_and(|nodes| nodes[node])
    }
}
