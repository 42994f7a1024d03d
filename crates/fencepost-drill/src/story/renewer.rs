//! The child process that plays A or B.
//!
//! It replies with a [`Grant`], waits for a certificate, and replies with a [`WriteResult`]. Each
//! reply is wrapped in a `Result`.

use std::time::Duration;

use fencepost::{ErrorKind, Store};
use serde::{Deserialize, Serialize};

use crate::child::{Setup, next_request, reply};
use crate::error::{Error, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct Timing {
    pub(super) lease: Duration,
    pub(super) wait: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) token: i64,
    pub(super) lease: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum WriteResult {
    Stored,
    Stale(Error),
}

pub(crate) async fn serve(setup: &Setup, timing: &Timing) -> Result<()> {
    let outcome = async {
        let store = Store::open(&setup.store_url).await?;
        let renewed = renew(&store, setup, timing).await;
        store.flush().await;
        renewed
    };
    match outcome.await {
        Ok(()) => Ok(()),
        failed => reply(&failed),
    }
}

async fn renew(store: &Store, setup: &Setup, timing: &Timing) -> Result<()> {
    let lock = store.lock(&setup.lock).ttl(timing.lease);
    let guard = lock.acquire_within(timing.wait).await?;
    setup.storage.enter(guard.sequencer()).await?;
    let (token, lease) = (guard.token().get(), guard.ttl());
    reply(&Ok::<_, Error>(Grant { token, lease }))?;

    let certificate: String = next_request().await?;
    // Asking the guard first would prove nothing: the pause could as well come after the answer.
    let written = setup.storage.write(Some(guard.sequencer()), &certificate);
    reply(&Ok::<_, Error>(match written.await {
        Ok(()) => WriteResult::Stored,
        Err(refusal) if refusal.is(ErrorKind::Stale) => WriteResult::Stale(refusal),
        Err(error) => return Err(error),
    }))
}
