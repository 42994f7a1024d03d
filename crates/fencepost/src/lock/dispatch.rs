//! Carries requests to the store: in order for each lock, in batches, and again if need be.
//!
//! One batch is in flight at a time. Whatever arrives meanwhile forms the next, so a lone caller
//! never waits for company.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::lease::Membership;
use crate::store::{Backend, EntryKey, Reply, Request, damaged, patiently};
use crate::sync::{Runtime, locked};
use crate::{Error, ErrorKind, Result};

/// How long a process that is ending waits for its last releases, which need a new connection.
const FAREWELL: Duration = Duration::from_secs(3);

/// On an idle runtime, these take some tens of microseconds. A timer would take a millisecond.
const MOST_YIELDS: usize = 64;

pub(super) struct Dispatcher {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) runtime: Runtime,
    queue: Mutex<Queue>,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    in_flight: Vec<Job>,
    draining: bool,
    runtime_gone: bool,
}

struct Job {
    request: Request,
    caller: Option<oneshot::Sender<Result<Answer>>>,
    /// Keeps the lease open until a removal is through, or it would count as an expiry.
    _membership: Option<Membership>,
}

pub(super) struct Answer {
    pub(super) reply: Reply,
    /// An earlier attempt, whose reply never came, may have taken effect too.
    pub(super) repeated: bool,
}

/// The answer to a request that is already on its way.
pub(super) struct Pending(oneshot::Receiver<Result<Answer>>);

impl Pending {
    pub(super) async fn answer(self) -> Result<Answer> {
        self.0.await.unwrap_or_else(|_| Err(runtime_gone()))
    }
}

