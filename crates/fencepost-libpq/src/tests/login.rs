use testkit::{PgBouncer, Postgres, Proxy, eventually};

use super::ErrorKind::{Denied, InvalidInput, Unfit, Unreachable};
use super::{Account, assert_says, chmod, value};

#[tokio::test]
#[ignore = "needs Postgres"]
async fn variables_fill_in_an_empty_url() {
    let database = Postgres::shared().database();
    let role = database.role();
    let account = Account::new()
        .with("PGHOST", "127.0.0.1")
        .with("PGPORT", Postgres::shared().port())
        .with("PGDATABASE", database.name())
        .with("PGUSER", role.name())
        .with("PGPASSWORD", Postgres::PASSWORD)
        .with("PGOPTIONS", r"-c my.note=a\ b -c fencepost.sequencer=fp1");
    let session = "concat_ws('|', user, current_database(), current_setting('application_name'),
                   current_setting('my.note'), current_setting('fencepost.sequencer', true))";
    let expected = format!("{}|{}|fencepost|a b", role.name(), database.name());
    assert_eq!(account.ask("postgres://", session).await, expected);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_password_file_is_read_for_each_connection_unless_others_can_read_it() {
    let (account, port) = (Account::new(), Postgres::shared().port());
    let target = account
        .parse(&format!("postgres://postgres@127.0.0.1:{port}"))
        .unwrap();
    assert_says(
        &target.connect().await.unwrap_err(),
        Denied,
        "wants a password",
    );

    let lines = format!(
        "*:1:*:*:wrong\n127.0.0.1:{port}:*:postgres:{}",
        Postgres::PASSWORD
    );
    let file = account.write(".pgpass", lines);
    assert_eq!(
        value(&target.connect().await.unwrap(), "user").await,
        "postgres"
    );
    let wrong = format!("postgres://postgres:wrong@127.0.0.1:{port}");
    account
        .fails(&wrong, Denied, "password authentication failed")
        .await;

    chmod(&file, 0o640);
    assert_says(&target.connect().await.unwrap_err(), Denied, "chmod 600");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_unix_socket_works_in_both_spellings_and_needs_no_tls() {
    let (port, folder) = (
        Postgres::shared().port(),
        Postgres::shared().socket_folder(),
    );
    let folder = folder.to_str().unwrap();
    for url in [
        format!("postgres://postgres@?host={folder}&port={port}&sslmode=verify-full"),
        format!("postgres://postgres@{}:{port}", folder.replace('/', "%2F")),
    ] {
        assert_eq!(
            Account::new().ask(&url, "inet_client_addr() IS NULL").await,
            "true"
        );
    }
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn a_wrong_password_is_denied_even_through_pgbouncer() {
    let database = Postgres::shared().database();
    let role = database.role();
    for url in [role.url(), role.url_via(PgBouncer::shared().port())] {
        let account = Account::new().with("PGOPTIONS", " -c fencepost.sequencer=fp1");
        assert_eq!(account.ask(&url, "user").await, role.name());
        account
            .fails(
                &url.replace("open-", "shut-"),
                Denied,
                "authentication failed",
            )
            .await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn an_unknown_database_and_options_that_pgbouncer_rejects_are_invalid_input() {
    let database = Postgres::shared().database();
    Account::new()
        .fails(&(database.url() + "x"), InvalidInput, "does not exist")
        .await;
    let account = Account::new().with("PGOPTIONS", "-c my.note=a");
    account
        .fails(
            &database.url_via(PgBouncer::shared().port()),
            InvalidInput,
            "PGOPTIONS",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_failed_request_says_whether_to_try_again() {
    let database = Postgres::shared().database();
    let target = Account::new().parse(&database.role().url()).unwrap();
    let raise = |code| format!("DO $$ BEGIN RAISE {code}; END $$");
    for (sql, kind) in [
        ("TABLE pg_authid".into(), Denied),
        ("BEGIN READ ONLY; CREATE TABLE t ()".into(), Unfit),
        (
            "SET statement_timeout = 50; SELECT pg_sleep(600)".into(),
            Unreachable,
        ),
        (
            "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(600)".into(),
            Unreachable,
        ),
        (raise("deadlock_detected"), Unreachable),
        (raise("disk_full"), fencepost_core::ErrorKind::Io),
    ] {
        let connection = target.connect().await.unwrap();
        let error = connection.client.batch_execute(&sql).await.unwrap_err();
        assert_says(&target.explain(&error), kind, database.name());
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn notifications_arrive_until_the_connection_ends() {
    let database = Postgres::shared().database();
    let proxy = Proxy::to(Postgres::shared().port());
    let mut connection = Account::new()
        .connect(&database.url_via(proxy.port()))
        .await
        .unwrap();
    connection
        .client
        .batch_execute("LISTEN news")
        .await
        .unwrap();
    database.sql("NOTIFY news, 'released'");
    assert_eq!(
        connection.notifications.recv().await.unwrap().payload(),
        "released"
    );
    proxy.cut();
    assert!(connection.notifications.recv().await.is_none());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn dropping_a_connection_closes_it_with_a_request_unanswered() {
    let proxy = Proxy::to(Postgres::shared().port());
    let url = Postgres::shared().database().url_via(proxy.port());
    let connection = Account::new().connect(&url).await.unwrap();
    proxy.swallow_reply_to("SELECT");
    tokio::select! {
        reply = connection.client.batch_execute("SELECT") => panic!("{reply:?}"),
        () = eventually("the reply is lost", || async { proxy.faults_fired() == 1 }) => {}
    }
    assert_eq!(proxy.connections(), 1);
    drop(connection);
    eventually("the socket closes", || async { proxy.connections() == 0 }).await;
}

/// Runs itself again, since a process with threads cannot safely change its own variables.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_real_variables_and_home_folder_are_read() {
    if std::env::var("PGAPPNAME").as_deref() == Ok("second run") {
        let target = super::Target::parse("postgres://").unwrap();
        let connection = target.connect().await.unwrap();
        println!("logged in as {}", value(&connection, "user").await);
        return;
    }
    let (account, role) = (Account::new(), Postgres::shared().database().role());
    account.write(".pgpass", format!("*:*:*:*:{}", Postgres::PASSWORD));
    let port = Postgres::shared().port();
    account.write(
        ".pg_service.conf",
        format!("[s]\nhost=127.0.0.1\nport={port}\ndbname=postgres"),
    );
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again
        .args([
            std::thread::current().name().unwrap(),
            "--ignored",
            "--nocapture",
        ])
        .env_clear()
        .env("HOME", account.home.path())
        .envs([
            ("PGAPPNAME", "second run"),
            ("PGSERVICE", "s"),
            ("PGUSER", role.name()),
        ]);
    let printed = testkit::process::output(&mut again);
    assert!(
        printed.contains(&format!("logged in as {}", role.name())),
        "{printed}"
    );
}
