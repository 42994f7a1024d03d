//! The SQLite file, and a dump of the Postgres store.

use std::fs;
use std::path::Path;

use fencepost::Store;
use rusqlite::Connection;
use testkit::{Database, Postgres};

use crate::fixtures::{assert_latest_schema_is_todays, recorded_and};
use crate::scene;

async fn open_file(path: &Path) -> Store {
    Store::open(&format!("sqlite:{}", path.display()))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_sqlite_store_opens() {
    let folder = tempfile::tempdir().unwrap();
    let (live, copy) = (folder.path().join("live"), folder.path().join("copy"));
    let scene = scene::set_with_tokens(&open_file(&live).await).await;
    let original = Connection::open(&live).unwrap();
    original.execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
    // A lease with no deadline that ends too far ahead is counted from when it is next seen.
    let postpone = "UPDATE leases SET ends_at = 32503680000000; DELETE FROM deadlines";
    Connection::open(&copy)
        .unwrap()
        .execute_batch(postpone)
        .unwrap();
    let today = [fs::read(copy).unwrap(), scene.holder.clone()];

    let mut schemas = Vec::new();
    for [file, holder] in recorded_and(["sqlite.db", "sqlite.holder"], today) {
        let path = folder.path().join(schemas.len().to_string());
        fs::write(&path, file).unwrap();
        let query =
            "SELECT group_concat(sql, ';\n') FROM (SELECT sql FROM sqlite_schema ORDER BY name)";
        let restored = Connection::open(&path).unwrap();
        schemas.push(restored.query_row(query, [], |row| row.get(0)).unwrap());
        drop(restored);

        let (store, holder) = (open_file(&path).await, scene::holder(&holder));
        assert!(store.is_held(&holder).await.unwrap());
        scene::verify_with_tokens(&store, &holder).await;
    }
    assert_latest_schema_is_todays(&schemas);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_postgres_store_opens() {
    let live = Postgres::shared().database();
    let scene = scene::set_with_tokens(&Store::open(&live.url()).await.unwrap()).await;
    live.sql("UPDATE fencepost_store.leases SET ends_at = '3000-01-01 00:00 UTC'");
    let today = [dump(&live, &[]).into(), scene.holder.clone()];
    let new_schema = dump(&live, &["--schema-only"]);

    let mut schemas = Vec::new();
    for [file, holder] in recorded_and(["postgres.sql", "postgres.holder"], today) {
        let restored = restore(&file);
        schemas.push(dump(&restored, &["--schema-only"]));
        let store = Store::open(&restored.url()).await.unwrap();
        assert_eq!(dump(&restored, &["--schema-only"]), new_schema);
        let holder = scene::holder(&holder);
        assert!(store.is_held(&holder).await.unwrap());
        scene::verify_with_tokens(&store, &holder).await;
    }
    assert_latest_schema_is_todays(&schemas);
}

pub fn dump(database: &Database, options: &[&str]) -> String {
    let mut command = Postgres::command("pg_dump");
    command.arg("--no-owner").args(options).arg(database.url());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    // These lines have a random key, and older versions of psql do not know them.
    let is_portable =
        |line: &&str| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict");
    let dump = String::from_utf8(output.stdout).unwrap();
    dump.split_inclusive('\n').filter(is_portable).collect()
}

pub fn restore(dump: &[u8]) -> Database {
    let database = Postgres::shared().database();
    run_script(&database, dump);
    database
}

pub fn run_script(database: &Database, script: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, script).unwrap();
    let mut command = Postgres::command("psql");
    command
        .args(["-X", "-v", "ON_ERROR_STOP=1", "-f"])
        .arg(file.path());
    let output = command.arg(database.url()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
