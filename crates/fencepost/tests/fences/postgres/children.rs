//! Partitions and child tables, added before and after their parent is guarded.

use crate::postgres::support::*;

const PARTITIONED: &str = "CREATE TABLE t (k int) PARTITION BY LIST (k);
    CREATE TABLE early PARTITION OF t FOR VALUES IN (1)";
const INHERITED: &str =
    "CREATE TABLE t (k int); CREATE TABLE early () INHERITS (t); INSERT INTO early VALUES (1)";

async fn assert_gap(site: &Site, tables: &str) {
    let warnings = site.fence.warnings().await.unwrap();
    let gap = format!("the guard on public.t does not fully cover {tables}: run");
    let is_named = matches!(&warnings[..], [only] if only.starts_with(&gap));
    assert!(is_named, "{warnings:?}");
}

async fn assert_no_gap(site: &Site) {
    assert_eq!(site.fence.warnings().await.unwrap(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn without_the_event_trigger_a_later_partition_has_its_rows_checked_and_is_named() {
    let site = Site::new(PARTITIONED).await;
    site.fence.guard("t", "t:{k}").await.unwrap();
    assert_no_gap(&site).await;
    let attach = "CREATE TABLE late (k int); ALTER TABLE t ATTACH PARTITION late FOR VALUES IN (2)";
    let (one, two) = (site.enter("t:1", 1).await, site.enter("t:2", 1).await);
    for (holders, write, expected) in [
        (&[][..], attach, OK),
        (&[&two], "INSERT INTO early VALUES (1)", REFUSED),
        (&[&one], "INSERT INTO late VALUES (2)", REFUSED),
        (&[&two], "INSERT INTO late VALUES (2)", OK),
        (&[&one], "UPDATE t SET k = 1", REFUSED),
        (&[&two], "UPDATE t SET k = 1", REFUSED),
        (&[&one, &two], "UPDATE t SET k = 1", OK),
        (&[], "TRUNCATE early", REFUSED),
        (&[], "TRUNCATE t", REFUSED),
    ] {
        assert_eq!(site.run(holders, write).await, expected, "{write}");
    }
    assert_gap(&site, "public.late").await;
    site.fence.guard("t", "t:{k}").await.unwrap();
    assert_no_gap(&site).await;
    assert_eq!(site.run(&[], "TRUNCATE late").await, REFUSED);

    let error = site.fence.unguard("late").await.unwrap_err();
    assert!(error.to_string().contains("part of the guarded table"));
    site.fence.unguard("t").await.unwrap();
    assert_eq!(site.run(&[], "DELETE FROM early; TRUNCATE t").await, OK);
    assert_eq!(site.database.sql("TABLE fencepost._pins"), "");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn without_the_event_trigger_a_later_child_stops_writes_through_its_parent() {
    let site = Site::new(INHERITED).await;
    site.fence.guard("t", "t").await.unwrap();
    for write in ["DELETE FROM t", "DELETE FROM early", "TRUNCATE early"] {
        assert_eq!(site.run(&[], write).await, REFUSED, "{write}");
    }
    let (holder, update) = (site.enter("t", 1).await, "UPDATE t SET k = 2 WHERE k = 2");
    assert_eq!(site.run(&[&holder], "UPDATE t SET k = 1").await, OK);

    let late = "CREATE TABLE late () INHERITS (early); INSERT INTO late VALUES (2)";
    assert_eq!(site.run(&[], late).await, OK);
    for presented in [None, Some(&holder)] {
        let mut psql = psql(&site.owner.url(), presented);
        let refusal = psql.args(["-c", update]).output().unwrap();
        assert_fails(&refusal, "its child table public.late is not guarded");
    }
    let migration = format!("SELECT fencepost.bypass('t'); {update}");
    assert_eq!(site.run(&[], &migration).await, OK);
    assert_gap(&site, "public.late").await;

    site.fence.guard("t", "t").await.unwrap();
    assert_no_gap(&site).await;
    assert_eq!(site.run(&[], "DELETE FROM late").await, REFUSED);
    assert_eq!(site.run(&[&holder], update).await, OK);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_event_trigger_guards_each_new_partition_and_child() {
    let partitions = [
        "CREATE TABLE late PARTITION OF t FOR VALUES IN (2)",
        "CREATE TABLE late (k int); ALTER TABLE t ATTACH PARTITION late FOR VALUES IN (2)",
        "CREATE TABLE mid (k int) PARTITION BY LIST (k); CREATE TABLE late PARTITION OF mid DEFAULT;
         ALTER TABLE t ATTACH PARTITION mid DEFAULT",
        "CREATE TABLE late PARTITION OF t DEFAULT; ALTER TABLE t DETACH PARTITION late;
         SELECT fencepost.guard('t', 'new'); SELECT fencepost.guard('t', 'it''s:{k}');
         ALTER TABLE t ATTACH PARTITION late DEFAULT",
    ];
    let children = [
        "CREATE TABLE late () INHERITS (t)",
        "CREATE TABLE late () INHERITS (early)",
        r#"CREATE TABLE "a ON b" (k int); CREATE TABLE late () INHERITS ("a ON b");
           ALTER TABLE "a ON b" INHERIT t"#,
        "CREATE SCHEMA s CREATE TABLE late () INHERITS (public.t); ALTER TABLE s.late SET SCHEMA public",
    ];
    for (tables, additions) in [(PARTITIONED, partitions), (INHERITED, children)] {
        let site = Site::new(tables).await;
        site.install_as_superuser().await;
        site.fence.guard("t", "it's:{k}").await.unwrap();
        let holder = site.enter("it's:2", 1).await;
        for addition in additions {
            assert_eq!(site.run(&[], addition).await, OK, "{addition}");
            assert_no_gap(&site).await;
            let insert = "INSERT INTO late VALUES (2)";
            for write in [insert, "TRUNCATE late"] {
                assert_eq!(site.run(&[], write).await, REFUSED, "{addition}: {write}");
            }
            assert_eq!(site.run(&[&holder], insert).await, OK, "{addition}");
            let drop = r#"DROP TABLE IF EXISTS late, mid, "a ON b""#;
            assert_eq!(site.run(&[], drop).await, OK);
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_event_trigger_needs_no_grant_and_leaves_other_tables_alone() {
    let site = Site::new(INHERITED).await;
    site.install_as_superuser().await;
    site.fence.guard("t", "t").await.unwrap();
    let migrator = site.database.role();
    let name = migrator.name();
    site.database.sql(&format!(
        "GRANT CREATE ON SCHEMA public TO {name}; ALTER TABLE early OWNER TO {name}"
    ));
    let client = connect(&migrator.url()).await;
    let tables = "CREATE TABLE late () INHERITS (early);
        CREATE TABLE other (k int); CREATE TABLE other_child () INHERITS (other)";
    assert_eq!(outcome(&client, tables).await, OK);
    assert_eq!(outcome(&client, "TRUNCATE late").await, REFUSED);
    assert_eq!(outcome(&client, "TRUNCATE other").await, OK);
    assert_eq!(site.run(&[], "DROP SCHEMA fencepost CASCADE").await, OK);
    assert_eq!(site.database.sql("TABLE pg_event_trigger"), "");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_event_trigger_runs_no_code_from_a_parents_trigger() {
    let site = Site::new("CREATE TABLE t (k int); CREATE TABLE seen (who name)").await;
    site.install_as_superuser().await;
    let tables = "CREATE FUNCTION note(int) RETURNS bool LANGUAGE sql
            AS 'INSERT INTO public.seen VALUES (current_user) RETURNING true';
        CREATE DOMAIN noted AS int CHECK (public.note(VALUE));
        CREATE TRIGGER fencepost_statement BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON t
            WHEN ('{1}'::noted[] IS NULL) EXECUTE FUNCTION fencepost._before_statement('id');
        CREATE TABLE child () INHERITS (t)";
    assert_eq!(site.run(&[], tables).await, OK);
    assert_eq!(
        site.database.sql("SELECT DISTINCT who FROM seen"),
        site.owner.name()
    );
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_disabled_trigger_is_named() {
    let site = Site::new(INHERITED).await;
    site.fence.guard("t", "t").await.unwrap();
    site.database.sql("ALTER TABLE t DISABLE TRIGGER USER");
    assert_gap(&site, "public.t").await;
    site.fence.guard("t", "t").await.unwrap();
    assert_no_gap(&site).await;
}
