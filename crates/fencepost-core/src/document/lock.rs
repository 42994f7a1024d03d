//! Reads and replaces the document of one lock, and starts again after a conflict.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::engine::Shared;
use super::format::{Lock, Meta, encode, millis_up, since_1970};
use super::liveness::Liveness;
use super::recent::Recent;
use super::{Content, Document, Key, Version};
use crate::backend::{EntryKey, damaged};
use crate::id::Id;
use crate::name::Name;
use crate::runtime::locked;
use crate::{Error, ErrorKind, Result, Token};

const CACHE_BYTES: usize = 4 << 20;

const A_MOMENT: Duration = Duration::from_millis(1);

/// Beside an entry that has ended, this many ahead of it are checked: processes often die together.
const NEIGHBOURS: usize = 32;

/// The pause after a conflict is up to one attempt's time, doubled for each conflict in a row.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
pub(super) const MOST_DOUBLINGS: u32 = 10;

/// For a change that others wait for, which so gets ahead of those who join.
pub(super) const FEW_DOUBLINGS: u32 = 2;

/// What this process remembers of locks. None of it is trusted: a write's condition checks it.
pub(super) struct Locks {
    documents: Recent<Name, Stored>,
    conflicts: Recent<Name, u32>,
    delays_first_seen: Recent<(Id, Token), Instant>,
}

impl Default for Locks {
    fn default() -> Self {
        Self {
            documents: Recent::new(CACHE_BYTES),
            conflicts: Recent::new(1024),
            delays_first_seen: Recent::new(4096),
        }
    }
}

impl Locks {
    pub(super) fn forget(&mut self, name: &Name) {
        self.documents.remove(name);
    }
}

#[derive(Clone)]
pub(super) struct Stored {
    pub(super) state: Arc<Lock>,
    pub(super) version: Version,
    size: usize,
    /// When the reply came that had this version.
    seen_at: Instant,
}

/// Why an attempt has no answer.
pub(super) enum Stop {
    /// It needs the document as the server has it now.
    Stale,
    Conflict,
    /// It has written a change of its own, and goes on from there.
    Progress,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) type Step<T> = Result<T, Stop>;

/// A lock's document, for the length of one call.
pub(super) struct OpenLock<'a> {
    pub(super) engine: &'a Shared,
    pub(super) state: Arc<Lock>,
    /// `None` if there is no document.
    pub(super) version: Option<Version>,
    pub(super) size: usize,
    /// Set once it has been read during this call.
    pub(super) meta: Option<Meta>,
    key: Key,
    /// The server had this version at some time during this call.
    is_fresh: bool,
    attempt_began: Instant,
}

impl<'a> OpenLock<'a> {
    /// Starts from the version that this process saw last, which spares a read if it is still current.
    pub(super) fn remembered(engine: &'a Shared, name: &Name) -> Option<Self> {
        Some(Self::of(engine, engine.remembered(name)?))
    }

    /// For a waiter that was woken by a read of a moment ago, which it need not repeat.
    pub(super) fn just_read(engine: &'a Shared, key: &EntryKey) -> Option<Self> {
        let stored = engine.remembered(&key.name)?;
        let is_usable = stored.seen_at.elapsed() < A_MOMENT && stored.state.find(key.id).is_some();
        is_usable.then(|| Self {
            is_fresh: true,
            ..Self::of(engine, stored)
        })
    }

    pub(super) fn of(engine: &'a Shared, stored: Stored) -> Self {
        let mut lock = Self::missing(engine, &stored.state.name);
        lock.take(stored);
        lock
    }

    pub(super) async fn read(engine: &'a Shared, name: &Name) -> Result<Self> {
        let mut lock = Self::missing(engine, name);
        lock.reload().await?;
        Ok(lock)
    }

