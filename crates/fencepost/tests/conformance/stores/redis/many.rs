//! More locks than can be renewed.

use std::time::Duration;

use fencepost::ErrorKind;
use futures_util::future::join_all;
use testkit::eventually;

use super::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn new_locks_are_refused_while_renewals_barely_keep_up_and_no_held_one_is_lost() {
    let site = RedisSite::on(Redis::shared());
    let link = site.link();
    let store = link.open().await;
    // Leases of ten lengths, so that a renewal is due about every half second.
    let take = async |at: u32| {
        let ttl = SHORT * 9 + Duration::from_millis(500) * (at % 10);
        hold(&store, &format!("n{at}"), ttl).await
    };
    let mut guards = Vec::new();
    for length in 0..10 {
        guards.extend(join_all((0..210).map(|at| take(at * 10 + length))).await);
        tokio::time::sleep(Duration::from_millis(400)).await;
    }
    link.each(|proxy| proxy.delay_replies(Duration::from_millis(1500)));
    let one_more = plain(&store, "one more", LONG);
    let refused = async {
        loop {
            match one_more.try_acquire().await {
                Ok(guard) => guard.release().await.unwrap(),
                refused => break refused,
            }
        }
    };
    failure(
        soon(refused).await,
        ErrorKind::Unreachable,
        "barely renew the 2100 locks",
    );
    assert!(guards.iter().all(|guard| guard.is_held()));

    link.each(Proxy::heal);
    eventually("there is room again", || async {
        one_more.try_acquire().await.is_ok()
    })
    .await;
}

/// Run by the release check, with the other slow tests of many names.
mod scale {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "slow"]
    async fn of_very_many_locks_on_a_short_lease_all_that_are_granted_are_kept() {
        let server = Redis::start();
        let store = open(&RedisSite::on(&server)).await;
        let share = |first: usize| {
            let store = store.clone();
            tokio::spawn(async move {
                let mut guards = Vec::new();
                for at in (first..100_000).step_by(250) {
                    match plain(&store, &format!("n{at}"), SHORT * 3)
                        .try_acquire()
                        .await
                    {
                        Ok(guard) => guards.push(guard),
                        refused => {
                            failure(refused, ErrorKind::Unreachable, "barely renew");
                            break;
                        }
                    }
                }
                guards
            })
        };
        let shares = join_all((0..250).map(share)).await;
        let guards: Vec<_> = shares.into_iter().flat_map(Result::unwrap).collect();
        tokio::time::sleep(SHORT * 4).await;
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        println!("{} locks were granted, and {lost} lost", guards.len());
        assert!(guards.len() >= 2000 && lost == 0);
    }
}
