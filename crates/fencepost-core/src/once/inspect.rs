//! Shows and clears jobs' records.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::stored::StoredJob;
use super::{JobRecord, JobSummary, Period};
use crate::name::Name;
use crate::{Error, ErrorKind, Result, Store};

/// How many jobs of a listing are asked at once whether they are running.
const CHECKS_AT_ONCE: usize = 64;

impl Store {
    /// The latest attempt at a job, if there has been one.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn job(&self, name: &str) -> Result<Option<JobRecord>> {
        let (job, is_running) = self.observe_job(name).await?;
        Ok(job.record.latest(is_running))
    }

    /// The latest attempt at one [key](Period::key) of a job, if the job remembers that key.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn job_key(&self, name: &str, key: &str) -> Result<Option<JobRecord>> {
        let key = Period::key(key)?;
        let (job, is_running) = self.observe_job(name).await?;
        let is_latest = (job.record.latest_attempt()).is_some_and(|(latest, _)| latest == key);
        let last = job.status(key.clone()).await?.last;
        Ok(last.and_then(|attempt| attempt.show(key, is_running && is_latest)))
    }

    /// A job's latest 24 attempts, newest first. There are fewer if they do not fit in its record
    /// of 16 KiB, as with keys of hundreds of bytes.
    ///
    /// ```
    /// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
    /// for attempt in store.job_history("backup").await? {
    ///     println!("{} took {:?}", attempt.host(), attempt.duration());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn job_history(&self, name: &str) -> Result<Vec<JobRecord>> {
        let (job, is_running) = self.observe_job(name).await?;
        Ok(job.record.history(is_running))
    }

    /// All jobs whose names start with `prefix`, by name. A record that cannot be read is
    /// [reported in its place](JobSummary::latest), and hides no other.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn jobs(&self, prefix: &str) -> Result<Vec<JobSummary>> {
        let mut jobs: Vec<JobSummary> = stream::iter(self.records(prefix).await?)
            .map(|(name, text)| self.summarize(name, text))
            .buffer_unordered(CHECKS_AT_ONCE)
            .try_filter_map(|job| std::future::ready(Ok::<_, Error>(job)))
            .try_collect()
            .await?;
        jobs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(jobs)
    }

    /// `None` if the job has been cleared meanwhile.
    async fn summarize(&self, name: Name, text: String) -> Result<Option<JobSummary>> {
        let read = async {
            let mut job = StoredJob::parse(self, &name, Some(text))?;
            let is_running = job.is_running().await?;
            Ok::<_, Error>((job.record.latest(is_running), job.record.last_success()))
        };
        let (latest, last_success) = match read.await {
            Ok((None, _)) => return Ok(None),
            Ok((Some(latest), last_success)) => (Ok(latest), last_success),
            Err(error) if error.kind() == ErrorKind::Unfit => (Err(error), None),
            Err(error) => return Err(error),
        };
        Ok(Some(JobSummary {
            name,
            latest,
            last_success,
        }))
    }

    /// A job's record, and whether its latest attempt is running.
    pub(super) async fn observe_job(&self, name: &str) -> Result<(StoredJob, bool)> {
        let mut job = StoredJob::read(self, &Name::new(name)?).await?;
        let is_running = job.is_running().await?;
        Ok((job, is_running))
    }

    /// Forgets one key of a job, so that it runs again, and says whether the job remembered it.
    /// The history stays. Fails with [`ErrorKind::Busy`] while the job is running.
    ///
    /// # Cancel safety
    ///
    /// It may or may not have happened, and can be repeated.
    pub async fn clear_job_key(&self, name: &str, key: &str) -> Result<bool> {
        let key = Period::key(key)?;
        let guard = self.lock(name).for_efficiency().try_acquire().await?;
        let mut job = StoredJob::read(self, &Name::new(name)?).await?;
        let existed = job.forget_key(&guard, key).await?;
        drop(guard.release().await);
        Ok(existed)
    }

    /// Deletes a job's record and all its keys, so that any period or key runs again, and says
    /// whether there was a record. Fails with [`ErrorKind::Busy`] while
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
