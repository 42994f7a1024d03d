//! Turns one request into operations, and reads their outcomes.
//!
//! A request that writes is one nested transaction, so its conditions fail no other. One that
//! only reads has none nested, or etcd would put its batch through the log.

use std::time::Duration;

use super::meta::Meta;
use super::queue::Own;
use super::roster::{BLOCKERS_READ, Member, SHORT_QUEUE, View};
use super::seats::Seat;
use super::values::{Entry, encode};
use super::wire::{Compare, Op, Outcomes, Pair, Range, Txn, TxnAnswer};
use super::{Etcd, lease};
use crate::Result;
use crate::name::Name;
use crate::store::{EntryKey, NewEntry, Reply, Request, Scope};

/// A request, with what was assumed in asking it.
pub(super) enum Question<'a> {
    Add(&'a NewEntry, Seat, View),
    Look(&'a EntryKey, Option<Seat>, View),
    Arm(&'a EntryKey, Option<Seat>, Duration),
    Remove(&'a EntryKey, Option<Seat>),
    Read(&'a Name),
    Write(&'a EntryKey, Option<Seat>, Option<&'a str>),
    /// To remove an entry whose key has passed to another.
    Moot,
}

/// What the transaction says about one request.
pub(super) enum Step<'a> {
    Answered(Reply),
    /// The entry, and those ahead that matter.
    Placed(Own, Vec<Member>),
    /// A new entry, with all other entries and markers of its lock.
    Joined(&'a Name, Own, Vec<Pair>, Vec<Pair>),
    /// The queue has to be read. Without the entry, that is to be looked for in it.
    Unplaced(&'a EntryKey, Option<Own>),
    Arm(EntryKey, Own, Duration),
}

const ABSENT: Step<'_> = Step::Answered(Reply::Absent);

/// An entry's name in the store, where its slot stands for its id.
pub(super) fn stored(key: &EntryKey, seat: Option<Seat>) -> EntryKey {
    EntryKey {
        name: key.name.clone(),
        id: seat.map_or(key.id, |seat| seat.slot),
    }
}

impl Etcd {
    /// The most operations that a request takes.
    pub(super) fn cost(&self, request: &Request) -> usize {
        let Request::Look { key, .. } = request else {
            return 1;
        };
        let blockers = self.seats.get(key.id).map(|seat| seat.mode.capacity());
        1 + blockers.unwrap_or(1).min(BLOCKERS_READ)
    }

    pub(super) fn question<'a>(&self, request: &'a Request) -> Question<'a> {
        let seat = |key: &EntryKey| self.seats.get(key.id);
        match request {
            Request::Add(entry) => {
                let seat = self.seats.take(entry, lease::number(entry.lease));
                let view = self
                    .watches
                    .with_roster(&entry.key.name, |roster| roster.view_from_end(entry.mode));
                Question::Add(entry, seat, view.unwrap_or(View::Unknown))
            }
            Request::Look { key, quorum } => {
                let own = seat(key).and_then(|seat| Some(self.member(seat, seat.created?)));
                let view = own.filter(|_| !quorum).and_then(|own| {
                    self.watches
                        .with_roster(&key.name, |roster| roster.view(&own))
                });
                Question::Look(key, seat(key), view.unwrap_or(View::Unknown))
            }
            Request::Arm { key, delay } => {
                self.seats.arm(key.id);
                Question::Arm(key, seat(key), *delay)
            }
            Request::Remove(key) => match seat(key) {
                None if !self.seats.retire(key) => Question::Moot,
                seat => Question::Remove(key, seat),
            },
            Request::Read(name) => Question::Read(name),
            Request::Write { key, record, .. } => {
                Question::Write(key, seat(key), record.as_deref())
            }
        }
    }

    pub(super) fn operations(&self, question: &Question<'_>, meta: &Meta) -> Vec<Op> {
        let layout = &self.layout;
        let entry = |key, seat: &Option<Seat>| layout.entry(&stored(key, *seat));
        let if_there = |entry, created, then| {
            let is_there = match created {
                Some(created) => Compare::created_at(entry, created),
                None => Compare::present(entry),
            };
            Op::txn(Txn::when(vec![is_there], then))
        };
        // An entry that a late `Add` has made again has the same key, and a later revision.
        let if_original = |key, seat: &Option<Seat>, then| {
            let created = seat.and_then(|seat| seat.created);
            if_there(entry(key, seat), created, vec![then])
        };
        match question {
            Question::Add(new, seat, view) => vec![Op::txn(self.add(new, *seat, view, meta))],
            Question::Look(key, seat, view) => {
                let mut ops = vec![Op::get(entry(key, seat))];
                match view {
                    View::Behind(blockers) => ops.extend(self.probes(&key.name, blockers)),
                    View::Front(_) => ops.push(Op::range(self.markers(&key.name))),
                    View::Unknown => {}
                }
                ops
            }
            Question::Arm(key, seat, _) => vec![Op::get(entry(key, seat))],
            Question::Remove(key, seat) => {
                let mut then = vec![Op::delete(entry(key, seat))];
                if seat.is_some_and(|seat| seat.may_be_armed) {
                    let disarm = Op::delete(layout.marker(&stored(key, *seat)));
                    then.insert(0, if_original(key, seat, disarm));
                }
                let tenure = seat.and_then(|seat| seat.tenure());
                vec![if_there(entry(key, seat), tenure, then)]
            }
            Question::Read(name) => vec![Op::get(layout.record(name))],
            Question::Write(key, seat, record) => {
                let place = layout.record(&key.name);
                let write = match *record {
                    Some(record) => Op::put(place, record.into(), 0),
                    None => Op::delete(place),
                };
                vec![if_original(key, seat, write)]
            }
            Question::Moot => Vec::new(),
        }
    }

    fn add(&self, entry: &NewEntry, seat: Seat, view: &View, meta: &Meta) -> Txn {
        let name = &entry.key.name;
        let own = self.layout.entry(&stored(&entry.key, Some(seat)));
        let first = |limit: usize| {
            Op::range(Range {
                limit: limit as i64,
                ..self.queue(name)
            })
        };
        let mut then = match view {
            View::Behind(blockers) => self.probes(name, blockers),
            _ => vec![first(SHORT_QUEUE), Op::range(self.markers(name))],
        };
        let value = encode(&Entry::new(entry, meta));
        then.push(Op::put(own.clone(), value, lease::number(entry.lease)));
        let mut txn = Txn {
            conditions: vec![Compare::absent(own.clone())],
            then,
            otherwise: vec![Op::get(own)],
        };
        // Among etcdctl's keys, not all under a name are in its queue.
        if entry.only_if_empty && !self.layout.etcdctl {
            txn.conditions = vec![Compare::empty(self.layout.queues(Scope::Lock(name)))];
            txn.otherwise.push(first(1));
        }
        txn
    }

    fn probes(&self, name: &Name, blockers: &[Member]) -> Vec<Op> {
        let probe = |blocker: &Member| {
            Op::range(Range {
                keys_only: true,
                ..Range::one(self.layout.in_queue(name, &blocker.slot))
            })
        };
        blockers.iter().map(probe).collect()
    }

    pub(super) fn member(&self, seat: Seat, created: i64) -> Member {
        Member {
            created,
            slot: self.layout.slot(seat.slot).into(),
            mode: seat.mode,
        }
    }

    /// Takes all of a question's outcomes before it judges them, so that an error spares the next.
    /// `None` if they are not those of its operations. `revision` is that of the transaction.
    pub(super) fn step<'a>(
        &self,
        question: Question<'a>,
        outcomes: &mut Outcomes,
        revision: i64,
        meta: &Meta,
    ) -> Option<Result<Step<'a>>> {
        let own =
            |key, mut pairs: Vec<Pair>| pairs.pop().map_or(Ok(None), |pair| self.own(key, &pair));
        Some(match question {
            Question::Add(entry, seat, view) => match outcomes.txn()? {
                answer if answer.succeeded => {
                    let own = Own {
                        member: self.member(seat, revision),
                        entry: Entry::new(entry, meta),
                    };
                    Ok(self.added(&entry.key, own, view, answer)?)
                }
                answer => self.not_added(&entry.key, answer)?,
            },
            Question::Look(key, seat, view) => {
                let (pairs, ahead) = (outcomes.pairs()?, self.confirmed(view, outcomes)?);
                own(key, pairs).map(|own| match (own, ahead, seat) {
                    (Some(own), Some(ahead), Some(seat))
                        if seat.created == Some(own.member.created) =>
                    {
                        Step::Placed(own, ahead)
                    }
                    (None, ..) if seat.is_some() || self.layout.etcdctl => ABSENT,
                    (own, ..) => Step::Unplaced(key, own),
                })
            }
            Question::Arm(key, seat, delay) => own(key, outcomes.pairs()?)
                .map(|own| own.map_or(ABSENT, |own| Step::Arm(stored(key, seat), own, delay))),
            Question::Remove(key, seat) => {
                let was_there = outcomes.txn()?.succeeded;
                // Without a tenure, a late copy of this removal would hit the key's next entry.
                let was_exact = seat.is_some_and(|seat| seat.tenure().is_some());
                self.seats
                    .leave(key, was_there && was_exact && !self.layout.etcdctl);
                Ok(Step::Answered(Reply::done_if(was_there)))
            }
            Question::Read(_) => {
                let text = |pair: Pair| {
                    String::from_utf8(pair.value).map_err(|_| self.unreadable(&pair.key))
                };
                let record = outcomes.pairs()?.pop().map(text).transpose();
                record.map(|record| Step::Answered(Reply::Record(record)))
            }
            Question::Write(..) => Ok(Step::Answered(Reply::done_if(outcomes.txn()?.succeeded))),
            Question::Moot => Ok(ABSENT),
        })
    }

    /// The entries ahead that matter, if the outcomes bear the view out.
    fn confirmed(&self, view: View, outcomes: &mut Outcomes) -> Option<Option<Vec<Member>>> {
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
        own: Own,
        view: View,
        answer: TxnAnswer,
    ) -> Option<Step<'a>> {
        self.seats.confirm(key.id, own.member.created);
        self.watches
            .with_roster(&key.name, |roster| roster.append(&own.member));
        let mut outcomes = answer.into_outcomes();
        if let View::Behind(_) = view {
            return Some(match self.confirmed(view, &mut outcomes)? {
                Some(blockers) => Step::Placed(own, blockers),
                None => Step::Unplaced(key, Some(own)),
            });
        }
        let (queue, markers) = (outcomes.found()?, outcomes.pairs()?);
        Some(match queue.more {
            true => Step::Unplaced(key, Some(own)),
            false => Step::Joined(&key.name, own, queue.pairs, markers),
        })
    }

    fn not_added<'a>(&self, key: &'a EntryKey, answer: TxnAnswer) -> Option<Result<Step<'a>>> {
        let mut outcomes = answer.into_outcomes();
        if let Some(pair) = outcomes.pairs()?.pop() {
            self.seats.spoil(key.id);
            self.seats.confirm(key.id, pair.created);
            return Some(self.own(key, &pair).map(|own| match own {
                Some(own) => Step::Unplaced(key, Some(own)),
                // A restore has brought an earlier entry back, and perhaps others.
                None => {
                    self.seats.retire(key);
                    ABSENT
                }
            }));
        }
        self.seats.leave(key, true);
        let queue = self.members(&key.name, &outcomes.pairs()?);
        let holder = queue.and_then(|queue| self.expected(queue.first().map(Member::ahead)));
        Some(holder.map(|holder| Step::Answered(Reply::Occupied(holder))))
    }
}
