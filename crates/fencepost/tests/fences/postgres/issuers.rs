//! Which store's tokens a database accepts.

use fencepost::fence::PostgresFence;
use fencepost::{ErrorKind, Sequencer, Store};

use crate::postgres::support::*;

const RENEW_B: &str = "UPDATE certs SET cert = 'renewed' WHERE domain = 'b'";

async fn assert_refused(fence: &PostgresFence, sequencer: &Sequencer, words: &str) {
    let error = fence.enter(sequencer).await.unwrap_err();
    assert_error(&error, ErrorKind::Refused, words);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn after_a_move_the_old_store_takes_no_unused_lock() {
    for has_marks in [false, true] {
        let site = Site::new("").await;
        if has_marks {
            site.enter("used", 1).await;
        }
        let (old, new) = (grant("unused", 9), grant_of(2, "unused", 1, 1));
        site.fence.reset(new.issuer(), None).await.unwrap();
        assert_refused(&site.fence, &old, "this database belongs to issuer").await;
        assert_eq!(site.run(&[], &enter(&old)).await, REFUSED);
        site.fence.enter(&new).await.unwrap();

        site.fence.reset(old.issuer(), None).await.unwrap();
        assert_refused(&site.fence, &grant_of(2, "next", 2, 1), "belongs to").await;
        site.enter("next", 10).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn with_no_reset_the_first_issuer_has_the_database_until_its_marks_are_forgotten() {
    let site = Site::new("").await;
    site.enter("scratch", 1).await;
    let other = grant_of(2, "job", 1, 1);
    assert_refused(&site.fence, &other, "this database belongs to issuer").await;
    site.fence.forget("scratch").await.unwrap();
    site.fence.enter(&other).await.unwrap();
    assert_refused(&site.fence, &grant("scratch", 2), "belongs to issuer").await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_reset_of_one_lock_hands_over_its_table_and_that_tables_unused_locks() {
    let (site, a) = Site::certs().await;
    let (fence, b) = (&site.fence, grant_of(2, "cert:b", 1, 1));
    fence.reset(a.issuer(), None).await.unwrap();
    fence.enter(&a).await.unwrap();
    assert_eq!(site.run(&[&a], RENEW).await, OK);
    fence.guard("certs", "cert:{domain}").await.unwrap();
    fence.reset(b.issuer(), Some("unrelated")).await.unwrap();
    assert_refused(fence, &b, "is for table public.certs, which belongs to").await;

    fence.reset(b.issuer(), Some("cert:b")).await.unwrap();
    assert_eq!(site.run(&[&b], RENEW_B).await, REFUSED);
    fence.enter(&b).await.unwrap();
    assert_eq!(site.run(&[&b], RENEW_B).await, OK);
    assert_eq!(site.run(&[&a], RENEW).await, REFUSED);

    assert_refused(fence, &grant("cert:c", 34), "is for table").await;
    fence.enter(&grant_of(2, "cert:c", 2, 1)).await.unwrap();
    assert_refused(fence, &grant_of(2, "job", 3, 1), "this database").await;
    site.enter("job", 35).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_reset_of_one_lock_does_not_open_a_database_that_was_never_reset() {
    let site = Site::new("").await;
    site.enter("first", 1).await;
    let second = grant_of(2, "second", 1, 1);
    site.fence
        .reset(second.issuer(), Some("second"))
        .await
        .unwrap();
    site.fence.enter(&second).await.unwrap();
    assert_refused(&site.fence, &grant_of(2, "other", 2, 1), "this database").await;
    site.enter("other", 2).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_refusal_names_the_stores_even_to_plain_sql() {
    let (site, folder) = (Site::new("").await, tempfile::tempdir().unwrap());
    let open = async |name| {
        let url = format!("sqlite:{}/{name}", folder.path().display());
        Store::open(&url).await.unwrap()
    };
    let (old, new) = (open("old's.db").await, open("new.db").await);
    let first = old.lock("first").acquire().await.unwrap();
    let second = old.lock("second").acquire().await.unwrap();
    let assert_owner_is = |store: &Store| {
        let mut psql = psql(&site.owner.url(), None);
        let refusal = psql.args(["-c", &enter(&grant("job", 1))]).output();
        assert_fails(&refusal.unwrap(), &format!("({store}), not"));
    };
    site.fence.enter(first.sequencer()).await.unwrap();
    assert_owner_is(&old);

    let issuer = new.issuer().await.unwrap();
    site.fence.reset(issuer, None).await.unwrap();
    assert_owner_is(&new);
    let old_issuer = second.sequencer().issuer();
    let both = format!("issuer {issuer} ({new}), not {old_issuer} ({old})");
    assert_refused(&site.fence, second.sequencer(), &both).await;
}
