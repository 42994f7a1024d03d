//! Which releases are synced, and what a crash does to those that are not.

use std::process::Command;
use std::time::Duration;

use fencepost::once::{JobState, Outcome, Period};
use fencepost::{ErrorKind, Guard};
use testkit::Postgres;

use super::PostgresSite;
use crate::support::*;

/// The longest lease whose release is not synced.
const MINUTE: Duration = Duration::from_secs(60);

fn quiet_server() -> Postgres {
    Postgres::start_with("autovacuum = off\nbgwriter_lru_maxpages = 0")
}

/// From now on, only a synced commit writes the log. The process ends with its server.
fn stop_wal_writer(site: &PostgresSite) {
    let find = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'";
    testkit::wait_until("the WAL writer sleeps", || {
        let asleep = format!("{find} AND wait_event = 'WalWriterMain'");
        !site.database.sql(&asleep).is_empty()
    });
    let mut stop = Command::new("kill");
    stop.args(["-STOP", &site.database.sql(find)]);
    assert!(stop.status().unwrap().success());
}

async fn is_synced(site: &PostgresSite, step: impl Future<Output = ()>) -> bool {
    let flushed = || site.database.sql("SELECT pg_current_wal_flush_lsn()");
    let before = flushed();
    step.await;
    flushed() != before
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_release_is_synced_only_where_its_loss_would_matter() {
    let server = quiet_server();
    let site = PostgresSite::on(&server);
    let store = open(&site).await;
    let lock = |name: &str| store.lock(name).ttl(MINUTE);
    let take = async |name: &str| lock(name).acquire().await.unwrap();
    let release = async |guard: Guard| guard.release().await.unwrap();
    let together = async |one: Guard, other: Guard| {
        tokio::join!(release(one), release(other));
    };
    stop_wal_writer(&site);

    assert!(!is_synced(&site, release(take("a").await)).await);
    assert!(!is_synced(&site, together(take("a").await, take("b").await)).await);

    let long = lock("long").ttl(MINUTE + SHORT).acquire().await.unwrap();
    assert!(is_synced(&site, release(long)).await);
    let long = lock("long").ttl(MINUTE + SHORT).acquire().await.unwrap();
    assert!(is_synced(&site, together(long, take("z").await)).await);
    let delayed = lock("a").lock_delay(SHORT).acquire().await.unwrap();
    assert!(is_synced(&site, release(delayed)).await);
    for ttl in [MINUTE, LONG] {
        let detached = lock("a").ttl(ttl).acquire_detached(None).await.unwrap();
        assert!(is_synced(&site, async { store.release(&detached).await.unwrap() }).await);
    }
    let _revoked = take("revoked").await;
    assert!(
        is_synced(&site, async {
            drop(store.revoke("revoked").await.unwrap())
        })
        .await
    );

    // This waiter writes nothing when it is granted the lock.
    let (awaited, id) = (take("awaited").await, "1".repeat(32));
    site.database.sql(&format!(
        "SELECT fencepost_store.open_lease('{id}', 600000);
         SELECT fencepost_store.add_one('awaited', '{id}', '{id}', 'x', 'host', 1, false)"
    ));
    assert!(is_synced(&site, release(awaited)).await);

    // The two share a transaction, in which the removal comes last.
    let (guard, mut granted) = (take("z").await, None);
    let both = async { granted = Some(tokio::join!(release(guard), take("a"))) };
    assert!(is_synced(&site, both).await);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_crash_that_undoes_a_release_repeats_no_token_and_lets_no_two_hold() {
    let server = quiet_server();
    let site = PostgresSite::on(&server);
    let link = site.link();
    let (store, rival) = (link.open().await, open(&site).await);
    let tokens =
        "SELECT string_agg(token::text, ' ') FROM fencepost_store.entries WHERE name = 'a'";
    let ttl = SHORT * 10;
    stop_wal_writer(&site);

    let guard = store.lock("a").ttl(ttl).acquire().await.unwrap();
    let first = guard.token();
    let job = store.lock("job").ttl(ttl).once(Period::key("k").unwrap());
    let Outcome::Due(attempt) = job.begin().await.unwrap() else {
        panic!("a new key is due");
    };
    attempt.succeed().await.unwrap();
    guard.release().await.unwrap();
    // The holder would clear up before this test has seen the entry.
    link.each(|proxy| proxy.cut());
    server.restart();
    assert_eq!(site.database.sql(tokens), first.to_string(), "not undone");
    assert_eq!(
        rival.job("job").await.unwrap().unwrap().state(),
        JobState::Done
    );
    link.each(|proxy| proxy.heal());
    let guard = soon(rival.lock("a").ttl(ttl).acquire()).await.unwrap();
    let second = guard.token();
    assert!(second > first);

    // The next grant takes the release before it to the disk.
    stop_wal_writer(&site);
    guard.release().await.unwrap();
    let guard = store.lock("a").ttl(LONG).acquire().await.unwrap();
    let third = guard.token();
    server.restart();
    assert!(third > second);
    assert_eq!(site.database.sql(tokens), third.to_string());
    failure(rival.lock("a").try_acquire().await, ErrorKind::Busy, "busy");
    guard.release().await.unwrap();
    assert!(soon(rival.lock("a").acquire()).await.unwrap().token() > third);
}
