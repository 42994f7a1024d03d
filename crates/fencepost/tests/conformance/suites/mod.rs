//! The suites. A store lists the ones that it runs with `conforms!`.

pub mod basics;
pub mod cancellation;
pub mod detached;
pub mod faults;
pub mod holding;
pub mod jobs;
pub mod modes;
pub mod once;
pub mod queue;
pub mod revival;
pub mod scale;
pub mod tokens;

use fencepost::{ContenderState, ErrorKind};

use crate::support::{LONG, Site, hold, open, plain, states};

/// `conforms!(Site::new(), #[ignore = "…"] [basics, …])` makes a test of each case in the listed
/// suites, and one that fails if the list lacks a suite that applies to the store.
macro_rules! conforms {
    ($site:expr, $(#[$needs:meta])* [$($suite:ident),+ $(,)?]) => {
        conforms!(@ {$(#[$needs])*} $site, $($suite)+);

        #[tokio::test]
        $(#[$needs])*
        async fn no_suite_is_skipped() {
            $crate::suites::none_is_skipped(&$site, &[$(stringify!($suite)),+]).await;
        }
    };
    (@ $needs:tt $site:expr, $($suite:ident)+) => {
        $(mod $suite {
            use super::*;
            cases!($suite $needs $site);
        })+
    };
}

macro_rules! cases {
    (basics $needs:tt $site:expr) => {
        cases!(@ basics $needs $site =>
            tasks_and_processes_exclude_each_other
            a_held_lock_is_busy_and_a_free_one_is_granted_at_once
            renewal_keeps_a_lock_past_its_lease
            a_paused_holder_loses_the_lock_and_knows_it_on_waking
            a_revoked_holder_is_told_and_its_work_stops
            releasing_a_revoked_grant_reports_the_loss_and_spares_the_next
            names_that_look_alike_are_independent
            listing_goes_by_exact_prefix
            a_release_wakes_the_waiter_whenever_it_falls
            holders_stay_renewed_among_many_waiters
            an_idle_lease_is_closed
            finding_or_examining_a_store_creates_none
            each_request_of_a_batch_gets_its_own_answer
            batches_that_overlap_neither_deadlock_nor_mix_holders
        );
    };
    (cancellation $needs:tt $site:expr) => {
        cases!(@ cancellation $needs $site =>
            a_timed_out_wait_holds_nothing
            acquire_dropped_at_each_await_leaves_nothing
            release_dropped_at_each_await_still_releases
            a_guard_dropped_outside_any_runtime_is_released
            a_guard_dropped_after_shutdown_neither_hangs_nor_panics
        );
    };
    (holding $needs:tt $site:expr) => {
        cases!(@ holding $needs $site =>
            each_holder_is_listed_with_its_own_value
            the_list_tells_holding_from_waiting_time
            a_bad_value_limit_or_set_is_refused_before_anything_is_held
            an_observer_follows_leaders_and_stays_out_of_the_queue
            a_paused_leader_is_replaced_and_never_reported_again
            sets_named_in_any_order_neither_deadlock_nor_overlap
            a_set_that_times_out_or_is_dropped_holds_nothing
            a_set_starts_again_if_a_lock_is_lost_while_it_waits
            losing_one_lock_loses_the_set
            a_holder_that_hangs_loses_the_lock_at_its_limit
        );
    };
    (detached $needs:tt $site:expr) => {
        cases!(@ detached $needs $site =>
            a_detached_grant_outlives_its_process_and_any_other_renews_and_releases_it
            an_old_handle_never_touches_a_newer_grant
            a_detached_grant_keeps_its_own_lease_and_value
            the_wait_for_a_detached_grant_is_not_listed_as_holding
            of_releases_that_race_one_succeeds
        );
    };
    (once $needs:tt $site:expr) => {
        cases!(@ once $needs $site =>
            hosts_that_start_together_or_apart_run_a_period_once
            a_finished_period_is_reported_without_the_lock
            a_waiter_takes_over_from_a_run_that_fails
            a_crash_is_retried_or_skipped_as_chosen
            only_the_current_holder_records_success
            a_slow_host_cannot_run_an_earlier_period
            a_record_far_ahead_is_an_error_until_it_is_cleared
            the_record_survives_a_change_of_schedule_or_zone
            a_job_keeps_the_zone_of_its_first_run
            keys_are_remembered_until_the_job_is_cleared
            a_key_is_forgotten_after_its_time_and_others_stay
            an_attempt_that_never_started_leaves_a_crash_on_record
        );
        cases!(@ jobs $needs $site =>
            hosts_share_a_periods_attempts
            a_forced_run_never_makes_a_done_period_due
            a_wait_ends_with_its_period
            running_is_told_from_crashed_by_the_attempts_own_grant
            an_attempt_that_ends_as_it_is_read_never_looks_crashed
            an_attempt_that_reaches_its_limit_has_crashed
            jobs_are_listed_with_a_bounded_history
            clearing_one_key_spares_the_others
        );
    };
    (tokens $needs:tt $site:expr) => {
        cases!(@ tokens $needs $site =>
            tokens_rise_across_contending_clients
            the_issuer_is_the_same_for_all_and_differs_between_stores
            advance_is_exact_near_powers_of_two_and_never_lowers
            a_waiter_queued_before_advance_gets_a_token_above_it
            check_follows_a_grant_through_its_life
            check_refuses_an_altered_sequencer
            the_next_holder_fences_a_revoked_one
        );
        cases!(@ holding $needs $site => revoking_by_token_spares_every_other_grant
        );
    };
    (queue $needs:tt $site:expr) => {
        cases!(@ queue $needs $site =>
            first_come_is_first_served
            a_waiter_that_leaves_does_not_let_the_next_one_in
            a_waiter_paused_past_its_lease_never_holds_on_its_old_place
            the_list_names_holder_and_waiters
        );
    };
    (modes $needs:tt $site:expr) => {
        cases!(@ modes $needs $site =>
            shared_holders_overlap_and_a_writer_does_not_starve
            permits_admit_exactly_their_number
            any_returned_permit_admits_the_next_waiter
            contenders_that_disagree_about_permits_get_an_error
            a_disagreement_behind_an_exclusive_waiter_is_only_busy
            mixed_modes_never_overlap
            check_tells_the_mode
            a_clean_release_has_no_delay
            a_guard_alive_at_shutdown_is_released_without_its_delay
            a_revoked_grant_delays_a_later_contender
            an_expired_grant_delays_even_the_successor_of_a_dead_waiter
            dropping_a_lost_guard_does_not_spare_the_delay
            a_waiter_that_dies_causes_no_delay
            a_lost_shared_grant_delays_other_shared_contenders
            a_finished_delay_leaves_nothing
        );
        cases!(@ holding $needs $site => a_limit_on_holding_does_not_spare_the_lock_delay
            an_abandoned_grant_passes_on_after_its_lock_delay
        );
    };
    (faults $needs:tt $site:expr) => {
        cases!(@ faults $needs $site =>
            a_grant_whose_reply_is_dropped_is_found_again
            a_grant_whose_reply_never_comes_is_found_again
            a_release_whose_reply_is_dropped_frees_the_lock_and_claims_no_more
            a_replayed_release_spares_the_next_grant
            a_late_add_does_not_keep_the_lock
            a_late_add_does_not_undo_a_revocation
            a_revived_grant_reports_its_loss_on_release
            a_revived_grant_cannot_replace_the_next_record
            an_outage_is_waited_out_for_as_long_as_it_matters
            one_lost_renewal_reply_costs_nothing
            a_grant_that_arrives_after_its_lease_is_no_guard
            loss_is_signalled_before_anyone_else_is_granted
            a_waiter_that_gives_up_while_cut_off_is_still_removed
            a_waiter_rides_out_a_cut
            an_unconfirmed_release_says_so
            a_silent_or_absent_store_is_named_and_never_looks_busy
        );
        cases!(@ once $needs $site =>
            a_start_outlasts_an_outage_for_all_of_its_wait
            a_late_copy_of_the_start_does_not_undo_the_ending
            a_start_costs_the_same_with_many_keys_and_dead_keys_are_deleted
        );
    };
    (revival $needs:tt $site:expr) => {
        cases!(@ revival $needs $site =>
            the_lock_delay_outlasts_the_copy
            a_waiter_that_was_revoked_gets_a_sound_grant
        );
    };
    (scale $needs:tt $site:expr) => {
        cases!(@ scale {#[ignore = "slow"]} $site => names_used_once_leave_nothing one_process_runs_many_jobs);
    };
    (@ $suite:ident $needs:tt $site:expr => $($case:ident)+) => {
        $(cases!(= $suite $needs $site => $case);)+
    };
    (= $suite:ident {$(#[$needs:meta])*} $site:expr => $case:ident) => {
        #[tokio::test]
        $(#[$needs])*
        async fn $case() {
            $crate::suites::$suite::$case(&|| $site).await;
        }
    };
}

/// Finds out what the store can do by trying it. A case that is left out of `cases!` is dead
/// code, which the linter refuses.
pub async fn none_is_skipped(site: &impl Site, listed: &[&str]) {
    let store = open(site).await;
    let can = |outcome: fencepost::Result<()>| match outcome {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::Unfit => false,
        Err(error) => panic!("{error}"),
    };
    let tokens = can(store.lock("token").acquire().await.map(drop));
    let modes = can(plain(&store, "mode", LONG)
        .shared()
        .acquire()
        .await
        .map(drop));

    let detached = plain(&store, "detached", LONG);
    let detached = can(detached.acquire_detached(None).await.map(drop));

    let _holder = hold(&store, "queue", LONG).await;
    let waiter = plain(&store, "queue", LONG);
    let queued = async {
        for _ in 0..30 {
            if states(&store, "queue")
                .await
                .contains(&ContenderState::Waiting)
            {
                return true;
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        false
    };
    let queue = tokio::select! {
        granted = waiter.acquire() => panic!("{granted:?}"),
        queued = queued => queued,
    };

    let is_local = |scheme| site.url().starts_with(scheme);
    let is_remote = !["sqlite:", "memory:", "table:"].into_iter().any(is_local);
    let applies = [
        ("basics", true),
        ("cancellation", true),
        ("once", true),
        ("holding", true),
        ("detached", detached),
        ("tokens", tokens),
        ("queue", queue),
        ("modes", modes),
        ("faults", is_remote),
        ("revival", is_remote && modes),
    ];
    for (suite, applies) in applies {
        assert!(
            !applies || listed.contains(&suite),
            "{store} skips the suite {suite:?}"
        );
    }
}
