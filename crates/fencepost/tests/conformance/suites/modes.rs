//! Shared locks, permits and lock-delay.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use fencepost::ContenderState::{Delaying, Holding, Waiting};
use fencepost::{ErrorKind, Guard, Lock, Mode, Store};
use futures_util::future::join_all;
use testkit::eventually;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;

const DELAY: Duration = Duration::from_secs(4);
const LONGEST_DELAY: Duration = Duration::from_secs(60);

fn lock(store: &Store, mode: Mode) -> Lock {
    let lock = store.lock("a").ttl(LONG);
    match mode {
        Mode::Shared => lock.shared(),
        Mode::Permits(count) => lock.permits(count),
        _ => lock,
    }
}

async fn take(store: &Store, mode: Mode) -> Guard {
    lock(store, mode).try_acquire().await.unwrap()
}

/// Joins the queue from a client of its own.
async fn queue_up(site: &impl Site, mode: Mode) -> JoinHandle<Guard> {
    let store = open(site).await;
    let (ahead, lock) = (states(&store, "a").await.len(), lock(&store, mode));
    let waiter = tokio::spawn(async move { soon(lock.acquire()).await.unwrap() });
    until_listed(&store, "a", ahead + 1).await;
    waiter
}

async fn until_delaying(store: &Store) {
    eventually("a delay is listed", || async {
        states(store, "a").await.contains(&Delaying)
    })
    .await;
}

pub async fn shared_holders_overlap_and_a_writer_does_not_starve<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let (first, second) = (
        take(&store, Mode::Shared).await,
        take(&store, Mode::Shared).await,
    );
    let writer = queue_up(&site, Mode::Exclusive).await;
    let readers = [
        queue_up(&site, Mode::Shared).await,
        queue_up(&site, Mode::Shared).await,
    ];
    assert_eq!(
        states(&store, "a").await,
        [Holding, Holding, Waiting, Waiting, Waiting]
    );

    second.release().await.unwrap();
    sleep(Duration::from_millis(300)).await;
    assert!(!writer.is_finished());
    first.release().await.unwrap();
    let writer = writer.await.unwrap();
    assert!(!readers.iter().any(JoinHandle::is_finished));
    writer.release().await.unwrap();
    let _readers = join_all(readers).await;
    assert_eq!(store.revoke("a").await.unwrap().len(), 2);
}

pub async fn permits_admit_exactly_their_number<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let _holders = join_all((0..3).map(|_| take(&store, Mode::Permits(3)))).await;
    for mode in [Mode::Permits(3), Mode::Shared, Mode::Exclusive] {
        failure(
            lock(&store, mode).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
    }
    assert_eq!(states(&store, "a").await, [Holding; 3]);
}

pub async fn any_returned_permit_admits_the_next_waiter<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, mode) = (open(&site).await, Mode::Permits(3));
    let mut holders = Vec::new();
    for _ in 0..3 {
        holders.push(take(&store, mode).await);
    }
    for returned in [0, 2, 1] {
        let waiter = queue_up(&site, mode).await;
        assert_eq!(
            states(&store, "a").await,
            [Holding, Holding, Holding, Waiting]
        );
        holders.remove(returned).release().await.unwrap();
        holders.push(waiter.await.unwrap());
    }
}

pub async fn contenders_that_disagree_about_permits_get_an_error<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let _holder = take(&store, Mode::Permits(3)).await;
    for count in [1, 2, 4] {
        let other = soon(lock(&store, Mode::Permits(count)).acquire()).await;
        failure(
            other,
            ErrorKind::InvalidInput,
            &format!("3 permits, not {count}"),
        );
    }
    until_listed(&store, "a", 1).await;
}

pub async fn a_disagreement_behind_an_exclusive_waiter_is_only_busy<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let store = open(&site).await;
    let _holder = take(&store, Mode::Permits(2)).await;
    let _waiter = queue_up(&site, Mode::Exclusive).await;
    let other = lock(&store, Mode::Permits(3));
    failure(
        other.acquire_within(Duration::from_millis(200)).await,
        ErrorKind::Busy,
        "busy",
    );
}

pub async fn a_guard_alive_at_shutdown_is_released_without_its_delay<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let url = site.url();
    let end = move || super::cancellation::end_while_holding(url, LONGEST_DELAY);
    tokio::task::spawn_blocking(end).await.unwrap();
    assert_eq!(states(&open(&site).await, "a").await, []);
}

pub async fn mixed_modes_never_overlap<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let modes = [
        Mode::Shared,
        Mode::Permits(2),
        Mode::Permits(2),
        Mode::Exclusive,
        Mode::Shared,
    ];
    let inside = RefCell::new(Vec::new());
    let contend = async |client: usize| {
        let store = open(&site).await;
        for round in 0..12 {
            let mode = modes[(client + round * (client % 3)) % modes.len()];
            let guard = soon(lock(&store, mode).acquire()).await.unwrap();
            let others = inside.borrow().clone();
            let room = match mode {
                Mode::Shared => usize::MAX,
                Mode::Permits(_) => 2,
                _ => 1,
            };
            assert!(
                others.len() < room && others.iter().all(|&other| other == mode),
                "{mode} with {others:?}"
            );
            inside.borrow_mut().push(mode);
            sleep(Duration::from_millis(5)).await;
            inside.borrow_mut().pop();
            guard.release().await.unwrap();
        }
    };
    join_all((0..7).map(contend)).await;
}

