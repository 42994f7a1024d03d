//! The command and its descendants never outlive the lease.

mod killed;

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use testkit::{Postgres, Proxy, wait_until};

use crate::support::{Launch, Running, Scratch, is_alive};

/// Long enough for a loaded machine to kill a family in the last tenth of it.
const LEASE: &str = "--ttl 5s";

const MEMBERS: [&str; 4] = ["child", "grandchild", "own-session", "orphan"];

/// Starts a run whose descendants all ignore TERM, though its command notes it.
fn stubborn_family(scratch: &Scratch, flags: &str) -> (Running, [Pid; 4]) {
    fs::write(
        scratch.path("stubborn"),
        ". ./lib; trap '' TERM; note $1 $$; await never",
    )
    .unwrap();
    let script = "trap 'touch got-term' TERM
        sh stubborn grandchild &
        setsid sh stubborn own-session &
        (setsid sh stubborn orphan &)
        note supervisor $PPID; note child $$; await never";
    let run = scratch.run(&format!("{flags} a"), script).start();
    (run, MEMBERS.map(|name| scratch.awaited_pid(name)))
}

/// Waits for the lock, and fails if any of the family is alive when it is granted.
fn successor_finds_none(scratch: &Scratch, flags: &str, family: [Pid; 4]) {
    let pids = family.map(|pid| pid.as_raw_pid().to_string()).join(" ");
    let script =
        format!("for p in {pids}; do ! grep -s '^State:.[^Z]' /proc/$p/status || exit 1; done");
    scratch.run(&format!("{flags} a"), &script).exits(0);
}

#[test]
fn a_revoked_command_gets_term_and_then_all_get_kill() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, "--ttl 6s --kill-after 2s");
    scratch.fencepost("revoke a").exits(0);
    run.exits(76).says("revoked");
    assert!(scratch.has("got-term"));
    assert!(!family.into_iter().any(is_alive));
}

#[test]
fn at_the_limit_all_are_gone_before_the_lock_passes_on() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, "--ttl 1h --kill-after 1s --max-hold 6s");
    successor_finds_none(&scratch, "", family);
    run.exits(124).says("--max-hold of 6s");
    assert!(scratch.has("got-term"));
}

#[test]
fn the_limit_holds_while_run_is_paused() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, "--ttl 1h --kill-after 1s --max-hold 6s");
    run.signal(Signal::STOP);
    wait_until("the family's end", || !family.into_iter().any(is_alive));
    run.signal(Signal::CONT);
    run.exits(124);
    scratch.run("-n a", "true").exits(0);
}

#[test]
fn the_limit_is_not_used_up_by_the_wait_and_hides_no_loss() {
    let scratch = Scratch::new();
    scratch.fencepost("acquire a --ttl 7s").exits(0);
    scratch.run("--max-hold 5s a", "exit 3").exits(3);
    let revoked = "fencepost revoke a; await never";
    scratch.run("--ttl 1h --max-hold 5s a", revoked).exits(76);
    for limit in ["0", "-1", "366d"] {
        scratch
            .run(&format!("--max-hold {limit} a"), "true")
            .exits(64);
    }
}

#[test]
fn a_command_that_exits_cleanly_on_term_still_gives_76() {
    let scratch = Scratch::new();
    let script = "trap 'exit 0' TERM; fencepost revoke a; await never";
    scratch.run(&format!("{LEASE} a"), script).exits(76);
}

#[test]
fn a_loss_found_only_at_the_release_gives_76() {
    let scratch = Scratch::new();
    scratch
        .run("--ttl 1h a", "fencepost revoke a")
        .exits(76)
        .says("with code 0");
}

#[test]
fn killing_run_stops_all_before_the_lock_passes_on() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, LEASE);
    run.signal(Signal::KILL);
    successor_finds_none(&scratch, "", family);
}

