//! The previous release and this build, side by side on one store, as during an upgrade.
//!
//! `scripts/release-check` builds that release, and names it in `PREVIOUS_RELEASE`.

use std::process::Command;

use rustix::process::Signal;
use testkit::Postgres;
use testkit::etcd::Etcd;
use testkit::redis::{self, Redis};
use testkit::zookeeper::Zookeeper;

use crate::support::{Launch, Scratch};

const OLD: &str = "$OLD";
const NEW: &str = "fencepost";

fn shell(scratch: &Scratch, line: &str) -> Command {
    let old = std::env::var("PREVIOUS_RELEASE").expect("PREVIOUS_RELEASE names its binary");
    let mut command = scratch.shell(line);
    command.env("OLD", old);
    command
}

/// The old build comes first, so that the new one meets a store that it must upgrade.
fn exclude_each_other(scratch: &Scratch, flags: &str) {
    for (holder, other) in [(OLD, NEW), (NEW, OLD)] {
        let name = testkit::unique("turn");
        let hold =
            format!("{holder} run {flags} --ttl 6s a -c '. ./lib; note {name}; await {name}.end'");
        let running = shell(scratch, &hold).start();
        scratch.awaited(&name);
        shell(scratch, &format!("{other} run {flags} -n a -- true")).exits(75);
        // For longer than a lease, so the holder has renewed beside the other build.
        shell(scratch, &format!("{other} run {flags} -w 7 a -- true")).exits(75);
        shell(scratch, &format!("{other} list"))
            .exits(0)
            .prints("holding");
        let waiter = shell(scratch, &format!("{other} run {flags} a -- true")).start();
        scratch.touch(&format!("{name}.end"));
        running.exits(0);
        waiter.exits(0);
    }
}

/// The old build knows no sets, values or detached grants, but must stay out of them.
fn stays_out_of_newer_grants(scratch: &Scratch, flags: &str) {
    let old_run = |lock: &str| shell(scratch, &format!("$OLD run {flags} -n {lock} -- true"));
    let set = scratch.holder(&format!("{flags} b --and c --value web1:8080"));
    for lock in ["b", "c"] {
        old_run(lock).exits(75);
    }
    let pid = set.pid().as_raw_pid().to_string();
    shell(scratch, "$OLD list").exits(0).prints(&pid);
    set.signal(Signal::TERM);
    set.exits(143);
    old_run("c").exits(0);

    let acquire = format!("acquire {flags} d --ttl 1h --value pipeline");
    if scratch.store.starts_with("zk:") {
        scratch.fencepost(&acquire).exits(78);
        return;
    }
    let grant = scratch
        .fencepost(&acquire)
        .exits(0)
        .stdout
        .replace('\n', " ");
    for (step, code) in [("renew", 75), ("release", 0)] {
        old_run("d").exits(75);
        shell(scratch, &format!("{grant} fencepost {step}")).exits(0);
        old_run("d").exits(code);
    }
}

fn share_job_records(scratch: &Scratch) {
    let jobs = ["keyed --key a", "keyed --key b", "timed --every 366d"];
    for job in jobs {
        shell(scratch, &format!("$OLD once {job} -- echo sent"))
            .exits(0)
            .prints("sent");
    }
    shell(scratch, "fencepost once keyed --key c -- echo sent")
        .exits(0)
        .prints("sent");
    for job in jobs {
        shell(scratch, &format!("fencepost once {job} -- false"))
            .exits(0)
            .says("already done");
    }
    shell(scratch, "$OLD once keyed --key c -- echo sent")
        .exits(78)
        .says("upgrade");
}

