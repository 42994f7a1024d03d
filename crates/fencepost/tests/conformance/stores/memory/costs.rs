//! Requests, crowds and limits, on paused time.

use std::cell::Cell;
use std::time::Duration;

use fencepost::ErrorKind;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::rigged::{Fate, Rigged};
use crate::support::*;

const TTL: Duration = Duration::from_secs(30);
const MINUTE: Duration = Duration::from_secs(60);

async fn requests(server: &Rigged, work: impl Future) -> u64 {
    let before = server.memory.requests();
    work.await;
    server.memory.requests() - before
}

#[tokio::test(start_paused = true)]
async fn a_lock_takes_three_requests_and_more_only_the_first_time() {
    for (server, first) in [(Rigged::keeping(), 4), (Rigged::sweeping(), 5)] {
        let (store, other) = (server.open().await, server.open().await);
        let _leases = (hold(&store, "x", LONG).await, hold(&other, "y", LONG).await);
        let cycle = async |store| hold(store, "a", LONG).await.release().await.unwrap();
        assert_eq!(requests(&server, cycle(&store)).await, first);
        assert_eq!(requests(&server, cycle(&store)).await, 3);
        assert_eq!(requests(&server, cycle(&other)).await, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_and_a_waiter_cost_what_the_manual_says() {
    for (mut server, holder, waiter) in
        [(Rigged::keeping(), 24, 136), (Rigged::sweeping(), 16, 128)]
    {
        server.properties.longest_poll = Duration::from_secs(1);
        let _held = hold(&server.open().await, "a", TTL).await;
        sleep(MINUTE + Duration::from_secs(1)).await;
        assert_eq!(requests(&server, sleep(MINUTE)).await, holder);

        let lock = plain(&server.open().await, "a", TTL);
        tokio::spawn(async move { lock.acquire().await });
        sleep(MINUTE).await;
        let cost = requests(&server, sleep(MINUTE)).await - holder;
        assert!(cost.abs_diff(waiter) <= 6, "{cost}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_watch_a_lock_passes_on_in_two_writes_and_three_reads() {
    let mut server = Rigged::sweeping();
    (server.properties.watch, server.round_trip) = (true, Duration::from_millis(20));
    let (held, other) = (
        hold(&server.open().await, "a", LONG).await,
        server.open().await,
    );
    let release = async {
        sleep(Duration::from_millis(1500)).await;
        let began = Instant::now();
        held.release().await.unwrap();
        began
    };
    let (_next, began) = tokio::join!(hold(&other, "a", LONG), release);
    assert!(
        began.elapsed() <= server.round_trip * 11 / 2,
        "{:?}",
        began.elapsed()
    );
}

async fn crowd(processes: usize, waiters: usize) {
    let server = Rigged::sweeping();
    let stores = join_all((0..processes).map(|_| server.open())).await;
    let (first, last_token) = (hold(&stores[0], "a", LONG).await, Cell::new(0));
    let wait = async |store: &fencepost::Store| {
        let guard = store.lock("a").ttl(LONG).acquire().await.unwrap();
        assert!(last_token.replace(guard.token().get()) < guard.token().get());
        guard.release().await.unwrap();
    };
    let release = async {
        while stores[0].list("a").await.unwrap().len() <= waiters {
            sleep(Duration::from_secs(1)).await;
        }
        first.release().await.unwrap();
    };
    tokio::join!(
        join_all(stores.iter().cycle().take(waiters).map(wait)),
        release
    );
}

#[tokio::test(start_paused = true)]
async fn fifty_processes_that_join_at_once_are_all_served() {
    crowd(50, 50).await;
}

mod scale {
    #[tokio::test(start_paused = true)]
    #[ignore = "slow"]
    async fn a_thousand_waiters_are_all_served() {
        super::crowd(4, 1000).await;
    }

    #[tokio::test(start_paused = true)]
    #[ignore = "slow"]
    async fn three_hundred_processes_that_join_at_once_are_all_served() {
        super::crowd(300, 300).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_contended_lock_delays_no_other_and_is_no_error() {
    let server = Rigged::sweeping();
    let store = server.open().await;
    let _lease = hold(&store, "x", LONG).await;
    server.next_write_with("\"slow\"", Fate::Late(Duration::from_secs(3)));
    server.next_write_with("\"contended\"", Fate::Loses(Instant::now() + MINUTE));
    let others = async {
        for _ in 0..100 {
            let began = Instant::now();
            hold(&store, "other", LONG).await.release().await.unwrap();
            assert!(began.elapsed() < server.round_trip * 10);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let [slow, contended] = ["slow", "contended"].map(|name| plain(&store, name, LONG));
    let (slow, contended, ()) = tokio::join!(slow.try_acquire(), contended.try_acquire(), others);
    assert!(slow.and(contended).unwrap().is_held() && !server.has_rules_left());
}

#[tokio::test(start_paused = true)]
async fn an_outage_fails_many_locks_as_soon_as_one() {
    let mut server = Rigged::sweeping();
    server.round_trip = Duration::from_secs(1);
    let store = server.open().await;
    let _lease = hold(&store, "x", LONG).await;
    server.memory.set_reachable(false);
    let began = Instant::now();
    let take = async |number| {
        plain(&store, &format!("n{number}"), LONG)
            .try_acquire()
            .await
    };
    for outcome in join_all((0..500).map(take)).await {
        failure(outcome, ErrorKind::Unreachable, "unreachable");
    }
    assert!(began.elapsed() < Duration::from_secs(12));
}

#[tokio::test(start_paused = true)]
async fn a_full_lock_says_so_and_has_room_again_once_holders_die() {
    let mut server = Rigged::sweeping();
    server.properties.size_limit = 64 << 10;
    let lock = |store: &fencepost::Store| store.lock("a").shared().value(&"v".repeat(1024));
    let (store, mut held) = (server.open().await, Vec::new());
    let refusal = loop {
        match lock(&store).acquire().await {
            Ok(guard) => held.push(guard),
            refusal => break refusal,
        }
    };
    failure(
        refusal,
        ErrorKind::Unfit,
        &format!("is full: it has {} holders", held.len()),
    );
    server.memory.advance_clock(MINUTE);
    let _next = lock(&server.open().await).acquire().await.unwrap();
    assert_eq!(states(&store, "a").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn names_used_once_do_not_pile_up_under_a_long_lease() {
    let server = Rigged::sweeping();
    let store = server.open().await;
    for number in 0..1000 {
        let guard = hold(&store, &format!("n{number}"), LONG).await;
        guard.release().await.unwrap();
    }
    assert!(server.count("lock") < 600);
}
