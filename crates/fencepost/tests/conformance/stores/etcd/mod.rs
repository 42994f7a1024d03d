//! The etcd store.

mod access;
mod cluster;
mod etcdctl;
mod keys;
pub(super) mod moves;
mod server;
mod versions;

use fencepost::{Finding, Store};
use testkit::etcd::Etcd;
use testkit::{Proxy, unique};

use crate::support::*;

struct EtcdSite<'a> {
    etcd: &'a Etcd,
    /// With a slash at both ends.
    prefix: String,
    options: &'static str,
}

impl<'a> EtcdSite<'a> {
    fn new() -> Self {
        Self::on(Etcd::shared())
    }

    fn on(etcd: &'a Etcd) -> Self {
        Self {
            etcd,
            prefix: format!("/{}/", unique("store")),
            options: "",
        }
    }

    fn beside_etcdctl() -> Self {
        Self {
            options: "?compat=etcdctl",
            ..Self::new()
        }
    }

    fn url_via(&self, port: u16) -> String {
        format!("etcd://127.0.0.1:{port}{}{}", self.prefix, self.options)
    }

    fn key(&self, rest: &str) -> String {
        format!("{}{rest}", self.prefix)
    }
}

impl Site for EtcdSite<'_> {
    fn url(&self) -> String {
        self.url_via(self.etcd.port())
    }

    /// Leases belong to no prefix, so a test on a private server counts them.
    fn leftovers(&self) -> usize {
        let lasting = ["meta", "record\t", "item\t"].map(|start| self.key(start));
        let lasts = |key: &str| lasting.iter().any(|start| key.starts_with(start));
        self.etcd
            .keys(&self.prefix)
            .iter()
            .filter(|key| !lasts(key))
            .count()
    }
}

impl RemoteSite for EtcdSite<'_> {
    fn link(&self) -> Link {
        let proxy = Proxy::to(self.etcd.port());
        Link {
            url: self.url_via(proxy.port()),
            proxies: vec![proxy],
        }
    }

    fn marker(&self, step: Step, lock: &str) -> Vec<u8> {
        match step {
            Step::Add => "added_ms".into(),
            // Method names are compressed, so this goes by the read that confirms a keep-alive.
            Step::Renew => self.key("meta").into(),
            // The framing of a delete, whose key ends in 32 digits.
            Step::Remove => {
                let queue = match self.options.is_empty() {
                    true => self.key(&format!("queue\t{lock}\t")),
                    false => self.key(&format!("{lock}/fencepost-")),
                };
                let length = u8::try_from(queue.len() + 32).unwrap();
                [&[0x1a, length + 2, 0x0a, length], queue.as_bytes()].concat()
            }
        }
    }
}

async fn finding(store: &Store, check: &str) -> Finding {
    let findings = store.examine().await.unwrap();
    findings
        .into_iter()
        .find(|finding| finding.check() == check)
        .unwrap()
}

conforms!(
    EtcdSite::new(),
    #[ignore = "needs etcd"]
    [
        basics,
        cancellation,
        detached,
        holding,
        tokens,
        queue,
        modes,
        once,
        faults,
        revival,
        scale
    ]
);

moves::tests!(EtcdSite::new(), "detached", #[ignore = "needs etcd"]);
super::fast_paths::tests!(EtcdSite::new(), #[ignore = "needs etcd"]);

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_guard_dropped_at_shutdown_is_released() {
    crate::suites::cancellation::a_guard_dropped_at_shutdown_is_released(&EtcdSite::new()).await;
}
