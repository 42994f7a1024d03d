//! The fast paths of etcd and ZooKeeper: a waiter seldom reads its whole queue, a lock that was
//! free last time is taken in fewer steps, and one connection does everything. None may grant a
//! lock early. Postgres runs the cases about handing a lock over.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fencepost::once::Schedule;
use fencepost::{ErrorKind, Guard, Lock, Store};
use testkit::eventually;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::support::*;

macro_rules! tests {
    ($site:expr, #[$ignore:meta]) => {
        $crate::stores::fast_paths::tests!(
            $site, #[$ignore],
            joining_polling_and_being_granted_do_not_read_a_long_queue
            a_long_queue_keeps_its_order_as_waiters_leave_and_holders_are_revoked
            a_first_waiter_that_leaves_during_a_lock_delay_hands_nothing_over
            a_holder_that_records_its_wait_hands_nothing_over
            a_holder_that_shares_the_lock_hands_nothing_over
            a_holder_in_a_tight_loop_cannot_keep_others_out_of_the_queue
            a_taken_lock_and_a_revoked_grant_spare_the_rest_of_their_batch
            a_lock_that_was_free_last_time_still_waits_out_a_lock_delay
            a_lock_that_was_free_last_time_is_found_again_after_a_lost_reply
            one_connection_serves_holding_waiting_listing_and_jobs
        );
    };
    ($site:expr, #[$ignore:meta], $($case:ident)+) => {$(
        #[tokio::test]
        #[$ignore]
        async fn $case() {
            $crate::stores::fast_paths::$case(&$site).await;
        }
    )+};
}
pub(super) use tests;

/// Longer than the pause between a waiter's polls.
const A_POLL: Duration = Duration::from_millis(2500);

fn lock(store: &Store) -> Lock {
    store.lock("a").ttl(LONG)
}

fn ask(lock: Lock) -> JoinHandle<Guard> {
    tokio::spawn(async move { lock.acquire().await.unwrap() })
}

async fn queue_up(observer: &Store, lock: Lock) -> JoinHandle<Guard> {
    let ahead = states(observer, "a").await.len();
    let waiter = ask(lock);
    until_listed(observer, "a", ahead + 1).await;
    waiter
}

pub async fn joining_polling_and_being_granted_do_not_read_a_long_queue(site: &impl RemoteSite) {
    const QUEUE_LENGTH: usize = 400;
    let (link, others) = (site.link(), open(site).await);
    let store = link.open().await;
    let mut holder = lock(&others).acquire().await.unwrap();
    let mut front = Vec::new();
    for _ in 0..5 {
        front.push(queue_up(&others, lock(&store)).await);
    }
    let _long_queue = Vec::from_iter((0..QUEUE_LENGTH).map(|_| ask(lock(&others))));
    until_listed(&others, "a", QUEUE_LENGTH + 6).await;
    // This one reads the queue, and the next request is answered after it.
    let _reader = queue_up(&others, lock(&store)).await;
    hold(&store, "b", LONG).await.release().await.unwrap();

    // An entry's name alone has more bytes than this.
    let (replied, limit) = (|| link.proxies[0].bytes_replied(), QUEUE_LENGTH * 48);
    // A waiter that polls just as the entry ahead goes does read the queue, so each has several tries.
    let (mut joins, mut hand_overs, mut last) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..3 {
        let before = replied();
        last.push(queue_up(&others, lock(&store)).await);
        sleep(A_POLL).await;
        joins.push(replied() - before);
    }
    for waiter in front {
        let (before, released) = (replied(), holder.token());
        holder.release().await.unwrap();
        holder = soon(waiter).await.unwrap();
        assert!(holder.token() > released);
        hand_overs.push(replied() - before);
    }
    for tries in [joins, hand_overs] {
        assert!(tries.iter().any(|&bytes| bytes < limit), "{tries:?} bytes");
    }
}

pub async fn a_holder_in_a_tight_loop_cannot_keep_others_out_of_the_queue(site: &impl Site) {
    let (looping, joining) = (open(site).await, open(site).await);
    let cycle = async |store| {
        lock(store)
            .acquire()
            .await
            .unwrap()
            .release()
            .await
            .unwrap()
    };
    let for_ever = async {
        loop {
            cycle(&looping).await;
        }
    };
    let now_and_then = async {
        for _ in 0..20 {
            sleep(Duration::from_millis(30)).await;
            soon(cycle(&joining)).await;
        }
    };
    tokio::select! { () = for_ever => {}, () = now_and_then => {} }
}

