//! Jobs and attempts as tables and as JSON.

use std::time::{SystemTime, UNIX_EPOCH};

use fencepost::once::{JobRecord, JobState, JobSummary, Period};
use jiff::Timestamp;
use serde::Serialize;

use crate::duration::show_roughly;
use crate::failure::Result;
use crate::output::{cell, print_json, print_table};

#[derive(Serialize)]
struct Shown<'a> {
    job: &'a str,
    state: &'static str,
    running: bool,
    start: Option<String>,
    end: Option<String>,
    zone: Option<&'a str>,
    key: Option<&'a str>,
    attempt: Option<u32>,
    host: Option<&'a str>,
    pid: Option<u32>,
    started: Option<String>,
    updated: Option<String>,
    duration_ms: Option<u128>,
    exit_code: Option<i32>,
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    latest: Shown<'a>,
    last_success: Option<String>,
}

impl<'a> Shown<'a> {
    fn new(job: &'a str, record: Option<&'a JobRecord>) -> Self {
        let period = record.map(JobRecord::period);
        let owned = record.filter(|record| !record.host().is_empty());
        Self {
            job,
            state: record.map_or("none", |record| record.state().as_str()),
            running: record.is_some_and(JobRecord::is_running),
            start: period.and_then(|period| time(period.start()?)),
            end: period.and_then(|period| time(period.end()?)),
            zone: period.and_then(Period::zone),
            key: period.and_then(Period::as_key),
            attempt: record.map(JobRecord::number),
            host: owned.map(JobRecord::host),
            pid: owned.map(JobRecord::pid),
            started: record.and_then(|record| time(record.started()?)),
            updated: record.and_then(|record| time(updated(record)?)),
            duration_ms: record.and_then(|record| Some(record.duration()?.as_millis())),
            exit_code: record.and_then(JobRecord::exit_code),
        }
    }
}

pub(super) fn show(job: &str, record: Option<&JobRecord>, json: bool) -> Result<()> {
    let shown = Shown::new(job, record);
    if json {
        return print_json(&shown);
    }
    let Some(record) = record else {
        return Ok(());
    };
    let row = [
        job.to_owned(),
        match record.state() {
            JobState::Started => format!("{} ({})", shown.state, state(record)),
            _ => shown.state.to_owned(),
        },
        record.period().to_string(),
        cell(shown.host),
        cell(shown.pid),
        cell(shown.updated),
    ];
    print_table(["JOB", "STATE", "PERIOD", "HOST", "PID", "UPDATED"], &[row])
}

pub(super) fn list(jobs: &[JobSummary], json: bool) -> Result<()> {
    if json {
        return print_json(&Vec::from_iter(jobs.iter().map(listed)));
    }
    let row = |job: &JobSummary| {
        let latest = job.latest().ok();
        let [state, started, duration, exit, host] =
            latest.map_or_else(|| [UNREADABLE, "-", "-", "-", "-"].map(String::from), cells);
        let success = time_cell(job.last_success().and_then(updated));
        let next = time_cell(latest.and_then(|latest| latest.period().end()));
        let name = job.name().to_owned();
        [name, state, started, duration, exit, host, success, next]
    };
    let [state, started, duration, exit, host] = COLUMNS;
    let (success, next) = ("LAST SUCCESS", "NEXT PERIOD");
    let header = ["JOB", state, started, duration, exit, host, success, next];
    print_table(header, &Vec::from_iter(jobs.iter().map(row)))
}

const UNREADABLE: &str = "unreadable";

fn listed(job: &JobSummary) -> Listed<'_> {
    let record = job.latest().ok();
    let mut latest = Shown::new(job.name(), record);
    if record.is_none() {
        latest.state = UNREADABLE;
    }
    Listed {
        latest,
        last_success: job.last_success().and_then(updated).and_then(time),
    }
}

pub(super) fn history(job: &str, attempts: &[JobRecord], json: bool) -> Result<()> {
    if json {
        let shown = attempts.iter().map(|record| Shown::new(job, Some(record)));
        return print_json(&Vec::from_iter(shown));
    }
    let row = |record: &JobRecord| {
        let [state, started, duration, exit, host] = cells(record);
        let (number, period) = (record.number().to_string(), record.period().to_string());
        [state, started, duration, exit, host, number, period]
    };
    let [state, started, duration, exit, host] = COLUMNS;
    let header = [state, started, duration, exit, host, "ATTEMPT", "PERIOD"];
    print_table(header, &Vec::from_iter(attempts.iter().map(row)))
}

const COLUMNS: [&str; 5] = ["STATE", "STARTED", "DURATION", "EXIT", "HOST"];

/// An attempt under [`COLUMNS`].
fn cells(record: &JobRecord) -> [String; 5] {
    [
        state(record).to_owned(),
        time_cell(record.started()),
        cell(record.duration().map(show_roughly)),
        cell(record.exit_code()),
        cell(Some(record.host()).filter(|host| !host.is_empty())),
    ]
}

fn state(record: &JobRecord) -> &'static str {
    match record.state() {
        JobState::Started if record.is_running() => "running",
        JobState::Started => "crashed",
        other => other.as_str(),
    }
}

/// Version 0.1.0 kept the time of its last write only.
fn updated(record: &JobRecord) -> Option<SystemTime> {
    Some(record.updated()).filter(|&moment| moment != UNIX_EPOCH)
}

/// RFC 3339, in UTC.
pub(in crate::commands) fn time(moment: SystemTime) -> Option<String> {
    Some(Timestamp::try_from(moment).ok()?.to_string())
}

fn time_cell(moment: Option<SystemTime>) -> String {
    let moment = moment.and_then(|moment| Timestamp::try_from(moment).ok());
    cell(moment.map(|moment| format!("{moment:.0}")))
}
