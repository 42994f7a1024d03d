//! Naming tables, columns and their locks.

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;

use crate::postgres::support::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn odd_names_stay_names() {
    let table = r#""my.schema"."t'; DROP TABLE x; --""$$%s\""#;
    let site = Site::new(&format!(
        r#"CREATE SCHEMA "my.schema"; CREATE TABLE {table} ("a}}""%I" text, "Sel ect" int)"#
    ))
    .await;
    let template = r#"{{'%s_\$$}}{"a}""%I"}/{Sel ect}"#;
    site.fence.guard(table, template).await.unwrap();
    let holder = site.enter(r"{'%s_\$$}%',é/7", 1).await;
    let insert = |n| format!("INSERT INTO {table} VALUES ('%'',é', {n})");
    assert_eq!(site.run(&[&holder], &insert("7")).await, OK);
    assert_eq!(site.run(&[&holder], &insert("8")).await, REFUSED);
    assert_eq!(
        site.database.sql("SELECT template FROM fencepost.guards"),
        template
    );
    site.fence.unguard(table).await.unwrap();
    assert_eq!(site.run(&[], &insert("8")).await, OK);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_null_key_is_not_an_empty_one() {
    let site = Site::new("CREATE TABLE t (k text)").await;
    site.fence.guard("t", "t:{k}").await.unwrap();
    let holder = site.enter("t:", 1).await;
    assert_eq!(site.run(&[&holder], "INSERT INTO t VALUES ('')").await, OK);
    for write in ["INSERT INTO t VALUES (NULL)", "UPDATE t SET k = NULL"] {
        assert_eq!(site.run(&[&holder], write).await, REFUSED);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_table_is_read_as_sql_and_then_as_spelt() {
    let site = Site::new(
        r#"CREATE TABLE certs (k int); CREATE TABLE "Certs" (k int); CREATE TABLE "My Keys" (k int)"#,
    )
    .await;
    for (given, found) in [
        ("Certs", "certs"),
        ("\"Certs\"", "\"Certs\""),
        ("My Keys", "\"My Keys\""),
        ("public.My Keys", "\"My Keys\""),
    ] {
        site.fence.guard(given, "{K}").await.unwrap();
        assert_eq!(
            site.database.sql("SELECT guarded FROM fencepost.guards"),
            found
        );
        site.fence.unguard(given).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn keys_of_several_types_name_one_lock() {
    let site = Site::new(
        "CREATE TYPE tier AS ENUM ('gold'); CREATE DOMAIN code AS char(4);
         CREATE TABLE t (tier tier, code code, id bigint, at inet)",
    )
    .await;
    site.fence
        .guard("t", "{tier}/{code}/{id}/{at}")
        .await
        .unwrap();
    let holder = site.enter("gold/ab/-5/10.0.0.1", 1).await;
    let write = "INSERT INTO t VALUES ('gold', 'ab', -5, '10.0.0.1'); DELETE FROM t";
    assert_eq!(site.run(&[&holder], write).await, OK);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_bad_table_or_template_is_named_and_changes_nothing() {
    let site = Site::new(
        "CREATE TABLE t (k text, day date, at timestamptz, x float8); CREATE VIEW v AS TABLE t",
    )
    .await;
    for (table, template, cause) in [
        ("missing", "a", "no table missing"),
        ("", "a", "no table"),
        ("a.b.c.d \"", "a", "no table"),
        ("t\0", "a", "NUL"),
        ("v", "a", "not a table"),
        ("t", "", "cannot make a lock name"),
        ("t", "a\n{k}", "cannot make a lock name"),
        ("t", &"a".repeat(513), "cannot make a lock name"),
        ("t", "{k", "unmatched {"),
        ("t", "k}", "unmatched }"),
        ("t", "{}", "no column"),
        ("t", "{ctid}", "no column"),
        ("t", "{day}", "has type date"),
        ("t", "{at}", "has type timestamp"),
        ("t", "{x}", "has type double"),
    ] {
        let error = site.fence.guard(table, template).await.unwrap_err();
        assert_error(&error, ErrorKind::InvalidInput, cause);
    }
    assert_eq!(site.database.sql("TABLE fencepost.guards"), "");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_table_is_found_in_the_schema_that_the_url_names() {
    let tables = "CREATE TABLE t (k int); CREATE SCHEMA app; CREATE TABLE app.t (k int)";
    let site = Site::new(tables).await;
    let guarded = || site.database.sql("SELECT guarded FROM fencepost.guards");
    for option in ["schema", "currentSchema"] {
        let url = format!("{}?{option}=app", site.owner.url());
        let fence = PostgresFence::connect(&url).await.unwrap();
        fence.guard("t", "t").await.unwrap();
        assert_eq!(guarded(), "app.t");
        fence.unguard("t").await.unwrap();
        assert_eq!(guarded(), "");
    }
}
