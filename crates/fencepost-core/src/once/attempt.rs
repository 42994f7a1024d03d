//! A running attempt, and how its ending is recorded.

use std::time::Duration;

use super::record::Entry;
use super::stored::StoredJob;
use super::{JobState, Period};
use crate::error::printable;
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
    /// The record of the attempt before this one, if that crashed.
    crash: Option<Entry>,
    guard: Guard<P>,
}

impl<P: Purpose> Attempt<P> {
    pub(super) fn new(
        job: StoredJob,
        period: Period,
        keep: Option<Duration>,
        crash: Option<Entry>,
        guard: Guard<P>,
    ) -> Self {
        Self {
            job,
            period,
            keep,
            crash,
            guard,
        }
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

    /// Records that the work never started, and releases the lock.
    ///
    /// This is [`fail`](Attempt::fail), except that an earlier crash stays on record, so that
    /// [`OnCrash::Skip`](super::OnCrash::Skip) still sees it.
    ///
    /// # Cancel safety
    ///
    /// As for [`succeed`](Attempt::succeed).
    pub async fn cancel(mut self) -> Result<()> {
        match self.crash.take() {
            Some(crash) => self.record_ending(crash).await,
            None => self.fail().await,
        }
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

    pub(super) async fn record_start(&mut self) -> Result<()> {
        let entry = self.entry(JobState::Started);
        self.job.write(&self.guard, &self.period, entry).await
    }

    pub(super) async fn finish(self, state: JobState) -> Result<()> {
        let entry = self.entry(state);
        self.record_ending(entry).await
    }

    async fn record_ending(mut self, entry: Entry) -> Result<()> {
        self.job.write(&self.guard, &self.period, entry).await?;
        // The ending stands, even if the clean-up or the release fails.
        if let Err(error) = self.job.sweep_if_due(&self.guard).await {
            tracing::warn!(
                name: "sweep_failed", target: "fencepost",
                lock = printable(self.job.name.as_str()), cause = error.one_line(),
                "expired keys were not deleted"
            );
        }
        drop(self.guard.release().await);
        Ok(())
    }

    fn entry(&self, state: JobState) -> Entry {
        let keep = self.keep.filter(|_| self.period.as_key().is_some());
        Entry::now(state, self.job.store.owner(), keep)
    }
}
