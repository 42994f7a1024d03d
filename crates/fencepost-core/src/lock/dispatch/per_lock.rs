//! Sending for stores that have no batches across locks. Each lock has its own request in flight,
//! so one that is slow or contended delays no other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Dispatcher, is_unreachable};
use crate::backend::{ATTEMPT_LIMIT, Reply, Request};
use crate::lock::requests::{Call, take_batch};
use crate::name::Name;
use crate::runtime::locked;
use crate::{Error, Result};

/// An outage is counted for the locks that wait their turn at most this often.
const OUTAGE_TICK: Duration = Duration::from_millis(100);

/// The calls that the dispatcher has taken on. Each lock is in flight, `ready` or `postponed`.
struct Queues<'a> {
    dispatcher: &'a Dispatcher,
    locks: BTreeMap<Name, Queue>,
    ready: VecDeque<Name>,
    postponed: BTreeSet<(Instant, Name)>,
    last_answer: Option<Instant>,
    outage_counted: Option<Instant>,
}

#[derive(Default)]
struct Queue {
    in_flight: Vec<Call>,
    waiting: VecDeque<Call>,
}

impl Dispatcher {
    pub(super) async fn drain_per_lock(&self, at_once: usize) {
        let mut queues = Queues {
            dispatcher: self,
            locks: BTreeMap::new(),
            ready: VecDeque::new(),
            postponed: BTreeSet::new(),
            last_answer: None,
            outage_counted: None,
        };
        let mut flights = FuturesUnordered::new();
        while queues.take_new_calls() {
            while flights.len() < at_once
                && let Some((name, batch, limit)) = queues.next_batch()
            {
                flights.push(async move {
                    let sent = Instant::now();
                    let outcome = timeout(limit, self.backend.apply(&batch)).await;
                    (name, sent, outcome.ok())
                });
            }
            if queues.locks.is_empty() {
                continue;
            }
            let retry = queues.postponed.first().map(|(until, _)| *until);
            tokio::select! {
                biased;
                Some((name, sent, outcome)) = flights.next() => queues.finish(name, sent, outcome),
                () = self.submitted.notified() => {}
                () = sleep_until(retry.unwrap_or_else(Instant::now)), if retry.is_some() => {}
            }
        }
    }
}

impl Queues<'_> {
    /// False if nothing is left to do, which ends the draining.
    fn take_new_calls(&mut self) -> bool {
        let mut state = locked(&self.dispatcher.state);
        for call in state.waiting.extract(|_| true) {
            let name = call.request.name();
            if !self.locks.contains_key(name) {
                self.ready.push_back(name.clone());
            }
            let queue = self.locks.entry(name.clone()).or_default();
            queue.waiting.push_back(call);
        }
        if self.locks.is_empty() {
            state.draining = false;
            self.dispatcher.drained.notify_waiters();
            return false;
        }
        let now = Instant::now();
        while self.postponed.first().is_some_and(|(at, _)| *at <= now) {
            let due = self.postponed.pop_first();
            self.ready.extend(due.map(|(_, name)| name));
        }
        true
    }

    fn next_batch(&mut self) -> Option<(Name, Vec<Request>, Duration)> {
        loop {
            let name = self.ready.pop_front()?;
            let queue = self.locks.get_mut(&name)?;
            queue.in_flight = take_batch(&mut queue.waiting, self.dispatcher.backend.batch_limit());
            let calls = queue.in_flight.iter();
            let limits = calls
                .clone()
                .map(|call| call.retries.attempt_limit(ATTEMPT_LIMIT));
            if let Some(limit) = limits.max() {
                return Some((
                    name,
                    calls.map(|call| call.request.clone()).collect(),
                    limit,
                ));
            }
            self.locks.remove(&name);
        }
    }

    /// Hands out the replies, and queues again what has none. A timeout has no `outcome`.
    fn finish(&mut self, name: Name, sent: Instant, outcome: Option<Result<Vec<Result<Reply>>>>) {
        let Some(mut queue) = self.locks.remove(&name) else {
            return;
        };
        let mut replies = outcome.map(|outcome| outcome.map(Vec::into_iter));
        let (mut again, mut pause, mut failure) = (VecDeque::new(), Duration::ZERO, None);
        for mut call in std::mem::take(&mut queue.in_flight) {
            let reply = match &mut replies {
                Some(Ok(replies)) => replies.next(),
                Some(Err(error)) => Some(Err(error.clone())),
                None => None,
            };
            match reply {
                Some(Ok(Reply::Contended(wait))) => {
                    pause = wait;
                    again.push_back(call);
                }
                Some(reply) if !reply.as_ref().is_err_and(is_unreachable) => call.finish(reply),
                unanswered => {
                    failure = Some(unanswered.and_then(Result::err));
                    call.repeated = true;
                    again.push_back(call);
                }
            }
        }
        while let Some(call) = again.pop_back() {
            queue.waiting.push_front(call);
        }
        match failure {
            Some(cause) => {
                queue.count_failure(self.dispatcher, sent, &cause);
                if let Some(call) = queue.waiting.front() {
                    call.retries.report(&self.dispatcher.backend);
                    pause = call.retries.pause();
                }
                self.count_outage(sent, &cause);
            }
            None => self.last_answer = Some(Instant::now()),
        }
        if queue.waiting.is_empty() {
            return;
        }
        self.locks.insert(name.clone(), queue);
        if pause.is_zero() {
            self.ready.push_back(name);
        } else {
            self.postponed.insert((Instant::now() + pause, name));
        }
    }

    /// If no lock has had an answer meanwhile, the failure counts for those that wait their turn too.
    fn count_outage(&mut self, sent: Instant, cause: &Option<Error>) {
        let is_counted = |at: Instant| at.elapsed() < OUTAGE_TICK;
        if self.last_answer > Some(sent) || self.outage_counted.is_some_and(is_counted) {
            return;
        }
        self.outage_counted = Some(Instant::now());
        for name in &self.ready {
            if let Some(queue) = self.locks.get_mut(name) {
                queue.count_failure(self.dispatcher, sent, cause);
            }
        }
    }
}

impl Queue {
    /// Ends the calls that are out of time. A renewal finds the entries that these leave behind.
    fn count_failure(&mut self, dispatcher: &Dispatcher, sent: Instant, cause: &Option<Error>) {
        for mut call in std::mem::take(&mut self.waiting) {
            call.retries.failed(sent, cause.clone());
            if call.retries.is_exhausted() {
                let error = call.retries.error(&dispatcher.backend);
                call.finish(Err(error));
            } else {
                self.waiting.push_back(call);
            }
        }
    }
}

/// When the runtime shuts down, the calls go back for the last releases to find.
impl Drop for Queues<'_> {
    fn drop(&mut self) {
        for queue in std::mem::take(&mut self.locks).into_values() {
            let calls = queue.in_flight.into_iter().chain(queue.waiting);
            locked(&self.dispatcher.state).waiting.put_back(calls);
        }
    }
}
