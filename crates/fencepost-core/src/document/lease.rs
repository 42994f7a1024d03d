//! Opens, renews and closes leases.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep, timeout};

use super::engine::Shared;
use super::format::{Lease, encode, millis_up};
use super::liveness::Liveness;
use super::lock::{OpenLock, Step};
use super::meta::SHORT_PAUSE;
use super::sweep::KEPT_AFTER_END;
use super::{Content, Key, Version};
use crate::Result;
use crate::backend::{ATTEMPT_LIMIT, EntryKey, no_answer};
use crate::id::Id;
use crate::name::Name;
use crate::runtime::OwnedTask;

impl Shared {
    pub(super) async fn write_lease(
        &self,
        id: Id,
        lease: &mut Lease,
        expected: Option<&Version>,
    ) -> Result<Option<Version>> {
        lease.nonce = Id::random();
        let content = Content {
            body: &encode(lease),
            lock: None,
            holder: lease.ended_ms.is_none().then_some(lease.owner.as_str()),
        };
        self.put_content(&Key::lease(id), content, expected).await
    }

    pub(super) async fn open_lease(&self, id: Id, ttl: Duration) -> Result<()> {
        let host = rustix::system::uname();
        let mut lease = Lease {
            ttl_ms: millis_up(ttl),
            renewals: 0,
            ended_ms: None,
            revoked: Vec::new(),
            owner: format!(
                "{}:{}",
                host.nodename().to_string_lossy(),
                std::process::id()
            ),
            nonce: id,
        };
        self.owned().open(id, lease.clone(), Instant::now() + ttl);
        loop {
            let version = self.write_lease(id, &mut lease, None).await?;
            // An earlier attempt may have created it.
            if version.is_some() || self.read_lease(id).await?.is_some() {
                if let Some(own) = self.owned().lease(id) {
                    own.version = version;
                }
                return Ok(());
            }
            sleep(self.jitter(SHORT_PAUSE)).await;
        }
    }

    pub(super) async fn renew(self: &Arc<Self>, id: Id) -> Result<Option<Vec<EntryKey>>> {
        let began = Instant::now();
        let renewed = self.write_renewal(id).await?;
        let mut owned = self.owned();
        let Some(own) = owned.lease(id) else {
            return Ok(None);
        };
        let Some((lease, version)) = renewed else {
            own.safe_until = began;
            return Ok(None);
        };
        own.safe_until = began + Duration::from_millis(lease.ttl_ms);
        (own.document, own.version) = (lease, Some(version));
        let present = own.keys().filter(|key| !own.is_revoked(key.id)).collect();
        if !own.audit.as_ref().is_some_and(OwnedTask::is_running) {
            let audit = self.clone().audit(id, own.next_audit());
            own.audit = Some(OwnedTask::spawn(audit));
        }
        drop(owned);
        self.start_sweep();
        Ok(Some(present))
    }

    async fn write_renewal(&self, id: Id) -> Result<Option<(Lease, Version)>> {
        loop {
            let own = self
                .owned()
                .lease(id)
                .map(|own| (own.document.clone(), own.version.take()));
            let Some((written, version)) = own else {
                return Ok(None);
            };
            let asked = Instant::now();
            // Where a write can bring a missing lease back, the lease is read first.
            let (mut lease, version) = match version.filter(|_| self.properties.conditional_delete)
            {
                Some(version) => (written, version),
                None => match self.read_lease(id).await? {
                    // With fewer renewals the store has gone backwards, and entries may be missing.
                    Some(view) if view.lease.renewals >= written.renewals => {
                        (Lease::clone(&view.lease), view.version)
                    }
                    _ => return Ok(None),
                },
            };
            if lease.ended_ms.is_some() {
                return Ok(None);
            }
            lease.renewals += 1;
            self.prune_revoked(id, &mut lease);
            if let Some(version) = self.write_lease(id, &mut lease, Some(&version)).await? {
                // By now it could have been ended and deleted, so that this write created it.
                if asked.elapsed() >= KEPT_AFTER_END / 2 {
                    return Err(no_answer(&self.store, asked.elapsed()));
                }
                return Ok(Some((lease, version)));
            }
        }
    }

