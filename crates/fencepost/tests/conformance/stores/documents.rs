//! What the tests of the stores on the document engine share.

use fencepost::{ErrorKind, Result, Severity, Store};
use futures_util::StreamExt;

use crate::support::*;

/// The suites, less the cases that take minutes of a server that spends milliseconds on a write.
/// All of them run in the release check.
macro_rules! quick_cases {
    ($needs:tt $site:expr) => {
        conforms!(@ $needs $site, detached holding tokens queue modes revival);
        cases!(@ basics $needs $site =>
            tasks_and_processes_exclude_each_other
            renewal_keeps_a_lock_past_its_lease
            a_paused_holder_loses_the_lock_and_knows_it_on_waking
            a_revoked_holder_is_told_and_its_work_stops
            names_that_look_alike_are_independent
            an_idle_lease_is_closed
            finding_or_examining_a_store_creates_none
        );
        cases!(@ once $needs $site =>
            hosts_that_start_together_or_apart_run_a_period_once
            a_key_is_forgotten_after_its_time_and_others_stay
        );
        cases!(@ faults $needs $site =>
            a_grant_whose_reply_is_dropped_is_found_again
            a_grant_whose_reply_never_comes_is_found_again
            a_replayed_release_spares_the_next_grant
            a_late_add_does_not_undo_a_revocation
            one_lost_renewal_reply_costs_nothing
            loss_is_signalled_before_anyone_else_is_granted
            a_waiter_rides_out_a_cut
            a_silent_or_absent_store_is_named_and_never_looks_busy
        );
    };
}
pub(super) use quick_cases;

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
