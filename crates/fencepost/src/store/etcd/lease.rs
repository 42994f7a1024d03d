//! Leases, which are etcd's own.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::try_join_all;

use super::Etcd;
use super::batch::MAX_OPERATIONS;
use super::error::Reason;
use super::proto::{KeepAlive, LeaseGrant, LeaseRevoke, Op, Pair, Range, TimeToLive, Txn};
use crate::id::Id;
use crate::store::EntryKey;
use crate::{Error, ErrorKind, Result};

/// How many leases a listing asks about at once.
const TIMED_AT_ONCE: usize = 64;

/// etcd's number for a lease. The client picks it, so that a grant can be repeated.
pub(super) fn number(lease: Id) -> i64 {
    let bits = u128::from_str_radix(&lease.to_string(), 16).expect("an id is 32 hex digits");
    ((bits >> 65) as i64).max(1)
}

impl Etcd {
    /// Rounds up to whole seconds; the server may raise that to its minimum.
    pub(super) async fn grant(&self, id: i64, ttl: Duration) -> Result<Duration> {
        let seconds = ttl.as_nanos().div_ceil(1_000_000_000) as i64;
        let granted = match self.cluster.call(LeaseGrant { id, seconds }).await {
            Err(failure) if failure.reason == Reason::LeaseExists => {
                let details = self.cluster.call(TimeToLive {
                    id,
                    with_keys: false,
                });
                details.await?.seconds_granted
            }
            answer => answer?.seconds,
        };
        match u32::try_from(granted) {
            Ok(granted @ 1..) => Ok(Duration::from_secs(granted.into())),
            _ => Err(self.try_again("the lease ended as it was opened")),
        }
    }

    pub(super) async fn keep_alive(&self, id: i64) -> Result<Option<Vec<EntryKey>>> {
        let member = self.cluster.connection().await?;
        let renewed = member.call(KeepAlive { id }).await?;
        // The leader answers a keep-alive without asking a quorum, and may already be deposed. If a
        // quorum read then shows the same term, any later leader takes over after this call began,
        // and restarts the lease in full.
        let confirmed = member.call(Range::one(self.layout.meta())).await?;
        if confirmed.header.term != renewed.header.term {
            return Err(self.try_again("the leader changed during a renewal"));
        }
        if renewed.seconds <= 0 {
            return Ok(None);
        }
        // This comes after the quorum read, so that the member has every acknowledged entry.
        let details = member
            .call(TimeToLive {
                id,
                with_keys: true,
            })
            .await?;
        if details.seconds_granted <= 0 {
            return Ok(None);
        }
        let assignees = self.slots.assignees(id);
        let slots = details
            .keys
            .iter()
            .filter_map(|key| self.layout.entry_in(key));
        let (reused, mut entries): (Vec<_>, Vec<_>) =
            slots.partition(|slot| assignees.contains_key(&slot.id));
        let chunks = reused.chunks(MAX_OPERATIONS);
        let reads = Vec::from_iter(chunks.map(|slots| self.assignees_present(slots, &assignees)));
        entries.extend(try_join_all(reads).await?.into_iter().flatten());
        Ok(Some(entries))
    }

    /// Reads reused keys, and returns the entries that are really in them.
    ///
    /// A restore can bring back a key's earlier entry. That one is returned under the slot's id,
    /// which no caller owns, so that it is removed as a stray.
    async fn assignees_present(
        &self,
        slots: &[EntryKey],
        assignees: &HashMap<Id, Id>,
    ) -> Result<Vec<EntryKey>> {
        let gets = slots.iter().map(|slot| Op::get(self.layout.entry(slot)));
        let txn = Txn::when(Vec::new(), gets.collect());
        let mut outcomes = self.cluster.call(txn).await?.into_outcomes();
        let mut present = Vec::new();
        for slot in slots {
            let assignee = EntryKey {
                name: slot.name.clone(),
                id: assignees[&slot.id],
            };
            let is_assignee = |pair: &Pair| matches!(self.own(&assignee, pair), Ok(Some(_)));
            match self.expected(outcomes.pairs())?.first() {
                Some(pair) if is_assignee(pair) => present.push(assignee),
                Some(_) if self.slots.unassign(slot.id, assignee.id) => present.push(slot.clone()),
                _ => {}
            }
        }
        Ok(present)
    }

    /// What is left of each lease, rounded down to whole seconds.
    pub(super) async fn time_left(&self, leases: HashSet<i64>) -> Result<HashMap<i64, Duration>> {
        let mut time_left = HashMap::new();
        for chunk in Vec::from_iter(leases).chunks(TIMED_AT_ONCE) {
            let calls = Vec::from_iter(chunk.iter().map(|&id| self.left_of(id)));
            let answers = try_join_all(calls).await?;
            time_left.extend(chunk.iter().copied().zip(answers));
        }
        Ok(time_left)
    }

    pub(super) async fn left_of(&self, id: i64) -> Result<Duration> {
        let with_keys = false;
        let details = self.cluster.call(TimeToLive { id, with_keys }).await?;
        Ok(Duration::from_secs(
            details.seconds_left.try_into().unwrap_or(0),
        ))
    }

    pub(super) async fn end_lease(&self, id: i64) -> Result<()> {
        match self.cluster.call(LeaseRevoke { id }).await {
            Err(failure) if failure.reason != Reason::LeaseMissing => Err(failure.error),
            _ => Ok(()),
        }
    }

    fn try_again(&self, cause: &str) -> Error {
        Error::new(ErrorKind::Unreachable, format_args!("{self}: {cause}"))
    }
}
