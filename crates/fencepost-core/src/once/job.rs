//! Decides whether a job is due, and starts an attempt.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::record::Status;
use super::stored::{StoredJob, while_leased};
use super::{Attempt, JobState, Period};
use crate::backend::WaitLimit;
use crate::{Correctness, Error, ErrorKind, Guard, Lock, Purpose, Result};

/// What to do on finding an attempt that crashed, or lost its lock, in mid-job.
///
/// ```
/// # async fn example(job: fencepost::once::Once) -> fencepost::Result<()> {
/// let at_most_once = job.on_crash(fencepost::once::OnCrash::Skip);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnCrash {
    /// Run it again. Its effects may happen twice.
    #[default]
    Retry,
    /// Give the period up. Its effects may never happen.
    Skip,
}

/// Either the job was due, or there was nothing to do.
///
/// ```
/// # async fn example(job: fencepost::once::Once) -> fencepost::Result<()> {
/// use fencepost::once::Outcome;
///
/// match job.run(async |_| fencepost::Result::<_>::Ok(42)).await? {
///     Outcome::Due(count) => println!("sent {count} reports"),
///     Outcome::Settled(why) => println!("nothing to do: {why:?}"),
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome<T> {
    /// The period was due.
    Due(T),
    /// It was not.
    Settled(Settled),
}

/// Why a job is not due, with the period that its record names.
///
/// ```
/// # async fn example(job: fencepost::once::Once) -> fencepost::Result<()> {
/// use fencepost::once::{Outcome, Settled};
///
/// match job.begin().await? {
///     Outcome::Due(attempt) => attempt.succeed().await?,
///     Outcome::Settled(Settled::Skipped(period)) => eprintln!("{period} was given up"),
///     Outcome::Settled(_) => {}
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settled {
    /// An attempt at this period, or at a later one, succeeded.
    Done(Period),
    /// An attempt crashed, and [`OnCrash::Skip`] gave the period up.
    Skipped(Period),
    /// The job has moved on to a later period than the caller's, and that period is not done.
    Superseded(Period),
}

/// A job and one of its periods. Made by [`Lock::once`].
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let today = fencepost::once::Schedule::daily().current()?;
/// let job = store.lock("backup").once(today).wait_at_most(std::time::Duration::ZERO);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing happens until the job is run"]
pub struct Once<P: Purpose = Correctness> {
    lock: Lock<P>,
    period: Period,
    on_crash: OnCrash,
    wait: Option<Duration>,
    keep: Option<Duration>,
}

impl<P: Purpose> Lock<P> {
    /// Makes this lock a job, of the same name, that runs once for `period`.
    pub fn once(self, period: Period) -> Once<P> {
        Once {
            lock: self,
            period,
            on_crash: OnCrash::default(),
            wait: None,
            keep: None,
        }
    }
}

impl<P: Purpose> Once<P> {
    /// Chooses between repeating and losing an attempt that crashed.
    pub fn on_crash(mut self, policy: OnCrash) -> Self {
        self.on_crash = policy;
        self
    }

    /// Waits at most this long for an attempt that is running, and then fails with
    /// [`ErrorKind::Busy`]. By default there is no limit. A store that does not answer is tried
    /// for just as long.
    pub fn wait_at_most(mut self, limit: Duration) -> Self {
        self.wait = Some(limit);
        self
    }

    /// Forgets this [key](Period::key) this long after its attempt, so that it can run again and
    /// its record can be deleted. By default a key is remembered until the job is cleared.
    ///
    /// It has no effect on a period of time.
    pub fn keep(mut self, duration: Duration) -> Self {
        self.keep = Some(duration);
        self
    }

