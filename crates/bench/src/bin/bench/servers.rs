//! The servers, each started when it is first needed, with fsync on.

use std::cell::OnceCell;
use std::fmt;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bench::stats::Spread;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use testkit::etcd::Etcd;
use testkit::kubernetes::Kubernetes;
use testkit::mysql::{Flavor, Mysql};
use testkit::process::Scratch;
use testkit::redis::{self, Redis};
use testkit::s3::S3;
use testkit::zookeeper::Zookeeper;
use testkit::{Database, Postgres, Proxy, unique};

/// What [`distant`] adds to a round trip.
pub(crate) const DISTANCE: Duration = Duration::from_millis(2);

const TMPFS_MAGIC: u64 = 0x0102_1994;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Kind {
    Sqlite,
    Postgres,
    Etcd,
    #[value(alias = "zk")]
    Zookeeper,
    Redis,
    Mysql,
    #[value(alias = "k8s")]
    Kubernetes,
    S3,
}

impl Kind {
    pub(crate) fn has_documents(self) -> bool {
        matches!(self, Self::Mysql | Self::Kubernetes | Self::S3)
    }

    /// Whether it is meant for many thousands of locks or waiters.
    pub(crate) fn takes_crowds(self) -> bool {
        !self.has_documents()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "Postgres",
            Self::Etcd => "etcd",
            Self::Zookeeper => "ZooKeeper",
            Self::Redis => "Redis",
            Self::Mysql => "MySQL",
            Self::Kubernetes => "Kubernetes",
            Self::S3 => "S3",
        })
    }
}

/// An empty part of a server, for one entrant alone.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) kind: Kind,
    /// As Fencepost takes it.
    pub(crate) url: String,
    /// `HOST:PORT`, or SQLite's file.
    pub(crate) address: String,
    #[serde(skip)]
    pub(crate) database: Option<Database>,
}

pub(crate) struct Servers {
    pub(crate) folder: Scratch,
    postgres: OnceCell<Postgres>,
    etcd: OnceCell<Etcd>,
    zookeeper: OnceCell<Zookeeper>,
    redis: OnceCell<Redis>,
    mysql: OnceCell<Mysql>,
    kubernetes: OnceCell<Kubernetes>,
    s3: OnceCell<S3>,
}

impl Servers {
    pub(crate) fn new(data: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {}", data.display());
        let data = data.canonicalize().with_context(unusable)?;
        ensure!(
            u64::try_from(rustix::fs::statfs(&data)?.f_type) != Ok(TMPFS_MAGIC),
            "{} is in memory, where fsync costs nothing: give --data a folder on a disk",
            data.display()
        );
        Scratch::keep_in(&data);
        Ok(Self {
            folder: Scratch::new("bench"),
            postgres: OnceCell::new(),
            etcd: OnceCell::new(),
            zookeeper: OnceCell::new(),
            redis: OnceCell::new(),
            mysql: OnceCell::new(),
            kubernetes: OnceCell::new(),
            s3: OnceCell::new(),
        })
    }

    // The settings put back the servers' defaults, where the tests have cheaper ones.
    fn postgres(&self) -> &Postgres {
        let start = || Postgres::start_with("shared_buffers = 128MB");
        self.postgres.get_or_init(start)
    }

    fn zookeeper(&self) -> &Zookeeper {
        let start = || Zookeeper::start("forceSync=yes\npreAllocSize=65536");
        self.zookeeper.get_or_init(start)
    }

    fn mysql(&self) -> &Mysql {
        let start = || Mysql::start(Flavor::Mysql, &["--innodb-redo-log-capacity=100M"]);
        self.mysql.get_or_init(start)
    }

    fn kubernetes(&self) -> &Kubernetes {
        self.kubernetes.get_or_init(Kubernetes::start)
    }

    fn s3(&self) -> &S3 {
        self.s3.get_or_init(S3::start)
    }

    /// SQLite has none.
    pub(crate) fn port(&self, kind: Kind) -> Option<u16> {
        match kind {
            Kind::Sqlite => None,
            Kind::Postgres => Some(self.postgres().port()),
            Kind::Etcd => Some(self.etcd.get_or_init(Etcd::start).port()),
            Kind::Zookeeper => Some(self.zookeeper().port()),
            Kind::Redis => Some(self.redis.get_or_init(Redis::start).port()),
            Kind::Mysql => Some(self.mysql().port()),
            Kind::Kubernetes => Some(self.kubernetes().port()),
            Kind::S3 => Some(self.s3().port()),
        }
    }

    pub(crate) fn site(&self, kind: Kind, via: Option<&Proxy>) -> Site {
        let port = via.map(Proxy::port).or(self.port(kind)).unwrap_or(0);
        let (mut address, mut database) = (format!("127.0.0.1:{port}"), None);
        let name = unique("store");
        let url = match kind {
            Kind::Sqlite => {
                address = format!("{}/{name}.db", self.folder.path().display());
                format!("sqlite:{address}")
            }
            Kind::Postgres => database.insert(self.postgres().database()).url_via(port),
            Kind::Etcd => format!("etcd://{address}/{name}"),
            Kind::Zookeeper => format!("zk://{address}/{name}"),
            Kind::Redis => redis::url([port], redis::fresh_database()),
            Kind::Mysql => self.mysql().database().url_via(port),
            Kind::Kubernetes => {
                let cluster = self.kubernetes();
                cluster.url_at(&format!("https://{address}"), &cluster.namespace())
            }
            Kind::S3 => self.s3().url_via(port, &name),
        };
        Site {
            kind,
            url,
            address,
            database,
        }
    }
}

/// A proxy that puts `port` at a distance.
pub(crate) fn distant(port: u16) -> Proxy {
    let proxy = Proxy::to(port);
    proxy.delay_replies(DISTANCE);
    proxy
}

/// The milliseconds that an echo really takes through [`distant`]. A second request is sent while
/// the first is under way, so that a proxy that broke pipelining would show.
pub(crate) fn distant_round_trip() -> Result<Spread> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let proxy = distant(listener.local_addr()?.port());
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port()))?;
    let (mut server, _) = listener.accept()?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut echo = || -> Result<f64> {
        let mut sent = Instant::now();
        for _ in 0..2 {
            sent = Instant::now();
            client.write_all(b".")?;
            server.read_exact(&mut [0])?;
            server.write_all(b".")?;
        }
        client.read_exact(&mut [0; 2])?;
        Ok(sent.elapsed().as_secs_f64() * 1e3)
    };
    let times: Result<Vec<_>> = (0..100).map(|_| echo()).collect();
    Ok(Spread::of(times?))
}
