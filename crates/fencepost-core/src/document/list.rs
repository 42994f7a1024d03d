//! Listing and revoking entries.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::engine::Shared;
use super::format::{Entry, Lease, Lock, Revoked, parse_handle};
use super::key::LOCKS;
use super::liveness::{Liveness, View};
use super::lock::OpenLock;
use crate::backend::{Listed, Owner, Scope};
use crate::id::Id;
use crate::name::Name;
use crate::{Result, Token};

impl Shared {
    /// It writes nothing, so it needs only the right to read.
    pub(super) async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let mut locks = match scope {
            Scope::Lock(name) => vec![OpenLock::read(self, name).await?.state],
            Scope::Prefix(prefix) => self.locks_in_use(prefix).await?,
        };
        let views = loop {
            let views = self.leases_of(&locks).await?;
            let mut checks = Vec::new();
            for lock in &locks {
                let has_ended =
                    |entry: &&Entry| !Liveness::of_lease(views[&entry.lease].as_ref()).is_live();
                let ended: Vec<&Entry> = lock.entries.iter().filter(has_ended).collect();
                checks.push(async move { self.has_moved(&lock.name, &ended).await });
            }
            let newer = self.each(checks).await?;
            if newer.iter().all(Option::is_none) {
                break views;
            }
            let pairs = newer.into_iter().zip(locks);
            locks = pairs.map(|(newer, lock)| newer.unwrap_or(lock)).collect();
        };
        let (mut listing, now) = (Vec::new(), self.time_of_day());
        for lock in &locks {
            let delaying = |entry: &Entry, left: Duration| Listed {
                delay: Some(left),
                value: None,
                ..listed(&lock.name, entry, now)
            };
            let delays = lock.delays.iter();
            listing.extend(delays.map(|delay| delaying(&delay.entry, delay.left)));
            for entry in &lock.entries {
                match Liveness::of_entry(entry, views[&entry.lease].as_ref()) {
                    Liveness::Live(left) => listing.push(Listed {
                        lease_left: Some(left),
                        ..listed(&lock.name, entry, now)
                    }),
                    Liveness::Ended(ago) => {
                        let left = Duration::from_millis(entry.delay_ms).saturating_sub(ago);
                        listing.extend((!left.is_zero()).then(|| delaying(entry, left)));
                    }
                }
            }
        }
        Ok(listing)
    }

    /// An entry whose lease has ended may have been detached from it since the lock was read. If
    /// any of these was, this returns the lock as it is now.
    pub(super) async fn has_moved(
        &self,
        name: &Name,
        ended: &[&Entry],
    ) -> Result<Option<Arc<Lock>>> {
        if ended.is_empty() {
            return Ok(None);
        }
        let now = OpenLock::read(self, name).await?.state;
        let leases: HashMap<Id, Id> = now.entries.iter().map(|one| (one.id, one.lease)).collect();
        let moved = |one: &&Entry| leases.get(&one.id).is_some_and(|lease| *lease != one.lease);
        Ok(ended.iter().any(moved).then_some(now))
    }

    async fn locks_in_use(&self, prefix: &str) -> Result<Vec<Arc<Lock>>> {
        let (mut locks, mut pages) = (Vec::new(), self.pages(LOCKS));
        while let Some(page) = pages.next().await? {
            for (key, document) in page {
                let lock = self.decode_lock(&key, document)?.state;
                let is_in_use = !lock.entries.is_empty() || !lock.delays.is_empty();
                if is_in_use && lock.name.as_str().starts_with(prefix) {
                    locks.push(lock);
                }
            }
        }
        Ok(locks)
    }

    /// Only the leases of first entries are always read, so that observing a long queue is cheap.
    async fn leases_of(&self, locks: &[Arc<Lock>]) -> Result<HashMap<Id, Option<View>>> {
        let (mut views, mut reads) = (HashMap::new(), Vec::new());
        for (is_first, count) in [(true, 1), (false, usize::MAX)] {
            for lock in locks {
                for entry in lock.entries.iter().take(count) {
                    let id = entry.lease;
                    if views.insert(id, None).is_none() {
                        reads.push(async move {
                            Ok(match is_first {
                                true => (id, self.read_lease(id).await?),
                                false => (id, self.recent_lease(id).await?),
                            })
                        });
                    }
                }
            }
        }
        views.extend(self.each(reads).await?);
        Ok(views)
    }

    /// The lease is told first. If this process dies after that, the holder still learns of it, and
    /// whoever reads the lease removes the entry.
    pub(super) async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        let mut lock = OpenLock::read(self, name).await?;
        let Some((wanted, at)) =
            parse_handle(handle).and_then(|wanted| Some((wanted, find(&lock.state, wanted)?)))
        else {
            return Ok(false);
        };
        let ended = self.revoke_on_lease(&lock.state.entries[at]).await?;
        while let Some(at) = find(&lock.state, wanted) {
            lock.change().end_entry(at, ended.unwrap_or_default());
            if let Err(stop) = lock.commit().await {
                lock.recover(stop).await?;
            }
        }
        Ok(ended.is_none())
    }

    /// If the entry had ended already, returns how long ago.
    async fn revoke_on_lease(&self, entry: &Entry) -> Result<Option<Duration>> {
        loop {
            let view = self.read_lease(entry.lease).await?;
            match (Liveness::of_entry(entry, view.as_ref()), view) {
                (Liveness::Live(_), Some(view)) => {
                    let mut lease = Lease::clone(&view.lease);
                    lease.revoked.push(Revoked(entry.id));
                    if self.replace_lease(entry.lease, &view, lease).await? {
                        return Ok(None);
                    }
                }
                _ => {
                    let view = self.end_if_run_out(entry.lease).await?;
                    if let Liveness::Ended(ago) = Liveness::of_entry(entry, view.as_ref()) {
                        return Ok(Some(ago));
                    }
                }
            }
        }
    }
}

fn find(lock: &Lock, (token, id): (Token, Id)) -> Option<usize> {
    lock.find(id).filter(|&at| lock.entries[at].token == token)
}

fn listed(name: &Name, entry: &Entry, now: u64) -> Listed {
    Listed {
        name: name.clone(),
        handle: entry.handle(),
        mode: entry.mode,
        token: Some(entry.token),
        owner: Some(Owner {
            host: entry.host.clone(),
            pid: entry.pid,
        }),
        value: entry.value.as_deref().map(Arc::from),
        age: Some(Duration::from_millis(now.saturating_sub(entry.added))),
        waited: Duration::from_millis(entry.waited_ms),
        lease_left: None,
        delay: None,
        foreign: false,
    }
}
