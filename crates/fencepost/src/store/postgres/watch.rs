//! Wakes waiters by LISTEN and NOTIFY, or has them poll behind a pooler.
//!
//! A release notifies only the leases that have subscribed, so a lock that no one waits for pays
//! nothing. On a current schema, the notification for the next holder carries its grant.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::calls::{Argument, call};
use super::connection::Connections;
use crate::Result;
use crate::id::Id;
use crate::store::{ATTEMPT_LIMIT, Ahead, Handover, Watch};
use crate::sync::locked;

const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(200);

const NAME_AT_STARTUP: &str =
    "SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client'";

pub(super) struct Notifier {
    channel: Id,
    connections: Arc<Connections>,
    has_own_session: OnceCell<bool>,
    /// The leases that have had a waiter, and whether each has subscribed yet.
    leases: Mutex<HashMap<Id, Arc<AtomicBool>>>,
}

impl Notifier {
    pub(super) fn new(connections: Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            channel: Id::random(),
            connections,
            has_own_session: OnceCell::new(),
            leases: Mutex::default(),
        })
    }

    /// Subscribes in the background, so that a waiter who gives up cannot cut a request short.
    pub(super) fn watch(
        self: &Arc<Self>,
        entry: Id,
        lease: Id,
        with_grants: bool,
    ) -> Box<dyn Watch> {
        let mut leases = locked(&self.leases);
        let is_subscribed = leases.entry(lease).or_insert_with(|| {
            tokio::spawn(self.clone().subscribe_or_forget(lease, with_grants));
            Arc::default()
        });
        Box::new(PollUntilSubscribed {
            waiter: self.connections.waiters.watch(entry, None),
            poll: (!is_subscribed.load(Ordering::SeqCst)).then_some(FIRST_POLL),
            is_subscribed: is_subscribed.clone(),
        })
    }

    pub(super) fn watch_if_subscribed(&self, entry: Id, lease: Id) -> Option<Box<dyn Watch>> {
        let is_subscribed = locked(&self.leases).get(&lease)?.load(Ordering::SeqCst);
        is_subscribed.then(|| self.connections.waiters.watch(entry, None))
    }

    pub(super) fn forget(&self, lease: Id) {
        locked(&self.leases).remove(&lease);
    }

    /// After a failure, the lease's next waiter tries again.
    async fn subscribe_or_forget(self: Arc<Self>, lease: Id, with_grants: bool) {
        let subscribed = timeout(ATTEMPT_LIMIT, self.subscribe(lease, with_grants)).await;
        if !matches!(subscribed, Ok(Ok(()))) {
            self.forget(lease);
        }
    }

    async fn subscribe(&self, lease: Id, with_grants: bool) -> Result<()> {
        let has_own_session = self.has_own_session.get_or_try_init(|| self.probe());
        if !*has_own_session.await? {
            return Ok(());
        }
        let listen = format!(
            "LISTEN fencepost_{0}; LISTEN fencepost_grants_{0};",
            self.channel
        );
        let listen = self.connections.listen.get_or_init(|| listen).clone();
        let arguments = [Argument::Id(lease), Argument::Id(self.channel)];
        let function = if with_grants {
            "subscribe"
        } else {
            "set_doorbell"
        };
        let statements = listen + &call(function, &arguments);
        self.connections.transact(&statements).await?;
        if let Some(is_subscribed) = locked(&self.leases).get(&lease) {
            is_subscribed.store(true, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Whether the server's session was started by this client. A pooler starts its own, and sets
    /// the client's name afterwards or never. A LISTEN there would stay behind for other clients.
    async fn probe(&self) -> Result<bool> {
        let names = self.connections.send(NAME_AT_STARTUP).await?;
        Ok(names == [self.connections.target.application_name()])
    }
}

struct PollUntilSubscribed {
    waiter: Box<dyn Watch>,
    is_subscribed: Arc<AtomicBool>,
    /// Polling goes on for a while after the subscription, which a release under way may miss.
    poll: Option<Duration>,
}

#[async_trait]
impl Watch for PollUntilSubscribed {
    async fn changed(&mut self, blockers: &[Ahead]) {
        let Some(poll) = self.poll else {
            return self.waiter.changed(blockers).await;
        };
        let _ = timeout(poll, self.waiter.changed(blockers)).await;
        let is_over = poll == LONGEST_POLL && self.is_subscribed.load(Ordering::SeqCst);
        self.poll = (!is_over).then(|| (poll * 2).min(LONGEST_POLL));
    }

    fn take_handover(&mut self) -> Option<Handover> {
        self.waiter.take_handover()
    }
}
