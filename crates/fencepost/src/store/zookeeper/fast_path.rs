//! The fast path: one transaction takes free locks, and releases those that no one waits for.
//!
//! A lock's folder is created with its first entry and deleted with its last. So if the transaction
//! can create the folder, the entry is alone, no lock-delay runs, and nothing has to be read. Such
//! an entry needs no claim node, because a repeated request cannot create the folder again.
//!
//! If any part fails, nothing has changed, and each request is sent separately.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use zookeeper_client::{CreateMode, MultiWriteResult};

use super::Zookeeper;
use super::error::Outcome;
use super::folder::Details;
use super::layout::marker;
use super::session::{EntryState, Session};
use super::setup::Meta;
use super::tree::{Commit, Op};
use crate::name::Name;
use crate::store::{EntryKey, IssuedToken, NewEntry, Numbered, Reply, Request};
use crate::sync::locked;
use crate::{ErrorKind, Mode, Result};

const LENGTHS_KEPT: usize = 1024;

/// The queue lengths of locks that were recently contended. They are only hints for what to try
/// first.
#[derive(Default)]
pub(super) struct QueueLengths(Mutex<HashMap<Name, usize>>);

impl QueueLengths {
    pub(super) fn length(&self, name: &Name) -> usize {
        locked(&self.0).get(name).copied().unwrap_or(0)
    }

    pub(super) fn note(&self, name: &Name, length: usize) {
        let mut queue_lengths = locked(&self.0);
        if length == 0 {
            queue_lengths.remove(name);
            return;
        }
        if queue_lengths.len() >= LENGTHS_KEPT {
            queue_lengths.clear();
        }
        queue_lengths.insert(name.clone(), length);
    }
}

/// The requests of one session that expect no contention.
pub(super) struct FastBatch<'a> {
    session: Arc<Session>,
    parts: Vec<Part<'a>>,
}

struct Part<'a> {
    position: usize,
    key: &'a EntryKey,
    folder: String,
    /// The entry's path, which lacks its suffix until it is created.
    path: String,
    step: Step<'a>,
}

enum Step<'a> {
    Take(&'a NewEntry),
    /// With the paths of its marker and its claim, if it has them.
    Release([Option<String>; 2]),
}

