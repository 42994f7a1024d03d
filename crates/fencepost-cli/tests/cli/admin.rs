//! `list`, `revoke`, `check` and `advance`.

use serde_json::json;

use crate::support::{Launch, Scratch};

#[test]
fn list_shows_holders_and_waiters_by_prefix() {
    let scratch = Scratch::new();
    assert_eq!(scratch.fencepost("list").exits(0).stdout, "");
    let (holder, _other) = (scratch.holder("cert:a"), scratch.holder("--permits 2 mail"));
    let _waiter = scratch.run("-s cert:a", "true").start();
    scratch.await_contenders(3);

    let listed = scratch.json("list cert: --json");
    let summary: Vec<_> = listed
        .iter()
        .map(|entry| json!([entry["lock"], entry["state"], entry["mode"]]))
        .collect();
    assert_eq!(
        summary,
        [
            json!(["cert:a", "holding", "exclusive"]),
            json!(["cert:a", "waiting", "shared"])
        ]
    );
    assert_eq!(listed[0]["pid"], holder.pid().as_raw_pid());
    assert!(listed[0]["host"].is_string() && listed[0]["age_ms"].is_u64());
    assert_eq!(scratch.json("list mail --json")[0]["permits"], 2);
    scratch
        .fencepost("list")
        .exits(0)
        .prints("mail    holding  2 permits");
}

#[test]
fn list_shows_the_value_the_time_held_and_the_lease_left() {
    let scratch = Scratch::new();
    let first = scratch.holder("a");
    let _second = scratch
        .run("a --ttl 1h --value web2", "touch ready; await never")
        .start();
    scratch.await_contenders(2);
    assert!(scratch.contenders()[1]["held_ms"].is_null());
    let millis = |index: usize, field: &str| scratch.contenders()[index][field].as_u64().unwrap();
    testkit::wait_until("a wait of a second", || millis(1, "age_ms") > 1500);
    first.signal(rustix::process::Signal::TERM);
    scratch.awaited("ready");
    testkit::wait_until("the wait to be left out", || {
        let holder = &scratch.contenders()[0];
        holder["held_ms"].as_u64().unwrap() + 500 < holder["age_ms"].as_u64().unwrap()
    });
    assert!((3_000_000..=3_600_000).contains(&millis(0, "lease_left_ms")));
    assert_eq!(scratch.contenders()[0]["value"], "web2");
    scratch.fencepost("list").exits(0).prints("web2");
}

#[test]
fn a_store_in_memory_is_refused() {
    let scratch = Scratch::on(" Memory:".to_owned());
    for command in [
        "run a -- true",
        "acquire a --ttl 1m",
        "list --store memory:a",
        "doctor",
    ] {
        scratch.fencepost(command).exits(78).says("exclude no one");
    }
}

#[test]
fn names_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("a\u{202e}b");
    scratch.fencepost("list").exits(0).prints("a\\u{202e}b");
    scratch
        .fencepost("list --json")
        .exits(0)
        .prints("a\\u202eb");
    assert_eq!(scratch.contenders()[0]["lock"], "a\u{202e}b");
}

#[test]
fn check_is_0_while_held_and_77_after_a_revocation() {
    let scratch = Scratch::new();
    let holder = scratch.holder("--ttl 1h a");
    let check = format!("check {}", holder.sequencer);
    scratch.fencepost(&check).exits(0);
    let elsewhere = format!("{check} --store sqlite:other.db");
    scratch
        .fencepost(&elsewhere)
        .exits(77)
        .says("no store is there yet");
    scratch.run("--store sqlite:other.db a", "true").exits(0);
    scratch.fencepost(&elsewhere).exits(77).says("issuer");
    scratch
        .fencepost("revoke a")
        .exits(0)
        .says(&format!("pid {}", holder.pid().as_raw_pid()));
    scratch.fencepost(&check).exits(77).says("stale");
    scratch.fencepost("revoke a").exits(0).says("not held");
}

#[test]
fn tokens_past_2_to_the_53_stay_exact_in_json() {
    let scratch = Scratch::new();
    let above = (1i64 << 53) + 2;
    scratch
        .fencepost(&format!("advance --above {above}"))
        .exits(0)
        .says("a new one was created");
    let _holder = scratch
        .run("--fence f a", "note token $FENCEPOST_TOKEN; await done")
        .start();
    let token = scratch.awaited("token");
    assert!(token.parse::<i64>().unwrap() > above);
    assert_eq!(scratch.contenders()[0]["token"], token);
    assert_eq!(scratch.json("fence show f --json")[0]["token"], token);
}

#[test]
fn commands_that_only_ask_create_no_store_and_say_so() {
    let scratch = Scratch::new();
    for command in [
        "list",
        "list --json",
        "revoke a",
        "job show a",
        "job clear a",
    ] {
        scratch
            .fencepost(command)
            .exits(0)
            .says("no store is there yet")
            .says("locks.db");
    }
    let doctor = scratch
        .fencepost("doctor")
        .exits(0)
        .prints("No store is there yet");
    assert!(!doctor.stdout.contains("Fit for"));
    assert!(!scratch.has("locks.db"));
}
