//! A `fence` column with no help from the fence's SQL, and each limit that the manual lists.

use testkit::Postgres;
use tokio_postgres::Client;

use crate::postgres::support::*;

async fn certs() -> Client {
    let client = connect(&Postgres::shared().database().url()).await;
    let table = format!("{CERTS}; ALTER TABLE certs ADD fence bigint NOT NULL DEFAULT 0");
    client.batch_execute(&table).await.unwrap();
    client
}

/// The number of rows changed.
async fn store(client: &Client, cert: &str, token: i64) -> u64 {
    let update = "UPDATE certs SET cert = $1, fence = $2 WHERE domain = 'a' AND fence < $2";
    client.execute(update, &[&cert, &token]).await.unwrap()
}

async fn read(client: &Client) -> String {
    let select = "SELECT cert FROM certs WHERE domain = 'a'";
    client.query_one(select, &[]).await.unwrap().get(0)
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_newer_holder_changes_one_row_and_the_older_none() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite:{}/locks.db", folder.path().display());
    let locks = fencepost::Store::open(&url).await.unwrap();
    let a = locks.lock("cert:a").acquire().await.unwrap();
    locks.revoke("cert:a").await.unwrap();
    let b = locks.lock("cert:a").acquire().await.unwrap();

    let client = certs().await;
    assert_eq!(store(&client, "B", b.token().get()).await, 1);
    assert_eq!(store(&client, "A", a.token().get()).await, 0);
    assert_eq!(read(&client).await, "B");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_holders_second_write_is_refused() {
    let client = certs().await;
    assert_eq!(store(&client, "once", 34).await, 1);
    assert_eq!(store(&client, "twice", 34).await, 0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_update_between_the_successors_read_and_write_is_lost() {
    let client = certs().await;
    let (seen_by_a, seen_by_b) = (read(&client).await, read(&client).await);
    assert_eq!(store(&client, &(seen_by_a + "+A"), 33).await, 1);
    assert_eq!(store(&client, &(seen_by_b + "+B"), 34).await, 1);
    assert_eq!(read(&client).await, "first+B");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn deleting_the_row_lets_a_stale_holder_in() {
    let client = certs().await;
    assert_eq!(store(&client, "B", 34).await, 1);
    let again = "DELETE FROM certs; INSERT INTO certs (domain) VALUES ('a')";
    client.batch_execute(again).await.unwrap();
    assert_eq!(store(&client, "A", 33).await, 1);
}
