//! Five nodes, some of which fail.

use std::time::Duration;

use fencepost::ErrorKind;
use fencepost::once::{JobState, Schedule};
use futures_util::future::join_all;
use testkit::{eventually, free_port};
use tokio::time::sleep;

use super::*;

conforms!(
    RedisSite::new(Redis::shared_nodes()),
    #[ignore = "needs Redis"]
    [basics, cancellation, holding, detached, once, faults]
);

fn five() -> [Redis; 5] {
    std::array::from_fn(|_| Redis::start())
}

impl RedisSite<'_> {
    fn has(&self, node: usize, key: &str) -> bool {
        self.run(node, &["EXISTS", key]) == "1"
    }

    /// Takes lock `a` on the first three nodes only, and leaves the other two free.
    async fn hold_on_three(
        &self,
        store: &Store,
        ttl: Duration,
    ) -> fencepost::Guard<fencepost::Efficiency> {
        for node in [3, 4] {
            self.run(node, &["SET", "lock:a", "a rival's"]);
        }
        let guard = hold(store, "a", ttl).await;
        // Its answer from each node comes after the SET's.
        store.flush().await;
        for node in [3, 4] {
            self.run(node, &["DEL", "lock:a"]);
        }
        guard
    }

    /// A client that cannot reach these nodes.
    async fn open_without(&self, cut: [usize; 2]) -> Store {
        let nodes = self.nodes.iter().enumerate();
        let ports = nodes.map(|(at, node)| {
            if cut.contains(&at) {
                free_port()
            } else {
                node.port()
            }
        });
        Store::open(&self.url_via(ports)).await.unwrap()
    }
}

