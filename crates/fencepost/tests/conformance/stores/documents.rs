//! What the tests of the stores on the document engine share.

use fencepost::{ErrorKind, Result, Severity, Store};
use futures_util::StreamExt;

use crate::support::*;

/// See [`RemoteSite::marker`].
pub(super) fn marker(step: Step, lock: &str) -> String {
    match step {
        Step::Add => r#""entries":"#.to_owned(),
        Step::Renew => r#""renewals":"#.to_owned(),
        Step::Remove => format!(r#""lock":"{lock}""#),
    }
}

pub(super) async fn lock_once(url: &str) -> Result<()> {
    let store = Store::open(url).await?;
    store.lock("once").try_acquire().await?.release().await
}

/// Every password, key and token of the test servers has "sesame" in it.
pub(super) async fn refused(url: &str, kind: ErrorKind, words: &str) {
    let error = failure(lock_once(url).await, kind, words).to_string();
    assert!(
        !error.contains("sesame") && !error.contains("busy"),
        "{error}"
    );
}

pub(super) async fn severity(store: &Store, check: &str) -> Severity {
    let findings = store.examine().await.unwrap();
    let found = findings.iter().find(|finding| finding.check() == check);
    found.unwrap().severity()
}

pub(super) async fn all_are_listed(site: &impl Site, count: usize) {
    let store = open(site).await;
    let take = async |number| hold(&store, &format!("n{number}"), LONG).await;
    let guards = futures_util::stream::iter(0..count).map(take);
    let guards: Vec<_> = guards.buffer_unordered(4).collect().await;
    assert_eq!(states(&open(site).await, "n").await.len(), count);
    // Their release would only burden the server that other tests share.
    std::mem::forget(guards);
}
