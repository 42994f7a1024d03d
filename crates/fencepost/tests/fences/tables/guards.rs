//! What guards do alike in all three databases.

use fencepost::ErrorKind::{InvalidInput, Refused, Stale, Unfit};
use fencepost::fence::TableGuard;
use testkit::mysql::Flavor;

use super::{CERTS, RENEW, Site};
use crate::grants::{fails, grant};

macro_rules! on_each_database {
    ($($case:ident)+) => {
        $(mod $case {
            use super::*;

            #[tokio::test]
            async fn sqlite() {
                super::$case(None).await;
            }

            #[tokio::test]
            #[ignore = "needs MySQL"]
            async fn mysql() {
                super::$case(Some(Flavor::Mysql)).await;
            }

            #[tokio::test]
            #[ignore = "needs MariaDB"]
            async fn mariadb() {
                super::$case(Some(Flavor::Mariadb)).await;
            }
        })+
    };
}

on_each_database! {
    every_kind_of_write_needs_the_mark
    each_row_has_its_own_lock
    only_the_chosen_statements_are_guarded
    an_audit_logs_and_refuses_nothing
    names_stay_text
    bad_input_changes_nothing
}

fn per_row() -> TableGuard {
    TableGuard::new("certs", "cert:{domain}")
}

async fn every_kind_of_write_needs_the_mark(flavor: Option<Flavor>) {
    let site = Site::new(flavor, CERTS).await;
    site.guard(TableGuard::new("certs", "certs")).await.unwrap();
    let (old, new) = (site.enter("certs", 33).await, site.enter("certs", 34).await);
    let other = site.enter("Certs", 99).await;
    let (ignore, upsert) = match flavor {
        Some(_) => ("IGNORE", "ON DUPLICATE KEY UPDATE"),
        None => ("OR IGNORE", "ON CONFLICT (domain) DO UPDATE SET"),
    };
    for write in [
        "INSERT INTO certs VALUES ('c', 'third')",
        RENEW,
        &format!("INSERT {ignore} INTO certs VALUES ('d', 'fourth')"),
        &format!("UPDATE {ignore} certs SET cert = 'ignored' WHERE domain = 'b'"),
        &format!("INSERT INTO certs VALUES ('a', 'x') {upsert} cert = 'upserted'"),
        "REPLACE INTO certs VALUES ('a', 'replaced')",
        "DELETE FROM certs",
    ] {
        let content =
            "SELECT group_concat(cert) FROM (SELECT cert FROM certs ORDER BY domain) AS ordered";
        let before = site.select(content).await;
        fails(site.run(&[], write).await, Refused, "fencepost run --fence");
        assert_eq!(
            site.outcome(&[&other], write).await,
            Some(Refused),
            "{write}"
        );
        assert_eq!(site.outcome(&[&old], write).await, Some(Stale), "{write}");
        assert_eq!(site.select(content).await, before, "{write}");
        site.run(&[&other, &new], write).await.unwrap();
    }
    site.as_administrator(site.tables().unguard("certs"))
        .await
        .unwrap();
    site.run(&[], "INSERT INTO certs VALUES ('e', 'fifth')")
        .await
        .unwrap();
    assert_eq!(site.tables().guards().await.unwrap(), []);
}

async fn each_row_has_its_own_lock(flavor: Option<Flavor>) {
    let site = Site::new(flavor, CERTS).await;
    site.guard(per_row()).await.unwrap();
    let (a, b) = (
        site.enter("cert:a", 33).await,
        site.enter("cert:b", 5).await,
    );
    let z = site.enter("cert:z", 6).await;
    let rename = "UPDATE certs SET domain = 'z' WHERE domain = 'a'";
    // The last one deletes row b, which has that certificate.
    let replace = "REPLACE INTO certs VALUES ('a', 'second')";
    for write in [
        "DELETE FROM certs",
        "INSERT INTO certs VALUES ('c', 'x')",
        rename,
        replace,
    ] {
        assert_eq!(site.outcome(&[&a], write).await, Some(Refused), "{write}");
    }
    assert_eq!(site.outcome(&[&z], rename).await, Some(Refused));
    site.run(&[&a], RENEW).await.unwrap();
    site.run(&[&a, &b], replace).await.unwrap();
    site.run(&[&z, &a], rename).await.unwrap();

    site.guard(TableGuard::new("certs", "{cert}"))
        .await
        .unwrap();
    fails(
        site.run(&[&a], "INSERT INTO certs VALUES ('n', NULL)")
            .await,
        Refused,
        "NULL",
    );
}

