//! A simulated document server, and one process's way to it.

use std::fmt;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use fastrand::Rng;
use fencepost_core::Result;
use fencepost_core::document::{
    Content, Document, DocumentStore, Key, Page, Properties, Times, Version,
};
use tokio::time::Instant;

use super::client::exchange;
use crate::process::Runtime;
use crate::world::World;

const PAGE: usize = 3;

pub(crate) struct Documents {
    /// In order of creation, since keys are random and a run must repeat.
    pub(crate) kept: Vec<Kept>,
    /// Without `conditional_delete` it is like MinIO: a delete ignores its condition, and a write
    /// that expects a version creates a missing document.
    pub(crate) properties: Properties,
    /// A moment on the server's clock and on the true one, if the server has a clock.
    pub(crate) clock: Option<(SystemTime, Instant)>,
    writes: u64,
}

pub(crate) struct Kept {
    pub(crate) key: Key,
    pub(crate) body: String,
    created: u64,
    version: Version,
    written: Option<SystemTime>,
}

impl Documents {
    pub(crate) fn new(rng: &mut Rng) -> Self {
        let mut properties = Properties::new(64 << 10);
        properties.conditional_delete = rng.bool();
        properties.watch = rng.bool();
        properties.clock_resolution = Duration::from_millis([1, 1000][rng.usize(..2)]);
        properties.shortest_poll = Duration::from_millis(100);
        properties.longest_poll = Duration::from_secs(2);
        properties.concurrency = [1, 16][rng.usize(..2)];
        let start = SystemTime::UNIX_EPOCH + Duration::from_millis(rng.u64(1 << 40..1 << 41));
        Self {
            kept: Vec::new(),
            properties,
            clock: (rng.u8(..5) > 0).then(|| (start, Instant::now())),
            writes: 0,
        }
    }

    fn now(&self) -> Option<SystemTime> {
        let (start, started) = self.clock?;
        let exact = start + started.elapsed();
        let millis = exact
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()?
            .as_millis();
        let excess = millis % self.properties.clock_resolution.as_millis();
        Some(exact - Duration::from_millis(excess as u64))
    }

    fn find(&self, key: &Key) -> Option<usize> {
        self.kept.iter().position(|kept| kept.key == *key)
    }

    fn get(&self, key: &Key) -> Option<Document> {
        let kept = &self.kept[self.find(key)?];
        let times = kept.written.zip(self.now());
        Some(Document {
            body: kept.body.clone(),
            version: kept.version.clone(),
            times: times.map(|(written, read)| Times { written, read }),
        })
    }

    pub(crate) fn put(
        &mut self,
        key: Key,
        body: String,
        expected: Option<Version>,
    ) -> Option<Version> {
        let found = self.find(&key);
        let is_allowed = match found {
            Some(at) => expected.as_ref() == Some(&self.kept[at].version),
            None => expected.is_none() || !self.properties.conditional_delete,
        };
        if !is_allowed {
            return None;
        }
        self.writes += 1;
        let version = Version(self.writes.to_string());
        let kept = Kept {
            key,
            body,
            created: found.map_or(self.writes, |at| self.kept[at].created),
            version: version.clone(),
            written: self.now(),
        };
        match found {
            Some(at) => self.kept[at] = kept,
            None => self.kept.push(kept),
        }
        Some(version)
    }

    /// Says whether it was deleted.
    pub(crate) fn delete(&mut self, key: &Key, expected: &Version) -> bool {
        let is_allowed =
            |&at: &usize| self.kept[at].version == *expected || !self.properties.conditional_delete;
        let found = self.find(key).filter(is_allowed);
        found.map(|at| self.kept.remove(at)).is_some()
    }

    fn scan(&self, group: &str, after: u64) -> Page {
        let wanted = |kept: &&Kept| kept.key.group() == group && kept.created > after;
        let page = Vec::from_iter(self.kept.iter().filter(wanted).take(PAGE));
        let listed = |kept: &&Kept| {
            let document = self.get(&kept.key);
            (
                kept.key.clone(),
                document.filter(|_| self.properties.conditional_delete),
            )
        };
        Page {
            documents: page.iter().map(listed).collect(),
            next: page.get(PAGE - 1).map(|kept| kept.created.to_string()),
        }
    }
}

pub(crate) struct DocumentClient {
    pub(crate) world: World,
    pub(crate) process: Runtime,
}

impl DocumentClient {
    async fn send<T: Send + 'static>(
        &self,
        request: impl FnOnce(&World) -> T + Send + 'static,
    ) -> Result<T> {
        // The engine's background tasks are not the process's own, and must pause with it.
        self.process.resumed().await;
        exchange(&self.world, self.process.number, request).await
    }
}

#[async_trait]
impl DocumentStore for DocumentClient {
    fn properties(&self) -> Properties {
        self.world
            .read_documents(|server| server.properties.clone())
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        let key = key.clone();
        self.send(move |world| world.read_documents(|server| server.get(&key)))
            .await
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let (key, body, expected) = (key.clone(), content.body.to_owned(), expected.cloned());
        self.send(move |world| world.put_document(key, body, expected))
            .await
    }

    async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        let (key, expected) = (key.clone(), expected.clone());
        self.send(move |world| world.delete_document(&key, &expected))
            .await
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        let after = cursor.map_or(0, |cursor| cursor.parse().expect("it is this server's"));
        let group = group.to_owned();
        self.send(move |world| world.read_documents(|server| server.scan(&group, after)))
            .await
    }

    async fn watch(&self, key: &Key, seen: &Version) -> Result<()> {
        let hints = self.world.hints();
        let is_current =
            |server: &Documents| server.get(key).is_some_and(|one| one.version == *seen);
        self.send(|_| ()).await?;
        while self.world.read_documents(is_current) {
            hints.notified().await;
        }
        Ok(())
    }
}

impl fmt::Display for DocumentClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated document store")
    }
}
