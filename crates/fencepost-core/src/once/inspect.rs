//! Shows and clears a job's record.

use std::time::SystemTime;

use super::Period;
use super::stored::StoredJob;
use crate::name::Name;
use crate::{Result, Store};

/// How the latest attempt at a period ended.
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
    /// It is running, or it crashed.
    Started,
    /// It succeeded.
    Done,
    /// It failed, and may be run again.
    Failed,
    /// It crashed, and [`OnCrash::Skip`](super::OnCrash::Skip) gave it up.
    Skipped,
}

/// The latest attempt at a job, from [`Store::job`](crate::Store::job).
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
}

impl Store {
    /// The latest attempt at a job, if there has been one.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn job(&self, name: &str) -> Result<Option<JobRecord>> {
        let job = StoredJob::read(self, &Name::new(name)?).await?;
        Ok(job.record.latest())
    }

    /// Deletes a job's record and all its keys, so that any period or key runs again, and says
    /// whether there was a record. Fails with [`ErrorKind::Busy`](crate::ErrorKind::Busy) while
    /// the job is running.
    ///
    /// # Cancel safety
    ///
    /// It may or may not have happened, and can be repeated.
    pub async fn clear_job(&self, name: &str) -> Result<bool> {
        let guard = self.lock(name).for_efficiency().try_acquire().await?;
        let name = Name::new(name)?;
        let previous = self.read_record(&name, None).await?;
        let existed = previous.is_some();
        if existed {
            // This forgets all keys at once, since their records count only with this one.
            guard.write_record(None, previous, None).await?;
        }
        let delete_keys = async { self.delete_items(&name, &self.items(&name).await?).await };
        guard.while_held(delete_keys).await??;
        drop(guard.release().await);
        Ok(existed)
    }
}
