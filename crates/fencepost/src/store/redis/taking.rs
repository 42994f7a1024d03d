//! Taking a lock's key on a majority of nodes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::Redis;
use super::bell::POLL;
use super::ledger::{Entry, Lease, Ledger};
use super::node::Lane;
use super::quorum::{GRACE, Verdict, Votes};
use crate::store::{Ahead, NewEntry, Reply, damaged};
use crate::sync::locked;
use crate::{Mode, Result};

/// How often a caller that will not wait tries after a split vote. If each gave up at once, all
/// would be told "busy" of a lock that no one holds.
const TRIES: u32 = 6;

/// The random pause after a split vote is at most this long at first, and doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// The holder, its milliseconds left (negative if it never expires), and whether it is foreign.
type Rival = (String, i64, bool);

enum Outcome {
    Answered(Reply),
    /// No one was seen on a majority.
    Split,
}

impl Redis {
    /// Whether [`take_free`](Self::take_free) will do: no one needs to know who else has the key.
    pub(super) fn is_first_try(&self, new: &NewEntry) -> bool {
        let is_new = |ledger: &Ledger| {
            !ledger.entries.contains_key(&new.key.id) && !ledger.yielded.contains_key(&new.key.name)
        };
        !self.settings.is_redlock()
            && !self.bell.has_waiters(&new.key.name)
            && is_new(&locked(&self.ledger))
    }

    /// Takes those keys that are free, for entries of one lease, on a single server.
    pub(super) async fn take_free(&self, tries: &[&NewEntry]) -> Result<Vec<Reply>> {
        let begun: Option<Vec<_>> = {
            let mut ledger = locked(&self.ledger);
            tries
                .iter()
                .map(|new| ledger.begin(new, self.breaks()))
                .collect()
        };
        let Some(begun @ [(_, lease), ..]) = begun.as_deref() else {
            return Ok(vec![Reply::LeaseEnded; tries.len()]);
        };
        let labels = begun
            .iter()
            .map(|(entry, _)| (&entry.key.name, entry.label(lease.ttl)));
        let command = self.layout().take_free(labels, lease.ttl);
        let votes: Votes<Vec<bool>> = self.ask_all(Lane::Requests, command, |_| true).await?;
        let taken = votes.of(0).filter(|taken| taken.len() == tries.len());
        let taken = taken.ok_or_else(|| damaged(self, "an answer cannot be read"))?;

        match self.note_taken(tries, taken, *lease) {
            Some(replies) => Ok(replies),
            None => try_join_all(tries.iter().map(|new| self.add(new))).await,
        }
    }

    /// `None` if a renewal began meanwhile, which [`hold`](Self::hold) must make up for.
    fn note_taken(&self, tries: &[&NewEntry], taken: &[bool], before: Lease) -> Option<Vec<Reply>> {
        let mut ledger = locked(&self.ledger);
        if ledger.leases.get(&tries.first()?.lease)?.renewals_begun != before.renewals_begun {
            return None;
        }
        let replies = tries.iter().zip(taken).map(|(new, &taken)| {
            if taken && let Some(entry) = ledger.entries.get_mut(&new.key.id) {
                entry.confirmed = Some(vec![true]);
                return held();
            }
            ledger.entries.remove(&new.key.id);
            occupied(Some(POLL))
        });
        Some(replies.collect())
    }

    pub(super) async fn add(&self, new: &NewEntry) -> Result<Reply> {
        self.check_roster()?;
        let may_be_stored = locked(&self.ledger).entries.contains_key(&new.key.id);
        if !may_be_stored && !new.only_if_empty && self.bell.has_waiter_ahead_of(&new.key) {
            return Ok(occupied(None));
        }
        let head_start = locked(&self.ledger).yielded.remove(&new.key.name);
        if let Some(until) = head_start.filter(|&until| until > Instant::now()) {
            sleep_until(until).await;
        }
        let mut tries = 0;
        loop {
            if let Outcome::Answered(reply) = self.take(new).await? {
                return Ok(reply);
            }
            tries += 1;
            // A waiter pauses outside this call, where it holds up no other request.
            if !new.only_if_empty || tries == TRIES {
                return Ok(occupied(Some(POLL.mul_f64(rand::random()))));
            }
            sleep((FIRST_PAUSE * (1 << (tries - 1))).mul_f64(rand::random())).await;
        }
    }

