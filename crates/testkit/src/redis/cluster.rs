//! A Redis Cluster of three primaries.

use std::sync::OnceLock;

use super::{Redis, hosts};
use crate::{free_port, wait_until};

const SLOTS: [[&str; 2]; 3] = [["0", "5000"], ["5001", "11000"], ["11001", "16383"]];

/// Three primaries that share the slots.
#[derive(Debug)]
pub struct Cluster {
    /// The first primaries, then the replica of each if they have any.
    pub nodes: Vec<Redis>,
}

impl Cluster {
    /// The cluster of this test binary. It has no replicas.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(String::new))
    }

    /// A private cluster with no replicas, and more lines of `settings` for each node.
    pub fn start(settings: impl Fn() -> String) -> Self {
        Self::launch(3, || format!("cluster-node-timeout 60000\n{}", settings()))
    }

    /// A private cluster that fails over within seconds.
    pub fn start_with_replicas() -> Self {
        let settings = "cluster-node-timeout 3000\ncluster-replica-validity-factor 0\n\
                        repl-diskless-sync-delay 0";
        let cluster = Self::launch(6, || settings.into());
        let (primaries, replicas) = cluster.nodes.split_at(3);
        for (primary, replica) in primaries.iter().zip(replicas) {
            replica.run(0, &["CLUSTER", "REPLICATE", &id(primary)]);
        }
        replicas.iter().for_each(Redis::wait_until_in_sync);
        cluster.wait_for_all("all know the replicas", "NODES", |nodes| {
            nodes.matches("slave").count() == 3
        });
        cluster
    }

    fn launch(count: usize, settings: impl Fn() -> String) -> Self {
        let start = |_| {
            let bus = free_port();
            let basics = format!("cluster-enabled yes\ncluster-port {bus}");
            (Redis::start_with(&format!("{basics}\n{}", settings())), bus)
        };
        let (nodes, buses): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
        for (at, node) in nodes.iter().enumerate() {
            node.run(0, &["CLUSTER", "SET-CONFIG-EPOCH", &(at + 1).to_string()]);
            if let Some([first, last]) = SLOTS.get(at) {
                node.run(0, &["CLUSTER", "ADDSLOTSRANGE", first, last]);
            }
            for (other, bus) in nodes[..at].iter().zip(&buses) {
                let [port, bus] = [other.port(), *bus].map(|port| port.to_string());
                node.run(0, &["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
            }
        }
        let cluster = Self { nodes };
        cluster.wait_for_all("all have met", "NODES", |nodes| {
            nodes.lines().count() == count && !nodes.contains("handshake")
        });
        cluster.wait_for_all("the cluster is up", "INFO", |info| {
            info.contains("cluster_state:ok")
        });
        cluster
    }

    fn wait_for_all(&self, what: &str, subcommand: &str, accept: impl Fn(&str) -> bool) {
        for node in &self.nodes {
            wait_until(what, || accept(&node.run(0, &["CLUSTER", subcommand])));
        }
    }

    /// A `redis+cluster://` URL with the first three nodes.
    pub fn url(&self) -> String {
        let ports = self.nodes[..3].iter().map(Redis::port);
        format!("redis+cluster://{}", hosts(ports))
    }

    /// The slot of `key`, and the position of the node that had that slot at first.
    pub fn locate(&self, key: &str) -> (String, usize) {
        let slot = self.nodes[0].run(0, &["CLUSTER", "KEYSLOT", key]);
        let number = |text: &str| text.parse::<u16>().expect("a slot is a number");
        let has_it = |[_, last]: &[&str; 2]| number(&slot) <= number(last);
        let at = SLOTS
            .iter()
            .position(has_it)
            .expect("all slots are assigned");
        (slot, at)
    }

    /// Starts to move the slot of `key` to the next primary.
    pub fn begin_migration(&self, key: &str) -> Migration<'_> {
        let (slot, at) = self.locate(key);
        let (source, target) = (&self.nodes[at], &self.nodes[(at + 1) % 3]);
        target.run(0, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(source)]);
        source.run(0, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(target)]);
        Migration {
            slot,
            source,
            target,
        }
    }
}

/// A slot on its way from one primary to another.
#[derive(Debug)]
pub struct Migration<'a> {
    slot: String,
    source: &'a Redis,
    target: &'a Redis,
}

impl Migration<'_> {
    /// Moves the keys that start with `start`. Like `redis-cli`, it fails if the target has one.
    pub fn move_keys(&self, start: &str) {
        let keys = ["CLUSTER", "GETKEYSINSLOT", &self.slot, "1000"];
        let (keys, port) = (self.source.run(0, &keys), self.target.port().to_string());
        for key in keys.lines().filter(|key| key.starts_with(start)) {
            (self.source).run(0, &["MIGRATE", "127.0.0.1", &port, key, "0", "60000"]);
        }
    }

    /// Moves the other keys, and gives the slot to the target.
    pub fn finish(self) {
        self.move_keys("");
        let owner = id(self.target);
        for node in [self.target, self.source] {
            node.run(0, &["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]);
        }
    }
}

fn id(node: &Redis) -> String {
    node.run(0, &["CLUSTER", "MYID"])
}
