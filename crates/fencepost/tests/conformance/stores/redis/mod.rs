//! The Redis stores: one server, Redlock, Sentinel and Cluster.
//!
//! Killing a server or running redis-cli blocks the test's thread, so a holder that must go on
//! renewing meanwhile is a `Client`.

mod access;
mod cluster;
mod failover;
mod many;
mod outages;
mod redis_py;
mod redlock;
mod sentinel;
mod single;
mod turns;

use fencepost::{Severity, Store};
use testkit::redis::{Redis, fresh_database, url};
use testkit::{Certificates, Proxy};

use self::failover::{run_job, survives_a_failover};
use crate::support::*;

/// As in docs/stores/redis.md.
const RIGHTS: &str = "~lock:* ~_fencepost:* +eval +get +mget +set +del +pexpire +pttl +hkeys +scan +select \
     +hget +hset +hdel +hscan";
const CHANNELS: &str = "&_fencepost:* +publish +subscribe +unsubscribe";
const CLUSTER_RIGHTS: &str = "+cluster|slots +asking";

struct RedisSite<'a> {
    nodes: &'a [Redis],
    database: u32,
    options: &'static str,
}

impl<'a> RedisSite<'a> {
    fn new(nodes: &'a [Redis]) -> Self {
        Self {
            nodes,
            database: fresh_database(),
            options: "",
        }
    }

    fn on(server: &'a Redis) -> Self {
        Self::new(std::slice::from_ref(server))
    }

    fn for_redis_py(self) -> Self {
        Self {
            options: "?compat=redis-py",
            ..self
        }
    }

    /// Runs a command on one node.
    #[track_caller]
    fn run(&self, node: usize, words: &[&str]) -> String {
        self.nodes[node].run(self.database, words)
    }

    fn url_via(&self, ports: impl IntoIterator<Item = u16>) -> String {
        url(ports, self.database) + self.options
    }
}

impl Site for RedisSite<'_> {
    fn url(&self) -> String {
        self.url_via(self.nodes.iter().map(Redis::port))
    }

    fn leftovers(&self) -> usize {
        // A revocation's marker is meant to outlast the grant, and expires by itself.
        let is_leftover = |key: &&str| !key.starts_with("_fencepost:revoked:");
        let keys = |node| {
            self.run(node, &["KEYS", "*"])
                .lines()
                .filter(is_leftover)
                .count()
        };
        (0..self.nodes.len()).map(keys).sum()
    }
}

impl RemoteSite for RedisSite<'_> {
    fn link(&self) -> Link {
        let proxies: Vec<_> = self
            .nodes
            .iter()
            .map(|node| Proxy::to(node.port()))
            .collect();
        Link {
            url: self.url_via(proxies.iter().map(Proxy::port)),
            proxies,
        }
    }

    fn marker(&self, step: Step, _: &str) -> Vec<u8> {
        marker(step)
    }
}

fn marker(step: Step) -> Vec<u8> {
    match step {
        Step::Add => "-- take".into(),
        Step::Renew => "-- renew".into(),
        Step::Remove => "-- release".into(),
    }
}

fn tls(port: u16, files: &Certificates) -> String {
    let [ca, cert, key] = [files.ca(), files.server_cert(), files.server_key()]
        .map(|path| path.display().to_string());
    format!("tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {cert}\ntls-key-file {key}")
}

/// Of the first finding of this check, whose detail must have `words`.
async fn severity(store: &Store, check: &str, words: &str) -> Severity {
    let findings = store.examine().await.unwrap();
    let finding = findings
        .iter()
        .find(|finding| finding.check() == check)
        .unwrap();
    assert!(finding.detail().contains(words), "{finding:?}");
    finding.severity()
}

conforms!(
    RedisSite::on(Redis::shared()),
    #[ignore = "needs Redis"]
    [basics, cancellation, holding, detached, once, faults, scale]
);

mod valkey {
    use super::*;

    conforms!(
        RedisSite::on(Redis::shared_valkey()),
        #[ignore = "needs Valkey"]
        [basics, cancellation, holding, detached, once, faults]
    );
}
