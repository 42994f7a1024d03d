//! Whatever holds locks until JavaScript ends it: a guard, a set of guards, or a job's attempt.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use fencepost::once::Attempt;
use fencepost::{Error, Guard, GuardSet, Purpose, Result};
use serde::Deserialize;
use tokio::sync::RwLock;

use crate::bridge::{Bridge, Call, Id, closed};

/// How the work ended. Only an attempt records it.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Ending {
    Succeeded,
    Failed,
    NotStarted,
    Crashed,
}

#[async_trait]
pub(crate) trait Held: Send + Sync {
    fn remaining(&self) -> Duration;
    async fn lost(&self) -> Error;
    async fn end(self: Box<Self>, ending: Ending) -> Result<()>;
}

/// A wait for the loss holds the read lock, so it must be cancelled before the end.
pub(crate) type Slot = Arc<RwLock<Option<Box<dyn Held>>>>;

pub(crate) fn keep(call: &Call, held: impl Held + 'static) {
    let slot: Slot = Arc::new(RwLock::new(Some(Box::new(held))));
    call.bridge.grants.insert(call.id, slot);
}

/// Reads the clock, so it is right even if no timer has fired since a pause.
pub(crate) fn remaining(bridge: &Bridge, grant: Id) -> Result<Duration> {
    let slot = bridge.grants.get(grant)?;
    let held = slot.try_read().map_err(|_| closed())?;
    let held = held.as_ref().ok_or_else(closed)?;
    let remaining = held.remaining();
    if !remaining.is_zero() {
        return Ok(remaining);
    }
    let _timers = bridge.runtime.enter();
    let mut lost = held.lost();
    match lost.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(error) => Err(error),
        Poll::Pending => Ok(remaining),
    }
}

pub(crate) async fn lost(slot: Slot) -> Error {
    match &*slot.read().await {
        Some(held) => held.lost().await,
        None => closed(),
    }
}

pub(crate) async fn end(slot: Slot, ending: Ending) -> Result<()> {
    let held = slot.write().await.take().ok_or_else(closed)?;
    held.end(ending).await
}

#[async_trait]
impl<P: Purpose> Held for Guard<P> {
    fn remaining(&self) -> Duration {
        Guard::remaining(self)
    }

    async fn lost(&self) -> Error {
        Guard::lost(self).await
    }

    async fn end(self: Box<Self>, _: Ending) -> Result<()> {
        self.release().await
    }
}

#[async_trait]
impl<P: Purpose> Held for GuardSet<P> {
    fn remaining(&self) -> Duration {
        GuardSet::remaining(self)
    }

    async fn lost(&self) -> Error {
        GuardSet::lost(self).await
    }

    async fn end(self: Box<Self>, _: Ending) -> Result<()> {
        self.release().await
    }
}

#[async_trait]
impl<P: Purpose> Held for Attempt<P> {
    fn remaining(&self) -> Duration {
        self.guard().remaining()
    }

    async fn lost(&self) -> Error {
        self.guard().lost().await
    }

    async fn end(self: Box<Self>, ending: Ending) -> Result<()> {
        match ending {
            Ending::Succeeded => self.succeed().await,
            Ending::Failed => self.fail().await,
            Ending::NotStarted => self.cancel().await,
            Ending::Crashed => self.crash().await,
        }
    }
}
