//! The locks of a killed run pass on as soon as its command is gone, and no sooner.
//!
//! Leases are far longer than a test waits, so only the supervisor can let a successor in.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use testkit::etcd::Etcd;
use testkit::kubernetes::Kubernetes;
use testkit::mysql::{Flavor, Mysql};
use testkit::redis::{self, Cluster, Redis, Service};
use testkit::s3::S3;
use testkit::zookeeper::Zookeeper;
use testkit::{Postgres, Proxy, wait_until};

use super::{stubborn_family, successor_finds_none};
use crate::support::{Launch, Running, Scratch, is_alive};

const LEASE: &str = "--ttl 1h";

/// A run that holds, and its supervisor.
fn holder(scratch: &Scratch, arguments: &str) -> (Running, Pid) {
    let name = testkit::unique("supervisor");
    let script = format!("note {name} $PPID; await never");
    let run = scratch
        .run(&format!("{LEASE} {arguments}"), &script)
        .start();
    (run, scratch.awaited_pid(&name))
}

/// Returns once the supervisor has done all that it will.
fn kill((run, supervisor): (Running, Pid)) {
    run.signal(Signal::KILL);
    wait_until("the supervisor's end", || !is_alive(supervisor));
}

fn pids(scratch: &Scratch) -> Vec<i64> {
    let contenders = scratch.contenders();
    Vec::from_iter(contenders.iter().map(|one| one["pid"].as_i64().unwrap()))
}

fn pid(run: &Running) -> i64 {
    run.pid().as_raw_pid().into()
}

fn passes_on_for_efficiency(scratch: &Scratch) {
    let flags = "--for efficiency";
    let set = format!("{LEASE} {flags} --kill-after 300ms --and b --and c");
    let (run, family) = stubborn_family(scratch, &set);
    run.signal_group(Signal::KILL);
    successor_finds_none(scratch, &format!("{flags} --and b --and c"), family);

    // A newer grant is untouched.
    let revoked = holder(scratch, &format!("{flags} a"));
    scratch.fencepost("revoke a").exits(0);
    let newer = holder(scratch, &format!("{flags} a"));
    kill(revoked);
    assert_eq!(pids(scratch), [pid(&newer.0)]);
    kill(newer);

    // A set that waits for its second lock holds the first.
    let blocker = holder(scratch, &format!("{flags} b"));
    let half = format!("{LEASE} {flags} a --and b");
    let half = scratch.run(&half, "touch ran").start();
    wait_until("the first lock", || pids(scratch).contains(&pid(&half)));
    half.signal(Signal::KILL);
    wait_until("the set's end", || pids(scratch) == [pid(&blocker.0)]);
    assert!(!scratch.has("ran"));
    kill(blocker);

    let job = format!("once job --key k {LEASE} -- sh -c");
    let mut crashing = scratch.fencepost(&job);
    let crashing = crashing.arg(". ./lib; touch began; await never").start();
    scratch.awaited("began");
    crashing.signal(Signal::KILL);
    let mut next = scratch.fencepost(&job);
    next.arg("true").exits(0).says("did not finish");
}

fn passes_on_in_every_mode(scratch: &Scratch) {
    passes_on_for_efficiency(scratch);

    for mode in ["--shared", "--permits 2"] {
        let [killed, other] = [(); 2].map(|()| holder(scratch, &format!("{mode} a")));
        kill(killed);
        assert_eq!(pids(scratch), [pid(&other.0)], "{mode}");
        kill(other);
    }

    // A waiter leaves the queue, and causes no lock-delay.
    let first = holder(scratch, "a");
    let waiter = format!("{LEASE} --lock-delay 60s a");
    let waiter = scratch.run(&waiter, "touch ran").start();
    scratch.await_contenders(2);
    let last = scratch.run("a", "true").start();
    scratch.await_contenders(3);
    waiter.signal(Signal::KILL);
    wait_until("the waiter's end", || {
        pids(scratch) == [pid(&first.0), pid(&last)]
    });
    kill(first);
    last.exits(0);
    assert!(!scratch.has("ran"));

    let delayed = holder(scratch, "--lock-delay 2s a");
    let killed = Instant::now();
    kill(delayed);
    scratch.run("a", "true").exits(0);
    assert!(killed.elapsed() >= Duration::from_secs(2));
}

#[test]
fn on_sqlite() {
    passes_on_in_every_mode(&Scratch::new());
}

