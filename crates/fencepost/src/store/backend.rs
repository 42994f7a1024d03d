//! The contract between the lock algorithm and a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::id::Id;
use crate::name::Name;
use crate::{Error, ErrorKind, Finding, Issuer, Mode, Result, Token};

/// The most [`Backend::weight`] that is put on one lease.
pub(crate) const LEASE_CAPACITY: usize = 512 * 1024;

/// One store. `Display` names it and its endpoint, without secrets.
///
/// Every call may be repeated after a lost reply, and may be dropped at any await point. A
/// dropped call means that the store was too slow: the next should use a fresh connection or
/// another endpoint. Errors of kind `Unreachable` are retried, and no others.
#[async_trait]
pub(crate) trait Backend: fmt::Display + Send + Sync + 'static {
    /// Why this store issues no tokens, if it does not.
    fn lacks_tokens(&self) -> Option<&'static str> {
        None
    }

    /// Why this store has no shared locks, permits or lock-delay, if it has none.
    fn lacks_modes(&self) -> Option<&'static str> {
        None
    }

    /// The most requests that [`apply`](Backend::apply) takes at once.
    fn batch_limit(&self) -> usize;

    /// How much of [`LEASE_CAPACITY`] an entry of this lock uses.
    fn weight(&self, _name: &Name) -> usize {
        0
    }

    /// Makes first contact: checks the stored format, and sets up a store that is new.
    async fn greet(&self) -> Result<()> {
        self.issuer().await.map(drop)
    }

    /// Starts a lease, and returns the length that the store really gave it. The lease lasts at
    /// least that long from when this was called.
    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration>;

    /// Renews a lease and returns all entries on it, or `None` if it has ended.
    ///
    /// `Some` promises that a quorum saw the renewal, and that the lease's entries, also those
    /// being added meanwhile, last a whole lease from when this was called. `known` has the
    /// entries that may be on it, for stores that cannot list them. It must not wait behind
    /// [`apply`](Backend::apply).
    async fn renew(&self, lease: Id, known: &[EntryKey]) -> Result<Option<Vec<EntryKey>>>;

    /// Ends a lease as if it had expired. Called for every lease that may have been opened.
    async fn close_lease(&self, lease: Id) -> Result<()>;

    /// Answers each request, in order, in as few round trips as the store allows.
    ///
    /// One call runs at a time. A batch need not be atomic. It has at most one request for each
    /// lock that [`writes`](Request::writes), and one request's failure should spare the others.
    /// If any is `Unreachable`, the whole batch is sent again.
    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>>;

    /// Like [`watch`](Backend::watch), if that takes no request and misses nothing from now on.
    /// It is asked before every entry is added, and spares a waiter its second look.
    fn watch_at_once(&self, _entry: &EntryKey, _lease: Id) -> Option<Box<dyn Watch>> {
        None
    }

    /// Starts listening on behalf of a waiter, who looks once more before it waits.
    async fn watch(&self, entry: &EntryKey, lease: Id) -> Result<Box<dyn Watch>>;

    /// The live entries and running lock-delays in `scope`; each lock's entries in queue order.
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>>;

    /// Removes a listed entry, starting its lock-delay if it has one. Says whether it was there.
    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool>;

    /// Creates the issuer if there is none. Not called on a store that lacks tokens.
    async fn issuer(&self) -> Result<Issuer>;

    /// Makes the tokens of all later entries higher than `above`, and raises the floor to it.
    /// Never lowers either. Not called on a store that lacks tokens.
    async fn advance(&self, above: Token) -> Result<()>;

    /// Checks the settings that locks depend on.
    async fn examine(&self) -> Result<Vec<Finding>>;

    /// Tidies up before the process exits. The store may still be used afterwards.
    async fn rest(&self) {}

    /// The runtime is shutting down, so nothing drives the connections, though they look open.
    /// The last releases follow, from another runtime.
    fn forget_connections(&self) {}
}

/// Wake-ups for one waiter. They are only hints: a slow poll stands behind them.
#[async_trait]
pub(crate) trait Watch: Send + Sync {
    /// Returns when one of `blockers` may have gone, also if that was between the waiter's last
    /// look and this call. A store that cannot push returns after a short sleep.
    async fn changed(&mut self, blockers: &[Ahead]);
}

/// Names one entry. The id is the attempt's own, and becomes the grant id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EntryKey {
    pub(crate) name: Name,
    pub(crate) id: Id,
}

