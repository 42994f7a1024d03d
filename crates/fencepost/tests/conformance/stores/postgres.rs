//! The Postgres store.

use std::time::Duration;

use fencepost::{ErrorKind, Severity, Store};
use testkit::{Database, PgBouncer, Postgres, Proxy, Role};

use crate::suites;
use crate::support::*;

struct PostgresSite {
    database: Database,
    /// Owns the database, and is no superuser.
    role: Role,
    port: u16,
}

impl PostgresSite {
    fn new() -> Self {
        Self::on(Postgres::shared())
    }

    fn on(server: &Postgres) -> Self {
        let database = server.database();
        let role = database.role();
        database.sql(&format!(
            "ALTER DATABASE {} OWNER TO {}",
            database.name(),
            role.name()
        ));
        Self {
            database,
            role,
            port: server.port(),
        }
    }

    /// With defaults under which careless SQL would miss an entry or lose a commit.
    fn behind_pgbouncer() -> Self {
        let site = Self::new();
        site.alter_role("SET default_transaction_isolation = 'repeatable read'");
        site.alter_role("SET synchronous_commit = off");
        site.alter_role("SET standard_conforming_strings = off");
        Self {
            port: PgBouncer::shared().port(),
            ..site
        }
    }

    fn alter_role(&self, how: &str) {
        self.database
            .sql(&format!("ALTER ROLE {} {how}", self.role.name()));
    }

    async fn severity(&self, check: &str) -> Severity {
        let findings = open(self).await.examine().await.unwrap();
        findings
            .iter()
            .find(|finding| finding.check() == check)
            .unwrap()
            .severity()
    }
}

impl Site for PostgresSite {
    fn url(&self) -> String {
        self.role.url_via(self.port)
    }

    fn leftovers(&self) -> usize {
        let count = "SELECT (SELECT count(*) FROM fencepost_store.entries)
                          + (SELECT count(*) FROM fencepost_store.leases)";
        self.database.sql(count).trim().parse().unwrap()
    }
}

impl RemoteSite for PostgresSite {
    fn link(&self) -> Link {
        let proxy = Proxy::to(self.port);
        Link {
            url: self.role.url_via(proxy.port()),
            proxies: vec![proxy],
        }
    }

    fn marker(&self, step: Step, _: &str) -> Vec<u8> {
        match step {
            Step::Add => ".add(".into(),
            Step::Renew => ".renew(".into(),
            Step::Remove => ".remove(".into(),
        }
    }
}

conforms!(
    PostgresSite::new(),
    #[ignore = "needs Postgres"]
    [
        basics,
        cancellation,
        once,
        tokens,
        queue,
        modes,
        faults,
        revival,
        scale
    ]
);

mod pgbouncer {
    use super::*;

