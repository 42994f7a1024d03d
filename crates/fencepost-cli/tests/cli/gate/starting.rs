//! What keeps a gate from starting, and which store it uses.

use std::fs;

use super::harness::{Gate, MockServer, gate_command, has};
use crate::support::{Launch, Scratch};

#[test]
fn bad_flags_are_named_and_no_secret_is_shown() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    for (url, words) in [
        ("127.0.0.1:1", "http://"),
        ("ftp://127.0.0.1", "http://"),
        ("http://127.0.0.1/dav", "may not have a path"),
        ("http://127.0.0.1:99999", "port"),
        ("http://me:hunter2@127.0.0.1", "user or password"),
        ("http://127.0.0.1?key=hunter2", "query"),
    ] {
        let ended = gate_command(&scratch, url, "").exits(64).says(words);
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
    let url = upstream.url();
    let listening_on = |address| {
        scratch.fencepost(&format!(
            "gate --upstream {url} --lock a --state state --listen {address}"
        ))
    };
    listening_on("nonsense").exits(64).says("HOST:PORT");
    listening_on(&url).exits(69).says("cannot listen");
    assert!(!scratch.has("state"));
    gate_command(&scratch, &url, "--bound 2h")
        .exits(64)
        .says("one hour");
}

#[test]
fn a_state_that_is_in_use_or_damaged_stops_the_start() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let first = Gate::start(&scratch, &upstream.url(), "");
    gate_command(&scratch, &upstream.url(), "")
        .exits(75)
        .says("another fence");
    drop(first);
    fs::write(scratch.path("state"), "{").unwrap();
    gate_command(&scratch, &upstream.url(), "")
        .exits(78)
        .says("damaged");
}

#[test]
fn a_store_is_used_only_if_one_is_given() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let mut command = gate_command(&scratch, &upstream.url(), "");
    let gate = Gate::of(command.env("FENCEPOST_STORE", &scratch.store));
    has(
        &gate.ask(33, "POST /.fencepost/enter"),
        &["412", "is from issuer"],
    );
    drop(gate);

    let gate = Gate::start(&scratch, &upstream.url(), "");
    has(&gate.ask(33, "POST /.fencepost/enter"), &["200 OK"]);
    assert!(!scratch.has("fencepost"), "the embedded store was made");
}
