//! A worker's process. It takes each step on request, so the drill knows the order of all steps.

use std::pin::pin;
use std::time::Duration;

use fencepost::{Efficiency, Guard, Sequencer, Store};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::sockets::cut_connections;
use crate::child::{Setup, next_request, reply};
use crate::error::{Error, Result};

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Step {
    Acquire,
    Enter,
    Read,
    Write,
    Release,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) step: Step,
    /// What to write.
    pub(super) value: String,
    /// What to acquire the lock with.
    pub(super) lease: Duration,
    /// Cut all connections this far into the step, or at its end if that comes first.
    pub(super) cut_after: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) outcome: Result<Outcome>,
    pub(super) connections_cut: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Outcome {
    Granted { token: Option<i64>, lease: Duration },
    Read(String),
    Done,
}

enum Held {
    Nothing,
    Fenced(Guard),
    Unfenced(Guard<Efficiency>),
}

struct Worker<'a> {
    setup: &'a Setup,
    /// Opened on first use, since the store may be away when the process starts.
    store: Option<Store>,
    held: Held,
}

/// Runs until the drill kills this process.
pub(crate) async fn serve(setup: &Setup) -> Result<()> {
    let mut worker = Worker {
        setup,
        store: None,
        held: Held::Nothing,
    };
    loop {
        let request: Request = next_request().await?;
        let mut step = pin!(worker.take_step(&request));
        let (early, connections_cut) = match request.cut_after {
            Some(delay) => (timeout(delay, &mut step).await.ok(), cut_connections()),
            None => (None, 0),
        };
        let outcome = match early {
            Some(outcome) => outcome,
            None => step.await,
        };
        reply(&Answer {
            outcome,
            connections_cut,
        })?;
    }
}

impl Worker<'_> {
    /// No step asks the guard whether it is still held: a pause could come after the answer.
    async fn take_step(&mut self, request: &Request) -> Result<Outcome> {
        let (storage, value) = (&self.setup.storage, &request.value);
        match request.step {
            Step::Acquire => return self.acquire(request.lease).await,
            Step::Enter => storage.enter(self.sequencer()?).await?,
            Step::Read => return storage.read().await.map(Outcome::Read),
            Step::Write if storage.is_fenced() => {
                storage.write(Some(self.sequencer()?), value).await?
            }
            Step::Write => storage.write(None, value).await?,
            Step::Release => match std::mem::replace(&mut self.held, Held::Nothing) {
                Held::Nothing => {}
                Held::Fenced(guard) => guard.release().await?,
                Held::Unfenced(guard) => guard.release().await?,
            },
        }
        Ok(Outcome::Done)
    }

    async fn acquire(&mut self, ttl: Duration) -> Result<Outcome> {
        let store = match &self.store {
            Some(store) => store,
            None => self.store.insert(Store::open(&self.setup.store_url).await?),
        };
        let lock = store.lock(&self.setup.lock).ttl(ttl);
        let (token, lease);
        if self.setup.storage.is_fenced() {
            let guard = lock.acquire_within(LONGEST_WAIT).await?;
            (token, lease) = (Some(guard.token().get()), guard.ttl());
            self.held = Held::Fenced(guard);
        } else {
            let guard = lock.for_efficiency().acquire_within(LONGEST_WAIT).await?;
            (token, lease) = (None, guard.ttl());
            self.held = Held::Unfenced(guard);
        }
        Ok(Outcome::Granted { token, lease })
    }

    fn sequencer(&self) -> Result<&Sequencer> {
        match &self.held {
            Held::Fenced(guard) => Ok(guard.sequencer()),
            _ => Err(Error::invalid("a worker with no token was sent to a fence")),
        }
    }
}
