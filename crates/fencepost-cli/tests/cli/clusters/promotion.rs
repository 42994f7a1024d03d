//! A real Postgres standby: what `doctor` says of it, and what its promotion does to tokens.

use serde_json::Value;
use testkit::{Postgres, free_port};

use crate::clusters::postgres::advice;
use crate::support::{Launch, Scratch};

/// More than the 32 numbers by which a promoted sequence jumps.
const LAG: usize = 45;

/// A released grant's token and sequencer. A fence does not know that it was released.
fn grant(scratch: &Scratch) -> (u64, String) {
    let script = "echo $FENCEPOST_TOKEN $FENCEPOST_SEQUENCER";
    let output = scratch.run("cert", script).exits(0).stdout;
    let (token, sequencer) = output.trim().split_once(' ').unwrap();
    (token.parse().unwrap(), sequencer.to_owned())
}

/// Tries to enter, and then to write whatever came of that. Returns what the entry said.
#[track_caller]
fn write(scratch: &Scratch, sequencer: &str, file: &str, code: i32) -> String {
    let steps = [
        format!("fencepost fence enter {file}"),
        format!("echo {sequencer} | fencepost write {file}"),
    ];
    let [entered, _] = steps.map(|step| {
        scratch
            .shell(&step)
            .env("FENCEPOST_SEQUENCER", sequencer)
            .exits(code)
    });
    entered.stderr
}

#[test]
#[ignore = "needs Postgres"]
fn after_a_lagging_standby_is_promoted_no_old_token_writes_and_advance_fixes_it() {
    let primary = Postgres::start();
    let (database, port) = (primary.database(), free_port());
    let scratch = Scratch::on(database.url_among([primary.port(), port]));
    grant(&scratch);
    let standby = primary.standby_on(port);
    standby.fall_behind();
    let (mark, holder) = (0..LAG).map(|_| grant(&scratch)).max().unwrap();
    write(&scratch, &holder, "near", 0);
    // A second mark is so far ahead that the tokens below will not catch up with it.
    scratch.fencepost("advance --above 5000").exits(0);
    let (_, far_holder) = grant(&scratch);
    write(&scratch, &far_holder, "far", 0);
    primary.crash();
    standby.promote();

    let mut refused = Vec::new();
    while refused.last() < Some(&mark) {
        let (token, sequencer) = grant(&scratch);
        assert!(token <= mark, "{token} is new, after {refused:?}");
        let refusal = write(&scratch, &sequencer, "near", 77);
        assert_eq!(advice(&refusal), Some(&*mark.to_string()), "{refusal}");
        assert_eq!(refusal.contains("another grant with"), token == mark);
        refused.push(token);
    }
    assert!(refused.len() > 1, "no token was lower than the mark");
    assert_eq!(scratch.read("near"), holder);

    let refusal = write(&scratch, &grant(&scratch).1, "far", 77);
    assert_eq!(scratch.read("far"), far_holder);
    let fix = format!("advance --above {}", advice(&refusal).unwrap());
    scratch.fencepost(&fix).exits(0);
    let (_, successor) = grant(&scratch);
    write(&scratch, &successor, "far", 0);
    write(&scratch, &far_holder, "far", 77);
    assert_eq!(scratch.read("far"), successor);
}

#[track_caller]
fn doctor(url: String, code: i32) -> Value {
    let output = Scratch::on(url).fencepost("doctor --json").exits(code);
    serde_json::from_str(&output.stdout).unwrap()
}

#[track_caller]
fn assert_finds(report: &Value, severity: &str, words: &str) {
    let mut findings = report["findings"].as_array().unwrap().iter();
    let is_it =
        |finding: &Value| finding["severity"] == severity && finding.to_string().contains(words);
    assert!(
        findings.any(is_it),
        "no {severity} with {words:?} in {report:#}"
    );
}

#[test]
#[ignore = "needs Postgres"]
fn doctor_warns_of_an_asynchronous_standby_and_calls_the_standby_unfit() {
    let primary = Postgres::start();
    let database = primary.database();
    let role = database.role();
    database.sql(&format!(
        "GRANT CREATE ON DATABASE {} TO {}",
        database.name(),
        role.name()
    ));
    assert_finds(&doctor(role.url_via(primary.port()), 0), "ok", "no standby");

    let scratch = Scratch::on(role.url_via(primary.port()));
    scratch.run("setup", "true").exits(0);
    let standby = primary.standby_on(free_port());
    assert_finds(
        &doctor(role.url_via(primary.port()), 0),
        "unknown",
        "pg_monitor",
    );
    database.sql(&format!("GRANT pg_monitor TO {}", role.name()));
    assert_finds(
        &doctor(role.url_via(primary.port()), 0),
        "warning",
        "asynchronous",
    );

    let report = doctor(role.url_via(standby.port()), 78);
    assert_finds(&report, "unfit", "standby");
    assert_eq!(report["fit_for"], serde_json::json!([]));
}
