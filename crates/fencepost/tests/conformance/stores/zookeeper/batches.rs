//! Uncontended requests share one transaction. Other clients must still see each entry as usual.

use fencepost::ErrorKind;
use futures_util::future::join_all;
use testkit::zookeeper::Zookeeper;
use zookeeper_client::{Acls, CreateMode};

use super::ZkSite;
use crate::stores::fast_paths;
use crate::support::*;

/// The server numbers each transaction, also one that fails, so tokens count them.
#[tokio::test]
#[ignore = "needs zookeeper"]
async fn free_locks_are_taken_in_one_transaction_and_released_in_one() {
    let server = Zookeeper::start("");
    let store = open(&ZkSite::on([&server])).await;
    let locks = Vec::from_iter((0..20).map(|number| store.lock(&format!("{number}")).ttl(LONG)));
    let cycle = async || {
        let guards = join_all(locks.iter().map(async |lock| lock.acquire().await.unwrap())).await;
        let tokens = Vec::from_iter(guards.iter().map(|guard| guard.token().get()));
        join_all(
            guards
                .into_iter()
                .map(async |guard| guard.release().await.unwrap()),
        )
        .await;
        tokens
    };
    // The first makes the buckets.
    cycle().await;
    let first = cycle().await[0];
    assert_eq!(cycle().await, [first + 2; 20]);
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_revoked_entry_that_is_made_again_is_not_the_old_grant() {
    let site = ZkSite::new();
    let (store, driver) = (open(&site).await, site.driver().await);
    // The first lock of a bucket has a claim, which outlasts its entry.
    let guard = store.lock("a").ttl(LONG).acquire().await.unwrap();
    let entry = site.nodes("/fencepost/locks/ed/a").await.remove(0);
    let (data, _) = driver.get_data(&entry).await.unwrap();
    assert!(store.is_held(guard.sequencer()).await.unwrap());

    driver.delete(&entry, None).await.unwrap();
    let mode = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
    driver.create(&entry, &data, &mode).await.unwrap();
    assert!(!store.is_held(guard.sequencer()).await.unwrap());
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_first_entry_whose_reply_was_lost_gets_a_claim_against_late_repeats() {
    let site = ZkSite::new();
    let (link, direct) = (site.link(), open(&site).await);
    // Makes the bucket.
    hold(&direct, "a", LONG).await.release().await.unwrap();
    let store = link.open().await;
    link.each(|proxy| proxy.drop_reply_to(site.marker(Step::Add, "a")));
    let guard = store.lock("a").ttl(LONG).acquire().await.unwrap();
    assert!(link.faults_fired() > 0);
    assert_eq!(site.nodes("/fencepost/claims").await.len(), 1);
    assert!(direct.is_held(guard.sequencer()).await.unwrap());

    guard.release().await.unwrap();
    assert!(site.nodes("/fencepost/claims").await.is_empty());
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_store_without_its_seal_is_damaged() {
    let site = ZkSite::new();
    let (store, driver) = (open(&site).await, site.driver().await);
    let seal = format!("/fencepost/seal-{}-0-0", store.issuer().await.unwrap());
    driver.delete(&seal, None).await.unwrap();
    failure(store.lock("a").acquire().await, ErrorKind::Unfit, &seal);
    let advanced = store.advance(1.try_into().unwrap()).await;
    failure(advanced, ErrorKind::Unfit, &seal);
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_waiter_whose_node_has_gone_is_not_granted_on_it() {
    let site = ZkSite::new();
    let delete = async || {
        let nodes = site.nodes("/fencepost/locks").await;
        let last = nodes.iter().find(|path| path.ends_with("-lock-0000000001"));
        site.driver()
            .await
            .delete(last.unwrap(), None)
            .await
            .unwrap();
    };
    fast_paths::a_waiter_whose_entry_has_gone_is_not_granted_on_it(&site, delete).await;
}