/// Waiting out the frozen nodes in each of these rounds would take longer than `soon` allows.
#[tokio::test]
#[ignore = "needs Redis"]
async fn two_frozen_nodes_hold_nothing_up_and_keep_no_keys() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let client = Client::start(site.url()).await;
    let store = client.store.clone();
    let renewed = hold(&store, "renewed", SHORT * 2).await;
    nodes[..2].iter().for_each(|node| node.process().freeze());

    let newcomer = open(&site).await;
    soon(async {
        for _ in 0..150 {
            let guard = plain(&store, "a", LONG).try_acquire().await.unwrap();
            failure(
                plain(&newcomer, "a", LONG).try_acquire().await,
                ErrorKind::Busy,
                "busy",
            );
            guard.release().await.unwrap();
        }
    })
    .await;
    assert_eq!(
        severity(&store, "nodes", "does not answer").await,
        Severity::Warning
    );
    renewed.while_held(sleep(renewed.ttl())).await.unwrap();
    renewed.release().await.unwrap();

    nodes[..2].iter().for_each(|node| node.process().thaw());
    until_clean(&site).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn two_dead_nodes_are_survived_and_three_are_unreachable() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let client = Client::start(site.url()).await;
    let store = client.store.clone();
    let guard = hold(&store, "a", SHORT * 2).await;
    nodes[..2].iter().for_each(|node| node.process().kill());
    let rival = open(&site).await;
    let lock = plain(&rival, "a", LONG);
    failure(
        lock.acquire_within(guard.ttl() * 3 / 2).await,
        ErrorKind::Busy,
        "busy",
    );
    assert!(guard.is_held());
    assert_eq!(
        severity(&store, "nodes", "cannot connect").await,
        Severity::Warning
    );

    nodes[2].process().kill();
    let free = plain(&rival, "free", LONG);
    let (held, free, lost) =
        tokio::join!(lock.try_acquire(), free.try_acquire(), soon(guard.lost()));
    failure(held, ErrorKind::Unreachable, "no majority");
    failure(free, ErrorKind::Unreachable, "no majority");
    assert!(lost.to_string().contains("not renewed in time"), "{lost}");
    failure(
        Store::open(&site.url()).await,
        ErrorKind::Unreachable,
        "3 of 5",
    );
    eventually("no key is left", || async {
        !site.has(3, "lock:free") && !site.has(4, "lock:free")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_holder_of_three_nodes_outlives_one_of_them() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let client = Client::start(site.url()).await;
    let guard = site.hold_on_three(&client.store, SHORT * 2).await;
    nodes[0].process().kill();
    let rival = plain(&open(&site).await, "a", LONG);
    guard.while_held(sleep(guard.ttl() * 3 / 2)).await.unwrap();
    failure(rival.try_acquire().await, ErrorKind::Busy, "busy");
    guard.release().await.unwrap();
}

/// The cost of a restart that docs/internals/redis.md states.
#[tokio::test]
#[ignore = "needs Redis"]
async fn a_node_that_restarts_empty_can_admit_a_second_holder() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let first = site
        .hold_on_three(&site.open_without([3, 4]).await, LONG)
        .await;
    let rival = plain(&open(&site).await, "a", LONG);
    nodes[2].process().restart();
    let second = soon(rival.acquire()).await.unwrap();
    assert!(first.is_held() && second.is_held());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_restarted_node_gets_the_key_back_and_costs_a_holder_of_five_nothing() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let client = Client::start(site.url()).await;
    let guard = hold(&client.store, "a", SHORT * 2).await;
    for (at, node) in nodes.iter().enumerate() {
        node.process().restart();
        eventually("the node has the key again", || async {
            site.has(at, "lock:a")
        })
        .await;
    }
    guard.release().await.unwrap();
    until_clean(&site).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn renewal_does_not_undo_a_revocation_that_reached_a_bare_majority() {
    let site = RedisSite::new(Redis::shared_nodes());
    let guard = site.hold_on_three(&open(&site).await, SHORT * 4).await;
    assert_eq!(
        site.open_without([0, 1])
            .await
            .revoke("a")
            .await
            .unwrap()
            .len(),
        1
    );
    failure(
        guard.while_held(sleep(LONG / 8)).await,
        ErrorKind::Lost,
        "revoked",
    );
}

/// A process may end right after its release, and a slow node then never hears of it.
#[tokio::test]
#[ignore = "needs Redis"]
async fn a_release_waits_until_a_majority_has_deleted_the_key() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let link = site.link();
    let guard = site.hold_on_three(&link.open().await, LONG).await;
    link.proxies[0].hold_request("-- release");
    let started = std::time::Instant::now();
    let pass_it_on = async {
        sleep(Duration::from_millis(100)).await;
        link.proxies[0].release_held();
    };
    let release = async {
        guard.release().await.unwrap();
        started.elapsed()
    };
    let (waited, ()) = tokio::join!(release, pass_it_on);
    assert!(waited >= Duration::from_millis(100), "{waited:?}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failed_attempt_leaves_no_keys() {
    let site = RedisSite::new(Redis::shared_nodes());
    let store = open(&site).await;
    // One rival with a majority; then a split vote that never resolves.
    for rivals in [["x", "x", "x"], ["x", "y", "z"]] {
        for (node, rival) in rivals.into_iter().enumerate() {
            site.run(node, &["SET", "lock:a", rival]);
        }
        failure(
            plain(&store, "a", LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
        eventually("only the rivals' keys are left", || async {
            site.leftovers() == 3
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_late_clean_up_spares_the_same_waiters_later_grant() {
    let nodes = five();
    let site = RedisSite::new(&nodes);
    let link = site.link();
    let store = link.open().await;
    for node in 0..3 {
        site.run(node, &["SET", "lock:a", "a rival's"]);
    }
    link.each(|proxy| proxy.hold_request("-- withdraw"));
    let free_one_node = async {
        let held_back = || {
            link.proxies[3..]
                .iter()
                .all(|proxy| proxy.faults_fired() > 0)
        };
        eventually("the clean-up is held back", || async { held_back() }).await;
        site.run(0, &["DEL", "lock:a"]);
    };
    let (guard, ()) = tokio::join!(hold(&store, "a", LONG), free_one_node);
    site.run(3, &["CONFIG", "RESETSTAT"]);
    link.each(Proxy::release_held);
    sleep(SHORT).await;
    // A late SET behind the clean-up would hide a deletion.
    let commands = site.run(3, &["INFO", "commandstats"]);
    assert!(commands.contains("cmdstat_eval:") && !commands.contains("cmdstat_del:"));
    assert!([0, 3, 4].iter().all(|&node| site.has(node, "lock:a")));
    guard.release().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn of_contenders_that_will_not_wait_exactly_one_wins() {
    let site = RedisSite::new(Redis::shared_nodes());
    // Each asks the nodes in another order, which splits the vote.
    let stores = join_all((0..5).map(async |first| {
        let ports = site
            .nodes
            .iter()
            .cycle()
            .skip(first)
            .take(5)
            .map(Redis::port);
        Client::start(site.url_via(ports)).await
    }))
    .await;
    for round in 0..30 {
        let tries = stores.iter().map(|client| {
            let lock = plain(&client.store, &format!("a{round}"), LONG);
            client.spawn(async move { lock.try_acquire().await })
        });
        let guards = join_all(tries).await;
        assert_eq!(guards.iter().flatten().flatten().count(), 1, "{guards:?}");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn any_majority_reads_the_latest_record_and_a_deleted_one_stays_gone() {
    let site = RedisSite::new(Redis::shared_nodes());
    let (left, right) = (
        site.open_without([3, 4]).await,
        site.open_without([0, 1]).await,
    );
    let job = |store| plain(store, "report", LONG).once(Schedule::monthly().current().unwrap());
    let state = async |store: &Store| store.job("report").await.unwrap().map(|job| job.state());

    let failing = async |_: &_| Err::<(), Box<dyn std::error::Error>>("no mail server".into());
    let error = job(&left).run(failing).await.unwrap_err();
    assert_eq!(error.to_string(), "no mail server");
    assert_eq!(state(&right).await, Some(JobState::Failed));
    drop(
        job(&right)
            .run(async |_| Ok::<(), fencepost::Error>(()))
            .await
            .unwrap(),
    );
    assert_eq!(state(&left).await, Some(JobState::Done));
    assert!(left.clear_job("report").await.unwrap());
    assert_eq!(state(&right).await, None);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn one_server_under_two_names_never_votes_twice() {
    let site = RedisSite::new(Redis::shared_nodes());
    let (port, alias) = (site.nodes[0].port(), Proxy::to(site.nodes[0].port()));
    let ports = [port, alias.port(), free_port()];
    failure(
        Store::open(&site.url_via(ports)).await,
        ErrorKind::InvalidInput,
        "same server",
    );

    // The second name is found out only after the store was opened.
    alias.cut();
    let store = Store::open(&site.url_via([port, alias.port(), site.nodes[1].port()]))
        .await
        .unwrap();
    alias.heal();
    eventually("the twin is found", || async {
        severity(&store, "independence", "").await == Severity::Unfit
    })
    .await;
    failure(
        plain(&store, "a", LONG).acquire().await,
        ErrorKind::InvalidInput,
        "listed twice",
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn nodes_that_share_a_host_or_replicate_each_other_are_reported() {
    let nodes = [(); 3].map(|()| Redis::start());
    let site = RedisSite::new(&nodes);
    let store = open(&site).await;
    assert_eq!(
        severity(&store, "independence", "share the host").await,
        Severity::Warning
    );
    site.run(2, &["REPLICAOF", "127.0.0.1", &nodes[0].port().to_string()]);
    eventually("the replica is reported", || async {
        let findings = store.examine().await.unwrap();
        findings
            .iter()
            .any(|finding| finding.detail().contains("a replica"))
    })
    .await;
    nodes[1].process().kill();
    failure(
        Store::open(&site.url()).await,
        ErrorKind::Unreachable,
        "no majority",
    );
}
