//! Adds, finds and removes entries.
//!
//! A sequential node gets a new name each time that it is created, so a repeated request would add
//! two entries. Each entry is therefore created in one transaction with a claim: a node with a
//! fixed name, which makes the repeat fail. The first entry of a folder may lack one, since its
//! suffix is known to be zero.
//!
//! Each entry that joins a queue writes its name into the folder's data. The next one uses that to
//! guess its predecessor without reading the queue, and checks the guess against the suffixes.

use std::time::Duration;

use futures_util::future::join;
use zookeeper_client::{CreateMode, MultiWriteResult};

use super::error::Outcome;
use super::folder::Details;
use super::layout::{Entry, Scheme, marker};
use super::position::FoundEntry;
use super::session::EntryState;
use super::tree::{Commit, MOST_CONFLICTS, Op, Tree};
use crate::Mode;
use crate::store::{EntryKey, NewEntry};

/// Up to this length, reading a queue costs less than the round trip that avoids it.
const SHORT_QUEUE: usize = 32;

impl Tree<'_> {
    /// Adds an entry, unless it is there already. `None` means that it was added before, and has
    /// ended since.
    pub(super) async fn add(
        &self,
        entry: &NewEntry,
        may_be_first: bool,
    ) -> Outcome<Option<FoundEntry>> {
        let (layout, key) = (&self.store.layout, &entry.key);
        let (folder, claim) = (layout.folder(&key.name)?, layout.claim(key.id));
        let stem = layout.stem(key.id, entry.mode);
        let path = format!("{folder}/{stem}");
        let first_entry = may_be_first.then(|| format!("{path}0000000000"));
        // kazoo creates a lock's folder once, and fails if it is gone later.
        let (folder_mode, parent_mode) = match layout.scheme {
            Scheme::Native => (CreateMode::Container, CreateMode::Persistent),
            Scheme::Curator => (CreateMode::Container, CreateMode::Container),
            Scheme::Kazoo => (CreateMode::Persistent, CreateMode::Persistent),
        };
        let mut is_first = layout.is_native() && self.store.queue_lengths.length(&key.name) == 0;
        let mut meta = self.cached_meta().await?;
        for round in 0..MOST_CONFLICTS {
            let data = super::to_json(&Details::new(&meta, entry));
            let seal = layout.seal(&meta);
            let mut ops = Vec::from(self.unchanged(&meta, &seal));
            ops.push(Op::Create(&claim, &data, CreateMode::Ephemeral));
            if is_first {
                ops.push(Op::Create(&folder, &[], folder_mode));
            } else if layout.is_native() {
                ops.push(Op::Set(&folder, stem.as_bytes()));
                if let Some(first_entry) = &first_entry {
                    // A transaction has no other way to check that a node is absent.
                    let create = Op::Create(first_entry, &[], CreateMode::Ephemeral);
                    ops.extend([create, Op::Delete(first_entry)]);
                }
            }
            ops.push(Op::Create(&path, &data, CreateMode::EphemeralSequential));
            // A holder that acquires and releases in a loop can delete the folder between each two
            // rounds. Creating it just ahead of the transaction leaves almost no time for that.
            let keep_folder = async {
                if round >= 2 && !is_first && layout.is_native() {
                    drop(self.commit(&[Op::Create(&folder, &[], folder_mode)]).await);
                }
            };
            match join(keep_folder, self.commit_and_read(entry, &folder, &ops))
                .await
                .1?
            {
                Ok(found) => {
                    let session = self.client.session_id().0;
                    return Ok(found.filter(|found| found.session == session));
                }
                Err(Commit::Missing(0) | Commit::Outdated) => meta = self.meta().await?,
                Err(Commit::Missing(1)) => meta = self.meta_after(&seal).await?,
                Err(Commit::Missing(2)) => {
                    return Err(self.damaged(format_args!("{} is missing", layout.claims())));
                }
                Err(Commit::Missing(_)) if is_first => {
                    self.create_parents(&folder, parent_mode).await?;
                }
                Err(_) => is_first = !is_first,
            }
        }
        Err(self.contended(&folder))
    }

    /// Commits `ops`, and reads the entry's position. A refusal is returned as the inner error,
    /// unless it only says that the entry was added before.
    async fn commit_and_read(
        &self,
        entry: &NewEntry,
        folder: &str,
        ops: &[Op<'_>],
    ) -> Outcome<Result<Option<FoundEntry>, Commit>> {
        let key = &entry.key;
        let is_long = self.store.queue_lengths.length(&key.name) > SHORT_QUEUE;
        if !(is_long && entry.mode == Mode::Exclusive && self.store.layout.is_native()) {
            let (committed, found) = join(self.commit(ops), self.read_queue(key)).await;
            return match self.claim_first_entry(committed?, ops).await? {
                Commit::Done | Commit::Taken(2 | 4) => found.map(Ok),
                refusal => Ok(Err(refusal)),
            };
        }
        let (last, written) = join(self.data(folder), self.write(ops)).await;
        let state = match written? {
            Ok(results) => last?.and_then(|(stem, _)| guess_position(&stem, results.last()?)),
            Err(refusal) => match self.claim_first_entry(refusal, ops).await? {
                Commit::Taken(2 | 4) => None,
                refusal => return Ok(Err(refusal)),
            },
        };
        self.read_position(key, &state.unwrap_or_default())
            .await
            .map(Ok)
    }

    /// If a repeated request has found its entry first in the folder, this creates the missing
    /// claim. Otherwise a late copy of the repeat could add the entry again after a revocation, and
    /// hide its lock-delay.
    async fn claim_first_entry(&self, outcome: Commit, ops: &[Op<'_>]) -> Outcome<Commit> {
        if outcome == Commit::Taken(4) {
            self.commit(&ops[2..3]).await?;
        }
        Ok(outcome)
    }

    /// Writes the wait into the entry's claim, and says whether the entry was there. A write to the
    /// entry itself would tell the next waiter that it is first.
    pub(super) async fn set_waited(
        &self,
        key: &EntryKey,
        state: EntryState,
        waited: Duration,
    ) -> Outcome<bool> {
        let layout = &self.store.layout;
        let (folder, claim) = (layout.folder(&key.name)?, layout.claim(key.id));
        let Some((node, (data, _))) = state.node.zip(self.data(&claim).await?) else {
            return Ok(false);
        };
        let mut details: Details = self.parse_json(&claim, &data)?;
        details.waited_ms = Some(waited.as_millis() as u64);
        let data = super::to_json(&details);
        let entry = format!("{folder}/{node}");
        let ops = [Op::Exists(&entry), Op::Set(&claim, &data)];
        Ok(self.commit(&ops).await? == Commit::Done)
    }

    /// Removes an entry with its claim and marker, and says whether it was there.
    pub(super) async fn remove(&self, key: &EntryKey, mut state: EntryState) -> Outcome<bool> {
        let layout = &self.store.layout;
        let folder = layout.folder(&key.name)?;
        let (claim, marker) = (layout.claim(key.id), marker(&folder, key.id));
        let mut is_claimed = !state.is_unclaimed;
        if state.node.is_none() {
            state = self.find(&folder, key).await?;
        }
        while let Some(node) = &state.node {
            let path = format!("{folder}/{node}");
            // The next waiter's watch fires on this write instead of the deletion, which tells it
            // that it is first.
            let hands_over = state.holds_alone && layout.is_native();
            let mut ops = Vec::from_iter(hands_over.then_some(Op::Set(&path, &[])));
            ops.push(Op::Delete(&path));
            let extras = ops.len();
            ops.extend(is_claimed.then_some(Op::Delete(&claim)));
            ops.extend(state.may_have_delay.then_some(Op::Delete(&marker)));
            match join(self.commit(&ops), self.prune_if_empty(key, &folder))
                .await
                .0?
            {
                Commit::Done => return Ok(true),
                Commit::Missing(at) if at == extras && is_claimed => is_claimed = false,
                Commit::Missing(at) if at >= extras => state.may_have_delay = false,
                _ => break,
            }
        }
        self.commit(&[Op::Delete(&claim)]).await?;
        Ok(false)
    }

    /// Deletes the folder if it is empty. It checks first, because the servers log a failed write
    /// too.
    async fn prune_if_empty(&self, key: &EntryKey, folder: &str) {
        if self.store.layout.is_native()
            && let Ok(stat) = self.client.check_stat(folder).await
        {
            let length = stat.map_or(0, |stat| stat.num_children as usize);
            self.store.queue_lengths.note(&key.name, length);
            if stat.is_some() && length == 0 {
                self.prune(folder).await;
            }
        }
    }

    /// Reads an entry's state from the servers, for when this process does not have it.
    pub(super) async fn find(&self, folder: &str, key: &EntryKey) -> Outcome<EntryState> {
        let (caught_up, folder) = join(self.barrier(), self.folder(folder)).await;
        let folder = caught_up.and(folder)?;
        Ok(EntryState {
            node: folder
                .position(key.id)
                .map(|at| folder.entries[at].node.clone()),
            may_have_delay: folder.markers.contains(&key.id),
            ..EntryState::default()
        })
    }

    /// Deletes an entry, and leaves its claim for the owner to remove. If a late `Add` creates the
    /// entry again, as the first of a new folder, it gets another token.
    pub(super) async fn revoke(&self, folder: &str, node: &str) -> Outcome<bool> {
        let deleted = self
            .commit(&[Op::Delete(&format!("{folder}/{node}"))])
            .await?;
        // Starts the timer of any lock-delay.
        self.delays(&self.folder(folder).await?).await?;
        self.prune(folder).await;
        Ok(deleted == Commit::Done)
    }
}

/// The state of a new entry, assuming that the one named in the folder's data is just ahead of it.
fn guess_position(last_stem: &[u8], created: &MultiWriteResult) -> Option<EntryState> {
    let MultiWriteResult::Create { path, .. } = created else {
        return None;
    };
    let own = Entry::parse(path.rsplit('/').next()?)?;
    let stem = str::from_utf8(last_stem).ok()?;
    let last = Entry::parse(&format!("{stem}{:010}", own.suffix? - 1))?;
    last.id.map(|_| EntryState {
        node: Some(own.node),
        blockers: vec![last.ahead()],
        ..EntryState::default()
    })
}
