//! Guards on some statements, and guards that only log.

use fencepost::ErrorKind::InvalidInput;
use fencepost::fence::{self, TableGuard};

use crate::postgres::support::*;

async fn guard(site: &Site, guard: TableGuard) -> fencepost::Result<Vec<TableGuard>> {
    let fence = fence::open(site.owner.url())?;
    fence.tables()?.guard(&guard).await?;
    fence.tables()?.guards().await
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn only_the_chosen_statements_are_guarded() {
    let site = Site::new(CERTS).await;
    let chosen = TableGuard::new("certs", "cert:{domain}").on("update,delete".parse().unwrap());
    assert_eq!(guard(&site, chosen.clone()).await.unwrap(), [chosen]);
    assert_eq!(site.run(&[], "INSERT INTO certs VALUES ('new')").await, OK);
    let upsert = "INSERT INTO certs VALUES ('a') ON CONFLICT (domain) DO UPDATE SET cert = 'x'";
    for write in [RENEW, upsert, "DELETE FROM certs", "TRUNCATE certs"] {
        assert_eq!(site.run(&[], write).await, REFUSED, "{write}");
    }
    let holder = site.enter("cert:a", 33).await;
    assert_eq!(site.run(&[&holder], RENEW).await, OK);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_new_partition_gets_the_same_statements_and_no_row_moves_unchecked() {
    let site =
        Site::new("CREATE TABLE certs (domain text, cert text) PARTITION BY LIST (domain)").await;
    site.install_as_superuser().await;
    let on = |statements: &str| TableGuard::new("certs", "certs").on(statements.parse().unwrap());
    assert_error(
        &guard(&site, on("update")).await.unwrap_err(),
        InvalidInput,
        "another partition",
    );
    guard(&site, on("update,delete")).await.unwrap();
    let fill = "CREATE TABLE a PARTITION OF certs DEFAULT; INSERT INTO a VALUES ('a')";
    assert_eq!(site.run(&[], fill).await, OK);
    for write in ["UPDATE a SET cert = 'x'", "TRUNCATE a"] {
        assert_eq!(site.run(&[], write).await, REFUSED, "{write}");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_audit_warns_once_and_opens_no_other_table() {
    let site = Site::new(&format!("{CERTS}; CREATE TABLE other (n int)")).await;
    site.fence.guard("other", "certs").await.unwrap();
    let audit = TableGuard::new("certs", "certs").audit(true);
    assert!(guard(&site, audit.clone()).await.unwrap().contains(&audit));
    assert!(site.fence.warnings().await.unwrap()[0].contains("only audited"));
    let (old, new) = (site.enter("certs", 33).await, site.enter("certs", 34).await);
    for (holder, warnings) in [(None, 1), (Some(&old), 1), (Some(&new), 0)] {
        let mut psql = psql(&site.owner.url(), holder);
        let output = psql
            .args(["-c", "UPDATE certs SET cert = 'x'"])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{said}");
        assert_eq!(
            said.matches("fencepost audit: this UPDATE").count(),
            warnings,
            "{said}"
        );
    }
    let both = format!("{RENEW}; INSERT INTO other VALUES (1)");
    assert_eq!(site.run(&[&old], &both).await, STALE);

    guard(&site, audit.audit(false)).await.unwrap();
    assert_eq!(site.run(&[&old], RENEW).await, STALE);
}
