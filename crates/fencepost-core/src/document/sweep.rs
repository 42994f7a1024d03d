//! Deletes the documents of idle locks and of dead processes.
//!
//! A process deletes the locks that it left idle when it closes a lease. What a crash leaves is
//! found by a scan, which one process makes every ten minutes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::engine::Shared;
use super::format::marker;
use super::key::{LEASES, LOCKS};
use super::liveness::{Liveness, View};
use super::lock::{OpenLock, Step};
use super::{Key, Version};
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::runtime::{OwnedTask, locked};

/// A lease that may have entries stays this long after its end, which is the longest lock-delay.
pub(super) const KEPT_AFTER_END: Duration = Duration::from_secs(60);

const SCAN_INTERVAL: Duration = Duration::from_secs(600);

/// How long a release or the closing of a lease waits for work that is not its own.
const BRIEFLY: Duration = Duration::from_millis(500);

/// A process keeps this many idle locks, since it may use them again.
const MOST_IDLE: usize = 512;

/// So many deletions share one raise of the floor.
const CHUNK: usize = 64;

#[derive(Default)]
pub(super) struct Sweeps {
    /// The version and last token of each lock that this process left idle.
    idle: BTreeMap<Name, (Version, i64)>,
    is_limiting: bool,
    scan: Option<(Instant, OwnedTask)>,
}

impl OpenLock<'_> {
    pub(super) fn note_if_idle(&self) {
        let (state, idle) = (&self.state, &mut locked(&self.engine.sweeps).idle);
        match &self.version {
            Some(version) if state.is_idle() && self.engine.properties.conditional_delete => {
                idle.insert(state.name.clone(), (version.clone(), state.last_token))
            }
            _ => idle.remove(&state.name),
        };
    }

    async fn tidy(&mut self) -> Step<()> {
        let all = Vec::from_iter(0..self.state.entries.len());
        self.drop_ended(&all).await?;
        if all.is_empty() {
            self.finish_pending().await?;
        }
        self.note_if_idle();
        Ok(())
    }
}

/// Lets the next caller limit the idle locks, also if this one is dropped.
struct Limiting<'a>(&'a Shared);

impl Drop for Limiting<'_> {
    fn drop(&mut self) {
        locked(&self.0.sweeps).is_limiting = false;
    }
}

impl Shared {
    /// Makes a process that uses ever new names pay for their deletion as it goes.
    pub(super) async fn limit_idle_locks(&self) {
        {
            let mut sweeps = locked(&self.sweeps);
            let count = sweeps.idle.len();
            // One caller at a time deletes, unless the others outrun it.
            if count < MOST_IDLE + CHUNK || (sweeps.is_limiting && count < 2 * MOST_IDLE) {
                return;
            }
            sweeps.is_limiting = true;
        }
        let _limiting = Limiting(self);
        drop(timeout(BRIEFLY, self.delete_idle_locks(MOST_IDLE)).await);
    }

    /// Deletes idle locks until `keep` are left.
    pub(super) async fn delete_idle_locks(&self, keep: usize) -> Result<()> {
        loop {
            let mut chunk = Chunk {
                engine: self,
                locks: Vec::new(),
            };
            {
                let idle = &mut locked(&self.sweeps).idle;
                let count = idle.len().saturating_sub(keep).min(CHUNK);
                chunk
                    .locks
                    .extend((0..count).filter_map(|_| idle.pop_first()));
            }
            let Some(highest) = chunk.locks.iter().map(|(_, (_, token))| *token).max() else {
                return Ok(());
            };
            let deleted = self.delete_locks(&chunk.locks, highest).await;
            if !deleted.as_ref().is_err_and(|error| error.is_transient()) {
                chunk.locks.clear();
            }
            deleted?;
        }
    }

    async fn delete_locks(&self, locks: &[(Name, (Version, i64))], highest: i64) -> Result<()> {
        // First, so that the next document of each lock starts above its tokens.
        self.raise(0, highest).await?;
        let mut deletions = Vec::new();
        for (name, (version, _)) in locks {
            locked(&self.locks).forget(name);
            deletions.push(async move { self.delete(&Key::lock(name), version).await });
        }
        self.each(deletions).await.map(drop)
    }