    async fn take(&self, new: &NewEntry) -> Result<Outcome> {
        let Some((entry, lease)) = locked(&self.ledger).begin(new, self.breaks()) else {
            return Ok(Outcome::Answered(Reply::LeaseEnded));
        };
        let command = self
            .layout()
            .take(&new.key.name, &entry.label(lease.ttl), lease.ttl);
        let calls = self.ask_each(Lane::Requests, command);
        let won = |votes: &Votes<Option<Rival>>| votes.verdict(Option::is_none) == Verdict::Yes;
        let settled = |votes: &_| won(votes) || holder(votes).is_some();
        let grace = (lease.ttl / 4).min(GRACE);
        let votes = self.poll(Lane::Requests, grace, calls, settled).await;
        if won(&votes) {
            let confirmed = votes.each(Option::is_none);
            return self
                .hold(entry, lease, confirmed)
                .await
                .map(Outcome::Answered);
        }
        if let Err(error) = self.require_quorum(&votes) {
            // The entry stays in the ledger: a repeat or a removal follows.
            self.withdraw(&entry, |node| matches!(votes.of(node), Some(None)));
            return Err(error);
        }
        locked(&self.ledger).entries.remove(&new.key.id);
        self.withdraw(&entry, |node| {
            !matches!(votes.of(node), Some(Some(_)))
                || self.nodes[node].breaks() != entry.breaks[node]
        });
        Ok(holder(&votes).map_or(Outcome::Split, |(_, left, foreign)| {
            let left = u64::try_from(*left).ok().map(Duration::from_millis);
            // A foreign holder's release is not published.
            let next_look = left.into_iter().chain(foreign.then_some(POLL)).min();
            Outcome::Answered(occupied(next_look))
        }))
    }

    /// A renewal that began while the key was being taken left it out, yet promises that it lasts
    /// a whole lease from then. So the key is renewed here before anyone is told that it is held.
    async fn hold(&self, mut entry: Entry, before: Lease, confirmed: Vec<bool>) -> Result<Reply> {
        entry.confirmed = Some(confirmed);
        let overlapped = {
            let mut ledger = locked(&self.ledger);
            let Some(&now) = ledger.leases.get(&entry.lease) else {
                return Ok(Reply::LeaseEnded);
            };
            let overlapped = now.renewals_begun != before.renewals_begun;
            entry.was_renewed |= overlapped;
            ledger.entries.insert(entry.key.id, entry.clone());
            overlapped
        };
        if overlapped {
            let entries = [entry];
            let calls = self.send_renewal(&entries, before.ttl);
            match self.count_renewal(&entries, before.ttl, calls).await?[0] {
                Verdict::Yes => {}
                Verdict::No => return Ok(Reply::Absent),
                Verdict::Open => return Err(self.undecided()),
            }
        }
        Ok(held())
    }

    fn withdraw(&self, entry: &Entry, may_have_it: impl Fn(usize) -> bool) {
        for (at, node) in self
            .nodes
            .iter()
            .enumerate()
            .filter(|&(at, _)| may_have_it(at))
        {
            let removal = Arc::new(self.layout().withdraw(&entry.key, entry.round));
            drop(node.remove::<()>(Lane::Requests, removal, entry.breaks[at]));
        }
    }

    pub(super) fn breaks(&self) -> Vec<u64> {
        self.nodes.iter().map(|node| node.breaks()).collect()
    }
}

/// The rival that has a majority, as seen on the node where it ends first.
fn holder(votes: &Votes<Option<Rival>>) -> Option<&Rival> {
    let has_majority = |(id, ..): &&Rival| {
        votes.verdict(|vote| vote.as_ref().is_some_and(|other| other.0 == *id)) == Verdict::Yes
    };
    votes
        .answers()
        .flatten()
        .filter(has_majority)
        .min_by_key(|(_, left, _)| *left)
}

pub(super) fn held() -> Reply {
    Reply::first(Mode::Exclusive, None)
}

fn occupied(ends_in: Option<Duration>) -> Reply {
    Reply::Occupied(Ahead {
        // Waiters listen for the lock, whoever holds it.
        handle: String::new(),
        mode: Mode::Exclusive,
        ends_in,
    })
}