pub async fn a_long_queue_keeps_its_order_as_waiters_leave_and_holders_are_revoked(
    site: &impl Site,
) {
    const WAITERS: usize = 60;
    let stores = [open(site).await, open(site).await, open(site).await];
    let observer = open(site).await;
    let holder = lock(&observer).acquire().await.unwrap();
    let granted = Arc::new(Mutex::new(Vec::new()));
    let mut waiters = Vec::new();
    for (number, store) in stores.iter().cycle().take(WAITERS).enumerate() {
        let (store, granted) = (store.clone(), granted.clone());
        waiters.push(tokio::spawn(async move {
            let guard = lock(&store).acquire().await.unwrap();
            granted.lock().unwrap().push(number);
            assert!(store.is_held(guard.sequencer()).await.unwrap());
            match number % 7 {
                0 => drop(store.revoke("a").await.unwrap()),
                _ => guard.release().await.unwrap(),
            }
        }));
        until_listed(&observer, "a", number + 2).await;
    }
    let leaves = |number: &usize| number % 10 < 3;
    (0..WAITERS)
        .filter(leaves)
        .for_each(|number| waiters[number].abort());
    let staying = Vec::from_iter((0..WAITERS).filter(|number| !leaves(number)));
    until_listed(&observer, "a", staying.len() + 1).await;
    sleep(A_POLL).await;
    assert!(granted.lock().unwrap().is_empty());

    holder.release().await.unwrap();
    for &number in &staying {
        soon(&mut waiters[number]).await.unwrap();
    }
    assert_eq!(*granted.lock().unwrap(), staying);
}

pub async fn a_first_waiter_that_leaves_during_a_lock_delay_hands_nothing_over(site: &impl Site) {
    let (store, other) = (open(site).await, open(site).await);
    let delay = Duration::from_secs(6);
    let _lost = lock(&store).lock_delay(delay).acquire().await.unwrap();
    let first = queue_up(&store, lock(&store)).await;
    let second = queue_up(&store, lock(&other)).await;
    let revoked = Instant::now();
    store.revoke("a").await.unwrap();
    sleep(Duration::from_millis(500)).await;
    first.abort();
    drop(first.await);
    let _guard = soon(second).await.unwrap();
    assert!(revoked.elapsed() >= delay);
}

pub async fn a_holder_that_records_its_wait_hands_nothing_over(site: &impl RemoteSite) {
    let (store, other) = (open(site).await, open(site).await);
    let first = lock(&other).acquire().await.unwrap();
    let second = queue_up(&other, lock(&store).lock_delay(SHORT * 30)).await;
    let third = queue_up(&other, lock(&other)).await;
    sleep(Duration::from_millis(300)).await;
    first.release().await.unwrap();
    let _second = soon(second).await.unwrap();
    eventually("the wait is recorded", || async {
        let holder = other.list("a").await.unwrap().remove(0);
        holder.held_for() < holder.age()
    })
    .await;

    // A waiter that took that write for a release would skip the lock-delay.
    other.revoke("a").await.unwrap();
    sleep(A_POLL).await;
    assert!(!third.is_finished());
}

pub async fn a_holder_that_shares_the_lock_hands_nothing_over(site: &impl Site) {
    let (store, other) = (open(site).await, open(site).await);
    for sharing in [lock(&store).shared(), lock(&store).permits(2)] {
        let earlier = sharing.acquire().await.unwrap();
        let nearest = sharing.acquire().await.unwrap();
        let waiter = queue_up(&store, lock(&other)).await;
        sleep(Duration::from_millis(300)).await;
        nearest.release().await.unwrap();
        sleep(A_POLL).await;
        assert!(!waiter.is_finished());
        earlier.release().await.unwrap();
        soon(waiter).await.unwrap().release().await.unwrap();
    }
}

/// The guard keeps the lease, so that the next entries are on the same one.
async fn use_once(store: &Store, names: &[&str]) -> Guard {
    let keeps_lease = store.lock("z").ttl(LONG).acquire().await.unwrap();
    for name in names {
        hold(store, name, LONG).await.release().await.unwrap();
    }
    keeps_lease
}

