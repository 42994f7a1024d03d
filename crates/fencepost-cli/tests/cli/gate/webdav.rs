//! curl, the gate, and nginx's WebDAV PUT.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use testkit::nginx::Nginx;
use testkit::{Certificates, Postgres, Proxy, free_port, wait_until};

use super::harness::{Gate, gate_command, has, sequencer};
use crate::support::{Launch, Running, Scratch};

fn curl(scratch: &Scratch, gate: &Gate, sequencer: &str) -> Command {
    let mut curl = scratch.command("curl");
    curl.args(["-sS", "-w", " status %{http_code}", "-H"]);
    curl.arg(format!("Fencepost-Sequencer: {sequencer}"));
    curl.arg(format!("{}/cert.pem", gate.url));
    curl
}

fn put(scratch: &Scratch, gate: &Gate, sequencer: &str, text: &str) -> String {
    let mut curl = curl(scratch, gate, sequencer);
    curl.args(["-X", "PUT", "-d", text]).exits(0).stdout
}

fn stored(nginx: &Nginx) -> String {
    fs::read_to_string(nginx.file("cert.pem")).unwrap()
}

/// Returns once nginx has part of it. It would take minutes to finish.
fn start_upload(scratch: &Scratch, gate: &Gate, nginx: &Nginx, token: i64) -> Running {
    fs::File::create(scratch.path("large"))
        .unwrap()
        .set_len(64 << 20)
        .unwrap();
    let mut curl = curl(scratch, gate, &sequencer(token));
    let upload = curl.args(["-T", "large", "--limit-rate", "200k"]).start();
    wait_until("the upload", || nginx.uploads() == 1);
    upload
}

#[test]
#[ignore = "needs nginx and curl"]
fn a_holder_that_was_paused_past_its_lease_is_refused() {
    let (scratch, nginx) = (Scratch::new(), Nginx::start());
    let gate = Gate::start(
        &scratch,
        &nginx.url(),
        &format!("--store {}", scratch.store),
    );
    let url = &gate.url;
    let a = scratch.holder(&format!("--ttl 3s --fence {url} cert"));
    scratch.pause_outside_a_write(&a);

    let store = format!(
        r#"curl -fsS -X PUT -d new -H "Fencepost-Sequencer: $FENCEPOST_SEQUENCER" {url}/cert.pem"#
    );
    scratch.run(&format!("--fence {url} cert"), &store).exits(0);
    has(
        &put(&scratch, &gate, &a.sequencer, "old"),
        &["is stale", "status 412"],
    );
    assert_eq!(stored(&nginx), "new");
    assert_eq!(nginx.requests(), ["PUT /cert.pem 201"]);
    a.signal_group(Signal::CONT);
    a.exits(76);
}

#[test]
#[ignore = "needs nginx and curl"]
fn a_stopped_or_killed_curl_neither_blocks_the_next_holder_nor_lands() {
    for (signal, bound) in [(Signal::STOP, "500ms"), (Signal::KILL, "10m")] {
        let (scratch, nginx) = (Scratch::new(), Nginx::start());
        let gate = Gate::start(&scratch, &nginx.url(), &format!("--bound {bound}"));
        let old = start_upload(&scratch, &gate, &nginx, 33);
        old.signal(signal);
        has(
            &put(&scratch, &gate, &sequencer(34), "new"),
            &["status 201"],
        );
        wait_until("the log", || nginx.requests().len() == 2);
        assert_eq!(nginx.requests(), ["PUT /cert.pem 400", "PUT /cert.pem 201"]);
        if signal == Signal::STOP {
            old.signal(Signal::CONT);
            wait_until("curl's end", || old.stdout().contains("status"));
            assert!(!old.stdout().contains("status 2"), "{}", old.stdout());
        }
        assert_eq!((stored(&nginx).as_str(), nginx.uploads()), ("new", 0));
    }
}

#[test]
#[ignore = "needs nginx and curl"]
fn the_mark_survives_a_kill_and_a_newer_grant_waits_out_the_bound() {
    let (scratch, nginx) = (Scratch::new(), Nginx::start());
    let gate = Gate::start(&scratch, &nginx.url(), "");
    let _upload = start_upload(&scratch, &gate, &nginx, 34);
    gate.process.signal(Signal::KILL);

    let restarted = Instant::now();
    let gate = Gate::start(&scratch, &nginx.url(), "--bound 2s");
    has(
        &put(&scratch, &gate, &sequencer(33), "old"),
        &["token 34 entered", "status 412"],
    );
    has(
        &put(&scratch, &gate, &sequencer(35), "new"),
        &["status 201"],
    );
    assert!(restarted.elapsed() >= Duration::from_secs(2));
    assert_eq!(stored(&nginx), "new");
}

