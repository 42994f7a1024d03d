//! Turns one request into the operations of a transaction, and interprets their results.
//!
//! A request that writes is a nested transaction, so that its conditions affect no other request. A
//! request that only reads is not nested, because etcd would then write the batch to its log.

use std::time::Duration;

use super::detached::{Change, Removal};
use super::proto::{Compare, Op, Outcomes, Pair, Range, Txn, TxnAnswer};
use super::queue::OwnEntry;
use super::queue_cache::{BLOCKERS_READ, QueuedKey, SHORT_QUEUE, View};
use super::records::RecordChange;
use super::setup::Meta;
use super::slots::Assignment;
use super::values::{Entry, encode};
use super::{Etcd, lease};
use crate::Result;
use crate::id::Id;
use crate::name::Name;
use crate::store::{EntryKey, NewEntry, Reply, Request, Scope};

/// A request, with its key slot and cached view of the queue at the time that it was sent.
pub(super) enum Plan<'a> {
    Add(&'a NewEntry, Assignment, View),
    ReadPosition(&'a EntryKey, Option<Assignment>, View),
    SetDelay(&'a EntryKey, Option<Assignment>, Duration),
    Change(&'a EntryKey, Option<Assignment>, Change),
    Remove(&'a EntryKey, Assignment),
    /// A removal of a detached grant or a stray, which has to be found first.
    FindAndRemove(&'a EntryKey),
    ReadRecord(&'a Name, Option<Id>),
    WriteRecord(&'a EntryKey, Option<Assignment>, RecordChange<'a>),
    /// A removal of an entry whose key a later entry has reused. Nothing is sent.
    AlreadyGone,
}

/// What the transaction says about one request.
pub(super) enum Step<'a> {
    Answered(Reply),
    /// The entry's position is known: it waits for these.
    Positioned(OwnEntry, Vec<QueuedKey>),
    /// A new entry, with all other entries and markers of its lock.
    Added(&'a Name, OwnEntry, Vec<Pair>, Vec<Pair>),
    /// The whole queue has to be read. If the entry is `None`, it is searched for there.
    NeedsQueue(&'a EntryKey, Option<OwnEntry>),
    SetDelay(EntryKey, OwnEntry, Duration),
    Change(&'a EntryKey, Pair, Change),
    Remove(Removal),
}

/// Large records count as several operations, so that a transaction stays within etcd's default
/// request size of 1.5 MiB.
const BYTES_PER_OPERATION: usize = 8 * 1024;

const ABSENT: Step<'_> = Step::Answered(Reply::Absent);

/// The key under which an entry is stored: its slot takes the place of its id.
pub(super) fn stored_key(key: &EntryKey, assigned: Option<Assignment>) -> EntryKey {
    EntryKey {
        name: key.name.clone(),
        id: assigned.map_or(key.id, |assigned| assigned.slot),
    }
}

impl Etcd {
    /// How much of a transaction's limit a request may use.
    pub(super) fn cost(&self, request: &Request) -> usize {
        match request {
            Request::ReadPosition { key, .. } => {
                let blockers = self
                    .slots
                    .get(key.id)
                    .map(|assigned| assigned.mode.capacity());
                1 + blockers.unwrap_or(1).min(BLOCKERS_READ)
            }
            Request::WriteRecord {
                previous, record, ..
            } => {
                let bytes: usize = previous.iter().chain(record).map(String::len).sum();
                1 + bytes / BYTES_PER_OPERATION
            }
            _ => 1,
        }
    }

    pub(super) fn plan<'a>(&self, request: &'a Request) -> Plan<'a> {
        let assigned = |key: &EntryKey| self.slots.get(key.id);
        match request {
            Request::Add(entry) => {
                let assigned = self.slots.take(entry, lease::number(entry.lease));
                let view = self
                    .watches
                    .with_cache(&entry.key.name, |cache| cache.view_from_end(entry.mode));
                Plan::Add(entry, assigned, view.unwrap_or(View::Unknown))
            }
            Request::ReadPosition { key, quorum } => {
                let own = assigned(key)
                    .and_then(|assigned| Some(self.queued(assigned, assigned.created?)));
                let view = own
                    .filter(|_| !quorum)
                    .and_then(|own| self.watches.with_cache(&key.name, |cache| cache.view(&own)));
                Plan::ReadPosition(key, assigned(key), view.unwrap_or(View::Unknown))
            }
            Request::SetWaited { key, waited } => {
                Plan::Change(key, assigned(key), Change::Waited(*waited))
            }
            Request::Move { key, lease } => {
                self.slots.forbid_reuse(key.id);
                Plan::Change(key, assigned(key), Change::Lease(lease::number(*lease)))
            }
            Request::SetDelay { key, delay } => {
                self.slots.note_delay(key.id);
                Plan::SetDelay(key, assigned(key), *delay)
            }
            Request::Remove(key) => match assigned(key) {
                Some(assigned) => Plan::Remove(key, assigned),
                None if self.slots.retire(key) => Plan::FindAndRemove(key),
                None => Plan::AlreadyGone,
            },
            Request::ReadRecord { name, item } => Plan::ReadRecord(name, *item),
            Request::WriteRecord {
                key,
                item,
                previous,
                record,
                ..
            } => {
                let change = RecordChange {
                    item: *item,
                    previous: previous.as_deref(),
                    record: record.as_deref(),
                };
                Plan::WriteRecord(key, assigned(key), change)
            }
        }
    }

    pub(super) fn operations(&self, plan: &Plan<'_>, meta: &Meta) -> Vec<Op> {
        let layout = &self.layout;
        let entry = |key, assigned: &Option<Assignment>| layout.entry(&stored_key(key, *assigned));
        let if_there = |entry, created, then| {
            let is_there = match created {
                Some(created) => Compare::created_at(entry, created),
                None => Compare::present(entry),
            };
            Op::txn(Txn::when(vec![is_there], then))
        };
        // An entry that a late `Add` has made again has the same key, and a later revision.
        let if_original = |key, assigned: &Option<Assignment>, then| {
            let created = assigned.and_then(|assigned| assigned.created);
            if_there(entry(key, assigned), created, vec![then])
        };
        match plan {
            Plan::Add(new, assigned, view) => vec![Op::txn(self.add(new, *assigned, view, meta))],
            Plan::ReadPosition(key, assigned, view) => {
                let mut ops = vec![Op::get(entry(key, assigned))];
                match view {
                    View::Behind(blockers) => ops.extend(self.blocker_reads(&key.name, blockers)),
                    View::Front(_) => ops.push(Op::range(self.markers(&key.name))),
                    View::Unknown => {}
                }
                ops
            }
            Plan::SetDelay(key, assigned, _) | Plan::Change(key, assigned, _) => {
                vec![Op::get(entry(key, assigned))]
            }
            Plan::Remove(key, assigned) => {
                let slot = stored_key(key, Some(*assigned));
                let mut then = vec![Op::delete(layout.entry(&slot))];
                if assigned.may_have_delay {
                    let delete_marker = Op::delete(layout.marker(&slot));
                    then.insert(0, if_original(key, &Some(*assigned), delete_marker));
                }
                vec![if_there(
                    layout.entry(&slot),
                    assigned.exact_revision(),
                    then,
                )]
            }
            Plan::FindAndRemove(key) => vec![Op::range(self.possible_keys(key))],
            Plan::ReadRecord(name, item) => vec![Op::get(layout.record(name, *item))],
            Plan::WriteRecord(key, assigned, change) => {
                vec![if_original(
                    key,
                    assigned,
                    self.change_record(&key.name, *change),
                )]
            }
            Plan::AlreadyGone => Vec::new(),
        }
    }

    fn add(&self, entry: &NewEntry, assigned: Assignment, view: &View, meta: &Meta) -> Txn {
        let name = &entry.key.name;
        let own = self.layout.entry(&stored_key(&entry.key, Some(assigned)));
        let first = |limit: usize| {
            Op::range(Range {
                limit: limit as i64,
                ..self.queue(name)
            })
        };
        let mut then = match view {
            View::Behind(blockers) => self.blocker_reads(name, blockers),
            _ => vec![first(SHORT_QUEUE), Op::range(self.markers(name))],
        };
        let value = encode(&Entry::new(entry, meta));
        then.push(Op::put(own.clone(), value, lease::number(entry.lease)));
        let mut txn = Txn {
            conditions: vec![Compare::absent(own.clone())],
            then,
            otherwise: vec![Op::get(own)],
        };
        // With `compat=etcdctl`, other data under the name would make the queue look occupied.
        if entry.only_if_empty && !self.layout.etcdctl {
            txn.conditions = vec![Compare::empty(self.layout.queues(Scope::Lock(name)))];
            txn.otherwise.push(first(1));
        }
        txn
    }

    fn blocker_reads(&self, name: &Name, blockers: &[QueuedKey]) -> Vec<Op> {
        let probe = |blocker: &QueuedKey| Op::get(self.layout.in_queue(name, &blocker.slot));
        blockers.iter().map(probe).collect()
    }

    pub(super) fn queued(&self, assigned: Assignment, created: i64) -> QueuedKey {
        QueuedKey {
            created,
            slot: self.layout.slot(assigned.slot).into(),
            mode: assigned.mode,
        }
    }

    /// Interprets one request's results. It consumes all of them even on an error, so that the next
    /// request finds its own. Returns `None` if they do not match the operations. `revision` is the
    /// transaction's.
    pub(super) fn step<'a>(
        &self,
        plan: Plan<'a>,
        outcomes: &mut Outcomes,
        revision: i64,
        meta: &Meta,
    ) -> Option<Result<Step<'a>>> {
        let own =
            |key, mut pairs: Vec<Pair>| pairs.pop().map_or(Ok(None), |pair| self.own(key, &pair));
        Some(match plan {
            Plan::Add(entry, assigned, view) => match outcomes.txn()? {
                answer if answer.succeeded => {
                    let own = OwnEntry {
                        queued: self.queued(assigned, revision),
                        entry: Entry::new(entry, meta),
                    };
                    Ok(self.added(&entry.key, own, view, answer)?)
                }
                answer => self.not_added(&entry.key, answer)?,
            },
            Plan::ReadPosition(key, assigned, view) => {
                let (pairs, ahead) = (outcomes.pairs()?, self.confirmed(view, outcomes)?);
                own(key, pairs).map(|own| match (own, ahead, assigned) {
                    (Some(own), Some(ahead), Some(assigned))
                        if assigned.created == Some(own.queued.created) =>
                    {
                        Step::Positioned(own, ahead)
                    }
                    (None, ..) if assigned.is_some() || self.layout.etcdctl => ABSENT,
                    (own, ..) => Step::NeedsQueue(key, own),
                })
            }
            Plan::SetDelay(key, assigned, delay) => own(key, outcomes.pairs()?).map(|own| {
                own.map_or(ABSENT, |own| {
                    Step::SetDelay(stored_key(key, assigned), own, delay)
                })
            }),
            Plan::Change(key, assigned, change) => {
                let created = assigned.and_then(|assigned| assigned.created);
                let original = outcomes
                    .pairs()?
                    .pop()
                    .filter(|pair| Some(pair.created) == created);
                match original {
                    Some(pair) => self
                        .own(key, &pair)
                        .map(|own| own.map_or(ABSENT, |_| Step::Change(key, pair, change))),
                    None => Ok(ABSENT),
                }
            }
            Plan::FindAndRemove(key) => Ok(self
                .removal(key, outcomes.pairs()?)
                .map_or(ABSENT, Step::Remove)),
            Plan::Remove(key, assigned) => {
                let was_there = outcomes.txn()?.succeeded;
                // If the removal had no revision to check, a late copy of it could delete the key's
                // next entry. Such a key is not reused.
                let was_exact = assigned.exact_revision().is_some();
                self.slots
                    .release(key, was_there && was_exact && !self.layout.etcdctl);
                Ok(Step::Answered(Reply::done_if(was_there)))
            }
            Plan::ReadRecord(..) => {
                let record = self.record_in(outcomes.pairs()?);
                record.map(|record| Step::Answered(Reply::Record(record)))
            }
            Plan::WriteRecord(_, _, change) => self
                .record_changed(change, outcomes.txn()?)
                .map(Step::Answered),
            Plan::AlreadyGone => Ok(ABSENT),
        })
    }

    /// Checks the cached view against the results. The inner option has the entries ahead if the
    /// view was right.
    fn confirmed(&self, view: View, outcomes: &mut Outcomes) -> Option<Option<Vec<QueuedKey>>> {
        Some(match view {
            View::Behind(blockers) => {
                let mut all_there = true;
                for blocker in &blockers {
                    let is_it = |pair: &Pair| pair.created == blocker.created;
                    all_there &= outcomes.pairs()?.iter().any(is_it);
                }
                all_there.then_some(blockers)
            }
            View::Front(ahead) => outcomes.pairs()?.is_empty().then_some(ahead),
            View::Unknown => None,
        })
    }

    fn added<'a>(
        &self,
        key: &'a EntryKey,
        own: OwnEntry,
        view: View,
        answer: TxnAnswer,
    ) -> Option<Step<'a>> {
        self.slots.confirm(key.id, own.queued.created);
        self.watches
            .with_cache(&key.name, |cache| cache.append(&own.queued));
        let mut outcomes = answer.into_outcomes();
        if let View::Behind(_) = view {
            return Some(match self.confirmed(view, &mut outcomes)? {
                Some(blockers) => Step::Positioned(own, blockers),
                None => Step::NeedsQueue(key, Some(own)),
            });
        }
        let (queue, markers) = (outcomes.found()?, outcomes.pairs()?);
        Some(match queue.more {
            true => Step::NeedsQueue(key, Some(own)),
            false => Step::Added(&key.name, own, queue.pairs, markers),
        })
    }

    fn not_added<'a>(&self, key: &'a EntryKey, answer: TxnAnswer) -> Option<Result<Step<'a>>> {
        let mut outcomes = answer.into_outcomes();
        if let Some(pair) = outcomes.pairs()?.pop() {
            self.slots.forbid_reuse(key.id);
            self.slots.confirm(key.id, pair.created);
            return Some(self.own(key, &pair).map(|own| match own {
                Some(own) => Step::NeedsQueue(key, Some(own)),
                // A restore has brought an earlier entry back, and perhaps others.
                None => {
                    self.slots.retire(key);
                    ABSENT
                }
            }));
        }
        self.slots.release(key, true);
        let queue = self.queued_keys(&key.name, &outcomes.pairs()?);
        let holder = queue.and_then(|queue| self.expected(queue.first().map(QueuedKey::ahead)));
        Some(holder.map(|holder| Step::Answered(Reply::Occupied(holder))))
    }
}
