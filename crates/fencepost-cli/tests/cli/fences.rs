//! The story end to end, and the `write` and `fence` commands.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use testkit::{Database, Postgres, wait_until};

use crate::support::{Launch, Scratch, state};

/// A is paused with its supervisor, as on a frozen machine. B stores "new". Then A's script wakes
/// first, and tries to store "old". Returns what that attempt printed, with its exit code.
fn play_story(scratch: &Scratch, fence: &str, store_certificate: &str) -> String {
    fs::write(scratch.path("store"), store_certificate).unwrap();
    let script = "note supervisor $PPID; note script $$; await go; note attempt \"$(sh store old 2>&1; echo exit $?)\"";
    let a = scratch
        .run(&format!("--ttl 4s {fence} cert:shop"), script)
        .start();
    let (script, supervisor): (Pid, Pid) = (
        scratch.awaited_pid("script"),
        scratch.awaited_pid("supervisor"),
    );
    kill_process(supervisor, Signal::STOP).unwrap();
    wait_until("the pause", || state(supervisor) == Some('T'));
    scratch.pause_outside_a_write(&a);

    scratch
        .run(&format!("{fence} cert:shop"), "sh store new")
        .exits(0);

    scratch.touch("go");
    wait_until("the attempt", || {
        // The script's own children were stopped too.
        let children = format!("/proc/{0}/task/{0}/children", script.as_raw_pid());
        let children = fs::read_to_string(children).unwrap_or_default();
        let children = children
            .split_whitespace()
            .filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        for pid in children.chain([script]) {
            let _ = kill_process(pid, Signal::CONT);
        }
        scratch.has("attempt")
    });
    a.signal(Signal::CONT);
    a.exits(76);
    scratch.read("attempt")
}

#[test]
fn a_write_into_a_fenced_directory_is_told_to_write_it_whole() {
    let scratch = Scratch::new();
    scratch.shell("mkdir tls").exits(0);
    let write = "echo new | fencepost write tls/cert.pem";
    let refused = scratch.run("--fence tls a", write).exits(77);
    refused.says("is written whole");
}

#[test]
fn without_a_fence_the_paused_renewer_overwrites_the_newer_certificate() {
    let scratch = Scratch::new();
    assert_eq!(play_story(&scratch, "", "echo $1 > cert.pem"), "exit 0");
    assert_eq!(scratch.read("cert.pem"), "old");
}

#[test]
fn the_file_fence_refuses_the_paused_renewer() {
    let scratch = Scratch::new();
    let attempt = play_story(
        &scratch,
        "--fence cert.pem",
        "echo $1 | fencepost write cert.pem",
    );
    assert!(
        attempt.contains("is stale") && attempt.ends_with("exit 77"),
        "{attempt}"
    );
    assert_eq!(scratch.read("cert.pem"), "new");
}

fn guarded_database(scratch: &Scratch) -> Database {
    let database = Postgres::shared().database();
    database.sql(
        "CREATE TABLE certs (domain text, cert text); INSERT INTO certs VALUES ('shop', 'none')",
    );
    let url = database.url();
    scratch.fencepost(&format!("fence install {url}")).exits(0);
    scratch
        .fencepost(&format!("fence guard {url} certs --lock cert:{{domain}}"))
        .exits(0);
    database
}

fn psql(database: &Database, sql: &str) -> String {
    let program = Postgres::command("psql")
        .get_program()
        .display()
        .to_string();
    format!("{program} -XAtq {} -c \"{sql}\"", database.url())
}

