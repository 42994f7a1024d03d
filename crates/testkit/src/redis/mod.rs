//! Throwaway Redis and Valkey servers, alone, as Redlock nodes, under Sentinels or in a cluster.

mod cluster;
mod proxies;
mod sentinel;

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

pub use self::cluster::{Cluster, Migration};
pub use self::proxies::proxies;
pub use self::sentinel::{SERVICE, Service};
use crate::process::{Scratch, Server, find, find_in, output};
use crate::wait_until;

/// Each test gets a database of its own on a shared server.
const DATABASES: u32 = 1024;

/// One server that keeps nothing on disk, so that a restart empties it.
#[derive(Debug)]
pub struct Redis {
    server: Server,
}

impl Redis {
    /// The Redis server of this test binary.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Redis> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    /// The Valkey server of this test binary.
    pub fn shared_valkey() -> &'static Self {
        static SHARED: OnceLock<Redis> = OnceLock::new();
        SHARED.get_or_init(|| Self::start_valkey(""))
    }

    /// The five independent Redlock nodes of this test binary.
    pub fn shared_nodes() -> &'static [Self] {
        static SHARED: OnceLock<[Redis; 5]> = OnceLock::new();
        SHARED.get_or_init(|| std::array::from_fn(|_| Self::start()))
    }

    /// A private server, to freeze, restart or configure.
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// A private server with more lines of `settings`.
    pub fn start_with(settings: &str) -> Self {
        Self::launch(find("redis-server", "redis-server"), settings, &[])
    }

    /// A private Valkey server with more lines of `settings`.
    pub fn start_valkey(settings: &str) -> Self {
        // Where scripts/install-server puts it if Debian has no package.
        let cache = env::var_os("XDG_CACHE_HOME")
            .filter(|cache| !cache.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let folder = cache.map(|cache| cache.join("fencepost/valkey/bin"));
        Self::launch(
            find_in(folder, "valkey-server", "valkey-server"),
            settings,
            &[],
        )
    }

    /// A Sentinel with more lines of `settings`.
    pub fn start_sentinel(settings: &str) -> Self {
        Self::launch(
            find("redis-server", "redis-server"),
            settings,
            &["--sentinel"],
        )
    }

    fn launch(program: PathBuf, settings: &str, arguments: &[&str]) -> Self {
        let prepare = |folder: &Scratch, port| {
            let basics = format!("bind 127.0.0.1\nport {port}\nsave \"\"\ndatabases {DATABASES}");
            let mut command = Command::new(&program);
            command.arg(folder.write("redis.conf", format!("{basics}\n{settings}\n")));
            command.args(arguments);
            command
        };
        Self {
            server: Server::start(Scratch::new("redis"), prepare),
        }
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The process, to freeze, kill or restart.
    pub fn process(&self) -> &Server {
        &self.server
    }

    /// A `redis://` URL of a fresh, empty store.
    pub fn url(&self) -> String {
        url([self.port()], fresh_database())
    }

    fn wait_until_in_sync(&self) {
        wait_until("the replica is in sync", || {
            let info = self.run(0, &["INFO", "replication"]);
            info.contains("master_link_status:up")
        });
    }

    /// Runs one command in a database, and returns what redis-cli printed. Panics on an error.
    #[track_caller]
    pub fn run(&self, database: u32, words: &[&str]) -> String {
        let mut command = Command::new(find("redis-cli", "redis-tools"));
        command.args(["-e", "-h", "127.0.0.1", "-p", &self.port().to_string()]);
        output(command.args(["-n", &database.to_string()]).args(words))
    }
}

/// The number of a database that no other test in this process has, on any server.
pub fn fresh_database() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    assert!(number < DATABASES, "the Redis databases are used up");
    number
}

/// A `redis://` URL for one port on 127.0.0.1, and a `redlock://` URL for more.
pub fn url(ports: impl IntoIterator<Item = u16>, database: u32) -> String {
    let hosts = hosts(ports);
    let scheme = if hosts.contains(',') {
        "redlock"
    } else {
        "redis"
    };
    format!("{scheme}://{hosts}/{database}")
}

/// The part of a URL that lists these ports on 127.0.0.1.
pub fn hosts(ports: impl IntoIterator<Item = u16>) -> String {
    let hosts = ports.into_iter().map(|port| format!("127.0.0.1:{port}"));
    Vec::from_iter(hosts).join(",")
}

/// A `redlock://` URL of a fresh, empty store on [`Redis::shared_nodes`].
pub fn redlock_url() -> String {
    url(
        Redis::shared_nodes().iter().map(Redis::port),
        fresh_database(),
    )
}
