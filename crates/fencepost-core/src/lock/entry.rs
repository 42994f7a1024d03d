//! Ownership of one entry, from before it is added until it is removed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::clock::Stamp;
use super::dispatch::{Dispatcher, Pending};
use super::lease::Membership;
use super::limit::Ending;
use crate::backend::{EntryKey, RETRY_LIMIT, Reply, Request};
use crate::runtime::OwnedTask;
use crate::{ErrorKind, Result, Token};

/// A wait or a hold that is shorter is not worth a write that only `list` reads.
const WORTH_LISTING: Duration = Duration::from_millis(100);

/// Dropping it removes the entry. That is what makes acquiring and releasing cancel-safe.
pub(super) struct Entry {
    pub(super) key: EntryKey,
    /// False only while the store is known not to have the entry.
    pub(super) may_be_stored: bool,
    /// Set at the grant, to its lock-delay, which may be zero.
    granted_lock_delay: Option<Duration>,
    token: Option<Token>,
    /// How long it waited for its grant, if the store is to be told.
    waited: Option<Duration>,
    /// Timers that end with the grant.
    timers: Vec<OwnedTask>,
    pub(super) dispatcher: Arc<Dispatcher>,
    /// Taken when the entry leaves its queue.
    membership: Option<Membership>,
}

impl Entry {
    pub(super) fn new(key: EntryKey, membership: Membership, dispatcher: Arc<Dispatcher>) -> Self {
        Self {
            key,
            may_be_stored: false,
            granted_lock_delay: None,
            token: None,
            waited: None,
            timers: Vec::new(),
            dispatcher,
            membership: Some(membership),
        }
    }

    pub(super) fn membership(&self) -> &Membership {
        self.membership
            .as_ref()
            .expect("leaving consumes the entry")
    }

    pub(super) fn ttl(&self) -> Duration {
        let lease = &self.membership().lease;
        lease.term().map_or(lease.asked_ttl, |term| term.ttl)
    }

    pub(super) fn granted(&mut self, lock_delay: Duration, token: Option<Token>) {
        (self.granted_lock_delay, self.token) = (Some(lock_delay), token);
    }

    /// Tells the store how long this holder had waited, so that `list` can say how long it has held.
    pub(super) fn note_wait(&mut self, waited: Duration) {
        if waited < WORTH_LISTING || self.dispatcher.backend.capabilities().queue.is_err() {
            return;
        }
        self.waited = Some(waited);
        let (dispatcher, key) = (self.dispatcher.clone(), self.key.clone());
        self.start_timer(async move {
            sleep(WORTH_LISTING).await;
            drop(dispatcher.send(Request::SetWaited { key, waited }).await);
        });
    }

    /// Sends what [`note_wait`](Self::note_wait) put off, for a process that does not stay.
    pub(super) async fn send_wait(&mut self) {
        if let Some(waited) = self.waited.take() {
            self.timers.clear();
            let key = self.key.clone();
            drop(
                self.dispatcher
                    .send(Request::SetWaited { key, waited })
                    .await,
            );
        }
    }

    /// Ends the grant so that its lock-delay follows. After a failure, the drop goes on trying.
    pub(super) async fn revoke(mut self) -> Result<()> {
        if let Some(hold) = self.membership().take_hold() {
            hold.released(&self.key.name);
        }
        let now = Stamp::now(&*self.dispatcher.runtime);
        self.membership().set_limit(now, Duration::ZERO);
        self.ending().attempt().await?;
        self.may_be_stored = false;
        Ok(())
    }

    /// Starts the limit on holding.
    pub(super) fn end_after(&mut self, limit: Duration) {
        let now = Stamp::now(&*self.dispatcher.runtime);
        self.membership().set_limit(now, limit);
        let lease = self.membership().lease.clone();
        self.start_timer(self.ending().after(limit, lease));
    }

    fn ending(&self) -> Ending {
        Ending {
            dispatcher: self.dispatcher.clone(),
            key: self.key.clone(),
            revoke: self.token.filter(|_| !self.lock_delay().is_zero()),
        }
    }

    fn start_timer(&mut self, timer: impl Future<Output = ()> + Send + 'static) {
        let task = self.dispatcher.runtime.spawn(Box::pin(timer));
        self.timers.push(task.into());
    }

    pub(super) fn lock_delay(&self) -> Duration {
        self.granted_lock_delay.unwrap_or_default()
    }

    /// A holder's last requests are worth trying for as long as it holds: without them a job runs
    /// again, or the next holder waits out the lease.
    pub(super) fn retry_limit(&self) -> Duration {
        let held_for = self
            .granted_lock_delay
            .and(self.membership().remaining().ok());
        held_for.unwrap_or_default().max(RETRY_LIMIT)
    }

    /// Asks whether the entry still has `token`, and notes it as missing if not.
    pub(super) async fn verify(&self, token: Token) -> Result<()> {
        let key = self.key.clone();
        let read = Request::ReadPosition { key, quorum: true };
        match self
            .dispatcher
            .submit(read, self.retry_limit())
            .answer()
            .await?
            .reply
        {
            Reply::Queued(position) if position.token() == Some(token) => {}
            _ => self.membership().lease.went_missing(self.key.id),
        }
        Ok(())
    }

    /// Leaves the entry in the store, where it has been moved to another lease.
    pub(super) fn detach(mut self) -> EntryKey {
        if let Some(membership) = self.membership.take() {
            membership.moved_away();
        }
        self.key.clone()
    }

    /// Leaves the queue, and waits until the entry is gone: "busy" promises that nothing is held.
    pub(super) async fn withdraw(self) -> Result<()> {
        let name = self.key.name.clone();
        if let Some(hold) = self.membership().take_hold() {
            hold.released(&name);
        }
        let Some(removal) = self.leave() else {
            return Ok(());
        };
        removal.answer().await.map(drop).map_err(|error| {
            let kind = error.kind();
            error
                .wrap(kind, format_args!("cannot leave the queue of lock {name}"))
                .hint("the entry is removed when the store is back, or ends with its lease")
        })
    }

    /// Starts the removal, if there is anything to remove. It goes on if the answer is dropped.
    pub(super) fn leave(mut self) -> Option<Pending> {
        self.start_removal()
    }

    fn start_removal(&mut self) -> Option<Pending> {
        let retry_limit = self.retry_limit();
        let membership = self.membership.take().filter(|_| self.may_be_stored)?;
        // To remove a lost grant would count as a release, and spare it its lock-delay.
        if !self.lock_delay().is_zero() && membership.is_lost() {
            if membership.is_past_limit() {
                // The timer may not be through. Until it is, a renewal must not take the entry for a stray.
                let ending = self
                    .ending()
                    .after(Duration::ZERO, membership.lease.clone());
                self.dispatcher.runtime.spawn(Box::pin(async move {
                    ending.await;
                    drop(membership);
                }));
            }
            return None;
        }
        Some(
            self.dispatcher
                .remove(self.key.clone(), retry_limit, Some(membership)),
        )
    }
}

impl Drop for Entry {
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
            self.dispatcher
                .runtime
                .guard_dropped(Box::pin(async { drop(removal.answer().await) }));
        }
    }
}
