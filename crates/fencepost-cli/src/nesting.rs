//! The variables that a run gives its command, and what commands under it read from them.

use std::env;
use std::ffi::OsString;

use fencepost::fence::Mark;
use fencepost::{Contender, ContenderState, Sequencer, Store};
use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::store::STORE;
use crate::sys::Process;

const LOCK: &str = "FENCEPOST_LOCK";
const TOKEN: &str = "FENCEPOST_TOKEN";
const SEQUENCER: &str = "FENCEPOST_SEQUENCER";
const SEQUENCERS: &str = "FENCEPOST_SEQUENCERS";
/// Private. It holds a line of JSON for each enclosing run; the name carries the version.
const RUNS: &str = "_FENCEPOST_RUNS_1";
const PGOPTIONS: &str = "PGOPTIONS";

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
        let (text, mut runs) = (variable(RUNS), Vec::new());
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

    /// One store has many URLs, so its own word on who holds is used where it has one.
    fn is(&self, holder: &Contender, store: &Store) -> bool {
        match holder.pid().zip(holder.host()) {
            Some((pid, host)) => {
                i32::try_from(pid) == Ok(self.pid)
                    && host == rustix::system::uname().nodename().to_string_lossy()
            }
            None => self.store == store.to_string(),
        }
    }
}

/// Fails if an enclosing run holds `lock`, so that waiting for it would never end.
pub(crate) async fn refuse_same_lock(store: &Store, lock: &str) -> Result<()> {
    for run in Run::enclosing().iter().filter(|run| run.lock == lock) {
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

/// The changes to the environment for a command under `lock`. `None` unsets.
pub(crate) fn variables(
    store: &Store,
    lock: &str,
    sequencer: Option<&Sequencer>,
    presents_to_postgres: bool,
) -> Vec<(&'static str, Option<OsString>)> {
    let runs = Run::enclosing().into_iter().chain(Run::this(store, lock));
    let runs: Vec<String> = runs
        .filter_map(|run| serde_json::to_string(&run).ok())
        .collect();
    let mut all = inherited();
    if let Some(own) = sequencer {
        // An earlier grant of this lock is over, or this one would not have been made.
        let is_over = |old: Sequencer| (old.lock(), old.issuer()) == (own.lock(), own.issuer());
        all.retain(|text| !text.parse().is_ok_and(is_over));
        all.push(own.to_string());
    }
    let all = all.join(",");
    let mut variables = vec![
        (STORE, Some(store.url().into())),
        (LOCK, Some(lock.into())),
        (TOKEN, sequencer.map(|own| own.token().to_string().into())),
        (SEQUENCER, sequencer.map(|own| own.to_string().into())),
        (SEQUENCERS, (!all.is_empty()).then(|| all.clone().into())),
        (RUNS, Some(runs.join("\n").into())),
    ];
    if presents_to_postgres {
        // The last setting wins, so this one repeats the sequencers of outer runs.
        let mut options = env::var_os(PGOPTIONS).unwrap_or_default();
        options.push(if options.is_empty() { "" } else { " " });
        options.push(format!("-c fencepost.sequencer={all}"));
        variables.push((PGOPTIONS, Some(options)));
    }
    variables
}

/// The sequencer of the innermost run.
pub(crate) fn innermost() -> Result<Sequencer> {
    match variable(SEQUENCER).trim() {
        "" => Err(no_sequencer()),
        text => Ok(text.parse()?),
    }
}

/// The sequencers of all enclosing runs.
pub(crate) struct Sequencers {
    outer: Vec<Sequencer>,
    innermost: Sequencer,
}

impl Sequencers {
    pub(crate) fn from_environment() -> Result<Self> {
        let parsed: Result<Vec<Sequencer>, _> =
            inherited().iter().map(|text| text.parse()).collect();
        let mut outer = parsed?;
        let innermost = outer.pop().ok_or_else(no_sequencer)?;
        Ok(Self { outer, innermost })
    }

    /// The innermost for the lock and issuer that `mark` names, else the innermost of all.
    pub(crate) fn pick(&self, mark: Option<&Mark>) -> &Sequencer {
        let owner = mark.map(|mark| (mark.lock(), mark.issuer()));
        self.pick_where(|sequencer| Some((sequencer.lock(), sequencer.issuer())) == owner)
    }

    /// The innermost that `fits`, else the innermost of all.
    pub(crate) fn pick_where(&self, fits: impl Fn(&Sequencer) -> bool) -> &Sequencer {
        let mut all = self.outer.iter().chain([&self.innermost]);
        all.rfind(|sequencer| fits(sequencer))
            .unwrap_or(&self.innermost)
    }
}

/// Outermost first. One that a script put in FENCEPOST_SEQUENCER itself counts as the innermost.
fn inherited() -> Vec<String> {
    let (all, innermost) = (variable(SEQUENCERS), variable(SEQUENCER));
    let outer = all
        .split(',')
        .map(str::trim)
        .filter(|text| *text != innermost.trim());
    let texts = outer
        .chain([innermost.trim()])
        .filter(|text| !text.is_empty());
    texts.map(String::from).collect()
}

fn variable(name: &str) -> String {
    env::var_os(name)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

fn no_sequencer() -> Failure {
    Failure::usage(format_args!(
        "there is no sequencer: {SEQUENCER} is not set"
    ))
    .hint("run this under `fencepost run`, or `fencepost once --fence TARGET`")
    .hint("a lock for efficiency has no sequencer")
}
