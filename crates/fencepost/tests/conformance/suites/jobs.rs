//! Limits on a job's attempts, and what is known of them afterwards, on every store.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use fencepost::once::{
    Attempt, JobHealth, JobRecord, JobState, OnCrash, Outcome, Period, Schedule, Settled,
};
use fencepost::{Efficiency, ErrorKind, Store};
use futures_util::future::join_all;
use testkit::eventually;
use tokio::time::sleep;

use super::once::{begin, job, key, run, week};
use crate::support::*;

async fn latest(store: &Store) -> JobRecord {
    store.job("report").await.unwrap().unwrap()
}

async fn health(store: &Store, grace: Duration) -> JobHealth {
    store.check_job("report", grace).await.unwrap().health()
}

/// A period with at least `left` to go.
async fn ending_in(left: Duration) -> Period {
    let schedule = Schedule::every(left + left / 2).unwrap();
    loop {
        let period = schedule.current().unwrap();
        if period.end().unwrap() > SystemTime::now() + left {
            return period;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

pub async fn hosts_share_a_periods_attempts<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let stores = join_all((0..5).map(|_| open(&site))).await;
    let store = &stores[0];
    for period in [week(0), key(0), week(1)] {
        let runs = Cell::new(0);
        let start = async |store: &Store| match soon(job(store, period.clone()).attempts(3).begin())
            .await
            .unwrap()
        {
            Outcome::Due(attempt) => {
                runs.set(runs.get() + 1);
                assert_eq!(attempt.number(), runs.get());
                match attempt.number() {
                    1 => attempt.fail().await.unwrap(),
                    2 => attempt.crash().await.unwrap(),
                    _ => drop(attempt),
                }
            }
            Outcome::Settled(why) => assert_eq!(why, Settled::Exhausted(period.clone())),
        };
        join_all(stores.iter().map(start)).await;
        assert_eq!(runs.get(), 3);
    }
    // The count moves with a key to its own record.
    assert_eq!(run(job(store, key(1))).await, None);
    let exhausted = run(job(store, key(0)).attempts(3)).await;
    assert_eq!(exhausted, Some(Settled::Exhausted(key(0))));
    let fourth = begin(job(store, key(0)).attempts(4)).await;
    assert_eq!((fourth.number(), fourth.follows_crash()), (4, true));
    let never = job(store, key(0)).attempts(0).begin().await;
    failure(never, ErrorKind::InvalidInput, "0 attempts");
}

pub async fn a_forced_run_never_makes_a_done_period_due<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let plain = || job(&store, week(1)).attempts(1).on_crash(OnCrash::Skip);
    drop(begin(plain()).await);
    assert_eq!(run(plain()).await, Some(Settled::Exhausted(week(1))));
    assert_eq!(run(plain().force()).await, None);

    let done = Some(Settled::Done(week(1)));
    let forced = begin(plain().force()).await;
    assert_eq!((forced.number(), run(plain()).await), (3, done.clone()));
    forced.fail().await.unwrap();
    assert_eq!(latest(&store).await.state(), JobState::Failed);
    drop(begin(plain().force()).await);
    assert_eq!(run(job(&store, week(1))).await, done);
    let earlier = run(job(&store, week(0)).force()).await;
    assert_eq!(earlier, Some(Settled::Superseded(week(1))));
}

pub async fn a_wait_ends_with_its_period<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let holder = hold(&store, "report", LONG).await;
    let period = ending_in(Duration::from_millis(500)).await;
    let waited = soon(job(&store, period.clone()).begin()).await;
    failure(waited, ErrorKind::Busy, "period ended");
    assert!(SystemTime::now() >= period.end().unwrap());
    assert!(store.job("report").await.unwrap().is_none());

    // A period of the past is asked for on purpose.
    let past = Schedule::daily().period_at(SystemTime::now() - Duration::from_secs(200_000));
    let release = async {
        sleep(Duration::from_millis(1100)).await;
        holder.release().await.unwrap();
    };
    let (settled, ()) = tokio::join!(run(job(&store, past.unwrap())), release);
    assert_eq!(settled, None);
}

