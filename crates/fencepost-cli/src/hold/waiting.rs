//! Waits for a lock, and says who holds it.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use fencepost::{ContenderState, ErrorKind, Guard, Lock, Purpose, Store};
use tokio::time::{sleep, timeout};

use super::Settings;
use crate::contender::describe;
use crate::failure::{Failure, Result};
use crate::output::say;

/// A shorter wait is not announced.
const QUIET_WAIT: Duration = Duration::from_millis(300);
/// Naming the holder is optional, and must not hold up an exit.
const LOOKUP_LIMIT: Duration = Duration::from_secs(3);
const MOST_NAMED: usize = 3;

/// Cancel-safe.
pub(crate) async fn acquire<P: Purpose>(
    lock: Lock<P>,
    store: &Store,
    settings: &Settings,
) -> Result<Guard<P>> {
    let acquiring = async {
        match settings.wait {
            Some(limit) => lock.acquire_within(limit).await,
            None => lock.acquire().await,
        }
    };
    match announcing(acquiring, store, settings).await {
        Ok(guard) => Ok(guard),
        Err(error) => Err(explain(error, store, settings).await),
    }
}

/// Tells a user at a terminal whom `waiting` waits for, if it takes a while.
pub(crate) async fn announcing<T>(
    waiting: impl Future<Output = T>,
    store: &Store,
    settings: &Settings,
) -> T {
    let announce = async {
        if settings.wait != Some(Duration::ZERO) && stderr().is_terminal() {
            sleep(QUIET_WAIT).await;
            if let Some(holders) = describe_holders(store, &settings.lock).await {
                say(format_args!(
                    "waiting for lock {:?}: {holders}",
                    settings.lock
                ));
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        outcome = waiting => outcome,
        never = announce => never,
    }
}

/// Gives a busy lock its holder's name, and the exit code that the user chose.
pub(crate) async fn explain(
    error: fencepost::Error,
    store: &Store,
    settings: &Settings,
) -> Failure {
    let mut failure = Failure::from(error);
    if !failure.is(ErrorKind::Busy) {
        return failure;
    }
    if let Some(holders) = describe_holders(store, &settings.lock).await {
        failure = failure.hint(holders);
    }
    match settings.busy_code {
        Some(code) => failure.exiting_with(code),
        None => failure,
    }
}

async fn describe_holders(store: &Store, lock: &str) -> Option<String> {
    let mut others = timeout(LOOKUP_LIMIT, store.list(lock)).await.ok()?.ok()?;
    others.retain(|other| other.lock() == lock && other.state() != ContenderState::Waiting);
    let mut named: Vec<String> = others.iter().take(MOST_NAMED).map(describe).collect();
    if others.len() > MOST_NAMED {
        named.push(format!("and {} more", others.len() - MOST_NAMED));
    }
    (!named.is_empty()).then(|| named.join("; "))
}
