//! A gate's URL as the TARGET of other commands.

use fencepost::{ErrorKind, fence};
use serde_json::json;
use testkit::free_port;

use super::harness::{Gate, MockServer, has, sequencer};
use crate::support::{Launch, Scratch};

#[test]
fn run_enters_and_show_and_reset_work() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "");
    let (url, show) = (&gate.url, format!("fence show {} --json", gate.url));
    let run = |lock| {
        scratch.run(
            &format!("--fence {url}/ {lock}"),
            "note token $FENCEPOST_TOKEN",
        )
    };
    assert!(scratch.json(&show).is_empty());

    has(&gate.ask(i64::MAX, "POST /.fencepost/enter"), &["200 OK"]);
    assert_eq!(scratch.json(&show)[0]["token"], i64::MAX.to_string());
    run("cert").exits(77).says("belongs to issuer");
    scratch
        .fencepost(&format!("fence reset {url} other"))
        .exits(77)
        .says("keeps the lock");
    scratch.fencepost(&format!("fence reset {url}")).exits(0);
    assert_eq!(scratch.json(&show)[0]["token"], json!(null));
    run("other").exits(77).says("belongs to lock");
    assert!(!scratch.has("token"));

    run("cert").exits(0);
    assert_eq!(scratch.json(&show)[0]["token"], scratch.read("token"));
    upstream.gets_no_connection();
}

#[test]
fn enter_picks_the_gates_lock_among_nested_runs_and_refuses_a_stale_one() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "");
    let enter = format!("fence enter {}", gate.url);
    let nested = format!("note old $FENCEPOST_SEQUENCER; fencepost run inner -- fencepost {enter}");
    scratch.run("cert", &nested).exits(0);
    scratch.run("cert", &format!("fencepost {enter}")).exits(0);
    let mut stale = scratch.fencepost(&enter);
    stale.env("FENCEPOST_SEQUENCER", scratch.read("old"));
    stale.env_remove("FENCEPOST_STORE");
    stale.exits(77).says("is stale").says(&gate.url);
}

#[test]
fn a_blocked_entry_names_what_blocks_it() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "");
    let (_client, _server) = (gate.send(33, "POST /long", "\r\n"), upstream.accept());
    let mut enter = scratch.fencepost(&format!("fence enter {}", gate.url));
    enter
        .env("FENCEPOST_SEQUENCER", sequencer(34))
        .exits(69)
        .says("POST /long, of token 33");
}

#[test]
fn a_dead_or_silent_gate_is_unreachable() {
    let (scratch, silent) = (Scratch::new(), MockServer::new());
    for url in [format!("http://127.0.0.1:{}", free_port()), silent.url()] {
        scratch
            .run(&format!("--fence {url} cert"), "touch ran")
            .exits(69)
            .says(&url);
    }
    assert!(!scratch.has("ran"));
}

#[test]
fn a_server_that_is_not_a_gate_is_unfit_and_is_posted_nothing() {
    let (scratch, server) = (Scratch::new(), MockServer::new());
    let url = server.url();
    for (command, status, body, words) in [
        (
            format!("run --fence {url} cert -- true"),
            200,
            "<html>",
            "not a gate",
        ),
        (format!("fence reset {url}"), 200, "{}", "not a gate"),
        (format!("drill --fence {url}"), 404, "", "not a gate"),
        (
            format!("fence show {url}"),
            200,
            r#"{"fencepost":2}"#,
            "upgrade",
        ),
    ] {
        let running = scratch.fencepost(&command).start();
        let mut asked = server.accept();
        has(&asked.read_head(), &["GET /.fencepost/mark"]);
        asked.reply(status, body);
        running.exits(78).says(words);
    }
    server.gets_no_connection();
}

#[test]
fn a_drill_touches_neither_the_mark_nor_the_upstream() {
    for checks in [false, true] {
        let (scratch, upstream) = (Scratch::new(), MockServer::new());
        let flags = if checks {
            format!("--store {}", scratch.store)
        } else {
            String::new()
        };
        let gate = Gate::start(&scratch, &upstream.url(), &flags);
        scratch
            .run(&format!("--fence {} cert", gate.url), "true")
            .exits(0);
        let (state, mark) = (
            scratch.read("state"),
            format!("fence show {} --json", gate.url),
        );
        let before = scratch.json(&mark);

        let told = scratch
            .fencepost(&format!("drill --fence {}", gate.url))
            .exits(0)
            .stdout;
        has(
            &told,
            &["is stale", "The fence held", "Not exercised: its real mark"],
        );
        assert_eq!(told.contains("its check with the store"), checks, "{told}");
        assert_eq!(
            (scratch.read("state"), scratch.json(&mark)),
            (state, before)
        );
        upstream.gets_no_connection();
        for rest in told.split("resource ").skip(1) {
            let name = rest.split(' ').next().unwrap();
            has(
                &gate.ask(1, &format!("GET /.fencepost/drill/{name}")),
                &["404"],
            );
        }
    }
}

#[test]
fn a_gate_with_a_store_is_reset_only_to_that_store() {
    let (scratch, other, upstream) = (Scratch::new(), Scratch::new(), MockServer::new());
    let gate = Gate::start(
        &scratch,
        &upstream.url(),
        &format!("--store {}", scratch.store),
    );
    let url = &gate.url;
    let (show, reset) = (
        format!("fence show {url} --json"),
        format!("fence reset {url}"),
    );
    scratch.run(&format!("--fence {url} cert"), "true").exits(0);
    let before = scratch.json(&show);
    other
        .fencepost(&reset)
        .exits(77)
        .says("not the store that this fence checks with");
    assert_eq!(scratch.json(&show), before);

    scratch.fencepost(&reset).exits(0);
    assert_eq!(scratch.json(&show)[0]["token"], json!(null));
}

#[tokio::test]
async fn the_library_enters_a_gate_and_does_not_write_to_it() {
    let (scratch, upstream) = (Scratch::new(), MockServer::new());
    let gate = Gate::start(&scratch, &upstream.url(), "");
    let (fence, grant) = (
        fence::open(&gate.url).unwrap(),
        sequencer(33).parse().unwrap(),
    );
    let entered = fence.enter(&grant).await.unwrap();
    assert_eq!(entered.sequencer(), &grant);
    assert_eq!(fence.marks().await.unwrap()[0].token(), Some(grant.token()));
    let error = entered.write(b"text").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    upstream.gets_no_connection();
}

#[test]
fn a_server_that_does_not_speak_http_is_not_a_gate() {
    let (scratch, server) = (Scratch::new(), MockServer::new());
    let running = scratch
        .fencepost(&format!("fence show {}", server.url()))
        .start();
    let mut asked = server.accept();
    asked.read_head();
    asked.write("-ERR unknown command\r\n");
    running.exits(78).says("does not speak HTTP");
}
