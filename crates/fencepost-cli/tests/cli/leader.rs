//! `leader`, and the values that holders advertise.

use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::{Postgres, Proxy, wait_until};

use crate::support::{Launch, Running, Scratch};

/// Waits until `value` leads, and returns all leaders so far.
#[track_caller]
fn leaders_until(watcher: &Running, value: Option<&str>) -> Vec<Value> {
    let mut lines: Vec<Value> = Vec::new();
    wait_until("the watcher", || {
        let printed = watcher.stdout();
        let whole = printed
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines = whole
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        lines
            .last()
            .is_some_and(|last| last["value"] == json!(value))
    });
    lines.retain(|line| !line["pid"].is_null());
    lines
}

#[test]
fn only_an_exclusive_holder_leads() {
    let scratch = Scratch::new();
    assert_eq!(scratch.fencepost("leader a").exits(75).stdout, "");
    assert!(!scratch.has("locks.db"));
    let _others = [
        scratch.holder("-s a --value reader"),
        scratch.holder("ab --value other"),
    ];
    let _waiter = scratch.run("a --value waiter", "true").start();
    scratch.await_contenders(3);
    let vacant = scratch.fencepost("leader a --json").exits(75).stdout;
    assert_eq!(
        serde_json::from_str::<Value>(&vacant).unwrap(),
        json!({"lock": "a", "value": null, "token": null, "host": null, "pid": null})
    );
    assert_eq!(scratch.fencepost("leader ab").exits(0).stdout, "other\n");
    let unnamed = scratch.run("c", "fencepost leader c").exits(0);
    assert_eq!(unnamed.says("has no value").stdout, "\n");
}

#[test]
fn a_watcher_follows_a_stop_a_kill_and_a_pause_in_order() {
    let scratch = Scratch::new();
    let watcher = scratch.fencepost("leader a --watch --json").start();
    leaders_until(&watcher, None);
    let mut count = 0;
    let [stopped, killed, paused, last] = ["1h", "5s", "5s", "1h"].map(|lease| {
        count += 1;
        let flags = format!("a --ttl {lease} --value web{count}");
        let candidate = scratch.run(&flags, "await never").start();
        scratch.await_contenders(count);
        candidate
    });
    leaders_until(&watcher, Some("web1"));
    stopped.signal(Signal::TERM);
    leaders_until(&watcher, Some("web2"));
    killed.signal(Signal::KILL);
    leaders_until(&watcher, Some("web3"));
    scratch.pause_outside_a_write(&paused);
    leaders_until(&watcher, Some("web4"));
    paused.signal_group(Signal::CONT);
    paused.exits(76);
    last.signal(Signal::TERM);

    let leaders = leaders_until(&watcher, None);
    let values = Vec::from_iter(leaders.iter().map(|leader| &leader["value"]));
    assert_eq!(values, ["web1", "web2", "web3", "web4"]);
    let token = |leader: &Value| leader["token"].as_str().unwrap().parse::<i64>().unwrap();
    assert!(leaders.is_sorted_by(|a, b| token(a) < token(b)));
    assert_eq!(leaders[3]["pid"], last.pid().as_raw_pid());
    watcher.signal(Signal::INT);
    watcher.exits(130);
}

#[test]
fn a_watcher_ends_quietly_when_its_reader_does() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("a --value web1");
    let pipeline = "(fencepost leader a --watch; note code $?) | head -1";
    let ended = scratch.shell(pipeline).exits(0);
    assert_eq!(
        [ended.stdout, ended.stderr, scratch.read("code")],
        ["web1\n", "", "0"]
    );
}

#[test]
#[ignore = "needs Postgres"]
fn a_watcher_rides_out_an_outage() {
    let (database, proxy) = (
        Postgres::shared().database(),
        Proxy::to(Postgres::shared().port()),
    );
    let scratch = Scratch::on(database.url());
    let first = scratch.holder("a --value web1");
    let watch = format!(
        "leader a --watch --json --store {}",
        database.url_via(proxy.port())
    );
    let watcher = scratch.fencepost(&watch).start();
    leaders_until(&watcher, Some("web1"));
    proxy.cut();
    first.signal(Signal::TERM);
    let _second = scratch.holder("a --value web2");
    watcher.await_stderr("still watching");
    proxy.heal();
    leaders_until(&watcher, Some("web2"));
    assert_eq!(watcher.stdout().lines().count(), 2);
}

#[test]
fn a_value_stays_text_and_has_a_limit() {
    let scratch = Scratch::new();
    let with = |value: &str| {
        let mut command = scratch.fencepost("run a --value");
        command.arg(value).args(["-c", "fencepost leader a"]);
        command
    };
    let longest = "x".repeat(1024);
    for (value, shown) in [
        (" it's $(x) é\n", "it's $(x) é"),
        ("a\u{202e}b", "a\\u{202e}b"),
        (longest.as_str(), longest.as_str()),
    ] {
        assert_eq!(with(value).exits(0).stdout, format!("{shown}\n"));
    }
    let _holder = scratch.holder("a");
    with(&"x".repeat(1025)).exits(64).says("at most 1024");
    with("a\u{1b}[2J").exits(64).says("control character");
}
