//! This process's waiters in one queue. A deletion wakes only those that it blocked.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::select_all;
use tokio::sync::watch;

use super::list::parse_handle;
use super::queue_cache::QueueCache;
use crate::store::{Ahead, Watch};
use crate::sync::locked;

/// How many deletions are remembered. A waiter that has missed more reads its position again.
const BACKLOG: usize = 128;

#[derive(Default)]
pub(super) struct QueueWaiters {
    pub(super) cache: QueueCache,
    /// One for each slot that is waited for. Dropping it wakes those waiters.
    notifiers: HashMap<Box<str>, watch::Sender<()>>,
    /// The last deletions, with their revisions.
    recent: VecDeque<(Box<str>, i64)>,
    /// Counts deletions. A gap in the watch counts as one.
    event_count: usize,
}

impl QueueWaiters {
    pub(super) fn deleted(&mut self, slot: &str, revision: i64) {
        self.cache.deleted(slot, revision);
        self.notifiers.remove(slot);
        self.event_count += 1;
        self.recent.truncate(BACKLOG - 1);
        self.recent.push_front((slot.into(), revision));
    }

    /// Wakes every waiter, because deletions may have been missed.
    pub(super) fn wake_all(&mut self) {
        self.notifiers.clear();
        self.recent.clear();
        self.event_count += 1;
    }

    /// `None` if a blocker may have been deleted since `event_count` was `seen`.
    fn subscribe_to(
        &mut self,
        blockers: &[Ahead],
        seen: usize,
    ) -> Option<Vec<watch::Receiver<()>>> {
        let unseen = Some(self.event_count - seen).filter(|&unseen| unseen <= self.recent.len())?;
        let mut slots = Vec::new();
        for blocker in blockers {
            let (slot, created) = parse_handle(&blocker.handle)?;
            let mut deletions = self.recent.iter().take(unseen);
            if deletions.any(|(gone, revision)| **gone == *slot && *revision > created) {
                return None;
            }
            slots.push(slot);
        }
        let notifier = |slot: &str| self.notifiers.entry(slot.into()).or_default().subscribe();
        Some(slots.into_iter().map(notifier).collect())
    }
}

pub(super) struct Waiter {
    waiters: Arc<Mutex<QueueWaiters>>,
    /// The `event_count` before the waiter last read its position.
    seen: usize,
}

impl Waiter {
    pub(super) fn on(waiters: Arc<Mutex<QueueWaiters>>) -> Box<dyn Watch> {
        let seen = locked(&waiters).event_count;
        Box::new(Self { waiters, seen })
    }
}

#[async_trait]
impl Watch for Waiter {
    async fn changed(&mut self, blockers: &[Ahead]) {
        let notifiers = locked(&self.waiters).subscribe_to(blockers, self.seen);
        let _mark_seen = MarkSeenOnDrop(self);
        match notifiers {
            Some(notifiers) if notifiers.is_empty() => std::future::pending().await,
            Some(mut notifiers) => {
                let wake_ups = Vec::from_iter(
                    notifiers
                        .iter_mut()
                        .map(|notifier| Box::pin(notifier.changed())),
                );
                drop(select_all(wake_ups).await);
            }
            None => {}
        }
    }
}

/// Marks all events as seen when a wait ends, by wake-up or by timeout. The waiter reads its
/// position next.
struct MarkSeenOnDrop<'a>(&'a mut Waiter);

impl Drop for MarkSeenOnDrop<'_> {
    fn drop(&mut self) {
        self.0.seen = locked(&self.0.waiters).event_count;
    }
}
