//! What holds on every store, for either purpose.

use std::cell::Cell;
use std::time::Duration;

use fencepost::{ContenderState, ErrorKind};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::*;

pub async fn tasks_and_processes_exclude_each_other<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let stores = [open(&site).await, open(&site).await, open(&site).await];
    let counter = Cell::new(0);
    let count = async |store| {
        for _ in 0..10 {
            let guard = hold(store, "counter", LONG).await;
            let seen = counter.get();
            sleep(Duration::from_millis(2)).await;
            counter.set(seen + 1);
            guard.release().await.unwrap();
        }
    };
    join_all(stores.iter().chain(&stores).map(count)).await;
    assert_eq!(counter.get(), 60);
}

pub async fn a_held_lock_is_busy_and_a_free_one_is_granted_at_once<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (ours, theirs) = (open(&site).await, open(&site).await);
    let guard = plain(&ours, "a", LONG).try_acquire().await.unwrap();
    for store in [&ours, &theirs] {
        let lock = plain(store, "a", LONG);
        failure(lock.try_acquire().await, ErrorKind::Busy, "\"a\" is busy");
        let waited = lock.acquire_within(Duration::from_millis(50)).await;
        failure(waited, ErrorKind::Busy, "after 50ms");
    }
    guard.release().await.unwrap();
    let lock = plain(&theirs, "a", LONG);
    assert!(
        lock.acquire_within(Duration::from_nanos(1))
            .await
            .unwrap()
            .is_held()
    );
    assert!(
        soon(lock.acquire_within(Duration::MAX))
            .await
            .unwrap()
            .is_held()
    );
}

pub async fn renewal_keeps_a_lock_past_its_lease<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (ours, theirs) = (open(&site).await, open(&site).await);
    let guard = hold(&ours, "a", SHORT * 2).await;
    assert!(guard.remaining() <= guard.ttl().mul_f64(0.9));
    let rival = plain(&theirs, "a", LONG)
        .acquire_within(guard.ttl() * 2)
        .await;
    failure(rival, ErrorKind::Busy, "busy");
    guard.release().await.unwrap();
}

pub async fn a_paused_holder_loses_the_lock_and_knows_it_on_waking<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (paused, store) = (Client::start(site.url()).await, open(&site).await);
    let old = hold(&paused.store, "a", SHORT).await;
    let pause = paused.pause().await;

    let new = hold(&store, "a", LONG).await;
    assert!(
        !old.is_held(),
        "no task has run since the pause, so the clock alone must tell"
    );
    assert_eq!(old.remaining(), Duration::ZERO);
    drop(pause);
    let work = old.while_held(async { unreachable!("work began after the loss") as () });
    failure(work.await, ErrorKind::Lost, "not renewed in time");
    failure(old.release().await, ErrorKind::Lost, "\"a\" was lost");

    paused.store.flush().await;
    new.release().await.unwrap();
    assert!(hold(&paused.store, "a", LONG).await.is_held());
}

pub async fn a_revoked_holder_is_told_and_its_work_stops<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, operator) = (open(&site).await, open(&site).await);
    let guard = hold(&store, "a", SHORT * 2).await;
    let neighbour = hold(&store, "ab", SHORT * 2).await;

    assert_eq!(operator.revoke("a").await.unwrap().len(), 1);
    let stopped = soon(guard.while_held(std::future::pending::<()>())).await;
    failure(stopped, ErrorKind::Lost, "revoked");
    assert!(!guard.is_held());
    neighbour.release().await.unwrap();
    assert!(operator.revoke("a").await.unwrap().is_empty());
}

pub async fn releasing_a_revoked_grant_reports_the_loss_and_spares_the_next<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let store = open(&site).await;
    let old = hold(&store, "a", LONG).await;
    store.revoke("a").await.unwrap();
    let new = hold(&store, "a", LONG).await;
    failure(old.release().await, ErrorKind::Lost, "revoked");
    assert_eq!(states(&store, "a").await, [ContenderState::Holding]);
    new.release().await.unwrap();
}

pub async fn names_that_look_alike_are_independent<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (ours, theirs) = (open(&site).await, open(&site).await);
    let (longest, widest) = ("/".repeat(512), "🔒".repeat(128));
    let mut names = vec![
        "a",
        "A",
        "a/b",
        "a/",
        "/a",
        "a%2Fb",
        "a ",
        ".",
        "..",
        "é",
        "e\u{301}",
        "*",
        "a*",
        "%",
        "_",
        "\\",
        "'; DROP TABLE entries; --",
        "$$",
        "{a}",
        "\u{f8ff}",
        "zookeeper",
        &longest,
        &widest,
    ];
    names.retain(|name| site.accepts(name));
    let mut guards = Vec::new();
    for name in &names {
        guards.push(plain(&ours, name, LONG).try_acquire().await.unwrap());
        failure(
            plain(&theirs, name, LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
    }
    names.sort_unstable();
    let listed = theirs.list("").await.unwrap();
    assert_eq!(
        listed
            .iter()
            .map(|holder| holder.lock())
            .collect::<Vec<_>>(),
        names
    );
}

pub async fn listing_goes_by_exact_prefix<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let names = ["a", "a%", "a*", "a/b", "a_", "ab", "aé", "Ab", "b"];
    let _guards = join_all(names.map(|name| hold(&store, name, LONG))).await;
    for prefix in ["", "a", "a%", "a*", "a/", "a_", "aé", "A", "abc", "["] {
        let listed = store.list(prefix).await.unwrap();
        let mut expected: Vec<_> = names
            .into_iter()
            .filter(|name| name.starts_with(prefix))
            .collect();
        expected.sort_unstable();
        assert_eq!(
            listed
                .iter()
                .map(|holder| holder.lock())
                .collect::<Vec<_>>(),
            expected
        );
    }
}

