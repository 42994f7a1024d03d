//! Sharing locks with other tools.

use std::process::Stdio;

use fencepost::ErrorKind;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::*;

conforms!(
    RedisSite::on(Redis::shared()).for_redis_py(),
    #[ignore = "needs Redis"]
    [basics, cancellation, holding, detached, once, faults]
);

/// A real redis-py `Lock`.
struct Python(Child);

impl Python {
    fn start(site: &RedisSite, key: &str, how: &str) -> Self {
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-c", include_str!("redis_lock.py")]);
        command.args([&url([site.nodes[0].port()], site.database), key, how]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self(command.kill_on_drop(true).spawn().unwrap())
    }

    async fn holds(&mut self) -> bool {
        let (mut output, mut word) = (self.0.stdout.take().unwrap(), [0; 5]);
        soon(output.read_exact(&mut word)).await.unwrap();
        &word == b"held\n"
    }

    /// Says whether the lock was still its own.
    async fn release(mut self) -> bool {
        soon(self.0.wait()).await.unwrap().success()
    }
}

#[tokio::test]
#[ignore = "needs Redis and redis-py"]
async fn fencepost_and_redis_py_exclude_each_other() {
    let site = || RedisSite::on(Redis::shared());
    for (site, key) in [(site().for_redis_py(), "report"), (site(), "lock:report")] {
        let store = open(&site).await;
        let guard = hold(&store, "report", LONG).await;
        assert!(!Python::start(&site, key, "try").holds().await);
        let mut python = Python::start(&site, key, "wait");
        guard.release().await.unwrap();
        assert!(python.holds().await);

        let lock = plain(&store, "report", LONG);
        failure(
            lock.acquire_within(SHORT / 4).await,
            ErrorKind::Busy,
            "busy",
        );
        let (guard, released) = tokio::join!(soon(lock.acquire()), python.release());
        assert!(released);
        guard.unwrap().release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Redis and redis-py"]
async fn a_redis_py_holder_is_listed_and_can_be_revoked() {
    let site = RedisSite::on(Redis::shared()).for_redis_py();
    let store = open(&site).await;
    let mut python = Python::start(&site, "report", "try");
    assert!(python.holds().await);
    let listed = store.list("").await.unwrap();
    assert_eq!(listed.len(), 1);
    assert_eq!(
        (listed[0].lock(), listed[0].is_foreign(), listed[0].pid()),
        ("report", true, None)
    );

    assert_eq!(store.revoke("report").await.unwrap().len(), 1);
    let guard = plain(&store, "report", LONG).try_acquire().await.unwrap();
    assert!(!python.release().await);
    guard.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis and Valkey"]
async fn a_key_of_another_type_is_a_foreign_holder_on_redis_and_valkey() {
    for server in [Redis::shared(), Redis::shared_valkey()] {
        let site = RedisSite::on(server);
        let store = open(&site).await;
        let overwritten = hold(&store, "a", LONG).await;
        site.run(0, &["DEL", "lock:a"]);
        site.run(0, &["HSET", "lock:a", "some-uuid:1", "1"]);
        failure(overwritten.release().await, ErrorKind::Lost, "revoked");
        failure(
            plain(&store, "a", LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
        assert!(store.list("").await.unwrap()[0].is_foreign());
        assert_eq!(store.revoke("a").await.unwrap().len(), 1);
        assert_eq!(site.leftovers(), 0);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn without_a_prefix_lasting_data_and_records_are_no_locks() {
    let site = RedisSite::on(Redis::shared()).for_redis_py();
    let store = open(&site).await;
    site.run(0, &["SET", "customer:1", "Ada"]);
    assert_eq!(states(&store, "").await, []);
    assert!(store.revoke("customer:1").await.unwrap().is_empty());
    assert_eq!(site.run(0, &["GET", "customer:1"]), "Ada");
    let reserved = plain(&store, "_fencepost:record:a", LONG)
        .try_acquire()
        .await;
    failure(reserved, ErrorKind::InvalidInput, "reserved");
}
