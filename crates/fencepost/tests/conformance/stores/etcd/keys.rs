//! A key that was released goes to the next entry of its lock.

use std::time::{Duration, Instant};

use fencepost::ErrorKind;

use super::*;
use crate::stores::fast_paths;

impl EtcdSite<'_> {
    fn queue(&self) -> Vec<String> {
        self.etcd.keys(&self.key("queue\ta\t"))
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn grants_that_share_a_key_are_told_apart() {
    let site = EtcdSite::new();
    let (store, other) = (open(&site).await, open(&site).await);
    let (lock, mut earlier, mut keys) = (store.lock("a").ttl(LONG), Vec::new(), Vec::new());
    for _ in 0..3 {
        let guard = lock.acquire().await.unwrap();
        keys.extend(site.queue());
        for asker in [&store, &other] {
            assert!(asker.is_held(guard.sequencer()).await.unwrap());
            for sequencer in &earlier {
                assert!(!asker.is_held(sequencer).await.unwrap());
            }
        }
        earlier.push(guard.sequencer().clone());
        guard.release().await.unwrap();
    }
    assert_eq!(keys, [&*keys[0]; 3]);
    assert!(earlier.is_sorted_by(|a, b| a.token() < b.token()));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_grant_on_a_used_key_is_renewed_revoked_and_delayed_like_any() {
    let site = EtcdSite::new();
    let store = open(&site).await;
    let (ttl, delay) = (SHORT * 3, Duration::from_secs(3));
    let _keeps_the_lease = hold(&store, "other", ttl).await;
    let lock = store.lock("a").ttl(ttl).lock_delay(delay);
    // A renewal that falls in between can keep the key from being used again.
    let (guard, key) = soon(async {
        loop {
            let earlier = lock.acquire().await.unwrap();
            let key = site.queue();
            earlier.release().await.unwrap();
            let guard = lock.acquire().await.unwrap();
            if site.queue() == key {
                return (guard, key);
            }
        }
    })
    .await;
    guard.while_held(tokio::time::sleep(ttl)).await.unwrap();

    let revoked = Instant::now();
    store.revoke("a").await.unwrap();
    assert!(soon(guard.lost()).await.to_string().contains("revoked"));
    drop(guard);
    let _next = soon(lock.acquire()).await.unwrap();
    assert!(revoked.elapsed() >= delay);
    assert_ne!(site.queue(), key);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_holder_is_told_when_a_restore_brings_back_an_earlier_grant_in_its_key() {
    let etcd = Etcd::start();
    let site = EtcdSite::on(&etcd);
    let store = open(&site).await;
    let (ttl, other) = (Duration::from_secs(60), open(&site).await);
    let earlier = hold(&store, "a", ttl).await;
    let _keeps_the_lease = hold(&store, "other", ttl).await;
    etcd.save_snapshot();
    earlier.release().await.unwrap();
    // With a lock-delay, a lost grant sends no removal that could clear the key.
    let lock = plain(&store, "a", ttl).lock_delay(Duration::from_secs(1));
    let guard = lock.acquire().await.unwrap();

    etcd.restore_snapshot();
    assert_eq!(soon(guard.lost()).await.kind(), ErrorKind::Lost);
    drop(guard);
    assert!(hold(&other, "a", LONG).await.is_held());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_waiter_whose_key_has_gone_is_not_granted_on_it() {
    let site = EtcdSite::new();
    let delete = async || {
        let prefix = site.key("queue\t");
        let by_age = [
            "get",
            "--prefix",
            "--keys-only",
            "--sort-by=CREATE",
            &prefix,
        ];
        let keys = site.etcd.ctl(&by_age);
        let last = keys.trim_end().lines().last().unwrap();
        assert_eq!(site.etcd.ctl(&["del", last]), "1");
    };
    fast_paths::a_waiter_whose_entry_has_gone_is_not_granted_on_it(&site, delete).await;
}
