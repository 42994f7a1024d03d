//! The etcd store. An entry is a key on one of etcd's leases, and its token is the key's create
//! revision plus an offset. Every read is linearizable.

mod batch;
mod cluster;
mod connection;
mod delay;
mod detached;
mod diagnose;
mod error;
mod fast_path;
mod layout;
mod lease;
mod list;
mod plan;
mod proto;
mod queue;
mod queue_cache;
mod records;
mod setup;
mod slots;
mod url;
mod values;
mod waiters;
mod watch;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use self::cluster::Cluster;
use self::layout::Layout;
use self::setup::Meta;
use self::slots::KeySlots;
use self::watch::Watches;
use super::{
    AdminStore, Backend, Capabilities, EntryKey, LeaseStore, Listed, QueueStore, RecordStore,
    Reply, Request, Scope, Watch,
};
use crate::id::Id;
use crate::name::Name;
use crate::{Finding, Issuer, Result, Token};

const BATCH_LIMIT: usize = 64;

/// What a key adds to a response, apart from the prefix and the lock's name.
const KEY_OVERHEAD: usize = 48;

struct Etcd {
    cluster: Arc<Cluster>,
    layout: Layout,
    meta: Mutex<Option<Arc<Meta>>>,
    slots: KeySlots,
    watches: Watches,
}

pub(super) fn from_url(url: &str) -> Result<Arc<dyn Backend>> {
    let url::Settings {
        endpoints,
        access,
        layout,
    } = url::parse(url)?;
    let cluster = Arc::new(Cluster::new(endpoints, access, layout.meta()));
    Ok(Arc::new(Etcd {
        watches: Watches::new(cluster.clone(), layout.clone()),
        cluster,
        layout,
        meta: Mutex::default(),
        slots: KeySlots::default(),
    }))
}

#[async_trait]
impl Backend for Etcd {
    fn capabilities(&self) -> Capabilities {
        let modes = match self.layout.etcdctl {
            true => Err(
                "with compat=etcdctl it shares its keys with `etcdctl lock`, which would not honour that",
            ),
            false => Ok(()),
        };
        Capabilities {
            modes,
            ..Capabilities::ALL
        }
    }

    async fn connect(&self) -> Result<()> {
        self.load_meta().await
    }

    async fn exists(&self) -> Result<bool> {
        Ok(self.find_meta().await?.is_some())
    }

    fn forget_connections(&self) {
        self.cluster.forget_connection();
    }
}

#[async_trait]
impl LeaseStore for Etcd {
    /// The response to a renewal lists every key on the lease, so their size is limited.
    fn weight(&self, name: &Name) -> usize {
        self.layout.prefix.len() + name.as_str().len() + KEY_OVERHEAD
    }

    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        self.grant(lease::number(lease), ttl).await
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        self.keep_alive(lease::number(lease)).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        let lease = lease::number(lease);
        self.slots.forget_lease(lease);
        self.end_lease(lease).await
    }

    async fn renew_detached(&self, lease: Id, entry: &EntryKey, _: Duration) -> Result<bool> {
        self.keep_detached_alive(lease::number(lease), entry).await
    }
}

#[async_trait]
impl QueueStore for Etcd {
    fn batch_limit(&self) -> usize {
        BATCH_LIMIT
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        self.answer_all(batch).await
    }

    fn watch_without_request(&self, entry: &EntryKey, _: Id) -> Option<Box<dyn Watch>> {
        self.watches.watch_if_running(&entry.name)
    }

    async fn watch(&self, entry: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        Ok(self.watches.watch(&entry.name))
    }
}

#[async_trait]
impl RecordStore for Etcd {
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        self.read_records(prefix).await
    }

    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        self.read_items(name).await
    }

    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        self.delete_unchanged(name, items).await
    }
}

#[async_trait]
impl AdminStore for Etcd {
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        self.listing(scope).await
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        self.revoke_entry(name, handle).await
    }

    async fn issuer(&self) -> Result<Issuer> {
        Ok(self.read_meta().await?.0.issuer)
    }

    async fn advance(&self, above: Token) -> Result<()> {
        self.raise_tokens(above).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.diagnose().await
    }
}

impl fmt::Display for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cluster, self.layout.prefix)
    }
}
