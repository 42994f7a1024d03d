//! Judges a history, free of I/O.
//!
//! Each write stores a value of its own, made from the one that its worker read. So the value that
//! is stored at the end leads back, read by read, through exactly the writes that were kept.

use std::collections::{HashMap, HashSet};

use crate::events::{Event, EventKind, Fault, Findings, Participant, Verdict, WriteId};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Grant {
    /// Counts grants in the order of the history.
    number: u64,
    token: Option<i64>,
}

impl Grant {
    /// A store that has gone backwards can give one token twice. The first to enter keeps it.
    fn yields_to(self, other: Self) -> bool {
        match self.token.zip(other.token) {
            Some((own, theirs)) => self != other && own <= theirs,
            None => self.number < other.number,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Acknowledged,
    Refused,
    Unknown,
}

struct Write<'a> {
    id: WriteId,
    read: Option<&'a str>,
    /// A successor had taken over before it began.
    is_stale: bool,
    outcome: Outcome,
}

#[derive(Default)]
struct Replay<'a> {
    found: Findings,
    grants: HashMap<Participant, Grant>,
    reads: HashMap<Participant, &'a str>,
    /// The newest grant that has entered the fence. With no fence, the newest grant.
    current: Option<Grant>,
    writes: HashMap<WriteId, Write<'a>>,
    authors: HashMap<&'a str, WriteId>,
    seen: HashSet<&'a str>,
}

/// `stored` is the value after the last event. The events themselves are left out of the result.
pub(super) fn check(events: &[Event], stored: &str) -> Findings {
    let mut replay = Replay::default();
    for event in events {
        replay.follow(event.who, &event.what);
    }
    replay.judge(stored)
}

impl<'a> Replay<'a> {
    fn follow(&mut self, who: Participant, what: &'a EventKind) {
        match what {
            EventKind::Granted { token, .. } => self.grant(who, *token),
            EventKind::Entered => self.take_over(who),
            EventKind::Read { value } => {
                self.reads.insert(who, value);
                self.seen.insert(value);
            }
            EventKind::WriteBegun { id, value } => self.begin(who, *id, value),
            EventKind::WriteAcknowledged { id } => self.end(*id, Outcome::Acknowledged),
            EventKind::WriteRefused { id, .. } => {
                // Refusing the only holder is no credit to a fence.
                self.found.stale_refused += u64::from(self.has_rival(who));
                self.end(*id, Outcome::Refused);
            }
            EventKind::Paused => self.count(Fault::Pause),
            EventKind::Killed => self.count(Fault::Kill),
            EventKind::Revoked => self.count(Fault::Revoke),
            EventKind::ConnectionsCut => self.count(Fault::Cut),
            EventKind::EntryRefused { .. }
            | EventKind::WriteUnknown { .. }
            | EventKind::Released
            | EventKind::Resumed => {}
        }
    }

    fn grant(&mut self, who: Participant, token: Option<i64>) {
        self.found.grants += 1;
        let number = self.found.grants;
        self.grants.insert(who, Grant { number, token });
        if token.is_none() {
            self.take_over(who);
        }
    }

    fn take_over(&mut self, who: Participant) {
        if !self.is_stale(who) {
            self.current = self.grants.get(&who).copied();
        }
    }

    fn is_stale(&self, who: Participant) -> bool {
        let pair = self.grants.get(&who).zip(self.current);
        pair.is_some_and(|(own, other)| own.yields_to(other))
    }

    /// Whether another worker was granted the lock after this one.
    fn is_overlapped(&self, who: Participant) -> bool {
        self.grants
            .get(&who)
            .is_some_and(|own| own.number < self.found.grants)
    }

    /// A rival's grant can reach the history first, if this worker was paused before it spoke.
    fn has_rival(&self, who: Participant) -> bool {
        let outranks = |other: &Grant| {
            self.grants
                .get(&who)
                .is_some_and(|own| own.yields_to(*other))
        };
        self.is_overlapped(who) || self.grants.values().any(outranks)
    }

    fn begin(&mut self, who: Participant, id: WriteId, value: &'a str) {
        self.found.overlaps += u64::from(self.is_overlapped(who));
        let write = Write {
            id,
            read: self.reads.remove(&who),
            is_stale: self.is_stale(who),
            outcome: Outcome::Unknown,
        };
        self.writes.insert(id, write);
        self.authors.insert(value, id);
    }

    fn end(&mut self, id: WriteId, outcome: Outcome) {
        if let Some(write) = self.writes.get_mut(&id) {
            write.outcome = outcome;
        }
    }

    fn count(&mut self, fault: Fault) {
        *self.found.faults.entry(fault).or_default() += 1;
    }

    fn kept(&self, stored: &str) -> HashSet<WriteId> {
        let (mut kept, mut value) = (HashSet::new(), Some(stored));
        while let Some(&id) = value.and_then(|value| self.authors.get(value))
            && kept.insert(id)
        {
            value = self.writes.get(&id).and_then(|write| write.read);
        }
        kept
    }

    fn judge(self, stored: &str) -> Findings {
        let kept = self.kept(stored);
        let seen = self.seen.iter().copied().chain([stored]);
        let seen: HashSet<_> = seen.filter_map(|value| self.authors.get(value)).collect();
        let mut found = self.found;
        for write in self.writes.values() {
            let is_acknowledged = write.outcome == Outcome::Acknowledged;
            found.writes += u64::from(is_acknowledged);
            found.unknown += u64::from(write.outcome == Outcome::Unknown);
            if is_acknowledged && !kept.contains(&write.id) {
                found.lost.push(write.id);
            }
            let has_landed = is_acknowledged || seen.contains(&write.id);
            if has_landed && (write.is_stale || write.outcome == Outcome::Refused) {
                found.stale_landed.push(write.id);
            }
        }
        found.lost.sort_unstable();
        found.stale_landed.sort_unstable();
        found.verdict = if !found.lost.is_empty() || !found.stale_landed.is_empty() {
            Verdict::Failed
        } else if found.stale_refused == 0 || found.writes == 0 {
            Verdict::Inconclusive
        } else {
            Verdict::Held
        };
        found
    }
}

#[cfg(test)]
mod tests;
