//! Passwords from a file or a variable, which nested commands use too, from any directory.

use std::fs;

use testkit::Postgres;
use testkit::etcd::Etcd;
use testkit::redis::Redis;

use crate::support::{Launch, Scratch};

/// `url` has a user, no password, and ends in `?` or `&`.
fn logs_in(scratch: &Scratch, url: &str, password: &str, flags: &str) {
    fs::write(scratch.path("secret"), format!("{password}\n")).unwrap();
    // The command lines of this shell, the supervisor and `run`.
    let script = "set -e; cd /; fencepost -vv run --for efficiency b -- fencepost list
        run=$(ps -o ppid= -p $PPID); ps -ww -o args= -p $$ -p $PPID -p $run; echo $FENCEPOST_STORE";
    for source in ["password_file=secret", "password_env=SECRET"] {
        let arguments = format!(
            "-vv --store {url}{source} {} a",
            flags.replace("SOURCE", source)
        );
        let mut run = scratch.run(&arguments, script);
        let ended = run.env("SECRET", password).exits(0);
        let told = format!("{:?}", ended.prints("holding").prints("fp-warden"));
        assert!(!told.contains(password), "{told}");
    }
    let mut wrong = scratch.fencepost(&format!("-vv list --store {url}password_env=SECRET"));
    let told = wrong.env("SECRET", "swordfish").exits(69).stderr;
    assert!(!told.contains("swordfish"), "{told}");
}

#[test]
#[ignore = "needs Postgres and ps"]
fn postgres_as_a_store_and_as_a_fence() {
    let (scratch, database) = (Scratch::new(), Postgres::shared().database());
    scratch
        .fencepost(&format!("fence install {}", database.url()))
        .exits(0);
    // As an editor on Windows saves it.
    let ca = fs::read_to_string(Postgres::shared().certificates().ca()).unwrap();
    fs::write(
        scratch.path("ca.pem"),
        format!("\u{feff}{}", ca.replace('\n', "\r\n")),
    )
    .unwrap();
    let (port, name) = (Postgres::shared().port(), database.name());
    let url = format!(
        "postgres://postgres@127.0.0.1:{port}/{name}?sslmode=verify-ca&sslrootcert=ca.pem&"
    );
    logs_in(
        &scratch,
        &url,
        Postgres::PASSWORD,
        &format!("--fence {url}SOURCE"),
    );
}

#[test]
#[ignore = "needs etcd and ps"]
fn etcd() {
    let mut server = Etcd::start();
    server.require_login(&[]);
    let url = format!("etcd://root@127.0.0.1:{}?", server.port());
    logs_in(&Scratch::new(), &url, Etcd::PASSWORD, "");
}

#[test]
#[ignore = "needs Redis and ps"]
fn redis() {
    let server = Redis::start();
    server.run(0, &["CONFIG", "SET", "requirepass", "hunter2"]);
    let url = format!("redis://127.0.0.1:{}?", server.port());
    logs_in(&Scratch::new(), &url, "hunter2", "--for efficiency");
}
