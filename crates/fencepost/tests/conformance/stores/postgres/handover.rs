//! A notification that carries the grant spares the waiter a read, and grants nothing early.

use std::time::Duration;

use fencepost::{Guard, Lock, Store, Token};
use testkit::eventually;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::PostgresSite;
use crate::support::*;

crate::stores::fast_paths::tests!(
    PostgresSite::new(), #[ignore = "needs Postgres"],
    a_long_queue_keeps_its_order_as_waiters_leave_and_holders_are_revoked
    a_first_waiter_that_leaves_during_a_lock_delay_hands_nothing_over
    a_holder_that_records_its_wait_hands_nothing_over
    a_holder_that_shares_the_lock_hands_nothing_over
);

fn lock(store: &Store) -> Lock {
    store.lock("a").ttl(LONG)
}

async fn acquire(lock: Lock) -> Guard {
    lock.acquire().await.unwrap()
}

/// Returns the token of the one waiter, once it listens.
async fn until_listening(site: &PostgresSite, observer: &Store) -> Token {
    until_listed(observer, "a", 2).await;
    let subscribed = "SELECT count(doorbell) FROM fencepost_store.leases l
        JOIN fencepost_store.entries e ON e.lease = l.id
        WHERE token = (SELECT max(token) FROM fencepost_store.entries)";
    eventually("the waiter listens", || async {
        site.database.sql(subscribed) == "1"
    })
    .await;
    observer.list("a").await.unwrap()[1].token().unwrap()
}

/// A holder on the first store, and a waiter on the second with its token.
async fn queue_of_two(
    site: &PostgresSite,
    stores: [&Store; 2],
) -> (Guard, JoinHandle<Guard>, Token) {
    let holder = acquire(lock(stores[0])).await;
    let waiter = tokio::spawn(acquire(lock(stores[1])));
    (holder, waiter, until_listening(site, stores[0]).await)
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_next_holder_sends_nothing_to_learn_of_its_grant() {
    let site = PostgresSite::new();
    let link = site.link();
    let (store, other) = (open(&site).await, link.open().await);
    // A poll may fall in between, so there are several tries.
    let mut sent = Vec::new();
    for _ in 0..5 {
        let (holder, waiter, token) = queue_of_two(&site, [&store, &other]).await;
        let before = link.proxies[0].bytes_sent();
        holder.release().await.unwrap();
        let guard = soon(waiter).await.unwrap();
        sent.push(link.proxies[0].bytes_sent() - before);
        assert_eq!(guard.token(), token);
        assert!(store.is_held(guard.sequencer()).await.unwrap());
        guard.release().await.unwrap();
    }
    assert!(sent.contains(&0), "{sent:?} bytes");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_token_that_the_store_was_advanced_past_is_not_handed_over() {
    let site = PostgresSite::new();
    let (store, other) = (open(&site).await, open(&site).await);
    let (holder, waiter, token) = queue_of_two(&site, [&store, &other]).await;
    store.advance(token).await.unwrap();
    holder.release().await.unwrap();
    assert!(soon(waiter).await.unwrap().token() > token);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_notification_from_another_session_grants_nothing() {
    let site = PostgresSite::new();
    let (store, other) = (open(&site).await, open(&site).await);
    let (holder, waiter, token) = queue_of_two(&site, [&store, &other]).await;
    let notified = site.database.sql(&format!(
        "SELECT count(pg_notify(doorbell, concat_ws(' ', replace(e.id::text, '-', ''), token, issuer, floor)))
         FROM fencepost_store.store, fencepost_store.entries e
         JOIN fencepost_store.leases l ON l.id = e.lease WHERE token = {token}"
    ));
    assert_eq!(notified, "1");
    sleep(SHORT / 2).await;
    assert!(!waiter.is_finished());
    holder.release().await.unwrap();
    assert_eq!(soon(waiter).await.unwrap().token(), token);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_grant_that_ended_while_its_waiter_was_paused_is_not_taken() {
    enum End {
        Revoked,
        RevokedUnheard,
        Expired,
    }
    let ends = [
        (LONG, End::Revoked),
        (LONG, End::RevokedUnheard),
        (SHORT * 2, End::Expired),
    ];
    for (ttl, end) in ends {
        let site = PostgresSite::new();
        let (store, client) = (open(&site).await, Client::start(site.url()).await);
        let holder = acquire(lock(&store)).await;
        let waiter = client.spawn(acquire(lock(&client.store).ttl(ttl)));
        until_listening(&site, &store).await;
        let pause = client.pause().await;
        holder.release().await.unwrap();
        match end {
            End::Revoked => assert_eq!(store.revoke("a").await.unwrap().len(), 1),
            End::RevokedUnheard => {
                site.database.sql("DELETE FROM fencepost_store.entries");
                // Longer than the pause between a waiter's polls.
                sleep(Duration::from_millis(2100)).await;
            }
            End::Expired => {}
        }
        let successor = soon(acquire(lock(&store))).await;

        drop(pause);
        until_listed(&store, "a", 2).await;
        assert!(!waiter.is_finished());
        let token = successor.token();
        successor.release().await.unwrap();
        assert!(soon(waiter).await.unwrap().token() > token);
    }
}
