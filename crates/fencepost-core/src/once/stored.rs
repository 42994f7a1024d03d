//! Reads and writes a job's records in the store.

use super::Period;
use super::period::Kind;
use super::record::{Entry, Record, Status, now};
use super::sweep::NextSweep;
use crate::backend::WaitLimit;
use crate::error::printable;
use crate::name::Name;
use crate::{Guard, Purpose, Result, Store};

/// A job's main record, as it was last read or written.
#[derive(Debug)]
pub(super) struct StoredJob {
    pub(super) store: Store,
    pub(super) name: Name,
    pub(super) record: Record,
    /// The next write succeeds only if the store still has this text.
    text: Option<String>,
}

/// A holder retries its reads until its lease would end, as it does its writes.
pub(super) fn while_leased<P: Purpose>(guard: &Guard<P>) -> WaitLimit {
    WaitLimit::starting_now(Some(guard.remaining()))
}

impl StoredJob {
    pub(super) async fn read(store: &Store, name: &Name) -> Result<Self> {
        Self::parse(store, name, store.read_record(name, None).await?)
    }

    pub(super) fn parse(store: &Store, name: &Name, text: Option<String>) -> Result<Self> {
        let record = text.as_ref().map(|text| Record::parse(name, text));
        Ok(Self {
            store: store.clone(),
            name: name.clone(),
            record: record.transpose()?.unwrap_or_else(Record::new),
            text,
        })
    }

    pub(super) async fn status(&self, period: Period) -> Result<Status> {
        let key = match &period.0 {
            Kind::Time(time) => return self.record.period_status(&self.name, time),
            Kind::Key(key) => key,
        };
        let id = period.idempotency_key(&self.name);
        let mut last = self.record.key_attempt(key, id);
        if last.is_none()
            && self.text.is_some()
            && let Some(text) = self.store.read_record(&self.name, Some(id)).await?
        {
            last = self.record.parse_key(&self.name, &text)?;
        }
        Ok(Status {
            period,
            last: last.filter(|attempt| !attempt.has_expired(now())),
            is_later: false,
        })
    }

    /// Records `attempt` as the latest one at `period`, with what has been noted in the history.
    pub(super) async fn write<P: Purpose>(
        &mut self,
        guard: &Guard<P>,
        period: &Period,
        attempt: Entry,
    ) -> Result<()> {
        // The previous key gets its own record first, so a crash between the writes loses nothing.
        if let Some((id, text)) = self.record.displaced_key(&self.name, period) {
            let read = || self.store.read_record(&self.name, Some(id));
            let previous = while_leased(guard).retry_until_limit(read).await?;
            guard.write_record(Some(id), previous, Some(text)).await?;
        }
        self.record.set(&self.name, period, attempt);
        self.save(guard).await
    }

    /// Writes a holder's last `attempt` at `period`, and releases the lock.
    pub(super) async fn close<P: Purpose>(
        mut self,
        guard: Guard<P>,
        period: &Period,
        attempt: Entry,
    ) -> Result<()> {
        self.write(&guard, period, attempt).await?;
        // The ending stands, even if the clean-up or the release fails.
        if let Err(error) = self.sweep_if_due(&guard).await {
            tracing::warn!(
                name: "sweep_failed", target: "fencepost",
                lock = printable(self.name.as_str()), cause = error.one_line(),
                "expired keys were not deleted"
            );
        }
        drop(guard.release().await);
        Ok(())
    }

    /// Makes one key count as never run, and says whether it had been.
    pub(super) async fn forget_key<P: Purpose>(
        &mut self,
        guard: &Guard<P>,
        key: Period,
    ) -> Result<bool> {
        let id = key.idempotency_key(&self.name);
        let Status { period, last, .. } = self.status(key).await?;
        let (Some(name), Some(_)) = (period.as_key(), last) else {
            return Ok(false);
        };
        if self.record.key_attempt(name, id).is_some() {
            self.record.forget_key(name, id);
            self.save(guard).await?;
        } else {
            let previous = self.store.read_record(&self.name, Some(id)).await?;
            guard.write_record(Some(id), previous, None).await?;
        }
        Ok(true)
    }

    /// Whether the latest attempt is running. It may bring the record up to date.
    pub(super) async fn is_running(&mut self) -> Result<bool> {
        let Some(attempt) = self.open_attempt() else {
            return Ok(false);
        };
        let holds = match attempt.grant() {
            Some(grant) => self.store.has_entry(&self.name, grant).await?,
            None => {
                let owner = (attempt.host.as_str(), attempt.pid);
                self.store.is_held_by(&self.name, owner).await?
            }
        };
        if holds {
            return Ok(true);
        }
        // It may have recorded its ending since the first read. Without its grant it no longer can.
        *self = Self::read(&self.store, &self.name).await?;
        // Another open attempt has begun during this call, so it was running then.
        Ok((self.open_attempt()).is_some_and(|latest| !latest.is_same_start(&attempt)))
    }

    fn open_attempt(&self) -> Option<Entry> {
        let (_, attempt) = self.record.latest_attempt()?;
        attempt.is_open().then(|| attempt.clone())
    }

    /// Deletes the records of keys that have expired or were cleared.
    async fn sweep_if_due<P: Purpose>(&mut self, guard: &Guard<P>) -> Result<()> {
        if self
            .record
            .next_sweep
            .is_some_and(|next| next.is_due(now()))
        {
            self.record.next_sweep = guard.while_held(self.sweep()).await??;
            self.save(guard).await?;
        }
        Ok(())
    }

    async fn sweep(&self) -> Result<Option<NextSweep>> {
        let (mut items, now) = (self.store.items(&self.name).await?, now());
        let latest = self.record.latest_key_expires().filter(|&at| at > now);
        let mut left = Vec::from_iter(latest.map(Some));
        items.retain(|(_, text)| {
            let expires = match self.record.parse_key(&self.name, text) {
                Ok(Some(attempt)) if !attempt.has_expired(now) => {
                    attempt.expires.filter(|&at| at > now)
                }
                Ok(_) => return true,
                // Deleting a record that cannot be read could make its key run again.
                Err(_) => None,
            };
            left.push(expires);
            false
        });
        self.store.delete_items(&self.name, &items).await?;
        Ok(NextSweep::plan(left.into_iter()))
    }

    async fn save<P: Purpose>(&mut self, guard: &Guard<P>) -> Result<()> {
        let text = Some(self.record.next_text());
        let previous = self.text.clone();
        guard.write_record(None, previous, text.clone()).await?;
        self.text = text;
        Ok(())
    }
}
