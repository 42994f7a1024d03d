//! Releasing keys, many in one request to each node.

use super::Redis;
use super::quorum::{GRACE, Verdict, Votes};
use super::server::Command;
use crate::Result;
use crate::store::{EntryKey, Reply};
use crate::sync::locked;

impl Redis {
    pub(super) async fn remove(&self, keys: &[&EntryKey]) -> Result<Vec<Reply>> {
        let (mut disconnects, mut may_have_values) = (self.disconnects(), false);
        {
            let mut state = locked(&self.state);
            for entry in keys.iter().map(|key| state.entries.remove(&key.id)) {
                may_have_values |= entry.as_ref().is_none_or(|it| !it.value().is_empty());
                let own = entry.iter().flat_map(|entry| &entry.disconnects);
                for (earliest, &own) in disconnects.iter_mut().zip(own) {
                    *earliest = own.min(*earliest);
                }
            }
        }
        let calls = self.send_release(keys, may_have_values, &disconnects);
        // Wait until a majority has deleted the key, not only answered. If the process exits now,
        // the other nodes may keep it, and the keys left by a few such exits can block the lock.
        let settled = |votes: &_| (0..keys.len()).all(|at| deleted(votes, at) != Verdict::Open);
        let votes = self.poll(GRACE, calls, settled).await;
        self.require_quorum(&votes)?;
        let replies = (0..keys.len()).map(|at| Reply::done_if(deleted(&votes, at) != Verdict::No));
        Ok(replies.collect())
    }

    pub(super) fn send_release(
        &self,
        keys: &[&EntryKey],
        may_have_values: bool,
        disconnects: &[u64],
    ) -> Vec<impl Future<Output = Result<Vec<bool>>> + use<>> {
        let removal = Command::from(self.layout().release(keys, may_have_values));
        let nodes = self.nodes.iter().zip(disconnects);
        nodes
            .map(|(node, &before)| node.remove(removal.clone(), before))
            .collect()
    }
}

fn deleted(votes: &Votes<Vec<bool>>, at: usize) -> Verdict {
    votes.verdict(|released| released.get(at) == Some(&true))
}