impl Dispatcher {
    pub(super) fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            runtime: Runtime::current(),
            queue: Mutex::default(),
            drained: Notify::new(),
        })
    }

    /// If this is dropped before the request is sent, it is not sent.
    pub(super) async fn send(self: &Arc<Self>, request: Request) -> Result<Reply> {
        Ok(self.submit(request, None).answer().await?.reply)
    }

    /// Removes an entry, whether or not anyone waits for the answer. Works on any thread.
    pub(super) fn remove(
        self: &Arc<Self>,
        key: EntryKey,
        membership: Option<Membership>,
    ) -> Pending {
        self.submit(Request::Remove(key), membership)
    }

    /// Waits until nothing is left to send.
    pub(super) async fn flush(&self) {
        loop {
            let drained = self.drained.notified();
            if !locked(&self.queue).draining {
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

    pub(super) fn submit(
        self: &Arc<Self>,
        request: Request,
        membership: Option<Membership>,
    ) -> Pending {
        let (caller, pending) = oneshot::channel();
        let mut queue = locked(&self.queue);
        let served = !queue.runtime_gone;
        queue.jobs.push_back(Job {
            request,
            caller: served.then_some(caller),
            _membership: membership,
        });
        if served && !queue.draining {
            queue.draining = true;
            // A runtime that has shut down drops the task at once, which takes this lock.
            drop(queue);
            self.runtime.spawn(Drain(Some(self.clone())).run());
        }
        Pending(pending)
    }

    fn next_batch(&self) -> Option<Vec<Request>> {
        let mut queue = locked(&self.queue);
        queue.in_flight = take_batch(&mut queue.jobs, self.backend.batch_limit());
        if queue.in_flight.is_empty() {
            queue.draining = false;
            self.drained.notify_waiters();
            return None;
        }
        Some(
            queue
                .in_flight
                .iter()
                .map(|job| job.request.clone())
                .collect(),
        )
    }

    /// Returns how many jobs there will be if each caller asks again.
    async fn deliver(&self, batch: &[Request]) -> usize {
        let mut attempts = 0;
        let outcome = patiently(&self.backend, || {
            attempts += 1;
            apply(&*self.backend, batch)
        })
        .await;
        let repeated = attempts > 1;

        let mut queue = locked(&self.queue);
        let mut jobs = std::mem::take(&mut queue.in_flight);
        if matches!(&outcome, Err(error) if error.kind() == ErrorKind::Unreachable) {
            // Those behind have waited on the same silence. Renewal finds what they leave.
            jobs.extend(queue.jobs.drain(..));
        }
        let expected = jobs.len() + queue.jobs.len();
        drop(queue);
        let replies = outcome.unwrap_or_else(|error| vec![Err(error); jobs.len()]);
        for (job, reply) in jobs.into_iter().zip(replies) {
            job.finish(reply.map(|reply| Answer { reply, repeated }));
        }
        expected
    }

    /// Lets the callers that were just answered run first, since many ask again at once. Otherwise
    /// they fall into two groups, and each pays for a commit.
    async fn gather(&self, expected: usize, limit: Duration) {
        let (began, enough) = (Instant::now(), expected.min(self.backend.batch_limit()));
        for _ in 0..MOST_YIELDS {
            if locked(&self.queue).jobs.len() >= enough || began.elapsed() > limit {
                return;
            }
            tokio::task::yield_now().await;
        }
    }
}

impl Job {
    fn is_removal(&self) -> bool {
        matches!(self.request, Request::Remove(_))
    }

    fn is_wanted(&self) -> bool {
        self.is_removal()
            || self
                .caller
                .as_ref()
                .is_some_and(|caller| !caller.is_closed())
    }

    fn finish(mut self, answer: Result<Answer>) {
        let caller = self.caller.take();
        // The caller may flush the store next, and must find the lease idle.
        drop(self);
        if let Some(caller) = caller {
            drop(caller.send(answer));
        }
    }
}

/// One reply that may have been lost fails the batch, so that it is sent again.
async fn apply(backend: &dyn Backend, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
    let replies = backend.apply(batch).await?;
    let mut errors = replies.iter().filter_map(|reply| reply.as_ref().err());
    match errors.find(|error| error.kind() == ErrorKind::Unreachable) {
        Some(error) => Err(error.clone()),
        None => Ok(replies),
    }
}

/// Takes the oldest jobs, but none that would follow a write to the same lock.
fn take_batch(jobs: &mut VecDeque<Job>, limit: usize) -> Vec<Job> {
    let mut batch = Vec::with_capacity(jobs.len().min(limit));
    let mut later = Vec::new();
    let mut written = HashMap::with_capacity(batch.capacity());
    while batch.len() < limit && later.len() < limit {
        let Some(job) = jobs.pop_front() else { break };
        if !job.is_wanted() {
            continue;
        }
        let written = written.entry(job.request.name().clone()).or_insert(false);
        if *written {
            later.push(job);
        } else {
            *written = job.request.writes();
            batch.push(job);
        }
    }
    later.into_iter().rev().for_each(|job| jobs.push_front(job));
    batch
}

/// The task that empties the queue. It is dropped unfinished only when the runtime shuts down.
struct Drain(Option<Arc<Dispatcher>>);

impl Drain {
    async fn run(mut self) {
        if let Some(dispatcher) = &self.0 {
            while let Some(batch) = dispatcher.next_batch() {
                let sent = Instant::now();
                let expected = dispatcher.deliver(&batch).await;
                if batch.len() > 1 {
                    dispatcher.gather(expected, sent.elapsed() / 4).await;
                }
            }
        }
        self.0 = None;
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        let Some(dispatcher) = &self.0 else { return };
        let queue = &mut *locked(&dispatcher.queue);
        queue.runtime_gone = true;
        queue.draining = false;
        queue.jobs.extend(queue.in_flight.drain(..));
        queue.jobs.iter_mut().for_each(|job| job.caller = None);
        dispatcher.drained.notify_waiters();
    }
}

/// Guards that were dropped as the runtime shut down, as when `main` returns early, would keep
/// their locks for a whole lease. This gives them one short try, on a runtime of its own.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        let mut jobs = std::mem::take(&mut locked(&self.queue).jobs);
        if !jobs.iter().any(Job::is_removal) {
            return;
        }
        let backend = self.backend.clone();
        let releases = async move {
            backend.forget_connections();
            while !jobs.is_empty() {
                let batch = take_batch(&mut jobs, backend.batch_limit());
                let batch: Vec<_> = batch.into_iter().map(|job| job.request).collect();
                drop(patiently(&backend, || apply(&*backend, &batch)).await);
            }
            backend.rest().await;
        };
        let farewell = std::thread::Builder::new().spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            if let Ok(runtime) = runtime {
                drop(runtime.block_on(async { tokio::time::timeout(FAREWELL, releases).await }));
                runtime.shutdown_background();
            }
        });
        drop(farewell.map(|thread| thread.join()));
    }
}

pub(super) fn runtime_gone() -> Error {
    Error::new(
        ErrorKind::Unreachable,
        "the tokio runtime that opened the store has shut down",
    )
    .hint("open the store on a runtime that lives as long as it does")
}
