//! The Kubernetes store.

mod access;

use fencepost::{ErrorKind, Store};
use serde_json::{Value, json};
use testkit::kubernetes::Kubernetes;
use testkit::process::output;
use testkit::{Proxy, eventually};

use super::documents::{marker, refused};
use crate::support::*;

struct KubernetesSite {
    cluster: &'static Kubernetes,
    namespace: String,
}

impl KubernetesSite {
    fn new() -> Self {
        let cluster = Kubernetes::shared();
        let namespace = cluster.namespace();
        Self { cluster, namespace }
    }

    fn leases(&self) -> Vec<Value> {
        let list = self
            .cluster
            .request("GET", &Kubernetes::leases(&self.namespace), "");
        let mut list: Value = serde_json::from_str(&list).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }
}

impl Site for KubernetesSite {
    fn url(&self) -> String {
        self.cluster.url(&self.namespace)
    }

    fn leftovers(&self) -> usize {
        let leases = self.leases();
        let names = leases
            .iter()
            .filter_map(|lease| lease["metadata"]["name"].as_str());
        names.filter(|name| name.starts_with("fencepost-l")).count()
    }
}

impl RemoteSite for KubernetesSite {
    fn link(&self) -> Link {
        let proxy = Proxy::to(self.cluster.plain_port());
        let server = format!("http://127.0.0.1:{}", proxy.port());
        Link {
            url: self.cluster.url_at(&server, &self.namespace),
            proxies: vec![proxy],
        }
    }

    fn marker(&self, step: Step, lock: &str) -> Vec<u8> {
        marker(step, lock).replace('"', "\\\"").into()
    }
}

super::documents::quick_cases!({#[ignore = "needs Kubernetes"]} KubernetesSite::new());

/// Named so that only the release check runs it.
mod second_server {
    use super::*;

    conforms!(
        KubernetesSite::new(),
        #[ignore = "needs Kubernetes"]
        [
            basics,
            cancellation,
            detached,
            holding,
            once,
            tokens,
            queue,
            modes,
            faults,
            revival
        ]
    );

    #[tokio::test]
    #[ignore = "needs Kubernetes"]
    async fn a_listing_goes_past_one_page() {
        crate::stores::documents::all_are_listed(&KubernetesSite::new(), 205).await;
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_guard_dropped_at_shutdown_is_released() {
    let site = KubernetesSite::new();
    crate::suites::cancellation::a_guard_dropped_at_shutdown_is_released(&site).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn kubectl_shows_who_holds() {
    let site = KubernetesSite::new();
    let store = open(&site).await;
    let guard = hold(&store, "Cert:é/a", LONG).await;
    let holder = &store.list("").await.unwrap()[0];
    let line = format!(
        "{}:{} holds Cert:é/a",
        holder.host().unwrap(),
        std::process::id()
    );
    let table = || {
        output(
            site.cluster
                .kubectl()
                .args(["get", "leases", "-n", &site.namespace]),
        )
    };
    assert!(table().contains(&line), "{}", table());
    guard.release().await.unwrap();
    assert!(!table().contains("holds"), "{}", table());
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_waiter_watches_and_the_watch_tells_it_of_a_release() {
    let site = KubernetesSite::new();
    let (link, holder) = (site.link(), hold(&open(&site).await, "a", LONG).await);
    let (proxy, lock) = (&link.proxies[0], plain(&link.open().await, "a", LONG));
    proxy.take_requests();
    let waiter = tokio::spawn(async move { lock.acquire().await });
    let watches = || async { proxy.take_requests().contains("watch=true") };
    eventually("the waiter watches", watches).await;

    // The poll behind the watch is slow, and one that stood in for it would not be.
    tokio::time::sleep(SHORT * 2).await;
    let requests = proxy.take_requests();
    assert!(requests.matches("HTTP/1.1").count() <= 3, "{requests}");
    holder.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().unwrap().is_held());
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn a_lease_that_is_not_its_own_is_never_touched() {
    let (model, site) = (KubernetesSite::new(), KubernetesSite::new());
    let _held = hold(&open(&model).await, "once", LONG).await;
    let leases = model.leases();
    let mut names = leases
        .iter()
        .filter_map(|lease| lease["metadata"]["name"].as_str());
    let taken = names
        .find(|name| name.starts_with("fencepost-lock-"))
        .unwrap();
    let stale = format!("fencepost-lease-{}", "0".repeat(32));
    for (name, group) in [(taken, "lock"), ("scheduler", "lock"), (&stale, "lease")] {
        let lease = json!({
            "metadata": { "name": name, "labels": { "fencepost/group": group } },
            "spec": { "holderIdentity": "another program", "leaseDurationSeconds": 1 },
        });
        let path = Kubernetes::leases(&site.namespace);
        site.cluster.request("POST", &path, &lease.to_string());
    }
    let before = site.leases();

    refused(&site.url(), ErrorKind::Unfit, "is not Fencepost's").await;
    let store = Store::open(&site.url()).await.unwrap();
    hold(&store, "scheduler", LONG)
        .await
        .release()
        .await
        .unwrap();
    assert_eq!(states(&store, "").await, []);
    store.flush().await;
    let after = site.leases();
    assert!(
        before.iter().all(|lease| after.contains(lease)),
        "{after:#?}"
    );
}