/// Left to the slow poll, these rounds would take several times what `soon` allows.
pub async fn a_release_wakes_the_waiter_whenever_it_falls<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (ours, theirs) = (open(&site).await, open(&site).await);
    soon(async {
        for round in 0..200 {
            let guard = hold(&ours, "a", LONG).await;
            let release = async {
                sleep(Duration::from_millis(round % 12)).await;
                guard.release().await.unwrap();
            };
            let (next, ()) = tokio::join!(hold(&theirs, "a", LONG), release);
            next.release().await.unwrap();
        }
    })
    .await;
}

pub async fn holders_stay_renewed_among_many_waiters<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, ttl) = (open(&site).await, SHORT * 3);
    let names: Vec<String> = (0..20).map(|number| format!("lock-{number}")).collect();
    let holders = join_all(names.iter().map(|name| hold(&store, name, ttl))).await;
    let waiters = names
        .iter()
        .cycle()
        .take(100)
        .map(async |name| hold(&store, name, ttl).await.release().await);
    let holders = holders.into_iter().map(async |guard| {
        guard.while_held(sleep(guard.ttl() * 3 / 2)).await?;
        guard.release().await
    });
    let (waited, held) = tokio::join!(join_all(waiters), join_all(holders));
    waited.into_iter().chain(held).for_each(Result::unwrap);
}

pub async fn an_idle_lease_is_closed<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let guard = hold(&store, "a", SHORT * 2).await;
    assert!(site.leftovers() > 0);
    guard.release().await.unwrap();
    until_clean(&site).await;
    assert!(hold(&store, "a", SHORT * 2).await.is_held());
}

/// Free and busy locks on two leases, among releases of which some were revoked.
pub async fn each_request_of_a_batch_gets_its_own_answer<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, rival) = (open(&site).await, open(&site).await);
    let (mut old, mut rivals) = (Vec::new(), Vec::new());
    for number in 0..12 {
        let ttl = LONG * (1 + number % 2);
        old.push(hold(&store, &format!("n{number}-old"), ttl).await);
        if number % 3 == 0 {
            rivals.push(hold(&rival, &format!("n{number}-new"), LONG).await);
            rival.revoke(&format!("n{number}-old")).await.unwrap();
        }
    }
    let swap = async |(number, old): (u32, fencepost::Guard<_>)| {
        let new = plain(&store, &format!("n{number}-new"), LONG * (1 + number % 2));
        let (released, taken) = tokio::join!(old.release(), new.try_acquire());
        if number % 3 == 0 {
            failure(released, ErrorKind::Lost, "revoked");
            failure(taken, ErrorKind::Busy, "busy");
            return None;
        }
        released.unwrap();
        Some(taken.unwrap())
    };
    let _held = join_all((0..).zip(old).map(swap)).await;
    assert_eq!(states(&rival, "n").await.len(), 12);
}

pub async fn batches_that_overlap_neither_deadlock_nor_mix_holders<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let stores = [open(&site).await, open(&site).await, open(&site).await];
    let counters: [_; 48] = std::array::from_fn(|_| Cell::new(0));
    let count = async |store, number: usize| {
        for _ in 0..4 {
            let guard = hold(store, &format!("n{number}"), LONG).await;
            let seen = counters[number].get();
            sleep(Duration::from_millis(1)).await;
            counters[number].set(seen + 1);
            guard.release().await.unwrap();
        }
    };
    // Each store asks for the names in another order.
    let orders = stores.iter().zip([1, 7, 47]);
    let tasks = orders.flat_map(|(store, step)| (0..48).map(move |at| (store, at * step % 48)));
    join_all(tasks.map(|(store, number)| count(store, number))).await;
    assert_eq!(counters.map(Cell::into_inner), [12; 48]);
}

pub async fn finding_or_examining_a_store_creates_none<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let report = fencepost::doctor::examine(&site.url()).await.unwrap();
    assert!(report.error().is_none(), "{report:?}");
    // Only a store with tokens has anything to set up.
    assert_eq!(report.exists(), !report.issues_tokens(), "{report:?}");
    for _ in 0..2 * usize::from(report.issues_tokens()) {
        let found = fencepost::Store::open_existing(&site.url()).await;
        failure(found, ErrorKind::NotFound, "no store is there yet");
    }
    let _holder = hold(&open(&site).await, "a", LONG).await;
    let found = fencepost::Store::open_existing(&site.url()).await.unwrap();
    assert_eq!(states(&found, "").await.len(), 1);
}
