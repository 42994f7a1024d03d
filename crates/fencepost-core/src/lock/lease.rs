//! What this process knows of one lease: until when it can be trusted, and who is on it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;

use super::clock::Stamp;
use crate::backend::{EntryKey, LEASE_CAPACITY};
use crate::id::Id;
use crate::name::Name;
use crate::runtime::locked;
use crate::telemetry::{self, Hold};
use crate::{Error, ErrorKind, Result, Token};

pub(super) struct Lease {
    pub(super) id: Id,
    pub(super) asked_ttl: Duration,
    state: Mutex<State>,
    /// Signals that the lease opened or ended, or that an entry went missing.
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// `None` until the store has opened the lease.
    term: Option<Term>,
    /// Once set it stays, whatever the store says later.
    ended: Option<Error>,
    /// Why the last renewal failed, if it did.
    last_error: Option<Error>,
    members: HashMap<Id, Member>,
    weight: usize,
    /// Entries that moved to another lease, which the renewal under way may still find here.
    moved: HashSet<Id>,
}

/// The store's latest promise.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    /// When the request was sent. The store's own count began later.
    pub(super) sent: Stamp,
    pub(super) ttl: Duration,
}

impl Term {
    /// A tenth of the lease is kept back for clock drift and late timers.
    fn remaining(self) -> Duration {
        self.sent.left_of(self.ttl - self.ttl / 10)
    }
}

struct Member {
    name: Name,
    weight: usize,
    presence: Presence,
    /// Its token, if it was added by a request that was sent more than once.
    resent_add_token: Option<Token>,
    /// Times the grant for telemetry, until its release or loss is reported.
    hold: Option<Hold>,
    /// When its limit on holding began, and how long that is. Boxed, as few have one.
    limit: Option<Box<(Stamp, Duration)>>,
}