    /// Starts a scan in the background if one may be due. The receiver ends when the scan does.
    pub(super) fn start_sweep(self: &Arc<Self>) -> Option<oneshot::Receiver<()>> {
        let mut sweeps = locked(&self.sweeps);
        let last = sweeps.scan.as_ref();
        if last.is_some_and(|(began, _)| began.elapsed() < SCAN_INTERVAL) {
            return None;
        }
        let (engine, (running, ended)) = (self.clone(), oneshot::channel());
        let scan = OwnedTask::spawn(async move {
            // A scan that fails is made up for by the next.
            drop(timeout(SCAN_INTERVAL, engine.scan_if_due()).await);
            drop(running);
        });
        sweeps.scan = Some((Instant::now(), scan));
        Some(ended)
    }

    /// For a process that may be about to exit. Where all are short-lived, no other would scan.
    pub(super) async fn sweep_briefly(self: &Arc<Self>) {
        if let Some(ended) = self.start_sweep() {
            drop(timeout(BRIEFLY, ended).await);
        }
    }

    async fn scan_if_due(&self) -> Result<()> {
        let (key, last) = (Key::sweep(), self.get(&Key::sweep()).await?);
        let times = last.as_ref().and_then(|last| last.times);
        // After the clock is set back there is no telling, so it is due.
        let age = times.and_then(|times| times.read.duration_since(times.written).ok());
        if age.is_some_and(|age| age < SCAN_INTERVAL) {
            return Ok(());
        }
        let version = last.map(|last| last.version);
        let claimed = self.put(&key, &marker("sweep"), version.as_ref()).await?;
        if claimed.is_some() && self.scan_leases().await? && self.properties.conditional_delete {
            self.scan_locks().await?;
        }
        Ok(())
    }

    /// Says whether any lease had ended, without which no lock was left behind.
    async fn scan_leases(&self) -> Result<bool> {
        let (mut found, mut pages) = (false, self.pages(LEASES));
        loop {
            let asked = Instant::now();
            let Some(page) = pages.next().await? else {
                return Ok(found);
            };
            let mut work = Vec::new();
            for (key, document) in page {
                if let Some(id) = key.id()
                    && let Ok(view) = self.view_of(id, document, asked)
                    && let Liveness::Ended(ago) = view.liveness()
                {
                    work.push(self.sweep_lease(id, view, ago));
                }
            }
            found |= !work.is_empty();
            self.each(work).await?;
        }
    }

    async fn sweep_lease(&self, id: Id, view: View, ago: Duration) -> Result<()> {
        // Where a renewal could create it again, the mark stays until any such renewal has given up.
        let may_delete = match self.properties.conditional_delete {
            true => ago >= KEPT_AFTER_END,
            false => view.lease.ended_ms.is_some() && view.age >= KEPT_AFTER_END,
        };
        match may_delete {
            true => self.delete(&Key::lease(id), &view.version).await,
            false => self.mark_ended(id, &view).await.map(drop),
        }
    }

    async fn scan_locks(&self) -> Result<()> {
        let mut pages = self.pages(LOCKS);
        while let Some(page) = pages.next().await? {
            let mut work = Vec::new();
            for (key, document) in page {
                if let Ok(stored) = self.decode_lock(&key, document)
                    && (stored.state.record.is_none() || !stored.state.entries.is_empty())
                {
                    work.push(Self::tidy(OpenLock::of(self, stored)));
                }
            }
            self.each(work).await?;
            self.delete_idle_locks(0).await?;
        }
        Ok(())
    }

    async fn tidy(mut lock: OpenLock<'_>) -> Result<()> {
        while let Err(stop) = lock.tidy().await {
            lock.recover(stop).await?;
        }
        Ok(())
    }
}

/// Idle locks that are being deleted. They go back on the list if that is cut short.
struct Chunk<'a> {
    engine: &'a Shared,
    locks: Vec<(Name, (Version, i64))>,
}

impl Drop for Chunk<'_> {
    fn drop(&mut self) {
        let idle = &mut locked(&self.engine.sweeps).idle;
        for (name, noted) in self.locks.drain(..) {
            idle.entry(name).or_insert(noted);
        }
    }
}
