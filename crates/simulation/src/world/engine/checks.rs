//! The document engine's guarantees, checked after every write to its server.
//!
//! A revocation or a clock that jumps ahead may end a grant early. Nothing excuses a token that
//! falls, an entry that comes back, or a holder that does not find out.

use std::sync::Weak;
use std::time::Duration;

use fencepost_core::document::{Key, Version};
use fencepost_core::{Guard, Mode, Sequencer};
use tokio::time::Instant;

use crate::store::Documents;
use crate::world::checks::may_join;
use crate::world::{Count, State, World};

#[derive(Default)]
pub(in crate::world) struct Ledger {
    pub(super) grants: Vec<Grant>,
    pub(super) jumped_ahead_at: Option<Instant>,
    /// The keys whose job is known to have succeeded.
    pub(super) done: Vec<u8>,
}

pub(super) struct Grant {
    pub(super) sequencer: Sequencer,
    lock_delay: Duration,
    guard: Weak<Guard>,
    /// The latest deadline that its holder is known to have trusted.
    pub(super) sure_until: Instant,
    pub(super) is_released: bool,
    pub(super) revoked_at: Option<Instant>,
    gone_at: Option<Instant>,
}

fn has_entry(server: &Documents, sequencer: &Sequencer) -> bool {
    let id = sequencer.grant.to_string();
    let mut locks = server.kept.iter().filter(|kept| kept.key.group() == "lock");
    locks.any(|kept| {
        let end = ["\"delays\"", "\"record\""].map(|field| kept.body.find(field));
        let end = end.into_iter().flatten().min().unwrap_or(kept.body.len());
        kept.body[..end].contains(&id)
    })
}

impl World {
    pub(crate) fn read_documents<T>(&self, read: impl FnOnce(&Documents) -> T) -> T {
        read(&self.state().documents)
    }

    pub(crate) fn put_document(
        &self,
        key: Key,
        body: String,
        expected: Option<Version>,
    ) -> Option<Version> {
        let mut state = self.state();
        let (count, expects) = (state.documents.kept.len(), expected.is_some());
        // As S3 does when two writes overlap.
        let written = match state.has_mishap() {
            true => None,
            false => state.documents.put(key.clone(), body, expected),
        };
        let group = key.group().get(..4).unwrap_or_default();
        if written.is_none() {
            state.count(
                Count::Conflicts,
                format_args!("a write to a {group} document conflicts"),
            );
        } else if expects && state.documents.kept.len() > count {
            state.count(
                Count::Recreations,
                format_args!("a write brings a {group} document back"),
            );
        }
        state.changed(&key);
        written
    }

    pub(crate) fn delete_document(&self, key: &Key, expected: &Version) {
        let mut state = self.state();
        if state.documents.delete(key, expected) {
            state.count(Count::Deletions, format_args!("a document is deleted"));
            state.changed(key);
        }
    }
}

impl State {
    fn changed(&mut self, key: &Key) {
        if key.group() == "lock" {
            if !self.has_mishap() {
                self.hint();
            }
            self.check_grants();
        }
    }

    /// Returns its number in the ledger.
    pub(super) fn note_grant(
        &mut self,
        sequencer: &Sequencer,
        guard: Weak<Guard>,
        lock_delay: Duration,
    ) -> usize {
        let Sequencer {
            name, mode, token, ..
        } = sequencer;
        self.count(
            Count::Grants,
            format_args!("{name} is granted, {mode}, token {token}"),
        );
        self.check_grants();
        // Otherwise the news is old, and `check_grants` sees to it that the holder finds out.
        if has_entry(&self.documents, sequencer)
            && let Some(fault) = self.fault_in_grant(sequencer)
        {
            self.violate(format_args!(
                "token {token} was granted lock {name} {fault}"
            ));
        }
        self.ledger.grants.push(Grant {
            sequencer: sequencer.clone(),
            lock_delay,
            guard,
            sure_until: Instant::now(),
            is_released: false,
            revoked_at: None,
            gone_at: None,
        });
        self.check_grants();
        self.ledger.grants.len() - 1
    }

    fn fault_in_grant(&self, new: &Sequencer) -> Option<&'static str> {
        let grants = self.ledger.grants.iter();
        let earlier = grants.filter(|grant| grant.sequencer.name == new.name);
        let present = earlier.clone().filter(|grant| grant.gone_at.is_none());
        let holders = Vec::from_iter(present.map(|grant| grant.sequencer.mode));
        let delays = |grant: &Grant| {
            let end = grant
                .sure_until
                .min(grant.revoked_at.unwrap_or(grant.sure_until));
            !grant.is_released
                && !grant.lock_delay.is_zero()
                && end + grant.lock_delay > Instant::now()
        };
        if !may_join(new.mode, &holders) {
            Some("beside another holder")
        } else if new.mode != Mode::Exclusive {
            None
        } else if earlier
            .clone()
            .any(|grant| grant.sequencer.token >= new.token)
        {
            Some("after a token that was no lower")
        } else {
            let is_delayed = self.ledger.jumped_ahead_at.is_none() && earlier.clone().any(delays);
            is_delayed.then_some("during a lock-delay")
        }
    }

    pub(super) fn check_grants(&mut self) {
        let (now, ttl) = (Instant::now(), self.conditions.ttl);
        let may_end_early = self
            .ledger
            .jumped_ahead_at
            .is_some_and(|at| at.elapsed() <= ttl);
        let mut fault = None;
        for grant in &mut self.ledger.grants {
            let remaining = grant.guard.upgrade().map(|guard| guard.remaining());
            if let Some(remaining) = remaining.filter(|remaining| !remaining.is_zero()) {
                grant.sure_until = now + remaining;
            }
            let is_sure = remaining.map_or(grant.sure_until > now, |left| !left.is_zero());
            let token = grant.sequencer.token;
            if has_entry(&self.documents, &grant.sequencer) {
                if grant.gone_at.is_some() {
                    fault = Some(format!("the entry of token {token} came back"));
                }
                continue;
            }
            let gone_at = *grant.gone_at.get_or_insert(now);
            if !is_sure || grant.is_released {
                continue;
            }
            if grant.sure_until > gone_at + ttl {
                fault = Some(format!(
                    "token {token} has not noticed that its entry is gone"
                ));
            } else if grant.revoked_at.is_none() && !may_end_early {
                fault = Some(format!(
                    "token {token} lost its entry while still sure of it"
                ));
            }
        }
        if let Some(fault) = fault {
            self.violate(format_args!("{fault}"));
        }
    }
}
