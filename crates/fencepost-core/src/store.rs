//! The public handle to a store.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::timeout;

use crate::backend::{Backend, EntryKey, Owner, Reply, Request, Scope, no_answer, with_retries};
use crate::lock::{Dispatcher, EntryHook, Leases, Turn, contenders, turn};
use crate::name::Name;
use crate::runtime::Runtime;
use crate::{
    Contender, ContenderState, Error, ErrorKind, Finding, Issuer, Lock, Result, Sequencer, Token,
};

const FLUSH_LIMIT: Duration = Duration::from_secs(1);

const PROBE_LIMIT: Duration = Duration::from_secs(1);
const LONG_LISTING: Duration = Duration::from_secs(120);

/// `advance` stops short of 2^63, so that a slip cannot use up all tokens for good.
const HIGHEST_ADVANCE: i64 = 9_000_000_000_000_000_000;

/// The locks of one backend. The `fencepost` crate's `Store` opens one from a URL.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) dispatcher: Arc<Dispatcher>,
    pub(crate) leases: Leases,
    pub(crate) owner: Owner,
    pub(crate) entry_hook: EntryHook,
    /// Set once this store's name is noted for its issuer, so that grants take no global lock.
    pub(crate) named_issuer: OnceLock<Issuer>,
}

impl Store {
    /// Sends nothing. The backend must have been connected.
    pub fn new(backend: Arc<dyn Backend>, runtime: Arc<dyn Runtime>) -> Self {
        crate::telemetry::describe();
        let owner = Owner {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            pid: std::process::id(),
        };
        Self(Arc::new(Shared {
            dispatcher: Dispatcher::new(backend, runtime),
            leases: Leases::default(),
            owner,
            entry_hook: EntryHook::default(),
            named_issuer: OnceLock::new(),
        }))
    }

    /// Describes an exclusive lock, for correctness, with a lease of 30 s.
    ///
    /// A name is 1 to 512 bytes with no control characters, compared exactly. A bad one is
    /// reported when the lock is acquired.
    pub fn lock(&self, name: &str) -> Lock {
        Lock::new(self.clone(), name)
    }

    /// The holders and waiters of all locks whose names start with `prefix`, by lock and then in
    /// queue order.
    ///
    /// While the store answers other calls, a long listing is given up to 2 minutes.
    ///
    /// ```
    /// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
    /// for contender in store.list("cert:").await? {
    ///     println!("{} is {:?}", contender.lock(), contender.state());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It changes no lock.
    pub async fn list(&self, prefix: &str) -> Result<Vec<Contender>> {
        self.contenders(Scope::Prefix(prefix)).await
    }

    /// Ends the current grants of a lock, and returns them.
    ///
    /// The lock passes on at once, while the old holder learns of it only with its next renewal.
    /// Until then nothing but a fence keeps the two apart.
    ///
    /// ```
    /// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
    /// for holder in store.revoke("cert").await? {
    ///     println!("ended the grant of process {:?}", holder.pid());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, any of the grants may have been ended.
    pub async fn revoke(&self, name: &str) -> Result<Vec<Contender>> {
        self.revoke_where(name, |_| true).await
    }

    /// Ends the grant with this token and no other, and returns it if it was still held. Otherwise
    /// it is like [`revoke`](Self::revoke).
    ///
    /// # Cancel safety
    ///
    /// It may or may not have happened, and can be repeated.
    pub async fn revoke_token(&self, name: &str, token: Token) -> Result<Option<Contender>> {
        self.require_tokens()?;
        let revoked = self.revoke_where(name, |holder| holder.token() == Some(token));
        Ok(revoked.await?.pop())
    }

    async fn revoke_where(
        &self,
        name: &str,
        is_meant: impl Fn(&Contender) -> bool,
    ) -> Result<Vec<Contender>> {
        let (name, backend) = (Name::new(name)?, self.backend());
        let mut revoked = Vec::new();
        // By entry, so that a repeated request cannot hit the next holder.
        for holder in self.contenders(Scope::Lock(&name)).await? {
            if holder.state() != ContenderState::Holding || !is_meant(&holder) {
                continue;
            }
            let mut attempts = 0;
            let was_there = with_retries(backend, || {
                attempts += 1;
                backend.revoke(&name, &holder.listed.handle)
            });
            let was_there = was_there
                .await
                .map_err(|error| unconfirmed(error, "the revocation"))?;
            // An earlier attempt, whose reply was lost, may have removed it.
            if was_there || attempts > 1 {
                revoked.push(holder);
            }
        }
        Ok(revoked)
    }

    /// Asks the store whether this grant is still held, in the mode that the sequencer states.
    ///
    /// The answer never comes from a stale replica, but it can be out of date by the time it
    /// arrives: a check is weaker than a [fence](crate::fence). Another store's sequencer fails
    /// with [`ErrorKind::Refused`].
    ///
    /// ```
    /// # async fn example(store: fencepost::Store) -> Result<(), Box<dyn std::error::Error>> {
    /// let sequencer = std::env::var("FENCEPOST_SEQUENCER")?.parse()?;
    /// if !store.is_held(&sequencer).await? {
    ///     return Err("the lock has passed on".into());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It changes no lock.
    pub async fn is_held(&self, sequencer: &Sequencer) -> Result<bool> {
        self.require_tokens()?;
        let key = EntryKey {
            name: sequencer.name.clone(),
            id: sequencer.grant,
        };
        let read = Request::ReadPosition { key, quorum: true };
        if let Reply::Queued(position) = self.0.dispatcher.send(read).await?
            && let Some(issued) = position.issued
            && issued.issuer == sequencer.issuer
        {
            let ahead = position.ahead.iter().map(|other| other.mode);
            return Ok(
                (issued.token, position.mode) == (sequencer.token, sequencer.mode)
                    && turn(position.mode, ahead) == Turn::Holds,
            );
        }
        let is_ours = self.require_issuer("the sequencer", sequencer.issuer);
        is_ours.await.map(|()| false)
    }

