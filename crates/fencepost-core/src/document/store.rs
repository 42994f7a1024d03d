//! What the engine asks of a server.

use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::Key;
use crate::{Finding, Result};

/// A body of up to this many bytes is what is left of a deleted record. A store without
/// [`Properties::conditional_delete`] may leave such documents out of a scan.
pub const TOMBSTONE_SIZE: usize = 44;

/// A server that can replace a document if it is still the version that was read.
///
/// `Display` names the store and its endpoint, without secrets.
///
/// A call sends one request, and does not repeat it: turn the client's own retries off. Calls run
/// side by side, and any may be dropped at an await point. That means that the server was too slow,
/// so do not use that connection again. A request that failed or was dropped may still take effect.
///
/// Make errors with [`Error::new`](crate::Error::new), and name the store in them:
///
/// | [`ErrorKind`](crate::ErrorKind) | When |
/// |---|---|
/// | `Unreachable` | No answer, throttling, a failover or a lost reply. Only these are retried |
/// | `Denied` | The credentials or their rights were rejected |
/// | `NotFound` | [`set_up`](Self::set_up) has yet to create the table or the like |
/// | `Unfit` | Anything else that only an operator can fix, such as a missing bucket |
#[async_trait]
pub trait DocumentStore: fmt::Display + Send + Sync + 'static {
    /// The server's limits and abilities. It sends nothing, and always gives the same answer.
    fn properties(&self) -> Properties;

    /// Reads a document: the last write that was acknowledged to anyone, or a later one. It must
    /// not come from a cache or from a replica that may be behind.
    async fn get(&self, key: &Key) -> Result<Option<Document>>;

    /// Durably writes a document if its version is still `expected`, or, for `None`, if there is no
    /// such document. Returns the new version, or `None` if the condition was false or the write
    /// lost a race.
    ///
    /// If a version is expected and the document is missing, the condition is false. Only a store
    /// without [`Properties::conditional_delete`] may create the document instead.
    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>>;

    /// Deletes a document if its version is still `expected`. It is no error if the version differs
    /// or the document is missing. A store without [`Properties::conditional_delete`] may ignore
    /// `expected`.
    async fn delete(&self, key: &Key, expected: &Version) -> Result<()>;

    /// Reads one page of the documents with this [`Key::group`], in any order. `cursor` is
    /// [`Page::next`] of the page before. A document that exists throughout must be on some page.
    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page>;

    /// Returns when the document is no longer at version `seen`, at once if that is so already. It
    /// may return early, or miss a change: waiters also poll slowly. It is called only with
    /// [`Properties::watch`], and once at a time for each key.
    async fn watch(&self, _key: &Key, _seen: &Version) -> Result<()> {
        std::future::pending().await
    }

    /// Creates what the documents are kept in, after [`get`](Self::get) has failed with `NotFound`.
    /// Several processes may call it at once.
    async fn set_up(&self) -> Result<()> {
        Ok(())
    }

    /// Checks the server's settings that locks depend on. It creates nothing, and works before
    /// set-up.
    async fn diagnose(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// Closes connections before the process exits. The store may still be used afterwards.
    async fn close_idle(&self) {}

    /// Drops all connections without a word, since the runtime that drove them has shut down. The
    /// last releases follow, from another runtime.
    fn forget_connections(&self) {}
}

/// What a [`DocumentStore`] can do. Start from [`Properties::new`], and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Properties {
    /// The longest body, in bytes; at least 64 KiB. It limits the contenders of one lock.
    pub size_limit: usize,
    /// How much [`Times`] are rounded down: a second for an HTTP date. The default is 1 ms.
    pub clock_resolution: Duration,
    /// `delete` keeps to its condition, and `put` with a version never creates a document. Without
    /// this, the documents of idle locks and deleted records stay. The default is false.
    pub conditional_delete: bool,
    /// Some servers of this kind ignore the conditions of `put`, so first use and `doctor` race a
    /// few writes to prove that they hold. The default is false.
    pub probe_conditions: bool,
    /// [`DocumentStore::watch`] is implemented. The default is false.
    pub watch: bool,
    /// Without a watch, a waiter first reads again after this long. The default is 10 ms.
    pub shortest_poll: Duration,
    /// Its pauses grow to this, which is also how often an election is observed. The default is
    /// 200 ms.
    pub longest_poll: Duration,
    /// The most locks that are worked on at once, and the most requests of one listing or sweep.
    /// Renewals come on top, so a pool needs a few more connections. The default is 16.
    pub concurrency: usize,
}

impl Properties {
    /// The defaults, for a server that takes bodies of up to `size_limit` bytes.
    pub fn new(size_limit: usize) -> Self {
        Self {
            size_limit,
            clock_resolution: Duration::from_millis(1),
            conditional_delete: false,
            probe_conditions: false,
            watch: false,
            shortest_poll: Duration::from_millis(10),
            longest_poll: Duration::from_millis(200),
            concurrency: 16,
        }
    }
}

/// The server's name for one state of a document, such as an ETag.
///
/// It must not come back for another body, even after the document is deleted and created again. A
/// hash of the body will do, since no two writes have the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub String);

/// A document as it was read.
#[derive(Clone, Debug)]
pub struct Document {
    /// Exactly as it was written.
    pub body: String,
    /// What a write must expect in order to replace it.
    pub version: Version,
    /// `None` if the server has no clock. A dead holder's lock then passes on only to a process
    /// that has waited for a whole lease.
    pub times: Option<Times>,
}

/// Two readings of the server's clock. Never fill them in from the client's.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    /// When the server took the write of this version. If this is earlier than the write was sent,
    /// by more than [`Properties::clock_resolution`], a lease can end while it is trusted.
    pub written: SystemTime,
    /// When it answered this read.
    pub read: SystemTime,
}

/// What [`DocumentStore::put`] writes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Content<'a> {
    /// One line of JSON.
    pub body: &'a str,
    /// For a lock's document, its name. Like `holder`, it is only for the server's own tools to
    /// show, and need not be stored.
    pub lock: Option<&'a str>,
    /// Who holds that lock, or owns this lease, as `HOST:PID`.
    pub holder: Option<&'a str>,
}

impl<'a> Content<'a> {
    /// A body with no lock or holder.
    pub fn new(body: &'a str) -> Self {
        Self {
            body,
            lock: None,
            holder: None,
        }
    }
}

/// A part of a [`DocumentStore::scan`].
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Each key, with its document if the listing gave that too. The engine reads the others.
    pub documents: Vec<(Key, Option<Document>)>,
    /// Where the next page starts, or `None` after the last.
    pub next: Option<String>,
}