pub async fn check_tells_the_mode<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    for mode in [Mode::Shared, Mode::Permits(2)] {
        for guard in [take(&store, mode).await, take(&store, mode).await]
            .into_iter()
            .rev()
        {
            assert_eq!(guard.sequencer().mode(), mode);
            assert!(store.is_held(guard.sequencer()).await.unwrap());
            let text = guard.sequencer().to_string();
            let exclusive = text.replace(".s.", ".x.").replace(".p2.", ".x.");
            assert!(!store.is_held(&exclusive.parse().unwrap()).await.unwrap());
            guard.release().await.unwrap();
        }
    }
}

pub async fn a_clean_release_has_no_delay<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let lock = store.lock("a").lock_delay(LONGEST_DELAY);
    lock.try_acquire().await.unwrap().release().await.unwrap();
    drop(lock.try_acquire().await.unwrap());
    lock.try_acquire().await.unwrap().release().await.unwrap();
    store.flush().await;
    until_clean(&site).await;
}

pub async fn a_revoked_grant_delays_a_later_contender<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let old = store
        .lock("a")
        .ttl(LONG)
        .lock_delay(DELAY)
        .acquire()
        .await
        .unwrap();
    let before = Instant::now();
    store.revoke("a").await.unwrap();

    let listed = store.list("a").await.unwrap();
    assert_eq!(
        (listed[0].state(), listed[0].token()),
        (Delaying, Some(old.token()))
    );
    assert!(listed[0].delay_left().unwrap() <= DELAY);
    assert!(!store.is_held(old.sequencer()).await.unwrap());
    failure(old.release().await, ErrorKind::Lost, "revoked");

    let latecomer = open(&site).await;
    failure(
        latecomer.lock("a").try_acquire().await,
        ErrorKind::Busy,
        "busy",
    );
    let _new = hold(&latecomer, "a", LONG).await;
    assert!(
        before.elapsed() >= DELAY,
        "granted after {:?}",
        before.elapsed()
    );
}

pub async fn an_expired_grant_delays_even_the_successor_of_a_dead_waiter<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (holder, waiter) = (
        Client::start(site.url()).await,
        Client::start(site.url()).await,
    );
    let old = holder
        .store
        .lock("a")
        .ttl(SHORT)
        .lock_delay(DELAY * 2)
        .acquire()
        .await
        .unwrap();
    let lock = waiter.store.lock("a").ttl(SHORT);
    let waiting = waiter.spawn(async move { lock.acquire().await });
    let store = open(&site).await;
    until_listed(&store, "a", 2).await;

    let _dead_holder = holder.pause().await;
    let surely_held_until = Instant::now() + old.remaining();
    until_delaying(&store).await;
    let _dead_waiter = waiter.pause().await;
    assert!(!waiting.is_finished());

    let _new = hold(&store, "a", LONG).await;
    assert!(surely_held_until.elapsed() >= DELAY * 2);
}

pub async fn dropping_a_lost_guard_does_not_spare_the_delay<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let delaying = client
        .store
        .lock("a")
        .ttl(SHORT * 3)
        .lock_delay(LONGEST_DELAY);
    let guard = delaying.acquire().await.unwrap();
    // It wakes past its own deadline, while the store still has its entry.
    let pause = client.pause().await;
    soon(guard.lost()).await;
    drop((guard, pause));
    until_delaying(&store).await;
}

pub async fn a_waiter_that_dies_causes_no_delay<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, waiter) = (open(&site).await, Client::start(site.url()).await);
    let holder = take(&store, Mode::Exclusive).await;
    let lock = waiter.store.lock("a").ttl(SHORT).lock_delay(LONGEST_DELAY);
    waiter.spawn(async move { lock.acquire().await });
    until_listed(&store, "a", 2).await;
    let _dead = waiter.pause().await;
    holder.release().await.unwrap();
    eventually("the waiter's place ends", || async {
        let states = states(&store, "a").await;
        assert!(!states.contains(&Delaying));
        states.is_empty()
    })
    .await;
    assert!(take(&store, Mode::Exclusive).await.is_held());
}

pub async fn a_lost_shared_grant_delays_other_shared_contenders<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let delaying = client
        .store
        .lock("a")
        .ttl(SHORT)
        .shared()
        .lock_delay(LONGEST_DELAY);
    let _lost = delaying.acquire().await.unwrap();
    let survivor = take(&store, Mode::Shared).await;
    let _dead = client.pause().await;
    until_delaying(&store).await;

    failure(
        lock(&store, Mode::Shared).try_acquire().await,
        ErrorKind::Busy,
        "busy",
    );
    assert_eq!(states(&store, "a").await, [Delaying, Holding]);
    assert!(store.is_held(survivor.sequencer()).await.unwrap());
    survivor.release().await.unwrap();
}

pub async fn a_finished_delay_leaves_nothing<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let delaying = store
        .lock("a")
        .ttl(SHORT * 2)
        .lock_delay(Duration::from_secs(1));
    let old = delaying.acquire().await.unwrap();
    store.revoke("a").await.unwrap();
    drop(old);
    hold(&store, "a", SHORT * 2).await.release().await.unwrap();
    until_clean(&site).await;
}
