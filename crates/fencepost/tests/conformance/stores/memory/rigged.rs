//! The store in memory, made to behave like other servers, and to hold up chosen writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fencepost::document::{
    Content, Document, DocumentStore, Key, MemoryStore, Page, Properties, Version, async_trait,
};
use fencepost::{Result, Store};
use tokio::time::sleep;

#[derive(Clone)]
pub struct Rigged {
    pub memory: MemoryStore,
    pub properties: Properties,
    pub round_trip: Duration,
    pub has_clock: bool,
    pub conditions: Conditions,
    rules: Arc<Mutex<Vec<Rule>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Conditions {
    Kept,
    Ignored,
    /// Checked, and then written without a lock.
    Racy,
}

/// What happens to the next write whose key or body has the text.
type Rule = (&'static str, Fate);

#[derive(Clone, Copy)]
pub enum Fate {
    /// It arrives this much later, whether or not anyone still waits.
    Late(Duration),
    /// It arrives, and its reply never does.
    Unanswered,
    /// It loses a race, as do the writes after it until this much time has passed.
    Loses(tokio::time::Instant),
}

impl Rigged {
    /// Like MySQL.
    pub fn sweeping() -> Self {
        let mut properties = Properties::new(256 << 10);
        properties.conditional_delete = true;
        Self {
            memory: MemoryStore::new(),
            properties,
            round_trip: Duration::from_millis(2),
            has_clock: true,
            conditions: Conditions::Kept,
            rules: Arc::default(),
        }
    }

    /// Like S3.
    pub fn keeping() -> Self {
        let mut rigged = Self::sweeping();
        rigged.properties.conditional_delete = false;
        rigged.properties.probe_conditions = true;
        rigged
    }

    pub async fn open(&self) -> Store {
        Store::from_documents(self.clone()).await.unwrap()
    }

    pub fn next_write_with(&self, text: &'static str, fate: Fate) {
        self.rules.lock().unwrap().push((text, fate));
    }

    pub fn has_rules_left(&self) -> bool {
        !self.rules.lock().unwrap().is_empty()
    }

    pub fn count(&self, group: &str) -> usize {
        let keys = self.memory.keys();
        keys.iter()
            .filter(|key| key.group().starts_with(group))
            .count()
    }

    fn fate(&self, key: &Key, body: &str) -> Option<Fate> {
        let mut rules = self.rules.lock().unwrap();
        let applies = |(text, _): &Rule| body.contains(text) || key.as_str().contains(text);
        let at = rules.iter().position(applies)?;
        match rules[at].1 {
            Fate::Loses(until) if until > tokio::time::Instant::now() => Some(rules[at].1),
            _ => Some(rules.remove(at).1),
        }
    }

    async fn version(&self, key: &Key) -> Result<Option<Version>> {
        Ok(self.memory.get(key).await?.map(|found| found.version))
    }
}

#[async_trait]
impl DocumentStore for Rigged {
    fn properties(&self) -> Properties {
        self.properties.clone()
    }

    async fn get(&self, key: &Key) -> Result<Option<Document>> {
        sleep(self.round_trip).await;
        let found = self.memory.get(key).await?;
        Ok(found.map(|document| Document {
            times: document.times.filter(|_| self.has_clock),
            ..document
        }))
    }

    async fn put(
        &self,
        key: &Key,
        content: Content<'_>,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        let passes = match self.conditions {
            Conditions::Kept => false,
            Conditions::Ignored => true,
            Conditions::Racy => self.version(key).await?.as_ref() == expected,
        };
        sleep(self.round_trip).await;
        match self.fate(key, content.body) {
            Some(Fate::Loses(_)) => Ok(None),
            Some(Fate::Unanswered) => {
                self.memory.put(key, content, expected).await?;
                std::future::pending().await
            }
            Some(Fate::Late(delay)) => {
                let (memory, key) = (self.memory.clone(), key.clone());
                let (body, expected) = (content.body.to_owned(), expected.cloned());
                let arrival = tokio::spawn(async move {
                    sleep(delay).await;
                    memory
                        .put(&key, Content::new(&body), expected.as_ref())
                        .await
                });
                arrival.await.unwrap()
            }
            None if passes => loop {
                let current = self.version(key).await?;
                if let Some(version) = self.memory.put(key, content, current.as_ref()).await? {
                    return Ok(Some(version));
                }
            },
            None => {
                // Like MinIO, which creates a missing document whatever version is expected.
                let creates =
                    !self.properties.conditional_delete && !self.memory.keys().contains(key);
                self.memory
                    .put(key, content, expected.filter(|_| !creates))
                    .await
            }
        }
    }

    async fn delete(&self, key: &Key, expected: &Version) -> Result<()> {
        sleep(self.round_trip).await;
        self.memory.delete(key, expected).await
    }

    async fn scan(&self, group: &str, cursor: Option<&str>) -> Result<Page> {
        let mut page = self.memory.scan(group, cursor).await?;
        page.documents.iter_mut().for_each(|listed| listed.1 = None);
        Ok(page)
    }

    async fn watch(&self, key: &Key, seen: &Version) -> Result<()> {
        self.memory.watch(key, seen).await?;
        sleep(self.round_trip / 2).await;
        Ok(())
    }
}

impl std::fmt::Display for Rigged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the rigged store")
    }
}
