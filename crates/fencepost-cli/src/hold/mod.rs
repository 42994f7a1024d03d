//! The steps of running a command under a lock: check, wait, enter, run, release.

mod settings;
pub(crate) mod waiting;

use fencepost::{ErrorKind, Guard, Sequencer, Store};

pub(crate) use self::settings::{Flags, Purpose, Settings};
use crate::duration::show;
use crate::failure::{Failure, Result};
use crate::nesting;
use crate::output::say;
use crate::supervise::{Job, until_time_to_run};

pub(crate) const AFTER_HELP: &str = "\
COMMAND gets FENCEPOST_STORE and FENCEPOST_LOCK; for correctness, also
FENCEPOST_TOKEN and FENCEPOST_SEQUENCER; under once, FENCEPOST_IDEMPOTENCY_KEY.

The exit code is COMMAND's own, or:
  64 bad usage   69 unreachable   75 busy   76 lost   77 refused   78 unfit";

/// Finds what can go wrong without the lock, so that no one waits for it in vain.
pub(crate) async fn check(store: &Store, settings: &Settings) -> Result<()> {
    nesting::refuse_same_lock(store, &settings.lock).await?;
    for fence in &settings.fences {
        fence.probe().await?;
    }
    Ok(())
}

/// Enters the fences, waits until enough of the lease is left, and returns how to run the command under `guard`.
pub(crate) async fn prepare<P: fencepost::Purpose>(
    store: &Store,
    settings: &Settings,
    guard: &Guard<P>,
    sequencer: Option<&Sequencer>,
) -> Result<Job> {
    let lease = guard.ttl();
    let kill_after = settings.kill_after(lease);
    if show(lease) != show(settings.ttl) {
        let (given, asked, grace) = (show(lease), show(settings.ttl), show(kill_after));
        say(format_args!(
            "the store gave a lease of {given}, not {asked}; on loss, KILL follows TERM by {grace}"
        ));
    }
    if let Some(sequencer) = sequencer {
        for fence in &settings.fences {
            guard.while_held(fence.enter(sequencer)).await??;
        }
    }
    let mut variables = nesting::variables(store, &settings.lock, sequencer, &settings.fences);
    variables.extend_from_slice(&settings.variables);
    guard
        .while_held(until_time_to_run(guard, kill_after))
        .await?;
    Ok(Job {
        variables,
        kill_after,
    })
}

/// Gives up `grant` after its command was stopped. That is no clean end, so with a lock-delay it
/// is left to run out with its lease.
pub(crate) fn abandon<T>(grant: T, settings: &Settings, failure: Failure) -> Failure {
    if failure.is(ErrorKind::Lost) && !settings.lock_delay.is_zero() {
        std::mem::forget(grant);
    }
    failure
}

/// Releases the lock after a command that ended with `code`, and returns the code to exit with.
pub(crate) async fn release<P: fencepost::Purpose>(guard: Guard<P>, code: u8) -> Result<u8> {
    match guard.release().await.map_err(Failure::from) {
        Ok(()) => {}
        Err(failure) if failure.is(ErrorKind::Lost) => {
            return Err(failure.hint(format_args!(
                "the command ended by itself, with code {code}"
            )));
        }
        Err(unconfirmed) => unconfirmed.tell(),
    }
    Ok(code)
}
