//! `acquire`, `renew` and `release`.

use std::process::{Command, Stdio};

use rustix::process::Signal;
use testkit::{Postgres, Proxy, wait_until};

use crate::support::{Launch, Scratch};

/// What `acquire` printed.
struct Grant<'a>(&'a Scratch, String);

impl<'a> Grant<'a> {
    fn acquire(scratch: &'a Scratch, arguments: &str) -> Self {
        Self(
            scratch,
            scratch
                .fencepost(&format!("acquire {arguments}"))
                .exits(0)
                .stdout,
        )
    }

    fn variables(&self) -> Vec<(&str, &str)> {
        self.1
            .lines()
            .map(|line| line.split_once('=').unwrap())
            .collect()
    }

    /// A later step of the pipeline.
    fn step(&self, arguments: &str) -> Command {
        let mut command = self.0.fencepost(arguments);
        command.envs(self.variables());
        command
    }
}

#[test]
fn later_steps_work_from_the_printed_variables() {
    let scratch = Scratch::new();
    let grant = Grant::acquire(&scratch, "it's$(a);é --ttl 1h --fence f");
    let (names, values): (Vec<_>, Vec<_>) = grant.variables().into_iter().unzip();
    assert_eq!(
        names,
        ["FENCEPOST_HANDLE", "FENCEPOST_TOKEN", "FENCEPOST_SEQUENCER"]
    );
    assert!(
        values
            .concat()
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    );
    assert_eq!(scratch.contenders()[0]["token"], values[1]);
    for step in ["check", "write f -- echo new", "renew"] {
        grant.step(step).exits(0);
    }
    assert_eq!(scratch.read("f"), "new");
    scratch
        .fencepost(&format!("release {}", values[0]))
        .exits(0);
    assert!(scratch.contenders().is_empty());
    grant.step("check").exits(77);
}

#[test]
fn an_expired_handle_touches_no_newer_grant() {
    let scratch = Scratch::new();
    for (purpose, lines) in [("correctness", 3), ("efficiency", 1)] {
        let old = Grant::acquire(&scratch, &format!("a --for {purpose} --ttl 2s"));
        assert_eq!(old.variables().len(), lines);
        let new = Grant::acquire(&scratch, &format!("a --for {purpose} --ttl 1h"));
        old.step("renew").exits(76);
        old.step("release").exits(76).says("untouched");
        new.step("release").exits(0);
    }
}

#[test]
fn a_renewal_starts_the_lease_afresh() {
    let scratch = Scratch::new();
    let grant = Grant::acquire(&scratch, "a --ttl 1h");
    let ends_after_the_grant = || {
        let holder = &scratch.contenders()[0];
        holder["lease_left_ms"].as_u64().unwrap() + holder["age_ms"].as_u64().unwrap()
    };
    let before = ends_after_the_grant();
    std::thread::sleep(std::time::Duration::from_secs(1));
    grant.step("renew").exits(0);
    assert!(ends_after_the_grant() >= before + 900);
}

#[test]
fn revoking_by_token_ends_that_grant_only() {
    let scratch = Scratch::new();
    let [first, second] = [(); 2].map(|()| Grant::acquire(&scratch, "a --permits 2 --ttl 1h"));
    let revoke = format!("revoke a --token {}", first.variables()[1].1);
    scratch.fencepost(&revoke).exits(0).says("revoked lock");
    scratch
        .fencepost(&revoke)
        .exits(0)
        .says("nothing was revoked");
    scratch.fencepost("revoke a --token x").exits(64);
    first.step("release").exits(76);
    second.step("release").exits(0);
}

#[test]
fn a_failure_prints_no_variables_and_holds_nothing() {
    let scratch = Scratch::new();
    scratch.run("--fence f other", "true").exits(0);
    let _busy = Grant::acquire(&scratch, "busy --ttl 1h");
    for (arguments, code) in [
        ("busy --ttl 1h -n", 75),
        ("busy --ttl 1h -w 0.1 -E 0", 0),
        ("a", 64),
        ("a --ttl soon", 64),
        ("a --ttl 25h", 64),
        ("a --ttl 1h --max-hold 1h", 64),
        ("a --ttl 1h --fence f", 77),
    ] {
        let ended = scratch
            .fencepost(&format!("acquire {arguments}"))
            .exits(code);
        assert_eq!(ended.stdout, "", "{arguments}");
        assert_eq!(scratch.contenders().len(), 1, "{arguments}");
    }
}

