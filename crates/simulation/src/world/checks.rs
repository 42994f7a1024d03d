//! The guarantees, checked against what the store really holds.
//!
//! A store that ends a grant early or rolls back voids the lock's promises to the grants that it
//! wronged. Nothing voids the fence's.

use std::sync::Weak;
use std::time::Duration;

use tokio::time::Instant;

use super::{Count, LOCKS, State};
use crate::fence::FencedCounter;
use crate::store::Server;
use fencepost_core::id::Id;
use fencepost_core::{Guard, Mode, Sequencer};

#[derive(Default)]
pub(super) struct History {
    /// Entries that the store ended before their time.
    pub(super) wronged: Vec<Id>,
    /// Leases whose renewals a rollback undid.
    wronged_leases: Vec<Id>,
    rolled_back_at: Option<Instant>,
    /// Since the last rollback.
    grants: Vec<Grant>,
    pub(super) counters: [FencedCounter; LOCKS.len()],
    acknowledged: [u32; LOCKS.len()],
}

struct Grant {
    sequencer: Sequencer,
    lock_delay: Duration,
    guard: Weak<Guard>,
}

impl History {
    pub(super) fn rolled_back(&mut self, undone: &Server, restored: &Server) {
        self.wronged
            .extend(undone.entries.iter().map(|entry| entry.key.id));
        // What a rollback erases may have ended early through an earlier one.
        let ended = undone.ended.iter().map(|(entry, _)| entry);
        let on_wronged_lease = ended.filter(|entry| self.wronged_leases.contains(&entry.lease));
        self.wronged
            .extend(on_wronged_lease.map(|entry| entry.key.id));
        self.wronged_leases.extend(
            undone
                .leases
                .iter()
                .chain(&restored.leases)
                .map(|lease| lease.id),
        );
        self.rolled_back_at = Some(Instant::now());
        self.grants.clear();
    }
}

/// Written apart from the library's rule, so that the two check each other.
pub(super) fn may_join(mode: Mode, others: &[Mode]) -> bool {
    let room = match mode {
        Mode::Shared => usize::MAX,
        Mode::Permits(count) => count as usize,
        _ => 1,
    };
    others.len() < room && others.iter().all(|&other| other == mode)
}

impl State {
    fn is_wronged(&self, sequencer: &Sequencer) -> bool {
        let history = &self.history;
        // Later than this, a deadline rests on a renewal that the rollback did not undo.
        let is_recent = history
            .rolled_back_at
            .is_some_and(|at| at.elapsed() < self.conditions.granted_ttl());
        let ended = self.server.ended.iter().map(|(entry, _)| entry);
        let mut entries = self.server.entries.iter().chain(ended);
        history.wronged.contains(&sequencer.grant)
            || is_recent
                && entries.any(|entry| {
                    entry.key.id == sequencer.grant && history.wronged_leases.contains(&entry.lease)
                })
    }

    pub(super) fn granted(
        &mut self,
        process: usize,
        guard: Weak<Guard>,
        sequencer: &Sequencer,
        lock_delay: Duration,
    ) {
        let Sequencer {
            name, mode, token, ..
        } = sequencer;
        self.count(
            Count::Grants,
            format_args!("process {process} is granted {name}, {mode}, token {token}"),
        );
        if self.is_wronged(sequencer) {
            return;
        }
        if let Some(fault) = self
            .fault_in_order(sequencer)
            .or_else(|| self.fault_among_grants(sequencer))
        {
            self.violate(format_args!(
                "token {token} was granted lock {name} {fault}"
            ));
        }
        self.history.grants.push(Grant {
            sequencer: sequencer.clone(),
            lock_delay,
            guard,
        });
    }

    fn fault_in_order(&self, new: &Sequencer) -> Option<&'static str> {
        let Some(at) = self.server.position(new.grant) else {
            return Some("with no entry in the store");
        };
        let ahead = self.server.entries[..at]
            .iter()
            .filter(|entry| entry.key.name == new.name);
        let ahead: Vec<Mode> = ahead.map(|entry| entry.mode).collect();
        (!may_join(new.mode, &ahead)).then_some("out of turn")
    }

    fn fault_among_grants(&self, new: &Sequencer) -> Option<&'static str> {
        let earlier = || {
            self.history
                .grants
                .iter()
                .filter(|grant| grant.sequencer.name == new.name)
        };
        let sure_of_itself = |grant: &&Grant| {
            !self.is_wronged(&grant.sequencer)
                && grant.guard.upgrade().is_some_and(|guard| guard.is_held())
        };
        let holders: Vec<Mode> = earlier()
            .filter(sure_of_itself)
            .map(|grant| grant.sequencer.mode)
            .collect();
        let delays = |grant: &Grant| {
            let ended = self
                .server
                .ended
                .iter()
                .find(|(entry, _)| entry.token == grant.sequencer.token);
            ended.is_some_and(|(_, end)| *end + grant.lock_delay > Instant::now())
        };
        if !may_join(new.mode, &holders) {
            Some("while another holder was still sure of it")
        } else if new.mode != Mode::Exclusive {
            None
        } else if earlier().any(|grant| grant.sequencer.token >= new.token) {
            Some("after a token that was no lower")
        } else {
            earlier().any(delays).then_some("during a lock-delay")
        }
    }

    pub(super) fn check_deadline(&mut self, guard: &Guard) {
        let (sequencer, remaining) = (guard.sequencer(), guard.remaining());
        let entry = self
            .server
            .position(sequencer.grant)
            .map(|at| &self.server.entries[at]);
        let lease = entry.and_then(|entry| self.server.lease(entry.lease));
        let kept_for = lease.map_or(Duration::ZERO, |lease| lease.ends_at - Instant::now());
        if remaining > kept_for && !self.is_wronged(sequencer) {
            let token = sequencer.token;
            self.violate(format_args!(
                "token {token} trusts its lease for {remaining:?}, the store for {kept_for:?}"
            ));
        }
    }

    /// However its entry went, a holder must know within one lease.
    pub(super) fn check_notice(&mut self, guard: &Guard, granted_at: Instant) {
        let Sequencer { grant, token, .. } = guard.sequencer();
        let ends = self
            .server
            .ended
            .iter()
            .filter(|(entry, _)| entry.key.id == *grant);
        let gone_since = ends
            .map(|(_, end)| *end)
            .chain(self.history.rolled_back_at)
            .fold(granted_at, Instant::max);
        if self.server.position(*grant).is_none()
            && guard.is_held()
            && gone_since.elapsed() + guard.remaining() > guard.ttl()
        {
            self.violate(format_args!(
                "token {token} has not noticed that its entry is gone"
            ));
        }
    }

    pub(super) fn write(&mut self, lock: usize, sequencer: &Sequencer, value: u32) -> bool {
        let token = sequencer.token;
        if !self.history.counters[lock].write(sequencer, value) {
            self.count(
                Count::StaleWrites,
                format_args!("the fence refuses token {token}"),
            );
            return false;
        }
        self.count(Count::Writes, format_args!("token {token} writes {value}"));
        self.history.acknowledged[lock] += 1;
        if value != self.history.acknowledged[lock] {
            self.violate(format_args!("the write of token {token} lost an update"));
        }
        true
    }

    pub(super) fn check_leaks(&mut self) {
        let leaked = self
            .server
            .entries
            .iter()
            .find(|entry| !entry.key.name.as_str().starts_with("keep-alive"));
        if let Some(token) = leaked.map(|entry| entry.token) {
            self.violate(format_args!("the entry with token {token} was leaked"));
        }
    }
}
