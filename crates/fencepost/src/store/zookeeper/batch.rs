//! Answers a batch. Uncontended requests share one transaction, and the rest run in parallel.

use std::sync::Arc;

use futures_util::future::{try_join, try_join_all};
use zookeeper_client::Client;

use super::error::{Failure, Outcome};
use super::session::{EntryState, Session};
use super::{NO_DETACHING, Zookeeper};
use crate::id::Id;
use crate::store::{EntryKey, NewEntry, Numbered, Reply, Request, in_order};
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

impl Zookeeper {
    pub(super) async fn answer_all(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let (fast_batches, others) = self.split_off_fast_batches(batch);
        let fast_batches = fast_batches
            .iter()
            .map(|fast_batch| self.send_fast_batch(fast_batch, batch));
        let (fast_replies, mut replies) =
            try_join(try_join_all(fast_batches), self.answer_each(others, batch)).await?;
        replies.extend(fast_replies.into_iter().flatten());
        Ok(in_order(replies))
    }

    pub(super) async fn answer_each(
        &self,
        positions: Vec<usize>,
        batch: &[Request],
    ) -> Result<Vec<Numbered>> {
        let answer = async |at: usize| {
            let outcome = self.answer(&batch[at]).await;
            let is_contended = matches!(outcome, Err(Failure::Contended(_)));
            match self.map_error(outcome) {
                // The connection has failed, so the others need not be waited for.
                Err(error) if error.kind() == ErrorKind::Unreachable && !is_contended => Err(error),
                reply => Ok((at, reply)),
            }
        };
        try_join_all(positions.into_iter().map(answer)).await
    }

    /// The session that added an entry. Only that one is sure to see the entry without a barrier.
    pub(super) fn session_of(&self, entry: Id) -> Option<(Arc<Session>, EntryState)> {
        locked(&self.leases).values().find_map(|session| {
            let state = locked(&session.entries).get(&entry).cloned()?;
            Some((session.clone(), state))
        })
    }

    /// The client of the entry's session, or any other if the entry is not ours or has expired.
    async fn client_for(&self, entry: Id) -> Outcome<(Client, EntryState)> {
        if let Some((session, state)) = self.session_of(entry) {
            match session.client(self).await {
                Err(failure) if failure.is_expiry() => {}
                client => return Ok((client?, state)),
            }
        }
        Ok((self.admin_client().await?, EntryState::default()))
    }

    fn remember(&self, entry: Id, change: impl FnOnce(&mut EntryState)) {
        if let Some((session, _)) = self.session_of(entry) {
            session.remember(entry, change);
        }
    }

    async fn answer(&self, request: &Request) -> Outcome<Reply> {
        match request {
            Request::Add(entry) => match self.add(entry).await {
                Err(failure) if failure.is_expiry() => Ok(Reply::LeaseEnded),
                reply => reply,
            },
            Request::ReadPosition { key, quorum } => self.position(key, *quorum).await,
            Request::SetWaited { key, waited } => {
                let (client, state) = self.client_for(key.id).await?;
                let was_there = self.tree(&client).set_waited(key, state, *waited).await?;
                Ok(Reply::done_if(was_there))
            }
            Request::Move { .. } => Err(Error::new(ErrorKind::Unfit, NO_DETACHING).into()),
            Request::SetDelay { key, delay } => {
                self.remember(key.id, |state| state.may_have_delay = true);
                let (client, _) = self.client_for(key.id).await?;
                Ok(Reply::done_if(
                    self.tree(&client).set_delay(key, *delay).await?,
                ))
            }
            Request::Remove(key) => {
                let (client, state) = self.client_for(key.id).await?;
                let was_there = self.tree(&client).remove(key, state).await?;
                if let Some((session, _)) = self.session_of(key.id) {
                    locked(&session.entries).remove(&key.id);
                }
                Ok(Reply::done_if(was_there))
            }
            Request::ReadRecord { name, item } => {
                let client = self.admin_client().await?;
                Ok(Reply::Record(
                    self.tree(&client).read_record(name, *item).await?,
                ))
            }
            // A transaction cannot compare the token. This relies on the servers dropping an `Add`
            // that arrives on a connection that the session has left.
            Request::WriteRecord {
                key,
                item,
                previous,
                record,
                ..
            } => {
                let (client, state) = self.client_for(key.id).await?;
                let (previous, record) = (previous.as_deref(), record.as_deref());
                let tree = self.tree(&client);
                tree.write_record(key, state, *item, previous, record).await
            }
        }
    }

    async fn add(&self, entry: &NewEntry) -> Outcome<Reply> {
        self.layout.folder(&entry.key.name)?;
        let session = self.lease(entry.lease)?;
        let client = session.client(self).await?;
        let may_be_first = {
            let mut entries = locked(&session.entries);
            let state = entries.entry(entry.key.id).or_default();
            state.is_unclaimed = false;
            state.may_be_first
        };
        let Some(found) = self.tree(&client).add(entry, may_be_first).await? else {
            return Ok(Reply::Absent);
        };
        session.remember(entry.key.id, |state| {
            state.node = Some(found.node);
            state.note_position(&found.position);
        });
        Ok(Reply::Queued(found.position))
    }

    async fn position(&self, key: &EntryKey, quorum: bool) -> Outcome<Reply> {
        let (client, state) = self.client_for(key.id).await?;
        let tree = self.tree(&client);
        if quorum || state.node.is_none() {
            let found = try_join(tree.barrier(), tree.read_queue(key)).await?.1;
            return Ok(found.map_or(Reply::Absent, |found| Reply::Queued(found.position)));
        }
        let Some(found) = tree.read_position(key, &state).await? else {
            return Ok(Reply::Absent);
        };
        self.remember(key.id, |state| state.note_position(&found.position));
        Ok(Reply::Queued(found.position))
    }
}
