//! The Postgres store. Its logic is in the SQL functions of `sql/`, which this module calls.

mod batch;
mod blocked;
mod calls;
mod connection;
mod diagnose;
mod lease;
mod list;
mod records;
mod setup;
mod watch;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use async_trait::async_trait;

use self::blocked::BlockedLocks;
use self::calls::{Argument, call};
use self::connection::Connections;
use self::watch::Notifier;
use super::{
    AdminStore, Backend, EntryKey, LeaseStore, Listed, QueueStore, RecordStore, Reply, Request,
    Scope, Watch, damaged,
};
use crate::id::Id;
use crate::libpq::Target;
use crate::name::Name;
use crate::{Error, Finding, Issuer, Result, Token};

pub(super) struct Postgres {
    connections: Arc<Connections>,
    notifier: Arc<Notifier>,
    blocked: BlockedLocks,
    /// The schema's version when it was last read, or 0.
    version: AtomicUsize,
}

impl Postgres {
    pub(super) fn new(url: &str) -> Result<Self> {
        let connections = Arc::new(Connections::new(Target::parse(url)?));
        Ok(Self {
            notifier: Notifier::new(connections.clone()),
            connections,
            blocked: BlockedLocks::default(),
            version: AtomicUsize::new(0),
        })
    }

    async fn perform(&self, function: &str, arguments: &[Argument<'_>]) -> Result<()> {
        self.connections
            .ask::<bool>(&call(function, arguments))
            .await
            .map(drop)
    }

    fn bad_row(&self) -> Error {
        damaged(self, "a row in schema fencepost_store cannot be read")
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn connect(&self) -> Result<()> {
        self.set_up().await
    }

    async fn exists(&self) -> Result<bool> {
        Ok(self.find_schema().await?.is_some())
    }

    fn forget_connections(&self) {
        self.connections.close();
    }
}

#[async_trait]
impl LeaseStore for Postgres {
    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        let arguments = [Argument::Id(lease), Argument::Millis(ttl)];
        self.perform("open_lease", &arguments).await.map(|()| ttl)
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        self.renew_lease(lease).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        self.notifier.forget(lease);
        self.perform("close_lease", &[Argument::Id(lease)]).await
    }
}

#[async_trait]
impl QueueStore for Postgres {
    fn batch_limit(&self) -> usize {
        // Each request takes a slot in the server's lock table, which has 64 per connection.
        64
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        self.answer_all(batch).await
    }

    fn watch_without_request(&self, entry: &EntryKey, lease: Id) -> Option<Box<dyn Watch>> {
        self.notifier.watch_if_subscribed(entry.id, lease)
    }

    async fn watch(&self, entry: &EntryKey, lease: Id) -> Result<Box<dyn Watch>> {
        Ok(self.notifier.watch(entry.id, lease, self.was_current()))
    }
}

#[async_trait]
impl RecordStore for Postgres {
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        self.list_records(prefix).await
    }

    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        self.list_items(name).await
    }

    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        self.delete_unchanged(name, items).await
    }
}

#[async_trait]
impl AdminStore for Postgres {
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        self.list_entries(scope).await
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        self.revoke_entry(name, handle).await
    }

    async fn issuer(&self) -> Result<Issuer> {
        Ok(self.find_or_create_schema().await?.issuer)
    }

    async fn advance(&self, above: Token) -> Result<()> {
        self.perform("advance", &[Argument::Number(above.get())])
            .await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.diagnose().await
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.connections.target.fmt(f)
    }
}