    /// Makes all later tokens, of all locks, higher than `above`, which can be at most 9 × 10¹⁸.
    ///
    /// This repairs a store that has gone backwards, so that fences accept its tokens again. It
    /// never lowers a token. Waiters whose tokens are now too low queue again.
    ///
    /// ```
    /// # async fn example(store: fencepost::Store, mark: fencepost::fence::Mark) -> fencepost::Result<()> {
    /// if let Some(token) = mark.token() {
    ///     store.advance(token).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It may or may not have happened, and can be repeated.
    pub async fn advance(&self, above: Token) -> Result<()> {
        self.require_tokens()?;
        if above.get() > HIGHEST_ADVANCE {
            let cause = format!("advancing above {above} would leave too few tokens");
            return Err(Error::invalid(cause).hint(format_args!(
                "the limit is {HIGHEST_ADVANCE}; past it, use `fencepost fence reset`"
            )));
        }
        let backend = self.backend();
        let advanced = with_retries(backend, || backend.advance(above)).await;
        advanced.map_err(|error| unconfirmed(error, "the advance"))
    }

    /// The id that this store's tokens carry.
    ///
    /// # Cancel safety
    ///
    /// It changes no lock.
    pub async fn issuer(&self) -> Result<Issuer> {
        self.require_tokens()?;
        let issuer = with_retries(self.backend(), || self.backend().issuer()).await?;
        issuer.name_store(self);
        Ok(issuer)
    }

    /// Checks the server's settings that locks depend on.
    ///
    /// # Cancel safety
    ///
    /// It changes no lock.
    pub async fn examine(&self) -> Result<Vec<Finding>> {
        with_retries(self.backend(), || self.backend().diagnose()).await
    }

    /// Finishes the releases of dropped guards and closes idle leases, in at most 1 s.
    ///
    /// Call it before the process exits, to leave nothing behind for a lease to clear away. Locks
    /// that are still held stay held, and clones of the store go on working.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the work goes on in the background.
    pub async fn flush(&self) {
        let finish = async {
            self.0.dispatcher.flush().await;
            self.0.leases.close_idle().await;
            self.backend().close_idle().await;
        };
        drop(timeout(FLUSH_LIMIT, finish).await);
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.0
    }

    pub(crate) fn require_tokens(&self) -> Result<()> {
        let tokens = self.backend().capabilities().tokens;
        tokens.map_err(|reason| self.no_tokens(reason))
    }

    /// Fails if `what`, which names the issuer `theirs`, came from another store.
    pub(crate) async fn require_issuer(&self, what: &str, theirs: Issuer) -> Result<()> {
        let this_one = match self.backend().capabilities().tokens {
            Ok(()) => match self.issuer().await? {
                ours if ours == theirs => return Ok(()),
                ours => format!("is issuer {ours}"),
            },
            Err(_) => "issues no tokens".to_owned(),
        };
        let cause = format!("{what} is from issuer {theirs}, but {self} {this_one}");
        Err(Error::new(ErrorKind::Refused, cause).hint("ask the store that granted the lock"))
    }

    pub(crate) fn no_tokens(&self, reason: &str) -> Error {
        let cause = format!("{self} issues no tokens, so it is unfit for correctness: {reason}");
        Error::new(ErrorKind::Unfit, cause)
            .hint("to protect data, use SQLite, MySQL, Kubernetes, S3, Postgres, etcd or ZooKeeper, with a fence")
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.dispatcher.backend
    }

    pub(crate) async fn contenders(&self, scope: Scope<'_>) -> Result<Vec<Contender>> {
        let backend = self.backend();
        self.long_listing(|| backend.list(scope))
            .await
            .map(contenders)
    }

    pub(crate) async fn long_listing<T, F>(&self, list: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let backend = self.backend();
        match with_retries(backend, &list).await {
            // If the store answers something else, the listing was only long.
            Err(error) if error.kind() == ErrorKind::Unreachable => {
                let Ok(Ok(_)) = timeout(PROBE_LIMIT, backend.exists()).await else {
                    return Err(error);
                };
                let listing = timeout(LONG_LISTING, list()).await;
                listing.unwrap_or_else(|_| Err(no_answer(backend, LONG_LISTING)))
            }
            listing => listing,
        }
    }
}

/// A change that the store never answered may still have been made.
pub(crate) fn unconfirmed(error: Error, change: &str) -> Error {
    match error.kind() {
        ErrorKind::Unreachable => error.wrap(
            ErrorKind::OutcomeUnknown,
            format_args!("{change} was not confirmed"),
        ),
        _ => error,
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend().fmt(f)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Store({self})")
    }
}
