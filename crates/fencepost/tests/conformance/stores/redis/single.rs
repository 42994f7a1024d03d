//! One server: what is stored, and what happens when it forgets.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use fencepost::ErrorKind;
use futures_util::future::join_all;
use testkit::eventually;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use super::*;
use crate::suites;

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_lock_is_one_expiring_key_with_a_random_id() {
    let server = Redis::start_with("slowlog-log-slower-than 0");
    let site = RedisSite::on(&server);
    let store = open(&site).await;
    let guard = hold(&store, "cert:a b", LONG).await;
    let id = site.run(0, &["GET", "lock:cert:a b"]);
    assert!(
        id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()),
        "{id}"
    );
    let left: u128 = site.run(0, &["PTTL", "lock:cert:a b"]).parse().unwrap();
    assert!((1..=LONG.as_millis()).contains(&left));
    let commands = site.run(0, &["SLOWLOG", "GET", "100"]).replace('\n', " ");
    assert!(
        commands.contains(&format!("SET lock:cert:a b {id} NX PX 600000")),
        "{commands}"
    );

    sleep(Duration::from_millis(50)).await;
    let listed = &store.list("").await.unwrap()[0];
    assert_eq!(
        (listed.pid(), listed.is_foreign()),
        (Some(std::process::id()), false)
    );
    assert!(listed.host().is_some());
    assert!((Duration::from_millis(40)..LONG / 2).contains(&listed.age().unwrap()));
    guard.release().await.unwrap();
    assert_eq!(site.leftovers(), 0);
    let _next = hold(&store, "cert:a b", LONG).await;
    assert_ne!(site.run(0, &["GET", "lock:cert:a b"]), id);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn prefixes_and_databases_keep_locks_apart() {
    let site = RedisSite::on(Redis::shared());
    let urls = [
        site.url(),
        site.url() + "?prefix=l*[",
        Redis::shared().url(),
    ];
    let mut guards = Vec::new();
    for url in urls {
        let store = Store::open(&url).await.unwrap();
        guards.push(plain(&store, "a", LONG).try_acquire().await.unwrap());
        assert_eq!(store.list("").await.unwrap().len(), 1);
    }
    assert_eq!(site.run(0, &["EXISTS", "lock:a", "l*[a"]), "2");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn correctness_and_modes_are_refused_by_name() {
    for site in [
        RedisSite::on(Redis::shared()),
        RedisSite::new(Redis::shared_nodes()),
    ] {
        let store = open(&site).await;
        for way_out in ["--for efficiency", "Postgres, etcd or ZooKeeper"] {
            failure(store.lock("a").acquire().await, ErrorKind::Unfit, way_out);
        }
        let lock = || plain(&store, "a", LONG);
        for (lock, asked) in [
            (lock().shared(), "shared locks"),
            (lock().permits(2), "permits"),
            (lock().lock_delay(SHORT), "lock-delay"),
        ] {
            failure(lock.acquire().await, ErrorKind::Unfit, asked);
        }
        assert_eq!(
            severity(&store, "tokens", "no tokens").await,
            Severity::UnfitForCorrectness
        );
        assert_eq!(site.leftovers(), 0);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_guard_dropped_at_shutdown_is_released() {
    for site in [
        RedisSite::on(Redis::shared()),
        RedisSite::new(Redis::shared_nodes()),
    ] {
        // A runtime drops its tasks in an order that varies with their ids.
        for _ in 0..8 {
            suites::cancellation::a_guard_dropped_at_shutdown_is_released(&RedisSite::new(
                site.nodes,
            ))
            .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_key_outlasts_a_renewal_that_overtook_its_grant() {
    let site = RedisSite::on(Redis::shared());
    let (link, observer, ttl) = (site.link(), open(&site).await, SHORT * 8);
    let store = link.open().await;
    let _keeps_the_lease = hold(&store, "other", ttl).await;
    // The renewal after 4 s then goes out before the grant's reply is in.
    sleep(Duration::from_secs(1)).await;
    link.each(|proxy| proxy.delay_replies(Duration::from_millis(3500)));
    let only_this_reply_is_late = async {
        until_listed(&observer, "target", 1).await;
        link.each(Proxy::heal);
    };
    let (guard, ()) = tokio::join!(hold(&store, "target", ttl), only_this_reply_is_late);
    store.list("other").await.unwrap();
    let (asked, promised) = (Instant::now(), guard.remaining());
    let left = Duration::from_millis(site.run(0, &["PTTL", "lock:target"]).parse().unwrap());
    assert!(
        left + asked.elapsed() >= promised,
        "{left:?} is less than {promised:?}"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_late_set_is_swept_away_long_before_it_expires() {
    let server = Redis::start();
    let site = RedisSite::on(&server);
    let link = site.link();
    let store = link.open().await;
    link.each(|proxy| proxy.hold_request(site.marker(Step::Add, "a")));
    hold(&store, "a", LONG).await.release().await.unwrap();
    site.run(0, &["CONFIG", "RESETSTAT"]);
    link.each(Proxy::release_held);
    eventually("the late SET lands", || async {
        site.run(0, &["INFO", "commandstats"])
            .contains("cmdstat_set:")
    })
    .await;
    until_clean(&site).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn waiters_in_one_process_are_served_in_order() {
    let site = RedisSite::on(Redis::shared());
    let (ours, theirs) = (open(&site).await, open(&site).await);
    let guard = hold(&theirs, "a", LONG).await;
    let (arrived, served) = (RefCell::new(0), RefCell::new(Vec::new()));
    let wait = async |number| {
        eventually("the one before waits", || async {
            *arrived.borrow() == number
        })
        .await;
        let mut waiter = Box::pin(hold(&ours, "a", LONG));
        tokio::time::timeout(Duration::from_millis(300), &mut waiter)
            .await
            .unwrap_err();
        *arrived.borrow_mut() += 1;
        let _guard = waiter.await;
        served.borrow_mut().push(number);
    };
    let release = async {
        eventually("all wait", || async { *arrived.borrow() == 5 }).await;
        guard.release().await.unwrap();
    };
    tokio::join!(join_all((0..5).map(wait)), release);
    assert_eq!(served.into_inner(), [0, 1, 2, 3, 4]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_process_that_always_wants_the_lock_starves_no_other() {
    let site = RedisSite::on(Redis::shared());
    let (greedy, modest) = (open(&site).await, open(&site).await);
    let hog = async {
        loop {
            let guard = hold(&greedy, "a", LONG).await;
            sleep(Duration::from_millis(20)).await;
            guard.release().await.unwrap();
        }
    };
    let take_turns = async {
        for _ in 0..20 {
            until_listed(&modest, "a", 1).await;
            hold(&modest, "a", LONG).await.release().await.unwrap();
        }
    };
    tokio::select! {
        () = hog => {}
        () = soon(take_turns) => {}
    }
}

/// One address, whose new connections go to the port in `target`.
async fn front(target: Arc<AtomicU16>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let target = target.load(Ordering::SeqCst);
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    port
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failover_keeps_replicated_locks_and_reports_the_others_lost() {
    let servers = [(); 2].map(|()| Redis::start_with("repl-diskless-sync-delay 0"));
    let (site, [old, new]) = (
        RedisSite::new(&servers),
        servers.each_ref().map(Redis::port),
    );
    site.run(1, &["REPLICAOF", "127.0.0.1", &old.to_string()]);
    let target = Arc::new(AtomicU16::new(old));
    let client = Client::start(site.url_via([front(target.clone()).await])).await;
    let store = client.store.clone();
    let replicated = hold(&store, "replicated", SHORT * 4).await;
    eventually("the replica has the lock", || async {
        site.run(1, &["EXISTS", "lock:replicated"]) == "1"
    })
    .await;
    assert_eq!(
        severity(&store, "replicas", "promoted").await,
        Severity::Warning
    );
    sleep(replicated.ttl() / 3).await;

    site.run(1, &["REPLICAOF", "NO", "ONE"]);
    let too_late = hold(&store, "too-late", SHORT * 4).await;
    // The old connections stay open, and now lead to a replica.
    site.run(0, &["REPLICAOF", "127.0.0.1", &new.to_string()]);
    target.store(new, Ordering::SeqCst);

    hold(&store, "after", LONG).await.release().await.unwrap();
    assert_eq!(soon(too_late.lost()).await.kind(), ErrorKind::Lost);
    replicated
        .while_held(sleep(replicated.ttl()))
        .await
        .unwrap();
    replicated.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_restart_loses_the_lock_unless_writes_are_kept() {
    let durable = "appendonly yes\nappendfsync always";
    for (settings, expected) in [("", Severity::Warning), (durable, Severity::Ok)] {
        let server = Redis::start_with(settings);
        let store = open(&RedisSite::on(&server)).await;
        assert_eq!(severity(&store, "persistence", "").await, expected);
        let guard = hold(&store, "a", LONG).await;
        server.process().restart();
        hold(&store, "b", LONG).await.release().await.unwrap();
        assert_eq!(guard.release().await.is_ok(), expected == Severity::Ok);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn eviction_is_warned_of_and_its_victim_is_told() {
    let server = Redis::start();
    let site = RedisSite::on(&server);
    let client = Client::start(site.url()).await;
    let store = client.store.clone();
    assert_eq!(severity(&store, "eviction", "no keys").await, Severity::Ok);
    let guard = hold(&store, "a", SHORT * 2).await;

    site.run(0, &["CONFIG", "SET", "maxmemory", "1"]);
    let refused = plain(&store, "b", LONG).try_acquire().await;
    failure(refused, ErrorKind::Unreachable, "out of memory");
    guard.while_held(sleep(guard.ttl())).await.unwrap();

    site.run(0, &["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    assert_eq!(
        severity(&store, "eviction", "volatile-lru").await,
        Severity::Warning
    );
    failure(
        guard.while_held(sleep(LONG / 8)).await,
        ErrorKind::Lost,
        "dropped it",
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_record_of_a_newer_or_unknown_form_is_refused() {
    let site = RedisSite::on(Redis::shared());
    let store = open(&site).await;
    for (stored, words) in [("2 anything", "upgrade"), ("garbage", "damaged")] {
        site.run(0, &["SET", "_fencepost:record:lock:a", stored]);
        failure(store.job("a").await, ErrorKind::Unfit, words);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn revoke_spares_lasting_data_under_a_prefix_of_the_users() {
    let site = RedisSite::on(Redis::shared());
    site.run(0, &["HSET", "app:users", "ann", "1"]);
    let store = Store::open(&(site.url() + "?prefix=app:")).await.unwrap();
    assert!(store.revoke("users").await.unwrap().is_empty());
    assert_eq!(site.run(0, &["EXISTS", "app:users"]), "1");
}
