//! Moving a grant to a lease of its own, across a network that loses and delays. Postgres runs these
//! cases too.

use std::time::Duration;

use fencepost::{ContenderState, ErrorKind, Lock, Store};
use testkit::{Proxy, eventually};

use crate::support::*;

/// `$marker` is in the request that moves an entry, and in none before it.
macro_rules! tests {
    ($site:expr, $marker:expr, #[$ignore:meta]) => {
        $crate::stores::etcd::moves::tests!(
            $site, $marker, #[$ignore],
            a_move_whose_reply_is_lost_is_found_again
            a_late_move_spares_the_next_grant
            a_late_move_does_not_undo_a_revocation
            a_moved_grant_keeps_its_lock_delay_until_it_is_released
        );
    };
    ($site:expr, $marker:expr, #[$ignore:meta], $($case:ident)+) => {$(
        #[tokio::test]
        #[$ignore]
        async fn $case() {
            $crate::stores::etcd::moves::$case(&$site, $marker).await;
        }
    )+};
}
pub(crate) use tests;

/// The lease on which a detached grant waits, and which the process's other grants share.
const WAITING: Duration = Duration::from_secs(30);

/// The lock has been used on the same lease, so that etcd reuses its key.
async fn used_lock(store: &Store) -> Lock {
    hold(store, "a", WAITING).await.release().await.unwrap();
    store.lock("a").ttl(LONG)
}

pub async fn a_move_whose_reply_is_lost_is_found_again(site: &impl RemoteSite, marker: &str) {
    let (link, other) = (site.link(), open(site).await);
    let store = link.open().await;
    let lock = used_lock(&store).await;
    link.each(|proxy| proxy.drop_reply_to(marker));
    let handle = soon(lock.acquire_detached(None)).await.unwrap();
    assert_eq!(link.faults_fired(), 1);

    // This one must not get the detached grant's key.
    let waiter = tokio::spawn(async move { lock.ttl(WAITING).acquire().await });
    until_listed(&other, "a", 2).await;
    other.renew(&handle).await.unwrap();
    let holder = other.list("a").await.unwrap().remove(0);
    assert!(holder.lease_left().unwrap() > LONG / 2);
    other.release(&handle).await.unwrap();
    let next = soon(waiter).await.unwrap().unwrap();
    assert!(Some(next.token()) > holder.token());
    next.release().await.unwrap();
}

pub async fn a_late_move_spares_the_next_grant(site: &impl RemoteSite, marker: &str) {
    let (link, other) = (site.link(), open(site).await);
    let store = link.open().await;
    let lock = used_lock(&store).await;
    link.each(|proxy| proxy.hold_request(marker));
    let handle = soon(lock.acquire_detached(None)).await.unwrap();
    // Unlike a release, this leaves the grant's lease open for the late request.
    other.revoke("a").await.unwrap();
    let next = hold(&store, "a", WAITING).await;

    link.deliver_held().await;
    failure(other.renew(&handle).await, ErrorKind::Lost, "untouched");
    assert_eq!(states(&other, "").await, [ContenderState::Holding]);
    next.release().await.unwrap();
}

pub async fn a_late_move_does_not_undo_a_revocation(site: &impl RemoteSite, marker: &str) {
    let (link, other) = (site.link(), open(site).await);
    let client = Client::start(link.url.clone()).await;
    link.each(|proxy| proxy.hold_request(marker));
    let lock = client.store.lock("a").ttl(LONG);
    let detaching = client.spawn(async move { lock.acquire_detached(None).await });
    eventually("the move is kept back", || async {
        link.faults_fired() > 0
    })
    .await;

    let pause = client.pause().await;
    assert_eq!(other.revoke("a").await.unwrap().len(), 1);
    link.each(Proxy::release_held);
    drop(pause);
    failure(soon(detaching).await.unwrap(), ErrorKind::Lost, "revoked");
    assert_eq!(states(&other, "").await, []);
}

pub async fn a_moved_grant_keeps_its_lock_delay_until_it_is_released(
    site: &impl RemoteSite,
    marker: &str,
) {
    let (link, other) = (site.link(), open(site).await);
    let lock = used_lock(&link.open().await).await.lock_delay(SHORT * 30);
    link.each(|proxy| proxy.drop_reply_to(marker));
    let released = soon(lock.acquire_detached(None)).await.unwrap();
    other.release(&released).await.unwrap();
    assert_eq!(states(&other, "").await, []);

    let revoked = soon(lock.acquire_detached(None)).await.unwrap();
    other.revoke("a").await.unwrap();
    failure(other.release(&revoked).await, ErrorKind::Lost, "untouched");
    assert_eq!(states(&other, "").await, [ContenderState::Delaying]);
}
