//! Values, elections, sets of locks and the limit on holding.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use fencepost::once::{JobState, Outcome, Period};
use fencepost::{Contender, ContenderState, ErrorKind, LockSet, Observer, Store};
use futures_util::future::join_all;
use testkit::eventually;
use tokio::time::{sleep, timeout};

use crate::support::{
    Client, LONG, SHORT, Site, failure, hold, open, plain, soon, states, until_listed,
};

async fn holder(store: &Store, lock: &str) -> Option<Contender> {
    let listed = store.list(lock).await.unwrap();
    let holds = |one: &Contender| one.state() == ContenderState::Holding;
    listed.into_iter().find(holds)
}

/// Passes over vacancies, which an observer may or may not catch.
async fn next_leader(observer: &mut Observer) -> String {
    loop {
        if let Some(leader) = soon(observer.next()).await.unwrap() {
            return leader.value().unwrap().to_owned();
        }
    }
}

pub async fn each_holder_is_listed_with_its_own_value<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let longest = "é".repeat(512);
    let values = ["10.0.0.7:80", "", r#" '; DROP "x" \ %s $1 | {"#, &longest];
    // Twice, and together, since stores share requests and reuse keys.
    for shift in 0..2 {
        let value = |at: usize| values[(at + shift) % values.len()];
        let lock = |at| plain(&store, &format!("v{at}"), LONG).value(value(at));
        let locks: Vec<_> = (0..values.len()).map(lock).collect();
        let guards = join_all(locks.iter().map(|lock| lock.acquire())).await;
        let listed = other.list("v").await.unwrap();
        let listed: Vec<_> = listed.iter().map(Contender::value).collect();
        let expected = (0..values.len()).map(|at| Some(value(at)).filter(|one| !one.is_empty()));
        assert_eq!(listed, Vec::from_iter(expected));
        for guard in guards {
            guard.unwrap().release().await.unwrap();
        }
    }
}

pub async fn the_list_tells_holding_from_waiting_time<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let first = hold(&store, "job", LONG).await;
    let waiter = plain(&other, "job", LONG).value("second");
    let release = async {
        sleep(Duration::from_secs(3)).await;
        let held = holder(&other, "job").await.unwrap().held_for().unwrap();
        assert!(held >= Duration::from_millis(1900), "{held:?}");
        let released = Instant::now();
        first.release().await.unwrap();
        released
    };
    let (second, released) = soon(async { tokio::join!(waiter.acquire(), release) }).await;
    eventually("the wait is not counted as holding", || async {
        let listed = holder(&store, "job").await.unwrap();
        assert_eq!(listed.value(), Some("second"));
        listed.held_for().unwrap() < released.elapsed() + Duration::from_millis(1100)
    })
    .await;
    // ZooKeeper cannot tell when a session ends.
    let (listed, second) = (holder(&store, "job").await.unwrap(), second.unwrap());
    match listed.lease_left() {
        Some(left) => assert!(left <= second.ttl() && left > second.ttl() / 2, "{left:?}"),
        None => assert!(site.url().starts_with("zk:")),
    }
}

pub async fn a_bad_value_limit_or_set_is_refused_before_anything_is_held<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let store = open(&site).await;
    let lock = |name| plain(&store, name, LONG);
    // A set that had begun would wait for this one.
    let _first = hold(&store, "a", LONG).await;
    let too_many = (0..=1000).map(|at| plain(&store, &format!("m{at}"), LONG));
    let sets = [
        (
            lock("a").and(lock("b").value(&"x".repeat(1025))),
            "1025 bytes",
        ),
        (lock("a").and(lock("b").value("two\nlines")), "control"),
        (lock("a").and(lock("b").max_hold(Duration::ZERO)), "limit"),
        (lock("a").and(lock("b").max_hold(Duration::MAX)), "limit"),
        (lock("a").and(lock("b\n")), "control"),
        (lock("a").and(lock("a").ttl(SHORT)), "twice"),
        (LockSet::from_iter([]), "0 locks"),
        (too_many.collect(), "1001 locks"),
    ];
    for (set, words) in sets {
        failure(soon(set.acquire()).await, ErrorKind::InvalidInput, words);
    }
    assert_eq!(states(&store, "").await.len(), 1);
    let once = soon(lock("b").and(lock("b")).acquire()).await.unwrap();
    assert_eq!(once.guards().len(), 1);
}

