//! Renews all keys of a lease with one request to each node, or in a cluster with one for each key.
//!
//! A key counts only if a majority has it. The nodes outside the majority that last confirmed it
//! are asked to set it if it is free there, so that a holder of three nodes in five outlives one of
//! them. That is safe: those nodes are a minority, and until the holder's deadline the confirming
//! majority has kept everyone else out.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::Redis;
use super::quorum::{GRACE, Verdict, Votes};
use super::state::{Entry, Lease};
use crate::Result;
use crate::id::Id;
use crate::store::EntryKey;
use crate::sync::locked;

/// After so many undecided renewals a key is given up, so that the lease's others are kept.
const MOST_UNDECIDED_RENEWALS: u8 = 3;

impl Redis {
    pub(super) async fn renew_keys(
        &self,
        id: Id,
        known: &[EntryKey],
    ) -> Result<Option<Vec<EntryKey>>> {
        let (sent, _renewing) = (Instant::now(), self.begin_renewing());
        let (held, lease, calls) = {
            let mut state = locked(&self.state);
            let Some(lease) = state.leases.get_mut(&id) else {
                return Ok(None);
            };
            lease.renewals_begun += 1;
            let lease = *lease;
            let held = state
                .on(id, known)
                .filter(|entry| entry.confirmed.is_some());
            let held: Vec<_> = held.cloned().collect();
            // Sent under the lock, or it could follow a removal and set the key again.
            let parts = self.layout().per_command(&held).into_iter();
            let calls: Vec<_> = parts.map(|it| self.send_renewal(it, lease.ttl)).collect();
            (held, lease, calls)
        };
        let parts = self.layout().per_command(&held).into_iter().zip(calls);
        let counts = parts.map(|(part, calls)| self.count_renewal(part, lease.ttl, calls));
        let verdicts = combine(join_all(counts).await, lease)?;

        let mut state = locked(&self.state);
        let mut undecided = false;
        for (copy, verdict) in held.iter().zip(verdicts) {
            let Some(entry) = state.current(copy) else {
                continue;
            };
            match verdict {
                Verdict::Yes => entry.undecided_renewals = 0,
                Verdict::Open if entry.undecided_renewals < MOST_UNDECIDED_RENEWALS => {
                    entry.undecided_renewals += 1;
                    undecided = true;
                }
                // Its remaining keys stay until the holder has stopped its work and releases.
                Verdict::Open | Verdict::No => drop(state.entries.remove(&copy.key.id)),
            }
        }
        if undecided {
            return Err(self.undecided());
        }
        if let Some(lease) = state.leases.get_mut(&id) {
            lease.renewed = sent;
        }
        Ok(Some(
            state.on(id, known).map(|entry| entry.key.clone()).collect(),
        ))
    }

    pub(super) fn send_renewal(
        &self,
        entries: &[Entry],
        ttl: Duration,
    ) -> Vec<impl Future<Output = Result<Vec<bool>>> + use<>> {
        let calls = self.nodes.iter().enumerate().map(|(at, node)| {
            let keys = entries.iter();
            let keys = keys.map(|entry| (entry, !entry.is_confirmed_by(at)));
            node.ask(self.layout().renew(keys, ttl))
        });
        calls.collect()
    }

    /// Says of each entry whether a majority has renewed it.
    pub(super) async fn count_renewal(
        &self,
        entries: &[Entry],
        ttl: Duration,
        calls: Vec<impl Future<Output = Result<Vec<bool>>>>,
    ) -> Result<Vec<Verdict>> {
        let has = |at: usize| move |kept: &Vec<bool>| kept.get(at) == Some(&true);
        let verdicts = |votes: &Votes<Vec<bool>>| -> Vec<Verdict> {
            (0..entries.len())
                .map(|at| votes.verdict(has(at)))
                .collect()
        };
        // Well within the sixth of a lease that a renewal is given.
        let grace = (ttl / 12).min(GRACE);
        let settled = |votes: &_| !verdicts(votes).contains(&Verdict::Open);
        let votes = self.poll(grace, calls, settled).await;
        self.require_quorum(&votes)?;

        let verdicts = verdicts(&votes);
        let mut state = locked(&self.state);
        for (at, copy) in entries.iter().enumerate() {
            if let Some(entry) = state.current(copy).filter(|_| verdicts[at] == Verdict::Yes) {
                entry.confirmed = Some(votes.each(has(at)));
            }
        }
        Ok(verdicts)
    }
}

/// In a cluster, one primary can be down alone. Its keys are waited for until late in the lease, and
/// are then given up, so that the others are kept.
fn combine(counts: Vec<Result<Vec<Verdict>>>, lease: Lease) -> Result<Vec<Verdict>> {
    let gives_up = counts.iter().any(Result::is_ok) && lease.renewed.elapsed() > lease.ttl * 7 / 10;
    let mut verdicts = Vec::new();
    for count in counts {
        match count {
            Err(_) if gives_up => verdicts.push(Verdict::No),
            count => verdicts.extend(count?),
        }
    }
    Ok(verdicts)
}
