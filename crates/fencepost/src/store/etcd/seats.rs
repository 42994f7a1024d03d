//! Which key each of this process's entries has.
//!
//! etcd keeps a deleted key in its index until it is compacted, and reading a range walks over all
//! of them. With a new key for each entry, a lock would get slower with each use. So a key that
//! was cleanly released goes to the next entry of the same lock and lease.
//!
//! A key ends in its slot, which is the id of its first entry. Its value names the present one.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::Mode;
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, NewEntry};
use crate::sync::locked;

/// For each lease. A renewal reads the keys that are used again, so this bounds its cost.
const SLOTS_KEPT: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub(super) slot: Id,
    pub(super) mode: Mode,
    /// The key's create revision, as the server told it in its last answer to the `Add`.
    pub(super) created: Option<i64>,
    pub(super) may_be_armed: bool,
    /// A request may still be on its way that cannot tell this entry from a later one.
    is_spoilt: bool,
    lease: i64,
}

impl Seat {
    /// Whether an earlier entry left this key, and the `Add` is being sent for the first time.
    pub(super) fn is_handed_down(&self, key: &EntryKey) -> bool {
        self.slot != key.id && !self.is_spoilt
    }

    /// What a write must find in the key, if a later entry may get it.
    pub(super) fn tenure(&self) -> Option<i64> {
        self.created.filter(|_| !self.is_spoilt)
    }
}

#[derive(Default)]
pub(super) struct Seats(Mutex<State>);

#[derive(Default)]
struct State {
    by_entry: HashMap<Id, Seat>,
    by_lease: HashMap<i64, Slots>,
}

/// The slots of one lease whose first entries have gone.
#[derive(Default)]
struct Slots {
    spare: HashMap<Name, Vec<Id>>,
    spare_count: usize,
    /// The entry that has each of the others.
    tenants: HashMap<Id, Id>,
}

impl Seats {
    /// Call it each time that the entry's `Add` is sent.
    pub(super) fn take(&self, entry: &NewEntry, lease: i64) -> Seat {
        let State { by_entry, by_lease } = &mut *locked(&self.0);
        let known = by_entry.entry(entry.key.id);
        let seat = known.and_modify(|seat| seat.is_spoilt = true);
        *seat.or_insert_with(|| {
            let slots = by_lease.get_mut(&lease);
            let spare = slots.and_then(|slots| slots.let_to(&entry.key));
            Seat {
                slot: spare.unwrap_or(entry.key.id),
                mode: entry.mode,
                created: None,
                may_be_armed: false,
                is_spoilt: false,
                lease,
            }
        })
    }

    pub(super) fn get(&self, entry: Id) -> Option<Seat> {
        locked(&self.0).by_entry.get(&entry).copied()
    }

    pub(super) fn confirm(&self, entry: Id, created: i64) {
        if let Some(seat) = locked(&self.0).by_entry.get_mut(&entry) {
            seat.created = Some(created);
        }
    }

    pub(super) fn arm(&self, entry: Id) {
        if let Some(seat) = locked(&self.0).by_entry.get_mut(&entry) {
            seat.may_be_armed = true;
        }
    }

    pub(super) fn spoil(&self, entry: Id) {
        if let Some(seat) = locked(&self.0).by_entry.get_mut(&entry) {
            seat.is_spoilt = true;
        }
    }

    /// `is_free` says that the server has just shown the key to be absent, with no lock-delay.
    pub(super) fn leave(&self, key: &EntryKey, is_free: bool) {
        let state = &mut *locked(&self.0);
        let Some(seat) = state.by_entry.remove(&key.id) else {
            return;
        };
        let slots = state.by_lease.entry(seat.lease).or_default();
        slots.tenants.remove(&seat.slot);
        if is_free && !seat.is_spoilt {
            slots.keep(&key.name, seat.slot);
        }
    }

    /// Makes sure that no later entry gets this slot. Fails if one has it now.
    pub(super) fn retire(&self, slot: &EntryKey) -> bool {
        locked(&self.0).by_lease.values_mut().all(|slots| {
            if let Some(spare) = slots.spare.remove(&slot.name) {
                slots.spare_count -= spare.len();
            }
            !slots.tenants.contains_key(&slot.id)
        })
    }

    /// The entry that has each slot that is used again.
    pub(super) fn tenants(&self, lease: i64) -> HashMap<Id, Id> {
        let state = locked(&self.0);
        let slots = state.by_lease.get(&lease);
        slots.map(|slots| slots.tenants.clone()).unwrap_or_default()
    }

    /// Ends a tenancy, and says whether it still stood.
    pub(super) fn evict(&self, slot: Id, tenant: Id) -> bool {
        locked(&self.0).by_lease.values_mut().any(|slots| {
            slots.tenants.get(&slot) == Some(&tenant) && slots.tenants.remove(&slot).is_some()
        })
    }

    pub(super) fn forget_lease(&self, lease: i64) {
        let mut state = locked(&self.0);
        state.by_entry.retain(|_, seat| seat.lease != lease);
        state.by_lease.remove(&lease);
    }
}

impl Slots {
    fn let_to(&mut self, entry: &EntryKey) -> Option<Id> {
        let spare = self.spare.get_mut(&entry.name)?;
        let slot = spare.pop()?;
        if spare.is_empty() {
            self.spare.remove(&entry.name);
        }
        self.spare_count -= 1;
        self.tenants.insert(slot, entry.id);
        Some(slot)
    }

    fn keep(&mut self, name: &Name, slot: Id) {
        if self.spare_count + self.tenants.len() >= SLOTS_KEPT {
            self.spare.clear();
            self.spare_count = 0;
        }
        if self.tenants.len() < SLOTS_KEPT {
            self.spare.entry(name.clone()).or_default().push(slot);
            self.spare_count += 1;
        }
    }
}
