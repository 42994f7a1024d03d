//! Releasing keys, many in one request to each node.

use std::time::Duration;

use tokio::time::Instant;

use super::Redis;
use super::quorum::{GRACE, Verdict, Votes};
use super::server::Command;
use crate::Result;
use crate::store::{EntryKey, Reply};
use crate::sync::locked;

/// The head start that other processes' waiters get before this one takes a lock again.
const SHORTEST_HEAD_START: Duration = Duration::from_millis(2);
const LONGEST_HEAD_START: Duration = Duration::from_millis(20);

/// For each key, how many subscribers one node notified; `None` if it did not have the key.
type Notified = Vec<Option<usize>>;

impl Redis {
    pub(super) async fn remove(&self, keys: &[&EntryKey]) -> Result<Vec<Reply>> {
        let mut disconnects = self.disconnects();
        {
            let mut state = locked(&self.state);
            for entry in keys.iter().filter_map(|key| state.entries.remove(&key.id)) {
                for (earliest, own) in disconnects.iter_mut().zip(entry.disconnects) {
                    *earliest = own.min(*earliest);
                }
            }
        }
        let sent = Instant::now();
        let calls = self.send_release(keys, &disconnects);
        // Wait until a majority has deleted the key, not only answered. If the process exits now,
        // the other nodes may keep it, and the keys left by a few such exits can block the lock.
        let settled = |votes: &_| (0..keys.len()).all(|at| deleted(votes, at) != Verdict::Open);
        let votes = self.poll(GRACE, calls, settled).await;
        self.require_quorum(&votes)?;
        let replies = keys.iter().enumerate().map(|(at, key)| {
            let listeners = votes
                .answers()
                .filter_map(|notified| *notified.get(at)?)
                .max();
            self.yield_to(listeners.unwrap_or(0), key, sent);
            Reply::done_if(deleted(&votes, at) != Verdict::No)
        });
        Ok(replies.collect())
    }

    fn yield_to(&self, listeners: usize, key: &EntryKey, sent: Instant) {
        if listeners == 0 || listeners == 1 && self.has_waiter_ahead_of(key) {
            return;
        }
        let head_start = (sent.elapsed() * 2).clamp(SHORTEST_HEAD_START, LONGEST_HEAD_START);
        let (now, yielded) = (Instant::now(), &mut locked(&self.state).yielded);
        yielded.retain(|_, until| *until > now);
        yielded.insert(key.name.clone(), now + head_start);
    }

    pub(super) fn send_release(
        &self,
        keys: &[&EntryKey],
        disconnects: &[u64],
    ) -> Vec<impl Future<Output = Result<Notified>> + use<>> {
        let removal = Command::from(self.layout().release(keys));
        let nodes = self.nodes.iter().zip(disconnects);
        nodes
            .map(|(node, &before)| node.remove(removal.clone(), before))
            .collect()
    }
}

fn deleted(votes: &Votes<Notified>, at: usize) -> Verdict {
    votes.verdict(|notified| matches!(notified.get(at), Some(Some(_))))
}
