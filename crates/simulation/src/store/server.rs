//! What the simulated store holds. A rollback replaces it with an earlier clone.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use fencepost_core::backend::{
    Ahead, EntryKey, IssuedToken, Listed, NewEntry, Position, Reply, Request,
};
use fencepost_core::id::Id;
use fencepost_core::name::Name;
use fencepost_core::{Issuer, Mode, Token};

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) issuer: Issuer,
    pub(crate) leases: Vec<Lease>,
    /// In the order in which they came.
    pub(crate) entries: Vec<Entry>,
    /// The entries that ended without a release, and when.
    pub(crate) ended: Vec<(Entry, Instant)>,
    last_token: i64,
    floor: i64,
}

#[derive(Clone)]
pub(crate) struct Lease {
    pub(crate) id: Id,
    pub(crate) ends_at: Instant,
    ttl: Duration,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) key: EntryKey,
    pub(crate) lease: Id,
    pub(crate) mode: Mode,
    pub(crate) token: Token,
    pub(crate) value: Option<Arc<str>>,
    delay: Duration,
}

impl Server {
    pub(crate) fn new() -> Self {
        Self {
            issuer: Issuer(Id::random()),
            leases: Vec::new(),
            entries: Vec::new(),
            ended: Vec::new(),
            last_token: 0,
            floor: 0,
        }
    }

    pub(crate) fn expire(&mut self) {
        let now = Instant::now();
        for lease in self.leases.extract_if(.., |lease| lease.ends_at <= now) {
            let entries = self.entries.extract_if(.., |entry| entry.lease == lease.id);
            self.ended
                .extend(entries.map(|entry| (entry, lease.ends_at)));
        }
    }

    pub(crate) fn end_lease(&mut self, id: Id) {
        if let Some(lease) = self.leases.iter_mut().find(|lease| lease.id == id) {
            lease.ends_at = Instant::now();
        }
        self.expire();
    }

    pub(crate) fn revoke(&mut self, at: usize) {
        self.ended.push((self.entries.remove(at), Instant::now()));
    }

    pub(crate) fn position(&self, id: Id) -> Option<usize> {
        self.entries.iter().position(|entry| entry.key.id == id)
    }

    pub(crate) fn lease(&self, id: Id) -> Option<&Lease> {
        self.leases.iter().find(|lease| lease.id == id)
    }

    pub(super) fn open_lease(&mut self, id: Id, ttl: Duration) {
        if self.lease(id).is_none() {
            self.leases.push(Lease {
                id,
                ttl,
                ends_at: Instant::now() + ttl,
            });
        }
    }

    pub(super) fn renew(&mut self, id: Id) -> Option<Vec<EntryKey>> {
        let lease = self.leases.iter_mut().find(|lease| lease.id == id)?;
        lease.ends_at = Instant::now() + lease.ttl;
        let entries = self.entries.iter().filter(|entry| entry.lease == id);
        Some(entries.map(|entry| entry.key.clone()).collect())
    }

    pub(super) fn advance(&mut self, above: Token) {
        self.last_token = self.last_token.max(above.get());
        self.floor = self.floor.max(above.get());
    }

    /// It leaves out lock-delays, which no election here has.
    pub(super) fn list(&self, name: &Name) -> Vec<Listed> {
        let listed = |entry: &Entry| Listed {
            name: name.clone(),
            handle: entry.key.id.to_string(),
            mode: entry.mode,
            token: Some(entry.token),
            owner: None,
            value: entry.value.clone(),
            age: None,
            waited: Duration::ZERO,
            lease_left: None,
            delay: None,
            foreign: false,
        };
        let entries = self.entries.iter().filter(|entry| entry.key.name == *name);
        entries.map(listed).collect()
    }

    pub(super) fn answer(&mut self, request: &Request) -> Reply {
        match request {
            Request::Add(new) => self.add(new),
            Request::ReadPosition { key, .. } => self
                .position(key.id)
                .map_or(Reply::Absent, |at| self.reply_for(at)),
            Request::SetDelay { key, delay } => Reply::done_if(
                self.position(key.id)
                    .map(|at| self.entries[at].delay = *delay)
                    .is_some(),
            ),
            Request::Remove(key) => Reply::done_if(
                self.position(key.id)
                    .map(|at| self.entries.remove(at))
                    .is_some(),
            ),
            Request::SetWaited { key, .. } => Reply::done_if(self.position(key.id).is_some()),
            Request::Move { lease, .. } if self.lease(*lease).is_none() => Reply::LeaseEnded,
            Request::Move { key, lease } => Reply::done_if(
                self.position(key.id)
                    .map(|at| self.entries[at].lease = *lease)
                    .is_some(),
            ),
            Request::ReadRecord { .. } | Request::WriteRecord { .. } => {
                unreachable!("the workload keeps no records")
            }
        }
    }

    fn add(&mut self, new: &NewEntry) -> Reply {
        if let Some(at) = self.position(new.key.id) {
            return self.reply_for(at);
        }
        if self.lease(new.lease).is_none() {
            return Reply::LeaseEnded;
        }
        if new.only_if_empty
            && let Some(last) = self.ahead(&new.key.name, self.entries.len()).pop()
        {
            return Reply::Occupied(last);
        }
        self.last_token += 1;
        self.entries.push(Entry {
            key: new.key.clone(),
            lease: new.lease,
            mode: new.mode,
            token: Token::new(self.last_token).expect("it is positive"),
            value: new.value.clone(),
            delay: Duration::ZERO,
        });
        self.reply_for(self.entries.len() - 1)
    }

    fn reply_for(&self, at: usize) -> Reply {
        let Entry {
            key, mode, token, ..
        } = &self.entries[at];
        let ended = self
            .ended
            .iter()
            .filter(|(entry, _)| entry.key.name == key.name);
        let delays = ended.map(|(entry, end)| *end + entry.delay - Instant::now());
        Reply::Queued(Position {
            mode: *mode,
            issued: Some(IssuedToken {
                issuer: self.issuer,
                token: *token,
                floor: self.floor,
            }),
            ahead: self.ahead(&key.name, at),
            delay: delays.max().filter(|left| !left.is_zero()),
        })
    }

    fn ahead(&self, name: &Name, at: usize) -> Vec<Ahead> {
        let ahead = self.entries[..at]
            .iter()
            .rev()
            .filter(|entry| entry.key.name == *name);
        let describe = |entry: &Entry| Ahead {
            handle: entry.token.to_string(),
            mode: entry.mode,
            ends_in: self
                .lease(entry.lease)
                .map(|lease| lease.ends_at - Instant::now()),
        };
        ahead.map(describe).collect()
    }
}
