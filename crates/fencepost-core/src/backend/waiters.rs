//! Wake-ups for stores where whoever removes an entry tells the waiters behind it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;

use super::{Ahead, Watch};
use crate::id::Id;
use crate::runtime::locked;

/// This process's waiters, by entry id.
#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<HashMap<Id, Arc<Notify>>>>);

impl Waiters {
    /// With `poll`, the watch also returns by itself after that long.
    pub fn watch(&self, entry: Id, poll: Option<Duration>) -> Box<dyn Watch> {
        let notified = Arc::new(Notify::new());
        locked(&self.0).insert(entry, notified.clone());
        Box::new(Waiter {
            waiters: self.clone(),
            entry,
            notified,
            poll,
        })
    }

    pub fn wake(&self, entry: Id) {
        if let Some(notified) = locked(&self.0).get(&entry) {
            notified.notify_one();
        }
    }
}

struct Waiter {
    waiters: Waiters,
    entry: Id,
    notified: Arc<Notify>,
    poll: Option<Duration>,
}

#[async_trait]
impl Watch for Waiter {
    async fn changed(&mut self, _: &[Ahead]) {
        match self.poll {
            Some(poll) => drop(tokio::time::timeout(poll, self.notified.notified()).await),
            None => self.notified.notified().await,
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = locked(&self.waiters.0);
        // A newer watch for the same entry may have taken the slot.
        if waiters
            .get(&self.entry)
            .is_some_and(|notified| Arc::ptr_eq(notified, &self.notified))
        {
            waiters.remove(&self.entry);
        }
    }
}
