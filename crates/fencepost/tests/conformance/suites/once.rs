//! Once per period, on every store.

use std::cell::Cell;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use fencepost::once::{Attempt, JobState, OnCrash, Once, Outcome, Period, Schedule, Settled};
use fencepost::{Efficiency, ErrorKind, Store};
use futures_util::FutureExt;
use futures_util::future::join_all;
use testkit::{Proxy, eventually};
use tokio::time::sleep;

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Noon UTC, this many days after Monday 5 January 2026. No test sees such a period end.
fn day(number: u32) -> SystemTime {
    SystemTime::UNIX_EPOCH + DAY * (20_458 + number) + DAY / 2
}

pub(super) fn week(number: u32) -> Period {
    in_utc(Schedule::weekly())
        .period_at(day(number * 7))
        .unwrap()
}

fn in_utc(schedule: Schedule) -> Schedule {
    schedule.in_zone("UTC").unwrap()
}

pub(super) fn key(number: u32) -> Period {
    Period::key(&format!("release '{number}' é")).unwrap()
}

pub(super) fn job(store: &Store, period: Period) -> Once<Efficiency> {
    plain(store, "report", LONG).once(period)
}

pub(super) async fn begin(job: Once<Efficiency>) -> Attempt<Efficiency> {
    match soon(job.begin()).await.unwrap() {
        Outcome::Due(attempt) => attempt,
        Outcome::Settled(settled) => panic!("{settled:?}"),
    }
}

/// Runs work that succeeds, and says why not if it was not due.
pub(super) async fn run(job: Once<Efficiency>) -> Option<Settled> {
    match soon(job.run(async |_| Ok::<(), fencepost::Error>(())))
        .await
        .unwrap()
    {
        Outcome::Due(_) => None,
        Outcome::Settled(settled) => Some(settled),
    }
}

async fn state(store: &Store) -> Option<JobState> {
    store
        .job("report")
        .await
        .unwrap()
        .map(|record| record.state())
}

pub async fn hosts_that_start_together_or_apart_run_a_period_once<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let stores = join_all((0..5).map(|_| open(&site))).await;
    let runs = Cell::new(0);
    for (number, gap) in [(0, Duration::ZERO), (1, Duration::from_millis(200))] {
        let start = async |(host, store): (u32, &Store)| {
            sleep(gap * host).await;
            let work = async |_: &Attempt<Efficiency>| {
                runs.set(runs.get() + 1);
                sleep(Duration::from_millis(10)).await;
                Ok::<(), fencepost::Error>(())
            };
            drop(soon(job(store, week(number)).run(work)).await.unwrap());
        };
        join_all((0..).zip(&stores).map(start)).await;
        assert_eq!(runs.get(), number + 1);
    }
}

pub async fn a_finished_period_is_reported_without_the_lock<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    assert_eq!(state(&store).await, None);
    assert!(run(job(&store, week(0))).await.is_none());
    let _blocks_the_lock = hold(&store, "report", LONG).await;
    assert!(matches!(
        run(job(&open(&site).await, week(0))).await,
        Some(Settled::Done(_))
    ));

    let record = store.job("report").await.unwrap().unwrap();
    assert_eq!(
        (record.period().start(), record.period().end()),
        (week(0).start(), week(1).start())
    );
    assert_eq!(
        (record.state(), record.pid()),
        (JobState::Done, std::process::id())
    );
    assert_eq!(
        store.list("").await.unwrap().len(),
        1,
        "a record is not a lock"
    );
}

pub async fn a_waiter_takes_over_from_a_run_that_fails<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (ours, theirs) = (open(&site).await, open(&site).await);
    let first = begin(job(&ours, week(0))).await;
    let key = first.idempotency_key();
    let impatient = job(&theirs, week(0)).wait_at_most(Duration::ZERO);
    failure(impatient.begin().await, ErrorKind::Busy, "busy");
    failure(theirs.clear_job("report").await, ErrorKind::Busy, "busy");

    let fail = async {
        sleep(Duration::from_millis(200)).await;
        first.fail().await.unwrap();
    };
    let (second, ()) = tokio::join!(begin(job(&theirs, week(0)).on_crash(OnCrash::Skip)), fail);
    assert_eq!(
        (second.idempotency_key(), second.follows_crash()),
        (key.clone(), false)
    );
    second.succeed().await.unwrap();
    assert_ne!(begin(job(&ours, week(1))).await.idempotency_key(), key);
}

