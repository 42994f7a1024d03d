//! The ZooKeeper store. A lease is a session, an entry is an ephemeral node, and its token is the
//! zxid that created it plus an offset.

mod admin;
mod batch;
mod connection;
mod delay;
mod diagnose;
mod error;
mod fast_path;
mod folder;
mod heartbeat;
mod layout;
mod lease;
mod list;
mod position;
mod queue;
mod records;
mod servers;
mod session;
mod setup;
mod tree;
mod url;
mod watch;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use zookeeper_client::{Acls, Client};

use self::admin::AdminSession;
use self::error::Outcome;
use self::fast_path::QueueLengths;
use self::layout::{Layout, Scheme};
use self::servers::Servers;
use self::session::Session;
use self::setup::Meta;
use self::tree::Tree;
use self::watch::Blockers;
use super::{
    AdminStore, Backend, Capabilities, EntryKey, LeaseStore, Listed, QueueStore, RecordStore,
    Reply, Request, Scope, Watch,
};
use crate::id::Id;
use crate::name::Name;
use crate::sync::locked;
use crate::{Finding, Issuer, Result, Token};

/// The bytes that an entry and its claim add to a transaction, apart from their parents' paths.
const NODE_BYTES: usize = 120;

const NO_DETACHING: &str = "a ZooKeeper lock is an ephemeral node, which ends with the session of the process that made it";

pub(super) fn from_url(url: &str) -> Result<Arc<dyn Backend>> {
    let url::Settings {
        label,
        layout,
        servers,
        is_private,
    } = url::parse(url)?;
    Ok(Arc::new(Zookeeper {
        label,
        is_private: AtomicBool::new(is_private),
        layout,
        servers,
        meta: Mutex::default(),
        is_standalone: OnceCell::new(),
        tick: OnceCell::new(),
        queue_lengths: QueueLengths::default(),
        leases: Mutex::default(),
        admin: AdminSession::default(),
    }))
}

struct Zookeeper {
    label: String,
    layout: Layout,
    servers: Servers,
    /// Whether new nodes are closed to other identities.
    is_private: AtomicBool,
    /// The home node as last read. Transactions check that it is still current.
    meta: Mutex<Option<Meta>>,
    /// Whether the server was standalone at the first lease. Each renewal checks it again.
    is_standalone: OnceCell<bool>,
    /// Set once the servers are known to be an ensemble.
    tick: OnceCell<Duration>,
    queue_lengths: QueueLengths,
    leases: Mutex<HashMap<Id, Arc<Session>>>,
    admin: AdminSession,
}

impl Zookeeper {
    fn acls(&self) -> Acls<'static> {
        if self.is_private.load(Ordering::Relaxed) {
            Acls::creator_all()
        } else {
            Acls::anyone_all()
        }
    }

    fn tree<'a>(&'a self, client: &'a Client) -> Tree<'a> {
        Tree {
            store: self,
            client,
        }
    }

    fn map_error<T>(&self, outcome: Outcome<T>) -> Result<T> {
        outcome.map_err(|failure| failure.into_error(self))
    }

    fn blockers(&self, entry: &EntryKey, lease: Id) -> Outcome<Blockers> {
        let folder = self.layout.folder(&entry.name)?;
        Ok(Blockers::new(self.lease(lease)?, entry.id, folder))
    }
}

#[async_trait]
impl Backend for Zookeeper {
    fn capabilities(&self) -> Capabilities {
        let modes = match self.layout.scheme {
            Scheme::Native => Ok(()),
            Scheme::Curator => Err("with compat=curator, Curator's mutex would not honour it"),
            Scheme::Kazoo => Err("with compat=kazoo, kazoo's lock would not honour it"),
        };
        Capabilities {
            modes,
            detached: Err(NO_DETACHING),
            ..Capabilities::ALL
        }
    }

    async fn connect(&self) -> Result<()> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).open_store().await)
    }

    async fn exists(&self) -> Result<bool> {
        let client = self.admin_client().await?;
        let meta = self.map_error(self.tree(&client).find_meta().await)?;
        if meta.is_none() {
            return Ok(false);
        }
        self.connect().await.map(|()| true)
    }

    async fn close_idle(&self) {
        self.admin.close().await;
    }

    fn forget_connections(&self) {
        locked(&self.leases)
            .values()
            .for_each(|session| session.disconnect());
        self.admin.disconnect();
    }
}

#[async_trait]
impl LeaseStore for Zookeeper {
    /// A session ends in one transaction with all its paths, which must fit `jute.maxbuffer`.
    fn weight(&self, name: &Name) -> usize {
        let folder = self.layout.folder(name).map_or(0, |folder| folder.len());
        folder + self.layout.home.len() + NODE_BYTES
    }

    async fn open_lease(&self, lease: Id, ttl: Duration) -> Result<Duration> {
        if let Ok(session) = self.lease(lease) {
            return Ok(session.lease());
        }
        let session = self.map_error(Session::open(self, ttl).await)?;
        locked(&self.leases).insert(lease, session.clone());
        Ok(session.lease())
    }

    async fn renew(&self, lease: Id, known: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        match self.renew_session(lease, known).await {
            Err(failure) if failure.is_expiry() => Ok(None),
            outcome => self.map_error(outcome).map(Some),
        }
    }

    /// This is tried once. If it fails, the session expires by itself.
    async fn close_lease(&self, lease: Id) -> Result<()> {
        let session = locked(&self.leases).remove(&lease);
        match session {
            Some(session) => self.map_error(session.close(self).await),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl QueueStore for Zookeeper {
    fn batch_limit(&self) -> usize {
        64
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        self.answer_all(batch).await
    }

    /// A watch is set when it is awaited, and fires at once if its node has gone by then.
    fn watch_without_request(&self, entry: &EntryKey, lease: Id) -> Option<Box<dyn Watch>> {
        Some(Box::new(self.blockers(entry, lease).ok()?))
    }

    async fn watch(&self, entry: &EntryKey, lease: Id) -> Result<Box<dyn Watch>> {
        Ok(Box::new(self.map_error(self.blockers(entry, lease))?))
    }
}

#[async_trait]
impl RecordStore for Zookeeper {
    async fn records(&self, prefix: &str) -> Result<Vec<(Name, String)>> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).records(prefix).await)
    }

    async fn items(&self, name: &Name) -> Result<Vec<(Id, String)>> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).items(name).await)
    }

    async fn delete_items(&self, name: &Name, items: &[(Id, String)]) -> Result<()> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).delete_items(name, items).await)
    }
}

#[async_trait]
impl AdminStore for Zookeeper {
    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).list(scope).await)
    }

    /// Each listing makes the ensemble log a write.
    fn observe_interval(&self) -> Duration {
        Duration::from_millis(400)
    }

    async fn revoke(&self, name: &Name, handle: &str) -> Result<bool> {
        let folder = self.layout.folder(name)?;
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).revoke(&folder, handle).await)
    }

    async fn issuer(&self) -> Result<Issuer> {
        let client = self.admin_client().await?;
        Ok(self.map_error(self.tree(&client).meta().await)?.issuer)
    }

    async fn advance(&self, above: Token) -> Result<()> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).advance(above).await)
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let client = self.admin_client().await?;
        self.map_error(self.tree(&client).diagnose().await)
    }
}

impl fmt::Display for Zookeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("strings and integers always serialise")
}
