//! The session behind a lease, which outlives its connections, and the state of its entries.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::{self as zk, Client, SessionInfo};

use super::Zookeeper;
use super::connection::{Connection, TaskIsAlive};
use super::error::Outcome;
use super::heartbeat::Heartbeat;
use crate::Mode;
use crate::id::Id;
use crate::store::{Ahead, Position};
use crate::sync::locked;
use fencepost_core::runtime::since_boot;

/// With more permits than this, a waiter reads the queue instead of its blockers.
const BLOCKERS_KEPT: usize = 16;

pub(super) struct Session {
    /// The entries that were sent on this session, and not yet removed.
    pub(super) entries: Mutex<HashMap<Id, EntryState>>,
    pub(super) heartbeat: Heartbeat,
    info: SessionInfo,
    /// As the servers set it.
    timeout: Duration,
    /// `None` once it is closed.
    connection: Mutex<Option<Connection>>,
    /// Held while the session is resumed, since each new connection closes the one before.
    resuming: tokio::sync::Mutex<()>,
}

/// What this process knows about one of its entries.
#[derive(Clone, Default)]
pub(super) struct EntryState {
    /// The node's name, once the server has answered.
    pub(super) node: Option<String>,
    pub(super) may_have_delay: bool,
    /// It was sent on the fast path and not refused, so it may be the first entry of its folder.
    pub(super) may_be_first: bool,
    /// It was only ever sent on the fast path, so it has no claim.
    pub(super) is_unclaimed: bool,
    /// It is exclusive, and was seen first in its queue with no lock-delay running.
    pub(super) holds_alone: bool,
    /// Entries that were seen ahead, and together keep it waiting. Empty if that is not known.
    pub(super) blockers: Vec<Ahead>,
    /// It is exclusive, and the entry just ahead has been released by one that `holds_alone`.
    pub(super) is_handed_the_lock: bool,
    pub(super) is_exclusive: bool,
}

impl EntryState {
    pub(super) fn note_position(&mut self, position: &Position) {
        let Position {
            mode, ahead, delay, ..
        } = position;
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
    pub(super) async fn open(store: &Zookeeper, requested: Duration) -> Outcome<Arc<Self>> {
        let heartbeat = Heartbeat::new(store.margin().await?, store.layout.home.clone());
        let connect_started = since_boot();
        let connection = store.open_session(requested, None).await?;
        heartbeat.connected(connect_started);
        let session = Arc::new(Self {
            entries: Mutex::default(),
            heartbeat,
            info: connection.client.session().clone(),
            timeout: connection.client.session_timeout(),
            connection: Mutex::new(Some(connection)),
            resuming: tokio::sync::Mutex::default(),
        });
        if !session.heartbeat.tick.is_zero() {
            tokio::spawn(keep_beating(Arc::downgrade(&session)));
        }
        Ok(session)
    }

    /// How long the session is sure to last after a renewal is sent.
    pub(super) fn lease(&self) -> Duration {
        self.timeout.saturating_sub(self.heartbeat.tick)
    }

    pub(super) fn remember(&self, entry: Id, change: impl FnOnce(&mut EntryState)) {
        if let Some(state) = locked(&self.entries).get_mut(&entry) {
            change(state);
        }
    }

    /// Closes the connection. The next call resumes the session.
    pub(super) fn disconnect(&self) {
        locked(&self.connection)
            .iter()
            .for_each(Connection::disconnect);
    }

    /// The client, if it has a connection now.
    pub(super) fn connected(&self) -> Option<(Client, TaskIsAlive)> {
        let connection = locked(&self.connection);
        let connection = connection
            .as_ref()
            .filter(|connection| connection.is_up())?;
        Some((connection.client.clone(), connection.task_is_alive.clone()))
    }

    /// The client, reconnected if need be. The session counts as expired only when a server says
    /// so.
    pub(super) async fn client(&self, store: &Zookeeper) -> Outcome<Client> {
        let _alone = self.resuming.lock().await;
        if let Some((client, _)) = self.connected() {
            return Ok(client);
        }
        locked(&self.connection)
            .as_ref()
            .ok_or(zk::Error::SessionExpired)?
            .disconnect();
        // A call during the outage may have taken the connection that this session needs.
        store.admin.release();
        let connect_started = since_boot();
        let connection = store.open_session(self.timeout, Some(&self.info)).await?;
        let client = connection.client.clone();
        // The new server may be behind what the session has seen. The driver keeps requests in
        // order, so it is enough that this one is sent before any other.
        store.tree(&client).send_barrier()?;
        *locked(&self.connection) = Some(connection);
        self.heartbeat.connected(connect_started);
        Ok(client)
    }

    /// Ends the session, and waits for the server to confirm it.
    pub(super) async fn close(&self, store: &Zookeeper) -> Outcome<()> {
        self.client(store).await?;
        let connection = locked(&self.connection).take();
        if let Some(connection) = connection {
            connection.close().await;
        }
        Ok(())
    }
}

async fn keep_beating(session: Weak<Session>) {
    while let Some(session) = session.upgrade() {
        if let Some((client, _)) = session.connected() {
            drop(session.heartbeat.beat(&client).await);
        }
        let interval = session.heartbeat.interval();
        drop(session);
        sleep(interval).await;
    }
}
