//! What is particular to the fence in MySQL and MariaDB.

use std::io::Write;
use std::process::{Command, Stdio};

use fencepost::ErrorKind::{Denied, InvalidInput, Refused, Unfit, Unreachable};
use fencepost::Sequencer;
use fencepost::fence::{self, TableGuard};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use testkit::mysql::{Flavor, Mysql};

use super::{CERTS, RENEW, Site};
use crate::grants::{Grant, USUAL, fails};

const FLAVORS: [Flavor; 2] = [Flavor::Mysql, Flavor::Mariadb];

async fn guarded(flavor: Flavor) -> (Site, Sequencer) {
    let site = Site::new(Some(flavor), CERTS).await;
    site.guard(TableGuard::new("certs", "certs")).await.unwrap();
    let holder = site.enter("certs", 33).await;
    (site, holder)
}

impl Site {
    pub(crate) async fn connect(&self) -> Conn {
        let (url, _) = self.url.split_once('?').unwrap();
        Conn::from_url(format!("{url}?prefer_socket=false"))
            .await
            .unwrap()
    }

    fn client(&self, flavor: Flavor) -> Command {
        let (name, port) = (
            self.mysql.as_ref().unwrap().name(),
            Mysql::shared(flavor).port(),
        );
        let mut client = Command::new(flavor.client());
        client.env_clear().env("MYSQL_PWD", Mysql::PASSWORD);
        client.args([
            "--host=127.0.0.1",
            &format!("--port={port}"),
            &format!("--user={name}"),
            name,
        ]);
        client
    }
}

