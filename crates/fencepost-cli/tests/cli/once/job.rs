//! Limits on attempts and waits, and `job list`, `history` and `check`.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::{Postgres, Proxy, wait_until};

use super::{SEND, first_release, once, once_at, record, sent};
use crate::docs::blocks;
use crate::support::{Launch, Scratch};

/// The named fields of each object that a command prints.
fn fields(scratch: &Scratch, arguments: &str, names: &[&str]) -> Value {
    let pick = |object: Value| Value::from_iter(names.iter().map(|&name| object[name].clone()));
    let objects = scratch.json(&format!("job {arguments} --json"));
    objects.into_iter().map(pick).collect()
}

/// `job check`, on a host in Los Angeles whose clock starts at `utc`.
#[track_caller]
pub(super) fn check_at(scratch: &Scratch, utc: &str, arguments: &str, why: Option<&str>) {
    let faketime = format!("faketime --exclude-monotonic '{utc} UTC'");
    let mut check = scratch.shell(&format!("{faketime} fencepost job check {arguments}"));
    let ended = (check.env("TZ", "America/Los_Angeles")).exits(why.is_some().into());
    let lines = ended.stdout.lines().count() + ended.stderr.lines().count();
    assert_eq!(lines, usize::from(why.is_some()), "{ended:?}");
    ended.prints(why.unwrap_or_default());
}

#[test]
fn hosts_share_the_attempts_and_force_goes_past_them() {
    let scratch = Scratch::new();
    let failing =
        "echo $FENCEPOST_ATTEMPT >> sent; [ $FENCEPOST_ATTEMPT = 1 ] || kill -9 $$; exit 3";
    let start = "fencepost once report --key k --attempts 2 -c \"$0\"; echo $? >> codes";
    let hosts = [(); 5].map(|()| scratch.shell(start).arg(failing).start());
    let told = hosts.map(|host| host.exits(0).stderr.contains("out of attempts"));
    let mut codes = Vec::from_iter(scratch.read("codes").lines().map(String::from));
    codes.sort();
    assert_eq!(codes, ["1", "1", "1", "137", "3"]);
    assert_eq!(told.iter().filter(|&&told| told).count(), 3);
    assert_eq!(sent(&scratch), ["1", "2"]);
    let quiet = once(&scratch, "--key k --attempts 2 -q", SEND).exits(1);
    quiet.says("--force");

    for _ in 0..2 {
        once(&scratch, "--key k --attempts 2 --force", "true").exits(0);
    }
    let names = ["attempt", "state", "exit_code", "running"];
    let expected = json!([
        [4, "done", 0, false],
        [3, "done", 0, false],
        [2, "started", 137, false],
        [1, "failed", 3, false]
    ]);
    assert_eq!(fields(&scratch, "history report", &names), expected);
    let table = scratch.fencepost("job history report").exits(0);
    table.prints("crashed");
}

#[test]
fn a_command_is_told_its_own_period_and_not_an_outer_jobs() {
    let scratch = Scratch::new();
    let tell = "echo $FENCEPOST_ATTEMPT ${FENCEPOST_KEY-none} \
                ${FENCEPOST_PERIOD_START-none} ${FENCEPOST_PERIOD_END-none}";
    let nested = |outer, inner| {
        let line = format!("fencepost once {outer} -- fencepost once {inner} -c '{tell}'");
        scratch.shell(&line).exits(0).stdout
    };
    assert_eq!(nested("a --every 300d", "b --key k"), "1 k none none\n");
    let told = nested("c --key k", "report --every 300d");
    let [start, end] = ["start", "end"].map(|name| record(&scratch)[name].clone());
    let (start, end) = (start.as_str().unwrap(), end.as_str().unwrap());
    assert_eq!(told, format!("1 none {start} {end}\n"));
}

#[test]
fn a_hung_command_is_a_crash_with_its_duration() {
    let scratch = Scratch::new();
    once(&scratch, "--key k --max-hold 2s", "await never").exits(124);
    let crash = record(&scratch);
    assert_eq!(crash["exit_code"], 124);
    assert!(crash["duration_ms"].as_u64().unwrap() >= 2000);
    let check = scratch.fencepost("job check report").exits(1);
    check.prints("crashed").prints("exit code 124");
    let next = once(&scratch, "--key k --on-crash skip", SEND).exits(0);
    next.says("skipped");
}

