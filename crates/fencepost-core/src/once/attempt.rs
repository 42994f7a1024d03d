//! A running attempt, and how its ending is recorded.

use std::time::Duration;

use tokio::time::Instant;

use super::record::{Entry, Status};
use super::stored::StoredJob;
use super::{JobState, Period};
use crate::{Correctness, Guard, Purpose, Result};

/// One run of a job, which holds its lock. Dropping it without recording an ending counts as a
/// crash.
///
/// ```
/// # async fn example(job: fencepost::once::Once, send: fn(String) -> bool) -> fencepost::Result<()> {
/// if let fencepost::once::Outcome::Due(attempt) = job.begin().await? {
///     match send(attempt.idempotency_key()) {
///         true => attempt.succeed().await?,
///         false => attempt.fail().await?,
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "an attempt that is dropped counts as a crash"]
pub struct Attempt<P: Purpose = Correctness> {
    job: StoredJob,
    period: Period,
    keep: Option<Duration>,
    /// What it records as it starts.
    start: Entry,
    began: Instant,
    exit_code: Option<i32>,
    /// The record of the attempt before this one, if that crashed.
    crash: Option<Entry>,
    guard: Guard<P>,
}

impl<P: Purpose> Attempt<P> {
    /// Records the start of the attempt that follows `status`.
    pub(super) async fn begin(
        mut job: StoredJob,
        Status { period, last, .. }: Status,
        keep: Option<Duration>,
        guard: Guard<P>,
    ) -> Result<Self> {
        let began = Instant::now();
        let start = Entry::start(job.store.owner(), guard.grant_id(), last.as_ref()).kept_for(keep);
        job.record.note(&period, start.clone());
        job.write(&guard, &period, start.clone()).await?;
        Ok(Self {
            job,
            period,
            keep,
            start,
            began,
            exit_code: None,
            // We hold the lock, so an attempt that is still "started" has crashed.
            crash: last.filter(|last| last.state == JobState::Started),
            guard,
        })
    }

    /// The job's lock.
    pub fn guard(&self) -> &Guard<P> {
        &self.guard
    }

    /// What this is an attempt at, in the job's time zone. After a change of schedule, it can be
    /// the period of an unfinished attempt under the old one.
    pub fn period(&self) -> &Period {
        &self.period
    }

    /// 32 hex digits that are the same for every attempt at this job and period, on every host.
    /// Pass them to whatever can spot a repeat, as a Message-ID or an `Idempotency-Key` header.
    pub fn idempotency_key(&self) -> String {
        self.period.idempotency_key(&self.job.name).to_string()
    }

    /// Whether the attempt before this one crashed, so that some of its effects may have happened.
    pub fn follows_crash(&self) -> bool {
        self.crash.is_some()
    }

    /// Its place among the attempts at this period, from 1.
    pub fn number(&self) -> u32 {
        self.start.number()
    }

    /// Sets the exit code that its ending records, for [`JobRecord`](super::JobRecord).
    pub fn with_exit_code(mut self, code: i32) -> Self {
        self.exit_code = Some(code);
        self
    }

    /// Records the period as done, and releases the lock.
    ///
    /// After [`Lost`](crate::ErrorKind::Lost) nothing was recorded, and after
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) it may not have been. The next start
    /// then sees a crash.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, it may or may not have been recorded.
    pub async fn succeed(self) -> Result<()> {
        self.finish(JobState::Done).await
    }

    /// Records that the period may be run again, whatever the policy, and releases the lock.
    ///
    /// # Cancel safety
    ///
    /// As for [`succeed`](Attempt::succeed).
    pub async fn fail(self) -> Result<()> {
        self.finish(JobState::Failed).await
    }

    /// Records that the work was stopped midway, and releases the lock.
    ///
    /// It counts as a crash, as dropping the attempt does, but the history gets its duration and
    /// exit code.
    ///
    /// # Cancel safety
    ///
    /// It is a crash whether or not it was recorded.
    pub async fn crash(self) -> Result<()> {
        self.finish(JobState::Started).await
    }

    /// Like [`crash`](Attempt::crash), but the lock's lock-delay follows. See [`Guard::abandon`].
    ///
    /// # Cancel safety
    ///
    /// It is a crash whether or not it was recorded. The lock may be released without its delay.
    pub async fn abandon(mut self) -> Result<()> {
        let entry = self.note_ending(JobState::Started);
        let recorded = self.job.write(&self.guard, &self.period, entry).await;
        recorded.and(self.guard.abandon().await)
    }

    /// Records that the work never started, and releases the lock.
    ///
    /// This is [`fail`](Attempt::fail), except that an earlier crash stays on record, so that
    /// [`OnCrash::Skip`](super::OnCrash::Skip) still sees it.
    ///
    /// # Cancel safety
    ///
    /// As for [`succeed`](Attempt::succeed).
    pub async fn cancel(mut self) -> Result<()> {
        let failure = self.note_ending(JobState::Failed);
        let entry = self.crash.take().map_or(failure, Entry::after_cancel);
        self.job.close(self.guard, &self.period, entry).await
    }

    /// Records how work that ran to its end went.
    pub(super) async fn conclude(self, succeeded: bool) -> Result<()> {
        let state = if succeeded {
            JobState::Done
        } else {
            JobState::Failed
        };
        self.finish(state).await.map_err(|error| {
            error.hint("the work ran to its end, but the next start may see a crash")
        })
    }

    async fn finish(mut self, state: JobState) -> Result<()> {
        let entry = self.note_ending(state);
        self.job.close(self.guard, &self.period, entry).await
    }

    fn note_ending(&mut self, state: JobState) -> Entry {
        let ending = (self.start.clone()).ended(state, self.began.elapsed(), self.exit_code);
        self.job.record.note_ending(&self.period, ending.clone());
        ending.kept_for(self.keep)
    }
}
