//! Turns a batch into few commands: one for its removals, and one for its first tries.

use futures_util::future::{join_all, join3};

use super::records::Write;
use super::{NO_MODES, Redis};
use crate::store::{EntryKey, NewEntry, Reply, Request, in_order};
use crate::{ErrorKind, Result};

/// Requests of one kind, and their positions in the batch.
type Part<T> = (Vec<usize>, Vec<T>);

impl Redis {
    pub(super) async fn apply_batch(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let mut tries: Part<&NewEntry> = Part::default();
        let mut removals: Part<&EntryKey> = Part::default();
        let mut others = Vec::new();
        let (room, mut replies) = (self.check_room(), Vec::with_capacity(batch.len()));
        for (at, request) in batch.iter().enumerate() {
            match request {
                _ if self.layout().check(request.name()).is_err() => others.push(at),
                Request::Add(_) if room.is_err() => {
                    replies.extend(room.clone().err().map(|error| (at, Err(error))));
                }
                Request::Add(new)
                    if tries.1.first().is_none_or(|first| first.lease == new.lease)
                        && self.is_first_try(new) =>
                {
                    tries.extend([(at, new)]);
                }
                Request::Remove(key) if !self.layout().is_cluster() => removals.extend([(at, key)]),
                _ => others.push(at),
            }
        }
        let (answered, taken, removed) = join3(
            self.apply_each(batch, &others),
            unless_empty(&tries.1, self.take_free(&tries.1)),
            unless_empty(&removals.1, self.remove(&removals.1)),
        )
        .await;
        replies.extend(others.into_iter().zip(answered));
        for (positions, together) in [(tries.0, taken), (removals.0, removed)] {
            let answered = match together {
                Ok(answered) => answered.into_iter().map(Ok).collect(),
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    vec![Err(error); positions.len()]
                }
                // A key that the user has no right to fails the whole script.
                Err(_) => self.apply_each(batch, &positions).await,
            };
            replies.extend(positions.into_iter().zip(answered));
        }
        Ok(in_order(replies))
    }

    async fn apply_each(&self, batch: &[Request], positions: &[usize]) -> Vec<Result<Reply>> {
        join_all(positions.iter().map(|&at| self.apply_one(&batch[at]))).await
    }

    async fn apply_one(&self, request: &Request) -> Result<Reply> {
        self.layout().check(request.name())?;
        match request {
            Request::Add(new) => self.add(new).await,
            Request::ReadPosition { key, .. } => self.read_position(key).await,
            Request::Move { key, lease } => self.move_key(key, *lease).await,
            Request::SetDelay { .. } | Request::SetWaited { .. } => Err(self.unsupported(NO_MODES)),
            Request::Remove(key) => Ok(self.remove(&[key]).await?.pop().unwrap_or(Reply::Absent)),
            Request::ReadRecord { name, item } => self.read(name, *item).await,
            Request::WriteRecord {
                key,
                item,
                previous,
                record,
                ..
            } => {
                let write = Write {
                    key,
                    item: *item,
                    previous: previous.as_deref(),
                    record: record.as_deref(),
                };
                self.write(write).await
            }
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
