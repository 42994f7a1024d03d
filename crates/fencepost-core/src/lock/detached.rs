//! Grants that outlive the process that acquired them.

use std::time::Duration;

use super::acquire::Grant;
use super::builder::DEFAULT_TTL;
use super::guard::{lost, released, unconfirmed_release};
use super::lease::revoked;
use crate::backend::{RETRY_LIMIT, Reply, Request, with_retries};
use crate::id::Id;
use crate::store::unconfirmed;
use crate::{Detached, Error, ErrorKind, Lock, Purpose, Result, Store};

impl<P: Purpose> Lock<P> {
    /// Acquires the lock for no process: nothing renews it, and nothing releases it on exit. It
    /// ends after its [lease](Lock::ttl), unless someone calls [`Store::renew`] or
    /// [`Store::release`] with the handle. `wait` is as for [`acquire_within`](Lock::acquire_within),
    /// and `None` waits for ever.
    ///
    /// A store that cannot do this fails with [`ErrorKind::Unfit`].
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = fencepost::Store::open(&format!("sqlite:{}/l.db", folder.path().display())).await?;
    /// let lock = store.lock("deploy").ttl(std::time::Duration::from_secs(1800));
    /// let handle = lock.acquire_detached(None).await?.to_string();
    /// // Later, in any process:
    /// store.release(&handle.parse()?).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`acquire`](Lock::acquire).
    pub async fn acquire_detached(&self, wait: Option<Duration>) -> Result<Detached> {
        self.checked_name()?;
        self.store.require_detached()?;
        if self.max_hold.is_some() {
            return Err(
                Error::invalid("a detached grant cannot have a limit on holding")
                    .hint("no process stays to enforce it; the lease is its limit"),
            );
        }
        // A waiter that is killed blocks the queue for its lease, so it waits on a short one.
        let waiting = self.clone().ttl(self.ttl.min(DEFAULT_TTL));
        let mut grant = waiting.grant(wait).await?;
        grant.entry.send_wait().await;
        // From here on a renewal may miss the entry, which is no loss.
        if let Some(hold) = grant.entry.membership().take_hold() {
            hold.detached(&grant.entry.key.name);
        }
        let (backend, lease) = (self.store.backend(), Id::random());
        let detached = async {
            let ttl = with_retries(backend, || backend.open_lease(lease, self.ttl)).await?;
            self.store.move_to(&grant, lease).await?;
            Ok::<_, Error>(ttl)
        };
        let outcome = detached.await;
        let ttl = match outcome {
            Ok(ttl) => ttl,
            Err(error) => {
                drop(grant);
                self.store.close_detached(lease).await;
                return Err(error);
            }
        };
        backend.forget_lease(lease);
        let key = grant.entry.detach();
        Ok(Detached::new(
            key,
            grant.sequencer,
            P::NEEDS_TOKEN,
            lease,
            ttl,
        ))
    }
}

impl Store {
    /// Starts the lease of a detached grant afresh. It then lasts [`Detached::ttl`] from when this
    /// was called.
    ///
    /// Fails with [`ErrorKind::Lost`] if the grant had ended. It never touches a newer grant.
    ///
    /// # Cancel safety
    ///
    /// It may or may not have happened, and can be repeated.
    pub async fn renew(&self, grant: &Detached) -> Result<()> {
        self.require_detached()?;
        let backend = self.backend();
        let renew = || backend.renew_detached(grant.lease, &grant.key, grant.ttl());
        let renewed = with_retries(backend, renew).await;
        if renewed.map_err(|error| unconfirmed(error, "the renewal"))? {
            return Ok(());
        }
        Err(self.ended(grant).await)
    }

    /// Releases a detached grant.
    ///
    /// Fails with [`ErrorKind::Lost`] if the grant had ended, and otherwise as
    /// [`Guard::release`](crate::Guard::release) does. It never touches a newer grant.
    ///
    /// # Cancel safety
    ///
    /// It may or may not have happened.
    pub async fn release(&self, grant: &Detached) -> Result<()> {
        self.require_detached()?;
        // The removal would succeed as well on an entry that a late request has made again.
        if let Some(sequencer) = &grant.sequencer {
            self.require_issuer("the handle", sequencer.issuer).await?;
            if !self.is_held(sequencer).await? {
                return Err(self.ended(grant).await);
            }
        }
        let (dispatcher, name) = (&self.shared().dispatcher, &grant.key.name);
        let removal = dispatcher.remove(grant.key.clone(), RETRY_LIMIT, None);
        let answer = removal.answer().await.map_err(|error| match error.kind() {
            ErrorKind::Unreachable => unconfirmed_release(name, error)
                .hint("release it again, or it passes on when its lease ends"),
            _ => error,
        })?;
        let Some(outcome) = released(name, &answer) else {
            return Err(self.ended(grant).await);
        };
        self.close_detached(grant.lease).await;
        outcome
    }

    async fn move_to(&self, grant: &Grant, lease: Id) -> Result<()> {
        let (dispatcher, key) = (&self.shared().dispatcher, &grant.entry.key);
        let request = Request::Move {
            key: key.clone(),
            lease,
        };
        let reply = dispatcher.send(request).await.map_err(|error| {
            unconfirmed(error, "the grant")
                .hint("if `fencepost list` shows it as held by this process, revoke it")
        })?;
        let is_held = match (reply, &grant.sequencer) {
            // What was moved may be an entry that a late request made again after a revocation.
            (Reply::Done, Some(sequencer))
                if grant.entry.membership().resent_add_token().is_some() =>
            {
                self.is_held(sequencer).await?
            }
            (Reply::Done, _) => true,
            (Reply::Absent | Reply::LeaseEnded, _) => false,
            (other, _) => return Err(dispatcher.unexpected(&other)),
        };
        if is_held {
            return Ok(());
        }
        Err(lost(&key.name, revoked()))
    }

    /// The error for a grant that this store does not have.
    async fn ended(&self, grant: &Detached) -> Error {
        if let Some(issuer) = grant.issuer()
            && let Err(error) = self.require_issuer("the handle", issuer).await
        {
            return error;
        }
        self.close_detached(grant.lease).await;
        let cause = Error::new(
            ErrorKind::Lost,
            "its lease ran out, or it was released or revoked",
        );
        lost(&grant.key.name, cause).hint("a newer grant, if there is one, is untouched")
    }

    /// If this fails, the empty lease runs out by itself.
    async fn close_detached(&self, lease: Id) {
        let close = self.backend().close_lease(lease);
        drop(tokio::time::timeout(crate::backend::ATTEMPT_LIMIT, close).await);
    }

    fn require_detached(&self) -> Result<()> {
        self.backend().capabilities().detached.map_err(|reason| {
            let cause = format!("{self} cannot detach a grant: {reason}");
            Error::new(ErrorKind::Unfit, cause)
                .hint("hold the lock in one process, as `fencepost run` does, or use another store")
        })
    }
}
