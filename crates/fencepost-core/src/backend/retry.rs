//! How long a store gets to answer, and how often it is asked.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, ErrorKind, Result};

/// For all attempts together. It leaves a command the time to exit within 10 s.
pub const RETRY_LIMIT: Duration = Duration::from_millis(9500);

/// For one attempt, after which its reply counts as lost.
pub const ATTEMPT_LIMIT: Duration = Duration::from_secs(4);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// The failed attempts of one call, and the deadline for further ones.
#[derive(Debug)]
pub struct Retries {
    limit: Duration,
    /// The start of the first attempt that failed.
    since: Option<Instant>,
    failures: u32,
    cause: Option<Error>,
}

impl Retries {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            since: None,
            failures: 0,
            cause: None,
        }
    }

    /// How long the next attempt may take, if `longest` is the most for any.
    pub fn attempt_limit(&self, longest: Duration) -> Duration {
        let spent = self.since.map_or(Duration::ZERO, |since| since.elapsed());
        self.limit
            .saturating_sub(spent)
            .clamp(LONGEST_PAUSE, longest)
    }

    /// Counts an attempt that began at `started`. A timeout has no `cause`.
    pub fn failed(&mut self, started: Instant, cause: Option<Error>) {
        self.since.get_or_insert(started);
        self.failures += 1;
        self.cause = cause.or(self.cause.take());
    }

    /// The pause before the next attempt.
    pub fn pause(&self) -> Duration {
        let doublings = self.failures.saturating_sub(1).min(8);
        (FIRST_PAUSE * (1 << doublings)).min(LONGEST_PAUSE)
    }

    /// There are at least two attempts, since this process may have been paused during the first.
    pub fn is_exhausted(&self) -> bool {
        let is_over = |since: Instant| since.elapsed() >= self.limit;
        self.failures > 1 && self.since.is_some_and(is_over)
    }

    pub fn report(&self, store: impl Display) {
        crate::telemetry::retrying(store, self.failures, self.cause.as_ref());
    }

    /// The error to give up with.
    pub fn error(&self, store: impl Display) -> Error {
        let cause = self.cause.clone();
        cause.unwrap_or_else(|| no_answer(store, self.limit))
    }
}

/// Repeats `attempt` while the store is unreachable, for up to [`RETRY_LIMIT`].
pub async fn with_retries<T, F>(
    store: &(impl Display + Sync + ?Sized),
    attempt: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let outcome = retry(store, ATTEMPT_LIMIT, attempt).await;
    outcome.unwrap_or_else(|| Err(no_answer(store, RETRY_LIMIT)))
}

/// Like [`with_retries`], with attempts of up to `longest`. `None` if all of them timed out.
pub async fn retry<T, F>(
    store: &(impl Display + Sync + ?Sized),
    longest: Duration,
    mut attempt: impl FnMut() -> F,
) -> Option<Result<T>>
where
    F: Future<Output = Result<T>>,
{
    let mut retries = Retries::new(RETRY_LIMIT);
    loop {
        let started = Instant::now();
        match timeout_at(started + retries.attempt_limit(longest), attempt()).await {
            Ok(Err(error)) if error.kind() == ErrorKind::Unreachable => {
                retries.failed(started, Some(error));
            }
            Ok(answer) => return Some(answer),
            Err(_) => retries.failed(started, None),
        }
        if retries.is_exhausted() {
            return retries.cause.map(Err);
        }
        retries.report(store);
        sleep(retries.pause().min(retries.attempt_limit(longest) / 4)).await;
    }
}

/// How long a caller is prepared to wait for a lock. It waits for the store just as long.
#[derive(Clone, Copy, Debug)]
pub struct WaitLimit(Option<Instant>);

impl WaitLimit {
    /// `None` has no end.
    pub fn starting_now(limit: Option<Duration>) -> Self {
        Self(limit.and_then(|limit| Instant::now().checked_add(limit)))
    }

    pub fn left(self) -> Option<Duration> {
        self.0
            .map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Returns when the time is up. A moment that has passed counts at once, where a timer would
    /// wait for its next tick.
    pub async fn ended(self) {
        match self.0 {
            Some(end) if end <= Instant::now() => {}
            Some(end) => tokio::time::sleep_until(end).await,
            None => std::future::pending().await,
        }
    }

    /// Whether to try again after a call that has used up its own retries.
    ///
    /// A wait with no end needs a sign that the store exists, or a wrong URL would hang for ever:
    /// the caller has `been_queued`, or the server says that it is full.
    pub fn allows_retry(self, error: &Error, been_queued: bool) -> bool {
        error.is_transient()
            && match self.left() {
                Some(left) => !left.is_zero(),
                None => been_queued || error.is_server_full(),
            }
    }

    /// Repeats `call`, which has retries of its own, for as long as this [allows](Self::allows_retry)
    /// it. Only repeats are cut short when the time is up.
    pub async fn retry_until_limit<T, F>(self, mut call: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut outcome = call().await;
        while outcome
            .as_ref()
            .is_err_and(|error| self.allows_retry(error, false))
        {
            outcome = tokio::select! {
                biased;
                () = self.ended() => break,
                next = async { sleep(FIRST_PAUSE).await; call().await } => next,
            };
        }
        outcome
    }
}

pub fn no_answer(store: impl Display, waited: Duration) -> Error {
    let cause = format!("{store} did not answer within {waited:.1?}");
    Error::new(ErrorKind::Unreachable, cause)
}
