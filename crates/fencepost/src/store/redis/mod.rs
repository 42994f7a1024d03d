//! The Redis and Redlock stores: a lock is one expiring key on a majority of the nodes.
//!
//! One server, a Sentinel service and a cluster each count as one node.
//! Waiters take turns where they can, but only the key excludes. There is no token, and
//! a lease exists only in the client.

mod acquire;
mod batch;
mod check;
mod cluster;
mod connection;
mod detached;
mod diagnose;
mod dialects;
mod error;
mod identity;
mod items;
mod layout;
mod lease;
mod list;
mod load;
mod node;
mod quorum;
mod records;
mod release;
mod scripts;
mod sentinel;
mod server;
mod socket;
mod state;
#[cfg(test)]
mod tests;
mod url;
mod watch;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout};

pub(super) use self::dialects::is_scheme;
use self::identity::Identities;
use self::layout::Layout;
use self::load::Load;
use self::node::Node;
use self::quorum::Votes;
use self::sentinel::Sentinels;
use self::server::{Command, Role, Server};
use self::state::{Lease, LocalState};
use self::url::{Settings, Topology};
use self::watch::Waiters;
use super::{
    AdminStore, Backend, EntryKey, LeaseStore, Listed, QueueStore, RecordStore, Reply, Request,
    Scope, Watch,
};
use crate::id::Id;
use crate::name::Name;
use crate::sync::locked;
use crate::{Error, ErrorKind, Finding, Issuer, Result, Token};

/// How long opening and closing wait for the nodes beyond a majority.
const MINORITY_WAIT: Duration = Duration::from_millis(50);

const NO_MODES: &str = "its lock is a single key";
const NO_QUEUE: &str = "its waiters are not listed, and other clients can go before them";

pub(super) fn from_url(url: &str) -> Result<Arc<dyn Backend>> {
    let settings = Arc::new(Settings::parse(url)?);
    let (identities, waiters) = (Arc::<Identities>::default(), Arc::<Waiters>::default());
    let endpoints = settings.address.endpoints.iter().enumerate();
    let count = if settings.is_redlock() { usize::MAX } else { 1 };
    let nodes = endpoints.take(count).map(|(index, endpoint)| {
        let mut server = Server {
            index,
            endpoint: endpoint.clone(),
            role: Role::Data,
            settings: settings.clone(),
            identities: identities.clone(),
            waiters: waiters.clone(),
        };
        if let Topology::Sentinel(service) = &settings.topology {
            server.role = Role::Service(Sentinels::new(&server, service));
        }
        Node::seed(server)
    });
    Ok(Arc::new(Redis {
        nodes: nodes.collect(),
        identities,
        state: Mutex::default(),
        load: Mutex::new(Load::new()),
        waiters,
        settings,
    }))
}

struct Redis {
    settings: Arc<Settings>,
    /// One, or at least three.
    nodes: Vec<Arc<Node>>,
    identities: Arc<Identities>,
    state: Mutex<LocalState>,
    load: Mutex<Load>,
    waiters: Arc<Waiters>,
}

impl Redis {
    fn layout(&self) -> &Layout {
        &self.settings.layout
    }

    fn why_no_tokens(&self) -> &'static str {
        if self.settings.is_redlock() {
            "its nodes share no counter, and its lock rests on their clocks"
        } else {
            "a failover, a restart or an eviction can make it forget a lock and repeat a number"
        }
    }

    fn check_distinct(&self) -> Result<()> {
        let mut endpoints = self.settings.address.endpoints.iter();
        endpoints.try_for_each(|endpoint| self.identities.check(endpoint))
    }

    /// The entry in this process that has waited longest for the lock.
    fn first_waiter(&self, name: &Name) -> Option<Id> {
        self.waiters.first(|| self.layout().channel(name))
    }

    fn has_waiter_ahead_of(&self, key: &EntryKey) -> bool {
        self.first_waiter(&key.name).is_some_and(|id| id != key.id)
    }

    fn unsupported(&self, reason: &str) -> Error {
        Error::new(
            ErrorKind::Unfit,
            format_args!("{self} cannot do that: {reason}"),
        )
    }

    /// Finds out whether the store is a cluster, and where its slots are. Keys depend on that, so
    /// this goes before any command is made.
    async fn discover(&self) -> Result<()> {
        let node = &self.nodes[0];
        if self.layout().in_cluster.get().is_none() {
            self.require_quorum(&self.ping_all().await)?;
        }
        match node.cluster() {
            Some(cluster) if !cluster.has_map() => {
                node.connection.close();
                cluster.refresh().await
            }
            _ => Ok(()),
        }
    }

    /// Each node answers this after all requests that it was sent before.
    async fn ping_all(&self) -> Votes<()> {
        let calls = self.ask_each(Command::Hello);
        self.poll(MINORITY_WAIT, calls, |_| false).await
    }
}

