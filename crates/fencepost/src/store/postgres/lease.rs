//! Renews a lease, without waiting behind a request that is stuck.

use super::Postgres;
use super::calls::{Argument, call, entry_key};
use crate::Result;
use crate::id::Id;
use crate::store::EntryKey;

impl Postgres {
    pub(super) async fn renew_lease(&self, lease: Id) -> Result<Option<Vec<EntryKey>>> {
        let mut connection = self.connections.for_renewal().await;
        let lease = [Argument::Id(lease)];
        if !connection.ask::<bool>(&call("renew", &lease)).await? {
            return Ok(None);
        }
        // A second transaction, since a long answer left unread would keep the lease's row locked.
        let rows: Vec<(String, String)> = connection.ask(&call("entries_on", &lease)).await?;
        let keys: Option<_> = rows.iter().map(|(name, id)| entry_key(name, id)).collect();
        keys.map(Some).ok_or_else(|| self.bad_row())
    }
}
