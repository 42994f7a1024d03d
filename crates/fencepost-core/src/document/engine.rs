//! The store contract, on top of a [`DocumentStore`].

use std::fmt;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::format::{Meta, millis, since_1970};
use super::liveness::Views;
use super::lock::Locks;
use super::owned::Owned;
use super::sweep::Sweeps;
use super::watch::Watchers;
use super::{Content, Document, DocumentStore, Key, Properties, Times, Version};
use crate::backend::{
    AdminStore, Backend, EntryKey, LeaseStore, Listed, QueueStore, RecordStore, Reply, Request,
    Scope, Watch, damaged,
};
use crate::id::Id;
use crate::name::Name;
use crate::runtime::locked;
use crate::{Error, ErrorKind, Finding, Issuer, Result, Token};

const SMALLEST_SIZE_LIMIT: usize = 64 * 1024;

/// A [`DocumentStore`] as a [`Backend`].
pub struct Engine(Arc<Shared>);

/// Each part's methods are in its own file.
pub(super) struct Shared {
    pub(super) store: Box<dyn DocumentStore>,
    pub(super) properties: Properties,
    /// As last read.
    pub(super) meta: Mutex<Option<Meta>>,
    pub(super) owned: Mutex<Owned>,
    pub(super) views: Mutex<Views>,
    pub(super) locks: Mutex<Locks>,
    pub(super) sweeps: Mutex<Sweeps>,
    pub(super) watchers: Watchers,
    /// The server's clock, as last read.
    pub(super) server_time: Mutex<Option<SystemTime>>,
    /// How far the server's clock is ahead of ours, if that is more than rounding explains.
    skew_ms: AtomicI64,
    jitter: AtomicU64,
}

impl Engine {
    /// Sends nothing.
    pub fn new(store: impl DocumentStore) -> Self {
        Self::with_seed(store, getrandom::u64().unwrap_or_default())
    }

    /// With pauses that are the same in each run, for the simulation.
    pub fn with_seed(store: impl DocumentStore, seed: u64) -> Self {
        let mut properties = store.properties();
        properties.concurrency = properties.concurrency.max(1);
        properties.shortest_poll = properties.shortest_poll.max(Duration::from_millis(1));
        properties.longest_poll = properties.longest_poll.max(properties.shortest_poll);
        Self(Arc::new(Shared {
            store: Box::new(store),
            properties,
            meta: Mutex::default(),
            owned: Mutex::default(),
            views: Mutex::default(),
            locks: Mutex::default(),
            sweeps: Mutex::default(),
            watchers: Watchers::default(),
            server_time: Mutex::default(),
            skew_ms: AtomicI64::new(0),
            jitter: AtomicU64::new(seed),
        }))
    }
}

impl Shared {
    pub(super) async fn get(&self, key: &Key) -> Result<Option<Document>> {
        let document = self.store.get(key).await.map_err(vanished)?;
        if let Some(times) = document.as_ref().and_then(|document| document.times) {
            *locked(&self.server_time) = Some(times.read);
            self.note_skew(times);
        }
        Ok(document)
    }

    /// Writes a document that is neither a lock's nor a lease's.
    pub(super) async fn put(
        &self,
        key: &Key,
        body: &str,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        self.put_content(key, Content::new(body), expected).await
    }

    pub(super) async fn put_content(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let written = self.store.put(key, content, expected).await;
        written.map_err(vanished)
    }

