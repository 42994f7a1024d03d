//! `once` and `job`.

use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{BINARY, Launch, Scratch};

const SEND: &str = "echo $FENCEPOST_IDEMPOTENCY_KEY >> sent";

fn once(scratch: &Scratch, arguments: &str, script: &str) -> Command {
    let mut command = scratch.fencepost(&format!("once report {arguments} -- sh -c"));
    command.arg(format!(". ./lib; {script}"));
    command
}

/// On a host whose clock starts at `utc`, and that is set to `zone`.
fn once_at(scratch: &Scratch, utc: &str, zone: &str, arguments: &[&str]) -> Command {
    let mut command = scratch.command("faketime");
    command.args([
        "--exclude-monotonic",
        &format!("{utc} UTC"),
        BINARY,
        "once",
        "report",
    ]);
    command.args(arguments).args(["-c", SEND]).env("TZ", zone);
    command
}

fn sent(scratch: &Scratch) -> Vec<String> {
    scratch.read("sent").lines().map(String::from).collect()
}

fn record(scratch: &Scratch) -> Value {
    serde_json::from_str(&scratch.fencepost("job show report --json").exits(0).stdout).unwrap()
}

#[test]
fn five_hosts_send_one_report() {
    let scratch = Scratch::new();
    let hosts = [(); 5].map(|()| once(&scratch, "--key week-52", SEND).start());
    let told = hosts.map(|host| host.exits(0).stderr.contains("already done"));
    assert_eq!(told.iter().filter(|&&told| told).count(), 4);
    assert_eq!(sent(&scratch).len(), 1);

    let _holder = scratch.holder("report");
    let late = once(&scratch, "--key week-52 -n", SEND).exits(0);
    assert_eq!(late.says("already done").stdout, "");
    assert_eq!(
        (&record(&scratch)["state"], &record(&scratch)["key"]),
        (&"done".into(), &"week-52".into())
    );
}

#[test]
fn a_start_during_a_run_waits_and_takes_over_from_a_failure() {
    let scratch = Scratch::new();
    let first = once(&scratch, "--key k", &format!("{SEND}; await go; exit 3")).start();
    scratch.awaited("sent");
    once(&scratch, "--key k -n", SEND).exits(75).says("busy");
    once(&scratch, "--key k -w 0.1 -E 9", SEND).exits(9);
    scratch.fencepost("job clear report").exits(75);
    let second = once(&scratch, "--key k --on-crash SKIP", SEND).start();
    scratch.await_contenders(2);
    scratch.touch("go");
    first.exits(3);
    second.exits(0);
    let keys = sent(&scratch);
    assert_eq!((keys.len(), keys[0].len(), &keys[0]), (2, 32, &keys[1]));
}

#[test]
fn after_a_crash_retry_may_repeat_and_skip_may_lose() {
    for (before_crash, policy, mails) in [
        ("true", "retry", 1),
        (SEND, "retry", 2),
        ("true", "skip", 0),
        (SEND, "skip", 1),
    ] {
        let scratch = Scratch::new();
        scratch.touch("sent");
        let script = format!("{before_crash}; touch running; await never");
        let crashing = once(&scratch, "--key k --ttl 3s", &script).start();
        scratch.awaited("running");
        crashing.signal_group(Signal::KILL);

        let next = once(&scratch, &format!("--key k --on-crash {policy}"), SEND).exits(0);
        next.says(if policy == "skip" {
            "skipped"
        } else {
            "may repeat"
        });
        let keys = sent(&scratch);
        assert_eq!(keys.len(), mails, "{before_crash}, then {policy}");
        assert!(keys.iter().all(|key| *key == keys[0]));
    }
}

#[test]
fn a_lost_lock_or_a_killed_command_records_no_ending() {
    let scratch = Scratch::new();
    once(&scratch, "--key revoked", "fencepost revoke report").exits(76);
    assert_eq!(record(&scratch)["state"], "started");
    once(&scratch, "--key killed", "kill -KILL $$").exits(137);
    assert_eq!(record(&scratch)["state"], "started");
    once(&scratch, "--key failed", "exit 1").exits(1);
    assert_eq!(record(&scratch)["state"], "failed");
}