#[test]
fn killing_run_does_not_wait_for_the_lease() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, "--ttl 1h --kill-after 100ms");
    let supervisor = scratch.awaited_pid("supervisor");
    run.signal_group(Signal::KILL);
    wait_until("the end of all", || {
        !family.into_iter().chain([supervisor]).any(is_alive)
    });
}

#[test]
fn the_workers_of_a_signalled_command_are_gone_before_the_release() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, "--ttl 1h --kill-after 1s");
    run.signal(Signal::HUP);
    successor_finds_none(&scratch, "", family);
    run.exits(129);
}

#[test]
fn pausing_the_whole_job_stops_all_before_the_lock_passes_on() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, LEASE);
    scratch.pause_outside_a_write(&run);
    successor_finds_none(&scratch, "", family);
    run.signal(Signal::CONT);
    run.exits(76);
}

#[test]
fn run_cleans_up_after_a_dead_supervisor_and_holds_the_lock_until_then() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, "--ttl 1h --kill-after 1s");
    kill_process(scratch.awaited_pid("supervisor"), Signal::KILL).unwrap();
    successor_finds_none(&scratch, "", family);
    run.exits(76).says("supervisor");
}

#[test]
fn cleaning_up_spares_the_children_of_a_shell_that_became_run() {
    let scratch = Scratch::new();
    let script =
        "(await go; touch survived) & exec fencepost run a -c 'kill -KILL $PPID; sleep 600'";
    scratch.shell(script).exits(76);
    scratch.touch("go");
    scratch.awaited("survived");
}

#[test]
fn the_command_dies_even_if_run_and_the_supervisor_are_both_killed() {
    let scratch = Scratch::new();
    let run = scratch
        .run("a", "note supervisor $PPID; note child $$; await never")
        .start();
    let child = scratch.awaited_pid("child");
    run.signal(Signal::STOP);
    kill_process(scratch.awaited_pid("supervisor"), Signal::KILL).unwrap();
    run.signal(Signal::KILL);
    wait_until("the command's end", || !is_alive(child));
}

#[test]
fn a_paused_supervisor_is_woken_on_loss() {
    let scratch = Scratch::new();
    let (run, family) = stubborn_family(&scratch, LEASE);
    kill_process(scratch.awaited_pid("supervisor"), Signal::STOP).unwrap();
    scratch.fencepost("revoke a").exits(0);
    run.exits(76);
    assert!(!family.into_iter().any(is_alive));
}

#[test]
#[ignore = "needs Postgres"]
fn a_silent_store_stops_all_before_the_lock_passes_on() {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(Postgres::shared().port());
    let scratch = Scratch::on(database.url_via(proxy.port()));
    let (run, family) = stubborn_family(&scratch, LEASE);
    proxy.black_hole();
    successor_finds_none(&scratch, &format!("--store {}", database.url()), family);
    run.exits(76);
}

#[test]
#[ignore = "needs Postgres"]
fn an_unconfirmed_release_warns_and_keeps_the_commands_code() {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(Postgres::shared().port());
    let scratch = Scratch::on(database.url_via(proxy.port()));
    let run = scratch
        .run("--ttl 10s a", "touch ready; await done; exit 3")
        .start();
    scratch.awaited("ready");
    proxy.cut();
    scratch.touch("done");
    run.exits(3).says("was not confirmed");
}

#[test]
fn stopping_a_pipeline_never_publishes_half_of_it() {
    let scratch = Scratch::new();
    fs::write(scratch.path("cert"), "whole").unwrap();
    let script = "(echo half; touch sent; exec sleep 600) | fencepost write cert";
    for _ in 0..40 {
        let run = scratch.run("--fence cert a", script).start();
        scratch.awaited("sent");
        run.signal(Signal::TERM);
        run.exits(143);
        assert_eq!(scratch.read("cert"), "whole");
        fs::remove_file(scratch.path("sent")).unwrap();
    }
}

