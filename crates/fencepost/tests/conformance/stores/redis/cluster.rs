//! Locks spread over the primaries of a cluster.

use std::cell::RefCell;

use fencepost::ErrorKind;
use futures_util::future::join_all;
use testkit::redis::{Cluster, hosts, proxies};
use testkit::{Certificates, eventually, free_port, unique};
use tokio::time::sleep;

use super::*;

struct ClusterSite {
    cluster: &'static Cluster,
    /// A cluster has only one database.
    prefix: String,
}

impl ClusterSite {
    fn new() -> Self {
        Self {
            cluster: Cluster::shared(),
            prefix: unique("t") + ":",
        }
    }

    fn keys(&self, node: &Redis) -> usize {
        let pattern = format!("*{}*", self.prefix);
        node.run(0, &["KEYS", &pattern]).lines().count()
    }
}

impl Site for ClusterSite {
    fn url(&self) -> String {
        format!("{}?prefix={}", self.cluster.url(), self.prefix)
    }

    fn leftovers(&self) -> usize {
        self.cluster.nodes.iter().map(|it| self.keys(it)).sum()
    }
}

impl RemoteSite for ClusterSite {
    fn link(&self) -> Link {
        let proxies = proxies(&Vec::from_iter(self.cluster.nodes.iter().map(Redis::port)));
        let hosts = hosts(proxies.iter().map(Proxy::port));
        let url = format!("redis+cluster://{hosts}?prefix={}", self.prefix);
        Link { url, proxies }
    }

    fn marker(&self, step: Step, _: &str) -> Vec<u8> {
        marker(step)
    }
}

conforms!(
    ClusterSite::new(),
    #[ignore = "needs Redis"]
    [basics, cancellation, holding, detached, once, faults]
);