async fn only_the_chosen_statements_are_guarded(flavor: Option<Flavor>) {
    let site = Site::new(flavor, CERTS).await;
    site.guard(per_row()).await.unwrap();
    let chosen = per_row().on("update,delete".parse().unwrap());
    site.guard(chosen.clone()).await.unwrap();
    assert_eq!(site.tables().guards().await.unwrap(), [chosen]);
    site.run(&[], "INSERT INTO certs VALUES ('new', 'x')")
        .await
        .unwrap();
    let duplicate = site.run(&[], "INSERT INTO certs VALUES ('new', 'y')").await;
    assert_ne!(duplicate.unwrap_err().kind(), Refused);
    for write in [
        RENEW,
        "DELETE FROM certs",
        "REPLACE INTO certs VALUES ('a', 'y')",
    ] {
        assert_eq!(site.outcome(&[], write).await, Some(Refused), "{write}");
    }
    site.run(&[&site.enter("cert:a", 33).await], RENEW)
        .await
        .unwrap();
}

async fn an_audit_logs_and_refuses_nothing(flavor: Option<Flavor>) {
    let site = Site::new(flavor, CERTS).await;
    site.guard(per_row().audit(true)).await.unwrap();
    let audit = async || {
        let warnings = site.fence.warnings().await.unwrap();
        warnings
            .into_iter()
            .find(|warning| warning.contains("audited"))
    };
    let (old, new) = (
        site.enter("cert:a", 33).await,
        site.enter("cert:a", 34).await,
    );
    site.run(&[&new], RENEW).await.unwrap();
    assert!(audit().await.unwrap().contains("no write would"));
    site.run(
        &[&old],
        "UPDATE certs SET cert = 'stale' WHERE domain = 'a'",
    )
    .await
    .unwrap();
    assert!(audit().await.unwrap().contains("stale"));
    site.run(&[], "DELETE FROM certs WHERE domain = 'b'")
        .await
        .unwrap();
    assert!(audit().await.unwrap().contains("2 row changes"));

    site.guard(per_row()).await.unwrap();
    assert_eq!(
        (audit().await, site.outcome(&[&old], RENEW).await),
        (None, Some(Stale))
    );
}

async fn names_stay_text(flavor: Option<Flavor>) {
    let (table, column) = ("it's; -- `a` \"t\"\\", "k'); DROP é");
    let (quoted_table, quoted_column) = ("`it's; -- ``a`` \"t\"\\`", "`k'); DROP é`");
    let site = Site::new(
        flavor,
        &format!("CREATE TABLE {quoted_table} ({quoted_column} VARCHAR(50))"),
    )
    .await;
    let guard = TableGuard::new(table, &format!("'\\%{{{{ */ {{{column}}}"));
    site.guard(guard.clone()).await.unwrap();
    assert_eq!(site.tables().guards().await.unwrap(), [guard]);
    let holder = site.enter("'\\%{ */ é?>~", 33).await;
    let insert = |key| format!("INSERT INTO {quoted_table} VALUES ('{key}')");
    site.run(&[&holder], &insert("é?>~")).await.unwrap();
    for alike in ["É?>~", "e?>~", "é?>~ "] {
        assert_eq!(
            site.outcome(&[&holder], &insert(alike)).await,
            Some(Refused),
            "{alike}"
        );
    }
    assert_eq!(site.fence.marks().await.unwrap()[0].lock(), holder.lock());
    site.tables().forget(holder.lock()).await.unwrap();
    assert_eq!(site.fence.marks().await.unwrap(), []);
}

async fn bad_input_changes_nothing(flavor: Option<Flavor>) {
    let site = Site::new(
        flavor,
        &format!("{CERTS}; CREATE VIEW shown AS SELECT * FROM certs"),
    )
    .await;
    for (table, template, words) in [
        ("missing", "x", "no table"),
        ("shown", "x", "view"),
        ("certs", "{nope}", "no column"),
        ("certs", "{domain", "brace"),
        ("certs", "", "lock name"),
    ] {
        fails(
            site.guard(TableGuard::new(table, template)).await,
            InvalidInput,
            words,
        );
    }
    fails(site.fence.probe().await, Unfit, "fence install");
    fails(site.fence.enter(&grant(1)).await, Unfit, "has no fence");
    site.run(&[], RENEW).await.unwrap();
    site.guard(TableGuard::new(" CERTS ", "{ Domain }"))
        .await
        .unwrap();
    assert_eq!(site.outcome(&[], "DELETE FROM certs").await, Some(Refused));
    let own = TableGuard::new("fencepost_marks", "x");
    fails(site.guard(own).await, InvalidInput, "the fence's own");
}
