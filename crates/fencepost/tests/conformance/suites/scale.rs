//! Many names.

use std::cell::Cell;

use fencepost::once::Schedule;
use fencepost::{ErrorKind, Store};
use futures_util::StreamExt;

use crate::support::*;

pub async fn names_used_once_leave_nothing<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let store = open(&site).await;
    let token_of_reused_name = async |store: &Store| {
        let guard = hold(store, "name-0", LONG).await;
        let token = store.list("name-0").await.unwrap()[0].token();
        guard.release().await.unwrap();
        token
    };
    let first = token_of_reused_name(&store).await;
    let use_once = async |number| {
        let guard = hold(&store, &format!("name-{number}"), LONG).await;
        // If the server stalls, the release is sent twice. `until_clean` shows that it went through.
        if let Err(error) = guard.release().await {
            assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
        }
    };
    futures_util::stream::iter(1..100_000)
        .for_each_concurrent(256, use_once)
        .await;
    store.flush().await;
    until_clean(&site).await;
    let second = token_of_reused_name(&store).await;
    assert!(
        second > first || second.or(first).is_none(),
        "{first:?}, then {second:?}"
    );
}

pub async fn one_process_runs_many_jobs<S: Site>(site: &impl Fn() -> S) {
    let site = site();
    let (store, period) = (open(&site).await, Schedule::weekly().current().unwrap());
    let runs = Cell::new(0);
    let start = async |owner| {
        let job = plain(&store, &format!("report:{owner}"), LONG).once(period.clone());
        let work = async |_: &_| Ok::<_, fencepost::Error>(runs.replace(runs.get() + 1));
        drop(job.run(work).await.unwrap());
    };
    for _ in 0..2 {
        futures_util::stream::iter(0..100_000)
            .for_each_concurrent(256, &start)
            .await;
        assert_eq!(runs.get(), 100_000);
    }
}
