//! `gate --monitor`.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use rustix::process::Signal;
use testkit::wait_until;

use super::harness::{Gate, MockServer, has};
use crate::support::Scratch;

fn watch(gate: &Gate, line: &str) -> String {
    let addresses = gate.process.stdout();
    let address = addresses.split_once("monitor on http://").unwrap().1;
    let (mut socket, mut response) = (TcpStream::connect(address.trim()).unwrap(), String::new());
    let request = format!("{line} HTTP/1.1\r\nHost: gate\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

fn await_health(gate: &Gate, words: &str) {
    wait_until(words, || watch(gate, "GET /health").contains(words));
}

#[test]
fn it_counts_answers_and_leaves_the_upstream_its_paths() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "--monitor 0");
    for path in ["/health", "/metrics"] {
        let mut client = gate.send(2, &format!("GET {path}"), "\r\n");
        let mut served = upstream.accept();
        has(&served.read_head(), &[path]);
        served.reply(200, "theirs");
        client.read_through("theirs");
    }
    has(&gate.ask(1, "GET /"), &["412"]);
    let counted = [
        "fencepost_gate_responses_total{code=\"200\"} 2\n",
        "fencepost_gate_responses_total{code=\"412\"} 1\n",
        "fencepost_gate_fence_ready 1\n",
        "fencepost_http_admitted_total 2\n",
        "# HELP fencepost_fence_refusals_total",
    ];
    has(&watch(&gate, "GET /metrics"), &counted);
    has(&watch(&gate, "POST /metrics"), &["405"]);
    has(&watch(&gate, "POST /.fencepost/reset"), &["404"]);
}

#[test]
fn it_is_not_ready_while_it_waits_out_a_restart() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let start = |bound| {
        Gate::start(
            &scratch,
            &upstream.url(),
            &format!("--monitor 0 --bound {bound}"),
        )
    };
    let first = start("1h");
    has(&watch(&first, "GET /health"), &["200 OK"]);
    first.ask(1, "POST /.fencepost/enter");
    drop(first);

    let second = start("0");
    has(&watch(&second, "GET /health"), &["503", "restarted"]);
    has(
        &watch(&second, "GET /metrics"),
        &["fencepost_gate_fence_ready 0\n"],
    );
}

#[test]
fn it_is_ready_once_that_wait_is_over() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let start = || Gate::start(&scratch, &upstream.url(), "--monitor 0 --bound 1");
    start().ask(1, "POST /.fencepost/enter");
    await_health(&start(), "200 OK");
}

#[test]
fn it_names_a_request_that_keeps_a_newer_holder_out() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "--monitor 0 --bound 0");
    let _client = gate.send(1, "DELETE /slow", "\r\n");
    let mut served = upstream.accept();
    served.read_head();
    has(&gate.ask(2, "POST /.fencepost/enter"), &["503"]);
    await_health(&gate, "DELETE /slow");
    served.reply(200, "");
    await_health(&gate, "200 OK");
}

#[test]
fn it_is_not_ready_while_it_stops() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "--monitor 0 --bound 1h");
    let _client = gate.send(1, "DELETE /slow", "\r\n");
    let _served = upstream.accept();
    gate.process.signal(Signal::TERM);
    await_health(&gate, "shutting down");
}

#[test]
#[ignore = "needs Postgres"]
fn it_is_not_ready_without_its_store_or_its_upstream() {
    let server = testkit::Postgres::start();
    let upstream = format!("http://127.0.0.1:{}", testkit::free_port());
    let flags = format!("--monitor 0 --store {}", server.database().url());
    let scratch = Scratch::new();
    let gate = Gate::start(&scratch, &upstream, &flags);
    has(
        &watch(&gate, "GET /health"),
        &["503", "cannot reach the upstream"],
    );
    server.crash();
    let health = watch(&gate, "GET /health");
    has(&health, &["503", "postgres://"]);
    assert!(!health.contains(testkit::Postgres::PASSWORD), "{health}");
}

#[test]
fn the_ready_gauge_follows_health() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "--monitor 0");
    let await_gauge = |line| wait_until(line, || watch(&gate, "GET /metrics").contains(line));
    await_gauge("fencepost_gate_ready 1\n");
    has(&watch(&gate, "GET /health"), &["200 OK"]);
    drop(upstream);
    await_gauge("fencepost_gate_ready 0\n");
    has(&watch(&gate, "GET /health"), &["503", "upstream"]);
}
