//! Adds, finds and removes entries.
//!
//! A sequential node gets a new name each time it is created, so a repeated request would make
//! two. An entry is therefore created in one transaction with a claim, whose name is fixed. Only
//! the founder of a folder may lack one, since its suffix is known: zero.
//!
//! Each entry that joins a queue leaves its name in the folder's data, so that the next can find
//! it without reading the queue. That is a guess, which counts only if the suffixes confirm it.

use futures_util::future::join;
use zookeeper_client::{CreateMode, MultiWriteResult};

use super::fault::Outcome;
use super::folder::Details;
use super::layout::{Entry, Scheme, marker};
use super::look::Found;
use super::session::Sent;
use super::tree::{Commit, Op, RACES, Tree};
use crate::Mode;
use crate::store::{EntryKey, NewEntry};

/// Up to this length, reading a queue costs less than the round trip that avoids it.
const SHORT_QUEUE: usize = 32;

impl Tree<'_> {
    /// `None` means that the entry was added before, and has ended since.
    pub(super) async fn add(
        &self,
        entry: &NewEntry,
        may_be_founder: bool,
    ) -> Outcome<Option<Found>> {
        let (layout, key) = (&self.store.layout, &entry.key);
        let (folder, claim) = (layout.folder(&key.name)?, layout.claim(key.id));
        let stem = layout.stem(key.id, entry.mode);
        let path = format!("{folder}/{stem}");
        let founder = may_be_founder.then(|| format!("{path}0000000000"));
        // kazoo creates a lock's folder once, and fails if it is gone later.
        let (folder_mode, parent_mode) = match layout.scheme {
            Scheme::Native => (CreateMode::Container, CreateMode::Persistent),
            Scheme::Curator => (CreateMode::Container, CreateMode::Container),
            Scheme::Kazoo => (CreateMode::Persistent, CreateMode::Persistent),
        };
        let mut is_first = layout.is_native() && self.store.crowds.length(&key.name) == 0;
        let mut meta = self.cached_meta().await?;
        for round in 0..RACES {
            let data = super::to_json(&Details::new(&meta, &entry.owner));
            let seal = layout.seal(&meta);
            let mut ops = Vec::from(self.unchanged(&meta, &seal));
            ops.push(Op::Create(&claim, &data, CreateMode::Ephemeral));
            if is_first {
                ops.push(Op::Create(&folder, &[], folder_mode));
            } else if layout.is_native() {
                ops.push(Op::Set(&folder, stem.as_bytes()));
                if let Some(founder) = &founder {
                    // A transaction has no other way to check that a node is absent.
                    let create = Op::Create(founder, &[], CreateMode::Ephemeral);
                    ops.extend([create, Op::Delete(founder)]);
                }
            }
            ops.push(Op::Create(&path, &data, CreateMode::EphemeralSequential));
            // A holder that takes and releases in a loop makes and deletes the folder in step with
            // these rounds. Sent just ahead, this leaves it next to no time to.
            let keep_folder = async {
                if round >= 2 && !is_first && layout.is_native() {
                    drop(self.commit(&[Op::Create(&folder, &[], folder_mode)]).await);
                }
            };
            match join(keep_folder, self.commit_and_look(entry, &folder, &ops))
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
        Err(self.outraced(&folder))
    }

    /// Fails with the refusal, unless that was because the claim or the entry exists.
    async fn commit_and_look(
        &self,
        entry: &NewEntry,
        folder: &str,
        ops: &[Op<'_>],
    ) -> Outcome<Result<Option<Found>, Commit>> {
        let key = &entry.key;
        let is_long = self.store.crowds.length(&key.name) > SHORT_QUEUE;
        if !(is_long && entry.mode == Mode::Exclusive && self.store.layout.is_native()) {
            let (committed, found) = join(self.commit(ops), self.look(key)).await;
            return match self.claim_founder(committed?, ops).await? {
                Commit::Done | Commit::Taken(2 | 4) => found.map(Ok),
                refusal => Ok(Err(refusal)),
            };
        }
        let (last, written) = join(self.data(folder), self.write(ops)).await;
        let sent = match written? {
            Ok(results) => last?.and_then(|(stem, _)| behind(&stem, results.last()?)),
            Err(refusal) => match self.claim_founder(refusal, ops).await? {
                Commit::Taken(2 | 4) => None,
                refusal => return Ok(Err(refusal)),
            },
        };
        self.look_again(key, &sent.unwrap_or_default())
            .await
            .map(Ok)
    }

    /// A founder that a repeat has found gets its claim, so that a late copy of the repeat cannot
    /// queue it again after a revocation, and hide its lock-delay.
    async fn claim_founder(&self, outcome: Commit, ops: &[Op<'_>]) -> Outcome<Commit> {
        if outcome == Commit::Taken(4) {
            self.commit(&ops[2..3]).await?;
        }
        Ok(outcome)
    }

    /// Removes an entry with its claim and marker, and says whether it was there.
    pub(super) async fn remove(&self, key: &EntryKey, mut sent: Sent) -> Outcome<bool> {
        let layout = &self.store.layout;
        let folder = layout.folder(&key.name)?;
        let (claim, marker) = (layout.claim(key.id), marker(&folder, key.id));
        let mut is_claimed = !sent.is_unclaimed;
        if sent.node.is_none() {
            sent = self.find(&folder, key).await?;
        }
        while let Some(node) = &sent.node {
            let path = format!("{folder}/{node}");
            // The next waiter hears of this write instead of the deletion, and knows it is first.
            let hands_over = sent.holds_alone && layout.is_native();
            let mut ops = Vec::from_iter(hands_over.then_some(Op::Set(&path, &[])));
            ops.push(Op::Delete(&path));
            let extras = ops.len();
            ops.extend(is_claimed.then_some(Op::Delete(&claim)));
            ops.extend(sent.may_be_armed.then_some(Op::Delete(&marker)));
            match join(self.commit(&ops), self.tidy(key, &folder)).await.0? {
                Commit::Done => return Ok(true),
                Commit::Missing(at) if at == extras && is_claimed => is_claimed = false,
                Commit::Missing(at) if at >= extras => sent.may_be_armed = false,
                _ => break,
            }
        }
        self.commit(&[Op::Delete(&claim)]).await?;
        Ok(false)
    }

    /// Asks before it prunes, since the servers log a write that fails too.
    async fn tidy(&self, key: &EntryKey, folder: &str) {
        if self.store.layout.is_native()
            && let Ok(stat) = self.client.check_stat(folder).await
        {
            let length = stat.map_or(0, |stat| stat.num_children as usize);
            self.store.crowds.note(&key.name, length);
            if stat.is_some() && length == 0 {
                self.prune(folder).await;
            }
        }
    }

    /// Asks the servers what this process does not remember of an entry.
    pub(super) async fn find(&self, folder: &str, key: &EntryKey) -> Outcome<Sent> {
        let (caught_up, folder) = join(self.barrier(), self.folder(folder)).await;
        let folder = caught_up.and(folder)?;
        Ok(Sent {
            node: folder
                .position(key.id)
                .map(|at| folder.entries[at].node.clone()),
            may_be_armed: folder.markers.contains(&key.id),
            ..Sent::default()
        })
    }

    /// Any claim stays for its owner to remove. If a late `Add` makes the entry again, as a
    /// founder, it has another token.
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

/// A new entry, with the name that the one just ahead has if it was the last to join.
fn behind(last_stem: &[u8], created: &MultiWriteResult) -> Option<Sent> {
    let MultiWriteResult::Create { path, .. } = created else {
        return None;
    };
    let own = Entry::parse(path.rsplit('/').next()?)?;
    let stem = str::from_utf8(last_stem).ok()?;
    let last = Entry::parse(&format!("{stem}{:010}", own.suffix? - 1))?;
    last.id.map(|_| Sent {
        node: Some(own.node),
        blockers: vec![last.ahead()],
        ..Sent::default()
    })
}