impl Zookeeper {
    /// Groups the requests for the fast path by session. Also returns the positions of all other
    /// requests.
    pub(super) fn split_off_fast_batches<'a>(
        &self,
        batch: &'a [Request],
    ) -> (Vec<FastBatch<'a>>, Vec<usize>) {
        let (mut fast_batches, mut others) = (Vec::<FastBatch<'a>>::new(), Vec::new());
        for (position, request) in batch.iter().enumerate() {
            let Some((session, part)) = self.part(position, request) else {
                others.push(position);
                continue;
            };
            let mut known = fast_batches.iter_mut();
            match known.find(|fast_batch| Arc::ptr_eq(&fast_batch.session, &session)) {
                Some(fast_batch) => fast_batch.parts.push(part),
                None => fast_batches.push(FastBatch {
                    session,
                    parts: vec![part],
                }),
            }
        }
        (fast_batches, others)
    }

    fn part<'a>(&self, position: usize, request: &'a Request) -> Option<(Arc<Session>, Part<'a>)> {
        if !self.layout.is_native() || self.queue_lengths.length(request.name()) > 0 {
            return None;
        }
        let folder = self.layout.folder(request.name()).ok()?;
        let (session, key, node, step) = match request {
            Request::Add(entry) => {
                let stem = self.layout.stem(entry.key.id, entry.mode);
                let session = self.lease(entry.lease).ok()?;
                // An earlier attempt may have left a claim, which the fast path would not see.
                if locked(&session.entries).contains_key(&entry.key.id) {
                    return None;
                }
                (session, &entry.key, stem, Step::Take(entry))
            }
            Request::Remove(key) => {
                let (session, state) = self.session_of(key.id)?;
                let marker = state.may_have_delay.then(|| marker(&folder, key.id));
                let claim = (!state.is_unclaimed).then(|| self.layout.claim(key.id));
                (session, key, state.node?, Step::Release([marker, claim]))
            }
            _ => return None,
        };
        let part = Part {
            position,
            key,
            path: format!("{folder}/{node}"),
            folder,
            step,
        };
        Some((session, part))
    }

    pub(super) async fn send_fast_batch(
        &self,
        fast_batch: &FastBatch<'_>,
        batch: &[Request],
    ) -> Result<Vec<Numbered>> {
        let mut replies = match self.commit_fast_batch(fast_batch).await {
            Err(failure) if failure.is_expiry() => Vec::new(),
            outcome => match self.map_error(outcome) {
                Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
                replies => replies.unwrap_or_default(),
            },
        };
        if replies.len() < fast_batch.parts.len() {
            let positions = fast_batch.parts.iter().map(|part| part.position);
            let open = positions.filter(|&position| replies.iter().all(|&(at, _)| at != position));
            replies.extend(self.answer_each(open.collect(), batch).await?);
        }
        Ok(replies)
    }

    /// Returns the replies that the transaction decides, which is none if it was refused.
    async fn commit_fast_batch(&self, fast_batch: &FastBatch<'_>) -> Outcome<Vec<Numbered>> {
        let FastBatch { session, parts } = fast_batch;
        let client = session.client(self).await?;
        let tree = self.tree(&client);
        let meta = tree.cached_meta().await?;
        let seal = self.layout.seal(&meta);
        let (mut ops, mut data) = (Vec::new(), vec![Vec::new(); parts.len()]);
        for (part, data) in parts.iter().zip(&mut data) {
            let Step::Take(entry) = part.step else {
                continue;
            };
            let state = EntryState {
                may_be_first: true,
                is_unclaimed: true,
                ..EntryState::default()
            };
            locked(&session.entries).insert(entry.key.id, state);
            if ops.is_empty() {
                ops.extend(tree.unchanged(&meta, &seal));
            }
            *data = super::to_json(&Details::new(&meta, entry));
        }
        let mut folders_at = Vec::new();
        for (part, data) in parts.iter().zip(&data) {
            folders_at.push(part.push_ops(data, &mut ops));
        }

        let parts = parts.iter().zip(folders_at);
        match tree.write(&ops).await? {
            Ok(results) => {
                let reply = |(part, at): (&Part<'_>, usize)| {
                    let reply = self.fast_reply(session, part, &meta, results.get(at..)?)?;
                    Some((part.position, self.map_error(reply)))
                };
                Ok(parts.filter_map(reply).collect())
            }
            Err(refusal) => {
                for (part, at) in parts {
                    if let Step::Take(entry) = part.step {
                        session.remember(entry.key.id, |state| state.may_be_first = false);
                        if refusal == Commit::Missing(at) {
                            tree.send_bucket(&part.folder);
                        }
                    }
                    if refusal == Commit::Taken(at) {
                        self.queue_lengths.note(&part.key.name, 1);
                    }
                }
                Ok(Vec::new())
            }
        }
    }

    /// The reply to one request. `results` start with that of the operation on its folder.
    fn fast_reply(
        &self,
        session: &Session,
        part: &Part<'_>,
        meta: &Meta,
        results: &[MultiWriteResult],
    ) -> Option<Outcome<Reply>> {
        use MultiWriteResult::Create;
        let Step::Take(entry) = part.step else {
            locked(&session.entries).remove(&part.key.id);
            return Some(Ok(Reply::Done));
        };
        // In a transaction, only the creation of a container is sure to return its zxid.
        let [Create { stat, .. }, Create { path, .. }, ..] = results else {
            return None;
        };
        let node = path.rsplit('/').next().filter(|_| !stat.is_invalid())?;
        session.remember(entry.key.id, |state| {
            state.node = Some(node.to_owned());
            state.holds_alone = entry.mode == Mode::Exclusive;
        });
        Some(self.token(stat.czxid, meta.offset).map(|token| {
            let issued = IssuedToken {
                issuer: meta.issuer,
                token,
                floor: meta.floor,
            };
            Reply::first(entry.mode, Some(issued))
        }))
    }
}

impl Part<'_> {
    /// Appends this request's operations, and returns the index of the one on the folder.
    fn push_ops<'a>(&'a self, data: &'a [u8], ops: &mut Vec<Op<'a>>) -> usize {
        match &self.step {
            Step::Take(_) => {
                ops.extend([
                    Op::Create(&self.folder, &[], CreateMode::Container),
                    Op::Create(&self.path, data, CreateMode::EphemeralSequential),
                ]);
                ops.len() - 2
            }
            Step::Release(extras) => {
                let paths = extras.iter().flatten().chain([&self.path, &self.folder]);
                ops.extend(paths.map(|path| Op::Delete(path)));
                ops.len() - 1
            }
        }
    }
}
