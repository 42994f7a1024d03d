//! Takes free locks, and releases those that no one waits for, in one transaction.
//!
//! A lock's folder is made with its first entry and deleted with its last. So if the transaction
//! can create the folder, the entry is alone and no lock-delay runs, and nothing has to be read.
//! Such a founder needs no claim, as a repeat cannot create the folder again.
//!
//! If any part fails nothing has changed, and each request goes its own way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use zookeeper_client::{CreateMode, MultiWriteResult};

use super::Zookeeper;
use super::fault::Outcome;
use super::folder::Details;
use super::layout::marker;
use super::meta::Meta;
use super::session::{Sent, Session};
use super::tree::{Commit, Op};
use crate::name::Name;
use crate::store::{EntryKey, NewEntry, Numbered, Reply, Request, Ticket};
use crate::sync::locked;
use crate::{ErrorKind, Mode, Result};

const CROWDS_KEPT: usize = 1024;

/// The locks that lately had a queue, with its length. It only decides what is tried first.
#[derive(Default)]
pub(super) struct Crowds(Mutex<HashMap<Name, usize>>);

impl Crowds {
    pub(super) fn length(&self, name: &Name) -> usize {
        locked(&self.0).get(name).copied().unwrap_or(0)
    }

    pub(super) fn note(&self, name: &Name, length: usize) {
        let mut crowds = locked(&self.0);
        if length == 0 {
            crowds.remove(name);
            return;
        }
        if crowds.len() >= CROWDS_KEPT {
            crowds.clear();
        }
        crowds.insert(name.clone(), length);
    }
}

/// The requests of one session that expect no contention.
pub(super) struct Bundle<'a> {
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
    /// Also returns the positions of the requests that are in no bundle.
    pub(super) fn bundle<'a>(&self, batch: &'a [Request]) -> (Vec<Bundle<'a>>, Vec<usize>) {
        let (mut bundles, mut others) = (Vec::<Bundle<'a>>::new(), Vec::new());
        for (position, request) in batch.iter().enumerate() {
            let Some((session, part)) = self.part(position, request) else {
                others.push(position);
                continue;
            };
            let mut known = bundles.iter_mut();
            match known.find(|bundle| Arc::ptr_eq(&bundle.session, &session)) {
                Some(bundle) => bundle.parts.push(part),
                None => bundles.push(Bundle {
                    session,
                    parts: vec![part],
                }),
            }
        }
        (bundles, others)
    }

    fn part<'a>(&self, position: usize, request: &'a Request) -> Option<(Arc<Session>, Part<'a>)> {
        if !self.layout.is_native() || self.crowds.length(request.name()) > 0 {
            return None;
        }
        let folder = self.layout.folder(request.name()).ok()?;
        let (session, key, node, step) = match request {
            Request::Add(entry) => {
                let stem = self.layout.stem(entry.key.id, entry.mode);
                let session = self.lease(entry.lease).ok()?;
                // An earlier try may have left a claim, which this one would not see.
                if locked(&session.entries).contains_key(&entry.key.id) {
                    return None;
                }
                (session, &entry.key, stem, Step::Take(entry))
            }
            Request::Remove(key) => {
                let (session, sent) = self.sender(key.id)?;
                let marker = sent.may_be_armed.then(|| marker(&folder, key.id));
                let claim = (!sent.is_unclaimed).then(|| self.layout.claim(key.id));
                (session, key, sent.node?, Step::Release([marker, claim]))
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

    pub(super) async fn send_bundle(
        &self,
        bundle: &Bundle<'_>,
        batch: &[Request],
    ) -> Result<Vec<Numbered>> {
        let mut replies = match self.commit_bundle(bundle).await {
            Err(fault) if fault.is_expiry() => Vec::new(),
            outcome => match self.explained(outcome) {
                Err(error) if error.kind() == ErrorKind::Unreachable => return Err(error),
                replies => replies.unwrap_or_default(),
            },
        };
        if replies.len() < bundle.parts.len() {
            let positions = bundle.parts.iter().map(|part| part.position);
            let open = positions.filter(|&position| replies.iter().all(|&(at, _)| at != position));
            replies.extend(self.answer_each(open.collect(), batch).await?);
        }
        Ok(replies)
    }

    /// Returns the replies that the transaction settles.
    async fn commit_bundle(&self, bundle: &Bundle<'_>) -> Outcome<Vec<Numbered>> {
        let Bundle { session, parts } = bundle;
        let client = session.client(self).await?;
        let tree = self.tree(&client);
        let meta = tree.cached_meta().await?;
        let seal = self.layout.seal(&meta);
        let (mut ops, mut data) = (Vec::new(), Vec::new());
        for part in parts {
            let Step::Take(entry) = part.step else {
                continue;
            };
            let sent = Sent {
                may_be_founder: true,
                is_unclaimed: true,
                ..Sent::default()
            };
            locked(&session.entries).insert(entry.key.id, sent);
            if ops.is_empty() {
                ops.extend(tree.unchanged(&meta, &seal));
                // All entries of a store have the same owner.
                data = super::to_json(&Details::new(&meta, &entry.owner));
            }
        }
        let mut folders_at = Vec::new();
        for part in parts {
            folders_at.push(part.push_ops(&data, &mut ops));
        }

        let parts = parts.iter().zip(folders_at);
        match tree.write(&ops).await? {
            Ok(results) => {
                let reply = |(part, at): (&Part<'_>, usize)| {
                    let reply = self.settle(session, part, &meta, results.get(at..)?)?;
                    Some((part.position, self.explained(reply)))
                };
                Ok(parts.filter_map(reply).collect())
            }
            Err(refusal) => {
                for (part, at) in parts {
                    if let Step::Take(entry) = part.step {
                        session.remember(entry.key.id, |sent| sent.may_be_founder = false);
                    }
                    if refusal == Commit::Taken(at) {
                        self.crowds.note(&part.key.name, 1);
                    }
                }
                Ok(Vec::new())
            }
        }
    }

    /// `results` start with that of the folder.
    fn settle(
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
        // In a transaction only a container's creation is sure to be answered with its zxid.
        let [Create { stat, .. }, Create { path, .. }, ..] = results else {
            return None;
        };
        let node = path.rsplit('/').next().filter(|_| !stat.is_invalid())?;
        session.remember(entry.key.id, |sent| {
            sent.node = Some(node.to_owned());
            sent.holds_alone = entry.mode == Mode::Exclusive;
        });
        Some(self.token(stat.czxid, meta.offset).map(|token| {
            let ticket = Ticket {
                issuer: meta.issuer,
                token,
                floor: meta.floor,
            };
            Reply::first(entry.mode, Some(ticket))
        }))
    }
}

impl Part<'_> {
    /// Returns the index of the operation on the folder.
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