#[async_trait]
impl Backend for Redis {
    fn capabilities(&self) -> super::Capabilities {
        super::Capabilities {
            tokens: Err(self.why_no_tokens()),
            modes: Err(NO_MODES),
            queue: Err(NO_QUEUE),
            detached: Ok(()),
        }
    }

    async fn connect(&self) -> Result<()> {
        if self.layout().in_cluster.get() != Some(&false) {
            return self.discover().await;
        }
        let votes = self.ping_all().await;
        // Report a misconfigured node now. Otherwise the majority hides it until it is needed.
        if let Some(error) = votes
            .errors()
            .find(|error| error.kind() != ErrorKind::Unreachable)
        {
            return Err(error.clone());
        }
        self.require_quorum(&votes)
    }

    /// A release returns once a majority has answered, and leaving a queue waits for no answer. This
    /// lets both arrive.
    async fn close_idle(&self) {
        if self.settings.is_redlock() {
            self.ping_all().await;
        } else if self.waiters.has_left_a_queue() {
            drop(timeout(MINORITY_WAIT, self.ping_all()).await);
        }
    }

    fn forget_connections(&self) {
        for node in &self.nodes {
            node.each_connection(|connection| connection.close());
            if let Role::Service(sentinels) = &node.server.role {
                sentinels.nodes.iter().for_each(|it| it.connection.close());
            }
        }
    }

    async fn exists(&self) -> Result<bool> {
        Ok(true)
    }
}

#[async_trait]
impl LeaseStore for Redis {
    /// Keeps one renewal, during which the server does nothing else, to about 2,000 keys.
    fn weight(&self, name: &Name) -> usize {
        256 + name.as_str().len()
    }

    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        let new = Lease {
            ttl,
            renewals_begun: 0,
            renewed: Instant::now(),
        };
        locked(&self.state).leases.entry(lease).or_insert(new);
        Ok(ttl)
    }

    async fn renew(&self, lease: Id, known: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        self.renew_keys(lease, known).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        let entries = locked(&self.state).close(lease);
        for entry in entries {
            drop(self.send_release(&[&entry.key], true, &entry.disconnects));
        }
        Ok(())
    }

    fn forget_lease(&self, lease: Id) {
        locked(&self.state).close(lease);
    }

    async fn renew_detached(&self, _: Id, entry: &EntryKey, ttl: Duration) -> Result<bool> {
        self.discover().await?;
        self.renew_detached_key(entry, ttl).await
    }
}

#[async_trait]
impl QueueStore for Redis {
    fn batch_limit(&self) -> usize {
        256
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        self.discover().await?;
        self.apply_batch(batch).await
    }

    async fn watch(&self, entry: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        let channel = self.layout().channel(&entry.name);
        Ok(self.waiters.watch(channel, entry, &self.nodes))
    }
}

#[async_trait]
impl RecordStore for Redis {
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        self.discover().await?;
        self.list_records(prefix).await
    }

    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        self.discover().await?;
        self.list_items(name).await
    }

    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        self.discover().await?;
        self.remove_items(name, items).await
    }
}

#[async_trait]
impl AdminStore for Redis {
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        self.discover().await?;
        self.holders(scope).await
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        self.discover().await?;
        self.revoke_key(name, handle).await
    }

    async fn issuer(&self) -> Result<Issuer> {
        Err(self.unsupported(self.why_no_tokens()))
    }

    async fn advance(&self, _: Token) -> Result<()> {
        Err(self.unsupported(self.why_no_tokens()))
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        self.discover().await?;
        self.findings().await
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
