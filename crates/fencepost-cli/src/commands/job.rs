//! `fencepost job`

mod view;

use std::time::Duration;

use fencepost::ErrorKind;

pub(super) use self::view::time;
use crate::duration;
use crate::failure::{Failure, Result};
use crate::output::{print, printable, say};
use crate::store::StoreFlag;

/// The exit code of a job that is behind or out of attempts.
pub(super) const NOT_DONE: u8 = 1;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show every job, with its latest attempt and its last success
    List {
        /// Only jobs whose names start with this
        prefix: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Show the latest attempt at a job
    Show {
        /// The name of the job
        job: String,
        /// The latest attempt at this key
        #[arg(long)]
        key: Option<String>,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show a job's latest attempts, newest first
    History {
        /// The name of the job
        job: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Exit 0 if the latest period that is due is done, else say why and exit 1
    Check {
        /// The name of the job
        job: String,
        /// A period is due this long after its start
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse, allow_hyphen_values = true)]
        grace: Duration,
    },
    /// Delete a job's record and keys, so that it runs again
    Clear {
        /// The name of the job
        job: String,
        /// Forget only this key
        #[arg(long)]
        key: Option<String>,
    },
}

pub(super) async fn execute(command: Command, store: &StoreFlag) -> Result<()> {
    let store = store.require()?;
    match command {
        Command::List { prefix, json } => list(store, &prefix.unwrap_or_default(), json).await,
        Command::Show { job, key, json } => show(store, &job, key.as_deref(), json).await,
        Command::History { job, json } => history(store, &job, json).await,
        Command::Check { job, grace } => check(store, &job, grace).await,
        Command::Clear { job, key } => clear(store, &job, key.as_deref()).await,
    }
}

async fn list(store: &StoreFlag, prefix: &str, json: bool) -> Result<()> {
    let jobs = store.with_existing(async |store| store.jobs(prefix).await);
    let jobs = jobs.await?.unwrap_or_default();
    view::list(&jobs, json)?;
    match jobs.iter().find_map(|job| job.latest().err()) {
        Some(unreadable) => Err(unreadable.into()),
        None => Ok(()),
    }
}

async fn show(store: &StoreFlag, job: &str, key: Option<&str>, json: bool) -> Result<()> {
    let found = store.with_existing(async |store| match key {
        Some(key) => store.job_key(job, key).await,
        None => store.job(job).await,
    });
    let record = found.await?;
    if let Some(None) = record {
        say_not_found(job, key);
    }
    view::show(job, record.flatten().as_ref(), json)
}

async fn history(store: &StoreFlag, job: &str, json: bool) -> Result<()> {
    let attempts = store.with_existing(async |store| store.job_history(job).await);
    let attempts = attempts.await?;
    if attempts.as_ref().is_some_and(Vec::is_empty) {
        say_not_found(job, None);
    }
    view::history(job, &attempts.unwrap_or_default(), json)
}

/// Success is silent, since cron mails whatever is printed.
async fn check(store: &StoreFlag, job: &str, grace: Duration) -> Result<()> {
    let checked = store.with_existing(async |store| store.check_job(job, grace).await);
    match checked.await? {
        Some(check) if check.is_ok() => return Ok(()),
        Some(check) => print(check)?,
        None => print(printable(format_args!(
            "job {job:?} has no record: the store does not exist"
        )))?,
    }
    Err(Failure::from_lines(ErrorKind::NotFound, []).exiting_with(NOT_DONE))
}

async fn clear(store: &StoreFlag, job: &str, key: Option<&str>) -> Result<()> {
    let cleared = store.with_existing(async |store| match key {
        Some(key) => store.clear_job_key(job, key).await,
        None => store.clear_job(job).await,
    });
    match (cleared.await.map_err(explain_busy)?, key) {
        (Some(true), Some(key)) => say(format_args!("key {key:?} of job {job:?} is cleared")),
        (Some(true), None) => say(format_args!("the record of job {job:?} is cleared")),
        (Some(false), _) => say_not_found(job, key),
        (None, _) => {}
    }
    Ok(())
}

fn explain_busy(failure: Failure) -> Failure {
    match failure.is(ErrorKind::Busy) {
        true => failure.hint("the job is running: clear it when it has ended"),
        false => failure,
    }
}

fn say_not_found(job: &str, key: Option<&str>) {
    say(match key {
        Some(key) => format!("no such key: job {job:?} has no record of {key:?} in this store"),
        None => format!("no such job: {job:?} has no record in this store"),
    });
}