pub async fn a_taken_lock_and_a_revoked_grant_spare_the_rest_of_their_batch(site: &impl Site) {
    let (store, rival) = (open(site).await, open(site).await);
    let _keeps_lease = use_once(&store, &["a", "b", "c", "d"]).await;
    let _taken = hold(&rival, "b", LONG).await;
    let take = async |name| plain(&store, name, LONG).acquire_within(SHORT).await;
    let (a, b, c, d) = tokio::join!(take("a"), take("b"), take("c"), take("d"));
    failure(b, ErrorKind::Busy, "busy");

    rival.revoke("c").await.unwrap();
    let _successor = hold(&rival, "c", LONG).await;
    let [a, c, d] = [a, c, d].map(|guard| guard.unwrap().release());
    let (a, c, d) = tokio::join!(a, c, d);
    a.and(d).unwrap();
    failure(c, ErrorKind::Lost, "revoked");
    let listed = store.list("").await.unwrap();
    let locks = Vec::from_iter(listed.iter().map(|holder| holder.lock()));
    assert_eq!(locks, ["b", "c", "z"]);
}

pub async fn a_lock_that_was_free_last_time_still_waits_out_a_lock_delay(site: &impl Site) {
    let (store, rival) = (open(site).await, open(site).await);
    let _keeps_lease = use_once(&store, &["a"]).await;
    let delay = Duration::from_secs(3);
    let _lost = lock(&rival).lock_delay(delay).acquire().await.unwrap();
    let revoked = Instant::now();
    rival.revoke("a").await.unwrap();
    let _guard = soon(lock(&store).acquire()).await.unwrap();
    assert!(revoked.elapsed() >= delay);
}

pub async fn a_lock_that_was_free_last_time_is_found_again_after_a_lost_reply(
    site: &impl RemoteSite,
) {
    let (link, rival) = (site.link(), open(site).await);
    let store = link.open().await;
    let keeps_lease = use_once(&store, &["a"]).await;
    link.each(|proxy| proxy.swallow_reply_to(site.marker(Step::Add, "a")));
    let holder = ask(lock(&store));
    until_listed(&rival, "a", 1).await;
    let token = rival.list("a").await.unwrap()[0].token();
    let waiter = queue_up(&rival, lock(&rival)).await;

    let guard = soon(holder).await.unwrap();
    assert!(link.faults_fired() > 0);
    assert_eq!(Some(guard.token()), token);
    assert_eq!(states(&rival, "a").await.len(), 2);
    assert!(rival.is_held(guard.sequencer()).await.unwrap());
    guard.release().await.unwrap();
    soon(waiter).await.unwrap().release().await.unwrap();
    keeps_lease.release().await.unwrap();
    until_clean(site).await;
}

pub async fn one_connection_serves_holding_waiting_listing_and_jobs(site: &impl RemoteSite) {
    let link = site.link();
    let (store, proxy) = (link.open().await, &link.proxies[0]);
    let only_one = || {
        eventually("one connection is open", || async {
            proxy.connections() == 1
        })
    };
    let _holder = lock(&store).acquire().await.unwrap();
    only_one().await;
    let _waiter = queue_up(&store, lock(&store)).await;
    only_one().await;

    let job = plain(&store, "job", LONG).once(Schedule::weekly().current().unwrap());
    let work = async |_: &_| {
        only_one().await;
        Ok::<_, fencepost::Error>(())
    };
    drop(job.run(work).await.unwrap());
    only_one().await;
}

/// `delete` removes the last entry of the lock `a` directly on the server.
pub async fn a_waiter_whose_entry_has_gone_is_not_granted_on_it(
    site: &impl Site,
    delete: impl AsyncFnOnce(),
) {
    let (store, other) = (open(site).await, open(site).await);
    let holder = lock(&store).acquire().await.unwrap();
    let waiter = queue_up(&store, lock(&other)).await;
    let old_token = store.list("a").await.unwrap()[1].token();
    sleep(Duration::from_millis(300)).await;
    delete().await;
    holder.release().await.unwrap();
    assert!(Some(soon(waiter).await.unwrap().token()) > old_token);
}
