//! Sends requests to the store: in order for each lock, in batches, and again if need be.
//!
//! One batch is in flight at a time. Whatever arrives meanwhile forms the next, so a lone caller
//! never waits for a batch to fill.

mod per_lock;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::lease::Membership;
use super::requests::{Answer, Call, Requests, take_batch};
use crate::backend::{
    ATTEMPT_LIMIT, Backend, EntryKey, RETRY_LIMIT, Reply, Request, Retries, damaged, with_retries,
};
use crate::name::Name;
use crate::runtime::{Runtime, locked};
use crate::{Error, ErrorKind, Result};

/// How long a process that is ending waits for its last releases, which need a new connection.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(3);

/// How often `gather` yields at most. That takes microseconds, where a timer would take a millisecond.
const MOST_YIELDS: usize = 64;

pub(crate) struct Dispatcher {
    pub(crate) backend: Arc<dyn Backend>,
    pub(super) runtime: Arc<dyn Runtime>,
    state: Mutex<State>,
    submitted: Notify,
    drained: Notify,
}

#[derive(Default)]
struct State {
    waiting: Requests,
    in_flight: Vec<Call>,
    draining: bool,
    runtime_gone: bool,
}

/// The answer to a request that is already on its way.
pub(super) struct Pending(oneshot::Receiver<Result<Answer>>);

impl Pending {
    pub(super) async fn answer(self) -> Result<Answer> {
        self.0.await.unwrap_or_else(|_| Err(runtime_gone()))
    }
}

enum Next {
    Send(Vec<Request>, Duration),
    WaitUntil(Instant),
    Stop,
}

