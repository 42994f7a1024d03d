//! Stores across a network that loses, delays and repeats.

use std::time::Duration;

use fencepost::once::{JobState, Outcome, Period};
use fencepost::{ContenderState, Efficiency, ErrorKind, Guard, Store};
use testkit::{Proxy, eventually};
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub use super::revival::{
    a_revived_grant_cannot_replace_the_next_record, a_revived_grant_reports_its_loss_on_release,
};
use crate::support::*;

/// Longer than a call is retried by default.
const LONG_OUTAGE: Duration = Duration::from_secs(11);

/// Starts a waiter for the held lock "a", and returns once the store has told it to wait.
async fn start_waiting(link: &Link, store: &Store, ttl: Duration) -> JoinHandle<Guard<Efficiency>> {
    let replied = || link.proxies.iter().map(Proxy::bytes_replied).sum::<usize>();
    let (before, lock) = (replied(), plain(store, "a", ttl));
    let waiter = tokio::spawn(async move { lock.acquire().await.unwrap() });
    eventually("the waiter gets a reply", || async { replied() > before }).await;
    // Only stores with tokens list their waiters.
    if store.issuer().await.is_ok() {
        until_listed(store, "a", 2).await;
    }
    waiter
}

async fn grant_despite(site: &impl RemoteSite, fault: impl Fn(&Proxy, &[u8])) {
    let (link, observer) = (site.link(), open(site).await);
    let store = link.open().await;
    hold(&store, "warm-up", LONG).await.release().await.unwrap();
    link.each(|proxy| fault(proxy, &site.marker(Step::Add, "target")));

    let guard = plain(&store, "target", LONG).try_acquire().await.unwrap();
    assert!(link.faults_fired() > 0);
    assert_eq!(states(&observer, "").await, [ContenderState::Holding]);
    guard.release().await.unwrap();
    assert_eq!(states(&observer, "").await, []);
}

pub async fn a_grant_whose_reply_is_dropped_is_found_again<S: RemoteSite>(site: &impl Fn() -> S) {
    grant_despite(&site(), |proxy, marker| proxy.drop_reply_to(marker)).await;
}

pub async fn a_grant_whose_reply_never_comes_is_found_again<S: RemoteSite>(site: &impl Fn() -> S) {
    grant_despite(&site(), |proxy, marker| proxy.swallow_reply_to(marker)).await;
}

pub async fn a_release_whose_reply_is_dropped_frees_the_lock_and_claims_no_more<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let link = site.link();
    let guard = hold(&link.open().await, "target", LONG).await;
    link.each(|proxy| proxy.drop_reply_to(site.marker(Step::Remove, "target")));
    failure(
        guard.release().await,
        ErrorKind::OutcomeUnknown,
        "is released",
    );
    assert!(link.faults_fired() > 0);
    assert_eq!(states(&open(&site).await, "").await, []);
}

pub async fn a_replayed_release_spares_the_next_grant<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let link = site.link();
    let store = link.open().await;
    let old = hold(&store, "target", LONG).await;
    link.each(|proxy| proxy.hold_request(site.marker(Step::Remove, "target")));
    old.release().await.unwrap();
    assert!(link.faults_fired() > 0);

    let new = hold(&store, "target", LONG).await;
    link.deliver_held().await;
    assert_eq!(
        states(&open(&site).await, "").await,
        [ContenderState::Holding]
    );
    new.release().await.unwrap();
}

pub async fn a_late_add_does_not_keep_the_lock<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (link, ttl) = (site.link(), SHORT * 6);
    let store = link.open().await;
    let keeps_the_lease = hold(&store, "other", ttl).await;
    link.each(|proxy| proxy.hold_request(site.marker(Step::Add, "target")));
    hold(&store, "target", ttl).await.release().await.unwrap();
    assert!(link.faults_fired() > 0);

    link.deliver_held().await;
    assert!(hold(&open(&site).await, "target", LONG).await.is_held());
    keeps_the_lease.release().await.unwrap();
}

pub async fn a_late_add_does_not_undo_a_revocation<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (link, rival) = (site.link(), open(&site).await);
    let store = link.open().await;
    link.each(|proxy| proxy.hold_request(site.marker(Step::Add, "target")));
    let old = hold(&store, "target", SHORT * 6).await;
    assert!(link.faults_fired() > 0);

    rival.revoke("target").await.unwrap();
    let new = hold(&rival, "target", LONG).await;
    link.deliver_held().await;
    assert!(soon(old.lost()).await.to_string().contains("revoked"));
    new.release().await.unwrap();
}

pub async fn one_lost_renewal_reply_costs_nothing<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let link = site.link();
    let guard = hold(&link.open().await, "target", SHORT * 3).await;
    link.each(|proxy| proxy.swallow_reply_to(site.marker(Step::Renew, "target")));
    guard.while_held(sleep(guard.ttl() * 3 / 2)).await.unwrap();
    assert!(link.faults_fired() > 0);
    guard.release().await.unwrap();
}

