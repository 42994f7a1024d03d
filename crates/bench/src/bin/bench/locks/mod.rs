//! Fencepost, its peers and the floors, behind one interface.

mod etcd;
mod mysql;
mod ours;
pub(crate) mod postgres;
mod redis;
mod sqlite;
mod zookeeper;

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::servers::{Kind, Site};

/// The lease that everyone asks for.
pub(crate) const TTL: Duration = Duration::from_secs(30);

/// One contender for one lock. Both calls return only when the server has answered.
#[async_trait]
pub(crate) trait Contender: Send {
    /// Waits for the lock, and returns the token if there is one.
    async fn acquire(&mut self) -> Result<Option<i64>>;

    async fn release(&mut self) -> Result<()>;
}

/// What one process would have open.
#[async_trait]
pub(crate) trait Client: Send + Sync {
    async fn contender(&self, lock: &str) -> Result<Box<dyn Contender>>;

    async fn close(&self) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum System {
    Fencepost,
    LeaseRow,
    /// On SQLite, with the durability that Fencepost has there.
    UnsyncedRelease,
    Advisory,
    LockRpc,
    ZookeeperClient,
    Curator,
    Rslock,
    /// Not a lock: the two cheapest writes that are as durable as one.
    Floor,
}

impl System {
    /// Fencepost comes first.
    pub(crate) fn on(kind: Kind) -> &'static [Self] {
        use System::*;
        match kind {
            Kind::Sqlite => &[Fencepost, LeaseRow, UnsyncedRelease, Floor],
            Kind::Postgres => &[Fencepost, LeaseRow, Advisory, Floor],
            Kind::Etcd => &[Fencepost, LockRpc, Floor],
            Kind::Zookeeper => &[Fencepost, ZookeeperClient, Curator, Floor],
            Kind::Redis => &[Fencepost, Rslock, Floor],
            Kind::Mysql => &[Fencepost, LeaseRow, Floor],
            Kind::Kubernetes | Kind::S3 => &[Fencepost],
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fencepost => "Fencepost",
            Self::LeaseRow => "lease row",
            Self::UnsyncedRelease => "lease row, unsynced release",
            Self::Advisory => "advisory lock",
            Self::LockRpc => "Lock RPC",
            Self::ZookeeperClient => "zookeeper-client",
            Self::Curator => "Curator",
            Self::Rslock => "rslock",
            Self::Floor => "floor",
        }
    }

    pub(crate) async fn connect(self, site: &Site, ttl: Duration) -> Result<Box<dyn Client>> {
        Ok(match site.kind {
            _ if self == Self::Fencepost => Box::new(ours::Ours::open(&site.url, ttl).await?),
            _ if self == Self::Curator => bail!("Curator runs only in a JVM"),
            Kind::Sqlite => Box::new(sqlite::Sqlite::open(self, site, ttl)?),
            Kind::Postgres => Box::new(postgres::Postgres::new(self, site, ttl)),
            Kind::Etcd => Box::new(etcd::Etcd::connect(self, site, ttl).await?),
            Kind::Zookeeper => Box::new(zookeeper::Zookeeper::connect(self, site, ttl).await?),
            Kind::Redis => Box::new(redis::Redis::new(self, site, ttl)?),
            Kind::Mysql => Box::new(mysql::Mysql::new(self, site, ttl)?),
            Kind::Kubernetes | Kind::S3 => bail!("{} has no peer here", site.kind),
        })
    }
}

/// The pause of a lease row between attempts.
async fn pause_before_polling() {
    tokio::time::sleep(Duration::from_micros(fastrand::u64(..10_000))).await;
}
