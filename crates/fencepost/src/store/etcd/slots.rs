//! Assigns keys to this process's entries, and reuses them.
//!
//! etcd keeps a deleted key in its index until compaction, and a range read walks over all such
//! keys. With a new key for each entry, a lock would get slower with each use. So after a clean
//! release, the next entry of the same lock and lease gets the same key.
//!
//! The last part of a key is its slot: the id of the first entry that had it. The key's value names
//! the current entry.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::Mode;
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, NewEntry};
use crate::sync::locked;

/// The most slots kept for one lease. A renewal reads each reused key, so this bounds its cost.
const SLOTS_KEPT: usize = 1024;

/// The key that one entry has, and what is known about it.
#[derive(Clone, Copy)]
pub(super) struct Assignment {
    pub(super) slot: Id,
    pub(super) mode: Mode,
    /// The key's create revision, as the server told it in its last answer to the `Add`.
    pub(super) created: Option<i64>,
    pub(super) may_have_delay: bool,
    /// A delayed request could mistake a later entry for this one, so the key must not be reused.
    reuse_forbidden: bool,
    lease: i64,
}

impl Assignment {
    /// Whether an earlier entry left this key, and the `Add` is being sent for the first time.
    pub(super) fn reuses_key(&self, key: &EntryKey) -> bool {
        self.slot != key.id && !self.reuse_forbidden
    }

    /// The create revision that a write must check, if the key may be reused later.
    pub(super) fn exact_revision(&self) -> Option<i64> {
        self.created.filter(|_| !self.reuse_forbidden)
    }
}

#[derive(Default)]
pub(super) struct KeySlots(Mutex<State>);

#[derive(Default)]
struct State {
    by_entry: HashMap<Id, Assignment>,
    by_lease: HashMap<i64, LeaseSlots>,
}

/// One lease's slots that are free for reuse, or being reused.
#[derive(Default)]
struct LeaseSlots {
    spare: HashMap<Name, Vec<Id>>,
    spare_count: usize,
    /// Maps each slot that is being reused to its current entry.
    assignees: HashMap<Id, Id>,
}

impl KeySlots {
    /// Assigns a key. Call it each time that the entry's `Add` is sent.
    pub(super) fn take(&self, entry: &NewEntry, lease: i64) -> Assignment {
        let State { by_entry, by_lease } = &mut *locked(&self.0);
        let known = by_entry.entry(entry.key.id);
        let assigned = known.and_modify(|assigned| assigned.reuse_forbidden = true);
        *assigned.or_insert_with(|| {
            let slots = by_lease.get_mut(&lease);
            let spare = slots.and_then(|slots| slots.assign(&entry.key));
            Assignment {
                slot: spare.unwrap_or(entry.key.id),
                mode: entry.mode,
                created: None,
                may_have_delay: false,
                reuse_forbidden: false,
                lease,
            }
        })
    }

    pub(super) fn get(&self, entry: Id) -> Option<Assignment> {
        locked(&self.0).by_entry.get(&entry).copied()
    }

    pub(super) fn confirm(&self, entry: Id, created: i64) {
        if let Some(assigned) = locked(&self.0).by_entry.get_mut(&entry) {
            assigned.created = Some(created);
        }
    }

    pub(super) fn note_delay(&self, entry: Id) {
        if let Some(assigned) = locked(&self.0).by_entry.get_mut(&entry) {
            assigned.may_have_delay = true;
        }
    }

    pub(super) fn forbid_reuse(&self, entry: Id) {
        if let Some(assigned) = locked(&self.0).by_entry.get_mut(&entry) {
            assigned.reuse_forbidden = true;
        }
    }

    /// Forgets an entry. Its key is kept for reuse if `is_free`: the server has just shown it to be
    /// absent, with no lock-delay.
    pub(super) fn release(&self, key: &EntryKey, is_free: bool) {
        let state = &mut *locked(&self.0);
        let Some(assigned) = state.by_entry.remove(&key.id) else {
            return;
        };
        let slots = state.by_lease.entry(assigned.lease).or_default();
        slots.assignees.remove(&assigned.slot);
        if is_free && !assigned.reuse_forbidden {
            slots.keep(&key.name, assigned.slot);
        }
    }

    /// Makes sure that no later entry gets this slot. Returns `false` if one has it now.
    pub(super) fn retire(&self, slot: &EntryKey) -> bool {
        locked(&self.0).by_lease.values_mut().all(|slots| {
            if let Some(spare) = slots.spare.remove(&slot.name) {
                slots.spare_count -= spare.len();
            }
            !slots.assignees.contains_key(&slot.id)
        })
    }

    /// Maps each of the lease's reused slots to its current entry.
    pub(super) fn assignees(&self, lease: i64) -> HashMap<Id, Id> {
        let state = locked(&self.0);
        let slots = state.by_lease.get(&lease);
        slots
            .map(|slots| slots.assignees.clone())
            .unwrap_or_default()
    }

    /// Takes a slot from an entry, and says whether the entry still had it.
    pub(super) fn unassign(&self, slot: Id, assignee: Id) -> bool {
        locked(&self.0).by_lease.values_mut().any(|slots| {
            slots.assignees.get(&slot) == Some(&assignee) && slots.assignees.remove(&slot).is_some()
        })
    }

    pub(super) fn forget_lease(&self, lease: i64) {
        let mut state = locked(&self.0);
        state.by_entry.retain(|_, assigned| assigned.lease != lease);
        state.by_lease.remove(&lease);
    }
}

impl LeaseSlots {
    fn assign(&mut self, entry: &EntryKey) -> Option<Id> {
        let spare = self.spare.get_mut(&entry.name)?;
        let slot = spare.pop()?;
        if spare.is_empty() {
            self.spare.remove(&entry.name);
        }
        self.spare_count -= 1;
        self.assignees.insert(slot, entry.id);
        Some(slot)
    }

    fn keep(&mut self, name: &Name, slot: Id) {
        if self.spare_count + self.assignees.len() >= SLOTS_KEPT {
            self.spare.clear();
            self.spare_count = 0;
        }
        if self.assignees.len() < SLOTS_KEPT {
            self.spare.entry(name.clone()).or_default().push(slot);
            self.spare_count += 1;
        }
    }
}
