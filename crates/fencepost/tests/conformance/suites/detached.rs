//! Grants that belong to no process.

use std::time::{Duration, Instant};

use fencepost::{Detached, ErrorKind};
use futures_util::future::join_all;
use testkit::eventually;
use tokio::time::sleep;

use crate::support::{LONG, SHORT, Site, failure, hold, open, plain, soon, until_clean};

/// Acquires with a store of its own, which it then closes, and passes the handle on as text.
async fn detach(site: &impl Site, name: &str, ttl: Duration) -> Detached {
    let store = open(site).await;
    let lock = plain(&store, name, ttl).value("pipeline 7");
    let handle = soon(lock.acquire_detached(None)).await.unwrap();
    store.flush().await;
    handle.to_string().parse().unwrap()
}

pub async fn a_detached_grant_outlives_its_process_and_any_other_renews_and_releases_it<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let rival = open(&site).await;
    let handle = detach(&site, "deploy", SHORT * 3).await;
    let began = Instant::now();
    while began.elapsed() < handle.ttl() + SHORT {
        open(&site).await.renew(&handle).await.unwrap();
        let taken = plain(&rival, "deploy", LONG).try_acquire().await;
        failure(taken, ErrorKind::Busy, "deploy");
        sleep(Duration::from_millis(500)).await;
    }
    open(&site).await.release(&handle).await.unwrap();
    let next = plain(&rival, "deploy", LONG).try_acquire().await.unwrap();
    next.release().await.unwrap();
    rival.flush().await;
    until_clean(&site).await;
}

pub async fn an_old_handle_never_touches_a_newer_grant<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let expired = detach(&site, "deploy", SHORT).await;
    let revoked = detach(&site, "deploy", LONG).await;
    store.revoke("deploy").await.unwrap();
    let released = detach(&site, "deploy", LONG).await;
    store.release(&released).await.unwrap();

    let newer = detach(&site, "deploy", LONG).await;
    for old in [expired, revoked, released] {
        failure(store.renew(&old).await, ErrorKind::Lost, "untouched");
        failure(store.release(&old).await, ErrorKind::Lost, "untouched");
    }
    store.release(&newer).await.unwrap();
}

pub async fn a_detached_grant_keeps_its_own_lease_and_value<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    // This one is renewed on the lease on which the short grant waits.
    let neighbour = hold(&store, "neighbour", SHORT * 3).await;
    let short = plain(&store, "short", SHORT * 3);
    let began = Instant::now();
    let _short = short.acquire_detached(None).await.unwrap();
    let long = detach(&site, "long", LONG).await;

    eventually("the short grant has run out", || async {
        other.list("short").await.unwrap().is_empty()
    })
    .await;
    assert!(began.elapsed() >= SHORT * 3);
    let listed = other.list("long").await.unwrap();
    assert_eq!(listed[0].value(), Some("pipeline 7"));
    assert!(listed[0].lease_left().unwrap() > LONG / 2);
    other.release(&long).await.unwrap();
    neighbour.release().await.unwrap();
}

pub async fn the_wait_for_a_detached_grant_is_not_listed_as_holding<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let store = open(&site).await;
    let first = hold(&store, "deploy", LONG).await;
    let release = async {
        sleep(Duration::from_secs(3)).await;
        let released = Instant::now();
        first.release().await.unwrap();
        released
    };
    let (_handle, released) = tokio::join!(detach(&site, "deploy", LONG), release);
    let held = store.list("deploy").await.unwrap()[0].held_for().unwrap();
    // Some stores' clocks count whole seconds.
    assert!(
        held < released.elapsed() + Duration::from_millis(1500),
        "{held:?}"
    );
}

pub async fn of_releases_that_race_one_succeeds<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let stores = join_all((0..4).map(|_| open(&site))).await;
    for _ in 0..3 {
        let handle = detach(&site, "deploy", LONG).await;
        let renew = join_all(stores.iter().map(|store| store.renew(&handle)));
        let release = join_all(stores.iter().map(|store| store.release(&handle)));
        let (_, releases) = tokio::join!(renew, release);
        // Nodes of a Redlock may split between the callers, so that none has a majority.
        let succeeded = releases.iter().filter(|outcome| outcome.is_ok()).count();
        let may_split = site.url().starts_with("redlock:");
        assert!(
            succeeded == 1 || (succeeded == 0 && may_split),
            "{releases:?}"
        );
        failure(stores[0].renew(&handle).await, ErrorKind::Lost, "deploy");
    }
}
