//! `run` is transparent to its command.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;
use testkit::redis::{self, Redis};
use testkit::{Proxy, wait_until};

use crate::support::{Launch, Scratch, is_alive};

#[test]
fn the_commands_exit_code_is_passed_on_as_a_shell_gives_it() {
    let scratch = Scratch::new();
    scratch.run("a", "exit 2").exits(2);
    scratch.run("a", "kill -KILL $$").exits(137);
    scratch.run("a", "kill -TERM $$").exits(143);
    scratch
        .fencepost("run a -- no-such-program")
        .exits(127)
        .says("no-such-program");
    scratch
        .fencepost("run a -- ./lib")
        .exits(126)
        .says("Permission denied");
    assert!(scratch.contenders().is_empty());
}

#[test]
fn streams_and_inherited_descriptors_reach_the_command() {
    let scratch = Scratch::new();
    let line = "echo in | fencepost run a -- sh -c 'cat; echo err >&2; echo three >&3' 3>extra";
    let ended = scratch.shell(line).exits(0);
    assert_eq!((&*ended.stdout, &*ended.stderr), ("in\n", "err\n"));
    assert_eq!(scratch.read("extra"), "three");
}

#[test]
fn no_descriptor_of_ours_leaks_to_the_command() {
    let scratch = Scratch::new();
    let plain = scratch.shell("ls /proc/self/fd").exits(0);
    let held = scratch.run("a", "ls /proc/self/fd").exits(0);
    assert_eq!(held.stdout, plain.stdout);
}

#[test]
fn arguments_that_are_not_utf8_or_look_like_flags_reach_the_command() {
    let scratch = Scratch::new();
    let mut run = scratch.run("a", "printf '%s|' \"$@\" > seen");
    run.arg("sh")
        .arg(OsStr::from_bytes(b"\xff a"))
        .args(["", "--help", "--", "-n"])
        .exits(0);
    assert_eq!(
        fs::read(scratch.path("seen")).unwrap(),
        b"\xff a||--help|--|-n|"
    );
}

#[test]
fn a_shell_line_goes_before_or_after_the_lock() {
    let scratch = Scratch::new();
    let line = "echo $FENCEPOST_LOCK $0";
    scratch
        .fencepost("run a -c")
        .arg(line)
        .exits(0)
        .prints("a /bin/sh");
    let mut before = scratch.fencepost("run -c");
    before
        .args([line, "b", "-n"])
        .env("SHELL", "sh")
        .exits(0)
        .prints("b sh");
}

#[test]
fn the_command_learns_its_store_lock_and_rising_token() {
    let scratch = Scratch::new();
    let script = "cd /; fencepost check && echo $FENCEPOST_TOKEN";
    let token = || -> i64 {
        let ended = scratch.run("--store sqlite:relative.db a", script).exits(0);
        ended.stdout.trim().parse().unwrap()
    };
    assert!(token() < token());
    let script = "echo $FENCEPOST_LOCK ${FENCEPOST_TOKEN-no} ${FENCEPOST_SEQUENCER-no}";
    scratch
        .run("--for Efficiency a", script)
        .exits(0)
        .prints("a no no");
}

#[test]
fn the_default_store_is_in_the_state_directory() {
    let scratch = Scratch::new();
    scratch
        .run("a", "true")
        .env_remove("FENCEPOST_STORE")
        .exits(0);
    assert!(scratch.has("fencepost/locks.db"));
}

#[test]
fn each_signal_is_forwarded_while_the_lock_stays_held() {
    let scratch = Scratch::new();
    let script = "for s in HUP INT QUIT TERM USR1 USR2; do trap \"touch $s\" $s; done
        touch ready; await done; exit 3";
    let run = scratch.run("a", script).start();
    scratch.awaited("ready");
    let signals = [
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::USR1,
        Signal::USR2,
    ];
    for (signal, name) in signals
        .into_iter()
        .zip(["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"])
    {
        run.signal(signal);
        scratch.awaited(name);
    }
    scratch.run("-n a", "true").exits(75);
    scratch.touch("done");
    run.exits(3);
}

#[test]
fn a_stream_of_signals_does_not_stop_the_command() {
    let scratch = Scratch::new();
    let script = "trap '' USR1; note pid $$; await done";
    let run = scratch.run("--ttl 6s a", script).start();
    scratch.awaited_pid("pid");
    // For longer than the lease, and more often than the supervisor is sent its deadline.
    for _ in 0..140 {
        run.signal(Signal::USR1);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    scratch.touch("done");
    run.exits(0);
}

#[test]
fn a_signal_that_ends_the_command_releases_the_lock() {
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        let scratch = Scratch::new();
        let run = scratch
            .run("a", "ulimit -c 0; note pid $$; exec sleep 600")
            .start();
        let command = scratch.awaited_pid("pid");
        run.signal(signal);
        run.exits(128 + signal.as_raw());
        assert!(!is_alive(command));
        scratch.run("-n a", "true").exits(0);
    }
}

#[test]
fn ignored_signals_stay_ignored_and_none_is_blocked() {
    let scratch = Scratch::new();
    // Signals from 32 up are the C library's own.
    let show = "sed -En 's/^(Sig(Blk|Ign)).*(.{7})$/\\1 \\3/p' /proc/self/status";
    let ignoring = "env --ignore-signal=HUP,CHLD";
    let plain = scratch
        .shell(&format!("{ignoring} {show}"))
        .exits(0)
        .prints("SigIgn 0010001");
    let held =
        format!("{ignoring} --ignore-signal=PIPE --block-signal=TERM fencepost run a -- {show}");
    assert_eq!(scratch.shell(&held).exits(0).stdout, plain.stdout);
}

#[test]
fn what_the_command_leaves_running_is_left_alone() {
    let scratch = Scratch::new();
    scratch.run("a", "(await go; touch survived) &").exits(0);
    scratch.run("-n a", "true").exits(0);
    scratch.touch("go");
    scratch.awaited("survived");
}

#[test]
fn a_command_may_run_for_many_leases() {
    let scratch = Scratch::new();
    scratch
        .run("--ttl 4s a", "sleep 9; fencepost check")
        .exits(0);
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let scratch = Scratch::new();
    scratch.run("a", "true").exits(0);
    for arguments in ["--help", "list --json", "fence sql"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = scratch
            .fencepost(arguments)
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = scratch
        .fencepost("fence sql")
        .stdout(full)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(69));
}

#[test]
fn a_command_without_the_separator_gets_the_spelling_that_works() {
    let scratch = Scratch::new();
    for (typed, spelling) in [
        ("run a true", "run a -- true\n"),
        ("run -n touch touch -c ran", "run -n touch -- touch …"),
        ("once a --key k touch ran", "once a --key k -- touch …"),
        ("run --store redis://:pw@h a ls", "run --store … a -- ls"),
    ] {
        let advice = format!("write: fencepost {spelling}");
        scratch.fencepost(typed).exits(64).says(&advice);
    }
    assert!(!scratch.has("ran"));
}

#[test]
#[ignore = "needs Redis"]
fn a_signal_cuts_short_a_release_that_gets_no_answer() {
    let proxy = Proxy::to(Redis::shared().port());
    let scratch = Scratch::on(redis::url([proxy.port()], redis::fresh_database()));
    proxy.hold_request("-- release");
    let run = scratch.run("--for efficiency --ttl 1h a", "true").start();
    wait_until("the release", || proxy.faults_fired() > 0);
    proxy.black_hole();
    run.signal(Signal::TERM);
    run.exits(143).says("interrupted before the store answered");
}
