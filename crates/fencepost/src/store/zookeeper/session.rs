//! The session behind a lease, which outlives its connections.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::{self as zk, Client, SessionInfo};

use super::Zookeeper;
use super::fault::Outcome;
use super::link::{Link, Served};
use super::pulse::Pulse;
use crate::Mode;
use crate::id::Id;
use crate::store::{Ahead, Standing};
use crate::sync::locked;
use crate::sys::since_boot;

/// With more permits than this, a waiter reads the queue instead of its blockers.
const BLOCKERS_KEPT: usize = 16;

pub(super) struct Session {
    /// The entries that were sent on this session, and not yet removed.
    pub(super) entries: Mutex<HashMap<Id, Sent>>,
    pub(super) pulse: Pulse,
    info: SessionInfo,
    /// As the servers set it.
    timeout: Duration,
    /// `None` once it is closed.
    link: Mutex<Option<Link>>,
    /// Held while resuming, since each new connection displaces the last.
    resuming: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
pub(super) struct Sent {
    /// Known once the server has answered.
    pub(super) node: Option<String>,
    pub(super) may_be_armed: bool,
    /// It was sent in a bundle, which the server did not refuse.
    pub(super) may_be_founder: bool,
    /// It was never sent but in a bundle, so it has no claim.
    pub(super) is_unclaimed: bool,
    /// It is exclusive, and was seen first in its queue with no lock-delay running.
    pub(super) holds_alone: bool,
    /// Entries that were seen ahead, and together keep it waiting. Empty if that is not known.
    pub(super) blockers: Vec<Ahead>,
    /// It is exclusive, and the entry just ahead has been released by one that `holds_alone`.
    pub(super) is_handed_the_lock: bool,
    pub(super) is_exclusive: bool,
}

impl Sent {
    pub(super) fn stands(&mut self, standing: &Standing) {
        let Standing {
            mode, ahead, delay, ..
        } = standing;
        self.is_exclusive = *mode == Mode::Exclusive;
        self.holds_alone = self.is_exclusive && ahead.is_empty() && delay.is_none();
        self.is_handed_the_lock = false;
        let is_blocked = ahead.len() == mode.capacity() && ahead.len() <= BLOCKERS_KEPT;
        self.blockers = if is_blocked {
            ahead.clone()
        } else {
            Vec::new()
        };
    }

    pub(super) fn handed_over_by(&mut self, node: &str) {
        self.is_handed_the_lock =
            self.is_exclusive && matches!(&self.blockers[..], [nearest] if nearest.handle == node);
    }
}

impl Session {
    pub(super) async fn open(store: &Zookeeper, wish: Duration) -> Outcome<Arc<Self>> {
        let pulse = Pulse::new(store.tick().await?);
        let dialled = since_boot();
        let link = store.dial(wish, None).await?;
        pulse.connected(dialled);
        let session = Arc::new(Self {
            entries: Mutex::default(),
            pulse,
            info: link.client.session().clone(),
            timeout: link.client.session_timeout(),
            link: Mutex::new(Some(link)),
            resuming: tokio::sync::Mutex::default(),
        });
        if !session.pulse.tick.is_zero() {
            tokio::spawn(keep_beating(Arc::downgrade(&session)));
        }
        Ok(session)
    }

    /// How long the session is sure to last after a renewal is sent.
    pub(super) fn lease(&self) -> Duration {
        self.timeout.saturating_sub(self.pulse.tick)
    }

    pub(super) fn remember(&self, entry: Id, change: impl FnOnce(&mut Sent)) {
        if let Some(sent) = locked(&self.entries).get_mut(&entry) {
            change(sent);
        }
    }

    /// Closes the connection. The next call resumes the session.
    pub(super) fn cut(&self) {
        locked(&self.link).iter().for_each(Link::cut);
    }

    /// The client, if it has a connection now.
    pub(super) fn connected(&self) -> Option<(Client, Served)> {
        let link = locked(&self.link);
        let link = link.as_ref().filter(|link| link.is_up())?;
        Some((link.client.clone(), link.served.clone()))
    }

    /// The client, on a fresh connection if it had none. Only a server says that it has expired.
    pub(super) async fn client(&self, store: &Zookeeper) -> Outcome<Client> {
        let _alone = self.resuming.lock().await;
        if let Some((client, _)) = self.connected() {
            return Ok(client);
        }
        locked(&self.link)
            .as_ref()
            .ok_or(zk::Error::SessionExpired)?
            .cut();
        let dialled = since_boot();
        let link = store.dial(self.timeout, Some(&self.info)).await?;
        let client = link.client.clone();
        // The new server may be behind what the session has seen. The driver keeps requests in
        // order, so it is enough that this one is sent before any other.
        store.tree(&client).send_barrier()?;
        *locked(&self.link) = Some(link);
        self.pulse.connected(dialled);
        Ok(client)
    }

    /// Ends the session, and waits for the server to confirm it.
    pub(super) async fn close(&self, store: &Zookeeper) -> Outcome<()> {
        self.client(store).await?;
        let link = locked(&self.link).take();
        if let Some(link) = link {
            link.close().await;
        }
        Ok(())
    }
}

async fn keep_beating(session: Weak<Session>) {
    while let Some(session) = session.upgrade() {
        if let Some((client, _)) = session.connected() {
            drop(session.pulse.beat(&client).await);
        }
        let interval = session.pulse.interval();
        drop(session);
        sleep(interval).await;
    }
}
