//! A cache of one queue, shared by this process's waiters, so that they seldom read all of it.
//!
//! Entries are only ever added at the end. So one full read shows everything that can be ahead of
//! the entries in it, and once the watch has reported those deleted, nothing is. A missed deletion
//! is harmless: the waiter reads that key, and finds it gone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::list::handle;
use crate::Mode;
use crate::store::Ahead;

/// Up to this length, a queue is read in the transaction that joins it.
pub(super) const SHORT_QUEUE: usize = 16;

/// With more permits than this, a waiter reads the queue instead of its blockers.
pub(super) const BLOCKERS_READ: usize = 8;

/// One entry of a queue.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct QueuedKey {
    pub(super) created: i64,
    /// The last part of its key.
    pub(super) slot: Arc<str>,
    pub(super) mode: Mode,
}

impl QueuedKey {
    pub(super) fn ahead(&self) -> Ahead {
        Ahead {
            handle: handle(&self.slot, self.created),
            mode: self.mode,
            ends_in: None,
        }
    }
}

/// What the cache says about an entry's position, and so what must be read to confirm it.
#[derive(Debug, PartialEq)]
pub(super) enum View {
    /// The entry waits, if these keys still exist.
    Behind(Vec<QueuedKey>),
    /// The entry holds, unless a lock-delay runs. It shares the lock with at most these.
    Front(Vec<QueuedKey>),
    Unknown,
}

#[derive(Default)]
pub(super) struct QueueCache {
    /// In queue order. The flag is set for entries from the last full read, and not for those
    /// appended since.
    queued_keys: BTreeMap<(i64, Arc<str>), (Mode, bool)>,
    created: HashMap<Arc<str>, i64>,
    was_long: bool,
}

impl QueueCache {
    /// From a read of the whole queue.
    pub(super) fn of(queued_keys: &[QueuedKey]) -> Self {
        let mut cache = Self {
            was_long: queued_keys.len() > SHORT_QUEUE,
            ..Self::default()
        };
        for queued in queued_keys {
            cache.insert(queued, true);
        }
        cache
    }

    /// Adds an entry that joined without a full read, so that later ones can wait behind it.
    pub(super) fn append(&mut self, queued: &QueuedKey) {
        self.insert(queued, false);
    }

    pub(super) fn deleted(&mut self, slot: &str, revision: i64) {
        if self.created.get(slot).is_some_and(|&at| at < revision) {
            self.remove(slot);
        }
    }

    /// The view for an entry that is about to be added.
    pub(super) fn view_from_end(&self, mode: Mode) -> View {
        // A permit must read the nearest entries, to notice if they use another number of permits.
        if !self.was_long || matches!(mode, Mode::Permits(_)) {
            return View::Unknown;
        }
        self.view(&QueuedKey {
            created: i64::MAX,
            slot: "".into(),
            mode,
        })
    }

    pub(super) fn view(&self, own: &QueuedKey) -> View {
        let earlier = self.queued_keys.range(..(own.created, Arc::from(""))).rev();
        let waited_for = earlier.filter(|(_, (mode, _))| own.mode.waits_for(*mode));
        let queued = |((created, slot), &(mode, _)): (&(i64, Arc<str>), &(Mode, bool))| QueuedKey {
            created: *created,
            slot: slot.clone(),
            mode,
        };
        let ahead = Vec::from_iter(waited_for.take(own.mode.capacity()).map(queued));
        let is_full = ahead.len() == own.mode.capacity();
        let was_read =
            self.queued_keys.get(&(own.created, own.slot.clone())) == Some(&(own.mode, true));
        if is_full && ahead.len() <= BLOCKERS_READ {
            View::Behind(ahead)
        } else if !is_full && was_read && ahead.iter().all(|other| other.mode == own.mode) {
            View::Front(ahead)
        } else {
            View::Unknown
        }
    }

    fn insert(&mut self, queued: &QueuedKey, was_read: bool) {
        self.remove(&queued.slot);
        self.created.insert(queued.slot.clone(), queued.created);
        let place = (queued.created, queued.slot.clone());
        self.queued_keys.insert(place, (queued.mode, was_read));
    }

    fn remove(&mut self, slot: &str) {
        if let Some((slot, created)) = self.created.remove_entry(slot) {
            self.queued_keys.remove(&(created, slot));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Event {
        /// Joins in this slot, or leaves it.
        Toggle(u8, Mode),
        Read,
        /// The watch delivers its oldest deletion, or loses it.
        Deliver(bool),
    }

    fn events() -> impl Strategy<Value = Event> {
        let modes = prop_oneof![
            Just(Mode::Exclusive),
            Just(Mode::Shared),
            Just(Mode::Permits(2))
        ];
        prop_oneof![
            3 => (0..5u8, modes).prop_map(|(slot, mode)| Event::Toggle(slot, mode)),
            1 => Just(Event::Read),
            2 => prop::bool::weighted(0.8).prop_map(Event::Deliver),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn late_and_lost_deletions_never_hide_an_entry_ahead(
            events in prop::collection::vec(events(), 0..80),
        ) {
            let (mut queue, mut cache) = (Vec::<QueuedKey>::new(), QueueCache::default());
            let mut deletions = std::collections::VecDeque::new();
            for (created, event) in (1..).zip(events) {
                match event {
                    Event::Toggle(number, mode) => {
                        let slot: Arc<str> = number.to_string().into();
                        if let Some(at) = queue.iter().position(|queued| queued.slot == slot) {
                            deletions.push_back((queue.remove(at).slot, created));
                        } else {
                            queue.push(QueuedKey { created, slot, mode });
                            // The others are other processes'.
                            if number < 2 {
                                cache.append(&queue[queue.len() - 1]);
                            }
                        }
                    }
                    Event::Read => cache = QueueCache::of(&queue),
                    Event::Deliver(arrives) => {
                        if let Some((slot, revision)) = deletions.pop_front().filter(|_| arrives) {
                            cache.deleted(&slot, revision);
                        }
                    }
                }
                for (at, own) in queue.iter().enumerate() {
                    if let View::Front(named) = cache.view(own) {
                        let mut ahead = queue[..at].iter().filter(|other| own.mode.waits_for(other.mode));
                        prop_assert!(ahead.all(|other| named.contains(other)));
                    }
                }
            }
        }
    }
}