fn share_tokens_and_marks(scratch: &Scratch, fence: &str) {
    let mut last = (0, String::new());
    for build in [OLD, NEW, OLD, NEW] {
        let run = format!(
            "{build} run --fence {fence} a -c 'echo $FENCEPOST_TOKEN $FENCEPOST_SEQUENCER'"
        );
        let printed = shell(scratch, &run).exits(0).stdout;
        let (token, sequencer) = printed.trim().split_once(' ').unwrap();
        let earlier =
            std::mem::replace(&mut last, (token.parse::<i64>().unwrap(), sequencer.into()));
        assert!(last.0 > earlier.0, "{earlier:?}, then {last:?}");
        for reader in [NEW, OLD] {
            assert_eq!(mark(scratch, reader, fence), token);
            if !earlier.1.is_empty() {
                let stale = format!(
                    "FENCEPOST_SEQUENCER={} {reader} fence enter {fence}",
                    earlier.1
                );
                shell(scratch, &stale).exits(77);
            }
        }
    }
}

fn mark(scratch: &Scratch, build: &str, fence: &str) -> String {
    let shown = shell(scratch, &format!("{build} fence show {fence} --json")).exits(0);
    let marks: serde_json::Value = serde_json::from_str(&shown.stdout).unwrap();
    marks[0]["token"].as_str().unwrap().to_owned()
}

fn with_tokens(scratch: &Scratch) {
    shell(scratch, "$OLD run a -- true && fencepost advance --above 5").exits(0);
    exclude_each_other(scratch, "");
    stays_out_of_newer_grants(scratch, "");
    share_job_records(scratch);
    share_tokens_and_marks(scratch, "file");
}

fn without_tokens(url: String) {
    let scratch = Scratch::on(url);
    exclude_each_other(&scratch, "--for efficiency");
    stays_out_of_newer_grants(&scratch, "--for efficiency");
    share_job_records(&scratch);
}

#[test]
#[ignore = "needs the previous release"]
fn on_sqlite() {
    with_tokens(&Scratch::new());
}

#[test]
#[ignore = "needs the previous release"]
fn on_the_embedded_store() {
    for (holder, other) in [(OLD, NEW), (NEW, OLD)] {
        let line = format!("unset FENCEPOST_STORE; {holder} run a -- {other} run -n a -- true");
        let line = line.replace(
            " -- ",
            " -- env -i HOME=$HOME XDG_STATE_HOME=$HOME PATH=$PATH ",
        );
        shell(&Scratch::new(), &line).exits(75);
    }
}

#[test]
#[ignore = "needs the previous release and Postgres"]
fn on_postgres() {
    with_tokens(&Scratch::on(Postgres::shared().database().url()));
}

#[test]
#[ignore = "needs the previous release and etcd"]
fn on_etcd() {
    with_tokens(&Scratch::on(Etcd::shared().url()));
}

#[test]
#[ignore = "needs the previous release and ZooKeeper"]
fn on_zookeeper() {
    with_tokens(&Scratch::on(Zookeeper::shared().url()));
}

#[test]
#[ignore = "needs the previous release and Redis"]
fn on_redis() {
    without_tokens(Redis::shared().url());
}

#[test]
#[ignore = "needs the previous release and Redis"]
fn on_redlock() {
    without_tokens(redis::redlock_url());
}

#[test]
#[ignore = "needs the previous release and Postgres"]
fn at_a_guarded_table() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    let url = database.url();
    database.sql("CREATE TABLE certs (cert text)");
    shell(&scratch, &format!("$OLD fence guard {url} certs --lock a")).exits(0);
    let insert = format!("psql {url} -c \"INSERT INTO certs VALUES ('x')\"");
    for upgrade in ["true", &format!("fencepost fence install {url}")] {
        shell(&scratch, upgrade).exits(0);
        share_tokens_and_marks(&scratch, &url);
        for build in [OLD, NEW] {
            shell(
                &scratch,
                &format!("{build} run --fence {url} a -- {insert}"),
            )
            .exits(0);
        }
        shell(&scratch, &insert).exits(1);
    }
    assert_eq!(database.sql("SELECT count(*) FROM certs"), "4");
}
