//! Opens, renews and closes leases. All locks with the same lease length share one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::clock::Stamp;
use super::dispatch::{Dispatcher, runtime_gone};
use super::lease::{Lease, Membership, Term};
use crate::backend::{
    ATTEMPT_LIMIT, EntryKey, RETRY_LIMIT, Reply, Request, no_answer, with_retries,
};
use crate::runtime::locked;
use crate::{Result, Token};

const RENEWALS_PER_LEASE: u32 = 4;

/// Timers stand still during suspend, so the clock is read at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Leases(Mutex<Vec<(Arc<Lease>, JoinHandle<()>)>>);

impl Leases {
    /// Puts an entry on a lease, which may not be open yet.
    pub(super) fn join(
        &self,
        dispatcher: &Arc<Dispatcher>,
        key: &EntryKey,
        ttl: Duration,
    ) -> Membership {
        let weight = dispatcher.backend.weight(&key.name);
        let mut leases = locked(&self.0);
        leases.retain(|(_, renewer)| !renewer.is_finished());
        let fitting = leases.iter().filter(|(lease, _)| lease.asked_ttl == ttl);
        if let Some(membership) = fitting.rev().find_map(|(lease, _)| lease.join(key, weight)) {
            return membership;
        }
        let lease = Lease::new(ttl);
        let membership = lease.join(key, weight).expect("a new lease has room");
        let renewer = Renewer {
            lease: lease.clone(),
            dispatcher: dispatcher.clone(),
        };
        leases.push((lease, dispatcher.runtime.spawn(Box::pin(renewer.run()))));
        membership
    }

    /// Closes the leases that no one is on, without waiting for their next renewal.
    pub(crate) async fn close_idle(&self) {
        let idle: Vec<_> = locked(&self.0)
            .extract_if(.., |(lease, _)| {
                !lease.has_ended() && lease.retire_if_idle()
            })
            .map(|(_, renewer)| renewer)
            .collect();
        join_all(idle).await;
    }
}

struct Renewer {
    lease: Arc<Lease>,
    dispatcher: Arc<Dispatcher>,
}

impl Renewer {
    async fn run(self) {
        match self.open().await {
            Ok(term) => {
                self.lease.opened(term);
                tokio::select! {
                    biased;
                    () = self.lease.ended(CLOCK_TICK) => {}
                    () = self.keep_renewing(term) => {}
                }
            }
            Err(error) => self.lease.end(error),
        }
        self.lease.report_losses();
        self.close().await;
    }

    async fn open(&self) -> Result<Term> {
        let (backend, lease) = (&self.dispatcher.backend, &self.lease);
        // From the first attempt, since a later one may find the lease that it opened.
        let sent = Stamp::now(&*self.dispatcher.runtime);
        let ttl = with_retries(backend, || backend.open_lease(lease.id, lease.asked_ttl)).await?;
        Ok(Term { sent, ttl })
    }

    async fn keep_renewing(&self, mut term: Term) {
        loop {
            sleep(term.sent.left_of(term.ttl / RENEWALS_PER_LEASE)).await;
            if self.lease.retire_if_idle() {
                return;
            }
            match self.renew(term.ttl).await {
                Some(next) => term = next,
                None => return self.lease.end_early(),
            }
        }
    }

    /// Tries until the store answers. `run` drops this at the holder's deadline.
    async fn renew(&self, ttl: Duration) -> Option<Term> {
        let backend = &self.dispatcher.backend;
        // Short at first, to survive a lost reply; then longer, to survive a slow store.
        let mut limit = (ttl / 6).min(ATTEMPT_LIMIT);
        loop {
            let term = Term {
                sent: Stamp::now(&*self.dispatcher.runtime),
                ttl,
            };
            let mut snapshot = self.lease.snapshot();
            match timeout(limit, backend.renew(self.lease.id, &snapshot.known)).await {
                Ok(Ok(present)) => {
                    snapshot
                        .resent
                        .drain(..)
                        .for_each(|(key, token)| self.check_token(key, token));
                    for stray in self.lease.renewed(term, snapshot, present?) {
                        self.dispatcher.remove(stray, RETRY_LIMIT, None);
                    }
                    self.lease.report_losses();
                    return Some(term);
                }
                Ok(Err(error)) => {
                    self.lease.renewal_failed(error);
                    sleep((ttl / 40).min(Duration::from_millis(250))).await;
                }
                Err(_) => {
                    self.lease.renewal_failed(no_answer(backend, limit));
                    limit = (limit * 2).min(ATTEMPT_LIMIT * 2);
                }
            }
        }
    }

    /// If an entry is revoked, a late copy of the request that added it can bring it back, at the
    /// end of the queue. A renewal cannot tell the two apart, but their tokens differ.
    fn check_token(&self, key: EntryKey, token: Token) {
        let (lease, entry) = (self.lease.clone(), key.id);
        let read = self
            .dispatcher
            .submit(Request::ReadPosition { key, quorum: false }, RETRY_LIMIT);
        self.dispatcher.runtime.spawn(Box::pin(async move {
            if let Ok(Reply::Queued(position)) = read.answer().await.map(|answer| answer.reply)
                && position.token().is_some_and(|stored| stored != token)
            {
                lease.went_missing(entry);
            }
        }));
    }

    async fn close(&self) {
        // Holders that have just been told of their loss get the rest of the lease to stop in.
        if let Some(term) = self.lease.term()
            && !self.lease.retire_if_idle()
        {
            sleep(term.sent.left_of(term.ttl)).await;
        }
        let backend = &self.dispatcher.backend;
        // If this fails, the lease runs out by itself.
        drop(with_retries(backend, || backend.close_lease(self.lease.id)).await);
    }
}

impl Drop for Renewer {
    fn drop(&mut self) {
        self.lease.end(runtime_gone());
    }
}
