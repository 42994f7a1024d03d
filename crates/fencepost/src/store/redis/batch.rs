//! Turns a batch into few commands: one for its removals, and one for its first tries.

use futures_util::future::{join_all, join3};

use super::{NO_MODES, Redis};
use crate::store::{EntryKey, NewEntry, Reply, Request, in_order};
use crate::{ErrorKind, Result};

/// Requests of one kind, and their places in the batch.
type Part<T> = (Vec<usize>, Vec<T>);

impl Redis {
    pub(super) async fn answer_all(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let mut tries: Part<&NewEntry> = Part::default();
        let mut removals: Part<&EntryKey> = Part::default();
        let mut others = Vec::new();
        for (at, request) in batch.iter().enumerate() {
            match request {
                _ if self.layout().check(request.name()).is_err() => others.push(at),
                Request::Add(new)
                    if tries.1.first().is_none_or(|first| first.lease == new.lease)
                        && self.is_first_try(new) =>
                {
                    tries.extend([(at, new)]);
                }
                Request::Remove(key) => removals.extend([(at, key)]),
                _ => others.push(at),
            }
        }
        let mut replies = Vec::with_capacity(batch.len());
        let (answered, taken, removed) = join3(
            self.answer_each(batch, &others),
            unless_empty(&tries.1, self.take_free(&tries.1)),
            unless_empty(&removals.1, self.remove(&removals.1)),
        )
        .await;
        replies.extend(others.into_iter().zip(answered));
        for (places, together) in [(tries.0, taken), (removals.0, removed)] {
            let answered = match together {
                Ok(answered) => answered.into_iter().map(Ok).collect(),
                Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
                // A key that the user has no right to fails the whole script.
                Err(_) => self.answer_each(batch, &places).await,
            };
            replies.extend(places.into_iter().zip(answered));
        }
        Ok(in_order(replies))
    }

    async fn answer_each(&self, batch: &[Request], places: &[usize]) -> Vec<Result<Reply>> {
        join_all(places.iter().map(|&at| self.answer(&batch[at]))).await
    }

    async fn answer(&self, request: &Request) -> Result<Reply> {
        self.layout().check(request.name())?;
        match request {
            Request::Add(new) => self.add(new).await,
            Request::Look { key, .. } => self.look(key).await,
            Request::Arm { .. } => Err(self.cannot(NO_MODES)),
            Request::Remove(key) => Ok(self.remove(&[key]).await?.pop().unwrap_or(Reply::Absent)),
            Request::Read(name) => self.read(name).await,
            Request::Write { key, record, .. } => self.write(key, record.as_deref()).await,
        }
    }
}

async fn unless_empty<T>(
    requests: &[T],
    replies: impl Future<Output = Result<Vec<Reply>>>,
) -> Result<Vec<Reply>> {
    match requests {
        [] => Ok(Vec::new()),
        _ => replies.await,
    }
}
