//! What a lock is for, as a type.

use std::fmt::Debug;

use crate::Sequencer;

/// What a lock is for: [`Correctness`] or [`Efficiency`].
///
/// ```
/// fn describe<P: fencepost::Purpose>(guard: &fencepost::Guard<P>) -> String {
///     format!("{} for {:?} more", guard.lock(), guard.remaining())
/// }
/// # Ok::<(), fencepost::Error>(())
/// ```
pub trait Purpose: sealed::Sealed {}

/// If the lock fails, data is damaged. Grants carry a token, for a fence to check.
///
/// ```
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// use fencepost::{Correctness, Guard};
///
/// let guard: Guard<Correctness> = store.lock("cert").acquire().await?; // the default
/// println!("token {}", guard.token());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Correctness {}

/// If the lock fails, work is repeated. Grants carry no token, so any store will do.
///
/// ```compile_fail,E0599
/// # async fn example(store: fencepost::Store) -> fencepost::Result<()> {
/// let guard = store.lock("report").for_efficiency().acquire().await?;
/// guard.sequencer(); // there is none to fence with
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Efficiency {}

impl Purpose for Correctness {}
impl Purpose for Efficiency {}

pub(super) mod sealed {
    use super::*;

    pub trait Sealed: Copy + Debug + Send + Sync + 'static {
        const NEEDS_TOKEN: bool;

        /// What a guard keeps of its grant's sequencer.
        type Proof: Debug + Send + Sync;

        fn proof(sequencer: Option<Sequencer>) -> Option<Self::Proof>;
    }

    impl Sealed for Correctness {
        const NEEDS_TOKEN: bool = true;
        type Proof = Sequencer;

        fn proof(sequencer: Option<Sequencer>) -> Option<Sequencer> {
            sequencer
        }
    }

    impl Sealed for Efficiency {
        const NEEDS_TOKEN: bool = false;
        type Proof = ();

        fn proof(_: Option<Sequencer>) -> Option<()> {
            Some(())
        }
    }
}