    pub(super) async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        self.store.delete(key, expected).await.map_err(vanished)
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, key: &Key, document: &Document) -> Result<T> {
        // The parser's own message may quote the document.
        serde_json::from_str(&document.body).map_err(|error| {
            let what = format!("document {key} is malformed at byte {}", error.column());
            damaged(&self.store, what)
        })
    }

    /// Runs a limited number of `calls` at a time, and returns their results in order.
    pub(super) async fn each<T>(
        &self,
        calls: Vec<impl Future<Output = Result<T>>>,
    ) -> Result<Vec<T>> {
        let running = stream::iter(calls).buffered(self.properties.concurrency);
        running.try_collect().await
    }

    /// The least that the server's clock can have run since the write.
    pub(super) fn age(&self, document: &Document) -> Option<Duration> {
        let Times { written, read } = document.times?;
        let between = read.duration_since(written).unwrap_or_default();
        Some(between.saturating_sub(self.properties.clock_resolution))
    }

    /// The time of day as the server has it, in milliseconds, for showing ages.
    pub(super) fn time_of_day(&self) -> u64 {
        millis(since_1970(SystemTime::now())).saturating_add_signed(self.skew_ms.load(Relaxed))
    }

    fn note_skew(&self, times: Times) {
        let [theirs, ours] = [times.read, SystemTime::now()].map(|time| millis(since_1970(time)));
        let explained = millis(self.properties.clock_resolution).saturating_add(1000);
        let skew = theirs.wrapping_sub(ours).cast_signed();
        let is_real = skew.unsigned_abs() > explained;
        self.skew_ms.store(if is_real { skew } else { 0 }, Relaxed);
    }

    /// A random part of `span`, by Fibonacci hashing of a counter.
    pub(super) fn jitter(&self, span: Duration) -> Duration {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let count = self.jitter.fetch_add(GOLDEN, Relaxed);
        let mixed = (count ^ (count >> 31)).wrapping_mul(GOLDEN);
        span.mul_f64(f64::from((mixed >> 48) as u16) / 65536.0)
    }
}

/// Only `Store::open_existing` may fail with `NotFound`.
pub(super) fn vanished(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error.wrap(ErrorKind::Unfit, "the store is gone"),
        _ => error,
    }
}

#[async_trait]
impl Backend for Engine {
    async fn connect(&self) -> Result<()> {
        let limit = self.0.properties.size_limit;
        if limit < SMALLEST_SIZE_LIMIT {
            let cause = format!("{self} takes documents of only {limit} bytes");
            return Err(Error::new(ErrorKind::Unfit, cause).hint("locks need at least 64 KiB"));
        }
        self.0.connect().await
    }

    async fn exists(&self) -> Result<bool> {
        self.0.exists().await
    }

    async fn close_idle(&self) {
        self.0.store.close_idle().await;
    }

    fn forget_connections(&self) {
        self.0.store.forget_connections();
    }
}

#[async_trait]
impl LeaseStore for Engine {
    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        self.0.open_lease(lease, ttl).await.map(|()| ttl)
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        self.0.renew(lease).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        self.0.close_lease(lease).await
    }

    fn forget_lease(&self, lease: Id) {
        self.0.owned().forget_lease(lease);
    }

    async fn renew_detached(&self, lease: Id, entry: &EntryKey, _: Duration) -> Result<bool> {
        self.0.renew_detached(lease, entry).await
    }
}

#[async_trait]
impl QueueStore for Engine {
    fn batch_limit(&self) -> usize {
        1024
    }

    fn locks_at_once(&self) -> Option<usize> {
        Some(self.0.properties.concurrency)
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        // Only the last releases of a process come in a batch with several locks.
        let mut locks = Vec::new();
        for requests in batch.chunk_by(|one, next| one.name() == next.name()) {
            locks.push(async move { Ok(self.0.apply(requests).await) });
        }
        Ok(self.0.each(locks).await?.concat())
    }

    fn watch_without_request(&self, entry: &EntryKey, _: Id) -> Option<Box<dyn Watch>> {
        Some(self.0.watch(entry))
    }

    async fn watch(&self, entry: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        Ok(self.0.watch(entry))
    }
}

#[async_trait]
impl RecordStore for Engine {
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        self.0.records(prefix).await
    }

    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        self.0.items(name).await
    }

    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        self.0.delete_items(name, items).await
    }
}

#[async_trait]
impl AdminStore for Engine {
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        self.0.list(scope).await
    }

    fn observe_interval(&self) -> Duration {
        self.0.properties.longest_poll
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        self.0.revoke(name, handle).await
    }

    async fn issuer(&self) -> Result<Issuer> {
        Ok(Issuer(self.0.read_meta().await?.issuer))
    }

    async fn advance(&self, above: Token) -> Result<()> {
        self.0.raise(above.get(), 0).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.0.diagnose().await
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.store, f)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({self})")
    }
}
