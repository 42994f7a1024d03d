//! What passes on the wire, and when, with an upstream that the test steers.

use std::net::TcpStream;

use rustix::process::Signal;
use testkit::{free_port, wait_until};

use super::harness::{Gate, MockServer, has, sequencer};
use crate::support::Scratch;

const HALF: &str = "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";

fn set_up(flags: &str) -> (Scratch, MockServer, Gate) {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), flags);
    (scratch, upstream, gate)
}

#[test]
fn only_hop_by_hop_headers_change() {
    let (_scratch, upstream, gate) = set_up("");
    let line = "PROPFIND //a/../%2e%2F%zz;v?q=%20+&&b";
    let headers = "Connection: X-Hop, Content-Length\r\nX-Hop: 1\r\nKeep-Alive: 5\r\nUpgrade: websocket\r\n\
        Proxy-Authorization: x\r\nX-kePT: 1\r\nX-kePT: 2\r\nContent-Length: 4\r\n\r\nbody";
    let mut client = gate.send(33, line, headers);
    let mut server = upstream.accept();
    let seen = server.read_through("\r\n\r\nbody");
    has(
        &seen,
        &[
            line,
            "Host: shop",
            "X-kePT: 1",
            "X-kePT: 2",
            "Content-Length: 4",
            "1.1 fencepost-",
        ],
    );
    for gone in ["X-Hop", "Keep-Alive", "Upgrade", "Proxy-"] {
        assert!(!seen.contains(gone), "{seen}");
    }

    server.write("HTTP/1.1 207 Multi\r\nConnection: close, X-Hop\r\nX-Hop: 1\r\nETag: e\r\nContent-Length: 2\r\n\r\nok");
    let answer = client.read_through("\r\n\r\nok");
    has(&answer, &["207 Multi", "ETag: e", "Content-Length: 2"]);
    assert!(
        !answer.contains("X-Hop") && !answer.contains("close"),
        "{answer}"
    );
}

#[test]
fn bodies_flow_before_they_are_complete() {
    let (_scratch, upstream, gate) = set_up("");
    let mut client = gate.send(33, "GET /search", HALF);
    let mut server = upstream.accept();
    server.read_through("half\r\n");
    client.write("0\r\n\r\n");
    server.read_through("0\r\n\r\n");
    server.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
    client.read_through("half\r\n");
    server.write("0\r\n\r\n");
    client.read_through("0\r\n\r\n");
}

#[test]
fn a_request_whose_client_has_left_keeps_the_next_holder_waiting() {
    let (_scratch, upstream, gate) = set_up("--bound 10m");
    let old = gate.send(33, "POST /a", "\r\n");
    let mut working = upstream.accept();
    working.read_head();
    drop(old);
    let mut new = gate.send(34, "POST /b", "\r\n");
    gate.await_mark(34);
    upstream.gets_no_connection();
    working.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
    upstream.gets_no_connection();

    working.write("0\r\n\r\n");
    let mut next = upstream.accept();
    has(&next.read_head(), &["POST /b"]);
    next.reply(200, "");
    has(&new.read_head(), &["200"]);
}

#[test]
fn a_cut_upload_counts_until_the_upstream_hangs_up() {
    for has_begun_to_answer in [false, true] {
        let (_scratch, upstream, gate) = set_up("--bound 100ms");
        let mut old = gate.send(33, "PUT /a", HALF);
        let mut working = upstream.accept();
        working.read_through("half\r\n");
        if has_begun_to_answer {
            working.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
            old.read_through("half\r\n");
        }
        has(
            &gate.ask(34, "POST /.fencepost/enter"),
            &["503", "PUT /a, of token 33"],
        );
        assert_eq!(working.read_to_end(), "", "the last chunk was made up");

        drop(working);
        has(&gate.ask(34, "POST /.fencepost/enter"), &["200 OK"]);
        match has_begun_to_answer {
            true => old.is_reset(),
            false => has(
                &old.read_to_end(),
                &["502", "cut the upload off", "may or may not"],
            ),
        }
    }
}

#[test]
fn an_upstream_that_is_down_is_told_from_one_that_took_the_request() {
    let (_scratch, upstream, gate) = set_up("");
    let mut client = gate.send(33, "POST /a", "Connection: close\r\n\r\n");
    upstream.accept().read_head();
    has(
        &client.read_to_end(),
        &["502", "urn:fencepost:outcome-unknown"],
    );

    let scratch = Scratch::new();
    let gate = Gate::start(&scratch, &format!("http://127.0.0.1:{}", free_port()), "");
    has(
        &gate.ask(33, "POST /a"),
        &["502", "application/problem+json", "nothing was sent"],
    );
}