#[test]
fn a_command_that_is_stopped_at_its_limit_leaves_its_lock_delay() {
    let (scratch, flags) = (Scratch::new(), "--max-hold 2s --lock-delay 60s");
    let run = (scratch.run(&format!("{flags} a --and b"), "await never")).start();
    once(&scratch, &format!("--key k {flags}"), "await never").exits(124);
    run.exits(124);
    for lock in ["a", "b", "report"] {
        let next = scratch.run(&format!("-n {lock}"), "true").exits(75);
        next.says("lock-delay has");
    }
    assert_eq!(record(&scratch)["exit_code"], 124);
}

#[test]
fn waiters_give_up_with_their_period_even_if_the_lock_is_theirs_after_a_pause() {
    let scratch = Scratch::new();
    let holder = scratch.holder("report");
    let waiter = once(&scratch, "--every 1s -w 1h -E 9", SEND).exits(9);
    waiter.says("period ended");

    let second = || Timestamp::now().as_second();
    wait_until("a period starts", || second() % 10 < 4);
    let end = (second() / 10 + 1) * 10;
    let paused = once(&scratch, "--every 10s --ttl 10m", SEND).start();
    scratch.await_contenders(2);
    scratch.pause_outside_a_write(&paused);
    scratch.touch("done");
    holder.exits(0);
    wait_until("the period ends", || second() >= end);
    paused.signal_group(Signal::CONT);
    paused.exits(75).says("period ended");
    assert!(!scratch.has("sent") && scratch.contenders().is_empty());
    assert_eq!(record(&scratch)["state"], "none");
}

#[test]
fn a_paused_run_is_running_until_its_lease_ends_and_then_records_nothing() {
    let scratch = Scratch::new();
    let listed = || fields(&scratch, "list", &["job", "state", "running"]);
    let paused = once(&scratch, "--key k --ttl 5s", "touch running; await go").start();
    scratch.awaited("running");
    assert_eq!(listed(), json!([["report", "started", true]]));
    scratch.fencepost("job list").exits(0).prints("running");
    scratch.fencepost("job check report --grace 1h").exits(0);
    let check = scratch.fencepost("job check report").exits(1);
    check.prints("still running");

    scratch.pause_outside_a_write(&paused);
    let _unrelated = scratch.holder("report");
    assert_eq!(listed(), json!([["report", "started", false]]));
    scratch.touch("go");
    paused.signal_group(Signal::CONT);
    paused.exits(76);
    let check = scratch.fencepost("job check report --grace 1h").exits(1);
    check.prints("crashed");
}

#[test]
fn jobs_and_keys_are_listed_shown_and_cleared() {
    let scratch = Scratch::new();
    assert_eq!(fields(&scratch, "list", &[]), json!([]));
    let check = || scratch.fencepost("job check report").exits(1);
    check().prints("no record");
    assert!(!scratch.has("locks.db"));
    scratch.fencepost("once other --key a -- true").exits(0);
    check().prints("no record");
    assert_eq!(fields(&scratch, "history report", &[]), json!([]));

    let before = SystemTime::now();
    once(&scratch, "--key a", "sleep 0.1").exits(0);
    once(&scratch, "--key b", "exit 4").exits(4);
    let shown = scratch.fencepost("job show report --key a --json").exits(0);
    let success: Value = serde_json::from_str(&shown.stdout).unwrap();
    let started: Timestamp = success["started"].as_str().unwrap().parse().unwrap();
    assert!(started.as_second() >= Timestamp::try_from(before).unwrap().as_second());
    assert!(success["duration_ms"].as_u64().unwrap() >= 100);
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let names = ["job", "state", "key", "exit_code", "host", "last_success"];
    let expected = json!([["report", "failed", "b", 4, host, success["updated"]]]);
    assert_eq!(fields(&scratch, "list rep", &names), expected);

    for words in ["is cleared", "no such key"] {
        let cleared = scratch.fencepost("job clear report --key a").exits(0);
        cleared.says(words);
    }
    once(&scratch, "--key a", "exit 5").exits(5);
    assert_eq!(
        fields(&scratch, "history report", &["key"]),
        json!([["a"], ["b"], ["a"]])
    );
}

