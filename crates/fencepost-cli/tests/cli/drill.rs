//! The drill tells the truth, and cleans up.

use std::fs;

use rustix::process::{Pid, Signal};
use testkit::{Database, Postgres, wait_until};

use crate::support::{Launch, Running, Scratch, is_alive, state};

fn passes(scratch: &Scratch, flags: &str) {
    let told = scratch.fencepost(&format!("drill {flags}")).exits(0).stdout;
    let (without, with) = told.split_once("With the fence").unwrap();
    assert!(without.contains("holds \"old certificate"), "{told}");
    assert!(
        with.contains("is stale") && with.contains("holds \"new certificate"),
        "{told}"
    );
    assert!(
        pids(&told).len() >= 4 && !pids(&told).into_iter().any(is_alive),
        "{told}"
    );
    assert_no_scratch_is_left(scratch);
}

fn pids(told: &str) -> Vec<Pid> {
    let numbers = told
        .split("(pid ")
        .skip(1)
        .filter_map(|rest| rest.split_once(')')?.0.parse().ok());
    numbers.filter_map(Pid::from_raw).collect()
}

fn assert_no_scratch_is_left(scratch: &Scratch) {
    assert!(scratch.contenders().is_empty());
    assert_eq!(scratch.shell("find . -name '*drill*'").exits(0).stdout, "");
}

fn assert_no_table_is_left(database: &Database) {
    let left = "SELECT relname::text FROM pg_class WHERE relname LIKE '%drill%'";
    assert_eq!(database.sql(left), "");
    assert_eq!(database.sql("SELECT count(*) FROM fencepost.marks"), "0");
}

/// Returns once A is stopped in the act that has the fence.
fn start_and_await_pause(scratch: &Scratch, flags: &str) -> (Running, Pid) {
    let drill = scratch.fencepost(&format!("drill {flags}")).start();
    let paused = || {
        pids(drill.stdout().split_once("With the fence")?.1)
            .first()
            .copied()
    };
    wait_until("the pause", || paused().is_some());
    let a = paused().unwrap();
    (drill, a)
}

#[test]
fn it_passes_with_no_set_up() {
    let scratch = Scratch::new();
    let mut drill = scratch.fencepost("drill");
    drill
        .env_remove("FENCEPOST_STORE")
        .exits(0)
        .prints("The fence held");
    assert_no_scratch_is_left(&scratch);
}

#[test]
fn it_passes_where_no_embedded_store_can_be_made() {
    let scratch = Scratch::new();
    let mut drill = scratch.fencepost("drill");
    drill
        .env_remove("FENCEPOST_STORE")
        .env_remove("XDG_STATE_HOME");
    drill
        .env("HOME", "/dev/null")
        .exits(0)
        .prints("The fence held");
    assert_no_scratch_is_left(&scratch);
}

#[test]
fn it_works_beside_a_file_or_inside_a_directory_and_touches_neither() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("certs")).unwrap();
    fs::write(scratch.path("certs/cert.pem"), "real").unwrap();
    passes(&scratch, "--fence certs");
    passes(&scratch, "--fence certs/cert.pem");
    assert_eq!(scratch.read("certs/cert.pem"), "real");
    assert_eq!(fs::read_dir(scratch.path("certs")).unwrap().count(), 1);
    scratch
        .fencepost("drill --fence missing/cert.pem")
        .exits(69)
        .says("missing");
}

#[test]
#[ignore = "needs Postgres"]
fn it_passes_on_the_postgres_store_with_both_fences() {
    let database = Postgres::shared().database();
    let scratch = Scratch::on(database.url());
    passes(&scratch, "");
    passes(&scratch, &format!("--fence {}", database.url()));
    assert_no_table_is_left(&database);
}

#[test]
#[ignore = "needs Postgres"]
fn it_passes_on_sqlite_with_the_postgres_fence() {
    let database = Postgres::shared().database();
    passes(&Scratch::new(), &format!("--fence {}", database.url()));
    assert_no_table_is_left(&database);
}

#[test]
#[ignore = "needs Postgres"]
fn a_database_in_use_takes_a_drill_from_its_own_store_only() {
    let (own, other, database) = (
        Scratch::new(),
        Scratch::new(),
        Postgres::shared().database(),
    );
    let (url, fence) = (database.url(), format!("--fence {}", database.url()));
    own.fencepost(&format!("fence install {url}")).exits(0);
    // An earlier drill does not claim the database.
    passes(&other, &fence);
    own.run(&format!("{fence} a"), "true").exits(0);
    passes(&own, &fence);
    other.fencepost(&format!("drill {fence}")).exits(77);
    assert_eq!(database.sql("SELECT lock FROM fencepost.marks"), "a");
}

#[test]
#[ignore = "needs Postgres"]
fn it_fails_when_the_fence_does_not_hold() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    // This switches triggers off.
    database.sql(&format!(
        "ALTER DATABASE {} SET session_replication_role = replica",
        database.name()
    ));
    let ended = scratch
        .fencepost(&format!("drill --fence {}", database.url()))
        .exits(80);
    assert!(
        !ended
            .says("the fence did not hold")
            .stdout
            .contains("The fence held")
    );
    assert_no_table_is_left(&database);
}

/// The drill may end before a slow test has sent its signal, so the story is held up first.
fn interrupt(scratch: &Scratch, flags: &str, signal: Signal) -> (Running, Pid) {
    loop {
        let (drill, a) = start_and_await_pause(scratch, flags);
        drill.signal(Signal::STOP);
        wait_until("the drill's pause", || {
            matches!(state(drill.pid()), Some('T' | 'Z'))
        });
        let is_in_time = state(a) == Some('T');
        if is_in_time {
            let arguments = fs::read(format!("/proc/{}/cmdline", a.as_raw_pid())).unwrap();
            assert_eq!(arguments, b"fencepost\0__renewer\0");
            drill.signal(signal);
        }
        drill.signal(Signal::CONT);
        if is_in_time {
            return (drill, a);
        }
        drill.exits(0);
    }
}

#[test]
fn ctrl_c_leaves_no_process_lock_or_file() {
    let scratch = Scratch::new();
    let (drill, a) = interrupt(&scratch, "", Signal::INT);
    drill.exits(130);
    assert!(!is_alive(a));
    assert_no_scratch_is_left(&scratch);
}

#[test]
#[ignore = "needs Postgres"]
fn ctrl_c_leaves_no_table_or_mark() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    interrupt(
        &scratch,
        &format!("--fence {}", database.url()),
        Signal::INT,
    )
    .0
    .exits(130);
    assert_no_table_is_left(&database);
}

#[test]
fn even_kill_leaves_no_stopped_process() {
    let scratch = Scratch::new();
    let (_drill, a) = interrupt(&scratch, "", Signal::KILL);
    wait_until("the end of A", || !is_alive(a));
}

#[test]
fn it_keeps_out_of_a_live_fenced_directory() {
    let scratch = Scratch::new();
    let publish = "mkdir new; touch new/cert; fencepost write tls --from new";
    scratch.run("--fence tls a", publish).exits(0);
    let drill = scratch.fencepost("drill --fence tls").exits(0);
    assert!(!drill.stdout.contains("tls/"), "{}", drill.stdout);
    assert_no_scratch_is_left(&scratch);
}

#[test]
fn a_report_never_replaces_the_store() {
    let scratch = Scratch::new();
    scratch.run("a", "true").exits(0);
    scratch
        .fencepost("drill --report locks.db")
        .exits(64)
        .says("is no report");
    scratch.run("a", "true").exits(0);
}
