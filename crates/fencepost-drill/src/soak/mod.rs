//! The soak: workers change a shared value while faults are injected into them.

mod check;
mod driver;
mod schedule;
mod sockets;
mod state;
mod summary;
pub(crate) mod worker;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use self::driver::Driver;
use self::state::SoakState;
use crate::Drill;
use crate::duration::show;
use crate::error::{Error, Result};
use crate::events::{Findings, Participant, Verdict};
use crate::scratch::Scratch;

/// The history is kept in memory.
const LONGEST: Duration = Duration::from_secs(6 * 3600);
/// How long the storage may be away when the soak ends.
const LAST_READ_LIMIT: Duration = Duration::from_secs(30);
const LAST_READ_PAUSE: Duration = Duration::from_millis(500);
/// No write has this id.
const FIRST_VALUE: &str = "0";
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Whether a soak's writes go through the fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fencing {
    /// Workers enter the fence, and write through it.
    On,
    /// Workers rely on the lock alone, so the store needs no tokens. Expect lost writes.
    Off,
}

/// What a soak has done so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Since the workers started.
    pub elapsed: Duration,
    /// How long the soak is to last.
    pub duration: Duration,
    /// Pauses, kills, revocations and connection cuts.
    pub faults: u64,
    /// How often a worker got the lock.
    pub grants: u64,
    /// Writes that were acknowledged.
    pub writes: u64,
    /// Writes that the fence refused.
    pub refused: u64,
}

/// The inner error is a verdict other than `Held`, or an interruption. The outer one means that
/// there is no history to check.
pub(crate) async fn run(
    drill: &Drill<'_>,
    duration: Duration,
    fencing: Fencing,
) -> Result<(Findings, Result<()>)> {
    if duration.is_zero() || duration > LONGEST {
        let cause = format!("a soak of {} is out of range", show(duration));
        let hint = format!("it can last up to {}; try `--soak 1m`", show(LONGEST));
        return Err(Error::invalid(cause).hint(hint));
    }
    let fenced = fencing == Fencing::On;
    let scratch = Scratch::plan(drill, fenced).await?;
    let soaked = soak(&scratch, duration).await;
    scratch.clean_up().await;
    let (found, ran) = soaked?;

    summary::say_counts(drill, &found)?;
    let verdict = summary::conclude(drill, &found, fenced);
    let ending = match ran {
        Err(interruption) if found.verdict != Verdict::Failed => {
            verdict.unwrap_or_else(|error| drill.observer.warning(&error.to_string()));
            Err(interruption)
        }
        _ => verdict,
    };
    Ok((found, ending))
}

/// The inner error is an interruption that cut the soak short.
async fn soak(scratch: &Scratch<'_>, duration: Duration) -> Result<(Findings, Result<()>)> {
    let Scratch { drill, storage, .. } = scratch;
    scratch.create("").await?;
    drill.unless_interrupted(write_first_value(scratch)).await?;
    let fence = if storage.is_fenced() { "the" } else { "no" };
    drill.say(format_args!(
        "Soaking for {}, with four workers and {fence} fence",
        show(duration)
    ))?;

    let state = SoakState::new(scratch);
    let ran = drill.unless_interrupted(work(&state, duration)).await;
    let elapsed = state.began.elapsed();
    drill.observer.progress(None);
    let stored = drill.unless_interrupted(read_last_value(&state)).await?;
    let events = state.into_events();
    let mut found = check::check(&events, &stored);
    (found.events, found.elapsed, found.storage) = (events, elapsed, storage.to_string());
    Ok((found, ran))
}

/// Workers carry on after every error, so this is where a missing right or a wrong setting shows.
async fn write_first_value(scratch: &Scratch<'_>) -> Result<()> {
    let (lock, storage) = (scratch.drill.store.lock(&scratch.lock), &scratch.storage);
    if storage.is_fenced() {
        let guard = lock.acquire().await?;
        storage.enter(guard.sequencer()).await?;
        storage.write(Some(guard.sequencer()), FIRST_VALUE).await?;
        Ok(guard.release().await?)
    } else {
        let guard = lock.for_efficiency().acquire().await?;
        storage.write(None, FIRST_VALUE).await?;
        Ok(guard.release().await?)
    }
}

/// The workers are killed when this ends or is dropped.
async fn work(state: &SoakState<'_>, duration: Duration) -> Result<()> {
    let drive = |number| Driver::run(state, Participant(number));
    let progress = report_progress(state, duration);
    let endless = async { tokio::join!(drive(0), drive(1), drive(2), drive(3), progress) };
    drop(tokio::time::timeout(duration, endless).await);
    Ok(())
}

async fn report_progress(state: &SoakState<'_>, duration: Duration) -> Infallible {
    loop {
        sleep(PROGRESS_INTERVAL).await;
        let counts = state.counts();
        state.scratch.drill.observer.progress(Some(Progress {
            elapsed: state.began.elapsed(),
            duration,
            faults: counts.faults,
            grants: counts.grants,
            writes: counts.writes,
            refused: counts.refused,
        }));
    }
}

async fn read_last_value(state: &SoakState<'_>) -> Result<String> {
    let began = Instant::now();
    loop {
        match state.scratch.storage.read().await {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() < LAST_READ_LIMIT => {
                state.warn("the last value cannot be read yet", &error);
                sleep(LAST_READ_PAUSE).await;
            }
            Err(error) => {
                return Err(error.hint("without the last value, the soak cannot be checked"));
            }
        }
    }
}
