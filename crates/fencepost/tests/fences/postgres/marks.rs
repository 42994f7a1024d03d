//! Resetting, forgetting and damaged marks.

use fencepost::ErrorKind;

use crate::postgres::support::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_reset_of_all_hands_over_every_mark_and_table() {
    let (site, a) = Site::certs().await;
    site.enter("other", 5).await;
    assert_eq!(site.run(&[&a], RENEW).await, OK);
    let successor = grant_of(2, "cert:a", 1, 1);
    site.fence.reset(successor.issuer(), None).await.unwrap();
    let marks = site.fence.marks().await.unwrap();
    let marks: Vec<_> = marks
        .iter()
        .map(|mark| (mark.issuer(), mark.token()))
        .collect();
    assert_eq!(marks, [(successor.issuer(), None); 2]);
    let error = site.fence.enter(&a).await.unwrap_err();
    assert_error(&error, ErrorKind::Refused, "belongs to issuer");
    site.fence.enter(&successor).await.unwrap();
    assert_eq!(site.run(&[&successor], RENEW).await, OK);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_scratch_table_and_lock_leave_no_rows() {
    let (site, a) = Site::certs().await;
    site.enter("kept", 1).await;
    assert_eq!(
        site.run(&[&a], &format!("{RENEW}; DROP TABLE certs")).await,
        OK
    );
    assert_eq!(site.database.sql("TABLE fencepost.guards"), "");
    site.fence.forget("cert:a").await.unwrap();
    assert_eq!(site.database.sql("TABLE fencepost._pins"), "");
    assert_eq!(
        site.database.sql("SELECT lock FROM fencepost.marks"),
        "kept"
    );
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_damaged_mark_is_an_error_until_a_reset() {
    let (site, a) = Site::certs().await;
    for damage in ["token = NULL", "token = 0", "grant_id = 'x'", "issuer = ''"] {
        site.database
            .sql(&format!("UPDATE fencepost._marks SET {damage}"));
        for refused in [
            site.fence.enter(&grant("cert:a", 34)).await.map(drop),
            site.fence.marks().await.map(drop),
        ] {
            assert_error(&refused.unwrap_err(), ErrorKind::Unfit, "is damaged");
        }
        assert_eq!(site.run(&[&a], RENEW).await, UNFIT);
        site.fence.reset(a.issuer(), Some("cert:a")).await.unwrap();
        site.fence.enter(&a).await.unwrap();
        assert_eq!(site.run(&[&a], RENEW).await, OK);
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn large_tokens_are_exact() {
    let site = Site::new("").await;
    for token in [1 << 31, 1 << 32, (1 << 53) + 1, i64::MAX] {
        let older = site.enter("job", token - 1).await;
        let newer = site.enter("job", token).await;
        assert_eq!(site.run(&[], &present(&older)).await, STALE);
        let marks = site.fence.marks().await.unwrap();
        assert_eq!(marks[0].token(), Some(newer.token()));
    }
}
