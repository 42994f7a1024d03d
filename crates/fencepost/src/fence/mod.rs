//! Fences: the check at the resource that refuses a stale holder.
//!
//! Every fence keeps a [`Mark`] with its resource, and follows one rule:
//!
//! 1. **Enter** before reading or starting work. That succeeds if there is no mark, if the token
//!    is higher than the mark's, or if the mark is this same grant. It moves the mark, durably.
//! 2. **Write** only while the mark is still this grant. The check and the write are one step.
//! 3. A resource belongs to one lock and one issuer, and only exclusive grants enter.
//!
//! Fences know sequencers, not stores: any fence works with any store that issues tokens.
//! [`open`] gives the [`Fence`] for a path or URL, as the command line does.

#[cfg(feature = "file-fence")]
mod file;
#[cfg(feature = "gate")]
#[doc(hidden)]
pub mod gate;
#[cfg(feature = "http-fence")]
mod http;
mod inherited;
#[cfg(feature = "mysql-fence")]
mod mysql;
mod open;
#[cfg(all(
    feature = "mysql-fence",
    feature = "s3-fence",
    feature = "sqlite-fence"
))]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod plain;
#[cfg(feature = "postgres-fence")]
mod postgres;
#[cfg(feature = "s3-fence")]
mod s3;
#[cfg(feature = "sqlite-fence")]
mod sqlite;
mod tables;
mod traits;

use fencepost_core::fence as rule;

use crate::{Error, ErrorKind, Sequencer};

#[cfg(feature = "http-fence")]
pub use self::http::{FencedBody, FencedService, HttpFence};
#[cfg(feature = "file-fence")]
pub use file::{FencedFile, FileFence};
pub use inherited::Inherited;
pub use open::open;
#[cfg(feature = "postgres-fence")]
pub use postgres::{FencedPostgres, PostgresFence};
#[doc(inline)]
pub use rule::Mark;
pub use tables::{Statements, TableGuard, Tables, install_sql};
pub use traits::{Entered, Fence};

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Stale | ErrorKind::Refused)
}

/// [`Fence::find_owner`], for a fence with one mark.
fn owner_among<'a>(mark: Option<&Mark>, sequencers: &'a [Sequencer]) -> Option<&'a Sequencer> {
    let owner = mark.map(|mark| (mark.lock(), mark.issuer()));
    sequencers
        .iter()
        .rfind(|held| Some((held.lock(), held.issuer())) == owner)
}

fn cannot_copy(error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Io,
        format_args!("cannot copy the content: {error}"),
    )
}
