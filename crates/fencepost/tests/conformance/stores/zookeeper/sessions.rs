//! Leases as sessions.

use std::collections::HashMap;
use std::time::Duration;

use fencepost::{ErrorKind, Store};
use futures_util::StreamExt;
use testkit::zookeeper::Zookeeper;
use testkit::{Proxy, eventually};
use tokio::time::sleep;

use super::{ZkSite, problems, told_before_rival};
use crate::suites;
use crate::support::*;

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn the_deadline_follows_a_lease_that_the_server_changes() {
    let server = Zookeeper::start("minSessionTimeout=6000\nmaxSessionTimeout=8000");
    let site = ZkSite::on([&server]);
    let rival = open(&site).await;
    for (asked, real) in [(LONG, 8), (Duration::from_millis(100), 6)] {
        let (link, real) = (site.link(), Duration::from_secs(real));
        let guard = link
            .open()
            .await
            .lock("a")
            .ttl(asked)
            .acquire()
            .await
            .unwrap();
        assert_eq!(guard.ttl(), real);
        assert!((SHORT..=real.mul_f64(0.9)).contains(&guard.remaining()));
        link.each(Proxy::black_hole);
        told_before_rival(&guard, &rival)
            .await
            .release()
            .await
            .unwrap();
    }
    assert_eq!(
        problems(&site, "lease-bounds").await,
        ["leases last from 6s to 8s"]
    );
    assert_eq!(
        problems(&site, "ensemble").await,
        ["the server is standalone"]
    );
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn the_node_of_an_old_session_is_not_adopted() {
    let server = Zookeeper::start("");
    let store = open(&ZkSite::on([&server])).await;
    let lock = store.lock("a").ttl(SHORT * 5);
    let old = lock.acquire().await.unwrap();

    // A restart gives the session a new term, after its holder has given it up.
    server.process().kill();
    soon(old.lost()).await;
    sleep(old.ttl() / 4).await;
    server.process().restart();
    failure(lock.try_acquire().await, ErrorKind::Busy, "busy");
    assert_eq!(store.list("a").await.unwrap()[0].token(), Some(old.token()));

    assert!(soon(lock.acquire()).await.unwrap().token() > old.token());
    assert!(!old.is_held());
}

/// By then the driver's own pause between attempts is longer than a release waits.
#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_long_session_is_resumed_as_soon_as_an_outage_ends() {
    let site = ZkSite::new();
    let link = site.link();
    let guard = hold(&link.open().await, "a", LONG).await;
    link.each(Proxy::cut);
    sleep(Duration::from_secs(15)).await;
    link.each(Proxy::heal);
    guard.release().await.unwrap();
    until_clean(&site).await;
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn many_long_names_spill_onto_more_sessions() {
    let site = ZkSite::new();
    let store = open(&site).await;
    let name = |number| format!("{number:04}{}", "é".repeat(254));
    let take = async |number| hold(&store, &name(number), LONG).await;
    let taking = futures_util::stream::iter(0..700).map(take);
    let _guards: Vec<_> = taking.buffer_unordered(8).collect().await;

    let (driver, mut bytes) = (site.driver().await, HashMap::new());
    for path in site.nodes("/").await {
        let stat = driver.check_stat(&path).await.unwrap().unwrap();
        if stat.ephemeral_owner > 0 {
            *bytes.entry(stat.ephemeral_owner).or_insert(0) += 4 + site.chroot.len() + path.len();
        }
    }
    assert!(bytes.values().sum::<usize>() > 1 << 20, "{bytes:?}");
    assert!(bytes.values().all(|&bytes| bytes <= 512 << 10), "{bytes:?}");
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_server_takes_a_contender_for_each_connection_and_one_more_waits() {
    const CONNECTIONS: usize = 3;
    let server = Zookeeper::start(&format!("maxClientCnxns={CONNECTIONS}"));
    let site = ZkSite::on([&server]);
    let (first, last) = (open(&site).await, open(&site).await);
    last.flush().await;
    let holder = hold(&first, "a", LONG).await;
    let mut waiters = Vec::new();
    for contenders in 2..=CONNECTIONS {
        let store = open(&site).await;
        waiters.push(tokio::spawn(
            async move { drop(hold(&store, "a", LONG).await) },
        ));
        until_listed(&first, "a", contenders).await;
    }
    let last_waiter = tokio::spawn(async move { drop(hold(&last, "a", LONG).await) });
    // The waiter must outlast the retries of this call.
    failure(
        Store::open(&site.url()).await,
        ErrorKind::Unreachable,
        "maxClientCnxns",
    );
    sleep(SHORT).await;
    assert!(!last_waiter.is_finished());
    waiters.push(last_waiter);

    holder.release().await.unwrap();
    first.flush().await;
    for waiter in waiters {
        waiter.await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn closing_the_store_ends_its_sessions() {
    let link = ZkSite::new().link();
    let store = link.open().await;
    hold(&store, "a", LONG).await.release().await.unwrap();
    assert_ne!(link.proxies[0].connections(), 0);
    store.flush().await;
    eventually("no connection is left", || async {
        link.proxies[0].connections() == 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_guard_dropped_at_shutdown_is_released() {
    suites::cancellation::a_guard_dropped_at_shutdown_is_released(&ZkSite::new()).await;
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_waiter_outlives_the_runtime_of_its_store_without_a_panic() {
    let site = ZkSite::new();
    let (observer, client) = (open(&site).await, Client::start(site.url()).await);
    let _holder = hold(&observer, "a", LONG).await;
    let store = client.store.clone();
    let lock = plain(&store, "a", LONG);
    // The session is opened on the client's runtime, and the watch is awaited on this one.
    let waiter = tokio::spawn(async move { lock.acquire().await });
    until_listed(&observer, "a", 2).await;
    sleep(Duration::from_millis(500)).await;
    drop(client);
    failure(
        soon(waiter).await.unwrap(),
        ErrorKind::Unreachable,
        "shut down",
    );
}
