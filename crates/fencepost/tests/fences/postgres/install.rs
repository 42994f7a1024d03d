//! Installing, versions, encodings and dumps.

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;
use testkit::Postgres;
use testkit::process::output;

use crate::postgres::support::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_missing_fence_is_named_and_many_hosts_can_install_it_by_guarding() {
    let database = Postgres::shared().database();
    database.sql(CERTS);
    let mut fences = Vec::new();
    for _ in 0..6 {
        fences.push(PostgresFence::connect(&database.url()).await.unwrap());
        let error = fences
            .last()
            .unwrap()
            .enter(&grant("job", 1))
            .await
            .unwrap_err();
        assert_error(&error, ErrorKind::Unfit, "fencepost fence install");
    }
    let guards = fences.iter().map(|fence| fence.guard("certs", "job"));
    for guarded in futures_util::future::join_all(guards).await {
        guarded.unwrap();
    }
    assert_eq!(
        database.sql("TABLE fencepost.guards"),
        "certs|job||insert,update,delete|f"
    );
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn psql_runs_the_script_twice_and_keeps_the_marks() {
    let database = Postgres::shared().database();
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, PostgresFence::SQL).unwrap();
    let install = || output(psql(&database.url(), None).arg("-f").arg(script.path()));
    install();
    database.sql(&enter(&grant("job", 7)));
    install();
    let marks = database.sql("SELECT lock, token FROM fencepost.marks");
    assert_eq!(marks, "job|7");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_newer_format_is_refused() {
    let site = Site::new("").await;
    site.database.sql(
        "CREATE OR REPLACE FUNCTION fencepost.version() RETURNS int LANGUAGE sql AS 'SELECT 3'",
    );
    for refused in [
        site.fence.install().await,
        site.fence.enter(&grant("job", 1)).await.map(drop),
    ] {
        assert_error(&refused.unwrap_err(), ErrorKind::Unfit, "format 3");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn names_are_exact_in_other_encodings() {
    let first = Postgres::shared().database();
    for encoding in ["latin1", "sql_ascii"] {
        let name = format!("{}_{encoding}", first.name());
        first.sql(&format!(
            "CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'"
        ));
        let url = first.url().replace(first.name(), &name);
        let (client, fence) = (
            connect(&url).await,
            PostgresFence::connect(&url).await.unwrap(),
        );
        assert_eq!(outcome(&client, CERTS).await, OK);
        fence.guard("certs", "é:{domain}").await.unwrap();
        let holder = grant("é:ü", 1);
        fence.enter(&holder).await.unwrap();
        let write = present(&holder) + "INSERT INTO certs VALUES ('ü')";
        assert_eq!(outcome(&client, &write).await, OK);

        fence.enter(&grant("鍵", 2)).await.unwrap();
        assert_eq!(outcome(&client, &enter(&grant("鍵", 1))).await, STALE);
        assert_eq!(fence.marks().await.unwrap()[1].lock(), "鍵");
        fence.forget("鍵").await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_restored_dump_keeps_marks_guards_and_pins() {
    let (site, a) = Site::certs().await;
    let b = site.enter("cert:a", 34).await;
    assert_eq!(site.run(&[&b], RENEW).await, OK);
    let dump = tempfile::NamedTempFile::new().unwrap();
    output(
        Postgres::command("pg_dump")
            .args([&site.owner.url(), "-f"])
            .arg(dump.path()),
    );
    let copy = Postgres::shared().database();
    output(psql(&copy.url(), None).arg("-f").arg(dump.path()));

    let client = connect(&copy.url()).await;
    let foreign = grant_of(2, "cert:b", 1, 1);
    assert_eq!(outcome(&client, &enter(&foreign)).await, REFUSED);
    let pinned = copy.sql("SELECT issuer FROM fencepost.guards");
    assert_eq!(pinned, b.issuer().to_string());
    assert_eq!(outcome(&client, RENEW).await, REFUSED);
    assert_eq!(outcome(&client, &(present(&a) + RENEW)).await, STALE);
    assert_eq!(outcome(&client, &(present(&b) + RENEW)).await, OK);
}
