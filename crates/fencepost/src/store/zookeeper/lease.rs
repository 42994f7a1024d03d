//! Leases, which are sessions: how long one is sure to last, and its renewal.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;
use zookeeper_client as zk;

use super::Zookeeper;
use super::error::Outcome;
use super::servers::SHORTEST_SESSION;
use super::session::Session;
use super::tree::Op;
use crate::id::Id;
use crate::store::EntryKey;
use crate::sync::locked;
use fencepost_core::runtime::since_boot;

impl Zookeeper {
    /// The session timeout that the servers grant when asked for this one.
    pub(super) async fn negotiate(&self, requested: Duration) -> Outcome<Duration> {
        Ok(self
            .open_session(requested, None)
            .await?
            .client
            .session_timeout())
    }

    /// An upper bound on an ensemble's tick: half its shortest session.
    async fn tick(&self) -> Outcome<Duration> {
        let measure = || async { Ok(self.negotiate(SHORTEST_SESSION).await? / 2) };
        self.tick.get_or_try_init(measure).await.copied()
    }

    /// What a new lease takes off its session's timeout: one tick, or nothing if standalone.
    pub(super) async fn margin(&self) -> Outcome<Duration> {
        let measure = || async { self.tree(&self.admin_client().await?).is_standalone().await };
        let is_standalone = *self.is_standalone.get_or_try_init(measure).await?;
        // This frees a connection for the lease, in case the server has none to spare.
        self.admin.release();
        match is_standalone && !self.tick.initialized() {
            true => Ok(Duration::ZERO),
            false => self.tick().await,
        }
    }

    pub(super) fn lease(&self, lease: Id) -> Outcome<Arc<Session>> {
        let session = locked(&self.leases).get(&lease).cloned();
        Ok(session.ok_or(zk::Error::SessionExpired)?)
    }

    /// Renews a lease with a write that a quorum logs, and returns the entries on its session.
    pub(super) async fn renew_session(
        &self,
        lease: Id,
        known: &[EntryKey],
    ) -> Outcome<Vec<EntryKey>> {
        let (called, session) = (since_boot(), self.lease(lease)?);
        let client = session.client(self).await?;
        session.heartbeat.until_reported(&client, called).await?;
        let tree = self.tree(&client);
        let listing = async { Ok(client.list_ephemerals("/").await?) };
        let commit = async {
            if session.heartbeat.tick.is_zero() {
                if tree.is_standalone().await? {
                    return Ok(());
                }
                // The server has joined an ensemble, and this lease has no margin for that.
                session
                    .heartbeat
                    .report_now(&client, self.tick().await?)
                    .await?;
            }
            tree.barrier().await
        };
        let ((), paths) = try_join(commit, listing).await?;
        self.admin.release();
        let present = Vec::from_iter(paths.iter().filter_map(|path| self.layout.entry_at(path)));

        // A claim outlasts its entry if that was revoked and its owner's removal failed.
        let wanted: HashSet<Id> = present.iter().chain(known).map(|key| key.id).collect();
        let claims = self.layout.claims() + "/";
        let claim_id = |path: &String| Id::parse(path.strip_prefix(&claims)?);
        let is_stray = |path: &&String| claim_id(path).is_some_and(|id| !wanted.contains(&id));
        if let Some(stray) = paths.iter().find(is_stray) {
            tree.commit(&[Op::Delete(stray)]).await?;
        }
        Ok(present)
    }
}
