//! Each way to write to a guarded table.

use testkit::process::output;

use crate::postgres::support::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn every_kind_of_write_needs_the_mark() {
    let site = Site::new(CERTS).await;
    site.fence.guard("certs", "certs").await.unwrap();
    let (a, b) = (site.enter("certs", 33).await, site.enter("certs", 34).await);
    let other = site.enter("other", 99).await;
    for write in [
        "INSERT INTO certs VALUES ('c')",
        RENEW,
        "INSERT INTO certs VALUES ('a') ON CONFLICT (domain) DO UPDATE SET cert = 'x'",
        "WITH gone AS (DELETE FROM certs WHERE domain = 'c') SELECT",
        "MERGE INTO certs USING (SELECT) s ON false WHEN NOT MATCHED THEN INSERT VALUES ('m')",
        "TRUNCATE certs",
    ] {
        assert_eq!(site.run(&[], write).await, REFUSED, "{write}");
        assert_eq!(site.run(&[&other], write).await, REFUSED, "{write}");
        assert_eq!(site.run(&[&a], write).await, STALE, "{write}");
        assert_eq!(site.run(&[&b], write).await, OK, "{write}");
    }
    let copy = ["-c", "\\copy certs (domain) FROM PROGRAM 'echo copied'"];
    let url = site.owner.url();
    assert_fails(
        &psql(&url, None).args(copy).output().unwrap(),
        "no sequencer",
    );
    assert_fails(&psql(&url, Some(&a)).args(copy).output().unwrap(), "stale");
    output(psql(&url, Some(&b)).args(copy));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_write_that_passed_lets_no_later_one_skip_its_check() {
    let site = Site::new(&format!("{CERTS}; CREATE TABLE other (n int)")).await;
    site.fence.guard("certs", "certs").await.unwrap();
    site.fence.guard("other", "other").await.unwrap();
    let holder = site.enter("certs", 33).await;
    let client = site.client_of(&[&holder]).await;
    // The first write gives the table its issuer, so that later ones take the fast path.
    assert_eq!(outcome(&client, RENEW).await, OK);
    let unset = "SET LOCAL fencepost.sequencer = '';";
    for (next, expected) in [
        (RENEW.to_owned(), OK),
        ("INSERT INTO other VALUES (1)".to_owned(), REFUSED),
        (format!("ROLLBACK TO start; {unset} {RENEW}"), REFUSED),
        (
            format!("SELECT fencepost.guard('certs', 'new'); {RENEW}"),
            REFUSED,
        ),
        (enter(&grant("certs", 34)) + unset + RENEW, REFUSED),
    ] {
        let both = format!("BEGIN; SAVEPOINT start; {RENEW}; {next}");
        assert_eq!(outcome(&client, &both).await, expected, "{next}");
        assert_eq!(outcome(&client, "ROLLBACK").await, OK);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn moving_a_row_needs_both_locks() {
    let (site, a) = Site::certs().await;
    assert_eq!(site.run(&[&a], RENEW).await, OK);
    let c = site.enter("cert:c", 1).await;
    let rename = "UPDATE certs SET domain = 'c' WHERE domain = 'a'";
    assert_eq!(site.run(&[&a], rename).await, REFUSED);
    assert_eq!(site.run(&[&c], rename).await, REFUSED);
    assert_eq!(
        site.run(&[], &(present(&a) + &present(&c) + rename)).await,
        OK
    );
    assert_eq!(site.run(&[&a, &c], "TRUNCATE certs").await, REFUSED);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_row_is_checked_as_other_triggers_leave_it() {
    let (site, a) = Site::certs().await;
    site.database.sql(
        "CREATE FUNCTION redirect() RETURNS trigger LANGUAGE plpgsql
           AS 'BEGIN NEW.domain := ''z''; RETURN NEW; END';
         CREATE TRIGGER zz BEFORE UPDATE ON certs FOR EACH ROW EXECUTE FUNCTION redirect()",
    );
    assert_eq!(site.run(&[&a], RENEW).await, REFUSED);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_changed_key_column_stops_all_writes() {
    let (site, a) = Site::certs().await;
    let client = site.client_of(&[&a]).await;
    let write = "UPDATE certs SET cert = 'x' WHERE cert = 'renewed'";
    assert_eq!(outcome(&client, RENEW).await, OK);
    for (change, expected) in [
        ("RENAME domain TO host", REFUSED),
        ("DROP domain CASCADE", REFUSED),
        ("ALTER domain TYPE bytea USING domain::bytea", REFUSED),
        ("ALTER domain TYPE char(9)", OK),
    ] {
        let changed = format!("BEGIN; ALTER TABLE certs {change}; {write}");
        assert_eq!(outcome(&client, &changed).await, expected, "{change}");
        assert_eq!(outcome(&client, "ROLLBACK").await, OK);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_bypass_covers_one_table_for_one_transaction() {
    let site = Site::new(&format!("{CERTS}; CREATE TABLE other (n int)")).await;
    site.fence.guard("certs", "cert:{domain}").await.unwrap();
    site.fence.guard("other", "other").await.unwrap();
    let client = site.client().await;
    let migrate = |sql| format!("SELECT fencepost.bypass('certs'); {sql}");
    assert_eq!(outcome(&client, &migrate("TRUNCATE other")).await, REFUSED);
    let refill = migrate("TRUNCATE certs; INSERT INTO certs VALUES ('a')");
    assert_eq!(outcome(&client, &refill).await, OK);
    assert_eq!(outcome(&client, RENEW).await, REFUSED);
}