    fn missing(engine: &'a Shared, name: &Name) -> Self {
        Self {
            engine,
            state: Arc::new(Lock::new(name.clone())),
            version: None,
            size: 0,
            meta: None,
            key: Key::lock(name),
            is_fresh: false,
            attempt_began: Instant::now(),
        }
    }

    fn take(&mut self, stored: Stored) {
        (self.state, self.version, self.size) = (stored.state, Some(stored.version), stored.size);
    }

    pub(super) async fn reload(&mut self) -> Result<()> {
        let (engine, name) = (self.engine, self.state.name.clone());
        *self = Self {
            meta: self.meta,
            ..Self::missing(engine, &name)
        };
        if let Some(document) = engine.get(&self.key).await? {
            let known = engine.remembered(&name);
            self.take(
                match known.filter(|known| known.version == document.version) {
                    Some(known) => known,
                    None => engine.decode_lock(&self.key, document)?,
                },
            );
            self.remember();
        } else {
            locked(&engine.locks).forget(&name);
        }
        self.is_fresh = true;
        Ok(())
    }

    pub(super) fn stored(&self) -> Option<Stored> {
        Some(Stored {
            state: self.state.clone(),
            version: self.version.clone()?,
            size: self.size,
            seen_at: Instant::now(),
        })
    }

    pub(super) fn remember(&self) {
        let Some(stored) = self.stored() else { return };
        self.engine.watchers.saw(&stored);
        let (name, weight) = (self.state.name.clone(), self.size + 256);
        let mut locks = locked(&self.engine.locks);
        locks.documents.insert(name, stored, weight);
    }

    /// An answer that no write has checked must not rest on memory.
    pub(super) fn require_fresh(&self) -> Step<()> {
        self.is_fresh.then_some(()).ok_or(Stop::Stale)
    }

    pub(super) fn change(&mut self) -> &mut Lock {
        Arc::make_mut(&mut self.state)
    }

    /// Writes a change that adds nothing to speak of.
    pub(super) async fn commit(&mut self) -> Step<()> {
        self.commit_within(usize::MAX).await
    }

    pub(super) async fn commit_within(&mut self, limit: usize) -> Step<()> {
        let state = self.change();
        (state.revision, state.nonce) = (state.revision.wrapping_add(1), Id::random());
        let (engine, body) = (self.engine, encode(&*self.state));
        if body.len() > limit.max(self.size) {
            self.require_fresh()?;
            return Err(self.full().into());
        }
        let first = self.state.entries.first();
        let holder = first.map(|entry| format!("{}:{}", entry.host, entry.pid));
        let content = Content {
            body: &body,
            lock: Some(self.state.name.as_str()),
            holder: holder.as_deref(),
        };
        let written = engine.put_content(&self.key, content, self.version.as_ref());
        let Some(version) = written.await? else {
            return Err(if self.is_fresh {
                Stop::Conflict
            } else {
                Stop::Stale
            });
        };
        (self.version, self.size, self.is_fresh) = (Some(version), body.len(), true);
        locked(&engine.locks).conflicts.remove(&self.state.name);
        self.remember();
        self.note_if_idle();
        Ok(())
    }

    pub(super) fn full(&self) -> Error {
        let (name, store) = (&self.state.name, &self.engine.store);
        let (count, limit) = (self.state.entries.len(), self.engine.properties.size_limit);
        let cause = format!(
            "lock {name} is full: it has {count} holders and waiters, and {store} has {limit} bytes for a lock"
        );
        Error::new(ErrorKind::Unfit, cause)
            .hint("let fewer wait at once, or give them shorter values")
    }

    /// Returns what is left of the leases of the entries at `places`. If any has ended, it removes
    /// those instead, and the attempt starts again.
    pub(super) async fn drop_ended(&mut self, places: &[usize]) -> Step<Vec<Duration>> {
        let (left, mut ended) = self.sort_out(places).await?;
        let Some(first) = ended.iter().map(|&(at, _)| at).min() else {
            return Ok(left);
        };
        let neighbours = Vec::from_iter(first.saturating_sub(NEIGHBOURS)..first);
        ended.extend(self.sort_out(&neighbours).await?.1);
        ended.sort_unstable();
        for (at, ago) in ended.into_iter().rev() {
            self.change().end_entry(at, ago);
        }
        self.commit().await?;
        Err(Stop::Progress)
    }

