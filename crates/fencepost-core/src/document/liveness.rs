//! Whether an entry is still alive, and the ending of leases that have run out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

use super::engine::Shared;
use super::format::{Entry, Lease, Revoked, millis};
use super::meta::SHORT_PAUSE;
use super::recent::Recent;
use super::{Document, Key, Version};
use crate::Result;
use crate::backend::EntryKey;
use crate::id::Id;
use crate::name::Name;
use crate::runtime::locked;

/// A lease that had time left is not read again for this long. It may have been closed meanwhile.
const VIEW_LIFE: Duration = Duration::from_secs(5);

/// A lease as it was read.
#[derive(Clone)]
pub(super) struct View {
    pub(super) lease: Arc<Lease>,
    pub(super) version: Version,
    /// The least time since this version was written, as of `read_at`.
    pub(super) age: Duration,
    first_seen: Instant,
    read_at: Instant,
    /// `read_at`, by the server's clock.
    server_read_at: Option<SystemTime>,
}

impl View {
    pub(super) fn liveness(&self) -> Liveness {
        let ttl = Duration::from_millis(self.lease.ttl_ms);
        match self.lease.ended_ms {
            Some(before) => Liveness::Ended(self.age.saturating_add(Duration::from_millis(before))),
            None if self.age >= ttl => Liveness::Ended(self.age - ttl),
            None => Liveness::Live((ttl - self.age).saturating_sub(self.read_at.elapsed())),
        }
    }

    /// Whether any entry on it has ended without a release.
    pub(super) fn has_lost_entries(&self) -> bool {
        !self.liveness().is_live() || !self.lease.revoked.is_empty()
    }

    /// Whether it cannot have run out since it was read, by our clock or by the server's.
    fn has_time(&self, server_time: Option<SystemTime>) -> bool {
        let readings = server_time.zip(self.server_read_at);
        let since = readings.and_then(|(now, then)| now.duration_since(then).ok());
        let age = self.age.saturating_add(since.unwrap_or_default());
        age < Duration::from_millis(self.lease.ttl_ms)
            && matches!(self.liveness(), Liveness::Live(left) if !left.is_zero())
    }
}

pub(super) struct Views(Recent<Id, View>);

