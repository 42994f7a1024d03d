//! Grants that no process keeps: a key with a long life, which anyone who has its id can renew.

use std::time::Duration;

use super::Redis;
use super::quorum::{Verdict, Votes};
use crate::Result;
use crate::id::Id;
use crate::store::{EntryKey, Reply};
use crate::sync::locked;

impl Redis {
    /// A move is a renewal with the new lease's length.
    pub(super) async fn move_key(&self, key: &EntryKey, lease: Id) -> Result<Reply> {
        let (entries, ttl, calls) = {
            let mut state = locked(&self.state);
            let Some(ttl) = state.leases.get(&lease).map(|lease| lease.ttl) else {
                return Ok(Reply::LeaseEnded);
            };
            let Some(entry) = state.detach(key.id, lease) else {
                return Ok(Reply::Absent);
            };
            let entries = [entry];
            let calls = self.send_renewal(&entries, ttl);
            (entries, ttl, calls)
        };
        match self.count_renewal(&entries, ttl, calls).await?[0] {
            Verdict::Open => Err(self.undecided()),
            verdict => Ok(Reply::done_if(verdict == Verdict::Yes)),
        }
    }

    /// Unlike a holder's renewal, it takes no free node: it could follow another process's release.
    pub(super) async fn renew_detached_key(&self, key: &EntryKey, ttl: Duration) -> Result<bool> {
        self.layout().check(&key.name)?;
        let verdict = |votes: &Votes<bool>| votes.verdict(|&held| held);
        let command = self.layout().renew_detached(key, ttl);
        let settled = |votes: &_| verdict(votes) != Verdict::Open;
        match verdict(&self.ask_all(command, settled).await?) {
            Verdict::Yes => Ok(true),
            Verdict::Open => Err(self.undecided()),
            Verdict::No => {
                // A minority may have just renewed it, and would stay blocked for a whole lease.
                if self.settings.is_redlock() {
                    drop(self.send_release(&[key], true, &self.disconnects()));
                }
                Ok(false)
            }
        }
    }
}
