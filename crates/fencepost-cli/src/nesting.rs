//! The variables that a run gives its command, and the check for a run inside itself.

use std::env;
use std::ffi::OsString;

use fencepost::fence::Inherited;
use fencepost::{Contender, ContenderState, Sequencer, Store};
use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};

use crate::contender::is_process;
use crate::failure::{Failure, Result};
use crate::hold::Settings;
use crate::store::STORE;
use crate::sys::Process;

const LOCK: &str = "FENCEPOST_LOCK";
/// Private. It holds a line of JSON for each lock of each enclosing run; the name carries the version.
const RUNS: &str = "_FENCEPOST_RUNS_1";

/// An enclosing run. It may have ended since, if this process is a daemon that it left behind.
#[derive(Serialize, Deserialize)]
struct Run {
    lock: String,
    store: String,
    pid: i32,
    started: u64,
}

impl Run {
    fn this(store: &Store, lock: &str) -> Option<Self> {
        let process = Process::find(getpid())?;
        Some(Self {
            lock: lock.to_owned(),
            store: store.to_string(),
            pid: process.pid.as_raw_pid(),
            started: process.started,
        })
    }

    fn enclosing() -> Vec<Self> {
        let (text, mut runs) = (env::var(RUNS).unwrap_or_default(), Vec::new());
        for run in text
            .lines()
            .filter_map(|line| serde_json::from_str::<Self>(line).ok())
        {
            let process = Pid::from_raw(run.pid.max(0)).map(|pid| Process {
                pid,
                started: run.started,
            });
            runs.extend(process.is_some_and(Process::is_alive).then_some(run));
        }
        runs
    }

    /// One store has many URLs, so the holder's pid and host decide where the store lists them.
    fn is(&self, holder: &Contender, store: &Store) -> bool {
        is_process(holder, self.pid.unsigned_abs())
            .unwrap_or_else(|| self.store == store.to_string())
    }
}

/// Fails if an enclosing run holds any of the locks, so that waiting for it would never end.
pub(crate) async fn refuse_same_lock(store: &Store, settings: &Settings) -> Result<()> {
    let is_wanted = |run: &&Run| settings.locks().any(|lock| lock == run.lock);
    for run in Run::enclosing().iter().filter(is_wanted) {
        let lock = run.lock.as_str();
        let holds =
            |other: &Contender| other.lock() == lock && other.state() == ContenderState::Holding;
        let contenders = store.list(lock).await?;
        if contenders
            .iter()
            .any(|other| holds(other) && run.is(other, store))
        {
            let cause = format!(
                "lock {lock:?} is already held by an enclosing run (pid {})",
                run.pid
            );
            return Err(Failure::usage(cause).hint(
                "nested runs on one lock would deadlock: drop the inner one, or use another lock",
            ));
        }
    }
    Ok(())
}

/// The changes to the environment for a command under these grants. `None` unsets.
pub(crate) fn variables(
    store: &Store,
    settings: &Settings,
    sequencers: &[Sequencer],
) -> Vec<(&'static str, Option<OsString>)> {
    let own = settings.locks().filter_map(|lock| Run::this(store, lock));
    let runs = Run::enclosing().into_iter().chain(own);
    let runs: Vec<String> = runs
        .filter_map(|run| serde_json::to_string(&run).ok())
        .collect();
    let mut variables = Inherited::child_variables(sequencers, &settings.fences);
    variables.extend([
        (STORE, Some(store.url().into())),
        (LOCK, Some(settings.lock.as_str().into())),
        (RUNS, Some(runs.join("\n").into())),
    ]);
    variables
}
