//! What comes of a start, and the choice that a crash calls for.

use super::Period;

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
    /// The period is not done, and as many attempts as [`Once::attempts`](super::Once::attempts)
    /// allows have failed or crashed.
    Exhausted(Period),
}
