//! Giving up, at any moment, leaves nothing behind.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use fencepost::{ContenderState, ErrorKind, Store};
use futures_util::future::join_all;
use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::support::*;

/// Drops `future` when it has been polled `polls` times and is woken again, or stays asleep.
async fn drop_after<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut left) = (pin!(future), polls);
    let limited = poll_fn(|context| match left.checked_sub(1) {
        Some(fewer) => {
            left = fewer;
            future.as_mut().poll(context).map(Some)
        }
        None => Poll::Ready(None),
    });
    timeout(Duration::from_millis(500), limited)
        .await
        .ok()
        .flatten()
}

pub async fn a_timed_out_wait_holds_nothing<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let keeper = hold(&store, "a", LONG).await;
    let (held, grants, refusals) = (Cell::new(true), Cell::new(0), Cell::new(0));
    let contend = async |_| {
        let store = open(&site).await;
        while grants.get() < 20 {
            match plain(&store, "a", LONG)
                .acquire_within(Duration::from_millis(1))
                .await
            {
                Ok(guard) => {
                    assert!(!held.replace(true), "two holders");
                    tokio::time::sleep(Duration::from_millis(2)).await;
                    held.set(false);
                    grants.set(grants.get() + 1);
                    guard.release().await.unwrap();
                }
                busy => {
                    failure(busy, ErrorKind::Busy, "busy");
                    refusals.set(refusals.get() + 1);
                    // In step, they could keep a queue from ever being empty.
                    tokio::time::sleep(Duration::from_millis(refusals.get() * 7 % 97)).await;
                }
            }
        }
        store
    };
    let release = async {
        testkit::eventually("some waits time out", || async { refusals.get() >= 20 }).await;
        held.set(false);
        keeper.release().await.unwrap();
    };
    let (_open_stores, ()) =
        soon(async { tokio::join!(join_all((0..6).map(contend)), release) }).await;
    assert_eq!(states(&store, "").await, []);
}

pub async fn acquire_dropped_at_each_await_leaves_nothing<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let observer = open(&site).await;
    let busy = hold(&observer, "busy", LONG).await;
    let mut open_stores = Vec::new();
    for polls in 0..8 {
        for name in ["free", "busy"] {
            let store = open(&site).await;
            drop(drop_after(polls, plain(&store, name, LONG).acquire()).await);
            // Requests for one lock keep their order, so this comes after whatever was sent.
            drop(plain(&store, name, LONG).try_acquire().await);
            until_listed(&observer, "", 1).await;
            open_stores.push(store);
        }
    }
    busy.release().await.unwrap();
    join_all(
        open_stores
            .iter()
            .chain([&observer])
            .map(|store| store.flush()),
    )
    .await;
    until_clean(&site).await;
}

pub async fn release_dropped_at_each_await_still_releases<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (ours, theirs) = (open(&site).await, open(&site).await);
    for polls in 0..3 {
        drop_after(polls, hold(&ours, "a", LONG).await.release()).await;
        hold(&theirs, "a", LONG).await.release().await.unwrap();
    }
}

pub async fn a_guard_dropped_outside_any_runtime_is_released<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let guard = hold(&open(&site).await, "a", LONG).await;
    std::thread::spawn(move || drop(guard)).join().unwrap();
    assert!(hold(&open(&site).await, "a", LONG).await.is_held());
}

pub async fn a_guard_dropped_after_shutdown_neither_hangs_nor_panics<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let url = site.url();
    let process = tokio::task::spawn_blocking(move || {
        std::thread::spawn(move || {
            let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
            let (store, guard) = runtime().block_on(async {
                let store = Store::open(&url).await.unwrap();
                let guard = hold(&store, "a", SHORT).await;
                (store, guard)
            });
            assert!(!guard.is_held(), "nothing renews it now");
            drop(guard);
            runtime()
                .block_on(plain(&store, "b", SHORT).acquire())
                .map(drop)
        })
        .join()
    });
    failure(
        soon(process).await.unwrap().unwrap(),
        ErrorKind::Unreachable,
        "shut down",
    );
    let store = open(&site).await;
    let _guard = hold(&store, "a", LONG).await;
    assert_eq!(states(&store, "").await, [ContenderState::Holding]);
}

/// As when `main` returns early.
pub async fn a_guard_dropped_at_shutdown_is_released(site: &impl Site) {
    // Which of its tasks a runtime drops first differs from run to run.
    for _ in 0..8 {
        end_while_holding(site.url(), Duration::ZERO);
        hold(&open(site).await, "a", LONG)
            .await
            .release()
            .await
            .unwrap();
    }
}

/// The runtime shuts down under a task that holds the lock "a".
pub fn end_while_holding(url: String, lock_delay: Duration) {
    let main = move || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let lock = plain(&Store::open(&url).await.unwrap(), "a", LONG).lock_delay(lock_delay);
            let guard = soon(lock.acquire()).await.unwrap();
            tokio::spawn(async move {
                let _guard = guard;
                std::future::pending::<()>().await;
            });
        });
    };
    std::thread::spawn(main).join().unwrap();
}
