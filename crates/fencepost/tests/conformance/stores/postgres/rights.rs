//! What each grant lets a role do.

use fencepost::{ErrorKind, Store};
use testkit::Postgres;

use super::PostgresSite;
use crate::support::*;

const USAGE: &str = "GRANT USAGE ON SCHEMA fencepost_store TO";
const READERS: &str =
    "describe,entries_on,list,list_items,list_records,look,read_item,read_record,take_turns";

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_is_told_the_one_grant_that_it_needs() {
    let database = Postgres::shared().database();
    let role = database.role();
    let open = async || Store::open(&role.url()).await;
    failure(
        open().await,
        ErrorKind::Denied,
        "as a role that may create it",
    );
    Store::open(&database.url()).await.unwrap();
    failure(open().await, ErrorKind::Denied, USAGE);

    database.sql(&format!("{USAGE} {}", role.name()));
    let store = open().await.unwrap();
    let _guard = hold(&store, "a", LONG).await;
    assert_eq!(store.revoke("a").await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_that_reads_all_data_changes_nothing() {
    let site = PostgresSite::new();
    let guard = open(&site).await.lock("a").acquire().await.unwrap();
    let reader = site.database.role();
    site.database
        .sql(&format!("GRANT pg_read_all_data TO {}", reader.name()));
    let store = Store::open(&reader.url()).await.unwrap();

    assert_eq!(store.list("").await.unwrap().len(), 1);
    assert!(store.job("a").await.unwrap().is_none());
    failure(store.revoke("a").await, ErrorKind::Denied, USAGE);
    failure(store.advance(guard.token()).await, ErrorKind::Denied, USAGE);
    failure(store.lock("b").acquire().await, ErrorKind::Denied, USAGE);
    assert!(store.is_held(guard.sequencer()).await.unwrap());

    // Every other function that runs with the owner's rights refuses it too.
    let outcomes = format!(
        "SET ROLE {};
         DO $$ DECLARE call text; BEGIN
             FOR call IN
                 SELECT format('SELECT %s(%s)', oid::regproc, rtrim(repeat('NULL,', pronargs), ','))
                 FROM pg_proc WHERE prosecdef AND proname <> ALL ('{{{READERS}}}')
             LOOP
                 BEGIN EXECUTE call; RAISE '% was allowed', call;
                 EXCEPTION WHEN insufficient_privilege THEN END;
             END LOOP;
         END $$",
        reader.name()
    );
    site.database.sql(&outcomes);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_view_agrees_with_list_and_needs_only_reading() {
    let site = PostgresSite::new();
    let store = open(&site).await;
    let queues = [("a", "xxs"), ("b", "ssxs"), ("c", "pppx"), ("é", "ds")];
    for (name, modes) in queues {
        for (ahead, mode) in modes.chars().enumerate() {
            let lock = store.lock(name).ttl(LONG);
            let lock = match mode {
                's' => lock.shared(),
                'p' => lock.permits(2),
                'd' => lock.lock_delay(SHORT * 30),
                _ => lock,
            };
            let (granted, is_granted) = tokio::sync::oneshot::channel();
            tokio::spawn(async move {
                let _guard = lock.acquire().await;
                granted.send(()).unwrap_or_default();
                std::future::pending::<()>().await;
            });
            if ahead == 0 {
                soon(is_granted).await.unwrap();
            }
            until_listed(&store, name, ahead + 1).await;
        }
    }
    store.revoke("é").await.unwrap();

    let reader = site.database.role();
    let shown = site.database.sql(&format!(
        "CREATE VIEW shown AS TABLE fencepost_store.locks; GRANT SELECT ON shown TO {0};
         SET ROLE {0}; SELECT lock, state, token FROM shown ORDER BY token",
        reader.name()
    ));
    let row = |one: &fencepost::Contender| {
        let state = format!("{:?}", one.state()).to_lowercase();
        format!("{}|{state}|{}", one.lock(), one.token().unwrap())
    };
    let listed = Vec::from_iter(store.list("").await.unwrap().iter().map(row));
    assert_eq!(shown, listed.join("\n"));
    assert!(
        shown.contains("é|delaying") && shown.contains("é|waiting"),
        "{shown}"
    );
}
