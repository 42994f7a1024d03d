//! `fencepost job`

use std::time::SystemTime;

use fencepost::ErrorKind;
use fencepost::once::{JobRecord, JobState, Period};
use jiff::Timestamp;
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::output::{cell, print_json, print_table, say};
use crate::store::StoreFlag;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the latest attempt at a job
    Show {
        /// The name of the job
        job: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Delete a job's record and keys, so that it runs again
    Clear {
        /// The name of the job
        job: String,
    },
}

#[derive(Serialize)]
struct Shown<'a> {
    job: &'a str,
    state: &'static str,
    start: Option<String>,
    end: Option<String>,
    zone: Option<&'a str>,
    key: Option<&'a str>,
    host: Option<&'a str>,
    pid: Option<u32>,
    updated: Option<String>,
}

pub(super) async fn execute(command: Command, store: &StoreFlag) -> Result<()> {
    let store = store.require()?;
    match command {
        Command::Show { job, json } => {
            let found = store.with_existing(async |store| store.job(&job).await);
            let record = found.await?;
            if let Some(None) = record {
                say_no_such_job(&job);
            }
            show(&job, record.flatten().as_ref(), json)
        }
        Command::Clear { job } => {
            let cleared = store.with_existing(async |store| store.clear_job(&job).await);
            match cleared.await.map_err(explain_busy)? {
                Some(true) => say(format_args!("the record of job {job:?} is cleared")),
                Some(false) => say_no_such_job(&job),
                None => {}
            }
            Ok(())
        }
    }
}

fn explain_busy(failure: Failure) -> Failure {
    match failure.is(ErrorKind::Busy) {
        true => failure.hint("the job is running: clear it when it has ended"),
        false => failure,
    }
}

fn show(job: &str, record: Option<&JobRecord>, json: bool) -> Result<()> {
    let period = record.map(JobRecord::period);
    let shown = Shown {
        job,
        state: record.map_or("none", state),
        start: period.and_then(|period| time(period.start()?)),
        end: period.and_then(|period| time(period.end()?)),
        zone: period.and_then(Period::zone),
        key: period.and_then(Period::as_key),
        host: record.map(JobRecord::host),
        pid: record.map(JobRecord::pid),
        updated: record.and_then(|record| time(record.updated())),
    };
    if json {
        return print_json(&shown);
    }
    if record.is_none() {
        return Ok(());
    }
    let row = [
        job.to_owned(),
        shown.state.to_owned(),
        cell(period),
        cell(shown.host),
        cell(shown.pid),
        cell(shown.updated),
    ];
    print_table(["JOB", "STATE", "PERIOD", "HOST", "PID", "UPDATED"], &[row])
}

fn say_no_such_job(job: &str) {
    say(format_args!(
        "no such job: {job:?} has no record in this store"
    ));
}

fn state(record: &JobRecord) -> &'static str {
    match record.state() {
        JobState::Started => "started",
        JobState::Done => "done",
        JobState::Failed => "failed",
        JobState::Skipped => "skipped",
        _ => "unknown",
    }
}

fn time(moment: SystemTime) -> Option<String> {
    Timestamp::try_from(moment)
        .ok()
        .map(|moment| moment.to_string())
}
