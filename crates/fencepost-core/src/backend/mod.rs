//! The contract between the lock algorithm and a store.
//!
//! A store keeps leases and queues of entries. It does not decide who holds, wait, renew on its
//! own or ride out an outage: the lock code does all that, once for all stores.

mod errors;
mod list;
mod request;
pub mod retry;
pub mod waiters;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;

pub use self::errors::*;
pub use self::list::*;
pub use self::request::*;
pub use self::retry::{ATTEMPT_LIMIT, RETRY_LIMIT, Retries, WaitLimit, no_answer, with_retries};
use crate::id::Id;
use crate::name::Name;
use crate::{Finding, Issuer, Result, Token};

/// The most [`LeaseStore::weight`] that is put on one lease.
pub const LEASE_CAPACITY: usize = 512 * 1024;

/// One store. `Display` names it and its endpoint, without secrets.
///
/// Every call may be repeated after a lost reply, and may be dropped at any await point. A
/// dropped call means that the store was too slow: the next should use a fresh connection or
/// another endpoint. Errors of kind `Unreachable` are retried, and no others.
#[async_trait]
pub trait Backend:
    LeaseStore + QueueStore + RecordStore + AdminStore + fmt::Display + Send + Sync + 'static
{
    /// What this store can do.
    fn capabilities(&self) -> Capabilities {
        Capabilities::ALL
    }

    /// Makes first contact: checks the stored format, and sets up a store that is new.
    async fn connect(&self) -> Result<()> {
        self.issuer().await.map(drop)
    }

    /// Whether the store has been set up. It checks the stored format, and creates nothing.
    async fn exists(&self) -> Result<bool>;

    /// Closes connections before the process exits. The store may still be used afterwards.
    async fn close_idle(&self) {}

    /// The runtime is shutting down, so nothing drives the connections, though they look open.
    /// The last releases follow, from another runtime.
    fn forget_connections(&self) {}
}

/// Leases, which keep entries alive. A process's entries with one TTL share a lease, until it is
/// full or its renewal is overdue.
#[async_trait]
pub trait LeaseStore: Sync {
    /// How much of [`LEASE_CAPACITY`] an entry of this lock uses.
    fn weight(&self, _name: &Name) -> usize {
        0
    }

    /// Starts a lease, and returns the length that the store really gave it. The lease lasts at
    /// least that long from when this was called.
    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration>;

    /// Renews a lease and returns all entries on it, or `None` if it has ended.
    ///
    /// `Some` promises that a quorum saw the renewal, and that the lease's entries, also those
    /// being added meanwhile, last a whole lease from when this was called. `known` has the
    /// entries that may be on it, for stores that cannot list them. It must not wait behind
    /// [`apply`](QueueStore::apply).
    async fn renew(&self, lease: Id, known: &[EntryKey]) -> Result<Option<Vec<EntryKey>>>;

    /// Ends a lease as if it had expired. Called for every lease that may have been opened, and for
    /// a detached one by whichever process finds that its entry has ended.
    async fn close_lease(&self, lease: Id) -> Result<()>;

    /// Drops what this process knows of a lease that it has detached, and leaves it in the store.
    fn forget_lease(&self, _lease: Id) {}

    /// Like [`renew`](Self::renew), for a lease that any process may have opened, with a length of
    /// `ttl`. Says whether `entry`, which was moved onto it, is still there.
    async fn renew_detached(&self, lease: Id, entry: &EntryKey, _ttl: Duration) -> Result<bool> {
        let present = self.renew(lease, std::slice::from_ref(entry)).await?;
        Ok(present.is_some_and(|present| present.contains(entry)))
    }
}

/// The queue of each lock.
#[async_trait]
pub trait QueueStore: Sync {
    /// The most requests that [`apply`](QueueStore::apply) takes at once.
    fn batch_limit(&self) -> usize;