fn state<T>(outcome: mysql_async::Result<T>) -> String {
    match outcome {
        Ok(_) => "ok".to_owned(),
        Err(mysql_async::Error::Server(error)) => error.state,
        Err(_) => "closed".to_owned(),
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn an_old_snapshot_does_not_hide_a_newer_holder() {
    for flavor in FLAVORS {
        let (site, old) = guarded(flavor).await;
        let mut connection = site.connect().await;
        let begin = format!("{}; BEGIN; SELECT * FROM certs", site.presentation(&[&old]));
        connection.query_drop(begin).await.unwrap();
        site.enter("certs", 34).await;
        assert_eq!(state(connection.query_drop(RENEW).await), "ZF001");
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_holder_that_is_paused_after_a_refused_presentation_is_ended() {
    for flavor in FLAVORS {
        let (site, old) = guarded(flavor).await;
        let mut paused = site.connect().await;
        let begin = "BEGIN; SELECT * FROM certs";
        paused.query_drop(begin).await.unwrap();
        site.enter("certs", 34).await;
        let present = format!("CALL fencepost_present('{old}')");
        assert_eq!(state(paused.query_drop(present).await), "ZF001");
        let newest = site.enter("certs", 35).await;
        site.run(&[&newest], RENEW).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn two_transactions_of_one_holder_do_not_wait_for_each_other() {
    for flavor in FLAVORS {
        let (site, holder) = guarded(flavor).await;
        let mut open = site.connect().await;
        let begin = format!("{}; BEGIN; {RENEW}", site.presentation(&[&holder]));
        open.query_drop(begin).await.unwrap();
        let other = "UPDATE certs SET cert = 'other' WHERE domain = 'b'";
        site.run(&[&holder], other).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn only_connections_that_hold_the_old_mark_are_ended() {
    for flavor in FLAVORS {
        let (site, old) = guarded(flavor).await;
        let [mut idle, mut open, mut refused] = [
            site.connect().await,
            site.connect().await,
            site.connect().await,
        ];
        let present = |holder: &Sequencer| format!("CALL fencepost_present('{holder}')");
        for statement in [&present(&old), RENEW] {
            idle.query_drop(statement).await.unwrap();
        }
        // It has written nothing, and still holds the mark.
        for statement in ["BEGIN", &present(&old)] {
            open.query_drop(statement).await.unwrap();
        }
        site.enter("certs", 34).await;
        assert_ne!(state(open.query_drop("COMMIT").await), "ok");
        assert_eq!(state(idle.query_drop("SELECT 1").await), "ok");

        refused.query_drop("BEGIN").await.unwrap();
        assert_eq!(state(refused.query_drop(present(&old)).await), "ZF001");
        let newest = site.enter("certs", 35).await;
        // To enter here would commit the caller's transaction.
        assert_eq!(
            state(
                refused
                    .query_drop(format!("CALL fencepost_enter('{newest}')"))
                    .await
            ),
            "ZF003"
        );
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_user_with_few_rights_writes_and_is_told_whom_it_cannot_end() {
    for flavor in FLAVORS {
        let (site, old) = guarded(flavor).await;
        let mysql = site.mysql.as_ref().unwrap();
        let (name, password) = (mysql.name(), Mysql::PASSWORD);
        mysql.sql(&format!(
            "CREATE USER {name}_app IDENTIFIED BY '{password}';
             GRANT SELECT, INSERT, UPDATE, DELETE ON certs TO {name}_app; GRANT EXECUTE ON {name}.* TO {name}_app"
        ));
        let url = site.url.replacen(name, &format!("{name}_app"), 1);
        let (app, new) = (
            fence::open(&url).unwrap(),
            Grant {
                lock: "certs",
                ..USUAL
            }
            .with(34),
        );
        let mut open = site.connect().await;
        open.query_drop(format!("{}; BEGIN; {RENEW}", site.presentation(&[&old])))
            .await
            .unwrap();
        fails(
            app.enter(&new).await,
            Unreachable,
            &format!("connection {}", open.id()),
        );
        open.query_drop("COMMIT").await.unwrap();
        app.enter(&new).await.unwrap();
        let write = [site.presentation(&[&new]), "DELETE FROM certs".to_owned()];
        fence::plain::query(&url, &write).await.unwrap();
        fails(
            fence::plain::query(&url, &["TRUNCATE certs".into()]).await,
            Denied,
            "DROP",
        );
        fails(app.tables().unwrap().unguard("certs").await, Denied, "");
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_table_that_writes_would_get_past_is_refused() {
    for flavor in FLAVORS {
        let tables = "CREATE TABLE plain (n INT) ENGINE = MyISAM; CREATE TABLE owners (id INT PRIMARY KEY, at TIMESTAMP NULL);
            CREATE TABLE owned (owner INT, FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE)";
        let site = Site::new(Some(flavor), tables).await;
        fails(
            site.guard(TableGuard::new("plain", "x")).await,
            Unfit,
            "MyISAM",
        );
        fails(
            site.guard(TableGuard::new("owned", "x")).await,
            Unfit,
            "ON DELETE CASCADE",
        );
        fails(
            site.guard(TableGuard::new("owners", "{at}")).await,
            InvalidInput,
            "timestamp",
        );
        let guard = TableGuard::new("owned", "x").on("insert,update".parse().unwrap());
        fails(
            site.tables().guard(&guard).await,
            Denied,
            "log_bin_trust_function_creators",
        );
        site.guard(guard).await.unwrap();
        site.run(
            &[],
            "ALTER TABLE owned ADD FOREIGN KEY (owner) REFERENCES owners (id) ON UPDATE CASCADE",
        )
        .await
        .unwrap();
        assert!(site.fence.warnings().await.unwrap()[0].contains("ON UPDATE CASCADE"));
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn the_unchanged_client_installs_and_is_fenced() {
    for flavor in FLAVORS {
        let site = Site::new(Some(flavor), CERTS).await;
        let mut client = site.client(flavor).stdin(Stdio::piped()).spawn().unwrap();
        let sql = fence::install_sql(&site.url).unwrap().repeat(2);
        client
            .stdin
            .take()
            .unwrap()
            .write_all(sql.as_bytes())
            .unwrap();
        assert!(client.wait().unwrap().success());
        site.fence.probe().await.unwrap();

        site.guard(TableGuard::new("certs", "certs")).await.unwrap();
        let (old, new) = (site.enter("certs", 33).await, site.enter("certs", 34).await);
        let write = |holder: Sequencer| {
            let variables = site.fence.variables(&[holder]);
            site.client(flavor)
                .envs(variables)
                .args(["--execute", RENEW])
                .output()
                .unwrap()
        };
        assert!(String::from_utf8_lossy(&write(old).stderr).contains("token 33 is stale"));
        assert!(write(new).status.success());
        assert_eq!(site.outcome(&[], "DELETE FROM certs").await, Some(Refused));
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_function_that_swallows_the_refusal_changes_nothing() {
    for flavor in FLAVORS {
        let (site, _) = guarded(flavor).await;
        let create = format!(
            "CREATE FUNCTION careless(adds BOOLEAN) RETURNS INT DETERMINISTIC BEGIN
               DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
               {RENEW}; DELETE FROM certs WHERE domain = 'b';
               IF adds THEN INSERT INTO certs VALUES ('c', 'third'); END IF;
               RETURN 1;
             END"
        );
        site.as_administrator(site.run(&[], &create)).await.unwrap();
        site.run(&[], "DO careless(TRUE)").await.unwrap();
        site.guard(TableGuard::new("certs", "cert:{domain}"))
            .await
            .unwrap();
        site.run(&[], "DO careless(FALSE)").await.unwrap();
        let content = "SELECT group_concat(cert ORDER BY domain) FROM certs";
        assert_eq!(site.select(content).await.unwrap(), "first,second");
        assert_eq!(site.fence.warnings().await.unwrap(), [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB"]
async fn a_first_entry_works_with_safe_updates() {
    for flavor in FLAVORS {
        let site = Site::new(Some(flavor), CERTS).await;
        site.tables().install().await.unwrap();
        let enter = format!(
            "SET sql_safe_updates = 1; CALL fencepost_enter('{}')",
            USUAL.with(1)
        );
        site.run(&[], &enter).await.unwrap();
        assert_eq!(site.fence.marks().await.unwrap().len(), 1);
    }
}
