//! Wakes waiters. All of a process's waiters for one lock share one watch or poll, and each is woken
//! only when an entry that it waits for has gone.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::engine::Shared;
use super::format::{Lock, parse_handle};
use super::lock::{OpenLock, Stored};
use super::{Key, Version};
use crate::Mode;
use crate::backend::{ATTEMPT_LIMIT, Ahead, EntryKey, Watch};
use crate::id::Id;
use crate::name::Name;
use crate::runtime::{OwnedTask, locked};

/// A watch is started afresh after this long, in case its connection has died in silence.
const WATCH_LIMIT: Duration = Duration::from_secs(60);

/// Further back in the queue than this, a process does not follow every change.
const NEAR_THE_FRONT: usize = 8;

#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<Name, Watcher>>);

#[derive(Default)]
struct Watcher {
    waiters: HashSet<Id>,
    latest: Option<Stored>,
    changed: Arc<Notify>,
    task: Option<OwnedTask>,
}

impl Watchers {
    /// Takes in a version that this process has read or written, unless it knows a later one.
    pub(super) fn saw(&self, stored: &Stored) {
        let order = |stored: &Stored| (stored.state.last_token, stored.state.revision);
        if let Some(watcher) = locked(&self.0).get_mut(&stored.state.name)
            && watcher.latest.as_ref().map(order) < Some(order(stored))
        {
            watcher.latest = Some(stored.clone());
            watcher.changed.notify_waiters();
        }
    }

    /// How many turns come before that of this process's first waiter.
    fn turns_ahead(&self, lock: &Lock) -> usize {
        let watchers = locked(&self.0);
        let waiters = watchers.get(&lock.name).map(|watcher| &watcher.waiters);
        let mut entries = lock.entries.iter();
        let first = entries.position(|entry| waiters.is_some_and(|all| all.contains(&entry.id)));
        let Some(at) = first else { return 0 };
        let ahead = lock.entries[..at].iter();
        let in_turn = ahead.filter(|entry| entry.mode != Mode::Shared);
        in_turn.count() / lock.entries[at].mode.capacity()
    }
}

impl Shared {
    pub(super) fn watch(self: &Arc<Self>, entry: &EntryKey) -> Box<dyn Watch> {
        let mut watchers = locked(&self.watchers.0);
        let watcher = watchers.entry(entry.name.clone()).or_default();
        watcher.waiters.insert(entry.id);
        Box::new(Waiter {
            engine: self.clone(),
            entry: entry.clone(),
            changed: watcher.changed.clone(),
            woken_by: None,
        })
    }

    async fn follow(self: Arc<Self>, name: Name, mut seen: Option<Stored>) {
        let (key, properties) = (Key::lock(&name), &self.properties);
        let first_of = |seen: &Option<Stored>| Some(seen.as_ref()?.state.entries.first()?.id);
        let mut pause = properties.shortest_poll;
        loop {
            let turns = seen
                .as_ref()
                .map(|seen| self.watchers.turns_ahead(&seen.state));
            if let Some(far @ 1..) = turns.map(|turns| turns.saturating_sub(NEAR_THE_FRONT)) {
                sleep(
                    properties
                        .shortest_poll
                        .saturating_mul(far.min(1000) as u32)
                        / 4,
                )
                .await;
            }
            let is_signalled = match &seen {
                Some(seen) if properties.watch => {
                    let watch = timeout(WATCH_LIMIT, self.store.watch(&key, &seen.version));
                    !matches!(watch.await, Ok(Err(_)))
                }
                _ => false,
            };
            if !is_signalled {
                sleep(pause - self.jitter(pause / 4)).await;
            }
            let read = timeout(ATTEMPT_LIMIT, OpenLock::read(&self, &name)).await;
            let read = read.ok().and_then(|lock| lock.ok()?.stored());
            let version = |one: &Option<Stored>| one.as_ref().map(|one| one.version.clone());
            // A watch that returns with no news must not make this spin.
            if is_signalled && version(&read) == version(&seen) {
                sleep(pause).await;
            }
            pause = match first_of(&read) {
                Some(first) if Some(first) != first_of(&seen) => properties.shortest_poll,
                _ => (pause + pause / 2).min(properties.longest_poll),
            };
            seen = read;
        }
    }
}

struct Waiter {
    engine: Arc<Shared>,
    entry: EntryKey,
    changed: Arc<Notify>,
    /// One version wakes a waiter once, or it would spin after the store has gone backwards.
    woken_by: Option<Version>,
}

impl Waiter {
    /// Also starts following the lock, so that a grant with no wait costs nothing.
    fn latest(&self) -> Option<Stored> {
        let mut watchers = locked(&self.engine.watchers.0);
        let watcher = watchers.get_mut(&self.entry.name)?;
        if !watcher.task.as_ref().is_some_and(OwnedTask::is_running) {
            let (name, seen) = (self.entry.name.clone(), watcher.latest.clone());
            watcher.task = Some(OwnedTask::spawn(self.engine.clone().follow(name, seen)));
        }
        watcher.latest.clone()
    }
}

#[async_trait]
impl Watch for Waiter {
    async fn changed(&mut self, blockers: &[Ahead]) {
        let handles = blockers.iter().filter_map(|one| parse_handle(&one.handle));
        let tokens: Vec<_> = handles.map(|(token, _)| token).collect();
        let changed = self.changed.clone();
        loop {
            let notified = changed.notified();
            if let Some(Stored { state, version, .. }) = self.latest()
                && self.woken_by.as_ref() != Some(&version)
                && tokens.iter().any(|token| {
                    let found = state.entries.binary_search_by_key(token, |one| one.token);
                    token.get() <= state.last_token && found.is_err()
                })
            {
                self.woken_by = Some(version);
                return;
            }
            notified.await;
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut watchers = locked(&self.engine.watchers.0);
        if let Some(watcher) = watchers.get_mut(&self.entry.name) {
            watcher.waiters.remove(&self.entry.id);
            if watcher.waiters.is_empty() {
                watchers.remove(&self.entry.name);
            }
        }
    }
}