#[test]
#[ignore = "needs Postgres"]
fn a_guarded_table_refuses_the_paused_renewers_unchanged_script() {
    let scratch = Scratch::on(Postgres::shared().database().url());
    let database = guarded_database(&scratch);
    let script = psql(&database, "UPDATE certs SET cert = '$1'");
    let attempt = play_story(&scratch, &format!("--fence {}", database.url()), &script);
    assert!(
        attempt.contains("is stale") && attempt.ends_with("exit 1"),
        "{attempt}"
    );
    assert_eq!(database.sql("SELECT cert FROM certs"), "new");

    scratch
        .shell("sh store loose")
        .exits(1)
        .says("no sequencer");
    scratch
        .fencepost(&format!("fence unguard {} certs", database.url()))
        .exits(0);
    scratch.shell("sh store loose").exits(0);
}

#[test]
#[ignore = "needs Postgres"]
fn pgoptions_keeps_the_users_options_and_the_outer_sequencers() {
    let scratch = Scratch::new();
    let database = guarded_database(&scratch);
    let sql = "INSERT INTO certs VALUES ('a', ''), ('b', '') RETURNING current_setting('my.note')";
    let fence = format!("--fence {}", database.url());
    let inner = format!("fencepost run {fence} cert:b -- {}", psql(&database, sql));
    let mut outer = scratch.run(&format!("{fence} cert:a"), &inner);
    outer
        .env("PGOPTIONS", "-c my.note=kept")
        .exits(0)
        .prints("kept\nkept");
    assert_eq!(
        scratch
            .json(&format!("fence show {} --json", database.url()))
            .len(),
        2
    );
}

#[test]
#[ignore = "needs Postgres"]
fn the_printed_sql_installs_a_fence_that_can_be_entered_and_reset() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    let url = database.url();
    database.sql(&scratch.fencepost("fence sql").exits(0).stdout);
    scratch
        .run("a", &format!("fencepost fence enter {url}"))
        .exits(0);
    let elsewhere = format!("--store sqlite:other.db --fence {url} a");
    scratch.run(&elsewhere, "true").exits(77).says("issuer");
    scratch
        .fencepost(&format!("fence reset {url} a --store sqlite:other.db"))
        .exits(0);
    scratch.run(&elsewhere, "true").exits(0);
}

#[test]
#[ignore = "needs Postgres"]
fn a_database_with_no_fence_is_reported_before_waiting() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    let _holder = scratch.holder("a");
    scratch
        .run(&format!("--fence {} a", database.url()), "true")
        .exits(78)
        .says("fence install");
}

#[test]
fn pgoptions_is_left_alone_without_a_postgres_fence() {
    Scratch::new()
        .run("--fence f a", "echo ${PGOPTIONS-unset}")
        .exits(0)
        .prints("unset");
}

#[test]
fn write_never_enters() {
    let scratch = Scratch::new();
    scratch
        .run("a", "echo x | fencepost write f")
        .exits(77)
        .says("fence enter");
    assert!(!scratch.has("f") && scratch.json("fence show f --json").is_empty());
}

#[test]
fn write_copies_a_file_or_a_directory() {
    let scratch = Scratch::new();
    let script = "mkdir pair; echo k > pair/key; echo c > pair/cert
        fencepost write one --from pair/key && fencepost write live --from pair";
    scratch.run("--fence one --fence live a", script).exits(0);
    assert_eq!(
        ["one", "live/key", "live/cert"].map(|name| scratch.read(name)),
        ["k", "k", "c"]
    );
    scratch
        .run("--fence one a", "fencepost write one --from missing")
        .exits(69)
        .says("missing");
    assert_eq!(scratch.read("one"), "k");
}

#[test]
fn another_lock_is_refused_and_released_until_the_fence_is_reset() {
    let scratch = Scratch::new();
    scratch.run("--fence f a", "true").exits(0);
    scratch
        .run("--fence f b", "touch ran")
        .exits(77)
        .says("belongs to lock \"a\"");
    assert!(!scratch.has("ran"));
    scratch.fencepost("fence reset f b").exits(0);
    assert!(scratch.json("fence show f --json")[0]["token"].is_null());
    scratch.run("-n --fence f b", "true").exits(0);
    scratch.fencepost("fence show f").exits(0).prints("\nb  ");
}