pub async fn a_crash_is_retried_or_skipped_as_chosen<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let crashed = begin(plain(&client.store, "report", SHORT).once(week(0))).await;
    let _dead = client.pause().await;
    let retry = begin(job(&store, week(0))).await;
    assert_eq!(
        (retry.idempotency_key(), retry.follows_crash()),
        (crashed.idempotency_key(), true)
    );

    drop(retry);
    let skip = |number| job(&store, week(number)).on_crash(OnCrash::Skip);
    assert!(matches!(run(skip(0)).await, Some(Settled::Skipped(_))));
    assert!(matches!(
        run(job(&store, week(0))).await,
        Some(Settled::Skipped(_))
    ));
    drop(begin(skip(1)).await);
    assert!(
        run(skip(2)).await.is_none(),
        "a crash costs its own period only"
    );
}

pub async fn only_the_current_holder_records_success<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let old = begin(job(&store, week(0))).await;
    store.revoke("report").await.unwrap();
    let new = begin(job(&store, week(0))).await;
    assert!(
        old.guard().is_held(),
        "it has not heard yet, so the store must refuse it"
    );
    failure(old.succeed().await, ErrorKind::Lost, "revoked");
    assert_eq!(state(&store).await, Some(JobState::Started));
    new.fail().await.unwrap();
    assert_eq!(state(&store).await, Some(JobState::Failed));
}

pub async fn a_slow_host_cannot_run_an_earlier_period<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    begin(job(&store, week(1))).await.fail().await.unwrap();
    assert!(matches!(
        run(job(&store, week(0))).await,
        Some(Settled::Superseded(_))
    ));
    assert!(run(job(&store, week(1))).await.is_none());
}

pub async fn a_record_far_ahead_is_an_error_until_it_is_cleared<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    assert!(run(job(&store, week(520))).await.is_none());
    failure(
        job(&store, week(0)).begin().await,
        ErrorKind::Unfit,
        "job clear",
    );
    assert!(store.clear_job("report").await.unwrap());
    assert!(!store.clear_job("report").await.unwrap());
    assert_eq!(state(&store).await, None);
    assert!(run(job(&store, week(0))).await.is_none());
}

pub async fn the_record_survives_a_change_of_schedule_or_zone<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let on = |schedule: &Schedule, number| job(&store, schedule.period_at(day(number)).unwrap());
    let (weekly, daily) = (in_utc(Schedule::weekly()), in_utc(Schedule::daily()));
    let tokyo = Schedule::weekly().in_zone("Asia/Tokyo").unwrap();

    let key = begin(on(&weekly, 0)).await.idempotency_key();
    let retry = begin(on(&tokyo, 1)).await;
    assert_eq!(retry.idempotency_key(), key);
    retry.succeed().await.unwrap();
    for schedule in [&weekly, &daily, &tokyo, &Schedule::monthly()] {
        assert!(matches!(run(on(schedule, 6)).await, Some(Settled::Done(_))));
    }
    assert!(run(on(&daily, 7)).await.is_none());
    assert!(run(on(&daily, 8)).await.is_none());
}

pub async fn a_job_keeps_the_zone_of_its_first_run<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let on = |schedule: &Schedule, number| job(&store, schedule.period_at(day(number)).unwrap());
    let tokyo = Schedule::daily().in_zone("Asia/Tokyo").unwrap();
    assert!(run(on(&tokyo, 0)).await.is_none());

    let attempt = begin(on(&Schedule::daily(), 1)).await;
    assert_eq!(
        attempt.period().to_string(),
        "2026-01-06T00:00:00+09:00 to 2026-01-07T00:00:00+09:00"
    );
    attempt.succeed().await.unwrap();

    assert!(run(on(&in_utc(Schedule::daily()), 2)).await.is_none());
    let attempt = begin(on(&Schedule::daily(), 3)).await;
    assert_eq!(attempt.period().zone(), Some("UTC"));
}

pub async fn keys_are_remembered_until_the_job_is_cleared<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let keyed = |number| job(&store, key(number));
    assert!(run(job(&store, week(0))).await.is_none());
    begin(keyed(0)).await.fail().await.unwrap();
    for number in (0..260).rev() {
        assert!(run(keyed(number)).await.is_none());
    }
    for number in 0..260 {
        assert_eq!(run(keyed(number)).await, Some(Settled::Done(key(number))));
    }
    assert!(run(job(&store, week(0))).await.is_some());
    let record = store.job("report").await.unwrap().unwrap();
    assert_eq!(record.period(), &key(0));

    assert!(store.clear_job("report").await.unwrap());
    for number in [0, 1, 259] {
        assert!(run(keyed(number)).await.is_none());
    }
}

