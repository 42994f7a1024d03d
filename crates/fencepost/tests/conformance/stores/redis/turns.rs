//! Waiters in different processes take turns.

use std::cell::RefCell;

use fencepost::{Efficiency, ErrorKind, Guard};
use futures_util::future::join_all;
use testkit::eventually;
use testkit::redis::Cluster;
use tokio::task::JoinHandle;

use super::*;

/// The characters in a queue's header, and in each ticket.
const HEADER: usize = 18;
const TICKET: usize = 62;

/// Waits until each of the servers has so many tickets in its one queue.
async fn until_queued(servers: &[Redis], database: u32, count: usize) {
    let length = |server: &Redis| match server.run(database, &["KEYS", "_fencepost:queue:*"]) {
        key if key.is_empty() => 0,
        key => server
            .run(database, &["GET", &key])
            .len()
            .saturating_sub(HEADER),
    };
    eventually(&format!("{count} are queued"), || async {
        servers
            .iter()
            .all(|server| length(server) == count * TICKET)
    })
    .await;
}

fn start_waiting(client: &Client) -> JoinHandle<Guard<Efficiency>> {
    let lock = plain(&client.store, "a", LONG);
    client.spawn(async move { lock.acquire().await.unwrap() })
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn processes_are_served_in_the_order_of_their_arrival_and_a_holder_goes_to_the_back() {
    let cluster = Cluster::start(String::new);
    let owner = cluster.locate("lock:a").1;
    let sites = [
        RedisSite::on(Redis::shared()),
        RedisSite::new(Redis::shared_nodes()),
    ];
    let sites = sites.map(|site| (site.url(), site.nodes, site.database));
    let in_cluster = (cluster.url(), &cluster.nodes[owner..=owner], 0);
    for (url, servers, database) in sites.into_iter().chain([in_cluster]) {
        let stores = join_all((0..5).map(|_| Store::open(&url))).await;
        let stores: Vec<_> = stores.into_iter().map(Result::unwrap).collect();
        let mut guard = hold(&stores[0], "a", LONG).await;
        let mut waiters = std::collections::VecDeque::new();
        for store in stores.iter().cycle().skip(1).take(14) {
            let lock = plain(store, "a", LONG);
            waiters.push_back(tokio::spawn(async move { lock.acquire().await.unwrap() }));
            until_queued(servers, database, waiters.len()).await;
            if waiters.len() == 4 {
                guard.release().await.unwrap();
                // This hangs if another gets the lock, since no one releases it.
                guard = soon(waiters.pop_front().unwrap()).await.unwrap();
            }
        }
        waiters.iter().for_each(JoinHandle::abort);
        until_queued(servers, database, 0).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn contenders_that_always_want_the_lock_get_equal_shares_whatever_their_distance() {
    let site = RedisSite::on(Redis::shared());
    let far = site.link();
    far.each(|proxy| proxy.delay_replies(std::time::Duration::from_millis(3)));
    let stores = [
        far.open().await,
        open(&site).await,
        open(&site).await,
        open(&site).await,
    ];
    let (gate, grants) = (
        hold(&open(&site).await, "a", LONG).await,
        RefCell::new([0; 4]),
    );
    let contend = async |(at, store)| {
        while grants.borrow().iter().sum::<u32>() < 120 {
            let guard = hold(store, "a", LONG).await;
            grants.borrow_mut()[at] += 1;
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            guard.release().await.unwrap();
        }
    };
    let start = async {
        until_queued(site.nodes, site.database, 4).await;
        gate.release().await.unwrap();
    };
    tokio::join!(join_all(stores.iter().enumerate().map(contend)), start);
    let grants: [u32; 4] = grants.into_inner();
    assert!(grants.iter().all(|&own| own >= 24), "{grants:?}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_paused_waiter_is_passed_over_and_has_its_place_again_when_it_wakes() {
    let site = RedisSite::on(Redis::shared());
    let queued = |count| until_queued(site.nodes, site.database, count);
    let guard = hold(&open(&site).await, "a", LONG).await;
    let (clients, mut waiters) = (
        join_all((0..3).map(|_| Client::start(site.url()))).await,
        Vec::new(),
    );
    for client in &clients {
        waiters.push(start_waiting(client));
        queued(waiters.len()).await;
    }
    let pause = clients[0].pause().await;
    guard.release().await.unwrap();
    let second = soon(waiters.remove(1)).await.unwrap();
    queued(1).await;
    drop(pause);
    queued(2).await;
    second.release().await.unwrap();
    for waiter in waiters {
        soon(waiter).await.unwrap().release().await.unwrap();
    }
    until_clean(&site).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_dead_waiter_does_not_make_a_free_lock_look_busy() {
    let site = RedisSite::on(Redis::shared());
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let guard = hold(&store, "a", LONG).await;
    let _waiter = start_waiting(&client);
    until_queued(site.nodes, site.database, 1).await;
    let _pause = client.pause().await;
    let lock = plain(&store, "a", LONG);
    failure(lock.try_acquire().await, ErrorKind::Busy, "busy");
    guard.release().await.unwrap();
    for lock in [lock.clone(), lock.value("by the other script")] {
        lock.try_acquire().await.unwrap().release().await.unwrap();
    }
    // Shorter than the dead waiter's turn.
    let limit = std::time::Duration::from_millis(20);
    let guard = plain(&store, "a", LONG).acquire_within(limit).await;
    guard.unwrap().release().await.unwrap();
    until_clean(&site).await;
}
