//! Changes a stored entry, and serves one that no longer belongs to the process that added it.
//!
//! Putting a key on another lease keeps its create revision, and so its token and its place. Other
//! processes do not know which key a grant has, so they look for its id in the values.

use std::time::Duration;

use super::Etcd;
use super::error::Reason;
use super::proto::{Compare, Op, Pair, Range, Txn};
use super::values::{Entry, encode};
use crate::Result;
use crate::store::{EntryKey, Reply};

/// A change to an entry that exists.
#[derive(Clone, Copy)]
pub(super) enum Change {
    Waited(Duration),
    Lease(i64),
}

/// The keys that a removal deletes.
pub(super) struct Removal {
    pub(super) entry: Pair,
    pub(super) marker: Option<Vec<u8>>,
}

impl Etcd {
    /// Writes the entry in `pair` again. The write names the revision that was read, so a late copy
    /// of it can neither undo a later change nor revive the entry.
    pub(super) async fn change(
        &self,
        key: &EntryKey,
        mut pair: Pair,
        change: Change,
    ) -> Result<Reply> {
        loop {
            let mut entry: Entry = self.decode(&pair)?;
            match change {
                Change::Waited(waited) => entry.waited_ms = Some(waited.as_millis() as u64),
                Change::Lease(lease) if lease == pair.lease => break,
                Change::Lease(lease) => (entry.detached, pair.lease) = (true, lease),
            }
            let write = Txn {
                conditions: vec![Compare::modified_at(pair.key.clone(), pair.modified)],
                then: vec![Op::put(pair.key.clone(), encode(&entry), pair.lease)],
                otherwise: vec![Op::get(pair.key)],
            };
            let mut outcomes = match self.cluster.call(write).await {
                Ok(answer) if answer.succeeded => break,
                Ok(answer) => answer.into_outcomes(),
                Err(failure) => {
                    return match (failure.reason, change) {
                        (Reason::LeaseMissing, Change::Lease(_)) => Ok(Reply::LeaseEnded),
                        (Reason::LeaseMissing, Change::Waited(_)) => Ok(Reply::Absent),
                        _ => Err(failure.error),
                    };
                }
            };
            match self.expected(outcomes.pairs())?.pop() {
                Some(newer) if newer.created == pair.created => pair = newer,
                _ => return Ok(Reply::Absent),
            }
        }
        if let Change::Lease(_) = change {
            self.slots.release(key, false);
        }
        Ok(Reply::Done)
    }

    /// The lease's keys tell only slots, so this reads them to find the grant.
    pub(super) async fn keep_detached_alive(&self, lease: i64, key: &EntryKey) -> Result<bool> {
        for slot in self.keep_alive(lease).await?.unwrap_or_default() {
            let found = self
                .cluster
                .call(Range::one(self.layout.entry(&slot)))
                .await?;
            if let Some(pair) = found.pairs.first()
                && slot.name == key.name
                && pair.lease == lease
                && self.own(key, pair)?.is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The keys among which an entry is, if this process has not assigned it one.
    pub(super) fn possible_keys(&self, key: &EntryKey) -> Range {
        match self.layout.etcdctl {
            true => Range::one(self.layout.entry(key)),
            false => self.queue(&key.name),
        }
    }

    /// Finds what `key` names among its [possible keys](Self::possible_keys): a detached grant by its
    /// id, or a stray of this process by its slot.
    pub(super) fn removal(&self, key: &EntryKey, pairs: Vec<Pair>) -> Option<Removal> {
        let (grant, slot) = (key.id.to_string(), self.layout.entry(key));
        pairs.into_iter().find_map(|pair| {
            let marker = match self.decode::<Entry>(&pair) {
                Ok(entry) if entry.detached && entry.grant == grant => {
                    Some(self.layout.marker(&self.layout.entry_in(&pair.key)?))
                }
                // A renewal that was under way as the entry moved takes its slot for a stray.
                Ok(entry) if entry.detached => return None,
                // A stray's marker belongs to an entry that was revoked, and must stay.
                _ if pair.key == slot => None,
                _ => return None,
            };
            Some(Removal {
                entry: pair,
                marker: marker.filter(|_| !self.layout.etcdctl),
            })
        })
    }

    /// Says whether the entry was still there.
    pub(super) async fn remove(&self, Removal { entry, marker }: Removal) -> Result<bool> {
        let same = Compare::created_at(entry.key.clone(), entry.created);
        let deletes = marker.into_iter().chain([entry.key]).map(Op::delete);
        let removal = Txn::when(vec![same], deletes.collect());
        Ok(self.cluster.call(removal).await?.succeeded)
    }
}
