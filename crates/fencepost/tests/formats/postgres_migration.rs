//! Migrating a Postgres store of the first version, while its roles and clients go on using it.

use std::future::poll_fn;
use std::time::Duration;

use fencepost::once::{JobState, Outcome, Period};
use fencepost::{ErrorKind, Result, Severity, Store};
use testkit::{Database, Postgres, Role};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_postgres::{AsyncMessage, NoTls};

use crate::sql::run_script;

/// The store of the fixture, with an owner that is no superuser, and a role with `USAGE` alone.
fn first_version() -> (Database, Role, Role) {
    let database = Postgres::shared().database();
    let (owner, app) = (database.role(), database.role());
    let fixture = include_str!("fixtures/1/postgres.sql");
    let (name, role) = (database.name(), owner.name());
    let setup = format!("GRANT CREATE ON DATABASE {name} TO {role}; SET ROLE {role};\n{fixture}");
    run_script(&database, setup.as_bytes());
    database.sql(&format!(
        "GRANT USAGE ON SCHEMA fencepost_store TO {}",
        app.name()
    ));
    (database, owner, app)
}

fn version(database: &Database) -> String {
    database.sql("SELECT coalesce(fencepost_store.describe()->>'version', '1')")
}

async fn run_job(store: &Store) -> Result<()> {
    match store.lock("job").once(Period::key("k")?).begin().await? {
        Outcome::Due(attempt) => attempt.succeed().await.map(drop),
        Outcome::Settled(settled) => panic!("{settled:?}"),
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_that_may_not_migrate_reads_and_locks_and_is_told_who_may() {
    let (database, owner, app) = first_version();
    let store = Store::open(&app.url()).await.unwrap();
    assert_eq!(store.list("").await.unwrap().len(), 3);
    assert_eq!(
        store.job("report").await.unwrap().unwrap().state(),
        JobState::Done
    );
    store
        .lock("a")
        .acquire()
        .await
        .unwrap()
        .release()
        .await
        .unwrap();
    let findings = store.examine().await.unwrap();
    let schema = findings.iter().find(|finding| finding.check() == "schema");
    assert_eq!(schema.unwrap().severity(), Severity::Warning);

    let error = run_job(&store).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    let advice = format!(
        "as role {}, which owns it, run `fencepost run",
        owner.name()
    );
    assert!(error.to_string().contains(&advice), "{error}");
    let with_value = store.lock("a").value("v").acquire().await.map(drop);
    let detached = store.lock("a").acquire_detached(None).await.map(drop);
    for refused in [with_value, detached] {
        let error = refused.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
        assert!(error.to_string().contains(&advice), "{error}");
    }
    store.flush().await;
    assert_eq!(store.list("").await.unwrap().len(), 3);
    assert_eq!(version(&database), "1");

    Store::open(&owner.url()).await.unwrap();
    assert_eq!(version(&database), "2");
    run_job(&store).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_superusers_migration_keeps_the_owner_and_the_writers_and_shuts_out_readers() {
    let (database, owner, app) = first_version();
    let reader = database.role();
    database.sql(&format!("GRANT pg_read_all_data TO {}", reader.name()));
    Store::open(&database.url()).await.unwrap();

    let owners = "SELECT relowner::regrole FROM pg_class WHERE relnamespace = 'fencepost_store'::regnamespace
        UNION SELECT proowner::regrole FROM pg_proc WHERE pronamespace = 'fencepost_store'::regnamespace";
    assert_eq!(database.sql(owners), owner.name());
    let reader = Store::open(&reader.url()).await.unwrap();
    assert_eq!(
        reader.revoke("pool").await.unwrap_err().kind(),
        ErrorKind::Denied
    );
    let app = Store::open(&app.url()).await.unwrap();
    run_job(&app).await.unwrap();
    assert_eq!(app.revoke("pool").await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn reading_migrates_nothing() {
    let (database, owner, _) = first_version();
    let store = Store::open_existing(&owner.url()).await.unwrap();
    assert_eq!(store.list("").await.unwrap().len(), 3);
    assert!(store.job("report").await.unwrap().is_some());
    store.issuer().await.unwrap();
    store.examine().await.unwrap();
    assert_eq!(version(&database), "1");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_long_reader_puts_the_migration_off_and_locks_go_on() {
    let (database, owner, _) = first_version();
    let database = std::sync::Arc::new(database);
    let reader = database.clone();
    let reading = std::thread::spawn(move || {
        reader.sql(
            "DO $$ BEGIN
                 WHILE NOT EXISTS (SELECT FROM fencepost_store.entries WHERE name = 'a') LOOP
                     PERFORM pg_sleep(0.05);
                 END LOOP;
             END $$",
        )
    });
    let sleepers = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event = 'PgSleep'";
    testkit::eventually("the reader has begun", || async {
        database.sql(sleepers) == "1"
    })
    .await;

    let store = Store::open(&owner.url()).await.unwrap();
    assert_eq!(version(&database), "1");
    let _ends_the_reader = store.lock("a").acquire().await.unwrap();
    reading.join().unwrap();
    run_job(&store).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn hosts_that_race_to_create_or_migrate_all_succeed() {
    for database in [Postgres::shared().database(), first_version().0] {
        let mut hosts = JoinSet::new();
        for url in vec![database.url(); 8] {
            hosts.spawn(async move { Store::open(&url).await?.issuer().await });
        }
        let issuers: Result<Vec<_>> = hosts.join_all().await.into_iter().collect();
        let issuers = issuers.unwrap();
        assert!(issuers.iter().all(|issuer| *issuer == issuers[0]));
        assert_eq!(version(&database), "2");
    }
}

/// These are the calls that a client of the first version makes.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_older_client_shares_the_migrated_store() {
    let (database, owner, app) = first_version();
    let store = Store::open(&owner.url()).await.unwrap();
    let old = |call: &str| {
        database.sql(&format!(
            "SET ROLE {}; SELECT fencepost_store.{call}",
            app.name()
        ))
    };
    let (lease, id) = ("1".repeat(32), "2".repeat(32));
    let add = format!("add('{{a}}', '{{{id}}}', '{lease}', 'x', 'host', 1, true)");
    assert_eq!(old("describe()->'format'"), "1");
    assert_eq!(old(&format!("open_lease('{lease}', 600000)")), "true");

    let guard = store.lock("a").acquire().await.unwrap();
    assert!(old(&add).contains("occupied"));
    guard.release().await.unwrap();
    let lock = store.lock("a").value("pipeline 7");
    let detached = lock.acquire_detached(None).await.unwrap();
    assert!(old(&add).contains("occupied"));
    store.release(&detached).await.unwrap();
    assert!(!old(&add).contains("occupied"));
    let busy = store.lock("a").try_acquire().await.unwrap_err();
    assert_eq!(busy.kind(), ErrorKind::Busy);
    assert_eq!(
        old(&format!("write_record('a', '{id}', NULL, 'x')")),
        r#""done""#
    );
    assert_eq!(old(&format!("renew('{lease}')")), "true");
    assert!(old(&format!("remove('{{a}}', '{{{id}}}')")).contains("2222"));
    assert!(store.lock("a").try_acquire().await.unwrap().is_held());
}

/// A client of the first version ignores a notification that is more than the waiter's id.
#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_older_waiter_is_woken_as_it_expects() {
    let (database, owner, _) = first_version();
    let store = Store::open(&owner.url()).await.unwrap();
    let guard = store.lock("a").acquire().await.unwrap();
    let (client, mut connection) = tokio_postgres::connect(&database.url(), NoTls)
        .await
        .unwrap();
    let notification = tokio::spawn(poll_fn(move |context| connection.poll_message(context)));
    let id = "1".repeat(32);
    let wait = format!(
        "SET search_path = fencepost_store; LISTEN fencepost_{id};
         SELECT open_lease('{id}', 600000), set_doorbell('{id}', '{id}'),
             add('{{a}}', '{{{id}}}', '{id}', 'x', 'host', 1, false)"
    );
    client.batch_execute(&wait).await.unwrap();
    guard.release().await.unwrap();
    match timeout(Duration::from_secs(60), notification).await {
        Ok(Ok(Some(Ok(AsyncMessage::Notification(woken))))) => assert_eq!(woken.payload(), id),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn locks_go_on_when_a_backup_of_the_first_version_is_restored() {
    let database = Postgres::shared().database();
    let store = Store::open(&database.url()).await.unwrap();
    database.sql("DROP SCHEMA fencepost_store CASCADE");
    run_script(&database, include_bytes!("fixtures/1/postgres.sql"));
    let guard = store.lock("a").acquire().await.unwrap();
    guard.release().await.unwrap();
    assert_eq!(version(&database), "1");
}
