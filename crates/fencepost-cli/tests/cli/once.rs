//! `once` and `job`.

mod job;

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use testkit::redis::{self, Redis};
use testkit::{Proxy, wait_until};

use crate::docs::{blocks, root};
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

/// With a copy of a store that version 0.1.0 wrote.
fn first_release() -> Scratch {
    let scratch = Scratch::new();
    let fixture = root().join("crates/fencepost/tests/formats/fixtures/1/sqlite.db");
    fs::copy(fixture, scratch.path("locks.db")).unwrap();
    scratch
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
    let crash = record(&scratch);
    scratch.touch("not-executable");
    for (mut retry, code) in [
        (once(&scratch, "--key k --fence theirs", SEND), 77),
        (scratch.fencepost("once report --key k -- missing"), 127),
        (once(&scratch, "--key k", "missing"), 127),
        (once(&scratch, "--key k", "./not-executable"), 126),
    ] {
        retry.exits(code);
        assert_eq!(record(&scratch), crash);
    }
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
        ("--every day --tz UTC+2", "+02:00"),
        ("--every day --keep 1d", "cannot be used with"),
        ("--key k --keep 0", "no time"),
        ("--key k --on-crash ignore", "retry"),
        ("--key k --attempts 0", "--attempts"),
        ("--key k --attempts -1", "--attempts"),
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
}

