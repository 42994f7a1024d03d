//! Asks all nodes at once, and stops waiting as soon as the outcome is certain.
//!
//! A single Redis server is a majority of one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::{Cmd, FromRedisValue};
use tokio::time::{Instant, sleep_until};

use super::Redis;
use super::node::Node;
use super::server::Command;
use crate::{Error, ErrorKind, Result};

/// When a majority has answered and the outcome is still open, the others are waited for until
/// they have been silent this long. A frozen node costs it once, not on every call.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// A connection counts as stalled after this long. A quicker drop is only a cancellation.
const STALL: Duration = Duration::from_millis(100);

/// What each node said, in the URL's order; `None` if it has not answered.
pub(super) struct Votes<T>(pub(super) Vec<Option<Result<T>>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Yes,
    No,
    /// The nodes that have not answered could tip it.
    Open,
}

impl<T> Votes<T> {
    pub(super) fn majority(&self) -> usize {
        self.0.len() / 2 + 1
    }

    pub(super) fn of(&self, node: usize) -> Option<&T> {
        self.0[node].as_ref()?.as_ref().ok()
    }

    pub(super) fn answers(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().flatten()
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &Error> {
        self.0
            .iter()
            .flatten()
            .filter_map(|vote| vote.as_ref().err())
    }

    /// For each node, whether it gave such an answer.
    pub(super) fn each(&self, such: impl Fn(&T) -> bool) -> Vec<bool> {
        (0..self.0.len())
            .map(|node| self.of(node).is_some_and(&such))
            .collect()
    }

    /// Whether a majority of all nodes would give such an answer.
    pub(super) fn verdict(&self, such: impl Fn(&T) -> bool) -> Verdict {
        let yes_votes = self.answers().filter(|answer| such(answer)).count();
        if yes_votes >= self.majority() {
            Verdict::Yes
        } else if self.rules_out_majority(self.answers().count() - yes_votes) {
            Verdict::No
        } else {
            Verdict::Open
        }
    }

    fn rules_out_majority(&self, nodes: usize) -> bool {
        self.0.len() - nodes < self.majority()
    }

    fn has_quorum(&self) -> bool {
        self.answers().count() >= self.majority()
    }
}

/// A poll is dropped unfinished when its caller times out. That closes the stalled connections.
struct PendingVotes<'a, T> {
    nodes: &'a [Arc<Node>],
    votes: Votes<T>,
}

impl<T> PendingVotes<'_, T> {
    fn unanswered(&self) -> impl Iterator<Item = &Arc<Node>> {
        let nodes = self.nodes.iter().zip(&self.votes.0);
        nodes
            .filter(|(_, vote)| vote.is_none())
            .map(|(node, _)| node)
    }

    fn end_of_grace(&self, grace: Duration) -> Option<Instant> {
        let silences = self
            .unanswered()
            .map(|node| node.connection.silent_since().unwrap_or_else(Instant::now));
        silences
            .max()
            .filter(|_| self.votes.has_quorum())
            .map(|since| since + grace)
    }
}

impl<T> Drop for PendingVotes<'_, T> {
    fn drop(&mut self) {
        for node in self.unanswered() {
            node.each_connection(|connection| {
                if connection.is_silent_for(STALL) {
                    connection.close();
                }
            });
        }
    }
}

impl Redis {
    /// Collects the answers to `calls`, one for each node, until a majority has answered and either
    /// `settled` says so or the grace is over; or until no majority can answer.
    pub(super) async fn poll<T>(
        &self,
        grace: Duration,
        calls: Vec<impl Future<Output = Result<T>>>,
        settled: impl Fn(&Votes<T>) -> bool,
    ) -> Votes<T> {
        let mut poll = PendingVotes {
            nodes: &self.nodes,
            votes: Votes(calls.iter().map(|_| None).collect()),
        };
        let mut pending = FuturesUnordered::new();
        for (node, call) in calls.into_iter().enumerate() {
            pending.push(call.map(move |vote| (node, vote)));
        }
        while !pending.is_empty() {
            let end = poll.end_of_grace(grace);
            tokio::select! {
                biased;
                Some((node, vote)) = pending.next() => poll.votes.0[node] = Some(vote),
                () = sleep_until(end.unwrap_or_else(Instant::now)), if end.is_some() => {
                    if poll.end_of_grace(grace) <= Some(Instant::now()) {
                        break;
                    }
                }
            }
            let votes = &poll.votes;
            if votes.has_quorum() && settled(votes)
                || votes.rules_out_majority(votes.errors().count())
            {
                break;
            }
        }
        Votes(std::mem::take(&mut poll.votes.0))
    }

    pub(super) fn ask_each<T: FromRedisValue>(
        &self,
        command: Command,
    ) -> Vec<impl Future<Output = Result<T>> + use<T>> {
        self.nodes
            .iter()
            .map(|node| node.ask(command.clone()))
            .collect()
    }

    /// Sends one command to all nodes, and fails unless a majority answers.
    pub(super) async fn ask_all<T: FromRedisValue>(
        &self,
        command: Cmd,
        settled: impl Fn(&Votes<T>) -> bool,
    ) -> Result<Votes<T>> {
        let votes = self
            .poll(GRACE, self.ask_each(command.into()), settled)
            .await;
        self.require_quorum(&votes)?;
        Ok(votes)
    }

    pub(super) fn require_quorum<T>(&self, votes: &Votes<T>) -> Result<()> {
        if votes.has_quorum() {
            return Ok(());
        }
        // Trying again is pointless only if the lasting errors are enough to deny a majority.
        let is_lasting = |error: &&Error| error.kind() != ErrorKind::Unreachable;
        let is_permanent = votes.rules_out_majority(votes.errors().filter(is_lasting).count());
        let cause = votes
            .errors()
            .find(|error| is_lasting(error) == is_permanent)
            .cloned();
        let cause = cause.unwrap_or_else(|| Error::new(ErrorKind::Unreachable, "no answer"));
        if !self.settings.is_redlock() {
            return Err(cause);
        }
        let (failed, all, kind) = (votes.errors().count(), self.nodes.len(), cause.kind());
        Err(cause.wrap(
            kind,
            format_args!("{self} has no majority, as {failed} of {all} nodes failed"),
        ))
    }

    /// The error for a vote that the silent nodes could still tip.
    pub(super) fn undecided(&self) -> Error {
        let cause = format!("too few nodes of {self} confirmed the lock, and the rest are silent");
        Error::new(ErrorKind::Unreachable, cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_counts_all_nodes_and_not_only_those_that_answered() {
        for (said, expected) in [
            ("y", Verdict::Yes),
            ("n", Verdict::No),
            ("!", Verdict::Open),
            ("yyy.!", Verdict::Yes),
            ("yyn..", Verdict::Open),
            ("yynn!", Verdict::Open),
            ("nnn..", Verdict::No),
            ("yy..", Verdict::Open),
            ("yynn", Verdict::No),
        ] {
            let votes = said.chars().map(|vote| match vote {
                '.' => None,
                '!' => Some(Err(Error::invalid("down"))),
                _ => Some(Ok(vote == 'y')),
            });
            assert_eq!(
                Votes(votes.collect()).verdict(|&yes| yes),
                expected,
                "{said}"
            );
        }
    }
}
