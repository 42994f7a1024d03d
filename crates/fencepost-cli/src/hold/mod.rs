//! The steps of running a command under a lock: check, wait, enter, run, release.

mod names;
mod settings;
pub(crate) mod waiting;

use std::time::Duration;

use fencepost::{ErrorKind, GuardSet, Sequencer, Store};

pub(crate) use self::names::Names;
pub(crate) use self::settings::{Flags, LockFlags, Purpose, Settings};
use crate::duration::show;
use crate::failure::{Failure, Result};
use crate::output::say;
use crate::supervise::{Ended, Held, Job, STOPPED, until_time_to_run};
use crate::{nesting, sys};

/// The exit code at `--max-hold`, as timeout(1) has it.
pub(crate) const OVER_LIMIT: u8 = 124;

pub(crate) const AFTER_HELP: &str = "\
COMMAND gets FENCEPOST_STORE and FENCEPOST_LOCK; for correctness, also
FENCEPOST_TOKEN and FENCEPOST_SEQUENCER; under once, FENCEPOST_IDEMPOTENCY_KEY,
FENCEPOST_ATTEMPT, and FENCEPOST_PERIOD_START and _END or FENCEPOST_KEY.

The exit code is COMMAND's own, or:
  64 bad usage   69 unreachable   75 busy   76 lost   77 refused   78 unfit   124 --max-hold";

/// Finds what can go wrong without the lock, so that no one waits for it in vain.
pub(crate) async fn check(store: &Store, settings: &Settings) -> Result<()> {
    nesting::refuse_same_lock(store, settings).await?;
    for fence in &settings.fences {
        fence.probe().await?;
    }
    Ok(())
}

/// Enters the fences, waits until enough of the lease is left, and returns how to run the command
/// under `guard`. Call it as soon as the lock is granted, with LOCK's sequencer first.
pub(crate) async fn prepare<'a>(
    store: &Store,
    settings: &Settings,
    guard: &impl Held,
    sequencers: impl IntoIterator<Item = &'a Sequencer>,
) -> Result<Job> {
    let limit = settings.max_hold.map(|limit| sys::since_boot() + limit);
    let sequencers = Vec::from_iter(sequencers.into_iter().cloned());
    let kill_after = settings.kill_after(guard.ttl());
    say_if_lease_differs(settings, guard.ttl());
    let get_ready = async {
        enter_fences(settings, &sequencers).await?;
        let mut variables = nesting::variables(store, settings, &sequencers);
        variables.extend_from_slice(&settings.variables);
        until_time_to_run(guard, kill_after).await;
        Ok(Job {
            variables,
            kill_after,
            limit,
        })
    };
    let within = settings.max_hold.unwrap_or(Duration::MAX);
    match tokio::time::timeout(within, guard.while_held(get_ready)).await {
        Ok(job) => job?,
        Err(_) => Err(limit_reached(settings).hint("the command was not started")),
    }
}

pub(crate) fn say_if_lease_differs(settings: &Settings, lease: Duration) {
    let (given, asked) = (show(lease), show(settings.ttl));
    if given == asked {
        return;
    }
    let mut message = format!("the store gave a lease of {given}, not {asked}");
    if !settings.command.is_empty() {
        let grace = show(settings.kill_after(lease));
        message += &format!("; on loss, KILL follows TERM by {grace}");
    }
    say(message);
}

/// A database has a mark for each lock, so all grants enter it. Any other fence has one lock: the
/// one that it already names, or else the first.
pub(crate) async fn enter_fences(settings: &Settings, sequencers: &[Sequencer]) -> Result<()> {
    for fence in &settings.fences {
        let entering = match sequencers {
            [first, _, ..] if fence.tables().is_err() => {
                std::slice::from_ref(fence.find_owner(sequencers).await?.unwrap_or(first))
            }
            all => all,
        };
        for sequencer in entering {
            fence.enter(sequencer).await?;
        }
    }
    Ok(())
}

/// What to exit with after [`Ended::OverLimit`].
pub(crate) fn over_limit(settings: &Settings) -> Failure {
    limit_reached(settings).hint(STOPPED)
}

fn limit_reached(settings: &Settings) -> Failure {
    let (lock, limit) = (&settings.lock, show(settings.max_hold.unwrap_or_default()));
    let cause = format!("lock {lock:?} was held for its --max-hold of {limit}");
    Failure::new(ErrorKind::Lost, cause).exiting_with(OVER_LIMIT)
}

/// Gives up `grant` after its command was stopped. That is no clean end, so with a lock-delay it
/// is left to run out with its lease.
pub(crate) fn abandon<T>(grant: T, settings: &Settings, failure: Failure) -> Failure {
    if failure.is(ErrorKind::Lost) && !settings.lock_delay.is_zero() {
        std::mem::forget(grant);
    }
    failure
}

/// Releases the locks after the command has ended, and returns the code to exit with.
pub(crate) async fn release<P: fencepost::Purpose>(
    guards: GuardSet<P>,
    settings: &Settings,
    ended: Ended,
) -> Result<u8> {
    let released = match ended {
        Ended::Exited(_) => guards.release().await,
        Ended::OverLimit => guards.abandon().await,
    };
    match released.map_err(Failure::from) {
        Ok(()) => {}
        Err(failure) if failure.is(ErrorKind::Lost) => {
            return Err(match ended {
                Ended::Exited(code) => failure.hint(format_args!(
                    "the command ended by itself, with code {code}"
                )),
                Ended::OverLimit => failure.hint(STOPPED),
            });
        }
        Err(unconfirmed) => unconfirmed.tell(),
    }
    match ended {
        Ended::Exited(code) => Ok(code),
        Ended::OverLimit => Err(over_limit(settings)),
    }
}
