//! Wake-ups for stores where whoever removes an entry tells the waiters behind it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;

use super::{Ahead, Handover, Watch};
use crate::id::Id;
use crate::runtime::locked;

/// This process's waiters, by entry id.
#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<HashMap<Id, Arc<Inbox>>>>);

#[derive(Default)]
struct Inbox {
    notified: Notify,
    handover: Mutex<Option<Handover>>,
}

impl Waiters {
    /// With `poll`, the watch also returns by itself after that long.
    pub fn watch(&self, entry: Id, poll: Option<Duration>) -> Box<dyn Watch> {
        let inbox = Arc::new(Inbox::default());
        locked(&self.0).insert(entry, inbox.clone());
        Box::new(Waiter {
            waiters: self.clone(),
            entry,
            inbox,
            poll,
        })
    }

    /// Also takes back a grant that the waiter has yet to see: this may be word of its revocation.
    pub fn wake(&self, entry: Id) {
        if let Some(inbox) = locked(&self.0).get(&entry) {
            *locked(&inbox.handover) = None;
            inbox.notified.notify_one();
        }
    }

    /// Wakes a waiter with its grant.
    pub fn hand_over(&self, entry: Id, handover: Handover) {
        if let Some(inbox) = locked(&self.0).get(&entry) {
            *locked(&inbox.handover) = Some(handover);
            inbox.notified.notify_one();
        }
    }
}

struct Waiter {
    waiters: Waiters,
    entry: Id,
    inbox: Arc<Inbox>,
    poll: Option<Duration>,
}

#[async_trait]
impl Watch for Waiter {
    async fn changed(&mut self, _: &[Ahead]) {
        let notified = self.inbox.notified.notified();
        match self.poll {
            Some(poll) => drop(tokio::time::timeout(poll, notified).await),
            None => notified.await,
        }
    }

    fn take_handover(&mut self) -> Option<Handover> {
        locked(&self.inbox.handover).take()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = locked(&self.waiters.0);
        // A newer watch for the same entry may have taken the slot.
        if waiters
            .get(&self.entry)
            .is_some_and(|inbox| Arc::ptr_eq(inbox, &self.inbox))
        {
            waiters.remove(&self.entry);
        }
    }
}
