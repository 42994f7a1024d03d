//! The leases that this process has opened, and the entries that may be on them. No document lists
//! a lease's entries, or each acquisition would take a second write.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::MutexGuard;
use std::time::Duration;

use tokio::time::Instant;

use super::Version;
use super::engine::Shared;
use super::format::{Lease, Revoked};
use crate::backend::EntryKey;
use crate::id::Id;
use crate::name::Name;
use crate::runtime::{OwnedTask, locked};

/// How many held locks, and how many released ones, are read after a renewal.
const AUDITED: usize = 8;

/// A lease that could not be closed is forgotten this long after its end.
const KEPT_AFTER_END: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Owned(HashMap<Id, OwnLease>);

pub(super) struct OwnLease {
    /// As last written.
    pub(super) document: Lease,
    /// `None` while a write is unconfirmed.
    pub(super) version: Option<Version>,
    /// No one ends it before this, unless the server's clock jumps.
    pub(super) safe_until: Instant,
    pub(super) audit: Option<OwnedTask>,
    /// An entry is here from before the write that adds it until it is known to be gone for good.
    entries: BTreeMap<Name, Vec<OwnEntry>>,
    released: VecDeque<Name>,
    audited_up_to: Option<Name>,
}

struct OwnEntry {
    id: Id,
    is_confirmed: bool,
}

impl Shared {
    pub(super) fn owned(&self) -> MutexGuard<'_, Owned> {
        locked(&self.owned)
    }
}

impl Owned {
    pub(super) fn open(&mut self, id: Id, document: Lease, safe_until: Instant) -> &mut OwnLease {
        self.0
            .retain(|_, lease| lease.safe_until.elapsed() < KEPT_AFTER_END);
        self.0.entry(id).or_insert(OwnLease {
            document,
            version: None,
            safe_until,
            audit: None,
            entries: BTreeMap::new(),
            released: VecDeque::new(),
            audited_up_to: None,
        })
    }

    pub(super) fn lease(&mut self, id: Id) -> Option<&mut OwnLease> {
        self.0.get_mut(&id)
    }

    pub(super) fn forget_lease(&mut self, id: Id) {
        self.0.remove(&id);
    }

    /// Notes an entry before it is written, and says whether this is the first time.
    pub(super) fn expect(&mut self, lease: Id, key: &EntryKey) -> bool {
        let Some(lease) = self.lease(lease).filter(|lease| !lease.has(key)) else {
            return false;
        };
        let entry = OwnEntry {
            id: key.id,
            is_confirmed: false,
        };
        let entries = lease.entries.entry(key.name.clone()).or_default();
        entries.push(entry);
        true
    }

    pub(super) fn confirm(&mut self, lease: Id, key: &EntryKey) {
        let entries = self
            .lease(lease)
            .and_then(|lease| lease.entries.get_mut(&key.name));
        for entry in entries.into_iter().flatten() {
            entry.is_confirmed |= entry.id == key.id;
        }
    }

    /// Whether a write that adds this entry may still be on its way.
    pub(super) fn is_unconfirmed(&self, key: &EntryKey) -> bool {
        let mut entries = self.0.values().flat_map(|lease| lease.of(&key.name));
        entries.any(|entry| entry.id == key.id && !entry.is_confirmed)
    }

    /// The entry is gone, or is now on the lease `except`.
    pub(super) fn forget(&mut self, key: &EntryKey, except: Option<Id>) {
        for (&id, lease) in &mut self.0 {
            if Some(id) != except && lease.has(key) {
                lease.forget(key);
            }
        }
    }
}

impl OwnLease {
    fn of(&self, name: &Name) -> &[OwnEntry] {
        self.entries.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has(&self, key: &EntryKey) -> bool {
        self.of(&key.name).iter().any(|entry| entry.id == key.id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = EntryKey> {
        self.entries.iter().flat_map(|(name, entries)| {
            entries.iter().map(move |entry| EntryKey {
                name: name.clone(),
                id: entry.id,
            })
        })
    }

    pub(super) fn is_revoked(&self, entry: Id) -> bool {
        self.document.revoked.contains(&Revoked(entry))
    }

    pub(super) fn confirmed(&self, name: &Name) -> Vec<Id> {
        let confirmed = self.of(name).iter().filter(|entry| entry.is_confirmed);
        confirmed.map(|entry| entry.id).collect()
    }

    fn forget(&mut self, key: &EntryKey) {
        if let Some(entries) = self.entries.get_mut(&key.name) {
            entries.retain(|entry| entry.id != key.id);
            if entries.is_empty() {
                self.entries.remove(&key.name);
            }
        }
        if !self.released.contains(&key.name) {
            self.released.push_front(key.name.clone());
            self.released.truncate(AUDITED);
        }
    }

    /// The locks to read after a renewal: those with a revoked entry, the next few of the others,
    /// and those that were released last.
    pub(super) fn next_audit(&mut self) -> Vec<Name> {
        let after = self.audited_up_to.take();
        let after = after.map_or(Bound::Unbounded, Bound::Excluded);
        let next = self.entries.range::<Name, _>((after, Bound::Unbounded));
        let next = next.chain(&self.entries).take(AUDITED);
        let mut names: Vec<Name> = next.map(|(name, _)| name.clone()).collect();
        self.audited_up_to = names.last().cloned();
        names.extend(self.released.drain(..));
        if !self.document.revoked.is_empty() {
            let revoked = self.keys().filter(|key| self.is_revoked(key.id));
            names.extend(revoked.map(|key| key.name));
        }
        names.sort();
        names.dedup();
        names
    }
}
