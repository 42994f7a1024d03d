//! What Sentinel and Cluster both promise of a failover.

use fencepost::ErrorKind;
use fencepost::once::{JobState, Outcome, Period};
use testkit::eventually;

use super::*;

/// Says whether the job was due.
pub async fn run_job(store: &Store, name: &str) -> bool {
    let job = plain(store, name, LONG).once(Period::key("k").unwrap());
    let Outcome::Due(attempt) = job.begin().await.unwrap() else {
        return false;
    };
    attempt.succeed().await.unwrap();
    true
}

/// Kills `primary`, which must have the keys of all three names. `store` must renew on a thread of
/// its own.
pub async fn survives_a_failover(
    store: &Store,
    primary: &Redis,
    replicas: &[Redis],
    [kept, lost, job]: &[String; 3],
) {
    assert!(run_job(store, job).await);
    let replicated = hold(store, kept, LONG).await;
    let waiter = plain(store, kept, LONG);
    let waiter = tokio::spawn(async move { waiter.acquire().await });
    for replica in replicas {
        eventually("the replica has the lock", || async {
            replica.run(0, &["KEYS", "lock:*"]) == format!("lock:{kept}")
        })
        .await;
    }
    replicas.iter().for_each(|it| it.process().freeze());
    primary.run(0, &["CLIENT", "KILL", "TYPE", "replica"]);
    // It is renewed every 15 s, and outlasts a failover of 50 s.
    let too_late = hold(store, lost, SHORT * 30).await;
    primary.process().kill();
    replicas.iter().for_each(|it| it.process().thaw());

    let next = plain(store, lost, LONG)
        .acquire_within(SHORT * 40)
        .await
        .unwrap();
    let error = soon(too_late.lost()).await;
    assert!(error.to_string().contains("dropped it"), "{error}");
    failure(too_late.release().await, ErrorKind::Lost, lost);
    assert_eq!(states(store, "").await.len(), 2);
    assert!(!waiter.is_finished());
    replicated.release().await.unwrap();
    soon(waiter)
        .await
        .unwrap()
        .unwrap()
        .release()
        .await
        .unwrap();
    next.release().await.unwrap();

    assert!(!run_job(store, job).await);
    assert_eq!(
        store.job(job).await.unwrap().unwrap().state(),
        JobState::Done
    );
}
