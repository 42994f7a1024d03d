//! Late writes, deaths and servers that break the rules, on paused time.

use std::time::Duration;

use fencepost::document::{Content, DocumentStore, Key};
use fencepost::once::{Outcome, Period};
use fencepost::{ErrorKind, Store};
use tokio::time::{Instant, sleep};

use super::rigged::{Conditions, Fate, Rigged};
use crate::support::*;

const TTL: Duration = Duration::from_secs(30);
const HOUR: Duration = Duration::from_secs(3600);

/// Leaves a grant that no process renews.
async fn die_holding(server: &Rigged, name: &str, lock_delay: Duration) {
    let store = server.open().await;
    let lock = store.lock(name).ttl(TTL).lock_delay(lock_delay);
    let _handle = lock.acquire_detached(None).await.unwrap();
    store.flush().await;
}

async fn find(server: &Rigged, group: &str) -> (Key, fencepost::document::Document) {
    let mut page = server.memory.scan(group, None).await.unwrap();
    let (key, document) = page.documents.pop().unwrap();
    (key, document.unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_server_that_does_not_keep_conditions_is_refused() {
    for conditions in [Conditions::Ignored, Conditions::Racy] {
        let mut server = Rigged::keeping();
        server.conditions = conditions;
        let opened = Store::from_documents(server.clone()).await;
        failure(opened, ErrorKind::Unfit, "ignores the conditions");
        assert_eq!(server.count("meta"), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn one_try_takes_over_from_a_holder_that_died_long_ago() {
    for server in [Rigged::keeping(), Rigged::sweeping()] {
        die_holding(&server, "a", TTL).await;
        sleep(HOUR).await;
        let store = server.open().await;
        assert!(store.lock("a").try_acquire().await.unwrap().is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_clock_a_waiter_times_the_lease_and_the_delay_itself() {
    let mut server = Rigged::sweeping();
    server.has_clock = false;
    die_holding(&server, "a", TTL / 2).await;
    let began = Instant::now();
    let _next = hold(&server.open().await, "a", LONG).await;
    assert!(
        (TTL * 3 / 2..TTL * 2).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn short_lived_processes_clear_away_what_crashes_leave() {
    for (server, locks) in [(Rigged::keeping(), 3), (Rigged::sweeping(), 0)] {
        die_holding(&server, "a", TTL).await;
        die_holding(&server, "b", Duration::ZERO).await;
        for _ in 0..2 {
            sleep(HOUR).await;
            let store = server.open().await;
            hold(&store, "c", TTL).await.release().await.unwrap();
            store.flush().await;
        }
        assert_eq!((server.count("lease"), server.count("lock")), (0, locks));
    }
}

#[tokio::test(start_paused = true)]
async fn short_lived_processes_work_off_more_leases_than_one_has_time_for() {
    let mut server = Rigged::keeping();
    for _ in 0..300 {
        die_holding(&server, "a", Duration::ZERO).await;
        server.open().await.revoke("a").await.unwrap();
    }
    assert_eq!(server.count("lease"), 300);
    server.round_trip = Duration::from_millis(40);
    for _ in 0..20 {
        server.memory.advance_clock(HOUR);
        // A process of its own, whose tasks end with it.
        let server = server.clone();
        let process = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_all().start_paused(true).build().unwrap();
            runtime.block_on(async {
                let store = server.open().await;
                hold(&store, "c", TTL).await.release().await.unwrap();
                store.flush().await;
            });
        };
        std::thread::spawn(process).join().unwrap();
    }
    assert_eq!(server.count("lease"), 0);
}

#[tokio::test(start_paused = true)]
async fn releasing_a_detached_grant_too_late_leaves_its_lock_delay() {
    for server in [Rigged::keeping(), Rigged::sweeping()] {
        let store = server.open().await;
        let lock = store.lock("a").ttl(TTL).lock_delay(TTL);
        let handle = lock.acquire_detached(None).await.unwrap();
        sleep(TTL + TTL / 3).await;
        let released = server.open().await.release(&handle).await;
        failure(released, ErrorKind::Lost, "ran out");
        failure(lock.try_acquire().await, ErrorKind::Busy, "busy");
        sleep(TTL).await;
        assert!(lock.try_acquire().await.unwrap().is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_was_revoked_before_its_reply_came_is_not_added_again() {
    for server in [Rigged::keeping(), Rigged::sweeping()] {
        let (store, operator) = (server.open().await, server.open().await);
        server.next_write_with("entries", Fate::Unanswered);
        let revoke = async {
            sleep(Duration::from_millis(100)).await;
            assert_eq!(operator.revoke("a").await.unwrap().len(), 1);
        };
        let lock = plain(&store, "a", HOUR);
        let (first, ()) = tokio::join!(lock.try_acquire(), revoke);
        // It has started again with a new entry, which others respect.
        let second = plain(&operator, "a", HOUR).try_acquire().await;
        failure(second, ErrorKind::Busy, "busy");
        assert!(first.unwrap().is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn a_contender_that_was_just_turned_away_sees_the_clock_move_on() {
    let server = Rigged::sweeping();
    let stale = hold(&server.open().await, "a", TTL).await;
    let lock = plain(&server.open().await, "a", TTL);
    failure(lock.try_acquire().await, ErrorKind::Busy, "busy");
    server.memory.advance_clock(TTL * 2);
    assert!(lock.try_acquire().await.unwrap().is_held() && stale.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_late_creation_after_a_sweep_lowers_no_token() {
    let server = Rigged::sweeping();
    server.next_write_with("lock-", Fate::Late(HOUR));
    let mut tokens = Vec::new();
    for documents in [0, 0, 1] {
        sleep(HOUR * documents).await;
        assert_eq!(server.count("lock"), documents as usize);
        let store = server.open().await;
        let guard = store.lock("a").try_acquire().await.unwrap();
        tokens.push(guard.token());
        guard.release().await.unwrap();
        store.flush().await;
    }
    assert!(tokens.is_sorted_by(|one, next| one < next), "{tokens:?}");
}

#[tokio::test(start_paused = true)]
async fn a_late_entry_of_a_caller_that_gave_up_never_lands() {
    for server in [Rigged::keeping(), Rigged::sweeping()] {
        let store = server.open().await;
        let _lease = hold(&store, "x", HOUR).await;
        server.next_write_with("entries", Fate::Late(TTL));
        let lock = plain(&store, "a", HOUR);
        assert!(tokio::time::timeout(SHORT, lock.acquire()).await.is_err());
        sleep(TTL * 2).await;
        assert_eq!(states(&server.open().await, "a").await, []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_stops_halfway_is_finished_by_the_holder() {
    let server = Rigged::sweeping();
    let (store, operator) = (server.open().await, server.open().await);
    let guard = store.lock("a").lock_delay(TTL * 2).acquire().await.unwrap();
    let _lease = hold(&store, "x", TTL).await;
    server.next_write_with("delays", Fate::Late(HOUR));
    assert!(
        tokio::time::timeout(SHORT, operator.revoke("a"))
            .await
            .is_err()
    );
    assert!(soon(guard.lost()).await.to_string().contains("revoked"));
    drop(guard);
    sleep(TTL).await;
    assert!(!find(&server, "lease").await.1.body.contains("revoked"));
    assert_eq!(
        states(&operator, "a").await,
        [fencepost::ContenderState::Delaying]
    );
}

#[tokio::test(start_paused = true)]
async fn a_holder_learns_that_a_document_was_deleted_by_hand() {
    for group in ["lock", "lease"] {
        let server = Rigged::keeping();
        let guard = hold(&server.open().await, "a", TTL).await;
        let (key, document) = find(&server, group).await;
        server.memory.delete(&key, &document.version).await.unwrap();
        assert!(tokio::time::timeout(TTL, guard.lost()).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_a_failover_undid_does_not_keep_the_lock() {
    let server = Rigged::sweeping();
    let store = server.open().await;
    let guard = hold(&store, "a", TTL).await;
    let (key, held) = find(&server, "lock").await;
    let _lease = hold(&store, "x", TTL).await;
    guard.release().await.unwrap();
    let released = server.memory.get(&key).await.unwrap().unwrap().version;
    let undo = server
        .memory
        .put(&key, Content::new(&held.body), Some(&released));
    assert!(undo.await.unwrap().is_some());
    assert!(hold(&server.open().await, "a", TTL).await.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_revoked_holders_late_record_does_not_replace_the_next() {
    for server in [Rigged::keeping(), Rigged::sweeping()] {
        let (old, new) = (server.open().await, server.open().await);
        let job = |store: &Store, key| store.lock("job").once(Period::key(key).unwrap());
        let begin = async |store: &Store, key| match job(store, key).begin().await.unwrap() {
            Outcome::Due(attempt) => attempt,
            Outcome::Settled(settled) => panic!("{settled:?}"),
        };
        // A key's record moves to a document of its own when the next key starts.
        begin(&old, "k").await.fail().await.unwrap();
        server.next_write_with(r#"{"record""#, Fate::Late(SHORT));
        let stale = job(&old, "next");
        let take_over = async {
            sleep(SHORT / 4).await;
            assert!(!server.has_rules_left());
            assert_eq!(new.revoke("job").await.unwrap().len(), 1);
            for key in ["k", "last"] {
                begin(&new, key).await.succeed().await.unwrap();
            }
        };
        let (stale, ()) = tokio::join!(stale.begin(), take_over);
        assert_eq!(stale.err().unwrap().kind(), ErrorKind::Lost);
        let outcome = job(&new, "k").begin().await.unwrap();
        assert!(matches!(outcome, Outcome::Settled(_)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_or_newer_document_is_named() {
    let server = Rigged::keeping();
    let store = server.open().await;
    let _held = hold(&store, "a", LONG).await;
    for (group, body, words) in [
        ("lock", "{}", "is damaged"),
        ("meta", r#"{"format":3}"#, "format 3"),
    ] {
        let (key, document) = find(&server, group).await;
        let write = server
            .memory
            .put(&key, Content::new(body), Some(&document.version));
        write.await.unwrap();
        let listed = async { Store::from_documents(server.clone()).await?.list("").await };
        failure(listed.await, ErrorKind::Unfit, words);
    }
}
