//! Decides whether a job is due, and starts an attempt.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::record::{Entry, Status};
use super::stored::{StoredJob, while_leased};
use super::{Attempt, JobState, OnCrash, Outcome, Period, Settled};
use crate::backend::WaitLimit;
use crate::name::Name;
use crate::{Correctness, Error, ErrorKind, Guard, Lock, Purpose, Result};

/// A start that finds the lock free and gets it within this time has not waited. It runs even if
/// its period ended meanwhile, or a job of short periods would fail at random.
const PROMPT_START: Duration = Duration::from_secs(1);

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
    attempts: Option<u32>,
    force: bool,
    waiting_since: Option<Instant>,
}

impl<P: Purpose> Lock<P> {
    /// Makes this lock a job, of the same name, that runs once for `period`.
    ///
    /// An attempt that reaches the lock's [`max_hold`](Lock::max_hold) counts as a crash.
    pub fn once(self, period: Period) -> Once<P> {
        Once {
            lock: self,
            period,
            on_crash: OnCrash::default(),
            wait: None,
            keep: None,
            attempts: None,
            force: false,
            waiting_since: None,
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
    /// [`ErrorKind::Busy`]. By default only the period's end limits the wait. A store that does
    /// not answer is tried for just as long.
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

    /// Runs nothing once this many attempts at the period have failed or crashed, on any hosts,
    /// and gives [`Settled::Exhausted`]. By default there is no limit.
    pub fn attempts(mut self, most: u32) -> Self {
        self.attempts = Some(most);
        self
    }

    /// Runs the period even if it is done, skipped or out of attempts, unless the job has moved on
    /// to a later one.
    ///
    /// A period that was done stays done if this attempt fails, so no other start repeats it.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }

    /// Counts the time that the caller took to open the store as waiting.
    #[doc(hidden)]
    pub fn waiting_since(mut self, moment: std::time::Instant) -> Self {
        self.waiting_since = Some(moment.into());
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
    /// If the period ends during the wait, this fails with [`ErrorKind::Busy`]. A period from
    /// [`period_at`](super::Schedule::period_at) that was over before this call is waited for and
    /// run, so that one that was missed can be made up.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped the lock is not held, but the start may have been recorded, which
    /// counts as a crash.
    pub async fn begin(&self) -> Result<Outcome<Attempt<P>>> {
        self.check_settings()?;
        let since = self.waiting_since.unwrap_or_else(Instant::now);
        let (limit, is_present) = (WaitLimit::starting_now(self.wait), self.period.is_present());
        let (job, status, early_by) = limit.retry_until_limit(|| self.read()).await?;
        if let Some(settled) = self.settled(&status) {
            return Ok(Outcome::Settled(settled));
        }
        let (name, period, wait) = (job.name, status.period, limit.left());
        wait_for_period(early_by).await;

        let time_left = |period: &Period| period.time_left().filter(|_| is_present);
        let is_over = |period: &Period| {
            time_left(period) == Some(Duration::ZERO) && since.elapsed() > PROMPT_START
        };
        let until_end = time_left(&period).filter(|&left| wait.is_none_or(|wait| left < wait));
        let guard = match self.lock.acquire_waiting(until_end.or(wait)).await {
            Ok(guard) => guard,
            Err(error) if error.kind() != ErrorKind::Busy => return Err(error),
            Err(_) if until_end.is_some() => return Err(ended(&name, &period)),
            // The holder may only be finding out that the period is done.
            Err(_) => {
                let settled = self.settled(&self.read().await?.1).map(Outcome::Settled);
                return settled.ok_or_else(|| self.lock.busy_after(self.wait));
            }
        };
        // A pause or an outage can outlast the limit on the wait.
        let read = while_leased(&guard).retry_until_limit(|| self.read()).await;
        let period = match &read {
            Ok((_, status, _)) if !status.is_later => &status.period,
            _ => &period,
        };
        if is_over(period) {
            drop(guard.release().await);
            return Err(ended(&name, period));
        }
        let (job, status, early_by) = read?;
        if let Some(settled) = self.settled(&status) {
            drop(guard.release().await);
            return Ok(Outcome::Settled(settled));
        }
        // Another host may have set the job's zone meanwhile.
        wait_for_period(early_by).await;
        self.begin_holding(job, status, guard).await
    }

    fn check_settings(&self) -> Result<()> {
        if self.keep == Some(Duration::ZERO) {
            return Err(Error::invalid("a key cannot be kept for no time")
                .hint("give a longer time, or none to keep it until the job is cleared"));
        }
        if self.attempts == Some(0) {
            return Err(Error::invalid("a job with 0 attempts would never run")
                .hint("give 1 or more, or no number for no limit"));
        }
        Ok(())
    }

    /// Starts an attempt, unless a crash settles the period.
    async fn begin_holding(
        &self,
        mut job: StoredJob,
        status: Status,
        guard: Guard<P>,
    ) -> Result<Outcome<Attempt<P>>> {
        let keep = self.keep.filter(|_| status.period.as_key().is_some());
        // We hold the lock, so an attempt that is still "started" has crashed.
        let crash = (status.last.as_ref()).filter(|last| last.state == JobState::Started);
        let (entry, settled) = match crash.filter(|_| !self.force) {
            Some(crash) if self.is_last_allowed(crash) => (
                crash.clone().acknowledge(),
                Settled::Exhausted(status.period.clone()),
            ),
            Some(crash) if self.on_crash == OnCrash::Skip => {
                let skipped = crash.skipped(job.store.owner());
                job.record.note(&status.period, skipped.clone());
                (skipped, Settled::Skipped(status.period.clone()))
            }
            _ => {
                return Ok(Outcome::Due(
                    Attempt::begin(job, status, keep, guard).await?,
                ));
            }
        };
        job.close(guard, &status.period, entry.kept_for(keep))
            .await?;
        Ok(Outcome::Settled(settled))
    }

    /// Why the period is not due, if the record alone says so.
    fn settled(&self, status: &Status) -> Option<Settled> {
        let (period, last) = (status.period.clone(), status.last.as_ref()?);
        match last.period_state() {
            JobState::Done if !self.force => Some(Settled::Done(period)),
            _ if status.is_later => Some(Settled::Superseded(period)),
            _ if self.force || last.is_pending() => None,
            JobState::Skipped => Some(Settled::Skipped(period)),
            _ => (self.is_last_allowed(last)).then_some(Settled::Exhausted(period)),
        }
    }

    fn is_last_allowed(&self, attempt: &Entry) -> bool {
        self.attempts.is_some_and(|most| attempt.attempts() >= most)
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

fn ended(job: &Name, period: &Period) -> Error {
    let cause = format!("job {job} was not run: its period ended while it waited");
    Error::new(ErrorKind::Busy, cause).hint(format_args!("that period was {period}"))
}
