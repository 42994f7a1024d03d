//! The requests that the manual states.

use std::time::{Duration, Instant};

use testkit::{Proxy, eventually};

use super::S3Site;
use crate::support::*;

/// The GETs, the PUTs and the DELETEs since the last call.
fn requests(proxy: &Proxy) -> [usize; 3] {
    let sent = proxy.take_requests();
    ["GET /", "PUT /", "DELETE /"].map(|start| sent.matches(start).count())
}

/// Returns the requests over some seconds, and how many seconds those were.
async fn requests_while_idle(proxy: &Proxy) -> ([usize; 3], usize) {
    let began = Instant::now();
    requests(proxy);
    tokio::time::sleep(Duration::from_secs(9)).await;
    (requests(proxy), began.elapsed().as_secs() as usize)
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_grant_and_its_release_take_few_requests() {
    let site = S3Site::new();
    let link = site.link();
    let (store, proxy) = (link.open().await, &link.proxies[0]);
    hold(&store, "a", LONG).await.release().await.unwrap();
    // The least of several, since a sweep may be under way and a slow request is repeated.
    let (mut again, mut new) = (Vec::new(), Vec::new());
    for round in 0..5 {
        for (costs, name) in [
            (&mut again, "a".to_owned()),
            (&mut new, format!("n{round}")),
        ] {
            requests(proxy);
            hold(&store, &name, LONG).await.release().await.unwrap();
            costs.push(requests(proxy));
        }
    }
    assert_eq!(again.iter().min(), Some(&[1, 2, 0]));
    assert_eq!(new.iter().min(), Some(&[2, 2, 0]));
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_holder_writes_four_times_a_lease_however_many_locks_it_holds() {
    let site = S3Site::new();
    let link = site.link();
    let (store, ttl) = (link.open().await, Duration::from_secs(9));
    let mut guards = Vec::new();
    for name in ["a", "b", "c", "d", "e"] {
        guards.push(hold(&store, name, ttl).await);
    }
    // The first renewal comes with a sweep.
    requests_while_idle(&link.proxies[0]).await;
    let ([gets, puts, deletes], seconds) = requests_while_idle(&link.proxies[0]).await;
    assert!(
        (1..=(seconds + 1) * 4 / 9 + 1).contains(&puts),
        "{puts} in {seconds} s"
    );
    // Each renewal reads the lease, and each lock.
    assert!((1..=(puts + 1) * 6).contains(&gets), "{gets} for {puts}");
    assert_eq!(deletes, 0);
}

#[tokio::test]
#[ignore = "needs MinIO"]
async fn a_waiter_comes_to_read_about_twice_a_second() {
    let site = S3Site::new();
    let (link, other) = (site.link(), open(&site).await);
    let _holder = hold(&other, "a", LONG).await;
    let lock = plain(&link.open().await, "a", LONG);
    let _waiter = tokio::spawn(async move { lock.acquire().await });
    eventually("it waits", || async {
        states(&other, "a").await.len() == 2
    })
    .await;
    requests_while_idle(&link.proxies[0]).await;
    let ([gets, puts, deletes], seconds) = requests_while_idle(&link.proxies[0]).await;
    assert!((1..=seconds * 3).contains(&gets), "{gets} in {seconds} s");
    assert_eq!((puts, deletes), (0, 0));
}
