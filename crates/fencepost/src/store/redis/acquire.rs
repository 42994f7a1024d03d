//! Taking a lock's key on a majority of nodes.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::Redis;
use super::quorum::{GRACE, Verdict, Votes};
use super::scripts::Place;
use super::state::{Entry, Lease};
use super::watch::POLL;
use crate::store::{Ahead, NewEntry, Reply, damaged};
use crate::sync::locked;
use crate::{Mode, Result};

/// How often a caller that will not wait tries after a split vote. If all contenders gave up at
/// once, each would report "busy" for a lock that no one holds.
const TRIES: u32 = 6;

/// The random pause after a split vote is at most this long at first, and doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// The holder, its milliseconds left (negative if it never expires), whether it is foreign, and the
/// number of the asker's ticket.
type Holder = (String, i64, bool, u64);

enum Outcome {
    Answered(Reply),
    /// No one was seen on a majority.
    Split,
}

impl Redis {
    /// Whether the batched [`take_free`](Self::take_free) will do. It does not report the holder,
    /// and stores no value.
    pub(super) fn is_first_try(&self, new: &NewEntry) -> bool {
        !self.settings.is_redlock()
            && !self.layout().is_cluster()
            && new.value.is_none()
            && self.first_waiter(&new.key.name).is_none()
            && !locked(&self.state).entries.contains_key(&new.key.id)
    }

    /// Takes those keys that are free, for entries of one lease, on a single server.
    pub(super) async fn take_free(&self, tries: &[&NewEntry]) -> Result<Vec<Reply>> {
        let begun: Option<Vec<_>> = {
            let mut state = locked(&self.state);
            tries
                .iter()
                .map(|new| state.begin(new, self.disconnects()))
                .collect()
        };
        let Some(begun @ [(_, lease), ..]) = begun.as_deref() else {
            return Ok(vec![Reply::LeaseEnded; tries.len()]);
        };
        let entries =
            (begun.iter().zip(tries)).map(|((entry, _), new)| (entry, !new.only_if_empty));
        let command = self.layout().take_free(entries, lease.ttl);
        let votes: Votes<Vec<bool>> = self.ask_all(command, |_| true).await?;
        let taken = votes.of(0).filter(|taken| taken.len() == tries.len());
        let taken = taken.ok_or_else(|| damaged(self, "an answer cannot be read"))?;

        match self.note_taken(tries, taken, *lease) {
            Some(replies) => Ok(replies),
            None => try_join_all(tries.iter().map(|new| self.add(new))).await,
        }
    }

    /// `None` if a renewal began meanwhile, which [`hold`](Self::hold) must make up for.
    fn note_taken(&self, tries: &[&NewEntry], taken: &[bool], before: Lease) -> Option<Vec<Reply>> {
        let mut state = locked(&self.state);
        if state.leases.get(&tries.first()?.lease)?.renewals_begun != before.renewals_begun {
            return None;
        }
        let replies = tries.iter().zip(taken).map(|(new, &taken)| {
            if taken && let Some(entry) = state.entries.get_mut(&new.key.id) {
                entry.confirmed = Some(vec![true]);
                return held();
            }
            state.entries.remove(&new.key.id);
            occupied(Some(POLL))
        });
        Some(replies.collect())
    }

    pub(super) async fn add(&self, new: &NewEntry) -> Result<Reply> {
        self.check_distinct()?;
        let may_be_stored = locked(&self.state).entries.contains_key(&new.key.id);
        if !may_be_stored && !new.only_if_empty && self.has_waiter_ahead_of(&new.key) {
            return Ok(occupied(None));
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
        let Some((entry, lease)) = locked(&self.state).begin(new, self.disconnects()) else {
            return Ok(Outcome::Answered(Reply::LeaseEnded));
        };
        let channel = self.layout().channel(&new.key.name);
        let place = match self.waiters.ticket(&channel, new.key.id) {
            Some(number) => Place::Ticket(number),
            None if new.only_if_empty => Place::First,
            None => Place::Last,
        };
        let command = self.layout().take(&entry, lease.ttl, place);
        let calls = self.ask_each(command.into());
        let won = |votes: &Votes<Option<Holder>>| votes.verdict(Option::is_none) == Verdict::Yes;
        let settled = |votes: &_| won(votes) || holder(votes).is_some();
        let grace = (lease.ttl / 4).min(GRACE);
        let votes = self.poll(grace, calls, settled).await;
        let own_id = new.key.id.to_string();
        let revoked = votes.answers().flatten().any(|(id, ..)| *id == own_id);
        if won(&votes) && !revoked {
            // On Redlock, the nodes outside the majority may still have the ticket.
            if !self.settings.is_redlock() {
                self.waiters.set_ticket(&channel, new.key.id, None);
            }
            let confirmed = votes.each(Option::is_none);
            return self
                .hold(entry, lease, confirmed)
                .await
                .map(Outcome::Answered);
        }
        if let Err(error) = self.require_quorum(&votes) {
            // The entry stays in the local state, since a repeat or a removal follows.
            self.withdraw(&entry, |node| matches!(votes.of(node), Some(None)));
            return Err(error);
        }
        locked(&self.state).entries.remove(&new.key.id);
        self.withdraw(&entry, |node| {
            !matches!(votes.of(node), Some(Some(_)))
                || self.nodes[node].disconnects() != entry.disconnects[node]
        });
        if revoked {
            return Ok(Outcome::Answered(Reply::Absent));
        }
        let given = votes.answers().flatten().map(|&(.., number)| number).max();
        if place == Place::Ticket(0) && given > Some(0) {
            self.waiters.set_ticket(&channel, new.key.id, given);
            // The nodes may have given different numbers, and must agree on the order.
            if self.settings.is_redlock() {
                return Ok(Outcome::Answered(occupied(Some(Duration::ZERO))));
            }
        }
        Ok(
            holder(&votes).map_or(Outcome::Split, |(_, left, foreign, _)| {
                let left = u64::try_from(*left).ok().map(Duration::from_millis);
                // A foreign holder's release is not published.
                let retry_in = left.into_iter().chain(foreign.then_some(POLL)).min();
                Outcome::Answered(occupied(retry_in))
            }),
        )
    }

    /// Marks the entry as held. A renewal that began while the key was being taken skipped it, but
    /// still extends the holder's deadline. So in that case the key is renewed here first.
    async fn hold(&self, mut entry: Entry, before: Lease, confirmed: Vec<bool>) -> Result<Reply> {
        entry.confirmed = Some(confirmed);
        let overlapped = {
            let mut state = locked(&self.state);
            let Some(&now) = state.leases.get(&entry.lease) else {
                return Ok(Reply::LeaseEnded);
            };
            let overlapped = now.renewals_begun != before.renewals_begun;
            state.entries.insert(entry.key.id, entry.clone());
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
            let removal = self.layout().withdraw(&entry.key, entry.round).into();
            drop(node.remove::<()>(removal, entry.disconnects[at]));
        }
    }

    pub(super) fn disconnects(&self) -> Vec<u64> {
        self.nodes.iter().map(|node| node.disconnects()).collect()
    }
}

/// The other holder that has a majority, as seen on the node where it ends first.
fn holder(votes: &Votes<Option<Holder>>) -> Option<&Holder> {
    let has_majority = |(id, ..): &&Holder| {
        votes.verdict(|vote| vote.as_ref().is_some_and(|other| other.0 == *id)) == Verdict::Yes
    };
    votes
        .answers()
        .flatten()
        .filter(has_majority)
        .min_by_key(|(_, left, ..)| *left)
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