    /// A revocation stays on the lease until its entry is known to be gone.
    fn prune_revoked(&self, id: Id, lease: &mut Lease) {
        if !lease.revoked.is_empty()
            && let Some(own) = self.owned().lease(id)
        {
            let present: HashSet<Id> = own.keys().map(|key| key.id).collect();
            lease.revoked.retain(|entry| present.contains(&entry.0));
        }
    }

    /// Compares some locks with what this process believes. That finishes revocations, and finds
    /// entries that a failover or a hand has removed or brought back. The next renewal reports them.
    async fn audit(self: Arc<Self>, lease: Id, names: Vec<Name>) {
        for some in names.chunks(self.properties.concurrency) {
            let mut audits = Vec::new();
            for name in some {
                audits.push(timeout(ATTEMPT_LIMIT, self.audit_lock(lease, name)));
            }
            join_all(audits).await;
        }
    }

    async fn audit_lock(&self, lease: Id, name: &Name) -> Result<()> {
        let confirmed = self.owned().lease(lease).map(|own| own.confirmed(name));
        let mut lock = OpenLock::read(self, name).await?;
        loop {
            let entries = lock.state.entries.iter().enumerate();
            let own = entries.filter(|(_, entry)| entry.lease == lease);
            let own: Vec<usize> = own.map(|(at, _)| at).collect();
            match lock.drop_ended(&own).await {
                Ok(_) => break,
                Err(stop) => lock.recover(stop).await?,
            }
        }
        let present: HashSet<Id> = lock.state.entries.iter().map(|entry| entry.id).collect();
        for id in confirmed.into_iter().flatten() {
            if !present.contains(&id) {
                let name = name.clone();
                self.owned().forget(&EntryKey { name, id }, None);
            }
        }
        Ok(())
    }

    pub(super) async fn close_lease(self: &Arc<Self>, id: Id) -> Result<()> {
        // `None` for the lease of a detached grant, whose entry this process does not track.
        let has_entries = self.owned().lease(id).map(|own| {
            own.safe_until = own.safe_until.min(Instant::now());
            own.audit = None;
            !own.is_empty()
        });
        let close = async {
            if has_entries == Some(true) {
                // It stays for now, so that whoever finds its entries knows when they ended.
                while let Some(view) = self.read_lease(id).await?
                    && !self.mark_ended(id, &view).await?
                {}
            }
            // If this is cut short, the lease that is left tells a later sweep to look for locks.
            let (view, swept) = join(self.read_lease(id), self.delete_idle_locks(0)).await;
            match (view?, swept) {
                (_, Err(error)) if error.is_transient() => Err(error),
                // The grant was not released, and its lock-delay is timed by this document.
                (Some(view), _) if has_entries.is_none() && view.has_lost_entries() => {
                    self.mark_ended(id, &view).await.map(drop)
                }
                (Some(view), _) if has_entries != Some(true) => {
                    self.delete(&Key::lease(id), &view.version).await
                }
                _ => Ok(()),
            }
        };
        join(close, self.sweep_briefly()).await.0?;
        self.owned().forget_lease(id);
        Ok(())
    }

    pub(super) async fn renew_detached(&self, id: Id, key: &EntryKey) -> Result<bool> {
        while let Some(view) = self.read_lease(id).await? {
            let mut renewed = Lease::clone(&view.lease);
            renewed.renewals += 1;
            let is_through = match view.liveness() {
                Liveness::Live(_) => self.replace_lease(id, &view, renewed).await?,
                Liveness::Ended(_) => self.mark_ended(id, &view).await?,
            };
            if is_through {
                break;
            }
        }
        let mut lock = OpenLock::read(self, &key.name).await?;
        loop {
            match lock.keep(key.id, id).await {
                Ok(is_there) => return Ok(is_there),
                Err(stop) => lock.recover(stop).await?,
            }
        }
    }
}

impl OpenLock<'_> {
    /// Says whether the entry is alive on this lease, and removes it if it has ended.
    async fn keep(&mut self, entry: Id, lease: Id) -> Step<bool> {
        let found = self.state.find(entry);
        let Some(at) = found.filter(|&at| self.state.entries[at].lease == lease) else {
            return Ok(false);
        };
        self.drop_ended(&[at]).await?;
        // The renewal may have created a lease that had ended. Whoever saw it end must read again.
        if !self.engine.properties.conditional_delete {
            self.commit().await?;
        }
        Ok(true)
    }
}
