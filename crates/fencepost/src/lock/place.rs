//! Ownership of one entry, from before it is added until it is removed.

use std::sync::Arc;
use std::time::Duration;

use super::dispatch::{Dispatcher, Pending};
use super::lease::Membership;
use crate::store::{EntryKey, Reply, Request};
use crate::{ErrorKind, Result, Token, background};

/// Dropping it removes the entry. That is what makes acquiring and releasing cancel-safe.
pub(super) struct Place {
    pub(super) key: EntryKey,
    /// False only while the store is known not to have the entry.
    pub(super) may_be_stored: bool,
    /// It was granted with a lock-delay.
    pub(super) delays: bool,
    pub(super) dispatcher: Arc<Dispatcher>,
    /// Taken when the place is left.
    membership: Option<Membership>,
}

impl Place {
    pub(super) fn new(key: EntryKey, membership: Membership, dispatcher: Arc<Dispatcher>) -> Self {
        Self {
            key,
            may_be_stored: false,
            delays: false,
            dispatcher,
            membership: Some(membership),
        }
    }

    pub(super) fn membership(&self) -> &Membership {
        self.membership
            .as_ref()
            .expect("leaving consumes the place")
    }

    pub(super) fn ttl(&self) -> Duration {
        let lease = &self.membership().lease;
        lease.term().map_or(lease.asked_ttl, |term| term.ttl)
    }

    /// Asks whether the entry still has `token`, and notes it as missing if not.
    pub(super) async fn verify(&self, token: Token) -> Result<()> {
        let key = self.key.clone();
        let look = Request::Look { key, quorum: true };
        match self.dispatcher.send(look).await? {
            Reply::Queued(standing) if standing.token() == Some(token) => {}
            _ => self.membership().lease.went_missing(self.key.id),
        }
        Ok(())
    }

    /// Starts the removal, if there is anything to remove. It goes on if the answer is dropped.
    pub(super) fn leave(mut self) -> Option<Pending> {
        self.start_removal()
    }

    fn start_removal(&mut self) -> Option<Pending> {
        let membership = self.membership.take().filter(|_| self.may_be_stored)?;
        // To remove a lost grant would count as a release, and spare it its lock-delay.
        if self.delays && membership.remaining().is_err() {
            return None;
        }
        Some(self.dispatcher.remove(self.key.clone(), Some(membership)))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(membership) = &self.membership else {
            return;
        };
        let (hold, remaining) = (membership.take_hold(), membership.remaining());
        match (hold, &remaining) {
            // A runtime that shuts down ends its leases too, but its last releases are sent.
            (Some(hold), Err(cause)) if cause.kind() == ErrorKind::Lost => {
                hold.lost(&self.key.name, cause);
            }
            (Some(hold), _) => hold.released(&self.key.name),
            (None, _) => {}
        }
        if let (Some(removal), Ok(_)) = (self.start_removal(), remaining) {
            background::see_through(&self.dispatcher.runtime, removal.answer());
        }
    }
}
