//! The requests of a batch, and their replies.

use std::sync::Arc;
use std::time::Duration;

use crate::id::Id;
use crate::name::Name;
use crate::{Issuer, Mode, Result, Token};

/// Names one entry. The id is the attempt's own, and becomes the grant id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EntryKey {
    pub name: Name,
    pub id: Id,
}

/// The process that added an entry.
#[derive(Clone, Debug)]
pub struct Owner {
    pub host: Arc<str>,
    pub pid: u32,
}

#[derive(Clone, Debug)]
pub struct NewEntry {
    pub key: EntryKey,
    pub lease: Id,
    pub mode: Mode,
    pub owner: Owner,
    /// What it tells others: 1 to 1,024 bytes with no control characters.
    pub value: Option<Arc<str>>,
    /// The caller will not wait, so the store may answer `Occupied` instead of queueing it.
    pub only_if_empty: bool,
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Durably puts an entry at the end of its queue, unless it is there already.
    /// Replies `Queued`, `Occupied` or `LeaseEnded`.
    Add(NewEntry),
    /// Replies `Queued` or `Absent`. With `quorum`, never from a replica that may be stale.
    ReadPosition { key: EntryKey, quorum: bool },
    /// Records that a lock-delay follows if this entry ends in any way but `Remove`.
    /// Replies `Done` or `Absent`.
    SetDelay { key: EntryKey, delay: Duration },
    /// Records how long a holder had waited, for [`Listed::waited`](super::Listed::waited). It need
    /// not be durable. Replies `Done` or `Absent`. Not sent to a store without a queue.
    SetWaited { key: EntryKey, waited: Duration },
    /// Durably puts a holder on another open lease, unless it is there already. It keeps its token,
    /// place and lock-delay. From then on the old lease's renewals and end do not affect it, even
    /// those under way, and any process can `Remove` it. Replies `Done`, `Absent` or `LeaseEnded`.
    /// Not sent to a store that cannot detach.
    Move { key: EntryKey, lease: Id },
    /// Removes an entry and cancels its lock-delay. Replies `Done`; or `Absent` if the entry had already
    /// ended, in which case its lock-delay stands.
    Remove(EntryKey),
    /// Reads a record, which outlives the lock's entries. A lock has one record of its own, and
    /// any number of item records. Replies `Record`, with the last write that was acknowledged or a
    /// later one.
    ReadRecord { name: Name, item: Option<Id> },
    /// Durably replaces or deletes a record, of at most 16 KiB, in one step with checking that the
    /// entry is there and that the record is still `previous`. That keeps a late copy of this
    /// request from undoing a later write.
    ///
    /// Replies `Absent` if the entry is gone. Else `Done` if the record was `previous` or already
    /// `record`, and otherwise `Record`, with what it is.
    WriteRecord {
        key: EntryKey,
        /// Set if a late `Add` may make the entry again. One with another token does not count.
        token: Option<Token>,
        item: Option<Id>,
        previous: Option<String>,
        record: Option<String>,
    },
}

impl Request {
    pub fn name(&self) -> &Name {
        match self {
            Self::Add(NewEntry { key, .. })
            | Self::ReadPosition { key, .. }
            | Self::SetDelay { key, .. }
            | Self::SetWaited { key, .. }
            | Self::Move { key, .. }
            | Self::WriteRecord { key, .. }
            | Self::Remove(key) => &key.name,
            Self::ReadRecord { name, .. } => name,
        }
    }

    pub fn writes(&self) -> bool {
        !matches!(self, Self::ReadPosition { .. } | Self::ReadRecord { .. })
    }
}

#[derive(Clone, Debug)]
pub enum Reply {
    Queued(Position),
    /// Someone else has the lock, and nothing was added.
    Occupied(Ahead),
    LeaseEnded,
    Done,
    /// There is no such entry on a live lease.
    Absent,
    Record(Option<String>),
    /// Other writers came first, which is no failure. The request is sent again after this pause.
    /// Only from a store with [`locks_at_once`](super::QueueStore::locks_at_once).
    Contended(Duration),
}

impl Reply {
    /// For an entry with no one ahead, and no lock-delay to wait out.
    pub fn first(mode: Mode, issued: Option<IssuedToken>) -> Self {
        Self::Queued(Position {
            mode,
            issued,
            ahead: Vec::new(),
            delay: None,
        })
    }

    pub fn done_if(entry_was_there: bool) -> Self {
        if entry_was_there {
            Self::Done
        } else {
            Self::Absent
        }
    }
}

/// A request's position in its batch, and its reply.
pub type Numbered = (usize, Result<Reply>);

pub fn in_order(mut replies: Vec<Numbered>) -> Vec<Result<Reply>> {
    replies.sort_unstable_by_key(|&(at, _)| at);
    replies.into_iter().map(|(_, reply)| reply).collect()
}

/// An entry's place in its queue.
#[derive(Clone, Debug)]
pub struct Position {
    /// As stored.
    pub mode: Mode,
    /// `None` on a store that lacks tokens.
    pub issued: Option<IssuedToken>,
    /// Live entries ahead, nearest first. It may leave out those that the mode does not
    /// [wait for](Mode::waits_for), and stop after [`Mode::capacity`] of the others.
    pub ahead: Vec<Ahead>,
    /// What is left of a lock-delay, read no earlier than `ahead`.
    pub delay: Option<Duration>,
}

impl Position {
    pub fn token(&self) -> Option<Token> {
        self.issued.map(|issued| issued.token)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct IssuedToken {
    pub issuer: Issuer,
    /// Fixed when the entry is added.
    pub token: Token,
    /// The highest number that `advance` was ever given, or 0.
    pub floor: i64,
}

#[derive(Clone, Debug)]
pub struct Ahead {
    /// The store's own name for the entry.
    pub handle: String,
    pub mode: Mode,
    /// When its lease ends unless renewed, on stores that push no word of expiry.
    pub ends_in: Option<Duration>,
}
