//! Finds an entry's position in its queue, which is ordered by create revision.

use std::time::Duration;

use super::Etcd;
use super::proto::{Op, Pair, Range, Txn};
use super::queue_cache::{QueueCache, QueuedKey};
use super::values::{Entry, EntrySummary};
use crate::name::Name;
use crate::store::{Ahead, EntryKey, Position, Reply, Scope};
use crate::{Mode, Result};

/// The entry that a request is about, as it is stored.
pub(super) struct OwnEntry {
    pub(super) queued: QueuedKey,
    pub(super) entry: Entry,
}

/// A whole queue, read in one step.
pub(super) struct Snapshot {
    /// Oldest first.
    queued_keys: Vec<QueuedKey>,
    pairs: Vec<Pair>,
    delay: Option<Duration>,
}

impl Etcd {
    pub(super) fn queue(&self, name: &Name) -> Range {
        Range::over(self.layout.queues(Scope::Lock(name)))
    }

    pub(super) fn markers(&self, name: &Name) -> Range {
        Range::over(self.layout.markers(Scope::Lock(name)))
    }

    pub(super) async fn snapshot(&self, name: &Name) -> Result<Snapshot> {
        let both = [self.queue(name), self.markers(name)].map(Op::range);
        let answer = self.cluster.call(Txn::when(Vec::new(), both.into()));
        let mut outcomes = answer.await?.into_outcomes();
        let (pairs, markers) = self.expected(outcomes.pairs().zip(outcomes.pairs()))?;
        self.snapshot_of(name, pairs, markers, None).await
    }

    /// Builds a snapshot from a queue's keys. `added` is an entry that the same transaction
    /// created.
    pub(super) async fn snapshot_of(
        &self,
        name: &Name,
        pairs: Vec<Pair>,
        markers: Vec<Pair>,
        added: Option<&QueuedKey>,
    ) -> Result<Snapshot> {
        let mut queued_keys = self.queued_keys(name, &pairs)?;
        queued_keys.extend(added.cloned());
        self.watches
            .with_cache(name, |cache| *cache = QueueCache::of(&queued_keys));
        let delays = self.delays(markers, pairs.iter()).await?;
        Ok(Snapshot {
            queued_keys,
            pairs,
            delay: delays.iter().filter_map(|lost| lost.delay).max(),
        })
    }

    /// The entries among `pairs`, oldest first.
    pub(super) fn queued_keys(&self, name: &Name, pairs: &[Pair]) -> Result<Vec<QueuedKey>> {
        let mut queued_keys = Vec::with_capacity(pairs.len() + 1);
        for pair in pairs {
            let (slot, mode) = match (self.layout.slot_in(name, &pair.key), self.layout.etcdctl) {
                (Some(slot), false) => (
                    slot,
                    self.mode_of(self.decode::<EntrySummary<'_>>(pair)?.mode)?,
                ),
                (None, false) => return Err(self.unreadable(&pair.key)),
                (Some(slot), true) if self.is_entry(pair) => (slot, Mode::Exclusive),
                (_, true) => continue,
            };
            queued_keys.push(QueuedKey {
                created: pair.created,
                slot: slot.into(),
                mode,
            });
        }
        queued_keys.sort_by_key(|queued| queued.created);
        Ok(queued_keys)
    }

    /// Decodes the entry that `key` names. `None` if the stored key holds another grant.
    pub(super) fn own(&self, key: &EntryKey, pair: &Pair) -> Result<Option<OwnEntry>> {
        let entry: Entry = self.decode(pair)?;
        let slot = self.layout.slot_in(&key.name, &pair.key);
        let queued = QueuedKey {
            created: pair.created,
            slot: self.expected(slot)?.into(),
            mode: self.mode_of(&entry.mode)?,
        };
        Ok((entry.grant == key.id.to_string()).then_some(OwnEntry { queued, entry }))
    }

    /// Finds an entry whose slot is not known.
    pub(super) fn find_by_grant(
        &self,
        key: &EntryKey,
        snapshot: &Snapshot,
    ) -> Result<Option<OwnEntry>> {
        let grant = key.id.to_string();
        for pair in &snapshot.pairs {
            if self.decode::<EntrySummary<'_>>(pair)?.grant == grant {
                return self.own(key, pair);
            }
        }
        Ok(None)
    }

    pub(super) fn position_in(
        &self,
        snapshot: &Snapshot,
        own: &OwnEntry,
        floor: i64,
    ) -> Result<Reply> {
        let QueuedKey { created, mode, .. } = own.queued;
        let position = snapshot
            .queued_keys
            .partition_point(|other| other.created < created);
        let (earlier, rest) = snapshot.queued_keys.split_at(position);
        if !rest.contains(&own.queued) {
            return Ok(Reply::Absent);
        }
        let waited_for = earlier
            .iter()
            .rev()
            .filter(|other| mode.waits_for(other.mode));
        let ahead = waited_for.take(mode.capacity()).map(QueuedKey::ahead);
        self.queued_reply(own, ahead.collect(), snapshot.delay, floor)
    }

    pub(super) fn queued_reply(
        &self,
        own: &OwnEntry,
        ahead: Vec<Ahead>,
        delay: Option<Duration>,
        floor: i64,
    ) -> Result<Reply> {
        Ok(Reply::Queued(Position {
            mode: own.queued.mode,
            issued: Some(self.issued(&own.entry, own.queued.created, floor)?),
            ahead,
            delay,
        }))
    }

    pub(super) fn is_entry(&self, pair: &Pair) -> bool {
        self.layout.is_foreign_entry(pair) || self.layout.entry_in(&pair.key).is_some()
    }
}
