//! The session for calls that belong to no lease, such as `list`.
//!
//! The servers limit the connections from each host. So these calls use a lease's session where
//! there is one, and have a session of their own only in between. That one owns no nodes.

use std::time::Duration;

use tokio::sync::Mutex;
use zookeeper_client::Client;

use super::Zookeeper;
use super::connection::Connection;
use crate::Result;
use crate::sync::locked;

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(super) struct AdminSession(Mutex<Option<Connection>>);

impl AdminSession {
    /// Ends the session in the background, after any calls that still use it.
    pub(super) fn release(&self) {
        if let Ok(mut slot) = self.0.try_lock()
            && let Some(connection) = slot.take()
            && !connection.is_up()
        {
            connection.disconnect();
        }
    }

    /// Ends the session, and waits for the server to confirm it.
    pub(super) async fn close(&self) {
        let connection = self.0.lock().await.take();
        if let Some(connection) = connection {
            connection.close().await;
        }
    }

    /// Closes the connection. The next call opens a new session.
    pub(super) fn disconnect(&self) {
        if let Ok(slot) = self.0.try_lock() {
            slot.iter().for_each(Connection::disconnect);
        }
    }
}

impl Zookeeper {
    pub(super) async fn admin_client(&self) -> Result<Client> {
        let shared = locked(&self.leases)
            .values()
            .find_map(|session| session.connected());
        if let Some((client, _)) = shared {
            self.admin.release();
            return Ok(client);
        }
        let mut slot = self.admin.0.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_up()) {
            return Ok(connection.client.clone());
        }
        slot.take().iter().for_each(Connection::disconnect);
        let connection = self.map_error(self.open_session(SESSION_TIMEOUT, None).await)?;
        Ok(slot.insert(connection).client.clone())
    }
}
