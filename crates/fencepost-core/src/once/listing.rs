//! Jobs and their attempts, as `job` shows them.

use std::time::{Duration, SystemTime};

use super::Period;
use crate::Result;
use crate::name::Name;

/// How an attempt ended.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let latest = store.job("backup").await?;
/// let has_failed = latest.is_some_and(|record| record.state() == fencepost::once::JobState::Failed);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// It is running, or it crashed: see [`JobRecord::is_running`].
    Started,
    /// It succeeded.
    Done,
    /// It failed, and may be run again.
    Failed,
    /// It crashed, and [`OnCrash::Skip`](super::OnCrash::Skip) gave it up.
    Skipped,
}

impl JobState {
    /// Its name in lower case, as in the command line's JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

/// One attempt at a job, from [`Store::job`](crate::Store::job) or
/// [`Store::job_history`](crate::Store::job_history).
///
/// Version 0.1.0 recorded only who wrote last. Its other attempts have an empty host, a process id
/// of 0, and the start of 1970 as their time.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// if let Some(record) = store.job("backup").await? {
///     println!("{}: {:?} on {}", record.period(), record.state(), record.host());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct JobRecord {
    pub(super) period: Period,
    pub(super) state: JobState,
    pub(super) host: String,
    pub(super) pid: u32,
    pub(super) updated: SystemTime,
    pub(super) is_running: bool,
    pub(super) number: u32,
    pub(super) started: Option<SystemTime>,
    pub(super) duration: Option<Duration>,
    pub(super) exit_code: Option<i32>,
}

impl JobRecord {
    /// What it was an attempt at.
    pub fn period(&self) -> &Period {
        &self.period
    }

    /// How it ended.
    pub fn state(&self) -> JobState {
        self.state
    }

    /// The host that recorded this.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The process id on that host.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// When it was recorded, by that host's clock.
    pub fn updated(&self) -> SystemTime {
        self.updated
    }

    /// Whether it has no ending, and its own grant still holds. An attempt that is
    /// [`Started`](JobState::Started) and not running has crashed. One whose host has died counts
    /// as running until its lease ends.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// Its place among the attempts at its period, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// When it began, by its host's clock.
    pub fn started(&self) -> Option<SystemTime> {
        self.started
    }

    /// How long it ran, if it recorded its ending.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }

    /// What it gave to [`Attempt::with_exit_code`](super::Attempt::with_exit_code).
    pub fn exit_code(&self) -> Option<i32> {
        self.exit_code
    }
}

/// One job, from [`Store::jobs`](crate::Store::jobs).
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// for job in store.jobs("").await? {
///     println!("{} is {}", job.name(), job.latest()?.state().as_str());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct JobSummary {
    pub(super) name: Name,
    pub(super) latest: Result<JobRecord>,
    pub(super) last_success: Option<JobRecord>,
}

impl JobSummary {
    /// The name of the job.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Its latest attempt. Fails with [`Unfit`](crate::ErrorKind::Unfit) if this job's record is
    /// damaged or of a newer format.
    pub fn latest(&self) -> Result<&JobRecord> {
        self.latest.as_ref().map_err(Clone::clone)
    }

    /// Its latest attempt that succeeded, however long ago.
    pub fn last_success(&self) -> Option<&JobRecord> {
        self.last_success.as_ref()
    }
}
