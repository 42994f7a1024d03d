//! `doctor`.

use serde_json::{Value, json};
use testkit::Postgres;

use crate::support::{Launch, Scratch};

pub(crate) fn report(scratch: &Scratch, code: i32) -> Value {
    let report: Value =
        serde_json::from_str(&scratch.fencepost("doctor --json").exits(code).stdout).unwrap();
    for finding in report["findings"].as_array().unwrap() {
        assert_eq!(
            finding["mend"].is_null(),
            finding["severity"] == "ok",
            "{finding}"
        );
    }
    report
}

#[test]
fn the_embedded_store_is_fit_and_keeps_no_scratch_lock() {
    let scratch = Scratch::new();
    scratch.run("a", "true").exits(0);
    scratch
        .fencepost("doctor")
        .exits(0)
        .prints("Fit for correctness and efficiency.");
    assert_eq!(
        report(&scratch, 0)["fit_for"],
        json!(["correctness", "efficiency"])
    );
    assert!(scratch.contenders().is_empty());
}

#[test]
fn a_file_that_is_no_store_is_fit_for_nothing() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("locks.db"), "no database\n".repeat(20)).unwrap();
    assert_eq!(report(&scratch, 78)["fit_for"], json!([]));
}

#[test]
fn a_folder_that_is_missing_is_not_passed() {
    let scratch = Scratch::on("sqlite:missing/locks.db".to_owned());
    assert_eq!(report(&scratch, 69)["fit_for"], json!([]));
}

#[test]
fn a_server_that_is_down_exits_69_with_a_report() {
    let url = format!("postgres://127.0.0.1:{}/none", testkit::free_port());
    let report = report(&Scratch::on(url), 69);
    assert_eq!(report["fit_for"], json!([]));
    assert_eq!(report["findings"][0]["check"], "connect");
}

#[test]
#[ignore = "needs Postgres"]
fn postgres_without_fsync_is_fit_for_efficiency_only() {
    let database = Postgres::shared().database();
    let scratch = Scratch::on(database.url());
    scratch.run("a", "true").exits(0);
    scratch
        .fencepost("doctor")
        .exits(78)
        .prints("set fsync = on")
        .says("unfit for correctness");
    let ended = scratch
        .fencepost("doctor --for Efficiency")
        .exits(0)
        .prints("Fit for efficiency only.");
    assert!(!ended.stdout.contains(Postgres::PASSWORD));

    database.sql(&format!(
        "ALTER DATABASE {} SET default_transaction_read_only = on",
        database.name()
    ));
    assert_eq!(report(&scratch, 78)["fit_for"], json!([]));
}
