//! The README's examples in shell and Rust. The packages' suites run the others.

use crate::docs::{blocks, root};
use crate::support::{Launch, Scratch};

include!("readme/renew.rs");

/// A new example does not fit this type until it has a test.
fn scripts() -> [String; 2] {
    let scripts = blocks("README.md", "sh").into_iter();
    Vec::from_iter(scripts.map(|script| format!("set -e\n{script}")))
        .try_into()
        .unwrap()
}

#[test]
fn the_first_commands_run_the_drill_and_these_tests() {
    let [script, _] = scripts();
    // Cargo has built the binary already, and the tests cannot run themselves.
    let script = script
        .replace("cargo run -p fencepost-cli --", "fencepost")
        .replace("scripts/test", r#"test -x "$ROOT/scripts/test""#);
    let scratch = Scratch::new();
    let mut example = scratch.shell(&script);
    example.env_remove("FENCEPOST_STORE").env("ROOT", root());
    example.exits(0).prints("The fence held");
}

#[test]
fn the_file_and_the_job_need_no_server() {
    let ([_, script], scratch) = (scripts(), Scratch::new());
    let mut example = scratch.shell(&script);
    example
        .env_remove("FENCEPOST_STORE")
        .exits(0)
        .prints("sent");
    assert_eq!(scratch.read("cert.pem"), "fresh");
}

#[test]
fn a_stale_holder_gets_the_message_that_is_shown() {
    let scratch = Scratch::new();
    let run = "--fence cert.pem cert:go.shop.example";
    scratch.fencepost("advance --above 32").exits(0);
    let first = scratch.run(run, "printf %s $FENCEPOST_SEQUENCER").exits(0);
    scratch.run(run, "true").exits(0);
    let path = scratch.path("cert.pem").display().to_string();
    let mut write = scratch.fencepost(&format!("write {path}"));
    let told = write
        .env("FENCEPOST_SEQUENCER", first.stdout)
        .exits(77)
        .stderr;
    assert_eq!(
        [told.replace(&path, "/etc/snip/cert.pem")],
        *blocks("README.md", "text")
    );
}

#[tokio::test]
async fn the_rust_example_writes_the_file() {
    assert_eq!(
        blocks("README.md", "rust"),
        [include_str!("readme/renew.rs")]
    );
    let scratch = Scratch::new();
    let path = scratch.path("cert.pem");
    renew(&scratch.store, path.to_str().unwrap()).await.unwrap();
    assert_eq!(scratch.read("cert.pem"), "fresh");
}