impl Member {
    /// What is left of its limit on holding, or why it has ended while its lease goes on.
    fn remaining(&self) -> Result<Duration> {
        let left = match self.limit.as_deref() {
            Some(&(began, limit)) if began.left_of(limit).is_zero() => {
                let cause = format!("it reached its limit on holding, of {limit:?}");
                return Err(Error::new(ErrorKind::Lost, cause));
            }
            Some(&(began, limit)) => began.left_of(limit),
            None => Duration::MAX,
        };
        match self.presence {
            Presence::Missing => Err(revoked()),
            _ => Ok(left),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Unconfirmed,
    Stored,
    Missing,
}

/// The members at the moment that a renewal is sent.
pub(super) struct Snapshot {
    pub(super) known: Vec<EntryKey>,
    /// Those that a late request may have added again, with the token that each must still have.
    pub(super) resent: Vec<(EntryKey, Token)>,
    stored: Vec<Id>,
}

impl Lease {
    pub(super) fn new(asked_ttl: Duration) -> Arc<Self> {
        Arc::new(Self {
            id: Id::random(),
            asked_ttl,
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    /// Whatever depends on the deadline checks it first, so nothing rests on a timer having fired.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = locked(&self.state);
        if state.ended.is_none()
            && let Some(term) = state.term
            && term.remaining().is_zero()
        {
            let cause = format!("its lease of {:?} was not renewed in time", term.ttl);
            state.ended = Some(match state.last_error.take() {
                Some(last_error) => last_error.wrap(ErrorKind::Lost, cause),
                None => Error::new(ErrorKind::Lost, cause)
                    .hint("this process was paused or starved, or the store was too slow"),
            });
            self.changed.notify_waiters();
        }
        state
    }

    /// Takes a new member, unless the lease is full, over, or behind with its renewals.
    pub(super) fn join(self: &Arc<Self>, key: &EntryKey, weight: usize) -> Option<Membership> {
        let mut state = self.state();
        let full = !state.members.is_empty() && state.weight + weight > LEASE_CAPACITY;
        let overdue = state
            .term
            .is_some_and(|term| term.sent.elapsed() > term.ttl / 2);
        if full || overdue || state.ended.is_some() {
            return None;
        }
        state.weight += weight;
        let member = Member {
            name: key.name.clone(),
            weight,
            presence: Presence::Unconfirmed,
            resent_add_token: None,
            hold: None,
            limit: None,
        };
        state.members.insert(key.id, member);
        Some(Membership {
            lease: self.clone(),
            entry: key.id,
        })
    }

    pub(super) fn term(&self) -> Option<Term> {
        self.state().term
    }

    /// The time to the holder's deadline, or `None` once the lease has ended.
    pub(super) fn remaining(&self) -> Option<Duration> {
        let state = self.state();
        state
            .term
            .filter(|_| state.ended.is_none())
            .map(Term::remaining)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.state().ended.is_some()
    }

    pub(super) fn opened(&self, term: Term) {
        self.state().term = Some(term);
        self.changed.notify_waiters();
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot {
            known: Vec::new(),
            resent: Vec::new(),
            stored: Vec::new(),
        };
        let mut state = self.state();
        state.moved.clear();
        for (&id, member) in &state.members {
            if member.presence != Presence::Missing {
                let name = member.name.clone();
                let key = EntryKey { name, id };
                snapshot
                    .resent
                    .extend(member.resent_add_token.map(|token| (key.clone(), token)));
                snapshot.known.push(key);
            }
            if member.presence == Presence::Stored {
                snapshot.stored.push(id);
            }
        }
        // They are asked in this order, and a simulation must repeat exactly.
        snapshot.resent.sort_by(|(one, first), (other, second)| {
            (first, &one.name).cmp(&(second, &other.name))
        });
        snapshot
    }

    /// Takes in a renewal. Members that the store no longer has are told. Entries that are no
    /// one's, left by a removal that failed or a request that came late, are returned.
    pub(super) fn renewed(
        &self,
        term: Term,
        snapshot: Snapshot,
        mut present: Vec<EntryKey>,
    ) -> Vec<EntryKey> {
        let present_ids: HashSet<Id> = present.iter().map(|key| key.id).collect();
        let mut state = self.state();
        for id in snapshot
            .stored
            .iter()
            .filter(|id| !present_ids.contains(id))
        {
            if let Some(member) = state.members.get_mut(id) {
                member.presence = Presence::Missing;
                self.changed.notify_waiters();
            }
        }
        state.term = Some(term);
        state.last_error = None;
        present
            .retain(|key| !state.members.contains_key(&key.id) && !state.moved.contains(&key.id));
        present
    }

    pub(super) fn went_missing(&self, entry: Id) {
        if let Some(member) = self.state().members.get_mut(&entry) {
            member.presence = Presence::Missing;
        }
        self.changed.notify_waiters();
    }

    pub(super) fn renewal_failed(&self, error: Error) {
        telemetry::renewal_failed(&error);
        self.state().last_error = Some(error);
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        self.state().last_error.clone()
    }

    /// Reports the grants that are now known to be lost, whether or not their holders ask.
    pub(super) fn report_losses(&self) {
        let mut state = self.state();
        let ended = state.ended.clone();
        let losses = state.members.values_mut().filter_map(|member| {
            let cause = member.remaining().err().or_else(|| ended.clone())?;
            Some((member.hold.take()?, member.name.clone(), cause))
        });
        let losses: Vec<_> = losses.collect();
        // A subscriber may be slow.
        drop(state);
        for (hold, name, cause) in losses {
            hold.lost(&name, &cause);
        }
    }

    pub(super) fn end(&self, cause: Error) {
        self.state().ended.get_or_insert(cause);
        self.changed.notify_waiters();
    }

    /// The store no longer has the lease, though by our clock it should.
    pub(super) fn end_early(&self) {
        let cause = Error::new(ErrorKind::Lost, "the store ended its lease early");
        self.end(cause.hint("the store's clock jumped, or it was restored or failed over"));
    }

    /// Ends the lease if no one is on it, so that no one joins it while it is being closed.
    pub(super) fn retire_if_idle(&self) -> bool {
        let mut state = self.state();
        let idle = state.members.is_empty();
        if idle {
            let cause = || Error::new(ErrorKind::Lost, "its lease was closed");
            state.ended.get_or_insert_with(cause);
            self.changed.notify_waiters();
        }
        idle
    }

    /// Waits until the lease has ended, reading the clock at least every `tick`.
    pub(super) async fn ended(&self, tick: Duration) {
        loop {
            let changed = self.changed.notified();
            let Some(remaining) = self.remaining() else {
                return;
            };
            drop(tokio::time::timeout(remaining.min(tick), changed).await);
        }
    }
}

/// One entry's share of a lease. The lease is renewed for as long as any is alive.
pub(super) struct Membership {
    pub(super) lease: Arc<Lease>,
    entry: Id,
}

impl Membership {
    /// Waits until the store has opened the lease, or failed to.
    pub(super) async fn opened(&self) -> Result<()> {
        loop {
            let changed = self.lease.changed.notified();
            {
                let state = self.lease.state();
                if let Some(cause) = &state.ended {
                    return Err(cause.clone());
                }
                if state.term.is_some() {
                    return Ok(());
                }
            }
            changed.await;
        }
    }

    /// From now on, a renewal that does not find the entry means that it was revoked.
    pub(super) fn stored(&self, resent_add_token: Option<Token>) {
        if let Some(member) = locked(&self.lease.state).members.get_mut(&self.entry) {
            member.presence = Presence::Stored;
            member.resent_add_token = resent_add_token;
        }
    }

    /// The entry's token, if a copy of the request that added it may still be on its way.
    pub(super) fn resent_add_token(&self) -> Option<Token> {
        locked(&self.lease.state)
            .members
            .get(&self.entry)?
            .resent_add_token
    }

    pub(super) fn granted(&self, hold: Hold) {
        if let Some(member) = locked(&self.lease.state).members.get_mut(&self.entry) {
            member.hold = Some(hold);
        }
    }

    /// Whoever gets it reports the end of the grant.
    pub(super) fn take_hold(&self) -> Option<Hold> {
        let mut state = locked(&self.lease.state);
        state.members.get_mut(&self.entry)?.hold.take()
    }

    /// How much longer the entry is sure to be in the store, or why it no longer is.
    pub(super) fn remaining(&self) -> Result<Duration> {
        let state = self.lease.state();
        let member = state.members.get(&self.entry).ok_or_else(revoked)?;
        let own = member.remaining()?;
        match &state.ended {
            Some(cause) => Err(cause.clone()),
            None => Ok(state.term.map_or(Duration::ZERO, Term::remaining).min(own)),
        }
    }

    pub(super) fn set_limit(&self, began: Stamp, limit: Duration) {
        if let Some(member) = locked(&self.lease.state).members.get_mut(&self.entry) {
            member.limit = Some(Box::new((began, limit)));
        }
    }

    pub(super) fn is_past_limit(&self) -> bool {
        let state = locked(&self.lease.state);
        let limit = state
            .members
            .get(&self.entry)
            .and_then(|member| member.limit.as_deref());
        limit.is_some_and(|&(began, limit)| began.left_of(limit).is_zero())
    }

    /// The entry is now on another lease, and no stray of this one.
    pub(super) fn moved_away(self) {
        locked(&self.lease.state).moved.insert(self.entry);
    }

    /// Whether the entry has ended or may have. A runtime that shuts down stops the renewals, but
    /// the entry is safe until its deadline.
    pub(super) fn is_lost(&self) -> bool {
        self.remaining().is_err_and(|cause| {
            let is_overdue = self
                .lease
                .term()
                .is_none_or(|term| term.remaining().is_zero());
            cause.kind() == ErrorKind::Lost || is_overdue
        })
    }

    pub(super) async fn lost(&self) -> Error {
        loop {
            let changed = self.lease.changed.notified();
            match self.remaining() {
                Ok(remaining) => drop(tokio::time::timeout(remaining, changed).await),
                Err(cause) => return cause,
            }
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = locked(&self.lease.state);
        if let Some(member) = state.members.remove(&self.entry) {
            state.weight -= member.weight;
        }
    }
}

pub(super) fn revoked() -> Error {
    Error::new(
        ErrorKind::Lost,
        "the grant was revoked, or the store dropped it",
    )
}
