//! Lock-delay. ZooKeeper does not record when a node expired, so a holder with a delay creates a
//! persistent marker node. A release deletes the marker.
//!
//! The first client to find a marker without its entry writes to it, and the delay runs from the
//! leader's timestamp on that write. The current time comes from the same clock, through a write to
//! the `clock` node.

use std::time::Duration;

use futures_util::future::try_join;
use serde::{Deserialize, Serialize};
use zookeeper_client::{self as zk, CreateMode, Stat};

use super::error::{Outcome, found};
use super::folder::{Details, Folder, between};
use super::layout::marker;
use super::tree::{Commit, Op, Tree, epoch};
use crate::store::EntryKey;

/// A marker's data. It describes the entry for `list` once that is gone.
#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    delay_ms: u64,
    pub(super) mode: String,
    pub(super) token: Option<i64>,
    pub(super) entry: Details,
}

pub(super) struct Delay {
    pub(super) path: String,
    pub(super) marker: Marker,
    pub(super) left: Duration,
}

impl Tree<'_> {
    /// Creates the marker, and says whether the entry was still there.
    pub(super) async fn set_delay(&self, key: &EntryKey, delay: Duration) -> Outcome<bool> {
        let folder = self.store.layout.folder(&key.name)?;
        let Some(found) = self.read_queue(key).await? else {
            return Ok(false);
        };
        let data = super::to_json(&Marker {
            delay_ms: delay.as_nanos().div_ceil(1_000_000) as u64,
            mode: found.position.mode.code(),
            token: found.position.issued.map(|issued| issued.token.get()),
            entry: found.details,
        });
        let (entry, marker) = (format!("{folder}/{}", found.node), marker(&folder, key.id));
        let create = Op::Create(&marker, &data, CreateMode::Persistent);
        let committed = self.commit(&[Op::Exists(&entry), create]).await?;
        Ok(matches!(committed, Commit::Done | Commit::Taken(_)))
    }

    /// The running delays of a lock. Starts those that are due, and clears those that are over.
    pub(super) async fn delays(&self, folder: &Folder) -> Outcome<Vec<Delay>> {
        let lost_entries = folder.lost_entries().into_iter();
        let paths = Vec::from_iter(lost_entries.map(|id| marker(&folder.path, id)));
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let (markers, now) = try_join(self.data_of_each(&paths), self.now()).await?;
        let mut running = Vec::new();
        for (path, node) in paths.into_iter().zip(markers) {
            let Some((data, stat)) = node else { continue };
            let marker: Marker = self.parse_json(&path, &data)?;
            let delay = Duration::from_millis(marker.delay_ms);
            let left = match run_time(&stat, &now) {
                Some(run_time) => delay.saturating_sub(run_time),
                None => match self.client.set_data(&path, &data, Some(stat.version)).await {
                    Ok(_) | Err(zk::Error::BadVersion | zk::Error::NoNode) => delay,
                    Err(error) => return Err(error.into()),
                },
            };
            if left.is_zero() {
                self.commit(&[Op::Delete(&path)]).await?;
                self.prune(&folder.path).await;
            } else {
                running.push(Delay { path, marker, left });
            }
        }
        Ok(running)
    }

    /// The leader's clock, in `mtime`. It is a [`barrier`](Tree::barrier) too.
    pub(super) async fn now(&self) -> Outcome<Stat> {
        let clock = self.store.layout.clock();
        let stamped = found(self.client.set_data(&clock, &[], None).await)?;
        stamped.ok_or_else(|| self.damaged(format_args!("{clock} is missing")))
    }
}

/// The least time that a marker's timer has run, or `None` if it has to be started.
fn run_time(marker: &Stat, now: &Stat) -> Option<Duration> {
    // A new leader's clock may be ahead.
    let same_clock = epoch(marker.mzxid) == epoch(now.mzxid);
    let run_time = between(marker.mtime, now.mtime).filter(|_| marker.version > 0 && same_clock)?;
    // Stamps are whole milliseconds.
    Some(run_time.saturating_sub(Duration::from_millis(1)))
}
