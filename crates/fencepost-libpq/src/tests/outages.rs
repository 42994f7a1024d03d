//! Which refusals are worth another try.

use testkit::Postgres;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::ErrorKind::{Denied, InvalidInput, Unfit, Unreachable};
use super::{Account, assert_says};

/// Imitates a pooler that answers one startup message with an error, and returns its URL.
async fn refusing(severity: &str, code: &str, message: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "postgres://{}?sslmode=disable",
        listener.local_addr().unwrap()
    );
    let fields = format!("S{severity}\0C{code}\0M{message}\0\0");
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut startup = vec![0; client.read_u32().await.unwrap() as usize - 4];
        client.read_exact(&mut startup).await.unwrap();
        let length = (fields.len() as u32 + 4).to_be_bytes();
        client
            .write_all(&[b"E", &length[..], fields.as_bytes()].concat())
            .await
            .unwrap();
    });
    url
}

#[tokio::test]
async fn a_poolers_refusal_is_retried_unless_it_is_about_the_url() {
    for (severity, code, message, kind) in [
        (
            "FATAL",
            "XX000",
            "Max client connections reached",
            Unreachable,
        ),
        (
            "FATAL",
            "XX000",
            "{:shutdown, :db_termination}",
            Unreachable,
        ),
        (
            "ERROR",
            "XX000",
            "Couldn't connect to compute node",
            Unreachable,
        ),
        (
            "FATAL",
            "58000",
            "could not get connection from the pool",
            Unreachable,
        ),
        (
            "FATAL",
            "08P01",
            "no more connections allowed (max_client_conn)",
            Unreachable,
        ),
        ("FATAL", "08P01", "query_wait_timeout", Unreachable),
        (
            "FATAL",
            "57P03",
            "the database system is starting up",
            Unreachable,
        ),
        (
            "FATAL",
            "57P03",
            "the database system is shutting down",
            Unreachable,
        ),
        ("FATAL", "XX000", "Tenant or user not found", Denied),
        (
            "ERROR",
            "XX000",
            "password authentication failed for user 'me'",
            Denied,
        ),
        (
            "FATAL",
            "08P01",
            "cached error: database \"me\" does not exist",
            InvalidInput,
        ),
    ] {
        let url = refusing(severity, code, message).await;
        let error = Account::new().connect(&url).await.unwrap_err();
        assert_says(&error, kind, message);
        let is_full = ["connections", "the pool", "query_wait"]
            .iter()
            .any(|word| message.contains(word));
        assert_eq!(error.is_server_full(), is_full, "{message}");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_database_that_is_full_or_closed_is_retried_and_a_servers_bug_is_not() {
    let (account, database) = (Account::new(), Postgres::shared().database());
    let (url, name) = (database.role().url(), database.name());
    let target = account.parse(&url).unwrap();
    let connection = target.connect().await.unwrap();
    let bug = connection
        .client
        .batch_execute("DO $$ BEGIN RAISE internal_error; END $$");
    assert_says(
        &target.explain(&bug.await.unwrap_err()),
        Unfit,
        "internal_error",
    );

    let other = Postgres::shared().database();
    for (change, phrase) in [
        ("CONNECTION LIMIT 0", "too many connections"),
        ("ALLOW_CONNECTIONS false", "not currently accepting"),
    ] {
        other.sql(&format!("ALTER DATABASE {name} {change}"));
        account.fails(&url, Unreachable, phrase).await;
    }
}