#[test]
fn a_stopped_command_is_followed_by_its_lock_delay() {
    let scratch = Scratch::new();
    let (run, _) = stubborn_family(&scratch, &format!("{LEASE} --lock-delay 60s"));
    kill_process(scratch.awaited_pid("supervisor"), Signal::KILL).unwrap();
    run.exits(76);
    wait_until("the delay", || {
        scratch.contenders()[0]["state"] == "delaying"
    });
}

#[test]
fn a_command_that_ended_in_time_is_not_said_to_have_been_stopped() {
    let scratch = Scratch::new();
    let run = scratch
        .run(
            "--ttl 8s a",
            "mkfifo go; note child $$; note supervisor $PPID; read -r _ < go; exit 3",
        )
        .start();
    let supervisor = scratch.awaited_pid("supervisor");
    // This returns once the shell waits at the other end, with no child left to pause.
    let go = fs::File::create(scratch.path("go")).unwrap();
    scratch.pause_outside_a_write(&run);
    kill_process(scratch.awaited_pid("child"), Signal::CONT).unwrap();
    drop(go);
    wait_until("the supervisor gives up on run", || !is_alive(supervisor));
    scratch.run("a", "true").exits(0);
    run.signal(Signal::CONT);
    run.exits(76).says("ended by itself, with code 3");
}

#[test]
fn nothing_that_picks_run_by_its_name_or_arguments_picks_the_supervisor() {
    let scratch = Scratch::new();
    let seen = scratch
        .run("a", "cat /proc/$PPID/comm /proc/$PPID/cmdline")
        .exits(0);
    assert_eq!(seen.stdout.trim_end_matches('\0'), "fp-warden\nfp-warden");
}

const RUN: &str = "run a -- touch ran";

/// A holder, a run that waits behind it, and that run's supervisor.
fn waiter_with_supervisor(scratch: &Scratch, command: &str) -> (Running, Running, Pid) {
    let holder = scratch.holder("a");
    let waiter = scratch.fencepost(command).start();
    scratch.await_contenders(2);
    let is_its_child = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{}\n", waiter.pid().as_raw_pid()))
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let supervisor = pids.find(is_its_child).and_then(Pid::from_raw).unwrap();
    (holder, waiter, supervisor)
}

#[test]
fn the_supervisor_of_a_killed_waiter_ends_and_runs_nothing() {
    let scratch = Scratch::new();
    let (_holder, waiter, supervisor) = waiter_with_supervisor(&scratch, RUN);
    waiter.signal(Signal::KILL);
    wait_until("the supervisor's end", || !is_alive(supervisor));
    assert!(!scratch.has("ran"));
}

#[test]
fn a_supervisor_that_was_paused_during_the_wait_is_woken() {
    let scratch = Scratch::new();
    let (_holder, waiter, supervisor) = waiter_with_supervisor(&scratch, RUN);
    kill_process(supervisor, Signal::STOP).unwrap();
    scratch.touch("done");
    waiter.exits(0);
    assert!(scratch.has("ran"));
}

#[test]
fn a_waiter_whose_supervisor_dies_leaves_the_queue_at_once() {
    let scratch = Scratch::new();
    let (_holder, waiter, supervisor) = waiter_with_supervisor(&scratch, RUN);
    kill_process(supervisor, Signal::KILL).unwrap();
    waiter.exits(69).says("its supervisor process died");
    assert_eq!(scratch.contenders().len(), 1);
    assert!(!scratch.has("ran"));
}

#[test]
fn a_job_whose_supervisor_died_during_the_wait_has_not_crashed() {
    let scratch = Scratch::new();
    let job = "once a --key k --on-crash skip -- touch ran";
    let (_holder, waiter, supervisor) = waiter_with_supervisor(&scratch, job);
    kill_process(supervisor, Signal::KILL).unwrap();
    wait_until("the supervisor's end", || !is_alive(supervisor));
    scratch.touch("done");
    waiter.exits(69).says("its supervisor process died");
    assert!(!scratch.has("ran"));
    scratch.fencepost(job).exits(0);
    assert!(scratch.has("ran"));
}
