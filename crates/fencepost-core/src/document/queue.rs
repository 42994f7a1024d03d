//! Answers the requests for one lock.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::{Instant, sleep};

use super::engine::Shared;
use super::format::{Entry, Meta, encode, millis, millis_up};
use super::lock::{FEW_DOUBLINGS, MOST_DOUBLINGS, OpenLock, Step, Stop};
use crate::backend::{
    Ahead, EntryKey, IssuedToken, NewEntry, Position, Reply, Request, tokens_exhausted,
};
use crate::id::Id;
use crate::lock::{Turn, turn};
use crate::{Issuer, Result, Token};

/// After this long a call hands its requests back, so that contention is not taken for an outage.
const TIME_SLICE: Duration = Duration::from_millis(250);

/// A holder with more entries ahead checks one of them, or dead shared entries could pile up.
const FEW_ENTRIES: usize = 16;

impl Shared {
    /// `requests` are for one lock. Reads among them share one read of its document.
    pub(super) async fn apply(&self, requests: &[Request]) -> Vec<Result<Reply>> {
        let (began, name) = (Instant::now(), requests[0].name());
        let known = match requests {
            [Request::ReadPosition { key, quorum: false }] => OpenLock::just_read(self, key),
            [request] if request.writes() => OpenLock::remembered(self, name),
            _ => None,
        };
        let mut lock = match known {
            Some(lock) => lock,
            None => match OpenLock::read(self, name).await {
                Ok(lock) => lock,
                Err(error) => return vec![Err(error); requests.len()],
            },
        };
        let mut replies = Vec::with_capacity(requests.len());
        for request in requests {
            let reply = lock.answer(request, began).await;
            // The document may now have a change that was never written.
            if matches!(reply, Err(_) | Ok(Reply::Contended(_))) {
                replies.resize(requests.len(), reply);
                break;
            }
            replies.push(reply);
        }
        if requests.iter().any(|one| matches!(one, Request::Remove(_))) {
            self.limit_idle_locks().await;
        }
        replies
    }
}

