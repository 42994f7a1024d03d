//! Runs a job once per period, however many hosts start it.
//!
//! A lock alone does not stop five hosts from sending the same report one after another. Here
//! the lock's holder also keeps a record of what was done.
//!
//! This is not exactly once. After a crash in mid-job no one can know whether the mail left, so
//! [`OnCrash`] chooses between repeating it and losing it.
//!
//! ```
//! use fencepost::once::{Outcome, Schedule};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let store = fencepost::Store::open(&format!("sqlite:{}/l.db", folder.path().display())).await?;
//! # async fn send_report(message_id: String) -> Result<(), Box<dyn std::error::Error>> { Ok(()) }
//! let this_week = Schedule::weekly().current()?;
//! let job = store.lock("weekly-report").for_efficiency().once(this_week);
//!
//! let first = job.run(async |attempt| send_report(attempt.idempotency_key()).await).await?;
//! assert_eq!(first, Outcome::Due(()));
//! let second = job.run(async |attempt| send_report(attempt.idempotency_key()).await).await?;
//! assert!(matches!(second, Outcome::Settled(_)));
//! # Ok(()) }
//! ```

mod attempt;
mod check;
mod cron;
mod inspect;
mod job;
mod listing;
mod outcome;
mod period;
mod record;
mod schedule;
mod stored;
mod sweep;
mod zone;

pub use attempt::Attempt;
pub use check::{JobCheck, JobHealth};
pub use job::Once;
pub use listing::{JobRecord, JobState, JobSummary};
pub use outcome::{OnCrash, Outcome, Settled};
pub use period::Period;
pub use schedule::Schedule;
