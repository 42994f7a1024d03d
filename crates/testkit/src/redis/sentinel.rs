//! Redis servers that three Sentinels watch.

use std::sync::OnceLock;

use super::{Redis, hosts};
use crate::wait_until;

/// The name under which the Sentinels know their servers.
pub const SERVICE: &str = "locks";

/// A primary, its replicas and three Sentinels.
#[derive(Debug)]
pub struct Service {
    /// The first primary, then its replicas.
    pub servers: Vec<Redis>,
    /// Two of them are enough to fail over.
    pub sentinels: [Redis; 3],
}

impl Service {
    /// The service of this test binary. It has no replicas.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Service> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(0))
    }

    /// A private service that fails over within seconds.
    pub fn start(replicas: usize) -> Self {
        let mut servers = vec![Redis::start_with("repl-diskless-sync-delay 0")];
        let port = servers[0].port();
        let follow = format!("repl-diskless-sync-delay 0\nreplicaof 127.0.0.1 {port}");
        servers.extend((0..replicas).map(|_| Redis::start_with(&follow)));
        servers[1..].iter().for_each(Redis::wait_until_in_sync);
        let settings = format!(
            "sentinel monitor {SERVICE} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {SERVICE} 3000\n\
             sentinel failover-timeout {SERVICE} 5000"
        );
        let sentinels = [(); 3].map(|()| Redis::start_sentinel(&settings));
        for sentinel in sentinels.iter().filter(|_| replicas > 0) {
            wait_until("the Sentinel knows all others", || {
                let known = format!("slaves={replicas},sentinels=3");
                sentinel.run(0, &["INFO", "sentinel"]).contains(&known)
            });
        }
        Self { servers, sentinels }
    }

    /// A `redis+sentinel://` URL of one database.
    pub fn url(&self, database: u32) -> String {
        let hosts = hosts(self.sentinels.iter().map(Redis::port));
        format!("redis+sentinel://{hosts}/{SERVICE}/{database}")
    }
}