    conforms!(
        PostgresSite::behind_pgbouncer(),
        #[ignore = "needs Postgres and PgBouncer"]
        [
            basics,
            cancellation,
            once,
            tokens,
            queue,
            modes,
            faults,
            revival
        ]
    );
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_guard_dropped_at_shutdown_is_released() {
    suites::cancellation::a_guard_dropped_at_shutdown_is_released(&PostgresSite::new()).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn many_holders_and_waiters_get_by_on_two_connections_or_one() {
    let limited = |connections: u32| {
        move || {
            let site = PostgresSite::new();
            site.alter_role(&format!("CONNECTION LIMIT {connections}"));
            site
        }
    };
    let (two, one) = (limited(2), limited(1));
    tokio::join!(
        suites::basics::holders_stay_renewed_among_many_waiters(&two),
        suites::basics::holders_stay_renewed_among_many_waiters(&one),
    );
}

/// A deadlock is retried, so only the server's log shows it.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn batches_take_their_turns_in_one_order() {
    let server = Postgres::start();
    let site = || PostgresSite::on(&server);
    suites::basics::batches_that_overlap_neither_deadlock_nor_mix_holders(&site).await;
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_that_cannot_create_tables_is_told_the_one_grant_that_it_needs() {
    let database = Postgres::shared().database();
    let role = database.role();
    database.sql(&format!(
        "REVOKE CREATE ON DATABASE {} FROM {}",
        database.name(),
        role.name()
    ));
    failure(
        Store::open(&role.url()).await,
        ErrorKind::Denied,
        "as a role that may create it",
    );
    Store::open(&database.url()).await.unwrap();
    let grant = "GRANT USAGE ON SCHEMA fencepost_store TO";
    failure(Store::open(&role.url()).await, ErrorKind::Denied, grant);

    database.sql(&format!("{grant} {}", role.name()));
    let store = Store::open(&role.url()).await.unwrap();
    let guard = hold(&store, "a", SHORT * 2).await;
    guard
        .while_held(tokio::time::sleep(SHORT * 2))
        .await
        .unwrap();
    assert_eq!(store.revoke("a").await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn names_survive_a_database_that_is_not_utf8() {
    let site = || {
        let site = PostgresSite::new();
        let latin1 = "UPDATE pg_database SET encoding = pg_char_to_encoding('LATIN1'), datcollate = 'C', datctype = 'C'";
        site.database
            .sql(&format!("{latin1} WHERE datname = current_database()"));
        site
    };
    suites::basics::names_that_look_alike_are_independent(&site).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_newer_format_is_refused() {
    let site = PostgresSite::new();
    open(&site).await;
    site.database
        .sql("UPDATE fencepost_store.store SET format = 2");
    failure(Store::open(&site.url()).await, ErrorKind::Unfit, "upgrade");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_last_token_is_exact_and_then_refused() {
    let site = PostgresSite::new();
    let lock = open(&site).await.lock("a");
    site.database
        .sql("UPDATE fencepost_store.store SET token_offset = 9223372036854775806");
    assert_eq!(lock.acquire().await.unwrap().token().get(), i64::MAX);
    failure(lock.acquire().await, ErrorKind::Unfit, "no tokens left");
}

/// Moving the stored times is what a jump of the clock the other way comes to.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn jumps_of_the_clock_are_noticed_and_do_not_prolong_a_dead_holder() {
    let site = PostgresSite::new();
    let shift = |by| {
        site.database.sql(&format!(
            "UPDATE fencepost_store.leases SET ends_at = ends_at + '{by}'"
        ))
    };
    let (store, client) = (open(&site).await, Client::start(site.url()).await);
    let old = store.lock("a").ttl(SHORT * 2).acquire().await.unwrap();
    shift("-1 hour");
    let new = client
        .store
        .lock("a")
        .ttl(SHORT * 2)
        .try_acquire()
        .await
        .unwrap();
    assert!(new.token() > old.token());
    assert!(soon(old.lost()).await.to_string().contains("clock jumped"));

    let _dead = client.pause().await;
    shift("1 hour");
    assert!(hold(&store, "a", SHORT * 2).await.is_held());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_crash_keeps_the_lock_and_a_freeze_loses_it_in_time() {
    let server = Postgres::start_with("wal_writer_delay = 10s");
    let site = PostgresSite::on(&server);
    site.alter_role("SET synchronous_commit = off");
    site.database
        .sql("ALTER SYSTEM SET wal_writer_delay = '10s'");
    assert_eq!(site.severity("fsync").await, Severity::Ok);
    let store = open(&site).await;
    let guard = store.lock("a").ttl(LONG).acquire().await.unwrap();
    server.crash();
    server.restart();
    assert!(
        store.is_held(guard.sequencer()).await.unwrap(),
        "a token was handed out before it was on disk"
    );
    let before = guard.token();
    guard.release().await.unwrap();

    let guard = store.lock("a").ttl(SHORT).acquire().await.unwrap();
    assert!(guard.token() > before);
    server.freeze();
    let lost = tokio::time::timeout(Duration::from_secs(60), guard.lost()).await;
    server.thaw();
    assert!(lost.unwrap().to_string().contains("did not answer"));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn unsafe_settings_are_found() {
    let site = PostgresSite::new();
    assert_eq!(site.severity("fsync").await, Severity::UnfitForCorrectness);
    site.alter_role("SET synchronous_commit = off");
    assert_eq!(site.severity("synchronous-commit").await, Severity::Warning);
    assert_eq!(site.severity("writable").await, Severity::Ok);
    site.alter_role("SET default_transaction_read_only = on");
    assert_eq!(site.severity("writable").await, Severity::Unfit);
    failure(
        open(&site).await.lock("a").acquire().await,
        ErrorKind::Unfit,
        "read-only",
    );
}