#[test]
#[ignore = "needs faketime"]
fn the_check_follows_the_jobs_zone_across_both_clock_changes() {
    let scratch = Scratch::new();
    let nightly = ["--cron", "30 2 * * *", "--tz", "Europe/Berlin"];
    let missed = Some("missed");
    // 02:30 does not exist on 28 March, and comes twice on 31 October.
    for (ran, before, after) in [
        ("03-27 01:30", "03-28 01:09", "03-28 01:11"),
        ("03-28 01:00", "03-29 00:39", "03-29 00:41"),
        ("10-31 00:30", "11-01 01:39", "11-01 01:41"),
    ] {
        once_at(&scratch, &format!("2027-{ran}:01"), "UTC", &nightly).exits(0);
        for (utc, why) in [(before, None), (after, missed)] {
            check_at(&scratch, &format!("2027-{utc}"), "report --grace 10m", why);
        }
    }
    check_at(&scratch, "2027-01-01 00:00", "report", Some("far ahead"));
}

#[test]
#[ignore = "needs faketime"]
fn a_job_from_the_first_release_is_listed_and_checked() {
    let scratch = first_release();
    let names = ["job", "state", "end", "duration_ms"];
    let expected = json!([["report", "done", "2023-11-20T00:00:00Z", null]]);
    assert_eq!(fields(&scratch, "list", &names), expected);
    assert_eq!(fields(&scratch, "history report", &names), expected);
    check_at(&scratch, "2023-11-19 23:00", "report", None);
    check_at(&scratch, "2023-11-20 01:00", "report", Some("missed"));

    let mut old_key = scratch.fencepost("job show report --json --key");
    let shown = old_key.arg("invoice 17").exits(0);
    shown.prints("\"done\"").prints("\"host\": null");
    once(&scratch, "--key new", "exit 2").exits(2);
    let states = fields(&scratch, "history report", &["state"]);
    assert_eq!(states, json!([["failed"], ["done"]]));
}

#[test]
#[ignore = "needs faketime"]
fn a_key_that_crashed_too_often_is_still_forgotten_in_time() {
    let scratch = Scratch::new();
    let once = "fencepost once report --key k --keep 1m --attempts 1";
    scratch.shell(&format!("{once} -c 'kill -9 $$'")).exits(137);
    scratch.shell(&format!("{once} -- true")).exits(1);
    let later = format!("faketime --exclude-monotonic -f +1h {once} -- echo sent");
    scratch.shell(&later).exits(0).prints("sent");
}

#[test]
#[ignore = "needs Postgres"]
fn a_run_of_the_first_release_is_running_and_an_unreadable_record_hides_no_other() {
    let database = Postgres::shared().database();
    let scratch = Scratch::on(database.url());
    once(&scratch, "--key k", "true").exits(0);
    let _holders = ["running", "crashed"].map(|job| scratch.holder(job));
    let holder = &scratch.json("list running --json")[0];
    let started = json!({
        "format": 1, "span": [0, 60_000, "started"], "keys": [], "last_key": null,
        "host": holder["host"], "pid": holder["pid"], "updated": 5,
    });
    database.sql(&format!(
        "INSERT INTO fencepost_store.records VALUES
         ('running', '{started}'), ('crashed', '{started}'), ('newer', '{{\"format\":3}}')"
    ));
    let listed = scratch
        .fencepost("job list --json")
        .exits(78)
        .says("upgrade");
    let jobs: Vec<Value> = serde_json::from_str(&listed.stdout).unwrap();
    let seen = jobs
        .iter()
        .map(|job| json!([job["job"], job["state"], job["running"]]));
    let expected = json!([
        ["crashed", "started", false],
        ["newer", "unreadable", false],
        ["report", "done", false],
        ["running", "started", true]
    ]);
    assert_eq!(Value::from_iter(seen), expected);
}

#[test]
#[ignore = "needs Postgres"]
fn a_start_that_waits_for_its_store_does_not_run_a_period_that_is_over() {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(Postgres::shared().port());
    let scratch = Scratch::on(database.url_via(proxy.port()));
    proxy.black_hole();
    let start = once(&scratch, "--every 1s -w 1h", SEND).start();
    wait_until("it connects", || proxy.connections() > 0);
    std::thread::sleep(Duration::from_millis(1100));
    proxy.heal();
    start.exits(75).says("period ended");
    assert!(!scratch.has("sent"));
}

#[test]
fn the_references_example_prints_what_it_shows() {
    let [script, shown] =
        ["sh", "text"].map(|kind| blocks("docs/reference/jobs.md", kind).concat());
    assert_eq!(Scratch::new().shell(&script).exits(0).stdout, shown);
}
