//! Says who holds a lock that is waited for, or busy.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use fencepost::{Contender, ContenderState, ErrorKind, Store};
use tokio::time::{sleep, timeout};

use super::Settings;
use crate::contender::{describe, is_process};
use crate::failure::{Failure, Result};
use crate::output::say;

/// A shorter wait is not announced.
const SILENT_WAIT: Duration = Duration::from_secs(5);
const SILENT_WAIT_AT_A_TERMINAL: Duration = Duration::from_millis(300);
/// Naming the holder is optional, and must not hold up an exit.
const LOOKUP_LIMIT: Duration = Duration::from_secs(3);
const MOST_NAMED: usize = 3;

/// [`announcing`], and then [`explain`] if it fails. Cancel-safe if `waiting` is.
pub(crate) async fn explained<T>(
    waiting: impl Future<Output = fencepost::Result<T>>,
    store: &Store,
    settings: &Settings,
) -> Result<T> {
    match announcing(waiting, store, settings).await {
        Ok(granted) => Ok(granted),
        Err(error) => Err(explain(error, store, settings).await),
    }
}

/// Says once whom `waiting` waits for, if it takes a while.
pub(crate) async fn announcing<T>(
    waiting: impl Future<Output = T>,
    store: &Store,
    settings: &Settings,
) -> T {
    let announce = async {
        if settings.wait != Some(Duration::ZERO) && !settings.quiet {
            let mut pause = match stderr().is_terminal() {
                true => SILENT_WAIT_AT_A_TERMINAL,
                false => SILENT_WAIT,
            };
            // The lock may be between holders, or the store away.
            let (lock, holders) = loop {
                sleep(std::mem::replace(&mut pause, SILENT_WAIT)).await;
                if let Some(found) = find_obstacle(store, settings).await {
                    break found;
                }
            };
            say(format_args!("waiting for lock {lock:?}: {holders}"));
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
    if error.kind() != ErrorKind::Busy {
        return error.into();
    }
    if settings.quiet && settings.busy_code == Some(0) {
        return Failure::from_lines(ErrorKind::Busy, []).exiting_with(0);
    }
    // Of several locks, the message names the busy one.
    let message = error.to_string();
    let is_named = |lock: &&str| message.starts_with(&format!("lock {lock:?} "));
    let lock = settings.locks().find(is_named).unwrap_or(&settings.lock);
    let mut failure = Failure::from(error);
    if let Some(holders) = holders(store, lock).await.and_then(describe_all) {
        failure = failure.hint(holders);
    }
    match settings.busy_code {
        Some(code) => failure.exiting_with(code),
        None => failure,
    }
}

/// The first lock that this process does not hold yet, and its holders in words.
async fn find_obstacle<'a>(store: &Store, settings: &'a Settings) -> Option<(&'a str, String)> {
    let mut locks = Vec::from_iter(settings.locks());
    locks.sort_unstable();
    let is_this = |holder: &Contender| is_process(holder, std::process::id()) == Some(true);
    for &lock in &locks {
        let holders = holders(store, lock).await?;
        // Containers can share a pid and a host name, so the last lock is always named.
        if Some(&lock) == locks.last() || !holders.iter().any(is_this) {
            return Some((lock, describe_all(holders)?));
        }
    }
    None
}

async fn holders(store: &Store, lock: &str) -> Option<Vec<Contender>> {
    let mut others = timeout(LOOKUP_LIMIT, store.list(lock)).await.ok()?.ok()?;
    others.retain(|other| other.lock() == lock && other.state() != ContenderState::Waiting);
    Some(others)
}

fn describe_all(holders: Vec<Contender>) -> Option<String> {
    let mut named: Vec<String> = holders.iter().take(MOST_NAMED).map(describe).collect();
    if holders.len() > MOST_NAMED {
        named.push(format!("and {} more", holders.len() - MOST_NAMED));
    }
    (!named.is_empty()).then(|| named.join("; "))
}
