//! Renews all keys of a lease with one request to each node.
//!
//! A key counts only if a majority has it. The nodes outside the majority that last confirmed it
//! are asked to set it if it is free there, so that a holder of three nodes in five outlives one of
//! them. That is safe: those nodes are a minority, and until the holder's deadline the confirming
//! majority has kept everyone else out.

use std::time::Duration;

use super::Redis;
use super::quorum::{GRACE, Verdict, Votes};
use super::state::Entry;
use crate::Result;
use crate::id::Id;
use crate::store::EntryKey;
use crate::sync::locked;

/// After so many undecided renewals a key is given up, so that the lease's others are kept.
const MOST_UNDECIDED_RENEWALS: u8 = 3;

impl Redis {
    pub(super) async fn renew_keys(&self, id: Id) -> Result<Option<Vec<EntryKey>>> {
        let (held, ttl, calls) = {
            let mut state = locked(&self.state);
            let Some(lease) = state.leases.get_mut(&id) else {
                return Ok(None);
            };
            lease.renewals_begun += 1;
            let ttl = lease.ttl;
            let held = state.on(id).filter(|entry| entry.confirmed.is_some());
            let held: Vec<_> = held.cloned().collect();
            // Sent under the lock, or it could follow a removal and set the key again.
            let calls = self.send_renewal(&held, ttl);
            (held, ttl, calls)
        };
        let verdicts = self.count_renewal(&held, ttl, calls).await?;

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
        Ok(Some(state.on(id).map(|entry| entry.key.clone()).collect()))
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
