//! Lock-delay. etcd does not record when a key expired, so a holder with a delay writes a marker
//! key that is on no lease. A release deletes the marker.
//!
//! The first client to find a marker without its entry attaches it to a new lease as long as the
//! delay. That lease is the timer: no one renews it, a leader change only restarts it, and its
//! expiry deletes the marker.

use std::collections::HashSet;
use std::time::Duration;

use super::proto::{Compare, Op, Pair, Txn};
use super::queue::OwnEntry;
use super::values::{Marker, encode};
use super::{Etcd, lease};
use crate::id::Id;
use crate::store::{EntryKey, Listed};
use crate::{ErrorKind, Result};

/// etcd counts in whole seconds, so the last one is polled.
const LAST_SECOND_POLL: Duration = Duration::from_millis(100);

impl Etcd {
    /// Writes the marker, and says whether the entry was still there.
    pub(super) async fn set_delay(
        &self,
        key: &EntryKey,
        own: OwnEntry,
        delay: Duration,
    ) -> Result<bool> {
        let marker = Marker {
            delay_ms: delay.as_nanos().div_ceil(1_000_000) as u64,
            created: own.queued.created,
            entry: own.entry,
        };
        let still_there = Compare::created_at(self.layout.entry(key), marker.created);
        let put = Op::put(self.layout.marker(key), encode(&marker), 0);
        Ok(self
            .cluster
            .call(Txn::when(vec![still_there], vec![put]))
            .await?
            .succeeded)
    }

    /// The running delays among `markers`. `live` has entries known to exist, whose markers are
    /// skipped.
    pub(super) async fn delays<'a>(
        &self,
        markers: Vec<Pair>,
        live: impl Iterator<Item = &'a Pair> + Send,
    ) -> Result<Vec<Listed>> {
        let mut delays = Vec::new();
        if markers.is_empty() {
            return Ok(delays);
        }
        let live: HashSet<_> = live.map(|pair| (&pair.key, pair.created)).collect();
        for pair in markers {
            let key = self
                .layout
                .marker_in(&pair.key)
                .ok_or_else(|| self.unreadable(&pair.key))?;
            let Marker { created, entry, .. } = self.decode(&pair)?;
            if live.contains(&(&self.layout.entry(&key), created)) {
                continue;
            }
            if let delay @ Some(_) = self.delay_left(&key).await? {
                let handle = super::list::handle(&key.id.to_string(), created);
                delays.push(Listed {
                    value: None,
                    delay,
                    ..self.listed(key.name, handle, entry, created)?
                });
            }
        }
        Ok(delays)
    }

    /// What is left of an entry's lock-delay. Starts the timer if the entry has ended and none
    /// runs.
    pub(super) async fn delay_left(&self, key: &EntryKey) -> Result<Option<Duration>> {
        let both = [self.layout.marker(key), self.layout.entry(key)].map(Op::get);
        let mut outcomes = self
            .cluster
            .call(Txn::when(Vec::new(), both.into()))
            .await?
            .into_outcomes();
        let (mut markers, entries) = self.expected(outcomes.pairs().zip(outcomes.pairs()))?;
        let Some(pair) = markers.pop() else {
            return Ok(None);
        };
        let marker: Marker = self.decode(&pair)?;
        if entries.iter().any(|entry| entry.created == marker.created) {
            return Ok(None);
        }
        let delay = Duration::from_millis(marker.delay_ms);
        if pair.lease == 0 {
            return match self.start_timer(pair, delay).await {
                // A read-only user cannot start the timer. The next contender will.
                Err(error) if error.kind() != ErrorKind::Denied => Err(error),
                _ => Ok(Some(delay)),
            };
        }
        let left = self.left_of(pair.lease).await?;
        Ok(Some(left.min(delay).max(LAST_SECOND_POLL.min(delay))))
    }

    async fn start_timer(&self, marker: Pair, delay: Duration) -> Result<()> {
        let timer = lease::number(Id::random());
        self.grant(timer, delay).await?;
        let untouched = Compare::modified_at(marker.key.clone(), marker.modified);
        let start = Txn::when(
            vec![untouched],
            vec![Op::put(marker.key, marker.value, timer)],
        );
        if !self.cluster.call(start).await?.succeeded {
            self.end_lease(timer).await?;
        }
        Ok(())
    }
}