impl Dispatcher {
    pub(crate) fn new(backend: Arc<dyn Backend>, runtime: Arc<dyn Runtime>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            runtime,
            state: Mutex::default(),
            submitted: Notify::new(),
            drained: Notify::new(),
        })
    }

    /// If this is dropped before the request is sent, it is not sent.
    pub(crate) async fn send(self: &Arc<Self>, request: Request) -> Result<Reply> {
        Ok(self.submit(request, RETRY_LIMIT).answer().await?.reply)
    }

    /// Queues a request, which is tried for `retry_limit` while the store is unreachable.
    pub(super) fn submit(self: &Arc<Self>, request: Request, retry_limit: Duration) -> Pending {
        self.enqueue(request, retry_limit, None)
    }

    /// Removes an entry, whether or not anyone waits for the answer. Works on any thread.
    pub(super) fn remove(
        self: &Arc<Self>,
        key: EntryKey,
        retry_limit: Duration,
        membership: Option<Membership>,
    ) -> Pending {
        self.enqueue(Request::Remove(key), retry_limit, membership)
    }

    /// Waits until nothing is left to send.
    pub(crate) async fn flush(&self) {
        loop {
            let drained = self.drained.notified();
            if !locked(&self.state).draining {
                return;
            }
            drained.await;
        }
    }

    /// The error for a reply that does not answer its request.
    pub(super) fn unexpected(&self, reply: &Reply) -> Error {
        damaged(
            &self.backend,
            format_args!("it gave the unexpected reply {reply:?}"),
        )
    }

    fn enqueue(
        self: &Arc<Self>,
        request: Request,
        retry_limit: Duration,
        membership: Option<Membership>,
    ) -> Pending {
        let (caller, pending) = oneshot::channel();
        let mut state = locked(&self.state);
        let served = !state.runtime_gone;
        state.waiting.push(Call {
            request,
            caller: served.then_some(caller),
            retries: Retries::new(retry_limit),
            repeated: false,
            batch_limit: usize::MAX,
            _membership: membership,
        });
        let start = served && !std::mem::replace(&mut state.draining, true);
        // A runtime that has shut down drops the task at once, which takes this lock.
        drop(state);
        if start {
            self.runtime
                .spawn(Box::pin(Drain(Some(self.clone())).run()));
        } else {
            self.submitted.notify_one();
        }
        Pending(pending)
    }

    async fn drain(&self) {
        if let Some(at_once) = self.backend.locks_at_once() {
            return Box::pin(self.drain_per_lock(at_once)).await;
        }
        loop {
            match self.next() {
                Next::Send(batch, limit) => self.deliver(&batch, limit).await,
                Next::WaitUntil(retry) => drop(timeout_at(retry, self.submitted.notified()).await),
                Next::Stop => return,
            }
        }
    }

    fn next(&self) -> Next {
        let mut state = locked(&self.state);
        state.in_flight = state.waiting.next_batch(self.backend.batch_limit());
        let calls = state.in_flight.iter();
        let limits = calls
            .clone()
            .map(|call| call.retries.attempt_limit(ATTEMPT_LIMIT));
        if let Some(limit) = limits.max() {
            return Next::Send(calls.map(|call| call.request.clone()).collect(), limit);
        }
        if let Some(retry) = state.waiting.next_retry() {
            return Next::WaitUntil(retry);
        }
        state.draining = false;
        self.drained.notify_waiters();
        Next::Stop
    }

    async fn deliver(&self, batch: &[Request], limit: Duration) {
        let sent = Instant::now();
        let replies = match timeout(limit, self.backend.apply(batch)).await {
            Ok(Ok(replies)) => replies,
            Ok(Err(error)) if is_unreachable(&error) => {
                return sleep(self.batch_failed(sent, Some(error))).await;
            }
            Ok(Err(error)) => vec![Err(error); batch.len()],
            Err(_) => {
                self.batch_failed(sent, None);
                return;
            }
        };
        let expected = self.answer(sent, replies);
        if batch.len() > 1 {
            self.gather(expected, sent.elapsed() / 4).await;
        }
    }

    /// Hands out the replies, and postpones the locks whose requests must be sent again. Returns
    /// how many calls there will be if each caller asks again.
    fn answer(&self, sent: Instant, replies: Vec<Result<Reply>>) -> usize {
        let mut state = locked(&self.state);
        let calls = std::mem::take(&mut state.in_flight);
        let expected = calls.len() + state.waiting.ready_count();
        drop(state);
        let (mut failed, mut causes) = (Vec::new(), BTreeMap::new());
        for (call, reply) in calls.into_iter().zip(replies) {
            match reply {
                Err(error) if is_unreachable(&error) => {
                    causes.insert(call.request.name().clone(), error);
                    failed.push(call);
                }
                reply => call.finish(reply),
            }
        }
        if !failed.is_empty() {
            let pauses = self.count_failure(failed, |call| {
                let cause = causes.get(call.request.name())?;
                Some((sent, Some(cause.clone())))
            });
            locked(&self.state).waiting.postpone(pauses);
        }
        expected
    }

    /// The calls that waited behind the batch have met the same outage, so it counts for them too.
    /// Returns the pause before the next attempt.
    fn batch_failed(&self, sent: Instant, cause: Option<Error>) -> Duration {
        let mut failed = std::mem::take(&mut locked(&self.state).in_flight);
        if cause.is_none() {
            let half = failed.len().div_ceil(2);
            failed.iter_mut().for_each(|call| call.batch_limit = half);
        }
        let pauses = self.count_failure(failed, |_| Some((sent, cause.clone())));
        let shortest = pauses.iter().map(|&(_, pause)| pause).min();
        // A timeout may be one request's doing, so the others go first.
        if cause.is_none() {
            locked(&self.state).waiting.postpone(pauses);
        }
        shortest.unwrap_or_default()
    }

    /// Queues `failed` again, counts a failure for each call that `failure` has one for, and ends
    /// those that are out of time. Returns the pause for each lock in `failed`.
    fn count_failure(
        &self,
        mut failed: Vec<Call>,
        failure: impl Fn(&Call) -> Option<(Instant, Option<Error>)>,
    ) -> Vec<(Name, Duration)> {
        let count = |call: &mut Call| {
            let Some((sent, cause)) = failure(call) else {
                return false;
            };
            call.retries.failed(sent, cause);
            call.retries.is_exhausted()
        };
        let mut ended: Vec<Call> = failed.extract_if(.., count).collect();
        if let Some(call) = failed.first() {
            call.retries.report(&self.backend);
        }
        let pauses = failed.iter_mut().map(|call| {
            call.repeated = true;
            (call.request.name().clone(), call.retries.pause())
        });
        let pauses = pauses.collect();

        let mut state = locked(&self.state);
        ended.extend(state.waiting.extract(count));
        state.waiting.put_back(failed.into_iter());
        drop(state);
        // A renewal finds the entries that these leave behind.
        for call in ended {
            let error = call.retries.error(&self.backend);
            call.finish(Err(error));
        }
        pauses
    }

    /// Lets the callers that were just answered run first, since many ask again at once. Otherwise
    /// they split across alternate batches, which doubles the commits.
    async fn gather(&self, expected: usize, limit: Duration) {
        let (began, enough) = (Instant::now(), expected.min(self.backend.batch_limit()));
        for _ in 0..MOST_YIELDS {
            if locked(&self.state).waiting.ready_count() >= enough || began.elapsed() > limit {
                return;
            }
            tokio::task::yield_now().await;
        }
    }
}