/// The process that added an entry.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) host: Arc<str>,
    pub(crate) pid: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct NewEntry {
    pub(crate) key: EntryKey,
    pub(crate) lease: Id,
    pub(crate) mode: Mode,
    pub(crate) owner: Owner,
    /// The caller will not wait, so the store may answer `Occupied` instead of queueing it.
    pub(crate) only_if_empty: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Request {
    /// Durably puts an entry at the end of its queue, unless it is there already.
    /// Replies `Queued`, `Occupied` or `LeaseEnded`.
    Add(NewEntry),
    /// Replies `Queued` or `Absent`. With `quorum`, never from a replica that may be stale.
    Look { key: EntryKey, quorum: bool },
    /// Records that a lock-delay follows if this entry ends in any way but `Remove`.
    /// Replies `Done` or `Absent`.
    Arm { key: EntryKey, delay: Duration },
    /// Removes an entry and disarms it. Replies `Done`; or `Absent` if the entry had already
    /// ended, in which case its lock-delay stands.
    Remove(EntryKey),
    /// Reads a lock's record, which outlives its entries. Replies `Record`, with the last write
    /// that was acknowledged or a later one.
    Read(Name),
    /// Durably replaces or deletes a lock's record, of at most 16 KiB, in one step with checking
    /// that the entry is there. Replies `Done` or `Absent`.
    Write {
        key: EntryKey,
        /// Set if a late `Add` may make the entry again. One with another token does not count.
        #[allow(dead_code, reason = "a build may have no store that needs it")]
        token: Option<Token>,
        record: Option<String>,
    },
}

impl Request {
    pub(crate) fn name(&self) -> &Name {
        match self {
            Self::Add(NewEntry { key, .. })
            | Self::Look { key, .. }
            | Self::Arm { key, .. }
            | Self::Write { key, .. }
            | Self::Remove(key) => &key.name,
            Self::Read(name) => name,
        }
    }

    pub(crate) fn writes(&self) -> bool {
        !matches!(self, Self::Look { .. } | Self::Read(_))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Queued(Standing),
    /// Someone else has the lock, and nothing was added.
    Occupied(Ahead),
    LeaseEnded,
    Done,
    /// There is no such entry on a live lease.
    Absent,
    Record(Option<String>),
}

impl Reply {
    /// For an entry with no one ahead, and no lock-delay to wait out.
    pub(crate) fn first(mode: Mode, ticket: Option<Ticket>) -> Self {
        Self::Queued(Standing {
            mode,
            ticket,
            ahead: Vec::new(),
            delay: None,
        })
    }

    pub(crate) fn done_if(entry_was_there: bool) -> Self {
        if entry_was_there {
            Self::Done
        } else {
            Self::Absent
        }
    }
}

/// A request's position in its batch, and its reply.
pub(crate) type Numbered = (usize, Result<Reply>);

pub(crate) fn in_order(mut replies: Vec<Numbered>) -> Vec<Result<Reply>> {
    replies.sort_unstable_by_key(|&(at, _)| at);
    replies.into_iter().map(|(_, reply)| reply).collect()
}

/// An entry's place in its queue.
#[derive(Clone, Debug)]
pub(crate) struct Standing {
    /// As stored.
    pub(crate) mode: Mode,
    /// `None` on a store that lacks tokens.
    pub(crate) ticket: Option<Ticket>,
    /// Live entries ahead, nearest first. It may leave out those that the mode does not
    /// [wait for](Mode::waits_for), and stop after [`Mode::capacity`] of the others.
    pub(crate) ahead: Vec<Ahead>,
    /// What is left of a lock-delay, read no earlier than `ahead`.
    pub(crate) delay: Option<Duration>,
}

impl Standing {
    pub(crate) fn token(&self) -> Option<Token> {
        self.ticket.map(|ticket| ticket.token)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) issuer: Issuer,
    /// Fixed when the entry is added.
    pub(crate) token: Token,
    /// The highest number that `advance` was ever given, or 0.
    pub(crate) floor: i64,
}

#[derive(Clone, Debug)]
pub(crate) struct Ahead {
    /// The store's own name for the entry.
    pub(crate) handle: String,
    pub(crate) mode: Mode,
    /// When its lease ends unless renewed, on stores that push no word of expiry.
    pub(crate) ends_in: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope<'a> {
    Lock(&'a Name),
    Prefix(&'a str),
}

impl Scope<'_> {
    /// The first and last name in scope, compared as bytes.
    pub(crate) fn bounds(self) -> (Vec<u8>, Vec<u8>) {
        match self {
            Self::Lock(name) => (name.as_str().into(), name.as_str().into()),
            // No UTF-8 has the byte 0xFF, so this sorts after every name with the prefix.
            Self::Prefix(prefix) => (prefix.into(), [prefix.as_bytes(), &[0xFF]].concat()),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub(crate) name: Name,
    /// The store's own name for the entry.
    pub(crate) handle: String,
    pub(crate) mode: Mode,
    pub(crate) token: Option<Token>,
    pub(crate) owner: Option<Owner>,
    /// Since it was added.
    pub(crate) age: Option<Duration>,
    /// Set if this is no entry any more, but what is left of the lock-delay after one.
    pub(crate) delay: Option<Duration>,
    /// Another tool made it.
    pub(crate) foreign: bool,
}

/// The error for stored data that this version cannot have written.
pub(crate) fn damaged(store: impl fmt::Display, what: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Unfit, format_args!("{store} is damaged: {what}"))
        .hint("restore it or start a new store, then follow the operations guide")
}

pub(crate) fn newer_format(store: impl fmt::Display, found: i64, known: i64) -> Error {
    let cause = format!("{store} has format {found}, and this version knows only {known}");
    Error::new(ErrorKind::Unfit, cause).hint("upgrade Fencepost here")
}

pub(crate) fn tokens_exhausted(store: impl fmt::Display) -> Error {
    let cause = format!("{store} has no tokens left below 2^63");
    Error::new(ErrorKind::Unfit, cause).hint("move to a new store, with `fencepost fence reset`")
}
