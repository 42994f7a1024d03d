//! Where a report goes, and what it must not hold.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use testkit::{Postgres, wait_until};

use crate::support::{Launch, Scratch};

#[test]
fn a_path_that_cannot_be_written_is_refused_before_the_drill() {
    let scratch = Scratch::new();
    scratch
        .shell("mkfifo pipe; ln -s missing/x dangling")
        .exits(0);
    for (path, code, words) in [
        ("missing/r.html", 69, "missing/r.html: No such file"),
        ("lib/r.html", 69, "Not a directory"),
        ("dangling", 69, "No such file"),
        (&"x".repeat(300), 69, "too long"),
        (".", 64, "not a regular file"),
        ("new/", 64, "not a regular file"),
        ("pipe", 64, "not a regular file"),
        ("-", 64, "only go to a file"),
        ("postgres://u:hunter2@localhost/db", 64, "only go to a file"),
    ] {
        let mut drill = scratch.fencepost(&format!("drill --report {path}"));
        let ended = drill.exits(code).says(words);
        assert!(
            ended.stdout.is_empty() && !ended.stderr.contains("hunter2"),
            "{ended:?}"
        );
    }
    assert_eq!(
        scratch.shell("ls -A").exits(0).stdout,
        "dangling\nlib\npipe\n"
    );
}

#[test]
fn an_old_report_is_replaced_in_one_step_and_keeps_its_mode_and_link() {
    let scratch = Scratch::new();
    let old = scratch.path("old.html");
    fs::write(&old, "old").unwrap();
    fs::set_permissions(&old, Permissions::from_mode(0o640)).unwrap();
    symlink("old.html", scratch.path("link.html")).unwrap();
    let mut reader = fs::File::open(&old).unwrap();

    scratch
        .fencepost("drill --report link.html")
        .exits(0)
        .prints("old.html");
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!(seen, "old");
    assert!(scratch.read("old.html").ends_with("</html>"));
    assert!(scratch.path("link.html").is_symlink());
    assert_eq!(
        fs::metadata(&old).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert_eq!(scratch.shell("find . -name '.fence*'").exits(0).stdout, "");
}

#[test]
fn a_drill_that_recorded_nothing_leaves_the_old_report() {
    let scratch = Scratch::new();
    fs::write(scratch.path("r.html"), "old").unwrap();
    scratch
        .fencepost("drill --report r.html --fence missing/cert.pem")
        .exits(69);
    assert_eq!(scratch.read("r.html"), "old");
}

#[test]
fn after_ctrl_c_the_report_says_that_the_drill_did_not_finish() {
    let scratch = Scratch::new();
    // A slow test may send its signal too late.
    wait_until("an interrupted drill", || {
        let drill = scratch.fencepost("drill --report r.html").start();
        wait_until("the pause", || drill.stdout().contains("is paused"));
        drill.signal(Signal::INT);
        wait_until("the report", || drill.stdout().contains("Report: "));
        let is_in_time = !drill.stdout().contains("The fence held");
        drill.exits(if is_in_time { 130 } else { 0 });
        is_in_time
    });
    let page = scratch.read("r.html");
    assert!(page.contains("<h1>The drill did not finish") && page.contains("A is paused"));
}

#[test]
#[ignore = "needs Postgres"]
fn a_fence_that_fails_is_reported_as_it_was_and_without_the_password() {
    let database = Postgres::shared().database();
    let (scratch, url) = (Scratch::on(database.url()), database.url());
    assert!(url.contains(Postgres::PASSWORD));
    // This switches triggers off.
    let name = database.name();
    database.sql(&format!(
        "ALTER DATABASE {name} SET session_replication_role = replica"
    ));
    scratch
        .fencepost(&format!("drill --fence {url} --report r.html"))
        .exits(80);
    let page = scratch.read("r.html");
    assert!(page.contains("<h1>The fence did not hold"));
    assert!(page.contains("The fence should have refused it") && !page.contains("write is kept"));
    assert!(page.contains(name) && !page.contains(Postgres::PASSWORD));
}
