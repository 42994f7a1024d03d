//! One connection to one node, which carries commands in order and is replaced when in doubt.
//!
//! A command goes out at once, without waiting for earlier answers and whether or not anyone
//! waits for its own. So a node that is frozen finds each release behind its SET when it wakes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use redis::{Cmd, Value};
use tokio::sync::{Notify, mpsc};
use tokio::task::unconstrained;
use tokio::time::{Instant, timeout, timeout_at};

use super::server::{Connection, Server};
use crate::store::open::no_greeting;
use crate::store::patience::PATIENCE;
use crate::sync::locked;
use crate::{Error, ErrorKind, Result};

/// After a failed connection, commands fail for this long without another try.
const RESPITE: Duration = Duration::from_millis(50);

pub(super) type Recipient = Box<dyn FnOnce(Result<Value>) + Send>;

type Job = (Arc<Cmd>, Recipient);

pub(super) struct Line {
    server: Arc<Server>,
    health: Arc<Health>,
    worker: Mutex<Option<Handle>>,
}

struct Handle {
    jobs: mpsc::UnboundedSender<Job>,
    hang_up: Arc<Notify>,
}

#[derive(Default)]
struct Health {
    breaks: AtomicU64,
    unanswered: AtomicUsize,
    silent_since: Mutex<Option<Instant>>,
}

impl Line {
    pub(super) fn new(server: Arc<Server>) -> Self {
        Self {
            server,
            health: Arc::default(),
            worker: Mutex::default(),
        }
    }

    pub(super) fn send(&self, command: Arc<Cmd>, recipient: Recipient) {
        self.health.unanswered.fetch_add(1, Ordering::SeqCst);
        locked(&self.health.silent_since).get_or_insert_with(Instant::now);
        let (mut slot, mut job) = (locked(&self.worker), (command, recipient));
        if let Some(handle) = slot.as_ref() {
            match handle.jobs.send(job) {
                Ok(()) => return,
                Err(unsent) => job = unsent.0,
            }
        }
        let (jobs, queue) = mpsc::unbounded_channel();
        let hang_up = Arc::new(Notify::new());
        drop(jobs.send(job));
        let worker = Worker {
            server: self.server.clone(),
            health: self.health.clone(),
            queue,
            recipients: VecDeque::new(),
        };
        tokio::spawn(worker.run(hang_up.clone()));
        *slot = Some(Handle { jobs, hang_up });
    }

    /// Fails the commands that are under way. The next gets a new connection.
    pub(super) fn hang_up(&self) {
        if let Some(handle) = locked(&self.worker).take() {
            handle.hang_up.notify_one();
        }
    }

    /// How many connections have ended. Commands keep their order only while this stays the same.
    pub(super) fn breaks(&self) -> u64 {
        self.health.breaks.load(Ordering::SeqCst)
    }

    /// Since when the node has owed an answer and given none, over however many connections.
    pub(super) fn silent_since(&self) -> Option<Instant> {
        *locked(&self.health.silent_since)
    }
}

struct Worker {
    server: Arc<Server>,
    health: Arc<Health>,
    queue: mpsc::UnboundedReceiver<Job>,
    /// Of the commands that were sent, oldest first.
    recipients: VecDeque<Recipient>,
}

impl Worker {
    async fn run(mut self, hang_up: Arc<Notify>) {
        let cause = tokio::select! {
            biased;
            () = hang_up.notified() => {
                self.health.breaks.fetch_add(1, Ordering::SeqCst);
                self.cut_off()
            }
            cause = self.connect_and_serve() => cause,
        };
        self.queue.close();
        while let Some((_, recipient)) = self.queue.recv().await {
            self.recipients.push_back(recipient);
        }
        for recipient in self.recipients.drain(..) {
            self.health.unanswered.fetch_sub(1, Ordering::SeqCst);
            recipient(Err(cause.clone()));
        }
    }

    async fn connect_and_serve(&mut self) -> Error {
        match timeout(PATIENCE, self.server.connect()).await {
            Ok(Ok(connection)) => {
                let cause = self.serve(connection).await;
                self.health.breaks.fetch_add(1, Ordering::SeqCst);
                cause
            }
            Ok(Err(cause)) => {
                let until = Instant::now() + RESPITE;
                while let Ok(Some((_, recipient))) = timeout_at(until, self.queue.recv()).await {
                    self.answer(recipient, Err(cause.clone()));
                }
                cause
            }
            Err(_) => no_greeting(&self.server),
        }
    }

    /// Returns when the connection has failed, or the line is gone and all is answered.
    async fn serve(&mut self, mut connection: Connection) -> Error {
        let mut answers = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(answer) = answers.next() => match answer {
                    // After a failover, the same address may lead to a better server.
                    Err(cause) if Error::kind(&cause) == ErrorKind::Unreachable => return cause,
                    answer => {
                        if let Some(recipient) = self.recipients.pop_front() {
                            self.answer(recipient, answer);
                        }
                    }
                },
                _ = &mut connection.open, if answers.is_empty() => return self.cut_off(),
                job = self.queue.recv(), if answers.is_empty() || !self.is_drained() => {
                    let Some((command, recipient)) = job else {
                        if answers.is_empty() {
                            return self.cut_off();
                        }
                        continue;
                    };
                    let (server, over) = (self.server.clone(), connection.commands.clone());
                    // A call that yielded to the scheduler first could be overtaken by the next.
                    answers.push_back(unconstrained(async move { server.call(over, &command).await }));
                    self.recipients.push_back(recipient);
                }
            }
        }
    }

    fn is_drained(&self) -> bool {
        self.queue.is_closed() && self.queue.is_empty()
    }

    fn answer(&self, recipient: Recipient, answer: Result<Value>) {
        {
            let mut silent_since = locked(&self.health.silent_since);
            let owes_more = self.health.unanswered.fetch_sub(1, Ordering::SeqCst) > 1;
            *silent_since = owes_more.then(Instant::now);
        }
        recipient(answer);
    }

    fn cut_off(&self) -> Error {
        let cause = format!("the connection to {} was closed", self.server);
        Error::new(ErrorKind::Unreachable, cause)
    }
}
