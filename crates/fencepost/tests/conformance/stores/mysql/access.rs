//! Logins, rights and TLS.

use fencepost::{ErrorKind, Store};
use testkit::Certificates;
use testkit::mysql::Mysql;

use super::{FLAVORS, MysqlSite};
use crate::stores::documents::{lock_once, refused};
use crate::support::*;

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn each_refusal_has_its_own_message() {
    for flavor in FLAVORS {
        let site = MysqlSite::new(flavor);
        let (url, name) = (site.url(), site.database.name());
        let wrong = url.replace(Mysql::PASSWORD, "wrong-sesame");
        refused(&wrong, ErrorKind::Denied, "rejected the credentials").await;
        let elsewhere = url.replace(&format!("/{name}?"), "/other?");
        refused(
            &elsewhere,
            ErrorKind::Denied,
            "check that the database exists",
        )
        .await;
        site.database.sql(&format!("DROP DATABASE {name}"));
        refused(&url, ErrorKind::Unfit, "create the database").await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn a_user_at_its_limit_is_throttled_and_a_waiter_waits_that_out() {
    let site = MysqlSite::new(FLAVORS[0]);
    let limit = |count: u32| {
        let name = site.database.name();
        site.database.sql(&format!(
            "ALTER USER {name} WITH MAX_USER_CONNECTIONS {count}"
        ));
    };
    limit(1);
    let _has_the_connection = open(&site).await;
    let url = site.url();
    let (opened, ()) = tokio::join!(Store::open_waiting(&url, None), async {
        refused(&url, ErrorKind::Unreachable, "throttling").await;
        limit(0);
    });
    opened.unwrap();
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_table_that_an_administrator_made_needs_only_rights_on_rows() {
    let page = include_str!("../../../../../../docs/stores/mysql.md");
    let script = page
        .split("```sql\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert!(script.starts_with(include_str!("../../../../src/store/mysql/schema.sql")));
    for flavor in FLAVORS {
        let site = MysqlSite::new(flavor);
        let (database, name) = (&site.database, site.database.name());
        database.sql(&format!(
            "REVOKE ALL ON * FROM {name}; GRANT SELECT ON * TO {name}"
        ));
        refused(
            &site.url(),
            ErrorKind::Denied,
            "have an administrator run: CREATE TABLE",
        )
        .await;

        database.sql(&format!("REVOKE SELECT ON * FROM {name}"));
        database.sql(&script.replace("TO locks", &format!("TO {name}")));
        lock_once(&site.url()).await.unwrap();

        database.sql(&format!(
            "REVOKE INSERT, UPDATE ON fencepost_documents FROM {name}"
        ));
        refused(&site.url(), ErrorKind::Denied, "needs SELECT, INSERT").await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_table_without_its_key_is_refused() {
    let schema = include_str!("../../../../src/store/mysql/schema.sql");
    for flavor in FLAVORS {
        let site = MysqlSite::new(flavor);
        site.database.sql(&schema.replace(" PRIMARY KEY", ""));
        let alter = |change| {
            site.database
                .sql(&format!("ALTER TABLE fencepost_documents ADD {change}"))
        };
        for too_weak in ["INDEX (id)", "UNIQUE (id, version)"] {
            alter(too_weak);
            refused(&site.url(), ErrorKind::Unfit, "no unique key").await;
        }
        alter("PRIMARY KEY (id)");
        lock_once(&site.url()).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn each_tls_mode_checks_what_it_says() {
    let stranger = Certificates::new(&["localhost"]);
    let other_ca = format!("ssl-ca={}", stranger.ca().display());
    for flavor in FLAVORS {
        let (server, site) = (Mysql::shared(flavor), MysqlSite::new(flavor));
        let url = |host: &str, options: &str| {
            site.database
                .url_at(&format!("{host}:{}", server.port()), options)
        };
        let require = |what: &str| {
            let name = site.database.name();
            site.database
                .sql(&format!("ALTER USER {name} REQUIRE {what}"));
        };
        let files = server.certificates();
        let ca = format!("ssl-ca={}", files.ca().display());
        require("SSL");
        refused(&site.url(), ErrorKind::Denied, "requires TLS").await;
        for (host, options) in [
            ("127.0.0.1", String::new()),
            ("127.0.0.1", "ssl-mode=required".to_owned()),
            ("127.0.0.1", format!("ssl-mode=VERIFY_CA&{ca}")),
            ("localhost", format!("sslMode=VERIFY_IDENTITY&{ca}")),
        ] {
            lock_once(&url(host, &options)).await.unwrap();
        }
        for (host, options, words) in [
            ("127.0.0.1", ca.clone(), "another host name"),
            (
                "127.0.0.1",
                format!("ssl-mode=VERIFY_CA&{other_ca}"),
                "trusted CA",
            ),
            ("localhost", other_ca.clone(), "trusted CA"),
            ("localhost", "tls=true".to_owned(), "trusted CA"),
        ] {
            refused(&url(host, &options), ErrorKind::Denied, words).await;
        }
        refused(
            &url("localhost", "ssl-ca=/missing"),
            ErrorKind::InvalidInput,
            "/missing",
        )
        .await;

        require("X509");
        refused(&url("localhost", &ca), ErrorKind::Denied, "credentials").await;
        let (cert, key) = (files.client_cert(), files.client_key());
        let identity = format!("{ca}&ssl-cert={}&ssl-key={}", cert.display(), key.display());
        lock_once(&url("localhost", &identity)).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn framework_urls_reach_the_same_store() {
    let (server, site) = (Mysql::shared(FLAVORS[0]), MysqlSite::new(FLAVORS[0]));
    let _held = hold(&open(&site).await, "a", LONG).await;
    let (name, password, port) = (site.database.name(), Mysql::PASSWORD, server.port());
    let socket = server.socket();
    for url in [
        format!("mysql+pymysql://{name}:{password}@127.0.0.1:{port}/{name}?charset=utf8mb4"),
        format!("MySQL2://{name}:{password}@127.0.0.1:{port}/{name}?pool=5"),
        format!(
            "jdbc:mysql://127.0.0.1:{port}/{name}?user={name}&password={password}&useSSL=false"
        ),
        format!(
            "mariadb://{name}:{password}@/{name}?unix_socket={}",
            socket.display()
        ),
    ] {
        let store = Store::open(&url).await.unwrap();
        assert!(!format!("{store} {store:?}").contains(password), "{store}");
        failure(
            plain(&store, "a", LONG).try_acquire().await,
            ErrorKind::Busy,
            "busy",
        );
    }
}