pub async fn a_key_is_forgotten_after_its_time_and_others_stay<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let keyed = |number| job(&store, key(number));
    let briefly = |number| keyed(number).keep(Duration::from_millis(1));
    assert!(run(keyed(0)).await.is_none());
    assert!(run(keyed(1).keep(DAY)).await.is_none());
    for number in (2..14).chain([13, 2]) {
        assert!(run(briefly(number)).await.is_none());
        sleep(Duration::from_millis(2)).await;
    }
    assert!(run(briefly(0)).await.is_some() && run(briefly(1)).await.is_some());
    let never = keyed(0).keep(Duration::ZERO).begin().await;
    failure(never, ErrorKind::InvalidInput, "no time");
}

pub async fn an_attempt_that_never_started_leaves_a_crash_on_record<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let store = open(&site).await;
    let updated = async || store.job("report").await.unwrap().unwrap().updated();
    for (period, other) in [(week(0), key(1)), (key(0), key(2))] {
        let job = || job(&store, period.clone());
        begin(job()).await.cancel().await.unwrap();
        assert_eq!(state(&store).await, Some(JobState::Failed));

        drop(begin(job()).await);
        let crashed_at = updated().await;
        assert!(run(self::job(&store, other)).await.is_none());
        sleep(Duration::from_millis(2)).await;
        begin(job()).await.cancel().await.unwrap();
        assert_eq!(updated().await, crashed_at);
        let skipped = run(job().on_crash(OnCrash::Skip)).await;
        assert_eq!(skipped, Some(Settled::Skipped(period)));
    }
}

pub async fn a_late_copy_of_the_start_does_not_undo_the_ending<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (observer, link) = (open(&site).await, site.link());
    let store = link.open().await;
    // Postgres gets the text in hex.
    for started in ["started", "73746172746564"] {
        link.each(|proxy| proxy.hold_request(started));
    }
    let attempt = begin(job(&store, week(0))).await;

    // One poll sends the ending. Without more, the lock is not released.
    let mut ending = pin!(attempt.succeed());
    assert!(ending.as_mut().now_or_never().is_none());
    let is_done = || async { state(&observer).await == Some(JobState::Done) };
    eventually("the ending is recorded", is_done).await;
    link.deliver_held().await;
    assert!(is_done().await);
    assert_eq!(states(&observer, "report").await.len(), 1);
    ending.await.unwrap();
}

pub async fn a_start_costs_the_same_with_many_keys_and_dead_keys_are_deleted<S: RemoteSite>(
    site: &impl Fn() -> S,
) {
    async fn bytes_read(link: &Link, work: impl Future) -> usize {
        let total = || link.proxies.iter().map(Proxy::bytes_replied).sum::<usize>();
        let before = total();
        work.await;
        total() - before
    }
    let site = site();
    let link = site.link();
    let store = link.open().await;
    let keyed = |number| job(&store, key(number));
    // Clearing reads every key that is still stored.
    let clear = || bytes_read(&link, async { store.clear_job("report").await.unwrap() });

    let mut costs = Vec::new();
    for number in 0..100 {
        costs.push(bytes_read(&link, run(keyed(number))).await);
    }
    let least = |costs: &[usize]| *costs.iter().min().unwrap();
    // The history is full by then.
    assert!(
        least(&costs[95..]) < least(&costs[26..31]) * 6 / 5,
        "{costs:?}"
    );

    let with_all_keys = clear().await;
    assert!(clear().await < with_all_keys / 3);
    for number in 0..60 {
        run(keyed(number).keep(Duration::from_millis(1))).await;
    }
    assert!(clear().await < with_all_keys / 3);
}

pub async fn a_start_outlasts_an_outage_for_all_of_its_wait<S: RemoteSite>(site: &impl Fn() -> S) {
    let site = site();
    let link = site.link();
    let store = link.open().await;
    link.each(Proxy::cut);
    let outage = async {
        // Longer than one call's own retries.
        sleep(Duration::from_secs(11)).await;
        link.each(Proxy::heal);
    };
    let (settled, ()) = tokio::join!(run(job(&store, week(0)).wait_at_most(LONG)), outage);
    assert_eq!(settled, None);
}
