//! The commands on each kind of store.

use serde_json::json;
use testkit::etcd::Etcd;
use testkit::redis::{self, Redis};
use testkit::zookeeper::Zookeeper;
use testkit::{Postgres, wait_until};

use crate::doctor;
use crate::support::{Launch, Scratch};

fn serves_efficiency(scratch: &Scratch) {
    let holder = scratch.holder("--for efficiency --ttl 8s a");
    let busy = scratch.run("--for efficiency -n a", "true").exits(75);
    busy.says(&holder.pid().as_raw_pid().to_string());
    scratch.fencepost("revoke a").exits(0);
    holder.exits(76);
    let nested = "fencepost run --for efficiency a -- true";
    scratch
        .run("--for efficiency a", nested)
        .exits(64)
        .says("enclosing run");

    let once = || {
        scratch
            .fencepost("once report --key k -- echo sent")
            .exits(0)
    };
    once().prints("sent");
    once().says("already done");
    assert!(scratch.contenders().is_empty());
}

fn serves_correctness(url: String) {
    let scratch = Scratch::on(url);
    serves_efficiency(&scratch);
    assert_eq!(
        doctor::report(&scratch, 0)["fit_for"],
        json!(["correctness", "efficiency"])
    );
    scratch
        .run("--ttl 500ms a", "fencepost check")
        .exits(0)
        .says("the store gave a lease of");
    for fence in [".".to_owned(), Postgres::shared().database().url()] {
        let drill = scratch
            .fencepost(&format!("drill --fence {fence}"))
            .exits(0);
        drill
            .prints("the old certificate won")
            .prints("The fence held");
    }
    wait_until("the drill's locks to go", || {
        scratch.contenders().is_empty()
    });
}

fn serves_efficiency_only(url: String) {
    let scratch = Scratch::on(url);
    serves_efficiency(&scratch);
    assert_eq!(
        doctor::report(&scratch, 0)["fit_for"],
        json!(["efficiency"])
    );
    scratch.fencepost("doctor --for correctness").exits(78);
    for (command, way_out) in [
        ("run a -- true", "--for efficiency"),
        ("once a --key k --fence out -- true", "--for efficiency"),
        ("drill", "--lock-only"),
        ("advance --above 5", "with a fence"),
    ] {
        scratch
            .fencepost(command)
            .exits(78)
            .says(way_out)
            .says("Postgres, etcd or ZooKeeper");
    }
    for (flag, name) in [
        ("-s", "shared locks"),
        ("--permits 2", "permits"),
        ("--lock-delay 1", "lock-delay"),
    ] {
        scratch
            .run(&format!("--for efficiency {flag} a"), "true")
            .exits(78)
            .says(name);
    }
}

#[test]
#[ignore = "needs etcd and Postgres"]
fn etcd_serves_correctness() {
    serves_correctness(Etcd::shared().url());
}

#[test]
#[ignore = "needs ZooKeeper and Postgres"]
fn zookeeper_serves_correctness() {
    serves_correctness(Zookeeper::shared().url());
}

#[test]
#[ignore = "needs Redis"]
fn redis_serves_efficiency_only() {
    serves_efficiency_only(Redis::shared().url());
}

#[test]
#[ignore = "needs Redis"]
fn redlock_serves_efficiency_only() {
    serves_efficiency_only(redis::redlock_url());
}

#[test]
#[ignore = "needs etcd and Postgres"]
fn a_guarded_table_moves_from_one_store_to_another() {
    let database = Postgres::shared().database();
    let (old, new, url) = (
        Scratch::on(database.url()),
        Scratch::on(Etcd::shared().url()),
        database.url(),
    );
    database.sql("CREATE TABLE certs (cert text)");
    old.fencepost(&format!("fence guard {url} certs --lock cert"))
        .exits(0);
    let renew = |host: &Scratch, cert: &str| {
        host.run(
            &format!("--fence {url} cert"),
            &format!("psql {url} -c \"INSERT INTO certs VALUES ('{cert}')\""),
        )
    };
    renew(&old, "before").exits(0);
    renew(&new, "too early").exits(77).says("fence reset");
    new.fencepost(&format!("fence reset {url}")).exits(0);
    renew(&new, "after").exits(0);
    renew(&old, "too late").exits(77).says("another store");
    assert_eq!(database.sql("SELECT cert FROM certs"), "before\nafter");
}