fn is_unreachable(error: &Error) -> bool {
    error.kind() == ErrorKind::Unreachable
}

/// The task that empties the queue. It is dropped unfinished only when the runtime shuts down.
struct Drain(Option<Arc<Dispatcher>>);

impl Drain {
    async fn run(mut self) {
        if let Some(dispatcher) = &self.0 {
            dispatcher.drain().await;
        }
        self.0 = None;
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        let Some(dispatcher) = &self.0 else { return };
        let state = &mut *locked(&dispatcher.state);
        state.runtime_gone = true;
        state.draining = false;
        state.waiting.put_back(state.in_flight.drain(..));
        for mut call in state.waiting.extract(|_| true) {
            call.caller = None;
            state.waiting.push(call);
        }
        dispatcher.drained.notify_waiters();
    }
}

/// Guards that were dropped as the runtime shut down, as when `main` returns early, would keep
/// their locks for a whole lease. This gives them one short try, on a runtime of its own.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        let removals = locked(&self.state)
            .waiting
            .extract(|call| call.is_removal());
        if removals.is_empty() {
            return;
        }
        let releases = send_last(self.backend.clone(), removals.into());
        let thread = std::thread::Builder::new().spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            if let Ok(runtime) = runtime {
                drop(runtime.block_on(async { timeout(SHUTDOWN_LIMIT, releases).await }));
                runtime.shutdown_background();
            }
        });
        drop(thread.map(|thread| thread.join()));
    }
}

async fn send_last(backend: Arc<dyn Backend>, mut calls: VecDeque<Call>) {
    backend.forget_connections();
    while !calls.is_empty() {
        let batch = take_batch(&mut calls, backend.batch_limit());
        let batch: Vec<_> = batch.into_iter().map(|call| call.request).collect();
        let attempt = || async {
            let replies = backend.apply(&batch).await?;
            let mut errors = replies.into_iter().filter_map(|reply| match reply {
                Ok(Reply::Contended(_)) => Some(Error::new(ErrorKind::Unreachable, "contended")),
                reply => reply.err(),
            });
            errors.find(is_unreachable).map_or(Ok(()), Err)
        };
        drop(with_retries(&backend, attempt).await);
    }
    backend.close_idle().await;
}

pub(super) fn runtime_gone() -> Error {
    let cause = "the tokio runtime that opened the store has shut down";
    Error::new(ErrorKind::Unreachable, cause)
        .hint("open the store on a runtime that lives as long as it does")
        .permanent()
}

#[cfg(test)]
mod tests;
