//! Servers that are starting, overloaded or failing over, and how many connections a client takes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use fencepost::ErrorKind;
use testkit::{eventually, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::*;

/// A connection that stays open, so that it can configure a server that takes no new ones.
struct Admin(TcpStream);

impl Admin {
    fn of(server: &Redis) -> Self {
        let mut admin = Self(TcpStream::connect(("127.0.0.1", server.port())).unwrap());
        admin.run("PING");
        admin
    }

    fn send(&mut self, command: &str) {
        self.0
            .write_all(format!("{command}\r\n").as_bytes())
            .unwrap();
    }

    fn run(&mut self, command: &str) -> String {
        self.send(command);
        let mut answer = vec![0; 1 << 16];
        let length = self.0.read(&mut answer).unwrap();
        String::from_utf8_lossy(&answer[..length]).into_owned()
    }

    /// Waits until the server has sent an error with this code.
    async fn until_refused(&mut self, code: &str) {
        while !self.run("INFO errorstats").contains(code) {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_request_outlasts_a_server_that_is_full_or_no_primary_for_a_while() {
    let replica_of = format!("REPLICAOF 127.0.0.1 {}", free_port());
    for (begin, code, end) in [
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        (
            "CONFIG SET min-replicas-to-write 1",
            "NOREPLICAS",
            "CONFIG SET min-replicas-to-write 0",
        ),
        (&replica_of, "READONLY", "REPLICAOF NO ONE"),
    ] {
        let server = Redis::start();
        let (store, mut admin) = (open(&RedisSite::on(&server)).await, Admin::of(&server));
        admin.run(begin);
        let recover = async {
            admin.until_refused(code).await;
            admin.run(end);
        };
        let (guard, ()) = tokio::join!(hold(&store, "a", LONG), soon(recover));
        guard.release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_server_that_is_busy_loading_or_out_of_connections_counts_as_unreachable() {
    let slow = "lua-time-limit 1\nenable-debug-command yes\nkey-load-delay 100000\n\
                loading-process-events-interval-bytes 1024";
    let fail = async |setup: &[&str], last: &str, words: &str| {
        let server = Redis::start_with(slow);
        let (mut admin, mut probe) = (Admin::of(&server), Admin::of(&server));
        setup.iter().for_each(|command| drop(admin.run(command)));
        admin.send(last);
        while !probe.run("GET a").contains(words) && !last.starts_with("PING") {
            sleep(Duration::from_millis(20)).await;
        }
        let acquire = async {
            let store = Store::open(&server.url()).await?;
            plain(&store, "a", LONG).try_acquire().await
        };
        failure(acquire.await, ErrorKind::Unreachable, words);
    };
    let fill = [
        "CONFIG SET rdbcompression no",
        "DEBUG POPULATE 2000 key 2000",
    ];
    soon(async {
        tokio::join!(
            fail(&[], "EVAL \"while true do end\" 0", "BUSY"),
            fail(&fill, "DEBUG RELOAD", "LOADING"),
            fail(
                &["CONFIG SET maxclients 2"],
                "PING",
                "max number of clients"
            ),
        )
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis and Valkey"]
async fn one_connection_serves_holding_waiting_and_listing_on_redis_and_valkey() {
    for server in [Redis::start(), Redis::start_valkey("")] {
        let (site, mut admin) = (RedisSite::on(&server), Admin::of(&server));
        let (holder, waiter) = (Client::start(site.url()).await, open(&site).await);
        admin.run("CONFIG SET maxclients 3");
        admin.run("CONFIG RESETSTAT");
        let guard = hold(&holder.store, "a", SHORT * 2).await;
        let release = async {
            while !admin.run("PUBSUB CHANNELS").contains("lock:a") {
                sleep(Duration::from_millis(20)).await;
            }
            guard.while_held(sleep(guard.ttl() / 2)).await.unwrap();
            assert_eq!(waiter.list("").await.unwrap().len(), 1);
            guard.release().await.unwrap();
        };
        let (next, ()) = tokio::join!(hold(&waiter, "a", LONG), soon(release));
        next.release().await.unwrap();
        assert!(!admin.run("PUBSUB CHANNELS").contains("lock:a"));
        assert!(admin.run("INFO stats").contains("rejected_connections:0\r"));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_waiter_that_cannot_reconnect_to_a_full_server_keeps_waiting() {
    let server = Redis::start();
    let (site, mut admin) = (RedisSite::on(&server), Admin::of(&server));
    site.run(0, &["SET", "lock:a", "a rival's"]);
    let waiter = open(&site).await;
    let overload = async {
        let mut until = async |command, words, is_there| {
            while admin.run(command).contains(words) != is_there {
                sleep(Duration::from_millis(20)).await;
            }
        };
        until("PUBSUB CHANNELS", "lock:a", true).await;
        until("CONFIG SET maxclients 1", "OK", true).await;
        until("CLIENT KILL TYPE pubsub", ":", true).await;
        until("INFO stats", "rejected_connections:0\r", false).await;
        until("CONFIG SET maxclients 100", "OK", true).await;
        until("PUBSUB CHANNELS", "lock:a", true).await;
        site.run(0, &["DEL", "lock:a"]);
    };
    drop(tokio::join!(hold(&waiter, "a", LONG), soon(overload)));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn opening_for_an_endless_wait_outlasts_a_full_server() {
    let server = Redis::start();
    let (url, mut admin) = (server.url(), Admin::of(&server));
    admin.run("CONFIG SET maxclients 1");
    let make_room = async {
        // Longer than one call is retried.
        sleep(Duration::from_secs(11)).await;
        admin.run("CONFIG SET maxclients 100");
    };
    let (opened, ()) = tokio::join!(soon(Store::open_waiting(&url, None)), make_room);
    opened.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_stray_key_beside_one_lock_costs_no_lock_its_renewal() {
    let site = RedisSite::on(Redis::shared());
    let client = Client::start(site.url()).await;
    let ttl = SHORT * 2;
    let (_a, b) = tokio::join!(hold(&client.store, "a", ttl), hold(&client.store, "b", ttl));
    let spoil = "redis.call('DEL', KEYS[1]); redis.call('LPUSH', KEYS[1], 'x')";
    site.run(0, &["EVAL", spoil, "1", "_fencepost:label:lock:a"]);
    b.while_held(sleep(ttl)).await.unwrap();
}

/// Stands in for a proxy that has no RESP3.
async fn resp2_only(target: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut first = [0; 512];
                let length = client.read(&mut first).await?;
                if String::from_utf8_lossy(&first).contains("HELLO\r\n$1\r\n3") {
                    return client.write_all(b"-NOPROTO unsupported protocol\r\n").await;
                }
                let mut server = tokio::net::TcpStream::connect(("127.0.0.1", target)).await?;
                server.write_all(&first[..length]).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await?;
                Ok(())
            });
        }
    });
    port
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_waiter_polls_where_only_resp2_is_spoken() {
    let server = Redis::start();
    let site = RedisSite::on(&server);
    let guard = hold(&open(&site).await, "a", LONG).await;
    let url = site.url_via([resp2_only(server.port()).await]);
    let waiter = Store::open(&url).await.unwrap();
    let release = async {
        eventually("the waiter has tried again", || async {
            site.run(0, &["INFO", "commandstats"])
                .contains("cmdstat_pttl")
        })
        .await;
        guard.release().await.unwrap();
    };
    drop(tokio::join!(hold(&waiter, "a", LONG), release));
    assert!(!site.run(0, &["INFO", "commandstats"]).contains("subscribe"));
}
