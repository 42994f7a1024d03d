//! The soak passes where it should, fails where it should, and leaves nothing behind.

use std::fs::{self, File};
use std::io::Read;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use testkit::{Database, Postgres, Proxy, redis, wait_until};

use crate::soaking::{Soak, count};
use crate::support::{Launch, Scratch, is_alive};

const FAULTS: [&str; 3] = ["pauses", "kills", "revocations"];

/// Soaks for longer each time, until these counts are above 0: a loaded machine gets less done.
#[track_caller]
fn soak_until(scratch: &Scratch, flags: &str, counts: &[&str], code: i32) -> String {
    let mut told = String::new();
    for seconds in [6, 20, 60, 180] {
        let output = scratch
            .fencepost(&format!("drill --soak {seconds} {flags}"))
            .output()
            .unwrap();
        told = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_nothing_is_left(scratch);
        if counts.iter().all(|name| count(&told, name) > 0) {
            assert_eq!(output.status.code(), Some(code), "{told}");
            return told;
        }
        assert!(
            [Some(code), Some(79)].contains(&output.status.code()),
            "{told}"
        );
    }
    panic!("not all of {counts:?} were seen in {told}");
}

#[track_caller]
pub(crate) fn passes(scratch: &Scratch, flags: &str, more_faults: &[&str]) -> String {
    let counts = [&FAULTS[..], more_faults, &["stale writes refused"]].concat();
    let told = soak_until(scratch, flags, &counts, 0);
    assert!(told.contains("The fence held"), "{told}");
    assert!(told.contains(" grants, "), "no progress in {told}");
    assert!(!told.contains(['\r', '\x1b']), "{told:?}");
    assert_eq!(
        count(&told, "writes lost") + count(&told, "stale writes landed"),
        0
    );
    told
}

#[track_caller]
pub(crate) fn loses_writes(scratch: &Scratch, flags: &str, cause: &str) {
    let counts = [
        "pauses",
        "overlapping holders",
        "stale writes landed",
        "writes lost",
    ];
    let told = soak_until(scratch, flags, &counts, 80);
    assert!(
        told.contains(cause) && !told.contains("The fence held"),
        "{told}"
    );
}

#[track_caller]
fn assert_nothing_is_left(scratch: &Scratch) {
    assert!(scratch.json("list fencepost_drill --json").is_empty());
    assert_eq!(scratch.shell("find . -name '*drill*'").exits(0).stdout, "");
    assert_eq!(workers(scratch), []);
}

/// They are known by their folder, so this finds orphans too.
fn workers(scratch: &Scratch) -> Vec<Pid> {
    let folder = scratch.path("").canonicalize().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let ours = processes.filter(|process| {
        fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == folder)
            && fs::read(process.path().join("cmdline"))
                .is_ok_and(|line| line.ends_with(b"__renewer\0"))
    });
    let pids =
        ours.filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?));
    pids.filter(|&pid| is_alive(pid)).collect()
}

/// Each step connects anew, and TLS is slow in a debug build.
fn plain_fence(database: &Database) -> String {
    format!("--fence {}", database.url_via(Postgres::shared().port()))
}

fn await_a_paused_worker(scratch: &Scratch) {
    let is_paused = |pid| crate::support::state(pid) == Some('T');
    wait_until("a pause", || workers(scratch).into_iter().any(is_paused));
}

#[test]
fn it_passes_on_sqlite_with_the_file_fence() {
    passes(&Scratch::new(), "", &[]);
}

#[test]
#[ignore = "needs Postgres"]
fn it_passes_on_postgres_with_the_postgres_fence() {
    let database = Postgres::shared().database();
    let fence = plain_fence(&database);
    passes(&Scratch::on(database.url()), &fence, &["connection cuts"]);
    let left = "SELECT relname FROM pg_class WHERE relname LIKE '%drill%'; TABLE fencepost.marks";
    assert_eq!(database.sql(left), "");
}

#[test]
#[ignore = "needs Postgres"]
fn connections_over_a_unix_socket_are_cut_too() {
    let postgres = Postgres::shared();
    let (folder, port) = (postgres.socket_folder().display(), postgres.port());
    let database = postgres.database();
    let url = format!(
        "postgres:///{}?user=postgres&host={folder}&port={port}",
        database.name()
    );
    passes(&Scratch::on(url), "", &["connection cuts"]);
}

#[test]
fn with_no_fence_it_finds_lost_writes() {
    loses_writes(&Scratch::new(), "--lock-only", "the lock alone did not");
}