#[test]
#[ignore = "needs nginx and curl"]
fn a_body_far_larger_than_the_gates_memory_passes_both_ways() {
    let (scratch, nginx) = (Scratch::new(), Nginx::start());
    let gate = Gate::start(&scratch, &nginx.url(), "");
    let peak_kib = || -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", gate.process.pid().as_raw_pid()))
                .unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with("VmHWM"))
            .unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    put(&scratch, &gate, &sequencer(33), "small");
    let before = peak_kib();

    let curl = format!(
        "curl -fsS -H 'Fencepost-Sequencer: {}' {}/large",
        sequencer(33),
        gate.url
    );
    let source = "yes 0123456789abcdef | head -c 200M";
    let script = format!("{source} | {curl} -T - && {curl} | cksum && {source} | cksum");
    let sums = scratch.shell(&script).exits(0).stdout;
    let (returned, sent) = sums.trim().split_once('\n').unwrap();
    assert_eq!(returned, sent);
    assert!(
        peak_kib() - before < 20 << 10,
        "from {before} to {} KiB",
        peak_kib()
    );
}

#[test]
#[ignore = "needs nginx and curl"]
fn an_https_upstream_is_verified() {
    let (scratch, certificates) = (Scratch::new(), Certificates::new(&["127.0.0.1"]));
    let (nginx, stranger) = (
        Nginx::with_tls(&certificates),
        Certificates::new(&["other"]),
    );
    let misnamed = Nginx::with_tls(&stranger);
    for (upstream, trusted, words) in [
        (&nginx, &stranger, "SSL_CERT_FILE"),
        (&misnamed, &stranger, "not valid for name"),
        (&nginx, &certificates, "status 201"),
    ] {
        let mut command = gate_command(&scratch, &upstream.url(), "");
        let gate = Gate::of(command.env("SSL_CERT_FILE", trusted.ca()));
        has(&put(&scratch, &gate, &sequencer(33), "new"), &[words]);
    }
    assert_eq!(stored(&nginx), "new");
    assert!(!misnamed.file("cert.pem").exists());
}

#[test]
#[ignore = "needs nginx, curl and Postgres"]
fn while_the_store_is_cut_off_only_the_current_holder_passes() {
    let (database, nginx) = (Postgres::shared().database(), Nginx::start());
    let (scratch, proxy) = (
        Scratch::on(database.url()),
        Proxy::to(Postgres::shared().port()),
    );
    let gate = Gate::start(
        &scratch,
        &nginx.url(),
        &format!("--store {}", database.url_via(proxy.port())),
    );
    let a = scratch.holder(&format!("--fence {} cert", gate.url));
    let mut fields: Vec<_> = a.sequencer.split('.').collect();
    fields[3] = "9000000000000000000";
    has(
        &put(&scratch, &gate, &fields.join("."), "made up"),
        &["status 412"],
    );

    proxy.cut();
    scratch.fencepost("revoke cert").exits(0);
    let b = scratch.holder("cert");
    has(
        &put(&scratch, &gate, &b.sequencer, "b"),
        &["the mark has not moved", "status 503"],
    );
    has(&put(&scratch, &gate, &a.sequencer, "a"), &["status 201"]);

    proxy.heal();
    wait_until("the store", || {
        put(&scratch, &gate, &b.sequencer, "b").contains("status 204")
    });
    has(&put(&scratch, &gate, &a.sequencer, "a"), &["status 412"]);
    assert_eq!(stored(&nginx), "b");
}

#[test]
#[ignore = "needs nginx and curl"]
fn the_manuals_example_works() {
    let (scratch, nginx) = (Scratch::new(), Nginx::start());
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fences/http.md");
    let manual = fs::read_to_string(manual).unwrap();
    let manual = manual
        .replace("http://127.0.0.1:8081", &nginx.url())
        .replace("127.0.0.1:8080", &format!("127.0.0.1:{}", free_port()));
    let mut scripts = manual
        .split("```")
        .filter_map(|block| block.strip_prefix("sh\n"));

    let _gate = Gate::of(
        scratch
            .shell(scripts.next().unwrap())
            .env_remove("FENCEPOST_STORE"),
    );
    let mut clients = scratch.shell(&format!("set -e; {}", scripts.next().unwrap()));
    clients
        .env_remove("FENCEPOST_STORE")
        .exits(0)
        .prints("urn:fencepost:stale");
    assert_eq!(stored(&nginx), "new\n");
}

#[test]
#[ignore = "needs nginx"]
fn an_https_target_is_verified_before_it_is_asked() {
    let (scratch, certificates) = (Scratch::new(), Certificates::new(&["127.0.0.1"]));
    let (nginx, stranger) = (
        Nginx::with_tls(&certificates),
        Certificates::new(&["other"]),
    );
    let mut show = scratch.fencepost(&format!("fence show {}", nginx.url()));
    show.env("SSL_CERT_FILE", stranger.ca())
        .exits(69)
        .says("SSL_CERT_FILE");
    show.env("SSL_CERT_FILE", certificates.ca())
        .exits(78)
        .says("status 404");
}