#[test]
fn a_mistyped_job_or_store_is_named() {
    let scratch = Scratch::new();
    for arguments in ["job show report", "job clear report"] {
        scratch.fencepost(arguments).exits(0).says("no store");
        assert!(!scratch.has("locks.db"));
    }
    once(&scratch, "--key k", SEND).exits(0);
    for arguments in ["job show reprot", "job clear reprot"] {
        let ended = scratch.fencepost(arguments).exits(0).says("no such job");
        assert_eq!(ended.stdout, "");
    }
    let json = scratch.fencepost("job show reprot --json").exits(0);
    json.says("no such job").prints(r#""state": "none""#);
}

#[test]
fn zones_work_without_a_zone_database() {
    let scratch = Scratch::new();
    // An empty folder would be passed over for the system's.
    fs::create_dir(scratch.path("zones")).unwrap();
    for file in ["zones/Other", "localtime"] {
        fs::copy("/usr/share/zoneinfo/Asia/Tokyo", scratch.path(file)).unwrap();
    }
    let nameless_file = format!(":{}", scratch.path("localtime").display());
    let rule = "CET-1CEST,M3.5.0,M10.5.0/3";
    for (host_zone, flags, zone) in [
        ("", "", "UTC"),
        ("Mars/Olympus", "", "UTC"),
        ("JST-9", "--tz UTC", "UTC"),
        (rule, "", rule),
        ("", &format!("--tz {rule}"), rule),
        (&nameless_file, "", "JST-9"),
        ("Europe/Berlin", "", "Europe/Berlin"),
    ] {
        once(&scratch, &format!("--every day {flags}"), SEND)
            .env("TZDIR", scratch.path("zones"))
            .env("TZ", host_zone)
            .exits(0);
        assert_eq!(record(&scratch)["zone"], zone, "{host_zone} {flags}");
        scratch.fencepost("job clear report").exits(0);
    }
}

#[test]
#[ignore = "needs faketime"]
fn each_firing_of_a_local_crontab_runs() {
    let scratch = Scratch::new();
    let office_hours = ["--cron", "0 9-17 * * *"];
    for hour in 14..=22 {
        let utc = format!("2027-01-04 {hour}:00:01");
        once_at(&scratch, &utc, "America/New_York", &office_hours).exits(0);
    }
    assert_eq!(sent(&scratch).len(), 9);

    // 00:30 in London, before and after the change to summer time. cronie passes CRON_TZ on.
    let scratch = Scratch::new();
    for utc in ["2027-03-28 00:30:01", "2027-03-28 23:30:01"] {
        once_at(&scratch, utc, "UTC", &["--every", "day"])
            .env("CRON_TZ", "Europe/London")
            .exits(0);
    }
    assert_eq!(sent(&scratch).len(), 2);
}

#[test]
#[ignore = "needs faketime"]
fn hosts_in_other_zones_follow_the_jobs_zone() {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    let daily = |scratch, utc, zone| once_at(scratch, utc, zone, &["--every", "day"]).exits(0);
    for scratch in [&ours, &theirs] {
        daily(scratch, "2027-01-04 14:00:00", "America/New_York");
    }
    daily(&ours, "2027-01-05 04:00:00", "Asia/Tokyo")
        .says("already done for 2027-01-04T00:00:00-05:00 to 2027-01-05T00:00:00-05:00")
        .says("in America/New_York; to use this host's zone, add --tz Asia/Tokyo");
    daily(&ours, "2027-01-05 06:00:00", "Asia/Tokyo");
    daily(&theirs, "2027-01-05 20:00:00", "America/New_York");
    assert_eq!((sent(&ours).len(), sent(&ours)), (2, sent(&theirs)));
}

#[test]
#[ignore = "needs faketime"]
fn a_job_from_the_first_release_takes_the_hosts_zone_when_its_period_ends() {
    let scratch = first_release();
    let start = |utc, arguments| once_at(&scratch, utc, "Asia/Tokyo", arguments).exits(0);
    let weekly = &["--every", "week"];
    // The fixture's week ends at 09:00 on Monday in Tokyo.
    start("2023-11-19 23:00:00", weekly)
        .says("already done")
        .says("earlier schedule or zone");
    start("2023-11-20 01:00:00", weekly);
    start("2023-11-20 02:00:00", &["--key", "invoice 18"]);
    start("2023-11-20 02:00:00", &["--key", "invoice 17"]).says("already done");
    start("2023-11-26 14:00:00", weekly).says("already done");
    start("2023-11-26 16:00:00", weekly);
    assert_eq!(sent(&scratch).len(), 3);
}

#[test]
#[ignore = "needs faketime"]
fn a_crash_is_remembered_for_longer_than_its_key_is_kept() {
    let scratch = Scratch::new();
    let once = "fencepost once report --key k --keep 1m --on-crash skip";
    scratch.shell(&format!("{once} -c 'kill -9 $$'")).exits(137);
    let again = scratch
        .shell(&format!("faketime -f +1h {once} -- echo sent"))
        .exits(0);
    assert_eq!(again.stdout, "");
}

#[test]
#[ignore = "needs faketime"]
fn a_start_a_few_seconds_early_waits_for_its_period() {
    let scratch = Scratch::new();
    let start = |utc| once_at(&scratch, utc, "UTC", &["--every", "day", "-n"]).exits(0);
    start("2027-01-04 00:00:01");
    start("2027-01-04 23:59:00").says("already done");
    let began = Instant::now();
    start("2027-01-04 23:59:57");
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!(record(&scratch)["start"], "2027-01-05T00:00:00Z");
    start("2027-01-05 00:00:01").says("already done");
    assert_eq!(sent(&scratch).len(), 2);
}

#[test]
#[ignore = "needs faketime"]
fn a_kept_key_expires_and_its_record_is_deleted() {
    let scratch = Scratch::new();
    let runs = |day, key| {
        let (utc, arguments) = (
            format!("2027-01-{day} 09:00"),
            ["--key", key, "--keep", "7d"],
        );
        let ended = once_at(&scratch, &utc, "UTC", &arguments).exits(0);
        !ended.stderr.contains("already done")
    };
    assert!(runs(10, "a") && runs(10, "b") && runs(15, "c"));
    assert!(!runs(16, "a") && runs(18, "a") && !runs(18, "c"));
    // With the clock set back, only a record that is gone lets its key run.
    assert!(runs(11, "b"));
}

#[test]
#[ignore = "needs faketime"]
fn a_period_from_an_earlier_schedule_is_pointed_out() {
    let scratch = Scratch::new();
    let start = |utc, every| once_at(&scratch, utc, "UTC", &["--every", every]).exits(0);
    start("2027-01-04 09:00:00", "month");
    let same = start("2027-01-05 09:00:00", "month").says("already done");
    assert_eq!(same.stderr.lines().count(), 1);
    start("2027-01-05 09:00:00", "day").says("from an earlier schedule");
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
    assert_eq!(record(&scratch)["end"], "2027-01-10T11:00:00Z");
    start("2027-01-10 10:00:00", "7d")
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

#[test]
#[ignore = "needs Redis"]
fn a_signal_cuts_short_an_ending_that_gets_no_answer() {
    let proxy = Proxy::to(Redis::shared().port());
    let scratch = Scratch::on(redis::url([proxy.port()], redis::fresh_database()));
    let job = once(&scratch, "--key k --ttl 1h", "touch running; await go").start();
    scratch.awaited("running");
    proxy.swallow_reply_to(r#":"done""#);
    scratch.touch("go");
    wait_until("the ending is sent", || proxy.faults_fired() == 1);
    proxy.black_hole();
    job.signal(Signal::TERM);
    job.exits(143).says("may take it for a crash");
}

#[test]
#[ignore = "needs faketime"]
fn the_guides_crontab_runs_each_job_once_and_alerts_when_one_is_missed() {
    let (scratch, page) = (Scratch::new(), "docs/guides/cron-job.md");
    let crontabs = blocks(page, "crontab");
    let [jobs, checks] = [0, 1].map(|at| {
        let entries = crontabs[at]
            .lines()
            .filter_map(|line| line.split_once("  "));
        Vec::from_iter(entries.map(|(_schedule, command)| command))
    });
    let at_nine = |line: &str| {
        let mut host = scratch.command("faketime");
        host.args([
            "--exclude-monotonic",
            "2027-01-04 09:00 UTC",
            "sh",
            "-c",
            line,
        ]);
        host.env("TZ", "UTC").start()
    };
    for command in jobs {
        let (options, job) = command.split_once(" -- ").unwrap();
        for host in [(); 3].map(|()| at_nine(&format!("{options} -- echo {job} >> sent"))) {
            assert!(!host.exits(0).stderr.contains("already done"));
        }
    }
    assert_eq!(sent(&scratch), ["send-report", "sync-orders"]);

    let [weekly, hourly] =
        [0, 1].map(|at| checks[at].strip_prefix("fencepost job check ").unwrap());
    job::check_at(&scratch, "2027-01-04 10:15", hourly, None);
    job::check_at(&scratch, "2027-01-04 10:45", hourly, Some("missed"));
    job::check_at(&scratch, "2027-01-11 10:45", weekly, None);
    let mail = &blocks(page, "text")[0];
    job::check_at(&scratch, "2027-01-11 11:45", weekly, Some(mail));

    let by_hand = blocks(page, "sh")[0].replace("-- send-report", "-- echo again");
    at_nine(&by_hand).exits(0).prints("done").prints("again");
}
