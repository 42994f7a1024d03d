//! Decides whether a job is behind.
//!
//! Periods follow each other without a gap, so the next one starts when the last one that is done
//! ends. That instant is in the record, and no schedule or zone is needed to judge it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::period::Time;
use super::record::{Record, is_far_ahead};
use super::{JobRecord, JobState};
use crate::{Result, Store, printable};

/// What [`Store::check_job`] found.
///
/// ```
/// # fn example(check: fencepost::once::JobCheck) {
/// let can_wait = check.health() == fencepost::once::JobHealth::Running;
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobHealth {
    /// The latest period that is due is done, or a later one is.
    Ok,
    /// The job has no record.
    Unknown,
    /// No attempt was made at the period that is due.
    Missed,
    /// The period is not done, and an attempt is running.
    Running,
    /// The last attempt failed.
    Failed,
    /// The last attempt crashed.
    Crashed,
    /// An attempt crashed, and the period was given up.
    Skipped,
    /// The record is so far ahead of this host's clock that no start would run.
    Ahead,
}

impl JobHealth {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unknown => "unknown",
            Self::Missed => "missed",
            Self::Running => "running",
            Self::Failed => "failed",
            Self::Crashed => "crashed",
            Self::Skipped => "skipped",
            Self::Ahead => "ahead",
        }
    }
}

/// The result of [`Store::check_job`]. `Display` gives one line that says why.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let check = store.check_job("backup", std::time::Duration::from_secs(3600)).await?;
/// if !check.is_ok() {
///     eprintln!("{check}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a job that is behind is no error"]
pub struct JobCheck {
    health: JobHealth,
    line: String,
}

impl JobCheck {
    /// Whether the job is up to date.
    pub fn is_ok(&self) -> bool {
        self.health == JobHealth::Ok
    }

    /// What was found.
    pub fn health(&self) -> JobHealth {
        self.health
    }
}

impl fmt::Display for JobCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

impl Store {
    /// Checks that the latest period that is due is done. A period is due `grace` after its
    /// start, by this host's clock.
    ///
    /// A job that has only keys has no schedule to miss. Its latest key must be done, or its first
    /// attempt at that key must be running for less than `grace`.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn check_job(&self, name: &str, grace: Duration) -> Result<JobCheck> {
        let (job, is_running) = self.observe_job(name).await?;
        let (health, why) = judge(&job.record, is_running, Timestamp::now(), grace);
        let line = printable(format_args!("job {} {why}", job.name));
        Ok(JobCheck { health, line })
    }
}

/// What was found, and the rest of a sentence that starts with the job.
type Verdict = (JobHealth, String);

fn judge(record: &Record, is_running: bool, now: Timestamp, grace: Duration) -> Verdict {
    let Some((latest, entry, is_running)) = record.latest(is_running).and_then(|newest| {
        // A key that is run by hand must not hide a period that was missed.
        let (period, entry) = record.latest_period().or_else(|| record.latest_attempt())?;
        let is_running = is_running && period == newest.period;
        Some((entry.show(period, is_running)?, entry, is_running))
    }) else {
        return (JobHealth::Unknown, "has no record in this store".into());
    };
    let due = now.checked_sub(grace).unwrap_or(Timestamp::MIN);
    let period = &latest.period;
    let Some(Time { span, zone, .. }) = period.time() else {
        let is_recent = |started| Timestamp::try_from(started).is_ok_and(|started| started > due);
        let is_in_grace = is_running && latest.number == 1 && latest.started.is_some_and(is_recent);
        return match entry.period_state() {
            JobState::Done => (JobHealth::Ok, format!("is done for {period}")),
            _ if is_in_grace => (JobHealth::Ok, format!("is running for {period}")),
            _ => not_done(&latest),
        };
    };
    if is_far_ahead(*span, span.length(), now) {
        let why = format!("has a record for {period}, far ahead of this host's clock");
        return (JobHealth::Ahead, why);
    }
    let done_until = record.done_span().map(|done| done.end);
    match done_until {
        Some(end) if due < end => (JobHealth::Ok, format!("is done until {}", zone.show(end))),
        _ if due < span.end || is_running => not_done(&latest),
        _ => {
            let (end, (_, last)) = (zone.show(span.end), not_done(&latest));
            let why = match done_until == Some(span.end) {
                true => format!("missed its period: no attempt since {end}"),
                false => format!("missed its period: no attempt since {end}, and it {last}"),
            };
            (JobHealth::Missed, why)
        }
    }
}

fn not_done(attempt: &JobRecord) -> Verdict {
    let (health, what) = match attempt.state {
        JobState::Started if attempt.is_running => (JobHealth::Running, "is still running"),
        JobState::Started => (JobHealth::Crashed, "crashed"),
        JobState::Skipped => (JobHealth::Skipped, "was skipped after a crash"),
        JobState::Failed | JobState::Done => (JobHealth::Failed, "failed"),
    };
    let mut why = format!("{what} for {}", attempt.period);
    if health != JobHealth::Skipped && !attempt.host.is_empty() {
        why += &format!(": attempt {} on {}", attempt.number, attempt.host);
    }
    if let Some(code) = attempt.exit_code {
        why += &format!(", exit code {code}");
    }
    (health, why)
}

#[cfg(test)]
mod tests;
