//! Entering behind holders that are slow or paused, or whose backends may not be terminated.

use std::io::Write;
use std::process::{Child, Stdio};

use fencepost::fence::PostgresFence;
use fencepost::{ErrorKind, Sequencer};
use rustix::process::{Pid, Signal, kill_process};

use crate::postgres::support::*;

/// A real psql that reads its script from a pipe.
struct Script(Child);

impl Script {
    fn start(site: &Site, holder: &Sequencer, opening: &str) -> Self {
        let mut psql = psql(&site.owner.url(), Some(holder));
        psql.stdin(Stdio::piped()).stderr(Stdio::null());
        let mut script = Self(psql.spawn().unwrap());
        script.send(opening);
        script
    }

    fn send(&mut self, text: &str) {
        let stdin = self.0.stdin.as_mut().unwrap();
        stdin.write_all(text.as_bytes()).unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Wakes it to run `closing`, and says whether that succeeded.
    fn finish(mut self, closing: &str) -> bool {
        self.send(closing);
        self.signal(Signal::CONT);
        self.0.wait().unwrap().success()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_holder_paused_in_its_transaction_is_ended() {
    let (site, a) = Site::certs().await;
    let script = Script::start(&site, &a, &format!("BEGIN; {RENEW};\n"));
    site.until_a_backend("state = 'idle in transaction' AND backend_xid IS NOT NULL")
        .await;
    script.signal(Signal::STOP);
    let b = site.enter("cert:a", 34).await;
    let write = "SET lock_timeout = '20s'; UPDATE certs SET cert = cert || '+B' WHERE domain = 'a'";
    assert_eq!(site.run(&[&b], write).await, OK);
    assert!(!script.finish("COMMIT;\n"));
    assert_eq!(site.cert(), "first+B");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_holder_paused_in_a_copy_is_ended() {
    let (site, _) = Site::certs().await;
    let a = site.enter("cert:c", 33).await;
    // The first row overflows the server's buffer and the second psql's, so the first is inserted.
    let rows = format!("c\t{}\nc\t{}", "A".repeat(70_000), "A".repeat(20_000));
    let script = Script::start(&site, &a, &format!("COPY certs FROM STDIN;\n{rows}"));
    site.until_a_backend("query LIKE 'COPY%' AND backend_xid IS NOT NULL")
        .await;
    script.signal(Signal::STOP);
    let b = site.enter("cert:c", 34).await;
    let write = "SET lock_timeout = '20s'; INSERT INTO certs VALUES ('c', 'B')";
    assert_eq!(site.run(&[&b], write).await, OK);
    assert!(!script.finish("\n\\.\n"));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_blocker_that_may_not_be_ended_is_named() {
    let (site, a) = Site::certs().await;
    let superuser = connect(&site.database.url()).await;
    let opening = format!("BEGIN; {}", present(&a));
    assert_eq!(outcome(&superuser, &opening).await, OK);
    let row = superuser.query_one("SELECT pg_backend_pid()", &[]).await;
    let named = format!("blocked by backend {}", row.unwrap().get::<_, i32>(0));

    let b = grant("cert:a", 34);
    for blocked in [
        site.fence.enter(&b).await.map(drop),
        site.fence.reset(b.issuer(), None).await,
        site.fence.forget("cert:a").await,
    ] {
        assert_error(&blocked.unwrap_err(), ErrorKind::Unreachable, &named);
    }
    assert_eq!(outcome(&superuser, &format!("{RENEW}; COMMIT")).await, OK);
    site.fence.enter(&b).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn only_a_successor_disturbs_an_open_transaction() {
    let (site, a) = Site::certs().await;
    let client = site.client_of(&[&a]).await;
    assert_eq!(outcome(&client, &format!("BEGIN; {RENEW}")).await, OK);
    for (sequencer, kind) in [
        (grant("cert:a", 32), ErrorKind::Stale),
        (grant_of(1, "cert:a", 33, 2), ErrorKind::Stale),
        (grant_of(2, "cert:a", 99, 1), ErrorKind::Refused),
    ] {
        assert_eq!(site.fence.enter(&sequencer).await.unwrap_err().kind(), kind);
    }
    site.fence.enter(&a).await.unwrap();
    site.enter("cert:b", 99).await;
    assert_eq!(outcome(&client, "COMMIT").await, OK);
    assert_eq!(site.cert(), "renewed");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_uncommitted_entry_is_ended_only_by_a_newer_one() {
    let site = Site::new("").await;
    let token = (5 << 32) + (1 << 31);
    let paused = site.client().await;
    let opening = format!("BEGIN; {}", enter(&grant("job", token)));
    assert_eq!(outcome(&paused, &opening).await, OK);

    let (older, foreign) = (grant("job", token - 1), grant_of(2, "job", token + 1, 1));
    let (older, foreign) = tokio::join!(site.fence.enter(&older), site.fence.enter(&foreign));
    for blocked in [older, foreign] {
        assert_error(&blocked.unwrap_err(), ErrorKind::Unreachable, "blocked by");
    }
    assert_eq!(outcome(&paused, "SELECT").await, OK);
    site.enter("job", token + 1).await;
    assert_ne!(outcome(&paused, "COMMIT").await, OK);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn overlapping_transactions_do_not_starve_a_successor() {
    let (site, a) = Site::certs().await;
    let mut streams = Vec::new();
    for pause in [0.03, 0.05, 0.07, 0.11] {
        // The superuser's, so that the successor cannot get in by ending them.
        let client = connect(&site.database.url()).await;
        let work = format!("{} SELECT pg_sleep({pause})", present(&a));
        assert_eq!(outcome(&client, &work).await, OK);
        streams.push(tokio::spawn(async move {
            loop {
                let outcome = outcome(&client, &work).await;
                if outcome != OK {
                    return outcome;
                }
            }
        }));
    }
    site.enter("cert:a", 34).await;
    for stream in streams {
        assert_eq!(stream.await.unwrap(), STALE);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn one_holders_transactions_do_not_block_each_other() {
    let site = Site::new(CERTS).await;
    site.fence.guard("certs", "certs").await.unwrap();
    let holder = site.enter("certs", 1).await;
    let mut open = Vec::new();
    for (domain, level) in [("a", "READ COMMITTED"), ("b", "REPEATABLE READ")] {
        let client = site.client_of(&[&holder]).await;
        let work = format!(
            "BEGIN ISOLATION LEVEL {level}; SET lock_timeout = '20s';
             UPDATE certs SET cert = 'x' WHERE domain = '{domain}'"
        );
        assert_eq!(outcome(&client, &work).await, OK);
        open.push(client);
    }
    for client in open {
        assert_eq!(outcome(&client, "COMMIT").await, OK);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_roles_defaults_do_not_change_entering() {
    let site = Site::new(CERTS).await;
    for default in [
        "default_transaction_isolation = serializable",
        "standard_conforming_strings = off",
        "search_path = public, pg_catalog",
    ] {
        let role = site.owner.name();
        site.database
            .sql(&format!("ALTER ROLE {role} SET {default}"));
    }
    site.database.sql(
        "CREATE FUNCTION encode(bytea, text) RETURNS text LANGUAGE sql AS 'SELECT (1/0)::text'",
    );
    let holder = grant("a\\_:a", 1);
    assert_eq!(site.run(&[], &enter(&holder)).await, INVALID);
    let fence = PostgresFence::connect(&site.owner.url()).await.unwrap();
    fence.guard("certs", "a\\_:{domain}").await.unwrap();
    fence.enter(&holder).await.unwrap();
    assert_eq!(site.run(&[&holder], RENEW).await, OK);
    assert_eq!(fence.marks().await.unwrap()[0].lock(), holder.lock());
}
