//! The etcd store. An entry is a key on one of etcd's leases, and its token is the key's create
//! revision plus an offset. Every read is linearizable.

mod batch;
mod cluster;
mod connection;
mod delay;
mod examine;
mod fault;
mod flat;
mod layout;
mod lease;
mod line;
mod listing;
mod meta;
mod question;
mod queue;
mod roster;
mod seats;
mod values;
mod watch;
mod wire;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use self::cluster::Cluster;
use self::layout::Layout;
use self::meta::Meta;
use self::seats::Seats;
use self::watch::Watches;
use super::address::Address;
use super::{Backend, EntryKey, Listed, Reply, Request, Scope, Watch};
use crate::id::Id;
use crate::name::Name;
use crate::{Finding, Issuer, Result, Token};

const DEFAULT_PORT: u16 = 2379;

/// That many records still fit etcd's default request size of 1.5 MiB.
const BATCH_LIMIT: usize = 64;

/// A key's bytes beside its prefix and its lock's name, with their framing in an answer.
const KEY_OVERHEAD: usize = 48;

struct Etcd {
    cluster: Arc<Cluster>,
    layout: Layout,
    meta: Mutex<Option<Arc<Meta>>>,
    seats: Seats,
    watches: Watches,
}

pub(super) fn from_url(url: &str) -> Result<Arc<dyn Backend>> {
    let address = Address::parse(url, DEFAULT_PORT, &["compat"])?;
    let layout = Layout::new(
        &address.path,
        address.choice("compat", &["etcdctl"])?.is_some(),
    )?;
    let cluster = Arc::new(Cluster::new(address, layout.meta())?);
    Ok(Arc::new(Etcd {
        watches: Watches::new(cluster.clone(), layout.clone()),
        cluster,
        layout,
        meta: Mutex::default(),
        seats: Seats::default(),
    }))
}

#[async_trait]
impl Backend for Etcd {
    fn lacks_modes(&self) -> Option<&'static str> {
        self.layout.etcdctl.then_some("with compat=etcdctl it shares its keys with `etcdctl lock`, which would not honour that")
    }

    fn batch_limit(&self) -> usize {
        BATCH_LIMIT
    }

    /// A renewal's answer lists the keys on its lease.
    fn weight(&self, name: &Name) -> usize {
        self.layout.prefix.len() + name.as_str().len() + KEY_OVERHEAD
    }

    async fn greet(&self) -> Result<()> {
        self.first_meta().await
    }

    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        self.grant(lease::number(lease), ttl).await
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        self.keep_alive(lease::number(lease)).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        let lease = lease::number(lease);
        self.seats.forget_lease(lease);
        self.end_lease(lease).await
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        self.answer_all(batch).await
    }

    fn watch_at_once(&self, entry: &EntryKey, _: Id) -> Option<Box<dyn Watch>> {
        self.watches.standing(&entry.name)
    }

    async fn watch(&self, entry: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        Ok(self.watches.watch(&entry.name))
    }

    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        self.listing(scope).await
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        self.end_entry(name, handle).await
    }

    async fn issuer(&self) -> Result<Issuer> {
        Ok(self.read_meta().await?.0.issuer)
    }

    async fn advance(&self, above: Token) -> Result<()> {
        self.raise_tokens(above).await
    }

    async fn examine(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }

    fn forget_connections(&self) {
        self.cluster.forget_connection();
    }
}

impl fmt::Display for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.cluster, self.layout.prefix)
    }
}