#[test]
#[ignore = "needs Postgres"]
fn on_postgres() {
    let database = Postgres::shared().database();
    passes_on_in_every_mode(&Scratch::on(database.url()));
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd() {
    passes_on_in_every_mode(&Scratch::on(Etcd::shared().url()));
}

#[test]
#[ignore = "needs ZooKeeper"]
fn on_zookeeper() {
    passes_on_in_every_mode(&Scratch::on(Zookeeper::shared().url()));
}

#[test]
#[ignore = "needs MySQL"]
fn on_mysql() {
    let database = Mysql::shared(Flavor::Mysql).database();
    passes_on_in_every_mode(&Scratch::on(database.url()));
}

#[test]
#[ignore = "needs Kubernetes"]
fn on_kubernetes() {
    let cluster = Kubernetes::shared();
    passes_on_in_every_mode(&Scratch::on(cluster.url(&cluster.namespace())));
}

#[test]
#[ignore = "needs MinIO"]
fn on_s3() {
    passes_on_in_every_mode(&Scratch::on(S3::shared().url()));
}

#[test]
#[ignore = "needs Redis"]
fn on_redis() {
    passes_on_for_efficiency(&Scratch::on(Redis::shared().url()));
}

#[test]
#[ignore = "needs Redis"]
fn on_redlock() {
    passes_on_for_efficiency(&Scratch::on(redis::redlock_url()));
}

#[test]
#[ignore = "needs Redis"]
fn on_redis_sentinel() {
    let url = Service::shared().url(redis::fresh_database());
    passes_on_for_efficiency(&Scratch::on(url));
}

#[test]
#[ignore = "needs Redis"]
fn on_redis_cluster() {
    let prefix = testkit::unique("killed");
    let url = format!("{}?prefix={prefix}:", Cluster::shared().url());
    passes_on_for_efficiency(&Scratch::on(url));
}

#[test]
fn the_lock_stays_while_an_orphan_of_the_command_lives() {
    let scratch = Scratch::new();
    let script = "note child $$; (trap '' TERM; setsid sh -c '. ./lib; touch ready; await done' &)
        await never";
    let flags = format!("{LEASE} --kill-after 20m a");
    let run = scratch.run(&flags, script).start();
    let child = scratch.awaited_pid("child");
    scratch.awaited("ready");
    run.signal(Signal::KILL);
    wait_until("the command's end", || !is_alive(child));
    scratch.run("-w 1 a", "true").exits(75);
    scratch.touch("done");
    scratch.run("a", "true").exits(0);
}

#[test]
fn a_paused_run_keeps_its_lock_until_it_is_killed() {
    let scratch = Scratch::new();
    let flags = format!("{LEASE} --max-hold 4s a");
    let run = scratch.run(&flags, "note child $$; await never").start();
    let child = scratch.awaited_pid("child");
    run.signal(Signal::STOP);
    wait_until("the command's end", || !is_alive(child));
    scratch.run("-w 1 a", "true").exits(75);
    run.signal(Signal::KILL);
    scratch.run("a", "true").exits(0);
}

#[test]
#[ignore = "needs Postgres"]
fn a_silent_store_is_given_up_with_no_pipe_held_and_nothing_said() {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(Postgres::shared().port());
    let scratch = Scratch::on(database.url_via(proxy.port()));
    let script = format!(
        "exec fencepost run {LEASE} a -c '. ./lib; note supervisor $PPID; exec sleep 600' 2>&1 7>&1"
    );
    let mut run = scratch.shell(&script);
    let mut run = run.stdout(Stdio::piped()).process_group(0).spawn().unwrap();
    let supervisor = scratch.awaited_pid("supervisor");
    proxy.black_hole();
    kill_process(Pid::from_child(&run), Signal::KILL).unwrap();
    run.wait().unwrap();

    let mut output = String::new();
    run.stdout.unwrap().read_to_string(&mut output).unwrap();
    assert_eq!(output, "");
    assert!(is_alive(supervisor));
    wait_until("the supervisor's end", || !is_alive(supervisor));
    let direct = format!("-n --store {} a", database.url());
    scratch.run(&direct, "true").exits(75);
}

#[test]
#[ignore = "needs Postgres"]
fn the_supervisor_of_a_run_that_ends_by_itself_never_connects() {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(Postgres::shared().port());
    let scratch = Scratch::on(database.url_via(proxy.port()));
    let _holder = holder(&scratch, &format!("--store {} busy", database.url()));
    let connections = |arguments: &str, script, code| {
        let before = proxy.accepted();
        scratch.run(arguments, script).exits(code);
        proxy.accepted() - before
    };
    let seen = [
        connections("a", "true", 0),
        connections("-n busy", "true", 75),
        connections("--max-hold 1s a", "await never", 124),
    ];
    assert_eq!(seen, [1; 3]);
}
