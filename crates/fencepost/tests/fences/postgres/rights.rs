//! What each role may do.

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;
use testkit::process::output;

use crate::postgres::support::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_needs_one_grant_to_enter_and_none_to_be_fenced() {
    let (site, a) = Site::certs().await;
    let role = site.database.role();
    let give = |right| {
        site.database
            .sql(&format!("GRANT {right} TO {}", role.name()))
    };
    give("SELECT, UPDATE ON certs");
    output(psql(&role.url(), Some(&a)).args(["-c", RENEW]));
    assert_eq!(site.cert(), "renewed");

    let fence = PostgresFence::connect(&role.url()).await.unwrap();
    let b = grant("cert:a", 34);
    let error = fence.enter(&b).await.unwrap_err();
    assert_error(&error, ErrorKind::Denied, "GRANT USAGE ON SCHEMA fencepost");
    give("USAGE ON SCHEMA fencepost");
    fence.install().await.unwrap();
    fence.enter(&b).await.unwrap();
    assert_eq!(fence.marks().await.unwrap()[0].token(), Some(b.token()));
    let client = connect(&role.url()).await;
    assert_eq!(outcome(&client, &(present(&b) + RENEW)).await, OK);

    for denied in [
        fence.reset(b.issuer(), None).await,
        fence.forget("cert:a").await,
        fence.unguard("certs").await,
    ] {
        assert_eq!(denied.unwrap_err().kind(), ErrorKind::Denied);
    }
    let bypass = "SELECT fencepost.bypass('certs')";
    assert_eq!(outcome(&client, bypass).await, "42501");
    give("CREATE ON SCHEMA public");
    assert_eq!(outcome(&client, "CREATE TABLE own (n int)").await, OK);
    fence.guard("own", "own").await.unwrap();
    assert_eq!(outcome(&client, "TRUNCATE own").await, REFUSED);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_role_that_reads_all_data_sees_marks_and_changes_none() {
    let (site, a) = Site::certs().await;
    let (reader, group) = (site.database.role(), site.database.role());
    let (name, group) = (reader.name(), group.name());
    site.database.sql(&format!(
        "GRANT pg_read_all_data, {group} TO {name};
         CREATE TABLE own (n int); ALTER TABLE own OWNER TO {name}"
    ));
    let fence = PostgresFence::connect(&reader.url()).await.unwrap();
    let b = grant("cert:a", 34);
    for denied in [
        fence.enter(&b).await.map(drop),
        fence.enter(&grant("unused", 34)).await.map(drop),
        fence.reset(b.issuer(), None).await,
        fence.forget("cert:a").await,
        fence.guard("own", "own").await,
        fence.unguard("certs").await,
    ] {
        assert_eq!(denied.unwrap_err().kind(), ErrorKind::Denied);
    }
    let inner = format!("SELECT fencepost._try_enter('{b}', '1s')");
    let client = connect(&reader.url()).await;
    assert_eq!(outcome(&client, &inner).await, "42501");
    assert_eq!(fence.marks().await.unwrap()[0].token(), Some(a.token()));
    assert_eq!(fence.warnings().await.unwrap(), [""; 0]);

    let grant = format!("GRANT USAGE ON SCHEMA fencepost TO {group}");
    site.database.sql(&grant);
    fence.enter(&b).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_dashboard_reads_marks_through_a_view_with_no_grant_on_the_fence() {
    let (site, _) = Site::certs().await;
    let dashboard = site.database.role();
    let view = format!(
        "CREATE VIEW marks AS TABLE fencepost.marks; GRANT SELECT ON marks TO {}",
        dashboard.name()
    );
    assert_eq!(site.run(&[], &view).await, OK);
    let query = ["-c", "SELECT lock, token FROM marks"];
    let shown = output(psql(&dashboard.url(), None).args(query));
    assert_eq!(shown, "cert:a|33");
}