#[test]
fn a_failed_step_keeps_the_handle_of_an_earlier_one() {
    let scratch = Scratch::new();
    let script = "fencepost acquire a --ttl 1h >> env; fencepost acquire a --ttl 1h -n >> env
        set -a; . ./env; fencepost release";
    scratch.shell(script).exits(0);
    assert!(scratch.contenders().is_empty());
}

#[test]
fn all_that_acquire_printed_serves_as_the_handle() {
    let scratch = Scratch::new();
    let [a, b] = ["a", "b"].map(|lock| Grant::acquire(&scratch, &format!("{lock} --ttl 1h")).1);
    let release = |text: &str| {
        let mut command = scratch.fencepost("release");
        command.arg(text);
        command
    };
    release("").exits(64).says("the handle is empty");
    release(&format!("{a}{b}")).exits(64).says("more than one");
    release(&a).exits(0);
    release(&format!("export {b}").replace('\n', "\r\n")).exits(0);
    assert!(scratch.contenders().is_empty());
}

#[test]
fn a_grant_whose_handle_cannot_be_printed_is_released() {
    let scratch = Scratch::new();
    let closed_pipe = Stdio::from(std::io::pipe().unwrap().1);
    for stdout in [
        closed_pipe,
        std::fs::File::create("/dev/full").unwrap().into(),
    ] {
        let ended = scratch
            .fencepost("acquire a --ttl 1h")
            .stdout(stdout)
            .output()
            .unwrap();
        assert_eq!(ended.status.code(), Some(69), "{ended:?}");
        assert!(scratch.contenders().is_empty());
    }
}

#[test]
fn a_signal_during_the_wait_leaves_no_entry() {
    let scratch = Scratch::new();
    let _holder = Grant::acquire(&scratch, "a --ttl 1h");
    let waiter = scratch.fencepost("acquire a --ttl 1h").start();
    scratch.await_contenders(2);
    waiter.signal(Signal::TERM);
    assert_eq!(waiter.exits(143).stdout, "");
    assert_eq!(scratch.contenders().len(), 1);
}

#[test]
#[ignore = "needs Postgres"]
fn a_signal_or_a_loss_while_entering_a_fence_hands_out_no_grant() {
    let (database, proxy) = (
        Postgres::shared().database(),
        Proxy::to(Postgres::shared().port()),
    );
    let (scratch, url) = (Scratch::new(), database.url_via(proxy.port()));
    scratch.fencepost(&format!("fence install {url}")).exits(0);
    let entering = || {
        let before = proxy.faults_fired();
        proxy.hold_request("fp1.");
        let acquire = scratch
            .fencepost(&format!("acquire a --ttl 1h --fence {url}"))
            .start();
        wait_until("the entry", || proxy.faults_fired() > before);
        acquire
    };
    let acquire = entering();
    acquire.signal(Signal::TERM);
    assert_eq!(acquire.exits(143).stdout, "");
    assert!(scratch.contenders().is_empty());

    let acquire = entering();
    scratch.fencepost("revoke a").exits(0);
    proxy.release_held();
    assert_eq!(acquire.exits(76).stdout, "");
}

#[test]
fn a_wrong_handle_or_store_is_named() {
    let scratch = Scratch::new();
    let grant = Grant::acquire(&scratch, "a --ttl 1h");
    scratch
        .fencepost("release")
        .exits(64)
        .says("FENCEPOST_HANDLE is not set");
    let sequencer = format!("release {}", grant.variables()[2].1);
    scratch
        .fencepost(&sequencer)
        .exits(64)
        .says("this is a sequencer");
    let secret = scratch
        .fencepost("renew postgres://u:hunter2@h/d")
        .exits(64);
    assert!(!secret.stderr.contains("hunter2"));

    let elsewhere = "release --store sqlite:other.db";
    grant.step(elsewhere).exits(77).says("not from this store");
    scratch.run("--store sqlite:other.db a", "true").exits(0);
    grant.step(elsewhere).exits(77).says("issuer");
    let whole_line = grant.1.lines().next().unwrap();
    scratch.fencepost(&format!("release {whole_line}")).exits(0);
}
