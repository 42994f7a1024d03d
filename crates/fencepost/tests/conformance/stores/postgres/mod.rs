//! The Postgres store.

mod connections;
mod handover;
mod moves;
mod rights;
mod unsynced;

use std::time::Duration;

use fencepost::once::{Outcome, Period};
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
            Step::Add => ".add".into(),
            Step::Renew => ".renew(".into(),
            Step::Remove => ".remove".into(),
        }
    }
}

conforms!(
    PostgresSite::new(),
    #[ignore = "needs Postgres"]
    [
        basics,
        cancellation,
        detached,
        holding,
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
            detached,
            holding,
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

/// Neon is imitated by one of its settings.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn neon_is_fit_without_fsync() {
    let site = PostgresSite::new();
    site.alter_role("SET neon.tenant_id = '9ef87a5bf0d92544f6fafeeb3239695c'");
    assert_eq!(site.database.sql("SHOW fsync"), "off");
    assert_eq!(site.severity("fsync").await, Severity::Ok);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_frameworks_url_opens_the_same_store() {
    let site = PostgresSite::new();
    let issuer = open(&site).await.issuer().await.unwrap();
    for scheme in ["postgresql+psycopg_async:", "jdbc:postgresql:", "postgis:"] {
        let url = site.url().replace("postgres:", scheme) + "&schema=app&pgbouncer=true";
        let store = Store::open(&url).await.unwrap();
        assert_eq!(store.issuer().await.unwrap(), issuer);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn clearing_a_job_reads_every_page_of_its_items() {
    let site = PostgresSite::new();
    let store = open(&site).await;
    // The second key moves the first to an item record.
    for key in ["first", "second"] {
        let job = store.lock("job").once(Period::key(key).unwrap());
        let Outcome::Due(attempt) = job.begin().await.unwrap() else {
            panic!("a new key is due");
        };
        attempt.succeed().await.unwrap();
    }
    let count = "SELECT count(*) FROM fencepost_store.items";
    site.database.sql(
        "INSERT INTO fencepost_store.items
         SELECT name, md5(n::text)::uuid, record FROM fencepost_store.items, generate_series(1, 2500) n",
    );
    assert_eq!(site.database.sql(count), "2501");
    assert!(store.clear_job("job").await.unwrap());
    assert_eq!(site.database.sql(count), "0");
}