pub async fn an_observer_follows_leaders_and_stays_out_of_the_queue<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let election = store.election("lead").for_efficiency().ttl(LONG);
    let mut observer = other.election("lead").observe();
    assert!(soon(observer.next()).await.unwrap().is_none());
    assert!(states(&store, "lead").await.is_empty());

    let first = election.campaign("first").await.unwrap();
    assert_eq!(next_leader(&mut observer).await, "first");
    let resign = async {
        let unchanged = timeout(Duration::from_secs(1), observer.next()).await;
        assert!(unchanged.is_err(), "{unchanged:?}");
        first.release().await.unwrap();
    };
    // The lease is long, so only the resignation can let the standby in.
    let (second, ()) = soon(async { tokio::join!(election.campaign("second"), resign) }).await;
    assert_eq!(next_leader(&mut observer).await, "second");
    let leader = other.election("lead").leader().await.unwrap().unwrap();
    assert_eq!(leader.pid(), Some(std::process::id()));

    second.unwrap().release().await.unwrap();
    assert!(soon(observer.next()).await.unwrap().is_none());
    assert!(election.leader().await.unwrap().is_none());
}

pub async fn a_paused_leader_is_replaced_and_never_reported_again<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let theirs = client.store.election("lead").for_efficiency().ttl(SHORT);
    let old = client.spawn(async move { theirs.campaign("old").await });
    let old = old.await.unwrap().unwrap();
    let election = store.election("lead").for_efficiency().ttl(LONG);
    let mut observer = election.observe();
    assert_eq!(next_leader(&mut observer).await, "old");

    let pause = client.pause().await;
    let new = soon(election.campaign("new")).await.unwrap();
    assert_eq!(next_leader(&mut observer).await, "new");
    drop(pause);
    assert!(!old.is_held());
    new.release().await.unwrap();
    assert!(soon(observer.next()).await.unwrap().is_none());
}

pub async fn sets_named_in_any_order_neither_deadlock_nor_overlap<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (site, in_use) = (&site, &[const { AtomicBool::new(false) }; 3]);
    let contend = |order: &'static [usize]| async move {
        let store = open(site).await;
        let lock = |at| plain(&store, &format!("s{at}"), LONG);
        let set: LockSet<_> = order.iter().map(lock).collect();
        for _ in 0..5 {
            let guards = set.acquire().await.unwrap();
            for &at in order {
                assert!(!in_use[at].swap(true, Ordering::SeqCst));
            }
            sleep(Duration::from_millis(5)).await;
            for &at in order {
                in_use[at].store(false, Ordering::SeqCst);
            }
            guards.release().await.unwrap();
        }
    };
    let orders: [&[usize]; 4] = [&[0, 1], &[1, 0], &[2, 1, 0], &[0, 2]];
    soon(join_all(orders.map(contend))).await;
}

pub async fn a_set_that_times_out_or_is_dropped_holds_nothing<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let _busy = hold(&other, "b", LONG).await;
    let set = plain(&store, "b", LONG).and(plain(&store, "a", LONG));
    failure(set.try_acquire().await, ErrorKind::Busy, "\"b\" is busy");
    assert_eq!(states(&other, "").await.len(), 1);
    let limit = Duration::from_millis(300);
    failure(
        set.acquire_within(limit).await,
        ErrorKind::Busy,
        "after 300ms",
    );
    assert_eq!(states(&other, "").await.len(), 1);

    tokio::select! {
        granted = set.acquire() => panic!("{granted:?}"),
        () = until_listed(&other, "a", 1) => {}
    }
    until_listed(&other, "", 1).await;
}