    /// Runs `work` if the period is due, and records whether it succeeded.
    ///
    /// `work` is dropped if the lock is lost. Its own error comes back as it is, and the period
    /// stays due. Fencepost's errors are converted to the same type: after [`ErrorKind::Lost`] or
    /// [`ErrorKind::OutcomeUnknown`], any part of the work, or all, may have run. If a failure
    /// cannot be recorded, that error is returned in place of the work's.
    ///
    /// ```
    /// # async fn example(job: fencepost::once::Once, fence: fencepost::fence::FileFence) -> fencepost::Result<()> {
    /// job.run(async |attempt| {
    ///     let file = fence.enter(attempt.guard().sequencer()).await?;
    ///     file.write(format!("the report for {}", attempt.period())).await
    /// })
    /// .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future once the attempt has begun counts as a crash, as does a panic.
    pub async fn run<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(&Attempt<P>) -> Result<T, E>,
    ) -> Result<Outcome<T>, E> {
        let attempt = match self.begin().await? {
            Outcome::Due(attempt) => attempt,
            Outcome::Settled(settled) => return Ok(Outcome::Settled(settled)),
        };
        let result = attempt.guard().while_held(work(&attempt)).await?;
        attempt.conclude(result.is_ok()).await?;
        result.map(Outcome::Due)
    }

    /// Takes the lock and records the start of an attempt, if the period is due.
    ///
    /// A period that is settled is reported without taking the lock. During another's attempt
    /// this waits, and takes over if that one fails. A start that is
    /// [a few seconds early](super::Schedule::current) first waits for its period.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped the lock is not held, but the start may have been recorded, which
    /// counts as a crash.
    pub async fn begin(&self) -> Result<Outcome<Attempt<P>>> {
        if self.keep == Some(Duration::ZERO) {
            return Err(Error::invalid("a key cannot be kept for no time")
                .hint("give a longer time, or none to keep it until the job is cleared"));
        }
        let (began, limit) = (Instant::now(), WaitLimit::starting_now(self.wait));
        let (_, status, early_by) = limit.retry_until_limit(|| self.read()).await?;
        if let Some(settled) = settled(&status) {
            return Ok(Outcome::Settled(settled));
        }
        // In whole seconds, so that messages usually give the limit as the caller wrote it.
        let spent = Duration::from_secs(began.elapsed().as_secs());
        let wait = self.wait.map(|wait| wait.saturating_sub(spent));
        wait_for_period(early_by).await;
        match self.lock.acquire_waiting(wait).await {
            Ok(guard) => self.begin_holding(guard).await,
            // The holder may only be finding out that the period is done.
            Err(busy) if busy.kind() == ErrorKind::Busy => {
                let (_, status, _) = self.read().await?;
                settled(&status).map(Outcome::Settled).ok_or(busy)
            }
            Err(error) => Err(error),
        }
    }

    async fn begin_holding(&self, guard: Guard<P>) -> Result<Outcome<Attempt<P>>> {
        let (job, status, early_by) = while_leased(&guard)
            .retry_until_limit(|| self.read())
            .await?;
        if let Some(settled) = settled(&status) {
            drop(guard.release().await);
            return Ok(Outcome::Settled(settled));
        }
        // Another host may have set the job's zone meanwhile.
        wait_for_period(early_by).await;
        // We hold the lock, so an attempt that is still "started" has crashed.
        let crash = status.last.filter(|last| last.state == JobState::Started);
        let mut attempt = Attempt::new(job, status.period, self.keep, crash, guard);
        if attempt.follows_crash() && self.on_crash == OnCrash::Skip {
            let skipped = Settled::Skipped(attempt.period().clone());
            attempt.finish(JobState::Skipped).await?;
            return Ok(Outcome::Settled(skipped));
        }
        attempt.record_start().await?;
        Ok(Outcome::Due(attempt))
    }

    /// The job's record, what it says about this start, and how early the start is.
    async fn read(&self) -> Result<(StoredJob, Status, Duration)> {
        let (store, name) = self.lock.store_and_name()?;
        let job = StoredJob::read(store, &name).await?;
        let (period, early_by) = self.period.resolve(job.record.zone())?;
        let status = job.status(period).await?;
        Ok((job, status, early_by))
    }
}

async fn wait_for_period(early_by: Duration) {
    // Even a sleep of zero waits for the timer's next tick.
    if !early_by.is_zero() {
        sleep(early_by).await;
    }
}

fn settled(status: &Status) -> Option<Settled> {
    let period = status.period.clone();
    match status.last.as_ref()?.state {
        JobState::Done => Some(Settled::Done(period)),
        _ if status.is_later => Some(Settled::Superseded(period)),
        JobState::Skipped => Some(Settled::Skipped(period)),
        JobState::Started | JobState::Failed => None,
    }
}
