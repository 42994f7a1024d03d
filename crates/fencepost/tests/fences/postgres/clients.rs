//! Unchanged programs, poolers and ordinary roles.

use std::process::Command;

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;
use testkit::PgBouncer;
use testkit::process::output;

use crate::postgres::support::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn unchanged_psql_is_fenced_by_pgoptions() {
    let (site, a) = Site::certs().await;
    let renew = |holder| {
        let mut psql = psql(&site.owner.url(), holder);
        psql.args(["-c", RENEW]).output().unwrap()
    };
    let (b, other) = (grant("cert:a", 34), grant("other", 35));
    assert_fails(&renew(None), "run the writer under `fencepost run --fence");
    assert_fails(&renew(Some(&b)), "token 34 has not entered");
    assert_fails(&renew(Some(&other)), "presents other locks");
    site.fence.enter(&b).await.unwrap();
    assert_fails(&renew(Some(&a)), "certs refused: token 33 is stale");
    assert_fails(&renew(Some(&a)), "nothing needs fixing");
    assert_eq!(site.cert(), "first");
    assert!(renew(Some(&b)).status.success());
    assert_eq!(site.cert(), "renewed");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn options_in_a_writers_url_are_named_and_the_advice_works() {
    let (site, a) = Site::certs().await;
    let url = site.owner.url();
    let mut hidden = psql(&format!("{url}?options=-csearch_path%3Dpublic"), Some(&a));
    assert_fails(
        &hidden.args(["-c", RENEW]).output().unwrap(),
        "options= in the writer's URL replaces PGOPTIONS: put those options in PGOPTIONS",
    );
    let both = format!("-csearch_path=public {}", options(&a));
    output(psql(&url, None).env("PGOPTIONS", both).args(["-c", RENEW]));
    assert_eq!(site.cert(), "renewed");
}

#[tokio::test]
#[ignore = "needs Postgres and psycopg"]
async fn unchanged_psycopg_is_fenced_by_pgoptions() {
    const SCRIPT: &str = "
import sys, psycopg
try:
    with psycopg.connect(sys.argv[1]) as connection:
        connection.execute('UPDATE certs SET cert = %s WHERE domain = %s', [sys.argv[2], 'a'])
    print('ok')
except psycopg.Error as error:
    print(error.sqlstate)";
    let (site, a) = Site::certs().await;
    let renew = |holder, cert| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", SCRIPT, &site.owner.url(), cert]);
        output(python.env("PGOPTIONS", options(holder)))
    };
    let b = site.enter("cert:a", 34).await;
    assert_eq!(renew(&b, "newer"), OK);
    assert_eq!(renew(&a, "older"), STALE);
    assert_eq!(site.cert(), "newer");
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer"]
async fn behind_pgbouncer_a_sequencer_lasts_one_transaction() {
    let (site, a) = Site::certs().await;
    let url = site.owner.url_via(PgBouncer::shared().port());
    let fence = PostgresFence::connect(&url).await.unwrap();
    fence.guard("certs", "cert:{domain}").await.unwrap();
    let fenced = fence.enter(&a).await.unwrap();
    let mut client = connect(&url).await;
    let transaction = client.transaction().await.unwrap();
    fenced.present(&transaction).await.unwrap();
    transaction.batch_execute(RENEW).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(site.cert(), "renewed");
    let error = client.batch_execute(RENEW).await.unwrap_err();
    let refusal = PostgresFence::refusal(&error).unwrap();
    let way = "PgBouncer drops it: begin each transaction with SELECT fencepost.present($1)";
    assert_error(&refusal, ErrorKind::Refused, way);

    fence.enter(&grant("cert:a", 34)).await.unwrap();
    let transaction = client.transaction().await.unwrap();
    let error = fenced.present(&transaction).await.unwrap_err();
    assert_error(&error, ErrorKind::Stale, "token 33 is stale");
    let with_pgoptions = psql(&url, Some(&a)).args(["-c", RENEW]).output().unwrap();
    assert_fails(&with_pgoptions, "unsupported startup parameter");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_connection_presents_each_sequencer_in_its_list() {
    let (site, a) = Site::certs().await;
    let b = site.enter("cert:b", 1).await;
    let outer = grant("entered elsewhere", 1);
    let both = "UPDATE certs SET cert = 'x'";
    assert_eq!(site.run(&[&outer, &a, &b], both).await, OK);
    site.enter("cert:b", 2).await;
    assert_eq!(site.run(&[&a, &b], both).await, STALE);
    assert_eq!(site.run(&[&b, &a], RENEW).await, OK);
    let garbled = format!("SET fencepost.sequencer = '33'; {RENEW}");
    assert_eq!(site.run(&[], &garbled).await, INVALID);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_callers_own_failure_is_told_from_a_refusal() {
    let (site, a) = Site::certs().await;
    site.enter("cert:a", 34).await;
    let client = site.client_of(&[&a]).await;
    let error = client.batch_execute(RENEW).await.unwrap_err();
    let refusal = PostgresFence::refusal(&error).unwrap();
    assert_error(&refusal, ErrorKind::Stale, "token 34 entered this fence");
    let error = client.batch_execute("SELECT 1/0").await.unwrap_err();
    assert!(PostgresFence::refusal(&error).is_none());
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn only_the_mark_resumes_and_the_fences_client_writes_as_it() {
    let (site, a) = Site::certs().await;
    let b = grant("cert:a", 34);
    let error = site.fence.resume(&b).await.unwrap_err();
    assert_error(&error, ErrorKind::Refused, "has not entered");

    let fenced = site.fence.resume(&a).await.unwrap();
    assert_eq!(fenced.sequencer(), &a);
    let mut client = site.fence.client().await.unwrap();
    let transaction = client.transaction().await.unwrap();
    fenced.present(&transaction).await.unwrap();
    assert_eq!(transaction.execute(RENEW, &[]).await.unwrap(), 1);
    transaction.commit().await.unwrap();

    site.fence.enter(&b).await.unwrap();
    let error = site.fence.resume(&a).await.unwrap_err();
    assert_error(&error, ErrorKind::Stale, "token 34 entered");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_manuals_example_stores_a_certificate() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fences/postgres.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let example = manual.split("```sql\n").nth(1).unwrap();
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, example.split("```").next().unwrap()).unwrap();

    let site = Site::new("").await;
    let variable = format!("sequencer={}", grant("cert:go.shop.example", 33));
    output(
        psql(&site.owner.url(), None)
            .args(["-v", &variable, "-f"])
            .arg(script.path()),
    );
    assert_eq!(site.database.sql("SELECT count(*) FROM certs"), "1");
    assert_eq!(site.run(&[], "DELETE FROM certs").await, REFUSED);
}