impl Default for Views {
    fn default() -> Self {
        Self(Recent::new(4096))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Liveness {
    /// With the time until it runs out.
    Live(Duration),
    /// With the least time since it did.
    Ended(Duration),
}

impl Liveness {
    /// A lease with entries is deleted only after the longest lock-delay.
    const MISSING: Self = Self::Ended(Duration::MAX);

    pub(super) fn is_live(self) -> bool {
        matches!(self, Self::Live(_))
    }

    pub(super) fn of_lease(view: Option<&View>) -> Self {
        view.map_or(Self::MISSING, View::liveness)
    }

    pub(super) fn of_entry(entry: &Entry, view: Option<&View>) -> Self {
        let is_revoked = view.is_some_and(|view| view.lease.revoked.contains(&Revoked(entry.id)));
        match Self::of_lease(view) {
            Self::Live(_) if is_revoked => Self::Ended(Duration::ZERO),
            liveness => liveness,
        }
    }
}

impl Shared {
    pub(super) async fn read_lease(&self, id: Id) -> Result<Option<View>> {
        let asked = Instant::now();
        let document = self.get(&Key::lease(id)).await?;
        document
            .map(|document| self.view_of(id, document, asked))
            .transpose()
    }

    /// The age is by the server's clock or by ours, whichever proves more. Ours counts from the
    /// reply that first had this version to the request that still found it.
    pub(super) fn view_of(&self, id: Id, document: Document, asked: Instant) -> Result<View> {
        let lease = Arc::new(self.decode(&Key::lease(id), &document)?);
        let (read_at, mut views) = (Instant::now(), locked(&self.views));
        let earlier = views.0.get(&id);
        let unchanged = earlier.filter(|earlier| earlier.version == document.version);
        let first_seen = unchanged.map_or(read_at, |earlier| earlier.first_seen);
        let by_server = self.age(&document).unwrap_or_default();
        let view = View {
            lease,
            version: document.version,
            age: by_server.max(asked.saturating_duration_since(first_seen)),
            first_seen,
            read_at,
            server_read_at: document.times.map(|times| times.read),
        };
        views.0.insert(id, view.clone(), 1);
        Ok(view)
    }

    /// Like [`read_lease`](Self::read_lease), but with no request if it was just seen to be live.
    pub(super) async fn recent_lease(&self, id: Id) -> Result<Option<View>> {
        let known = locked(&self.views).0.get(&id).cloned();
        let now = *locked(&self.server_time);
        match known.filter(|view| view.read_at.elapsed() < VIEW_LIFE && view.has_time(now)) {
            Some(view) => Ok(Some(view)),
            None => self.read_lease(id).await,
        }
    }

    /// Marks the lease as ended if it has run out. A renewal replaces the same version, so only one
    /// of the two succeeds.
    pub(super) async fn end_if_run_out(&self, id: Id) -> Result<Option<View>> {
        let mut view = self.recent_lease(id).await?;
        while let Some(found) = &view
            && !found.liveness().is_live()
            && !self.mark_ended(id, found).await?
        {
            view = self.read_lease(id).await?;
        }
        Ok(view)
    }

    /// False if the lease has changed since `view`.
    pub(super) async fn mark_ended(&self, id: Id, view: &View) -> Result<bool> {
        if view.lease.ended_ms.is_some() {
            return Ok(true);
        }
        let ended = Lease {
            ended_ms: Some(millis(view.age).saturating_sub(view.lease.ttl_ms)),
            ..Lease::clone(&view.lease)
        };
        self.replace_lease(id, view, ended).await
    }

    /// False, after a pause, if the lease has changed since `view`.
    pub(super) async fn replace_lease(&self, id: Id, view: &View, mut new: Lease) -> Result<bool> {
        let written = self.write_lease(id, &mut new, Some(&view.version)).await?;
        locked(&self.views).0.remove(&id);
        if written.is_none() {
            sleep(self.jitter(SHORT_PAUSE)).await;
        }
        Ok(written.is_some())
    }

    /// What this process knows without asking, if the entry is on a lease of its own.
    fn own_liveness(&self, name: &Name, entry: &Entry) -> Option<Liveness> {
        let mut owned = self.owned();
        let lease = owned.lease(entry.lease)?;
        let left = lease.safe_until.saturating_duration_since(Instant::now());
        let key = EntryKey {
            name: name.clone(),
            id: entry.id,
        };
        if !lease.has(&key) {
            // It was released, and a store that went backwards has brought it back.
            Some(Liveness::MISSING)
        } else if lease.is_revoked(entry.id) {
            Some(Liveness::Ended(Duration::ZERO))
        } else {
            (!left.is_zero()).then_some(Liveness::Live(left))
        }
    }

    pub(super) async fn is_open(&self, lease: Id) -> Result<bool> {
        let safe_until = self.owned().lease(lease).map(|own| own.safe_until);
        if safe_until.is_some_and(|end| end > Instant::now()) {
            return Ok(true);
        }
        Ok(Liveness::of_lease(self.read_lease(lease).await?.as_ref()).is_live())
    }

    /// For an entry that is not in its lock's document: whether an earlier attempt added it, and it
    /// was revoked. Added again, it would count as live here and as ended everywhere else.
    pub(super) async fn was_revoked(&self, lease: Id, key: &EntryKey) -> Result<bool> {
        if !self.owned().is_unconfirmed(key) {
            return Ok(false);
        }
        let view = self.read_lease(lease).await?;
        Ok(view.is_some_and(|view| view.lease.revoked.contains(&Revoked(key.id))))
    }

    /// It writes nothing, so the answer is no ground for removing the entry.
    pub(super) async fn is_live(&self, name: &Name, entry: &Entry, quorum: bool) -> Result<bool> {
        if !quorum && let Some(liveness) = self.own_liveness(name, entry) {
            return Ok(liveness.is_live());
        }
        let view = self.read_lease(entry.lease).await?;
        Ok(Liveness::of_entry(entry, view.as_ref()).is_live())
    }

    /// An entry for which this says `Ended` never comes back to life, so it may be removed.
    pub(super) async fn settle(&self, name: &Name, entries: &[&Entry]) -> Result<Vec<Liveness>> {
        let (mut own, mut reads, mut places) = (Vec::new(), Vec::new(), HashMap::new());
        for entry in entries {
            let known = self.own_liveness(name, entry);
            if known.is_none() && !places.contains_key(&entry.lease) {
                places.insert(entry.lease, reads.len());
                reads.push(self.end_if_run_out(entry.lease));
            }
            own.push(known);
        }
        let views = self.each(reads).await?;
        let by_lease =
            |entry: &Entry| Liveness::of_entry(entry, views[places[&entry.lease]].as_ref());
        let pairs = entries.iter().zip(own);
        Ok(pairs
            .map(|(entry, known)| known.unwrap_or_else(|| by_lease(entry)))
            .collect())
    }
}
