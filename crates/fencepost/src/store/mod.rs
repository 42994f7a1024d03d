//! Where locks live: [`Store`], which opens one from a URL, and one module per store.

mod absolute_paths;
mod config;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod meta;
#[cfg(feature = "mysql")]
mod mysql;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(test)]
#[cfg(all(feature = "etcd", feature = "zookeeper"))]
mod record_tests;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use fencepost_core::backend::*;
use tokio::runtime::Handle;

pub(crate) use self::open::{Intent, exists, from_url};
#[cfg(any(feature = "etcd", feature = "zookeeper", feature = "redis"))]
use crate::address;
use crate::document::DocumentStore;
use crate::{Error, ErrorKind, Result};

/// Where locks live. Cheap to clone; clones share connections and leases.
///
/// Its background work runs on the tokio runtime that opened it. Calls ride out an outage of up
/// to 10 s, and then fail with [`ErrorKind::Unreachable`]. `Display` names the store and its
/// endpoint, without secrets.
///
/// ```
/// # async fn example() -> fencepost::Result<()> {
/// let store = fencepost::Store::open("sqlite:locks.db").await?;
/// let guard = store.lock("cert").acquire().await?;
/// guard.release().await?;
/// store.flush().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Store {
    locks: fencepost_core::Store,
    url: Arc<str>,
}

impl Store {
    /// Connects to a store, and sets it up if this is its first use.
    ///
    /// | URL | Cargo feature |
    /// |---|---|
    /// | `memory:`, `memory:NAME`, [for tests](crate::document::MemoryStore) | None |
    /// | `sqlite:PATH`, `embedded` | `sqlite` |
    /// | `postgres://…`, as libpq reads it | `postgres` |
    /// | `mysql://USER@HOST/DATABASE`, `mariadb://…` | `mysql` |
    /// | `kubernetes://[NAMESPACE]`, `k8s://…` | `kubernetes` |
    /// | `s3://BUCKET[/PREFIX]` | `s3` |
    /// | `etcd://HOST:PORT,…` | `etcd` |
    /// | `zk://HOST:PORT,…/CHROOT` | `zookeeper` |
    /// | `redis://…`, `rediss://…`, `redis+sentinel://…`, `redis+cluster://…`, `redlock://HOST:PORT,…` | `redis` |
    ///
    /// ```
    /// # async fn example() -> fencepost::Result<()> {
    /// let store = fencepost::Store::open("etcd://10.0.0.1:2379,10.0.0.2:2379").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Set-up is atomic, so dropping the future leaves nothing half made.
    pub async fn open(url: &str) -> Result<Self> {
        Self::open_waiting(url, Some(Duration::ZERO)).await
    }

    /// Like [`open`](Store::open), for a caller that will wait for a lock anyway, and so can wait
    /// for a store that is down.
    ///
    /// It tries for `limit`, or for the usual 10 s if that is longer. With no limit it goes on for
    /// as long as the server says that it is full.
    ///
    /// # Cancel safety
    ///
    /// As for [`open`](Store::open).
    pub async fn open_waiting(url: &str, limit: Option<Duration>) -> Result<Self> {
        let (backend, url) = open::from_url(url, Intent::Use)?;
        WaitLimit::starting_now(limit)
            .retry_until_limit(|| open::connect(&*backend))
            .await?;
        Ok(Self::new(backend, url))
    }

    /// Like [`open`](Store::open), but creates nothing. It fails with [`ErrorKind::NotFound`] if no store is there yet.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn open_existing(url: &str) -> Result<Self> {
        let (backend, url) = open::from_url(url, Intent::Find)?;
        if !open::exists(&*backend).await? {
            let cause = format!("no store is there yet: {backend} has not been created");
            return Err(Error::new(ErrorKind::NotFound, cause));
        }
        Ok(Self::new(backend, url))
    }

    /// Like [`open`](Store::open), for a [store of your own](crate::document). Its
    /// [`url`](Store::url) is empty.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> fencepost::Result<()> {
    /// let store = fencepost::Store::from_documents(fencepost::document::MemoryStore::new()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [`open`](Store::open).
    pub async fn from_documents(documents: impl DocumentStore) -> Result<Self> {
        let backend = crate::document::backend(documents);
        open::connect(&*backend).await?;
        Ok(Self::new(backend, String::new()))
    }

    /// The store that this user or host has named, if any.
    ///
    /// That is `FENCEPOST_STORE`, else `store = "URL"` in `~/.config/fencepost/config.toml`, else
    /// the same in `/etc/fencepost/config.toml`. The URL may hold a password.
    pub fn configured_url() -> Result<Option<String>> {
        config::store_url()
    }

    /// The URL of the embedded store, which serves one user on one host.
    ///
    /// That is `fencepost/locks.db` in `~/.local/state`. The folder is
    /// created if it is missing.
    #[cfg(feature = "sqlite")]
    pub fn embedded_url() -> Result<String> {
        sqlite::embedded_url(Intent::Use)
    }

    /// A URL with which another process reaches this store. It holds any password that was given.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn new(backend: Arc<dyn Backend>, url: String) -> Self {
        Self {
            locks: fencepost_core::Store::new(backend, Arc::new(Handle::current())),
            url: url.into(),
        }
    }
}

impl Deref for Store {
    type Target = fencepost_core::Store;

    fn deref(&self) -> &Self::Target {
        &self.locks
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.locks, f)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.locks, f)
    }
}