pub async fn a_set_starts_again_if_a_lock_is_lost_while_it_waits<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let busy = hold(&other, "b", LONG).await;
    let set = plain(&store, "a", SHORT * 3).and(plain(&store, "b", SHORT * 3));
    let disturb = async {
        until_listed(&other, "a", 1).await;
        other.revoke("a").await.unwrap();
        until_listed(&other, "a", 1).await;
        busy.release().await.unwrap();
    };
    let (guards, ()) = soon(async { tokio::join!(set.acquire(), disturb) }).await;
    guards.unwrap().release().await.unwrap();
}

pub async fn losing_one_lock_loses_the_set<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let set = plain(&store, "a", LONG).and(plain(&store, "b", SHORT * 3));
    let guards = set.acquire().await.unwrap();
    store.revoke("b").await.unwrap();
    let work = guards.while_held(std::future::pending::<()>());
    failure(soon(work).await, ErrorKind::Lost, "\"b\"");
    assert!(!guards.is_held() && guards.remaining().is_zero());
    assert!(guards.get("a").unwrap().is_held());
    failure(guards.release().await, ErrorKind::Lost, "\"b\"");
    assert!(states(&store, "a").await.is_empty());
}

pub async fn a_holder_that_hangs_loses_the_lock_at_its_limit<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let unlimited = hold(&store, "other", LONG).await;
    let (began, limit) = (Instant::now(), Duration::from_secs(1));
    let lock = plain(&store, "job", LONG).max_hold(limit);
    let hung = lock.acquire().await.unwrap();
    assert!(hung.remaining() <= limit);

    let next = hold(&other, "job", LONG).await;
    assert!(began.elapsed() >= limit && !hung.is_held());
    failure(hung.release().await, ErrorKind::Lost, "limit on holding");
    next.release().await.unwrap();
    unlimited.release().await.unwrap();
}

pub async fn a_limit_on_holding_does_not_spare_the_lock_delay<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let (limit, delay) = (Duration::from_millis(300), Duration::from_secs(2));
    let lock = plain(&store, "job", LONG).max_hold(limit).lock_delay(delay);
    for drops_its_guard in [false, true] {
        let began = Instant::now();
        let guard = soon(lock.acquire()).await.unwrap();
        guard.lost().await;
        let _kept = (!drops_its_guard).then_some(guard);
        hold(&other, "job", LONG).await.release().await.unwrap();
        assert!(began.elapsed() >= limit + delay);
    }
}

pub async fn an_abandoned_grant_passes_on_after_its_lock_delay<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, other) = (open(&site).await, open(&site).await);
    let delayed = |name| plain(&store, name, LONG).lock_delay(Duration::from_secs(60));
    let set = delayed("a").and(plain(&store, "b", LONG));
    set.acquire().await.unwrap().abandon().await.unwrap();
    let job = delayed("job").once(Period::key("k").unwrap());
    let Outcome::Due(attempt) = job.begin().await.unwrap() else {
        panic!("the job is not due");
    };
    attempt.with_exit_code(124).abandon().await.unwrap();
    store.flush().await;

    let listed = other.list("").await.unwrap();
    let listed = Vec::from_iter(listed.iter().map(|one| (one.lock(), one.state())));
    assert_eq!(
        listed,
        ["a", "job"].map(|lock| (lock, ContenderState::Delaying))
    );
    let record = other.job("job").await.unwrap().unwrap();
    assert_eq!(
        (record.state(), record.is_running(), record.exit_code()),
        (JobState::Started, false, Some(124))
    );
}

pub async fn revoking_by_token_spares_every_other_grant<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let lock = store.lock("deploy").ttl(LONG);
    let first = lock.acquire().await.unwrap();
    let revoked = store.revoke_token("deploy", first.token()).await.unwrap();
    assert_eq!(revoked.unwrap().token(), Some(first.token()));

    let second = lock.try_acquire().await.unwrap();
    let again = store.revoke_token("deploy", first.token()).await.unwrap();
    assert!(again.is_none());
    second.release().await.unwrap();
}
