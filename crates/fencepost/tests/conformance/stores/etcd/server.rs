//! What can happen to one server and its data.

use std::time::Duration;

use fencepost::fence::FileFence;
use fencepost::{ContenderState, ErrorKind, Severity};
use futures_util::future::join_all;
use testkit::eventually;
use tokio::time::sleep;

use super::*;

/// One waiter after another. Left to the slow poll, this would take longer than `soon` allows.
async fn hand_overs_are_pushed(holder: &Store, waiter: &Store) {
    soon(async {
        for _ in 0..60 {
            let guard = hold(holder, "a", LONG).await;
            let release = async {
                until_listed(holder, "a", 2).await;
                sleep(Duration::from_millis(50)).await;
                guard.release().await.unwrap();
            };
            let (next, ()) = tokio::join!(hold(waiter, "a", LONG), release);
            next.release().await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_lease_is_rounded_up_and_reported() {
    let store = open(&EtcdSite::new()).await;
    for (asked_ms, granted) in [(100, 2), (4001, 5), (7000, 7)] {
        let guard = hold(&store, "a", Duration::from_millis(asked_ms)).await;
        assert_eq!(guard.ttl(), Duration::from_secs(granted));
    }
    assert!(
        finding(&store, "lease")
            .await
            .detail()
            .ends_with("at least 2s")
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_default_store_leaves_one_key_and_no_lease() {
    let etcd = Etcd::start();
    let store = Store::open(&format!("etcd://127.0.0.1:{}", etcd.port()))
        .await
        .unwrap();
    let guard = store
        .lock("a")
        .ttl(LONG)
        .lock_delay(SHORT)
        .acquire()
        .await
        .unwrap();
    assert_eq!(guard.token().get() as u64 + 1, etcd.status("Revision"));
    store.revoke("a").await.unwrap();
    drop(guard);
    eventually("nothing is left", || async {
        store.flush().await;
        etcd.ctl(&["lease", "list"]) == "found 0 leases"
    })
    .await;
    assert_eq!(etcd.keys(""), ["/fencepost/meta"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn one_ended_lease_does_not_fail_its_batch() {
    let etcd = Etcd::start();
    let store = open(&EtcdSite::on(&etcd)).await;
    let doomed = hold(&store, "doomed", LONG).await;
    let leases = etcd.ctl(&["lease", "list"]);
    let _keeps_its_lease = hold(&store, "kept", LONG * 2).await;
    etcd.ctl(&["lease", "revoke", leases.lines().last().unwrap()]);

    let asked = [("a", LONG * 2), ("b", LONG), ("c", LONG * 2)];
    let guards = join_all(asked.map(|(name, ttl)| hold(&store, name, ttl))).await;
    assert!(guards.iter().all(|guard| guard.is_held()));
    failure(
        doomed.release().await,
        ErrorKind::Lost,
        "ended its lease early",
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_list_of_several_pages_is_whole() {
    let store = open(&EtcdSite::new()).await;
    let names: Vec<_> = (0..2100).map(|number| format!("{number:04}")).collect();
    let _guards = join_all(names.iter().map(|name| hold(&store, name, LONG))).await;
    let listed = store.list("").await.unwrap();
    assert!(listed.iter().map(|holder| holder.lock()).eq(&names));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_waiter_that_was_cut_off_during_a_compaction_is_granted() {
    let etcd = Etcd::start();
    let site = EtcdSite::on(&etcd);
    let (link, store) = (site.link(), open(&site).await);
    let (holder, far) = (hold(&store, "a", LONG).await, link.open().await);
    let outage = async {
        until_listed(&store, "a", 2).await;
        sleep(Duration::from_millis(300)).await;
        link.each(Proxy::cut);
        holder.release().await.unwrap();
        etcd.ctl(&["put", "later", "x"]);
        etcd.ctl(&[
            "compact",
            "--physical",
            &etcd.status("Revision").to_string(),
        ]);
        link.each(Proxy::heal);
    };
    let (guard, ()) = tokio::join!(hold(&far, "a", LONG), outage);
    guard.release().await.unwrap();
    hand_overs_are_pushed(&store, &far).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_full_etcd_is_named_and_holders_still_renew_and_release() {
    let etcd = Etcd::start_with(&["--quota-backend-bytes=1000000"]);
    let store = open(&EtcdSite::on(&etcd)).await;
    let guard = hold(&store, "a", SHORT * 4).await;
    let detached = store
        .lock("c")
        .ttl(LONG)
        .acquire_detached(None)
        .await
        .unwrap();
    assert_eq!(finding(&store, "alarms").await.severity(), Severity::Ok);
    let filler = "x".repeat(100_000);
    eventually("etcd is full", || async {
        let mut put = tokio::process::Command::from(etcd.etcdctl());
        !put.args(["put", "ballast", &filler])
            .output()
            .await
            .unwrap()
            .status
            .success()
    })
    .await;

    failure(
        store.lock("b").ttl(LONG).try_acquire().await,
        ErrorKind::Io,
        "alarm disarm",
    );
    let alarms = finding(&store, "alarms").await;
    assert_eq!(alarms.severity(), Severity::Unfit);
    assert!(alarms.detail().contains("NOSPACE"));
    guard.while_held(sleep(guard.ttl())).await.unwrap();
    guard.release().await.unwrap();
    store.renew(&detached).await.unwrap();
    store.release(&detached).await.unwrap();
    assert_eq!(states(&store, "").await, []);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_newer_format_or_garbage_is_refused_by_old_and_new_clients() {
    for (meta, words) in [(r#"{"format":2}"#, "has format 2"), ("junk", "damaged")] {
        let site = EtcdSite::new();
        let store = open(&site).await;
        site.etcd.ctl(&["put", &site.key("meta"), meta]);
        failure(Store::open(&site.url()).await, ErrorKind::Unfit, words);
        failure(store.lock("a").try_acquire().await, ErrorKind::Unfit, words);
        failure(store.list("").await, ErrorKind::Unfit, words);
        assert_eq!(site.leftovers(), 0);
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn garbage_never_makes_a_lock_look_free() {
    for section in ["queue", "delay"] {
        let site = EtcdSite::new();
        let store = open(&site).await;
        site.etcd
            .ctl(&["put", &site.key(&format!("{section}\ta\tjunk")), "junk"]);
        let (damaged, intact) = (store.lock("a"), store.lock("b"));
        let (damaged, intact) = tokio::join!(damaged.acquire(), intact.acquire());
        failure(damaged, ErrorKind::Unfit, "junk");
        intact.unwrap().release().await.unwrap();
        failure(store.list("a").await, ErrorKind::Unfit, "damaged");
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_holder_and_its_waiter_ride_out_a_restart() {
    let etcd = Etcd::start();
    let store = open(&EtcdSite::on(&etcd)).await;
    let guard = hold(&store, "a", LONG).await;
    let restart = async {
        until_listed(&store, "a", 2).await;
        etcd.restart();
        assert_eq!(
            states(&store, "a").await,
            [ContenderState::Holding, ContenderState::Waiting]
        );
        guard.release().await.unwrap();
    };
    let (next, ()) = tokio::join!(hold(&store, "a", LONG), restart);
    next.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn after_a_restore_no_old_token_writes_and_advance_fixes_it() {
    let (etcd, folder) = (Etcd::start(), tempfile::tempdir().unwrap());
    let (site, path) = (EtcdSite::on(&etcd), folder.path().join("data"));
    let (store, other, fence) = (open(&site).await, open(&site).await, FileFence::new(&path));
    let acquire = async || soon(store.lock("a").ttl(LONG).acquire()).await.unwrap();
    etcd.save_snapshot();
    hand_overs_are_pushed(&store, &other).await;
    let stale = acquire().await;
    let stale_file = fence.enter(stale.sequencer()).await.unwrap();
    stale.release().await.unwrap();
    let last = acquire().await;
    let last_file = fence.enter(last.sequencer()).await.unwrap();
    last_file.write("before").await.unwrap();

    etcd.restore_snapshot();
    assert!(!store.is_held(last.sequencer()).await.unwrap());
    let fix = format!("advance --above {}", last.token());
    let mut reissued = false;
    while !reissued {
        let guard = acquire().await;
        assert!(guard.token() <= last.token());
        reissued = guard.token() == last.token();
        // A release takes a revision too, so the same number may need one step more.
        let is_next = guard.token().get() + 3 == last.token().get();
        failure(fence.enter(guard.sequencer()).await, ErrorKind::Stale, &fix);
        guard.release().await.unwrap();
        if is_next {
            etcd.ctl(&["put", "filler", "x"]);
        }
    }
    failure(stale_file.write("stale").await, ErrorKind::Stale, "stale");
    assert_eq!(std::fs::read(&path).unwrap(), b"before");

    other.advance(last.token()).await.unwrap();
    let guard = acquire().await;
    fence
        .enter(guard.sequencer())
        .await
        .unwrap()
        .write("after")
        .await
        .unwrap();
    failure(last_file.write("late").await, ErrorKind::Stale, "stale");
    guard.release().await.unwrap();
    hand_overs_are_pushed(&store, &other).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_restore_undoes_an_advance_for_living_clients_too() {
    let (etcd, folder) = (Etcd::start(), tempfile::tempdir().unwrap());
    let site = EtcdSite::on(&etcd);
    let (store, operator) = (open(&site).await, open(&site).await);
    let fence = FileFence::new(folder.path().join("data"));
    let enter = async || {
        let guard = soon(store.lock("a").acquire()).await.unwrap();
        let entered = fence.enter(guard.sequencer()).await.map(|_| guard.token());
        guard.release().await.and(entered)
    };
    etcd.save_snapshot();
    operator.advance(1000.try_into().unwrap()).await.unwrap();
    let marked = enter().await.unwrap();

    etcd.restore_snapshot();
    failure(
        enter().await,
        ErrorKind::Stale,
        &format!("advance --above {marked}"),
    );
    operator.advance(marked).await.unwrap();
    assert!(enter().await.unwrap() > marked);
}