#[test]
#[ignore = "needs Postgres"]
fn it_finds_lost_writes_behind_a_fence_that_does_not_hold() {
    let database = Postgres::shared().database();
    // This switches triggers off.
    database.sql(&format!(
        "ALTER DATABASE {} SET session_replication_role = replica",
        database.name()
    ));
    let fence = plain_fence(&database);
    loses_writes(&Scratch::new(), &fence, "the fence did not hold");
}

#[test]
#[ignore = "needs redis-server"]
fn on_redis_and_redlock_a_paused_holder_overlaps_its_successor() {
    for url in [redis::redlock_url(), redis::Redis::shared().url()] {
        let scratch = Scratch::on(url);
        scratch
            .fencepost("drill --soak 5s")
            .exits(78)
            .says("issues no tokens")
            .says("--lock-only");
        loses_writes(&scratch, "--lock-only", "the lock alone did not");
    }
}

#[test]
fn with_no_stale_write_it_is_inconclusive() {
    let scratch = Scratch::new();
    for flags in ["", "--lock-only"] {
        let ended = scratch
            .fencepost(&format!("drill --soak 1ms {flags}"))
            .exits(79);
        assert!(!ended.says("inconclusive").stdout.contains("The fence held"));
        assert_nothing_is_left(&scratch);
    }
}

#[test]
fn on_a_terminal_the_progress_is_one_line_that_updates() {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&screen).and(unlockpt(&screen)).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device = rustix::fs::open(ptsname(&screen, Vec::new()).unwrap(), flags, Mode::empty());
    let scratch = Scratch::new();
    scratch
        .fencepost("drill --soak 3s")
        .stderr(device.unwrap())
        .output()
        .unwrap();
    let mut shown = String::new();
    // With its other end closed, a terminal ends in an error.
    drop(File::from(screen).read_to_string(&mut shown));
    let redrawn = |line: &str| line.matches(" of 3s: ").count() > 1;
    assert!(shown.split('\n').any(redrawn), "{shown:?}");
}

#[test]
fn a_length_out_of_range_is_refused() {
    for length in ["0", "6h1s"] {
        Scratch::new()
            .fencepost(&format!("drill --soak {length}"))
            .exits(64)
            .says("up to 6h");
    }
}

#[test]
fn ctrl_c_reports_and_leaves_no_process_lock_or_file() {
    let scratch = Scratch::new();
    let soak = Soak::start(&scratch, "");
    await_a_paused_worker(&scratch);
    let told = soak.interrupt();
    assert!(count(&told, "writes acknowledged") > 0, "{told}");
    assert_nothing_is_left(&scratch);
}

#[test]
fn even_kill_leaves_no_worker() {
    let scratch = Scratch::new();
    let soak = Soak::start(&scratch, "");
    await_a_paused_worker(&scratch);
    soak.drill().signal(Signal::KILL);
    wait_until("the end of all workers", || workers(&scratch).is_empty());
}

#[test]
fn a_neighbour_in_the_same_sqlite_file_keeps_its_lock() {
    let scratch = Scratch::new();
    let neighbour = scratch.holder("fencepost_neighbour");
    let soak = Soak::start(&scratch, "");
    // Enough for every kind of fault.
    soak.await_writes(130);
    assert!(soak.interrupt().contains("The fence held"));
    scratch
        .fencepost(&format!("check {}", neighbour.sequencer))
        .exits(0);
    scratch.touch("done");
    neighbour.exits(0);
}

#[test]
#[ignore = "needs Postgres"]
fn it_rides_out_a_store_and_a_fence_that_are_away() {
    let postgres = Postgres::shared();
    let (database, proxy) = (postgres.database(), Proxy::to(postgres.port()));
    let url = database.url_via(proxy.port());
    let scratch = Scratch::on(url.clone());
    let soak = Soak::start(&scratch, &format!("--fence '{url}'"));
    let says = |words| wait_until(words, || soak.drill().stdout().contains(words));
    says("Soaking");
    let table = database.sql("SELECT tablename FROM pg_tables WHERE tablename LIKE '%drill%'");
    let await_writes = || {
        let newest = format!("SELECT substring(cert FROM '\\d+$') FROM {table}");
        let newest = || database.sql(&newest).parse::<u64>().unwrap();
        let before = newest();
        wait_until("more writes", || newest() > before + 15);
    };
    await_writes();
    proxy.cut();
    says("a worker cannot acquire the lock, and the soak goes on");
    proxy.heal();
    await_writes();
    let told = soak.interrupt();
    assert!(
        told.contains("The fence held") && !told.contains(Postgres::PASSWORD),
        "{told}"
    );
}