impl OpenLock<'_> {
    async fn answer(&mut self, request: &Request, began: Instant) -> Result<Reply> {
        loop {
            match self.attempt(request).await {
                Ok(reply) => return Ok(reply),
                Err(Stop::Conflict) => {
                    let pause = self.back_off(match request {
                        Request::Add(_) | Request::SetWaited { .. } => MOST_DOUBLINGS,
                        _ => FEW_DOUBLINGS,
                    });
                    if began.elapsed() + pause > TIME_SLICE {
                        return Ok(Reply::Contended(pause));
                    }
                    sleep(pause).await;
                    self.reload().await?;
                }
                Err(Stop::Progress) if began.elapsed() > TIME_SLICE => {
                    return Ok(Reply::Contended(Duration::ZERO));
                }
                Err(stop) => self.recover(stop).await?,
            }
        }
    }

    async fn attempt(&mut self, request: &Request) -> Step<Reply> {
        match request {
            Request::Add(new) => self.add(new).await,
            Request::ReadPosition { key, quorum } => self.position(key.id, *quorum).await,
            Request::SetDelay { key, delay } => {
                let delay_ms = millis_up(*delay);
                self.edit(key.id, move |entry| entry.delay_ms = delay_ms)
                    .await
            }
            Request::SetWaited { key, waited } => {
                let waited_ms = millis(*waited);
                self.edit(key.id, move |entry| entry.waited_ms = waited_ms)
                    .await
            }
            Request::Move { key, lease } => self.move_to(key, *lease).await,
            Request::Remove(key) => self.remove(key).await,
            Request::ReadRecord { item, .. } => self.read_record(*item).await,
            Request::WriteRecord {
                key,
                token,
                item,
                previous,
                record,
            } => {
                let Some(at) = self.find_live(key.id, false).await? else {
                    return Ok(Reply::Absent);
                };
                if token.is_some_and(|token| token != self.state.entries[at].token) {
                    return self.require_fresh().map(|()| Reply::Absent);
                }
                self.write_record(*item, previous.as_deref(), record.as_deref())
                    .await
            }
        }
    }

    async fn find_live(&self, id: Id, quorum: bool) -> Step<Option<usize>> {
        let state = &self.state;
        if let Some(at) = state.find(id) {
            let (engine, entry) = (self.engine, &state.entries[at]);
            if engine.is_live(&state.name, entry, quorum).await? {
                return Ok(Some(at));
            } else if engine.has_moved(&state.name, &[entry]).await?.is_some() {
                return Err(Stop::Stale);
            }
        }
        self.require_fresh().map(|()| None)
    }

    async fn fresh_meta(&mut self) -> Result<Meta> {
        let meta = match self.meta {
            Some(meta) => meta,
            None => self.engine.read_meta().await?,
        };
        Ok(*self.meta.insert(meta))
    }

    async fn add(&mut self, new: &NewEntry) -> Step<Reply> {
        if !self.engine.is_open(new.lease).await? {
            return Ok(Reply::LeaseEnded);
        }
        if self.state.find(new.key.id).is_none() {
            if self.engine.was_revoked(new.lease, &new.key).await? {
                return Ok(Reply::Absent);
            }
            if new.only_if_empty
                && let Some(last) = self.state.entries.len().checked_sub(1)
            {
                self.require_fresh()?;
                let left = self.drop_ended(&[last]).await?;
                return Ok(Reply::Occupied(self.ahead(last, Some(left[0]))));
            }
            self.append(new).await?;
        }
        // No one has been told this token yet, so it can be replaced if the store was advanced.
        let floor = self.fresh_meta().await?.floor;
        if let Some(at) = self.state.find(new.key.id)
            && self.state.entries[at].token.get() <= floor
        {
            self.change().entries.remove(at);
            self.append(new).await?;
        }
        let reply = self.position(new.key.id, false).await?;
        if matches!(reply, Reply::Queued(_)) {
            self.engine.owned().confirm(new.lease, &new.key);
        }
        Ok(reply)
    }

    async fn append(&mut self, new: &NewEntry) -> Step<()> {
        let engine = self.engine;
        // A late request can create a document again after a sweep, so that one must be empty.
        if self.version.is_none() && engine.properties.conditional_delete {
            self.commit().await?;
        }
        // Read while this document exists, the floor is above the tokens of all that went before it.
        if self.state.last_token == 0 {
            self.meta = Some(engine.read_meta().await?);
        }
        let meta = match self.meta {
            Some(meta) => meta,
            None => engine.known_meta().await?,
        };
        let above = self.state.last_token.max(meta.floor).max(meta.swept);
        let token = above.checked_add(1).and_then(Token::new);
        let entry = Entry {
            id: new.key.id,
            lease: new.lease,
            mode: new.mode,
            token: token.ok_or_else(|| tokens_exhausted(&engine.store))?,
            host: new.owner.host.clone(),
            pid: new.owner.pid,
            added: engine.time_of_day(),
            value: new.value.as_deref().map(String::from),
            delay_ms: 0,
            waited_ms: 0,
        };
        // The last eighth is kept for records and lock-delays.
        if self.size + encode(&entry).len() > engine.properties.size_limit / 8 * 7 {
            self.require_fresh()?;
            let all = Vec::from_iter(0..self.state.entries.len());
            self.drop_ended(&all).await?;
            return Err(self.full().into());
        }
        let state = self.change();
        state.last_token = entry.token.get();
        state.entries.push(entry);

        let is_first_write = engine.owned().expect(new.lease, &new.key);
        let known = self.meta;
        let meta = async move {
            match known {
                Some(meta) => Ok(meta),
                None => engine.read_meta().await,
            }
        };
        let (committed, meta) = join(self.commit(), meta).await;
        if is_first_write && matches!(committed, Err(Stop::Conflict | Stop::Stale)) {
            engine.owned().forget(&new.key, None);
        }
        self.meta = Some(meta?);
        committed
    }

    async fn position(&mut self, id: Id, quorum: bool) -> Step<Reply> {
        self.require_fresh()?;
        let Some(at) = self.find_live(id, quorum).await? else {
            return Ok(Reply::Absent);
        };
        let state = self.state.clone();
        let (entries, Entry { mode, token, .. }) = (&state.entries, &state.entries[at]);
        let waited_for = (0..at).rev().filter(|&at| mode.waits_for(entries[at].mode));
        let blockers: Vec<usize> = waited_for.take(mode.capacity()).collect();
        let holds = turn(*mode, blockers.iter().map(|&at| entries[at].mode)) == Turn::Holds;
        let (left, meta) = if holds {
            // An entry that it can hold beside still keeps it out if it has left a lock-delay.
            let sampled = (at > FEW_ENTRIES).then(|| token.get() as usize % at);
            let matters = |&at: &usize| entries[at].delay_ms > 0 || Some(at) == sampled;
            let checked: Vec<usize> = (0..at).filter(matters).collect();
            self.drop_ended(&checked).await?;
            (Vec::new(), self.fresh_meta().await?)
        } else {
            let left = self.drop_ended(&blockers).await?;
            (left, self.engine.known_meta().await?)
        };
        let mut left = left.into_iter();
        let ahead = blockers.iter().map(|&at| self.ahead(at, left.next()));
        Ok(Reply::Queued(Position {
            mode: *mode,
            issued: Some(IssuedToken {
                issuer: Issuer(meta.issuer),
                token: *token,
                floor: meta.floor,
            }),
            ahead: ahead.collect(),
            delay: state.delays.iter().map(|delay| delay.left).max(),
        }))
    }

    fn ahead(&self, at: usize, ends_in: Option<Duration>) -> Ahead {
        let entry = &self.state.entries[at];
        Ahead {
            handle: entry.handle(),
            mode: entry.mode,
            ends_in,
        }
    }

    async fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Entry)) -> Step<Reply> {
        let Some(at) = self.find_live(id, false).await? else {
            return Ok(Reply::Absent);
        };
        edit(&mut self.change().entries[at]);
        self.commit_growth().await.map(|()| Reply::Done)
    }

    /// Keeps back what entries grow by when they turn into lock-delays.
    pub(super) async fn commit_growth(&mut self) -> Step<()> {
        let with_delay = self.state.entries.iter().filter(|entry| entry.delay_ms > 0);
        let kept_back = 64 * (1 + with_delay.count() + self.state.delays.len());
        let limit = self.engine.properties.size_limit.saturating_sub(kept_back);
        self.commit_within(limit).await
    }

    async fn move_to(&mut self, key: &EntryKey, lease: Id) -> Step<Reply> {
        if !self.engine.is_open(lease).await? {
            return Ok(Reply::LeaseEnded);
        }
        self.engine.owned().expect(lease, key);
        let reply = self.edit(key.id, move |entry| entry.lease = lease).await?;
        if matches!(reply, Reply::Done) {
            self.engine.owned().forget(key, Some(lease));
        }
        Ok(reply)
    }

    async fn remove(&mut self, key: &EntryKey) -> Step<Reply> {
        let (engine, found) = (self.engine, self.state.find(key.id));
        if let Some(at) = found {
            self.drop_ended(&[at]).await?;
            self.change().entries.remove(at);
            self.commit().await?;
        } else {
            self.require_fresh()?;
            // A write that adds the entry may still arrive. It fails once the version has changed.
            let may_arrive = self.version.is_some() || !engine.properties.conditional_delete;
            if may_arrive && engine.owned().is_unconfirmed(key) {
                self.commit().await?;
            }
            self.note_if_idle();
        }
        engine.owned().forget(key, None);
        Ok(Reply::done_if(found.is_some()))
    }
}