/// A name whose key is on this primary.
fn name_on(cluster: &Cluster, node: usize, start: &str) -> String {
    let is_there = |name: &String| cluster.locate(&format!("lock:{name}")).1 == node;
    (0..100)
        .map(|at| format!("{start}{at}"))
        .find(is_there)
        .unwrap()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn any_name_works_by_any_node_and_has_the_key_that_it_has_on_one_server() {
    let site = ClusterSite::new();
    let store = open(&site).await;
    let odd = [
        "}", "{", "{}", "}{", "{a}", "{a}b", "x{}{a}", "{{a}}", "a}b", "é *[?",
    ];
    let mut names: Vec<_> = odd.map(String::from).into();
    names.extend((0..30).map(|at| format!("n{at}")));
    names.sort();
    let take = async |name: &String| {
        assert!(run_job(&store, name).await && !run_job(&store, name).await);
        let lock = plain(&store, name, LONG).value(name);
        lock.try_acquire().await.unwrap()
    };
    let guards = join_all(names.iter().map(take)).await;
    let mut keys = Vec::new();
    for node in &site.cluster.nodes {
        let own = node.run(0, &["KEYS", &format!("{}*", site.prefix)]);
        assert!(!own.is_empty());
        keys.extend(own.lines().map(|key| key[site.prefix.len()..].to_owned()));

        let url = format!("redis://127.0.0.1:{}/0?prefix={}", node.port(), site.prefix);
        let other = Store::open(&url).await.unwrap();
        let listed = other.list("").await.unwrap();
        assert_eq!(
            Vec::from_iter(listed.iter().map(|it| it.value().unwrap())),
            names
        );
        for name in &names {
            failure(
                plain(&other, name, LONG).try_acquire().await,
                ErrorKind::Busy,
                "busy",
            );
        }
    }
    keys.sort();
    assert_eq!(keys, names);
    assert_eq!(store.list("{a").await.unwrap().len(), 2);
    assert_eq!(severity(&store, "cluster", "all 3").await, Severity::Ok);
    assert_eq!(store.revoke("}").await.unwrap().len(), 1);
    let released = join_all(guards.into_iter().map(|guard| guard.release())).await;
    assert_eq!(released.iter().filter(|it| it.is_err()).count(), 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failover_is_followed_and_loses_only_what_no_replica_had() {
    let cluster = Cluster::start_with_replicas();
    // This URL names only the node that dies.
    let client = Client::start(url([cluster.nodes[0].port()], 0)).await;
    let names = ["kept", "lost", "job"].map(|start| name_on(&cluster, 0, start));
    survives_a_failover(
        &client.store,
        &cluster.nodes[0],
        &cluster.nodes[3..4],
        &names,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn locks_work_at_each_stage_of_a_migration_with_the_documented_rights() {
    let cluster =
        Cluster::start(|| format!("user app on >pw {RIGHTS} {CHANNELS} {CLUSTER_RIGHTS}"));
    let url = cluster.url().replace("://", "://app:pw@");
    let (client, rival) = (
        Client::start(url.clone()).await,
        Store::open(&url).await.unwrap(),
    );
    let store = &client.store;
    assert!(run_job(store, "{s}job").await);
    let held = plain(store, "{s}held", SHORT * 3)
        .value("v")
        .acquire()
        .await
        .unwrap();
    let detached = plain(store, "{s}detached", LONG);
    let detached = detached.acquire_detached(None).await.unwrap();
    let mut early = vec![
        hold(store, "{s}1", LONG).await,
        hold(store, "{s}2", LONG).await,
    ];

    let migration = cluster.begin_migration("{s}");
    let check = async || {
        // Longer than a renewal's interval, and together longer than the lease.
        held.while_held(sleep(held.ttl() / 3)).await.unwrap();
        rival.renew(&detached).await.unwrap();
        for name in ["{s}held", "{s}detached"] {
            failure(
                plain(&rival, name, LONG).try_acquire().await,
                ErrorKind::Busy,
                "busy",
            );
        }
        let new = hold(store, "{s}new", LONG).await;
        failure(
            plain(&rival, "{s}new", LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
        new.release().await.unwrap();
        assert_eq!(states(&rival, "{s}held").await.len(), 1);
        assert!(!run_job(&rival, "{s}job").await);
    };
    check().await;
    early.pop().unwrap().release().await.unwrap();
    // The locks are now apart from their labels and values.
    migration.move_keys("lock:");
    check().await;
    early.pop().unwrap().release().await.unwrap();
    assert!(run_job(&rival, "{s}other-job").await);
    migration.finish();
    check().await;
    check().await;

    assert_eq!(rival.list("{s}held").await.unwrap()[0].value(), Some("v"));
    rival.release(&detached).await.unwrap();
    held.release().await.unwrap();
    assert_eq!(states(&rival, "").await, []);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_frozen_primary_costs_only_its_own_locks() {
    let cluster = Cluster::start(String::new);
    let [doomed, spared, free] =
        [(0, "a"), (1, "b"), (2, "c")].map(|(at, it)| name_on(&cluster, at, it));
    let client = Client::start(cluster.url()).await;
    let (store, ttl) = (&client.store, SHORT * 6);
    let (lost, kept) = tokio::join!(hold(store, &doomed, ttl), hold(store, &spared, ttl));
    cluster.nodes[0].process().freeze();
    let blocked = plain(store, &doomed, LONG);
    let meanwhile = async {
        hold(store, &free, LONG).await.release().await.unwrap();
        lost.lost().await;
        kept.while_held(sleep(ttl / 4)).await.unwrap();
    };
    let (blocked, ()) = soon(async { tokio::join!(blocked.try_acquire(), meanwhile) }).await;
    failure(
        blocked,
        ErrorKind::Unreachable,
        &cluster.nodes[0].port().to_string(),
    );
    kept.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_cluster_that_is_down_a_wrong_password_and_a_database_each_have_their_own_message() {
    let settings = || format!("cluster-enabled yes\ncluster-port {}", free_port());
    let (empty, guarded) = (
        Redis::start_with(&settings()),
        Redis::start_with(&(settings() + "\nrequirepass pw")),
    );
    let url =
        |login, at: &Redis, rest| format!("redis+cluster://{login}127.0.0.1:{}{rest}", at.port());
    for (url, kind, words) in [
        (
            url(":hunter2@", &guarded, ""),
            ErrorKind::Denied,
            "rejected the user name or password",
        ),
        (url("", &guarded, ""), ErrorKind::Denied, "needs a password"),
        (
            url("", &empty, "/2"),
            ErrorKind::InvalidInput,
            "only database 0",
        ),
        (
            super::url([empty.port()], 2),
            ErrorKind::InvalidInput,
            "only database 0",
        ),
        (
            url("", Redis::shared(), ""),
            ErrorKind::Unfit,
            "not part of a cluster",
        ),
        (
            super::url(Cluster::shared().nodes.iter().map(Redis::port), 0),
            ErrorKind::Unfit,
            "redis+cluster://",
        ),
    ] {
        let error = failure(Store::open(&url).await, kind, words);
        assert!(!error.to_string().contains("hunter2"));
    }
    let store = Store::open(&url("", &empty, "")).await.unwrap();
    let lock = plain(&store, "a", LONG);
    let (taken, listed) = tokio::join!(lock.try_acquire(), store.list(""));
    failure(taken, ErrorKind::Unreachable, "cluster is down");
    failure(listed, ErrorKind::Unreachable, "have no primary");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn tls_reaches_every_primary() {
    let (files, ports) = (Certificates::new(&["localhost"]), RefCell::new(Vec::new()));
    let cluster = Cluster::start(|| {
        let port = free_port();
        ports.borrow_mut().push(port);
        format!(
            "{}\ntls-auth-clients no\ntls-cluster yes",
            tls(port, &files)
        )
    });
    let (port, ca) = (ports.borrow()[0], files.ca().display().to_string());
    let store = Store::open(&format!("rediss+cluster://localhost:{port}?cacert={ca}"))
        .await
        .unwrap();
    let names = [0, 1, 2].map(|at| name_on(&cluster, at, "a"));
    let _guards = join_all(names.iter().map(|name| hold(&store, name, LONG))).await;
    eventually("all are listed", || async {
        states(&store, "").await.len() == 3
    })
    .await;
}
