//! The rule at each isolation level.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;
use tokio_postgres::{Client, IsolationLevel};

use crate::postgres::support::*;

const LEVELS: [&str; 4] = [
    "READ UNCOMMITTED",
    "READ COMMITTED",
    "REPEATABLE READ",
    "SERIALIZABLE",
];

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_successor_sees_all_that_an_open_transaction_commits() {
    let (site, mut a) = Site::certs().await;
    for level in LEVELS {
        let old = connect(&site.database.url()).await;
        let begin = format!("BEGIN ISOLATION LEVEL {level};");
        let write = format!("UPDATE certs SET cert = '{level}' WHERE domain = 'a'");
        let opening = format!("{begin} {} {write}", present(&a));
        assert_eq!(outcome(&old, &opening).await, OK);

        let new = site.client().await;
        let successor = async {
            let b = site.enter("cert:a", a.token().get() + 1).await;
            assert_eq!(outcome(&new, &format!("{begin} {}", present(&b))).await, OK);
            let read = "SELECT cert FROM certs WHERE domain = 'a'";
            let row = new.query_one(read, &[]).await.unwrap();
            assert_eq!(row.get::<_, &str>(0), level);
            assert_eq!(outcome(&new, "COMMIT").await, OK);
            b
        };
        let commit = async {
            site.until_a_backend("wait_event = 'advisory'").await;
            assert_eq!(outcome(&old, "COMMIT").await, OK);
        };
        (a, ()) = tokio::join!(successor, commit);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_old_snapshot_does_not_hide_a_successor() {
    let (site, mut a) = Site::certs().await;
    assert_eq!(site.run(&[&a], RENEW).await, OK);
    for level in LEVELS {
        let (by_setting, by_call) = (site.client_of(&[&a]).await, site.client().await);
        let read = format!("BEGIN ISOLATION LEVEL {level}; TABLE certs");
        assert_eq!(outcome(&by_setting, &read).await, OK);
        assert_eq!(outcome(&by_call, &read).await, OK);
        let b = site.enter("cert:a", a.token().get() + 1).await;
        assert_eq!(outcome(&by_setting, RENEW).await, STALE, "{level}");
        assert_eq!(outcome(&by_call, &present(&a)).await, STALE, "{level}");
        a = b;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_snapshot_from_before_entering_cannot_write() {
    let (site, _) = Site::certs().await;
    let b = grant("cert:a", 34);
    let client = site.client_of(&[&b]).await;
    let read = "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE certs";
    assert_eq!(outcome(&client, read).await, OK);
    site.fence.enter(&b).await.unwrap();
    assert_eq!(outcome(&client, RENEW).await, REFUSED);
    let read_only = "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY;".to_owned();
    assert_eq!(site.run(&[], &(read_only + &present(&b))).await, INVALID);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_rollback_to_a_savepoint_lets_go_of_the_mark() {
    let (site, a) = Site::certs().await;
    let client = site.client().await;
    let undone = format!("BEGIN; SAVEPOINT s; {} {RENEW}; ROLLBACK TO s", present(&a));
    assert_eq!(outcome(&client, &undone).await, OK);
    site.enter("cert:a", 34).await;
    assert_eq!(outcome(&client, RENEW).await, REFUSED);
}

/// Reads and writes in separate transactions, so only the fence protects the count.
async fn add_one(
    fence: &PostgresFence,
    client: &mut Client,
    token: i64,
    level: IsolationLevel,
) -> fencepost::Result<()> {
    let fenced = fence.enter(&grant("count", token)).await?;
    let row = client.query_one("TABLE counter", &[]).await.unwrap();
    let next = row.get::<_, i32>(0) + 1;
    let transaction = client.build_transaction().isolation_level(level);
    let transaction = transaction.start().await.unwrap();
    fenced.present(&transaction).await?;
    let write = "UPDATE counter SET n = $1";
    transaction.execute(write, &[&next]).await.unwrap();
    transaction.commit().await.unwrap();
    Ok(())
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn racing_holders_lose_no_acknowledged_update() {
    let site = Site::new("CREATE TABLE counter AS SELECT 0 AS n").await;
    site.fence.guard("counter", "count").await.unwrap();
    let tokens = Arc::new(AtomicI64::new(1));
    let mut holders = Vec::new();
    for level in [
        IsolationLevel::ReadCommitted,
        IsolationLevel::RepeatableRead,
        IsolationLevel::Serializable,
    ] {
        let (fence, tokens) = (site.fence.clone(), Arc::clone(&tokens));
        let mut client = connect(&site.database.url()).await;
        holders.push(async move {
            let (mut added, mut refused) = (0, 0);
            while added < 25 {
                let token = tokens.fetch_add(1, Ordering::Relaxed);
                match add_one(&fence, &mut client, token, level).await {
                    Ok(()) => added += 1,
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Stale, "{error}");
                        refused += 1;
                        let pause = rand::random_range(0..10 + refused);
                        tokio::time::sleep(Duration::from_millis(pause)).await;
                    }
                }
            }
            refused
        });
    }
    let refused = futures_util::future::join_all(holders).await;
    assert_ne!(refused, [0; 3], "the holders never raced");
    assert_eq!(site.database.sql("TABLE counter"), "75");
}
