//! Busy locks, queues and modes.

use std::time::Duration;

use rustix::process::Signal;
use testkit::Proxy;
use testkit::redis::{self, Redis};

use crate::support::{Launch, Scratch};

#[test]
fn a_busy_exit_names_the_holder_and_runs_nothing() {
    let scratch = Scratch::new();
    let holder = scratch.holder("a");
    let pid = format!("held by pid {}", holder.pid().as_raw_pid());
    for (flags, code) in [
        ("-n", 75),
        ("-w 0.05", 75),
        ("--wait 0", 75),
        ("-n -E 9", 9),
        ("-nE0", 0),
    ] {
        scratch
            .run(&format!("{flags} a"), "touch ran")
            .exits(code)
            .says(&pid);
    }
    assert!(!scratch.has("ran"));
    assert_eq!(scratch.contenders().len(), 1);
}

#[test]
fn the_conflict_code_replaces_no_other() {
    let scratch = Scratch::new();
    scratch.run("-n -E 9 a", "exit 75").exits(75);
    scratch.run("-n -E 9 --ttl 1ms a", "true").exits(64);
}

#[test]
fn quiet_waiters_run_in_order_and_in_silence() {
    let scratch = Scratch::new();
    let holder = scratch.holder("a");
    let waiters = [1, 2, 3].map(|number| {
        let waiter = scratch
            .run("-q a", &format!("echo {number} >> order"))
            .start();
        scratch.await_contenders(number + 1);
        waiter
    });
    scratch.touch("done");
    holder.exits(0);
    for waiter in waiters {
        assert_eq!(waiter.exits(0).stderr, "");
    }
    assert_eq!(scratch.read("order"), "1\n2\n3");
}

#[test]
fn a_long_wait_says_once_whom_it_waits_for_unless_it_is_quiet() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("a --value pipeline-41");
    let quiet = ["run -q a -- true", "once a --key k --quiet -- true"];
    let quiet = quiet.map(|line| scratch.fencepost(line).start());
    scratch.await_contenders(3);
    let ended = scratch.run("-w 12 a", "true").exits(75);
    assert_eq!(ended.stderr.matches("waiting for lock").count(), 1);
    assert_eq!(ended.stderr.matches("): pipeline-41").count(), 2);
    ended.says(", for ").says("lease left");
    assert_eq!(scratch.run("-q -n -E 0 a", "true").exits(0).stderr, "");
    scratch.touch("done");
    for waiter in quiet {
        assert_eq!(waiter.exits(0).stderr, "");
    }
    let repeat = scratch.fencepost("once a --key k -q -- false").exits(0);
    assert_eq!(repeat.stderr, "");
}

#[test]
fn a_signal_while_waiting_removes_the_entry() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("--ttl 1h a");
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let waiter = scratch.run("--ttl 1h a", "touch ran").start();
        scratch.await_contenders(2);
        waiter.signal(signal);
        waiter.exits(128 + signal.as_raw());
        scratch.await_contenders(1);
    }
    assert!(!scratch.has("ran"));
}

#[test]
fn shared_holders_keep_out_only_exclusive_ones() {
    let scratch = Scratch::new();
    let _reader = scratch.holder("-s a");
    scratch.run("-n --shared a", "true").exits(0);
    scratch.run("-n -x a", "true").exits(75);
}

#[test]
fn permits_admit_that_many() {
    let scratch = Scratch::new();
    let _both = [
        scratch.holder("--permits 2 a"),
        scratch.holder("--permits 2 a"),
    ];
    scratch.run("-n --permits 2 a", "true").exits(75);
    scratch
        .run("-n --permits 3 a", "true")
        .exits(64)
        .says("2 permits");
}

#[test]
fn a_lock_delay_follows_a_revocation_but_not_a_release() {
    let scratch = Scratch::new();
    scratch.run("--lock-delay 1m a", "true").exits(0);
    let _holder = scratch.holder("-n --ttl 1h --lock-delay 1m a");
    scratch.fencepost("revoke a").exits(0);
    scratch.run("-n a", "true").exits(75).says("lock-delay has");
    assert_eq!(scratch.contenders()[0]["state"], "delaying");
}

#[test]
#[ignore = "needs Redis"]
fn a_run_waits_for_an_absent_store_until_it_is_back_or_a_signal_comes() {
    let proxy = Proxy::to(Redis::shared().port());
    let scratch = Scratch::on(redis::url([proxy.port()], redis::fresh_database()));
    proxy.cut();
    let start = || scratch.run("--for efficiency -w 1h a", "true").start();
    let (patient, interrupted) = (start(), start());
    // Longer than one call is retried.
    std::thread::sleep(Duration::from_secs(11));
    interrupted.signal(Signal::TERM);
    interrupted.exits(143);
    proxy.heal();
    patient.exits(0);
}

#[test]
fn a_busy_exit_names_a_store_that_no_one_chose() {
    let scratch = Scratch::new();
    let unnamed = |flags, script| {
        let mut command = scratch.run(flags, script);
        command.env_remove("FENCEPOST_STORE");
        command
    };
    let _holder = unnamed("a", "touch ready; await done").start();
    scratch.awaited("ready");
    unnamed("-n -E 9 a", "true")
        .exits(9)
        .says("no store is named");
}