    /// For a store that gains nothing from batches across locks: each batch is then for one lock,
    /// and this many calls of [`apply`](QueueStore::apply) run at a time.
    fn locks_at_once(&self) -> Option<usize> {
        None
    }

    /// Answers each request, in order, in as few round trips as the store allows.
    ///
    /// One call runs at a time. A batch need not be atomic. It has at most one request for each
    /// lock that [`writes`](Request::writes). A request that is blocked or fails must get an error
    /// of its own, promptly, so that other locks go on. One that is `Unreachable` is sent again.
    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>>;

    /// Like [`watch`](QueueStore::watch), if that takes no request and misses nothing from now on.
    /// It is asked before every entry is added, and spares a waiter a second read.
    fn watch_without_request(&self, _entry: &EntryKey, _lease: Id) -> Option<Box<dyn Watch>> {
        None
    }

    /// Starts listening on behalf of a waiter, who reads its position once more before it waits.
    async fn watch(&self, entry: &EntryKey, lease: Id) -> Result<Box<dyn Watch>>;
}

/// The records of jobs in bulk. Single ones are read and written by [`Request`]s, since those must
/// keep their order with the holder's release.
#[async_trait]
pub trait RecordStore: Sync {
    /// The own record of each lock whose name starts with `prefix`, in any order. Read them in pages.
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>>;

    /// All item records of a lock, in any order. `once` has one for each key, so there may be
    /// millions: read them in pages.
    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>>;

    /// Deletes up to 64 item records of a lock, each only if it still has the given text.
    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()>;
}

/// What operators ask of a store.
#[async_trait]
pub trait AdminStore: Sync {
    /// The live entries and running lock-delays in `scope`; each lock's entries in queue order.
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>>;

    /// How often an observer of an election lists its lock.
    fn observe_interval(&self) -> Duration {
        Duration::from_millis(200)
    }

    /// Removes a listed entry, starting its lock-delay if it has one. Says whether it was there.
    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool>;

    /// Creates the issuer if there is none. Not called on a store that lacks tokens.
    async fn issuer(&self) -> Result<Issuer>;

    /// Makes the tokens of all later entries higher than `above`, and raises the floor to it.
    /// Never lowers either. Not called on a store that lacks tokens.
    async fn advance(&self, above: Token) -> Result<()>;

    /// Checks the settings that locks depend on. It creates nothing, and works before set-up.
    async fn diagnose(&self) -> Result<Vec<Finding>>;
}

/// What a store can do. Where it cannot, the field has the reason, for messages.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// It issues rising tokens.
    pub tokens: Result<(), &'static str>,
    /// It has shared locks, permits and lock-delay.
    pub modes: Result<(), &'static str>,
    /// It keeps waiters in a queue, and serves them in turn.
    pub queue: Result<(), &'static str>,
    /// A grant can outlive the process that acquired it.
    pub detached: Result<(), &'static str>,
}

impl Capabilities {
    pub const ALL: Self = Self {
        tokens: Ok(()),
        modes: Ok(()),
        queue: Ok(()),
        detached: Ok(()),
    };
}

/// Wake-ups for one waiter. They are only hints: a slow poll stands behind them.
#[async_trait]
pub trait Watch: Send + Sync {
    /// Returns when one of `blockers` may have gone, also if that was between the waiter's last
    /// read and this call. A store that cannot push returns after a short sleep.
    async fn changed(&mut self, blockers: &[Ahead]);

    /// The grant that came with a wake-up, if one did. It spares the waiter a read.
    fn take_handover(&mut self) -> Option<Handover> {
        None
    }
}

/// Word that a removal has durably left a waiter's entry live and first in its queue, with no
/// lock-delay to wait out.
#[derive(Clone, Debug)]
pub struct Handover {
    /// Who says so. It counts only if this is the [`Ahead::handle`] of the waiter's nearest blocker.
    pub from: String,
    pub issued: IssuedToken,
}
