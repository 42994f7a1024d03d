//! Answers a batch: what is uncontended in one transaction, and the rest side by side.

use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use zookeeper_client::Client;

use super::Zookeeper;
use super::fault::Outcome;
use super::session::{Sent, Session};
use crate::id::Id;
use crate::store::{EntryKey, NewEntry, Numbered, Reply, Request, in_order};
use crate::sync::locked;
use crate::{ErrorKind, Result};

impl Zookeeper {
    pub(super) async fn answer_all(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let (bundles, others) = self.bundle(batch);
        let bundles = bundles.iter().map(|bundle| self.send_bundle(bundle, batch));
        let (bundled, mut replies) =
            try_join(try_join_all(bundles), self.answer_each(others, batch)).await?;
        replies.extend(bundled.into_iter().flatten());
        Ok(in_order(replies))
    }

    pub(super) async fn answer_each(
        &self,
        positions: Vec<usize>,
        batch: &[Request],
    ) -> Result<Vec<Numbered>> {
        let answer = async |at: usize| match self.explained(self.answer(&batch[at]).await) {
            // The batch will be sent again, so the others need not be waited for.
            Err(error) if error.kind() == ErrorKind::Unreachable => Err(error),
            reply => Ok((at, reply)),
        };
        try_join_all(positions.into_iter().map(answer)).await
    }

    /// The session that added an entry, which alone is sure to see it without a barrier.
    pub(super) fn sender(&self, entry: Id) -> Option<(Arc<Session>, Sent)> {
        locked(&self.leases).values().find_map(|session| {
            let sent = locked(&session.entries).get(&entry).cloned()?;
            Some((session.clone(), sent))
        })
    }

    async fn client_for(&self, entry: Id) -> Outcome<(Client, Sent)> {
        if let Some((session, sent)) = self.sender(entry) {
            match session.client(self).await {
                Err(fault) if fault.is_expiry() => {}
                client => return Ok((client?, sent)),
            }
        }
        Ok((self.errands().await?, Sent::default()))
    }

    fn remember(&self, entry: Id, change: impl FnOnce(&mut Sent)) {
        if let Some((session, _)) = self.sender(entry) {
            session.remember(entry, change);
        }
    }

    async fn answer(&self, request: &Request) -> Outcome<Reply> {
        match request {
            Request::Add(entry) => match self.add(entry).await {
                Err(fault) if fault.is_expiry() => Ok(Reply::LeaseEnded),
                reply => reply,
            },
            Request::Look { key, quorum } => self.look(key, *quorum).await,
            Request::Arm { key, delay } => {
                self.remember(key.id, |sent| sent.may_be_armed = true);
                let (client, _) = self.client_for(key.id).await?;
                Ok(Reply::done_if(self.tree(&client).arm(key, *delay).await?))
            }
            Request::Remove(key) => {
                let (client, sent) = self.client_for(key.id).await?;
                let was_there = self.tree(&client).remove(key, sent).await?;
                if let Some((session, _)) = self.sender(key.id) {
                    locked(&session.entries).remove(&key.id);
                }
                Ok(Reply::done_if(was_there))
            }
            Request::Read(name) => {
                let client = self.errands().await?;
                Ok(Reply::Record(self.tree(&client).read_record(name).await?))
            }
            // A transaction cannot compare the token. This relies on the servers dropping an `Add`
            // that arrives on a connection that the session has left.
            Request::Write { key, record, .. } => {
                let (client, sent) = self.client_for(key.id).await?;
                let tree = self.tree(&client);
                let was_there = tree.write_record(key, sent, record.as_deref()).await?;
                Ok(Reply::done_if(was_there))
            }
        }
    }

    async fn add(&self, entry: &NewEntry) -> Outcome<Reply> {
        self.layout.folder(&entry.key.name)?;
        let session = self.lease(entry.lease)?;
        let client = session.client(self).await?;
        let may_be_founder = {
            let mut entries = locked(&session.entries);
            let sent = entries.entry(entry.key.id).or_default();
            sent.is_unclaimed = false;
            sent.may_be_founder
        };
        let Some(found) = self.tree(&client).add(entry, may_be_founder).await? else {
            return Ok(Reply::Absent);
        };
        session.remember(entry.key.id, |sent| {
            sent.node = Some(found.node);
            sent.stands(&found.standing);
        });
        Ok(Reply::Queued(found.standing))
    }

    async fn look(&self, key: &EntryKey, quorum: bool) -> Outcome<Reply> {
        let (client, sent) = self.client_for(key.id).await?;
        let tree = self.tree(&client);
        if quorum || sent.node.is_none() {
            let found = try_join(tree.barrier(), tree.look(key)).await?.1;
            return Ok(found.map_or(Reply::Absent, |found| Reply::Queued(found.standing)));
        }
        let Some(found) = tree.look_again(key, &sent).await? else {
            return Ok(Reply::Absent);
        };
        self.remember(key.id, |sent| sent.stands(&found.standing));
        Ok(Reply::Queued(found.standing))
    }
}
