//! Three servers, and the faults between them.

use std::time::{Duration, Instant};

use fencepost::{ErrorKind, Store};
use testkit::zookeeper::{Ensemble, Zookeeper};
use testkit::{Proxy, eventually, wait_until};
use tokio::time::sleep;
use zookeeper_client::{Acl, AuthId, Permission};

use super::{ZkSite, problems, told_before_rival};
use crate::support::*;

const TTL: Duration = Duration::from_secs(9);

/// The same store through this member alone, and through the other two.
fn sides(ensemble: &Ensemble, member: usize) -> (ZkSite, ZkSite) {
    let whole = ZkSite::on(ensemble.members());
    let own = whole.ports[member];
    let others = whole.ports.iter().copied().filter(|&port| port != own);
    (whole.via([own]), whole.via(others))
}

fn follower(ensemble: &Ensemble) -> usize {
    (ensemble.leader() + 1) % 3
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_holder_keeps_its_lock_through_the_death_of_the_leader() {
    let ensemble = Ensemble::start("");
    let (site, leader) = (ZkSite::on(ensemble.members()), ensemble.leader());
    assert_eq!(problems(&site, "ensemble").await, [""; 0]);
    assert_eq!(problems(&site, "server").await, [""; 0]);

    // So that its session starts on the leader.
    let link = site.link();
    link.each(Proxy::cut);
    link.proxies[leader].heal();
    let (store, ttl) = (link.open().await, TTL * 2);
    let guard = store.lock("a").ttl(ttl).acquire().await.unwrap();
    assert_eq!(guard.ttl(), ttl - Ensemble::TICK);
    link.each(Proxy::heal);

    ensemble.members()[leader].process().kill();
    guard.while_held(sleep(ttl * 5 / 4)).await.unwrap();
    let (rival, token) = (open(&site).await, guard.token());
    assert!(rival.is_held(guard.sequencer()).await.unwrap());
    failure(rival.lock("a").try_acquire().await, ErrorKind::Busy, "busy");
    guard.release().await.unwrap();
    assert!(rival.lock("a").acquire().await.unwrap().token() > token);
}

/// The worst moment: the follower has passed on a renewal, and not yet reported the session.
#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_holder_whose_follower_is_cut_off_just_after_a_renewal_is_told_in_time() {
    let ensemble = Ensemble::with_proxies("");
    let member = follower(&ensemble);
    let (minority, majority) = sides(&ensemble, member);
    let (holder, rival) = (Client::start(minority.url()).await, open(&majority).await);
    let guard = holder.store.lock("a").ttl(TTL).acquire().await.unwrap();

    // Too short for the driver to reconnect, which the leader would hear of.
    let pause = holder.pause().await;
    sleep(Duration::from_millis(2600)).await;
    let before = guard.remaining();
    drop(pause);
    soon(async {
        while guard.is_held() && guard.remaining() <= before {
            sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
    ensemble.links_of(member).for_each(Proxy::black_hole);
    assert!(guard.is_held());
    let _successor = told_before_rival(&guard, &rival).await;
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_holder_whose_leader_loses_the_quorum_is_told_in_time() {
    let ensemble = Ensemble::with_proxies("");
    let leader = ensemble.leader();
    let (minority, majority) = sides(&ensemble, leader);
    let (store, rival) = (open(&minority).await, open(&majority).await);
    let guard = store.lock("a").ttl(SHORT * 2).acquire().await.unwrap();

    ensemble.links_of(leader).for_each(Proxy::black_hole);
    let deadline = Instant::now() + guard.ttl();
    let depose = async {
        soon(guard.lost()).await;
        // Elections bypass the proxies, and it would win each one.
        ensemble.members()[leader].process().kill();
        ensemble.links_of(leader).for_each(Proxy::cut);
    };
    let never_renewed = async {
        while guard.is_held() {
            assert!(Instant::now() < deadline || !guard.is_held());
            sleep(Duration::from_millis(20)).await;
        }
    };
    let (_successor, (), ()) =
        tokio::join!(told_before_rival(&guard, &rival), depose, never_renewed);
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_stale_follower_never_answers_a_check() {
    let ensemble = Ensemble::with_proxies("syncLimit=30");
    let member = follower(&ensemble);
    let (behind, ahead) = sides(&ensemble, member);
    let guard = open(&ahead).await.lock("a").acquire().await.unwrap();
    let (checker, driver) = (open(&behind).await, behind.driver().await);
    let sequencer = guard.sequencer().clone();
    assert!(checker.is_held(&sequencer).await.unwrap());

    ensemble.links_of(member).for_each(Proxy::black_hole);
    guard.release().await.unwrap();
    let entries = driver.list_children("/fencepost/locks/ed/a").await.unwrap();
    assert_eq!(entries.len(), 1, "the follower still has the grant");
    failure(
        checker.is_held(&sequencer).await,
        ErrorKind::Unreachable,
        "ZooKeeper",
    );

    ensemble.links_of(member).for_each(Proxy::heal);
    ensemble.until_whole();
    assert!(!checker.is_held(&sequencer).await.unwrap());
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_new_leader_starts_a_lock_delay_again() {
    let ensemble = Ensemble::start("");
    let store = open(&ZkSite::on(ensemble.members())).await;
    let delay = Duration::from_secs(60);
    let _old = store.lock("a").lock_delay(delay).acquire().await.unwrap();
    store.revoke("a").await.unwrap();
    let left = async || Some(store.list("a").await.ok()?[0].delay_left().unwrap());
    eventually("the delay runs", || async {
        left().await.unwrap() < delay - SHORT * 2
    })
    .await;

    let killed = Instant::now();
    ensemble.members()[ensemble.leader()].process().kill();
    ensemble.leader();
    assert!(left().await.unwrap() + killed.elapsed() >= delay);
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_read_only_server_grants_nothing_and_says_why() {
    let ensemble = Ensemble::start("readonlymode.enabled=true");
    let (survivor, others) = ensemble.members().split_first().unwrap();
    let site = ZkSite::on([survivor]);
    assert!(problems(&site, "ensemble").await[0].contains("one address"));
    others.iter().for_each(|member| member.process().kill());
    wait_until("it is read-only", || {
        survivor.mode().as_deref() == Some("read-only")
    });

    failure(
        Store::open(&site.url()).await,
        ErrorKind::Unreachable,
        "read-only",
    );
    let beside_a_healthy_one = ZkSite::on([survivor, Zookeeper::shared()]);
    assert!(problems(&beside_a_healthy_one, "server").await[0].contains("read-only"));
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn an_ensemble_that_grew_from_one_server_has_the_safety_margin() {
    let server = Zookeeper::start("");
    let site = ZkSite::on([&server]);
    let (early, ttl) = (open(&site).await, Duration::from_secs(100));
    let survivor = hold(&early, "a", ttl).await;
    assert_eq!(survivor.ttl(), ttl);

    let ensemble = Ensemble::grown_from(server);
    assert_eq!(ensemble.leader(), 0);
    let (config, _) = site.driver().await.get_config().await.unwrap();
    assert!(
        config.is_empty(),
        "the leader's configuration names its servers"
    );
    let fresh = hold(&open(&site).await, "b", TTL).await;
    assert_eq!(fresh.ttl(), TTL - Ensemble::TICK);
    assert!(!problems(&site, "ensemble").await[0].contains("standalone"));

    // A process that knew the server as standalone finds out with its next renewal.
    let has_margin = || async {
        let guard = hold(&early, "c", TTL).await;
        let ttl = guard.ttl();
        guard.release().await.unwrap();
        early.flush().await;
        ttl == TTL - Ensemble::TICK
    };
    eventually("its new leases have the margin", has_margin).await;
    survivor.release().await.unwrap();
}

/// Since ZooKeeper 3.8.4, even asking whether a node exists takes the right to read it.
#[tokio::test]
#[ignore = "needs zookeeper"]
async fn a_lease_needs_only_the_home_node_and_names_a_denial_there() {
    let ensemble = Ensemble::start("");
    let site = ZkSite::on(ensemble.members());
    let link = site.link();
    link.each(|proxy| proxy.drop_reply_to("/zookeeper"));
    let guard = hold(&link.open().await, "a", TTL).await;
    guard.while_held(sleep(TTL)).await.unwrap();
    assert_eq!(link.faults_fired(), 0, "a request named /zookeeper");

    let closed = [Acl::new(Permission::ADMIN, AuthId::anyone())];
    let driver = site.driver().await;
    driver.set_acl("/fencepost", &closed, None).await.unwrap();
    failure::<()>(
        Err(soon(guard.lost()).await),
        ErrorKind::Lost,
        "lacks the rights",
    );
}
