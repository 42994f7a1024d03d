//! One connection to one node, which carries commands in order and is reopened after a failure.
//!
//! Commands are pipelined, and are sent even if no one waits for the answer. So a frozen node that
//! wakes up runs each release right after the SET that it undoes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use redis::Value;
use tokio::sync::{Notify, mpsc};
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout, timeout_at};

use super::server::{Command, OpenConnection, Server};
use crate::store::open::no_first_reply;
use crate::store::retry::RETRY_LIMIT;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// After a failed connection, commands fail for this long without another try.
const RECONNECT_DELAY: Duration = Duration::from_millis(50);

pub(super) type Callback = Box<dyn FnOnce(Result<Value>) + Send>;

type Job = (Command, Callback);

pub(super) struct Connection {
    server: Arc<Server>,
    health: Arc<Health>,
    worker: Mutex<Option<Handle>>,
}

struct Handle {
    jobs: mpsc::UnboundedSender<Job>,
    close: Arc<Notify>,
    opened: Instant,
}

#[derive(Default)]
struct Health {
    disconnects: AtomicU64,
    unanswered: AtomicUsize,
    silent_since: Mutex<Option<Instant>>,
}

impl Connection {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            health: Arc::default(),
            worker: Mutex::default(),
        }
    }

    pub(super) fn send(&self, command: Command, callback: Callback) {
        self.health.unanswered.fetch_add(1, Ordering::SeqCst);
        locked(&self.health.silent_since).get_or_insert_with(Instant::now);
        let (mut slot, mut job) = (locked(&self.worker), (command, callback));
        if let Some(handle) = slot.as_ref() {
            match handle.jobs.send(job) {
                Ok(()) => return,
                Err(unsent) => job = unsent.0,
            }
        }
        let (jobs, queue) = mpsc::unbounded_channel();
        let close = Arc::new(Notify::new());
        drop(jobs.send(job));
        let worker = Worker {
            server: self.server.clone(),
            health: self.health.clone(),
            queue,
            callbacks: VecDeque::new(),
        };
        tokio::spawn(worker.run(close.clone()));
        *slot = Some(Handle {
            jobs,
            close,
            opened: Instant::now(),
        });
    }

    /// Sends a command whose answer is of no interest, unless that needs a new connection.
    pub(super) fn send_if_connected(&self, command: Command) {
        if let Some(handle) = locked(&self.worker).as_ref() {
            self.health.unanswered.fetch_add(1, Ordering::SeqCst);
            if handle.jobs.send((command, Box::new(drop))).is_err() {
                self.health.unanswered.fetch_sub(1, Ordering::SeqCst);
            }
        }
    }

    /// Fails the commands that are under way. The next gets a new connection.
    pub(super) fn close(&self) {
        if let Some(handle) = locked(&self.worker).take() {
            handle.close.notify_one();
        }
    }

    /// Silence is counted across reconnects, but each connection gets this long to end it.
    pub(super) fn close_if_silent_for(&self, limit: Duration) {
        let is_old = |handle: &Handle| handle.opened.elapsed() > limit;
        if self.is_silent_for(limit) && locked(&self.worker).as_ref().is_some_and(is_old) {
            self.close();
        }
    }

    pub(super) fn is_silent_for(&self, limit: Duration) -> bool {
        self.silent_since().is_some_and(|at| at.elapsed() > limit)
    }

    /// How many connections have ended. Commands keep their order only while this stays the same.
    pub(super) fn disconnects(&self) -> u64 {
        self.health.disconnects.load(Ordering::SeqCst)
    }

    /// Since when a command has been waiting with no answer from the node, across reconnects.
    pub(super) fn silent_since(&self) -> Option<Instant> {
        *locked(&self.health.silent_since)
    }
}

struct Worker {
    server: Arc<Server>,
    health: Arc<Health>,
    queue: mpsc::UnboundedReceiver<Job>,
    /// Of the commands that were sent, oldest first.
    callbacks: VecDeque<Callback>,
}

impl Worker {
    async fn run(mut self, close: Arc<Notify>) {
        let cause = tokio::select! {
            biased;
            () = close.notified() => {
                self.health.disconnects.fetch_add(1, Ordering::SeqCst);
                self.closed_error()
            }
            cause = self.connect_and_serve() => cause,
        };
        self.queue.close();
        self.server.waiters.disconnected(self.server.index);
        while let Some((_, callback)) = self.queue.recv().await {
            self.callbacks.push_back(callback);
        }
        for callback in self.callbacks.drain(..) {
            self.health.unanswered.fetch_sub(1, Ordering::SeqCst);
            callback(Err(cause.clone()));
        }
    }

    async fn connect_and_serve(&mut self) -> Error {
        match timeout(RETRY_LIMIT, self.server.connect().boxed()).await {
            Ok(Ok(connection)) => {
                let cause = self.serve(connection).await;
                self.health.disconnects.fetch_add(1, Ordering::SeqCst);
                cause
            }
            Ok(Err(cause)) => {
                let until = Instant::now() + RECONNECT_DELAY;
                while let Ok(Some((_, callback))) = timeout_at(until, self.queue.recv()).await {
                    self.answer(callback, Err(cause.clone()));
                }
                cause
            }
            Err(_) => no_first_reply(&self.server),
        }
    }

    /// Returns when the connection has failed, or its owner is gone and all is answered.
    async fn serve(&mut self, mut connection: OpenConnection) -> Error {
        let mut answers = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(answer) = answers.next() => match answer {
                    Err(cause) => return cause,
                    Ok(answer) => {
                        if let Some(callback) = self.callbacks.pop_front() {
                            self.answer(callback, answer);
                        }
                    }
                },
                _ = &mut connection.open, if answers.is_empty() => return self.closed_error(),
                job = self.queue.recv(), if answers.is_empty() || !self.is_drained() => {
                    let Some((command, callback)) = job else {
                        if answers.is_empty() {
                            return self.closed_error();
                        }
                        continue;
                    };
                    let (server, over) = (self.server.clone(), connection.session.clone());
                    // A call that yielded to the scheduler first could be overtaken by the next.
                    answers.push_back(unconstrained(async move { server.call(over, command).await }));
                    self.callbacks.push_back(callback);
                }
            }
        }
    }

    fn is_drained(&self) -> bool {
        self.queue.is_closed() && self.queue.is_empty()
    }

    fn answer(&self, callback: Callback, answer: Result<Value>) {
        {
            let mut silent_since = locked(&self.health.silent_since);
            let owes_more = self.health.unanswered.fetch_sub(1, Ordering::SeqCst) > 1;
            *silent_since = owes_more.then(Instant::now);
        }
        callback(answer);
    }

    fn closed_error(&self) -> Error {
        let cause = format!("the connection to {} was closed", self.server);
        Error::new(ErrorKind::Unreachable, cause)
    }
}