#[test]
fn a_fence_makes_it_a_lock_for_correctness() {
    let scratch = Scratch::new();
    once(&scratch, "--key a", "test -z \"$FENCEPOST_TOKEN\"").exits(0);
    once(
        &scratch,
        "--key b --fence out",
        "echo b | fencepost write out",
    )
    .exits(0);
    assert_eq!(scratch.read("out"), "b");

    scratch.run("other --fence theirs", "true").exits(0);
    once(&scratch, "--key c --fence theirs", SEND).exits(77);
    assert_eq!(
        record(&scratch)["state"],
        "failed",
        "nothing ran, so it is no crash"
    );
}

#[test]
fn a_start_that_runs_nothing_does_not_hide_an_earlier_crash() {
    let scratch = Scratch::new();
    scratch.run("other --fence theirs", "true").exits(0);
    once(&scratch, "--key k", "kill -KILL $$").exits(137);
    once(&scratch, "--key k --fence theirs", SEND).exits(77);
    once(&scratch, "--key k --on-crash skip", SEND)
        .exits(0)
        .says("skipped");
    assert!(!scratch.has("sent"));
}

#[test]
fn bad_usage_is_named() {
    let scratch = Scratch::new();
    for (arguments, words) in [
        ("", "--every"),
        ("--every week --key k", "cannot be used with"),
        ("--every fortnight", "minute, hour, day, week, month"),
        ("--every 1M", "minutes or months"),
        ("--every 0", "out of range"),
        ("--cron 61", "five fields"),
        ("--every day --tz Mars/Olympus", "unknown time zone"),
        ("--key k --tz UTC", "cannot be used with"),
        ("--key k --on-crash ignore", "retry"),
        ("--key k --shared", "exclusive"),
    ] {
        once(&scratch, arguments, SEND).exits(64).says(words);
    }
    for mut command in [
        once(&scratch, "--key k", SEND),
        scratch.fencepost("job show report"),
    ] {
        command
            .env_remove("FENCEPOST_STORE")
            .exits(64)
            .says("no default store");
    }
    assert!(!scratch.has("sent"));
    assert_eq!(record(&scratch)["state"], "none");
}

#[test]
#[ignore = "needs faketime"]
fn hosts_in_different_zones_agree_across_both_clock_changes() {
    let scratch = Scratch::new();
    let nightly = ["--cron", "30 2 * * *", "--tz", "Europe/Berlin"];
    for (utc, mails) in [
        ("2027-03-28 01:00:01", 1),
        ("2027-03-28 01:30:01", 1),
        ("2027-03-29 00:30:01", 2),
        ("2027-10-31 00:30:01", 3),
        ("2027-10-31 01:30:01", 3),
        ("2027-11-01 01:30:01", 4),
    ] {
        for zone in ["America/Los_Angeles", "Europe/Berlin", "Asia/Kolkata"] {
            once_at(&scratch, utc, zone, &nightly).exits(0);
            assert_eq!(sent(&scratch).len(), mails, "{utc} in {zone}");
        }
    }
}

#[test]
#[ignore = "needs faketime"]
fn a_slow_clock_is_told_done_and_a_wild_one_is_an_error_for_all() {
    let scratch = Scratch::new();
    let start = |utc, every| once_at(&scratch, utc, "Pacific/Auckland", &["--every", every]);
    start("2027-01-04 09:00:00", "Week").exits(0);
    assert_eq!(record(&scratch)["end"], "2027-01-11T00:00:00Z");
    start("2027-01-10 23:00:00", "7d")
        .exits(0)
        .says("already done");
    start("2027-01-02 09:00:00", "weekly")
        .exits(0)
        .says("already done");
    assert_eq!(sent(&scratch).len(), 1);

    start("2037-01-05 09:00:00", "week").exits(0);
    start("2027-01-11 09:00:00", "week")
        .exits(78)
        .says("job clear");
    scratch
        .fencepost("job show report")
        .exits(0)
        .prints("2037-01-05");
    scratch
        .fencepost("job clear report")
        .exits(0)
        .says("cleared");
    start("2027-01-11 09:00:00", "week").exits(0);
    assert_eq!(sent(&scratch).len(), 3);
}
