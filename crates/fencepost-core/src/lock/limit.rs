//! Ends a grant whose work is not finished: at its limit on holding, or when it is abandoned.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::dispatch::Dispatcher;
use super::lease::Lease;
use crate::backend::{EntryKey, RETRY_LIMIT, Scope, with_retries};
use crate::store::unconfirmed;
use crate::{Guard, Purpose, Result, Token};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

impl<P: Purpose> Guard<P> {
    /// Gives the lock up after work that was stopped midway, whose requests may still land.
    ///
    /// This is [`release`](Guard::release), except that the lock's
    /// [lock-delay](crate::Lock::lock_delay) follows.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, it goes on in the background.
    pub async fn abandon(self) -> Result<()> {
        if self.entry.lock_delay().is_zero() {
            return self.release().await;
        }
        self.check()?;
        let revoked = self.entry.revoke().await;
        revoked.map_err(|error| unconfirmed(error, "the end of the grant"))
    }
}

/// How a grant is ended at its limit.
pub(super) struct Ending {
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) key: EntryKey,
    /// Set if the grant has a lock-delay, which a plain removal would cancel.
    pub(super) revoke: Option<Token>,
}

impl Ending {
    /// Tries for as long as the lease lasts, since that is still being renewed.
    pub(super) async fn after(self, limit: Duration, lease: Arc<Lease>) {
        sleep(limit).await;
        while !lease.has_ended() && self.attempt().await.is_err() {
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }

    pub(super) async fn attempt(&self) -> Result<()> {
        let Some(token) = self.revoke else {
            let removal = self.dispatcher.remove(self.key.clone(), RETRY_LIMIT, None);
            return removal.answer().await.map(drop);
        };
        let (backend, name) = (&self.dispatcher.backend, &self.key.name);
        let listing = with_retries(backend, || backend.list(Scope::Lock(name))).await?;
        let mut entries = listing.iter().filter(|one| one.delay.is_none());
        if let Some(own) = entries.find(|one| one.token == Some(token)) {
            with_retries(backend, || backend.revoke(name, &own.handle)).await?;
        }
        Ok(())
    }
}
