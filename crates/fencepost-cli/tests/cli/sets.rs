//! `run --and`

use rustix::process::Signal;
use testkit::Postgres;

use crate::support::{Launch, Scratch, is_alive};

#[test]
fn all_are_held_however_they_are_written() {
    let scratch = Scratch::new();
    let script = r#"test "$FENCEPOST_LOCK" = b && test "${FENCEPOST_SEQUENCERS%%,*}" = "$FENCEPOST_SEQUENCER" &&
        for one in $(echo "$FENCEPOST_SEQUENCERS" | tr , ' '); do fencepost check "$one" 2>&1 | cut -d'"' -f2; done"#;
    for names in [
        "b --and c --and a",
        "b --and c a",
        "--and c --and a b",
        "--and c a --ttl 1m b",
        "b --and c b a c",
    ] {
        let ended = scratch.run(names, script).exits(0);
        assert_eq!(ended.stdout, "b\nc\na\n", "{names}");
    }
    assert!(scratch.contenders().is_empty());
}

#[test]
fn opposite_orders_neither_deadlock_nor_overlap() {
    let scratch = Scratch::new();
    let holders = [scratch.holder("a"), scratch.holder("b")];
    let script = "mkdir inside && sleep 0.05 && rmdir inside";
    let orders = ["a --and b", "b --and a", "c --and b a", "b --and c a"];
    let runs = orders.map(|names| scratch.run(names, script).start());
    scratch.await_contenders(6);
    scratch.touch("done");
    for run in runs.into_iter().chain(holders) {
        run.exits(0);
    }
}

#[test]
fn a_timeout_or_a_signal_leaves_nothing_held() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("b --value backup");
    for flags in ["-n", "-w 0.2"] {
        let busy = scratch
            .run(&format!("{flags} --ttl 1h c --and a b"), "touch ran")
            .exits(75);
        busy.says("lock \"b\" is").says("backup");
        assert_eq!(scratch.contenders().len(), 1);
    }
    let waiter = scratch.run("--ttl 1h c --and a b", "touch ran").start();
    waiter.await_stderr("waiting for lock \"b\"");
    assert_eq!(scratch.contenders().len(), 3);
    waiter.signal(Signal::TERM);
    waiter.exits(143);
    scratch.await_contenders(1);
    assert!(!scratch.has("ran"));
}

#[test]
fn losing_one_stops_the_command_and_frees_the_rest() {
    let scratch = Scratch::new();
    let script = "note pid $$; await never";
    let run = scratch.run("--ttl 8s a --and b c", script).start();
    let command = scratch.awaited_pid("pid");
    scratch.fencepost("revoke b").exits(0);
    run.exits(76).says("lock \"b\" was lost");
    assert!(!is_alive(command));
    scratch.await_contenders(0);
}

#[test]
fn a_paused_run_loses_all_and_each_fence_refuses_it() {
    let scratch = Scratch::new();
    scratch.run("--fence of-b b", "true").exits(0);
    let fences = "--fence of-a --fence of-b";
    let write = "fencepost write of-a -- echo $word && fencepost write of-b -- echo $word";
    let script = format!("word=old; {write}; note all $FENCEPOST_SEQUENCERS; await never");
    let paused = scratch
        .run(&format!("--ttl 5s {fences} a --and b"), &script)
        .start();
    let sequencers = scratch.awaited("all");
    scratch.pause_outside_a_write(&paused);
    let successor = format!("{fences} b --and a");
    scratch
        .run(&successor, &format!("word=new; {write}"))
        .exits(0);
    paused.signal_group(Signal::CONT);
    paused.exits(76);
    for (file, lock) in [("of-a", "a"), ("of-b", "b")] {
        let mut late = scratch.fencepost(&format!("write {file} -- echo old"));
        late.env("FENCEPOST_SEQUENCERS", &sequencers)
            .exits(77)
            .says("is stale");
        assert_eq!(scratch.read(file), "new");
        assert_eq!(
            scratch.json(&format!("fence show {file} --json"))[0]["lock"],
            lock
        );
    }
}

#[test]
#[ignore = "needs Postgres"]
fn every_grant_enters_a_database() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    let url = database.url();
    database.sql(
        "CREATE TABLE accounts (id int, cents int); INSERT INTO accounts VALUES (3, 0), (7, 0)",
    );
    let guard = format!("fence guard {url} accounts --lock account:{{id}}");
    scratch.fencepost(&guard).exits(0);
    let update = format!("psql {url} -c 'UPDATE accounts SET cents = cents + 1'");
    scratch
        .run(&format!("--fence {url} account:7"), &update)
        .exits(1);
    scratch
        .run(&format!("--fence {url} account:7 --and account:3"), &update)
        .exits(0);
    assert_eq!(database.sql("SELECT sum(cents) FROM accounts"), "2");
}

#[test]
fn any_lock_of_an_enclosing_set_is_refused() {
    let scratch = Scratch::new();
    for (outer, inner) in [
        ("a --and b", "run b -- true"),
        ("b", "run a --and b -- true"),
        ("a --and b", "run c --and b -- true"),
        ("a --and b", "acquire b --ttl 1h"),
    ] {
        let ended = scratch.run(outer, &format!("fencepost {inner}")).exits(64);
        ended.says("lock \"b\" is already held by an enclosing run");
    }
}

#[test]
fn a_bad_set_is_refused_without_a_wait() {
    let scratch = Scratch::new();
    let _holder = scratch.holder("a");
    scratch
        .shell("fencepost run a --and b '' -- true")
        .exits(64)
        .says("is empty");
    scratch
        .run("--and a --and b", "true")
        .exits(64)
        .says("LOCK is missing");
    // Quotes take the most room in COMMAND's environment.
    let longest = String::from_iter((0..100).map(|number| format!(" {number:\">512}")));
    scratch.run(&format!("--and {longest}"), "true").exits(0);
    let too_many = format!("a --and {longest}");
    scratch
        .run(&too_many, "true")
        .exits(64)
        .says("at most 100 locks");
}