#[test]
fn a_response_that_breaks_off_does_not_look_whole() {
    let (_scratch, upstream, gate) = set_up("");
    let mut client = gate.send(33, "GET /a", "\r\n");
    let mut server = upstream.accept();
    server.read_head();
    server.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
    client.read_through("half\r\n");
    drop(server);
    client.is_reset();
}

#[test]
fn a_refusal_reaches_a_client_that_sends_its_whole_body_first() {
    let (_scratch, upstream, gate) = set_up("");
    has(&gate.ask(34, "POST /.fencepost/enter"), &["200 OK"]);
    let body = "x".repeat(16 << 20);
    let mut client = gate.send(
        33,
        "PUT /a",
        &format!("Content-Length: {}\r\n\r\n{body}", body.len()),
    );
    has(&client.read_head(), &["412"]);
    upstream.gets_no_connection();
}

#[test]
fn huge_and_slow_heads_are_turned_away() {
    let (_scratch, upstream, gate) = set_up("");
    let mut slow = gate.send(33, "GET /a", "X-Slow: ");
    let mut huge = gate.send(
        33,
        "GET /a",
        &format!("X-Huge: {}\r\n\r\n", "x".repeat(64 << 10)),
    );
    has(&huge.read_head(), &["431"]);
    assert!(!slow.read_to_end().contains("200"));
    upstream.gets_no_connection();
}

#[test]
fn a_gate_that_is_its_own_upstream_says_so() {
    let (scratch, port) = (Scratch::new(), free_port());
    let flags = format!("--listen {port} --upstream http://127.0.0.1:{port}");
    let mut command = scratch.fencepost(&format!("gate {flags} --lock cert --state s"));
    let gate = Gate::of(command.env_remove("FENCEPOST_STORE"));
    has(&gate.ask(33, "GET /a"), &["508", "leads back"]);
}

#[test]
fn term_and_int_let_a_running_request_finish() {
    for signal in [Signal::TERM, Signal::INT] {
        let (_scratch, upstream, gate) = set_up("--bound 10m");
        let (mut client, _idle) = (gate.send(33, "POST /a", "\r\n"), gate.connect());
        let mut server = upstream.accept();
        server.read_head();
        gate.process.signal(signal);
        wait_until("the port closes", || {
            TcpStream::connect(gate.address()).is_err()
        });
        server.reply(200, "finished");
        has(&client.read_to_end(), &["finished"]);
        gate.process.exits(0);
    }
}

#[test]
fn stopping_names_a_request_that_is_left_running() {
    let (_scratch, upstream, gate) = set_up("--bound 100ms");
    let (_client, _server) = (gate.send(33, "POST /a", "\r\n"), upstream.accept());
    gate.process.signal(Signal::TERM);
    gate.process.exits(69).says("POST /a, of token 33");
}

#[test]
fn an_old_holders_stream_of_events_is_closed_at_both_ends() {
    let (_scratch, upstream, gate) = set_up("--bound 100ms");
    let mut client = gate.send(33, "GET /events", "\r\n");
    let mut server = upstream.accept();
    server.read_head();
    server.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
    client.read_through("half\r\n");
    has(&gate.ask(34, "POST /.fencepost/enter"), &["200 OK"]);
    assert_eq!(server.read_to_end(), "");
    client.is_reset();
}

#[test]
fn a_connection_outlives_answers_that_have_no_body() {
    let (_scratch, upstream, gate) = set_up("");
    let (mut client, shown) = (gate.connect(), sequencer(33));
    for (method, answer) in [
        ("HEAD", "200 OK\r\nContent-Length: 7"),
        ("GET", "304 Not Modified"),
        ("PUT", "204 No Content"),
    ] {
        client.write(&format!(
            "{method} /a HTTP/1.1\r\nHost: shop\r\nFencepost-Sequencer: {shown}\r\n\r\n"
        ));
        let mut server = upstream.accept();
        server.read_head();
        server.write(&format!("HTTP/1.1 {answer}\r\n\r\n"));
        has(&client.read_head(), &[answer]);
    }
}

#[test]
fn an_http_1_0_client_sees_an_orderly_close_only_after_a_whole_response() {
    for ending in ["whole", "broken", "cut off", "stopped", "killed"] {
        let (_scratch, upstream, gate) = set_up("--bound 100ms");
        let (mut client, shown) = (gate.connect(), sequencer(33));
        client.write(&format!(
            "GET /a HTTP/1.0\r\nFencepost-Sequencer: {shown}\r\n\r\n"
        ));
        let mut server = upstream.accept();
        server.read_head();
        server.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
        client.read_through("half");
        match ending {
            "whole" => {
                server.write("4\r\nrest\r\n0\r\n\r\n");
                assert_eq!(client.read_to_end(), "rest");
                continue;
            }
            "broken" => drop(server),
            "cut off" => has(&gate.ask(34, "POST /.fencepost/enter"), &["200 OK"]),
            "stopped" => gate.process.signal(Signal::TERM),
            _ => gate.process.signal(Signal::KILL),
        }
        client.is_reset();
    }
}

