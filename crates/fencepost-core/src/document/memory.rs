//! A store in this process's memory.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Content, Document, DocumentStore, Key, Page, Properties, Times, Version};
use crate::runtime::fork::PerProcess;
use crate::runtime::locked;
use crate::{Error, ErrorKind, Finding, Result, Severity};

const PAGE: usize = 256;

static NAMED: PerProcess<Mutex<BTreeMap<String, MemoryStore>>> = PerProcess::new(Mutex::default);

/// A store for tests, which keeps out no other process. Clones share their documents.
///
/// The URL `memory:` opens a new one each time, and `memory:NAME` opens [`named`](Self::named). Its
/// clock is tokio's, so a test can run on paused time.
///
/// ```
/// use fencepost::{ErrorKind, Store, document::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> fencepost::Result<()> {
/// let store = Store::open("memory:outage").await?;
/// let guard = store.lock("cert").acquire().await?;
/// MemoryStore::named("outage").set_reachable(false);
/// assert_eq!(guard.lost().await.kind(), ErrorKind::Lost);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct MemoryStore {
    name: Arc<str>,
    state: Arc<Mutex<State>>,
}

struct State {
    documents: BTreeMap<Arc<str>, Kept>,
    watched: HashMap<Key, Weak<Notify>>,
    writes: u64,
    requests: u64,
    is_reachable: bool,
    /// The same moment on both clocks.
    started: (SystemTime, Instant),
}

struct Kept {
    key: Key,
    body: String,
    version: Version,
    written: SystemTime,
}

impl MemoryStore {
    /// An empty store that no URL reaches.
    pub fn new() -> Self {
        Self {
            name: "".into(),
            state: Arc::new(Mutex::new(State {
                documents: BTreeMap::new(),
                watched: HashMap::new(),
                writes: 0,
                requests: 0,
                is_reachable: true,
                started: (SystemTime::now(), Instant::now()),
            })),
        }
    }

    /// The store that `memory:NAME` opens. It lasts as long as the process.
    pub fn named(name: &str) -> Self {
        let create = || Self {
            name: name.into(),
            ..Self::new()
        };
        let mut named = locked(NAMED.get());
        named.entry(name.to_owned()).or_insert_with(create).clone()
    }

    /// Starts or ends an outage, during which every request fails with [`ErrorKind::Unreachable`].
    pub fn set_reachable(&self, is_reachable: bool) {
        locked(&self.state).is_reachable = is_reachable;
    }

    /// Sets the store's clock ahead. Leases with less time left are over for the next contender,
    /// while their holders still trust them, as if those had been paused.
    ///
    /// # Panics
    ///
    /// If the system's clock cannot go that far.
    pub fn advance_clock(&self, span: Duration) {
        locked(&self.state).started.0 += span;
    }

    /// The keys of its documents, in order.
    pub fn keys(&self) -> Vec<Key> {
        let state = locked(&self.state);
        let documents = state.documents.values();
        documents.map(|kept| kept.key.clone()).collect()
    }

    /// How many reads, writes, deletions and scans it has answered.
    pub fn requests(&self) -> u64 {
        locked(&self.state).requests
    }

    /// Lets other tasks run first, as a round trip would.
    async fn request(&self) -> Result<MutexGuard<'_, State>> {
        tokio::task::yield_now().await;
        let mut state = locked(&self.state);
        if !state.is_reachable {
            let cause = format!("{self} was made unreachable");
            return Err(Error::new(ErrorKind::Unreachable, cause));
        }
        state.requests += 1;
        Ok(state)
    }
}

impl State {
    fn now(&self) -> SystemTime {
        self.started.0 + self.started.1.elapsed()
    }

    fn version(&self, key: &Key) -> Option<&Version> {
        Some(&self.documents.get(key.as_str())?.version)
    }

    fn read(&self, kept: &Kept) -> Document {
        Document {
            body: kept.body.clone(),
            version: kept.version.clone(),
            times: Some(Times {
                written: kept.written,
                read: self.now(),
            }),
        }
    }

    fn notify(&mut self, key: &Key) {
        if let Some(watched) = self.watched.remove(key).and_then(|weak| weak.upgrade()) {
            watched.notify_waiters();
        }
    }
}

#[async_trait]
impl DocumentStore for MemoryStore {
    fn properties(&self) -> Properties {
        Properties {
            conditional_delete: true,
            watch: true,
            shortest_poll: Duration::from_millis(1),
            longest_poll: Duration::from_millis(50),
            ..Properties::new(4 << 20)
        }
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        let state = self.request().await?;
        Ok(state
            .documents
            .get(key.as_str())
            .map(|kept| state.read(kept)))
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let mut state = self.request().await?;
        if state.version(key) != expected {
            return Ok(None);
        }
        state.writes += 1;
        let version = Version(state.writes.to_string());
        let kept = Kept {
            key: key.clone(),
            body: content.body.to_owned(),
            version: version.clone(),
            written: state.now(),
        };
        state.documents.insert(key.as_str().into(), kept);
        state.notify(key);
        Ok(Some(version))
    }

    async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        let mut state = self.request().await?;
        if state.version(key) == Some(expected) {
            state.documents.remove(key.as_str());
            state.notify(key);
        }
        Ok(())
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        let state = self.request().await?;
        let start = format!("{group}-");
        let after = (Bound::Excluded(cursor.unwrap_or(&start)), Bound::Unbounded);
        let rest = state.documents.range::<str, _>(after).map(|(_, kept)| kept);
        let page = rest.take_while(|kept| kept.key.group() == group).take(PAGE);
        let documents = Vec::from_iter(page.map(|kept| (kept.key.clone(), Some(state.read(kept)))));
        let next = documents.get(PAGE - 1).map(|(key, _)| key.to_string());
        Ok(Page { documents, next })
    }

    async fn watch(&self, key: &Key, seen: &Version) -> Result<()> {
        let watched: Arc<Notify>;
        let notified = {
            let mut state = locked(&self.state);
            if state.version(key) != Some(seen) {
                return Ok(());
            }
            let shared = state.watched.get(key).and_then(Weak::upgrade);
            watched = shared.unwrap_or_default();
            state.watched.insert(key.clone(), Arc::downgrade(&watched));
            watched.notified()
        };
        notified.await;
        Ok(())
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        Ok(vec![Finding::problem(
            "scope",
            Severity::Warning,
            "it keeps out no other process, and forgets its tokens when this one ends",
            "use it only in tests",
        )])
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "memory:{}", crate::printable(&self.name))
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryStore({self})")
    }
}
