//! The ZooKeeper store.

mod access;
mod batches;
mod compat;
mod ensemble;
mod sessions;
mod stored;

use fencepost::{ErrorKind, Finding, Guard, Severity, Store};
use testkit::zookeeper::Zookeeper;
use testkit::{Proxy, unique};
use zookeeper_client::{self as zk, Client as Driver};

use crate::support::*;

#[derive(Clone)]
struct ZkSite {
    ports: Vec<u16>,
    chroot: String,
    options: &'static str,
}

impl ZkSite {
    fn new() -> Self {
        Self::on([Zookeeper::shared()])
    }

    fn on<'a>(servers: impl IntoIterator<Item = &'a Zookeeper>) -> Self {
        Self {
            ports: servers.into_iter().map(Zookeeper::port).collect(),
            chroot: format!("/tests/{}", unique("store")),
            options: "",
        }
    }

    fn with(self, options: &'static str) -> Self {
        Self { options, ..self }
    }

    /// The same store, reached by other ports.
    fn via(&self, ports: impl IntoIterator<Item = u16>) -> Self {
        Self {
            ports: ports.into_iter().collect(),
            ..self.clone()
        }
    }

    fn hosts(&self) -> String {
        Vec::from_iter(self.ports.iter().map(|port| format!("127.0.0.1:{port}"))).join(",")
    }

    /// A plain client, for which paths start at the chroot.
    async fn driver(&self) -> Driver {
        let connector = Driver::connector().with_session_timeout(SHORT * 15);
        let cluster = self.hosts() + &self.chroot;
        connector.connect(&cluster).await.unwrap()
    }

    /// The paths of all nodes below `top`.
    async fn nodes(&self, top: &str) -> Vec<String> {
        let driver = self.driver().await;
        let (mut found, mut parents) = (Vec::new(), vec![top.to_owned()]);
        while let Some(parent) = parents.pop() {
            let children = match driver.list_children(&parent).await {
                Err(zk::Error::NoNode) => continue,
                children => children.unwrap(),
            };
            for child in children {
                let path = format!("{}/{child}", parent.trim_end_matches('/'));
                found.push(path.clone());
                parents.push(path);
            }
        }
        found
    }
}

impl Site for ZkSite {
    fn url(&self) -> String {
        format!("zk://{}{}{}", self.hosts(), self.chroot, self.options)
    }

    /// With `compat` a name is a path, in which the first slash is optional.
    fn accepts(&self, name: &str) -> bool {
        let is_part = |part| !matches!(part, "" | "." | "..");
        let is_path = name.split('/').all(is_part) && name.chars().all(|c| c < '\u{e000}');
        is_path || !self.options.contains("compat=")
    }

    fn leftovers(&self) -> usize {
        let runtime = tokio::runtime::Builder::new_current_thread;
        let walk = || runtime().build().unwrap().block_on(self.nodes("/"));
        let nodes = std::thread::scope(|scope| scope.spawn(walk).join().unwrap());
        // The buckets stay, and so do other tools' folders.
        let is_leftover = |path: &&String| match path.strip_prefix("/fencepost/locks/") {
            Some(below) => below.contains('/'),
            None => path.starts_with("/fencepost/claims/") || path.contains("/fp-"),
        };
        nodes.iter().filter(is_leftover).count()
    }
}

impl RemoteSite for ZkSite {
    fn link(&self) -> Link {
        let proxies = Vec::from_iter(self.ports.iter().copied().map(Proxy::to));
        let url = self.via(proxies.iter().map(Proxy::port)).url();
        Link { url, proxies }
    }

    fn marker(&self, step: Step, lock: &str) -> Vec<u8> {
        match step {
            Step::Add | Step::Remove => format!("/{lock}/fp-").into(),
            // getEphemerals of the root.
            Step::Renew => b"\0\0\0\x67\0\0\0\x01/".into(),
        }
    }
}

mod native {
    use super::*;

    conforms!(
        ZkSite::new(),
        #[ignore = "needs zookeeper"]
        [
            basics,
            cancellation,
            holding,
            once,
            tokens,
            queue,
            modes,
            faults,
            revival,
            scale
        ]
    );
}

super::fast_paths::tests!(ZkSite::new(), #[ignore = "needs zookeeper"]);

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_detached_grant_is_refused_with_the_reason() {
    let store = open(&ZkSite::new()).await;
    let refused = store.lock("a").acquire_detached(None).await;
    failure(refused, ErrorKind::Unfit, "ends with the session");
    assert_eq!(states(&store, "").await, []);
}

/// What `examine` finds wrong under this check.
async fn problems(site: &ZkSite, check: &str) -> Vec<String> {
    let findings = open(site).await.examine().await.unwrap();
    let findings = Vec::from_iter(findings.iter().filter(|finding| finding.check() == check));
    assert!(!findings.is_empty(), "there is no check {check:?}");
    let is_problem = |finding: &&Finding| finding.severity() != Severity::Ok;
    let problems = findings.into_iter().filter(is_problem);
    problems.map(|finding| finding.detail().into()).collect()
}

/// Returns the rival's guard, once the holder has been told first.
async fn told_before_rival(guard: &Guard, rival: &Store) -> Guard {
    let lock = rival.lock("a").ttl(LONG);
    let mut successor = std::pin::pin!(soon(async {
        loop {
            match lock.acquire().await {
                // Its own side may be electing a leader.
                Err(error) if error.kind() == ErrorKind::Unreachable => {}
                granted => break granted.unwrap(),
            }
        }
    }));
    tokio::select! {
        biased;
        error = guard.lost() => assert_eq!(error.kind(), ErrorKind::Lost),
        _ = &mut successor => panic!("the lock passed on before its holder was told"),
    }
    let successor = successor.await;
    assert!(successor.token() > guard.token());
    successor
}
