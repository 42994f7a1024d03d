//! The fence rule, written once and run on every fence.
//!
//! To add a fence, implement [`Resource`] for it and call `suite!`.

use fencepost::fence::Mark;
use fencepost::{Issuer, Result, Sequencer};

use crate::grants;

/// One number behind a fence, for the lock [`grants::LOCK`].
trait Resource {
    type Error: grants::Fault;

    /// Whether a write with a newer grant enters, as it does over HTTP.
    const WRITES_ENTER: bool = false;

    /// Whether an entry can end a write that is under way. In SQLite it can only name its process.
    const ENDS_PAUSED_WRITES: bool = true;

    /// With no mark and no number.
    async fn create() -> Self;

    async fn enter(&self, grant: &Sequencer) -> Result<(), Self::Error>;

    /// Must not enter first.
    async fn write(&self, grant: &Sequencer, number: i64) -> Result<(), Self::Error>;

    /// Starts a write that stops inside the fence. The future lets it go on, and tells whether
    /// it was acknowledged.
    async fn start_write(&self, grant: &Sequencer, number: i64) -> impl Future<Output = bool>;

    async fn read(&self) -> Option<i64>;

    async fn mark(&self) -> Result<Option<Mark>, Self::Error>;

    async fn reset(&self, issuer: Issuer, lock: Option<&str>) -> Result<(), Self::Error>;

    async fn damage_mark(&self);

    /// Deletes the number, as an operator would.
    async fn delete(&self);
}

/// A case left out of this list is dead code, which the linter reports.
macro_rules! suite {
    (where writes enter, $resource:ty) => {
        suite!(@common $resource, []);
    };
    ($resource:ty $(, $ignore:meta)?) => {
        suite!(@common $resource, [$($ignore)?]);
        suite!(@cases $resource, [$($ignore)?],
            a_write_never_enters,
            a_reset_to_the_same_issuer_shuts_out_the_holder,
        );
    };
    (@common $resource:ty, $attributes:tt) => {
        suite!(@cases $resource, $attributes,
            the_first_grant_enters_and_sets_the_mark,
            a_higher_token_moves_the_mark_and_a_lower_one_does_not,
            the_same_grant_enters_and_writes_again,
            a_stale_write_is_refused_and_the_message_says_why,
            a_stale_write_is_refused_before_the_successor_has_written,
            a_reissued_token_does_not_pass_for_the_first,
            another_lock_is_refused,
            another_issuer_is_refused,
            shared_and_permit_grants_are_refused,
            a_reset_hands_over_with_a_mark_that_matches_no_grant,
            a_reset_before_first_use_reserves_the_resource,
            the_mark_outlives_the_data,
            a_damaged_mark_is_an_error_never_zero,
            a_holder_paused_in_mid_write_does_not_block_its_successor,
            large_tokens_are_compared_exactly,
            a_counter_keeps_every_acknowledged_update,
        );
    };
    (@cases $resource:ty, $attributes:tt, $($case:ident,)+) => {
        $(suite!(@case $resource, $attributes, $case);)+
    };
    (@case $resource:ty, [$($attribute:meta)?], $case:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $case() {
            crate::suite::cases::$case(&<$resource as crate::suite::Resource>::create().await).await;
        }
    };
}

mod cases;
mod files;
mod http;
mod objects;
mod postgres;
mod tables;