#[test]
fn reset_has_no_default_store() {
    let scratch = Scratch::new();
    scratch.run("--fence f a", "true").exits(0);
    let before = scratch.json("fence show f --json");
    let mut reset = scratch.fencepost("fence reset f");
    reset
        .env_remove("FENCEPOST_STORE")
        .exits(64)
        .says("--store");
    assert_eq!(scratch.json("fence show f --json"), before);
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_mount_point_is_refused_before_the_command_runs() {
    let scratch = Scratch::new();
    for make in ["touch file; set file", "mkdir directory; set directory"] {
        let script = format!(
            "{make}; unshare -rm sh -c \"mount --bind $1 $1 && fencepost run --fence $1 a -- touch ran\""
        );
        scratch.shell(&script).exits(78).says("is a mount point");
    }
    assert!(!scratch.has("ran") && !scratch.has(".file.fencepost"));
}

#[test]
#[ignore = "needs root or user namespaces"]
fn a_user_with_no_home_or_passwd_entry_can_use_a_file_fence() {
    let scratch = Scratch::new();
    let script = "unset HOME XDG_STATE_HOME; unshare --map-user=61001 sh -ec '
        if id -un; then exit 1; fi
        fencepost run --fence f a -- fencepost write f -- echo new
        fencepost fence reset f; unset FENCEPOST_STORE; fencepost fence show f'";
    scratch.shell(script).exits(0).prints("\na  ");
    assert_eq!(scratch.read("f"), "new");
}

#[test]
#[ignore = "needs Postgres"]
fn a_frameworks_postgres_url_is_a_target() {
    let scratch = Scratch::new();
    let database = Postgres::shared().database();
    let url = database.url();
    let (_, rest) = url.split_once("://").unwrap();
    for scheme in ["postgresql+psycopg", "jdbc:postgresql"] {
        let target = format!("{scheme}://{rest}");
        scratch
            .fencepost(&format!("fence install {target}"))
            .exits(0);
        let mut run = scratch.run(&format!("--fence {target} a"), "echo $PGOPTIONS");
        run.exits(0).prints("fencepost.sequencer=fp1.");
        assert_eq!(
            scratch.json(&format!("fence show {target} --json"))[0]["lock"],
            "a"
        );
    }
}

#[test]
fn a_name_that_looks_like_an_address_is_a_path_only_if_it_is_in_use() {
    let scratch = Scratch::new();
    let run = |target| scratch.run(&format!("--fence {target} a"), "true");
    run("report:2026").exits(64).says("./");
    run("./report:2026").exits(0);
    run("report:2026").exits(0);
}

#[test]
fn reset_creates_a_store_only_for_a_real_fence_and_says_so() {
    let scratch = Scratch::new();
    scratch.run("--fence f a", "true").exits(0);
    let reset = |target| scratch.fencepost(&format!("fence reset {target} --store sqlite:new.db"));
    reset("mistyped").exits(64).says("no mark");
    reset("missing/f a").exits(69).says("does not exist");
    assert!(!scratch.has("new.db"));
    reset("f").exits(0).says("a new one was created");
    assert!(!reset("f").exits(0).stderr.contains("created"));
    scratch
        .run("--store sqlite:new.db --fence f a", "true")
        .exits(0);
}

#[test]
#[ignore = "needs Postgres"]
fn show_warns_of_a_table_that_a_guard_misses() {
    let scratch = Scratch::new();
    let database = guarded_database(&scratch);
    let show = format!("fence show {} --json", database.url());
    assert_eq!(scratch.fencepost(&show).exits(0).stderr, "");
    // This setting keeps the fence's event trigger from covering the new table.
    database.sql("SET session_replication_role = replica; CREATE TABLE late () INHERITS (certs)");
    scratch
        .fencepost(&show)
        .exits(0)
        .says("warning: ")
        .says("late");
}
