//! The MySQL and MariaDB store.

mod access;
mod failover;

use fencepost::{ErrorKind, Severity, Store};
use testkit::Proxy;
use testkit::mysql::{Database, Flavor, Mysql};

use super::documents::{marker, severity};
use crate::support::*;

const FLAVORS: [Flavor; 2] = [Flavor::Mysql, Flavor::Mariadb];

struct MysqlSite {
    database: Database,
    port: u16,
}

impl MysqlSite {
    fn new(flavor: Flavor) -> Self {
        Self::on(Mysql::shared(flavor))
    }

    fn on(server: &Mysql) -> Self {
        Self {
            database: server.database(),
            port: server.port(),
        }
    }
}

impl Site for MysqlSite {
    fn url(&self) -> String {
        self.database.url()
    }

    fn leftovers(&self) -> usize {
        let count = "SELECT count(*) FROM fencepost_documents WHERE id LIKE 'l%'";
        self.database.sql(count).parse().unwrap()
    }
}

impl RemoteSite for MysqlSite {
    fn link(&self) -> Link {
        let proxy = Proxy::to(self.port);
        Link {
            url: self.database.url_via(proxy.port()),
            proxies: vec![proxy],
        }
    }

    fn marker(&self, step: Step, lock: &str) -> Vec<u8> {
        marker(step, lock).into()
    }
}

conforms!(
    MysqlSite::new(Flavor::Mysql),
    #[ignore = "needs MySQL"]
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

mod mariadb {
    use super::*;

    cases!(tokens {#[ignore = "needs MariaDB"]} MysqlSite::new(Flavor::Mariadb));
    cases!(queue {#[ignore = "needs MariaDB"]} MysqlSite::new(Flavor::Mariadb));

    mod second_server {
        use super::*;

        conforms!(
            MysqlSite::new(Flavor::Mariadb),
            #[ignore = "needs MariaDB"]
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
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_guard_dropped_at_shutdown_is_released() {
    let site = MysqlSite::new(Flavor::Mysql);
    crate::suites::cancellation::a_guard_dropped_at_shutdown_is_released(&site).await;
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn names_compare_exactly_whatever_the_collation() {
    for flavor in FLAVORS {
        let site = MysqlSite::new(flavor);
        let collation = "ALTER DATABASE CHARACTER SET latin1 COLLATE latin1_swedish_ci";
        site.database.sql(collation);
        let store = open(&site).await;
        let mut names = [
            "job",
            "JOB",
            "jöb",
            "job ",
            "😀",
            "😁",
            "'; DROP TABLE x; -- \\",
        ];
        let mut guards = Vec::new();
        for name in names {
            guards.push(plain(&store, name, LONG).try_acquire().await.unwrap());
        }
        let listed = open(&site).await.list("").await.unwrap();
        names.sort_unstable();
        assert_eq!(Vec::from_iter(listed.iter().map(|one| one.lock())), names);
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_listing_goes_past_one_page() {
    let site = MysqlSite::new(Flavor::Mariadb);
    super::documents::all_are_listed(&site, 260).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn careless_server_defaults_change_nothing_and_doctor_names_the_unsafe_ones() {
    let flags = [
        "--autocommit=0",
        "--transaction-isolation=READ-UNCOMMITTED",
        "--sql-mode=ANSI,NO_BACKSLASH_ESCAPES",
        "--default-time-zone=-11:00",
        "--default-storage-engine=MyISAM",
        "--sync-binlog=1",
        "--skip-ssl",
    ];
    let server = Mysql::start(Flavor::Mariadb, &flags);
    let site = MysqlSite::on(&server);
    let host = format!("127.0.0.1:{}", server.port());
    let store = Store::open(&site.database.url_at(&host, "")).await.unwrap();
    let guard = hold(&store, "a", LONG).await;
    let rival = open(&site).await;
    failure(
        plain(&rival, "a", LONG).try_acquire().await,
        ErrorKind::Busy,
        "busy",
    );
    guard.release().await.unwrap();
    hold(&rival, "a", LONG).await.release().await.unwrap();

    let needs_tls = site.database.url_at(&host, "ssl-mode=REQUIRED");
    failure(
        Store::open(&needs_tls).await,
        ErrorKind::Denied,
        "offers no TLS",
    );

    site.database
        .sql("SET GLOBAL rpl_semi_sync_master_timeout = 1, rpl_semi_sync_master_enabled = ON");
    assert_eq!(severity(&store, "failover").await, Severity::Warning);
    assert_eq!(severity(&store, "fsync").await, Severity::Ok);
    assert_eq!(severity(&store, "table").await, Severity::Ok);
    site.database.sql(
        "SET GLOBAL innodb_flush_log_at_trx_commit = 2;
         ALTER TABLE fencepost_documents ENGINE = MyISAM",
    );
    assert_eq!(
        severity(&store, "fsync").await,
        Severity::UnfitForCorrectness
    );
    assert_eq!(
        severity(&store, "table").await,
        Severity::UnfitForCorrectness
    );

    server.sql("SET GLOBAL binlog_format = STATEMENT");
    failure(
        Store::open(&site.url()).await,
        ErrorKind::Unfit,
        "binlog_format",
    );
}
