//! The requests that wait to be sent, and which of them go next. Free of I/O.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::lease::Membership;
use crate::Result;
use crate::backend::{Reply, Request, Retries};
use crate::name::Name;

/// A request, and whoever waits for its answer.
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) caller: Option<oneshot::Sender<Result<Answer>>>,
    pub(super) retries: Retries,
    /// It has been sent before, and may have taken effect.
    pub(super) repeated: bool,
    /// Halved after a timeout, to part a request that hangs from the rest of its batch.
    pub(super) batch_limit: usize,
    /// Keeps the lease open until a removal is through, or it would count as an expiry.
    pub(super) _membership: Option<Membership>,
}

pub(super) struct Answer {
    pub(super) reply: Reply,
    /// An earlier attempt, whose reply never came, may have taken effect too.
    pub(super) repeated: bool,
}

impl Call {
    pub(super) fn is_removal(&self) -> bool {
        matches!(self.request, Request::Remove(_))
    }

    fn is_wanted(&self) -> bool {
        let is_awaited = |caller: &oneshot::Sender<_>| !caller.is_closed();
        self.is_removal() || self.caller.as_ref().is_some_and(is_awaited)
    }

    pub(super) fn finish(mut self, reply: Result<Reply>) {
        let (caller, repeated) = (self.caller.take(), self.repeated);
        // The caller may flush the store next, and must find the lease idle.
        drop(self);
        if let Some(caller) = caller {
            drop(caller.send(reply.map(|reply| Answer { reply, repeated })));
        }
    }
}

/// Keeps each lock's requests in order. A lock whose request has failed is postponed as a whole,
/// so that other locks go on.
#[derive(Default)]
pub(super) struct Requests {
    ready: VecDeque<Call>,
    /// Sorted, so that a simulation repeats exactly.
    postponed: BTreeMap<Name, Postponed>,
    /// The last batch was of postponed calls, so the others have their turn now.
    retried_last: bool,
}

struct Postponed {
    until: Instant,
    calls: VecDeque<Call>,
}

impl Requests {
    pub(super) fn push(&mut self, call: Call) {
        match self.postponed.get_mut(call.request.name()) {
            Some(postponed) => postponed.calls.push_back(call),
            None => self.ready.push_back(call),
        }
    }

    /// Returns calls that were taken out, ahead of all later ones.
    pub(super) fn put_back(&mut self, calls: impl DoubleEndedIterator<Item = Call>) {
        calls.rev().for_each(|call| self.ready.push_front(call));
    }

    /// Holds back all of a lock's calls for a while.
    pub(super) fn postpone(&mut self, locks: impl IntoIterator<Item = (Name, Duration)>) {
        let now = Instant::now();
        for (name, pause) in locks {
            let (until, calls) = (now + pause, VecDeque::new());
            self.postponed
                .entry(name)
                .or_insert(Postponed { until, calls });
        }
        for call in std::mem::take(&mut self.ready) {
            self.push(call);
        }
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// When the next postponed lock is to be tried again.
    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.postponed.values().map(|lock| lock.until).min()
    }

    /// Calls that are tried again get batches of their own, or one that hangs would take the others
    /// with it.
    pub(super) fn next_batch(&mut self, limit: usize) -> Vec<Call> {
        if std::mem::take(&mut self.retried_last) || self.postponed.is_empty() {
            let batch = take_batch(&mut self.ready, limit);
            if !batch.is_empty() {
                return batch;
            }
        }
        let (now, mut due) = (Instant::now(), VecDeque::new());
        self.postponed.retain(|_, lock| {
            if lock.until <= now {
                due.append(&mut lock.calls);
            }
            lock.until > now
        });
        let batch = take_batch(&mut due, limit);
        self.put_back(due.into_iter());
        self.retried_last = !batch.is_empty();
        match self.retried_last {
            true => batch,
            false => take_batch(&mut self.ready, limit),
        }
    }

    /// Takes out the calls for which `pick` says so.
    pub(super) fn extract(&mut self, mut pick: impl FnMut(&mut Call) -> bool) -> Vec<Call> {
        let mut picked = Vec::new();
        let postponed = self.postponed.values_mut().map(|lock| &mut lock.calls);
        for calls in postponed.chain([&mut self.ready]) {
            for mut call in std::mem::take(calls) {
                match pick(&mut call) {
                    true => picked.push(call),
                    false => calls.push_back(call),
                }
            }
        }
        self.postponed.retain(|_, lock| !lock.calls.is_empty());
        picked
    }
}

/// Takes the oldest calls, but none that would follow a write to the same lock.
pub(super) fn take_batch(calls: &mut VecDeque<Call>, limit: usize) -> Vec<Call> {
    let limit = calls
        .front()
        .map_or(limit, |call| call.batch_limit.min(limit));
    let mut batch = Vec::with_capacity(calls.len().min(limit));
    let mut later = Vec::new();
    let mut written = HashMap::with_capacity(batch.capacity());
    while batch.len() < limit && later.len() < limit {
        let Some(call) = calls.pop_front() else { break };
        if !call.is_wanted() {
            continue;
        }
        let written = written.entry(call.request.name().clone()).or_insert(false);
        if *written {
            later.push(call);
        } else {
            *written = call.request.writes();
            batch.push(call);
        }
    }
    later
        .into_iter()
        .rev()
        .for_each(|call| calls.push_front(call));
    batch
}
