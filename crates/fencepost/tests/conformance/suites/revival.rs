//! A grant is revoked, and then a delayed copy of the request that took it arrives. The entry may
//! be back under its old id, and no renewal has told its holder yet.

use std::time::Duration;

use fencepost::once::{JobState, Outcome, Period};
use fencepost::{ContenderState, ErrorKind, Store};
use testkit::eventually;

use crate::support::*;

/// A client whose first request for "target" is kept back, so that it is granted by a repeat.
async fn delayed_client(site: &impl RemoteSite) -> (Link, Store) {
    let link = site.link();
    let store = link.open().await;
    link.each(|proxy| proxy.hold_request(site.marker(Step::Add, "target")));
    (link, store)
}

pub async fn a_revived_grant_reports_its_loss_on_release<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (rival, (link, store)) = (open(&site).await, delayed_client(&site).await);
    let old = hold(&store, "target", LONG).await;
    rival.revoke("target").await.unwrap();
    hold(&rival, "target", LONG).await.release().await.unwrap();

    link.deliver_held().await;
    failure(old.release().await, ErrorKind::Lost, "revoked");
    until_listed(&rival, "target", 0).await;
}

pub async fn a_revived_grant_cannot_replace_the_next_record<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (rival, (link, store)) = (open(&site).await, delayed_client(&site).await);
    let begin = async |store: &Store, key| {
        let job = plain(store, "target", LONG).once(Period::key(key).unwrap());
        match soon(job.begin()).await.unwrap() {
            Outcome::Due(attempt) => attempt,
            Outcome::Settled(settled) => panic!("{settled:?}"),
        }
    };
    let old = begin(&store, "old").await;
    rival.revoke("target").await.unwrap();
    begin(&rival, "new").await.succeed().await.unwrap();

    link.deliver_held().await;
    failure(old.succeed().await, ErrorKind::Lost, "revoked");
    let record = rival.job("target").await.unwrap().unwrap();
    assert_eq!(
        (record.period().as_key(), record.state()),
        (Some("new"), JobState::Done)
    );
}

pub async fn the_lock_delay_outlasts_the_copy<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (rival, (link, store)) = (open(&site).await, delayed_client(&site).await);
    let lock = plain(&store, "target", SHORT * 6).lock_delay(Duration::from_secs(60));
    let old = soon(lock.acquire()).await.unwrap();
    let _keeps_the_lease = hold(&store, "other", SHORT * 6).await;
    rival.revoke("target").await.unwrap();

    link.deliver_held().await;
    failure(old.release().await, ErrorKind::Lost, "revoked");
    eventually("only the delay is left", || async {
        states(&rival, "target").await == [ContenderState::Delaying]
    })
    .await;
}

pub async fn a_waiter_that_was_revoked_gets_a_sound_grant<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (rival, link) = (open(&site).await, site.link());
    let first = hold(&rival, "target", LONG).await;
    let waiter = Client::start(link.url.clone()).await;
    link.each(|proxy| proxy.hold_request(site.marker(Step::Add, "target")));
    let lock = waiter.store.lock("target").ttl(LONG);
    let cycle = waiter.spawn(async move {
        let guard = lock.acquire().await.unwrap();
        (guard.token(), guard.release().await)
    });
    until_listed(&rival, "target", 2).await;

    // Its turn comes, and is revoked before it knows.
    let pause = waiter.pause().await;
    first.release().await.unwrap();
    let revoked = rival.revoke("target").await.unwrap()[0].token();
    link.deliver_held().await;
    drop(pause);
    match soon(cycle).await.unwrap() {
        // A read that was under way at the pause can be answered just before the revocation.
        (token, release) if Some(token) == revoked => {
            drop(failure(release, ErrorKind::Lost, "revoked"))
        }
        (_, release) => release.unwrap(),
    }
}