pub async fn running_is_told_from_crashed_by_the_attempts_own_grant<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let _attempt = begin(plain(&client.store, "report", SHORT * 2).once(key(0))).await;
    assert!(latest(&store).await.is_running());
    let by_key = store.job_key("report", key(0).as_key().unwrap()).await;
    assert!(by_key.unwrap().unwrap().is_running());
    assert_eq!(health(&store, LONG).await, JobHealth::Ok);
    assert_eq!(health(&store, Duration::ZERO).await, JobHealth::Running);

    let _paused = client.pause().await;
    // The next holder has the same host and process id.
    let _holder = hold(&store, "report", LONG).await;
    let crashed = latest(&store).await;
    assert_eq!(
        (crashed.state(), crashed.is_running(), crashed.duration()),
        (JobState::Started, false, None)
    );
    assert_eq!(health(&store, LONG).await, JobHealth::Crashed);
}

pub async fn an_attempt_that_ends_as_it_is_read_never_looks_crashed<S: Site>(
    site: &impl Fn() -> S,
) {
    let site = site();
    let (store, observer) = (open(&site).await, open(&site).await);
    let work = async {
        for number in 0..25 {
            assert_eq!(run(job(&store, key(number))).await, None);
        }
    };
    let observe = async {
        loop {
            for attempt in observer.job_history("report").await.unwrap() {
                assert!(attempt.state() == JobState::Done || attempt.is_running());
            }
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        () = work => {}
        never = observe => never,
    }
}

pub async fn an_attempt_that_reaches_its_limit_has_crashed<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let limited = plain(&store, "report", LONG).max_hold(SHORT).once(key(0));
    let hang =
        async |_: &Attempt<Efficiency>| std::future::pending::<fencepost::Result<()>>().await;
    failure(soon(limited.run(hang)).await, ErrorKind::Lost, "limit");
    eventually("it is seen to have crashed", || async {
        health(&store, LONG).await == JobHealth::Crashed
    })
    .await;
    let next = run(job(&store, key(0)).on_crash(OnCrash::Skip)).await;
    assert_eq!(next, Some(Settled::Skipped(key(0))));
}

pub async fn jobs_are_listed_with_a_bounded_history<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    assert_eq!(health(&store, LONG).await, JobHealth::Unknown);
    assert_eq!(run(job(&store, week(0))).await, None);
    for code in 1..=26 {
        let attempt = begin(job(&store, week(1))).await;
        attempt.with_exit_code(code).fail().await.unwrap();
    }
    let history = store.job_history("report").await.unwrap();
    let codes = history.iter().map(|attempt| attempt.exit_code().unwrap());
    assert_eq!(Vec::from_iter(codes), Vec::from_iter((3..=26).rev()));
    assert!(history[0].duration().is_some() && history[0].started() >= history[1].started());

    let _not_a_job = hold(&store, "report:lock", LONG).await;
    let _running = begin(plain(&store, "report:b", LONG).once(key(0))).await;
    for (name, number) in [("report:a", 0), ("report:a", 1), ("repor", 0)] {
        assert_eq!(run(plain(&store, name, LONG).once(key(number))).await, None);
    }
    let jobs = store.jobs("report").await.unwrap();
    let seen = jobs.iter().map(|job| {
        let success = job.last_success().map(|success| success.period().clone());
        (job.name(), job.latest().unwrap().is_running(), success)
    });
    let expected = [
        ("report", false, Some(week(0))),
        ("report:a", false, Some(key(1))),
        ("report:b", true, None),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
    assert!(store.clear_job("report").await.unwrap());
    let all = tokio::spawn(async move { store.jobs("").await });
    assert_eq!(all.await.unwrap().unwrap().len(), 3);
}

pub async fn clearing_one_key_spares_the_others<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let keyed = |name| job(&store, Period::key(name).unwrap());
    for name in ["a", "b", "c", "d"] {
        assert_eq!(run(keyed(name)).await, None);
    }
    // Now "c" is the latest key, and has an older record of its own as well.
    assert_eq!(run(keyed("c").force()).await, None);
    for name in ["a", "c"] {
        assert!(store.job_key("report", name).await.unwrap().is_some());
        assert!(store.clear_job_key("report", name).await.unwrap());
        assert!(!store.clear_job_key("report", name).await.unwrap());
        assert!(store.job_key("report", name).await.unwrap().is_none());
    }
    for (name, runs) in [("a", true), ("b", false), ("c", true), ("d", false)] {
        assert_eq!(run(keyed(name)).await.is_none(), runs, "{name}");
    }
    assert_eq!(latest(&store).await.number(), 1);
}