#[test]
fn a_cut_off_client_that_never_reads_loses_its_connection() {
    let (_scratch, upstream, gate) = set_up("--bound 100ms");
    let client = gate.send(33, "GET /a", "\r\n");
    let mut server = upstream.accept();
    server.read_head();
    server.write("HTTP/1.1 200 OK\r\n\r\n");
    let flooding = std::thread::spawn(move || server.flood());
    upstream.gets_no_connection();
    has(&gate.ask(34, "POST /.fencepost/enter"), &["200 OK"]);
    client.await_reset_without_reading();
    flooding.join().unwrap();
}

#[test]
fn a_client_that_half_closes_gets_its_answer() {
    let (_scratch, upstream, gate) = set_up("");
    let mut client = gate.send(33, "PUT /a", "Content-Length: 4\r\n\r\nbody");
    client.half_close();
    let mut server = upstream.accept();
    server.read_through("body");
    upstream.gets_no_connection();
    server.reply(201, "stored");
    has(&client.read_to_end(), &["201", "stored"]);
}

#[test]
fn a_client_that_leaves_a_silent_response_does_not_keep_its_connection() {
    let (_scratch, upstream, gate) = set_up("");
    let mut client = gate.send(33, "GET /events", "\r\n");
    let mut server = upstream.accept();
    server.read_head();
    server.write(&format!("HTTP/1.1 200 OK\r\n{HALF}"));
    client.read_through("half");
    let descriptors = format!("/proc/{}/fd", gate.process.pid().as_raw_pid());
    let count = || std::fs::read_dir(&descriptors).unwrap().count();
    let before = count();
    // The chunk's line end is still unread, so this resets the connection.
    drop(client);
    wait_until("the gate closes its end", || count() < before);
}

#[test]
fn an_absolute_target_names_the_host() {
    let (_scratch, upstream, gate) = set_up("");
    for (target, path) in [
        ("http://other:81/a?b", "/a?b"),
        ("HTTP://other:81", "/"),
        ("http://other:81?b", "/?b"),
    ] {
        let _client = gate.send(33, &format!("GET {target}"), "\r\n");
        let seen = upstream.accept().read_head();
        has(
            &seen,
            &[&format!("GET {path} HTTP/1.1"), "Host: other:81\r\n"],
        );
        assert!(!seen.contains("shop"), "{seen}");
    }
}

#[test]
fn a_bad_host_or_target_gets_400_and_does_not_enter() {
    let (_scratch, upstream, gate) = set_up("");
    for (head, words) in [
        ("PUT /a HTTP/1.1", "no Host"),
        ("POST /.fencepost/enter HTTP/1.1", "no Host"),
        ("PUT http://shop/a HTTP/1.1", "no Host"),
        ("PUT /a HTTP/1.1\r\nHost: a\r\nHost: a", "more than one"),
        ("PUT /a HTTP/1.0\r\nHost: a\r\nHost: b", "more than one"),
        ("PUT /a HTTP/1.1\r\nHost: a, b", "not HOST[:PORT]"),
        ("PUT /a HTTP/1.1\r\nHost: a@a", "not HOST[:PORT]"),
        ("PUT /a HTTP/1.1\r\nHost: a:b", "not HOST[:PORT]"),
        (
            "PUT http://me@shop/a HTTP/1.1\r\nHost: shop",
            "in its target",
        ),
        ("PUT ftp://shop/a HTTP/1.1\r\nHost: shop", "neither a path"),
        ("PUT shop:80 HTTP/1.1\r\nHost: shop", "neither a path"),
        ("PUT * HTTP/1.1\r\nHost: shop", "neither a path"),
    ] {
        let (mut client, shown) = (gate.connect(), sequencer(33));
        client.write(&format!("{head}\r\nFencepost-Sequencer: {shown}\r\n\r\n"));
        has(
            &client.read_to_end(),
            &["400", "urn:fencepost:malformed", words],
        );
    }
    has(&gate.ask(1, "GET /.fencepost/mark"), &[r#""token":null"#]);
    upstream.gets_no_connection();

    let _client = gate.send(33, "OPTIONS *", "\r\n");
    has(&upstream.accept().read_head(), &["OPTIONS * HTTP/1.1"]);
}

#[test]
fn only_a_stale_entry_mentions_advance() {
    let (_scratch, _upstream, gate) = set_up("");
    has(&gate.ask(34, "POST /.fencepost/enter"), &["200 OK"]);
    let write = gate.ask(33, "PUT /a");
    has(&write, &["412", "nothing needs fixing"]);
    assert!(!write.contains("advance"), "{write}");
    has(
        &gate.ask(33, "POST /.fencepost/enter"),
        &["412", "advance --above 34"],
    );
}