pub async fn a_grant_that_arrives_after_its_lease_is_no_guard<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (link, rival) = (site.link(), open(&site).await);
    let slow = Client::start(link.url.clone()).await;
    let _opens_the_lease = hold(&slow.store, "other", SHORT).await;
    // A lock's first use can take several round trips.
    hold(&rival, "target", LONG).await.release().await.unwrap();
    link.each(|proxy| proxy.delay_replies(Duration::from_millis(800)));
    let lock = plain(&slow.store, "target", SHORT);
    let attempt = slow.spawn(async move { lock.try_acquire().await });
    until_listed(&rival, "target", 1).await;

    // The reply says "granted", and is read only when someone else holds the lock.
    let pause = slow.pause().await;
    let holder = hold(&rival, "target", LONG).await;
    link.each(Proxy::heal);
    drop(pause);
    failure(soon(attempt).await.unwrap(), ErrorKind::Busy, "busy");
    holder.release().await.unwrap();
}

pub async fn loss_is_signalled_before_anyone_else_is_granted<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let (link, rival) = (site.link(), open(&site).await);
    let guard = hold(&link.open().await, "a", SHORT * 2).await;
    // A lease timed from these late replies would be trusted for longer than the store keeps it.
    link.each(|proxy| proxy.delay_replies(guard.ttl() / 8));
    sleep(guard.ttl()).await;
    link.each(Proxy::black_hole);
    let mut successor = std::pin::pin!(hold(&rival, "a", LONG));
    tokio::select! {
        biased;
        error = guard.lost() => assert_eq!(error.kind(), ErrorKind::Lost),
        _ = &mut successor => panic!("the lock passed on before its holder was told"),
    }
    let successor = successor.await;
    link.each(Proxy::heal);
    failure(
        guard.release().await,
        ErrorKind::Lost,
        "not renewed in time",
    );
    successor.release().await.unwrap();
}

pub async fn a_waiter_that_gives_up_while_cut_off_is_still_removed<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (link, other, ttl) = (site.link(), open(&site).await, Duration::from_secs(30));
    let holder = hold(&other, "a", LONG).await;
    let store = link.open().await;
    let keeps_the_lease = hold(&store, "other", ttl).await;
    let waiter = start_waiting(&link, &store, ttl).await;

    // For longer than the removal is retried, so that it falls to a later renewal.
    link.each(Proxy::cut);
    waiter.abort();
    sleep(LONG_OUTAGE).await;
    link.each(Proxy::heal);
    holder.release().await.unwrap();
    assert!(hold(&other, "a", LONG).await.is_held());
    keeps_the_lease.release().await.unwrap();
}

pub async fn a_waiter_rides_out_a_cut<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let link = site.link();
    let holder = hold(&open(&site).await, "a", LONG).await;
    let store = link.open().await;
    let waiter = start_waiting(&link, &store, LONG).await;
    link.each(Proxy::cut);
    holder.release().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert!(!waiter.is_finished());
    link.each(Proxy::heal);
    soon(waiter).await.unwrap().release().await.unwrap();
}

pub async fn an_outage_is_waited_out_for_as_long_as_it_matters<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (link, other, minute) = (site.link(), open(&site).await, Duration::from_secs(60));
    let store = link.open().await;
    let guard = hold(&store, "released", LONG).await;
    let job = plain(&store, "job", LONG).once(Period::key("k").unwrap());
    let Outcome::Due(attempt) = job.begin().await.unwrap() else {
        panic!("the job is not due");
    };
    let holder = hold(&other, "a", LONG).await;
    let waits_past_its_lease = start_waiting(&link, &store, SHORT).await;

    link.each(Proxy::cut);
    let outage = async {
        sleep(LONG_OUTAGE).await;
        link.each(Proxy::heal);
    };
    let starts_meanwhile = plain(&store, "free", SHORT * 5);
    let (released, recorded, acquired, opened, ()) = tokio::join!(
        guard.release(),
        attempt.succeed(),
        starts_meanwhile.acquire_within(minute),
        Store::open_waiting(&link.url, Some(minute)),
        outage
    );
    recorded.and(acquired).and(opened).unwrap();
    // On Redis an earlier copy of the release can get there first, which leaves open how it ended.
    if released.is_err() {
        failure(released, ErrorKind::OutcomeUnknown, "is released");
    }
    assert_eq!(states(&other, "released").await, []);
    assert_eq!(
        other.job("job").await.unwrap().unwrap().state(),
        JobState::Done
    );
    holder.release().await.unwrap();
    drop(soon(waits_past_its_lease).await.unwrap());
}

pub async fn an_unconfirmed_release_says_so<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let link = site.link();
    let guard = hold(&link.open().await, "a", SHORT * 2).await;
    link.each(Proxy::black_hole);
    failure(
        guard.release().await,
        ErrorKind::OutcomeUnknown,
        "not confirmed",
    );
    let other = open(&site).await;
    eventually("the lock passes on", || async {
        states(&other, "a").await.is_empty()
    })
    .await;
}

pub async fn a_silent_or_absent_store_is_named_and_never_looks_busy<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let fail = async |fault: fn(&Proxy)| {
        let link = site.link();
        let lock = plain(&link.open().await, "a", LONG);
        link.each(fault);
        let endpoint = link.proxies[0].port().to_string();
        let (opened, acquired) = tokio::join!(Store::open(&link.url), lock.try_acquire());
        failure(opened, ErrorKind::Unreachable, &endpoint);
        failure(acquired, ErrorKind::Unreachable, &endpoint);
    };
    soon(async { tokio::join!(fail(Proxy::black_hole), fail(Proxy::cut)) }).await;
}