    async fn sort_out(&self, places: &[usize]) -> Result<(Vec<Duration>, Vec<(usize, Duration)>)> {
        let entries = Vec::from_iter(places.iter().map(|&at| &self.state.entries[at]));
        let verdicts = self.engine.settle(&self.state.name, &entries).await?;
        let (mut live, mut ended) = (Vec::new(), Vec::new());
        for (&at, verdict) in places.iter().zip(verdicts) {
            match verdict {
                Liveness::Live(left) => live.push(left),
                Liveness::Ended(ago) => ended.push((at, ago)),
            }
        }
        Ok((live, ended))
    }

    /// Counts a conflict, and returns the pause before the next attempt.
    pub(super) fn back_off(&self, most_doublings: u32) -> Duration {
        let (name, mut locks) = (&self.state.name, locked(&self.engine.locks));
        let before = locks.conflicts.get(name).copied().unwrap_or(0);
        let count = (before + 1).min(MOST_DOUBLINGS);
        locks.conflicts.insert(name.clone(), count, 1);
        let attempt = self.attempt_began.elapsed().max(Duration::from_micros(250));
        let longest = attempt.saturating_mul(1 << before.min(most_doublings));
        self.engine.jitter(longest.min(LONGEST_PAUSE))
    }

    /// Gets ready for the next attempt, or returns the error.
    pub(super) async fn recover(&mut self, stop: Stop) -> Result<()> {
        match stop {
            Stop::Failed(error) => return Err(error),
            Stop::Progress => return Ok(()),
            Stop::Conflict => sleep(self.back_off(FEW_DOUBLINGS)).await,
            Stop::Stale => {}
        }
        self.reload().await
    }
}

impl Shared {
    /// A lock-delay is timed at each read, so a document that has one is not used again.
    fn remembered(&self, name: &Name) -> Option<Stored> {
        let stored = locked(&self.locks).documents.get(name).cloned();
        stored.filter(|stored| stored.state.delays.is_empty())
    }

    /// Leaves out the lock-delays that are over.
    pub(super) fn decode_lock(&self, key: &Key, document: Document) -> Result<Stored> {
        let mut lock: Lock = self.decode(key, &document)?;
        let tokens = || lock.entries.iter().map(|entry| entry.token.get());
        if Key::lock(&lock.name) != *key
            || !tokens().is_sorted_by(|one, next| one < next)
            || tokens().next_back().unwrap_or(0) > lock.last_token
        {
            let what = format!("document {key} has another lock's name, or tokens out of order");
            return Err(damaged(&self.store, what));
        }
        for delay in &mut lock.delays {
            let length = Duration::from_millis(delay.length_ms);
            let (id, seen) = (
                (delay.entry.id, delay.entry.token),
                &mut locked(&self.locks).delays_first_seen,
            );
            let first_seen = seen.get(&id).copied().unwrap_or_else(Instant::now);
            seen.insert(id, first_seen, 1);
            delay.left = length.saturating_sub(first_seen.elapsed());
            if let Some(times) = document.times {
                let began = since_1970(times.written) + self.properties.clock_resolution;
                let ends = *delay.ends.get_or_insert(millis_up(began + length));
                let by_server = Duration::from_millis(ends).saturating_sub(since_1970(times.read));
                delay.left = delay.left.min(by_server);
            }
        }
        lock.delays.retain(|delay| !delay.left.is_zero());
        Ok(Stored {
            state: Arc::new(lock),
            version: document.version,
            size: document.body.len(),
            seen_at: Instant::now(),
        })
    }
}
